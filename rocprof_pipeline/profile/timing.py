"""Where the time went."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import polars as pl

from rocprof_pipeline.analysis import busy, launches, ranges, statistics
from rocprof_pipeline.profile.queries import Queries
from rocprof_pipeline.query.lazy import Request, about, lazy_frame
from rocprof_pipeline.query.selection import require_columns
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, nearest
from rocprof_pipeline.tables.frames import frame_schema

By = str | Sequence[str]


@dataclass(frozen=True)
class Records:
    """What an analysis needs, and the option of rocprofv3 that records it."""

    table: str
    name: str
    option: str

    @property
    def advice(self) -> str:
        return f"The capture has no {self.name}. Profile again with {self.option}."

    def are_in(self, profile: Queries) -> bool:
        events = getattr(profile, self.table)
        return not busy.intervals(events).select("timed").head(1).collect().is_empty()


KERNEL_TIMES = Records("dispatches", "kernel times", "--kernel-trace")
API_CALLS = Records("api_calls", "API calls", "--hip-trace or --hsa-trace")
COPIES = Records("memory_copies", "memory copies", "--memory-copy-trace")
RANGES = Records("ranges", "ROCTx ranges", "--marker-trace, around roctxRangePush and Pop")


class Timing(Queries):
    def kernel_stats(self, *, by: By = "kernel_name") -> pl.LazyFrame:
        """Calls and durations of each kernel, the greatest total first.

        `by` takes the columns that `filter` does. Like all time statistics these come from one
        pass, which `timing_pass` names.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate(dispatches=50).kernel_stats().collect()["calls"].to_list()
        [10, 10, 10, 10, 10]
        """
        keys = keys_of(by)
        return self._pooled("kernel_stats", self._kernel_stats(keys), KERNEL_TIMES)

    def api_stats(self, *, by: By = ("domain", "function")) -> pl.LazyFrame:
        """As `kernel_stats`, for API calls. `by` takes columns of `api_calls`.

        >>> import rocprof_pipeline as rp
        >>> "hipLaunchKernel" in rp.simulate().api_stats().collect()["function"]
        True
        """
        stats = statistics.duration_stats(self.api_calls, keys_of(by, "api_calls"))
        return self._pooled("api_stats", stats, API_CALLS)

    def copy_stats(self, *, by: By = "direction") -> pl.LazyFrame:
        """As `kernel_stats`, for copies, with `total_bytes` and `gb_per_s` where sizes are known.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().copy_stats().collect()["direction"].to_list()
        ['HOST_TO_DEVICE']
        """
        stats = statistics.copy_stats(self.memory_copies, keys_of(by, "memory_copies"))
        return self._pooled("copy_stats", stats, COPIES)

    def range_stats(self) -> pl.LazyFrame:
        """The kernels that each ROCTx range launched: a row for each process and `path`.

        `kernels` and `kernel_ns` are of all that was launched while the range was open, and the
        `exclusive_` pair of that whose innermost range it is.

        >>> import rocprof_pipeline as rp
        >>> "step/forward" in rp.simulate().range_stats().collect()["path"]
        True
        """
        needs = (RANGES, KERNEL_TIMES)
        return self._each_capture("range_stats", Timing._range_stats, kernel_ns=needs)

    def busy_time(self) -> pl.LazyFrame:
        """For each GPU, the union of its kernels' intervals, and how far its compute kernels
        overlap with collectives and with copies.

        >>> import rocprof_pipeline as rp
        >>> gpu = rp.simulate().busy_time().collect().row(0, named=True)
        >>> gpu["busy_ns"] + gpu["idle_ns"] == gpu["span_ns"]
        True
        """
        return self._each_capture(
            "busy_time",
            lambda part: busy.busy_time(part.dispatches, part.memory_copies, part.agents),
            busy_ns=(KERNEL_TIMES,),
        )

    def idle_gaps(self) -> pl.LazyFrame:
        """Each stretch in which a GPU ran no kernel, the longest of a capture first.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate(dispatches=3).idle_gaps().collect().height
        2
        """
        return self._each_capture(
            "idle_gaps",
            lambda part: busy.idle_gaps(part.dispatches, part.agents),
            duration_ns=(KERNEL_TIMES,),
        )

    def launches(self) -> pl.LazyFrame:
        """Three figures for each dispatch, all null without a record of its API call.

        `call_ns` is the call's duration, given with the first kernel that it launched. `queue_ns`
        runs from the call's end to the kernel's start. `delay_ns` runs to that start from the
        call's start or the previous end on the queue, whichever is later. None is below 0.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().launches().collect()["delay_ns"].min() >= 0
        True
        """

        def analyse(part: Self) -> pl.LazyFrame:
            whole = part._unfiltered()
            figures = launches.launches(whole.dispatches, whole.api_calls)
            if not part._selection.filters:
                return figures
            return figures.join(part.dispatches, "dispatch_key", "semi", maintain_order="left")

        return self._each_capture("launches", analyse, delay_ns=(API_CALLS, KERNEL_TIMES))

    def rank_stats(self) -> pl.LazyFrame:
        """The processes of a job side by side. The `straggler` is the one that the others wait
        for in collectives or, if there are none, the one that computes for longest.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().rank_stats().collect().select("kernels", "straggler").rows()
        [(100, False)]
        """

        def analyse(part: Self) -> pl.LazyFrame:
            whole = part._unfiltered()
            copies = busy.of_timed_processes(part.memory_copies, whole.processes)
            return busy.rank_stats(part.dispatches, copies, whole.dispatches)

        return self._each_capture("rank_stats", analyse, kernel_ns=(KERNEL_TIMES,))

    def _kernel_stats(self, keys: Sequence[str]) -> pl.LazyFrame:
        dispatches = self._dispatches_with(keys)
        if len(self._selection.captures) == 1:
            return statistics.duration_stats(dispatches, keys)
        return statistics.pooled_stats(dispatches, keys)

    def _range_stats(self) -> pl.LazyFrame:
        whole = self._unfiltered()
        # Ranges have these columns too, but a filter on them speaks of the kernels.
        shared = set(frame_schema("ranges")) - {"duration_ns", "correlation_id"}
        kept = pl.all_horizontal(True, *about(self._selection.filters, shared))
        return ranges.range_stats(
            self.dispatches, whole.dispatches, whole.api_calls, whole.ranges.with_columns(kept=kept)
        )

    def _dispatches_with(self, keys: Sequence[str]) -> pl.LazyFrame:
        require_columns(keys)
        return self._selection.table("dispatches", *keys)

    def _pooled(self, name: str, stats: pl.LazyFrame, needed: Records) -> pl.LazyFrame:
        """Statistics of all captures together."""

        def produce(request: Request) -> Iterator[pl.DataFrame]:
            yield self._answer(name, stats, request.columns, {"total_ns": (needed,)}, "streaming")

        return lazy_frame(stats.collect_schema(), produce)

    def _each_capture(
        self, name: str, analyse: Callable[[Self], pl.LazyFrame], **needs: Sequence[Records]
    ) -> pl.LazyFrame:
        """Keys and clocks hold only within a capture, so each is analysed alone."""

        def produce(request: Request) -> Iterator[pl.DataFrame]:
            for part in self._parts():
                frame = part._answer(name, analyse(part), request.columns, needs, "in-memory")
                yield part._scopes[0].labelled(frame, request.columns)

        schema = analyse(self).collect_schema()
        return lazy_frame({**schema, "capture_id": pl.String()}, produce)

    def _answer(
        self,
        name: str,
        frame: pl.LazyFrame,
        columns: Sequence[str],
        needs: dict[str, Sequence[Records]],
        engine: Literal["streaming", "in-memory"],
    ) -> pl.DataFrame:
        """`columns` of `frame`. If a column of `needs` is blank, says which records are missing."""
        wanted = [each for each in frame.collect_schema() if each in columns or each in needs]
        answer = frame.select(wanted).collect(engine=engine)
        for column, needed in needs.items():
            if not answer[column].sum():
                self._note_missing(name, needed)
        return answer

    def _note_missing(self, analysis: str, needed: Sequence[Records]) -> None:
        for records in needed:
            if not records.are_in(self._unfiltered()):
                self._note(Diagnostic("not_recorded", analysis, records.advice))


def keys_of(by: By, table: str | None = None) -> list[str]:
    keys = [by] if isinstance(by, str) else list(dict.fromkeys(by or ()))
    if not keys:
        raise ProfilerError("by= needs at least one column.")
    known = frame_schema(table).names() if table else keys
    for key in keys:
        if key not in known:
            raise ProfilerError(f"{table} has no column {key}.{nearest(str(key), known)}")
    return keys
