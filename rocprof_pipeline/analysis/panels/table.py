"""All cells for one kind of GPU, as a frame: each with its value, or with why it has none."""

from itertools import pairwise

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.panels.caveats import caveats
from rocprof_pipeline.analysis.panels.evaluating import Groups, evaluate
from rocprof_pipeline.analysis.panels.files import Cell, Release, release_of
from rocprof_pipeline.analysis.panels.machine import Machine
from rocprof_pipeline.analysis.panels.readings import Readings
from rocprof_pipeline.analysis.panels.terms import Formula, Terms, blank
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError

LABELS = ("metric_id", "table", "metric", "column", "unit")
SOURCE = "panels"
_SHOWN_REASONS = 3

_value = pl.col("value")
_no_value = _value.is_nan() | (_value.is_infinite() & pl.col("only_finite"))
_REASON = pl.coalesce(
    "reason",
    pl.when("fraction").then(pl.lit("TO_INT is applied to readings that are not whole")),
    pl.when(_value.is_nan() & pl.col("deviation") & (pl.col("launches") == 1)).then(
        pl.lit("one dispatch has no standard deviation")
    ),
    pl.when(_value.is_nan()).then(
        pl.lit("no dispatch has a finite value: there was no such activity, or a divisor is 0")
    ),
    pl.when(_no_value).then(pl.lit("a divisor is 0")),
)


class PanelTable:
    """`diagnostics` is whole once `frame` has been called."""

    def __init__(
        self, cells: list[Cell], machine: Machine, readings: Readings, normalization: str
    ) -> None:
        self.diagnostics: list[Diagnostic] = []
        release = self._release = release_of(cells)
        self._cells = cells
        self._machine, self._readings = machine, readings
        self._terms = Terms(machine.variables(release), normalization, release, readings.find)
        self._formulas = [self._formula(cell) for cell in cells]

    def frame(self, groups: Groups) -> pl.DataFrame:
        """The cells of each group in turn, with the number of the `group`."""
        cells = (
            pl.DataFrame({"launches": groups.sizes})
            .with_row_index("group")
            .join(self._labels(), how="cross", maintain_order="left_right")
            .with_columns(**self._values(groups), only_finite=self._release >= Release.V3_7)
            .with_columns(reason=_REASON)
            .with_columns(value=pl.when(pl.col("reason").is_null()).then(_value))
        )
        if crossing := sum(len({p for _, p in each.inputs}) > 1 for each in self._formulas):
            message = "a cell has inputs from different passes"
            self.diagnostics.append(Diagnostic("cross_pass", SOURCE, message, crossing))
        return cells.select("group", *LABELS, "value", "reason", caveat=self._caveats(cells))

    def _formula(self, cell: Cell) -> Formula:
        if cell.formula is None:
            return blank("the panel file gives no formula")
        try:
            level = cell.level if self._release < Release.V3_7 else None
            formula = self._terms.formula(cell.formula, level, cell.channel)
            if cell.statistic:
                return self._terms.statistic(formula, *cell.statistic)
            if cell.peak:
                peak = self._terms.formula(cell.peak, level, cell.channel)
                formula = self._terms.percentage(formula, peak)
            if formula.term.per_dispatch:
                raise ProfilerError("it has a value for each dispatch; put it in AVG or the like")
            return formula
        except ProfilerError as error:
            fault = str(error).partition("\n")[0]
            metric = f"metric {cell.metric_id}" if cell.channel is None else cell.table
            message = f"a formula of {metric} is not valid: {fault}"
            self.diagnostics.append(Diagnostic("invalid_panel_formula", cell.source, message))
            return blank(f"the formula is not valid: {fault}")

    def _values(self, groups: Groups) -> dict[str, pl.Series]:
        """Each `value`, whether TO_INT met a `fraction`, and whether its SUMs are `uneven`."""
        sound = {at: formula for at, formula in enumerate(self._formulas) if not formula.missing}
        roots = [formula.term.node for formula in sound.values()]
        known = evaluate(roots, self._terms, self._readings, groups)
        values = np.full((len(self._cells), len(groups.sizes)), np.nan)
        fractions, uneven = np.zeros((2, *values.shape), bool)
        for at, formula in sound.items():
            values[at] = known[formula.term.node]
            for check in formula.fractions:
                fractions[at] |= known[check] > 0
            for one, other in pairwise(formula.counts):
                uneven[at] |= known[one] != known[other]
        columns = {"value": values, "fraction": fractions, "uneven": uneven}
        return {name: pl.Series(matrix.T.ravel()) for name, matrix in columns.items()}

    def _labels(self) -> pl.DataFrame:
        columns = {name: [getattr(cell, name) for cell in self._cells] for name in LABELS}
        columns["reason"] = [_missing(formula) for formula in self._formulas]
        deviation = ["STD" in (cell.formula or "") for cell in self._cells]
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.String)).with_columns(
            pl.Series("deviation", deviation, pl.Boolean)
        )

    def _caveats(self, rows: pl.DataFrame) -> pl.Series:
        codes = pl.Series(dtype=pl.String).clear(rows.height)
        # The channels of a table have one formula, so its first channel answers for all.
        firsts: dict[object, int] = {}
        alike = [
            firsts.setdefault(at if c.channel is None else (c.table, c.column, c.formula), at)
            for at, c in enumerate(self._cells)
        ]
        asked = list(firsts.values())
        positions = np.resize(np.searchsorted(asked, alike), rows.height)
        for code, message, applies, where in caveats(self._machine, self._readings, self._cells):
            touched = np.array([applies(self._cells[at], self._formulas[at]) for at in asked], bool)
            if not touched.any():
                continue
            marked = rows.with_columns(applies=pl.Series(touched[positions])).select(
                (pl.col("applies") & where).fill_null(False)
            )
            if count := int(marked.to_series().sum()):
                codes = codes.set(marked.to_series() & codes.is_null(), code)
                self.diagnostics.append(Diagnostic(code, SOURCE, message, count))
        return codes


def _missing(formula: Formula) -> str | None:
    reasons = list(dict.fromkeys(formula.missing))
    more = len(reasons) - _SHOWN_REASONS
    return "; ".join(reasons[:_SHOWN_REASONS] + [f"and {more} more"] * (more > 0)) or None
