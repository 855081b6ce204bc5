import json
import shutil

import polars as pl
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.analysis.occupancy import by_shape, occupancy_limits
from rocprof_pipeline.analysis.peaks import checked, peaks_of
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.errors import ProfilerError
from tests.analysis.made import table

MI300X = {"name": "gfx942", "device_id": 0x74A1, "simd_count": 1216, "simd_per_cu": 4, "num_xcc": 8}
MI300X |= {"max_engine_clk_fcompute": 2100}


def values(given=None, **changes):
    return {name: peak.value for name, peak in peaks_of(MI300X | changes, given or {}).items()}


def test_mi300x_has_the_peaks_that_amd_prints():
    peaks = values()
    printed = {
        "vector_fp64": 81.7,
        "matrix_fp32": 163.4,
        "matrix_fp16": 1307.4,
        "matrix_fp8": 2614.9,
    }
    assert {name: round(peaks[name] / 1000, 1) for name in printed} == printed
    assert peaks["beyond_l2"] == 5300


def test_a_partition_has_its_share_of_every_peak():
    eighth = {name: value / 8 for name, value in values().items()} | {"remote": 64}
    assert values(simd_count=152, num_xcc=1) == pytest.approx(eighth)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"device_id": 0x74A5, "product_name": "AMD Instinct MI300X"}, 6000),
        ({"device_id": 0x1234, "product_name": "AMD Instinct MI300X"}, None),
        ({"device_id": None}, None),  # MI300X and MI325X have one topology.
        ({"device_id": None, "simd_count": 912, "num_xcc": 6}, 5300),
    ],
)
def test_memory_bandwidth_is_never_guessed(changes, expected):
    assert values(**changes).get("beyond_l2") == expected


def test_a_given_peak_beats_a_measured_one_which_beats_a_published_one():
    details = json.dumps({"roofline": {"HBMBw": 4100.0, "L2Bw": 20000.0, "MFMAF8Flops": 0}})
    peaks = values({"l2": 1}, details=details)
    assert (peaks["beyond_l2"], peaks["l2"], peaks["matrix_fp8"]) == (
        4100,
        1,
        values()["matrix_fp8"],
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [({"beyond_l3": 1}, "Did you mean beyond_l2"), ({"l2": -1}, "positive"), ([1], "a dict")],
)
def test_a_bad_peak_is_refused(given, message):
    with pytest.raises(ProfilerError, match=message):
        checked(given)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (100, "nothing")),
        ({"vgpr_count": 100, "accum_vgpr_count": 60}, (37.5, "vector registers")),
        ({"sgpr_count": 112}, (87.5, "scalar registers")),
        ({"lds_bytes": 32768}, (25, "LDS")),
        ({"workgroup_size": 768}, (75, "workgroup size")),
        ({"grid_size": 304 * 256}, (12.5, "grid size")),
        ({"vgpr_count": None}, (None, None)),
        ({"lds_bytes": 65537}, (None, None)),
    ],
)
def test_what_limits_occupancy(changes, expected):
    kernel = {"kernel_key": 1, "vgpr_count": 32, "sgpr_count": 32, "lds_bytes": 0}
    kernel |= {"workgroup_size": 256, "grid_size": 2**24, **changes}
    tables = by_shape(table("dispatches", kernel), ["kernel_name"]), table("kernels", kernel)
    limits = occupancy_limits(*tables, Agent.of(MI300X), ["kernel_name"])
    assert limits.collect().row(0)[1:3] == expected


def peaks_in(source):
    return rp.scan(source).peaks().collect().rows_by_key("peak", named=True, unique=True)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("peaks-of-other-gpus/mi300x-hf", 5300),
        ("peaks-of-other-gpus/rx9070xt", 600),
        ("peaks-of-other-gpus/mi355x", 8000),
        ("nps2-memory-channels/workload", 2650),
        ("verdicts/cpx", 1331.2),
        ("halved-matrix-peaks/workload", 6000),
    ],
)
def test_the_memory_peak_of_a_case(shared, case, expected):
    assert peaks_in(shared / "recent/cases" / case)["beyond_l2"]["value"] == pytest.approx(expected)


def test_an_unsound_benchmark_yields_to_the_published_peak_with_the_reason(shared):
    peak = peaks_in(shared / "recent/cases/halved-matrix-peaks/workload")["matrix_bf16"]
    assert round(peak["value"]) == 2_306_867
    assert "roofline.csv's 1,080,000 is 47% of this" in peak["source"]
    real = peaks_in(shared / "recent/captures/mi300x-gemm-builds/bmm1")
    measured = {name for name, peak in real.items() if peak["source"] == "roofline.csv"}
    unsound = {"vector_fp16", "vector_fp64", "matrix_bf16", "matrix_int8", "l1"}
    assert real.keys() - measured == unsound | {"remote", "matrix_xf32"}


def test_a_partition_keeps_the_memory_bandwidth_that_it_measured():
    details = json.dumps({"roofline": {"HBMBw": 1100.0}})
    assert values(simd_count=152, num_xcc=1, details=details)["beyond_l2"] == 1100


def test_a_radeon_has_the_peaks_of_its_boost_clock_and_not_those_of_a_namesake(shared):
    real = peaks_in(shared / "recent/captures/gfx1100-json")
    assert (real["vector_fp32"]["value"], real["beyond_l2"]["value"]) == (61_440, 960)
    smaller = {"name": "gfx1100", "device_id": 0x744C, "simd_count": 168, "simd_per_cu": 2}
    assert "beyond_l2" not in peaks_of(smaller, {})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("case", "limiter", "expected"),
    [
        ("gfx950-halved-vgprs", "vector registers", {"big": 12.5, "mid": 50, "even": 50}),
        ("gfx950-lds-blocks", "LDS", {"tile32": 50, "tile53": 25, "tile40": 50}),
    ],
)
def test_occupancy_on_gfx950(shared, case, limiter, expected):
    profile = rp.scan(shared / "recent/cases" / case / "run")
    found = profile.bottlenecks().collect()
    assert dict(found.select("kernel_name", "occupancy_limit_percent").rows()) == expected
    assert set(found["occupancy_limiter"]) == {limiter}
    for name, limit in expected.items():
        alone = profile.filter(pl.col("kernel_name") == name).bottlenecks().collect()
        assert alone["occupancy_limit_percent"].item() == limit


@pytest.mark.parametrize(("accumulation", "is_in_doubt"), [(0, True), (4, False)])
def test_registers_that_can_be_true_are_kept(shared, tmp_path, accumulation, is_in_doubt):
    run = shared / "recent/cases/gfx950-halved-vgprs/run"
    shutil.copy(run / "400_agent_info.csv", tmp_path)
    trace = pl.read_csv(run / "400_kernel_trace.csv").head(1)
    trace = trace.with_columns(VGPR_Count=128 - accumulation, Accum_VGPR_Count=accumulation)
    trace.write_csv(tmp_path / "400_kernel_trace.csv")
    row = rp.scan(tmp_path).bottlenecks().collect().row(0, named=True)
    assert row["occupancy_limit_percent"] == 50
    assert ("25% if an older profiler halved" in row["evidence"]) == is_in_doubt


def test_lds_that_the_file_does_not_state_leaves_the_limit_unknown(shared):
    found = rp.scan(shared / "recent/cases/dynamic-lds-in-csv/run").bottlenecks().collect()
    limits = found.select("kernel_name", "occupancy_limit_percent", "occupancy_limiter").rows()
    assert limits == [("attention", None, None), ("scale", 100, "nothing")]
    assert ["rocpd" in evidence for evidence in found["evidence"]] == [True, False]


@pytest.mark.parametrize(
    ("architecture", "changes", "expected"),
    [
        ("gfx1100", {"vgpr_count": 96}, (100, "nothing")),
        ("gfx1100", {"vgpr_count": 128}, (62.5, "vector registers")),
        ("gfx1102", {"vgpr_count": 128}, (50, "vector registers")),
        ("gfx1201", {"vgpr_count": 256}, (25, "vector registers")),
        ("gfx1201", {"lds_bytes": 40960}, (37.5, "LDS")),  # Three fit in the LDS of two CUs.
        ("gfx1151", {"grid_size": 64 * 256}, (25, "grid size")),
    ],
)
def test_what_limits_occupancy_on_a_radeon(architecture, changes, expected):
    kernel = {"kernel_key": 1, "vgpr_count": 32, "sgpr_count": 128, "lds_bytes": 0}
    kernel |= {"workgroup_size": 256, "grid_size": 2**24, **changes}
    tables = by_shape(table("dispatches", kernel), ["kernel_name"]), table("kernels", kernel)
    agent = Agent.of({"name": architecture, "cu_count": 64})
    assert occupancy_limits(*tables, agent, ["kernel_name"]).collect().row(0)[1:3] == expected
