"""The tables as polars sees them, and builders that are cheap enough for a few rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import polars as pl

from rocprof_pipeline.tables.declarations import FLAG, INT, INTS, MOMENT, REAL, TABLES, TEXT, TEXTS

_TYPES: dict[object, pl.DataType] = {
    INT: pl.Int64(),
    REAL: pl.Float64(),
    TEXT: pl.String(),
    FLAG: pl.Boolean(),
    INTS: pl.List(pl.Int64),
    TEXTS: pl.List(pl.String),
    MOMENT: pl.Datetime("us", "UTC"),
}


@cache
def frame_schema(table: str) -> pl.Schema:
    return pl.Schema({field.name: _TYPES[field.type] for field in TABLES[table].schema})


def conform(
    frame: pl.DataFrame, schema: Mapping[str, pl.DataType], columns: Sequence[str] | None = None
) -> pl.DataFrame:
    """`frame` with just `columns` of `schema` (all by default), in order, null where absent."""
    present, conformed = frame.to_dict(), []
    for name in schema if columns is None else columns:
        if (series := present.get(name)) is None:
            series = _empty(name, schema[name]).clear(frame.height)
        elif series.dtype != schema[name]:
            series = series.cast(schema[name])
        conformed.append(series)
    return pl.DataFrame(conformed)


@lru_cache(maxsize=1024)
def _empty(name: str, kind: pl.DataType) -> pl.Series:
    """Making a series takes many times longer than stretching one."""
    return pl.Series(name, dtype=kind)


def frame_of(table: str, rows: Sequence[Mapping[str, Any]], columns: Iterable[str]) -> pl.DataFrame:
    schema = frame_schema(table)

    def column(name: str) -> pl.Series:
        values = [row.get(name) for row in rows]
        if all(value is None for value in values):
            return _empty(name, schema[name]).clear(len(values))
        return pl.Series(name, values, schema[name])

    return pl.DataFrame([*map(column, columns)])


def repeated(value: Any, kind: pl.DataType, height: int) -> pl.Series:
    if value is None:
        return _empty("", kind).clear(height)
    return pl.Series([value], dtype=kind).new_from_index(0, height)


def mapped(ids: pl.Series, function: Callable[[Any], Any], kind: pl.DataType) -> pl.Series:
    """`function` of each ID, null included. It is called once for each that is distinct."""
    distinct = ids.unique().sort()
    results = pl.Series([function(value) for value in distinct], dtype=kind)
    if len(distinct) == 1:
        return results.new_from_index(0, len(ids))
    return results.gather(distinct.search_sorted(ids))


def durations(frame: pl.DataFrame) -> pl.Series:
    """Null where the end comes before the start, so that such a row adds no time."""
    if "start_ns" not in frame.columns or "end_ns" not in frame.columns:
        return repeated(None, pl.Int64(), frame.height)
    duration = frame["end_ns"] - frame["start_ns"]
    backwards = (duration < 0).arg_true()
    return duration.scatter(backwards, None) if len(backwards) else duration
