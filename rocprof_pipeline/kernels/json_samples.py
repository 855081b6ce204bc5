"""Parsing the arrays of `{"counter_id":{"handle":N},"value":X}` that fill a large JSON capture.

Anything unusual makes `parse_arrays` give up, and is left to a real JSON parser.
"""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import scanning_kernel
from rocprof_pipeline.kernels.decimals import decimal, digits, is_integer

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

# What comes before a value. A blank is any white space, and # is the handle.
_LEAD = np.frombuffer(b' { "counter_id" : { "handle" : # } , "value" : ', np.uint8)
_BLANK, _HANDLE, _COMMA, _END_OBJECT, _END_ARRAY = b" #,}]"
SHORTEST_SAMPLE = len(b'{"counter_id":{"handle":0},"value":0},')


@scanning_kernel
def _skip_blanks(text: Bytes, at: int, stop: int) -> int:
    while at < stop and (text[at] == _BLANK or text[at] in (9, 10, 13)):
        at += 1
    return at


@scanning_kernel
def _lead(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """Where the next sample's value starts, or -1, and its handle."""
    handle = 0
    for expected in _LEAD:
        if expected == _BLANK:
            at = _skip_blanks(text, at, stop)
        elif expected == _HANDLE:
            start = at
            at, handle = digits(text, at, stop, 0)
            if not is_integer(text, start, at):
                return -1, 0
        elif at < stop and text[at] == expected:
            at += 1
        else:
            return -1, 0
    return at, handle


@scanning_kernel
def _value(text: Bytes, start: int, stop: int) -> tuple[int, float]:
    """The end of a number, and NaN for one that a single rounding does not give."""
    at, value = decimal(text, start, stop)
    while at < stop and text[at] != _END_OBJECT and text[at] != _COMMA and text[at] > _BLANK:
        at, value = at + 1, np.nan
    return at, value


@scanning_kernel
def _repeats(words: NDArray[np.uint64], earlier: int, at: int, length: int) -> bool:
    """Whether two stretches of eight bytes or more are equal."""
    first, second, last = np.uint64(earlier), np.uint64(at), np.uint64(length - 8)
    differ = words[first + last] ^ words[second + last]
    offset = np.uint64(0)
    while offset < last:
        differ |= words[first + offset] ^ words[second + offset]
        offset += np.uint64(8)
    return bool(differ == 0)


@scanning_kernel
def parse_arrays(
    text: Bytes,
    words: NDArray[np.uint64],
    extents: Integers,
    counts: Integers,
    handles: Integers,
    values: NDArray[np.float64],
    hard: Bytes,
) -> int:
    """Parse the array at each row of `extents`, and return the length of `hard`, or -1.

    `words[i]` is the eight bytes at `text[i]`. A value that is not computed here becomes NaN, and
    its text and a comma are appended to `hard`.
    """
    filled = copied = 0
    for row in range(min(len(extents), len(counts))):
        at, stop, first = extents[row, 0], extents[row, 1], filled
        if not 0 <= at < stop <= min(len(text), len(words) + 7):
            return -1
        at += 1
        # The bytes between two values, which seldom change: then neither does the handle.
        between = length = handle = 0
        while True:
            if length and at + length <= stop and _repeats(words, between, at, length):
                at += length
            else:
                between = at
                at = _skip_blanks(text, at, stop)
                if filled > first:
                    if at == stop or text[at] != _END_OBJECT:
                        return -1
                    at = _skip_blanks(text, at + 1, stop)
                if at == stop - 1 and text[at] == _END_ARRAY:
                    break
                if filled > first:
                    if at == stop or text[at] != _COMMA:
                        return -1
                    at += 1
                at, handle = _lead(text, at, stop)
                length = at - between if filled > first else 0
            if at < 0 or filled >= min(len(handles), len(values)):
                return -1
            start = at
            at, value = _value(text, start, stop)
            if value != value:
                if at == start or copied + at - start >= len(hard):
                    return -1
                for index in range(start, at + 1):
                    hard[copied] = text[index] if index < at else _COMMA
                    copied += 1
            handles[filled], values[filled] = handle, value
            filled += 1
        counts[row] = filled - first
    return copied
