"""One GPU's kernels, copies and gaps, and the calls of its processes, as the rules need them."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.answers import timed
from rocprof_pipeline.analysis.busy import with_work
from rocprof_pipeline.analysis.stretches import Cover, around_gaps, in_order, times_of
from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.query.range_paths import correlated
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.frames import durations

SHORT_GAP_NS = 50_000

_RUNTIME_CALL = "^(hip|cuda)"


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
        return Cover.of(self.kernels)

    @cached_property
    def copying(self) -> Cover:
        return Cover.of(self.copies, self.fills)

    @cached_property
    def gaps(self) -> pl.DataFrame:
        """Those between kernels that the host can answer for, with the `idle_ns` of each that no
        copy fills, and the rows of the kernels `before` and `after` it.

        One within the replay of a graph may even hide kernels that the tracer lost.
        """
        gaps = self._gaps.filter(~pl.col("loads"))
        if (graphs := self.calls_of("GraphLaunch")).is_empty():
            return gaps
        replays = correlated(self.kernels, graphs)
        return gaps.filter((replays[gaps["before"]] != replays[gaps["after"]]).fill_null(True))

    @cached_property
    def loading_ns(self) -> int:
        """The long gaps before the first launch of a kernel, which load or compile it."""
        return int(self._gaps.filter("loads")["idle_ns"].sum())

    @cached_property
    def _gaps(self) -> pl.DataFrame:
        starts, ends = times_of(self.kernels)
        before, after = around_gaps(starts, ends)
        starts, ends = ends[before], starts[after]
        loads = ends - starts > SHORT_GAP_NS
        if loads.any():
            loads[loads] = np.isin(after[loads], self.kernels["kernel_key"].arg_unique())
        idle = ends - starts - self.copying.within(starts, ends)
        rows = {"before": before, "after": after, "loads": loads}
        return pl.DataFrame({**rows, "start_ns": starts, "end_ns": ends, "idle_ns": idle})

    @property
    def has_only_collectives(self) -> bool:
        """As in a trace that was cut down to them, whose gaps hide all other work."""
        return bool(self.kernels["collective"].all()) and self.calls.is_empty()

    def calls_of(self, pattern: str) -> pl.DataFrame:
        functions = self.calls["function"]
        matches = cast(pl.Enum, functions.dtype).categories.str.contains(pattern)
        rows = (
            np.flatnonzero(matches.to_numpy()[functions.to_physical()])
            if matches.any()
            else np.arange(0)
        )
        return self.calls.gather(rows).with_columns(pl.col("function").cast(pl.String))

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

    def recorded(table: str, *columns: str) -> pl.DataFrame:
        events = capture.table(table)
        if table == "dispatches":
            events = timed(events)
        elif source.read_passes() > 1:
            events = events.filter(pass_id=source.description.timing_pass)
        frame = events.select(
            "process_key", "correlation_id", *columns, "start_ns", "end_ns"
        ).collect()
        # These become arrays again and again, which copies a column of several chunks.
        frame = frame.with_columns(frame[name].rechunk() for name in ("start_ns", "end_ns"))
        frame = frame.with_columns(duration_ns=durations(frame))
        frame = _of_runtime(frame) if table == "api_calls" else frame
        return in_order(
            frame.drop_nulls("duration_ns") if frame["duration_ns"].has_nulls() else frame
        )

    def of_kind(condition: pl.Expr) -> pl.Expr:
        keys = kinds.filter(condition)["kernel_key"]
        return pl.col("kernel_key").is_in(keys.implode()) if len(keys) else pl.lit(False)

    kinds = with_work(capture.table("kernels")).collect()
    wanted = [
        ("api_calls", "function"),
        ("dispatches", "agent_id", "kernel_key"),
        ("memory_copies", "bytes", *ends),
        ("memory_fills", "agent_id"),
    ]
    calls, kernels, copies, fills = read_ahead(lambda table: recorded(*table), wanted)
    kernels = kernels.with_columns(
        collective=of_kind(pl.col("collective")),
        copy=of_kind(pl.col("copy")),
        fill=of_kind(pl.col("kernel_name").str.starts_with("__amd_rocclr_fill")),
    )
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


def _of_runtime(calls: pl.DataFrame) -> pl.DataFrame:
    functions = calls["function"].unique().drop_nulls()
    own = pl.Enum(functions.filter(functions.str.contains(_RUNTIME_CALL)))
    calls = calls.with_columns(pl.col("function").cast(own, strict=False))
    return calls.drop_nulls("function") if calls["function"].has_nulls() else calls
