"""The counter records of one process: their dispatches, definitions and samples."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import polars as pl

from rocprof_pipeline.counters.layouts import Dimensions
from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.readers.formats.rocprofv3_json import structures
from rocprof_pipeline.readers.formats.rocprofv3_json.decoding import Decoder
from rocprof_pipeline.readers.formats.rocprofv3_json.outline import COUNTER_RECORDS, Piece
from rocprof_pipeline.readers.formats.rocprofv3_json.traces import counted
from rocprof_pipeline.readers.formats.rocprofv3_json.values import STRETCH_BYTES, parsed
from rocprof_pipeline.readers.records import Item
from rocprof_pipeline.readers.sdk.layouts import Counter, Layouts
from rocprof_pipeline.readers.sdk.rows import among, definition_rows, dispatch_rows

# For fewer bytes of samples than this, loading numba takes longer than msgspec does.
KERNEL_BYTES = 1 << 24

_SAMPLE_ORDER = ("xcc", "aid", "wgp", "instance", "shader_engine", "shader_array")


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
    stretch = pl.col("opens") // STRETCH_BYTES
    for batch in counted(decoder):
        keys = batch.select("agent_id", "dispatch_id", "replay", "opens", "closes", stretch=stretch)
        yield from among(keys, dispatch_ids).partition_by("stretch")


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
