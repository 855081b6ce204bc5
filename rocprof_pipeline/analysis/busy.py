"""When each GPU of one capture worked, when it stood idle, and which rank held the others up."""

import re

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.answers import (
    DURATION,
    PASS_ID,
    TOTAL_BYTES,
    TOTAL_NS,
    Summarised,
    each_capture,
    has_times,
    intervals,
    percent,
    timed,
)
from rocprof_pipeline.analysis.wording import counted, time_text
from rocprof_pipeline.query.selection import Selection

# Looked for at the start of a word in a kernel's own name, and not in its arguments. Beside RCCL
# and MSCCL, vLLM, SGLang, AITER and PyTorch have kernels that work across GPUs.
_COLLECTIVES = re.compile(
    r"^(?:(?:[^<(]|\(anonymous namespace\))*[^A-Za-z<(])?"
    r"(?:nccl|rccl|msccl|cross_device_reduce|(?i:all_?reduce|all_?gather|reduce_?scatter|all_?to_?all))"
)
# Inductor names a kernel after the operations near it, and none of its kernels communicates.
_OF_INDUCTOR = re.compile(r"triton_[a-z]{3}_fused")
# The kernels of one collective end closer together than this, on one clock.
END_SKEW_NS = 100_000
# HIP carries out many copies with kernels of its own.
_COPIES = r"^(?:__amd_rocclr_copy|MEMORY_COPY_)"
# Collectives take a little longer on one rank than on another even when all arrive together.
LEAST_WAITING = 0.05
LEAST_EXCESS_PERCENT = 3
MERGED = "These times may be merged from several runs, and then the gaps are not real."

_START, _END = pl.col("start_ns"), pl.col("end_ns")
_IS_COLLECTIVE, _IS_COPY = pl.col("collective"), pl.col("copy")
_IS_COMPUTE = ~(_IS_COLLECTIVE | _IS_COPY)
_GPU = ["host", "agent_id", "gpu_index"]


def is_collective(kernel_name: str) -> bool:
    return bool(_COLLECTIVES.match(kernel_name)) and not _OF_INDUCTOR.match(kernel_name)


def with_work(dispatches: pl.LazyFrame) -> pl.LazyFrame:
    """Adds whether each is a `collective` or a `copy`. Whatever is neither is compute."""

    def search(names: pl.Series) -> pl.Series:
        # Launches are many and names long, so each name is searched once.
        distinct = names.unique()
        likely = distinct.filter(distinct.str.contains(_COLLECTIVES.pattern))
        found = pl.Series([*filter(is_collective, likely)], dtype=pl.String)
        return names.is_in(found.implode()).fill_null(False)

    name = pl.col("kernel_name")
    return dispatches.with_columns(
        collective=name.map_batches(search, pl.Boolean, is_elementwise=True),
        copy=name.str.contains(_COPIES).fill_null(False),
    )


def leads() -> pl.Expr:
    """Whether a collective's kernel ended before the first that every rank's trace has.

    Traces that are started by a signal do not begin with the same collective.
    """
    ends = pl.struct("process_key", "agent_id", "host", "end_ns")
    return ends.map_batches(lambda its: _leads(its.struct.unnest()), pl.Boolean)


def _leads(kernels: pl.DataFrame) -> pl.Series:
    found = np.zeros(kernels.height, np.bool_)
    timed = kernels.with_row_index().drop_nulls("end_ns").sort("end_ns")
    ranks = timed.partition_by("process_key", "agent_id")
    if len(ranks) < 2 or timed.height == len(ranks) or kernels["host"].n_unique() > 1:
        return pl.Series(found)
    ends = [its["end_ns"].to_numpy() for its in ranks]
    latest = max(ends, key=lambda own: own[0])
    spacing = np.median(np.diff(max(ends, key=len)))
    slack = min(END_SKEW_NS, int(spacing) // 8)
    firsts = [own.searchsorted(latest - slack) for own in ends]
    lasts = [own.searchsorted(latest + slack, "right") for own in ends]
    is_shared = np.less(firsts, lasts).all(axis=0)
    # Where the clocks differ, a few end together by chance.
    if 2 * is_shared.sum() > (latest <= min(own[-1] for own in ends) + slack).sum():
        for own, first in zip(ranks, firsts, strict=True):
            found[own["index"][: int(first[is_shared.argmax()])]] = True
    return pl.Series(found)


def turn_of(is_early: pl.Expr) -> pl.Expr:
    """The number of each kernel in a series. Of the early ones, each rank has the last few."""
    return pl.int_range(pl.len()) - is_early.sum().cast(pl.Int64)


def busy_time(selection: Selection) -> pl.LazyFrame:
    return each_capture(selection, "busy_time", _busy_time, busy_ns=["dispatches"])


def rank_stats(selection: Selection) -> pl.LazyFrame:
    return each_capture(selection, "rank_stats", _rank_stats, kernel_ns=["dispatches"])


def _busy_time(capture: Selection) -> pl.LazyFrame:
    """A row a GPU. Two kinds of work overlap by as much as their sum exceeds their union."""
    work = _work(capture.table("dispatches"), capture.table("memory_copies"))
    is_kernel, passes = pl.col("kernel"), pl.col("pass_id")
    busy, span, compute = pl.col("busy_ns"), pl.col("span_ns"), pl.col("compute_ns")
    figures = {
        "agent_id": pl.col("agent_id").first(),
        "kernels": is_kernel.sum().cast(pl.Int64),
        "kernel_ns": DURATION.filter(is_kernel).sum(),
        "busy_ns": _union_ns(is_kernel),
        "span_ns": _END.filter(is_kernel).max() - _START.filter(is_kernel).min(),
        "compute_ns": _union_ns(_IS_COMPUTE),
        "collective_ns": _union_ns(_IS_COLLECTIVE),
        "copy_ns": _union_ns(_IS_COPY),
        "compute_or_collective": _union_ns(~_IS_COPY),
        # Copies that another pass recorded tell nothing of what ran beside these kernels.
        "compute_or_copy": pl.when(passes.min() == passes.max()).then(_union_ns(~_IS_COLLECTIVE)),
        "timing_pass": passes.filter(is_kernel).min(),
    }
    # GPUs are few and their intervals many, and sorts are several times slower inside `agg`.
    return (
        work.group_by("agent_id")
        .map_groups(lambda gpu: gpu.select(**figures), work.select(**figures).collect_schema())
        .filter(pl.col("kernels") > 0)
        .join(capture.table("agents").select(_GPU), on="agent_id", how="left")
        .select(
            *(*_GPU, "kernels", "kernel_ns", "busy_ns", "span_ns"),
            idle_ns=span - busy,
            busy_percent=percent(busy, span),
            compute_ns=compute,
            collective_ns="collective_ns",
            collective_overlap_ns=compute
            + pl.col("collective_ns")
            - pl.col("compute_or_collective"),
            copy_ns="copy_ns",
            copy_overlap_ns=compute + pl.col("copy_ns") - pl.col("compute_or_copy"),
            timing_pass="timing_pass",
        )
        .sort(_GPU)
    )


def _rank_stats(capture: Selection) -> pl.LazyFrame:
    whole, kept = capture.unfiltered(), capture.table("dispatches")
    copies = _of_timed_processes(capture.table("memory_copies"), whole.table("processes"))
    is_known = DURATION.is_not_null()
    compute, typical = pl.col("compute_ns"), pl.col("compute_ns").median()
    kernels = with_work(timed(kept))
    ranks = kernels.group_by("process_key").agg(
        pl.col("host", "pid", "rank").first(),
        kernels=pl.len().cast(pl.Int64),
        kernel_ns=TOTAL_NS,
        compute_ns=pl.when(is_known.any()).then(_union_ns(is_known & _IS_COMPUTE)),
        collective_ns=pl.when(is_known.any()).then(_union_ns(is_known & _IS_COLLECTIVE)),
        span_ns=_END.filter(is_known).max() - _START.filter(is_known).min(),
        timing_pass=PASS_ID,
    )
    copy_kernels = kernels.filter(_IS_COPY).select("process_key", DURATION)
    copied = (
        pl.concat(
            [timed(copies).select("process_key", DURATION, "bytes"), copy_kernels], how="diagonal"
        )
        .group_by("process_key")
        .agg(copies=pl.len().cast(pl.Int64), copy_ns=TOTAL_NS, copy_bytes=TOTAL_BYTES)
    )
    awaited = pl.col("awaited")
    computes_longest = (compute == compute.max()) & (compute > typical)
    return (
        ranks.join(copied, on="process_key", how="left")
        .join(_waiting(kept, whole.table("dispatches")), on="process_key", how="left")
        .select(
            pl.exclude("process_key", "timing_pass", "awaited"),
            percent(compute - typical, typical).alias("excess_percent"),
            pl.when(awaited.count() > 0)
            .then(awaited.fill_null(False))
            .otherwise(computes_longest)
            .alias("straggler"),
            "timing_pass",
            "process_key",
        )
        .with_columns(pl.col("copies").fill_null(0))
        .sort("rank", "host", "pid", "process_key", nulls_last=True)
    )


def _of_timed_processes(events: pl.LazyFrame, processes: pl.LazyFrame) -> pl.LazyFrame:
    """Gives the records of another pass to the same rank of the timing pass."""
    seat = ["rank", "turn"]
    seats = processes.with_columns(turn=pl.int_range(pl.len()).over("pass_id", "rank"))
    same = timed(seats).select(*seat, same="process_key")
    same = seats.join(same, on=seat, nulls_equal=True).select("process_key", "same")
    return events.join(same, on="process_key").with_columns(process_key="same")


def _waiting(kept: pl.LazyFrame, dispatches: pl.LazyFrame) -> pl.LazyFrame:
    """How long each process waited in collectives, and whether it is the one that was `awaited`.

    A rank that comes early waits inside the kernel, so in the n-th launch of a collective the
    shortest duration is that of the last to come, and the rest is waiting. That needs no common
    clock. Launches are numbered before a filter takes any, which could put the ranks out of step.
    """
    launch, process = ["kernel_name", "turn"], pl.col("process_key")
    matched = (
        with_work(timed(dispatches))
        .filter(_IS_COLLECTIVE)
        .select("dispatch_key", process, "agent_id", "kernel_name", DURATION, leads=leads())
        .with_columns(turn=turn_of(pl.col("leads")).over(process, "agent_id", "kernel_name"))
        .join(kept.select("dispatch_key", kept=True), on="dispatch_key", how="left")
        .group_by(process, *launch)
        .agg(DURATION.min(), pl.col("dispatch_key").min(), pl.col("kept").any())
        .drop_nulls("duration_ns")
        .filter(pl.len().over(launch) == process.n_unique(), process.n_unique() > 1)
        .filter(pl.col("kept").any().over(launch))
        .with_columns(wait=DURATION - DURATION.min().over(launch))
    )
    # Ranks start up at their own pace, and one long wait for that would outweigh all the steps.
    waits = pl.col("wait").sort_by("dispatch_key")
    later = pl.col("later_most").max()
    first = pl.min_horizontal("first", pl.when(pl.col("matched") > 2).then(later))
    steady = pl.col("waited_ns") - pl.col("first") + first
    spared = steady.sort().slice(1).median() - steady
    return (
        matched.group_by(process)
        .agg(
            waited_ns=waits.sum(),
            first=waits.first(),
            later_most=waits.slice(1).max(),
            matched=pl.len(),
            work=(DURATION - pl.col("wait")).sum(),
        )
        .select(
            process,
            "waited_ns",
            awaited=(steady == steady.min())
            & (spared > steady)
            & (spared > LEAST_WAITING * pl.col("work")),
        )
    )


def _work(dispatches: pl.LazyFrame, copies: pl.LazyFrame) -> pl.LazyFrame:
    """Kernels and copies together. A copy is listed under the agents at both of its ends."""
    shared = ["pass_id", "start_ns", "end_ns", "duration_ns"]
    kernels = with_work(intervals(dispatches))
    ends = (
        intervals(copies).select(*shared, agent_id=end, copy=True, collective=False, kernel=False)
        for end in ("source_agent_id", "destination_agent_id")
    )
    return pl.concat(
        [kernels.select(*shared, "agent_id", "copy", "collective", kernel=True), *ends]
    )


def _union_ns(chosen: pl.Expr) -> pl.Expr:
    """The time that the chosen intervals cover.

    Sorting starts and ends apart pairs them anew, but leaves the number open at each moment as it
    was, and then no interval reaches past the next.
    """
    starts, ends = _START.filter(chosen).sort(), _END.filter(chosen).sort()
    return (ends - pl.max_horizontal(starts, ends.shift())).sum()


def _gpus_shown(capture: Selection) -> pl.LazyFrame | None:
    if not has_times(capture, "dispatches"):
        return None
    gpus = timed(capture.table("dispatches")).group_by("agent_id")
    ranks = gpus.agg(pl.when(pl.min("rank") == pl.max("rank")).then(pl.min("rank")))
    return (
        busy_time(capture)
        .join(ranks, "agent_id", "left", maintain_order="left")
        .select(
            *("rank", "host", pl.col("gpu_index").alias("GPU")),
            *("kernels", "busy_ns", "span_ns", "busy_percent"),
            pl.col("collective_ns", "copy_ns", "copy_overlap_ns").replace(0, None),
        )
    )


def absent_ranks(capture: Selection) -> int:
    """How many of the largest group that a collective states are not in the capture."""
    sizes = capture.table("collective_kernels").select(pl.max("group_size")).collect()
    return max(0, (sizes.item() or 0) - capture.scope.capture.description.processes)


def awaited_rank(capture: Selection) -> str | None:
    """Who holds the job up, if collectives show that."""
    if timed(capture.table("processes")).select(pl.len()).collect().item() < 2:
        return None
    ranks = rank_stats(capture).drop_nulls(["rank", "waited_ns"]).collect()
    if (last := ranks.filter("straggler")).height != 1:
        return None
    row, waited = last.row(0, named=True), ranks.select(pl.max("waited_ns")).item()
    if waited < LEAST_WAITING * row["span_ns"]:
        return None
    if absent := absent_ranks(capture):
        return (
            f"Rank {row['rank']} is the last of the traced ranks: they wait up to "
            f"{time_text(waited)} for it, or for the {counted(absent, 'rank')} with no trace here."
        )
    said = f"Rank {row['rank']} holds the job up: others wait up to {time_text(waited)} for it."
    if (excess := row["excess_percent"]) is None:
        return said
    if excess >= LEAST_EXCESS_PERCENT:
        return f"{said} It computes {excess:.0f}% longer than the median rank."
    return f"{said} It computes no longer than they do, so look at its host."


def _ranks_shown(capture: Selection) -> pl.LazyFrame | None:
    processes = timed(capture.table("processes")).select(pl.len()).collect().item()
    if processes < 2 or not has_times(capture, "dispatches"):
        return None
    ranks = rank_stats(capture).select(
        *("rank", "host", "pid", "kernels", "compute_ns", "collective_ns"),
        *("waited_ns", "excess_percent", "straggler"),
    )
    return ranks.sort(
        "straggler", "compute_ns", descending=True, nulls_last=True, maintain_order=True
    )


SUMMARY = (
    Summarised("GPUs", _gpus_shown, lambda its: [MERGED] * its.scope.capture.description.merged),
    Summarised("Ranks", _ranks_shown),
)
