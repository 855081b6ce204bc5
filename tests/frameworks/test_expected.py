"""Real PyTorch traces and .rpd files against the exact answers that come with them."""

import gzip
import json
from functools import cache

import polars as pl
import pytest

import rocprof_pipeline as rp
from tests.frameworks.traces import FRAMEWORKS, real

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
SHAPE = ["operator", "input_dims", "input_types"]
FILES = [
    str(path.relative_to(FRAMEWORKS))
    for folder in ("fused", "graphs", "kineto", "ranks", "rpd")
    for path in sorted((FRAMEWORKS / folder).glob("*"))
]


@cache
def expected(table):
    return pl.read_csv(real(f"expected/{table}.csv"), infer_schema_length=None, null_values="null")


def rows(frame, keys, figures):
    return {row[: len(keys)]: row[len(keys) :] for row in frame.select(*keys, *figures).rows()}


def named(frame):
    """Work without an operator is listed by its call, in brackets."""
    operator = pl.when(~pl.col("operator").str.starts_with("(")).then("operator")
    return frame.drop("file").group_by(operator).sum()


@pytest.fixture(scope="module", params=FILES)
def trace(request):
    return request.param, rp.scan(real(request.param))


def test_totals(trace):
    name, profile = trace
    want = expected("totals").filter(file=name).row(0, named=True)
    tables = {"kernels": "dispatches", "copies": "memory_copies", "fills": "memory_fills"}
    starts = []
    for column, table in tables.items():
        starts += (own := getattr(profile, table).collect())["start_ns"].to_list()
        assert own.height == want[column]
    assert profile.operators.collect().height == want["operators"]
    assert profile.dispatches.collect()["duration_ns"].sum() == want["kernel_ns"]
    assert not profile.captures.collect()["partial"].item()
    gpus = profile.breakdown().collect()
    if not starts:
        assert gpus.is_empty()
        return
    assert min(starts) == want["first_gpu_start_ns"] + (want["base_time_ns"] or 0)
    if name.startswith("fused"):
        assert gpus["rank"].to_list() == [0, 1, 2, 3]
        assert gpus["collective_ns"].sum() == want["kernel_ns"]
        return
    ours = "compute exposed_collective exposed_copy idle total collective copy"
    theirs = "compute exposed_comm exposed_copy idle total total_comm total_copy"
    found = gpus.select(f"{its}_ns" for its in ours.split()).rows()
    assert found == [tuple(want[f"{its}_ns"] for its in theirs.split())]


def test_by_operator(trace):
    name, profile = trace
    figures = ["kernels", "kernel_ns", "copies_and_fills", "copy_and_fill_ns"]
    stats = profile.operator_stats().filter(pl.col("kernels") + pl.col("copies_and_fills") > 0)
    want = named(expected("by_operator").filter(file=name))
    assert rows(stats.collect(), ["operator"], figures) == rows(want, ["operator"], figures)


def test_by_shape_and_flops(trace):
    name, profile = trace
    if name.startswith("rpd"):
        return
    stats, figures = profile.operator_stats(by=SHAPE).collect(), ["calls", "kernels", "kernel_ns"]
    launching = stats.drop_nulls("operator").filter(pl.col("kernels") > 0)
    want = expected("by_shape").filter(file=name)
    assert rows(launching, SHAPE, figures) == rows(want, SHAPE, figures)
    figures = ["calls", "flops", "bias_flops", "gpu_ns", "gpu_busy_ns"]
    want = expected("flops").filter(file=name)
    heavy = stats.filter(pl.col("operator").str.contains("mm$|conv|attention"), pl.col("flops") > 0)
    assert rows(heavy, SHAPE, figures) == rows(want, SHAPE, figures)
    rates = [rows(each, SHAPE, ["tflops_per_s"]) for each in (heavy, want)]
    assert all(rates[0][key] == pytest.approx(rate, rel=1e-12) for key, rate in rates[1].items())


def test_by_module(trace):
    name, profile = trace
    # The answers have only the kernels that were launched with a module open on their thread.
    calls = profile.api_calls.select("correlation_id", "thread_id", at="start_ns")
    launches = calls.join(profile.dispatches, "correlation_id", "semi")
    within = launches.join(profile.modules.select("thread_id", "start_ns", "end_ns"), "thread_id")
    within = within.filter(pl.col("at").is_between("start_ns", "end_ns", closed="left"))
    ids = within.select("correlation_id").unique().collect(engine="streaming").to_series().implode()
    stats = (
        profile.filter(pl.col("correlation_id").is_in(ids)).operator_stats(by="module").collect()
    )
    stats, figures = (
        stats.drop_nulls("module").filter(pl.col("kernels") > 0),
        ["kernels", "kernel_ns"],
    )
    want = expected("by_module").filter(file=name)
    assert rows(stats, ["module"], figures) == rows(want, ["module"], figures)


def test_every_gap_has_a_cause(trace):
    name, profile = trace
    gaps = profile.idle_gaps().collect()
    assert gaps["duration_ns"].sum() == profile.busy_time().collect()["idle_ns"].sum()
    assert gaps["cause"].null_count() == (gaps.height if name.startswith("fused") else 0)


@pytest.mark.parametrize("server", ["vllm", "sglang"])
def test_replayed_kernels_get_the_operators_of_the_capture_trace(server):
    name = f"graphs/{server}-decode.json.gz"
    alone, both = (
        rp.scan(real(name)),
        rp.scan([real(name), real(f"graphs/{server}-decode-capture.json.gz")]),
    )
    replayed = both.graph_kernels.collect()["dispatch_key"].implode()
    stats = both.filter(pl.col("dispatch_key").is_in(replayed)).operator_stats().collect()
    figures, want = ["kernels", "kernel_ns"], expected("graph_by_operator").filter(file=name)
    launching = stats.filter(pl.col("kernels") > 0)
    assert rows(launching, ["operator"], figures) == rows(want, ["operator"], figures)
    times = [its.breakdown().drop("capture_id").collect() for its in (alone, both)]
    assert times[0].equals(times[1])
    steps = both.kernel_stats(by="step").collect()
    assert steps["step"][0] == "decode bs=32"
    # The server's own operators wrap those of PyTorch, which have the same FLOPs.
    gemms = stats.filter(pl.col("operator").str.contains("mm|linear"), pl.col("flops") > 0)
    assert gemms["operator"].to_list() == ["aten::addmm" if server == "vllm" else "aten::mm"]


@pytest.mark.parametrize("source", ["ranks", "fused"])
def test_collectives(source):
    found, want = rp.scan(real(source)).collectives().collect(), expected("collectives")
    exact = "collective elements bytes group_size shortest_ns start_skew_ns end_skew_ns"
    exact += " first_rank last_rank"
    assert found[exact.split()].rows() == want[exact.split()].rows()
    assert found["durations_ns"].to_list() == want.select("^rank._ns$").to_numpy().tolist()
    for rate in ("algorithm_gb_per_s", "bus_gb_per_s"):
        assert found[rate].to_list() == pytest.approx(want[rate].to_list(), rel=1e-12)


def test_backward_work_is_credited_as_the_profilers_own_arrows_point():
    path = real("kineto/mi300x-hip6.4-resnet-ddp-rank0of8.json.gz")
    trace = json.loads(gzip.decompress(path.read_bytes()))
    arrows = {}
    for event in (its for its in trace["traceEvents"] if its.get("cat") == "fwdbwd"):
        at = trace["baseTimeNanoseconds"] + round(event["ts"] * 1000)
        arrows.setdefault(event["id"], {})[event["ph"]] = event["tid"], at
    calls = rp.scan(path).operators.collect()
    modules = rows(calls, ["thread_id", "start_ns"], ["module"])
    pairs = [(modules[its["s"]], modules[its["f"]]) for its in arrows.values() if len(its) == 2]
    assert len({forward for forward, _ in pairs}) > 50
    assert all(forward == backward for forward, backward in pairs)
