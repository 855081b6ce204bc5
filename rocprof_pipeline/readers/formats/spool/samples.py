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
            if arrangement is None or len(arrangement.slots) != count or not sound:
                message = "the samples of a dispatch fit no sound layout"
                yield Diagnostic("damaged_record", window.source, message, len(dispatch_ids))
                continue
            values = window.values(stated["tail"][rows], count, value_bytes)
            yield arrangement.block(agent_id, dispatch_ids, values)
            for code, message in arrangement.doubts:
                yield Diagnostic(code, window.source, message, len(dispatch_ids))

    def _learn(self, window: Window) -> None:
        frames = window.frames(Kind.LAYOUT)
        count, tail = pl.col("count"), pl.col("tail")
        frames = frames.filter(count.is_between(1, (pl.col("stop") - tail) // _ROW))
        named = window.with_fields(frames.with_columns(first=tail, tail=tail + count * _ROW))
        for layout_id, first, stop, names in named["layout_id", "first", "tail", "fields"].rows():
            self._stated[layout_id] = window.words[first:stop].reshape(-1, _ROW).copy(), names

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
