"""The kernels that each ROCTx range of one capture launched."""

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.answers import DURATION, PASS_ID, each_capture, timed
from rocprof_pipeline.query.lazy import about, lazy_frame
from rocprof_pipeline.query.range_paths import Launched, range_tree
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.frames import frame_schema

_PROCESS = ("host", "pid", "rank")
_CORRELATION = ("process_key", "correlation_id")
_COUNTS = ("kernels", "kernel_ns", "exclusive_kernels", "exclusive_kernel_ns")
_FIGURES = ("depth", "calls", "launching_calls", "range_ns", *_COUNTS, "timing_pass")


def range_stats(selection: Selection) -> pl.LazyFrame:
    return each_capture(selection, "range_stats", of_capture, kernel_ns=["ranges", "dispatches"])


def of_capture(capture: Selection) -> pl.LazyFrame:
    """A row for each path of each process, in the order in which they first opened.

    A range counts as a call if the filters keep it, or a dispatch that it launched.
    """
    # Ranges have these columns too, but a filter on them speaks of the kernels.
    shared = set(frame_schema("ranges")) - {"duration_ns", "correlation_id"}
    is_kept = pl.all_horizontal(True, *about(capture.filters, shared))
    dispatches, calls, ranges = map(
        capture.unfiltered().table, ("dispatches", "api_calls", "ranges")
    )
    tables = capture.table("dispatches"), dispatches, calls, ranges.with_columns(kept=is_kept)
    schema = ranges.select(*_PROCESS, "path").collect_schema()
    schema |= dict.fromkeys([*_FIGURES, "process_key"], pl.Int64())
    return lazy_frame(schema, lambda _: [_stats(*tables)])


def _stats(
    kept: pl.LazyFrame, dispatches: pl.LazyFrame, api_calls: pl.LazyFrame, ranges: pl.LazyFrame
) -> pl.DataFrame:
    tree = range_tree(timed(ranges), *_PROCESS, "pass_id", "duration_ns", "kept")
    kernels = timed(kept).select(*_CORRELATION, "pass_id", DURATION).collect()
    traced, timing = (frame.select(PASS_ID).item() for frame in (tree.ranges, kernels))
    ran = True
    if len({traced, timing} - {None}) > 1:
        # The ranges launched their own pass's dispatches, and the timing pass has their times.
        own = dispatches.filter(pass_id=traced).select("launch_key", *_CORRELATION).collect()
        kernels = own.join(timed(kept).select("launch_key", DURATION).collect(), "launch_key")
        ran = own.height > 0
    calls = api_calls.select(*_CORRELATION, "thread_id", "start_ns").collect()
    is_linked = ~pl.col("process_key").is_in(_unlinked(kernels, calls, tree.ranges)) & ran
    launched = Launched(kernels, calls.lazy(), tree)
    amounts = np.ones(kernels.height, np.int64), kernels["duration_ns"].fill_null(0).to_numpy()
    counts = [total(each) for total in (launched.inclusive, launched.exclusive) for each in amounts]
    paths, places = tree.paths
    has_kernels = pl.col("kernels") > 0
    stats = (
        tree.ranges.with_columns(**dict(zip(_COUNTS, counts, strict=True)))
        .with_columns(path=places, depth=tree.depths)
        .filter(pl.col("kept") | has_kernels)
        .group_by("process_key", "path")
        .agg(
            pl.col(*_PROCESS, "depth").first(),
            pl.col(_COUNTS).sum(),
            pl.col("start_ns").min(),
            calls=pl.len().cast(pl.Int64),
            launching_calls=has_kernels.sum().cast(pl.Int64),
            range_ns=DURATION.sum(),
        )
        .sort("process_key", "start_ns", "depth", "path")
    )
    return stats.with_columns(
        pl.when(is_linked).then(pl.col(*_COUNTS, "launching_calls")),
        path=paths.gather(stats["path"]),
        timing_pass=pl.lit(traced if timing is None else timing, pl.Int64),
    )


def _unlinked(kernels: pl.DataFrame, calls: pl.DataFrame, ranges: pl.DataFrame) -> list[int]:
    """The processes whose files lack a column on the way from a kernel to its range."""

    def lacking(records: pl.DataFrame, column: str) -> set[int]:
        keys, known = records["process_key"], records[column].is_not_null()
        return set() if known.all() else set(keys.unique()) - set(keys.filter(known).unique())

    called = set(calls["process_key"].unique())
    return [
        *lacking(kernels, "correlation_id"),
        *lacking(calls, "correlation_id") | lacking(calls, "thread_id"),
        *lacking(ranges, "thread_id") & called,
        *lacking(ranges, "correlation_id") - called,
    ]
