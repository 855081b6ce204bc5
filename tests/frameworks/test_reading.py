"""Traces and databases as users really hold them: cut, rewritten, old, and of other vendors."""

import gzip
import json
import shutil
import sqlite3

import polars as pl
import pytest
from xopen import xopen

import rocprof_pipeline as rp
from rocprof_pipeline.readers.formats.kineto import events
from rocprof_pipeline.readers.scratch import scratch_folder
from tests.frameworks.traces import BASE_NS, codes, event, launch, operator, real, text_of, written

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
TOY = "kineto/mi250-rocm6.2-toy-train.json.gz"


def content(profile):
    tables = (profile.dispatches, profile.operators, profile.memory_copies, profile.agents)
    return [table.drop("capture_id").collect().rows() for table in tables]


LAYOUTS = {
    "compact": lambda trace: json.dumps(trace, separators=(",", ":")),
    "sorted": lambda trace: json.dumps(trace, sort_keys=True, indent=1),
    "reversed": lambda trace: json.dumps(dict(reversed(trace.items()))),
    "windows": lambda trace: "\ufeff" + json.dumps(trace, indent="\t").replace("\n", "\r\n"),
    "own keys": lambda trace: json.dumps({"a": [{"ph": "X"}], **trace, "z": [[1], {"b": "],"}]}),
    "a float base": lambda trace: json.dumps({**trace, "baseTimeNanoseconds": 1.73563236e18}),
    "bad metadata": lambda trace: '{"note": not JSON, ' + json.dumps(trace)[1:],
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_in_any_pieces(layout, pack, tmp_path, monkeypatch):
    want = content(rp.scan(real(TOY)))
    (tmp_path / "t.json").write_bytes(pack(LAYOUTS[layout](json.loads(text_of(TOY))).encode()))
    monkeypatch.setattr(events, "PIECE_BYTES", 9000)
    monkeypatch.setattr(events, "_MOST_EVENTS", 16)
    profile = rp.scan(tmp_path)
    assert content(profile) == want
    assert not codes(profile)


def test_a_trace_is_named_after_its_file_and_ranks_after_their_folder():
    for source in (real(TOY), real("ranks")):
        assert rp.scan(source).captures.collect()["name"].to_list() == [str(source)]


@pytest.mark.parametrize(("codec", "suffix"), [("zst", "gz"), ("gz", "zst")])
def test_content_tells_the_compression_whatever_the_suffix(tmp_path, codec, suffix):
    with xopen(path := tmp_path / f"trace.json.{suffix}", "wb", format=codec) as file:
        file.write(gzip.decompress(real(TOY).read_bytes()))
    profile = rp.scan(path)
    assert profile.dispatches.collect().height == 14 and "cut_file" not in codes(profile)


def test_a_gzipped_trace_is_not_copied_to_disk():
    before = set(scratch_folder().iterdir())
    profile = rp.scan(real(TOY))
    assert profile.dispatches.collect().height == 14
    assert set(scratch_folder().iterdir()) <= before


def test_ranks_give_the_same_side_by_side_as_in_turn(monkeypatch):
    found = []
    for threads in ("1", "3", "8"):
        monkeypatch.setenv("ROCPROF_PIPELINE_THREADS", threads)
        found.append(content(rp.scan([real(f"ranks/rank{rank}.json.gz") for rank in range(3)])))
    assert found[0] == found[1] == found[2]


def test_arguments_that_look_like_events(tmp_path, monkeypatch):
    inner = [{"ph": "X", "cat": "kernel", "name": "no", "ts": 1, "dur": 1}] * 9
    name = 'a"},{"ph":"X"}\\ é'
    path = written(tmp_path / "t.json", *(operator(name, n, 1, own=inner) for n in range(20)))
    monkeypatch.setattr(events, "PIECE_BYTES", 450)
    profile = rp.scan(path)
    assert profile.operators.collect()["operator"].to_list() == [name] * 20
    assert codes(profile) == {"no_gpu_work"}


@pytest.mark.parametrize(
    ("text", "ns"),
    [
        ("4398046511104.001", 4398046511104001),
        ("1.5e3", 1500000),
        ('"12.5"', 12500),
        ("0.0019999", 2),
    ],
)
def test_times_are_exact(tmp_path, text, ns):
    path = written(tmp_path / "t.json", launch(1, 777, 2))
    path.write_text(path.read_text().replace("777", text))
    assert rp.scan(path).dispatches.collect()["start_ns"].item() == BASE_NS + ns


@pytest.mark.parametrize("packed", [False, True])
def test_a_cut_trace_gives_its_whole_events(tmp_path, packed):
    text = text_of("kineto/mi350x-hip7.0-sdk-train.json")
    starts = [at for at in range(len(text)) if text.startswith(b'"cat": "kernel"', at)]
    cut = text[: starts[12] + 40]
    (tmp_path / "t.json").write_bytes(gzip.compress(cut)[:-8] if packed else cut)
    profile = rp.scan(tmp_path)
    assert profile.dispatches.collect().height == 12
    assert profile.captures.collect()["partial"].item()
    assert codes(profile) == {"cut_file"}


def test_a_trace_that_is_cut_after_its_events_says_so(tmp_path):
    (tmp_path / "t.json").write_bytes(text_of(TOY)[:-10])
    profile = rp.scan(tmp_path)
    assert (profile.dispatches.collect().height, codes(profile)) == (14, {"cut_file"})


def test_a_stray_bracket_does_not_end_the_events(tmp_path):
    path = written(tmp_path / "t.json", launch(1, 10, 2), launch(2, 20, 2))
    path.write_text(path.read_text().replace("}}, {", "}}] {", 1))
    profile = rp.scan(path)
    assert (profile.dispatches.collect().height, codes(profile)) == (1, {"damaged_record"})


@pytest.mark.parametrize("name", ['a"b', 'a" "b', 'a"{['])
def test_a_damaged_event_costs_only_itself(tmp_path, name):
    path = written(tmp_path / "t.json", *(launch(n, 10 * n, 2, f"k{n}") for n in range(1, 6)))
    path.write_text(path.read_text().replace("k3", name))
    profile = rp.scan(path)
    found = profile.dispatches.collect()["kernel_name"].to_list()
    assert [its for its in found if its.startswith("k")] == ["k1", "k2", "k4", "k5"]
    assert (len(found) == 4) == ("damaged_record" in codes(profile))


def test_an_old_trace_of_another_vendor(tmp_path):
    at = 1_623_142_623_636_426
    kernel = event(
        "Kernel", "k", at + 9, 3, "stream 7", correlation=5, grid=[4, 1, 1], block=[32, 1, 1]
    )
    gpu = {"name": "Tesla V100", "computeMajor": 9, "computeMinor": 0, "numSms": 104}
    old = [
        event("Operator", "ProfilerStep#6", at, 20, "25"),
        event("Operator", "aten::mm", at + 1, 5, "25", **{"Input dims": [[2, 3], [3, 4]]}),
        event("Runtime", "cudaLaunchKernel", at + 2, 1, "25", correlation=5),
        kernel,
    ]
    path = tmp_path / "t.json"
    path.write_text(json.dumps({"deviceProperties": [gpu], "traceEvents": old}))
    profile = rp.scan(path)
    row = profile.dispatches.select("start_ns", "grid_size", "stream_id", "architecture")
    assert row.collect().rows() == [(1000 * (at + 9), 128, 7, None)]
    stats = profile.operator_stats(by=["operator", "step"]).select("operator", "step", "flops")
    assert stats.collect().rows() == [("aten::mm", "ProfilerStep#6", 48)]
    assert "other_vendor" in codes(profile)


def test_a_trace_of_the_host_alone(tmp_path):
    path = written(tmp_path / "t.json", operator("aten::linear", 0, 10), operator("aten::mm", 1, 7))
    profile = rp.scan(path)
    with pytest.warns(rp.ProfilerWarning, match="no GPU work"):
        stats = profile.operator_stats().select("operator", "calls", "host_ns").collect()
    assert stats.rows() == [("aten::mm", 1, 7000), ("aten::linear", 1, 3000)]
    assert profile.breakdown().collect().is_empty()


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        (TOY, [(384, 128), (512, 256)]),
        ("kineto/mi350x-hip7.0-sdk-train.json", [(524288, 256), (65536, 256)]),
        ("kineto/mi300x-hip7.1-sdk-attention.json", [(None, None)] * 2),
    ],
)
def test_grids_are_work_items(name, sizes):
    kernels = rp.scan(real(name)).dispatches.collect()
    assert kernels.select("grid_size", "workgroup_size").head(2).rows() == sizes
    assert not kernels["kernel_name"].str.contains(r"\.kd\]?$").any()


def test_a_gpu_without_a_name_is_told_by_its_units_and_memory():
    peaks = rp.scan(real("graphs/vllm-decode.json.gz")).peaks().collect()
    assert peaks.filter(peak="beyond_l2")["value"].item() == 5300


def test_ranks_are_one_capture_with_a_gpu_each_and_a_later_cycle_is_another(tmp_path):
    for cycle, rank in ((c, r) for c in (0, 1) for r in (0, 1)):
        at = 10**7 * cycle + 100 + rank
        info = {"rank": rank, "world_size": 2}
        written(tmp_path / f"w{rank}.{cycle}.json", launch(at, at + 50, 9), distributedInfo=info)
    profile = rp.scan(tmp_path)
    assert profile.captures.collect()["processes"].to_list() == [2, 2]
    assert profile.breakdown().collect()["rank"].to_list() == [0, 1, 0, 1]


def test_a_copy_of_a_trace_counts_once(tmp_path):
    shutil.copy(real(TOY), tmp_path / "a.json.gz")
    (tmp_path / "a.json").write_bytes(text_of(TOY))
    (tmp_path / "a (1).json").write_bytes(text_of(TOY))
    assert rp.scan(tmp_path).dispatches.collect().height == 14


def test_schema_3_gives_what_schema_2_does(tmp_path):
    """No public file has schema 3, so this is a real file changed as the tool's source has it."""
    path = tmp_path / "new.rpd"
    path.write_bytes(text_of("rpd/llm-graphs.rpd.gz"))
    with sqlite3.connect(path) as database:
        database.executescript(
            """CREATE TABLE rocpd_ustring (id integer PRIMARY KEY, string varchar(4096));
            INSERT INTO rocpd_ustring SELECT id + 7, string FROM rocpd_string;
            UPDATE rocpd_api SET args_id = args_id + 7;
            UPDATE rocpd_metadata SET value = '3' WHERE tag = 'schema_version';"""
        )
    database.close()
    assert content(rp.scan(path)) == content(rp.scan(real("rpd/llm-graphs.rpd.gz")))


def test_a_cut_database_is_partial(tmp_path):
    (tmp_path / "cut.rpd").write_bytes(text_of("rpd/four-sessions.rpd")[:200_000])
    profile = rp.scan(tmp_path)
    assert "cut_file" in codes(profile)
    assert profile.captures.collect()["partial"].item()


def test_a_table_beyond_the_cut_does_not_cost_the_others(tmp_path):
    whole = text_of("rpd/llm-graphs.rpd.gz")
    (tmp_path / "cut.rpd").write_bytes(whole[:2_560_819])
    counts = (
        rp.scan(its).dispatches.collect().height
        for its in (tmp_path, real("rpd/llm-graphs.rpd.gz"))
    )
    assert len(set(counts)) == 1


def test_the_lake_gives_the_same_answers(tmp_path):
    sources = [real(name) for name in ("fused", "graphs/vllm-decode.json.gz", "rpd/matmul.rpd")]
    files = rp.scan([*sources, real("graphs/vllm-decode-capture.json.gz"), real("markers")])
    files.write(tmp_path)
    lake = rp.scan(tmp_path)
    for answer in ("operator_stats", "breakdown", "collectives", "idle_gaps"):
        ours, theirs = (
            getattr(its, answer)().select(pl.exclude(pl.Float64)).collect() for its in (files, lake)
        )
        assert ours.height and sorted(map(str, ours.rows())) == sorted(map(str, theirs.rows()))
