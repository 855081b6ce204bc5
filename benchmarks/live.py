"""Live capture through the stand-in SDK, whose GPU and readings are simulated."""

from collections.abc import Iterable
from pathlib import Path
from statistics import median

from benchmarks.harness import COMMAND, Finished, Row, process, python
from rocprof_pipeline.capture.request import REQUEST_VARIABLE
from tests.capture.standin import generate
from tests.capture.standin.rocm import Rocm, build_rocm, build_tool

DISPATCHES = 100_000
TARGET_PER_SECOND = 20e6
STREAMS = 5
# What the last sample of each dispatch reads. One large value makes all of them take 8 bytes.
READINGS = {"all below 2^32": 2, "one a dispatch above 2^32": 2**33}
# A full pass of SQ, GRBM and TCC on the simulated MI300X.
COUNTERS = (
    *generate.ALIKE["SQ_WAVES"],
    *("GRBM_COUNT", "GRBM_GUI_ACTIVE"),
    *generate.ALIKE["TCC_HIT"],
)
SAMPLES_PER_DISPATCH = 8 * 32 + 2 * 8 + 4 * 128

# One thread launches, while the main one turns each batch's samples into Arrow, a row a sample.
STREAM = """
import ctypes, sys, threading, time
import polars as pl, rocprof_pipeline as rp

rp.arm(counters=True)
step = ctypes.CDLL(sys.argv[1]).standin_step
step(b"init"), step(b"load"), step(b"reading " + sys.argv[3].encode())
# The first block gives the right sum, and the second is large enough to load numba.
for dispatches in (1, 2000, int(sys.argv[2])):
    launching = threading.Thread(target=step, args=[b"launch 1 1 64 %d" % dispatches])
    count = total = 0
    with rp.capture(sys.argv[4:]) as run:
        start, going = time.perf_counter(), True
        launching.start()
        while going:
            launching.join(0.01)
            if not (going := launching.is_alive()):
                step(b"sync")
            for batch in run.batches():
                for frame in batch.samples.drop("capture_id").collect_batches():
                    table = frame.to_arrow(compat_level=pl.CompatLevel.newest())
                    count, total = count + table.num_rows, total + table["value"].to_numpy().sum()
        print(time.perf_counter() - start, count, total)
"""


def run(scale: float, folder: Path) -> Iterable[Row]:
    rocm = build_rocm(folder, "1.3.2", build_tool(folder, "-O2"), "-O2")
    dispatches = max(4, round(DISPATCHES * scale))
    for label, reading in READINGS.items():
        yield from _streams(rocm, dispatches, reading, label)
    recorded = [_record(rocm, count) for count in (dispatches, dispatches // 4)]
    yield _flat("Live: peak memory of `record` into Parquet", *recorded)
    yield from _added(rocm, dispatches, "launch", "launched ahead")
    yield from _added(rocm, dispatches // 4, "await", "waited for")


def _added(rocm: Rocm, dispatches: int, step: str, manner: str) -> Iterable[Row]:
    command = rocm.command(f"{step} 1 1 64 {dispatches}", "sync")
    bare = _seconds(rocm, command)
    for work, group in {"traced": "", "with 784 samples": f"group * {' '.join(COUNTERS)}"}.items():
        request = f"folder {rocm.root}\nrotate_every 1\npatience_ns 1000000000\n{group}\n"
        variables = {"ROCP_TOOL_LIBRARIES": str(rocm.tool), REQUEST_VARIABLE: request}
        added = _seconds(rocm, command, **variables) - bare
        yield Row(
            f"Live: time added to a simulated dispatch, {manner}, {work}",
            f"{added / dispatches * 1e6:.1f} µs",
            f"{bare / dispatches * 1e6:.1f} µs for the stand-in SDK with no tool",
        )


def _streams(rocm: Rocm, dispatches: int, reading: int, label: str) -> Iterable[Row]:
    _, quarter = _stream(rocm, dispatches // 4, reading)
    rates, runs = zip(*(_stream(rocm, dispatches, reading) for _ in range(STREAMS)), strict=True)
    yield Row(
        f"Live: {dispatches * SAMPLES_PER_DISPATCH:,} simulated samples, {label}, to Arrow",
        f"{median(rates) / 1e6:.1f} million a second, none lost",
        f"{min(rates) / 1e6:.1f} to {max(rates) / 1e6:.1f} in {STREAMS} streams",
        target="20 million a second",
        met=median(rates) >= TARGET_PER_SECOND,
    )
    largest = max(runs, key=lambda run: run.peak_mib)
    yield _flat("Live: peak memory of those streams", largest, quarter)


def _stream(rocm: Rocm, dispatches: int, reading: int) -> tuple[float, Finished]:
    finished = python(STREAM, rocm.sdk, dispatches, reading, *COUNTERS, **rocm.variables)
    one, _, every = ([*map(float, line.split())] for line in finished.output.splitlines())
    seconds, count, total = every
    if (count, total) != (dispatches * SAMPLES_PER_DISPATCH, dispatches * one[2]):
        raise AssertionError(f"{count:,.0f} samples arrived, with a sum of {total}")
    return count / seconds, finished


def _record(rocm: Rocm, dispatches: int) -> Finished:
    options = ["--pmc", ",".join(COUNTERS), "-o", rocm.root / "lake"]
    command = rocm.command(f"launch 1 1 64 {dispatches}")
    return process([COMMAND, "record", *options, "--", *command], **rocm.variables)


def _seconds(rocm: Rocm, command: list[str], **variables: str) -> float:
    seconds = process(command, 3, **variables).seconds
    for spool in rocm.root.glob("*.spool"):
        spool.unlink()
    return seconds


def _flat(work: str, whole: Finished, quarter: Finished) -> Row:
    ratio = whole.peak_mib / quarter.peak_mib
    figures = f"{whole.peak_mib:.0f} MiB", f"{quarter.peak_mib:.0f} MiB for a quarter of the run"
    return Row(work, *figures, f"{ratio:.2f}x", "flat: at most 1.25x", ratio <= 1.25)
