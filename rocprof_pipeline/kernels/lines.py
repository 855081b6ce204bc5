"""Taking the repetition and the plain numbers out of CSV lines, so that a parser sees little."""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import scanning_kernel
from rocprof_pipeline.kernels.decimals import decimal

Bytes = NDArray[np.uint8]

_QUOTE, _COMMA, _NEWLINE = b'",\n'
# What is noted of each line.
RUN, LABEL, _LABEL_START, _LABEL_SIZE = range(4)
NOTES = 4
# In a matrix, in place of a value that is no plain decimal, and so left as text.
LEFT = -1.0


@scanning_kernel
def fold_lines(
    text: Bytes, column: int, folded: Bytes, notes: NDArray[np.uint32], values: NDArray[np.float64]
) -> tuple[int, int, int, int]:
    """Split lines into runs that differ only in a label, in `column`, and the value after it.

    `notes` gets each line's `RUN` and `LABEL`, and `values` its value, or NaN if that is no plain
    decimal. The three rows of `folded`, each as long as `text`, get lines: the first of each run,
    the labels, and those other values. A label is left out if the run before has it in the same
    place. Returns how much of these rows is filled, and the number of lines: nothing if a line is
    short of cells, or `notes` of room.
    """
    # A literal 0 would be a type of its own, for which each callee is compiled once more.
    at = line = runs = labels = heads_end = labels_end = values_end = np.int64(0)
    head = lead = tail_start = tail = run_start = period = at
    one = at + 1
    while at < len(text):
        if line == len(notes):
            return 0, 0, 0, 0
        in_run = line > 0 and _same(text, head, at, lead)
        label = at + lead if in_run else _cells_end(text, at, column) + 1
        if not in_run:
            period = line - run_start
        size = np.int64(notes[line - period, _LABEL_SIZE]) if period else 0
        known = size > 0 and _same(text, np.int64(notes[line - period, _LABEL_START]), label, size)
        value = label + size if known else _cells_end(text, label, one) + 1
        end, number = decimal(text, max(value, one), len(text))
        if end >= len(text) or (text[end] != _COMMA and text[end] != _NEWLINE):
            end, number = _cells_end(text, value, one), np.nan
        if min(label, value, end) <= 0 or _NEWLINE in (text[label - 1], text[value - 1]):
            return 0, 0, 0, 0
        if not in_run or not _same(text, tail_start, end, tail):
            stop = _line_end(text, end) + 1
            if stop == 0:
                return 0, 0, 0, 0
            head, lead, tail_start, tail, run_start = at, label - at, end, stop - end, line
            heads_end = _copy_line(text, at, stop, folded[0], heads_end)
            runs += 1
        if not known:
            labels_end = _copy_line(text, label, value, folded[1], labels_end)
            labels += 1
        if number != number:
            values_end = _copy_line(text, value, end + 1, folded[2], values_end)
        notes[line, RUN], values[line] = runs - 1, number
        notes[line, LABEL] = notes[line - period, LABEL] if known else labels - 1
        notes[line, _LABEL_START], notes[line, _LABEL_SIZE] = label, value - label
        at, line = end + tail, line + 1
    return int(heads_end), int(labels_end), int(values_end), int(line)


@scanning_kernel
def split_lines(
    text: Bytes, slots: NDArray[np.int64], parts: Bytes, matrix: NDArray[np.float64]
) -> tuple[int, int, int]:
    """Put each line's cells into its row of `matrix`, at their `slots`. An empty one is NaN.

    The two rows of `parts`, each as long as `text`, get lines: of the cells whose slot is -1, and
    of each value that is `LEFT`. Returns how much of these is filled, and the number of lines:
    nothing unless each line has a cell for every slot, and `matrix` a row for it.
    """
    at = line = rest_end = left_end = np.int64(0)
    one, last = at + 1, len(slots) - 1
    while at < len(text):
        if line == len(matrix):
            return 0, 0, 0
        row = matrix[line]
        for column in range(len(slots)):
            slot, separator = slots[column], _NEWLINE if column == last else _COMMA
            end, number = decimal(text, at, len(text))
            if slot < 0 or end == len(text) or text[np.uint64(end)] != separator:
                end, number = _cells_end(text, at, one), np.nan
                if end < 0 or text[end] != separator:
                    return 0, 0, 0
            if slot < 0:
                rest_end = _copy_line(text, at, end + 1, parts[0], rest_end)
                parts[0, rest_end - 1] = _COMMA
            else:
                if number != number and (end > at or column == last):
                    left_end, number = _copy_line(text, at, end + 1, parts[1], left_end), LEFT
                row[np.uint64(slot)] = number
            at = end + 1
        parts[0, rest_end - 1] = _NEWLINE
        line += 1
    return int(rest_end), int(left_end), int(line)


@scanning_kernel
def _cells_end(text: Bytes, start: int, count: int) -> int:
    """The place of the comma or line break after `count` cells, or -1 if the line has fewer."""
    quoted = False
    for at in range(np.uint64(start), np.uint64(len(text))):
        code = text[at]
        if code > _COMMA:
            continue
        if code == _QUOTE:
            quoted = not quoted
        elif not quoted and (code == _COMMA or code == _NEWLINE):  # noqa: SIM109
            count -= 1
            if count == 0:
                return int(np.int64(at))
            if code == _NEWLINE:
                break
    return -1


@scanning_kernel
def _line_end(text: Bytes, separator: int) -> int:
    while separator >= 0 and text[separator] != _NEWLINE:
        separator = _cells_end(text, separator + 1, np.int64(1))
    return separator


# Unsigned indexes and no early exit let the two loops below be vectorised.
@scanning_kernel
def _same(text: Bytes, earlier: int, later: int, size: int) -> bool:
    if later + size > len(text):
        return False
    differ = False
    for offset in range(np.uint64(size)):
        differ |= text[np.uint64(earlier) + offset] != text[np.uint64(later) + offset]
    return not differ


@scanning_kernel
def _copy_line(text: Bytes, start: int, stop: int, target: Bytes, at: int) -> int:
    """Copies cells, with a line break in place of the separator that ends them."""
    for offset in range(np.uint64(stop - start)):
        target[np.uint64(at) + offset] = text[np.uint64(start) + offset]
    target[at + stop - start - 1] = _NEWLINE
    return at + stop - start
