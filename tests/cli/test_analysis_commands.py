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


@pytest.fixture
def builds(shared):
    return [shared / f"recent/captures/mi300x-gemm-builds/bmm{n}" for n in (1, 2)]


@pytest.mark.parametrize(
    ("source", "opening"),
    [
        (
            "v3-json/mi350x-kernel-trace",
            ["MI350X", "72% idle", "93% of its busy time is communication"],
        ),
        ("v3-csv/gfx950-trace-stats", ["copies", "idle"]),
        ("v1/mi200-laplacian/results.csv", ["GPU-bound"]),
    ],
)
def test_summary_opens_with_the_answer(command, shared, source, opening):
    answer = command("summary", shared / "captures" / source)[1].partition("\n\n")[0]
    assert [text for text in opening if text not in answer] == []


@pytest.mark.parametrize("name", ["summary", "advice", "kernel"])
@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("captures/v1/aiter-mla", "kernel times"),
        ("captures/v3-csv/gfx1035-systrace", "counters for"),
        ("captures/v1/mi300x-per-channel", "a trace without counters"),
    ],
)
def test_a_thin_capture_gets_one_line_on_what_to_record(command, shared, name, source, wanted):
    code, out, _ = command(name, shared / source)
    (line,) = (line for line in out.splitlines() if "Record next" in line)
    assert (code, wanted in line, "plan advice" in line) == (0, True, True)


def test_one_kernel_fits_one_screen(command, builds):
    code, out, _ = command("kernel", builds[1], "MATRIX_core")
    assert (code, len(out.splitlines()) <= 50) == (0, True)
    shown = ["Verdict: LDS", "VGPRs", "78.9  |########################......|", "lds_misaligned"]
    assert [text for text in [*shown, "limited by grid size", "80 loads"] if text not in out] == []
    assert "no kernel with 'nothing'" in command("kernel", builds[1], "nothing")[2]


@pytest.mark.parametrize(
    ("format", "mark"), [("table", "Total\n"), ("markdown", "| --- |"), ("html", "<table>")]
)
def test_diff_gives_the_total_and_the_first_cause_first(command, builds, format, mark):
    code, out, _ = command("diff", *builds, "--format", format)
    assert (code, mark in out) == (0, True)
    assert out.index("24.2% slower") < out.index("misaligned LDS access") < out.index("load of LDS")


def test_markdown_keeps_names_as_text(command, shared):
    source = shared / "cases/formula-and-markup-names/rocpd"
    out = command("diff", source, source, "--format", "markdown")[1]
    assert r"\<script\>" in out
    assert "<script>" not in out


def test_a_report_compares_runs_in_the_order_given(command, builds, tmp_path):
    assert command("report", *builds[::-1], "-o", tmp_path / "report.html")[0] == 0
    assert "6.461 ms to 5.201 ms" in (tmp_path / "report.html").read_text()


def test_panels_are_tables_for_a_person(command, builds, shared):
    arguments = "panels", builds[0], "--folder", shared / "recent/compute/analysis_configs"
    out = command(*arguments)[1]
    assert out.startswith("2.1 System Speed-of-Light")
    assert len(out.splitlines()) < 100
    assert command(*arguments, "--panel", "17.3")[1].splitlines()[1].split()[2:5] == [
        "Avg",
        "Min",
        "Max",
    ]
