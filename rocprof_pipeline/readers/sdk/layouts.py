"""From the counter handles of one dispatch, which is all that a file keeps, to its layout."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.counters.blocks import block_of, dimensions
from rocprof_pipeline.counters.layouts import MAX_INSTANCES, Dimensions, Layout, Span
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

Columns = NDArray[np.int64]
# Adjacent values of one counter.
Run = tuple["Counter", Columns]
# The code and the message of a diagnostic.

# ROCm 7.2 puts the agent above the counter's number.
_NUMBER = 0xFFFF
_ACCUMULATED = re.compile(r"accumulate\(\s*(\w+)\s*,\s*(\w+)\s*\)")


@dataclass(frozen=True)
class Counter:
    """A counter or a metric as the file describes it. `dimensions` are in sample order."""

    name: str
    formula: str | None = None
    dimensions: Dimensions | None = None

    @property
    def level(self) -> str | None:
        """The level counter of which this is the accumulated reading, if it is one."""
        match = _ACCUMULATED.fullmatch((self.formula or self.name).strip())
        return match[1] if match else None


@dataclass(frozen=True, eq=False)
class Execution:
    """What one execution of a kernel gave.

    `order` is as in `Block`. In it, the column after the last stands for a value that is absent.
    """

    layout: Layout
    order: Columns | None
    diagnostics: tuple[Diagnostic, ...]


class Layouts:
    """The layouts of one file, each worked out once.

    `counters` has the agent, the handle and the description of each. With `flat_replays`, the
    values of a replayed kernel's executions follow each other under one dispatch. `room` is the
    most values a dispatch that the writer could keep.
    """

    def __init__(
        self,
        source: str,
        agents: pl.DataFrame,
        counters: Iterable[tuple[int, int, Counter]],
        *,
        flat_replays: bool = False,
        room: int | None = None,
    ) -> None:
        self._source, self._flat_replays, self._room = source, flat_replays, room
        self._agents = {row["agent_id"]: Agent.of(row) for row in agents.iter_rows(named=True)}
        self._counters: dict[tuple[int | None, int], Counter] = {}
        for agent_id, handle, counter in counters:
            for owner in (agent_id, None):
                self._counters[owner, handle] = counter
                self._counters.setdefault((owner, handle & _NUMBER), counter)
        self.executions = lru_cache(maxsize=256)(self._executions)

    def _executions(self, agent_id: int, handles: bytes) -> list[Execution]:
        """`handles` are the bytes of an Int64 array."""
        agent = self._agents.get(agent_id, Agent(None))
        sequence = np.frombuffer(handles, np.int64)
        starts = np.flatnonzero(np.diff(sequence)) + 1
        runs = [
            (self._counter(agent_id, int(sequence[columns[0]])), columns)
            for columns in np.split(np.arange(sequence.size), starts)
        ]
        replayed = self._flat_replays and _is_replayed(agent, runs)
        parts = _replays(runs) if replayed else [runs]
        return [self._execution(agent, part, sequence.size) for part in parts]

    def _counter(self, agent_id: int, handle: int) -> Counter:
        for key in (handle, handle & _NUMBER):
            for owner in (agent_id, None):
                if counter := self._counters.get((owner, key)):
                    return counter
        return _Unnamed(f"counter_{handle}")

    def _execution(self, agent: Agent, runs: list[Run], width: int) -> Execution:
        columns = _gathered(runs)
        diagnostics = [*_levels(agent, columns), *self._cut(agent, columns, width)]
        spans = []
        for counter, own in columns.items():
            if own.size > MAX_INSTANCES:
                cause = f"{counter.name} has {own.size:,} values in one dispatch"
                raise SourceError(self._source, f"{cause}; the limit is {MAX_INSTANCES:,}")
            if isinstance(counter, _Unnamed):
                diagnostics.append(("unnamed_counter", f"the file does not name {counter.name}"))
            stated = _only_stated(agent, counter)
            if stated not in (0, own.size):
                code = "missing_instances" if own.size < stated else "extra_instances"
                seen = f"has {own.size} of {stated} values, which get no coordinates"
                diagnostics.append((code, f"{counter.name} {seen}"))
            if own.size < stated <= MAX_INSTANCES:
                columns[counter] = np.pad(own, (0, stated - own.size), constant_values=width)
            fits = _size(counter.dimensions) == own.size
            extents = counter.dimensions if fits else None
            spans.append(Span(counter.name, columns[counter].size, extents))
        order = np.concatenate(list(columns.values()))
        return Execution(
            Layout(tuple(spans)),
            None if np.array_equal(order, np.arange(width)) else order,
            tuple(Diagnostic(code, self._source, message) for code, message in diagnostics),
        )

    def _cut(
        self, agent: Agent, columns: dict[Counter, Columns], width: int
    ) -> Iterable[tuple[str, str]]:
        if width != self._room:
            return
        last, own = next(reversed(columns.items()))
        limit, expected = f"this release keeps {width} values a dispatch", _instances(agent, last)
        if own.size < expected:
            cut = f"{last.name} has {own.size} of {expected}, and later counters are lost"
            yield "values_cut", f"{limit}: {cut}"
        else:
            yield "values_at_limit", f"{limit}: any counter after {last.name} is lost"


class _Unnamed(Counter):
    """A handle that the file does not describe."""


def _only_stated(agent: Agent, counter: Counter) -> int:
    """How many values the file says, or 0 where `assembly` can tell that from the topology."""
    is_known = counter.formula or _topology(agent, counter) is not None
    return 0 if is_known else _size(counter.dimensions)


def _size(extents: Dimensions | None) -> int:
    return 0 if extents is None else math.prod(extent for _, extent in extents)


def _topology(agent: Agent, counter: Counter) -> Dimensions | None:
    block = block_of(counter.level or counter.name, agent.architecture)
    return dimensions(agent, block) if block else None


def _instances(agent: Agent, counter: Counter) -> int:
    """How many values the hardware gives for the counter, or 0 if that is not known."""
    return _size(_topology(agent, counter)) or _size(counter.dimensions)


def _gathered(runs: list[Run]) -> dict[Counter, Columns]:
    by_name: dict[str, tuple[Counter, list[Columns]]] = {}
    for counter, columns in runs:
        by_name.setdefault(counter.name, (counter, []))[1].append(columns)
    return {counter: np.concatenate(parts) for counter, parts in by_name.values()}


def _is_replayed(agent: Agent, runs: list[Run]) -> bool:
    """Whether a counter comes back, and not merely with the rest of its instances."""
    first = {counter: columns.size for counter, columns in reversed(runs)}
    return any(
        first[counter] < columns.size > _instances(agent, counter)
        for counter, columns in _gathered(runs).items()
    )


def _replays(runs: list[Run]) -> list[list[Run]]:
    """An execution has each counter once and, as the SDK writes it, in the order of the names."""
    by_return: list[list[Run]] = []
    by_name: list[list[Run]] = []
    seen: set[str] = set()
    for run in runs:
        name = run[0].name
        if not by_return or name in seen:
            by_return.append([])
            seen = set()
        if not by_name or name <= by_name[-1][-1][0].name:
            by_name.append([])
        seen.add(name)
        by_return[-1].append(run)
        by_name[-1].append(run)
    return by_name if len(by_name) == len(by_return) else by_return


def _levels(agent: Agent, columns: dict[Counter, Columns]) -> Iterable[tuple[str, str]]:
    """The SDK files the plain and the accumulated readings of a level counter under one ID."""
    readings: dict[str, dict[str, Counter]] = {}
    for counter in columns:
        for level, mode in _ACCUMULATED.findall(counter.formula or counter.name):
            readings.setdefault(level, {})[mode] = counter
        if not counter.formula:
            readings.setdefault(counter.name, {})["plain"] = counter
    for level, by_mode in readings.items():
        users = [by_mode[mode] for mode in sorted(by_mode, key=lambda mode: mode != "plain")]
        plain, names = by_mode.get("plain"), " and ".join(user.name for user in users)
        if len(users) < 2 or (plain and columns[plain].size == _instances(agent, plain)):
            continue
        if plain and len(users) == 2 and users[1].level and _part(agent, columns, users):
            yield "level_twins_parted", f"{names} each held the readings of both"
        else:
            yield "level_readings_mixed", f"{names} read {level} in different ways in one pass"


def _part(agent: Agent, columns: dict[Counter, Columns], twins: list[Counter]) -> bool:
    """Narrow the columns of each twin. Both hold, XCC by XCC, the plain readings and the others."""
    instances, xccs = _instances(agent, twins[0]), int(agent.properties.get("num_xcc", 1))
    if instances % xccs or any(columns[twin].size != 2 * instances for twin in twins):
        return False
    for half, twin in enumerate(twins):
        columns[twin] = columns[twin].reshape(xccs, 2, -1)[:, half].ravel()
    return True
