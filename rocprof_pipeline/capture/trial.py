"""Capturing a command on trial, to see whether this machine's readings can be right."""

from collections.abc import Iterator, Sequence

import polars as pl

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.capture.checks import Check, all_checks
from rocprof_pipeline.capture.recording import record
from rocprof_pipeline.capture.request import Extras, Request, requests
from rocprof_pipeline.capture.rocm import Rocm
from rocprof_pipeline.capture.sdk_counters import SdkCounters
from rocprof_pipeline.capture.timestamps import fit_timestamps
from rocprof_pipeline.planning.requests import Job
from rocprof_pipeline.tables.errors import ProfilerError

_COUNTERS = ("SQ_WAVES", "GRBM_COUNT", "GRBM_GUI_ACTIVE")
# Another process on the GPU, or a context switch, adds waves to a few dispatches.
_LEAST_SHARE = 0.9


def examine(command: Sequence[str]) -> pl.DataFrame:
    """The checks of the machine and, if there is a command, of its capture."""
    checks = [*all_checks(Rocm.of_command(command)), *(_trial(command) if command else ())]
    rows = [(each.check, each.result, each.finding) for each in checks]
    return pl.DataFrame(rows, ["check", "result", "finding"], orient="row")


def _plan(sdk: SdkCounters) -> list[Request]:
    return requests([Job((_COUNTERS,))], sdk, Extras())


def _trial(command: Sequence[str]) -> Iterator[Check]:
    try:
        recording = record(command, _plan, (), None, lambda _: None)
    except ProfilerError as error:
        yield Check("program", "failed", f"It was not run. {error}")
        return
    finding = f"It ended with exit code {recording.exit_code}."
    yield Check("program", "failed" if recording.exit_code else "ok", finding)
    dispatches = recording.capture.read("dispatches") if recording.capture else pl.DataFrame()
    if recording.capture is None or dispatches.is_empty():
        remedy = "Give a command that launches kernels through HIP or HSA."
        yield Check("kernels", "failed", f"No kernel was captured. {remedy}")
        return
    yield Check("kernels", "ok", f"Dispatches captured: {dispatches.height:,}.")
    yield _times(recording.capture, dispatches)
    yield _waves(recording.capture, dispatches)
    grave = [d for d in recording.capture.read_diagnostics() if d.severity != "info"]
    finding = "; ".join(f"{each.message} [{each.code}]" for each in grave)
    yield Check(
        "diagnostics", "failed" if grave else "ok", finding or "There is no diagnostic to act on."
    )


def _times(capture: Capture, dispatches: pl.DataFrame) -> Check:
    lives = capture.read("processes").select("process_key", born="start_ns", died="end_ns")
    times = dispatches.join(lives, on="process_key").select("start_ns", "end_ns", "born", "died")
    known = times.drop_nulls()
    fitted = fit_timestamps(*known)
    if wrong := fitted.exchanged + fitted.moved + times.height - known.height:
        finding = f"{wrong:,} intervals are missing, reversed or outside the life of their process."
        return Check("times", "failed", finding)
    return Check("times", "ok", "Every kernel ran within the life of its process.")


def _waves(capture: Capture, dispatches: pl.DataFrame) -> Check:
    """A grid takes at least one wave for each 64 work-items, and at most what waves of 32 need."""
    counted = pl.concat(
        [pl.DataFrame(schema={"dispatch_key": pl.Int64, "waves": pl.Float64})]
        + [
            pl.DataFrame({"dispatch_key": b.dispatches, "waves": b.counter("SQ_WAVES").sum(axis=1)})
            for b in capture.read_blocks()
            if "SQ_WAVES" in b.layout.slots
        ]
    )
    x, y, z = ((pl.col(f"grid_{axis}") / pl.col(f"workgroup_{axis}")).ceil() for axis in "xyz")
    most = x * y * z * (pl.col("workgroup_size") / 32).ceil()
    fits = pl.col("waves").is_between(pl.col("grid_size") / 64, most)
    agreeing = dispatches.join(counted, on="dispatch_key").filter(fits).height
    finding = f"SQ_WAVES agrees with the grid in {agreeing:,} of {dispatches.height:,} dispatches."
    if agreeing < _LEAST_SHARE * dispatches.height:
        return Check("counters", "failed", f"{finding} Try again on an otherwise idle GPU.")
    return Check("counters", "ok", finding)
