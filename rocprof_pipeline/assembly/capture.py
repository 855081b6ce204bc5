"""One run, as the layers above see it: the same from files, from memory and from a lake."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.counters.layouts import Block, Layout
from rocprof_pipeline.readers.files import SourceFile, verify_kept
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import conform, frame_schema


@dataclass(frozen=True)
class Collected:
    """A layout that some dispatches of one agent have in one pass."""

    agent_id: int
    pass_id: int
    layout: Layout


class Capture(ABC):
    """Nothing is read until it is asked for. Methods may be called from any thread."""

    name: str
    files: Sequence[SourceFile] = ()

    def verify(self) -> None:
        """Raise if one of the `files` that it is read from has changed."""
        verify_kept(self.files)

    @abstractmethod
    def capture_id(self) -> str:
        """The hash of the sources' bytes, which is costly the first time."""

    @abstractmethod
    def batches(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Just `columns` of a table, at least one of them and never `capture_id`.

        It serves all of `SCHEMAS` but `counters`, `samples` and `diagnostics`, which follow from
        the methods below. Rows come in the same order on every call; that of `dispatches` is by
        `dispatch_key`. Columns of `captures` other than `partial`, `passes` and `timing_pass` cost
        no reading.
        """

    @abstractmethod
    def blocks(
        self,
        dispatch_keys: NDArray[np.int64] | None = None,
        counters: frozenset[str] | None = None,
    ) -> Iterator[Block]:
        """The samples, with coordinates wherever they can be known.

        The arguments, of which the first is sorted, say what may be passed over; more than was
        asked for may come. A dispatch is in at most one block, and a block is of one pass.
        """

    @abstractmethod
    def layouts(self) -> list[Collected]:
        """Each layout that `blocks` gives, once. From files, this reads all samples."""

    @abstractmethod
    def diagnostics(self, complete: bool = False) -> list[Diagnostic]:
        """What has been noticed so far or, if `complete`, after reading and checking it all."""

    def table(self, table: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
        schema = frame_schema(table)
        columns = schema.names()[1:] if columns is None else columns
        empty = conform(pl.DataFrame(), schema, columns)
        return pl.concat([empty, *self.batches(table, columns)], rechunk=False)

    def agents(self) -> dict[int, Agent]:
        """Every `agent_id`. One that the source does not describe has no architecture."""
        rows = self.table("agents").iter_rows(named=True)
        return {row["agent_id"]: Agent.of({**row, **dict.fromkeys(PLACE)}) for row in rows}


# What tells one card from its twin, and so would keep the two from sharing a compiled plan.
PLACE = ("agent_id", "node_id", "logical_node_id", "gpu_index", "gpu_id")
