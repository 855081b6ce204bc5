"""The counter records of one process: their dispatches, definitions and samples."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from functools import partial

import msgspec
import numpy as np
import polars as pl

from rocprof_pipeline.counters.layouts import Dimensions
from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.readers.formats.rocprofv3_json import structures
from rocprof_pipeline.readers.formats.rocprofv3_json.decoding import COUNTER_RECORDS, Decoder
from rocprof_pipeline.readers.formats.rocprofv3_json.traces import counted
from rocprof_pipeline.readers.large_json import MAX_RECORD_BYTES, Piece, read
from rocprof_pipeline.readers.records import Item
from rocprof_pipeline.readers.sdk.layouts import Counter, Layouts
from rocprof_pipeline.readers.sdk.rows import among, definition_rows, dispatch_rows
from rocprof_pipeline.readers.sdk.samples import Samples
from rocprof_pipeline.tables.frames import partitions, with_series

# For fewer bytes of samples than this, loading numba takes longer than msgspec does.
KERNEL_BYTES = 1 << 24

_SAMPLE_ORDER = ("xcc", "aid", "wgp", "instance", "shader_engine", "shader_array")
STRETCH_BYTES = 1 << 23
# The length of each array, and the handles and the values of all.
Parsed = tuple[np.ndarray, np.ndarray, np.ndarray]


def definitions(decoder: Decoder) -> Iterator[Item]:
    numbers = {"agent_id": "agent_id.handle", "constant": "is_constant"}
    texts = {"counter": "name", "block": "block", "formula": "expression"}
    yield definition_rows(
        decoder.frame(
            "counters", structures.CounterInfo, numbers, **texts, description="description"
        )
    )


def dispatches(decoder: Decoder) -> Iterator[Item]:
    return map(dispatch_rows, counted(decoder))


def samples(
    agents: pl.DataFrame, dispatch_ids: Sequence[int] | None, decoder: Decoder
) -> Iterator[Item]:
    quiet = decoder.quiet()
    pieces = list(quiet.pieces(COUNTER_RECORDS))
    counters = map(_counter, quiet.all("counters", structures.CounterInfo))
    layouts = Layouts(decoder.outline.file.name, agents, counters, room=_room(quiet, pieces[0]))
    parse = partial(parsed, decoder, by_kernel=pieces[-1].stop - pieces[0].start >= KERNEL_BYTES)
    with closing(read_ahead(parse, _stretches(quiet, dispatch_ids))) as batches:
        for batch in batches:
            yield from batch.blocks(layouts)


def _stretches(decoder: Decoder, dispatch_ids: Sequence[int] | None) -> Iterator[pl.DataFrame]:
    """The counter records, by the stretch of the file in which their samples start."""
    for batch in counted(decoder):
        keys = among(batch["agent_id", "dispatch_id", "replay", "opens", "closes"], dispatch_ids)
        stretches = with_series(keys, stretch=keys["opens"] // STRETCH_BYTES)
        yield from partitions(stretches, "stretch").values()


def _room(decoder: Decoder, piece: Piece) -> int | None:
    """The releases with a fixed room for values are those with registers in counter records."""
    first = next(iter(decoder.records(piece, structures.Counted)), None)
    if first is None or first.sgpr_count is None:
        return None
    return 256 if first.dispatch_data.start_timestamp is None else 512


def _counter(info: structures.CounterInfo) -> tuple[int, int, Counter]:
    stated = _dimensions(info.dimensions or info.dims)
    counter = Counter(info.name, info.expression or None, stated)
    return info.agent_id.handle, info.id.handle, counter


def _dimensions(listed: list[structures.Dimension] | None) -> Dimensions | None:
    """The file lists them in the order of a hash map, which is not that of the samples."""
    extents = {
        dimension.name.removeprefix("DIMENSION_").lower(): dimension.instance_size
        for dimension in listed or ()
        if dimension.instance_size > 1
    }
    if not listed or not extents.keys() <= set(_SAMPLE_ORDER):
        return None
    return tuple((name, extents[name]) for name in _SAMPLE_ORDER if name in extents)


def parsed(decoder: Decoder, records: pl.DataFrame, *, by_kernel: bool) -> Samples:
    """Each of `records` has an array that `opens` within one stretch of the file, and `closes`."""
    extents = np.column_stack([records["opens"].to_numpy(), records["closes"].to_numpy()])
    start = int(extents[:, 0].min())
    extents = (extents - start).clip(0, STRETCH_BYTES + MAX_RECORD_BYTES)
    text = read(decoder.outline.file, start, start + int(extents.max()))
    quickly = _by_kernel(text, extents) if by_kernel else None
    counts, handles, values = quickly or _by_msgspec(decoder, text, extents)
    places = [pl.Series("start", np.cumsum(counts) - counts), pl.Series("count", counts)]
    return Samples(records.hstack(places), handles, values)


def _by_kernel(text: bytes, extents: np.ndarray) -> Parsed | None:
    from rocprof_pipeline.kernels.json_samples import SHORTEST_SAMPLE, parse_arrays

    most = len(text) // SHORTEST_SAMPLE
    counts, handles = np.zeros(len(extents), np.int64), np.empty(most, np.int64)
    values, hard = np.empty(most), np.empty(len(text), np.uint8)
    words = np.ndarray((max(len(text) - 7, 0),), np.uint64, text, strides=(1,))
    length = parse_arrays(
        np.frombuffer(text, np.uint8), words, extents, counts, handles, values, hard
    )
    if length < 0:
        return None
    handles, values = handles[: counts.sum()], values[: counts.sum()]
    if length:
        try:
            listed = b"[%b]" % hard[: length - 1].tobytes()
            values[np.isnan(values)] = msgspec.json.decode(listed, type=list[float])
        except msgspec.DecodeError:
            return None
    return counts, handles, values


def _by_msgspec(decoder: Decoder, text: bytes, extents: np.ndarray) -> Parsed:
    counts, found = [], []
    for start, stop in extents.tolist():
        own = _decode_samples(decoder, text[start:stop])
        counts.append(len(own))
        found += own
    handles = np.array([its.counter_id.handle for its in found], np.int64)
    values = np.array([its.value for its in found], np.float64)
    return np.array(counts, np.int64), handles, values


def _decode_samples(decoder: Decoder, text: bytes) -> list[structures.Sample]:
    try:
        return msgspec.json.decode(text, type=list[structures.Sample], strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        # AMD's writer spells NaN and Infinity out, which only the slower parser takes.
        with suppress(ValueError, RecursionError):
            return msgspec.convert(json.loads(text), list[structures.Sample])
        decoder.lose("samples", error)
        return []
