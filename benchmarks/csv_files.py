"""Ten metrics from rocprofv3's CSV beside pandas, and memory as the file grows tenfold."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import TEN_METRICS, Row, command, faster, metric_flags, python, quickest
from benchmarks.large_captures import TEN_METRICS as ORIGINAL
from benchmarks.memory import memory_rows

_PERIOD_NS = 400_000
_DISPATCHES_AT_ONCE = 20_000

# CSV has sums only: the cycles are the mean of 8 XCCs, and MemUnitStalled, a maximum, is null.
_PANDAS = """
import sys
import pandas as pd

needed = ["Dispatch_Id", "Kernel_Name", "Start_Timestamp", "End_Timestamp"]
rows = pd.read_csv(sys.argv[1], usecols=[*needed, "Counter_Name", "Counter_Value"])
c = rows.pivot(index="Dispatch_Id", columns="Counter_Name", values="Counter_Value")
cycles = c.GRBM_GUI_ACTIVE / 8
others = c.TCC_EA0_RDREQ - c.TCC_BUBBLE - c.TCC_EA0_RDREQ_32B
metrics = {
    "GPU_UTIL": 100 * c.GRBM_GUI_ACTIVE / c.GRBM_COUNT,
    "VALUBusy": 100 * c.SQ_ACTIVE_INST_VALU / 304 / cycles,
    "SALUBusy": 100 * c.SQ_INST_CYCLES_SALU / 304 / cycles,
    "VALUUtilization": 100 * c.SQ_THREAD_CYCLES_VALU / c.SQ_ACTIVE_INST_VALU / 64,
    "MfmaUtil": 100 * c.SQ_VALU_MFMA_BUSY_CYCLES / cycles / 1216,
    "OccupancyPercent": 400 * c.SQ_WAVE_CYCLES / cycles / 304 / 32,
    "LDSBankConflict": 100 * c.SQ_LDS_BANK_CONFLICT / cycles / 304,
    "FETCH_SIZE": (c.TCC_BUBBLE * 128 + others * 64 + c.TCC_EA0_RDREQ_32B * 32) / 1024,
    "TA_BUSY_avr": c.TA_TA_BUSY / 352,
}
pd.DataFrame(metrics).to_feather(sys.argv[2])
"""


def write_csv(folder: Path, dispatches: int) -> Path:
    """The dispatches of `mi300x-ten-metrics` again and again, with new IDs, times and values."""
    folder.mkdir()
    shutil.copyfile(ORIGINAL / "csv/4200_agent_info.csv", folder / "4200_agent_info.csv")
    path = folder / "4200_counter_collection.csv"
    original = pl.read_csv(ORIGINAL / "csv" / path.name)
    usual = original.filter(Dispatch_Id=1)["Counter_Value"].to_numpy()
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for first in range(0, dispatches, _DISPATCHES_AT_ONCE):
            last = min(first + _DISPATCHES_AT_ONCE, dispatches)
            rows = np.arange(first * len(usual), last * len(usual))
            dispatch, counter = np.divmod(rows, len(usual))
            start = original["Start_Timestamp"][0] + dispatch * _PERIOD_NS
            original[rows % original.height].with_columns(
                Correlation_Id=dispatch + 1,
                Dispatch_Id=dispatch + 1,
                Counter_Value=np.rint(usual[counter] * random.uniform(0.95, 1.05, len(rows))),
                Start_Timestamp=start,
                End_Timestamp=start + _PERIOD_NS * 3 // 4 + dispatch % 1000,
            ).write_csv(
                file, include_header=not first, quote_style="non_numeric", float_precision=6
            )
    return path


def run(scale: float, folder: Path) -> Iterable[Row]:
    yield from _beside_pandas(round(200_000 * scale), folder)
    yield from memory_rows("CSV", write_csv, round(100_000 * scale), folder)


def _beside_pandas(dispatches: int, folder: Path) -> Iterable[Row]:
    path, answers = write_csv(folder / "timed", dispatches), folder / "pandas.arrow"
    ours, theirs = quickest(
        [
            lambda: command("metrics", path.parent, *metric_flags(), "--format", "csv"),
            lambda: python(_PANDAS, path, answers),
        ],
        6,
    )
    found, expected = pl.read_csv(ours.output.encode()), pl.read_ipc(answers)
    computed = [name for name in TEN_METRICS if found[name].count()]
    np.testing.assert_allclose(found[computed], expected.select(computed), rtol=1e-9)
    assert set(TEN_METRICS) - set(computed) == {"MemUnitStalled"}
    shutil.rmtree(path.parent)
    work = f"Ten metrics from CSV, {dispatches:,} dispatches"
    yield faster(work, ours.seconds, "pandas `read_csv` and pivot", theirs.seconds, 1.2, 3)
    share = ours.peak_mib / theirs.peak_mib
    peaks = f"{ours.peak_mib:,.0f} MiB", f"{theirs.peak_mib:,.0f} MiB, pandas"
    yield Row("The same: peak memory", *peaks, f"{share:.2f}x", "at most 0.5x", share <= 0.5)
