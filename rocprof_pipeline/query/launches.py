"""The launches of one capture, in batches that have the same inputs, with their passes joined."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.assembly.keys import Rows, among, rows_of
from rocprof_pipeline.counters.layouts import Block, Layout, Span
from rocprof_pipeline.metrics.collected import SpoiltInputs, in_pass
from rocprof_pipeline.query.lazy import columns_of
from rocprof_pipeline.query.scope import Scope, one_for_each_launch
from rocprof_pipeline.query.spoilt import Causes, Inspection

PassLayouts = tuple[tuple[int, Layout], ...]
# Blocks by their pass, their layout and what is wrong with them.
_Parts = dict[tuple[int, Layout, Causes], list[Block]]

WINDOW_LAUNCHES = 1 << 20
_WINDOW_VALUES = 1 << 22
_NOTHING = Layout(())


@dataclass(frozen=True, eq=False)
class Batch:
    """`rows` index `Launches.frame`. `layouts` has the preferred pass first."""

    rows: Rows
    layouts: PassLayouts
    block: Block
    spoilt: SpoiltInputs = frozenset()

    def parts(self, most_rows: int) -> Iterator["Batch"]:
        if len(self.rows) <= most_rows:
            yield self
            return
        for start in range(0, len(self.rows), most_rows):
            part = slice(start, start + most_rows)
            yield replace(self, rows=self.rows[part], block=self.block.rows(part))


class Launches:
    """`frame` has a row a launch, by `launch_key`, with at least `columns`.

    `numbers` are the columns that formulas use, which differ from pass to pass. `window` has the
    dispatches if they were read already, and `is_part` says that there are others.
    """

    def __init__(
        self,
        scope: Scope,
        columns: Sequence[str],
        numbers: Collection[str] = (),
        conditions: Sequence[pl.Expr] = (),
        limit: int | None = None,
        window: pl.DataFrame | None = None,
        is_part: bool = False,
    ) -> None:
        self.scope, self._numbers, self._is_part = scope, numbers, is_part
        self.joined = scope.capture.read_passes() > 1
        wanted = _needed(columns, numbers, conditions, self.joined)
        frame = scope.read_dispatches(wanted) if window is None else window
        self._dispatches = frame if self.joined else frame.clear()
        frame = one_for_each_launch(frame) if self.joined else frame
        self.frame = (frame.filter(conditions) if conditions else frame)[:limit].rechunk()
        self._is_whole = not scope.filters and self.frame.height == frame.height
        self._first_pass = scope.capture.description.timing_pass if self.joined else 0
        self._inspection: Inspection | None = None

    @classmethod
    def in_windows(
        cls,
        scope: Scope,
        columns: Sequence[str],
        numbers: Collection[str],
        conditions: Sequence[pl.Expr],
    ) -> Iterator["Launches"]:
        """All launches, a million or so at a time. Those of several passes come at once."""
        window = partial(cls, scope, columns, numbers, conditions, None)
        if scope.capture.read_passes() > 1:
            yield window()
            return
        wanted, is_part = _needed(columns, numbers, conditions, False), False
        held: list[pl.DataFrame] = []
        for frame in scope.read_batches("dispatches", wanted):
            if sum(map(len, held)) >= WINDOW_LAUNCHES:
                yield window(pl.concat(held), is_part := True)
                held = []
            held.append(frame[wanted])
        yield window(pl.concat(held) if held else None, is_part)

    def batches(self, counters: frozenset[str] | None, only: Rows | None = None) -> Iterator[Batch]:
        """Each launch, or each of the sorted rows `only`, once. One without samples comes too."""
        left = np.ones(self.frame.height, bool)
        if only is not None:
            left[:] = False
            left[only] = True
        if left.any() and counters != frozenset():
            read = self._across_passes if self.joined else self._of_one_pass
            for batch in read(counters, only):
                left[batch.rows] = False
                yield batch
        if left.any():
            yield from self._uncounted(np.flatnonzero(left))

    @cached_property
    def timed(self) -> NDArray[np.bool_]:
        """Whether the timing pass has each launch; all, if the filters leave nothing of it."""
        if self.joined and self.frame["timed"].any():
            return self.frame["timed"].to_numpy()
        return np.ones(self.frame.height, bool)

    def most_in_one_pass(self, kinds: Rows) -> tuple[Rows, NDArray[np.float64]]:
        """Each of the `kinds` of launches, with the most that one pass has of it.

        Passes that launched other grids have no launch in common, and are still one program.
        """
        rows = rows_of(
            self.frame["launch_key"].to_numpy(), self._dispatches["launch_key"].to_numpy()
        )
        passes = pl.DataFrame({"kind": kinds[rows[rows >= 0]]}).with_columns(
            self._dispatches["pass_id"].filter(rows >= 0)
        )
        most = passes.group_by(pl.all()).len().group_by("kind").agg(pl.max("len"))
        return most["kind"].to_numpy(), most["len"].cast(pl.Float64).to_numpy()

    def numbers(self, rows: Rows) -> dict[str, NDArray[np.float64]]:
        return {name: column[rows] for name, column in self._number_arrays.items()}

    @cached_property
    def _number_arrays(self) -> dict[str, NDArray[np.float64]]:
        return {
            name: its.cast(pl.Float64).to_numpy() for name, its in self._number_columns().items()
        }

    def _number_columns(self) -> dict[str, pl.Series]:
        """A pass that lacks a value, as an old counter file lacks times, takes the launch's."""
        columns = {name: self.frame[name] for name in self._numbers}
        if self.joined and columns:
            in_order = self.frame.select("launch_key")
            passes = {self._first_pass, *self._dispatches["pass_id"].unique()}
            for pass_id in passes | {each.pass_id for each in self.scope.capture.read_layouts()}:
                own = self._dispatches.filter(pass_id=pass_id).unique("launch_key")
                own = in_order.join(own, on="launch_key", how="left", maintain_order="left")
                for name in self._numbers:
                    columns[in_pass(name, pass_id)] = own[name].fill_null(columns[name])
        return columns

    def _uncounted(self, rows: Rows) -> Iterator[Batch]:
        agent_ids = self.frame["agent_id"].gather(rows).fill_null(-1)
        for agent_id in agent_ids.unique():
            own = rows[(agent_ids == agent_id).to_numpy()]
            for part in np.array_split(own, 1 + (len(own) >> 16)):
                block = Block(_NOTHING, agent_id, part, np.empty((len(part), 0)))
                yield Batch(part, ((self._first_pass, _NOTHING),), block)

    def _blocks(
        self, keys: Rows, counters: frozenset[str] | None, is_whole: bool = False
    ) -> Iterator[tuple[Block, Rows, Causes]]:
        """The samples of the sorted `keys`: where they are among those, and what is wrong."""
        inspection = self._inspection = self._inspection or Inspection(self.scope, counters)
        for read in self.scope.capture.read_blocks(None if is_whole else keys, inspection.needed):
            block, rows = among(read, keys)
            for part, causes in inspection.parts(block) if len(rows) else ():
                yield (
                    (block, rows, causes)
                    if part is None
                    else (block.rows(part), rows[part], causes)
                )

    def _of_one_pass(self, counters: frozenset[str] | None, only: Rows | None) -> Iterator[Batch]:
        keys = self.frame["dispatch_key"].to_numpy()
        keys = keys if only is None else keys[only]
        is_whole, awaited = self._is_whole and only is None, len(keys)
        for block, rows, causes in self._blocks(keys, counters, is_whole and not self._is_part):
            spoilt = frozenset((0, *cause) for cause in causes)
            yield Batch(rows if only is None else only[rows], ((0, block.layout),), block, spoilt)
            awaited -= len(rows)
            if not (awaited or is_whole):
                return

    def _across_passes(self, counters: frozenset[str] | None, only: Rows | None) -> Iterator[Batch]:
        keys = self._dispatches["dispatch_key"].to_numpy()
        pass_ids = self._dispatches["pass_id"].to_numpy()
        launches = self._dispatches["launch_key"].to_numpy()
        launch_rows = rows_of(self.frame["launch_key"].to_numpy(), launches)
        widths: dict[int, int] = defaultdict(int)
        for each in self.scope.capture.read_layouts():
            widths[each.pass_id] = max(widths[each.pass_id], each.layout.width)
        rows = np.arange(self.frame.height) if only is None else only
        for window in np.array_split(rows, 1 + len(rows) * sum(widths.values()) // _WINDOW_VALUES):
            chosen = np.flatnonzero(np.isin(launch_rows, window))
            parts: _Parts = defaultdict(list)
            for block, found, causes in self._blocks(keys[chosen], counters):
                block, own = block if counters is None else block.only(counters), chosen[found]
                if block.layout.spans:
                    dense = Block(block.layout, block.agent_id, launch_rows[own], block.values)
                    parts[int(pass_ids[own[0]]), block.layout, causes].append(dense)
            if parts:
                yield from self._joined(window, parts)

    def _joined(self, window: Rows, parts: _Parts) -> Iterator[Batch]:
        """The blocks of `parts` have rows of `frame` in place of dispatches."""
        kinds = sorted(parts, key=lambda kind: kind[0])
        places = np.full((len(kinds), len(window)), -1)
        agent_ids = np.full(len(window), -1)
        for place, kind in zip(places, kinds, strict=True):
            held = np.searchsorted(window, np.concatenate([b.dispatches for b in parts[kind]]))
            place[held] = np.arange(len(held))
            agent_ids[held] = np.concatenate([[b.agent_id] * len(b.data) for b in parts[kind]])
        values = [np.concatenate([block.data for block in parts[kind]]) for kind in kinds]
        traits, alike = np.unique(np.vstack([places >= 0, agent_ids]), axis=1, return_inverse=True)
        for number, (*has, agent_id) in enumerate(traits.T.tolist()):
            own, present = np.flatnonzero(alike == number), np.flatnonzero(has).tolist()
            if present:
                layouts = {self._first_pass: _NOTHING} | dict(kinds[i][:2] for i in present)
                spoilt = frozenset((kinds[i][0], *why) for i in present for why in kinds[i][2])
                spans = tuple(
                    replace(span, counter=in_pass(span.counter, kinds[i][0]))
                    for i in present
                    for span in kinds[i][1].spans
                )
                data = np.hstack([values[i][places[i, own]] for i in present])
                block = Block(Layout(spans), agent_id, window[own], data)
                yield Batch(window[own], tuple(layouts.items()), block, spoilt)


def _needed(
    columns: Sequence[str], numbers: Collection[str], conditions: Sequence[pl.Expr], joined: bool
) -> list[str]:
    of_passes = ["launch_key", "pass_id", "timed"] if joined else []
    wanted = ["dispatch_key", "agent_id", *columns, *numbers, *columns_of(conditions), *of_passes]
    return list(dict.fromkeys(wanted))


def all_collected(scope: Scope, agent_id: int) -> PassLayouts:
    """Every input that any dispatch has on this kind of GPU, as if one launch had them all."""

    def kind(of: int) -> object:
        agent = scope.read_agents().get(of)
        return agent and (agent.architecture, agent.properties.get("simd_count"))

    joined = scope.capture.read_passes() > 1
    passes: dict[int, dict[str, Span]] = {
        scope.capture.description.timing_pass if joined else 0: {}
    }
    for each in sorted(scope.capture.read_layouts(), key=lambda each: each.pass_id):
        if kind(each.agent_id) == kind(agent_id):
            spans = passes.setdefault(each.pass_id if joined else 0, {})
            for span in each.layout.spans:
                if span.counter not in spans or span.count > spans[span.counter].count:
                    spans[span.counter] = span
    return tuple((pass_id, Layout(tuple(spans.values()))) for pass_id, spans in passes.items())
