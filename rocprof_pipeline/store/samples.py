"""The `samples` table and its layouts: blocks into a file, and back as far as a query needs.

It is a series of chunks. A chunk holds some dispatches of one layout, counter after counter, in
row groups that end where a counter ends. So a counter's values are a dense matrix as they are
decoded, and a query passes over the counters and the dispatches that it does not need.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from rocprof_pipeline.assembly.capture import Capture, Collected
from rocprof_pipeline.assembly.keys import REPLAY_SHIFT
from rocprof_pipeline.counters.layouts import MAX_INSTANCES, Block, Dimensions, Layout, Span
from rocprof_pipeline.kernels.inputs import is_large
from rocprof_pipeline.kernels.threads import in_threads
from rocprof_pipeline.store.parquet import open_reader, open_writer, polars_schema
from rocprof_pipeline.store.parts import Parts
from rocprof_pipeline.store.schemas import REDUCTIONS, STORED, Part, place_of
from rocprof_pipeline.tables.declarations import DIMENSIONS
from rocprof_pipeline.tables.errors import SourceError
from rocprof_pipeline.tables.frames import repeated

if TYPE_CHECKING:
    from rocprof_pipeline.store.pages import Lists

INDEX_KEY = b"rocprof_pipeline.index"
SAMPLE_OPTIONS: dict[str, Any] = {
    # Decoding bounds a query, and zstd takes half as long again for a seventh fewer bytes.
    "compression": "lz4",
    "data_page_version": "2.0",
    "use_dictionary": ["capture_id", "counter", "layout_id"],
    "column_encoding": {
        **dict.fromkeys(("values.list.element", *REDUCTIONS), "BYTE_STREAM_SPLIT"),
        "dispatch_key": "DELTA_BINARY_PACKED",
    },
    "write_statistics": ["capture_id", "dispatch_key", "counter", "layout_id"],
}

_Count = Annotated[int, msgspec.Meta(gt=0)]
LAYOUT_COLUMNS = ("layout_id", "counter", "instances", "dimensions", "extents", "summed")
CHUNK_VALUES = 1 << 23
CHUNK_ROWS = 1 << 20
# Counters with fewer values than this in a chunk share a row group, which keeps the footer small.
GROUP_VALUES = 1 << 17
# So many values stay in the processor's cache from their decoding to their use.
SLAB_VALUES = 1 << 18
_VALUES = STORED["samples"].get_field_index("values")
_SAMPLES = Part("samples")
_UFUNCS = {"sum": np.add, "min": np.minimum, "max": np.maximum}
Keys = NDArray[np.int64]
Reals = NDArray[np.float64]
# The counters of row groups, by the groups' numbers.
Groups = dict[int, Sequence[Span]]


class Chunk(msgspec.Struct, frozen=True):
    """`groups` gives the number of counters in each of its row groups."""

    layout_id: int
    agent_id: int
    dispatches: _Count
    least_key: int
    greatest_key: int
    groups: list[_Count]


class Index(msgspec.Struct, frozen=True):
    """Lies in the file's footer. `collected` holds an `agent_id`, a `pass_id` and a `layout_id`."""

    collected: list[tuple[int, int, int]]
    chunks: list[Chunk]


@lru_cache(256)
def layout_id(layout: Layout) -> int:
    """A hash, so that it does not depend on the order in which a writer met the layouts."""
    spans = [(s.counter, s.count, s.dimensions, s.summed) for s in layout.spans]
    return xxhash.xxh3_64_intdigest(msgspec.json.encode(spans, enc_hook=int)) >> 1


@lru_cache(16)
def layout_rows(layout: Layout) -> pl.DataFrame:
    identifier = layout_id(layout)
    rows = [
        {
            "layout_id": identifier,
            "counter": span.counter,
            "position": position,
            "instances": span.count,
            "summed": span.summed,
            **({} if span.dimensions is None else _axes(span.dimensions)),
        }
        for position, span in enumerate(layout.spans)
    ]
    return pl.from_dicts(rows, schema=polars_schema("layouts"))


@lru_cache(256)
def _axes(dimensions: Dimensions) -> dict[str, list[str] | list[int]]:
    names, extents = [name for name, _ in dimensions], [extent for _, extent in dimensions]
    positions = zip(names, np.indices(extents), strict=True)
    coordinates = {name: axis.ravel().tolist() for name, axis in positions if name in DIMENSIONS}
    return {"dimensions": names, "extents": extents, **coordinates}


def layouts_from(frames: Iterable[pl.DataFrame]) -> dict[int, Layout]:
    """From frames of `LAYOUT_COLUMNS`. Rows that do not describe a layout are a `ValueError`."""
    spans: dict[int, list[Span]] = defaultdict(list)
    for frame in frames:
        for identifier, counter, count, names, extents, summed in frame.iter_rows():
            dimensions = None if names is None else tuple(zip(names, extents or (), strict=True))
            spans[identifier].append(Span(counter, count, dimensions, summed))
    layouts = {identifier: Layout(tuple(found)) for identifier, found in spans.items()}
    # The kernels trust a layout's counts and extents.
    if not all(is_sound(layout) for layout in layouts.values()):
        raise ValueError("a layout's extents do not fit its counts")
    return layouts


def is_sound(layout: Layout) -> bool:
    return all(
        span.counter is not None
        and 0 < (span.count or 0) <= MAX_INSTANCES
        and (span.dimensions is None or _size(span.dimensions) == span.count)
        for span in layout.spans
    ) and len(layout.slots) == len(layout.spans)


def _size(dimensions: Dimensions) -> int:
    return math.prod(max(extent or 0, 0) for _, extent in dimensions)


def write_samples(path: Path, capture: Capture) -> tuple[int, int, list[Layout]]:
    """Write all samples. Gives the numbers of rows and of samples, and the layouts."""
    layouts: dict[int, Layout] = {}
    chunks, rows, samples = [], 0, 0
    # A query reads all passes side by side, so their chunks share the room of one.
    passes = len(set(capture.read("processes", ["pass_id"]).rows()))
    with open_writer(path, STORED["samples"], **SAMPLE_OPTIONS) as writer:
        for blocks in _gathered(capture.read_blocks(), 1 / min(passes, 16)):
            chunk = _write_chunk(writer, capture.read_id(), blocks)
            layout = layouts.setdefault(chunk.layout_id, blocks[0].layout)
            chunks.append(chunk)
            rows += chunk.dispatches * len(layout.spans)
            samples += chunk.dispatches * layout.width
            blocks.clear()  # Or they would stay while the next are gathered.
        collected = [c for c in capture.read_layouts() if c.layout.spans]
        layouts |= {layout_id(c.layout): c.layout for c in collected}
        index = Index([(c.agent_id, c.pass_id, layout_id(c.layout)) for c in collected], chunks)
        writer.add_key_value_metadata({INDEX_KEY: msgspec.json.encode(index, enc_hook=int)})
    return rows, samples, list(layouts.values())


def _gathered(blocks: Iterable[Block], size: float) -> Iterator[list[Block]]:
    """Blocks of one layout, agent and pass that together make `size` of a full chunk."""
    held: dict[tuple[Layout, int, int], list[Block]] = defaultdict(list)
    room = size
    for block in blocks:
        if not block.layout.spans:
            continue
        share = max(block.layout.width / CHUNK_VALUES, len(block.layout.spans) / CHUNK_ROWS)
        start = 0
        while start < len(block.dispatches):
            part = block.rows(slice(start, start + int(room / share) + 1))
            start += len(part.dispatches)
            room -= len(part.dispatches) * share
            held[part.layout, part.agent_id, int(part.dispatches[0]) >> REPLAY_SHIFT].append(part)
            if room <= 0:
                yield from held.values()
                held, room = defaultdict(list), size
    yield from held.values()


def _write_chunk(writer: Any, capture_id: str, blocks: list[Block]) -> Chunk:
    layout = blocks[0].layout
    identifier = layout_id(layout)
    keys = np.concatenate([block.dispatches for block in blocks])
    groups = list(_grouped(layout.spans, len(keys)))
    for spans in groups:
        names, rows = pl.Series([span.counter for span in spans]), len(spans) * len(keys)
        labels = (
            repeated(capture_id, pl.String(), rows),
            pl.Series(np.tile(keys, len(spans))),
            names.gather(np.arange(len(spans)).repeat(len(keys))),
            repeated(identifier, pl.Int64(), rows),
        )
        columns = [*(its.to_arrow() for its in labels), *_value_columns(blocks, spans, len(keys))]
        writer.write_table(pa.table(columns, schema=STORED["samples"]), row_group_size=rows)
    bounds = int(keys.min()), int(keys.max())
    return Chunk(identifier, blocks[0].agent_id, len(keys), *bounds, [len(g) for g in groups])


def _grouped(spans: Sequence[Span], dispatches: int) -> Iterator[Sequence[Span]]:
    start, values = 0, 0
    for stop, span in enumerate(spans, 1):
        values += span.count * dispatches
        if values >= GROUP_VALUES or stop == len(spans):
            yield spans[start:stop]
            start, values = stop, 0


def _value_columns(blocks: list[Block], spans: Sequence[Span], dispatches: int) -> list[pa.Array]:
    """The lists, and each of `REDUCTIONS`."""
    counts = np.array([span.count for span in spans], np.int64)
    offsets = np.concatenate([[0], counts.repeat(dispatches).cumsum()])
    values = np.empty(offsets[-1])
    for span, (start, stop) in zip(spans, pairwise(offsets[::dispatches]), strict=True):
        matrix = values[start:stop].reshape(dispatches, span.count)
        np.concatenate([block.counter(span.counter) for block in blocks], out=matrix)
    kind, buffers = STORED["samples"].field("values").type, [None, pa.py_buffer(offsets)]
    lists = pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[_arrow(values)])
    with np.errstate(all="ignore"):
        return [lists, *(_arrow(_UFUNCS[how].reduceat(values, offsets[:-1])) for how in REDUCTIONS)]


def _arrow(values: NDArray[np.float64]) -> pa.Array:
    """From a buffer, since pyarrow's converters import pandas."""
    return pa.Array.from_buffers(pa.float64(), len(values), [None, pa.py_buffer(values)])


class SampleFile:
    def __init__(
        self, parts: Parts, described: Iterable[pl.DataFrame], bear: Callable[[SourceError], None]
    ) -> None:
        """`described` are the rows of the capture's `layouts`. `bear` is told of damaged readings,
        and they are blank unless it raises."""
        self.parts, self.bear = parts, bear
        self.metadata: Any = None
        with self.guard():
            self.index = parts.following(_SAMPLES, self._read_index)
            index = msgspec.json.decode(self.index, type=Index)
            layouts = layouts_from(described)
            self.collected = [Collected(a, p, layouts[layout]) for a, p, layout in index.collected]
            self._chunks = list(_with_groups(index.chunks, layouts))
        self.is_large = is_large(
            sum(c.dispatches * layouts[c.layout_id].width for c in index.chunks)
        )
        rows = (chunk.dispatches * counters for chunk in index.chunks for counters in chunk.groups)
        self.starts = list(accumulate(rows, initial=0))

    def _read_index(self, name: str, start: int | None) -> str:
        if start is not None and self.parts.manifest.packed:
            return self.parts.manifest.packed.index
        with self.parts.folder.open(name) as file:
            metadata = self.metadata = open_reader(file).metadata
        return metadata.metadata[INDEX_KEY].decode()

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, MemoryError, msgspec.DecodeError) as error:
            name, _ = place_of(self.parts.manifest, _SAMPLES)
            cause = f"the samples do not fit their index or their layouts ({error})"
            raise SourceError(f"{self.parts.folder.location}/{name}", cause) from error

    @contextmanager
    def bearing(self) -> Iterator[None]:
        try:
            with self.guard():
                yield
        except SourceError as error:
            self.bear(error)

    def blocks(self, keys: Keys | None, counters: Collection[str] | None) -> Iterator[Block]:
        opened = cache(self.parts.folder.open)  # It is closed with the last block that uses it.
        for chunk, groups in self._chunks:
            if keys is None or _any_between(keys, chunk.least_key, chunk.greatest_key):
                reader = _ChunkReader(self, opened, chunk, groups).only(counters)
                if reader.groups and (own := reader.keys()) is not None:
                    yield StoredBlock(reader, own, np.arange(chunk.dispatches))


def _with_groups(chunks: list[Chunk], layouts: dict[int, Layout]) -> Iterator[tuple[Chunk, Groups]]:
    first = 0
    for chunk in chunks:
        spans, cuts = layouts[chunk.layout_id].spans, pairwise(accumulate(chunk.groups, initial=0))
        if sum(chunk.groups) != len(spans):
            raise ValueError("a chunk has other counters than its layout")
        yield chunk, {group: spans[start:stop] for group, (start, stop) in enumerate(cuts, first)}
        first += len(chunk.groups)


def _any_between(keys: Keys, least: int, greatest: int) -> bool:
    return bool(keys.searchsorted(least) < keys.searchsorted(greatest, "right"))


@dataclass(frozen=True, eq=False)
class _ChunkReader:
    samples: SampleFile
    opened: Callable[[str], pa.NativeFile]
    chunk: Chunk
    groups: Groups
    _reductions: dict[str, dict[str, NDArray[Any]]] = field(default_factory=dict, init=False)

    def only(self, counters: Collection[str] | None) -> "_ChunkReader":
        groups = {
            group: spans
            for group, spans in self.groups.items()
            if counters is None or any(span.counter in counters for span in spans)
        }
        return _ChunkReader(self.samples, self.opened, self.chunk, groups)

    @cached_property
    def layout(self) -> Layout:
        return Layout(tuple(span for spans in self.groups.values() for span in spans))

    def keys(self) -> Keys | None:
        group, spans = next(iter(self.groups.items()))
        with self.samples.bearing():
            keys = np.from_dlpack(self._read([group], ["dispatch_key"])[0].combine_chunks())
            return keys.reshape(len(spans), self.chunk.dispatches)[0].astype(np.int64)
        return None

    def reductions(self, how: str) -> dict[str, NDArray[Any]]:
        """One of `REDUCTIONS`: for each counter, a value a dispatch."""
        if how not in self._reductions:
            shape = len(self.layout.spans), self.chunk.dispatches
            rows: NDArray[Any] = np.broadcast_to(np.nan, shape)
            with self.samples.bearing():
                (column,) = self._read(list(self.groups), [how])
                rows = np.from_dlpack(column.combine_chunks()).reshape(shape)
            self._reductions[how] = dict(zip(self.layout.slots, rows, strict=True))
        return self._reductions[how]

    @cached_property
    def values(self) -> Reals:
        dispatches, layout = self.chunk.dispatches, self.layout

        def fill(group: int) -> None:
            if self.samples.is_large and (paged := self._paged(group)):
                self._fill(matrix, 0, group, paged)
                return
            (lists,) = self._read([group], ["values"])
            whole = lists.chunk(0) if lists.num_chunks == 1 else lists.combine_chunks()
            flat = np.from_dlpack(whole.flatten())
            spans = self.groups[group]
            ends = np.cumsum([span.count * dispatches for span in spans[:-1]], dtype=np.int64)
            for span, part in zip(spans, np.split(flat, ends), strict=True):
                matrix[:, layout.slots[span.counter]] = part.reshape(dispatches, span.count)

        with self.samples.bearing():
            # Arrow's allocator reuses its pages, where numpy's would fault new ones in each time.
            buffer = pa.allocate_buffer(8 * dispatches * layout.width)
            matrix = np.frombuffer(buffer).reshape(dispatches, layout.width)
            in_threads(fill, self.groups)
            return matrix
        return np.full((dispatches, layout.width), np.nan)

    def slabs(self) -> Iterator[tuple[int, Reals]]:
        """As `Block.slabs`. What the pages do not give is taken from `values`."""
        dispatches, width, done = self.chunk.dispatches, self.layout.width, 0
        step = max(1, SLAB_VALUES // width)
        with suppress(SourceError), self.samples.guard():
            paged = {group: lists for group in self.groups if (lists := self._paged(group))}
            memory = np.frombuffer(pa.allocate_buffer(8 * step * width)).reshape(step, width)
            while done < dispatches and len(paged) == len(self.groups):
                slab = memory[: dispatches - done]
                for group, lists in paged.items():
                    self._fill(slab, done, group, lists)
                yield done, slab
                done += len(slab)
        if done < dispatches:
            yield done, self.values[done:]

    def _fill(self, matrix: Reals, row: int, group: int, lists: "Lists") -> None:
        """With the dispatches from `row` on."""
        before = 0
        for span in self.groups[group]:
            lists.fill(matrix, self.layout.slots[span.counter], before + row * span.count)
            before += self.chunk.dispatches * span.count

    def _paged(self, group: int) -> "Lists | None":
        from rocprof_pipeline.store.pages import Lists

        def read(name: str, start: int | None) -> Lists | None:
            if start is not None:  # In a pack, pages are shared with other captures.
                return None
            column = self.samples.metadata.row_group(group).column(_VALUES)
            values = self.chunk.dispatches * sum(span.count for span in self.groups[group])
            return Lists.read(self.opened(name), column, values)

        return self.samples.parts.following(_SAMPLES, read)

    def _read(self, groups: list[int], columns: Sequence[str]) -> list[Any]:
        samples, starts = self.samples, self.samples.starts

        def read(name: str, start: int | None) -> pa.Table:
            if start is None:
                reader = open_reader(self.opened(name), metadata=samples.metadata)
                return reader.read_row_groups(groups, columns, use_threads=False)
            spans = ((start + starts[group], start + starts[group + 1]) for group in groups)
            rows = samples.parts.lake.packs.rows
            return pa.concat_tables(its for span in spans for its in rows(name, *span, columns))

        table = samples.parts.following(_SAMPLES, read)
        return [table[name] for name in columns]


class StoredBlock(Block):
    """Some rows of a chunk. Its lists are decoded when `data` is first used."""

    _reader: _ChunkReader
    _rows: Keys

    def __init__(self, reader: _ChunkReader, keys: Keys, rows: Keys) -> None:
        fields = {"layout": reader.layout, "agent_id": reader.chunk.agent_id, "dispatches": keys}
        vars(self).update(fields, _reader=reader, _rows=rows)

    @cached_property
    def data(self) -> Reals:
        return self._reader.values if self._is_whole else self._reader.values[self._rows]

    @property
    def slabs(self) -> Iterator[tuple[int, Reals]] | None:
        is_packed = self._reader.samples.is_large and "values" not in vars(self._reader)
        return self._reader.slabs() if is_packed and self._is_whole else None

    @cached_property
    def _is_whole(self) -> bool:
        return np.array_equal(self._rows, np.arange(self._reader.chunk.dispatches))

    def rows(self, chosen: slice | NDArray[np.bool_] | Keys) -> Block:
        return StoredBlock(self._reader, self.dispatches[chosen], self._rows[chosen])

    def only(self, counters: Collection[str]) -> Block:
        return Block(self.layout, self.agent_id, self.dispatches, self.data).only(counters)

    def narrowed(self, counters: Collection[str]) -> Block:
        if "values" in vars(self._reader) or not (reader := self._reader.only(counters)).groups:
            return self
        return StoredBlock(reader, self.dispatches, self._rows)

    def reduced(self, counter: str, how: str) -> Reals:
        return self._reader.reductions(how)[counter][self._rows]

    def nonzero(self, counters: Collection[str], rows: int) -> set[str]:
        greatest, first = self._reader.reductions("max"), self._rows[:rows]
        found = {name for name in counters if (greatest[name][first] > 0).any()}
        # A blank instance hides the others' maximum.
        slots = self.layout.slots
        wide = (name for name in counters if slots[name].stop - slots[name].start > 1)
        unsure = {name for name in wide if np.isnan(greatest[name][first]).any()} - found
        return found | super().nonzero(unsure, rows) if unsure else found
