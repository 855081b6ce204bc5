"""The analyses as methods of a profile, mostly on the simulated GPU."""

import polars as pl
import pytest

import rocprof_pipeline as rp

TRAITS = {
    "gemm_fp16": "matrix",
    "nbody_forces": "vector ALU",
    "stream_triad": "beyond L2",
    "histogram_lds": "LDS",
    "strided_gather": "L2",
}


@pytest.fixture(scope="module")
def profile():
    return rp.simulate(dispatches=50)


def judged(profile, **options):
    found = profile.bottlenecks(by="short_name", **options).collect()
    return found.rows_by_key("short_name", named=True, unique=True)


@pytest.mark.parametrize("gpu", ["mi300x", "mi250x", "mi350x"])
def test_the_verdict_finds_each_planted_trait(gpu):
    found = judged(rp.simulate(gpu, dispatches=10))
    assert {name: row["verdict"] for name, row in found.items()} == TRAITS
    assert "busiest L2 channel" in found["strided_gather"]["evidence"]
    assert "Bank conflicts" in found["histogram_lds"]["evidence"]


def test_the_request_of_an_undetermined_kernel_is_enough_for_a_verdict():
    found = judged(rp.simulate(dispatches=5, counters=["VALUBusy"]))
    assert found["nbody_forces"]["verdict"] == "vector ALU"
    assert found["stream_triad"]["verdict"] == "undetermined"
    asked = found["stream_triad"]["request"].replace("pmc:", "").split()
    again = judged(rp.simulate(dispatches=5, counters=["VALUBusy", *asked]))
    assert {name: row["verdict"] for name, row in again.items()} == TRAITS


def test_a_given_peak_changes_the_load(profile):
    published = judged(profile)["stream_triad"]["beyond_l2_load_percent"]
    given = judged(profile, peaks={"beyond_l2": 2650})["stream_triad"]
    assert given["beyond_l2_load_percent"] == pytest.approx(2 * published)
    assert "Over 100%" in given["evidence"]


def test_a_workload_brings_its_measured_peaks(shared):
    peaks = rp.scan(shared / "compute/workloads/mi200_vcopy").peaks().filter(peak="beyond_l2")
    assert peaks.collect()["source"].to_list() == ["roofline.csv"]


@pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
def test_a_load_from_some_of_its_counters_is_a_lower_bound(shared):
    found = rp.scan(shared / "captures/v3-csv/gfx950-tcp").bottlenecks().collect()
    assert found["evidence"][0].startswith("Load: vector memory at least 28%.")


def test_unlike_gpus_are_judged_apart(shared):
    found = rp.scan(shared / "cases/agent-labels/json").bottlenecks(by="architecture").collect()
    assert found["total_ns"].to_list() == [10_000, 20_000]


def test_a_window_changes_neither_delays_nor_ranges(profile):
    is_late = pl.col("dispatch_id") > 27
    assert (
        profile.filter(is_late)
        .launches()
        .collect()
        .equals(profile.launches().filter(is_late).collect())
    )
    start = profile.dispatches.filter(is_late).select(pl.col("start_ns").min()).collect().item()
    steps = profile.filter(pl.col("start_ns") >= start).range_stats().filter(path="step")
    assert steps.select("calls", "kernels").collect().rows() == [(5, 23)]  # One began before.


def test_captures_are_pooled_in_statistics_and_kept_apart_in_time(shared):
    both = rp.scan([shared / "cases/repeated-dispatch" / run for run in ("x1", "x5")])
    assert both.kernel_stats().collect()["total_ns"].to_list() == [600_000]
    assert sorted(both.busy_time().collect()["busy_ns"]) == [100_000, 500_000]
    assert both.kernel_stats(by="capture_id").collect().height == 2


@pytest.mark.parametrize(
    ("analysis", "option"),
    [
        ("kernel_stats", "--kernel-trace"),
        ("busy_time", "--kernel-trace"),
        ("range_stats", "--marker-trace"),
        ("launches", "--hip-trace"),
        ("api_stats", "--hip-trace"),
        ("copy_stats", "--memory-copy-trace"),
    ],
)
@pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
def test_a_question_that_the_capture_cannot_answer_says_what_to_record(shared, analysis, option):
    path = shared / "cases/agent-labels/csv-15-columns"
    with pytest.warns(rp.ProfilerWarning, match=option):
        getattr(rp.scan(path), analysis)().collect()
    with pytest.raises(rp.ProfilerError, match=option):
        getattr(rp.scan(path, strict=True), analysis)().collect()


@pytest.mark.filterwarnings("error")
def test_a_filter_that_leaves_nothing_is_no_fault_of_the_capture(profile):
    assert profile.filter(pl.col("dispatch_id") < 0).busy_time().collect().is_empty()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda p: p.kernel_stats(by="kernel_nam"), "Did you mean kernel_name"),
        (lambda p: p.api_stats(by="functon"), "Did you mean function"),
        (lambda p: p.kernel_stats(by=[]), "at least one"),
        (lambda p: p.kernel_stats(by="timing_pass"), "no column"),
        (lambda p: p.diff("after/"), "takes a Profile"),
        (lambda p: p.plot.diff(p, by=["kernel_name", "grid_size"]), "one column"),
        (lambda p: p.write_trace("no/such/folder.json"), "folder.json: it cannot be written"),
        (lambda p: p.plot.kernels(top=0), "whole number"),
        (lambda p: p.plot.roofline(level="hbm"), "beyond_l2"),
        (lambda p: p.plot.heatmap("GPU_UTIL"), "no value for each instance"),
        (lambda p: rp.simulate(counters=[]).plot.roofline(), "not collected"),
    ],
)
def test_a_bad_question_gets_a_message(profile, ask, message):
    with pytest.raises(rp.ProfilerError, match=message):
        ask(profile)


def test_a_diff_has_rates_as_ratios_of_totals_and_amounts_for_one_launch(shared):
    run = rp.scan(shared / "cases/ratio-of-totals")
    changes = run.diff(run, "FETCH_SIZE", rate="FETCH_SIZE*1024/duration_ns").collect()
    assert dict(changes.select("measure", "after").rows()) == pytest.approx(
        {"duration_ns": 20_000_000, "FETCH_SIZE": 4_000_000, "rate": 204.8}
    )


def test_a_range_that_launches_more_kernels_is_slower(profile):
    before = profile.filter(pl.col("short_name") != "strided_gather")
    changes = before.diff(profile, by="range_path").select("range_path", "verdict")
    expected = {"step": "slower", "step/forward": "slower", "step/backward": "same"}
    assert dict(changes.collect().rows()) == expected


def test_the_time_of_a_range_includes_the_ranges_within_it(shared):
    run = rp.scan(shared / "cases/markers-without-hip-trace/csv")
    times = run.diff(run, by="range_path").select("range_path", "after").collect()
    assert dict(times.rows()) == {"outer": 300_000, "outer/inner": 120_000, None: 10_000}


def test_ranges_whose_kernels_are_filtered_out_make_no_regression(profile):
    is_late = pl.col("dispatch_id") > 20
    longer = rp.simulate(dispatches=200, counters=[]).filter(is_late)
    changes = profile.filter(is_late).diff(longer, by="range_path")
    rows = changes.select("verdict", "calls_before", "calls_after").collect().rows()
    assert rows == [("same", 6, 36)] * 3


def test_an_idle_gap_names_its_gpu_as_busy_time_does(shared):
    job, gpu = rp.scan(shared / "assembled/two-hosts-four-ranks/csv"), ["host", "gpu_index"]
    gaps = job.idle_gaps().group_by(gpu).agg(pl.col("duration_ns").sum())
    assert set(gaps.collect().rows()) == set(
        job.busy_time().select(*gpu, "idle_ns").collect().rows()
    )
