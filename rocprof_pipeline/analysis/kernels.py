"""All that is known of each kernel: its figures, its verdict and the shapes of its launches."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

import polars as pl

from rocprof_pipeline.analysis.answers import DURATION, TOTAL_NS, has_times, intervals, timed
from rocprof_pipeline.analysis.bottlenecks import Figures, GpuKind, judged
from rocprof_pipeline.analysis.occupancy import launch_shapes
from rocprof_pipeline.analysis.stretches import Cover
from rocprof_pipeline.analysis.verdicts import UNITS
from rocprof_pipeline.counters.gpus import Family, family_of, top_clock
from rocprof_pipeline.planning.goals import ADVICE_FIGURES
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.agents import Agent

# With more launches than this that the timing pass lacks, the passes were not one program's.
_MOST_UNMATCHED = 0.25


@dataclass(frozen=True, eq=False)
class Gpus:
    """The GPUs of one kind in one capture, with a row of figures for each group of launches.

    `launches` are as `by_shape` counts them.
    """

    capture: Selection
    kind: GpuKind
    keys: Sequence[str]
    frame: pl.DataFrame
    launches: pl.DataFrame

    @cached_property
    def agent(self) -> Agent:
        return Agent.of(self.kind.properties)

    @cached_property
    def family(self) -> Family | None:
        return family_of(self.agent.architecture)

    @cached_property
    def cus(self) -> float | None:
        return self.agent.properties.get("cu_count")

    @cached_property
    def shapes(self) -> dict[tuple[Any, ...], list[dict[str, Any]]]:
        frame = launch_shapes(self.launches.lazy(), self.capture.table("kernels"), self.agent)
        found = defaultdict(list)
        for row in frame.collect().iter_rows(named=True):
            found[tuple(row[key] for key in self.keys)].append(row)
        return found

    @cached_property
    def passes_differ(self) -> bool:
        """Whether the passes ran other work, so that counters and times do not belong together."""
        if self.capture.scope.capture.read_passes() == 1:
            return False
        launches = self.capture.unfiltered().table("dispatches").group_by("launch_key")
        is_timed = launches.agg(pl.col("timed").any()).collect()["timed"]
        return bool(is_timed.not_().sum() > _MOST_UNMATCHED * len(is_timed))

    @cached_property
    def overlapping(self) -> dict[str | None, float]:
        """For each kernel, the share of its time in which another ran on the same GPU."""
        launches = intervals(self.capture.unfiltered().table("dispatches"))
        source = self.capture.scope.capture
        # Those of one queue run in turn, and merged times were not taken together.
        queues = source.read("dispatches", ["queue_id"])["queue_id"]
        is_one_queue = (
            queues.min() == queues.max() and source.description.processes == source.read_passes()
        )
        if source.description.merged or (is_one_queue and queues.count()):
            return {}
        columns = "agent_id", "kernel_name", "start_ns", "end_ns", "duration_ns"
        gpus = launches.select(columns).collect().partition_by("agent_id")
        if not gpus:
            return {}
        shared = pl.concat(
            its.with_columns(shared=Cover.of(its).shared().during(its)) for its in gpus
        )
        return dict(shared.group_by("kernel_name").agg(pl.sum("shared") / DURATION.sum()).rows())

    def kernels(self) -> Iterator["Kernel"]:
        return (Kernel(row, self) for row in self.frame.iter_rows(named=True))


@dataclass(frozen=True, eq=False)
class Kernel:
    """One row of figures, which are got as from a dict."""

    row: Mapping[str, Any]
    gpus: Gpus

    def __getitem__(self, figure: str) -> Any:
        return self.row[figure]

    @property
    def key(self) -> tuple[Any, ...]:
        return tuple(self.row[key] for key in self.gpus.keys)

    @property
    def shapes(self) -> list[dict[str, Any]]:
        """The costliest first."""
        return self.gpus.shapes[self.key]

    @property
    def mean_ns(self) -> float | None:
        return self["total_ns"] / self["calls"] if self["total_ns"] else None

    @cached_property
    def loads(self) -> dict[str, float]:
        """From 0 to 1, of the units that were measured."""
        return {unit.name: self[unit.load] / 100 for unit in UNITS if self[unit.load] is not None}

    def busiest(self, but: Sequence[str] = ()) -> float:
        return max((load for unit, load in self.loads.items() if unit not in but), default=0)

    @property
    def clock(self) -> float | None:
        """In MHz. Cycles that outlast the kernel give too high a clock, and then it is the top."""
        return min(filter(None, (self["clock_rate"], top_clock(self.gpus.agent))), default=None)

    def share_of_cycles(self, figure: str) -> float | None:
        """Of a total over all CUs: its share of the cycles that they had."""
        if self[figure] is None or not (self["total_ns"] and self.clock and self.gpus.cus):
            return None
        return float(self[figure] / (self.gpus.cus * self["total_ns"] * self.clock / 1000))


def figures_of(
    capture: Selection,
    given: Mapping[str, float],
    more: Figures | None = None,
    keys: Sequence[str] = ("kernel_name",),
) -> list[Gpus]:
    lent = _times_beside(capture) if list(keys) == ["kernel_name"] else None

    def with_times(figures: pl.LazyFrame) -> pl.LazyFrame:
        if lent is None:
            return figures
        read, written, time = pl.col("read_bytes"), pl.col("written_bytes"), pl.col("total_ns")
        return (
            figures.drop("total_ns")
            .join(lent.lazy(), on="kernel_name", how="left")
            .with_columns(
                beyond_l2_read_bandwidth=read / time,
                beyond_l2_write_bandwidth=written / time,
                beyond_l2_bandwidth=(read + written) / time,
            )
            .sort(time, descending=True, nulls_last=True)
        )

    found = judged(capture, list(keys), given, {**ADVICE_FIGURES, **(more or {})}, with_times)
    return [Gpus(kind.part_of(capture), kind, keys, *frames) for kind, *frames in found]


def _times_beside(capture: Selection) -> pl.DataFrame | None:
    """rocprof v1 times one run and counts another. For a capture without times, these are those
    of the only trace in its folder that launched the same kernels as often."""
    own = capture.captures[0]
    beside = [
        other
        for other in capture.everything
        if other is not own and PurePath(other.name).parent == PurePath(own.name).parent
    ]
    if len(beside) != 1 or has_times(capture.unfiltered(), "dispatches"):
        return None
    other = Selection(beside, capture.options, capture.filters)
    mine, theirs = (
        timed(run.table("dispatches"))
        .group_by("kernel_name")
        .agg(calls=pl.len(), total_ns=TOTAL_NS)
        .sort("kernel_name")
        .collect()
        for run in (capture, other)
    )
    return theirs.drop("calls") if mine.drop("total_ns").equals(theirs.drop("total_ns")) else None
