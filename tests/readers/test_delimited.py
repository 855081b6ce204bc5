import csv
import gzip
from dataclasses import replace
from random import Random

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocprof_pipeline.readers.delimited import MATRIX, Columns, find_table, table, windows
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.tables.errors import SourceError
from tests.readers.saving import WAYS, written

HEADER = b'"Row_Id","Name","Value","Start","End"\n'
ROWS = [
    (1, "gemm<1, 2>(a; b | c)", 1234.0, 810970000000001, 810970000000020),
    (2, "größe_μ", 0.25, 810970000000031, 810970000000045),
    (2000, "copy", 98765432.5, 810970000000051, 810970000000067),
]
TYPES = {
    "Row_Id": pl.Int64(),
    "Name": pl.String(),
    "Value": pl.Float64(),
    "Start": pl.Int64(),
    "End": pl.Int64(),
}
COLUMNS = Columns(TYPES, ("Row_Id",), "Name", ("Start", "End"))


def as_profiled(rows):
    return HEADER + "".join('{},"{}",{:f},{},{}\n'.format(*row) for row in rows).encode()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("delimited") / "table.csv"

    def read(content, columns=COLUMNS):
        path.write_bytes(content)
        frame, diagnostics = find_table(SourceFile.at(path), "Row_Id").read(columns)
        return frame.rows(), {diagnostic.code: diagnostic for diagnostic in diagnostics}

    return read


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_BYTES", 700)
    monkeypatch.setattr(windows, "_PROBE_BYTES", 400)


@pytest.mark.parametrize("way", WAYS)
def test_a_file_saved_again_gives_the_same_rows(read, way):
    assert read(WAYS[way](as_profiled(ROWS))) == (ROWS, {})


def test_zeros_from_within_one_name_to_within_another_are_damage(read):
    content = as_profiled(ROWS)
    start, stop = content.index(b"<1, 2>"), content.index("μ".encode())
    rows, diagnostics = read(content[:start] + bytes(stop - start) + content[stop:])
    assert (rows, list(diagnostics)) == (ROWS[2:], ["damaged_record"])


@pytest.mark.parametrize("line_break", [b"\n", b"\r\n", b"\r"])
def test_windows_split_no_record(read, small_windows, line_break):
    rows = [(at, f"one\ntwo, {at}\n\nfour" if at % 3 else "k", 0.5, 10, 20) for at in range(120)]
    assert read(as_profiled(rows).replace(b"\n", line_break)) == (rows, {})


def test_folded_lines_give_the_same_rows_and_the_same_losses(tmp_path, small_windows, monkeypatch):
    rows = [(at // 5, f"c,{at % 5}", at + 0.5, at // 5, at // 5 + 1) for at in range(1200)]
    path = tmp_path / "table.csv"
    path.write_bytes(as_profiled(rows).replace(b",7.500000", b"").replace(b",300.5", b",300,5"))
    monkeypatch.setattr(table, "FOLDED_BYTES", 0)
    columns = replace(COLUMNS, listed=("Name", "Value"))
    *frames, note = find_table(SourceFile.at(path), "Row_Id").batches(columns)
    assert pl.concat(frames)["Name"].list.len().max() == 5
    found = pl.concat(frames).explode("Name", "Value").rows()
    assert found == [row for row in rows if row[2] not in (7.5, 300.5)]
    assert (note.code, note.count) == ("damaged_record", 2)


@pytest.mark.parametrize("shape", [{"listed": ("Name", "Value")}, {"matrix": ("Value",)}], ids=str)
@pytest.mark.parametrize("line_break", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    "odd", [b"", b"0.00000000e+00", b"-1", b"nan", b'"3"', b"1.5e+15", b"4 ", b"4,5", b"x"]
)
def test_kernels_read_an_odd_value_as_ever(tmp_path, monkeypatch, odd, line_break, shape):
    rows = [(at // 5, f"c{at % 5}", at + 0.5, at // 5, at // 5 + 1) for at in range(200)]
    path, columns = tmp_path / "table.csv", replace(COLUMNS, **shape)
    path.write_bytes(as_profiled(rows).replace(b",7.500000", b"," + odd).replace(b"\n", line_break))

    def read():
        items = list(find_table(SourceFile.at(path), "Row_Id").batches(columns))
        frames = [item for item in items if isinstance(item, pl.DataFrame)]
        found = pl.concat(frames).explode(columns.listed or MATRIX)
        return str(found.rows()), items[len(frames) :]

    plain = read()
    monkeypatch.setattr(table, "FOLDED_BYTES", 0)
    assert read() == plain


@pytest.mark.parametrize(
    "name",
    [
        'say "hi", twice',
        'operator"" _kb(char const*)',
        '{"step":"a","n":1,"m":""}',
        '"quoted"',
        'inch 5"',
        'a","b',
        "k<" + "1, " * 3000 + ">",
    ],
    ids=lambda name: name[:30],
)
def test_quotes_in_a_name_stay_in_the_name_whether_escaped_or_not(read, name):
    rows = [ROWS[0], (7, name, 1.0, 5, 6), ROWS[1]]
    assert read(as_profiled(rows)) == (rows, {})
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
        assert read(written([TYPES, *rows], quoting=quoting)) == (rows, {})


@pytest.mark.parametrize(
    "line",
    [b'7,"k",1,5', b'7,"k",1,5,6,8', b'7,"k', b'7,"k",1,5,67,"k",1,5,6,7,"k",1,5,6', b"\0" * 40],
)
def test_a_damaged_line_costs_only_itself(read, line):
    first, *others = as_profiled(ROWS).removeprefix(HEADER).splitlines(keepends=True)
    found, notes = read(b"".join([HEADER, first, line, b"\n", *others]))
    assert (found, list(notes), notes["damaged_record"].count) == (ROWS, ["damaged_record"], 1)


def test_a_cut_anywhere_in_a_line_keeps_the_whole_records_and_is_reported(read):
    content = as_profiled(ROWS[:2])
    for size in range(len(as_profiled(ROWS[:1])) + 1, len(content) - 1):
        found, notes = read(content[:size])
        assert (found, list(notes)) == (ROWS[:1], ["cut_file"]), content[:size]


@pytest.mark.parametrize(
    ("lines", "values", "codes"),
    [
        (b"1,64.000000\n2,128.000000", [64, 128], []),
        (b"1,64.000000\n2,12", [64], ["cut_file"]),
        (b"1,64.000000\n2,", [64], ["cut_file"]),
        (b"1,64\n2,12", [64, 12], ["last_value_unsure"]),
        (b"1,0.123456\n2,0.5", [0.123456, 0.5], ["last_value_unsure"]),
    ],
)
def test_a_last_value_with_no_line_break_is_judged_by_its_decimals(read, lines, values, codes):
    found, notes = read(b"Row_Id,Value\n" + lines)
    assert ([value for _, value in found], list(notes)) == (values, codes)


def test_a_broken_compressed_stream_is_a_cut_file(read):
    rows = [(at, "k", at * 1.5, at**3, at**3 + 1) for at in range(3000)]
    packed = gzip.compress(as_profiled(rows))
    found, notes = read(packed[: len(packed) * 3 // 4])
    assert found
    assert (found, list(notes)) == (rows[: len(found)], ["cut_file"])


def test_bytes_that_are_not_utf8_are_replaced_and_counted(read):
    found, notes = read(HEADER + b'1,"ge\xffmm\xfe",1,2,3\n')
    assert found == [(1, "ge\ufffdmm\ufffd", 1.0, 2, 3)]
    assert notes["invalid_text"].count == 2


def test_rounded_times_are_null_and_named(read):
    found, notes = read(HEADER + b"1.0,k,5,8.1097E+14,8.10970000000021E+14\n")
    assert found == [(1, "k", 5.0, None, 810970000000021)]
    assert "Start was rounded to the likes of 8.1097E+14" in notes["digits_lost"].message


def test_a_rounded_id_is_refused(read):
    with pytest.raises(SourceError, match=r"table\.csv: Row_Id was rounded .* 1\.2E\+11"):
        read(HEADER + b"1.2E+11,k,5,1,2\n")


@pytest.mark.parametrize(
    ("cell", "rounded"),
    [
        ("1.23457E+11", True),
        ("1.23457e+11", True),
        ("1.23E-01", True),
        ("0.00E+00", False),
        ("6.4E+03", False),
        ("2.50000000e-01", False),
        ("1.23456789012E+11", False),
    ],
)
def test_rounded_counters_are_kept_with_a_warning(read, cell, rounded):
    found, notes = read(HEADER + f"1,k,{cell},1,2\n".encode())
    assert (found[0][2], list(notes)) == (float(cell), ["rounded_values"] * rounded)


def test_times_cut_to_fifteen_digits_are_reported(read):
    rows = [(at, "k", 1.0, 3200098838431080 + 730 * at, 3200098838431081) for at in range(9)]
    assert "Start keeps only 15 digits" in read(as_profiled(rows))[1]["rounded_values"].message


def test_a_cell_that_is_no_number_is_null_and_named(read):
    found, notes = read(HEADER + b"1,k,#DIV/0!,n/a,99999999999999999999\n")
    assert found == [(1, "k", None, None, None)]
    assert notes["unreadable_number"].severity == "data_loss"


@pytest.mark.parametrize(
    ("lines", "value"),
    [
        (b"1;1,234\n2;0,5\n", 1.234),
        (b"1;1,234\n2;12,345,678\n", 1234),
        (b"1;1.234\n2;5000\n", 1.234),
        (b"1;32.500000\n1.000.001;5\n", 32.5),
        (b"1;1.234\n1.001;5\n", 1234),
    ],
)
def test_other_cells_tell_a_decimal_mark_from_a_thousands_separator(read, lines, value):
    assert read(b"Row_Id;Value\n" + lines)[0][0] == (1, value)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (b"1;1,234\n2;17\n", "whether 1,234 has a decimal mark or a thousands separator"),
        (b"1;256.000.000\n2;1.024.000.000\n", "took the decimal point for a thousands separator"),
    ],
)
def test_a_number_that_reads_two_ways_is_refused(read, lines, cause):
    with pytest.raises(SourceError, match=cause):
        read(b"Row_Id;Value\n" + lines)


def test_a_missing_column_is_left_out_unless_required(read):
    assert read(b"Row_Id,Other\n1,x\n") == ([(1,)], {})
    with pytest.raises(SourceError, match="no column Name"):
        read(b"Row_Id,Other\n1,x\n", Columns(TYPES, required=("Name",)))


def test_a_header_may_be_longer_than_the_head_of_its_file(read):
    names = ["Row_Id", *(f"TCC_EA0_RDREQ_DRAM_CREDIT_STALL[{at}]" for at in range(2500)), "Value"]
    assert read(written([names, range(len(names))])) == ([(0, 2501.0)], {})


def test_a_line_past_the_limit_ends_the_reading(read):
    endless = b"x" * (windows.WINDOW_BYTES + windows.MAX_RECORD_BYTES + 1)
    found, notes = read(as_profiled(ROWS) + endless)
    assert found == ROWS
    assert "4,194,304 bytes" in notes["damaged_record"].message


@given(st.lists(st.text(' ",;\tab1é', min_size=1, max_size=8), min_size=1, max_size=4))
def test_no_name_moves_a_value_into_another_column(read, names):
    rows = [(at, name, at + 0.5, at + 10, at + 20) for at, name in enumerate(names)]
    found, notes = read(as_profiled(rows))
    assert ([row[:1] + row[2:] for row in found], notes) == ([r[:1] + r[2:] for r in rows], {})


@pytest.mark.parametrize("kept", [1, 0.8])
def test_the_ends_of_a_compressed_file_need_no_copy_unless_it_is_cut(tmp_path, kept):
    random = Random(0)
    rows = [(at, f"{random.random()}", 0.5, at, at + 1) for at in range(20_000)]
    packed = gzip.compress(as_profiled(rows))
    (tmp_path / "table.csv.gz").write_bytes(packed[: int(len(packed) * kept)])
    file = SourceFile.at(tmp_path / "table.csv.gz")
    ends = find_table(file, "Row_Id").ends(COLUMNS).rows()
    assert ("_unpacked" in vars(file)) == (kept < 1)
    whole = find_table(file, "Row_Id").read(COLUMNS)[0].rows()
    assert (ends[0], ends[-1]) == (whole[0], whole[-1])
    assert whole == rows[: len(whole) if kept < 1 else None]
