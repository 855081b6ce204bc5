"""Streamed (SPM) readings, from any form of the SDK's records to `streamed_samples`."""

import polars as pl

from rocprof_pipeline.readers.records import STATED, Rows
from rocprof_pipeline.tables.frames import conform

# The decoder marks a reading that it could not make with all 64 bits set.
_INVALID = 2.0**64


def streamed_rows(readings: pl.DataFrame) -> Rows:
    stated, value = STATED["streamed_samples"], pl.col("value")
    frame = conform(readings, stated, [name for name in stated if name in readings])
    valid = pl.when(value.is_between(0, _INVALID, closed="left")).then(value)
    return Rows("streamed_samples", frame.with_columns(valid))
