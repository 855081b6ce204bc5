"""A traced wave: its JSON lists as flat arrays, and its records summed by instruction."""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import kernel_from, scanning_kernel

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

# The fields of a record.
_TIME, _STALL, _DURATION, _ROW = 0, 2, 3, 4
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
def _position(positions: Integers, row: int, unknown: int) -> int:
    return positions[row] if 0 <= row < len(positions) else unknown


@scanning_kernel
def add_records(
    records: Integers, begin: int, positions: Integers, stores: Flags, sums: Integers
) -> int:
    """Add a wave's records to `sums`: hits, latency, stall and idle for each instruction.

    Each record's row number is replaced by its position there, which `positions` has. The last is
    for unknown code. Returns how many of the records are `stores`.
    """
    latest, stored = begin, 0
    for at in range(len(records)):
        time, duration = records[at, _TIME], records[at, _DURATION]
        own = records[at, _ROW] = _position(positions, records[at, _ROW], len(sums) - 1)
        sums[own, 0] += 1
        sums[own, 1] += duration
        sums[own, 2] += records[at, _STALL]
        sums[own, 3] += max(time - latest, 0)
        latest = max(latest, time + duration)
        stored += stores[own]
    return stored


@kernel_from(0)
def share_waits(
    records: Integers, values: Integers, firsts: Integers, positions: Integers, slow: Flags
) -> tuple[Integers, NDArray[np.float64]]:
    """Each pair of a wait and an instruction that it waited for, with its part of the cycles.

    `records` have been through `add_records`. An entry, from one of `firsts` on, is a wait's row,
    and then a row and a zero for each instruction. A pair is the two positions as one number.
    """
    size = len(slow)
    counts = np.zeros((3, size), np.int64)
    entries, hits, spent = counts[0], counts[1], counts[2]
    # The executions of each instruction, as a chain through `following`.
    upcoming, following = np.zeros(size, np.int64), np.empty(len(records), np.int64)
    for at in range(len(records) - 1, -1, -1):
        own = records[at, _ROW]
        following[at], upcoming[own] = upcoming[own], at
        hits[own] += 1
        spent[own] += records[at, _DURATION]
    ends = np.append(firsts[1:], len(values))
    for entry in range(len(firsts)):
        if firsts[entry] < ends[entry]:
            entries[_position(positions, values[firsts[entry]], size - 1)] += 1
    pairs, shares, count = np.empty(len(values), np.int64), np.empty(len(values)), 0
    for entry in range(len(firsts)):
        if firsts[entry] == ends[entry]:
            continue
        wait = _position(positions, values[firsts[entry]], size - 1)
        # An execution with nothing outstanding has no entry, and then only the mean is known.
        cycles = spent[wait] / entries[wait]
        if entries[wait] == hits[wait]:
            cycles, upcoming[wait] = records[upcoming[wait], _DURATION], following[upcoming[wait]]
        first, slow_ones = count, 0
        for at in range(firsts[entry] + 1, ends[entry], 2):
            load = _position(positions, values[at], size - 1)
            pairs[count], shares[count] = wait * size + load, slow[load]
            slow_ones += slow[load]
            count += 1
        # Vector memory takes several times as long as LDS and scalar loads, and so ends the wait.
        for at in range(first, count):
            shares[at] = shares[at] * cycles / slow_ones if slow_ones else cycles / (count - first)
    return pairs[:count], shares[:count]
