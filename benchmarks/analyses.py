"""Each analysis of a million simulated dispatches in Parquet, beside a plain scan of its tables,
and the memory that long names and deep ranges take."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

import rocprof_pipeline as rp
from benchmarks.harness import Row, at_most, faster, in_turn, python, release_python

DISPATCHES = 1_000_000
MOST_SCANS = 5
LONG_EVENTS = 200_000
NAME_BYTES = 5000
DEPTH = 200

# The tables that each analysis uses, and a column of it that adds up to the kernels' time.
ANALYSES: dict[str, tuple[Sequence[str], str | None]] = {
    "kernel_stats": (["dispatches"], "total_ns"),
    "api_stats": (["api_calls"], None),
    "copy_stats": (["memory_copies"], None),
    "busy_time": (["dispatches", "memory_copies"], "kernel_ns"),
    "idle_gaps": (["dispatches", "api_calls", "memory_copies", "ranges"], None),
    "rank_stats": (["dispatches", "memory_copies"], "kernel_ns"),
    "launches": (["dispatches", "api_calls"], "duration_ns"),
    "range_stats": (["dispatches", "api_calls", "ranges"], "exclusive_kernel_ns"),
}
_SIMULATE = """
import sys, rocprof_pipeline as rp
counters = ["VALUBusy", "MfmaUtil", "L2CacheHit"]
rp.simulate(dispatches=int(sys.argv[2]), counters=counters).write(sys.argv[1])
"""
_TIME_BOTTLENECKS = """
import gc, sys, timeit, rocprof_pipeline as rp
analyse = lambda: rp.scan(sys.argv[1]).bottlenecks().collect()
print(min(timeit.repeat(analyse, gc.enable, number=1, repeat=3)))
"""


def run(scale: float, folder: Path) -> Iterable[Row]:
    dispatches = int(DISPATCHES * scale)
    lake = folder / "traced"
    rp.simulate(dispatches=dispatches, counters=[]).write(lake)
    kernel_ns = _scan(lake, ["dispatches"])[0]["duration_ns"].sum()
    for name, (tables, total) in ANALYSES.items():
        row, result = _beside_scan(name, dispatches, lake, tables, getattr(rp.Profile, name))
        assert total is None or result[total].sum() == kernel_ns, name
        yield row
    twice = ["dispatches"] * 2
    row, result = _beside_scan("diff", dispatches, lake, twice, lambda run: run.diff(rp.scan(lake)))
    assert set(result["verdict"]) == {"same"}
    yield row
    yield from _bottlenecks(dispatches, folder / "counted")
    yield from memory_rows(int(LONG_EVENTS * scale), folder)


def _scan(lake: Path, tables: Sequence[str]) -> list[pl.DataFrame]:
    return [pl.scan_parquet(lake / table / "*" / "*.parquet").collect() for table in tables]


def _beside_scan(
    name: str,
    dispatches: int,
    lake: Path,
    tables: Sequence[str],
    analyse: Callable[[rp.Profile], pl.LazyFrame],
) -> tuple[Row, pl.DataFrame]:
    result = analyse(rp.scan(lake)).collect()
    calls = [lambda: analyse(rp.scan(lake)).collect(), lambda: _scan(lake, tables)]
    ours, theirs = in_turn(calls, 5)
    work = f"`{name}`, {dispatches:,} dispatches in Parquet"
    return at_most(work, ours, "polars scan of its tables", theirs, MOST_SCANS), result


def _bottlenecks(dispatches: int, folder: Path) -> Iterable[Row]:
    lakes = {python: folder / "ours", release_python: folder / "released"}
    for run, lake in lakes.items():
        run(_SIMULATE, lake, dispatches)
    tables, analyse = ["dispatches", "samples"], rp.Profile.bottlenecks
    row, result = _beside_scan("bottlenecks", dispatches, lakes[python], tables, analyse)
    assert {"matrix", "vector ALU", "L2"} <= set(result["verdict"])
    yield row
    ours, theirs = (float(run(_TIME_BOTTLENECKS, lake).output) for run, lake in lakes.items())
    yield faster("The same", ours, "the release", theirs, 3, 10)


def memory_rows(events: int, folder: Path) -> Iterable[Row]:
    """Of invented CSV files, and of their lakes."""
    number = pl.int_range(events)
    long_name = pl.format("void k{}<{}>(int)", number % 20, pl.lit("x" * NAME_BYTES))
    _write_kernels(folder / "names", events, long_name)
    work = f"`write_trace`, {events:,} launches with names of {NAME_BYTES // 1000} KB"
    yield from _peaks(work, folder / "names", "profile.write_trace('trace.json')", "")
    program = "print(profile.range_stats().collect()['exclusive_kernels'].sum())"
    for kind, name in (("repeated", number % DEPTH), ("distinct", number)):
        _write_kernels(folder / kind, events, pl.lit("k"))
        _write_ranges(folder / kind, events, pl.format("model.layer_{}", name))
        work = f"`range_stats`, {events:,} ranges nested {DEPTH} deep, {kind} names"
        yield from _peaks(work, folder / kind, program, str(events))


def _peaks(work: str, source: Path, program: str, output: str) -> Iterable[Row]:
    opening = "import sys, rocprof_pipeline as rp; profile = rp.scan(sys.argv[1]); "
    lake, quiet = source.with_suffix(".lake"), {"PYTHONWARNINGS": "ignore"}
    python(f"{opening}profile.write(sys.argv[2])", source, lake, **quiet)
    for form, path in (("CSV", source), ("Parquet", lake)):
        done = python(opening + program, path, **quiet)
        assert done.output.strip() == output
        figures = f"{done.peak_mib:,.0f} MiB in {done.seconds:.1f} s"
        yield Row(
            f"Peak memory of {work}, {form}", figures, "", "", "under 1 GiB", done.peak_mib < 1024
        )


def _write_kernels(folder: Path, count: int, name: pl.Expr) -> None:
    folder.mkdir()
    number = pl.int_range(count)
    pl.select(
        Kind=pl.lit("KERNEL_DISPATCH"),
        **{"Agent_Id": 1, "Queue_Id": 1, "Thread_Id": 1, "Dispatch_Id": number + 1},
        Kernel_Id=number % 20 + 1,
        Kernel_Name=name,
        Correlation_Id=number + 1,
        Start_Timestamp=100 * number + 1,
        End_Timestamp=100 * number + 50,
        **{f"{shape}_Size_{axis}": 1 for shape in ("Workgroup", "Grid") for axis in "XYZ"},
    ).write_csv(folder / "1_kernel_trace.csv", quote_style="non_numeric")


def _write_ranges(folder: Path, count: int, name: pl.Expr) -> None:
    step, depth = np.divmod(np.arange(count), DEPTH)
    pl.select(
        Domain=pl.lit("MARKER_CORE_RANGE_API"),
        **{"Function": name, "Process_Id": 1, "Thread_Id": 1},
        Correlation_Id=pl.int_range(count) + 1,
        Start_Timestamp=1000 * step + depth + 1,
        End_Timestamp=1000 * step + 999 - depth,
    ).write_csv(folder / "1_marker_api_trace.csv", quote_style="non_numeric")
