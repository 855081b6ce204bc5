"""One process of a capture: what its sections state, under the capture's keys."""

import weakref
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from rocprof_pipeline.assembly import holding
from rocprof_pipeline.assembly.agents import Agents
from rocprof_pipeline.assembly.definitions import by_name, for_agents
from rocprof_pipeline.assembly.dispatches import DispatchRows, merged
from rocprof_pipeline.assembly.kernels import Kernel, launched
from rocprof_pipeline.assembly.keys import HUGE_ID, REPLAY_SHIFT, Keys, first_key
from rocprof_pipeline.assembly.placement import Placement, Placer
from rocprof_pipeline.assembly.ranges import Tree, nested
from rocprof_pipeline.assembly.reading import Reading
from rocprof_pipeline.assembly.sections import SectionReader
from rocprof_pipeline.assembly.vocabulary import Vocabulary
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.readers.records import NO_AGENT, Process

# A query for a few of many dispatches reads just those, if the source lets it. Once such queries
# add up to this share, the source is read whole and kept.
FEWEST_TO_GLIMPSE = 1000
GLIMPSED_SHARE = 1 / 8


class OpenProcess:
    """`key` is its `process_key`. Sections are read when something of theirs is first needed."""

    def __init__(self, key: int, stated: Process, agents: Agents, source: str, keep: bool) -> None:
        self.key, self.stated, self.agents, self.source = key, stated, agents, source
        self.budget = holding.BUDGET_BYTES if keep else holding.ONE_PASS_BUDGET_BYTES
        self.too_deep = 0
        self._keep = keep
        self._readers = [
            SectionReader(section, source, self.budget, stated.files) for section in stated.sections
        ]
        self._placers: dict[int, Placer] = {}

    def readers(self, table: str | None = None) -> list[SectionReader]:
        return [its for its in self._readers if table is None or table in its.section.gives]

    def read(self, table: str | None = None) -> list[Reading]:
        """The sections that give `table`, or all, each read to its end."""
        return [reader.reading.finish() for reader in self.readers(table)]

    def seen(self, table: str | None = None) -> list[Reading]:
        """The same, as far as they have been read."""
        return [reading for reader in self.readers(table) for reading in reader.seen]

    def agent_id(self, source_id: int | None) -> int:
        return self.agents.id_of(self.key, NO_AGENT if source_id is None else source_id)

    @property
    def dispatch_rows(self) -> list[DispatchRows]:
        return [reading.dispatches for reading in self.read("dispatches")]

    def used_agents(self) -> list[int]:
        """Those that it dispatched on. One that nothing describes gets its row here."""
        source_ids = {agent_id for rows in self.dispatch_rows for agent_id in rows.agent_ids}
        return sorted({self.agent_id(source_id) for source_id in source_ids})

    @property
    def replays(self) -> list[int]:
        return sorted({0, *(replay for rows in self.dispatch_rows for replay in rows.pieces)})

    @cached_property
    def kernels(self) -> dict[int | None, Kernel]:
        """By the source's kernel ID."""
        kernel_ids = {kernel_id for rows in self.dispatch_rows for kernel_id in rows.kernel_ids}
        described = (frame for done in self.read("kernels") for frame in done.described["kernels"])
        return launched(described, kernel_ids)

    def dispatches(self, columns: Collection[str]) -> Iterator[tuple[int, pl.DataFrame]]:
        """Replays with their stated rows, in the order of `dispatch_key`."""
        return merged(self.dispatch_rows, columns)

    def keys(self, dispatch_ids: Keys, replay: int) -> Keys:
        if len(dispatch_ids) and dispatch_ids.max() >= HUGE_ID:
            ranks = HUGE_ID + self._huge_ids.searchsorted(dispatch_ids)
            dispatch_ids = np.where(dispatch_ids >= HUGE_ID, ranks, dispatch_ids)
        return dispatch_ids + first_key(self.key, replay)

    @cached_property
    def _huge_ids(self) -> Keys:
        return np.array(sorted({i for rows in self.dispatch_rows for i in rows.huge_ids}), np.int64)

    def rows(self, table: str, columns: Collection[str]) -> Iterator[pl.DataFrame]:
        """The rows of `api_calls`, `memory_copies` or `ranges`, with those `columns` it states."""
        if table == "ranges":
            for held in self._ranges:  # Paths can be far larger than all else, and are not held.
                yield Tree(held.load()).table() if "path" in columns else held.load(columns)
            return
        for reader in self.readers(table):
            yield from (held.load(columns) for held in reader.held(table, once=not self._keep))

    @cached_property
    def _ranges(self) -> list[holding.HeldFrame]:
        readers = self.readers("ranges")
        frames = [held.load() for reader in readers for held in reader.held("ranges")]
        if not frames:
            return []
        ranges, self.too_deep = nested(pl.concat(frames, how="diagonal_relaxed"))
        return [holding.HeldFrame(ranges, self.budget)]

    def definitions(self) -> Iterator[pl.DataFrame]:
        frames = [f for done in self.read("definitions") for f in done.described["definitions"]]
        if self.agents.supplied.definitions is not None:
            frames.append(self.agents.supplied.definitions)
        return for_agents(
            frames, self.agent_id, lambda: self.agents.gpus_of(self.key) or self.used_agents()
        )

    def blocks(self, keys: Keys | None, counters: frozenset[str] | None) -> Iterator[Block]:
        """`keys` are sorted, and of this process."""
        for reader in self.readers("samples"):
            for held in self._samples(reader, keys):
                if keys is None or self._may_hold(held, keys):
                    block = held.load()
                    placed = self.placement(block).apply(block)
                    if counters is None or not counters.isdisjoint(placed.layout.slots):
                        yield self._keyed(placed)

    def _samples(self, reader: SectionReader, keys: Keys | None) -> Iterator[holding.HeldBlock]:
        height = 0 if keys is None else max((rows.height for rows in self.dispatch_rows), default=0)
        if keys is None or len(keys) >= height:
            return reader.held("samples", once=not self._keep)
        dispatch_ids, glimpse = np.unique(keys % (1 << REPLAY_SHIFT)), None
        if height >= FEWEST_TO_GLIMPSE and dispatch_ids[-1] < HUGE_ID:
            glimpse = reader.glimpse(dispatch_ids, int(height * GLIMPSED_SHARE))
        return glimpse or reader.held("samples")

    def _may_hold(self, held: holding.HeldBlock, keys: Keys) -> bool:
        lowest, highest = self.keys(np.array([held.lowest, held.highest]), held.replay)
        return bool(keys.searchsorted(lowest) < keys.searchsorted(highest, "right"))

    def _keyed(self, block: Block) -> Block:
        keys = self.keys(block.dispatches, block.replay)
        return replace(block, agent_id=self.agent_id(block.agent_id), dispatches=keys)

    def placement(self, block: Block) -> Placement:
        agent_id = self.agent_id(block.agent_id)
        if agent_id not in self._placers:
            agent = self.agents.agent(agent_id)
            process = weakref.proxy(self)  # A cycle would keep spilled batches until a collection.
            vocabulary = Vocabulary(agent, lambda: by_name(process.definitions(), agent_id))
            self._placers[agent_id] = Placer(vocabulary, self.stated.bare_values)
        return self._placers[agent_id].placement(block)
