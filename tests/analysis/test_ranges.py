import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rocprof_pipeline as rp
from tests.analysis.made import launched_at, ranges
from tests.analysis.made import profile as made_profile
from tests.analysis.traces import launching, write_run

TANGLED = [("req1", 100, 500), ("req2", 300, 900), ("enc/attn", 1000, 1100)]
TANGLED += [("enc", 1200, 1500), ("attn", 1300, 1400), ("enc%2Fattn", 1600, 1700)]
TANGLED_STATS = [
    ("req1", 0, 1, 2, 1),
    ("req2", 0, 1, 2, 2),
    ("enc%2Fattn", 0, 1, 1, 1),
    ("enc", 0, 1, 2, 0),
    ("enc/attn", 1, 1, 2, 2),
    ("enc%252Fattn", 0, 1, 0, 0),
]


def counts(profile):
    stats = profile.range_stats().select("path", "depth", "calls", "kernels", "exclusive_kernels")
    return stats.collect().rows()


@pytest.fixture
def tangled(tmp_path):
    moments = launching(200, 400, 700, 1050, 1310, 1320)
    return rp.scan(write_run(tmp_path / "run", ranges=TANGLED, **moments))


def test_neither_an_overlap_nor_a_slash_makes_nesting(tangled):
    assert counts(tangled) == TANGLED_STATS
    calls = tangled.kernel_stats(by="range_path").select("range_path", "calls").collect()
    assert dict(calls.rows()) == {"req1": 1, "req2": 2, "enc%2Fattn": 1, "enc/attn": 2}
    changes = tangled.diff(tangled, by="range_path").select("range_path", "before").collect()
    assert dict(changes.rows()) == {path: 10 * n for path, _, _, n, _ in TANGLED_STATS if n}


def test_a_lake_that_holds_other_nesting_gives_the_same(tangled, tmp_path):
    tangled.write(tmp_path / "lake")
    (file,) = (tmp_path / "lake" / "ranges").rglob("*.parquet")
    stored = pl.read_parquet(file)
    first = stored["correlation_id"][0]
    stored.with_columns(
        path=pl.Series(["req1", "req1/req2", "enc/attn", "enc", "enc/attn", "enc%2Fattn"]),
        depth=pl.Series([0, 1, 0, 0, 1, 0]),
        parent_id=stored["parent_id"].scatter(1, first),
    ).write_parquet(file)
    lake = rp.scan(tmp_path / "lake")
    assert counts(lake) == TANGLED_STATS
    assert lake.ranges.collect().equals(tangled.ranges.collect())


SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 20)), unique_by=lambda s: s[0])


@pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
@given(SPANS, st.lists(st.integers(0, 50)))
def test_a_range_is_credited_with_what_was_launched_while_it_was_open(spans, moments):
    made = ranges(*((f"r{start}", start, start + length) for start, length in spans))
    kernels, calls = launched_at(*moments)
    stats = made_profile(dispatches=kernels, api_calls=calls, ranges=made).range_stats().collect()
    expected = [sum(s <= at < s + length for at in moments) for s, length in sorted(spans)]
    assert stats["kernels"].to_list() == expected


def test_without_calls_a_kernel_counts_only_in_the_ranges_around_its_own(tmp_path):
    spans = [("all", 50, 950, 1), ("req1", 100, 500, 2), ("req2", 300, 900, 3)]
    run = write_run(tmp_path, ranges=spans, kernels=[("k", 2000, 2010, 3)])
    assert [row[3] for row in counts(rp.scan(run))] == [1, 0, 1]


@pytest.mark.parametrize(
    "condition",
    [pl.col("duration_ns") < 20, pl.col("start_ns") > 10**5, pl.col("correlation_id") < 9],
)
def test_a_filter_that_keeps_every_kernel_keeps_the_calls_that_launched_them(tangled, condition):
    assert [row for row in counts(tangled.filter(condition)) if row[3]] == TANGLED_STATS[:-1]


def test_a_filter_on_durations_is_about_kernels(tangled):
    stats = tangled.filter(pl.col("duration_ns") > 350).range_stats().collect()
    assert (stats["calls"].to_list(), stats["kernels"].sum()) == ([1] * 6, 0)


@pytest.mark.filterwarnings("error::rocprof_pipeline.ProfilerWarning")
@pytest.mark.parametrize("stored", [False, True])
def test_what_only_another_pass_traced_is_taken_from_there(tmp_path, stored):
    write_run(tmp_path / "run/pass_1", kernels=launching(10, 20, 90)["kernels"])
    for number in (2, 3):
        traced = launching(110, 120, 190, length=500)
        traced |= {"ranges": [("step", 100, 150)], "copies": [("HOST_TO_DEVICE", 5, 9)]}
        write_run(tmp_path / f"run/pass_{number}", pid=100 * number, **traced)
    profile = rp.scan(tmp_path / "run")
    if stored:
        profile.write(tmp_path / "lake")
        profile = rp.scan(tmp_path / "lake")

    def rows(frame, *columns):
        return frame.select(*columns, "timing_pass").collect().rows()

    assert rows(profile.range_stats(), "path", "calls", "kernel_ns") == [("step", 1, 20, 1)]
    assert rows(profile.api_stats(), "function", "calls") == [("hipLaunchKernel", 3, 2)]
    assert rows(profile.copy_stats(), "calls") == [(1, 2)]
    assert rows(profile.launches(), "call_ns") == [(1, 2)] * 3
    assert rows(profile.busy_time(), "busy_ns", "copy_ns", "copy_overlap_ns") == [(30, 4, None, 1)]
    assert rows(profile.rank_stats(), "kernel_ns", "copies") == [(30, 1, 1)]
    assert dict(
        profile.diff(profile, by="range_path").select("range_path", "after").collect().rows()
    ) == {"step": 20, None: 10}
    profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events].count("step") == 1


@pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
@pytest.mark.parametrize(
    ("file", "column", "kernels"),
    [
        ("kernel_trace", "Correlation_Id", None),
        ("hip_api_trace", "Correlation_Id", None),
        ("hip_api_trace", "Thread_Id", None),
        ("marker_api_trace", "Thread_Id", None),
        ("marker_api_trace", "Correlation_Id", 1),
    ],
)
def test_kernels_that_cannot_be_traced_to_a_range_are_null(tmp_path, file, column, kernels):
    write_run(tmp_path, ranges=[("outer", 10, 90), ("inner", 20, 80)], **launching(50))
    path = tmp_path / f"100_{file}.csv"
    pl.read_csv(path).drop(column).write_csv(path, quote_style="non_numeric")
    assert [row[:4] for row in counts(rp.scan(tmp_path))] == [
        ("outer", 0, 1, kernels),
        ("outer/inner", 1, 1, kernels),
    ]


def test_a_range_without_a_name_has_no_path():
    made = ranges(("lost", 0, 10), ("inner", 1, 9)).with_columns(
        pl.col("name").replace("lost", None)
    )
    kernels, calls = launched_at(5)
    stats = made_profile(dispatches=kernels, api_calls=calls, ranges=made).range_stats().collect()
    assert stats.select("path", "kernels").rows() == [(None, 1), ("(unnamed)/inner", 1)]
