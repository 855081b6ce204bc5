"""PC samples by source line beside a bare read, and wave files beside `json.load`."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

import rocprof_pipeline as rp
from benchmarks.harness import SHARED, Finished, Row, at_most, command, faster, python, quickest

_SAMPLED = SHARED / "inside/pc-sampling/viewer-7.1.1-by-instruction"
_TRACED = SHARED / "inside/thread-trace/gfx950-preview-gemm/ui_output_agent_34975_dispatch_20"
_SAMPLES_A_DISPATCH, _AT_ONCE = 2_000, 500_000
_PREFIX = "ROCPROFILER_PC_SAMPLING_INSTRUCTION_"

_BARE = (
    "import sys, polars as pl; pl.read_csv(sys.argv[1], schema_overrides={'Exec_Mask': pl.UInt64})"
)
_LOAD = """
import json, pathlib, sys
files = pathlib.Path(sys.argv[1]).glob("*_wv*.json")
print(sum(len(json.load(file.open())["wave"]["instructions"]) for file in files))
"""
_WAVES = """
import sys, rocprof_pipeline as rp
profile = rp.scan(sys.argv[1])
profile.instructions().drop("capture_id").collect()
print(profile.waves.select("hits").collect()["hits"].sum())
"""


def write_samples(path: Path, count: int) -> dict[str, int]:
    """Stochastic samples drawn from those of a real kernel. Returns how many each line has."""
    real, random = rp.scan(_SAMPLED).pc_samples.collect(), np.random.default_rng(0)
    drawn = np.zeros(real.height, np.int64)
    with path.open("wb") as file:
        for first in range(0, count, _AT_ONCE):
            numbers = np.arange(first, min(first + _AT_ONCE, count))
            chosen = random.integers(real.height, size=len(numbers))
            drawn += np.bincount(chosen, minlength=real.height)
            kind = pl.when("issued").then(pl.lit("VALU")).otherwise(pl.lit("NO_INST"))
            real[chosen].select(
                Sample_Timestamp=390705261841337 + 40 * numbers,
                Exec_Mask=pl.lit(2**64 - 1, pl.UInt64),
                Dispatch_Id=1 + numbers // _SAMPLES_A_DISPATCH,
                Instruction="instruction",
                Instruction_Comment=pl.col("source").fill_null(""),
                Correlation_Id=1 + numbers // _SAMPLES_A_DISPATCH,
                Wave_Issued_Instruction=pl.col("issued").cast(pl.Int64),
                Instruction_Type=f"{_PREFIX}TYPE_" + kind,
                Stall_Reason=f"{_PREFIX}NOT_ISSUED_REASON_"
                + pl.col("stall_reason").fill_null("OTHER_WAIT"),
                Wave_Count=random.integers(1, 33, len(numbers)),
            ).write_csv(file, include_header=not first, quote_style="non_numeric")
    return dict(real.with_columns(n=drawn).group_by("source").agg(pl.sum("n")).rows())


def write_trace(folder: Path, size: int) -> None:
    """The waves of a real trace, again and again in its slots."""
    folder.mkdir()
    waves = sorted(_TRACED.glob("*_wv*.json"))
    turns = max(1, round(size / sum(wave.stat().st_size for wave in waves)))
    for turn in range(turns):
        for slot, wave in enumerate(waves):
            shutil.copyfile(wave, folder / f"se0_sm0_sl{slot}_wv{turn}.json")
    code = json.loads((_TRACED / "code.json").read_text())
    code["code"] = [[*row[:6], row[6] * turns, row[7] * turns] for row in code["code"]]
    (folder / "code.json").write_text(json.dumps(code))


def _memory(run: Finished) -> Row:
    peak = f"{run.peak_mib:,.0f} MiB"
    return Row("The same: peak memory", peak, target="under 1 GiB", met=run.peak_mib < 1024)


def run(scale: float, folder: Path) -> Iterable[Row]:
    path, count = folder / "out_pc_sampling_stochastic.csv", round(10_000_000 * scale)
    expected = write_samples(path, count)
    ours, theirs = quickest(
        [
            lambda: command("hotspots", path, "--by", "line", "--format", "csv"),
            lambda: python(_BARE, path),
        ],
        3,
    )
    assert dict(pl.read_csv(ours.output.encode())["source", "cost"].rows()) == expected
    path.unlink()
    work = f"{count:,} PC samples from CSV, by source line"
    yield at_most(work, ours.seconds, "polars `read_csv`", theirs.seconds, 2)
    yield _memory(ours)

    write_trace(trace := folder / _TRACED.name, round(1e9 * scale))
    python(_WAVES, _TRACED)  # Compiles the parser.
    ours, theirs = quickest([lambda: python(_WAVES, trace), lambda: python(_LOAD, trace)], 2)
    assert ours.output == theirs.output
    work = f"`instructions()` with blame and `waves`, from {scale:g} GB of wave files"
    yield faster(work, ours.seconds, "`json.load` of each", theirs.seconds, 3, 6)
    yield _memory(ours)
