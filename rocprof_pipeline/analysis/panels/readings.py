"""What the names in formulas mean on one capture, and their values for each launch."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.assembly.keys import among
from rocprof_pipeline.counters.layouts import Block, Layout
from rocprof_pipeline.readers.formats import workload

Reals = NDArray[np.float64]

# The columns of a workload's table that are not counters, as `dispatches` and `kernels` name them.
DESCRIPTIVE = {
    "Dispatch_ID": "dispatch_id",
    "Grid_Size": "grid_size",
    "Workgroup_Size": "workgroup_size",
    "LDS_Per_Workgroup": "lds_bytes",
    "Scratch_Per_Workitem": "scratch_bytes",
    "Arch_VGPR": "vgpr_count",
    "Accum_VGPR": "accum_vgpr_count",
    "SGPR": "sgpr_count",
    "Start_Timestamp": "start_ns",
    "End_Timestamp": "end_ns",
    "duration_ns": "duration_ns",
}
_ACCUMULATED = "_ACCUM"
_INSTANCE = re.compile(r"(\w+)\[(\d{1,9})\]")
_POLICY = "iteration_multiplexing"
_SHAPE = ("kernel_name", "grid_size", "workgroup_size", "lds_bytes")


class NotCollected(Exception):
    """Why a name has no values."""


class Input(NamedTuple):
    """A counter or a descriptive column, as one pass has it."""

    name: str
    pass_id: int


class Readings:
    """`dispatches` has all passes of the launches, with `DESCRIPTIVE` and each launch's `row`."""

    def __init__(self, capture: Capture, dispatches: pl.DataFrame, rows: int) -> None:
        self.rows = self.rows_read = rows
        self._capture, self._dispatches = capture, dispatches.sort("dispatch_key")
        self._keys = self._dispatches["dispatch_key"].to_numpy()
        self._held: list[tuple[Block, int, NDArray[np.int64]]] = []
        self._described = cache(self._read_described)
        self._levels = level_passes(capture)
        # rocprofiler-compute takes totals as they are stored, and never adds up the channels.
        self._add_up = not is_workload(capture)
        present = set(dispatches.select("agent_id", "pass_id").unique().rows())
        self._layouts: dict[int, list[Layout]] = defaultdict(list)
        for collected in capture.read_layouts():
            if (collected.agent_id, collected.pass_id) in present:
                self._layouts[collected.pass_id].append(collected.layout)
        order = dispatches.sort("timed", "pass_id", descending=[True, False])["pass_id"]
        self._passes = [
            p for p in order.unique(maintain_order=True) if p not in self._levels.values()
        ]
        # rocprofiler-compute stacks long tables by name. The first pass then times a launch, and
        # the last reading of a counter counts.
        self.stacked = not self._add_up and not stated(capture, "wide_passes")
        if self.stacked:
            sources = dict(capture.read("processes", ["pass_id", "source"]).rows())
            self._passes.sort(key=lambda pass_id: (sources[pass_id], pass_id))

    def find(self, name: str, level: str | None = None) -> Input:
        """With a `level`, names are taken from the pass that accumulated that level counter."""
        backwards = self.stacked and name not in DESCRIPTIVE
        names, passes = _names_of(name), self._passes[::-1] if backwards else self._passes
        if level:
            accumulators = _names_of(level + _ACCUMULATED)
            names = accumulators if name == workload.ACCUMULATOR else names
            passes = self._passes_of_level(level, accumulators, passes)
        for pass_id in passes:
            for candidate in names:
                if self._has(candidate, pass_id):
                    return Input(candidate, pass_id)
        if level in self._levels:
            raise NotCollected(f"{level}.csv has no {name}")
        raise NotCollected(f"{name} was not {'recorded' if name in DESCRIPTIVE else 'collected'}")

    def in_level_files(self) -> list[str]:
        """The `X_ACCUM` that level files have. Panels that use such names do not look there."""
        names = {level + _ACCUMULATED: pass_id for level, pass_id in self._levels.items()}
        return [name for name, pass_id in names.items() if self._has(_names_of(name)[0], pass_id)]

    @cached_property
    def pass_lengths(self) -> dict[int, float]:
        """The mean duration in each pass, over the launches that all of them timed."""
        timed = self._dispatches.filter(
            pl.col("pass_id").is_in(self._passes), pl.col("duration_ns") > 0
        )
        common = timed.filter(pl.len().over("row") >= pl.col("pass_id").n_unique())
        return dict(common.group_by("pass_id").agg(pl.mean("duration_ns")).rows())

    def length(self, source: Input) -> float | None:
        """The mean duration of the executions that were read for an input."""
        return self.pass_lengths.get(source.pass_id)

    def values(self, inputs: Sequence[Input]) -> Reals:
        """Inputs by launches. NaN where a launch has no reading."""
        values = np.full((len(inputs), self.rows_read), np.nan)
        counters: dict[int, dict[str, int]] = defaultdict(dict)
        for at, (name, pass_id) in enumerate(inputs):
            if name in DESCRIPTIVE:
                values[at] = self._described(name, pass_id)
            else:
                counters[pass_id][name] = at
        wanted = frozenset(s for names in counters.values() for n in names for s in _spans_of(n))
        slots: dict[tuple[Layout, int], _Slots] = {}
        for block, pass_id, rows in (self._held or self._blocks(wanted)) if wanted else ():
            if pass_id not in counters:
                continue
            if (block.layout, pass_id) not in slots:
                slots[block.layout, pass_id] = self._slots(block.layout, counters[pass_id])
            slots[block.layout, pass_id].copy(block, values, rows)
        return values

    def hold(self, inputs: Iterable[Input], most_values: int) -> bool:
        """Keep the samples of `inputs` at hand, if all samples together are no more than that."""
        width = sum(max((each.width for each in its), default=0) for its in self._layouts.values())
        if width * self.rows_read <= most_values:
            wanted = frozenset(span for each in inputs for span in _spans_of(each.name))
            self._held = list(self._blocks(wanted))
        return bool(self._held)

    def _read_described(self, name: str, pass_id: int) -> Reals:
        values, column = np.full(self.rows_read, np.nan), DESCRIPTIVE[name]
        passes, rows = (self._dispatches[key].to_numpy() for key in ("pass_id", "row"))
        stated = self._dispatches[column].cast(pl.Float64).to_numpy()
        # Where that pass lacks a launch, the next one that has it stands in.
        for each in (*(self._passes[::-1] if pass_id in self._passes else ()), pass_id):
            own = (passes == each) & ~np.isnan(stated)
            values[rows[own]] = stated[own]
        return values

    def _passes_of_level(self, level: str, accumulators: list[str], passes: list[int]) -> list[int]:
        if level in self._levels:
            return [self._levels[level]]
        own = [p for p in passes if any(self._has(name, p) for name in accumulators)]
        if not own:
            raise NotCollected(f"no level file or pass has {accumulators[0]}")
        return passes if self.stacked else [*own, *passes]

    def _has(self, name: str, pass_id: int) -> bool:
        if name in DESCRIPTIVE:
            own = self._dispatches["pass_id"] == pass_id
            return self._dispatches[DESCRIPTIVE[name]].filter(own).count() > 0
        return any(self._place(name, layout) for layout in self._layouts[pass_id])

    def _place(self, name: str, layout: Layout) -> slice | None:
        """The slots whose sum is the name's value."""
        if name in layout.slots:
            return layout.slots[name]
        if instance := _INSTANCE.fullmatch(name):
            slots, index = layout.slots.get(instance[1], slice(0, 0)), int(instance[2])
            if slots.stop - slots.start > max(index, 1):  # A single value is a sum.
                return slice(slots.start + index, slots.start + index + 1)
        return layout.slots.get(name.removesuffix("_sum")) if self._add_up else None

    def _slots(self, layout: Layout, targets: dict[str, int]) -> "_Slots":
        places = {at: place for name, at in targets.items() if (place := self._place(name, layout))}
        single = {at: place.start for at, place in places.items() if place.stop == place.start + 1}
        several = {at: place for at, place in places.items() if at not in single}
        return _Slots(np.array([*single], np.intp), np.array([*single.values()], np.intp), several)

    def _blocks(self, counters: frozenset[str]) -> Iterator[tuple[Block, int, NDArray[np.int64]]]:
        """Each block, cut down to the launches, with its pass and their rows."""
        rows, passes = (self._dispatches[name].to_numpy() for name in ("row", "pass_id"))
        for block in self._capture.read_blocks(self._keys, counters):
            ours, at = among(block, self._keys)
            if len(at):
                yield ours, int(passes[at[0]]), rows[at]


class _Slots(NamedTuple):
    """Where one layout has some inputs. Most are single slots, and are copied all at once."""

    targets: NDArray[np.intp]
    singles: NDArray[np.intp]
    sums: dict[int, slice]

    def copy(self, block: Block, values: Reals, rows: NDArray[np.int64]) -> None:
        order = np.arange(block.layout.width) if block.order is None else block.order
        singles = block.data.T[order[self.singles]]
        if (np.diff(rows) == 1).all():  # A slice is several times as quick.
            values[self.targets, rows[0] : rows[-1] + 1] = singles
        else:
            values[np.ix_(self.targets, rows)] = singles
        for target, slots in self.sums.items():
            values[target, rows] = block.data[:, order[slots]].sum(axis=1)


def is_workload(capture: Capture) -> bool:
    return workload.NAME in capture.read("captures", ["format"])["format"]


def stated(capture: Capture, fact: str) -> object:
    """What a workload says of how it was recorded."""
    details = capture.read("agents", ["details"])["details"].drop_nulls()
    return json.loads(details[0]).get(fact) if len(details) else None


def level_passes(capture: Capture) -> dict[str, int]:
    """The `pass_id` of each of a workload's level files, by its level counter."""
    processes = capture.read("processes", ["source", "pass_id", "format"])
    return {
        level: pass_id
        for source, pass_id, _ in processes.filter(format=workload.NAME).rows()
        if (level := workload.level_of(PurePath(source).name))
    }


def _names_of(name: str) -> list[str]:
    level = name.removesuffix(_ACCUMULATED)
    return [name] if level == name else [f"accumulate({level},HIGH_RES)", name]


def _spans_of(name: str) -> tuple[str, ...]:
    return name, name.removesuffix("_sum"), name.partition("[")[0]


def counter_sets(capture: Capture) -> pl.DataFrame | None:
    """A number for the `set` of counters that each dispatch read. None unless they take turns."""
    layouts = {collected.layout for collected in capture.read_layouts()}
    numbers: dict[frozenset[str], int] = {}
    found = []
    for block in capture.read_blocks():
        read = ~np.isnan(block.data)
        if len(layouts) == 1 and read.all(axis=1).any():
            return None
        names = np.array([span.counter for span in block.layout.spans])
        firsts = np.array([slots.start for slots in block.layout.slots.values()], np.intp)
        read = read[:, firsts if block.order is None else block.order[firsts]]
        rows = [row.tobytes() for row in read]
        number = {
            row: numbers.setdefault(frozenset(names[np.frombuffer(row, bool)]), len(numbers))
            for row in dict.fromkeys(rows)
        }
        sets = pl.Series([number[row] for row in rows], dtype=pl.Int64)
        found.append(pl.DataFrame({"dispatch_key": block.dispatches, "set": sets}))
    # A dispatch with every counter shows that the others have merely lost some.
    if not numbers or frozenset().union(*numbers) in numbers:
        return None
    return pl.concat(found).filter(pl.col("set") != numbers.get(frozenset(), -1))


class Filled(Readings):
    """A launch takes the counters that it lacks from other launches, as in rocprofiler-compute.

    That is from the next launch of its round that has them, or else from the latest earlier one.
    `dispatches` are all of the capture, since a filter may leave out the launch that was measured.
    """

    def __init__(
        self, capture: Capture, dispatches: pl.DataFrame, sets: pl.DataFrame, launches: pl.Series
    ) -> None:
        turns = _turns(dispatches.join(sets, "dispatch_key", "left"), stated(capture, _POLICY))
        super().__init__(capture, turns, turns.height)
        chosen = launches.to_frame().join(turns, "launch_key", maintain_order="left")
        self.rows, self._chosen = chosen.height, chosen["row"].to_numpy()
        self._first, self._last = chosen["first"].to_numpy(), chosen["last"].to_numpy()
        self._durations = turns["duration_ns"].cast(pl.Float64).to_numpy()
        self._lengths: dict[Input, float] = {}

    def values(self, inputs: Sequence[Input]) -> Reals:
        filled = np.full((len(inputs), self.rows), np.nan)
        for source, read, target in zip(inputs, super().values(inputs), filled, strict=True):
            if source.name in DESCRIPTIVE:
                target[:] = read[self._chosen]
            elif len(measured := np.flatnonzero(~np.isnan(read))):
                at = measured.searchsorted(self._chosen)
                ahead = measured[at.clip(max=len(measured) - 1)]
                rows = np.where(ahead <= self._last, ahead, measured[(at - 1).clip(0)])
                own = (self._first <= rows) & (rows <= self._last)
                target[own] = read[rows[own]]
                if own.any():
                    self._lengths[source] = self._durations[rows[own]].mean()
        return filled

    def length(self, source: Input) -> float | None:
        return self._lengths.get(source)


def _turns(dispatches: pl.DataFrame, policy: object) -> pl.DataFrame:
    """Each with its `row`, the `first` row of its kernel and the `last` row of its round."""
    dispatches = dispatches.sort("dispatch_key")
    # The turns go by kernel name, or start again for each shape of launch.
    starts = dispatches.drop_nulls("set").unique(_SHAPE, keep="first")["set"]
    by_shape = policy != "kernel" if policy else starts.n_unique() == 1
    kernel = list(_SHAPE) if by_shape else ["kernel_name"]
    row, sets = pl.col("row"), pl.col("set").drop_nulls()
    period = ((~sets.is_first_distinct()).cum_sum() == 0).sum().clip(1)
    return (
        dispatches.sort(*kernel, "dispatch_key")
        .with_row_index("row")
        .with_columns(first=row.min().over(kernel), period=period.over(kernel))
        .with_columns(round=(row - pl.col("first")) // pl.col("period"))
        .with_columns(last=row.max().over("first", "round"))
    )
