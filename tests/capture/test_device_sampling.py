"""Whole-device sampling, with the stand-in SDK. All readings are simulated."""

import polars as pl
import pytest

import rocprof_pipeline as rp
from tests.capture.looking import column, diagnostics

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

CYCLES = {"device": ["GRBM_COUNT"], "interval": 0.002}


def intervals(profile):
    return profile.dispatches.filter(pl.col("device_sample")).collect()


def test_device_samples_are_a_time_series_of_the_same_metrics(each_rocm, spooled):
    options = {"device": ["L2CacheHit"], "interval": 0.005}
    profile = spooled(each_rocm, ["launch", "sleep 100"], **options)
    sampled = profile.filter(pl.col("device_sample"))
    assert set(column(sampled.metrics("L2CacheHit"), "L2CacheHit")) == {50.0}
    series = intervals(profile).partition_by("architecture")
    assert len(series) == 2
    for own in series:
        assert own.height > 1
        assert own["duration_ns"][:-1].min() >= 5_000_000
        assert (own["start_ns"][1:] >= own["end_ns"][:-1]).all()
    assert column(profile.kernel_stats(), "calls") == [1]


def test_a_hidden_gpu_is_passed_over(each_rocm, spooled, monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")
    profile = spooled(each_rocm, ["sleep 30"], **CYCLES)
    assert set(intervals(profile)["architecture"]) == {"gfx942"}
    assert not diagnostics(profile)


def test_sampling_lasts_from_the_first_hsa_init_to_the_last_hsa_shut_down(each_rocm, spooled):
    steps = [
        "init",
        "init",
        "shutdown",
        "mark up",
        "sleep 200",
        "shutdown",
        "mark down",
        "sleep 30",
    ]
    profile = spooled(each_rocm, steps, load=False, **CYCLES)
    up, down = column(profile.ranges, "start_ns")
    assert up < intervals(profile)["start_ns"].max() < intervals(profile)["end_ns"].max() < down
    assert not diagnostics(profile)


def test_no_interval_is_kept_of_a_pause(rocm, spooled):
    steps = ["sleep 200", "pause", "push paused", "sleep 30", "resume", "pop", "sleep 200"]
    profile = spooled(rocm, steps, **CYCLES)
    (paused,), series = column(profile.ranges, "start_ns"), intervals(profile)
    assert series["start_ns"].min() < paused < series["start_ns"].max()
    assert not series["start_ns"].is_between(paused, paused + 20_000_000).any()


def test_the_sdk_warns_once_for_each_gpu_that_it_cannot_lock(
    installation, use, record, lake, monkeypatch
):
    monkeypatch.setenv("STANDIN_NO_PERFMON", "1")
    command = use(installation("1.3.2")).command("sleep 100")
    code, _, errors = record(command, "--device-metrics", "GRBM_COUNT", "--interval", "0.002")
    assert (code, errors.count("not locked")) == (0, 2)
    assert intervals(rp.scan(lake)).height > 2
