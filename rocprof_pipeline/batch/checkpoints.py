"""What a batch has parsed of an unfinished capture, kept so that the next batch resumes there.

A capture is committed whole, since its keys depend on all its processes. Until then the lake keeps
the records of each finished process as its reader gave them: a Parquet file, for the sake of its
checksums, with a row group a record.
"""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa

from rocprof_pipeline.counters.layouts import Block, Layout
from rocprof_pipeline.readers.files import verify_read
from rocprof_pipeline.readers.records import Item, Process, Rows, Section
from rocprof_pipeline.store.folders import Folder, local_file
from rocprof_pipeline.store.parquet import open_reader, open_writer
from rocprof_pipeline.store.samples import is_sound
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import Unavailable

# Smaller files are parsed again about as quickly as they would be restored.
WORTH_A_CHECKPOINT = 1 << 22

_SCHEMA = pa.schema({"section": pa.int64(), "record": pa.large_binary()})


class _Rows(msgspec.Struct, tag=True):
    table: str
    frame: bytes


class _Block(msgspec.Struct, tag=True):
    layout: Layout
    agent_id: int
    replay: int
    dispatches: bytes
    values: bytes


class _Noted(msgspec.Struct, tag=True):
    diagnostic: Diagnostic


def checkpointed(process: Process, folder: Folder, name: str, drafts: Path) -> Process:
    """`process`, to be read from the checkpoint `name`, which is made first if need be.

    All that can fail is done here. Later, a failure would pass for damage to the source.
    """
    if sum(file.size for file in process.files) < WORTH_A_CHECKPOINT:
        return process
    draft = drafts / name.rpartition("/")[2]
    owners = _restore(folder, name, draft)
    if owners is None and _record(process, draft):
        folder.publish(draft, name)
        owners = _restore(folder, name, draft)
    if owners is None:
        return process
    sections = [
        Section(section.gives, partial(_replay, draft, owners, number))
        for number, section in enumerate(process.sections)
    ]
    return replace(process, sections=sections)


def _record(process: Process, draft: Path) -> bool:
    """False if the source cannot be read to its end, which is for its conversion to report."""
    options = {"compression": "lz4", "use_dictionary": False, "write_statistics": False}
    with open_writer(draft, _SCHEMA, **options) as writer:
        try:
            for number, section in enumerate(process.sections):
                for item in section.read():
                    row = pl.DataFrame({"section": [number], "record": [_encoded(item)]})
                    writer.write_table(row.to_arrow())
        except Unavailable:
            raise
        except Exception:
            return False
    verify_read(process.files)
    return True


def _restore(folder: Folder, name: str, draft: Path) -> list[int] | None:
    """Copy a sound checkpoint to `draft`, and give the section of each of its records."""
    try:
        with folder.open(name) as stored, draft.open("wb") as copy:
            shutil.copyfileobj(stored, copy, 1 << 22)
        with local_file(draft) as file:
            reader = open_reader(file)
            groups = map(reader.read_row_group, range(reader.num_row_groups))
            return [group["section"][0].as_py() for group in groups]
    except (OSError, pa.ArrowException):
        return None


def _replay(draft: Path, owners: list[int], section: int) -> Iterator[Item]:
    with local_file(draft) as file:
        reader = open_reader(file)
        for group, owner in enumerate(owners):
            if owner == section:
                yield _decoded(reader.read_row_group(group)["record"][0].as_buffer())


def _encoded(item: Item) -> bytes:
    record: _Rows | _Block | _Noted
    if isinstance(item, Rows):
        record = _Rows(item.table, item.frame.write_ipc(None).getvalue())
    elif isinstance(item, Block):
        arrays = item.dispatches.tobytes(), item.values.tobytes()
        record = _Block(item.layout, item.agent_id, item.replay, *arrays)
    else:
        record = _Noted(item)
    return msgspec.msgpack.encode(record, enc_hook=int)


def _decoded(content: pa.Buffer) -> Item:
    record = msgspec.msgpack.decode(content, type=_Rows | _Block | _Noted)
    if isinstance(record, _Rows):
        return Rows(record.table, pl.read_ipc(record.frame))
    if isinstance(record, _Noted):
        return record.diagnostic
    if not is_sound(record.layout):
        raise ValueError("its checkpoint in the lake is damaged")
    dispatches = np.frombuffer(record.dispatches, np.int64).copy()
    values = np.frombuffer(record.values).reshape(len(dispatches), record.layout.width).copy()
    return Block(record.layout, record.agent_id, dispatches, values, record.replay)
