"""Tables in Parquet files, written and read in flat memory."""

import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa

from rocprof_pipeline.store.folders import Folder, local_file
from rocprof_pipeline.store.manifests import CaptureRow
from rocprof_pipeline.store.schemas import STORED, stored_columns
from rocprof_pipeline.tables.frames import conform, frame_of, repeated

GROUP_BYTES = 1 << 24
# For columns of fewer bytes than this, a compressor, a dictionary and statistics take three
# quarters of the time, and more room than they save.
_PLAIN_BYTES = 1 << 9
_PLAIN = {"compression": "none", "use_dictionary": False, "write_statistics": ["capture_id"]}
_HELD_BYTES = 1 << 27
_OPEN_FILES = 128


@cache
def polars_schema(table: str) -> pl.Schema:
    return pl.Schema(STORED[table])


def captures_frame(row: CaptureRow) -> pl.DataFrame:
    return frame_of("captures", [msgspec.structs.asdict(row)], polars_schema("captures"))


@contextmanager
def open_writer(path: Path, schema: pa.Schema, **options: Any) -> Iterator[Any]:
    from pyarrow.parquet import ParquetWriter

    # Without Arrow's own schema in the footer, every engine sees plain strings and lists.
    common = {"compression": "zstd", "store_schema": False, "write_page_checksum": True}
    with (
        local_file(path, "wb") as file,
        pa.BufferedOutputStream(file, 1 << 16) as sink,  # Or each page's header is a system call.
        ParquetWriter(sink, schema, **(common | options)) as writer,
    ):
        yield writer


def open_reader(file: pa.NativeFile, **options: Any) -> Any:
    from pyarrow.parquet import ParquetFile

    return ParquetFile(file, page_checksum_verification=True, **options)


def write_table(path: Path, table: str, capture_id: str, frames: Iterable[pl.DataFrame]) -> int:
    """Write `frames`, which lack `capture_id`, and count the rows. No rows make no file."""
    schema, rows = polars_schema(table), 0
    with ExitStack() as files:
        for frame in regrouped(frames):
            owner = repeated(capture_id, pl.String(), frame.height, "capture_id")
            whole = conform(frame, schema, stored_columns(table)).insert_column(0, owner)
            # Unlike `to_arrow`, this copies no text and wakes no thread.
            group = pa.RecordBatchReader.from_stream(whole).read_all()
            if not rows:
                options = _PLAIN if whole.estimated_size() < _PLAIN_BYTES * whole.width else {}
                writer = files.enter_context(open_writer(path, group.schema, **options))
            writer.write_table(group)
            rows += frame.height
    return rows


def conformed(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """With just the columns of `schema`, null where absent."""
    present = dict(zip(rows.column_names, rows.columns, strict=True))
    columns = [
        present[field.name] if field.name in present else pa.nulls(rows.num_rows, field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)  # It casts them.


def regrouped(frames: Iterable[pl.DataFrame], size: int = GROUP_BYTES) -> Iterator[pl.DataFrame]:
    """The same rows in frames of about `size` bytes. Kernel names can be kilobytes each."""
    held: list[pl.DataFrame] = []
    held_bytes = 0.0
    for frame in frames:
        if frame.is_empty():
            continue
        row_bytes = frame.estimated_size() / frame.height + 1
        for part in frame.iter_slices(int(size / row_bytes) + 1):
            held.append(part)
            held_bytes += part.height * row_bytes
            if held_bytes >= size:
                yield pl.concat(held)
                held, held_bytes = [], 0
    if held:
        yield pl.concat(held)


def row_groups(
    file: pa.NativeFile, rows: int, columns: Sequence[str] | None = None
) -> Iterator[pa.Table]:
    """Of a file that should have `rows`: those of `columns` that it has, or all."""
    reader = open_reader(file)
    if "kernel_name" in (names := reader.schema_arrow.names):
        reader = open_reader(file, metadata=reader.metadata, read_dictionary=["kernel_name"])
    if reader.metadata.num_rows != rows:
        raise pa.ArrowInvalid(f"it has {reader.metadata.num_rows:,} rows, not {rows:,}")
    for group in range(reader.num_row_groups):
        yield reader.read_row_group(group, among(names, columns), use_threads=False)


class SharedFiles:
    """Files that never change and have the rows of many captures, which are read one by one.

    The latest row groups stay decoded, so that a capture's neighbours cost no request.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._opened = lru_cache(_OPEN_FILES)(self._open)
        self._held: dict[tuple[str, int, str], pa.ChunkedArray] = {}
        self._held_bytes = 0

    def _open(self, name: str) -> tuple[Any, list[str], list[int]]:
        reader = open_reader(self._folder.open(name), pre_buffer=True)
        sizes = (reader.metadata.row_group(n).num_rows for n in range(reader.num_row_groups))
        return reader, reader.schema_arrow.names, list(accumulate(sizes, initial=0))

    def rows(
        self, name: str, start: int, stop: int, columns: Sequence[str] | None
    ) -> Iterator[pa.Table]:
        """Those of `columns` that the file has, or all."""
        with self._lock:
            reader, names, starts = self._opened(name)
        if stop > starts[-1]:
            raise pa.ArrowInvalid(f"it has {starts[-1]:,} rows, and should have {stop:,} or more")
        while start < stop:
            group = bisect_right(starts, start) - 1
            with self._lock:
                whole = self._group(reader, name, group, among(names, columns))
            rows = whole.slice(start - starts[group], stop - start)
            start += rows.num_rows
            yield rows

    def _group(self, reader: Any, name: str, group: int, columns: list[str]) -> pa.Table:
        if lacking := [column for column in columns if (name, group, column) not in self._held]:
            read = reader.read_row_group(group, lacking, use_threads=False)
            self._held |= {(name, group, column): read[column] for column in lacking}
            self._held_bytes += sum(read[column].nbytes for column in lacking)
        used = {(name, group, column): self._held.pop((name, group, column)) for column in columns}
        while self._held and self._held_bytes > _HELD_BYTES:
            self._held_bytes -= self._held.pop(next(iter(self._held))).nbytes
        self._held |= used
        return pa.Table.from_arrays(list(used.values()), columns)


def among(names: Sequence[str], columns: Sequence[str] | None) -> list[str]:
    """At least one, so that the rows can be counted."""
    return [name for name in names if columns is None or name in columns] or ["capture_id"]


def as_frame(stored: pa.Table, table: str, columns: Sequence[str] | None = None) -> pl.DataFrame:
    """A column that is newer than the file is null."""
    types, named = polars_schema(table), zip(stored.column_names, stored.columns, strict=True)
    frame = pl.DataFrame({name: as_series(column) for name, column in named if name in types})
    if not frame.width or any(column.dtype != types[column.name] for column in frame):
        raise pa.ArrowInvalid("its columns are not those of its table")
    return conform(frame, types, columns)


def as_series(column: pa.ChunkedArray) -> pl.Series:
    """Rows share the text of a dictionary, or long kernel names would be copied for each launch."""
    if not pa.types.is_dictionary(column.type):
        return _series(column)
    coded = column.combine_chunks()
    words, indices = (pa.chunked_array([its]) for its in (coded.dictionary, coded.indices))
    return _series(words).gather(_series(indices))


def _series(column: pa.ChunkedArray) -> pl.Series:
    """Through Arrow's C interface. If polars sees whose it is, it spends 50 ms on an import."""
    return pl.Series(SimpleNamespace(__arrow_c_stream__=column.__arrow_c_stream__)).rechunk()
