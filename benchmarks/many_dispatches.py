"""Peak memory of a metric by kernel over twenty million dispatches."""

import io
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from benchmarks.harness import Row, command, python

_SIMULATE = """
import sys, rocprof_pipeline as rp
rp.simulate(dispatches=int(sys.argv[2]), counters=["GPU_UTIL"]).write(sys.argv[1])
"""


def run(scale: float, folder: Path) -> Iterator[Row]:
    dispatches = round(20_000_000 * scale)
    python(_SIMULATE, folder, dispatches)
    done = command("metrics", folder, "-m", "GPU_UTIL", "--by", "kernel_name", "--format", "csv")
    assert pl.read_csv(io.StringIO(done.output)).drop_nulls().height == 5
    work = f"Peak memory of `metrics --by`, {dispatches:,} simulated dispatches in Parquet"
    figures = f"{done.peak_mib:,.0f} MiB in {done.seconds:.1f} s"
    yield Row(work, figures, target="under 1 GiB", met=done.peak_mib < 1024)
