"""The long tables that come from rocpd, with a row for each counter of each dispatch."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.counters.layouts import Block, Layout
from rocprof_pipeline.readers.delimited import Columns, CsvTable
from rocprof_pipeline.readers.records import Item, Process, Rows, Section
from rocprof_pipeline.readers.wide import (
    Dispatches,
    arrange,
    described,
    descriptive_columns,
    descriptive_names,
    table_process,
    with_stored_duration,
    with_whole_times,
)
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic, tallied
from rocprof_pipeline.tables.errors import SourceError

MAX_PROCESSES = 4096
_BATCH_VALUES = 1 << 20
_GUID = pl.col("GUID").str.strip_chars().str.to_lowercase().fill_null("")
_KIND = ("kernel_name", "grid_size", "workgroup_size", "lds_bytes")


def accumulators(counters: tuple[str, ...]) -> dict[str, str]:
    """The SDK's name for each of the counters that rocprofiler-compute calls `X_ACCUM`."""
    return {
        name: f"accumulate({name.removesuffix('_ACCUM')},HIGH_RES)"
        for name in counters
        if name.endswith("_ACCUM")
    }


@dataclass
class _Records:
    """Where the records of one process lie in a table of several, and what they hold."""

    guid: str
    stretch: tuple[int, int]
    counters: set[str] = field(default_factory=set)
    times: list[int] = field(default_factory=list)


def long_passes(table: CsvTable, format: str, agent: Agent) -> list[list[Process]]:
    """The processes of each pass. With no GUIDs to part them, all rows are of one process."""
    columns = _columns(table)
    read = partial(_read, table, agent, None)
    whole = table_process(table, format, columns, read, counted=True)
    if not table.has("GUID"):
        return [[whole]]
    whole.merged = False
    guids = table.ends(columns).select(_GUID).to_series().unique()
    if len(guids) < 2:
        whole.guid = next(iter(guids), None) or None
        return [[whole]]
    found, diagnostics = _survey(table)
    passes: list[tuple[set[str], list[Process]]] = []
    for own in found:
        read = partial(_read, replace(table, stretch=own.stretch), agent, own.guid)
        process = replace(
            whole,
            files=[table.file],
            sections=[Section(whole.sections[0].gives, read)],
            diagnostics=[] if passes else diagnostics,
            guid=own.guid or None,
            start_ns=min(own.times, default=None),
            end_ns=max(own.times, default=None),
        )
        # Under multiplexing, a process with few launches has only the first sets of its pass.
        for counters, processes in passes:
            if own.counters <= counters or counters <= own.counters:
                counters |= own.counters
                processes.append(process)
                break
        else:
            passes.append((own.counters, [process]))
    return [processes for _, processes in passes]


def _columns(table: CsvTable) -> Columns:
    columns = descriptive_columns(table)
    added = {"Counter_Name": pl.String(), "Counter_Value": pl.Float64(), "GUID": pl.String()}
    types = {**columns.types, **added, "Correlation_Id": pl.Int64()}
    return replace(columns, types=types, required=(*columns.required, "Counter_Name"))


def _survey(table: CsvTable) -> tuple[list[_Records], list[Diagnostic]]:
    """The processes in the order of their first rows, and what is amiss with the whole table."""
    columns, found, diagnostics = _columns(table), dict[str, _Records](), []
    times = pl.col(columns.interval or []).cast(pl.Int64, strict=False)
    times = pl.when(times > 0).then(times)
    for stretch in table.stretches():
        for batch in replace(table, stretch=stretch).batches(columns):
            if isinstance(batch, Diagnostic):
                diagnostics.append(batch)
                continue
            summary = batch.group_by(_GUID, maintain_order=True).agg(
                pl.col("Counter_Name").str.strip_chars().unique(),
                times.min().name.prefix("first "),
                times.max(),
            )
            for guid, counters, *bounds in summary.iter_rows():
                own = found.setdefault(guid, _Records(guid, stretch))
                own.stretch = own.stretch[0], stretch[1]
                own.counters.update(counters)
                own.times += filter(None, bounds)
            if len(found) > MAX_PROCESSES:
                raise SourceError(table.file.name, f"it has over {MAX_PROCESSES:,} values of GUID")
    return list(found.values()), tallied(diagnostics)


def _read(table: CsvTable, agent: Agent, guid: str | None) -> Iterator[Item]:
    """With a `guid`, only that process's records. The survey has then reported the damage."""
    names, stack = descriptive_names(table), _Stack()
    if table.has("GUID", "Correlation_Id"):
        names["correlation_id"] = "Correlation_Id"
    for batch in table.batches(_columns(table)):
        if isinstance(batch, Diagnostic):
            yield from [batch] if guid is None else []
        elif (own := batch if guid is None else batch.filter(guid == _GUID)).height:
            rows = with_stored_duration(described(own, names))
            stack.add(rows, own["Counter_Name"].str.strip_chars(), own["Counter_Value"])
    if stack.counters:
        yield from stack.items(table.file.name, agent)


class _Stack:
    """The rows so far, as numbers: a launch is whole only once the last row has been read.

    Adjacent rows that differ only in their counter are one execution of a kernel.
    """

    def __init__(self) -> None:
        self.counters: dict[str, int] = {}
        self._executions: list[pl.DataFrame] = []
        self._positions: list[NDArray[np.uint32]] = []
        self._values: list[NDArray[np.float64]] = []

    def add(self, rows: pl.DataFrame, counters: pl.Series, values: pl.Series) -> None:
        for name in counters.unique(maintain_order=True):
            self.counters.setdefault(name, len(self.counters))
        positions = counters.replace_strict(self.counters, return_dtype=pl.UInt32)
        differs = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
        firsts = rows.select(differs).to_series().arg_true().to_numpy()
        # Equal sets of counters have equal sums. These are small enough to be added up later.
        sums = np.add.reduceat(positions.hash().to_numpy() >> 24, firsts).astype(np.int64)
        sizes = np.diff(firsts, append=rows.height)
        names = pl.col("kernel_name").cast(pl.Categorical)  # Lets go of the batch's text.
        self._executions.append(rows[firsts].with_columns(names, rows=sizes, counters=sums))
        self._positions.append(positions.to_numpy())
        self._values.append(values.to_numpy())

    def items(self, source: str, agent: Agent) -> Iterator[Item]:
        executions = _with_launches(pl.concat(self._executions))
        launches = _launches(executions)
        if unmatched := int(launches["replay"].sum()):
            message = "a dispatch has no partner in the table's first pass"
            yield Diagnostic("unmatched_launch", source, message, unmatched)
        dispatches, ids = Dispatches(source, Layout(()), np.empty(0, np.int64)), []
        for part in launches.iter_slices(_BATCH_VALUES >> 6):
            named = part.cast({"kernel_name": pl.String})
            for item in dispatches.items(named, np.empty((part.height, 0))):
                if cast(Rows, item).table == "dispatches":
                    ids.append(cast(Rows, item).frame["dispatch_id"])
                yield item
        yield from dispatches.diagnostics()
        launches = launches.with_columns(dispatch_id=pl.concat(ids))
        yield from self._blocks(executions, launches, source, agent)

    def _blocks(
        self, executions: pl.DataFrame, launches: pl.DataFrame, source: str, agent: Agent
    ) -> Iterator[Item]:
        """A layout for each set of counters. Of two readings of a counter, the later one counts."""
        positions, values = np.concatenate(self._positions), np.concatenate(self._values)
        self._positions, self._values = [], []
        names, said = list(self.counters), set[Diagnostic]()
        spans = executions.select("launch", "rows", first=pl.col("rows").cum_sum() - pl.col("rows"))
        spans = launches.select("launch", "dispatch_id", "agent_id", "replay", "counters").join(
            spans.group_by("launch").agg("first", "rows"), "launch", maintain_order="left"
        )
        kinds = spans.group_by("counters", "agent_id", "replay", maintain_order=True)
        for (_, agent_id, replay), alike in kinds:
            present = np.unique(positions[_rows_of(alike.head(1))[1]])
            counters = tuple(names[position] for position in present)
            arrangement = arrange(counters, agent, accumulators(counters))
            order = present.searchsorted([self.counters[name] for name in arrangement.columns])
            for part in alike.iter_slices(max(1, _BATCH_VALUES // len(present))):
                owners, rows = _rows_of(part)
                data = np.full((part.height, len(present)), np.nan)
                data[owners, present.searchsorted(positions[rows])] = values[rows]
                ids = part["dispatch_id"].to_numpy()
                yield Block(arrangement.layout, agent_id, ids, data, replay, order)
            said.update(arrangement.diagnostics(source))
        yield from sorted(said, key=str)


def _rows_of(launches: pl.DataFrame) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For each row of the table that is of one of `launches`: which of them, and its number."""
    firsts, sizes = (launches[name].explode().to_numpy() for name in ("first", "rows"))
    owners = np.repeat(np.arange(launches.height), launches["rows"].list.sum().to_numpy())
    return owners, np.repeat(firsts - sizes.cumsum() + sizes, sizes) + np.arange(len(owners))


def _with_launches(executions: pl.DataFrame) -> pl.DataFrame:
    """Numbers each execution's `launch`. One that the first pass lacks is given as a `replay`."""
    kind = [name for name in _KIND if name in executions]
    identity = ["dispatch_id", *kind]
    executions = executions.with_row_index("row").with_columns(replay=pl.lit(0, pl.Int64))
    if executions["dispatch_id"].n_unique() == executions.select(identity).n_unique():
        return executions.with_columns(launch=pl.min("row").over("dispatch_id"))
    # The passes numbered their dispatches differently. A pass is then known by its counters.
    whole = [*identity, "agent_id", *(["start_ns"] if "start_ns" in executions else [])]
    return (
        executions.with_columns(pass_=pl.sum("counters").over(whole))
        .with_columns(turn=pl.col("dispatch_id").rank("dense").over("pass_", "agent_id", *kind))
        .with_columns(
            launch=pl.min("row").over("turn", "agent_id", *kind),
            replay=(pl.col("pass_") != pl.first("pass_")).cast(pl.Int64),
        )
    )


def _launches(executions: pl.DataFrame) -> pl.DataFrame:
    """Each lasts the median of its rows' durations, as in rocprofiler-compute."""
    launches = executions.with_columns(pl.sum("counters").over("launch")).filter(
        pl.col("launch") == pl.col("row")
    )
    if "stored_duration_ns" not in executions or launches.height == executions.height:
        return launches
    duration, weight = pl.col("stored_duration_ns"), pl.col("rows")
    middle = [
        duration.filter(weight.cum_sum() > (weight.sum() - odd) // 2).first() for odd in (0, 1)
    ]
    medians = (
        executions.drop_nulls("stored_duration_ns")
        .sort(duration)
        .group_by("launch")
        .agg((middle[0] + middle[1]) / 2)
    )
    return (
        with_whole_times(launches.drop("stored_duration_ns"))
        .join(medians, "launch", "left", maintain_order="left")
        .with_columns(end_ns=pl.col("start_ns") + duration.round().cast(pl.Int64, strict=False))
    )
