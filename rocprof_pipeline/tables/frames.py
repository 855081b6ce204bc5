"""The tables' schemas as polars sees them."""

from collections.abc import Mapping, Sequence
from functools import cache

import polars as pl

from rocprof_pipeline.tables.schemas import FLAG, INT, INTS, REAL, SCHEMAS, TEXT, TEXTS

_TYPES: dict[object, pl.DataType] = {
    INT: pl.Int64(),
    REAL: pl.Float64(),
    TEXT: pl.String(),
    FLAG: pl.Boolean(),
    INTS: pl.List(pl.Int64),
    TEXTS: pl.List(pl.String),
}


@cache
def frame_schema(table: str) -> pl.Schema:
    return pl.Schema({field.name: _TYPES[field.type] for field in SCHEMAS[table]})


def conform(
    frame: pl.DataFrame, schema: Mapping[str, pl.DataType], columns: Sequence[str] | None = None
) -> pl.DataFrame:
    """`frame` with just `columns` of `schema` (all by default), in order, null where absent."""
    present, conformed = frame.to_dict(), []
    for name in schema if columns is None else columns:
        if (series := present.get(name)) is None:
            series = pl.Series(name, dtype=schema[name]).clear(frame.height)
        conformed.append(series if series.dtype == schema[name] else series.cast(schema[name]))
    return pl.DataFrame(conformed)
