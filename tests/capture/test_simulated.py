import json

import polars as pl
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.capture.simulated import gpu as simulated_gpu
from rocprof_pipeline.capture.simulated import timeline
from rocprof_pipeline.capture.simulated.readings import Readings
from rocprof_pipeline.counters.gpus import properties_of
from rocprof_pipeline.tables.agents import Agent

pytestmark = pytest.mark.filterwarnings("error::rocprof_pipeline.ProfilerWarning")

UNITS = ["VALUBusy", "MfmaUtil", "LdsUtil", "vector_memory_busy_percent"]


def by_kernel(profile, *names):
    rows = profile.metrics(*names, "duration_ns", by="kernel_name").collect().to_dicts()
    return {row["kernel_name"].partition("(")[0]: row for row in rows}


@pytest.mark.parametrize(
    ("gpu", "gb_per_s"), [("mi250x", 1600), ("mi300x", 5300), ("mi350x", 8000)]
)
def test_each_kernel_shows_its_trait(gpu, gb_per_s):
    kernels = by_kernel(rp.simulate(gpu), *UNITS, "beyond_l2_bandwidth", "l2_channel_imbalance")
    for row in kernels.values():
        row["memory"] = 100 * row["beyond_l2_bandwidth"] / gb_per_s
    busy = {name: [u for u in [*UNITS, "memory"] if row[u] > 70] for name, row in kernels.items()}
    assert busy == {
        "strided_gather": [],
        "gemm_fp16": ["MfmaUtil"],
        "nbody_forces": ["VALUBusy"],
        "histogram_lds": ["LdsUtil"],
        "stream_triad": ["memory"],
    }
    uneven = [name for name, row in kernels.items() if row["l2_channel_imbalance"] > 1.1]
    assert uneven == ["strided_gather"]


@pytest.mark.parametrize("gpu", ["mi100", "mi210", "mi300a", "gfx1032", "gfx1102", "gfx1201"])
def test_every_metric_is_physically_possible(gpu):
    metrics = rp.catalog(gpu).search().filter(kind="metric").collect()
    profile = rp.simulate(gpu, dispatches=10, counters=metrics["name"])
    values = profile.metrics(*metrics["name"]).collect()
    least = values.select(metrics["name"].to_list()).min().row(0, named=True)
    # No simulated kernel has an atomic that leaves L2, so their mean latency is 0/0.
    assert min(value for name, value in least.items() if name != "EaAtomicLatency") >= 0
    assert max(values.select(metrics.filter(unit="%")["name"].to_list()).max().row(0)) <= 100


def test_counters_agree_instance_by_instance():
    profile = rp.simulate(counters=["TCC_REQ", "TCC_HIT", "TCC_MISS", "SQ_WAVES", "TA_TA_BUSY"])
    gaps = profile.metrics(
        requests="reduce((TCC_REQ-TCC_HIT-TCC_MISS)*(TCC_REQ-TCC_HIT-TCC_MISS),max)",
        work_items="SQ_WAVES_sum*64-grid_size",
    ).collect()
    assert gaps.select("requests", "work_items").unique().rows() == [(0, 0)]
    busy = profile.samples.filter(counter="TA_TA_BUSY", dispatch_id=1).collect()["value"]
    assert (len(busy), (busy > 0).sum()) == (352, 304)


def test_topologies_and_instance_ids_are_amds(shared):
    oracle = json.loads((shared / "oracle/block_dimensions.json").read_text())["agents"]
    order = pl.read_parquet(shared / "oracle/sample_order.parquet").sort("gpu", "block", "position")
    launch = next(timeline.steps(1, 0, [1] * 5, 1000)).cycles()
    assert len(oracle) == 9
    for name in oracle:
        properties = properties_of(name)
        assert oracle[name]["properties"].items() <= properties.items()
        expected = order.filter(gpu=name)
        counters = expected["counter"].unique(maintain_order=True).to_list()
        _, ids, _ = Readings(Agent.of(properties), counters, 0).samples(launch)
        assert (ids % 2**48).tolist() == (expected["instance_id"] % 2**48).to_list()


def test_the_seed_alone_decides_the_readings(monkeypatch):
    def hits(seed, counters):
        profile = rp.simulate(dispatches=23, seed=seed, counters=counters)
        return profile.samples.filter(counter="TCC_HIT").collect()["value"].to_list()

    expected = hits(1, None)
    assert hits(2, None) != expected
    monkeypatch.setattr(simulated_gpu, "_SAMPLES_A_BATCH", 1000)
    monkeypatch.setattr(timeline, "_STEPS_A_BATCH", 2)
    assert hits(1, "TCC_HIT") == expected


def test_events_follow_one_another_across_batches(monkeypatch):
    monkeypatch.setattr(timeline, "_STEPS_A_BATCH", 2)
    profile = rp.simulate(dispatches=23, counters=[])
    dispatches, calls = profile.dispatches.collect(), profile.api_calls.collect()
    assert dispatches["dispatch_id"].to_list() == list(range(1, 24))
    for events in (dispatches, calls):
        assert (events["start_ns"][1:] >= events["end_ns"][:-1]).all()
    launched = dispatches.join(calls.filter(function="hipLaunchKernel"), on="correlation_id")
    assert (launched["start_ns"] > launched["end_ns_right"]).sum() == 23
    in_range = dict(profile.range_stats().select("path", "kernels").collect().iter_rows())
    assert in_range == {"step": 23, "step/forward": 10, "step/backward": 13}
    assert profile.counters.collect().is_empty()


def test_a_slowdown_changes_one_kernels_time_and_not_its_work():
    before = by_kernel(rp.simulate(), "flops")
    after = by_kernel(rp.simulate(slowdown={"gemm_fp16": 1.5}), "flops")
    for name, row in after.items():
        ratio = row["duration_ns"] / before[name]["duration_ns"]
        assert ratio == pytest.approx(1.5 if name == "gemm_fp16" else 1, rel=1e-3)
        assert row["flops"] == before[name]["flops"]


def test_it_is_labelled_and_each_run_has_its_own_id():
    runs = [rp.simulate(), rp.simulate(), rp.simulate(seed=1), rp.simulate("mi300a")]
    captures = pl.concat(run.captures for run in runs).collect()
    assert captures["simulated"].all()
    assert captures["capture_id"].is_first_distinct().to_list() == [True, False, True, True]
    assert "mi300x (simulated)" in runs[0].agents.collect()["product_name"]


def test_a_gpu_given_by_its_properties():
    partition = properties_of("mi300x") | {"num_xcc": 1, "array_count": 4, "simd_count": 152}
    partition |= {"hive_id": 2**64 - 1, "gpu_id": float("nan")}
    counters = rp.simulate(partition, counters="TCC_HIT").counters.collect()
    assert counters.select("dimensions", "extents").row(0) == (["instance"], [16])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gpu": "mi300"}, "Did you mean mi300"),
        ({"gpu": "gfx1400"}, "give the driver's properties"),
        ({"dispatches": 0}, "dispatches must be a whole number"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"counters": ["VALUBussy"]}, "Did you mean VALUBusy"),
        ({"slowdown": {"gemm_fp32": 2}}, "Did you mean gemm_fp16"),
        ({"slowdown": {"gemm_fp16": 0.5}}, "factor from 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(rp.ProfilerError, match=message):
        rp.simulate(**options)
