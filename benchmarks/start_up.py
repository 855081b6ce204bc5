"""How soon the command answers, also on its first use after an install."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import (
    SHARED,
    Finished,
    Row,
    at_most,
    command,
    metric_flags,
    python,
    quickest,
    release_command,
    seconds,
)

SMALL = SHARED / "assembled" / "mi300x-ten-metrics" / "rocpd"


def run(scale: float, folder: Path) -> Iterator[Row]:
    baseline = "importing polars and pyarrow"
    arguments = ("metrics", SMALL, *metric_flags())
    runs = [partial(command, *each) for each in (["--help"], ["summary", SMALL], arguments)]

    def first_use(run: Callable[..., Finished]) -> Finished:
        return run(*arguments, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder))

    runs += [partial(first_use, command), partial(release_command, *arguments)]
    finished = quickest([*runs, partial(python, "import polars, pyarrow")], 9)
    assert "fillBuffer" in finished[1].output
    assert finished[2].output == finished[3].output
    helping, summary, metrics, first, released, imports = (run.seconds for run in finished)
    yield at_most("`--help`", helping, baseline, imports, 1, 0.5)
    yield at_most("A small `summary`", summary, baseline, imports, 2.5, 1.5)
    yield at_most("Ten metrics from 4 dispatches of rocpd", metrics, baseline, imports, 2, 1.3)
    yield Row("The same", seconds(metrics), f"{seconds(released)}, the release")
    yield at_most("The same, first use after an install", first, baseline, imports, 2.5, 1.5)
    released = first_use(release_command).seconds
    yield Row("The same", seconds(first), f"{seconds(released)}, the release")
