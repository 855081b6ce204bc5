"""Metrics as lazy frames: a row for each launch, for each instance, or for each group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.assembly.keys import Rows
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.metrics import additivity
from rocprof_pipeline.metrics.terms import Outline, split
from rocprof_pipeline.metrics.tree import Node
from rocprof_pipeline.metrics.values import AS_CYCLES, Basis
from rocprof_pipeline.query.evaluation import (
    Binding,
    Evaluation,
    Formula,
    Outcome,
    bind_to_all,
    formulas_of,
    is_computable,
    of_divisions,
    of_spoilt,
    of_values,
    plan_of,
)
from rocprof_pipeline.query.launches import Batch, Launches
from rocprof_pipeline.query.lazy import Request, about, lazy_frame
from rocprof_pipeline.query.samples import VALUE_SCHEMA, long_frames, names_passing
from rocprof_pipeline.query.scope import DISPATCH_SCHEMA
from rocprof_pipeline.query.selection import By, Selection
from rocprof_pipeline.query.spoilt import Mask, Reals, is_negative, negative
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, SourceError, Unavailable
from rocprof_pipeline.tables.status import Status

LAUNCH_COLUMNS = ("capture_id", "launch_key", "dispatch_id", "kernel_name", "duration_ns")
_SAMPLE_KEYS = LAUNCH_COLUMNS[:3]
_CELL = "cell number"
_NO_ROWS = np.empty(0, np.int64)
_MESSAGES = {
    "estimated_from_some": "only some launches of a kernel have an input, so it was estimated "
    "from their mean",
    "estimated_by_weighting": "a group has no totals to form it from, so it is estimated as a "
    "mean by duration",
    "kernel_not_counted": "it is null for a group in which only some kernels have its inputs",
}
# The rows of an outline's sums, which then has a sum and a weight for each column of its terms.
_LAUNCHES, _TIME, _TERMS = range(3)
# Those of a metric's own: launches that are spoilt, and those that a damaged capture lost.
_SPOILT, _LOST = range(2)


def metrics(
    selection: Selection, names: Sequence[str], named: Mapping[str, str], by: By | None = None
) -> pl.LazyFrame:
    if by is None:
        return _per_launch(selection, _asked(names, named, LAUNCH_COLUMNS))
    keys = selection.keys(by, allow_none=True)
    return _by_group(selection, _asked(names, named, keys), keys)


def can_compute(selection: Selection, metric: str) -> bool:
    """Whether the captures that are left after the filters have its inputs."""
    scopes = list(selection.scopes())
    try:
        return is_computable(formulas_of([metric], {})[0], scopes)
    except (SourceError, Unavailable):
        raise
    except ProfilerError:
        return False


def _asked(
    names: Sequence[str], named: Mapping[str, str], reserved: Sequence[str] = ()
) -> tuple[Formula, ...]:
    if not (names or named):
        raise ProfilerError("Name at least one metric or formula.")
    return formulas_of(names, named, reserved)


def _per_launch(selection: Selection, formulas: Sequence[Formula]) -> pl.LazyFrame:
    def produce(request: Request) -> Iterator[pl.DataFrame]:
        wanted = tuple(formula for formula in formulas if formula.title in request.columns)
        keys = [name for name in LAUNCH_COLUMNS if name in request.columns]
        stated = [name for name in keys if name != "capture_id"]
        for evaluation in _evaluations(selection, wanted, stated, request):
            columns = evaluation.columns()
            selection.confirm(evaluation)
            # The ID comes last: for samples in memory, evaluating has done most of its work.
            frame = evaluation.scope.labelled(evaluation.launches.frame, keys)
            results = (pl.Series(f.title, v, nan_to_null=True) for f, v in columns.items())
            yield pl.DataFrame([*(frame[key] for key in keys), *results])

    schema = {name: DISPATCH_SCHEMA[name] for name in LAUNCH_COLUMNS}
    return lazy_frame(schema | {formula.title: pl.Float64() for formula in formulas}, produce)


def metric_samples(
    selection: Selection, names: Sequence[str], named: Mapping[str, str]
) -> pl.LazyFrame:
    formulas = _asked(names, named)

    def produce(request: Request) -> Iterator[pl.DataFrame]:
        titles = names_passing("metric", [f.title for f in formulas], request.conditions)
        wanted = tuple(formula for formula in formulas if formula.title in titles)
        keys = [name for name in _SAMPLE_KEYS if name in request.columns]
        unlimited = Request(request.columns, request.conditions)
        for evaluation in _evaluations(selection, wanted, keys, unlimited):
            for batch, binding in evaluation.batches():
                usable = {f: value.node for f, value in binding.values.items() if value.usable}
                trees = {formula: [node] for formula, node in usable.items()}
                outcome = evaluation.run(batch, binding, trees, "instances")
                results = {formula: outcome.of(formula, node) for formula, node in usable.items()}
                for formula, result in results.items():
                    evaluation.add(of_values(formula, binding, result))
                evaluation.report()
                if usable:
                    selection.require(set(wanted) - evaluation.computed)
                    parts = [(f.title, tuple(binding.values[f].axes.items())) for f in usable]
                    values = np.concatenate(list(results.values())).T
                    rows = evaluation.launches.frame[batch.rows]
                    yield from long_frames(rows, "metric", parts, values, request.columns, True)
            selection.confirm(evaluation)

    schema = {name: DISPATCH_SCHEMA[name] for name in _SAMPLE_KEYS}
    return lazy_frame({**schema, "metric": pl.String(), **VALUE_SCHEMA}, produce)


def _evaluations(
    selection: Selection, formulas: tuple[Formula, ...], keys: list[str], request: Request
) -> Iterator[Evaluation]:
    conditions = about(request.conditions, ["capture_id", *keys])
    for scope in selection.scopes(about(conditions, ["capture_id"])):
        yield Evaluation(scope, formulas, keys, conditions, request.limit)


def _by_group(selection: Selection, formulas: Sequence[Formula], by: list[str]) -> pl.LazyFrame:
    """Totals are kept by cell: the launches of one kernel within one group. What some launches
    lack is estimated from the others of their cell, and never from another kernel."""

    def produce(request: Request) -> Iterator[pl.DataFrame]:
        wanted = tuple(formula for formula in formulas if formula.title in request.columns)
        conditions = about(request.conditions, by)
        groups, totals, captures = (
            _Groups(by, selection.schema),
            [Totals(formula) for formula in wanted],
            [],
        )
        for scope in selection.scopes(about(conditions, selection.pruning)):
            evaluation = Evaluation(scope, wanted, [*groups.columns, "duration_ns"], conditions)
            for launches in evaluation.windows():
                adding = _Adding(evaluation, groups.add(launches), totals)
                adding.add_complete()
                selection.require(set(wanted) - evaluation.computed)
                adding.add_incomplete()
            selection.confirm(evaluation)
            captures.append(scope.capture)
        (columns, cells), found = groups.finished(), []
        for total in totals:
            values, counted = total.values(cells, selection.options.over_zero)
            columns.append(pl.Series(total.formula.title, values, nan_to_null=True))
            found += counted
        selection.options.journal.report(captures[0] if len(captures) == 1 else None, found)
        yield pl.DataFrame(columns)

    schema = {name: selection.schema[name] for name in by}
    return lazy_frame(schema | {formula.title: pl.Float64() for formula in formulas}, produce)


class _Groups:
    """Cells, which are the kernels within a group, are numbered as they first appear."""

    def __init__(self, by: list[str], schema: pl.Schema) -> None:
        self._by = by
        self.columns = by if {"kernel_name", "kernel_key"} & set(by) else [*by, "kernel_key"]
        self._keys = pl.DataFrame(schema={name: schema[name] for name in self.columns})
        self._launches = Sums(2)

    def add(self, launches: Launches) -> Rows:
        """The cell of each launch."""
        frame = launches.frame
        cells, step = np.zeros(frame.height, np.int64), max(1 << 16, frame.height // 16)
        for start in range(0, frame.height, step):
            part = frame[start : start + step].select(self.columns)
            self._keys = pl.concat([self._keys, part]).unique(maintain_order=True)
            cells[start : start + step] = _numbers(part, self._keys)
        if launches.joined:
            self._launches.add(0, *launches.most_in_one_pass(cells))
        else:
            self._launches.add(0, cells)
        self._launches.add(1, cells[launches.timed])
        return cells

    def finished(self) -> tuple[list[pl.Series], "Cells"]:
        """The keys of the groups."""
        launches, timed = self._launches.upto(self._keys.height)
        if not self._by:
            return [], Cells(np.zeros(len(launches), np.int64), launches, timed, 1)
        keys = self._keys.select(self._by).unique(maintain_order=True)
        return keys.get_columns(), Cells(_numbers(self._keys, keys), launches, timed, keys.height)


def _numbers(rows: pl.DataFrame, keys: pl.DataFrame) -> Rows:
    numbered = keys.with_row_index(_CELL)
    joined = rows.join(numbered, on=keys.columns, nulls_equal=True, maintain_order="left")
    return joined[_CELL].to_numpy().astype(np.int64)


class _Adding:
    """Adds the launches of one capture to the totals."""

    def __init__(self, evaluation: Evaluation, cells: Rows, totals: list["Totals"]) -> None:
        self.evaluation, self.cells, self.totals = evaluation, cells, totals
        self._uncounted: list[tuple[Batch, Binding]] = []
        self._incomplete: list[Rows] = []

    def add_complete(self) -> None:
        """Each launch, to the metrics that it has all the inputs of."""
        batches = self.evaluation.batches() if self.totals else ()
        terms = partial(_terms, self.totals)
        for batch, binding, outcome in self.evaluation.outcomes(batches, terms, "groups"):
            self._add(batch, binding, outcome, self.totals, is_complete=True)
            if all(value.usable for value in binding.values.values()):
                continue
            if batch.block.layout.spans:
                self._incomplete.append(batch.rows)
            else:
                self._uncounted.append((batch, binding))

    def add_incomplete(self) -> None:
        """A launch that lacks some inputs of a metric still adds the others.

        What they add to is known only once all layouts are, so such launches are read again.
        """
        evaluation, rows = self.evaluation, self._incomplete
        again = evaluation.batches(np.sort(np.concatenate(rows))) if rows else ()
        for batch, own in chain(self._uncounted, again):
            whole = bind_to_all(evaluation.formulas, evaluation.scope, batch.block.agent_id)
            left = []
            for total in (each for each in self.totals if not own.values[each.formula].usable):
                basis = own.values[total.formula].basis
                # An extreme of the cycles spoils nothing once the rest of its metric is there.
                causes = [why for why in basis.spoilt if why.spares != AS_CYCLES]
                evaluation.nulls.update({(total.formula, why): len(batch.rows) for why in causes})
                total.spoil(self.cells[batch.rows] if causes else _NO_ROWS)
                left += [] if causes else [total]
            outcome = evaluation.run(batch, whole, _terms(left, whole), "groups")
            self._add(batch, whole, outcome, left, is_complete=False)

    def _add(
        self,
        batch: Batch,
        binding: Binding,
        outcome: Outcome,
        totals: list["Totals"],
        is_complete: bool,
    ) -> None:
        launches, cells = self.evaluation.launches, self.cells[batch.rows]
        durations = self._durations[batch.rows]
        every = _Tally(cells, durations)
        for total in (each for each in totals if binding.values[each.formula].usable):
            terms, outline = split(binding.values[total.formula])
            values = np.concatenate(
                [np.empty((0, len(cells))), *(outcome.values[t] for t in terms)]
            )
            counted = np.array(outline.counted, bool)
            total.spoil(cells[outcome.void.get(total.formula, _NO_ROWS)])
            # A launch that only a later pass made adds its counters, and not its time alone.
            kept = None if counted.any() else launches.timed[batch.rows]
            if not is_complete:
                values[np.ix_(~counted, ~launches.timed[batch.rows])] = np.nan
                if self._is_partial:
                    kept = ~np.isnan(values[counted]).all(axis=0)
                    total.leave_out(cells[~kept])
            if kept is None:
                total.add(binding, every, values)
            else:
                total.add(binding, _Tally(cells[kept], durations[kept]), values[:, kept])

    @cached_property
    def _durations(self) -> Reals:
        """A launch without one still counts, and with none at all the mean is a plain one."""
        return np.fmax(self.evaluation.launches.frame["duration_ns"].to_numpy(), 1.0)

    @cached_property
    def _is_partial(self) -> bool:
        """The totals of a damaged capture are those of the records that it has."""
        return self.evaluation.scope.capture.read_partial()


def _terms(totals: list["Totals"], binding: Binding) -> dict[Formula, list[Node]]:
    values = {total.formula: binding.values[total.formula] for total in totals}
    return {formula: split(value)[0] for formula, value in values.items() if value.usable}


class _Tally:
    """Some launches, summed by the `cells` that they are in."""

    def __init__(self, cells: Rows, durations: Reals) -> None:
        self.durations, least = durations, int(cells.min(initial=np.iinfo(np.int64).max))
        if len(cells) and cells.max() - least < len(cells):
            self.cells, self._places = np.arange(least, cells.max() + 1), cells - least
        else:
            self.cells, self._places = np.unique(cells, return_inverse=True)
        self.launches, self.time = self.sums(None), self.sums(durations)

    def sums(self, amounts: Reals | None) -> Reals:
        return np.bincount(self._places, amounts, len(self.cells)).astype(np.float64)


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


class Sums:
    """Rows of sums, with a column for each cell so far."""

    def __init__(self, rows: int) -> None:
        self._table = np.zeros((rows, 0))

    def upto(self, cells: int) -> Reals:
        if (held := self._table.shape[1]) < cells:
            self._table = np.pad(self._table, [(0, 0), (0, max(cells - held, held))])
        return self._table[:, :cells]

    def add(self, row: int, cells: Rows, amounts: Reals | float = 1.0) -> None:
        np.add.at(self.upto(int(cells.max(initial=-1)) + 1)[row], cells, amounts)


class Totals:
    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self._binding: Binding | None = None
        self._basis = Basis()
        self._by_outline: dict[Outline, Sums] = {}
        self._apart = Sums(2)

    def add(self, binding: Binding, tally: _Tally, terms: Reals) -> None:
        value = binding.values[self.formula]
        self._binding, self._basis, outline = binding, value.basis, split(value)[1]
        if outline not in self._by_outline:
            self._by_outline[outline] = Sums(_TERMS + 2 * len(outline.rates))
        sums = [tally.launches, tally.time]
        for values, is_rate in zip(terms, outline.rates, strict=True):
            weights = tally.time if is_rate else tally.launches
            if (absent := np.isnan(values)).any():
                values = np.where(absent, 0, values)
                weights = tally.sums(~absent * (tally.durations if is_rate else 1.0))
            sums += tally.sums(values * tally.durations if is_rate else values), weights
        running = self._by_outline[outline].upto(int(tally.cells.max(initial=-1)) + 1)
        running[:, tally.cells] += sums

    def spoil(self, cells: Rows) -> None:
        self._apart.add(_SPOILT, cells)

    def leave_out(self, cells: Rows) -> None:
        self._apart.add(_LOST, cells)

    @np.errstate(invalid="ignore", divide="ignore")
    def values(self, cells: Cells, over_zero: float) -> tuple[Reals, list[Diagnostic]]:
        if self._binding is None:
            return np.full(cells.count, np.nan), []
        tables = {outline: its.upto(len(cells.groups)) for outline, its in self._by_outline.items()}
        own = {outline: cells.by_group(table[_LAUNCHES]) > 0 for outline, table in tables.items()}
        self._require_equal_constants(own)
        spoilt, lost = self._apart.upto(len(cells.groups))
        is_counted = any(any(outline.counted) for outline in tables)
        launches = np.maximum(cells.launches - lost, 0) if is_counted else cells.timed
        covered = sum(table[_LAUNCHES] for table in tables.values())
        adds_up = additivity.adds_up(self._binding.catalog, self.formula.expression)
        found: list[Diagnostic] = []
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
            found.append(Diagnostic(code, self.formula.title, _MESSAGES[code], int(groups.sum())))
        return value, [*found, *of_values(self.formula, self._binding, value)]

    def _applied(
        self,
        outline: Outline,
        terms: Reals,
        launches: Reals,
        adds_up: bool,
        over_zero: float,
        found: list[Diagnostic],
    ) -> Reals:
        """The value of the mean launch, times the launches if the metric adds up.

        For a total or a ratio of totals that is the formula of the totals, which rounds less.
        """
        present, is_direct = np.flatnonzero(launches), outline.degree == int(adds_up)
        if not is_direct:
            terms = np.where(np.array(outline.rates, bool)[:, None], terms, terms / launches)
        roots = outline.rest, *(node for _, node in outline.amounts)
        results = plan_of(roots, over_zero).run(Block(outline.layout, 0, present, terms.T[present]))
        found.append(of_divisions(self.formula, results.divisions_by_zero([outline.rest])))
        value = np.full(len(launches), np.nan)
        value[present] = results.values[outline.rest][0]
        for name, node in outline.amounts:
            below = present[is_negative(results.values[node][0])]
            value[below] = np.nan
            found.append(of_spoilt(self.formula, negative(name, self._basis), len(below)))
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
