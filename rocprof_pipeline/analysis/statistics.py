"""How long kernels, API calls and copies took."""

from collections.abc import Sequence

import polars as pl

from rocprof_pipeline.analysis.answers import (
    DURATION,
    PASS_ID,
    TOTAL_BYTES,
    TOTAL_NS,
    percent,
    pooled,
    timed,
)
from rocprof_pipeline.query.lazy import lazy_frame
from rocprof_pipeline.query.selection import By, Selection, keys_of

# At most this many events, and at most a fifth of them all, are "a few".
FEW_EVENTS = 5


def kernel_stats(selection: Selection, by: By) -> pl.LazyFrame:
    return pooled(
        selection, "kernel_stats", kernel_times(selection, selection.keys(by)), "dispatches"
    )


def kernel_times(selection: Selection, keys: Sequence[str]) -> pl.LazyFrame:
    """The same, with no word of times that are missing."""
    stats = duration_stats if len(selection.captures) == 1 else _of_several
    return stats(selection.table("dispatches", *keys), keys)


def api_stats(selection: Selection, by: By) -> pl.LazyFrame:
    stats = duration_stats(selection.table("api_calls"), keys_of(by, "api_calls"))
    return pooled(selection, "api_stats", stats, "api_calls")


def copy_stats(selection: Selection, by: By) -> pl.LazyFrame:
    stats = transfer_stats(selection.table("memory_copies"), keys_of(by, "memory_copies"))
    return pooled(selection, "copy_stats", stats, "memory_copies")


def duration_stats(events: pl.LazyFrame, by: Sequence[str], **more: pl.Expr) -> pl.LazyFrame:
    """A row a group, the greatest total first. The deviation is rocprofv3's: 0 for one call."""
    total = pl.col("total_ns")
    return (
        timed(events)
        .group_by(by)
        .agg(
            calls=pl.len().cast(pl.Int64),
            total_ns=TOTAL_NS,
            mean_ns=DURATION.mean(),
            median_ns=DURATION.median(),
            min_ns=DURATION.min(),
            max_ns=DURATION.max(),
            std_ns=pl.when(DURATION.count() == 1).then(0.0).otherwise(DURATION.std()),
            **more,
            timing_pass=PASS_ID,
        )
        .select(
            pl.exclude("timing_pass"), percent(total, total.sum()).alias("percent"), "timing_pass"
        )
        .sort(total, *by, descending=[True] + [False] * len(by), nulls_last=True)
    )


def _of_several(events: pl.LazyFrame, by: Sequence[str]) -> pl.LazyFrame:
    """`duration_stats` of several captures. One that has no times for a group, as a counter run of
    rocprof v1 has none, adds no calls to those that others have timed."""

    def together() -> pl.DataFrame:
        stats = duration_stats(events, by, known=DURATION.count()).collect(engine="streaming")
        if stats.filter(pl.col("known").is_between(0, "calls", closed="none")).is_empty():
            return stats
        # Only now is it worth the hashing that capture_id takes.
        keys, has_times = dict.fromkeys([*by, "capture_id"]), DURATION.count() > 0
        counted = timed(events).group_by(*keys).agg(known=has_times)
        counted = counted.filter(pl.col("known") == pl.col("known").any().over(by))
        chosen = events.join(counted, on=list(keys), how="semi", nulls_equal=True)
        return duration_stats(chosen, by).collect(engine="streaming")

    return lazy_frame(duration_stats(events, by).collect_schema(), lambda _: [together()])


def transfer_stats(copies: pl.LazyFrame, by: Sequence[str]) -> pl.LazyFrame:
    measured = pl.col("bytes").is_not_null() & DURATION.is_not_null()
    size, time = (pl.when(measured).then(name).sum() for name in ("bytes", "duration_ns"))
    return duration_stats(
        copies, by, total_bytes=TOTAL_BYTES, gb_per_s=pl.when(time > 0).then(size / time)
    )


def outliers(events: pl.LazyFrame) -> pl.LazyFrame:
    """Each `group` in which a few events take most of the time, so that the mean misleads.

    Columns: `group`, `calls`, `total_ns`, how many `events` it takes, and their `percent`.
    """
    running = pl.col("running")
    return (
        timed(events)
        .drop_nulls("duration_ns")
        .group_by("group")
        .agg(calls=pl.len(), total_ns=DURATION.sum(), running=DURATION.top_k(FEW_EVENTS))
        .with_columns(running.list.sort(descending=True).list.eval(pl.element().cum_sum()))
        .explode("running")
        .with_columns(events=pl.int_range(1, pl.len() + 1).over("group"))
        .filter(2 * running > pl.col("total_ns"), FEW_EVENTS * pl.col("events") <= pl.col("calls"))
        .unique("group", keep="first")
        .with_columns(percent=percent(running, pl.col("total_ns")))
        .drop("running")
        .sort("total_ns", "group", descending=[True, False])
    )
