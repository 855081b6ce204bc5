"""Plain decimal numbers in text, as far as one rounding gives their value."""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import scanning_kernel

Bytes = NDArray[np.uint8]

_POINT, _ZERO = b".0"
_POWERS = np.array([float(10**exponent) for exponent in range(19)])
_MAX_DIGITS = 18
_EXACT = 1 << 53


@scanning_kernel
def digits(text: Bytes, at: int, stop: int, number: int) -> tuple[int, int]:
    """Append digits to `number`, which wraps around if there are too many."""
    while at < stop:
        digit = np.int64(text[np.uint64(at)]) - _ZERO
        if not 0 <= digit <= 9:
            break
        number = number * 10 + int(digit)
        at += 1
    return at, number


@scanning_kernel
def is_integer(text: Bytes, start: int, end: int) -> bool:
    return end - start == 1 or (1 < end - start <= _MAX_DIGITS and text[start] != _ZERO)


@scanning_kernel
def decimal(text: Bytes, start: int, stop: int) -> tuple[int, float]:
    """The end of the digits and their point, and the value, which is NaN if it is not had so."""
    point, whole = digits(text, start, stop, start - start)
    value = float(whole) if is_integer(text, start, point) else np.nan
    if point == stop or text[np.uint64(point)] != _POINT:
        return point, value
    at = point + 1
    while at < stop and text[np.uint64(at)] == _ZERO:
        at += 1
    if at == stop or np.uint8(text[np.uint64(at)] - _ZERO) > 9:
        return at, value if at > point + 1 else np.nan
    at, scaled = digits(text, point + 1, stop, whole)
    if value != value or at - start > _MAX_DIGITS + 1 or scaled > _EXACT:
        return at, np.nan
    return at, scaled / _POWERS[at - point - 1]
