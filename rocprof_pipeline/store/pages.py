"""The lists of `samples`, read from their Parquet pages.

pyarrow spends most of its time on the levels that say where each list ends, and the layout tells
that already. Whatever is not as `samples.py` writes it is left to pyarrow, and so is all damage.
"""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rocprof_pipeline.kernels.byte_streams import join_streams
from rocprof_pipeline.kernels.inputs import as_kernel_input

# Types of Thrift's compact protocol, and numbers of parquet.thrift.
_TRUE, _FALSE, _I32, _STRUCT = 1, 2, 5, 12
_SIZE, _STORED_SIZE, _CRC, _DATA_PAGE_V2 = 2, 3, 4, 8
_COUNT, _NULLS, _ROWS, _ENCODING, _DEFINITION_BYTES, _REPETITION_BYTES, _IS_COMPRESSED = range(1, 8)
_BYTE_STREAM_SPLIT = 9


def read_lists(
    file: pa.NativeFile, column: Any, matrix: NDArray[np.float64], slots: Sequence[slice]
) -> bool:
    """Fills the `slots` of `matrix` in turn from a column chunk. False if it cannot."""
    rows, words = len(matrix), matrix.view(np.uint64)
    values = rows * sum(slot.stop - slot.start for slot in slots)
    if (column.num_values, column.compression, column.physical_type) != (values, "LZ4", "DOUBLE"):
        return False
    stored = file.read_at(column.total_compressed_size, column.data_page_offset)
    waiting, cell = list(slots[::-1]), 0
    try:
        for streams in _pages(memoryview(stored), column.num_values):
            start = 0
            while start < streams.shape[1]:
                left, width = waiting[-1].start, waiting[-1].stop - waiting[-1].start
                stop = min(streams.shape[1], start + rows * width - cell)
                join_streams(streams, start, stop, cell, words, left, width)
                start, cell = stop, cell + stop - start
                if cell == rows * width:
                    waiting, cell = waiting[:-1], 0
    except (ValueError, LookupError, TypeError, OSError, RecursionError):
        return False
    return not waiting


def _pages(stored: memoryview, most: int) -> Iterator[NDArray[np.uint8]]:
    """The eight byte streams of each page."""
    at, codec = 0, pa.Codec("lz4_raw")
    while at < len(stored):
        header, at = _struct(stored, at)
        body, at = stored[at : at + header[_STORED_SIZE]], at + header[_STORED_SIZE]
        page = header[_DATA_PAGE_V2]
        count, levels = page[_COUNT], page[_DEFINITION_BYTES] + page[_REPETITION_BYTES]
        if (
            page[_ENCODING] != _BYTE_STREAM_SPLIT
            or not 0 < count <= most
            or header[_SIZE] != levels + 8 * count  # A null or an empty list has no value.
            or zlib.crc32(body) != header[_CRC] & 0xFFFFFFFF
        ):
            raise ValueError
        streams = body[levels:]
        if page.get(_IS_COMPRESSED, True):
            streams = codec.decompress(streams, 8 * count)
        yield as_kernel_input(np.frombuffer(streams, np.uint8).reshape(8, count), np.uint8)


def _struct(data: memoryview, at: int) -> tuple[dict[int, Any], int]:
    """Its fields by number, and its end."""
    fields, number = dict[int, Any](), 0
    while tag := data[at]:
        number, kind, at = number + (tag >> 4), tag & 15, at + 1
        if tag < 16 or kind not in (_TRUE, _FALSE, _I32, _STRUCT):
            raise ValueError
        if kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        else:
            fields[number], at = (_struct if kind == _STRUCT else _integer)(data, at)
    return fields, at + 1


def _integer(data: memoryview, at: int) -> tuple[int, int]:
    """Seven bits a byte, with the sign in the lowest."""
    value = 0
    for place, byte in enumerate(data[at : at + 5]):
        value |= (byte & 127) << 7 * place
        if byte < 128:
            return value >> 1 ^ -(value & 1), at + place + 1
    raise ValueError
