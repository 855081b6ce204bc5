"""The lists of `samples`, read from their Parquet pages.

pyarrow spends most of its time on the levels that say where each list ends, and the layout tells
that already. Whatever is not as `samples.py` writes it is left to pyarrow, and so is all damage.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from rocprof_pipeline.kernels.byte_streams import join_streams
from rocprof_pipeline.kernels.inputs import as_kernel_input

# Types of Thrift's compact protocol, and numbers of parquet.thrift.
_TRUE, _FALSE, _I32, _STRUCT = 1, 2, 5, 12
_SIZE, _STORED_SIZE, _CRC, _DATA_PAGE_V2 = 2, 3, 4, 8
_COUNT, _NULLS, _ROWS, _ENCODING, _DEFINITION_BYTES, _REPETITION_BYTES, _IS_COMPRESSED = range(1, 8)
_BYTE_STREAM_SPLIT = 9


class _Page(NamedTuple):
    """`streams` has the first byte of each of its `values`, then the second, and so on."""

    values: int
    streams: memoryview
    is_compressed: bool


class Lists:
    """The values of a column chunk, one after another. Its pages are checked, and still packed."""

    def __init__(self, pages: list[_Page]) -> None:
        self._pages, self._codec = pages, pa.Codec("lz4_raw")
        self._starts = list(accumulate((page.values for page in pages), initial=0))
        # The latest page for each run of columns, whose next rows will want it again.
        self._unpacked: dict[int, tuple[int, NDArray[np.uint8]]] = {}

    @classmethod
    def read(cls, file: pa.NativeFile, column: Any, values: int) -> "Lists | None":
        """None unless it has that many `values`, in the form that is known."""
        stated = column.num_values, column.compression, column.physical_type
        if stated != (values, "LZ4", "DOUBLE"):
            return None
        stored = file.read_at(column.total_compressed_size, column.data_page_offset)
        try:
            pages = list(_pages(memoryview(stored)))
        except (ValueError, LookupError, TypeError, RecursionError):
            return None
        return cls(pages) if sum(page.values for page in pages) == values else None

    def fill(self, matrix: NDArray[np.float64], slots: slice, first: int) -> None:
        """The `slots` of each row in turn, with the values from number `first` on."""
        words, width = matrix.view(np.uint64), slots.stop - slots.start
        at, end = first, first + len(matrix) * width
        while at < end:
            number = bisect_right(self._starts, at) - 1
            start, stop = self._starts[number], min(end, self._starts[number + 1])
            streams = self._streams(number, slots.start)
            join_streams(streams, at - start, stop - start, at - first, words, slots.start, width)
            at = stop

    def _streams(self, number: int, user: int) -> NDArray[np.uint8]:
        found = next((its for held, its in self._unpacked.values() if held == number), None)
        if found is None:
            values, streams, is_compressed = self._pages[number]
            zeros = _opening_zeros(streams) if is_compressed else 0
            try:
                streams = self._codec.decompress(streams, 8 * values) if is_compressed else streams
            except OSError as error:
                raise ValueError(error) from error
            found = as_kernel_input(np.frombuffer(streams, np.uint8).reshape(8, values), np.uint8)
            found = found[4:] if zeros >= 4 * values else found  # As whole numbers under 2**21 are.
        self._unpacked[user] = number, found
        return found


def _opening_zeros(block: memoryview) -> int:
    """How many an LZ4 block begins with, as one zero and a long match of it; or else 0."""
    found = re.match(rb"\x1f\0\x01\0(\xff*)([^\xff])", block)
    return 20 + 255 * len(found[1]) + found[2][0] if found else 0


def _pages(stored: memoryview) -> Iterator[_Page]:
    at = 0
    while at < len(stored):
        header, at = _struct(stored, at)
        body, at = stored[at : at + header[_STORED_SIZE]], at + header[_STORED_SIZE]
        page = header[_DATA_PAGE_V2]
        count, levels = page[_COUNT], page[_DEFINITION_BYTES] + page[_REPETITION_BYTES]
        is_compressed = page.get(_IS_COMPRESSED, True)
        if (
            page[_ENCODING] != _BYTE_STREAM_SPLIT
            or count <= 0
            or header[_SIZE] != levels + 8 * count  # A null or an empty list has no value.
            or not (is_compressed or len(body) == header[_SIZE])
            or crc32(body) != header[_CRC] & 0xFFFFFFFF
        ):
            raise ValueError
        yield _Page(count, body[levels:], is_compressed)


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
