"""Each GPU's time, split into parts that add up: compute, what compute does not hide, and idle."""

import polars as pl

from rocprof_pipeline.analysis.answers import each_capture, percent
from rocprof_pipeline.analysis.gpu_work import gpu_work
from rocprof_pipeline.analysis.stretches import Cover
from rocprof_pipeline.query.lazy import lazy_frame
from rocprof_pipeline.query.selection import Selection

PARTS = ("compute_ns", "exposed_collective_ns", "exposed_copy_ns", "idle_ns")
_FIGURES = ("agent_id", "rank", *PARTS, "total_ns", "collective_ns", "copy_ns")
_SCHEMA = pl.Schema(dict.fromkeys(_FIGURES, pl.Int64()))


def breakdown(selection: Selection) -> pl.LazyFrame:
    return each_capture(selection, "breakdown", _of_capture, total_ns=["dispatches"])


def _of_capture(capture: Selection) -> pl.LazyFrame:
    gpus = capture.table("agents").select("agent_id", "host", "gpu_index")
    return (
        lazy_frame(_SCHEMA, lambda _: [_figures(capture)])
        .join(gpus, "agent_id", "left")
        .select(
            *("host", "rank", "agent_id", "gpu_index", *PARTS, "total_ns"),
            percent(pl.col("idle_ns"), pl.col("total_ns")).alias("idle_percent"),
            *("collective_ns", "copy_ns"),
        )
        .sort("rank", "host", "agent_id", nulls_last=True)
    )


def _figures(capture: Selection) -> pl.DataFrame:
    work = gpu_work(capture, ["rank"]).drop_nulls("duration_ns").drop("duration_ns", "row")
    peers = work.drop_nulls("peer_id").with_columns(agent_id="peer_id", rank=pl.lit(None, pl.Int64))
    rows = []
    for (agent_id,), own in pl.concat([work, peers]).drop_nulls("agent_id").group_by("agent_id"):
        starts, ends, is_copy, is_collective = (
            own[name].to_numpy() for name in ("start_ns", "end_ns", "copy", "collective")
        )
        compute, uncopied, busy, collective, copy = (
            Cover(starts[chosen], ends[chosen]).total
            for chosen in (~(is_copy | is_collective), ~is_copy, ..., is_collective, is_copy)
        )
        total, ranks = int(ends.max() - starts.min()), own["rank"].drop_nulls().unique()
        parts = compute, uncopied - compute, busy - uncopied, total - busy
        rows.append(
            (agent_id, ranks[0] if len(ranks) == 1 else None, *parts, total, collective, copy)
        )
    return pl.DataFrame(rows, _SCHEMA, orient="row")
