"""The wanted values of a Chrome trace's events, straight from their JSON text.

Nothing is made of the rest, nor is it checked: Kineto writes some of it as no parser would take it.
"""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import scanning_kernel

Text = NDArray[np.uint8]
Integers = NDArray[np.int64]

# What is made of a key's value: the place of its text among the distinct ones, an integer, or
# thousandths. The last has the values of an object read as if they were the event's own.
TEXT, INTEGER, THOUSANDTHS, ENTERED = range(4)
# Why a scan has stopped: the text or the room is used up, the list ends, or an event is damaged.
MORE, FULL, CLOSED, DAMAGED = range(4)
MISSING = np.iinfo(np.int64).min

_QUOTE, _BACKSLASH, _COMMA, _COLON, _SPACE, _MINUS, _POINT, _ZERO, _NINE = b'"\\,: -.09'
_OPEN_LIST, _CLOSE_LIST, _OPEN, _CLOSE, _E = b"[]{}e"
_LOWER_CASE = 0x20
_CUT, _BROKEN = -1, -2
_KEY_SLOTS = 256
_MOST_DIGITS = 10**17


def key_table(keys: dict[tuple[bool, str], tuple[int, int]]) -> Integers:
    """`keys` has a column and a kind for each: whether it is of an entered object, and its name."""
    table = np.full((_KEY_SLOTS, 3), -1)
    for (is_inner, name), (column, kind) in keys.items():
        digest = _hash(np.frombuffer(bytearray(f'"{name}"'.encode()), np.uint8), 0, len(name) + 2)
        slot = (digest := digest + is_inner) % _KEY_SLOTS
        while table[slot, 0] >= 0:
            slot = (slot + 1) % _KEY_SLOTS
        table[slot] = digest, column, kind
    return table


@scanning_kernel
def _byte(text: Text, at: int) -> int:
    return text[np.uint64(at)]  # An unsigned index is not tested for counting from the end.


@scanning_kernel
def _hash(text: Text, start: int, stop: int) -> int:
    """Of 62 bits. Eight bytes are mixed in at a time."""
    digest, at = np.uint64(stop - start), start
    while at < stop:
        word = np.uint64(0)
        if at + 8 <= stop:
            for byte in range(8):
                word |= np.uint64(_byte(text, at + byte)) << np.uint64(8 * byte)
        else:
            for byte in range(stop - at):
                word |= np.uint64(_byte(text, at + byte)) << np.uint64(8 * byte)
        digest = (digest ^ word) * np.uint64(0x9E3779B97F4A7C15)
        digest ^= digest >> np.uint64(32)
        at += 8
    return np.int64(digest >> np.uint64(2))  # type: ignore[return-value]


@scanning_kernel
def _after_blanks(text: Text, at: int) -> int:
    while at < len(text) and _byte(text, at) <= _SPACE:
        at += 1
    return at


@scanning_kernel
def _after_string(text: Text, at: int) -> int:
    at += 1
    while at < len(text):
        byte = _byte(text, at)
        if byte == _QUOTE:
            return at + 1
        at += 2 if byte == _BACKSLASH else 1
    return _CUT


@scanning_kernel
def _after_value(text: Text, at: int) -> int:
    """It runs to the comma or the brace after it, less any blanks."""
    depth, last = 0, at
    while at < len(text):
        byte = _byte(text, at)
        if byte <= _SPACE:
            at += 1
            continue
        if byte == _QUOTE:
            at = _after_string(text, at)
            if at < 0:
                return _CUT
        else:
            if depth == 0 and (byte == _COMMA or byte | _LOWER_CASE == _CLOSE):
                return last
            depth += (byte | _LOWER_CASE == _OPEN) - (byte | _LOWER_CASE == _CLOSE)
            at += 1
        last = at
    return _CUT


@scanning_kernel
def _number(text: Text, at: int, stop: int, power: int) -> int:
    """Times 10^`power`, and rounded. A float would lose the nanoseconds of a time."""
    at += _byte(text, at) == _QUOTE
    is_negative = _byte(text, at) == _MINUS
    at += is_negative
    value, first, is_fraction = 0, at, False
    while at < stop and (_ZERO <= _byte(text, at) <= _NINE or _byte(text, at) == _POINT):
        if _byte(text, at) == _POINT:
            is_fraction = True
        elif value < 9 * _MOST_DIGITS:
            value, power = 10 * value + _byte(text, at) - _ZERO, power - is_fraction
        else:
            power += not is_fraction
        at += 1
    if at == first:
        return MISSING
    if at + 1 < stop and _byte(text, at) | _LOWER_CASE == _E:
        exponent = 0
        for place in range(at + 1, stop):
            if _ZERO <= _byte(text, place) <= _NINE:
                exponent = min(10 * exponent + _byte(text, place) - _ZERO, 99)
        power += -exponent if _byte(text, at + 1) == _MINUS else exponent
    for _ in range(power):
        if value >= 9 * _MOST_DIGITS:
            return MISSING
        value *= 10
    for left in range(-power, 0, -1):
        value = (value + 5 * (left == 1)) // 10
    return -value if is_negative else value


@scanning_kernel
def _place(text: Text, start: int, stop: int, slots: Integers, texts: Integers) -> int:
    """The row of `texts` with the hash and extent of an equal text. The first row counts them."""
    digest = _hash(text, start, stop)
    slot = digest & (len(slots) - 1)
    while slots[slot] and texts[slots[slot], 0] != digest:
        slot = (slot + 1) & (len(slots) - 1)
    if not slots[slot]:
        texts[0, 0] += 1
        row = slots[slot] = texts[0, 0]
        texts[row, 0], texts[row, 1], texts[row, 2] = digest, start, stop
    return slots[slot]


@scanning_kernel
def _after_event(
    text: Text,
    at: int,
    keys: Integers,
    values: Integers,
    event: int,
    slots: Integers,
    texts: Integers,
) -> int:
    is_inner = False
    at += 1
    while at < len(text):
        byte = _byte(text, at)
        if byte <= _SPACE:
            at = _after_blanks(text, at)
            continue
        if byte == _CLOSE and not is_inner:
            return at + 1
        if (byte == _CLOSE) | (byte == _COMMA):
            at, is_inner = at + 1, is_inner and byte == _COMMA
            continue
        if byte != _QUOTE or texts[0, 0] + 1 >= len(texts):
            return _BROKEN
        stop = _after_string(text, at)
        if stop < 0:
            break
        digest = _hash(text, at, stop) + is_inner
        slot = digest & (_KEY_SLOTS - 1)
        while keys[slot, 0] >= 0 and keys[slot, 0] != digest:
            slot = (slot + 1) & (_KEY_SLOTS - 1)
        colon = _after_blanks(text, stop)
        at = _after_blanks(text, colon + 1)
        if at >= len(text):
            break
        if _byte(text, colon) != _COLON:
            return _BROKEN
        column, kind = keys[slot, 1], keys[slot, 2]
        if kind == ENTERED and _byte(text, at) == _OPEN:
            at, is_inner = at + 1, True
            continue
        stop = _after_value(text, at)
        if stop < 0:
            break
        if _byte(text, at) == _CLOSE_LIST:
            return _BROKEN
        if kind == TEXT:
            values[column, event] = _place(text, at, stop, slots, texts)
        elif INTEGER <= kind <= THOUSANDTHS:
            values[column, event] = _number(text, at, stop, 3 * (kind == THOUSANDTHS))
        at = stop
    return _CUT


@scanning_kernel
def scan_events(
    text: Text, at: int, keys: Integers, values: Integers, slots: Integers, texts: Integers
) -> tuple[int, int, int]:
    """Fills `values`, by key and event, with the events from `at` on, which lies between two.

    Gives their count, the offset after the last, and why it stopped. `slots` are zeros, a power of
    two of them and more than `texts` has rows.
    """
    texts[0, 0] = 0
    for event in range(values.shape[1]):
        while at < len(text) and (_byte(text, at) <= _SPACE or _byte(text, at) == _COMMA):
            at += 1
        if at == len(text):
            return event, at, MORE
        if _byte(text, at) != _OPEN:
            return event, at, CLOSED if _byte(text, at) == _CLOSE_LIST else DAMAGED
        for column in range(len(values)):
            values[column, event] = MISSING
        stop = _after_event(text, at, keys, values, event, slots, texts)
        if stop == _CUT:
            return event, at, MORE
        if stop == _BROKEN:
            return event, at, FULL if event and texts[0, 0] + 1 >= len(texts) else DAMAGED
        at = stop
    return values.shape[1], at, FULL
