import pytest

from rocprof_pipeline.discovery.find import find
from rocprof_pipeline.discovery.folders import Traits
from rocprof_pipeline.discovery.runs import runs
from rocprof_pipeline.tables.errors import ProfilerError
from tests.assembly.made import column, write_csv


def at(folder, start=0, end=None, **traits):
    end = start + 10 if end is None and start is not None else end
    path = f"/{folder}/1_results.db"
    return Traits(
        path, path, **{"prefix": "1", "format": "rocpd", **traits}, start_ns=start, end_ns=end
    )


def grouped(*traits, group=None, kernels=lambda index: frozenset({"gemm"})):
    def ask(index, question):
        return kernels(index) if question == "kernels" else frozenset({str(index)})

    return sorted([m.index for m in run.members] for run in runs(traits, ask, group))


@pytest.mark.parametrize(
    ("traits", "expected"),
    [
        ([at("a", -9), at("a")], [[0, 1]]),
        ([at("a"), at("b")], [[0], [1]]),
        ([at("a"), at("a", 5), at("a", 14), at("a", 100)], [[0, 1, 2], [3]]),
        ([at("a", 0, 500), at("a", 20), at("a", 100)], [[0, 1, 2]]),
        ([at("a", job_id="7"), at("a", 100, job_id="7"), at("a", job_id="8")], [[0, 1], [2]]),
        ([at("a", None), at("a", None)], [[0], [1]]),
        ([at("a", run="x"), at("a", run="y"), at("a", 100, run="x")], [[0, 2], [1]]),
        ([at("a/pmc_1/n"), at("a/pmc_2/n", 100), at("b/pmc_1/n")], [[0, 1], [2]]),
        ([at("a/pmc_1"), at("a/pass_1"), at("a/pass_2", 100), at("a")], [[0], [1, 2], [3]]),
        ([at("a/pmc_1", None), at("a/pmc_1", None), at("a/pmc_2", None)], [[0, 1, 2]]),
        (
            [at("a/pmc_1"), at("a/pmc_1", 900), at("a/pmc_2", 100), at("a/pmc_2", 950)],
            [[0, 2], [1, 3]],
        ),
        (
            [at("a/x", host="x"), at("a/y", 999, host="y.example"), at("a/z", host="x")],
            [[0, 1], [2]],
        ),
        ([at("a/x/pmc_1", host="x"), at("a/y/pmc_2", host="y")], [[0, 1]]),
        ([at("a/x", host="x", job_id="7"), at("a/y", host="y", job_id="8")], [[0], [1]]),
        ([at("a", job_id="7", rank=0), at("a", 10**9, job_id="7", rank=0)], [[0], [1]]),
        ([at("a", job_id="7", rank=0), at("b/c", job_id="7", rank=1)], [[0, 1]]),
        ([at("a", job_id="7", rank=0), at("b", job_id="8", rank=1)], [[0], [1]]),
        ([at("a/pmc_1", host="x", job_id="7"), at("a/pmc_2", host="y", job_id="8")], [[0, 1]]),
        (
            [at(f"a/pmc_{n}", host=h, job_id=j) for n, h, j in ("1x7", "2y7", "1y8", "2x8")],
            [[0, 1], [2, 3]],
        ),
        ([at("a/x", host="x", rank=0), at("a/y", host="y", rank=0)], [[0], [1]]),
        (
            [at("a/x", 0, host="x"), at("a/x", 99, host="x"), at("a/y", 99, host="y")],
            [[0, 2], [1]],
        ),
    ],
)
def test_processes_are_one_run_only_on_evidence(traits, expected):
    assert grouped(*traits) == expected


def on(folder, gpu, kind="gfx942", prefix="1"):
    return at(folder, gpus=(gpu,), gpu_kinds=(kind,), prefix=prefix)


@pytest.mark.parametrize(
    ("second", "kernels", "expected"),
    [
        (on("a/y", "2"), {"gemm", "scale", "save"}, [[0, 1]]),
        (on("a/y", "2"), {"gemm", "sort"}, [[0], [1]]),
        (on("a/y", "1"), {"gemm", "scale"}, [[0], [1]]),
        (on("a/y", "2", kind="gfx90a"), {"gemm", "scale"}, [[0], [1]]),
        (on("a/y", "2", prefix="out"), {"gemm", "scale"}, [[0], [1]]),
    ],
)
def test_csv_host_folders_launch_the_same_kernels_on_other_gpus(second, kernels, expected):
    launched = [frozenset({"gemm", "scale"}), frozenset(kernels)]
    assert grouped(on("a/x", "1"), second, kernels=launched.__getitem__) == expected


@pytest.mark.parametrize(
    ("group", "processes", "passes"),
    [
        (None, [2, 1, 1], [1, 1, 1]),
        ("one", [4], [1]),
        ("passes", [4], [3]),
        ("folder", [3, 1], [1, 1]),
        ("file", [1, 1, 1, 1], [1, 1, 1, 1]),
        (lambda path: path.endswith("101_counter_collection.csv"), [3, 1], [1, 1]),
    ],
)
def test_group_overrules_the_evidence(tmp_path, group, processes, passes):
    for folder, pid, start in (("a", 100, 0), ("a", 101, 0), ("a", 102, 9000), ("b", 103, 0)):
        write_csv(tmp_path / folder, pid, start=1000 + start)
    captures = find(tmp_path, group=group).captures
    assert [len(capture.processes) for capture in captures] == processes
    assert [column(capture, "captures", "passes")[0] for capture in captures] == passes
    assert len({capture.name for capture in captures}) == len(captures)


def test_an_unknown_group_lists_the_choices(tmp_path):
    with pytest.raises(ProfilerError, match="'one', 'passes'"):
        find(tmp_path, group="all")


def test_csv_takes_hosts_from_folders_and_ranks_from_names(tmp_path):
    write_csv(tmp_path / "pass_10/node-a", prefix="out_rank3")
    write_csv(tmp_path / "pass_2/node-a", prefix="out_rank3", start=9000)
    (capture,) = find(tmp_path).captures
    processes = capture.read("processes", ["pass_id", "host", "rank"])
    assert processes.rows() == [(2, "node-a", 3), (10, "node-a", 3)]
    assert [found.code for found in capture.diagnostics()] == ["host_from_folder"]


@pytest.mark.parametrize("layout", ["pmc_{0}/{1}", "{1}/pmc_{0}", "{1}/pmc_{0}/{1}"])
def test_csv_hosts_may_lie_above_or_below_their_passes(tmp_path, layout):
    for pass_id in (1, 2):
        for hive, host in enumerate(("x", "y")):
            write_csv(tmp_path / layout.format(pass_id, host), start=1000 * pass_id, hive=hive)
    (capture,) = find(tmp_path).captures
    processes = capture.read("processes", ["pass_id", "host"])
    assert processes.rows() == [(1, "x"), (1, "y"), (2, "x"), (2, "y")]


def test_a_run_keeps_its_root_as_it_grows(tmp_path):
    write_csv(tmp_path / "pmc_1/n")
    (before,) = find(tmp_path).captures
    write_csv(tmp_path / "pmc_1/n", kernels=("gemm", "scale", "more"))
    write_csv(tmp_path / "pmc_2/n", 200, start=5000)
    write_csv(tmp_path / "pmc_1/n", 300, start=9000)
    grown, later = find(tmp_path).captures
    assert before.root == grown.root == str(tmp_path)
    assert [[its.pid for its in run.processes] for run in (grown, later)] == [[100, 200], [300]]
