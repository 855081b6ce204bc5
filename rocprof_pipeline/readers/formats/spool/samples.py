"""From LAYOUT and SAMPLES frames to blocks. Each layout is arranged once."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.readers.equal_rows import equal_rows
from rocprof_pipeline.readers.formats.spool.frames import (
    INSTANCE_WORDS,
    VALUE_TYPES,
    Kind,
    Window,
    Words,
)
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError

if TYPE_CHECKING:
    from rocprof_pipeline.counters.arrangement import Arrangement

_ROW = len(INSTANCE_WORDS)
_ALIKE = ("layout_id", "agent_id", "count", "value_bytes", "width")


class Layouts:
    """The layouts that one spool has stated so far. `agents` is its table of agents."""

    def __init__(self, agents: pl.DataFrame) -> None:
        self._agents = {row["agent_id"]: Agent.of(row) for row in agents.iter_rows(named=True)}
        self._stated: dict[int, tuple[Words, list[str]]] = {}
        # For layouts in which a counter has several names: the value that each of its rows takes.
        self._repeated: dict[int, Words] = {}
        self._counts: dict[int, int] = {}
        self._arranged: dict[tuple[int, int], Arrangement | None] = {}

    def blocks(self, window: Window) -> Iterator[Block | Diagnostic]:
        if window.has(Kind.LAYOUT):
            self._learn(window)
        stated = window.columns(Kind.SAMPLES)
        stated["width"] = stated["stop"] - stated["tail"]
        keys = np.column_stack([stated[name] for name in _ALIKE])
        for first, rows in sorted(equal_rows(keys)):
            layout_id, agent_id, count, value_bytes, width = keys[first].tolist()
            dispatch_ids = stated["dispatch_id"][rows].copy()
            if (layout_id, agent_id) not in self._arranged:
                self._arranged[layout_id, agent_id] = self._arrange(layout_id, agent_id)
            arrangement = self._arranged[layout_id, agent_id]
            sound = value_bytes in VALUE_TYPES and 0 <= 8 * width - count * value_bytes < 8
            taken = self._repeated.get(layout_id)
            if arrangement is None or self._counts[layout_id] != count or not sound:
                message = "the samples of a dispatch fit no sound layout"
                yield Diagnostic("damaged_record", window.source, message, len(dispatch_ids))
                continue
            values = window.values(stated["tail"][rows], count, value_bytes)
            if taken is not None:
                values = values.take(taken, axis=1)
            yield arrangement.block(agent_id, dispatch_ids, values)
            for code, message in arrangement.diagnostics:
                yield Diagnostic(code, window.source, message, len(dispatch_ids))

    def _learn(self, window: Window) -> None:
        frames = window.frames(Kind.LAYOUT)
        count, tail = pl.col("count"), pl.col("tail")
        frames = frames.filter(count.is_between(1, (pl.col("stop") - tail) // _ROW))
        named = window.with_fields(frames.with_columns(first=tail, tail=tail + count * _ROW))
        for layout_id, first, stop, names in named["layout_id", "first", "tail", "fields"].rows():
            instances = window.words[first:stop].reshape(-1, _ROW).copy()
            self._counts[layout_id] = len(instances)
            if any("=" in name for name in names):
                self._repeated[layout_id], instances, names = _for_each_name(instances, names)
            self._stated[layout_id] = instances, names

    def _arrange(self, layout_id: int, agent_id: int) -> "Arrangement | None":
        from rocprof_pipeline.counters.arrangement import arrange
        from rocprof_pipeline.counters.instance_ids import encode

        if layout_id not in self._stated:
            return None
        instances, names = self._stated[layout_id]
        positions = dict(zip(INSTANCE_WORDS[2:], instances.T[2:], strict=True))
        try:
            # The positions are the SDK's own reading of its IDs, so they hold for any release.
            ids = encode(instances[:, 1], positions)
            return arrange(ids, dict(enumerate(names)), self._agents.get(agent_id, Agent(None)))
        except ProfilerError:
            return None


def _for_each_name(instances: Words, joined: list[str]) -> tuple[Words, Words, list[str]]:
    """The rows of each counter once for each of its names: where they were, and what they are."""
    named = [(index, name) for index, names in enumerate(joined) for name in names.split("=")]
    rows = [np.flatnonzero(instances[:, 1] == index) for index, _ in named]
    taken = np.concatenate(rows)
    repeated = instances[taken]
    repeated[:, 1] = np.repeat(np.arange(len(rows)), [len(own) for own in rows])
    return taken, repeated, [name for _, name in named]
