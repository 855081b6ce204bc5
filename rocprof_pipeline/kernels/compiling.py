"""The one place where compile options are set."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import numpy as np

# Serial and without the GIL: `threads` spreads the work, since numba's own parallel mode does not
# survive a fork or a second thread.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first call, and keep the result on disk where there is a place for it.

    The disk cache misses an edit to a callee in another file, so kernels that call each other
    share a module.
    """
    import numba

    try:
        return numba.njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # A read-only install with no writable home.
        return numba.njit(**_OPTIONS, **options)(function)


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


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel whose additions may be regrouped, so that they run on vector registers."""
    return kernel(function, _nrt=False, forceinline=True, fastmath={"reassoc"})


def comparing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that is given no NaN, so that its comparisons run on vector registers."""
    return kernel(function, _nrt=False, forceinline=True, fastmath={"nnan", "nsz"})


def scanning_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that allocates nothing, and so need not count references to its arrays.

    In a parser of many small functions, that counting would take most of the time.
    """
    return kernel(function, _nrt=False, forceinline=True)
