"""From rows with descriptive columns to kernels, dispatches and blocks."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.counters.layouts import Block, Layout
from rocprof_pipeline.readers.records import NO_AGENT, STATED, Item, Rows
from rocprof_pipeline.readers.sdk.rows import KERNEL_TRAITS, kernel_ids
from rocprof_pipeline.tables.diagnostics import Diagnostic

# A row that repeats a dispatch ID is numbered by its position, plus this.
RENUMBERED_FROM = 10**10
_TIMES = ("start_ns", "end_ns")


def described(frame: pl.DataFrame, names: dict[str, str]) -> pl.DataFrame:
    """The descriptive columns of `frame`, under our names."""
    rows = pl.DataFrame([frame[theirs].alias(ours) for ours, theirs in names.items()])
    agent = pl.col("agent_id") if "agent_id" in rows else pl.lit(None, pl.Int64)
    if rows.schema.get("agent_id") == pl.String:
        agent = agent.str.extract(r"(\d+)").cast(pl.Int64, strict=False)
    return rows.with_columns(
        pl.col("kernel_name").str.strip_chars(), agent_id=agent.fill_null(NO_AGENT)
    )


def with_stored_duration(rows: pl.DataFrame) -> pl.DataFrame:
    if not all(name in rows for name in _TIMES):
        return rows
    duration = pl.col("end_ns") - pl.col("start_ns")
    return rows.with_columns(stored_duration_ns=duration.cast(pl.Float64))


def with_whole_times(rows: pl.DataFrame) -> pl.DataFrame:
    """Times that were stored as doubles, to the nanosecond. Null where their digits are gone."""
    if rows.schema.get("start_ns") != pl.Float64:
        return rows
    kept = pl.any_horizontal(pl.col(*_TIMES) % 1e6 != 0)
    return rows.with_columns(
        pl.when(kept).then(pl.col(*_TIMES).round().cast(pl.Int64, strict=False))
    )


class Dispatches:
    """The batches of one table, in order. It numbers the kernels and keeps dispatch IDs apart."""

    def __init__(self, source: str, layout: Layout, order: NDArray[np.int64]) -> None:
        self._source, self._layout, self._order = source, layout, order
        self._seen = pl.Series(dtype=pl.Int64)
        self._highest = -np.inf
        self._renumbered = 0

    def items(self, rows: pl.DataFrame, values: NDArray[np.float64]) -> Iterator[Item]:
        """`values` has a row for each of `rows`, and the slots of the layout at `order`."""
        rows = with_whole_times(rows).with_columns(
            kernel_ids(rows[[name for name in KERNEL_TRAITS if name in rows]]),
            dispatch_id=self._distinct(rows["dispatch_id"]),
        )
        yield _stated("kernels", rows.unique("kernel_id", keep="first", maintain_order=True))
        yield _stated("dispatches", rows)
        if not self._layout.spans:
            return
        agents, ids = rows["agent_id"].to_numpy(), rows["dispatch_id"].to_numpy()
        for agent in np.unique(agents):
            block = Block(self._layout, int(agent), ids, values, order=self._order)
            yield block if (agents == agent).all() else block.rows(agents == agent)

    def diagnostics(self) -> Iterator[Diagnostic]:
        if self._renumbered:
            message = f"a dispatch ID repeats; each repeat is numbered from {RENUMBERED_FROM:,}"
            yield Diagnostic("repeated_dispatch_id", self._source, message, self._renumbered)

    def _distinct(self, ids: pl.Series) -> pl.Series:
        repeated = ~ids.is_first_distinct()
        if (ids <= self._highest).any():
            repeated |= ids.is_in(self._seen.implode())
        first = RENUMBERED_FROM + len(self._seen)
        self._seen.append(ids)
        self._highest = max(self._highest, ids.to_numpy().max())
        self._renumbered += int(repeated.sum())
        return pl.int_range(first, first + len(ids), eager=True).zip_with(repeated, ids)


def _stated(table: str, rows: pl.DataFrame) -> Rows:
    return Rows(table, rows.select(name for name in STATED[table] if name in rows))
