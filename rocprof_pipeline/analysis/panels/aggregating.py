"""Aggregates of many formulas over groups of launches. NaN is skipped, and infinity is kept."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]


class Groups:
    """Runs of adjacent launches, of the given sizes."""

    def __init__(self, sizes: NDArray[np.int64]) -> None:
        self.sizes = sizes
        self.starts = np.cumsum(sizes) - sizes
        self.launches = int(sizes.sum())

    def spread(self, values: Reals) -> Reals:
        """From a value for each group to one for each launch."""
        return np.repeat(values, self.sizes, axis=-1)

    def reduce(self, function: np.ufunc, values: NDArray[np.generic]) -> Reals:
        return function.reduceat(values, self.starts, axis=1, dtype=np.float64)


class Statistics:
    """Of `values`, which are formulas by launches. Each result is formulas by groups."""

    def __init__(self, values: Reals, groups: Groups) -> None:
        self._values, self._groups = values, groups

    def aggregate(self, how: str, quantile: float) -> Reals:
        values, reduce = self._values, self._groups.reduce
        with np.errstate(all="ignore"):
            if how in ("MIN", "MAX"):
                return reduce(np.fmin if how == "MIN" else np.fmax, values)
            if how == "FRACTION":
                return reduce(np.fmax, values - np.floor(values))
            if how == "COUNT":
                return self._counts
            if how == "SUM":
                return np.where(self._counts > 0, self._total(values), np.nan)
            if how == "AVG":
                return self._total(values) / self._counts
            if how == "STD":
                mean = self._groups.spread(self._total(values) / self._counts)
                return np.sqrt(self._total((values - mean) ** 2) / (self._counts - 1).clip(0))
            return self._median() if how == "MEDIAN" else self._quantile(quantile)

    @cached_property
    def _absent(self) -> NDArray[np.bool_] | None:
        absent = np.isnan(self._values)
        return absent if absent.any() else None

    @cached_property
    def _counts(self) -> Reals:
        if self._absent is None:
            return np.ones((len(self._values), 1)) * self._groups.sizes
        return self._groups.reduce(np.add, ~self._absent)

    @cached_property
    def _ordered(self) -> Reals:
        """Sorted within each group, with NaN last."""
        ordered = self._values.copy()
        for part in np.split(ordered, self._groups.starts[1:], axis=1):
            part.sort()
        return ordered

    def _total(self, values: Reals) -> Reals:
        present = values if self._absent is None else np.where(self._absent, 0.0, values)
        return self._groups.reduce(np.add, present)

    def _at(self, ranks: Reals) -> Reals:
        within = np.minimum(ranks, self._counts - 1).clip(0).astype(np.int64)
        return np.take_along_axis(self._ordered, self._groups.starts + within, axis=1)

    def _median(self) -> Reals:
        return (self._at((self._counts - 1) // 2) + self._at(self._counts // 2)) / 2

    def _quantile(self, quantile: float) -> Reals:
        below, share = np.divmod(quantile * (self._counts - 1), 1)
        low, high = self._at(below), self._at(below + 1)
        # From the nearer end, as NumPy does for rocprofiler-compute: it matters beside infinity.
        return np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
