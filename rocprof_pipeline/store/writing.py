"""Putting a capture into a lake, in place of its earlier forms.

One write of the new manifest shows the new capture and hides the old. The old one is then sealed,
in a way that fails if a tag or a metric has reached it meanwhile, and only then removed. Any later
writer can finish those steps.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import UNSET
from msgspec.structs import replace

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.assembly.from_files import FileCapture
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.locations import parent_of, printable
from rocprof_pipeline.store.lake import SUPERSEDING, Lake, Superseded, marker_name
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
from rocprof_pipeline.store.schemas import CAPTURE_TABLES, file_name, stored_columns
from rocprof_pipeline.store.stored import StoredCapture

# Computes for the first capture the metrics that the second stores, and publishes their files.
Carry = Callable[[Lake, Manifest, Manifest, Path], list[StoredMetric]]


def write_capture(
    capture: Capture,
    lake: Lake,
    *,
    tags: Mapping[str, str],
    others: Sequence[Manifest],
    carry: Carry = lambda *_: [],
) -> tuple[bool, list[Manifest]]:
    """Store a capture unless it is there, add `tags`, and supersede its earlier forms.

    `others` holds at least the captures from the same place. Tells whether the capture is new,
    and which were superseded. One that lacks a file is stored again.
    """
    capture_id, run = capture.read_id(), provenance_of(capture)
    if run:
        lake.refuse_inputs([run.origin, *(parent_of(source.path) for source in run.sources)])
    stated = [f"{key}={value}" for key, value in tags.items()]

    def earlier(manifest: Manifest) -> list[Manifest]:
        # A copy of these bytes may have been stored from another place.
        return list(filter(replace(manifest, run=run).succeeds, others))

    def updated(manifest: Manifest) -> Manifest:
        if new:
            fields = {"metrics": manifest.metrics, "supersedes": manifest.supersedes}
            manifest = replace(new, **fields).tagged(manifest.capture.tags or ())
        names = {file_name("metrics", capture_id, m.formula_id): m for m in manifest.metrics}
        if lost := [names[name] for name in names if name in missing]:
            manifest = replace(manifest, metrics=[m for m in manifest.metrics if m not in lost])
            again = carry(lake, manifest, replace(manifest, metrics=lost), drafts)
            manifest = manifest.with_metrics(again)
        for old in reversed(earlier(manifest)):
            manifest = _heir(manifest, old, None, lake, carry, drafts)
        return manifest.tagged(stated)

    seen = lake.find(capture_id) or next((m for m in others if m.capture_id == capture_id), None)
    missing = lake.missing([seen]) if seen else set()
    if seen and not (missing or seen.supersedes or earlier(seen)) and seen.tagged(stated) == seen:
        return False, []
    with lake.drafts(capture_id) as drafts:
        # Another writer may have had its turn first.
        found = lake.manifest(capture_id) if seen else lake.find(capture_id)
        new = None
        if not found or any(not name.startswith("metrics/") for name in missing):
            new = replace(_write_tables(capture, lake, drafts), run=run)
        manifest = lake.commit(capture_id, updated, drafts, None if found else new, bool(new))
    if manifest.supersedes:
        _finish(lake, capture_id, carry, earlier(manifest))
    return new is not None, earlier(manifest)


def settle(lake: Lake, carry: Carry) -> None:
    """Finish the supersessions that other writers have committed, and drop dead ones' drafts."""
    for manifest in filter(None, map(lake.find, lake.listed(SUPERSEDING))):
        if not lake.missing([manifest]):
            _finish(lake, manifest.capture_id, carry, ())
    lake.clear_drafts()


def _heir(
    new: Manifest, old: Manifest, since: Manifest | None, lake: Lake, carry: Carry, drafts: Path
) -> Manifest:
    """`new` with what `old` has. Its own tags and metrics win, but for those that came `since`."""
    tags, own = old.capture.tags or [], new.capture.tags or []
    if since:
        tags, own = [tag for tag in tags if tag not in (since.capture.tags or ())], []
        old = replace(old, metrics=[entry for entry in old.metrics if entry not in since.metrics])
    metrics = [*carry(lake, new, old, drafts), *(() if since else new.metrics)]
    supersedes = sorted({*new.supersedes, old.capture_id, *old.supersedes} - {new.capture_id})
    return replace(new, supersedes=supersedes).tagged([*tags, *own]).with_metrics(metrics)


def _finish(lake: Lake, capture_id: str, carry: Carry, inherited: Sequence[Manifest]) -> None:
    """`inherited` are the manifests as they were when their tags and metrics were taken over."""
    since = {old.capture_id: old for old in inherited}
    with suppress(Superseded):  # Its own successor then does the rest.
        while pending := lake.manifest(capture_id).supersedes:
            _take_over(lake, capture_id, pending[0], carry, since.get(pending[0]))
    with lake.folder.naming():
        lake.folder.remove(marker_name(capture_id))


def _take_over(
    lake: Lake, capture_id: str, old_id: str, carry: Carry, since: Manifest | None
) -> None:
    def sealed(now: Manifest) -> Manifest:
        return replace(now, superseded=True) if now == since else now

    def rid_of_it(new: Manifest) -> Manifest:
        return replace(new, supersedes=[other for other in new.supersedes if other != old_id])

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


def _write_tables(capture: Capture, lake: Lake, drafts: Path) -> Manifest:
    """All but `captures`. Nothing is published until the whole source has been read."""
    capture_id = capture.read_id()
    rows = {}
    rows["samples"], samples, layouts = write_samples(drafts / "samples", capture)
    rows["layouts"] = write_table(
        drafts / "layouts", "layouts", capture_id, map(layout_rows, layouts)
    )
    for table in CAPTURE_TABLES:
        if table not in rows and table != "captures":
            frames = capture.read_batches(table, stored_columns(table))
            rows[table] = write_table(drafts / table, table, capture_id, frames)
    described = CaptureRow(**capture.read("captures").row(0, named=True))
    for table in filter(rows.get, rows):
        lake.folder.publish(drafts / table, file_name(table, capture_id))
    return Manifest(FORMAT_VERSION, capture_id, described, {"captures": 1, **rows}, samples)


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
