"""Formulas that differ between GPUs, and between the profilers of different years."""

import shutil
import sqlite3

import polars as pl
import pytest

import rocprof_pipeline as rp

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

CASES = {"gfx950": "gfx950-read-bytes/old", "gfx1201": "gfx12-read-bytes/run"}
CASES["gfx1250"] = "gfx1250/run"
RX_9070 = "captures/v3-csv/rx9070xt-7.2.4-stable-power"


def values(profile, *names, **options):
    return profile.metrics(*names, **options).collect().select(names).row(-1)


def reasons(profile):
    return " ".join(profile.diagnostics.collect()["message"])


@pytest.fixture
def made(shared, tmp_path):
    """A made-up CSV capture of one dispatch, on the GPU of a case."""

    def make(architecture, **readings):
        case = shared / "recent/cases" / CASES[architecture]
        shutil.copyfile(case / "7_agent_info.csv", tmp_path / "7_agent_info.csv")
        dispatch = pl.read_csv(case / "7_counter_collection.csv").head(1)
        rows = (
            dispatch.with_columns(Counter_Name=pl.lit(name), Counter_Value=float(value))
            for name, value in readings.items()
        )
        pl.concat(rows).write_csv(tmp_path / "7_counter_collection.csv")
        return rp.scan(tmp_path)

    return make


@pytest.fixture
def restated(shared, tmp_path):
    """AMD's database of a simulated MI300X, after some SQL on its agents and its counters."""

    def make(*statements):
        (source,) = (shared / "amd-written/gfx942-same-pass").glob("*/*.db")
        database = sqlite3.connect(shutil.copyfile(source, tmp_path / "run.db"))
        (guid,) = database.execute("SELECT guid FROM rocpd_info_agent").fetchone()
        for statement in statements:
            database.execute(statement.format(guid.replace("-", "_")))
        database.commit()
        database.close()
        return rp.scan(tmp_path / "run.db")

    return make


@pytest.mark.parametrize(
    ("case", "kib"),
    [
        ("gfx950-read-bytes/both", 6_250_000),
        ("gfx950-read-bytes/present", 6_250_000),
        ("gfx950-sized-reads/workload", 8_202),
        ("gfx950-sized-reads/stored", 8_202),
        ("gfx12-read-bytes/run", 262_144),
        ("gfx12-256-byte-reads/raw", 16_386),
        ("gfx12-256-byte-reads/stored", 16_386),
        ("gfx1250/run", 256),
    ],
)
def test_reads_of_every_size_count(shared, case, kib):
    profile = rp.scan(shared / "recent/cases" / case)
    assert values(profile, "FETCH_SIZE", "beyond_l2_read_bytes") == (kib, 1024 * kib)
    assert profile.diagnostics.filter(pl.col("source") == "FETCH_SIZE").collect().is_empty()


def test_the_counters_of_gfx1250(shared):
    profile = rp.scan(shared / "recent/cases/gfx1250/run")
    names = "GL2C_HIT_sum CHA_BUSY_sum GC_EA_SE_SARB_DRAM_RD_SIZE_REQ_sum reduce(SQ_WAVES,sum)"
    assert values(profile, *names.split(), "L2CacheHit") == (30, 5, 7, 64, 75)


@pytest.mark.parametrize("by", [None, "kernel_name"])
@pytest.mark.parametrize(
    "path", ["recent/cases/gfx950-read-bytes/old", "compute/workloads/mi350_vcopy"]
)
def test_the_counters_of_an_outdated_formula_give_null_and_name_the_right_ones(shared, path, by):
    profile = rp.scan(shared / path)
    assert values(profile, "FETCH_SIZE", "beyond_l2_read_bandwidth", by=by) == (None, None)
    assert "TCC_EA0_RDREQ_128B" in reasons(profile)
    assert "TCC_EA0_RDREQ_128B" in profile.explain("beyond_l2_read_bytes")


@pytest.mark.parametrize(
    ("path", "launches"),
    [("mi350-multiplexed-workload", 20), ("gfx1151-unmerged-workload", 3)],
)
def test_a_real_copy_of_8_mib_moves_that_much(shared, path, launches):
    profile = rp.scan(shared / "recent/captures" / path)
    read, written = values(profile, "beyond_l2_read_bytes", "beyond_l2_write_bytes", by=[])
    assert read / launches == pytest.approx(8 << 20, rel=0.01)
    # The last lines that were written can still be in L2.
    assert written / launches == pytest.approx(8 << 20, rel=0.12)


def test_a_real_rx_9070_fills_and_reads_256_mib(shared):
    """Its ROCm has no counter for reads of 256 bytes, and stored a FETCH_SIZE of 0."""
    read = values(rp.scan(shared / RX_9070 / "ea_rd"), "beyond_l2_read_bytes")
    assert read == pytest.approx((256 << 20,), rel=1e-4)
    writes = rp.scan(shared / RX_9070 / "ea_wr")
    assert writes.metrics("WRITE_SIZE").collect()["WRITE_SIZE"][0] == pytest.approx(
        256 << 10, rel=0.03
    )
    assert "taken for 256" in writes.explain("beyond_l2_write_bandwidth")
    stored = rp.scan(shared / RX_9070 / "derived")
    assert values(stored, "FETCH_SIZE") == values(stored, "FETCH_SIZE", by=[]) == (None,)
    passes = rp.scan([shared / RX_9070 / "derived", shared / RX_9070 / "ea_rd"])
    assert passes.metrics("FETCH_SIZE").collect()["FETCH_SIZE"].max() == 262_144.5


@pytest.mark.parametrize("sizes", ["32B 64B 128B", "sum 32B 128B", "sum 32B 64B"])
def test_any_three_request_counters_of_gfx950_will_do(made, sizes):
    counts = {"sum": 7, "32B": 1, "64B": 2, "128B": 4}
    names = {size: f"TCC_EA0_RDREQ_{size}_sum".replace("sum_sum", "sum") for size in sizes.split()}
    profile = made("gfx950", **{name: counts[size] for size, name in names.items()})
    assert values(profile, "beyond_l2_read_bytes") == (32 + 2 * 64 + 4 * 128,)


@pytest.mark.parametrize(("stored", "given"), [(64, None), (128, 128)])
def test_the_counters_beside_a_stored_value_tell_whether_it_is_outdated(made, stored, given):
    old = {"TCC_EA0_RDREQ_sum": 1024, "TCC_EA0_RDREQ_32B_sum": 0, "TCC_BUBBLE_sum": 0}
    profile = made("gfx950", FETCH_SIZE=stored, FetchSize=stored, **old)
    assert values(profile, "FETCH_SIZE", "FetchSize") == (given, given)


def test_a_stored_value_alone_is_given(made):
    assert values(made("gfx1201", FetchSize=16_386), "beyond_l2_read_bytes") == (16_386 << 10,)


def test_but_not_the_0_of_a_profiler_that_missed_the_reads_of_256_bytes(made):
    profile = made("gfx1201", FETCH_SIZE=0, SQ_WAVES=524_288, SQ_INSTS_VALU=5_242_880)
    assert values(profile, "beyond_l2_read_bandwidth") == (None,)
    assert "GL2C_EA_RDREQ_256B" in reasons(profile)


@pytest.mark.parametrize(("stored", "given"), [(-128, None), (256, None), (448, 448)])
def test_so_with_a_rate_whose_counters_allow_only_an_estimate(made, stored, given):
    """The XCCs have 1,000 cycles each. The old formula gives 256, and today's 448."""
    writes = {"TCC_EA0_WRREQ": 5000, "TCC_EA0_WRREQ_64B": 5000, "GRBM_GUI_ACTIVE": 8000}
    reads = {"TCC_EA0_RDREQ": 1000, "TCC_BUBBLE": 0, "TCC_EA0_RDREQ_128B": 1000}
    profile = made("gfx950", BANDWIDTH_EA=stored, TCC_EA0_RDREQ_64B=0, **writes, **reads)
    assert values(profile, "BANDWIDTH_EA") == (given,)


def test_a_stored_value_comes_before_an_estimate(made):
    profile = made("gfx1201", WRITE_SIZE=32, GL2C_EA_WRREQ=1024, GL2C_EA_WRREQ_64B=0)
    assert values(profile, "beyond_l2_write_bytes") == (32 << 10,)
    assert "WRITE_SIZE" not in reasons(profile)


def test_a_stated_formula_that_is_wrong_for_the_gpu_is_not_used(restated):
    assert values(restated(), "FETCH_SIZE")[0] > 0
    profile = restated(
        "UPDATE rocpd_info_agent_{} SET name = 'gfx950', "
        "extdata = replace(extdata, 'gfx942', 'gfx950') WHERE type = 'GPU'"
    )
    assert values(profile, "FETCH_SIZE", "beyond_l2_read_bytes") == (None, None)
    assert "TCC_EA0_RDREQ_128B" in reasons(profile)
    assert "TCC_BUBBLE" not in profile.explain("FETCH_SIZE")
    assert not profile.samples.filter(pl.col("counter") == "FETCH_SIZE").collect().is_empty()


def test_nor_is_a_value_that_was_worked_out_from_one(restated):
    """GPU_UTIL makes room for the CU_NUM of mid-2024, which is 320 for these 304 CUs."""
    (right,) = values(restated(), "VALUBusy")
    old = (
        "UPDATE rocpd_info_pmc_{} SET name = 'CU_NUM', symbol = 'CU_NUM', "
        "expression = 'array_count * cu_per_simd_array' WHERE name = 'GPU_UTIL'"
    )
    assert values(restated(old), "VALUBusy", "CU_NUM") == (pytest.approx(right), 304)
    no_counter = (
        "UPDATE rocpd_info_pmc_{} SET name = 'SQ_INSTS', symbol = 'SQ_INSTS' "
        "WHERE name = 'SQ_ACTIVE_INST_VALU'"
    )
    assert values(restated(no_counter), "VALUBusy") == (pytest.approx(right),)
    assert values(restated(old, no_counter), "VALUBusy") == (None,)


def test_a_stated_formula_that_we_do_not_know_is_trusted(restated):
    newer = "UPDATE rocpd_info_pmc_{} SET expression = 'TCC_NEW_sum/8' WHERE name = 'FETCH_SIZE'"
    (stored,) = values(restated(), "FETCH_SIZE")
    assert values(restated(newer), "FETCH_SIZE") == (pytest.approx(stored),)


def test_the_busy_shares_of_a_radeon(shared):
    profile = rp.scan(shared / "recent/cases/verdicts/g12")
    names = "VALUBusy", "vector_alu_busy_percent", "vector_memory_busy_percent"
    assert values(profile, *names) == pytest.approx((100, 25, 90))


def test_lds_moves_nothing_while_it_stalls_and_has_64_banks_on_gfx950(made):
    cycles = {"SQ_LDS_IDX_ACTIVE": 100, "SQ_LDS_BANK_CONFLICT": 10, "SQ_LDS_UNALIGNED_STALL": 50}
    assert values(made("gfx950", **cycles), "lds_bytes_moved") == (40 * 256,)


def test_an_mi350_workload_has_a_flop_total(shared):
    assert values(rp.scan(shared / "compute/workloads/mi350_vcopy"), "flops") == (0,)


@pytest.mark.parametrize("gpu", ["gfx1032", "gfx1100", "gfx1151", "gfx1201", "gfx1250"])
def test_what_a_verdict_needs_can_be_collected(gpu):
    units = (f"{unit}_busy_cycles" for unit in ("vector_alu", "scalar", "vector_memory"))
    plan = rp.catalog(gpu).plan(
        "beyond_l2_bandwidth", "l2_hit_percent", "occupancy_percent", *units
    )
    assert set(plan.split) <= {"beyond_l2_bandwidth"}


@pytest.mark.parametrize(
    ("year", "counter"), [("oracle", "GL2C_EA_RDREQ"), ("recent", "GL2C_EA_RDREQ_256B")]
)
def test_a_plan_asks_for_what_the_installed_rocm_has(shared, tmp_path, monkeypatch, year, counter):
    (tmp_path / "config.yaml").symlink_to(shared / year / "counter_defs.yaml")
    monkeypatch.setenv("ROCPROFILER_METRICS_PATH", str(tmp_path))
    sized = {f"GL2C_EA_RDREQ_{size}B" for size in (32, 64, 128)}
    assert set(rp.catalog("gfx1201").config("FETCH_SIZE").counters) == {*sized, counter}
