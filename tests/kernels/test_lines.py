import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from rocprof_pipeline.kernels.lines import LABEL, NOTES, RUN, fold_lines, split_lines


def folded(text, column, room=100):
    """The heads, labels and values as lists of lines, and each line's run and label."""
    codes = np.frombuffer(text, np.uint8)
    parts, notes = np.empty((3, len(codes)), np.uint8), np.empty((room, NOTES), np.uint32)
    values = np.empty(room)
    *sizes, lines = fold_lines(codes, column, parts, notes, values)
    heads, labels, hard = (
        part[:size].tobytes().splitlines() for part, size in zip(parts, sizes, strict=True)
    )
    values = [hard.pop(0) if np.isnan(value) else value for value in values[:lines]]
    assert not hard
    return heads, labels, values, notes[:lines, RUN].tolist(), notes[:lines, LABEL].tolist()


CELL = st.sampled_from([b"1", b"11", b'"a,b"'])


@given(st.lists(st.tuples(*[CELL] * 4), min_size=1, max_size=12), st.sampled_from([1, 2]))
def test_lines_fold_as_plain_python_would_fold_them(rows, column):
    lines = [b",".join(row) for row in rows]
    shared = [row[:column] + row[column + 2 :] for row in rows]
    new = [at == 0 or shared[at] != shared[at - 1] for at in range(len(rows))]
    heads, labels, values, run_of, label_of = folded(b"\n".join(lines) + b"\n", column)
    assert heads == [line for line, is_new in zip(lines, new, strict=True) if is_new]
    assert run_of == (np.cumsum(new) - 1).tolist()
    assert [labels[at] for at in label_of] == [row[column] for row in rows]
    assert values == [
        int(cell) if cell.isdigit() else cell for cell in (row[column + 1] for row in rows)
    ]


def test_labels_that_each_run_repeats_are_kept_once():
    text = b"".join(b"%d,%c,5\n" % (run, label) for run in range(4) for label in b"abc")
    assert folded(text, 1)[1] == [b"a", b"b", b"c"]


@given(st.text('1,"\n', max_size=40), st.integers(1, 3), st.integers(0, 4))
def test_no_text_leads_outside_the_arrays(text, column, room):
    assert len({bool(part) for part in folded(text.encode(), column, room)}) == 1


def test_a_short_line_folds_nothing():
    assert not any(folded(b"1,a,2,3\n1,a\n", 1))


@given(st.from_regex(rb"[0-9]{0,20}(\.(0{0,9}|[0-9]{1,9}))?(e-0[1-9])?", fullmatch=True))
@example(b"9007199254740993.000000")
@example(b"900719925.4740993")
def test_a_value_is_exact_or_is_left_as_text(cell):
    [value] = folded(b"1,a,%s,2\n" % cell, 1)[2]
    assert value == cell or value == float(cell)


@given(st.text('1.,"\n', max_size=40), st.integers(0, 4))
def test_no_text_is_split_into_more_than_there_is_room_for(text, room):
    codes = np.frombuffer(text.encode(), np.uint8)
    parts, matrix = np.empty((2, len(codes)), np.uint8), np.empty((room, 2))
    rest, _, lines = split_lines(codes, np.array([0, -1, 1]), parts, matrix)
    assert bool(rest) == bool(lines)
    assert lines <= min(room, text.count("\n"))
