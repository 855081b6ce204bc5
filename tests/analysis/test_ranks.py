import gzip

import msgspec
import polars as pl
import pytest

import rocprof_pipeline as rp
from tests.analysis.traces import write_run

ALL_REDUCE = "ncclDevKernel_Generic(ncclDevComm*)"


def job(folder, kernels):
    for rank, own in enumerate(kernels):
        write_run(folder, kernels=own, pid=100 + rank, gpu=rank, prefix=f"rank{rank}")
    return rp.scan(folder)


def stragglers(profile):
    return profile.rank_stats().filter("straggler").collect()["rank"].to_list()


def test_the_straggler_of_a_real_job_is_last_at_its_all_reduces(shared, tmp_path):
    def kernels(rank):
        text = gzip.decompress((shared / f"frameworks/ranks/rank{rank}.json.gz").read_bytes())
        events = [e for e in msgspec.json.decode(text)["traceEvents"] if e.get("cat") == "kernel"]
        spans = [(e["name"], round(e["ts"] * 1000), round(e["dur"] * 1000)) for e in events]
        return [(name, at, at + ns) for name, at, ns in sorted(spans, key=lambda span: span[1])]

    profile = job(tmp_path, map(kernels, range(4)))
    expected = pl.read_csv(shared / "frameworks/expected/collectives.csv")
    waits = [(expected[f"rank{n}_ns"] - expected["shortest_ns"]).sum() for n in range(4)]
    assert profile.rank_stats().collect()["waited_ns"].to_list() == waits
    assert stragglers(profile) == [3]
    assert stragglers(profile.filter(pl.col("duration_ns") > 500_000)) == [3]
    assert stragglers(profile.filter(pl.col("rank") < 3)) == []


@pytest.mark.parametrize(
    ("delays", "expected"),
    [
        ([(0, 0, 500)] * 6, [2]),
        ([(0, 500)] * 6, [1]),
        ([(0, 0, 0)] * 6, []),
        ([(0, 0, 2)] * 6, []),
        ([(500, 0, 0), (0, 500, 0), (0, 0, 500)] * 2, []),
        ([(500, 0), (0, 490)] * 3, []),
        ([(90_000, 0, 0)] + [(0, 500, 0)] * 5, [1]),
        ([(3, 0, 0)] * 20 + [(0, 0, 900)] * 3, [2]),
    ],
    ids=["one", "of-two", "none", "noise", "in-turn", "two-in-turn", "start-up", "seldom-but-long"],
)
def test_a_rank_that_is_late_without_computing_is_the_straggler(tmp_path, delays, expected):
    def kernels(rank):
        for step, late in enumerate(delays, 1):
            at = step * 10**6 + 777 * rank  # No two clocks agree.
            yield "gemm", at, at + 100 - rank
            yield ALL_REDUCE, at + 100 + late[rank], at + 200 + max(late)

    assert stragglers(job(tmp_path, [list(kernels(n)) for n in range(len(delays[0]))])) == expected


def test_a_rank_with_fewer_collectives_or_none_is_not_blamed(tmp_path):
    def waiting(ns, steps):
        return [(ALL_REDUCE, 1000 * n, 1000 * n + ns) for n in range(1, steps + 1)]

    ranks = [waiting(900, 2), waiting(400, 9), waiting(900, 9), [("load", 1, 9000)]]
    assert stragglers(job(tmp_path, ranks)) == [1]


def test_custom_collectives(shared):
    case = shared / "recent/cases/custom-collectives"
    ranks = rp.scan(case / "ranks").rank_stats().select("compute_ns", "collective_ns", "straggler")
    waits = (100_000, 900_000, False)
    assert ranks.collect().rows() == [waits, waits, (900_000, 20_000, True), waits]
    busy = rp.scan(case / "mangled").busy_time().select("compute_ns", "collective_ns")
    assert busy.collect().rows() == [(1000, 7000)]


def test_copies_that_run_as_kernels(shared):
    profile = rp.scan(shared / "recent/cases/copies-run-as-kernels/run")
    busy = profile.busy_time().select("busy_ns", "compute_ns", "copy_ns", "^.*overlap_ns$")
    assert busy.collect().rows() == [(10_000, 2000, 8000, 0, 0)]
    ranks = profile.rank_stats().select("kernels", "compute_ns", "copy_ns")
    assert ranks.collect().rows() == [(3, 2000, 8000)]


@pytest.mark.parametrize(
    ("name", "work"),
    [
        ("void quickreduce::allreduce_prototype_twoshot<A, half>(half const*)", "collective"),
        ("void (anonymous namespace)::one_shot_all_reduce_kernel<float>(float*)", "collective"),
        ("_ZN4vllm26cross_device_reduce_1stageI6__halfLi8EEEvPNS_8RankDataE.kd", "collective"),
        ("mscclKernel_Sum_float_Simple_false(ncclDevComm*)", "collective"),
        ("void pack<ncclDataType_t>(ncclComm*)", "compute"),
        ("small_reduce", "compute"),
        ("syncclock", "compute"),
        ("__amd_rocclr_fillBufferAligned", "compute"),
        ("__amd_rocclr_copyBufferRectAligned.kd", "copy"),
    ],
)
def test_kinds_of_work(tmp_path, name, work):
    busy = rp.scan(write_run(tmp_path, kernels=[(name, 10, 20)])).busy_time().collect()
    assert [w for w in ("compute", "collective", "copy") if busy[f"{w}_ns"].item()] == [work]


def test_a_run_without_times_adds_no_calls_to_one_that_has_them(shared):
    run = shared / "recent/cases/untimed-counter-table/run"
    for profile in (rp.scan(run), rp.scan(run, group="file")):
        stats = profile.kernel_stats().select("calls", "total_ns", "mean_ns")
        assert stats.collect().rows() == [(4, 20_000, 5000)]
