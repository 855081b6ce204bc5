"""Verdicts on the cases that used to mislead, on real captures, and on variations of the cases."""

import shutil

import polars as pl
import pytest

import rocprof_pipeline as rp

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

LOADS = pl.col("^.*_load_percent$")
# What the units of the cases' MI300X can count in their millisecond.
CU_CYCLES = 304 * 2_100_000


def judged(source, by="short_name", **options):
    found = rp.scan(source).bottlenecks(by=by, **options).collect()
    return found.rows_by_key(by, named=True, unique=True)


def only(source, **options):
    (row,) = judged(source, **options).values()
    return row


@pytest.fixture
def cases(shared):
    return shared / "recent/cases"


@pytest.fixture
def varied(cases, tmp_path):
    """The verdict on an MI300X kernel whose vector ALU has a load of 10 %, with other columns."""

    def judge(peaks=None, **columns):
        shutil.copy(cases / "verdicts/scalar/sysinfo.csv", tmp_path)
        table = pl.read_csv(cases / "verdicts/scalar/pmc_perf.csv")
        table = table.drop("SQ_INST_CYCLES_SALU", "SQ_ACTIVE_INST_SCA")
        table = table.with_columns(pl.lit(value).alias(name) for name, value in columns.items())
        table = table.drop(name for name, value in columns.items() if value is None)
        table.write_csv(tmp_path / "pmc_perf.csv")
        return only(tmp_path, peaks=peaks)

    return judge


@pytest.mark.parametrize(
    ("case", "verdict", "unit", "load", "evidence"),
    [
        ("verdicts/throttled", "matrix", "matrix", 88, "lowered to 1,200 of 2,100 MHz"),
        ("verdicts/scalar", "scalar unit", "scalar_unit", 95, "vector ALU 10%"),
        ("verdicts/host", "remote memory", "remote_memory", 93.75, "one link carries 64"),
        ("verdicts/dual", "vector ALU", "vector_alu", 100, "in pairs, for 130%"),
        ("verdicts/cpx", "beyond L2", "beyond_l2", 100_000 / 1331.2, "1,000 GB/s"),
        ("verdicts/fp16", "vector ALU", "vector_alu", 40, "No unit is near its peak"),
        ("verdicts/lds950", "LDS", "lds", 100, "LDS 100%"),
        ("verdicts/g12", "vector memory", "vector_alu", 25, "vector memory 90%"),
        ("gfx950-read-bytes/both", "beyond L2", "beyond_l2", 80, "at least 80%"),
        ("gfx950-read-bytes/present", "beyond L2", "beyond_l2", 80, "at least 80%"),
        ("gfx950-read-bytes/old", "undetermined", "beyond_l2", None, "missing"),
    ],
)
def test_a_case_gets_its_verdict(cases, case, verdict, unit, load, evidence):
    row = only(cases / case)
    assert (row["verdict"], row[f"{unit}_load_percent"]) == (verdict, pytest.approx(load))
    assert evidence in row["evidence"]
    assert "disagree" not in row["evidence"]


def test_dual_issue_is_no_cause_for_a_warning(cases):
    profile = rp.scan(cases / "verdicts/dual")
    assert profile.bottlenecks().collect()["VALUBusy"].item() == pytest.approx(130)
    assert "over_100_percent" not in profile.diagnostics.collect()["code"]


def test_gfx950_is_held_against_its_own_peaks(cases):
    assert only(cases / "verdicts/fp32")["vector_fp32_percent_of_peak"] == pytest.approx(25)
    assert only(cases / "verdicts/lds950")["lds_bandwidth"] == pytest.approx(256 * 256 * 2.2)


def test_a_halved_matrix_peak_gives_no_verdict(cases):
    found = judged(cases / "halved-matrix-peaks/workload")
    loads = {name: (r["verdict"], round(r["matrix_load_percent"], 1)) for name, r in found.items()}
    assert loads == {"tuned": ("matrix", 66.6), "plain": ("undetermined", 33.3)}


def test_one_name_with_two_sets_of_registers(cases):
    found = judged(cases / "verdicts/triton", by="kernel_key").values()
    limits = {row["calls"]: row["occupancy_limit_percent"] for row in found}
    assert limits == {1: 100, 2: 12.5}
    assert {row["verdict"] for row in found} == {"undetermined"}


def waiting(percent):
    return {"SQ_WAVE_CYCLES": 4 * CU_CYCLES, "SQ_WAIT_ANY": 4 * CU_CYCLES * percent // 100}


def reads(gb_per_s, **more):
    requests = gb_per_s * 10**6 // 64
    return {"TCC_EA0_RDREQ_sum": requests, "TCC_MISS_sum": requests // 2, **more}


@pytest.mark.parametrize(
    ("columns", "verdict", "evidence"),
    [
        (waiting(90), "latency", "waves wait for 90% of their time"),
        (waiting(90) | {"TA_TA_BUSY_sum": CU_CYCLES // 2}, "latency", "vector memory 50%"),
        (waiting(40) | {"TA_TA_BUSY_sum": CU_CYCLES // 2}, "vector memory", "No unit is near"),
        (waiting(90) | {"TA_TA_BUSY_sum": None}, "undetermined", "missing for vector memory"),
        (waiting(90) | {"Arch_VGPR": 512}, "latency", "held to 12.5% by vector registers"),
        (waiting(90) | {"Grid_Size": 256 * 304}, "too little work", "12.5% by grid size"),
        ({"Grid_Size": 256 * 64}, "too little work", "64 workgroups for 304 CUs"),
        (reads(4000, Grid_Size=256 * 64), "beyond L2", "75%"),
        ({"Grid_Size": 256 * 64, "TCC_EA0_RDREQ_sum": None}, "undetermined", "64 workgroups"),
        (reads(3700, TA_TA_BUSY_sum=CU_CYCLES), "beyond L2", "70% (3,700 GB/s), vector memory"),
        (reads(2000, TA_TA_BUSY_sum=CU_CYCLES), "vector memory", "100%"),
        (reads(9000), "beyond L2", "a cache before it"),
        (reads(2000, TCC_EA0_RDREQ_DRAM_sum=29_000_000), "beyond L2", "No unit is near"),
        ({"TA_TA_BUSY_sum": 2 * CU_CYCLES}, "undetermined", "the times disagree"),
        ({"GRBM_GUI_ACTIVE": 800_000}, "undetermined", "the times disagree"),
        (
            {
                "End_Timestamp": 5_000_004_000,
                "GRBM_GUI_ACTIVE": 67_200,
                "SQ_ACTIVE_INST_VALU": 10**5,
            },
            "too little work",
            "lasts only 4.0 us",
        ),
    ],
)
def test_the_rules_of_the_verdict(varied, columns, verdict, evidence):
    row = varied(**columns)
    assert row["verdict"] == verdict
    assert evidence in row["evidence"]
    assert all((row[name] or 0) <= 100 for name in row if name.endswith("_load_percent"))


@pytest.mark.parametrize("cycles", [10 * 16_800_000, None])
def test_a_load_needs_no_cycle_count_and_ignores_one_that_outlasts_the_kernel(varied, cycles):
    row = varied(GRBM_GUI_ACTIVE=cycles, SQ_LDS_IDX_ACTIVE=CU_CYCLES * 8 // 10)
    assert (row["verdict"], row["lds_load_percent"]) == ("LDS", pytest.approx(80))


def test_operations_alone_are_judged_at_the_measured_clock(varied):
    row = varied(
        GRBM_GUI_ACTIVE=8 * 1_050_000,
        SQ_VALU_MFMA_BUSY_CYCLES=None,
        SQ_INSTS_VALU_MFMA_MOPS_F16=CU_CYCLES // 2 * 4 * 9 // 10,
    )
    assert row["matrix_load_percent"] == pytest.approx(90)
    assert row["matrix_fp16_percent_of_peak"] == pytest.approx(45)


def test_the_two_builds_of_a_real_gemm(shared):
    builds = shared / "recent/captures/mi300x-gemm-builds"
    first, second = (next(iter(judged(builds / name).values())) for name in ("bmm1", "bmm2"))
    assert (first["verdict"], round(first["vector_memory_load_percent"])) == ("vector memory", 75)
    assert (second["verdict"], round(second["lds_load_percent"])) == ("LDS", 79)
    assert "Misaligned accesses take 83%" in second["evidence"]
    assert second["lds_bandwidth"] < 10_000
    assert first["l1_percent_of_peak"] < 100


def test_a_real_workload_with_a_wrong_count_of_xcds(shared):
    folder = shared / "recent/captures/mi300-random-grids"
    found = judged(folder)
    (attention,) = (row for name, row in found.items() if "flash_fwd_splitkv_mla_k" in name)
    assert attention["occupancy_percent"] == pytest.approx(12.4, abs=0.1)
    one_wave = found["kn_get_mla_metadata"]
    assert (one_wave["verdict"], one_wave["l2_channel_imbalance"]) == ("too little work", None)
    profile = rp.scan(folder)
    assert profile.agents.collect()["num_xcc"].to_list() == [4]
    assert "wrong_xcd_count" in profile.diagnostics.collect()["code"]
    peaks = dict(profile.peaks().select("peak", "value").collect().rows())
    assert (peaks["l2"], peaks["beyond_l2"]) == pytest.approx((64 * 128 * 1.42, 5324.8))


@pytest.mark.parametrize(
    "capture",
    [
        "recent/captures/mi300-analysis-tables",
        "recent/captures/mi350-multiplexed-workload",
        "recent/captures/gfx1151-unmerged-workload",
        "captures/v3-csv/gfx950-tcp",
        "captures/v3-csv/rx9070xt-7.2.4-zero-counters",
        "compute/workloads/mi300x_vcopy",
    ],
)
def test_no_real_load_is_over_100_and_no_idle_unit_is_blamed(shared, capture):
    found = rp.scan(shared / capture).bottlenecks().collect()
    highest = found.select("verdict", load=pl.max_horizontal(LOADS).fill_null(0))
    assert highest["load"].max() <= 100
    idle = set(highest.filter(pl.col("load") < 30)["verdict"])
    assert idle <= {"undetermined", "latency", "too little work"}


def test_a_real_mi350_has_a_point_on_the_roofline(shared):
    row = only(shared / "recent/captures/mi350-multiplexed-workload")
    assert (row["flop_rate"], row["beyond_l2_intensity"]) == (0, 0)
