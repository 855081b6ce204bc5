"""Parquet's BYTE_STREAM_SPLIT, decoded straight into the columns of a matrix."""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import scanning_kernel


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
    """Row `i` of `streams` has byte `i` of each value.

    The values `start` to `stop` go into the `width` columns from `left` on, row by row, beginning
    at their cell number `cell`.
    """
    row, column = cell // width, cell % width
    while start < stop:
        count = min(width - column, stop - start)
        first, target = np.uint64(start), matrix[row, left + column :]
        for i in range(np.uint64(count)):
            word = np.uint64(0)
            for byte in range(8):
                word |= np.uint64(streams[byte, first + i]) << np.uint64(8 * byte)
            target[i] = word
        start, row, column = start + count, row + 1, 0
