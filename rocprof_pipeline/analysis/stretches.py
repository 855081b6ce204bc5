"""The time that events cover, the time that they share, and the gaps between them."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.assembly.keys import Rows

Times = NDArray[np.int64]


def times_of(events: pl.DataFrame) -> tuple[Times, Times]:
    return events["start_ns"].to_numpy(), events["end_ns"].to_numpy()


def in_order(events: pl.DataFrame) -> pl.DataFrame:
    is_sorted = events["start_ns"].is_sorted()
    return events if is_sorted else events.sort("start_ns", maintain_order=True)


class Cover:
    """The union of some events, as stretches that do not overlap.

    Sorted apart, starts and ends leave as many open at each moment, and none reaches past the next.
    """

    def __init__(self, starts: Times, ends: Times) -> None:
        self._starts, self.ends = _sorted(starts), _sorted(ends)
        self.starts = self._starts.copy()
        np.maximum(self.starts[1:], self.ends[:-1], out=self.starts[1:])
        self.total = int((self.ends - self.starts).sum())

    @classmethod
    def of(cls, *events: pl.DataFrame) -> "Cover":
        return cls(*times_of(pl.concat(each["start_ns", "end_ns"] for each in events)))

    def shared(self) -> "Cover":
        """The time in which at least two are open."""
        starts, ends = self._starts[1:], self.ends[:-1]
        return Cover(starts[starts < ends], ends[starts < ends])

    def within(self, starts: Times, ends: Times) -> Times:
        """How much of each stretch it covers."""
        if not self.total:
            return np.zeros_like(starts)
        # Counted from the first start, floats hold every nanosecond of a hundred days.
        before, after = (np.interp(at - self.starts[0], *self._covered) for at in (starts, ends))
        return (after - before).astype(np.int64)

    def during(self, events: pl.DataFrame) -> pl.Series:
        return pl.Series(self.within(*times_of(events)))

    @cached_property
    def _covered(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each start and end, with the time that is covered until then."""
        moments, covered = np.zeros((2, 2 * len(self.ends)))
        moments[::2], moments[1::2] = self.starts - self.starts[0], self.ends - self.starts[0]
        covered[1::2] = (self.ends - self.starts).cumsum()
        covered[2::2] = covered[1:-1:2]
        return moments, covered


def around_gaps(starts: Times, ends: Times) -> tuple[Rows, Rows]:
    """Of events in the order of their starts, the last to end before each gap, and the next."""
    reached = np.maximum.accumulate(ends)
    after = np.flatnonzero(starts[1:] > reached[:-1]) + 1
    before = after - 1
    outlasted = np.flatnonzero(ends[before] < reached[before])
    if len(outlasted):
        leading = np.flatnonzero(ends == reached)
        before[outlasted] = leading[leading.searchsorted(before[outlasted]) - 1]
    return before, after


def _sorted(times: Times) -> Times:
    return times if (times[1:] >= times[:-1]).all() else np.sort(times)
