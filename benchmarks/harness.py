"""What the benchmarks share: a row of the table, and ways to time a call or a command."""

import compileall
import gc
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from timeit import timeit
from typing import Any

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
RELEASE = "09e1981"
COMMAND = str(Path(sys.executable).with_name("rocprof-pipeline"))

# 13 counters and 1,296 samples a dispatch on an MI300X.
TEN_METRICS = (
    *("GPU_UTIL", "VALUBusy", "SALUBusy", "VALUUtilization", "MfmaUtil", "OccupancyPercent"),
    *("LDSBankConflict", "MemUnitStalled", "FETCH_SIZE", "TA_BUSY_avr"),
)


@dataclass(frozen=True)
class Row:
    """`ratio` and `target` are text, such as "5.2x as fast" and "4x; aim 8x"."""

    work: str
    ours: str
    baseline: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None


def faster(work: str, ours: float, baseline: str, theirs: float, must: float, aim: float) -> Row:
    ratio = theirs / ours
    figures = seconds(ours), f"{seconds(theirs)}, {baseline}", f"{ratio:.1f}x as fast"
    return Row(work, *figures, f"{must:g}x; aim {aim:g}x", ratio >= must)


def at_most(
    work: str, ours: float, baseline: str, theirs: float, must: float, aim: float | None = None
) -> Row:
    ratio = ours / theirs
    figures = seconds(ours), f"{seconds(theirs)}, {baseline}", f"{ratio:.2f}x its time"
    return Row(
        work, *figures, f"at most {must:g}x" + (f"; aim {aim:g}x" if aim else ""), ratio <= must
    )


def seconds(duration: float) -> str:
    return f"{duration * 1000:.3g} ms" if duration < 0.9995 else f"{duration:.3g} s"


def in_turn(calls: Sequence[Callable[[], Any]], repeats: int) -> list[float]:
    """The least wall time of each, since noise only ever adds to it.

    They take turns, so that a busy neighbour slows them alike.
    """
    rounds = [[timeit(call, gc.enable, number=1) for call in calls] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_mib: float
    output: str


# A child's peak RSS starts at its parent's, so a small process stands between us and the command.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[2:]).pid, 0)
open(sys.argv[1], "w").write(f"{time.perf_counter() - start} {usage.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


def process(arguments: Sequence[object], repeats: int = 1, **environment: str) -> Finished:
    """The quickest of some whole runs, start-up included, from outside the checkout."""
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            figures, output = Path(folder, "figures"), Path(folder, "output")
            launched = [sys.executable, "-c", _LAUNCHER, figures, *arguments]
            with output.open("w") as sink:
                settings = os.environ | environment
                subprocess.run(
                    [*map(str, launched)], stdout=sink, cwd=folder, env=settings, check=True
                )
            duration, peak_kib = map(float, figures.read_text().split())
            runs.append(Finished(duration, peak_kib / 1024, output.read_text()))
    return min(runs, key=lambda run: run.seconds)


def quickest(runs: Sequence[Callable[[], Finished]], repeats: int) -> list[Finished]:
    """`in_turn`, for whole processes."""
    rounds = [[run() for run in runs] for _ in range(repeats)]
    return [min(each, key=lambda run: run.seconds) for each in zip(*rounds, strict=True)]


def command(*arguments: object, repeats: int = 1, **environment: str) -> Finished:
    """The installed `rocprof-pipeline`. Paths must be absolute."""
    return process([COMMAND, *arguments], repeats, **environment)


def python(program: str, *arguments: object, repeats: int = 1, **environment: str) -> Finished:
    return process([sys.executable, "-c", program, *arguments], repeats, **environment)


@cache
def _release() -> tempfile.TemporaryDirectory[str]:
    """The package as it was last released, out of git's history."""
    folder = tempfile.TemporaryDirectory()
    archive = subprocess.check_output(["git", "archive", RELEASE, "rocprof_pipeline"], cwd=ROOT)
    subprocess.run(["tar", "-xC", folder.name], input=archive, check=True)
    compileall.compile_dir(folder.name, quiet=1)
    return folder


def release_python(program: str, *arguments: object) -> Finished:
    return python(program, *arguments, PYTHONPATH=_release().name)


def release_command(*arguments: object, **environment: str) -> Finished:
    return command(*arguments, PYTHONPATH=_release().name, **environment)


def metric_flags(metrics: Sequence[str] = TEN_METRICS) -> list[str]:
    return [flag for metric in metrics for flag in ("-m", metric)]
