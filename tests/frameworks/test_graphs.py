"""Replays of HIP graphs get the operators of their capture, where that is sure."""

import polars as pl
import pytest

import rocprof_pipeline as rp
from tests.frameworks.traces import codes, event, launch, operator, real, written

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
BF16 = "c10::BFloat16"


def recording(at, size):
    names = {"a": "aten::mm", "b": "aten::relu", "c": "aten::relu"}
    events = [
        event("user_annotation", f"capture_{size}_FULL", at, 50),
        event("cuda_runtime", "hipStreamBeginCapture", at + 1, 1),
        event("cuda_runtime", "hipStreamEndCapture", at + 45, 1),
    ]
    for n, (kernel, name) in enumerate(names.items(), 1):
        events.append(operator(name, at + 10 * n, 5, [[size, 2], [2, 2]], [BF16] * 2))
        events.append(event("cuda_runtime", "hipLaunchKernel", at + 10 * n + 1, 1, kernel=kernel))
    return events


def replay(at, size, lost=""):
    call = event("cuda_runtime", "hipGraphLaunch", at + 1, 1, correlation=at)
    kernels = [
        launch(at, at + 10 * n, 9, name)[1] for n, name in enumerate("abc", 1) if name != lost
    ]
    return [event("user_annotation", f"step[DECODE bs={size}]", at, 5), call, *kernels]


def test_each_replay_takes_the_graph_of_its_batch_size(tmp_path):
    written(tmp_path / "capture.json", recording(100, 8), recording(200, 4))
    written(tmp_path / "run.json", replay(1000, 3), replay(2000, 8), replay(3000, 8))
    stats = rp.scan(tmp_path).filter(pl.col("operator") == "aten::mm").operator_stats(by="step")
    found = stats.select("step", "calls", "flops").collect().rows()
    assert found == [("decode bs=8", 2, 128), ("decode bs=3", 1, 32)]


def flops_of_replays(folder, *recordings, replays=1):
    written(folder / "capture.json", *recordings)
    steps = [replay(1000 * n, 8)[1:] for n in range(1, replays + 1)]
    written(folder / "run.json", event("user_annotation", "ProfilerStep#1", 900, 9000), *steps)
    profile = rp.scan(folder)
    return profile.operator_stats().filter(operator="aten::mm").collect()["flops"], codes(profile)


def test_alike_graphs_without_a_batch_size_match_only_as_the_pieces_of_a_step(tmp_path):
    unlabelled = recording(100, 8)[1:], recording(200, 4)[1:]
    flops, found = flops_of_replays(tmp_path, *unlabelled)
    assert flops.is_empty() and "graph_not_matched" in found
    assert flops_of_replays(tmp_path, *unlabelled, replays=2)[0].item() == 64 + 32


def test_a_graph_that_was_captured_twice_matches(tmp_path):
    assert flops_of_replays(tmp_path, recording(100, 8)[1:], recording(200, 8)[1:])[0].item() == 64


def test_two_kinds_of_replay_are_not_both_the_one_graph_of_their_length(tmp_path):
    unnamed = [its | {"args": {}} if "kernel" in its["args"] else its for its in recording(100, 8)]
    other = [its | {"name": "topk"} if its["name"] == "a" else its for its in replay(2000, 8)]
    written(tmp_path / "capture.json", unnamed)
    written(tmp_path / "run.json", replay(1000, 8), other)
    profile = rp.scan(tmp_path)
    assert profile.kernel_stats(by="operator").collect()["operator"].to_list() == [None]
    assert "graph_not_matched" in codes(profile)


def test_launches_that_name_no_kernel_match_by_their_number(tmp_path):
    unnamed = [
        its | {"args": {}} if "kernel" in its["args"] else its
        for its in (*recording(100, 8), *recording(200, 4))
    ]
    written(tmp_path / "capture.json", unnamed)
    written(tmp_path / "run.json", replay(1000, 3), replay(2000, 8, lost="c"))
    stats = rp.scan(tmp_path).operator_stats().filter(operator="aten::mm").collect()
    assert stats.select("calls", "flops").row(0) == (1, 32)


@pytest.mark.parametrize("warm_up", [[], replay(500, 8)])
def test_a_capture_trace_in_a_folder_of_its_own(tmp_path, warm_up):
    (tmp_path / "capture_traces").mkdir()
    written(tmp_path / "capture_traces" / "graph_8.json", recording(100, 8), warm_up)
    written(tmp_path / "run.json", replay(1000, 8))
    profile = rp.scan(tmp_path)
    assert profile.captures.collect().height == 1
    assert profile.kernel_stats(by="operator").collect()["operator"][0] == "aten::relu"
    assert rp.batch([tmp_path], f"{tmp_path}.lake")["status"].to_list() == ["converted"]


@pytest.mark.parametrize("recorded", [False, True])
def test_lost_kernels_of_a_replay_are_reported(tmp_path, recorded):
    first = recording(100, 8) if recorded else replay(500, 8)
    profile = rp.scan(written(tmp_path / "t.json", first, replay(1000, 8, lost="b")))
    with pytest.warns(rp.ProfilerWarning, match="lacks kernels"):
        profile.breakdown().collect()
    assert profile.captures.collect()["partial"].item()
    assert profile.idle_gaps().filter(duration_ns=11000).collect()["cause"].item() == "inside graph"


def test_the_collector_that_loses_kernels_is_named():
    assert "graph_kernels_in_doubt" in codes(rp.scan(real("graphs/sglang-deepseek-decode.json.gz")))
