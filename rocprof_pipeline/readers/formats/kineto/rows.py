"""A trace's events as rows of the tables."""

import re
from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import polars as pl
from xxhash import xxh32_intdigest

from rocprof_pipeline.readers.formats.kineto.events import (
    Events,
    as_json,
    as_text,
    gathered,
    scanned,
)
from rocprof_pipeline.readers.formats.kineto.header import Trace
from rocprof_pipeline.readers.frameworks import graphs, work
from rocprof_pipeline.readers.frameworks.work import GRID, WORKGROUP, stated
from rocprof_pipeline.readers.records import Item, Rows
from rocprof_pipeline.tables.data_types import bytes_of
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import mapped, repeated

# Each kind of event, with its `cat` in all releases.
_CATEGORIES = {
    "operators": ("cpu_op", "operator"),
    "ranges": ("user_annotation",),
    "modules": ("python_function",),
    "api_calls": ("cuda_runtime", "cuda_driver", "runtime", "xpu_runtime"),
    "kernels": ("kernel",),
    "memory_copies": ("gpu_memcpy", "memcpy"),
    "memory_fills": ("gpu_memset", "memset"),
}
_KINDS = {cat: number for number, cats in enumerate(_CATEGORIES.values(), 1) for cat in cats}
_ON_GPU = ("kernels", "memory_copies", "memory_fills")
_KEPT = (*_ON_GPU, "api_calls", "ranges", "collectives")
_MODULE = b"nn.Module: "
_PLACES = {"H": "HOST", "D": "DEVICE", "P": "DEVICE", "A": "DEVICE"}
_DIRECTION = re.compile(r"\b([HDPA])to([HDPA])\b")
_DIGITS = re.compile(rb"(-?[0-9]{1,18})(?:\.0*)?")
# Ranges have no IDs here, and must not share any with calls.
_FIRST_RANGE_ID = 1 << 40
_LARGEST_WORKGROUP = 1024
_LOSSY_HIP = "7.2.26015"
_COLLECTIVE = ("collective", "data_type", "elements", "group_size", "process_group", "group_ranks")


# The events that make sense only beside others, which may lie anywhere in the file.
Kept = dict[str, list[pl.DataFrame]]


def fused_ranks(trace: Trace) -> list[int | None]:
    def ranks(events: Events) -> list[int | None]:
        return _spans(events).numbers("rank").unique().to_list()

    batches = scanned(trace, ranks)
    found = {rank for batch in batches if isinstance(batch, list) for rank in batch}
    return sorted(found - {None}) or [None]


def items(trace: Trace, recordings: list[Trace]) -> Iterator[Item]:
    """`recordings` are the traces in which the graphs that it replays were recorded."""
    kept: Kept = {}
    yield from _streamed(trace, kept)
    calls, ranges = pl.concat(kept["api_calls"]), pl.concat(kept["ranges"])
    ids = _FIRST_RANGE_ID + pl.int_range(pl.len())
    yield stated("ranges", ranges.with_columns(correlation_id=ids, kind=pl.lit("range")))
    launches = calls.drop_nulls("correlation_id").unique("correlation_id", keep="last")
    launches = launches.drop("end_ns").rename({"start_ns": "launch_ns"})
    kernels, copies, fills = (_with_launch(pl.concat(kept[kind]), launches) for kind in _ON_GPU)
    kernels = work.numbered(_with_grids(kernels, trace))
    yield from work.kernel_rows(kernels)
    yield work.copy_rows(copies)
    yield stated("memory_fills", fills)
    yield _collective_rows(kernels, pl.concat(kept["collectives"]))
    recorded = graphs.recorded_graphs(calls, ranges, cache(partial(_shapes, trace)))
    offered: list[Rows] = []
    for recording in recordings:
        own: Kept = {}
        for item in _streamed(recording, own):
            if not isinstance(item, Rows):
                yield item
            elif item.table != "api_calls":
                offered.append(item)
        tables = pl.concat(own["api_calls"]), pl.concat(own["ranges"])
        recorded += graphs.recorded_graphs(*tables, cache(partial(_shapes, recording)))
    header = trace.header
    is_lossy = header.hip_version == _LOSSY_HIP and "roctracer_version" in header.members
    for item in graphs.replayed(trace.file.name, kernels, calls, ranges, recorded, is_lossy):
        yield item
        if isinstance(item, Rows):
            moments = item.frame["recorded_ns"].unique().sort().to_numpy()
            yield from (_open_at(moments, its) for its in offered)
    if not (kernels.height or copies.height or fills.height or recorded):
        message = "the trace has no GPU work, and gives only what the host did"
        if trace.file.damage or not header.ends_in_bracket:
            message += ". PyTorch writes GPU work last, so the cut may have taken it"
        yield Diagnostic("no_gpu_work", trace.file.name, message)


def _streamed(trace: Trace, kept: Kept) -> Iterator[Item]:
    kept |= {kind: [_frame(trace, kind, Events.none())] for kind in _KEPT}
    for batch in scanned(trace, partial(_frames, trace)):
        for item in [batch] if isinstance(batch, Diagnostic) else batch:
            if isinstance(item, Diagnostic):
                yield item
                continue
            kind, frame = item
            if kind in ("operators", "modules", "api_calls"):
                yield stated(kind, frame)
            if kind in kept:
                kept[kind].append(frame)


def _shapes(trace: Trace) -> pl.DataFrame:
    rows = (its for its in _streamed(trace, {}) if isinstance(its, Rows))
    frames = [its.frame for its in rows if its.table == "operators"]
    empty = _frame(trace, "operators", Events.none())
    return pl.concat(frame["start_ns", "input_dims"] for frame in (empty, *frames))


def _open_at(moments: np.ndarray, calls: Rows) -> Rows:
    """Of a capture trace, only the calls that led to a replayed kernel are part of this run."""
    first, after = (moments.searchsorted(calls.frame[name]) for name in ("start_ns", "end_ns"))
    return Rows(calls.table, calls.frame.filter(after > first))


# One batch of events


def _spans(events: Events) -> Events:
    return events.where("ph", lambda raw: raw == b'"X"')


def _frames(trace: Trace, events: Events) -> list[tuple[str, pl.DataFrame] | Diagnostic]:
    """A frame for each kind that is among them."""
    events = _spans(events)
    if trace.header.is_fused and trace.rank is not None:
        events = events.only((events.numbers("rank") == trace.rank).fill_null(False).to_numpy())
    numbers, places = events.distinct("cat", lambda raw: _KINDS.get((as_text(raw) or "").lower()))
    kinds = np.array([number or 0 for number in numbers])[places]
    is_timed = events.has("ts") & events.has("dur")
    of = {kind: events.only(is_timed & (kinds == n)) for n, kind in enumerate(_CATEGORIES, 1)}
    of["modules"] = of["modules"].where("name", lambda raw: raw.startswith(b'"' + _MODULE))
    # Before there were annotations, a step was an operator.
    steps = of["operators"].where("name", lambda raw: raw.startswith(b'"ProfilerStep#'))
    of["operators"] = of["operators"].only(~np.isin(of["operators"].rows, steps.rows))
    of["collectives"] = of["operators"].only(of["operators"].has("Collective name"))
    found: list[tuple[str, pl.DataFrame] | Diagnostic] = [
        (kind, _frame(trace, kind, own)) for kind, own in (*of.items(), ("ranges", steps)) if own
    ]
    if untimed := int((~is_timed & (kinds > 0)).sum()):
        message = "an event lacks its start or its duration"
        found.append(Diagnostic("damaged_record", trace.file.name, message, untimed))
    return found


def _frame(trace: Trace, kind: str, events: Events) -> pl.DataFrame:
    match kind:
        case "operators":
            columns = {
                "operator": events.column("name"),
                "input_dims": events.column("Input Dims", as_json),
                "input_types": events.column("Input type", as_json),
                "input_values": events.column("Concrete Inputs", as_json),
                "sequence_number": events.numbers("Sequence number"),
            }
        case "ranges":
            columns = {"name": events.column("name")}
        case "modules":
            columns = {"module": events.column("name").str.slice(len(_MODULE))}
        case "collectives":
            columns = _collective(events)
        case "api_calls":
            domain = "HIP_RUNTIME_API" if trace.header.is_amd else "CUDA_RUNTIME_API"
            columns = _sizes(events) | {
                "domain": repeated(domain, pl.String(), len(events)),
                "function": events.column("name"),
                "correlation_id": _correlation(events),
                "kernel_name": events.column("kernel", _kernel_name),
                "bytes": events.numbers("bytes"),
            }
        case "kernels":
            columns = _sizes(events) | _collective(events)
            columns["kernel_name"] = events.column("name", _kernel_name)
            columns["has_suffix"] = events.column(
                "name", lambda raw: b".kd" in raw[-8:], pl.Boolean
            )
        case _:
            columns = {
                "direction": events.column("name", _direction),
                "bytes": events.numbers("bytes"),
            }
    columns |= _on_gpu(events) if kind in _ON_GPU else _thread(events)
    start = events.numbers("ts").to_numpy() + trace.base_ns
    end = start + events.numbers("dur").to_numpy()
    return pl.DataFrame({**columns, "start_ns": start, "end_ns": end})


def _identifier(raw: bytes) -> int:
    """Some releases write a number as text, or as in "stream 7"."""
    digits = _DIGITS.findall(raw)
    return int(digits[0]) if len(digits) == 1 else xxh32_intdigest(raw)


def _kernel_name(raw: bytes) -> str | None:
    return work.plain_name(as_text(raw))


def _direction(raw: bytes) -> str | None:
    ends = _DIRECTION.search(as_text(raw) or "")
    return f"{_PLACES[ends[1]]}_TO_{_PLACES[ends[2]]}" if ends else None


def _thread(events: Events) -> dict[str, pl.Series]:
    return {"thread_id": events.column("tid", _identifier, pl.Int64)}


def _correlation(events: Events) -> pl.Series:
    """0 stands for none."""
    ids = events.numbers("correlation")
    return ids.scatter(np.flatnonzero(ids.to_numpy() == 0), None)


def _on_gpu(events: Events) -> dict[str, pl.Series]:
    def either(argument: str, key: str) -> pl.Series:
        given = events.numbers(argument)
        if not given.has_nulls():
            return given
        return given.zip_with(given.is_not_null(), events.column(key, _identifier, pl.Int64))

    stream = either("stream", "tid")
    return {
        "agent_id": either("device", "pid"),
        "stream_id": stream,
        "queue_id": stream,
        "correlation_id": _correlation(events),
    }


def _sizes(events: Events) -> dict[str, pl.Series]:
    columns = {"lds_bytes": events.numbers("shared memory")}
    for key, names in (("grid", GRID), ("block", WORKGROUP)):
        sizes, places = events.distinct(key, _DIGITS.findall)
        for axis, name in enumerate(names):
            along = [int(size[axis]) if size and len(size) == 3 else None for size in sizes]
            columns[name] = gathered(along, places, pl.Int64)
    return columns


def _collective(events: Events) -> dict[str, pl.Series]:
    """Its size is that of the larger of its input and its output, as RCCL's own tests count it."""
    sent, received = events.numbers("In msg nelems"), events.numbers("Out msg nelems")
    return {
        "collective": events.column("Collective name"),
        "data_type": events.column("dtype"),
        "elements": received.zip_with((received > sent).fill_null(False), sent),
        "group_size": events.numbers("Group size"),
        "process_group": events.column("Process Group Name"),
        "group_ranks": events.column("Process Group Ranks"),
    }


# The whole trace


def _with_launch(events: pl.DataFrame, launches: pl.DataFrame) -> pl.DataFrame:
    """Releases differ in what they repeat of a launch in its GPU event."""
    shared = [name for name in launches.columns if name in events and name != "correlation_id"]
    added = launches.select("correlation_id", "function", "thread_id", "launch_ns", *shared)
    joined = events.join(added, "correlation_id", "left", maintain_order="left")
    return joined.with_columns(pl.coalesce(name, f"{name}_right") for name in shared)


def _with_grids(kernels: pl.DataFrame, trace: Trace) -> pl.DataFrame:
    if not trace.header.is_amd:
        return work.in_work_items(kernels, pl.lit(False))
    if "rocprofiler-sdk_version" in trace.header.members and _is_swapped(kernels):
        swapped = dict(zip(GRID + WORKGROUP, WORKGROUP + GRID, strict=True))
        return work.in_work_items(kernels.rename(swapped), pl.lit(True))
    is_replayed = pl.col("function").str.contains(graphs.REPLAYS)
    return work.in_work_items(kernels, pl.when(~is_replayed).then(work.TAKES_WORK_ITEMS))


def _is_swapped(kernels: pl.DataFrame) -> bool:
    """Early builds on rocprofiler-sdk gave the workgroup as `grid`, and work-items as `block`."""
    grid, block = (pl.col(x) * pl.col(y) * pl.col(z) for x, y, z in (GRID, WORKGROUP))
    may_be = pl.col("has_suffix").any() & ((grid <= block) & (grid <= _LARGEST_WORKGROUP)).all()
    return bool(kernels.select((block > _LARGEST_WORKGROUP).any() | may_be).item())


def _collective_rows(kernels: pl.DataFrame, operators: pl.DataFrame) -> Rows:
    """Some releases describe a collective only in the operator that launched its kernel."""
    described = kernels.drop_nulls("collective").select("dispatch_id", *_COLLECTIVE)
    if operators.height:
        bare = kernels.filter(
            pl.col("collective").is_null(), pl.col("kernel_name").str.contains("^(?:void )?[nr]ccl")
        )
        around = (
            bare.select("dispatch_id", "thread_id", "launch_ns")
            .drop_nulls()
            .sort("launch_ns")
            .join_asof(
                operators.sort("start_ns"),
                left_on="launch_ns",
                right_on="start_ns",
                by="thread_id",
                check_sortedness=False,
            )
            .filter(pl.col("launch_ns") < pl.col("end_ns"))
        )
        described = pl.concat([described, around.select(described.columns)])
    each = mapped(described["data_type"], bytes_of, pl.Float64())
    sized = described.with_columns(bytes=(each * described["elements"]).cast(pl.Int64))
    return stated("collective_kernels", sized)
