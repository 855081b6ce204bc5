"""`advice` of a million simulated dispatches in Parquet beside `bottlenecks`, and their report."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import polars as pl

import rocprof_pipeline as rp
from benchmarks.harness import Row, at_most, in_turn

DISPATCHES = 1_000_000
MOST_REPORT_BYTES = 5_000_000
COUNTERS = {"three metrics": ["VALUBusy", "MfmaUtil", "L2CacheHit"], "a trace alone": []}


def run(scale: float, folder: Path) -> Iterable[Row]:
    dispatches = int(DISPATCHES * scale)
    for kind, counters in COUNTERS.items():
        lake = folder / kind
        rp.simulate(dispatches=dispatches, counters=counters).write(lake)
        assert ("uneven_channels" in _collected(lake, "advice")["rule"]) == bool(counters)
        calls = [partial(_collected, lake, method) for method in ("advice", "bottlenecks")]
        ours, theirs = in_turn(calls, 3)
        work = f"`advice`, {dispatches:,} dispatches in Parquet, {kind}"
        yield at_most(work, ours, "`bottlenecks`", theirs, 2)
    rp.scan(lake).write_report(folder / "report.html")
    size = (folder / "report.html").stat().st_size
    work = f"Size of the report, {dispatches:,} dispatches"
    yield Row(work, f"{size / 1e6:.1f} MB", "", "", "at most 5 MB", size <= MOST_REPORT_BYTES)


def _collected(lake: Path, method: str) -> pl.DataFrame:
    return getattr(rp.scan(lake), method)().collect()
