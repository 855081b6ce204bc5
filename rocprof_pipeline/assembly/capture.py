"""One run, as the layers above see it: the same from files, from memory and from a lake."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from weakref import WeakKeyDictionary

import polars as pl

from rocprof_pipeline.assembly.agents import kind_of
from rocprof_pipeline.assembly.keys import Keys
from rocprof_pipeline.assembly.model import Model
from rocprof_pipeline.counters.blocks import block_of
from rocprof_pipeline.counters.layouts import REPEAT, Block, Layout, Span
from rocprof_pipeline.readers.files import SourceFile, verify_kept
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic, is_lossy
from rocprof_pipeline.tables.frames import conform, frame_of, frame_schema


@dataclass(frozen=True)
class Collected:
    """A layout that some dispatches of one agent have in one pass."""

    agent_id: int
    pass_id: int
    layout: Layout


@dataclass(frozen=True)
class Description:
    """The columns of `captures` that are known without reading any record."""

    name: str
    format: str
    sources: Sequence[str] = ()
    tool_version: str | None = None
    command: str | None = None
    hosts: Sequence[str] = ()
    architectures: Sequence[str] = ()
    processes: int = 1
    timing_pass: int = 1
    run_time: datetime | None = None
    run_time_source: str | None = None
    date: str | None = None
    tags: Sequence[str] = ()
    merged: bool = False
    simulated: bool = False


class Capture(ABC):
    """Only the methods named `read` read records. All may be called from any thread."""

    files: Sequence[SourceFile] = ()
    # Whether its samples are of whole dispatches, which is what known faults are told by.
    has_totals = True

    @property
    @abstractmethod
    def description(self) -> Description: ...

    @property
    def name(self) -> str:
        return self.description.name

    def verify(self) -> None:
        """Raise if one of the `files` that it is read from has changed."""
        verify_kept(self.files)

    @abstractmethod
    def diagnostics(self) -> list[Diagnostic]:
        """What has been found in what has been read so far."""

    def read_diagnostics(self) -> list[Diagnostic]:
        """What is found once all has been read and checked."""
        return self.diagnostics()

    @abstractmethod
    def read_id(self) -> str:
        """The hash of the sources' bytes."""

    def read_passes(self) -> int:
        return 1

    def read_partial(self) -> bool:
        return is_lossy(self.read_diagnostics())

    @abstractmethod
    def read_blocks(
        self, dispatch_keys: Keys | None = None, counters: frozenset[str] | None = None
    ) -> Iterator[Block]:
        """The samples, with coordinates wherever they can be known.

        The arguments, of which the first is sorted, say what may be passed over; more than was
        asked for may come. A dispatch is in at most one block, and a block is of one pass.
        """

    @abstractmethod
    def read_layouts(self) -> list[Collected]:
        """Each layout that `read_blocks` gives, once. From files, this reads all samples."""

    def read_batches(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Just `columns` of any table but `samples`: at least one, and never `capture_id`.

        Rows come in the same order on every call; that of `dispatches` is by `dispatch_key`.
        """
        if table == "captures":
            costly = {"passes": self.read_passes, "partial": self.read_partial}
            row = {name: read() for name, read in costly.items() if name in columns}
            yield frame_of(table, [vars(self.description) | row], columns)
        elif table == "diagnostics":
            yield diagnostics_frame(self.read_diagnostics(), columns)
        elif table == "counters":
            yield frame_of(table, _counters(self), columns)
        elif table in ("operators", "modules"):
            sources = ("ranges", "operators", "modules")
            if any(
                rows.height for its in sources for rows in self._read_stated(its, ["thread_id"])
            ):
                yield from self.read_model().batches(table, columns)
        else:
            yield from self._read_stated(table, columns)

    def read_some(self, table: str, columns: Sequence[str], keys: Keys) -> Iterator[pl.DataFrame]:
        """As `read_batches`, with at least the rows of the dispatches with these keys."""
        return self.read_batches(table, columns)

    def read_model(self) -> Model:
        """Only that of the latest capture is kept, since queries take one capture at a time."""
        if (model := _latest_model.get(self)) is None:
            _latest_model.clear()
            model = _latest_model[self] = Model(self._read_stated)
        return model

    @abstractmethod
    def _read_stated(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The same, of a table that sources state. One that the capture lacks gives nothing."""

    def read(self, table: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        schema = frame_schema(table)
        columns = schema.names()[1:] if columns is None else columns
        frames = list(self.read_batches(table, columns))
        return pl.concat(frames or [conform(pl.DataFrame(), schema, columns)], rechunk=False)

    def read_agents(self) -> dict[int, Agent]:
        """Every `agent_id`. One that the source does not describe has no architecture."""
        return {row["agent_id"]: kind_of(row) for row in self.read("agents").iter_rows(named=True)}


_latest_model: WeakKeyDictionary[Capture, Model] = WeakKeyDictionary()


def diagnostics_frame(found: Iterable[Diagnostic], columns: Sequence[str]) -> pl.DataFrame:
    return frame_of("diagnostics", [{**vars(d), "severity": d.severity} for d in found], columns)


def _counters(capture: Capture) -> list[dict[str, Any]]:
    """The rows of `counters`. Where dispatches differ, the fullest counts."""
    fullest: dict[tuple[int, str], Span] = {}
    for each in capture.read_layouts():
        for span in each.layout.spans:
            if span.count > fullest.setdefault((each.agent_id, span.counter), span).count:
                fullest[each.agent_id, span.counter] = span
    agents = capture.read_agents()
    architectures = {agent_id: agent.architecture for agent_id, agent in agents.items()}
    stated = {
        (architectures.get(row["agent_id"]), row["counter"]): row
        for row in capture.read("definitions").iter_rows(named=True)
    }
    rows = []
    for (agent_id, name), span in sorted(fullest.items()):
        row = stated.get((architectures.get(agent_id), name), {})
        axes = [axis for axis in span.dimensions or () if axis[0] != REPEAT]
        placed = span.dimensions is not None and not span.summed
        guessed = None if row.get("formula") else block_of(name, architectures.get(agent_id))
        rows.append(
            {
                **row,
                "agent_id": agent_id,
                "counter": name,
                "block": row.get("block") or guessed,
                "dimensions": [axis for axis, _ in axes] if placed else None,
                "extents": [extent for _, extent in axes] if placed else None,
                "instances": span.count,
                "summed": span.summed,
            }
        )
    return rows
