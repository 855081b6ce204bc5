"""Workloads of one run, in which the launches of a kernel take the counter sets in turn."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.panels.readings import DESCRIPTIVE, Input, Readings, Reals, stated
from rocprof_pipeline.assembly.capture import Capture

_POLICY = "iteration_multiplexing"
_SHAPE = ("kernel_name", "grid_size", "workgroup_size", "lds_bytes")


def counter_sets(capture: Capture) -> pl.DataFrame | None:
    """A number for the `set` of counters that each dispatch read. None unless they take turns."""
    layouts = {collected.layout for collected in capture.layouts()}
    numbers: dict[frozenset[str], int] = {}
    found = []
    for block in capture.blocks():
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
