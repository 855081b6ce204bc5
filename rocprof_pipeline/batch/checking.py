"""Holding a lake against its manifests, and clearing away what dead writers left."""

from collections.abc import Iterator

import polars as pl

from rocprof_pipeline.profile.storing import carry_metrics
from rocprof_pipeline.readers.locations import MANIFESTS
from rocprof_pipeline.store.catalog import LakeCatalog
from rocprof_pipeline.store.folders import CHECKPOINTS, DRAFTS
from rocprof_pipeline.store.lake import Lake, Location, Superseded, is_id
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.packs import dead_packs, remove_pack
from rocprof_pipeline.store.parts import Parts
from rocprof_pipeline.store.schemas import (
    PACKS,
    STORED,
    empty_files,
    files_of,
    generation_of,
    manifest_name,
    place_of,
    spent_files,
)
from rocprof_pipeline.store.writing import settle
from rocprof_pipeline.tables.errors import SourceError, Unavailable

_FINDINGS = pl.Schema(dict.fromkeys(("capture_id", "path", "status", "reason"), pl.String))
_Finding = tuple[str | None, str, str, str]
_UNFINISHED = (
    (DRAFTS, "", "a draft of a writer that died"),
    (CHECKPOINTS, "", "a checkpoint of a batch that was stopped"),
    (MANIFESTS, ".superseding", "a mark that format version 1 left"),
)


def check(lake: Location, *, clean: bool = False) -> pl.DataFrame:
    """Read a whole lake, and give a row for each thing that is wrong with it.

    `status` is `damaged` for a file that is missing, fails its checksums or has other rows than
    its manifest states, and `unreachable` for one that could not be read this time. It is
    `leftover` for what belongs to no committed capture; with `clean` those are `removed`, and
    the catalog is rebuilt. Committed captures and writers at work are never touched.

    >>> import rocprof_pipeline as rp, tempfile
    >>> lake = tempfile.mkdtemp()
    >>> _ = rp.simulate().write(lake)
    >>> rp.check(lake).height
    0
    """
    opened = Lake.existing(lake)
    catalog, folder = LakeCatalog.read(opened, rebuild=True), opened.folder
    findings: list[_Finding] = [
        (its, manifest_name(its), "damaged", error.cause) for its, error in catalog.damaged.items()
    ]
    for found in folder.each(lambda manifest: _damage(opened, manifest), catalog.manifests()):
        findings += found
    status = "removed" if clean else "leftover"
    with folder.naming():
        leftovers = list(_leftovers(catalog))
        if clean:
            settle(catalog, carry_metrics)
        for capture_id, name, reason in leftovers:
            if clean:
                _clear(opened, capture_id, name)
            findings.append((capture_id, name, status, reason))
        for pack in dead_packs(opened):
            if clean:
                remove_pack(opened, pack)
            findings.append((None, f"{PACKS}/{pack}", status, "no capture lies in this pack"))
        for name in folder.abandoned_uploads(clean):
            findings.append((None, name, status, "an upload that was never finished"))
    if clean and catalog.is_saved:
        LakeCatalog.read(opened, rebuild=True).save()
    return pl.DataFrame(findings, schema=_FINDINGS, orient="row")


def _damage(lake: Lake, manifest: Manifest) -> list[_Finding]:
    findings: list[_Finding] = []
    parts = Parts(lake, manifest)
    for part in parts.rows:
        try:
            parts.verify(part)
        except Superseded:
            return []
        except (SourceError, Unavailable) as error:
            if isinstance(error, Unavailable):
                lake.folder.refuse_outage()
            status = "damaged" if isinstance(error, SourceError) else "unreachable"
            name, _ = place_of(parts.manifest, part)
            findings.append((manifest.capture_id, name, status, error.cause))
    return findings


def _leftovers(catalog: LakeCatalog) -> Iterator[tuple[str, str, str]]:
    folder = catalog.lake.folder
    found = [
        (name.partition(".")[0], f"{parent}/{name}", reason)
        for parent, suffix, reason in _UNFINISHED
        for name in folder.names(parent)
        if name.endswith(suffix)
    ]
    manifests = catalog.manifests(catalog.rows)
    tables = [name for name in folder.names("") if name in STORED]
    listed = {name for manifest in manifests for name in files_of(manifest)}
    kept = (its for its in manifests if not (its.packed or its.samples_dropped))
    listed |= {name for manifest in kept for name in empty_files(manifest)}
    for name in (name for table in tables for name in folder.files(table) if name not in listed):
        table, capture_id, *_ = name.split("/")
        if capture_id in catalog.damaged:
            continue
        if not (owner := catalog.find(capture_id)):
            found.append((capture_id, f"{table}/{capture_id}", "it has no manifest"))
        elif name.endswith(".parquet") and (folder.has_locks or _is_spent(name, owner)):
            found.append((capture_id, name, "its manifest does not list it"))
    for manifest in filter(lambda manifest: manifest.superseded, manifests):
        name = manifest_name(manifest.capture_id)
        found.append((manifest.capture_id, name, "its removal was not finished"))
    candidates = (item for item in dict.fromkeys(found) if is_id(item[0]))
    return (item for item in candidates if not folder.in_use(*item[:2]))


def _is_spent(name: str, owner: Manifest) -> bool:
    """Any other name may be written again while it is being deleted, as for a metric."""
    return generation_of(name) < owner.generation or name in spent_files(owner)


def _clear(lake: Lake, capture_id: str, name: str) -> None:
    if name.startswith(DRAFTS):
        return  # `settle` has cleared those.
    if name == manifest_name(capture_id):
        return lake.remove_sealed(capture_id)
    with lake.drafts(capture_id):
        # A writer may have committed it since it was found.
        manifest = None if name.startswith(MANIFESTS) else lake.find(capture_id)
        if manifest and any(its.startswith(name) for its in files_of(manifest)):
            return
        if lake.folder.has_locks or name.startswith((MANIFESTS, CHECKPOINTS)):
            lake.folder.remove(name)
        elif name.endswith(".parquet"):
            lake.folder.remove_files([name])
        else:
            lake.remove_unlisted(capture_id, lake.folder.files(name), None)
