"""The lake: queries of it, batches into it, its size, and a billion samples through it."""

import io
import json
import re
import shutil
import warnings
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import duckdb
import polars as pl
from polars.testing import assert_frame_equal

import rocprof_pipeline as rp
from benchmarks import large_captures
from benchmarks.harness import (
    TEN_METRICS,
    Row,
    at_most,
    command,
    faster,
    in_turn,
    metric_flags,
    python,
    quickest,
    release_command,
    seconds,
)

SAMPLES_A_DISPATCH = 1296
MEMORY_CAP_MIB = 1024

_SUM_IN_DUCKDB = """
import json, sys, duckdb
duckdb.sql("SET enable_progress_bar = false")
samples = duckdb.read_parquet(sys.argv[1])
duckdb.sql("CREATE TABLE sums AS SELECT dispatch_key, counter, sum(value) AS total "
           "FROM samples GROUP BY ALL")
print(json.dumps(dict(duckdb.sql("SELECT counter, sum(total) FROM sums GROUP BY ALL").fetchall())))
"""
_SIMULATE = """
import sys, rocprof_pipeline as rp
rp.simulate(dispatches=int(sys.argv[2]), counters=sys.argv[3:]).write(sys.argv[1])
"""


def run(scale: float, folder: Path) -> Iterable[Row]:
    for part, size in (
        (_against_duckdb, 100_000),
        (_batches, 2000),
        (_bytes_a_sample, 2000),
        (_many_samples, 10**9 // SAMPLES_A_DISPATCH + 1),
    ):
        (own := folder / part.__name__).mkdir()
        yield from part(own, max(20, int(size * scale)))
        shutil.rmtree(own)


def _against_duckdb(folder: Path, dispatches: int) -> Iterator[Row]:
    lake, long = folder / "lake", folder / "long.parquet"
    python(_SIMULATE, lake, dispatches, *TEN_METRICS)
    duckdb.sql("SET enable_progress_bar = false")
    rows = duckdb.read_parquet(f"{lake}/samples/*/*.parquet")
    rows.select("dispatch_key, counter, unnest(values) AS value").write_parquet(str(long))
    ours, theirs = quickest(
        [
            partial(command, "metrics", lake, *metric_flags(), "--format", "csv"),
            partial(python, _SUM_IN_DUCKDB, long),
        ],
        5,
    )
    totals = json.loads(theirs.output)
    sums = rp.scan(lake).metrics(*totals, by=[]).collect()
    assert_frame_equal(sums, pl.DataFrame(totals), check_dtypes=False, rel_tol=1e-9)
    baseline = "DuckDB summing a long Parquet table"
    assert pl.read_csv(io.StringIO(ours.output)).drop_nulls().height == dispatches
    work = f"Ten metrics from our Parquet, {dispatches:,} simulated dispatches"
    yield faster(work, ours.seconds, baseline, theirs.seconds, 2, 5)
    # The ten need only each list's stored sum or maximum. These make it decode every value.
    squares = [f"{name}2=reduce({name}*{name},sum)" for name in totals]
    arguments = "metrics", lake, *metric_flags(squares), "--format", "csv"
    ours, theirs = quickest(
        [partial(command, *arguments), partial(python, _SUM_IN_DUCKDB, long)], 5
    )
    work = "The same lake, with formulas that need every instance"
    yield faster(work, ours.seconds, baseline, theirs.seconds, 2, 4)


def _batches(folder: Path, captures: int) -> Iterator[Row]:
    archive, large, small = folder / "archive", folder / "large", folder / "small"
    for number in range(captures):
        _small_capture(archive / f"day{number % 10}" / f"run{number}", number)

    def batch(source: Path, lake: Path, workers: int, status: str) -> float:
        finished = command("batch", source, "-o", lake, "--workers", workers, "--format", "csv")
        statuses = pl.read_csv(io.StringIO(finished.output))["status"]
        assert statuses.to_list() == [status] * len(list(source.rglob("run*")))
        return finished.seconds

    one = batch(archive, folder / "serial", 1, "converted")
    two = batch(archive, large, 2, "converted")
    work = f"A batch of {captures:,} small captures, on two workers"
    yield faster(work, two, "one worker", one, 1.6, 2)
    released = release_command("batch", archive, "-o", folder / "released", "--workers", 2)
    yield faster("The same", two, "the release", released.seconds, 3, 6)
    again = batch(archive, large, 2, "skipped")
    yield at_most("The same batch again", again, "its first run", two, 0.05)
    batch(archive / "day0", small, 2, "converted")
    chosen = pl.col("capture_id") == next(small.glob("samples/*")).name

    def query(lake: Path) -> pl.DataFrame:
        return rp.scan(lake).filter(chosen).metrics(*TEN_METRICS).collect()

    # The sample's readings come from different real dispatches, which rightly raises doubts.
    with warnings.catch_warnings(action="ignore", category=rp.ProfilerWarning):
        assert_frame_equal(query(large), query(small))
        slow, quick = in_turn([partial(query, large), partial(query, small)], 30)
    work = f"Scan and ten metrics of one capture in a lake of {captures:,}"
    yield at_most(work, slow, "a lake of a tenth as many", quick, 2)


def _small_capture(folder: Path, number: int) -> None:
    """Four dispatches, as JSON or as CSV, under a process ID of their own."""
    folder.mkdir(parents=True)
    pid = str(10_000 + number)
    for file in (large_captures.TEN_METRICS / ("json", "csv")[number // 10 % 2]).iterdir():
        text = re.sub(r"(?<=[:,])4200(?=,)", pid, file.read_text())
        (folder / file.name.replace("4200", pid)).write_text(text)


def _bytes_a_sample(folder: Path, dispatches: int) -> Iterator[Row]:
    for name, write in (("rocpd", large_captures.write_rocpd), ("JSON", large_captures.write_json)):
        write(source := folder / name, dispatches)
        command("convert", source, "-o", lake := folder / f"{name}-lake")
        ours, theirs = (_size(path) / dispatches / SAMPLES_A_DISPATCH for path in (lake, source))
        work = f"Bytes a sample in the lake, {dispatches:,} repeated dispatches"
        yield Row(work, f"{ours:.2f}", f"{theirs:.1f}, {name}", f"{theirs / ours:.0f}x as small")


def _many_samples(folder: Path, dispatches: int) -> Iterator[Row]:
    samples = dispatches * SAMPLES_A_DISPATCH
    written = python(_SIMULATE, folder, dispatches, *TEN_METRICS)
    by_kernel = "--by", "kernel_name", "--format", "csv"
    read = command("metrics", folder, *metric_flags(), *by_kernel)
    assert pl.read_csv(io.StringIO(read.output)).drop_nulls().height == 5
    for work, finished in (
        (f"{samples:,} simulated samples to Parquet", written),
        ("From there to ten metrics by kernel", read),
    ):
        figures = f"{seconds(finished.seconds)}, {finished.peak_mib:.0f} MiB"
        yield Row(work, figures, target="under 1 GiB", met=finished.peak_mib < MEMORY_CAP_MIB)
    yield Row("Bytes a sample in that lake", f"{_size(folder) / samples:.2f}")


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
