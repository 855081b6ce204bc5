"""What all analyses share: which rows count, what a missing trace means, and the summary."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from rocprof_pipeline import analysis
from rocprof_pipeline.query.lazy import Request, lazy_frame
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.declarations import TABLES
from rocprof_pipeline.tables.diagnostics import Diagnostic

DURATION = pl.col("duration_ns")
# Null, where a plain sum would say 0 of events that have no times.
TOTAL_NS = pl.when(DURATION.count() > 0).then(DURATION.sum())
TOTAL_BYTES = pl.when(pl.col("bytes").count() > 0).then(pl.col("bytes").sum())
# Null if the rows are of several passes, which happens only across captures.
PASS_ID = pl.when(pl.col("pass_id").min() == pl.col("pass_id").max()).then(pl.col("pass_id").min())


@dataclass(frozen=True)
class Summarised:
    """A table of the summary and the report. A module of this package lists its own as `SUMMARY`.

    `frame` gets a selection of one capture, and gives None if it has nothing to show. A column
    `kernel_name` is shown as a label, with the full name at hand in the report.
    """

    title: str
    frame: Callable[[Selection], pl.LazyFrame | None]
    notes: Callable[[Selection], Sequence[str]] = lambda _: ()


@dataclass(frozen=True)
class Compared:
    """A table of `diff` as text, Markdown and HTML. A module lists its own as `COMPARISON`.

    `frame` gets the earlier and the later run, and gives None if it has nothing to show. A diff
    `by` the same column has that table already.
    """

    title: str
    frame: Callable[[Selection, Selection], pl.LazyFrame | None]
    by: str | None = None


def declared(kind: Literal["SUMMARY", "COMPARISON"]) -> Iterator[Any]:
    """The tables that the modules of this package list under that name."""
    for found in pkgutil.iter_modules(analysis.__path__):
        yield from getattr(importlib.import_module(f"{analysis.__name__}.{found.name}"), kind, ())


def timed(events: pl.LazyFrame) -> pl.LazyFrame:
    """The rows that time statistics come from: those of one pass, without device sampling."""
    if "device_sample" in events.collect_schema():
        events = events.filter(pl.col("device_sample").ne_missing(True))
    return events.filter("timed")


def percent(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
    # polars divides by a scalar through its reciprocal, but not in a chunk of one row, so the last
    # digit would change from run to run.
    return pl.when(whole > 0).then(part / (whole + 0 * part) * 100)


def intervals(events: pl.LazyFrame) -> pl.LazyFrame:
    """The timed events that have a start, and an end that is not before it."""
    return timed(events).filter(DURATION.is_not_null())


def has_times(selection: Selection, table: str) -> bool:
    return not intervals(selection.table(table)).select("timed").head(1).collect().is_empty()


def report_missing(selection: Selection, analysis: str, tables: Sequence[str]) -> None:
    for table in tables:
        if not has_times(selection.unfiltered(), table):
            selection.report(Diagnostic("not_recorded", analysis, TABLES[table].how_to_record))


def pooled(selection: Selection, name: str, stats: pl.LazyFrame, table: str) -> pl.LazyFrame:
    """Statistics of all captures together, of the times in `table`."""

    def produce(request: Request) -> Iterator[pl.DataFrame]:
        yield _answer(selection, name, stats, request, {"total_ns": [table]}, "streaming")

    return lazy_frame(stats.collect_schema(), produce)


def each_capture(
    selection: Selection,
    name: str,
    analyse: Callable[[Selection], pl.LazyFrame],
    **needs: Sequence[str],
) -> pl.LazyFrame:
    """Keys and clocks hold only within a capture, so each is analysed alone.

    `needs` names, for a column, the tables that it takes. If it is blank, those missing are named.
    """

    def produce(request: Request) -> Iterator[pl.DataFrame]:
        for part in selection.parts():
            frame = _answer(part, name, analyse(part), request, needs, "in-memory")
            yield part.scope.labelled(frame, request.columns)

    return lazy_frame({**analyse(selection).collect_schema(), "capture_id": pl.String()}, produce)


def _answer(
    selection: Selection,
    name: str,
    frame: pl.LazyFrame,
    request: Request,
    needs: Mapping[str, Sequence[str]],
    engine: Literal["streaming", "in-memory"],
) -> pl.DataFrame:
    wanted = [each for each in frame.collect_schema() if each in (*request.columns, *needs)]
    answer = frame.select(wanted).collect(engine=engine)
    for column, tables in needs.items():
        if not answer[column].sum():
            report_missing(selection, name, tables)
    return answer
