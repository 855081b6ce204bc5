"""One capture in a few rows: the time and the metrics of each kernel, range or other group.

A lake stores these when a capture is written, and a history is made of them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from rocprof_pipeline.analysis import ranges
from rocprof_pipeline.analysis.answers import DURATION, timed
from rocprof_pipeline.analysis.gpu_work import is_by_call, times_by_call
from rocprof_pipeline.query.journal import Journal
from rocprof_pipeline.query.scope import Scope
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.store.parquet import polars_schema
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.frames import conform, repeated, with_series
from rocprof_pipeline.tables.status import Status

_AMOUNTS = {
    "calls": pl.len().cast(pl.Int64),
    "measured": DURATION.count().cast(pl.Int64),
    "total_ns": DURATION.sum(),
}
AMOUNTS = tuple(_AMOUNTS)
# The columns that summaries are stored by, each for captures that have rows in that table.
GROUPINGS = {"kernel_name": "dispatches", "range_path": "ranges", "operator": "operators"}


def groupings(scope: Scope) -> list[str]:
    def has_rows(table: str) -> bool:
        return any(frame.height for frame in scope.capture.read_batches(table, ["process_key"]))

    return [by for by, table in GROUPINGS.items() if by == "kernel_name" or has_rows(table)]


def summaries(scope: Scope) -> Iterator[pl.DataFrame]:
    """The rows of the lake's table."""
    for by in groupings(scope):
        frame = times(_quietly(scope), [by])
        named = {"by": repeated(by, pl.String(), frame.height), "name": frame[by]}
        if by == "kernel_name":
            short = dict(scope.capture.read("kernels", [by, "short_name"]).rows())
            named["short_name"] = pl.Series([*map(short.get, frame[by])], dtype=pl.String)
        yield conform(with_series(frame, **named), polars_schema("summaries"))


def metric_summaries(scope: Scope, formulas: Mapping[str, str]) -> pl.DataFrame:
    """The rows of the lake's table, for formulas by their `formula_id`."""
    frames = [
        values(_quietly(scope), [by], formulas)
        .unpivot(index=by, variable_name="formula_id")
        .rename({by: "name"})
        .with_columns(by=pl.lit(by))
        for by in groupings(scope)
    ]
    return pl.concat(frames)


def _quietly(scope: Scope) -> Selection:
    """Nobody has asked a question yet, and so nobody is warned."""
    return Selection([scope.capture], replace(scope.options, journal=Journal(silent=True)))


def times(capture: Selection, keys: Sequence[str]) -> pl.DataFrame:
    """`AMOUNTS` for each group. As in `diff`, an operator is measured by its calls, and so is a
    range, with all within."""
    if is_by_call(keys):
        calls = times_by_call(capture, keys)
        return calls.group_by(keys, maintain_order=True).agg(**_AMOUNTS).collect()
    if list(keys) != ["range_path"]:
        return _of_launches(capture, keys)
    own, stats = _of_launches(capture, keys), ranges.of_capture(capture).collect()
    has_times = bool(own["measured"].sum())
    by_call = (
        stats.filter(pl.col("kernels") > 0)
        .group_by(range_path="path", maintain_order=True)
        .agg(calls=pl.sum("launching_calls"), total_ns=pl.sum("kernel_ns"))
        .with_columns(measured=pl.col("calls") * has_times)
        .select(own.columns)
    )
    return pl.concat([by_call, own.join(by_call, "range_path", "anti", maintain_order="left")])


def _of_launches(capture: Selection, keys: Sequence[str]) -> pl.DataFrame:
    columns = list(dict.fromkeys([*keys, "timed", "device_sample", "duration_ns"]))
    parts = [
        timed(frame.lazy())
        .group_by(keys, maintain_order=True)
        .agg(**_AMOUNTS)
        .collect(engine="in-memory")
        for frame in capture.scope.read_batches("dispatches", columns)
    ]
    if len(parts) > 1:
        return pl.concat(parts).group_by(keys, maintain_order=True).agg(pl.col(AMOUNTS).sum())
    if parts:
        return parts[0]
    schema = {key: capture.schema[key] for key in keys} | dict.fromkeys(AMOUNTS, pl.Int64())
    return pl.DataFrame(schema=schema)


def values(capture: Selection, keys: Sequence[str], formulas: Mapping[str, str]) -> pl.DataFrame:
    """A column a formula. One that has no single value over a group's unlike GPUs is null."""
    from rocprof_pipeline.query.metrics import metrics

    try:
        return metrics(capture, (), formulas, keys).collect()
    except ProfilerError as error:
        if error.status != Status.AGENT_MISMATCH:
            raise
    frame = capture.scope.read_dispatches(keys).unique(maintain_order=True)
    if len(formulas) == 1:
        return frame.with_columns(pl.lit(None, pl.Float64).alias(*formulas))
    for title, text in formulas.items():
        frame = frame.join(values(capture, keys, {title: text}), keys, "left", nulls_equal=True)
    return frame
