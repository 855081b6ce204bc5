"""Bit fields of 64-bit words, a column at a time."""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import kernel_from
from rocprof_pipeline.kernels.inputs import LARGE_VALUES

Words = NDArray[np.uint64]


@kernel_from(LARGE_VALUES)
def unpack(words: Words, shifts: Words, masks: Words, fields: NDArray[np.int64]) -> None:
    for field in range(len(shifts)):
        fields[field] = (words >> shifts[field]) & masks[field]


@kernel_from(LARGE_VALUES)
def pack(words: Words, shifts: Words, fields: NDArray[np.int64]) -> None:
    """Adds to `words`, which start as zeros."""
    for field in range(len(shifts)):
        words |= fields[field].view(np.uint64) << shifts[field]
