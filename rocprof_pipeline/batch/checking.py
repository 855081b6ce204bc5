"""Holding a lake against its manifests, and clearing away what dead writers left."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from rocprof_pipeline.profile.storing import carry_metrics
from rocprof_pipeline.readers.locations import MANIFESTS
from rocprof_pipeline.store.folders import CHECKPOINTS, DRAFTS
from rocprof_pipeline.store.lake import SUPERSEDING, Lake, Location, Superseded, is_id
from rocprof_pipeline.store.parquet import read_table
from rocprof_pipeline.store.schemas import STORED, file_name, files_of, manifest_name
from rocprof_pipeline.store.writing import settle
from rocprof_pipeline.tables.errors import SourceError, Unavailable

_FINDINGS = pl.Schema(dict.fromkeys(("capture_id", "path", "status", "reason"), pl.String))
_Finding = tuple[str, str, str, str]
_UNFINISHED = (
    (DRAFTS, "", "a draft of a writer that died"),
    (CHECKPOINTS, "", "a checkpoint of a batch that was stopped"),
    (MANIFESTS, SUPERSEDING, "the mark of an unfinished supersession"),
)


def check(lake: Location, *, clean: bool = False) -> pl.DataFrame:
    """Read a whole lake, and give a row for each thing that is wrong with it.

    `status` is `damaged` for a file that is missing, fails its checksums or has other rows than
    its manifest states, and `unreachable` for one that could not be read this time. It is
    `leftover` for what belongs to no committed capture; with `clean` those are `removed`.
    Committed captures and writers at work are never touched.

    >>> import rocprof_pipeline as rp, tempfile
    >>> lake = tempfile.mkdtemp()
    >>> _ = rp.simulate().write(lake)
    >>> rp.check(lake).height
    0
    """
    opened = Lake.existing(lake)
    findings: list[_Finding] = []
    for capture_id in opened.listed():
        findings += _damage(opened, capture_id)
    with opened.folder.naming():
        leftovers = list(_leftovers(opened))
        if clean:
            settle(opened, carry_metrics)
        for capture_id, name, reason in leftovers:
            if clean:
                _clear(opened, capture_id, name)
            findings.append((capture_id, name, "removed" if clean else "leftover", reason))
    return pl.DataFrame(findings, schema=_FINDINGS, orient="row")


def _damage(lake: Lake, capture_id: str) -> list[_Finding]:
    findings: list[_Finding] = []

    @contextmanager
    def reading(name: str) -> Iterator[None]:
        try:
            yield
        except Superseded:
            findings.clear()
        except SourceError as error:
            findings.append((capture_id, name, "damaged", error.cause))
        except Unavailable as error:
            lake.folder.refuse_outage()
            findings.append((capture_id, name, "unreachable", error.cause))

    with reading(manifest_name(capture_id)):
        for name, rows in files_of(lake.manifest(capture_id)).items():
            with reading(name):
                for _ in read_table(lake.folder, name, rows):
                    pass  # Reading verifies it.
        if findings:
            lake.manifest(capture_id)  # It may have been superseded meanwhile.
    return findings


def _leftovers(lake: Lake) -> Iterator[tuple[str, str, str]]:
    folder, committed = lake.folder, set(lake.listed())
    found = [
        (name.partition(".")[0], f"{parent}/{name}", reason)
        for parent, suffix, reason in _UNFINISHED
        for name in folder.names(parent)
        if name.endswith(suffix)
    ]
    for table in STORED:
        for capture_id in filter(is_id, folder.names(table)):
            if capture_id not in committed:
                found.append((capture_id, f"{table}/{capture_id}", "it has no manifest"))
            else:
                unlisted = _unlisted(lake, table, capture_id)
                found += [(capture_id, name, "its manifest does not list it") for name in unlisted]
    return (item for item in found if is_id(item[0]) and not folder.in_use(*item[:2]))


def _unlisted(lake: Lake, table: str, capture_id: str) -> list[str]:
    """Parquet files that other engines would read along with the capture's own."""
    parent = f"{table}/{capture_id}"
    names = [f"{parent}/{name}" for name in lake.folder.names(parent) if name.endswith(".parquet")]
    if names == [file_name(table, capture_id)]:
        return []
    try:
        listed = files_of(lake.manifest(capture_id))
    except SourceError:  # Reported as damage.
        return []
    return [name for name in names if name not in listed]


def _clear(lake: Lake, capture_id: str, name: str) -> None:
    if name.startswith(DRAFTS):
        return  # `settle` has cleared those.
    with lake.drafts(capture_id):
        # A writer may have committed it since it was found.
        manifest = lake.find(capture_id)
        kept = [*files_of(manifest), *([name] if manifest.supersedes else ())] if manifest else ()
        if not any(its.startswith(name) for its in kept):
            lake.folder.remove(name)
