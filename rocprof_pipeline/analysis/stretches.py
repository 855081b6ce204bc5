"""The time that events cover, the time that they share, and the gaps between them."""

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
        self._covered = self.ends - self.starts
        self.total = int(self._covered.cumsum(out=self._covered)[-1:].sum())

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
        return self._until(ends) - self._until(starts)

    def during(self, events: pl.DataFrame) -> pl.Series:
        return pl.Series(self.within(*times_of(events)))

    def _until(self, moments: Times) -> Times:
        if len(moments) > len(self.starts) and _is_sorted(moments):  # The fewer are looked up.
            firsts = moments.searchsorted(self.starts)
            counts = np.diff(firsts, prepend=0, append=len(moments))
            last = np.arange(-1, len(firsts)).repeat(counts)
        else:
            last = self.starts.searchsorted(moments, "right") - 1
        covered: Times = self._covered[last] - np.maximum(self.ends[last] - moments, 0)
        covered[last < 0] = 0
        return covered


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
    return times if _is_sorted(times) else np.sort(times)


def _is_sorted(times: Times) -> bool:
    return bool((times[1:] >= times[:-1]).all())
