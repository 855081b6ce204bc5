"""The running totals of one metric over groups of launches, and its value for each group.

Totals are kept by cell: the launches of one kernel within one group. What some launches lack is
estimated from the others of their cell, and never from another kernel.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.metrics import additivity
from rocprof_pipeline.metrics.terms import Outline, split
from rocprof_pipeline.metrics.values import Facts
from rocprof_pipeline.query import doubts
from rocprof_pipeline.query.doubts import Doubt, Mask, Reals
from rocprof_pipeline.query.evaluation import plan_of
from rocprof_pipeline.query.formulas import Binding, Formula
from rocprof_pipeline.query.keys import Rows
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

_MESSAGES = {
    "estimated_from_some": "only some launches of a kernel have an input, so it was estimated "
    "from their mean",
    "estimated_by_weighting": "a group has no totals to form it from, so it is estimated as a "
    "mean by duration",
    "kernel_not_counted": "it is null for a group in which only some kernels have its inputs",
}


@dataclass(frozen=True)
class Cells:
    """For each cell its group, the most launches that one pass has, and those that are timed."""

    groups: Rows
    launches: Reals
    timed: Reals
    count: int

    def by_group(self, values: NDArray[np.generic]) -> Reals:
        """Sums along the last axis. NaN in a cell is NaN in its group."""
        sums = np.zeros((self.count, *values.shape[:-1]))
        np.add.at(sums, self.groups, values.T.astype(float))
        return sums.T


class Tally:
    """Rows of sums, with a column for each cell so far."""

    def __init__(self, rows: int) -> None:
        self._table = np.zeros((rows, 0))

    def upto(self, cells: int) -> Reals:
        if (held := self._table.shape[1]) < cells:
            self._table = np.pad(self._table, [(0, 0), (0, max(cells - held, held))])
        return self._table[:, :cells]

    def add(self, row: int, cells: Rows, amounts: Reals | float = 1.0) -> None:
        np.add.at(self.upto(int(cells.max(initial=-1)) + 1)[row], cells, amounts)


# The rows of an outline's tally, which then has a sum and a weight for each column of its terms.
_LAUNCHES, _TIME, _TERMS = range(3)
# Those of a metric's own: launches that are spoilt, and those that a damaged capture lost.
_SPOILT, _LOST = range(2)


class Totals:
    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self._binding: Binding | None = None
        self._facts = Facts()
        self._tallies: dict[Outline, Tally] = {}
        self._apart = Tally(2)

    def add(self, binding: Binding, cells: Rows, durations: Reals, terms: Reals) -> None:
        value = binding.values[self.formula]
        self._binding, self._facts, outline = binding, value.facts, split(value)[1]
        if outline not in self._tallies:
            self._tallies[outline] = Tally(_TERMS + 2 * len(outline.rates))
        tally = self._tallies[outline]
        tally.add(_LAUNCHES, cells)
        tally.add(_TIME, cells, durations)
        for column, (values, is_rate) in enumerate(zip(terms, outline.rates, strict=True)):
            present = values == values
            shares = present * (durations if is_rate else 1.0)
            tally.add(_TERMS + 2 * column, cells, np.where(present, values, 0) * shares)
            tally.add(_TERMS + 2 * column + 1, cells, shares)

    def spoil(self, cells: Rows) -> None:
        self._apart.add(_SPOILT, cells)

    def leave_out(self, cells: Rows) -> None:
        self._apart.add(_LOST, cells)

    @np.errstate(invalid="ignore", divide="ignore")
    def values(self, cells: Cells, over_zero: float) -> tuple[Reals, list[tuple[Doubt, int]]]:
        if self._binding is None:
            return np.full(cells.count, np.nan), []
        tables = {outline: its.upto(len(cells.groups)) for outline, its in self._tallies.items()}
        own = {outline: cells.by_group(table[_LAUNCHES]) > 0 for outline, table in tables.items()}
        self._require_equal_constants(own)
        spoilt, lost = self._apart.upto(len(cells.groups))
        is_counted = any(any(outline.counted) for outline in tables)
        launches = np.maximum(cells.launches - lost, 0) if is_counted else cells.timed
        covered = sum(table[_LAUNCHES] for table in tables.values())
        adds_up = additivity.adds_up(self._binding.catalog, self.formula.expression)
        found: list[tuple[Doubt, int]] = []
        values, flags = [], {code: np.zeros(cells.count, bool) for code in _MESSAGES}
        blank = np.zeros(len(cells.groups), bool)
        has_input = blank.copy()
        for outline, table in tables.items():
            # Launches that no outline covers are shared out among those that cover their cell.
            counts = table[_LAUNCHES]
            share = np.where(counts == covered, launches, counts * launches / covered) * (
                counts > 0
            )
            sums, weights = table[_TERMS::2], table[_TERMS + 1 :: 2]
            rates = np.array(outline.rates, bool)[:, None]
            scaled = ~rates & (weights > 0) & (weights != share)
            totals = cells.by_group(np.where(scaled, sums / weights * share, sums))
            terms = np.where(rates, totals / cells.by_group(weights), totals)
            terms[cells.by_group(weights) == 0] = np.nan
            value = self._applied(outline, terms, cells.by_group(share), adds_up, over_zero, found)
            values.append(value)
            blank |= (share > 0) & (weights == 0).any(axis=0)
            has_input |= (counts > 0) & (weights > 0).all(axis=0)
            flags["estimated_from_some"] |= cells.by_group(scaled.any(axis=0)) > 0
            flags["estimated_by_weighting"] |= own[outline] & rates.any()
        times = np.array([cells.by_group(table[_TIME]) for table in tables.values()])
        value, mixed = _combined(np.array(values), times, adds_up)
        lacking = cells.by_group(blank | (launches > 0) & (covered == 0)) > 0
        is_sound = cells.by_group(spoilt) == 0
        value[lacking | ~is_sound] = np.nan
        flags["estimated_by_weighting"] &= cells.by_group(launches) > 1
        flags["estimated_by_weighting"] |= mixed
        flags = {code: groups & (value == value) for code, groups in flags.items()}
        flags["kernel_not_counted"] = lacking & is_sound & (cells.by_group(has_input) > 0)
        for code, groups in flags.items():
            found.append((Doubt(code, self.formula.title, _MESSAGES[code]), int(groups.sum())))
        return value, [*found, *doubts.of_values(self.formula, self._binding, value)]

    def _applied(
        self,
        outline: Outline,
        terms: Reals,
        launches: Reals,
        adds_up: bool,
        over_zero: float,
        found: list[tuple[Doubt, int]],
    ) -> Reals:
        """The value of the mean launch, times the launches if the metric adds up.

        For a total or a ratio of totals that is the formula of the totals, which rounds less.
        """
        present, is_direct = np.flatnonzero(launches), outline.degree == int(adds_up)
        if not is_direct:
            terms = np.where(np.array(outline.rates, bool)[:, None], terms, terms / launches)
        roots = outline.rest, *(node for _, node in outline.amounts)
        results = plan_of(roots, over_zero).run(Block(outline.layout, 0, present, terms.T[present]))
        found += doubts.of_divisions(self.formula, results.divisions_by_zero([outline.rest]))
        value = np.full(len(launches), np.nan)
        value[present] = results.values[outline.rest][0]
        for name, node in outline.amounts:
            negative = present[doubts.is_negative(results.values[node][0])]
            value[negative] = np.nan
            why = doubts.negative(name, self._facts)
            found.append((doubts.of_spoilt(self.formula, why), len(negative)))
        return value * launches if adds_up and not is_direct else value

    def _require_equal_constants(self, present: dict[Outline, Mask]) -> None:
        seen: dict[str, Reals] = {}
        for outline, groups in present.items():
            for name, number in sorted(outline.constants):
                earlier = seen.setdefault(name, np.full(len(groups), np.nan))
                for other in earlier[groups & (earlier == earlier) & (earlier != number)][:1]:
                    raise ProfilerError(
                        f"{self.formula.title} depends on {name}, which is {other:g} for some "
                        f"launches of a group and {number:g} for others. Add agent_id or "
                        "capture_id to `by`.",
                        Status.AGENT_MISMATCH,
                    )
                earlier[groups] = number


def _combined(values: Reals, times: Reals, adds_up: bool) -> tuple[Reals, Mask]:
    """One value from those of launches whose formulas differ, and where that is an estimate."""
    present = values == values
    several, total = present.sum(axis=0) > 1, np.nansum(values, axis=0)
    if not adds_up:
        mean = np.nansum(values * times, axis=0) / (times * present).sum(axis=0)
        total = np.where(several, mean, total)
    return np.where(present.any(axis=0), total, np.nan), several & (not adds_up)
