"""The PC samples and the streamed counters of one process."""

from collections.abc import Callable, Iterator
from functools import partial

import polars as pl

from rocprof_pipeline.counters.instance_ids import FIELDS
from rocprof_pipeline.readers.formats.rocprofv3_json import structures, traces
from rocprof_pipeline.readers.formats.rocprofv3_json.decoding import Decoder, columns
from rocprof_pipeline.readers.formats.rocprofv3_json.structures import (
    Correlation,
    Handle,
    OptionalHandle,
    Shape,
    Structure,
)
from rocprof_pipeline.readers.records import Item, Rows, Sampled, Section
from rocprof_pipeline.readers.sdk import pc_samples
from rocprof_pipeline.readers.sdk.rows import dispatch_rows
from rocprof_pipeline.readers.sdk.streamed import streamed_rows
from rocprof_pipeline.tables.declarations import DIMENSIONS
from rocprof_pipeline.tables.diagnostics import tallied

_LISTS = ("buffer_records/pc_sample_host_trap", "buffer_records/pc_sample_stochastic")
_STREAMED = "callback_records/spm_counter_collection"


class _Place(Structure, frozen=True):
    code_object_id: int | None = None
    code_object_offset: int | None = None


class _Hardware(Structure, frozen=True):
    chiplet: int | None = None
    shader_engine_id: int | None = None
    shader_array_id: int | None = None
    cu_or_wgp_id: int | None = None
    simd_id: int | None = None
    wave_id: int | None = None


class _Snapshot(Structure, frozen=True):
    stall_reason: str | int | None = None


class _Record(Structure, frozen=True):
    pc: _Place = _Place()
    hw_id: _Hardware = _Hardware()
    exec_mask: int | None = None
    timestamp: int | None = None
    dispatch_id: int | None = None
    corr_id: Correlation = Correlation()
    wrkgrp_id: Shape = Shape()
    wave_in_grp: int | None = None
    wave_issued: bool | None = None
    inst_type: str | int | None = None
    wave_cnt: int | None = None
    snapshot: _Snapshot = _Snapshot()


class _Sample(Structure, frozen=True):
    record: _Record
    inst_index: int = -1


class _Loaded(Structure, frozen=True):
    code_object_id: int
    load_base: int


class _Function(structures.Symbol, frozen=True):
    kernel_address: OptionalHandle = OptionalHandle()


class _Reading(Structure, frozen=True):
    counter_id: Handle
    instance_id: int
    timestamp: int
    value: float | None


class _Streamed(Structure, frozen=True):
    dispatch_data: structures.Dispatch


class _Readings(_Streamed, frozen=True):
    records: list[_Reading] | None = None


class _Position(Structure, frozen=True):
    dimension_name: str
    index: int


class _Instance(Structure, frozen=True):
    instance_id: int
    dimensions: tuple[_Position, ...] = ()


class _Counter(Structure, frozen=True):
    id: Handle
    name: str
    instances: tuple[_Instance | int, ...] = ()


_COUNTED = {
    "dispatch_id": "dispatch_id",
    "code_object": "pc.code_object_id",
    "address": "pc.code_object_offset",
    "issued": "wave_issued",
}
_WHOLE = {
    **_COUNTED,
    **{name: f"hw_id.{field}" for name, field in pc_samples.HARDWARE.items()},
    **{f"workgroup_id_{axis}": f"wrkgrp_id.{axis}" for axis in "xyz"},
    "time_ns": "timestamp",
    "correlation_id": "corr_id.internal",
    "wave_in_group": "wave_in_grp",
    "wave_count": "wave_cnt",
}


def sections(decoder: Decoder) -> list[Section]:
    """They come after those that list dispatches, whose rows they only complete."""
    read, source = partial(_samples, decoder), decoder.outline.file.name
    counting = pc_samples.sections(read, source, with_dispatches=True)[1].read
    return [
        *pc_samples.sections(read, source),
        Section(frozenset({"dispatches"}), partial(_dispatches, decoder, counting)),
        Section(frozenset({"streamed_samples"}), partial(_streamed, decoder)),
    ]


def detail(decoder: Decoder) -> Sampled:
    """From the texts, which come long before the records."""
    for name, piece in decoder.members():
        if name == "strings/pc_sample_instructions" and b'"' in decoder.outline.text(piece):
            return Sampled.BOTH
        if name.startswith(("callback_records/", "buffer_records/")):
            break
    return Sampled.NONE


def _has(decoder: Decoder, path: str) -> bool:
    return any(b"{" in decoder.outline.text(piece) for piece in decoder.pieces(path))


def _dispatches(decoder: Decoder, counting: Callable[[], Iterator[Item]]) -> Iterator[Item]:
    quiet = decoder.quiet()
    if _has(quiet, _STREAMED):
        paths = {name: f"dispatch_data.{path}" for name, path in traces.DISPATCH.items()}
        # A dispatch's readings can be in several records.
        listed = quiet.frame(_STREAMED, _Streamed, paths)
        yield dispatch_rows(listed.unique("dispatch_id", keep="first"))
    elif not _has(quiet, "buffer_records/kernel_dispatch"):
        yield from (
            its for its in counting() if isinstance(its, Rows) and its.table == "dispatches"
        )


def _samples(decoder: Decoder, whole: bool) -> pc_samples.Batches:
    decoder = decoder.quiet()
    if not (paths := [path for path in _LISTS if _has(decoder, path)]):
        return
    lists = {"instruction": "pc_sample_instructions", "source": "pc_sample_comments"}
    texts = [pl.Series(n, decoder.all(f"strings/{at}", str), pl.String) for n, at in lists.items()]
    functions = _functions(decoder.quiet())
    numbers = {name: f"record.{at}" for name, at in (_WHOLE if whole else _COUNTED).items()}
    named = (
        {"instruction_type": "record.inst_type", "exec_mask": "record.exec_mask"} if whole else {}
    )
    for piece in (piece for path in paths for piece in decoder.pieces(path)):
        frame = columns(
            decoder.records(piece, _Sample),
            {**numbers, "index": "inst_index"},
            stall_reason="record.snapshot.stall_reason",
            **named,
        )
        index = frame.drop_in_place("index")
        for own in texts:
            listed = index.is_between(0, len(own) - 1).fill_null(False)
            frame = frame.with_columns(own.gather(index.set(~listed, None)))
        yield pc_samples.with_functions(frame, functions)
    yield from tallied(decoder.diagnostics)


def _functions(decoder: Decoder) -> pl.DataFrame:
    bases = {its.code_object_id: its.load_base for its in decoder.all("code_objects", _Loaded)}
    rows = [
        (number, start - bases[number], its.formatted_kernel_name or its.kernel_name, its.kernel_id)
        for its in decoder.all("kernel_symbols", _Function)
        if (start := its.kernel_address.handle) and (number := its.code_object_id or 0) in bases
    ]
    return pl.DataFrame(rows, pc_samples.FUNCTIONS, orient="row", strict=False)


def _streamed(decoder: Decoder) -> Iterator[Item]:
    decoder = decoder.quiet()
    if not _has(decoder, _STREAMED):
        return
    counters = decoder.quiet().all("counters", _Counter)
    names = {its.id.handle: its.name for its in counters}
    listed = {
        instance.instance_id: {
            position.dimension_name.removeprefix("DIMENSION_").lower(): position.index
            for position in instance.dimensions
        }
        for counter in counters
        for instance in counter.instances
        if isinstance(instance, _Instance)
    }
    for piece in decoder.pieces(_STREAMED):
        rows = [
            (
                own.dispatch_data.dispatch_info.dispatch_id,
                r.counter_id.handle,
                r.instance_id,
                r.timestamp,
                r.value,
            )
            for own in decoder.records(piece, _Readings)
            for r in own.records or ()
        ]
        schema = {
            "dispatch_id": pl.Int64,
            "counter": pl.Int64,
            "id": pl.UInt64,
            "timestamp": pl.Int64,
            "value": pl.Float64,
        }
        frame = pl.DataFrame(rows, schema, orient="row", strict=False)
        ids = frame["id"].drop_nulls().unique()
        places = [listed.get(its) or _decoded(its) for its in ids]
        placed = pl.DataFrame(places, dict.fromkeys(DIMENSIONS, pl.Int64)).with_columns(ids)
        name = pl.col("counter").replace_strict(names, default=None, return_dtype=pl.String)
        yield streamed_rows(
            frame.join(placed, "id", "left", maintain_order="left").with_columns(name)
        )
    yield from tallied(decoder.diagnostics)


def _decoded(instance_id: int) -> dict[str, int]:
    return {name: instance_id >> at & (1 << width) - 1 for name, (at, width) in FIELDS.items()}
