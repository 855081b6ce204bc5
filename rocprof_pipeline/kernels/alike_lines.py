"""Telling which CSV lines agree in some cells, so that a parser need see only one of each kind."""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import scanning_kernel

# What is done with each column, and what is noted of each line.
IGNORED, HASHED, NUMBER, START = range(4)
NOTES = 4

_QUOTE, _COMMA, _NEWLINE, _ZERO = b'",\n0'
_ONES = np.uint64(0x0101010101010101)
_QUOTES, _TOPS = _ONES * np.uint64(_QUOTE), _ONES * np.uint64(0x80)
_ODD = np.uint64(0x9E3779B97F4A7C15)
_MOST_DIGITS = 18


@scanning_kernel
def _mixed(state: np.uint64, value: np.uint64) -> np.uint64:
    state = (state ^ value) * _ODD
    return state ^ (state >> np.uint64(29))


@scanning_kernel
def note_lines(
    text: NDArray[np.uint8],
    words: NDArray[np.uint64],
    roles: NDArray[np.int64],
    notes: NDArray[np.uint64],
) -> int:
    """Note each line's `START`, a hash of its `HASHED` cells, and the one that is a `NUMBER`.

    `words` has the eight bytes from each offset of `text`. Returns how many lines there are, or 0
    unless each has a cell for every one of `roles`, with quotes only around whole cells.
    """
    one, size = np.uint64(1), np.uint64(len(text))
    at, line = np.uint64(0), 0
    while at < size:
        if line == notes.shape[1]:
            return 0
        notes[START, line], whole = at, _ONES
        for column in range(len(roles)):
            if at >= size:
                return 0
            own, number, first = _ONES, np.uint64(0), at
            if text[at] == _QUOTE and roles[column] != NUMBER:
                at += one
                while at < np.uint64(len(words)):
                    apart = words[at] ^ _QUOTES
                    if (apart - _ONES) & ~apart & _TOPS:  # One of its bytes is a quote.
                        break
                    own = _mixed(own, apart)
                    at += np.uint64(8)
                while at < size and text[at] != _QUOTE:
                    number = number << np.uint64(8) | np.uint64(text[at])
                    at += one
                at += one
            else:
                while at < size and np.uint8(text[at] - _ZERO) < 10:
                    number = number * np.uint64(10) + np.uint64(text[at] - _ZERO)
                    at += one
                if roles[column] != IGNORED and not 0 < at - first <= _MOST_DIGITS:
                    return 0
            if at >= size or text[at] != (_NEWLINE if column == len(roles) - 1 else _COMMA):
                return 0
            at += one
            if roles[column] == HASHED:
                whole = _mixed(_mixed(whole, own), number)
            elif roles[column] == NUMBER:
                notes[NUMBER, line] = number
        notes[HASHED, line] = whole
        line += 1
    return line
