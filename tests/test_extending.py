"""The recipes of docs/architecture.md, followed in a copy of the package."""

import shutil
import subprocess
import sys

import pytest

from tests.needs import ROOT

DECLARATION = """
    Table(
        "stalls",
        "One stall of a dispatch",
        "dispatch",
        [_AGENT, column("cycles", INT, "Its length", "cycles")],
        records="stalls",
        recorded_by="--stalls",
    ),
"""

READER = """
import json

import polars as pl

from rocprof_pipeline.readers.large_json import Outline, Shape
from rocprof_pipeline.readers.records import Format, Process, Rows, Section


def _process(file):
    outline = Outline(file, Shape(lambda path, _: not path))

    def member(name):
        return [json.loads(b"[%b]" % outline.text(piece)) for piece in outline.member((name,))]

    def read():
        return (Rows("stalls", pl.DataFrame(rows)) for rows in member("stalls"))

    sections, [[pid]] = [Section(frozenset({"stalls"}), read)], member("pid")
    agents = pl.DataFrame(member("gpus")[0])
    return Process([file], "stalls", "stalls", sections, agents, pid=pid, adds=True)


FORMAT = Format("stalls", lambda file: b'"stalls"' in file.head, lambda files: map(_process, files))
"""

ANALYSIS = """
import polars as pl

from rocprof_pipeline.analysis.answers import Summarised, each_capture


def stall_stats(selection):
    def of_capture(capture):
        return capture.table("stalls").select(stall_cycles=pl.sum("cycles"))

    return each_capture(selection, "stall_stats", of_capture)


SUMMARY = [Summarised("Stalls", lambda capture: stall_stats(capture).drop("capture_id"))]
"""

METHOD = """
    def stall_stats(self):
        'The cycles of all stalls.'
        from rocprof_pipeline.analysis.stalls import stall_stats

        return stall_stats(self._selection)
"""

COMMAND = '''
from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import show


def run(sources: options.Sources) -> None:
    """Count the stalls."""
    show(options.open_profile(sources).stall_stats().drop("capture_id"))
'''

USE = """
import json, pathlib, shutil, sys, warnings
import polars as pl, rocprof_pipeline as rp
from rocprof_pipeline.cli.app import main
from tools.reference import generated

warnings.simplefilter("error")
database, version_1 = sys.argv[1:]
pathlib.Path("out/run").mkdir(parents=True)
shutil.copyfile(next(pathlib.Path(database).rglob("*.db")), "out/run/results.db")
alone = rp.scan("out")
assert alone.stalls.collect().shape == (0, 4)
launches = alone.dispatches.join(alone.agents, "agent_id").collect()
pid, node, kernel = launches.select("pid", "node_id", "kernel_name").row(0)
stalls = [{"dispatch_id": n, "agent_id": 77, "cycles": 10 * n} for n in launches["dispatch_id"]]
document = {"pid": pid, "gpus": [{"agent_id": 77, "node_id": node}], "stalls": stalls}
for folder in ("out/run", "out/elsewhere"):
    pathlib.Path(folder).mkdir(exist_ok=True)
    pathlib.Path(folder, "stalls.json").write_text(json.dumps(document))
    profile = rp.scan("out")
    assert profile.captures.select("processes").collect().rows() == [(1,)]
    assert profile.stalls.collect().height == launches.height, "a copy counts once"
pathlib.Path("out/run/stalls.json").unlink()

profile = rp.scan("out")
profile.write("lake")
own = launches.filter(kernel_name=kernel)
assert 0 < own.height < launches.height
for source in (profile, rp.scan("lake")):
    found = source.filter(pl.col("kernel_name") == kernel).stalls.drop("capture_id").collect()
    assert found.rows() == own.select("dispatch_key", "agent_id", 10 * pl.col("dispatch_id")).rows()
assert rp.check("lake").is_empty()
assert "`stalls`" in rp.export("lake", "warehouse")
assert pl.read_parquet("warehouse/stalls/**/*.parquet").height == launches.height
next(pathlib.Path("lake/stalls").glob("*/*")).write_text("ruined")
assert rp.check("lake")["status"].to_list() == ["damaged"]

shutil.copytree(version_1, "old")
assert rp.scan("old").stalls.collect().shape == (0, 4) and rp.check("old").is_empty()
rp.export("old", "old-warehouse")
alone.write("old")
assert not pathlib.Path("old/stalls").exists()
pages = generated()
assert "cycles" in pages["schemas/stalls.json"] and "--stalls" in pages["docs/tables.md"]

document["pid"] += 1
pathlib.Path("out/run/stalls.json").write_text(json.dumps(document))
assert rp.scan("out").captures.collect().height == 2, "another process's stand alone"
pathlib.Path("out/run/stalls.json").unlink()

print(10 * launches["dispatch_id"].sum())
for command in ("summary", "stalls"):
    try:
        main([command, "out"])
    except SystemExit as end:
        assert not end.code
"""


@pytest.fixture
def package(tmp_path):
    for name in ("rocprof_pipeline", "tools"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "rocprof_pipeline"


def insert(path, text, before):
    head, found, tail = path.read_text().rpartition(before)
    assert found
    path.write_text(head + text + found + tail)


def test_a_table_is_two_files_and_an_analysis_three(shared, package):
    insert(package / "tables/declarations.py", DECLARATION, ")\n\nTABLES =")
    (package / "readers/formats/stalls.py").write_text(READER)

    (package / "analysis/stalls.py").write_text(ANALYSIS)
    insert(package / "profile/profile.py", METHOD, "\n    def write_trace(")
    (package / "cli/commands/stalls.py").write_text(COMMAND)

    sources = shared / "amd-written/gfx942-traces", ROOT / "tests/store/version_1"
    done = subprocess.run(
        [sys.executable, "-c", USE, *sources], cwd=package.parent, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    total, *lines = done.stdout.splitlines()
    assert lines[lines.index("Stalls") + 2].strip() == lines[-1].strip() == total
