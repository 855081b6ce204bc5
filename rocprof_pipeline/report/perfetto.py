"""Timelines in the JSON trace format that Perfetto opens."""

import os
from collections.abc import Iterator

import polars as pl

from rocprof_pipeline.analysis.answers import has_times, intervals
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.readers.scratch import written
from rocprof_pipeline.tables.declarations import TABLES
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

_DRAWN = ("dispatches", "api_calls", "memory_copies", "ranges")
_BYTES_A_WRITE = 1 << 23
_BYTES_BESIDE_NAME = 120


def write_trace(selection: Selection, path: str | os.PathLike[str]) -> None:
    """Each host's times start at 0, since the clocks of two hosts share no origin."""
    if not any(has_times(selection.unfiltered(), table) for table in _DRAWN):
        raise ProfilerError(TABLES["dispatches"].how_to_record, Status.NOT_AVAILABLE)
    parts, separator, first_id = list(selection.parts()), b"\n", 1
    with written(path) as file:
        file.write(b'{"displayTimeUnit":"ns","traceEvents":[')
        for part in parts:
            about = part.scope.capture.description
            slices = _numbered(_slices(part), first_id)
            first_id += slices["tid"].n_unique() + slices["pid"].n_unique()
            for events in _events(slices, about.name if len(parts) > 1 or about.simulated else ""):
                for batch in _batches(events):
                    file.write(separator + batch.write_json()[1:-1].encode())
                    separator = b",\n"
        file.write(b"\n]}\n")


def _batches(events: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Sized in bytes: events share a name in memory, but the text repeats it for each."""
    sizes = events["name"].str.len_bytes().cast(pl.Int64) + _BYTES_BESIDE_NAME
    start = 0
    for length in (sizes.cum_sum() // _BYTES_A_WRITE).rle().struct.field("len"):
        yield events.slice(start, length)
        start += length


def _slices(capture: Selection) -> pl.DataFrame:
    """Everything that has a time, with the name of its track."""
    from rocprof_pipeline.kernels.lanes import lanes

    def part(events: pl.LazyFrame, category: str, name: str, track: pl.Expr) -> pl.LazyFrame:
        return intervals(events).select(
            *("process_key", "host", "pid", "rank", "correlation_id", "start_ns", "end_ns"),
            name=pl.col(name).fill_null(category),
            cat=pl.lit(category),
            track=track,
        )

    # A join would copy the kernel's name for each launch.
    gpus = dict(capture.table("agents").select("agent_id", "gpu_index").collect().iter_rows())
    index = pl.col("agent_id").replace_strict(gpus, default=None, return_dtype=pl.Int64)
    dispatches = capture.table("dispatches").with_columns(gpu_index=index)
    gpu = pl.coalesce(pl.format("GPU {}", "gpu_index"), pl.format("Agent {}", "agent_id"))
    queue = pl.concat_str(gpu, pl.format(", queue {}", "queue_id"), ignore_nulls=True)
    thread = pl.format("Thread {}", "thread_id").fill_null("Thread")
    host = [
        part(capture.table("ranges"), "range", "name", thread + ", ranges"),
        part(capture.table("api_calls"), "api", "function", thread + ", API"),
    ]
    device = [
        part(dispatches, "kernel", "kernel_name", queue),
        part(capture.table("memory_copies"), "copy", "direction", pl.lit("Copies")),
    ]
    placed = []
    for parts, nest in ((host, True), (device, False)):
        order = ["process_key", "track", "start_ns", -pl.col("end_ns")]
        # The streaming engine's sort would copy them too.
        rows = pl.concat(parts).collect().sort(order, maintain_order=True)
        tracks = pl.struct("process_key", "track").rle_id().cast(pl.Int64)
        columns = rows.select(tracks, "start_ns", "end_ns")
        placed.append(rows.with_columns(lane=lanes(*(c.to_numpy() for c in columns), nest)))
    return pl.concat(placed)


def _numbered(slices: pl.DataFrame, first_id: int) -> pl.DataFrame:
    """Processes and tracks get IDs of their own, as the real ones repeat from host to host."""
    process, lane = pl.col("process_key"), pl.col("lane")
    track = pl.struct(process, "track").rle_id().cast(pl.Int64)
    return slices.with_columns(
        real_pid="pid",
        pid=process.rank("dense").cast(pl.Int64) + first_id - 1,
        tid=(track * (lane.max() + 1) + lane).rank("dense") + process.n_unique() + first_id - 1,
        origin=pl.col("start_ns").min().over("host"),
    )


def _events(slices: pl.DataFrame, title: str) -> Iterator[pl.DataFrame]:
    described = (pl.format("rank {}", "rank"), pl.format("pid {}", "real_pid"))
    process = pl.concat_str(
        pl.lit(title or None), "host", *described, separator=" ", ignore_nulls=True
    )
    lane = (
        pl.when(pl.col("lane") > 0)
        .then(pl.format(" ({})", pl.col("lane") + 1))
        .otherwise(pl.lit(""))
    )
    for kind, key, name in (("process", "pid", process), ("thread", "tid", pl.col("track") + lane)):
        yield slices.unique(key, keep="first", maintain_order=True).select(
            "pid", "tid", ph=pl.lit("M"), name=pl.lit(f"{kind}_name"), args=pl.struct(name=name)
        )
    yield slices.select(
        *("pid", "tid", "name", "cat"),
        ph=pl.lit("X"),
        ts=_microseconds(pl.col("start_ns") - pl.col("origin")),
        dur=_microseconds(pl.col("end_ns") - pl.col("start_ns")),
        args=pl.struct("correlation_id"),
    )


def _microseconds(nanoseconds: pl.Expr) -> pl.Expr:
    return (nanoseconds / 1000).round(3)
