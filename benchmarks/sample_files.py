"""Ten metrics from rocpd and JSON beside pandas, and memory as those files grow tenfold."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Row, command, faster, metric_flags, python
from benchmarks.large_captures import write_json, write_rocpd
from benchmarks.memory import memory_rows

_FROM_ROCPD = """
import sqlite3, sys
import pandas as pd

query = "SELECT dispatch_id, counter_name, value FROM counters_collection"
rows = pd.read_sql(query, sqlite3.connect(sys.argv[1]))
sums = rows.pivot(index="dispatch_id", columns="counter_name", values="value")
sums.to_feather(sys.argv[2])
"""

_FROM_JSON = """
import json, sys
import pandas as pd

with open(sys.argv[1]) as file:
    process = json.load(file)["rocprofiler-sdk-tool"][0]
rows = [
    (dispatch_id, sample["counter_id"]["handle"], sample["value"])
    for record in process["callback_records"]["counter_collection"]
    for dispatch_id in [record["dispatch_data"]["dispatch_info"]["dispatch_id"]]
    for sample in record["records"]
]
samples = pd.DataFrame(rows, columns=["dispatch_id", "handle", "value"])
sums = samples.groupby(["dispatch_id", "handle"])["value"].sum().unstack()
names = {counter["id"]["handle"]: counter["name"] for counter in process["counters"]}
sums.rename(columns=names).to_feather(sys.argv[2])
"""

_FORMS = (
    ("rocpd", write_rocpd, "pandas on the `counters_collection` view", _FROM_ROCPD, 10),
    ("JSON", write_json, "`json.load` and a pandas group-by", _FROM_JSON, 8),
)


def run(scale: float, folder: Path) -> Iterable[Row]:
    dispatches, answers = round(8000 * scale), folder / "pandas.arrow"
    for form, write, baseline, program, must in _FORMS:
        path = write(folder / "timed", dispatches)
        ours = command("metrics", path, *metric_flags(), "--format", "csv", repeats=4)
        theirs = python(program, path, answers)
        _check(pl.read_csv(ours.output.encode()), pl.read_ipc(answers))
        shutil.rmtree(path.parent)
        work = f"Ten metrics from {form}, {dispatches:,} dispatches"
        yield faster(work, ours.seconds, baseline, theirs.seconds, must, 25)
        yield from memory_rows(form, write, round(3000 * scale), folder)


def _check(metrics: pl.DataFrame, sums: pl.DataFrame) -> None:
    """The baselines stop at each counter's sum, from which three of the metrics follow."""
    c = pl.col
    others = c.TCC_EA0_RDREQ - c.TCC_BUBBLE - c.TCC_EA0_RDREQ_32B
    expected = sums.select(
        FETCH_SIZE=(c.TCC_BUBBLE * 128 + others * 64 + c.TCC_EA0_RDREQ_32B * 32) / 1024,
        VALUUtilization=100 * c.SQ_THREAD_CYCLES_VALU / c.SQ_ACTIVE_INST_VALU / 64,
        TA_BUSY_avr=c.TA_TA_BUSY / 352,
    )
    by_zero = np.where(np.isfinite(expected), expected, np.nan)  # It is null.
    np.testing.assert_allclose(metrics.select(expected.columns), by_zero, rtol=1e-9)
