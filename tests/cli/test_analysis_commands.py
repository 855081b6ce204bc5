import json
from functools import partial

import pytest

import rocprof_pipeline as rp
from tests.cli.running import run, started


@pytest.fixture
def command(capsys):
    return partial(run, capsys)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, factor in (("before", 1), ("after", 1.2)):
        profile = rp.simulate(dispatches=50, counters=[], slowdown={"gemm_fp16": factor})
        profile.write(folder / name)
    return folder / "before", folder / "after"


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        (
            "assembled/two-hosts-four-ranks/rocpd",
            ["Kernel time: 3.514 ms", "straggler", "step/forward"],
        ),
        ("captures/rocpd/mi300x-7.1.0-hip", ["hipMemset: the longest call of 151 took 99%"]),
        ("cases/agent-labels/csv-15-columns", ["Dispatches: 2", "--kernel-trace", "SQ_WAVES"]),
        ("cases/cut-csv-line/in-name", ["PARTIAL", "data_loss"]),
        ("cases/long-and-quoted-names/csv", ["tile<998>", "tile<999>"]),
        ("captures/v3-csv/gfx1151-llm-prefill", ["mul_mat_q<(ggml_type)12, "]),
        ("cases/formula-and-markup-names", ["<script>document.title='x'</script>", "../up/one"]),
    ],
)
def test_summary(command, shared, source, shown):
    code, out, _ = command("summary", shared / source)
    assert code == 0
    assert [text for text in shown if text not in out] == []


def test_summary_of_lakes_says_that_they_are_simulated(command, runs):
    code, out, err = command("summary", *runs)
    assert (code, err) == (0, "")
    assert "SIMULATED" in out
    assert "Dispatches: 100" in out


def test_summary_loads_no_heavy_library(shared):
    source = shared / "assembled/two-hosts-four-ranks/csv"
    out, imports = started("summary", source, python=["-X", "importtime"]).communicate()
    assert "Kernel time" in out
    assert not {"numba", "altair", "pandas"} & set(imports.split())


@pytest.mark.parametrize(
    ("options", "expected"), [([], 0), (["--threshold", 10], 3), (["--threshold", 30], 0)]
)
def test_diff_fails_past_its_threshold(command, runs, options, expected):
    code, out, _ = command("diff", *runs, "--format", "json", *options)
    assert code == expected
    assert json.loads(out)[0]["verdict"] == "slower"


def test_a_threshold_is_not_passed_for_want_of_times(command, shared):
    timeless = shared / "cases/agent-labels/csv-15-columns"
    code, _, err = command("diff", timeless, timeless, "--threshold", 5)
    assert code == 1
    assert "--kernel-trace" in err


def test_report_overwrites_only_when_forced(command, runs, tmp_path):
    path = tmp_path / "trace.json"
    path.write_text("mine")
    assert command("report", runs[0], "-o", path)[0] == 1
    assert path.read_text() == "mine"
    assert command("report", runs[0], "-o", path, "--force")[0] == 0
    assert json.loads(path.read_text())["traceEvents"]
