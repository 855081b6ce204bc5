"""The operators and modules whose time changed between two runs."""

from functools import partial

import polars as pl

from rocprof_pipeline.analysis.answers import Compared
from rocprof_pipeline.analysis.labels import NONE
from rocprof_pipeline.query.selection import Selection


def _changed(key: str, before: Selection, after: Selection) -> pl.LazyFrame | None:
    from rocprof_pipeline.analysis.diff import diff

    for run in (before, after):
        if run.unfiltered().table(f"{key}s").select(key).head(1).collect().is_empty():
            return None
    return (
        diff(before, after, (), {}, key)
        .filter(pl.col("verdict") != "same")
        .select(
            pl.col(key).fill_null(NONE),
            "verdict",
            pl.col("before", "after").name.suffix("_ns"),
            *("change_percent", "noise_percent", "calls_before", "calls_after"),
        )
    )


COMPARISON = tuple(
    Compared(
        f"{key.capitalize()}s that changed, by kernel time a call", partial(_changed, key), key
    )
    for key in ("operator", "module")
)
