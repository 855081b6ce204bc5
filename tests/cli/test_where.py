import json

import pytest

from tests.analysis.traces import write_run
from tests.cli.running import run

NAMES = ["gemm", "a & b", "it's 5us", "gemm", "1_000", "scale"]
DURATIONS = [150, 1500, 99_000, 101_000, 2_000_000, 3_000_000_000]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    spans = enumerate(zip(NAMES, DURATIONS, strict=True), 1)
    kernels = [(name, n * 10**7, n * 10**7 + ns) for n, (name, ns) in spans]
    return write_run(tmp_path_factory.mktemp("run"), kernels=kernels)


def kept(capsys, source, *conditions):
    flags = [f"--where={condition}" for condition in conditions]
    code, out, err = run(capsys, "summary", source, "--format", "json", *flags)
    if code:
        return err
    ends = {row[end] for row in json.loads(out) for end in ("min_ns", "max_ns")}
    return "".join(str(DURATIONS.index(ns) + 1) for ns in sorted(ends))


@pytest.mark.parametrize(
    ("condition", "dispatches"),
    [
        ("duration_ns > 100_000", "456"),
        ("duration_ns > 1e5", "456"),
        ("duration_ns > 100us", "456"),
        ("duration_ns>100 µs", "456"),
        ("duration_ns = 1.5us", "2"),
        ("duration_ns between .1ms and 1s & dispatch_id != 5", "4"),
        ("duration_ns in (150ns, 2ms)", "15"),
        ("duration_ns / 1000 > 1.2", "23456"),
        ("2 < dispatch_id < 5", "34"),
        ("5 >= dispatch_id > 2 > 1", "345"),
        ("not 2 < dispatch_id < 5", "1256"),
        ("(2 < dispatch_id < 5) is false", "1256"),
        ("case when 2 < dispatch_id < 5 then 1 else 0 end = 1", "34"),
        ("dispatch_id > 4 & duration_ns > 100000", "56"),
        ("dispatch_id > 4&&duration_ns<1s", "5"),
        ("dispatch_id == 1 | dispatch_id > 3 & kernel_name != 'gemm'", "156"),
        ("dispatch_id < 2 || dispatch_id in (3, 4) AND timed", "134"),
        ("~(dispatch_id > 2) & !(dispatch_id = 1)", "2"),
        ("timed & dispatch_id > 5", "6"),
        ("kernel_name like 'g%' & dispatch_id > 1", "4"),
        ("dispatch_id & 1 = 0", "246"),
        ("dispatch_id > 2 and dispatch_id & 1 = 0", "46"),
        ("kernel_name || 'x' = 'scalex'", "6"),
        ('kernel_name == "gemm"', "14"),
        ('"dispatch_id" = 2', "2"),
        ('kernel_name = "it\'s 5us"', "3"),
        ("kernel_name in ('a & b', 'it''s 5us', '1_000')", "235"),
        ("kernel_name ~ '^g' or starts_with(kernel_name, 's')", "146"),
        ("range_path is null and dispatch_id not between 2 and 5", "16"),
        ("duration_ns > avg(duration_ns)", "6"),
    ],
)
def test_a_condition_keeps_the_rows_that_it_means(capsys, source, condition, dispatches):
    assert kept(capsys, source, condition) == dispatches


def test_all_of_several_conditions_hold(capsys, source):
    assert kept(capsys, source, "dispatch_id > 2", "dispatch_id < 5") == "34"


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("duration_ns > 100k", "100k is no number"),
        ("duration_ns > 1__0", "is no number"),
        ("duration_ns > 1.000.000", "is no number"),
        ("dispatch_id > 1s", "ends in _ns"),
        ("duration_ns > 100,000", "not currently supported"),
        ("duration_ns > 100 000", "unable to parse"),
        ("dispatch_id > 3 junk", "unable to parse"),
        ("dispatch_id > 3 as x", "unable to parse"),
        ("dispatch_id > 3; dispatch_id < 5", "unable to parse"),
        ("dispatch_id > 3 duration_ns > 5", "unable to parse"),
        ("dispatch_id > 3 # late", "unable to parse"),
        ("dispatch_id => 3", "unable to parse"),
        ("dispatch_id > 3) or (true", "no partner"),
        ("(dispatch_id > 3", "is missing"),
        ("kernel_name = 'gemm", "no partner"),
        ("dispatch_id = 1 or 2", "2 is not true or false"),
        ("dispatch_id = 1 | 2", "2 is not true or false"),
        ("not dispatch_id", "not true or false"),
        ("'dispatch_id > 3'", "not true or false"),
        ("'kernel_name' = 'gemm'", "names no column"),
        ("\"kernel_nam\" = 'gemm'", "kernel_name"),
        ("kernel_name = gemm", "no column gemm"),
        ("range_path != null", "IS NOT NULL"),
        ("duration_ns > '100'", "cannot compare"),
        ("dispatch_id > 3 and", "a condition is missing"),
        ("", "a condition is missing"),
        ("(" * 99 + "timed" + ")" * 99, "deep"),
    ],
)
def test_any_other_is_refused(capsys, source, condition, cause):
    message = kept(capsys, source, condition)
    assert message.startswith("error: Cannot filter by --where")
    assert cause in message
