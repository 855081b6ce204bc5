"""Metrics with a row for each group of launches: a rate is a ratio of totals."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
import polars as pl

from rocprof_pipeline.metrics.terms import split
from rocprof_pipeline.metrics.values import AS_CYCLES
from rocprof_pipeline.query.doubts import Mask, of_spoilt
from rocprof_pipeline.query.evaluation import Evaluation
from rocprof_pipeline.query.formulas import Binding, Formula, bind_to_all
from rocprof_pipeline.query.launches import Batch, Launches, Rows
from rocprof_pipeline.query.lazy import Request, about, lazy_frame
from rocprof_pipeline.query.scope import CAPTURE_COLUMNS, DISPATCH_SCHEMA
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.query.totals import Cells, Tally, Totals
from rocprof_pipeline.tables.diagnostics import Diagnostic

_CELL = "cell number"
_NO_ROWS = np.empty(0, np.int64)


def metrics_by(selection: Selection, formulas: Sequence[Formula], by: list[str]) -> pl.LazyFrame:
    def produce(request: Request) -> Iterator[pl.DataFrame]:
        wanted = tuple(formula for formula in formulas if formula.title in request.columns)
        conditions = about(request.conditions, by)
        groups, totals, captures = _Groups(by), [Totals(formula) for formula in wanted], []
        for scope in selection.scopes(about(conditions, [*CAPTURE_COLUMNS, "architecture"])):
            evaluation = Evaluation(scope, wanted, [*groups.columns, "duration_ns"], conditions)
            adding = _Adding(evaluation, groups.add(evaluation.launches), totals)
            adding.add_complete()
            selection.confirm(evaluation)
            adding.add_incomplete()
            evaluation.report()
            captures.append(scope.capture)
        (columns, cells), found = groups.finished(), []
        for total in totals:
            values, counted = total.values(cells, selection.options.over_zero)
            columns.append(pl.Series(total.formula.title, values, nan_to_null=True))
            found += [Diagnostic(*doubt[:3], count) for doubt, count in counted if count]
        selection.options.journal.note(captures[0] if len(captures) == 1 else None, found)
        yield pl.DataFrame(columns)

    schema = {name: DISPATCH_SCHEMA[name] for name in by}
    return lazy_frame(schema | {formula.title: pl.Float64() for formula in formulas}, produce)


class _Groups:
    """Cells, which are the kernels within a group, are numbered as they first appear."""

    def __init__(self, by: list[str]) -> None:
        self._by = by
        self.columns = by if {"kernel_name", "kernel_key"} & set(by) else [*by, "kernel_key"]
        self._keys = pl.DataFrame(schema={name: DISPATCH_SCHEMA[name] for name in self.columns})
        self._launches = Tally(2)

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

    def finished(self) -> tuple[list[pl.Series], Cells]:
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

    def __init__(self, evaluation: Evaluation, cells: Rows, totals: list[Totals]) -> None:
        self.evaluation, self.cells, self.totals = evaluation, cells, totals
        self._uncounted: list[tuple[Batch, Binding]] = []
        self._incomplete: list[Rows] = []

    def add_complete(self) -> None:
        """Each launch, to the metrics that it has all the inputs of."""
        for batch, binding in self.evaluation.batches() if self.totals else ():
            self._add(batch, binding, self.totals, is_complete=True)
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
                facts = own.values[total.formula].facts
                # An extreme of the cycles spoils nothing once the rest of its metric is there.
                causes = [why for why in facts.spoilt if why.spares != AS_CYCLES]
                evaluation.count((of_spoilt(total.formula, w), len(batch.rows)) for w in causes)
                total.spoil(self.cells[batch.rows] if causes else _NO_ROWS)
                left += [] if causes else [total]
            self._add(batch, whole, left, is_complete=False)

    def _add(self, batch: Batch, binding: Binding, totals: list[Totals], is_complete: bool) -> None:
        usable = [total for total in totals if binding.values[total.formula].usable]
        outlines = {total.formula: split(binding.values[total.formula]) for total in usable}
        trees = {formula: terms for formula, (terms, _) in outlines.items()}
        outcome = self.evaluation.run(batch, binding, trees, "groups")
        launches, cells = self.evaluation.launches, self.cells[batch.rows]
        times = launches.frame["duration_ns"].gather(batch.rows)
        # A launch without a duration still counts, and with none at all the mean is a plain one.
        durations = times.fill_null(1).clip(1).cast(pl.Float64).to_numpy()
        for total in usable:
            terms, outline = outlines[total.formula]
            values = np.concatenate(
                [np.empty((0, len(cells))), *(outcome.values[t] for t in terms)]
            )
            counted = np.array(outline.counted, bool)
            total.spoil(cells[outcome.void.get(total.formula, _NO_ROWS)])
            # A launch that only a later pass made adds its counters, and not its time alone.
            kept: slice | Mask = slice(None) if counted.any() else launches.timed[batch.rows]
            if not is_complete:
                values[np.ix_(~counted, ~launches.timed[batch.rows])] = np.nan
                if self._is_partial:
                    kept = ~np.isnan(values[counted]).all(axis=0)
                    total.leave_out(cells[~kept])
            total.add(binding, cells[kept], durations[kept], values[:, kept])

    @cached_property
    def _is_partial(self) -> bool:
        """The totals of a damaged capture are those of the records that it has."""
        return bool(self.evaluation.scope.fact("partial"))
