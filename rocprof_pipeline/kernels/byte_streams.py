"""Parquet's BYTE_STREAM_SPLIT, decoded straight into the columns of a matrix."""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import scanning_kernel

_HALF = np.uint64(32)


@scanning_kernel
def _half(streams: NDArray[np.uint8], row: int, value: np.uint64) -> np.uint64:
    word = np.uint64(0)
    for byte in range(4):
        word |= np.uint64(streams[row + byte, value]) << np.uint64(8 * byte)
    return word


@scanning_kernel
def join_streams(
    streams: NDArray[np.uint8],
    start: int,
    stop: int,
    cell: int,
    matrix: NDArray[np.uint64],
    left: int,
    width: int,
) -> None:
    """Row `i` of `streams` has byte `i` of each value. Four rows are the upper bytes, over zeros.

    The values `start` to `stop` go into the `width` columns from `left` on, row by row, beginning
    at their cell number `cell`.
    """
    row, column = cell // width, cell % width
    while start < stop:
        count = min(width - column, stop - start)
        first, target = np.uint64(start), matrix[row, left + column :]
        if len(streams) == 8:
            for i in range(np.uint64(count)):
                target[i] = _half(streams, 0, first + i) | _half(streams, 4, first + i) << _HALF
        else:
            for i in range(np.uint64(count)):
                target[i] = _half(streams, 0, first + i) << _HALF
        start, row, column = start + count, row + 1, 0
