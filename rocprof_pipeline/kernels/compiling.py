"""How a function becomes a kernel, and the one place where compile options are set."""

from collections.abc import Callable
from functools import cache, update_wrapper, wraps
from typing import Any

import numpy as np

from rocprof_pipeline.kernels import machine_code

# Serial and without the GIL: `threads` spreads the work, since numba's own parallel mode does not
# survive a fork or a second thread.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
# Without allocation there are no references to count, which in a parser of many small functions
# would take most of the time, and the code needs nothing of numba's or Python's to run.
_ALONE = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that may allocate, which numba compiles, keeps on disk and loads."""
    from rocprof_pipeline.kernels.compiler import njit

    try:
        return njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # A read-only install with no writable home.
        return njit(function, **_OPTIONS)


def kernel_from(length: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A kernel if its first argument is that long. Before that, Python is done sooner."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        compiled = cache(lambda: kernel(function))

        @wraps(function)
        def run(*arguments: Any) -> Any:
            if len(arguments[0]) >= length:
                return compiled()(*arguments)
            with np.errstate(over="ignore"):
                return function(*arguments)

        return run

    return decorate


def scanning_kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """A kernel that allocates nothing. Once it has been compiled, it loads without numba.

    Called from Python, it takes arrays and numbers, and returns numbers or nothing.
    """
    return update_wrapper(machine_code.Kernel(function, _OPTIONS | _ALONE | options), function)


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel whose additions may be regrouped, so that they run on vector registers."""
    return scanning_kernel(function, fastmath={"reassoc"})
