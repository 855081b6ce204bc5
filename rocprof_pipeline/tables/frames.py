"""The tables as polars sees them, and builders that are cheap enough for a few rows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import polars as pl

from rocprof_pipeline.tables.declarations import FLAG, INT, INTS, MOMENT, REAL, TABLES, TEXT, TEXTS

# Python passes over this many rows in the time that polars takes to run a query.
ROWS_A_QUERY = 64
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
    names = list(schema if columns is None else columns)
    if names and names == frame.columns and frame.dtypes == [schema[name] for name in names]:
        return frame.clone()
    present, height, conformed = set(frame.columns), frame.height, []
    for name in names:
        if name not in present:
            series = _null(name, schema[name]).new_from_index(0, height)
        elif (series := frame.get_column(name)).dtype != schema[name]:
            series = series.cast(schema[name])
        conformed.append(series)
    return pl.DataFrame(conformed)


@lru_cache(maxsize=1024)
def _null(name: str, kind: pl.DataType) -> pl.Series:
    """Making a series takes many times longer than stretching one."""
    return pl.Series(name, dtype=kind).clear(1)


def frame_of(table: str, rows: Sequence[dict[str, Any]], columns: Iterable[str]) -> pl.DataFrame:
    """Null where a row lacks a column."""
    schema = frame_schema(table)
    return pl.DataFrame(rows, {name: schema[name] for name in columns})


def with_series(frame: pl.DataFrame, **columns: pl.Series) -> pl.DataFrame:
    """`with_columns` for columns that are at hand, without running a query."""
    frame, names = frame.clone(), frame.columns
    for name, column in columns.items():
        if name in names:
            frame.replace_column(names.index(name), column.alias(name))
        else:
            frame.hstack([column.alias(name)], in_place=True)
    return frame


def repeated(value: Any, kind: pl.DataType, height: int, name: str = "") -> pl.Series:
    one = _null(name, kind) if value is None else pl.Series(name, [value], kind)
    return one.new_from_index(0, height)


def mapped(ids: pl.Series, function: Callable[[Any], Any], kind: pl.DataType) -> pl.Series:
    """`function` of each ID, null included. It is called once for each that is distinct."""
    if len(ids) <= ROWS_A_QUERY:
        known = {value: function(value) for value in dict.fromkeys(ids.to_list())}
        return pl.Series([known[value] for value in ids.to_list()], dtype=kind)
    distinct = ids.unique().sort()
    results = pl.Series([function(value) for value in distinct.to_list()], dtype=kind)
    if len(distinct) == 1:
        return results.new_from_index(0, len(ids))
    return results.gather(distinct.search_sorted(ids))


def partitions(frame: pl.DataFrame, *keys: str) -> dict[tuple[Any, ...], pl.DataFrame]:
    """`partition_by`, which is spared for the usual frame whose keys are all alike."""
    if frame.height and all(not its.has_nulls() and its.min() == its.max() for its in frame[keys]):
        return {frame[keys].row(0): frame}
    return frame.partition_by(keys, as_dict=True)


def numbers(column: pl.Series, for_null: int) -> np.ndarray:
    """`fill_null` runs a query even where there is nothing to fill."""
    return (column.fill_null(for_null) if column.has_nulls() else column).to_numpy()


def durations(frame: pl.DataFrame) -> pl.Series:
    """Null where the end comes before the start, so that such a row adds no time."""
    if "start_ns" not in frame.columns or "end_ns" not in frame.columns:
        return repeated(None, pl.Int64(), frame.height)
    duration = frame["end_ns"] - frame["start_ns"]
    backwards = duration < 0
    return duration.set(backwards, None) if backwards.any() else duration
