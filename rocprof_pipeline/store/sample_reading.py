"""Stored samples as blocks, which decode only what a query turns out to need."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from rocprof_pipeline.assembly.capture import Collected
from rocprof_pipeline.counters.layouts import Block, Layout, Span
from rocprof_pipeline.kernels.threads import in_threads
from rocprof_pipeline.store.chunks import INDEX_KEY, Chunk, Index
from rocprof_pipeline.store.folders import Folder
from rocprof_pipeline.store.layouts import layouts_from
from rocprof_pipeline.store.parquet import open_reader
from rocprof_pipeline.store.schemas import REDUCTIONS, file_name
from rocprof_pipeline.tables.errors import SourceError

Keys = NDArray[np.int64]
Reals = NDArray[np.float64]
# The counters of row groups, by the groups' numbers.
Groups = dict[int, Sequence[Span]]


class SampleFile:
    def __init__(self, folder: Folder, capture_id: str, described: Iterable[pl.DataFrame]) -> None:
        """`described` are the rows of the capture's `layouts`."""
        self._folder, self._name = folder, file_name("samples", capture_id)
        with self.guard(), folder.open(self._name) as file:
            self.metadata = open_reader(file).metadata
            index = msgspec.json.decode(self.metadata.metadata[INDEX_KEY], type=Index)
            layouts = layouts_from(described)
            self.collected = [Collected(a, p, layouts[layout]) for a, p, layout in index.collected]
            self._chunks = list(_with_groups(index.chunks, layouts))

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            with self._folder.naming(self._name):
                yield
        except (ValueError, LookupError, TypeError, MemoryError, msgspec.DecodeError) as error:
            cause = f"the samples do not fit their index or their layouts ({error})"
            raise SourceError(f"{self._folder.location}/{self._name}", cause) from error

    def blocks(self, keys: Keys | None, counters: Collection[str] | None) -> Iterator[Block]:
        with self.guard():
            file = self._folder.open(self._name)  # It is closed with the last block that uses it.
        for chunk, groups in self._chunks:
            if keys is None or _any_between(keys, chunk.least_key, chunk.greatest_key):
                reader = _ChunkReader(self, file, chunk, groups).only(counters)
                if reader.groups:
                    yield StoredBlock(reader, reader.keys(), np.arange(chunk.dispatches))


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
    file: pa.NativeFile
    chunk: Chunk
    groups: Groups

    def only(self, counters: Collection[str] | None) -> "_ChunkReader":
        groups = {
            group: spans
            for group, spans in self.groups.items()
            if counters is None or any(span.counter in counters for span in spans)
        }
        return _ChunkReader(self.samples, self.file, self.chunk, groups)

    @cached_property
    def layout(self) -> Layout:
        return Layout(tuple(span for spans in self.groups.values() for span in spans))

    def keys(self) -> Keys:
        group, spans = next(iter(self.groups.items()))
        with self.samples.guard():
            keys = np.from_dlpack(self._read([group], ["dispatch_key"])[0].combine_chunks())
            return keys.reshape(len(spans), self.chunk.dispatches)[0].astype(np.int64)

    @cached_property
    def reductions(self) -> dict[str, dict[str, NDArray[Any]]]:
        """By reduction and counter, a value a dispatch."""
        shape = len(self.layout.spans), self.chunk.dispatches
        with self.samples.guard():
            columns = self._read(list(self.groups), REDUCTIONS)
            matrices = (np.from_dlpack(c.combine_chunks()).reshape(shape) for c in columns)
            named = (dict(zip(self.layout.slots, rows, strict=True)) for rows in matrices)
            return dict(zip(REDUCTIONS, named, strict=True))

    @cached_property
    def values(self) -> Reals:
        dispatches, layout = self.chunk.dispatches, self.layout

        def fill(group: int) -> None:
            flat = np.from_dlpack(self._read([group], ["values"])[0].chunk(0).values)
            spans = self.groups[group]
            ends = np.cumsum([span.count * dispatches for span in spans[:-1]], dtype=np.int64)
            for span, part in zip(spans, np.split(flat, ends), strict=True):
                matrix[:, layout.slots[span.counter]] = part.reshape(dispatches, span.count)

        with self.samples.guard():
            # Arrow's allocator reuses its pages, where numpy's would fault new ones in each time.
            buffer = pa.allocate_buffer(8 * dispatches * layout.width)
            matrix = np.frombuffer(buffer).reshape(dispatches, layout.width)
            in_threads(fill, self.groups)
        return matrix

    def _read(self, groups: list[int], columns: Sequence[str]) -> list[Any]:
        reader = open_reader(self.file, metadata=self.samples.metadata)
        table = reader.read_row_groups(groups, columns, use_threads=False)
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
        values = self._reader.values
        is_whole = np.array_equal(self._rows, np.arange(len(values)))
        return values if is_whole else values[self._rows]

    def rows(self, chosen: slice | NDArray[np.bool_] | Keys) -> Block:
        return StoredBlock(self._reader, self.dispatches[chosen], self._rows[chosen])

    def only(self, counters: Collection[str]) -> Block:
        return Block(self.layout, self.agent_id, self.dispatches, self.data).only(counters)

    def reduced(self, counter: str, how: str) -> Reals:
        return self._reader.reductions[how][counter][self._rows]

    def nonzero(self, counters: Collection[str], rows: int) -> set[str]:
        greatest, first = self._reader.reductions["max"], self._rows[:rows]
        found = {name for name in counters if (greatest[name][first] > 0).any()}
        # A blank instance hides the others' maximum.
        slots = self.layout.slots
        wide = (name for name in counters if slots[name].stop - slots[name].start > 1)
        unsure = {name for name in wide if np.isnan(greatest[name][first]).any()} - found
        return found | super().nonzero(unsure, rows) if unsure else found
