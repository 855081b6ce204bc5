"""One GPU's kernels, copies and gaps, and the calls of its processes, as the rules need them."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.analysis.answers import timed
from rocprof_pipeline.analysis.busy import with_work
from rocprof_pipeline.query.range_paths import correlated
from rocprof_pipeline.query.selection import Selection

Times = NDArray[np.int64]

SHORT_GAP_NS = 50_000

_INTERVAL = ("start_ns", "end_ns", "duration_ns")
_RUNTIME_CALL = "^(hip|cuda)"


class Cover:
    """The union of some intervals."""

    def __init__(self, events: pl.DataFrame) -> None:
        # Sorted apart, starts and ends still leave as many open at each moment.
        starts, self.ends = (events[name].sort().to_numpy() for name in _INTERVAL[:2])
        self.starts = np.maximum(starts, np.concatenate([starts[:1], self.ends[:-1]]))
        self._before = np.concatenate([[0], np.cumsum(self.ends - self.starts)])
        self.total = int(self._before[-1])

    def within(self, starts: Times, ends: Times) -> Times:
        """How much of each stretch it covers."""
        return self._until(ends) - self._until(starts) if self.total else np.zeros_like(starts)

    def of(self, events: pl.DataFrame) -> pl.Series:
        return pl.Series(self.within(*(events[name].to_numpy() for name in _INTERVAL[:2])))

    def _until(self, moments: Times) -> Times:
        begun = np.searchsorted(self.starts, moments, "right")
        unfinished = np.where(begun > 0, (self.ends[begun - 1] - moments).clip(0), 0)
        covered: Times = self._before[begun] - unfinished
        return covered


@dataclass(frozen=True, eq=False)
class Timeline:
    """`kernels` are in the order of their starts. `calls` are those of HIP.

    The gaps are the program's own only if it `is_plain`: traced without counters.
    """

    capture: Selection
    agent_id: int | None
    is_plain: bool
    kernels: pl.DataFrame
    copies: pl.DataFrame
    fills: pl.DataFrame
    calls: pl.DataFrame

    @cached_property
    def start(self) -> int:
        return int(self.kernels["start_ns"][0])

    @cached_property
    def end(self) -> int:
        return int(self.kernels.select(pl.max("end_ns")).item())

    @cached_property
    def work_ns(self) -> int:
        work = self.kernels, self.copies, self.fills
        return sum(int(events["duration_ns"].sum()) for events in work)

    @cached_property
    def running(self) -> Cover:
        return Cover(self.kernels)

    @cached_property
    def copying(self) -> Cover:
        return Cover(pl.concat(events.select(_INTERVAL) for events in (self.copies, self.fills)))

    @cached_property
    def gaps(self) -> pl.DataFrame:
        """Those between kernels that the host can answer for, with the `idle_ns` of each that no
        copy fills. One within the replay of a graph may even hide kernels that the tracer lost."""
        gaps, graphs = self._gaps.filter(~pl.col("loads")), self.calls_of("GraphLaunch")
        if graphs.is_empty():
            return gaps
        return gaps.filter(~(pl.col("same_call") & correlated(gaps, graphs).is_not_null()))

    @cached_property
    def loading_ns(self) -> int:
        """The long gaps before the first launch of a kernel, which load or compile it."""
        return int(self._gaps.filter("loads")["idle_ns"].sum())

    @cached_property
    def _gaps(self) -> pl.DataFrame:
        start, end, call = pl.col("start_ns"), pl.col("end_ns"), pl.col("correlation_id")
        is_first = np.zeros(self.kernels.height, bool)
        is_first[self.kernels["kernel_key"].arg_unique().to_numpy()] = True
        gaps = self.kernels.select(
            "process_key",
            call,
            start_ns=end.cum_max().shift(),
            end_ns=start,
            previous=pl.col("kernel_key").shift(),
            next="kernel_key",
            same_call=call.eq_missing(call.shift()),
            loads=pl.Series(is_first),
        ).filter(end > start)
        return gaps.with_columns(
            idle_ns=end - start - self.copying.of(gaps),
            loads=pl.col("loads") & (end - start > SHORT_GAP_NS),
        )

    def calls_of(self, pattern: str) -> pl.DataFrame:
        functions = self.calls["function"]
        matches = cast(pl.Enum, functions.dtype).categories.str.contains(pattern)
        chosen = matches.gather(functions.to_physical()) if matches.any() else False
        return self.calls.filter(chosen).with_columns(pl.col("function").cast(pl.String))

    def steady(self, events: pl.DataFrame) -> pl.DataFrame:
        """Those that begin between the first kernel's start and the last one's."""
        return events.filter(
            pl.col("start_ns").is_between(self.start, self.kernels["start_ns"][-1])
        )

    def name_of(self, kernel_key: int) -> str:
        kernels = self.capture.table("kernels").filter(kernel_key=kernel_key)
        return str(kernels.select(pl.col("short_name").str.head(60)).collect().item())


def timelines(capture: Selection, is_plain: bool) -> list[Timeline]:
    """Calls and copies that only another pass recorded did not run beside these kernels."""
    source, ends = capture.scope.capture, ["source_agent_id", "destination_agent_id"]

    def recorded(table: str, *columns: str | pl.Expr) -> pl.DataFrame:
        events = capture.table(table)
        if table == "dispatches":
            events = timed(events)
        elif source.read_passes() > 1:
            events = events.filter(pass_id=source.description.timing_pass)
        frame = events.select("process_key", "correlation_id", *columns, *_INTERVAL).collect()
        frame = frame.drop_nulls("duration_ns") if frame["duration_ns"].has_nulls() else frame
        return _in_order(frame)

    def of_kind(condition: pl.Expr) -> pl.Expr:
        keys = kinds.filter(condition)["kernel_key"]
        return pl.col("kernel_key").is_in(keys.implode()) if len(keys) else pl.lit(False)

    kinds = with_work(capture.table("kernels")).collect()
    kernels = recorded("dispatches", "agent_id", "kernel_key").with_columns(
        collective=of_kind(pl.col("collective")),
        copy=of_kind(pl.col("copy")),
        fill=of_kind(pl.col("kernel_name").str.starts_with("__amd_rocclr_fill")),
    )
    copies, calls = recorded("memory_copies", "bytes", *ends), recorded("api_calls", "function")
    fills = recorded("memory_fills", "agent_id")
    functions = calls["function"].unique().drop_nulls()
    own_functions = functions.filter(functions.str.contains(_RUNTIME_CALL))
    calls = calls.with_columns(pl.col("function").cast(pl.Enum(own_functions), strict=False))
    calls = calls.drop_nulls("function") if calls["function"].has_nulls() else calls
    if kernels["agent_id"].n_unique() == 1:
        return [Timeline(capture, kernels["agent_id"][0], is_plain, kernels, copies, fills, calls)]
    found = []
    for own in kernels.partition_by("agent_id"):
        agent_id, processes = own["agent_id"][0], own["process_key"].unique().implode()
        own_copies = copies.filter(pl.any_horizontal(pl.col(ends).eq_missing(agent_id)))
        own_fills = fills.filter(pl.col("agent_id").eq_missing(agent_id))
        own_calls = calls.filter(pl.col("process_key").is_in(processes))
        found.append(Timeline(capture, agent_id, is_plain, own, own_copies, own_fills, own_calls))
    return found


def _in_order(events: pl.DataFrame) -> pl.DataFrame:
    return events if events["start_ns"].is_sorted() else events.sort("start_ns")
