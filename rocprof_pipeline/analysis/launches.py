"""What it cost to launch each kernel of one capture."""

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.answers import DURATION, each_capture, timed
from rocprof_pipeline.query.lazy import lazy_frame
from rocprof_pipeline.query.range_paths import correlated
from rocprof_pipeline.query.selection import Selection

_CALL = ["process_key", "correlation_id"]
_QUEUE = ["process_key", "agent_id", "queue_id"]
_SHOWN = ["dispatch_key", "host", "pid", "dispatch_id", "kernel_name", "start_ns", "duration_ns"]


def launches(selection: Selection) -> pl.LazyFrame:
    def analyse(part: Selection) -> pl.LazyFrame:
        # Each dispatch's delay depends on its neighbour in the queue, which a filter may drop.
        figures = _launches(*map(part.unfiltered().table, ("dispatches", "api_calls")))
        if not part.filters:
            return figures
        return figures.join(part.table("dispatches"), "dispatch_key", "semi", maintain_order="left")

    return each_capture(selection, "launches", analyse, delay_ns=["api_calls", "dispatches"])


def _launches(dispatches: pl.LazyFrame, api_calls: pl.LazyFrame) -> pl.LazyFrame:
    """If only another pass traced calls, rows are of that pass, whose clock is the calls'."""
    columns = {*_SHOWN, *_CALL, *_QUEUE, "end_ns", "pass_id"}
    calls = api_calls.select(
        *_CALL, "function", call_ns=DURATION, call_start="start_ns", call_end="end_ns"
    )

    def figures() -> pl.DataFrame:
        kernels, called = pl.collect_all([timed(dispatches).select(columns), calls])
        callers = called["process_key"].unique()
        if len(callers) and not kernels["process_key"].is_in(callers.implode()).any():
            traced = api_calls.select(pl.col("pass_id").min()).collect().item()
            others = dispatches.filter(pass_id=traced).select(columns).collect()
            kernels = others if others["duration_ns"].count() else kernels
        return _figures(kernels, called)

    empty = (pl.DataFrame(schema=f.collect_schema()) for f in (dispatches.select(columns), calls))
    return lazy_frame(_figures(*empty).schema, lambda _: [figures()])


def _figures(kernels: pl.DataFrame, calls: pl.DataFrame) -> pl.DataFrame:
    rows = correlated(kernels, calls)
    start, end = (pl.when(DURATION.is_not_null()).then(name) for name in ("start_ns", "end_ns"))
    previous_end = end.cum_max().forward_fill().shift().over(_QUEUE, order_by="start_ns")
    ready = pl.max_horizontal("call_start", previous_end)
    return kernels.hstack(calls.select(pl.exclude(_CALL).gather(rows))).select(
        *_SHOWN,
        "function",
        call_ns=pl.when(_is_first(rows, calls.height)).then("call_ns"),
        queue_ns=(start - pl.col("call_end")).clip(0),
        delay_ns=pl.when(pl.col("call_start").is_not_null()).then((start - ready).clip(0)),
        timing_pass="pass_id",
    )


def _is_first(rows: pl.Series, calls: int) -> pl.Series:
    """Whether each kernel is the first of its call, as a graph launches many."""
    own, positions = rows.fill_null(calls).to_numpy(), np.arange(len(rows))
    first = np.full(calls + 1, len(rows))
    np.minimum.at(first, own, positions)
    return pl.Series(first[own] == positions)
