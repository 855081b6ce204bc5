"""Kernels, ranges or other groups over many runs, and the runs at which they changed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from rocprof_pipeline.analysis import steps
from rocprof_pipeline.analysis.history_causes import Causes
from rocprof_pipeline.analysis.history_rows import RUN, RunRows
from rocprof_pipeline.query.lazy import lazy_frame
from rocprof_pipeline.query.selection import By, Selection
from rocprof_pipeline.tables.diagnostics import Diagnostic

SERIES = "series number"
_TEXTS = pl.List(pl.String)
_CHANGE = {
    "change": pl.String(),
    "change_percent": pl.Float64(),
    "tags_before": _TEXTS,
    "tags_after": _TEXTS,
    "causes": _TEXTS,
}
_LAST = ("calls", "run_time_source", "architectures", "tags", "capture_id")
_RESERVED = ("run_time", "mean_ns", *_CHANGE, *_LAST)


def history(
    selection: Selection, names: Sequence[str], named: Mapping[str, str], by: By
) -> pl.LazyFrame:
    asked = History.of(selection, names, named, by)
    return lazy_frame(asked.schema, lambda request: [asked.frame(request.columns)])


@dataclass(frozen=True)
class History:
    selection: Selection
    keys: list[str]
    formulas: dict[str, str]
    judging: Collection[str] | None = None

    @classmethod
    def of(
        cls, selection: Selection, names: Sequence[str], named: Mapping[str, str], by: By
    ) -> "History":
        keys = selection.keys(by, allow_none=True)
        formulas = {**dict(zip(names, names, strict=True)), **named}
        reserved = [*keys, *selection.options.tags, *_RESERVED]
        if any(
            not str(text).isidentifier() or title in reserved for title, text in formulas.items()
        ):
            from rocprof_pipeline.query.evaluation import formulas_of

            formulas_of(names, named, reserved)  # It refuses what cannot be parsed or named so.
        return cls(selection, keys, formulas)

    @cached_property
    def schema(self) -> dict[str, pl.DataType]:
        first = ["run_time", *self.selection.options.tags, *self.keys]
        figures = dict.fromkeys(["mean_ns", *self.formulas], pl.Float64())
        last = [pl.Int64(), pl.String(), _TEXTS, _TEXTS, pl.String()]
        described = {name: self.selection.schema[name] for name in first}
        return described | figures | _CHANGE | dict(zip(_LAST, last, strict=True))

    @property
    def varying(self) -> list[str]:
        """The keys that tell the rows of one run apart."""
        return [key for key in self.keys if key not in self.selection.options.capture_columns]

    def frame(self, columns: Sequence[str]) -> pl.DataFrame:
        """At least `columns`, and `RUN` and `SERIES`, in the order of the runs."""
        return self.with_runs(columns)[1]

    def with_runs(self, columns: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
        """All runs that are chosen, those without rows too, and the `frame`."""
        wanted = {title: text for title, text in self.formulas.items() if title in columns}
        runs, rows = self.read(wanted)
        if runs.height > 1 and (untimed := runs["run_time"].null_count()):
            message = "a capture has no run time, so it has no place among the others"
            self.selection.report(Diagnostic("no_run_time", "history", message, untimed))
        if not _CHANGE.keys().isdisjoint(columns):
            rows = rows.hstack(self._change_columns(runs, rows, "causes" in columns))
        described = [name for name in runs.columns if name in columns and name not in rows.columns]
        return runs, rows.hstack(runs[described][rows[RUN]]) if described else rows

    def read(self, formulas: dict[str, str]) -> tuple[pl.DataFrame, pl.DataFrame]:
        runs, rows = RunRows(self.selection, self.keys, formulas, self.judging).read()
        return runs, rows.with_columns(self._series(runs, rows))

    def _change_columns(
        self, runs: pl.DataFrame, rows: pl.DataFrame, with_causes: bool
    ) -> list[pl.Series]:
        source, found = RunRows(self.selection, self.keys, {}), []
        causes = Causes(self.varying, source.of_launches, self.selection.options)
        for last, first, size in _changes(rows, runs):
            sides = rows[RUN][last], rows[RUN][first]
            before, after = (set(runs["tags"][run]) for run in sides)
            old, new = (source.capture_of(runs, run) for run in sides)
            key = tuple(rows[name][first] for name in self.varying)
            why = causes.between(old, new, key) if with_causes else None
            figures = "slower" if size > 0 else "faster", 100 * np.expm1(size)
            found.append((first, *figures, sorted(before - after), sorted(after - before), why))
        changes = pl.DataFrame(found, {"row": pl.UInt32(), **_CHANGE}, orient="row")
        places = pl.Series(dtype=pl.UInt32).clear(rows.height)
        places = places.scatter(changes["row"], np.arange(len(found)))
        return [column.gather(places) for column in changes.drop("row")]

    def _series(self, runs: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
        """Rows that follow one another. A tag such as a commit, of which no value has runs enough
        to show a change, only labels them."""
        parting = [
            key
            for key in self.keys
            if key in runs.columns and (runs.group_by(key).len()["len"] >= 2 * steps.LASTING).any()
        ]
        kinds = runs.select(pl.col(RUN).first().over(pl.col("architectures").list.sort(), *parting))
        own = self.varying
        # The number of the first row that has the same keys.
        numbered = rows.select(*own, kinds[RUN].gather(rows[RUN])).with_row_index(SERIES)
        return numbered.select(pl.col(SERIES).first().over(RUN, *own)).to_series()


def _in_series(rows: pl.DataFrame, is_timed: pl.Series) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each series, the numbers and the times of the rows that can be judged."""
    times = rows["mean_ns"].to_numpy()
    numbers = np.flatnonzero((times > 0) & is_timed.to_numpy())
    series = rows[SERIES].to_numpy()[numbers]
    order = np.argsort(series, kind="stable")
    parts = np.split(numbers[order], np.flatnonzero(np.diff(series[order])) + 1)
    return [(own, times[own]) for own in parts if len(own)]


def _changes(rows: pl.DataFrame, runs: pl.DataFrame) -> list[tuple[int, int, float]]:
    """The last row before each change, the first after it, and its size. The newest is first."""
    found = [
        (int(own[step.at - 1]), int(own[step.at]), step.size)
        for own, times in _in_series(rows, runs["run_time"].is_not_null().gather(rows[RUN]))
        for step in steps.steps(times)
    ]
    return sorted(found, key=lambda change: -change[1])


def runs_at_changes(selection: Selection) -> list[tuple[str, str]]:
    """The IDs of the captures on both sides of each kernel's changes, the newest first."""
    runs, rows = History(selection, ["kernel_name"], {}).read({})
    capture_ids = runs["capture_id"].gather(rows[RUN])
    return [(capture_ids[last], capture_ids[first]) for last, first, _ in _changes(rows, runs)]


def latest(rows: pl.DataFrame) -> pl.DataFrame:
    """The last row of each series in a `History.frame`, held against the runs before it.

    `recent_ns` is their median since the last change. The others are null without `LASTING` runs.
    """
    found = []
    for own, times in _in_series(rows, rows["run_time"].is_not_null()):
        level, reach = steps.against_recent(times) or (np.nan, np.nan)
        found.append(
            (int(own[-1]), len(own), level, 100 * (times[-1] / level - 1), 100 * (reach - 1))
        )
    figures = dict.fromkeys(("recent_ns", "change_percent", "noise_percent"), pl.Float64())
    judged = pl.DataFrame(found, {"row": pl.UInt32(), "runs": pl.Int64(), **figures}, orient="row")
    own_rows = rows.drop(*_CHANGE, strict=False)[judged["row"]]
    return own_rows.with_columns(judged.drop("row").fill_nan(None).get_columns())
