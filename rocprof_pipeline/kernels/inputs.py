"""Which jobs go to kernels, and arrays in the one form that those are compiled for."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

LARGE_VALUES = 1 << 23


def as_kernel_input(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Contiguous and read-only, with no copy if it is the former already.

    Arrow's buffers are read-only, and numba would compile a second time for writable ones.
    """
    view = np.ascontiguousarray(array, dtype)
    view = view.view() if view.flags.aligned else view.copy()
    view.flags.writeable = False
    return view


def is_large(values: int) -> bool:
    """Whether a job on so many values is worth the wait for numba, which is half a second."""
    return values >= LARGE_VALUES
