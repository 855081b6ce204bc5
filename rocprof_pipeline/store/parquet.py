"""A table as one Parquet file, written and read in flat memory."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa

from rocprof_pipeline.store.folders import Folder, local_file
from rocprof_pipeline.store.manifests import CaptureRow
from rocprof_pipeline.store.schemas import STORED
from rocprof_pipeline.tables.frames import conform

GROUP_BYTES = 1 << 24


@cache
def polars_schema(table: str) -> pl.Schema:
    return pl.Schema(STORED[table])


def captures_frame(row: CaptureRow) -> pl.DataFrame:
    return pl.from_dicts([msgspec.structs.asdict(row)], schema=polars_schema("captures"))


@contextmanager
def open_writer(path: Path, schema: pa.Schema, **options: Any) -> Iterator[Any]:
    from pyarrow.parquet import ParquetWriter

    # Without Arrow's own schema in the footer, every engine sees plain strings and lists.
    common = {"compression": "zstd", "store_schema": False, "write_page_checksum": True}
    with (
        local_file(path, "wb") as sink,
        ParquetWriter(sink, schema, **(common | options)) as writer,
    ):
        yield writer


def open_reader(file: pa.NativeFile, **options: Any) -> Any:
    from pyarrow.parquet import ParquetFile

    return ParquetFile(file, page_checksum_verification=True, **options)


def write_table(path: Path, table: str, capture_id: str, frames: Iterable[pl.DataFrame]) -> int:
    """Write `frames`, which lack `capture_id`, and count the rows. No rows make no file."""
    schema, types, rows = STORED[table], polars_schema(table), 0
    with ExitStack() as files:
        for frame in regrouped(frames):
            if not rows:
                writer = files.enter_context(open_writer(path, schema))
            whole = conform(frame.with_columns(capture_id=pl.lit(capture_id)), types)
            writer.write_table(whole.to_arrow().cast(schema))
            rows += frame.height
    return rows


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


def read_table(
    folder: Folder, name: str, rows: int, columns: Sequence[str] | None = None
) -> Iterator[pl.DataFrame]:
    """A frame a row group, of a file that should have `rows`. A column newer than it is null."""
    types = polars_schema(name.partition("/")[0])
    with folder.naming(name), folder.open(name) as file:
        reader = open_reader(file)
        if "kernel_name" in reader.schema_arrow.names:
            reader = open_reader(file, metadata=reader.metadata, read_dictionary=["kernel_name"])
        if reader.metadata.num_rows != rows:
            raise pa.ArrowInvalid(f"it has {reader.metadata.num_rows:,} rows, not {rows:,}")
        present = list(set(reader.schema_arrow.names) & set(columns or types))
        for group in range(reader.num_row_groups):
            stored = reader.read_row_group(group, present or ["capture_id"], use_threads=False)
            frame = pl.DataFrame(
                dict(zip(stored.column_names, map(_series, stored.columns), strict=True))
            )
            if not frame.width or any(c.dtype != types[c.name] for c in frame):
                raise pa.ArrowInvalid("its columns are not those of its table")
            yield conform(frame, types, columns)


def _series(column: pa.ChunkedArray) -> pl.Series:
    """Rows share the text of a dictionary, or long kernel names would be copied for each launch."""
    if not pa.types.is_dictionary(column.type):
        return pl.Series(column)
    coded = column.combine_chunks()
    return pl.Series(coded.dictionary).gather(pl.Series(coded.indices))
