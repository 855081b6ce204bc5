"""rocpd and JSON against AMD's own answers, and against each other."""

import json

import numpy as np
import polars as pl
import pytest

from tests.readers.sdk.reading import Read, only

both_forms = pytest.mark.parametrize("suffix", ["db", "json"])


def by_dispatch_and_counter(path):
    expected = pl.read_csv(path, schema_overrides={"value": pl.Float64})
    return expected.partition_by("dispatch_id", "counter", as_dict=True)


def coordinates(span, name):
    names, extents = zip(*span.dimensions, strict=True) if span.dimensions else ((), ())
    if name not in names:
        return [0] * span.count
    return np.unravel_index(np.arange(span.count), extents)[names.index(name)].tolist()


@pytest.mark.parametrize(
    ("folder", "suffix", "answers"),
    [
        *(
            (f"amd-written/{gpu}-same-pass", suffix, "expected_samples.csv")
            for gpu in ("gfx942", "gfx90a")
            for suffix in ("db", "json")
        ),
        ("assembled/mi300x-one-pass/rocpd", "db", "../expected.csv"),
        ("assembled/mi300x-one-pass/json", "json", "../expected.csv"),
        ("assembled/mi300x-ten-metrics/rocpd", "db", "../expected.csv"),
        ("assembled/mi300x-ten-metrics/rocpd-3.0.4", "db", "../expected.csv"),
        ("assembled/mi300x-ten-metrics/json", "json", "../expected.csv"),
        ("assembled/mi300x-ten-metrics/json-7.0", "json", "../expected.csv"),
        ("assembled/mi300x-ten-metrics/json-6.2", "json", "../expected.csv"),
    ],
)
def test_every_sample_is_amds(shared, folder, suffix, answers):
    read = Read(only(shared / folder, suffix))
    pid, expected = read.processes[0].pid, by_dispatch_and_counter(shared / folder / answers)
    assert sum(map(len, read.samples.values())) == len(expected)
    for (dispatch, counter), rows in expected.items():
        values, span = (of[pid, dispatch, 0][counter] for of in (read.samples, read.spans))
        np.testing.assert_allclose(values, rows["value"].to_numpy(), rtol=1e-12)
        if suffix == "db" or folder.endswith("6.2"):
            assert span.dimensions is None
            continue
        for name in ("xcc", "shader_engine", "instance"):
            assert coordinates(span, name) == rows[name].to_list()
    assert not read.codes


@pytest.mark.parametrize("gpu", ["gfx942", "gfx90a"])
def test_stated_extents_put_each_reading_at_its_own_unit(shared, gpu):
    read = Read(only(shared / f"amd-written/{gpu}-coordinates", "json"))
    assert len(read.spans) == 6
    for key, spans in read.spans.items():
        for counter, span in spans.items():
            place = [coordinates(span, name) for name in ("xcc", "shader_engine", "instance")]
            assert read.samples[key][counter] == np.dot([10000, 100, 1], place).tolist()


@pytest.mark.parametrize("run", ["same-pass", "counter-groups", "traces", "markers-only"])
def test_the_two_forms_of_a_run_agree(shared, run):
    one, other = (Read(only(shared / f"amd-written/gfx942-{run}", end)) for end in ("db", "json"))
    for table in ("agents", "kernels", "dispatches", "definitions", "api_calls", "ranges"):
        ours, theirs = (
            read[table].drop("agent_id", "details", strict=False) for read in (one, other)
        )
        assert ours.sort(pl.all()).rows() == theirs.sort(pl.all()).rows(), table
    for name in ("prefix", "pid", "host", "command", "start_ns", "end_ns", "counted"):
        assert getattr(one.processes[0], name) == getattr(other.processes[0], name)
    assert one.samples.keys() == other.samples.keys()


@both_forms
def test_kernels_are_named_as_in_the_csv(shared, suffix):
    folder = shared / "amd-written/gfx942-traces"
    read = Read(only(folder, suffix))
    named = read["dispatches"].join(read["kernels"], on="kernel_id").sort("dispatch_id")
    trace = pl.read_csv(next(folder.rglob("*_kernel_trace.csv"))).sort("Dispatch_Id")
    ours = named.select("kernel_name", "start_ns", "correlation_id", "vgpr_count", "grid_y")
    theirs = ("Kernel_Name", "Start_Timestamp", "Correlation_Id", "VGPR_Count", "Grid_Size_Y")
    assert ours.rows() == trace.select(theirs).rows()
    assert "_Z5saxpyfPKfPfi.kd" in named["mangled_name"]


@both_forms
def test_ranges_calls_and_copies(shared, suffix):
    read = Read(only(shared / "amd-written/gfx942-traces", suffix))
    ranges = {row["name"]: row for row in read["ranges"].to_dicts()}
    assert ranges["whole run"]["parent_id"] is None
    assert ranges["halfway"]["parent_id"] == ranges["solve"]["correlation_id"]
    assert [name for name, row in ranges.items() if row["kind"] == "mark"] == ["halfway"]
    assert read["api_calls"].filter(function="hsa_signal_store_screlease").height == 7
    assert read["memory_copies"].select("direction", "bytes").rows() == [
        ("HOST_TO_DEVICE", 1048576),
        ("DEVICE_TO_DEVICE", 65536),
        ("DEVICE_TO_HOST", 4096),
    ]
    gpu = read["agents"].filter(type="GPU").row(0, named=True)
    assert read["memory_copies"]["destination_agent_id"][0] == gpu["agent_id"]
    assert (gpu["name"], gpu["cu_count"], gpu["fw_version"]) == ("gfx942", 304, 200)
    assert json.loads(gpu["details"])["grid_max_dim"]["y"] == 65535


@pytest.mark.parametrize("form", ["json", "rocpd-arguments", "rocpd-kernel-name"])
def test_bytes_that_are_not_utf8(shared, form):
    read = Read(next((shared / "cases/invalid-utf8" / form).iterdir()))
    first = "ge\ufffdmm" if form == "rocpd-kernel-name" else "gemm"
    assert read["kernels"]["kernel_name"].to_list() == [first, "größe_μ"]
    call = read["api_calls"].sort("start_ns").row(0, named=True)
    assert call["argument_names"] == ["module", "fname"]
    assert call["arguments"] == ["0x5000", "lib\ufffdx.co"]
    assert read.codes == {"invalid_text"}


@both_forms
def test_replays_are_told_apart(shared, suffix):
    read = Read(only(shared / "cases/kernel-replay", suffix))
    assert read.sums("SQ_WAVES") == [256] * 3
    others = [min(values) for _, values in sorted(read.samples.items())]
    assert others == ["SQ_INSTS_VALU", "SQ_INSTS_SALU", "SQ_INSTS_LDS"]
    assert read["dispatches"].select("replay", "kernel_id").rows() == [(0, 1), (1, 1), (2, 1)]


@both_forms
def test_a_dispatch_with_fewer_values_has_its_own_layout(shared, suffix):
    read = Read(only(shared / "cases/missing-instances", suffix))
    whole, short = (spans["TCC_EA0_RDREQ"] for _, spans in sorted(read.spans.items()))
    assert (whole.count, short.count, short.dimensions) == (128, 64, None)


@both_forms
def test_groups_that_take_turns(shared, suffix):
    read = Read(only(shared / "cases/rotating-counter-groups", suffix))
    hits, misses = "TCC_HIT_sum", "TCC_MISS_sum"
    expected = [{hits: [600]}, {misses: [200]}, {hits: [800]}, {misses: [400]}, {hits: [1300]}]
    assert [values for _, values in sorted(read.samples.items())] == expected


def test_real_captures_raise_no_doubt(shared):
    paths = [*shared.glob("captures/rocpd/*/*.db"), *shared.glob("captures/v3-json/*/*.json")]
    reads = [Read(path) for path in sorted(paths)]
    assert [read["dispatches"].height for read in reads] == [301, 5687, 21, 22, 0]
    assert {read.messages for read in reads} == {""}
    assert reads[0]["api_calls"]["arguments"].list.len().sum() == 2607
    assert "canary" not in repr([(read.result, read.processes) for read in reads[:1]])


def test_other_tools_files_are_not_claimed(shared):
    paths = [*shared.glob("captures/v1/**/result*.[dj]*"), *shared.glob("captures/rpd/*/*.rpd")]
    assert len(paths) > 5
    assert not any(Read(path).recognised for path in paths)
