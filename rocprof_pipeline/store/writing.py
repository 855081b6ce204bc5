"""Putting a capture into a lake, in place of its earlier forms.

One write of the new manifest shows the new capture and hides the old. The old one is then sealed,
in a way that fails if a tag or a metric has reached it meanwhile, and only then removed. Any later
writer can finish those steps.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import NamedTuple

import msgspec
import polars as pl
from msgspec import UNSET
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.assembly.from_files import FileCapture
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.locations import parent_of, printable
from rocprof_pipeline.store.catalog import LakeCatalog
from rocprof_pipeline.store.folders import Drafts
from rocprof_pipeline.store.lake import Lake, Superseded
from rocprof_pipeline.store.manifests import (
    FORMAT_VERSION,
    CaptureRow,
    Manifest,
    Provenance,
    Source,
    SourceProcess,
    StoredMetric,
)
from rocprof_pipeline.store.parquet import write_table
from rocprof_pipeline.store.samples import layout_rows, write_samples
from rocprof_pipeline.store.schemas import (
    CAPTURE_TABLES,
    DERIVED,
    Part,
    files_of,
    own_file,
    parts_of,
    place_of,
    spent_files,
    stored_columns,
)
from rocprof_pipeline.store.stored import StoredCapture

_OF_METRICS = ("metrics", "metric_summaries")
_SMALL_ROWS = 1 << 10
# Computes for the first capture the metrics that the second stores, and publishes their files.
Carry = Callable[[Lake, Manifest, Manifest, Drafts], list[StoredMetric]]
# Gives the manifest of a drafted capture with its summaries and metrics, which it drafts too.
Derive = Callable[[StoredCapture, Drafts], Manifest]


class Written(NamedTuple):
    manifest: Manifest
    is_new: bool
    superseded: list[Manifest]


def write_capture(
    capture: Capture,
    lake: Lake,
    *,
    tags: Mapping[str, str],
    others: Sequence[Manifest],
    time: datetime | None = None,
    carry: Carry = lambda *_: [],
    derive: Derive = lambda drafted, _: drafted.manifest,
    retired: int | None = None,
) -> Written:
    """Store a capture unless it is there, add `tags` and `time`, and supersede its earlier forms.

    `others` holds at least the captures from the same place. One that lacks a file is stored again,
    and so is one of the generation `retired`.
    """
    capture_id, run = capture.read_id(), provenance_of(capture)
    if run:
        lake.refuse_inputs([run.origin, *(parent_of(source.path) for source in run.sources)])
    stated, described = [f"{key}={value}" for key, value in tags.items()], capture.description

    def earlier(manifest: Manifest) -> list[Manifest]:
        # A copy of these bytes may have been stored from another place.
        return list(filter(replace(manifest, run=run).succeeds, others))

    def labelled(manifest: Manifest) -> Manifest:
        if described.run_time_source == "capture":  # Version 1 did not keep it.
            manifest = manifest.timed(described.run_time, "capture")
        return manifest.tagged(stated).timed(time, "given")

    def updated(manifest: Manifest) -> Manifest:
        if new and found and manifest.generation == found.generation:
            manifest = _mended(manifest, new)
        if new and manifest.generation == new.generation:
            manifest = manifest.with_metrics(new.metrics)
        if found and (
            lost := [its for its in _lost(found, missing, new) if its in manifest.metrics]
        ):
            manifest = replace(manifest, metrics=[m for m in manifest.metrics if m not in lost])
            again = carry(lake, manifest, replace(found, metrics=lost), drafts)
            manifest = manifest.with_metrics(again)
        for old in reversed(earlier(manifest)):
            manifest = _heir(manifest, old, None, lake, carry, drafts)
        return labelled(manifest)

    seen = lake.find(capture_id) or next((m for m in others if m.capture_id == capture_id), None)
    seen = None if seen and seen.removed else seen
    missing = lake.missing([seen]) if seen else set()
    missing |= set(files_of(seen)) if seen and seen.generation == retired else set()
    if seen and not (missing or seen.supersedes or earlier(seen)) and labelled(seen) == seen:
        return Written(seen, False, [])
    with lake.drafts(capture_id) as drafts:
        # Another writer may have had its turn first.
        found = lake.manifest(capture_id) if seen else lake.find(capture_id)
        generation, new = found.generation if found else 0, None
        if found and (found.removed or found.packed):
            generation += 1
        if found and found.removed:
            lake.folder.remove_files(spent_files(found))
            found = None
        tables = (
            [part for part in parts_of(found) if part.table not in _OF_METRICS] if found else []
        )
        if not found or any(place_of(found, part)[0] in missing for part in tables):
            generation = max(generation, lake.first_generation(capture_id))
            # Nothing is published until the whole source has been read.
            new, small = _draft(capture, generation, drafts)
            drafted = StoredCapture.of(lake, replace(new, run=run), drafts, small)
            agents = xxh3_64_hexdigest(msgspec.json.encode(drafted.read("agents").rows()))
            new = replace(derive(drafted, drafts), agents=agents)
            parts = (part for part in parts_of(new) if part.table != "captures")
            drafts.publish_to(lake.folder, [own_file(new, part) for part in parts])
        manifest = lake.commit(capture_id, updated, drafts, None if found else new, bool(new))
        if found and found.generation < manifest.generation:
            lake.folder.remove_files(spent_files(replace(found, superseded=True)))
    if new and manifest.generation < lake.first_generation(capture_id):
        # Another job has cleared these names away while they were being written.
        again = partial(write_capture, tags=tags, time=time, carry=carry, derive=derive)
        return again(capture, lake, others=others, retired=manifest.generation)
    if manifest.supersedes:
        _finish(lake, capture_id, carry, earlier(manifest))
    return Written(manifest, new is not None, earlier(manifest))


def _mended(stored: Manifest, new: Manifest) -> Manifest:
    """With the tables of `new`, and all that users have added to `stored`."""
    if stored.generation == new.generation:  # The names of spent files stay spent.
        if stored.packed:  # Another writer has mended it since.
            return stored
        new = new.without_samples() if stored.samples_dropped else new
    kept = replace(new, metrics=stored.metrics, supersedes=stored.supersedes)
    kept = kept.timed(stored.capture.run_time, stored.capture.run_time_source)
    return kept.tagged(stored.capture.tags or ())


def _lost(stored: Manifest, missing: set[str], new: Manifest | None) -> list[StoredMetric]:
    """The metrics that lack a file. A new generation has none of the earlier files."""
    if new and new.generation != stored.generation:
        return stored.metrics
    bare = set(files_of(replace(stored, metrics=[])))
    own = ((its, files_of(replace(stored, metrics=[its]))) for its in stored.metrics)
    return [entry for entry, files in own if (missing - bare).intersection(files)]


def settle(catalog: LakeCatalog, carry: Carry) -> bool:
    """Finish the supersessions that other writers have committed, and drop dead ones' drafts.

    Tells whether that has left the catalog behind.
    """
    lake, rows = catalog.lake, catalog.rows
    pending = catalog.manifests(rows.filter(rows["supersedes"].list.len() > 0))
    for manifest in pending:
        if not lake.missing([manifest]):
            _finish(lake, manifest.capture_id, carry, ())
    lake.clear_drafts()
    return bool(pending)


def _heir(
    new: Manifest, old: Manifest, since: Manifest | None, lake: Lake, carry: Carry, drafts: Drafts
) -> Manifest:
    """`new` with what `old` has. Its own tags and metrics win, but for those that came `since`."""
    tags, own = old.capture.tags or [], new.capture.tags or []
    if since:
        tags, own = [tag for tag in tags if tag not in (since.capture.tags or ())], []
        old = replace(old, metrics=[entry for entry in old.metrics if entry not in since.metrics])
    metrics = [*carry(lake, new, old, drafts), *(() if since else new.metrics)]
    supersedes = sorted({*new.supersedes, old.capture_id, *old.supersedes} - {new.capture_id})
    if old.capture.run_time_source == "given" and new.capture.run_time_source != "given":
        new = new.timed(old.capture.run_time, "given")
    return replace(new, supersedes=supersedes).tagged([*tags, *own]).with_metrics(metrics)


def _finish(lake: Lake, capture_id: str, carry: Carry, inherited: Sequence[Manifest]) -> None:
    """`inherited` are the manifests as they were when their tags and metrics were taken over."""
    since = {old.capture_id: old for old in inherited}
    with suppress(Superseded):  # Its own successor then does the rest.
        while pending := lake.manifest(capture_id).supersedes:
            _take_over(lake, capture_id, pending[0], carry, since.get(pending[0]))


def _take_over(
    lake: Lake, capture_id: str, old_id: str, carry: Carry, since: Manifest | None
) -> None:
    def sealed(now: Manifest) -> Manifest:
        return replace(now, superseded=True) if now == since else now

    def rid_of_it(new: Manifest) -> Manifest:
        left = [other for other in new.supersedes if other != old_id]
        return replace(new, supersedes=left, replaced=sorted({*new.replaced, old_id}))

    while (old := lake.find(old_id)) and not old.superseded:
        if capture_id in old.supersedes and old_id < capture_id:
            break  # Of two that supersede each other, one has to stay.
        if old != since:
            with lake.drafts(capture_id) as drafts:
                heir = partial(_heir, old=old, since=since, lake=lake, carry=carry, drafts=drafts)
                lake.commit(capture_id, heir, drafts)
            since = old
        with suppress(Superseded), lake.drafts(old_id) as drafts:
            lake.commit(old_id, sealed, drafts)
    lake.remove_sealed(old_id)
    with lake.drafts(capture_id) as drafts:
        lake.commit(capture_id, rid_of_it, drafts)


def _draft(
    capture: Capture, generation: int, drafts: Drafts
) -> tuple[Manifest, dict[str, pl.DataFrame]]:
    """All tables but `captures`. One from another lake brings what was derived there.

    Also gives the small tables, which then need not be read back.
    """
    capture_id, rows, small = capture.read_id(), {"captures": 1}, {}
    named = Manifest(FORMAT_VERSION, capture_id, CaptureRow(), {}, 0, generation=generation)

    def write(part: Part, frames: Iterable[pl.DataFrame]) -> int:
        return write_table(drafts.path(own_file(named, part)), part.table, capture_id, frames)

    def batches(table: str) -> Iterator[pl.DataFrame]:
        for number, frame in enumerate(capture.read_batches(table, stored_columns(table))):
            small[table] = frame
            if number or frame.height > _SMALL_ROWS:
                del small[table]
            yield frame

    path = drafts.path(own_file(named, Part("samples")))
    rows["samples"], samples, layouts = write_samples(path, capture)
    rows["layouts"] = write(Part("layouts"), map(layout_rows, layouts))
    for table in CAPTURE_TABLES:
        if table not in rows:
            rows[table] = write(Part(table), batches(table))
    described = CaptureRow(**capture.read("captures").row(0, named=True))
    manifest = replace(named, capture=described, rows=rows, samples=samples)
    if not isinstance(capture, StoredCapture):
        return manifest, small
    source = capture.manifest
    for part in (part for part in parts_of(source) if part.table in DERIVED):
        write(part, capture.parts.frames(part))
    rows |= {table: count for table, count in source.rows.items() if table in DERIVED}
    return replace(manifest, metrics=source.metrics, samples_dropped=source.samples_dropped), small


def provenance_of(capture: Capture) -> Provenance | None:
    """None for a capture that was made in memory, which supersedes nothing."""
    if isinstance(capture, StoredCapture):
        return capture.manifest.run
    if not isinstance(capture, FileCapture) or not capture.files:
        return None
    processes = [
        SourceProcess(printable(str(p.pid or p.prefix)), p.host, p.format, p.start_ns, p.end_ns)
        for p in capture.processes
    ]
    return Provenance(
        origin_of(capture.root, capture.files[0]), sources_of(capture.files), processes
    )


def sources_of(files: Iterable[SourceFile]) -> list[Source]:
    return [
        Source(origin_of(f.path, f), f.size, f.mtime_ns, f.version if f.filesystem else UNSET)
        for f in files
    ]


def origin_of(path: str, file: SourceFile) -> str:
    """A `path` in the file system of `file`, as it reads from anywhere."""
    return printable(path) if file.filesystem is None else f"s3://{path}"
