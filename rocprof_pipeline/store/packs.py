"""Packs: a Parquet file a table, with the rows of many small captures one after another.

A pack never changes. It is uploaded whole, then each capture's manifest is pointed at it, and only
then are the capture's earlier files deleted. So a capture is in one place or the other at any
moment. Its `contents` tell which captures may yet be pointed at it, and so when it can go.
"""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from rocprof_pipeline.store.catalog import LakeCatalog
from rocprof_pipeline.store.folders import Drafts, ObjectFolder
from rocprof_pipeline.store.lake import Lake, Superseded, is_id
from rocprof_pipeline.store.manifests import Manifest, Packed
from rocprof_pipeline.store.parquet import conformed, open_writer
from rocprof_pipeline.store.samples import SAMPLE_OPTIONS
from rocprof_pipeline.store.schemas import (
    PACKS,
    STORED,
    Part,
    pack_file,
    parts_of,
    place_of,
    spent_files,
)
from rocprof_pipeline.store.stored import StoredCapture
from rocprof_pipeline.tables.errors import SourceError, Unavailable

# Sizes are of decoded rows. A larger capture has large files already.
SMALL_BYTES = 1 << 24
PACK_BYTES = 1 << 30
# Removing one capture rewrites its pack and its neighbours' manifests, which this bounds.
PACK_CAPTURES = 1000
GROUP_BYTES = 1 << 22
_ROW_BYTES = 256
_CONTENTS = "contents.json"

# A capture's pack and generation. It never returns to one that it has left.
_Whereabouts = tuple[str | None, int]


def size_of(manifest: Manifest) -> int:
    return 8 * manifest.samples + _ROW_BYTES * sum(parts_of(manifest).values())


def fullness(members: Sequence[Manifest]) -> float:
    return max(len(members) / PACK_CAPTURES, sum(map(size_of, members)) / PACK_BYTES)


def has_dead_rows(members: Sequence[Manifest]) -> bool:
    """Of the pack of which these are all the captures."""
    live = sum(
        rows
        for manifest in members
        for part, rows in parts_of(manifest).items()
        if place_of(manifest, part)[1] is not None
    )
    return any(manifest.packed and manifest.packed.rows > live for manifest in members)


def in_packs(manifests: Iterable[Manifest]) -> Iterator[list[Manifest]]:
    """Neighbours in time share a pack, since they are compared and removed together."""
    members: list[Manifest] = []
    size = 0
    for manifest in sorted(manifests, key=lambda its: (str(its.capture.run_time), its.capture_id)):
        if len(members) >= PACK_CAPTURES or size >= PACK_BYTES:
            yield members
            members, size = [], 0
        members.append(manifest)
        size += size_of(manifest)
    if members:
        yield members


@dataclass(frozen=True)
class _Loaded:
    manifest: Manifest
    tables: dict[Part, pa.Table]
    index: str


def pack(lake: Lake, members: Sequence[Manifest]) -> dict[str, SourceError | None]:
    """Move captures into a new pack. Tells those that were moved, and why others cannot be."""
    pack_id, folder = os.urandom(16).hex(), lake.folder
    outcomes: dict[str, SourceError | None] = {}

    def load(manifest: Manifest) -> _Loaded | None:
        try:
            return _load(lake, manifest)
        except Superseded:
            return None
        except SourceError as error:
            outcomes[manifest.capture_id] = error
            return None

    with lake.drafts(pack_id) as drafts:
        # Queries go through the captures by ID.
        in_order = sorted(members, key=lambda manifest: manifest.capture_id)
        moves, files = _draft(pack_id, filter(None, folder.each(load, in_order)), drafts)
        if not moves:
            return outcomes
        contents = {seen.capture_id: _whereabouts(seen) for seen, _ in moves}
        lake.put(f"{PACKS}/{pack_id}/{_CONTENTS}", msgspec.json.encode(contents), drafts)
        drafts.publish_to(folder, files)
        deadline = time.monotonic() + abs(ObjectFolder.grace_s) / 2

        def point(move: tuple[Manifest, Packed]) -> Manifest | None:
            if time.monotonic() > deadline:  # Others would soon take the pack for abandoned.
                raise Unavailable(folder.location, "it took too long to commit a pack")
            return _point(lake, *move, drafts)

        moved = list(filter(None, folder.each(point, moves)))
        folder.remove_files([name for manifest in moved for name in spent_files(manifest)])
    return outcomes | dict.fromkeys(manifest.capture_id for manifest in moved)


def _load(lake: Lake, manifest: Manifest) -> _Loaded:
    capture, tables = StoredCapture.of(lake, manifest), {}
    is_later = any(rows and table not in STORED for table, rows in manifest.rows.items())
    for part in (part for part in capture.parts.rows if part.table != "captures"):
        stored, schema = list(capture.parts.tables(part)), STORED[part.table]
        is_later |= not set(stored[0].column_names) <= set(schema.names)
        with lake.folder.naming(place_of(manifest, part)[0]):
            tables[part] = pa.concat_tables(conformed(each, schema) for each in stored)
    if is_later:
        cause = "it has tables or columns that this release does not know, and would lose"
        raise SourceError(manifest.capture.name, cause)
    samples = capture.samples if manifest.count("samples") else None
    return _Loaded(manifest, tables, samples.index if samples else "")


class _TableWriter:
    def __init__(self, writer: Any) -> None:
        self._writer, self.rows = writer, 0
        self._held: list[pa.Table] = []
        self._held_bytes = 0

    def add(self, rows: pa.Table) -> int:
        """Gives the row at which they start."""
        self._held.append(rows)
        self._held_bytes += rows.get_total_buffer_size()
        self.rows += rows.num_rows
        if self._held_bytes >= GROUP_BYTES:
            self.flush()
        return self.rows - rows.num_rows

    def flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.concat_tables(self._held).combine_chunks())
        self._held, self._held_bytes = [], 0


def _draft(
    pack_id: str, captures: Iterable[_Loaded], drafts: Drafts
) -> tuple[list[tuple[Manifest, Packed]], list[str]]:
    """Where each capture lies in the pack, and the pack's files."""
    writers: dict[str, _TableWriter] = {}
    moves = []
    with ExitStack() as files:
        for loaded in captures:
            for table in {part.table for part in loaded.tables} - writers.keys():
                options = SAMPLE_OPTIONS if table == "samples" else {}
                opened = open_writer(
                    drafts.path(pack_file(pack_id, table)), STORED[table], **options
                )
                writers[table] = _TableWriter(files.enter_context(opened))
            starts = {
                str(part): writers[part.table].add(its) for part, its in loaded.tables.items()
            }
            moves.append((loaded.manifest, Packed(pack_id, starts, loaded.index, 0)))
        for writer in writers.values():
            writer.flush()
    rows = sum(writer.rows for writer in writers.values())
    names = [pack_file(pack_id, table) for table in writers]
    return [(seen, replace(packed, rows=rows)) for seen, packed in moves], names


def _point(lake: Lake, seen: Manifest, packed: Packed, drafts: Drafts) -> Manifest | None:
    """Tags and metrics that came meanwhile are kept. One that has moved is left where it is."""
    rows = parts_of(seen)

    def pointed(now: Manifest) -> Manifest:
        is_same = all(rows.get(part, count) == count for part, count in parts_of(now).items())
        is_there = _whereabouts(now) == _whereabouts(seen)
        return replace(now, packed=packed) if is_same and is_there else now

    with suppress(Superseded):
        manifest = lake.commit(seen.capture_id, pointed, drafts)
        return manifest if manifest.pack == packed.pack else None
    return None


def _whereabouts(manifest: Manifest) -> _Whereabouts:
    return manifest.pack, manifest.generation


def dead_packs(lake: Lake) -> list[str]:
    """Those in which no capture lies, and to which none can be pointed any more."""
    folder = lake.folder
    with folder.naming():
        # Packs come before manifests, so that the manifests are no older than any of them.
        files = folder.files(PACKS)
        packs = sorted(filter(is_id, {name.split("/")[1] for name in files}))
        at_work = {name.split("/")[1] for name, is_new in files.items() if is_new}
        at_work |= {its for its in packs if folder.is_locked(its)}
        if not packs:
            return []
        catalog = LakeCatalog.read(lake, audit=True)
        used = {
            manifest.pack for manifest in catalog.manifests(catalog.rows) if not manifest.superseded
        }
        return [its for its in packs if its not in used and _is_dead(catalog, its, its in at_work)]


def _is_dead(catalog: LakeCatalog, pack_id: str, at_work: bool) -> bool:
    try:
        content, _ = catalog.lake.folder.read(f"{PACKS}/{pack_id}/{_CONTENTS}")
        contents = msgspec.json.decode(content, type=dict[str, _Whereabouts])
    except (FileNotFoundError, msgspec.DecodeError):
        return not (at_work or catalog.damaged)
    found = filter(None, map(catalog.find, contents))
    may_come = (
        not its.superseded and _whereabouts(its) == contents[its.capture_id] for its in found
    )
    return catalog.damaged.keys().isdisjoint(contents) and not (at_work and any(may_come))


def remove_pack(lake: Lake, pack_id: str) -> None:
    folder, contents = lake.folder, f"{PACKS}/{pack_id}/{_CONTENTS}"
    with folder.naming():
        folder.remove_files(
            [name for name in folder.files(f"{PACKS}/{pack_id}") if name != contents]
        )
        folder.remove_files([contents])
