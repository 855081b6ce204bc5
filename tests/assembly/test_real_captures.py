"""What AMD's tools wrote, and the jobs assembled from it, through the public API."""

import json

import polars as pl
import pytest
from pytest import approx

import rocprof_pipeline as rp
from tests.test_cases import is_partial, kernel_time, metric, reported, values

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

FILES = {"csv": "*.csv", "json": "*.json", "rocpd": "*.db"}
DERIVED = ("GPU_UTIL", "VALUBusy", "VALUUtilization", "FETCH_SIZE", "TA_BUSY_avr")


def written(shared, run, form=None):
    folder = shared / "amd-written" / run
    return rp.scan(f"{folder}/**/node01/{FILES[form]}" if form else folder)


def test_three_forms_of_a_run_count_once(shared):
    profile = written(shared, "gfx942-same-pass")
    assert values(profile.captures, "format", "hosts") == [("rocpd", ["node01"])]
    assert values(profile.dispatches, "dispatch_id") == [1, 2, 3, 4, 5, 6]
    assert reported(profile).is_empty()
    assert reported(profile, "file_not_read")["source"].str.ends_with(".dat").sum() == 1


def test_the_three_forms_agree_on_how_ranges_nest(shared):
    columns = ("path", "kind", "depth", "correlation_id", "parent_id", "start_ns")
    csv, *others = (values(written(shared, "gfx942-traces", f).ranges, *columns) for f in FILES)
    assert others == [csv, csv]
    # "whole run" is stopped while "download" is open.
    assert {"whole run/solve/step/inner, 2-D", "download"} <= {row[0] for row in csv}


@pytest.mark.parametrize("form", FILES)
def test_two_passes_are_one_set_of_launches(shared, form):
    profile = written(shared, "gfx942-two-passes", form)
    assert values(profile.captures, "passes", "hosts") == [(2, ["node01"])]
    launches = values(profile.dispatches, "launch_key")
    assert launches[:6] == launches[6:] == values(profile.metrics("SQ_WAVES"), "launch_key")
    assert (len(values(profile.kernels, "kernel_key")), reported(profile).height) == (3, 0)


def test_a_drifting_metric_is_recomputed(shared):
    drifting, sound = (written(shared, f"{run}-same-pass") for run in ("sdk-0.6.0", "gfx942"))
    assert metric(drifting, *DERIVED) == list(map(approx, metric(sound, *DERIVED)))
    wrong = set(reported(drifting, "stored_value_differs")["source"])
    assert wrong == {"GPU_UTIL", "VALUBusy", "VALUUtilization"}


@pytest.mark.parametrize("form", ["json", "csv"])
def test_an_overwritten_counter_is_named_and_its_sum_restored(shared, form):
    faulty = written(shared, "sdk-0.5.0-same-pass", form)
    names = (*DERIVED, "TA_TA_BUSY", "TCC_BUBBLE")
    expected = metric(written(shared, "gfx942-same-pass"), *names)
    assert metric(faulty, *names) == list(map(approx, expected))
    named = {text.split()[0] for text in reported(faulty, "counter_overwritten")["message"]}
    assert {"GRBM_COUNT", "GRBM_GUI_ACTIVE", "TA_TA_BUSY"} <= named
    assert set(reported(faulty)["code"]) == {"counter_overwritten"}


def test_the_cut_at_512_values_is_a_loss(shared):
    profile = written(shared, "sdk-0.5.0-overflow")
    assert "TCC_BUBBLE has 16 of 128" in reported(profile)["message"].item()
    assert is_partial(profile)


def test_an_aborted_database_yields_to_the_json(shared):
    profile = written(shared, "gfx942-apostrophe-crash")
    assert reported(profile)["source"].item().endswith("14607_results.db")
    assert values(profile.captures, "format", "partial") == [("rocprofv3-json", False)]
    assert 'say "hi", it\'s done' in values(profile.ranges, "name")


@pytest.mark.parametrize("form", ["csv", "rocpd"])
def test_two_hosts_and_four_ranks(shared, form):
    folder = shared / "assembled/two-hosts-four-ranks"
    ranks = json.loads((folder / "expected.json").read_text())["ranks"]
    profile = rp.scan(folder / form, strict=True)
    dispatches = profile.dispatches.join(profile.agents, on="agent_id").sort("dispatch_key")
    assert values(dispatches, "host", "pid", "rank", "kernel_name", "gpu_index", "host_right") == [
        (
            r["host"],
            r["pid"],
            r["rank"] if form == "rocpd" else None,
            d["kernel"],
            d["gpu"],
            r["host"],
        )
        for r in ranks
        for d in r["dispatches"]
    ]
    assert metric(profile, "SQ_WAVES") == [d["SQ_WAVES"] for r in ranks for d in r["dispatches"]]
    assert (kernel_time(profile), len(values(profile.agents, "agent_id"))) == (3_514_000, 8)


def test_twelve_real_passes(shared):
    profile = rp.scan(shared / "captures/v3-csv/mi250x-12-passes")
    assert values(profile.dispatches, "pass_id") == list(range(1, 13))
    assert values(profile.kernel_stats(), "calls") == [1]
    found = profile.metrics(hit="100*TCC_HIT_sum/(TCC_HIT_sum+TCC_MISS_sum)")
    assert values(found, "hit") == [approx(99.7, abs=0.02)]
    assert reported(profile).is_empty()


REFUSED = {
    "avail": "counter listing",
    "kfd": "driver topology",
    "requests": "counter request",
    "v1/gfx942-hsa-hip-trace": "rocprof v1 database",
    "v3-csv/rx9070xt-empty-file": "empty",
}


@pytest.mark.parametrize(("folder", "cause"), REFUSED.items())
def test_a_folder_with_no_capture_says_what_it_holds(shared, folder, cause):
    with pytest.raises(rp.ProfilerError, match=cause):
        rp.scan(shared / "captures" / folder)


def test_every_real_capture_opens_and_only_the_faulty_warn(shared):
    folders = [shared / "captures", shared / "compute/workloads"]
    profile = rp.scan(folders)
    opened = " ".join(values(profile.captures, "name"))
    for folder in [*folders[0].glob("*/*/"), *folders[1].glob("*/")]:
        name = str(folder.relative_to(shared))
        assert name in opened or name.removeprefix("captures/").startswith(tuple(REFUSED))
    expected = {
        "no_agent": "aiter-mla|ck-gemm|gfx1151-llm|doc-excerpts",
        "all_counters_zero": "zero-counters|rx9070xt.*/(derived|bytesize)",
        "unreadable_file": "empty-file|pc-sampling",
        "rounded_values": "zero_duration",
        "impossible_clock": "mi300x_vcopy",
    }
    pattern = pl.col("code").replace_strict(expected, default="^$")
    assert reported(profile).filter(~pl.col("source").str.contains(pattern)).rows() == []
