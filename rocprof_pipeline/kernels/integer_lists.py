"""Nested JSON lists of integers, such as a traced wave's records, as flat arrays."""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import scanning_kernel

_OPEN, _CLOSE, _COMMA, _MINUS, _SPACE, _ZERO = b"[],- 0"
_MOST_DIGITS = 18


@scanning_kernel
def parse_lists(
    text: NDArray[np.uint8], values: NDArray[np.int64], firsts: NDArray[np.int64]
) -> tuple[int, int, int]:
    """Read the list with which `text` begins. Both arrays have room for half of its length.

    `values` gets the integers, and `firsts` the index there of the first of each inner list.
    Returns the bytes read and how much of each is filled: nothing if the list is cut or damaged.
    """
    one = np.uint64(1)
    at, size = np.uint64(0), np.uint64(len(text))
    count = lists = depth = np.int64(0)
    expects = True
    while at < size:
        code = text[at]
        if code == _MINUS or np.uint8(code - _ZERO) < 10:
            at += np.uint64(code == _MINUS)
            start, value = at, np.int64(0)
            while at < size and np.uint8(text[at] - _ZERO) < 10:
                value = value * 10 + np.int64(text[at] - _ZERO)
                at += one
            if not expects or depth < 2 or at == start or at - start > _MOST_DIGITS:
                break
            values[count] = -value if code == _MINUS else value
            count += 1
            expects = False
            continue
        at += one
        if code == _COMMA and not expects:
            expects = True
        elif code == _OPEN and expects:
            depth += 1
            if depth == 2:
                firsts[lists] = count
                lists += 1
        elif code == _CLOSE:
            depth -= 1
            expects = False
            if depth == 0:
                return int(np.int64(at)), int(count), int(lists)
        elif code > _SPACE or code == 0:
            break
    return 0, 0, 0


@scanning_kernel
def add_records(records: NDArray[np.int64], begin: int, sums: NDArray[np.int64]) -> None:
    """Add a wave's records to `sums`: hits, latency, stall and idle for each row of code.

    A record is a time, a category, a stall, a duration and a row of `sums`.
    """
    latest = begin
    for at in range(len(records)):
        time, duration, row = records[at, 0], records[at, 3], records[at, 4]
        sums[row, 0] += 1
        sums[row, 1] += duration
        sums[row, 2] += records[at, 2]
        sums[row, 3] += max(time - latest, 0)
        latest = max(latest, time + duration)
