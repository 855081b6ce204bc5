"""Why a GPU stood idle between two kernels, and what the host was doing then."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.answers import (
    DURATION,
    Summarised,
    each_capture,
    has_times,
    intervals,
    percent,
    timed,
)
from rocprof_pipeline.analysis.busy import with_work
from rocprof_pipeline.analysis.gpu_work import copies_and_fills
from rocprof_pipeline.analysis.stretches import Cover, around_gaps, in_order, times_of
from rocprof_pipeline.assembly.keys import rows_of
from rocprof_pipeline.assembly.ranges import NO_RANGE
from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.query.attribution import attributed
from rocprof_pipeline.query.lazy import Request, lazy_frame
from rocprof_pipeline.query.range_paths import correlated
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.frames import frame_schema

# Calls that return only when the GPU has caught up.
_WAITS = (
    r"Synchronize|^(?:hip|cuda)(?:Free|HostFree|Memcpy(?:WithStream|[DH]to[DH]|2D|3D)?)$|_wait_"
)
_COMMUNICATES = r"^(?:c10d|_c10d_functional)::|^record_param_comms$|^(?:nccl|gloo):"
_NOT_OF_HOST = ["filtered out", "queued", "inside graph"]
_EXPLAINED = pl.Schema(dict.fromkeys(("cause", "operator", "module", "step"), pl.String()))
_GPU = {name: frame_schema("agents")[name] for name in ("host", "agent_id", "gpu_index")}
_TIMES = dict.fromkeys(("start_ns", "end_ns", "duration_ns"), pl.Int64())
_KERNELS = dict.fromkeys(("previous_kernel", "next_kernel"), pl.String())
_KEYS = dict.fromkeys(("previous_key", "next_key"), pl.Int64())
_LINK = ["process_key", "correlation_id"]
_START, _END = pl.col("start_ns"), pl.col("end_ns")


def idle_gaps(selection: Selection) -> pl.LazyFrame:
    return each_capture(selection, "idle_gaps", _of_capture, duration_ns=["dispatches"])


def _of_capture(capture: Selection) -> pl.LazyFrame:
    """The longest first. They are explained in the order of time, in which look-ups are quick."""

    def produce(request: Request) -> Iterator[pl.DataFrame]:
        gaps = _between_kernels(capture)
        if not _EXPLAINED.keys().isdisjoint(request.columns):
            gaps = gaps.hstack(_explained(capture, gaps))
        order = np.argsort(-gaps["duration_ns"].to_numpy(), kind="stable")
        yield gaps.select(request.columns)[order]

    return lazy_frame({**_GPU, **_TIMES, **_EXPLAINED, **_KERNELS}, produce)


def _between_kernels(capture: Selection) -> pl.DataFrame:
    """A row for each stretch between kernels in which a GPU ran none."""
    kernels = intervals(capture.table("dispatches")).drop_nulls("agent_id")
    kernels = kernels.select("agent_id", _START, _END, kernel="kernel_name", key="dispatch_key")
    agents = capture.table("agents").select(*_GPU).collect()

    def between(own: pl.DataFrame) -> pl.DataFrame:
        own = in_order(own.rechunk())
        before, after = (own[rows] for rows in around_gaps(*times_of(own)))
        gpu = own.select("agent_id").head(1).join(agents, "agent_id", "left")
        return after.select(
            *(pl.lit(gpu[name].item(), kind).alias(name) for name, kind in _GPU.items()),
            start_ns=before["end_ns"],
            end_ns=_START,
            duration_ns=_START - before["end_ns"],
            previous_kernel=before["kernel"],
            next_kernel="kernel",
            previous_key=before["key"],
            next_key="key",
        )

    gpus = sorted(kernels.collect().partition_by("agent_id"), key=lambda own: own["agent_id"][0])
    empty = pl.DataFrame(schema=_GPU | _TIMES | _KERNELS | _KEYS)
    return pl.concat([empty, *map(between, gpus)], rechunk=True)


def _explained(capture: Selection, gaps: pl.DataFrame) -> pl.DataFrame:
    """The host is late for the part of a gap that passes before it has launched the next kernel."""
    if gaps.is_empty():
        return pl.DataFrame(schema=_EXPLAINED)
    whole, source = capture.unfiltered(), capture.scope.capture
    kernels = with_work(whole.table("dispatches")).select("dispatch_key", *_LINK, "collective")
    jobs: list[Callable[[], Any]] = [
        partial(attributed, source, "dispatches"),
        kernels.collect,
        partial(source.read, "api_calls", [*_LINK, "function", "thread_id", "start_ns", "end_ns"]),
        partial(_copied_ns, whole, gaps),
    ]
    where, listed, calls, copied_ns = read_ahead(lambda job: job(), jobs)
    keys = listed["dispatch_key"].to_numpy()
    before, after = (rows_of(keys, gaps[key].to_numpy()) for key in _KEYS)
    rows = correlated(listed[after], calls)
    launches = calls.select("function", "thread_id", launch_ns=_START, launched_ns=_END)
    launches = pl.DataFrame([column.gather(rows) for column in launches])
    model, steps = where.model, (where.steps[before], where.steps[after])
    facts = gaps.select("agent_id", _START, _END, DURATION).hstack(launches)
    facts = facts.with_columns(
        process_key=listed["process_key"][after],
        of_one_call=pl.Series(
            listed[_LINK][before].to_struct() == listed[_LINK][after].to_struct()
        ),
        to_collective=listed["collective"][after],
        from_collective=listed["collective"][before],
        in_new_step=(steps[0] != steps[1]) & (np.maximum(*steps) != NO_RANGE),
        copied_ns=copied_ns,
        hidden_ns=hidden_ns(capture, gaps),
    )
    facts = facts.hstack(_last_wait(facts, calls))
    launch = pl.col("launch_ns")
    late_ns = pl.min_horizontal(_END, "launched_ns") - _START
    is_late = launch.is_not_null() & (2 * late_ns >= DURATION)
    has_waited = pl.col("waited_until") > _START

    def operator_at(moment: pl.Expr, thread: str = "thread_id") -> np.ndarray:
        moments = facts.select("process_key", thread_id=thread, at=moment)
        return model.operators.innermost(moments)

    middle = _START + late_ns.clip(0).fill_null(0) // 2
    middle = pl.when(is_late).then(middle).otherwise(_START + DURATION // 2)
    running = operator_at(middle)
    for others in (
        operator_at(pl.when(is_late).then(launch)),
        operator_at(pl.when(has_waited).then("wait_ns"), "wait_thread"),
    ):
        running = np.where(running == NO_RANGE, others, running)
    is_replay = pl.col("function").str.contains("GraphLaunch", literal=True)
    causes = {
        "filtered out": pl.col("hidden_ns") > 0,
        "copy": 2 * pl.col("copied_ns") >= DURATION,
        "inside graph": is_replay & pl.col("of_one_call"),
        "between steps": is_late & pl.col("in_new_step"),
        "synchronization": is_late & has_waited,
        "collective": pl.when(is_late)
        .then(pl.col("operator").str.contains(_COMMUNICATES))
        .otherwise(launch.is_not_null() & (pl.col("to_collective") | pl.col("from_collective"))),
        "host late": is_late,
        "queued": pl.col("process_key").is_in(calls["process_key"].unique().implode()),
    }
    first = pl.coalesce(pl.when(holds).then(place) for place, holds in enumerate(causes.values()))
    chosen = facts.with_columns(model.described("operator", running, running, running))
    chosen = chosen.with_columns(cause=pl.lit(pl.Series(list(causes))).gather(first))
    # It is the operator that waited which the user can do something about.
    waiting = operator_at(pl.col("wait_ns"), "wait_thread")
    is_wait = chosen["cause"].eq_missing("synchronization").to_numpy() & (waiting != NO_RANGE)
    running = np.where(is_wait, waiting, running)
    moments = facts.select("process_key", "thread_id", at=middle)
    modules = model.module_at(moments, running)
    described = (model.described(n, running, modules, steps[1]) for n in _EXPLAINED.names()[1:])
    return pl.DataFrame([chosen["cause"], *described])


def _last_wait(facts: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    """The last call of the process that waited for the GPU, and returned before the launch."""
    names = calls["function"].unique()
    waits = calls.filter(
        pl.col("function").is_in(names.filter(names.str.contains(_WAITS)).implode())
    )
    waits = waits.select(
        "process_key", wait_thread="thread_id", wait_ns=_START, waited_until=_END
    ).drop_nulls("waited_until")
    return (
        facts.select("process_key", at=pl.col("launch_ns").fill_null(0), row=pl.row_index())
        .sort("at")
        .join_asof(
            waits.sort("waited_until"),
            left_on="at",
            right_on="waited_until",
            by="process_key",
            check_sortedness=False,
        )
        .sort("row")
        .select("wait_thread", "wait_ns", "waited_until")
    )


def _copied_ns(capture: Selection, gaps: pl.DataFrame) -> np.ndarray:
    """For how much of each gap its GPU copied or filled memory."""
    return _covered_ns(copies_and_fills(capture), gaps)


def hidden_ns(capture: Selection, gaps: pl.DataFrame) -> np.ndarray:
    """For how much of each stretch its GPU ran kernels that the filters drop."""
    if not capture.filters:
        return np.zeros(gaps.height, np.int64)
    every, kept = (timed(its.table("dispatches")) for its in (capture.unfiltered(), capture))
    dropped = every.join(kept.select("dispatch_key"), "dispatch_key", "anti")
    return _covered_ns(dropped.select("agent_id", _START, _END, DURATION).collect(), gaps)


def _covered_ns(work: pl.DataFrame, gaps: pl.DataFrame) -> np.ndarray:
    found = np.zeros(gaps.height, np.int64)
    for (agent_id,), own in work.drop_nulls(["agent_id", "duration_ns"]).group_by("agent_id"):
        chosen = gaps["agent_id"].eq_missing(agent_id)
        found[chosen.to_numpy()] = Cover.of(own).during(gaps["start_ns", "end_ns"].filter(chosen))
    return found


def by_cause(capture: Selection) -> pl.LazyFrame | None:
    """The greatest first, for a capture that has operators."""
    has_operators = capture.scope.capture.read_model().operators.ranges.height
    if not (has_operators and has_times(capture.unfiltered(), "api_calls")):
        return None
    idle = pl.col("idle_ns")
    # What the host did meanwhile has no part in these.
    operator = pl.when(~pl.col("cause").is_in(_NOT_OF_HOST)).then("operator")
    return (
        idle_gaps(capture)
        .group_by("cause", operator)
        .agg(gaps=pl.len(), idle_ns=DURATION.sum(), longest_ns=DURATION.max())
        .sort(-idle, "operator")
        .group_by("cause")
        .agg(
            pl.col("gaps", "idle_ns").sum(),
            pl.col("longest_ns").max(),
            pl.col("operator").drop_nulls().first().alias("most in"),
        )
        .select(
            "cause",
            "gaps",
            idle,
            percent(idle, idle.sum()).alias("percent"),
            "longest_ns",
            "most in",
        )
        .sort(-idle, "cause")
    )


SUMMARY = (Summarised("Gaps between kernels", by_cause),)
