"""The counter file in any order, and damaged."""

import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rocprof_pipeline.readers.delimited import table, windows
from rocprof_pipeline.readers.formats.rocprofv3_csv import counters as csv_counters
from rocprof_pipeline.tables.errors import SourceError
from tests.readers.rocprofv3_csv.reading import (
    COUNTER_COLUMNS,
    TRACE_COLUMNS,
    counter_row,
    read,
    trace_row,
    write,
)

NAMES = ("TCC_HIT[3]", "SQ_WAVES", "GRBM_COUNT")


def rows_of(dispatches, names=NAMES):
    return [
        counter_row(dispatch, name, dispatch * 10.0 + at, name=f"k<{dispatch % 3}, 2>")
        for dispatch in dispatches
        for at, name in enumerate(names)
    ]


def values_of(rows):
    values = {}
    for row in rows:
        values.setdefault((7, row[1], 0), {})[row[7]] = row[8]
    return values


def read_rows(folder, rows):
    write(folder / "7_counter_collection.csv", COUNTER_COLUMNS, rows)
    return read(folder)


@pytest.fixture
def as_if_large(monkeypatch):
    """Takes a small file down the paths of a large one."""
    monkeypatch.setattr(windows, "WINDOW_BYTES", 2000)
    monkeypatch.setattr(windows, "_PROBE_BYTES", 500)
    monkeypatch.setattr(windows, "_END_BYTES", 1500)
    monkeypatch.setattr(table, "FOLDED_BYTES", 0)
    monkeypatch.setattr(csv_counters, "_SURVEYED_BYTES", 0)
    monkeypatch.setattr(csv_counters, "_SORTED_BATCH_ROWS", 50)


ORDERS = {
    "as written": list,
    "backwards": lambda rows: rows[::-1],
    "by counter": lambda rows: sorted(rows, key=lambda row: row[7]),
    "by kernel": lambda rows: sorted(rows, key=lambda row: row[6]),
    "by kernel and counter": lambda rows: sorted(rows, key=lambda row: row[6:8]),
    "shuffled": lambda rows: random.Random(1).sample(rows, len(rows)),
}


@pytest.mark.parametrize("sort", ORDERS)
def test_the_order_of_rows_changes_nothing(tmp_path, as_if_large, sort):
    rows = rows_of(range(1, 80))
    found = read_rows(tmp_path, ORDERS[sort](rows))
    assert (found.values, found.diagnostics) == (values_of(rows), [])


@pytest.mark.parametrize("groups", [[NAMES], [NAMES[:2], NAMES[1:], NAMES[2:]]])
def test_a_file_in_the_usual_order_is_never_held_whole(tmp_path, as_if_large, monkeypatch, groups):
    monkeypatch.delattr(csv_counters, "_sorted")
    dispatches = random.Random(2).sample(range(1, 80), 79)
    rows = [row for at in dispatches for row in rows_of([at], groups[at % len(groups)])]
    found = read_rows(tmp_path, rows)
    assert (found.values, found.diagnostics) == (values_of(rows), [])


def test_a_dispatch_may_be_longer_than_a_window(tmp_path, as_if_large):
    rows = rows_of([1, 2], [f"TCC_HIT[{at}]" for at in range(128)])
    assert read_rows(tmp_path, rows).values == values_of(rows)


def test_a_dispatch_that_returns_much_later_is_a_replay(tmp_path, as_if_large):
    again = [counter_row(40, name, 0.5, start=10**7) for name in NAMES]
    found = read_rows(tmp_path, rows_of(range(1, 90)) + again + rows_of(range(90, 140)))
    assert found.values[7, 40, 1] == dict.fromkeys(NAMES, 0.5)
    assert found.values[7, 40, 0]["TCC_HIT[3]"] == 400


def test_readings_with_one_start_time_are_replays_in_turn(tmp_path):
    found = read_rows(tmp_path, [counter_row(1, "A", 1.0), counter_row(1, "A", 2.0)])
    assert found.values == {(7, 1, 0): {"A": 1}, (7, 1, 1): {"A": 2}}


def test_replays_past_the_limit_are_left_out(tmp_path):
    found = read_rows(tmp_path, [counter_row(1, "A", 1.0)] * 260)
    assert (len(found.values), len(found.dispatches)) == (256, 256)
    assert [(note.code, note.count) for note in found.diagnostics] == [("damaged_record", 4)]


def test_a_replayed_kernel_is_joined_to_its_trace_by_time(tmp_path):
    starts = [3000, 1000]
    write(tmp_path / "7_kernel_trace.csv", TRACE_COLUMNS, [trace_row(1, start=at) for at in starts])
    found = read_rows(tmp_path, [counter_row(1, "A", at / 1, start=at) for at in starts])
    assert {key: row["start_ns"] for key, row in found.dispatches.items()} == {
        key: values["A"] for key, values in found.values.items()
    }


def test_renamed_kernels_that_share_an_id_keep_their_names(tmp_path):
    found = read_rows(tmp_path, rows_of([1, 2]))
    assert [row["kernel_name"] for row in found.dispatches.values()] == ["k<1, 2>", "k<2, 2>"]


def test_a_cut_anywhere_is_reported_unless_it_falls_between_dispatches(tmp_path):
    rows = rows_of([1, 2, 3])
    path = write(tmp_path / "7_counter_collection.csv", COUNTER_COLUMNS, rows)
    content = path.read_bytes()
    breaks = [at for at, byte in enumerate(content) if byte == ord("\n")]
    for size in sorted({*range(breaks[0] - 20, len(content), 11), *(at + 1 for at in breaks[3:])}):
        path.write_bytes(content[:size])
        found = read(tmp_path)
        whole = max(sum(at <= size for at in breaks) - 1, 0)
        assert found.values == values_of(rows[:whole])
        at_line_end = size in breaks or size - 1 in breaks
        unseen = at_line_end and whole > 0 and (whole < 3 or whole % 3 == 0)
        assert bool(found.doubts) != unseen, content[:size]


DAMAGE = st.sampled_from(
    [b"", b'"', b",", b"\n", b"\r", b";", b"\xff", b"\0", b"-", b"E+9", b"9" * 20]
)


@settings(max_examples=100)
@example([(0.1484375, 6, b"")])  # Two names of the header become one.
@example([(0.579, 8, b",")])  # Two records do.
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), DAMAGE), min_size=1, max_size=4))
def test_damage_gives_a_result_or_a_clear_refusal(tmp_path_factory, edits):
    folder = tmp_path_factory.mktemp("damage")
    rows = rows_of(range(1, 5))
    path = write(folder / "7_counter_collection.csv", COUNTER_COLUMNS, rows)
    content = path.read_bytes()
    for place, length, junk in edits:
        at = int(place * len(content))
        content = content[:at] + junk + content[at + length :]
    path.write_bytes(content)
    try:
        found = read(folder)
    except SourceError as error:
        assert error.source == str(path)
        return
    kept = [value for values in found.values.values() for value in values.values()]
    assert len(set(kept) - {row[8] for row in rows}) <= len(edits)
