"""Small captures into packs, and the catalog brought up to date."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import polars as pl

from rocprof_pipeline.analysis.history import runs_at_changes
from rocprof_pipeline.analysis.history_causes import keep_causes
from rocprof_pipeline.batch.executors import Progress
from rocprof_pipeline.profile.storing import Result, results_frame, settled, summarised
from rocprof_pipeline.query.journal import Journal
from rocprof_pipeline.query.scope import Options
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.store import packs
from rocprof_pipeline.store.catalog import LakeCatalog
from rocprof_pipeline.store.lake import Lake, Location, Superseded
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.schemas import STORED, parts_of, place_of, spent_files
from rocprof_pipeline.store.stored import Scan, StoredCapture
from rocprof_pipeline.store.summaries import gather_summaries
from rocprof_pipeline.tables.errors import SourceError

_MOST_SAVES = 5


def compact(lake: Location, *, progress: Progress = None) -> pl.DataFrame:
    """Pack a lake's small captures into large files, and gather its catalog and summaries.

    Others may read and write meanwhile, and every query gives what it gave. The result has a row
    for each capture that was `packed`, and for each that `failed` and stays as it was. `progress`
    is called with how many of how many packs are done.

    >>> import tempfile, rocprof_pipeline as rp
    >>> lake = tempfile.mkdtemp()
    >>> _ = [rp.simulate(seed=seed).write(lake) for seed in range(2)]
    >>> rp.compact(lake)["status"].to_list()
    ['packed', 'packed']
    """
    opened = Lake.existing(lake)
    catalog = settled(opened, audit=True)
    results = {
        its: Result(error.source, its, "failed", error.cause)
        for its, error in catalog.damaged.items()
    }
    manifests = []
    for manifest, found in opened.folder.each(
        partial(try_summarising, opened), catalog.manifests()
    ):
        if isinstance(found, Manifest):
            manifests.append(found)
        elif not isinstance(found, Superseded):
            results[manifest.capture_id] = failure(manifest, found)
    results |= repack(opened, _worth_packing(manifests), progress)
    _sweep(opened)
    results |= tidy(opened, follow_notes=True)
    return results_frame(sorted(results.values(), key=lambda its: (its.status == "failed", its)))


def try_summarising(lake: Lake, manifest: Manifest) -> tuple[Manifest, Manifest | SourceError]:
    try:
        return manifest, summarised(lake, manifest)
    except SourceError as error:
        return manifest, error


def failure(manifest: Manifest, error: SourceError) -> Result:
    return Result(manifest.capture.name, manifest.capture_id, "failed", str(error))


def by_pack(manifests: Iterable[Manifest]) -> dict[str | None, list[Manifest]]:
    members = defaultdict(list)
    for manifest in manifests:
        members[manifest.pack].append(manifest)
    return members


def _worth_packing(manifests: list[Manifest]) -> list[Manifest]:
    """A pack that is half full is left alone, so the work follows what is new, not the lake."""
    members = by_pack(manifests)
    chosen = [its for its in members.pop(None, ()) if packs.size_of(its) <= packs.SMALL_BYTES]
    sparse = []
    for own in members.values():
        if packs.has_dead_rows(own) or any(map(_has_own_files, own)):
            chosen += own
        elif packs.fullness(own) < 0.5:
            sparse.append(own)
    return chosen + [its for own in sparse for its in own if chosen or len(sparse) > 1]


def _has_own_files(manifest: Manifest) -> bool:
    return any(place_of(manifest, part)[1] is None for part in parts_of(manifest))


def repack(lake: Lake, manifests: list[Manifest], progress: Progress = None) -> dict[str, Result]:
    results, groups = {}, list(packs.in_packs(manifests))
    for done, members in enumerate(groups, 1):
        named = {manifest.capture_id: manifest for manifest in members}
        for its, error in packs.pack(lake, members).items():
            packed = Result(named[its].capture.name, its, "packed", None)
            results[its] = failure(named[its], error) if error else packed
        LakeCatalog.read(lake).keep_up()
        if progress:
            progress(done, len(groups))
    return results


def _sweep(lake: Lake) -> None:
    """Delete what an earlier run had packed, and was stopped before deleting."""
    folder = lake.folder
    with lake.drafts(os.urandom(16).hex()):  # So that others know of a job at work.
        tables = STORED.keys() & folder.names("")
        present = {name for names in folder.each(folder.files, tables) for name in names}
        catalog = LakeCatalog.read(lake)
        owners = filter(None, map(catalog.find, {name.split("/")[1] for name in present}))
        spent = (name for owner in owners if not owner.superseded for name in spent_files(owner))
        folder.remove_files(present.intersection(spent))


def tidy(lake: Lake, *, follow_notes: bool = False) -> dict[str, Result]:
    """Clear away what no capture needs, and save the catalog. Gives the captures found damaged."""
    results = {}

    def failed(manifest: Manifest, error: SourceError) -> None:
        if not isinstance(error, Superseded):
            results[manifest.capture_id] = failure(manifest, error)

    for pack_id in packs.dead_packs(lake):
        packs.remove_pack(lake, pack_id)
    with lake.folder.naming():
        lake.folder.abandoned_uploads(clear=True)
    for _ in range(_MOST_SAVES):
        catalog = LakeCatalog.read(lake, audit=True)
        if not (follow_notes or catalog.is_saved):
            return results
        if catalog.save(follow_notes=follow_notes):
            break
    gather_summaries(catalog, failed)
    scan = Scan(catalog, lambda *_: None)  # Damage is named above.
    ready = (its for its in catalog.manifests() if "summaries" in its.rows)
    captures = [StoredCapture(lake, manifest.capture_id, scan) for manifest in ready]
    with suppress(Superseded):
        keep_causes(catalog, runs_at_changes(Selection(captures, Options(Journal(silent=True)))))
    return results
