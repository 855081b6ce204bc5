"""Collectives are matched across ranks, whose traces may begin apart or be missing."""

import json
import shutil

import polars as pl
import pytest

import rocprof_pipeline as rp
from tests.cli.running import run
from tests.frameworks.traces import launch, operator, real, text_of, written

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")


def test_inductors_kernels_do_not_communicate(tmp_path):
    kernels = launch(1, 10, 1, "triton_poi_fused_add_all_reduce_0"), launch(2, 20, 2, "all_reduce")
    parts = rp.scan(written(tmp_path / "t.json", *kernels)).breakdown().collect()
    assert parts.select("compute_ns", "exposed_collective_ns").row(0) == (1000, 2000)


def test_files_without_ranks_do_not_share_a_gpu_by_its_number(tmp_path):
    for pid in (1, 2):
        events = [its | {"pid": pid} for its in launch(1, 10 + pid, 5)]
        written(tmp_path / f"host_{pid}.pt.trace.json", events, trace_id=str(pid))
    assert rp.scan(tmp_path).breakdown().collect()["compute_ns"].to_list() == [5000, 5000]


def ranks_with(folder, rank_1):
    """The real ranks' kernels and calls, with the events of one of them changed."""
    for rank in range(4):
        trace = json.loads(text_of(f"ranks/rank{rank}.json.gz"))
        events = [
            its for its in trace["traceEvents"] if its.get("cat") in ("kernel", "cuda_runtime")
        ]
        trace["traceEvents"] = rank_1(events) if rank == 1 else events
        (folder / f"rank{rank}.json").write_text(json.dumps(trace))
    return rp.scan(folder)


@pytest.mark.parametrize("lost", [0, 1])
def test_ranks_whose_clocks_differ_are_ordered_by_their_waits(tmp_path, lost):
    def shifted(events):
        collectives = [its for its in events if its["name"].startswith("nccl")]
        gone = sorted(collectives, key=lambda its: -its["ts"])[:lost]
        return [its | {"ts": its["ts"] + 20_000} for its in events if its not in gone]

    profile = ranks_with(tmp_path, shifted)
    found = profile.collectives().select("collective", "last_rank", "start_skew_ns").collect()
    assert set(found.rows()) == {("allreduce", 3, None), ("broadcast", None, None)}


def test_a_rank_whose_trace_begins_a_step_later_is_matched_by_time(tmp_path):
    true = rp.scan(real("ranks")).collectives().collect()[7:]
    since = true["start_ns"].min() / 1000 - 5000
    profile = ranks_with(tmp_path, lambda events: [e for e in events if e["ts"] > since])
    found = profile.collectives().filter(pl.col("ranks").list.len() == 4).collect()
    assert found["durations_ns", "last_rank"].equals(true["durations_ns", "last_rank"])
    waited = profile.rank_stats().collect()["waited_ns"].sum()
    assert waited == true["waited_ns"].sum()


def test_traces_of_one_length_that_begin_apart_are_matched_by_time(tmp_path):
    ends = [1000, 3000, 6000, 10_000]
    for rank, own in enumerate((ends[:3], ends[1:])):
        kernels = (launch(end - 99, end - 50 + rank, 50 - rank, "ncclDevKernel") for end in own)
        written(tmp_path / f"{rank}.json", *kernels, distributedInfo={"rank": rank})
    found = rp.scan(tmp_path).collectives().collect()
    assert found["ranks"].to_list() == [[0], [0, 1], [0, 1], [1]]


def test_collectives_of_two_groups_and_of_missing_ranks(tmp_path):
    def collective(at, dur, name, group, size):
        described = {"Collective name": name, "Process Group Name": group, "Group size": size}
        described |= {"In msg nelems": 500, "Out msg nelems": 1000, "dtype": "Float"}
        # Some releases describe only the operator.
        return [
            operator("record_param_comms", at - 1, 3, **described),
            *launch(at, at + 5, dur, "ncclDevKernel"),
        ]

    orders = [(10, 20, 100), (28, 2, 50)]
    for rank, (at, dur, other) in enumerate(orders):
        both = (
            collective(at, dur, "_allgather_base", "0", 2),
            collective(other, 4, "allreduce", "1", 4),
        )
        written(tmp_path / f"{rank}.json", *both, distributedInfo={"rank": rank, "world_size": 4})
    columns = ["bytes", "shortest_ns", "waited_ns", "last_rank", "bus_gb_per_s"]
    found = rp.scan(tmp_path).collectives().select(columns).collect()
    assert found.rows() == [(4000, 2000, 18000, 1, 1.0), (4000, 4000, 0, 0, None)]


def test_no_rank_is_blamed_while_one_has_no_trace(tmp_path, capsys):
    for rank in (0, 1, 3):
        shutil.copy(real(f"ranks/rank{rank}.json.gz"), tmp_path)
    answer = " ".join(run(capsys, "summary", tmp_path)[1].split())
    assert "only 3 of the job's 4 ranks" in rp.scan(tmp_path).diagnostics.collect()["message"][0]
    assert "or for the 1 rank with no trace here" in answer and "holds the job up" not in answer
