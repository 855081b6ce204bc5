"""Metrics of streamed counters, with each interval of a dispatch taken as a launch of its own."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from rocprof_pipeline.assembly.capture import Capture, Collected, Description
from rocprof_pipeline.assembly.keys import Keys
from rocprof_pipeline.counters.layouts import MAX_INSTANCES, Block, Layout, Span
from rocprof_pipeline.query.evaluation import formulas_of
from rocprof_pipeline.query.lazy import Request, lazy_frame
from rocprof_pipeline.query.metrics import metrics
from rocprof_pipeline.query.scope import DISPATCH_SCHEMA
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.declarations import DIMENSIONS, TABLES
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.frames import conform, frame_schema

_TABLE = "streamed_samples"
_OF_DISPATCH = ("capture_id", "dispatch_key", "dispatch_id", "kernel_name")
_SCHEMA = {name: DISPATCH_SCHEMA[name] for name in _OF_DISPATCH}
_SCHEMA |= dict.fromkeys(("interval", "timestamp"), pl.Int64())
# Whole dispatches are taken until they have this many readings.
_READINGS_AT_ONCE = 1 << 21
_INSTANCE = ["counter", *DIMENSIONS, "twin"]


def metrics_over_time(
    selection: Selection, names: Sequence[str], named: Mapping[str, str]
) -> pl.LazyFrame:
    formulas = {its.title: its.text for its in formulas_of(names, named, _SCHEMA)}
    if not formulas:
        raise ProfilerError("Name at least one metric or formula.")

    def produce(_: Request) -> Iterator[pl.DataFrame]:
        found = False
        for capture in selection.parts():
            for intervals in _in_groups(capture):
                found, own = True, Selection([intervals], selection.options)
                values = metrics(own, (), formulas).select("launch_key", *formulas).collect()
                rows = intervals.rows.join(values, "launch_key", "left", maintain_order="left")
                yield rows.select(*_SCHEMA, *formulas)
        if not found and not selection.filters:
            how = TABLES[_TABLE].how_to_record
            selection.report(Diagnostic("not_recorded", "metrics_over_time", how))

    return lazy_frame(_SCHEMA | dict.fromkeys(formulas, pl.Float64()), produce)


def _in_groups(capture: Selection) -> Iterator["_Intervals"]:
    readings = capture.table(_TABLE).drop("capture_id", "dispatch_id")
    readings = readings.drop_nulls(["dispatch_key", "counter", "timestamp"])
    sizes = readings.group_by("dispatch_key").len().sort("dispatch_key").collect(engine="streaming")
    group = pl.col("len").cast(pl.Int64).cum_sum() // _READINGS_AT_ONCE
    for own in sizes.with_columns(group).partition_by("len") if sizes.height else ():
        chosen = pl.col("dispatch_key").is_in(own["dispatch_key"].implode())
        dispatches = capture.table("dispatches").filter(chosen).collect()
        yield _Intervals(capture.captures[0], dispatches, readings.filter(chosen).collect())


class _Intervals(Capture):
    """Each XCC reads its counters at times of its own, so their n-th readings are taken as one."""

    has_totals = False

    def __init__(self, run: Capture, dispatches: pl.DataFrame, readings: pl.DataFrame) -> None:
        self._run = run
        readings = readings.with_columns(
            interval=pl.col("timestamp").rank("dense").over("dispatch_key", "xcc").cast(pl.Int64)
            - 1,
            # Instances can differ in a dimension that the source leaves out.
            twin=pl.int_range(pl.len()).over("dispatch_key", "timestamp", *_INSTANCE[:-1]),
        )
        self.rows = (
            readings.group_by("dispatch_key", "interval")
            .agg(pl.min("timestamp"))
            .join(dispatches.drop("launch_key"), "dispatch_key")
            .sort("dispatch_key", "interval")
            .with_columns(launch_key=pl.int_range(pl.len()))
        )
        keys = self.rows.select("dispatch_key", "interval", "launch_key", "agent_id")
        placed = readings.join(keys, ["dispatch_key", "interval"])
        config = pl.col("counter").unique().sort().str.join(" ").over("dispatch_key")
        groups = placed.with_columns(config=config).partition_by("agent_id", "config")
        self._blocks = [_block(own) for own in groups if own.height]

    @property
    def description(self) -> Description:
        return replace(self._run.description, processes=1, timing_pass=1)

    def diagnostics(self) -> list[Diagnostic]:
        return []

    def read_id(self) -> str:
        return self._run.read_id()

    def read_agents(self) -> dict[int, Agent]:
        return self._run.read_agents()

    def read_blocks(
        self, dispatch_keys: Keys | None = None, counters: frozenset[str] | None = None
    ) -> Iterator[Block]:
        return iter(self._blocks)

    def read_layouts(self) -> list[Collected]:
        return list(dict.fromkeys(Collected(its.agent_id, 1, its.layout) for its in self._blocks))

    def _read_stated(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        if table == "dispatches":
            # An interval's length is in ticks of unknown size, so it has no time.
            rows = self.rows.drop("^.*_ns$").with_columns(
                dispatch_key="launch_key", pass_id=1, timed=True
            )
            yield conform(rows, frame_schema(table), columns)
        elif table in ("agents", "kernels", "definitions", "processes"):
            yield from self._run.read_batches(table, columns)


def _block(readings: pl.DataFrame) -> Block:
    slots = readings.select(_INSTANCE).unique().sort(_INSTANCE).with_row_index("slot")
    spans = tuple(map(_span, slots.partition_by("counter")))
    cells = readings.join(slots, _INSTANCE, nulls_equal=True)
    launches, rows = np.unique(cells["launch_key"].to_numpy(), return_inverse=True)
    data = np.full((len(launches), slots.height), np.nan)
    data[rows, cells["slot"].to_numpy()] = cells["value"].to_numpy()
    return Block(Layout(spans), readings["agent_id"][0], launches, data)


def _span(slots: pl.DataFrame) -> Span:
    """Its instances have coordinates if they fill a whole grid."""
    counter = slots["counter"][0]
    if slots.height > MAX_INSTANCES:
        raise ProfilerError(f"{counter} has over {MAX_INSTANCES:,} instances, which is the limit.")
    highest = slots.select(pl.col(DIMENSIONS).max()).row(0, named=True)
    extents = {name: last + 1 for name, last in highest.items() if last}
    is_grid = math.prod(extents.values()) == slots.height and not slots["twin"].max()
    return Span(counter, slots.height, tuple(extents.items()) if is_grid else None)
