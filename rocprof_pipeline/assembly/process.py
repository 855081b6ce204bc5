"""One process of a capture: what its sections state, under the capture's keys."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from rocprof_pipeline.assembly import cache
from rocprof_pipeline.assembly.agents import Agents
from rocprof_pipeline.assembly.code import Code
from rocprof_pipeline.assembly.coordinates import Coordinates, Placement
from rocprof_pipeline.assembly.dispatches import DispatchRows, Kernel, launched, merged
from rocprof_pipeline.assembly.keys import HUGE_ID, REPLAY_SHIFT, Keys, first_key
from rocprof_pipeline.assembly.ranges import Tree, nested
from rocprof_pipeline.assembly.sections import Reading, SectionReader
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.readers.records import NO_AGENT, STATED, Process
from rocprof_pipeline.tables.frames import (
    conform,
    durations,
    frame_schema,
    mapped,
    numbers,
    repeated,
    with_series,
)

# A query for a few of many dispatches reads just those, if the source lets it. Once such queries
# add up to this share, the source is read whole and kept.
FEWEST_TO_SKIP_AMONG = 1000
_SHARE_READ_APART = 1 / 8

GRID_COLUMNS = ("grid_size", "grid_x", "grid_y", "grid_z")
# The stated columns that a published one is made from, where it is not just the one of its name.
_MADE_FROM = {
    "duration_ns": ("start_ns", "end_ns"),
    "architecture": ("agent_id",),
    "kernel_key": ("kernel_id",),
    "kernel_name": ("kernel_id",),
    "dispatch_key": ("dispatch_id", "replay"),
    "grid_size": GRID_COLUMNS,
    "workgroup_size": ("workgroup_size", "workgroup_x", "workgroup_y", "workgroup_z"),
}


class OpenProcess:
    """`key` is its `process_key`. Sections are read when something of theirs is first needed."""

    def __init__(self, key: int, stated: Process, agents: Agents, source: str, keep: bool) -> None:
        self.key, self.stated, self.agents, self.source = key, stated, agents, source
        self.budget = cache.BUDGET_BYTES if keep else cache.ONE_PASS_BUDGET_BYTES
        self.too_deep = 0
        self._keep = keep
        self._readers = [
            SectionReader(section, source, self.budget, section.files or stated.files)
            for section in stated.sections
        ]
        self.code = Code(stated.code_objects)
        self._kernels: dict[int | None, Kernel] | None = None
        self._definitions: list[pl.DataFrame] | None = None
        self._ranges: list[cache.HeldFrame] | None = None
        self._coordinates: dict[int, Coordinates] = {}

    def readers(self, table: str | None = None) -> list[SectionReader]:
        return [its for its in self._readers if table is None or table in its.section.gives]

    def seen(self, table: str | None = None) -> list[Reading]:
        """The sections that give `table`, or all, as far as they have been read."""
        return [reading for reader in self.readers(table) for reading in reader.seen]

    def read(self, table: str | None = None) -> list[Reading]:
        """The same, each read to its end."""
        return [reader.reading.finish() for reader in self.readers(table)]

    def agent_id(self, source_id: int | None) -> int:
        return self.agents.id_of(self.key, NO_AGENT if source_id is None else source_id)

    def keys(self, dispatch_ids: Keys, replay: int | Keys) -> Keys:
        if len(dispatch_ids) and dispatch_ids.max() >= HUGE_ID:
            huge = sorted({i for rows in self._read_dispatch_rows() for i in rows.huge_ids})
            ranks = HUGE_ID + np.searchsorted(np.array(huge, np.int64), dispatch_ids)
            dispatch_ids = np.where(dispatch_ids >= HUGE_ID, ranks, dispatch_ids)
        return dispatch_ids + first_key(self.key) + (replay << REPLAY_SHIFT)

    def _read_dispatch_rows(self) -> list[DispatchRows]:
        return [reading.dispatches for reading in self.read("dispatches")]

    def read_used_agents(self) -> list[int]:
        """Those that it dispatched on. One that nothing describes gets its row here."""
        source_ids = {i for rows in self._read_dispatch_rows() for i in rows.agent_ids}
        for table in ("memory_copies", "memory_fills") if self.stated.numbers_gpus else ():
            ends = [name for name in STATED[table] if name.endswith("agent_id")]
            for _, frame in self.read_stated(table, ends):
                source_ids.update(i for column in frame for i in column.drop_nulls().unique())
        used = self._read_merged("agent_id") if self._has_stand_ins else source_ids
        return sorted({self.agent_id(source_id) for source_id in used})

    @property
    def _has_stand_ins(self) -> bool:
        """A thread trace lists its own dispatch, which counts only where nothing else does."""
        return any(its.section.dispatch_id is not None for its in self.readers("dispatches"))

    def _read_merged(self, column: str) -> set[Any]:
        rows = self.read_stated("dispatches", [column])
        return {value for _, frame in rows for value in frame[column].unique()}

    def read_replays(self) -> set[int]:
        return {0, *(replay for rows in self._read_dispatch_rows() for replay in rows.pieces)}

    def read_kernels(self) -> dict[int | None, Kernel]:
        """By the source's kernel ID."""
        if self._kernels is None:
            kernel_ids = {i for rows in self._read_dispatch_rows() for i in rows.kernel_ids}
            if self.stated.adds and not kernel_ids:  # Code objects with no run.
                listed = (f for done in self.read("kernels") for f in done.described["kernels"])
                kernel_ids = {i for frame in listed for i in frame["kernel_id"]}
            elif self._has_stand_ins:
                kernel_ids = self._read_merged("kernel_id")
            frames = (frame for done in self.read("kernels") for frame in done.described["kernels"])
            self._kernels = launched(frames, kernel_ids, self.code.completed)
        return self._kernels

    def read_definitions(self) -> list[pl.DataFrame]:
        if self._definitions is None:
            self._definitions = list(self._by_agent())
        return self._definitions

    def _by_agent(self) -> Iterator[pl.DataFrame]:
        """A stated row that names no agent holds for each of the process's GPUs."""
        frames = [f for done in self.read("definitions") for f in done.described["definitions"]]
        if self.agents.supplied.definitions is not None:
            frames.append(self.agents.supplied.definitions)
        for frame in (conform(frame, STATED["definitions"]) for frame in frames):
            general = numbers(frame["agent_id"], NO_AGENT) == NO_AGENT
            if not general.all():
                own = frame.filter(~general) if general.any() else frame
                yield with_series(own, agent_id=mapped(own["agent_id"], self.agent_id, pl.Int64()))
            if general.any():
                for gpu in self.agents.gpus_of(self.key) or self.read_used_agents():
                    yield frame.filter(general).with_columns(agent_id=pl.lit(gpu, pl.Int64))

    def read_stated(
        self, table: str, columns: Collection[str], keys: Keys | None = None
    ) -> Iterator[tuple[int, pl.DataFrame]]:
        """Replays with their rows, which have those `columns` that the source states.

        Rows of dispatches that are not among `keys` may be passed over.
        """
        if table == "dispatches":
            yield from merged(self._read_dispatch_rows(), columns)
        elif table == "ranges":
            for held in self._read_ranges():  # Paths can be far larger than all else: none is held.
                yield 0, Tree(held.load()).table() if "path" in columns else held.load(columns)
        else:
            placing = self.code.places(table, columns)
            for reader in self.readers(table):
                own = reader.section.dispatch_id
                if keys is None or own is None or self.keys(np.array([own]), 0)[0] in keys:
                    for held in reader.held(table, once=not self._keep):
                        yield 0, self.code.placed(held.load()) if placing else held.load(columns)

    def _read_ranges(self) -> list[cache.HeldFrame]:
        if self._ranges is None:
            frames = [held.load() for its in self.readers("ranges") for held in its.held("ranges")]
            if not frames:
                return []
            ranges, self.too_deep = nested(pl.concat(frames, how="diagonal_relaxed"))
            self._ranges = [cache.HeldFrame(ranges, self.budget)]
        return self._ranges

    def read_table(
        self,
        table: str,
        columns: Sequence[str],
        constants: Callable[[int], Mapping[str, Any]],
        keys: Keys | None = None,
    ) -> Iterator[pl.DataFrame]:
        """`columns` under the capture's keys. `constants(replay)` has those of the process."""
        needed = {source for name in columns for source in _MADE_FROM.get(name, (name,))}
        schema = frame_schema(table)
        for replay, rows in self.read_stated(table, needed, keys):
            same, made = constants(replay), []
            for name in columns:
                if name in same or (column := self._column(table, name, rows, replay)) is None:
                    column = repeated(same.get(name), schema[name], rows.height, name)
                elif column.dtype != schema[name]:
                    column = column.cast(schema[name])
                made.append(column if column.name == name else column.alias(name))
            yield pl.DataFrame(made)

    def _column(self, table: str, name: str, rows: pl.DataFrame, replay: int) -> pl.Series | None:
        if name == "dispatch_key" and "dispatch_id" in rows.columns:
            ids, replays = rows["dispatch_id"], rows.get_column("replay", default=None)
            own = replay if replays is None else numbers(replays, 0)
            keys = pl.Series(self.keys(numbers(ids, 0), own))
            return keys.set(ids.is_null(), None) if ids.has_nulls() else keys
        if name == "duration_ns":
            return durations(rows)
        if table == "dispatches":
            return self._dispatch_column(name, rows)
        if name.endswith("agent_id") and name in rows.columns:
            return mapped(rows[name], partial(self.agents.listed_id, self.key), pl.Int64())
        return rows.get_column(name, default=None)

    def _dispatch_column(self, name: str, rows: pl.DataFrame) -> pl.Series | None:
        match name:
            case "grid_size" | "workgroup_size":
                return sizes(rows, name.removesuffix("_size"))
            case "kernel_key" | "kernel_name":
                kernels, kind = self.read_kernels(), frame_schema("kernels")[name]
                return mapped(rows["kernel_id"], lambda i: kernels[i].get(name), kind)
            case "agent_id":
                return mapped(rows[name], self.agent_id, pl.Int64())
            case "architecture":
                agents = self.agents.rows
                return mapped(
                    rows["agent_id"], lambda i: agents[self.agent_id(i)][name], pl.String()
                )
        return rows.get_column(name, default=None)

    def read_blocks(self, keys: Keys | None, counters: frozenset[str] | None) -> Iterator[Block]:
        """`keys` are sorted, and of this process."""
        for reader in self.readers("samples"):
            for held in self._read_samples(reader, keys):
                if keys is None or self._may_hold(held, keys):
                    block = held.load()
                    block = self.read_placement(block).apply(block)
                    if counters is None or not counters.isdisjoint(block.layout.slots):
                        own_keys = self.keys(block.dispatches, block.replay)
                        agent_id = self.agent_id(block.agent_id)
                        yield replace(block, agent_id=agent_id, dispatches=own_keys)

    def _read_samples(self, reader: SectionReader, keys: Keys | None) -> Iterator[cache.HeldBlock]:
        every = () if keys is None else self._read_dispatch_rows()
        height = max((rows.height for rows in every), default=0)
        if keys is None or len(keys) >= height:
            return reader.held("samples", once=not self._keep)
        dispatch_ids, some = pl.Series(keys % (1 << REPLAY_SHIFT)).unique().sort().to_numpy(), None
        if height >= FEWEST_TO_SKIP_AMONG and dispatch_ids[-1] < HUGE_ID:
            some = reader.held_for(dispatch_ids, int(height * _SHARE_READ_APART))
        return some or reader.held("samples")

    def _may_hold(self, held: cache.HeldBlock, keys: Keys) -> bool:
        lowest, highest = self.keys(np.array([held.lowest, held.highest]), held.replay)
        return bool(keys.searchsorted(lowest) < keys.searchsorted(highest, "right"))

    def read_placement(self, block: Block) -> Placement:
        """The first block of an agent has the process's definitions read."""
        agent_id = self.agent_id(block.agent_id)
        if agent_id not in self._coordinates:
            stored: dict[str, Definition] = {}
            for frame in self.read_definitions():
                own = frame.filter(frame["agent_id"] == agent_id)["counter", "formula", "block"]
                for name, formula, unit in own.rows():
                    stored.setdefault(name, Definition(name, "the capture", formula, unit))
            agent, is_bare = self.agents.agent(agent_id), self.stated.bare_values
            self._coordinates[agent_id] = Coordinates(self.source, agent, stored, is_bare)
        return self._coordinates[agent_id].placement(block)


def sizes(rows: pl.DataFrame, shape: str) -> pl.Series:
    """Of the "grid" or the "workgroup". A counter file's own product wraps round at 2^32."""
    stated = rows.get_column(f"{shape}_size", default=None)
    x, y, z = (rows.get_column(f"{shape}_{axis}", default=None) for axis in "xyz")
    if x is None or y is None or z is None:
        return repeated(None, pl.Int64(), rows.height) if stated is None else stated
    product = x * y * z
    return product if stated is None else product.zip_with(product.is_not_null(), stated)
