"""What an expert concludes from each real capture, and what would be a false alarm."""

from functools import cache

import polars as pl
import pytest

import rocprof_pipeline as rp

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

NEW, OLD = "recent/captures/", "captures/"
UNSIZED = "unsized"


@cache
def advice(source):
    profile = rp.scan(source)
    totals = profile.kernel_stats(by=["kernel_name"]).select("kernel_name", "total_ns")
    return profile.advice().join(totals, "kernel_name", "left", maintain_order="left").collect()


def of_kernel(source, part):
    found = advice(source).filter(pl.col("kernel_name").str.contains(part, literal=True))
    shares = found.select("rule", (100 * pl.col("saving_ns") / pl.col("total_ns")).round())
    return {rule: UNSIZED if share is None else share for rule, share in shares.rows()}


@pytest.mark.parametrize(
    ("source", "kernel", "percents"),
    [
        (NEW + "mi300x-gemm-builds/bmm1", "batched", {"small_loads": 18, "lds_conflicts": 11}),
        (NEW + "mi300x-gemm-builds/bmm2", "batched", {"lds_misaligned": 50}),
        (NEW + "mi300x-gemm-builds/bmm2", "fillBuffer", {}),
        (OLD + "v1/mi300x-per-channel", "", {"scattered_access": 9}),
        *((f"compute/workloads/mi{n}_vcopy", "", {}) for n in ("100", "200", "300x", "350")),
        ("compute/workloads/mi200_synthetic", "", {"uneven_channels": 31}),
        (NEW + "mi300-analysis-tables", "kernel<false", {"spills": 46, "small_loads": 32}),
        (NEW + "mi300-analysis-tables", "init_xorwow", {"idle_lanes": 26}),
        (NEW + "mi300-random-grids", "flash_fwd", {"spills": UNSIZED, "low_occupancy": UNSIZED}),
        (NEW + "mi300-random-grids", "kn_get_mla", {"few_workgroups": UNSIZED}),
        (NEW + "mi200-v1-timed-and-counters", "fd_z_kernel", {"repeated_fetch": 77}),
        (NEW + "mi200-v1-timed-and-counters", "fd_x_vec", {}),
        (NEW + "mi200-v1-timed-and-counters", "max_absval", {}),
        (OLD + "v1/mi200-laplacian", "", {"repeated_fetch": 31, "memory_roof": 9}),
        (OLD + "v3-csv/mi250x-12-passes", "", {"small_loads": 47}),
        (OLD + "v1/aiter-mla", "", {}),
        (OLD + "v2/ck-gemm", "", {}),
        (NEW + "mi300a-triton-markers", "", {"few_workgroups": 44}),
        (
            NEW + "gfx1100-json",
            "mul_mat_q<(ggml_type)12",
            {"few_workgroups": 34, "tail": 14, "spills": UNSIZED},
        ),
        (OLD + "v3-csv/mi325x-kernel-trace", "", {}),
        (OLD + "v3-csv/gfx950-trace-stats", "", {}),
        (OLD + "v3-json/mi350x-kernel-trace", "", {}),
    ],
)
def test_a_kernel_has_just_these_findings(shared, source, kernel, percents):
    assert of_kernel(shared / source, kernel) == pytest.approx(percents, abs=1)


@pytest.mark.parametrize(
    ("source", "milliseconds"),
    [
        (NEW + "mi300x-gemm-builds/bmm1", {"small_copies": 0.843}),
        (OLD + "v1/mi200-laplacian", {}),
        (NEW + "mi300x-before-after/fast_math_compiler_flag.baseline.db", {"start_up": 378}),
        (OLD + "v3-csv/mi325x-kernel-trace", {}),
        (OLD + "rocpd/r9700-7.2.0-kernels", {"host_busy": 265, "launch_bound": 25.8}),
        (OLD + "v3-csv/gfx1151-llm-prefill", {}),
        (
            OLD + "rocpd/rx6700xt-7.1.0-systrace/13142_results.db",
            {"start_up": 125, "pageable_copies": 1.39, "frequent_waits": 0.5},
        ),
        (OLD + "v3-csv/gfx1035-systrace", {"start_up": 259}),
        (OLD + "rocpd/mi300x-7.1.0-hip", {"start_up": 582, "small_copies": 1.06}),
        (OLD + "v3-csv/gfx950-trace-stats", {"small_copies": 17.5, "launch_bound": 14.6}),
        (OLD + "v3-json/mi350x-kernel-trace", {"exposed_communication": 3951, "host_busy": 3320}),
        ("assembled/two-hosts-four-ranks/rocpd", {"straggler": 0.12}),
    ],
)
def test_the_timeline_has_just_these_findings(shared, source, milliseconds):
    found = advice(shared / source).filter(pl.col("kernel_name").is_null())
    savings = dict(found.select("rule", pl.col("saving_ns") / 1e6).rows())
    assert savings == pytest.approx(milliseconds, rel=0.05)
    assert list(savings) == list(milliseconds)


def test_a_lowered_clock_is_told_from_other_kernels_where_the_gpu_is_unknown(shared):
    found = of_kernel(shared / OLD / "v3-csv/gfx1151-llm-prefill", "mul_mat_q")
    assert list(found) == ["lowered_clock"]


def test_the_first_cause_of_the_slower_gemm_is_misaligned_lds(shared):
    before, after = (rp.scan(shared / NEW / f"mi300x-gemm-builds/bmm{n}") for n in (1, 2))
    for old, new in ((before, after), (after, before)):
        first = old.causes(new).collect().row(0, named=True)
        assert (first["cause"], first["explained_percent"]) == ("misaligned LDS access", 100)
    changes = before.diff(after, "verdict", "lds_load_percent").head(3).collect()
    assert changes["cause"].str.head(20).to_list() == [
        "misaligned LDS acces",
        None,
        "vector memory to LDS",
    ]
    assert changes.select("before", "after").row(1) == pytest.approx((23, 79), abs=0.5)
    assert before.diff(after, by=[]).collect()["after"].item() == pytest.approx(5_622_310 + 838_193)


def test_a_trace_alone_shows_what_changed_in_the_launch(shared):
    before, after = map(rp.scan, sorted((shared / NEW / "mi300x-before-after").glob("*.db")))
    assert before.diff(after).collect()["cause"].item().startswith("vector registers: 32 to 12")
