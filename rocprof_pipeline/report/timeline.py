"""Every kernel and copy of a capture, packed small enough for a page to zoom into."""

import base64
import json
import zlib
from html import escape
from typing import Any

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.answers import DURATION, intervals
from rocprof_pipeline.analysis.labels import Labels
from rocprof_pipeline.query.selection import Selection

MOST_LANES, MOST_NAMES = 48, 4000
# The bytes of each number. page.js reads them so.
_PLANES = 7
_TRIED_EVENTS, _LEAST_BYTES = 50_000, 1000


def packed_timeline(capture: Selection, labels: Labels, most_bytes: int) -> dict[str, Any] | None:
    """Times are rounded to the finest `tick` that fits in `most_bytes`. If that would be longer
    than most kernels, the shortest are left out instead."""
    events, names = _events(capture, labels)
    if events.is_empty():
        return None
    count, tick = events.height, 1
    most_bytes = max(most_bytes - len(escape(json.dumps(names))), _LEAST_BYTES)
    typical = events.select(DURATION.median()).item()
    while True:
        # A part is quicker to try, and packs no better than the whole.
        tried = events.head(_TRIED_EVENTS)
        is_likely = len(_packed(tried, tick)) * events.height / tried.height <= 1.05 * most_bytes
        if is_likely and len(data := _packed(events, tick)) <= most_bytes:
            break
        if 2 * tick < typical:
            tick *= 2
        else:
            events = events.filter(DURATION.rank("ordinal", descending=True) <= 0.7 * pl.len())
            typical = events.select(DURATION.median()).item()
    lanes = events.group_by("lane", maintain_order=True).len()
    return {
        "lanes": lanes.rows(),
        "names": names,
        "tick": tick,
        "left_out": count - events.height,
        "data": data,
    }


def _events(capture: Selection, labels: Labels) -> tuple[pl.DataFrame, list[str]]:
    """In the order of their lanes and starts, each with its place among the names."""
    times = ["host", "start_ns", "end_ns", "duration_ns"]
    kernels = intervals(capture.table("dispatches")).select(
        *times, "agent_id", "queue_id", "kernel_key"
    )
    is_of_pass = pl.col("pass_id") == capture.scope.capture.description.timing_pass
    copies = intervals(capture.table("memory_copies")).filter(is_of_pass)
    events = pl.concat([kernels, copies.select(*times, "direction")], how="diagonal").collect()

    place = ["host", "agent_id", "queue_id"]
    lanes = events.select(place).unique()
    gpus = capture.table("agents").select("agent_id", "gpu_index").collect()
    lanes = lanes.join(gpus, on="agent_id", how="left").sort(place, nulls_last=True)
    queue = pl.when(pl.len() <= MOST_LANES).then(pl.format("queue {}", "queue_id"))
    is_copy = (
        pl.col("agent_id").is_null()
        & pl.col("queue_id").is_null()
        & (events["direction"].count() > 0)
    )
    what = (
        pl.when(is_copy)
        .then(pl.lit("copies"))
        .otherwise(pl.format("GPU {}", pl.coalesce("gpu_index", "agent_id", 0)))
    )
    host = pl.when(pl.col("host").n_unique() > 1).then("host")
    lane = pl.concat_str(host, what, queue, separator=" ", ignore_nulls=True)
    lanes = lanes.select(*place, lane=lane)
    lanes = lanes.cast({"lane": pl.Enum(lanes["lane"].unique(maintain_order=True))})

    kind = ["kernel_key", "direction"]
    kinds = events.group_by(kind).agg(DURATION.sum()).sort(DURATION, *kind, descending=True)
    known = capture.table("kernels").select("kernel_key", "kernel_name").collect()
    kinds = kinds.join(known, on="kernel_key", how="left", maintain_order="left").with_row_index(
        "name"
    )
    names = [
        direction or labels.label(name)
        for direction, name in kinds.select("direction", "kernel_name").head(MOST_NAMES).rows()
    ]
    origin = pl.col("start_ns").min().over("host")
    events = (
        events.join(lanes, on=place, nulls_equal=True)
        .join(kinds.select(*kind, pl.col("name").clip(0, MOST_NAMES)), on=kind, nulls_equal=True)
        .select("lane", "name", DURATION, pl.col("start_ns", "end_ns") - origin)
    )
    return events.sort("lane", "start_ns"), [*names, "another kernel"]


def _packed(events: pl.DataFrame, tick: int) -> str:
    """Gaps, durations and names, each a byte plane at a time, since those compress best."""
    starts, ends = (events[edge].to_numpy() // tick for edge in ("start_ns", "end_ns"))
    gaps = starts - np.concatenate([[0], ends[:-1]])
    numbers = np.stack([(gaps << 1) ^ (gaps >> 63), ends - starts, events["name"].to_numpy()])
    planes = numbers.astype("<i8").view(np.uint8).reshape(3, -1, 8)[:, :, :_PLANES]
    return base64.b64encode(zlib.compress(planes.transpose(0, 2, 1).tobytes(), 5)).decode()
