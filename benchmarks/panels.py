"""All panels of a large MI300X workload, against only reading its table."""

import io
import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import (
    SHARED,
    Row,
    at_most,
    command,
    python,
    quickest,
    release_command,
    seconds,
)

COMPUTE = SHARED / "compute"
DISPATCHES = 10_000
READ_TABLE = "import sys, polars; polars.read_csv(sys.argv[1])"


def make_workload(folder: Path, dispatches: int) -> None:
    """The three real dispatches of a workload, repeated with new IDs, times and values."""
    real = COMPUTE / "workloads" / "mi300x_vcopy"
    folder.mkdir(parents=True)
    shutil.copyfile(real / "sysinfo.csv", folder / "sysinfo.csv")
    noise = pl.Series(np.random.default_rng(0).uniform(0.8, 1.0, dispatches))
    number = pl.int_range(dispatches)
    for path in (real / "pmc_perf.csv", *real.glob("SQ*.csv")):
        table = pl.read_csv(path)
        table[np.arange(dispatches) % table.height].with_columns(
            (pl.col(pl.Float64) * noise).round(),
            pl.col("Start_Timestamp", "End_Timestamp") + number * 100_000,
            Dispatch_ID=number,
        ).write_csv(folder / path.name)


def check(output: str, table: Path) -> None:
    cells = pl.read_csv(io.StringIO(output), schema_overrides={"metric_id": pl.String})
    ours = cells.filter(metric_id="18.3.127", column="Median")["value"].item()
    theirs = pl.read_csv(table, columns=["TCC_REQ[127]"]).median().item()
    if cells.height != 6445 or not math.isclose(ours, theirs):
        raise AssertionError(f"{cells.height} cells, with a median of {ours} and not {theirs}")


def run(scale: float, folder: Path) -> Iterator[Row]:
    dispatches, workload = max(3, round(DISPATCHES * scale)), folder / "workload"
    make_workload(workload, dispatches)
    options = "--folder", COMPUTE / "analysis_configs", "--format", "csv"
    ours, released, theirs = quickest(
        [
            lambda: command("panels", workload, *options),
            lambda: release_command("panels", workload, *options),
            lambda: python(READ_TABLE, workload / "pmc_perf.csv"),
        ],
        6,
    )
    check(ours.output, workload / "pmc_perf.csv")
    work = f"All panels of a workload of {dispatches:,} dispatches"
    yield at_most(work, ours.seconds, "polars reads its pmc_perf.csv", theirs.seconds, 1.7, 1.2)
    yield Row("The same", seconds(ours.seconds), f"{seconds(released.seconds)}, the release")
