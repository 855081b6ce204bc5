"""The findings that no real capture shows, on invented kernels and timelines."""

import shutil

import polars as pl
import pytest

import rocprof_pipeline as rp
from tests.analysis import made
from tests.analysis.traces import write_run
from tests.assembly.made import write_csv

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

# What the units of an MI300X can count in the millisecond that the invented kernel lasts.
C = 304 * 2_100_000
US, MS = 1000, 10**6
BUSY_ALU = {"SQ_ACTIVE_INST_VALU": 0.8 * C, "SQ_INSTS_VALU": 0.8 * C}
TYPED = {
    f"SQ_INSTS_VALU_{op}_F{n}": 0 for op in ("ADD", "MUL", "FMA", "TRANS") for n in (16, 32, 64)
}
PRODUCT = BUSY_ALU | TYPED | {"SQ_INSTS_VALU_FMA_F32": 0.6 * C}
PRODUCT |= {f"SQ_INSTS_VALU_MFMA_MOPS_{kind}": 0 for kind in ("F16", "BF16", "F32", "F64", "F8")}
MIXED = BUSY_ALU | TYPED | {"SQ_INSTS_VALU_MUL_F32": 0.2 * C, "SQ_INSTS_VALU_MUL_F64": 0.2 * C}
WAITING = {"SQ_WAVE_CYCLES": 6 * C, "SQ_WAIT_ANY": 5.4 * C}
ATOMIC = {"TCC_HIT_sum": 10**6, "TCC_MISS_sum": 0, "TCC_ATOMIC_sum": 9 * 10**5}


def savings(profile, unit=MS, **options):
    found = profile.advice(**options).select("rule", pl.col("saving_ns") / unit).collect()
    return dict(found.rows())


@pytest.fixture
def kernel(shared, tmp_path):
    """A kernel whose vector ALU has a load of 10 %, with other columns."""

    def made(**columns):
        case = shared / "recent/cases/verdicts/scalar"
        shutil.copy(case / "sysinfo.csv", tmp_path)
        table = pl.read_csv(case / "pmc_perf.csv").drop("SQ_INST_CYCLES_SALU", "SQ_ACTIVE_INST_SCA")
        table.with_columns(**columns).write_csv(tmp_path / "pmc_perf.csv")
        return rp.scan(tmp_path)

    return made


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, {}),
        (PRODUCT, {"matrix_unused": 0.7}),
        (PRODUCT | {"SQ_VALU_MFMA_BUSY_CYCLES": C}, {}),
        (MIXED | {"SQ_INSTS_VALU_CVT": 0.1 * C}, {"accidental_fp64": 0.16}),
        (MIXED | {"SQ_INSTS_VALU_CVT": 0}, {}),
        (BUSY_ALU | {"SQ_INSTS_VALU_INT64": 0.4 * C}, {"costly_arithmetic": 0.4}),
        ({"SQ_INSTS_VALU": 0.1 * C, "SQ_INSTS_VALU_INT32": 0.08 * C}, {}),
        (ATOMIC | {"TCP_ATOMIC_TAGCONFLICT_STALL_CYCLES_sum": 0.6 * C}, {"atomics": 0.6}),
        (ATOMIC | {"TCP_ATOMIC_TAGCONFLICT_STALL_CYCLES_sum": 0}, {}),
        (WAITING, {"latency": 0.9}),
        ({"SQ_WAVE_CYCLES": C, "SQ_WAIT_ANY": 0.9 * C, "Arch_VGPR": 400}, {"low_occupancy": 0.5}),
        ({"GRBM_GUI_ACTIVE": 8 * 1_050_000}, {"lowered_clock": 0.5}),
        ({"Workgroup_Size": 32}, {"idle_lanes": 0.05}),
    ],
)
def test_an_invented_kernel(kernel, columns, expected):
    assert savings(kernel(**columns)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("grid", [256 * 64, 256 * (304 * 8 + 8)])
@pytest.mark.parametrize("name", ["matmul", "Cijk_Alik_Bljk_BBS_MT256x256x64"])
def test_the_grid_of_a_librarys_gemm_is_not_judged(kernel, name, grid):
    found = savings(kernel(Kernel_Name=pl.lit(name), Grid_Size=grid, Workgroup_Size=256))
    assert len(found.keys() & {"few_workgroups", "tail"}) == (name == "matmul")


@pytest.mark.parametrize(
    ("scratch", "spilled", "words"),
    [
        (64, None, "64 bytes of scratch; only"),
        (64, 0, "for arrays or calls"),
        (64, 15, "spilled 15 vector registers to 64 bytes"),
        (None, 15, "spilled 15 vector registers;"),
        (0, 15, None),
    ],
)
def test_spills_as_the_code_object_states_them(scratch, spilled, words):
    row = {"kernel_key": 1, "at": (0, MS), "scratch_bytes": scratch, "vgpr_spills": spilled}
    tables = {name: made.table(name, row) for name in ("dispatches", "kernels")}
    found = made.profile(**tables).advice().filter(rule="spills").collect()["evidence"]
    assert [words in evidence for evidence in found] == [True] * bool(words)


@pytest.mark.parametrize(
    ("case", "expected"),
    [("host", {"remote_memory": 0.9}), ("scalar", {"costly_arithmetic": 0.85}), ("throttled", {})],
)
def test_a_case(shared, case, expected):
    found = savings(rp.scan(shared / "recent/cases/verdicts" / case))
    assert found == pytest.approx(expected, abs=0.04)


def test_a_rule_without_its_counters_names_them(kernel):
    profile = kernel(TCC_ATOMIC_sum=5)
    assert savings(profile) == {}
    lacking = dict(
        profile.diagnostics.filter(code="rule_not_checked")
        .select("source", "message")
        .collect()
        .rows()
    )
    assert "TCP_TCC_READ_REQ" in lacking["scattered_access"]
    assert "--hip-trace" in lacking["frequent_waits"]
    assert "atomics" not in lacking


def test_a_rule_of_ones_own_is_sized_and_can_replace_ours(kernel):
    def judge(k):
        return f"{k['busy']:.0f}% busy.", 0.95

    own = rp.Rule("latency", judge, "Act.", metrics={"busy": "VALUBusy"}, relieves=["LDS"])
    profile = kernel(**WAITING)
    assert savings(profile, rules=[own]) == pytest.approx({"latency": 0.9}, abs=0.01)
    assert profile.advice(rules=[own]).collect()["evidence"][0].startswith("10% busy.")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("spills", "list of rp.Rule"),
        (rp.Rule("r", lambda k: True, ""), "its evidence and a share"),
        (rp.Rule("r", lambda k: None, "", needs=["vardict"]), "Did you mean verdict"),
        (rp.Rule("r", lambda k: None, "", metrics={"x": "VALUBussy"}), "Did you mean VALUBusy"),
        (rp.Rule("r", lambda k: None, "", metrics={"calls": "SQ_WAVES"}), "another name"),
    ],
)
def test_a_faulty_rule_is_named(rule, message):
    with pytest.raises(rp.ProfilerError, match=message):
        rp.simulate(dispatches=5).advice(rules=[rule]).collect()


def steps(folder, period, calls=(), copies=(), count=20, length=5 * US):
    """In each step a launch and its kernel, and then these, at times from the step's start."""
    starts = [MS + step * period for step in range(count)]
    more = [(name, at + a, at + b) for at in starts for name, a, b in calls]
    write_run(
        folder,
        kernels=[("k", at, at + length) for at in starts],
        calls=[("hipLaunchKernel", at - 2 * US, at - US) for at in starts] + more,
        copies=[(name, at + a, at + b) for at in starts for name, a, b in copies],
    )
    return savings(rp.scan(folder).filter(), US)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ({"period": 6 * US, "count": 200}, {}),
        ({"period": 15 * US, "count": 200}, {"launch_bound": 1990}),
        ({"period": 2005 * US}, {"host_busy": 38_000}),
        (
            {"period": 35 * US, "calls": [("hipStreamSynchronize", 0, 7 * US)]},
            {"frequent_waits": 570},
        ),
        (
            {"period": 2005 * US, "calls": [("hipMalloc", 0, 1905 * US)]},
            {"allocation_in_loop": 36_100},
        ),
        ({"period": 2005 * US, "calls": [("hipMallocAsync", 0, 1905 * US)]}, {}),
        (
            {"period": 200 * US, "copies": [("HOST_TO_DEVICE", 10 * US, 190 * US)]},
            {"exposed_copies": 100},
        ),
        (
            {"period": 12 * US, "copies": [("HOST_TO_DEVICE", 6 * US, 9 * US)]},
            {"small_copies": 80, "exposed_copies": 57},
        ),
    ],
)
def test_an_invented_timeline(tmp_path, run, expected):
    assert steps(tmp_path, **run) == pytest.approx(expected)


def test_a_kernel_with_other_template_arguments_is_paired(tmp_path):
    for folder, tile, length in (("a", 64, 100), ("b", 128, 50)):
        names = [f"void gemm<{tile}, float>(float*)", f"void gemm<{tile}, half>(half*)", folder]
        write_run(
            tmp_path / folder,
            kernels=[(n, 1000 * i + 1, 1000 * i + 1 + length) for i, n in enumerate(names)],
        )
    changes = rp.scan(tmp_path / "a").diff(rp.scan(tmp_path / "b")).sort("kernel_name").collect()
    assert changes.select("kernel_name", "renamed_from", "change_percent").rows() == [
        ("a", None, None),
        ("b", None, None),
        ("void gemm<128, float>(float*)", "void gemm<64, float>(float*)", -50),
        ("void gemm<128, half>(half*)", "void gemm<64, half>(half*)", -50),
    ]


def test_gaps_count_only_in_the_plain_pass_that_a_plan_adds(tmp_path):
    write_csv(tmp_path / "pmc_1", kernels=["k"] * 20)
    assert savings(rp.scan(tmp_path)) == {}
    steps(tmp_path / "pmc_0", period=2005 * US)
    assert rp.scan(tmp_path).captures.select("passes", "timing_pass").collect().rows() == [(2, 0)]
    assert savings(rp.scan(tmp_path)) == {"host_busy": 38}


def test_migrations_are_a_finding_only_if_faults_forced_them():
    def found(trigger):
        event = {"kind": "PAGE_MIGRATE", "operation": f"PAGE_MIGRATE_{trigger}", "bytes": 4096}
        tables = {
            "dispatches": made.table("dispatches", {"at": (0, 10 * MS)}),
            "driver_events": made.table("driver_events", event | {"at": (MS, 4 * MS)}),
        }
        return savings(made.profile(**tables))

    assert (found("PAGEFAULT_GPU"), found("PREFETCH")) == ({"remote_memory": 3}, {})


def test_gaps_within_a_graph_are_not_the_hosts(tmp_path):
    kernels = [("k", MS + 2 * MS * n, MS + 2 * MS * n + 5 * US, 1) for n in range(20)]
    write_run(tmp_path, kernels=kernels, calls=[("hipGraphLaunch", 1, 1000, 1)])
    assert savings(rp.scan(tmp_path)) == {}
