"""Timelines in the JSON trace format that Perfetto opens."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import polars as pl

from rocprof_pipeline.analysis.answers import has_times, intervals
from rocprof_pipeline.query.journal import Journal
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.readers.scratch import written
from rocprof_pipeline.tables.declarations import TABLES
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

_DRAWN = ("dispatches", "api_calls", "memory_copies", "ranges", "operators")
_TRACKED = (
    *("vector_alu_busy_percent", "matrix_busy_percent", "vector_memory_busy_percent", "LdsUtil"),
    *("beyond_l2_bandwidth", "l2_hit_percent", "occupancy_percent"),
)
_MOST_COUNTER_TRACKS = 16
_BYTES_A_WRITE = 1 << 23
_BYTES_BESIDE_NAME = 120


def write_trace(
    selection: Selection, path: str | os.PathLike[str], metrics: Sequence[str] = ()
) -> None:
    """Each host's times start at 0, since the clocks of two hosts share no origin."""
    if not any(has_times(selection.unfiltered(), table) for table in _DRAWN):
        raise ProfilerError(TABLES["dispatches"].how_to_record, Status.NOT_AVAILABLE)
    parts, separator, first_id = list(selection.parts()), b"\n", 1
    first_arrow = 1
    with written(path) as file:
        file.write(b'{"displayTimeUnit":"ns","traceEvents":[')
        for part in parts:
            about = part.scope.capture.description
            slices = _numbered(_slices(part), first_id)
            first_id += slices["tid"].n_unique() + slices["pid"].n_unique()
            title = about.name if len(parts) > 1 or about.simulated else ""
            arrows = _arrows(slices, first_arrow)
            first_arrow += slices.height
            for events in chain(_events(slices, title), arrows, _counters(part, slices, metrics)):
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
        if "correlation_id" not in events.collect_schema():
            events = events.with_columns(correlation_id=pl.lit(None, pl.Int64))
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
        part(capture.table("modules"), "module", "module", thread + ", modules"),
        part(capture.table("operators"), "operator", "operator", thread + ", operators"),
        part(capture.table("api_calls"), "api", "function", thread + ", API"),
    ]
    device = [
        part(dispatches, "kernel", "kernel_name", queue),
        part(capture.table("memory_copies"), "copy", "direction", pl.lit("Copies")),
        part(
            capture.table("memory_fills").with_columns(name=pl.lit("fill")),
            "copy",
            "name",
            pl.lit("Fills"),
        ),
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


def _arrows(slices: pl.DataFrame, first_id: int) -> Iterator[pl.DataFrame]:
    """From each call to the kernels and copies that it started."""
    keys, place = ["process_key", "correlation_id"], ["pid", "tid", "ts"]
    at = slices.select(
        *keys, "cat", "pid", "tid", ts=_microseconds(pl.col("start_ns") - pl.col("origin"))
    )
    calls = (
        at.filter(cat="api")
        .unique(keys, keep="first")
        .select(*keys, pl.col(place).name.suffix("_call"))
    )
    work = at.with_row_index("id").filter(pl.col("cat").is_in(["kernel", "copy"]))
    pairs = work.join(calls, on=keys, maintain_order="left").filter(
        pl.col("ts_call") <= pl.col("ts")
    )
    shared = {
        "id": pl.col("id").cast(pl.Int64) + first_id,
        "name": pl.lit("launch"),
        "cat": pl.lit("launch"),
    }
    yield pairs.select(
        *(pl.col(f"{name}_call").alias(name) for name in place), ph=pl.lit("s"), **shared
    )
    yield pairs.select(*place, ph=pl.lit("f"), bp=pl.lit("e"), **shared)


def _counters(
    capture: Selection, slices: pl.DataFrame, names: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """A track for each metric and GPU, with a launch's value while it runs, and for each sensor."""
    if slices.is_empty():
        return
    processes = slices.select("process_key", "pid", "origin").unique("process_key")
    gpus = (
        capture.table("agents").select("agent_id", gpu=pl.format("GPU {}", "gpu_index")).collect()
    )

    def track(points: pl.DataFrame, name: pl.Expr) -> pl.DataFrame:
        points = points.join(processes, "process_key", maintain_order="left").join(
            gpus, "agent_id", "left", maintain_order="left"
        )
        return points.filter(
            pl.col("value").is_finite(), pl.col("time_ns") >= pl.col("origin")
        ).select(
            "pid",
            ph=pl.lit("C"),
            name=pl.concat_str("gpu", name, separator=" ", ignore_nulls=True),
            ts=_microseconds(pl.col("time_ns") - pl.col("origin")),
            args=pl.struct("value"),
        )

    readings = capture.table("device_readings").select(
        "process_key", "agent_id", "name", "time_ns", "value"
    )
    yield track(readings.collect(), pl.col("name"))
    if not (chosen := list(names) or _usual_metrics(capture)):
        return
    from rocprof_pipeline.query.metrics import metrics

    # The user did not choose the usual ones, and so is not warned of their estimates.
    source = (
        capture
        if names
        else replace(capture, options=replace(capture.options, journal=Journal(silent=True)))
    )
    titles = {f"metric {number}": name for number, name in enumerate(chosen)}
    values = metrics(source, (), titles).select("launch_key", *titles)
    launches = intervals(capture.table("dispatches")).select(
        "launch_key", "process_key", "agent_id", "start_ns", "end_ns"
    )
    counted = launches.join(values, on="launch_key").collect().sort("start_ns")
    for title, name in titles.items():
        own = counted.drop_nulls(title)
        following = pl.col("start_ns").shift(-1).over("process_key", "agent_id")
        ends = own.filter((following > pl.col("end_ns")).fill_null(True))
        for points, time, value in (
            (own, "start_ns", pl.col(title)),
            (ends, "end_ns", pl.lit(0.0)),
        ):
            yield track(
                points.select("process_key", "agent_id", time_ns=time, value=value), pl.lit(name)
            )


def _usual_metrics(capture: Selection) -> list[str]:
    collected = capture.table("counters").select("counter").unique().collect().to_series().sort()
    if collected.is_empty():
        return []
    from rocprof_pipeline.query.metrics import can_compute

    own = collected.to_list() if len(collected) <= _MOST_COUNTER_TRACKS else []
    return [name for name in dict.fromkeys([*_TRACKED, *own]) if can_compute(capture, name)]


def _microseconds(nanoseconds: pl.Expr) -> pl.Expr:
    return (nanoseconds / 1000).round(3)
