"""Captures, or just their raw samples, out of a lake."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

import polars as pl
from msgspec.structs import replace

from rocprof_pipeline.batch.compacting import by_pack, failure, repack, tidy
from rocprof_pipeline.profile.storing import (
    Result,
    Tags,
    results_frame,
    settled,
    summarised,
    tag_texts,
    utc,
)
from rocprof_pipeline.store import packs
from rocprof_pipeline.store.catalog import LakeCatalog
from rocprof_pipeline.store.lake import Lake, Location, Superseded, is_id
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.parts import Parts
from rocprof_pipeline.store.schemas import DERIVED, STORED, manifest_name, spent_files
from rocprof_pipeline.tables.errors import ProfilerError, SourceError


def remove(
    lake: Location,
    capture_ids: str | Iterable[str] | None = None,
    *,
    tags: Tags = None,
    before: datetime | timedelta | None = None,
    samples_only: bool = False,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Remove the captures that meet all the conditions given, and give a row for each.

    `before` is a run time, or an age. `samples_only` drops just their raw samples: times, summaries
    and stored metrics stay. With `dry_run` nothing changes, and `status` is `would be removed`.

    >>> import tempfile, rocprof_pipeline as rp
    >>> lake = tempfile.mkdtemp()
    >>> _ = [rp.simulate(seed=seed).write(lake, tags={"seed": seed}) for seed in range(2)]
    >>> rp.remove(lake, tags={"seed": 0})["status"].to_list()
    ['removed']
    """
    choice, opened = _Choice.of(capture_ids, tags, before), Lake.existing(lake)
    catalog = LakeCatalog.read(opened, audit=True) if dry_run else settled(opened, audit=True)
    chosen = [its for its in catalog.manifests() if choice.holds_for(its)]
    if samples_only:
        chosen = [its for its in chosen if its.count("samples") or its.samples_dropped]
    named = sorted(choice.capture_ids or ())
    # Nothing is known of one whose manifest is damaged, so it goes only by its ID.
    is_by_id = not (choice.tags or choice.before or samples_only)
    damaged = [its for its in named if its in catalog.damaged and is_by_id]
    results = [
        Result(opened.folder.location, its, "failed", _absence(catalog, its))
        for its in named
        if not (catalog.find(its) or its in damaged)
    ]
    if dry_run:
        listed = [its for its in chosen if not (samples_only and its.samples_dropped)]
        found = [*(_done(its, samples_only) for its in listed), *map(_of_damaged, damaged)]
        return results_frame(
            [*(its._replace(status="would be removed") for its in found), *results]
        )
    if catalog.is_saved:
        catalog.save()  # Or the notes of their arrival would outlast them.
    act = partial(_drop_samples if samples_only else _remove, opened, choice)
    results = [*filter(None, opened.folder.each(act, chosen)), *results]
    results += [_remove_damaged(opened, its) for its in damaged]
    for manifest in filter(lambda its: its.removed, catalog.manifests(catalog.rows)):
        opened.remove_sealed(manifest.capture_id)  # An earlier call was stopped.
        results.append(_done(manifest, False))
    members = by_pack(LakeCatalog.read(opened).manifests())
    holed = [
        its for pack, own in members.items() if pack and packs.has_dead_rows(own) for its in own
    ]
    neighbours = repack(opened, holed) | tidy(opened)
    return results_frame(
        [*results, *(its for its in neighbours.values() if its.status == "failed")]
    )


@dataclass(frozen=True)
class _Choice:
    capture_ids: frozenset[str] | None
    tags: frozenset[str]
    before: datetime | None

    @classmethod
    def of(
        cls, ids: str | Iterable[str] | None, tags: Tags, before: datetime | timedelta | None
    ) -> "_Choice":
        if ids is None and not tags and before is None:
            raise ProfilerError("Say which captures to remove: by ID, by tag or by age.")
        named = None if ids is None else frozenset([ids] if isinstance(ids, str) else ids)
        for text in named or ():
            if not (isinstance(text, str) and is_id(text)):
                raise ProfilerError(f"{text!r:.80} is not the ID of a capture.")
        if isinstance(before, timedelta):
            if not timedelta(0) <= before < timedelta(days=365_000):
                raise ProfilerError(f"{before} is not an age.")
            before = datetime.now(UTC) - before
        stated = frozenset(f"{key}={value}" for key, value in tag_texts(tags).items())
        return cls(named, stated, utc(before))

    def holds_for(self, manifest: Manifest) -> bool:
        run_time = manifest.capture.run_time
        return (
            (self.capture_ids is None or manifest.capture_id in self.capture_ids)
            and self.tags.issubset(manifest.capture.tags or ())
            and (self.before is None or (run_time is not None and run_time < self.before))
        )


def _done(manifest: Manifest, samples_only: bool) -> Result:
    ran = manifest.capture.run_time
    remarks = [f"only its {manifest.samples:,} raw samples"] * samples_only
    remarks += [f"it ran at {ran:%Y-%m-%d %H:%M} UTC"] if ran else []
    remarks += ["by its files' time"] * (manifest.capture.run_time_source == "file")
    return Result(manifest.capture.name, manifest.capture_id, "removed", ", ".join(remarks) or None)


def _absence(catalog: LakeCatalog, capture_id: str) -> str:
    if capture_id in catalog.damaged:
        return "its manifest is damaged, so it can only be removed whole, by its ID alone"
    return "the lake has no such capture"


def _of_damaged(capture_id: str) -> Result:
    return Result(manifest_name(capture_id), capture_id, "removed", "its manifest is damaged")


def _remove(lake: Lake, choice: _Choice, seen: Manifest) -> Result | None:
    """One write of its manifest hides a capture. Its tags may have changed since it was chosen."""

    def sealed(now: Manifest) -> Manifest:
        return replace(now, superseded=True, removed=True) if choice.holds_for(now) else now

    try:
        with lake.drafts(seen.capture_id) as drafts:
            if not lake.commit(seen.capture_id, sealed, drafts).removed:
                return None
    except Superseded as error:
        if not (now := lake.find(seen.capture_id)) or not now.removed:
            return Result(seen.capture.name, seen.capture_id, "skipped", error.cause)
    lake.remove_sealed(seen.capture_id)
    return _done(seen, False)


def _drop_samples(lake: Lake, choice: _Choice, seen: Manifest) -> Result | None:
    def dropped(now: Manifest) -> Manifest:
        return now.without_samples() if choice.holds_for(now) else now

    try:
        if not seen.samples_dropped:
            _verify_derived(Parts(lake, summarised(lake, seen)))  # It is the last chance.
        with lake.drafts(seen.capture_id) as drafts:
            manifest = seen if seen.samples_dropped else lake.add(seen, dropped, drafts)
            lake.folder.remove_files(spent_files(manifest))
    except Superseded as error:
        return Result(seen.capture.name, seen.capture_id, "skipped", error.cause)
    except SourceError as error:
        return failure(seen, error)
    return _done(seen, True) if manifest.samples_dropped and not seen.samples_dropped else None


def _verify_derived(parts: Parts) -> None:
    """Raises if a summary or a metric is damaged, which only the samples could make good."""
    for part in (part for part in parts.rows if part.table in DERIVED):
        parts.verify(part)


def _remove_damaged(lake: Lake, capture_id: str) -> Result:
    folder, name = lake.folder, manifest_name(capture_id)
    with lake.drafts(capture_id):
        own = folder.each(folder.files, (f"{table}/{capture_id}" for table in STORED))
        files = [file for listed in own for file in listed]
        if found := lake.read(capture_id):
            with suppress(SourceError):
                lake.parse(capture_id, found[0])
                return Result(name, capture_id, "skipped", "it was stored again meanwhile")
            if lake.remove_unlisted(capture_id, files, found[1]):
                folder.remove_version(name, found[1])
    return _of_damaged(capture_id)
