"""Every table of the real captures' exact answers, from the files and from a lake."""

import polars as pl
import pytest
from pytest import approx

import rocprof_pipeline as rp

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
SUMS = ["hits", "latency", "stall", "idle"]


@pytest.fixture(scope="module", params=["files", "lake"])
def opened(request, inside, tmp_path_factory):
    profiles = {}

    def scan(path):
        if path not in profiles:
            profiles[path] = rp.scan(inside / path)
            if request.param == "lake":
                profiles[path].write(lake := tmp_path_factory.mktemp("lake"))
                profiles[path] = rp.scan(lake)
        return profiles[path]

    return scan


@pytest.fixture
def traces(opened, expected):
    """Each trace of a table, as a dispatch of its whole run, with its rows."""

    def each(table):
        for (folder,), rows in expected(table).partition_by("folder", as_dict=True).items():
            run, name = folder.split("/")
            chosen = pl.col("dispatch_id") == int(name.split("_")[5])
            yield opened(f"thread-trace/{run}").filter(chosen), rows.drop("folder")

    return each


def test_trace_totals(traces):
    same = ["waves", "instructions", "executed", *SUMS, "wave_cycles", "wave_starts"]
    states = {"idle": "idle", "exec": "executing", "wait": "waiting", "stall": "stalled"}
    for profile, rows in traces("trace-totals"):
        found, row = profile.trace_stats().collect(), rows.row(0, named=True)
        assert found[same].rows() == rows[same].rows()
        spent = dict(profile.wave_states.group_by("state").agg(pl.sum("cycles")).collect().rows())
        for theirs, ours in states.items():
            assert found[f"{ours}_cycles"].item() == spent.get(ours, 0) == row[f"state_{theirs}"]
        assert found["shader_mhz"].item() == approx(row["shader_mhz"], abs=0.05)
        symbols = profile.dispatches.join(profile.kernels, "kernel_key").collect()
        assert (
            symbols.select(pl.coalesce("mangled_name", "kernel_name"))
            .item()
            .startswith(row["kernel"] or "")
        )


def test_top_instructions_and_lines(traces):
    for profile, rows in traces("trace-top-instructions"):
        listed = profile.instructions().sort(-pl.col("latency"), "address")
        for found in (listed, profile.hotspots()):
            assert found.select(rows.columns).head(rows.height).collect().rows() == rows.rows()
    for profile, rows in traces("trace-top-lines"):
        found = profile.hotspots(by="line").drop_nulls("source").select(rows.columns)
        assert found.head(rows.height).collect().rows() == rows.rows()


def test_top_waits(traces):
    for profile, rows in traces("trace-top-waits"):
        listed = profile.instructions().collect()
        for address, text, latency, addresses, opcodes in rows.rows():
            wait = listed.row(by_predicate=pl.col("address") == address, named=True)
            assert (wait["instruction"], wait["latency"]) == (text, latency)
            assert wait["waits_for"] == [int(its) for its in (addresses or "").split()]
            loads = listed.filter(pl.col("address").is_in(wait["waits_for"]))["instruction"]
            assert {load.split()[0] for load in loads} == set((opcodes or "").split())


def test_trace_counters(opened, expected):
    rows, unit = expected("trace-counters"), ["shader_engine", "cu"]
    readings = opened("thread-trace/gfx950-gemm-counters").trace_counters.collect()
    sums = readings.pivot("counter", index=unit, values="value", aggregate_function="sum")
    times = readings.group_by(unit).agg(rows=pl.n_unique("cycle"))
    assert sums.join(times, unit).sort(unit).select(rows.columns).rows() == rows.rows()


def test_sample_totals(opened, expected):
    for row in expected("samples-totals").iter_rows(named=True):
        profile, lanes = opened(f"pc-sampling/{row.pop('file')}"), pl.col("active_lanes")
        stated = pl.exclude("capture_id", "dispatch_key")
        found = profile.pc_samples.select(
            samples=pl.len(),
            dispatches=pl.n_unique("dispatch_id"),
            instruction_texts=pl.n_unique("instruction"),
            active_lanes=lanes.sum(),
            zero_masks=(lanes == 0).sum(),
            distinct_rows=pl.struct(stated).n_unique(),
            issued=pl.sum("issued"),
        ).collect()
        known = {name: value for name, value in row.items() if value is not None}
        assert found.select(list(known)).row(0, named=True) == known
        assert profile.instructions().collect()["samples"].sum() == row["samples"]


def test_top_samples(opened, expected):
    for (file, by), rows in (
        expected("samples-top").partition_by("file", "by", as_dict=True).items()
    ):
        profile = opened(f"pc-sampling/{file}")
        if by == "instruction_text":
            found = profile.instructions().group_by("instruction").agg(pl.sum("samples"))
        elif by in ("source", "stall_reason"):
            found = profile.hotspots(by=by).select(by, "cost")
        else:
            found = profile.hotspots().select(pl.col("address").cast(pl.String), "cost")
        counts = dict(found.collect().rows())
        assert [counts[value] for value in rows["value"]] == rows["samples"].to_list()
        assert sorted(counts.values(), reverse=True)[: rows.height] == rows["samples"].to_list()


def test_published_figures(opened, expected):
    traced = expected("published").filter(pl.col("data").str.contains("ui_output"))
    for (folder,), rows in traced.partition_by("data", as_dict=True).items():
        listed, stall = opened(f"thread-trace/{folder}").instructions().collect(), pl.col("stall")
        found = listed.select(
            instructions=pl.len(),
            latency=pl.sum("latency"),
            stall=stall.sum(),
            stall_percent_of_latency=100 * stall.sum() / pl.sum("latency"),
            top_line_percent_of_stall=100 * stall.sum().over("source").max() / stall.sum(),
            top_instruction_percent_of_stall=100 * stall.max() / stall.sum(),
        )
        for figure, value in rows.select("figure", "recomputed").rows():
            assert found[figure].item() == approx(value, abs=0.05)
