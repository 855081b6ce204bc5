"""A lake's committed captures as Delta tables, for other engines."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl
import pyarrow as pa

from rocprof_pipeline.batch.executors import Progress
from rocprof_pipeline.batch.ledger import digest
from rocprof_pipeline.batch.published_tables import ALWAYS, PUBLISHED_TABLES, PublishedTable
from rocprof_pipeline.profile.storing import Result, results_frame
from rocprof_pipeline.readers.locations import printable
from rocprof_pipeline.store.catalog import LakeCatalog
from rocprof_pipeline.store.delta import PUBLISHED, Published
from rocprof_pipeline.store.folders import DRAFTS, local_file
from rocprof_pipeline.store.lake import Lake, Location, Superseded
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.parquet import open_reader, open_writer, regrouped
from rocprof_pipeline.store.stored import StoredCapture
from rocprof_pipeline.tables.errors import SourceError
from rocprof_pipeline.tables.extras import optional
from rocprof_pipeline.tables.frames import conform

_SOURCE = f"{PUBLISHED}/lake"
_MOST_ROUNDS = 3


def publish(
    lake: Location, destination: Location, *, force: bool = False, progress: Progress = None
) -> pl.DataFrame:
    """Bring the Delta tables under `destination` in step with a lake. Only what changed is written.

    The result has a row for each capture that was `published`, `withdrawn` or `failed`. `force`
    takes over tables that another lake has published. `progress` is called with how many of how
    many steps are done.

    >>> import tempfile, polars as pl, rocprof_pipeline as rp
    >>> lake, tables = tempfile.mkdtemp(), tempfile.mkdtemp()
    >>> _ = rp.simulate().write(lake)
    >>> rp.publish(lake, tables)["status"].to_list()
    ['published']
    >>> pl.read_delta(f"{tables}/kernel_summaries")["calls"].sum()
    100
    """
    optional("deltalake")
    source, target = Lake.existing(lake), Lake(destination)
    if "%" in target.folder.address:
        raise SourceError(target.folder.location, "deltalake takes a % in a path for an escape")
    results: dict[str, Result] = {}
    with target.folder.naming():
        _claim(target, source, force)
        with target.folder.drafts("publish") as drafts:
            for _ in range(_MOST_ROUNDS):
                if _round(source, target, drafts, results, progress):
                    break
    return results_frame(sorted(results.values(), key=lambda its: (its.status == "failed", its)))


def _claim(target: Lake, source: Lake, force: bool) -> None:
    folder, own = target.folder, printable(source.folder.address).encode()
    earlier, version = b"", None
    with suppress(FileNotFoundError):
        earlier, version = folder.read(_SOURCE)
    if version is None and set(folder.names("")) - {PUBLISHED, DRAFTS}:
        raise SourceError(folder.location, "other files are there; publish to a new folder")
    if version is not None and earlier != own and not force:
        other = earlier.decode(errors="replace")
        raise SourceError(folder.location, f"it has the tables of {other}; --force replaces them")
    if earlier != own and not folder.swap(_SOURCE, own, version):
        _claim(target, source, False)


def _round(
    source: Lake, target: Lake, drafts: Path, results: dict[str, Result], progress: Progress
) -> bool:
    """False if a capture went from the lake meanwhile, which takes another round."""
    present, is_done = target.folder.names(""), True
    # The tables are opened first. A writer that saw a later lake then makes our commits fail.
    tables = [Published(target, name, name in present) for name in PUBLISHED_TABLES]
    catalog = LakeCatalog.read(source, audit=True)
    manifests = {manifest.capture_id: manifest for manifest in catalog.manifests()}
    # What is published of a damaged capture stays as it is.
    errors = dict(catalog.damaged)
    # All are drafted before one is committed, so that a capture that fails is in none of them.
    wanted, steps, progress = {}, 2 * len(tables), progress or (lambda *_: None)
    for done, table in enumerate(tables, 1):
        wanted[table] = _draft(source, table, manifests, errors, drafts / table.name)
        progress(done, steps)
    for done, (table, revisions) in enumerate(wanted.items(), len(tables) + 1):
        for its in _commit(table, revisions, errors, drafts / table.name):
            name = manifests[its].capture.name if its in manifests else its
            results[its] = Result(name, its, "published" if its in manifests else "withdrawn", None)
        progress(done, steps)
    for its, error in errors.items():
        results[its] = Result(error.source, its, "failed", error.cause)
        is_done &= not isinstance(error, Superseded)
    return is_done


def _draft(
    source: Lake,
    table: Published,
    manifests: dict[str, Manifest],
    errors: dict[str, SourceError],
    draft: Path,
) -> dict[str, str]:
    """Writes the rows that the table lacks, and gives the revision of each capture with rows."""
    declared, known = PUBLISHED_TABLES[table.name], table.revisions or {}
    bases = ((manifest, declared.basis(manifest)) for manifest in manifests.values())
    columns = declared.schema.names()
    wanted = {its.capture_id: digest(basis, its.agents, columns) for its, basis in bases if basis}
    new = [manifests[its] for its in wanted if wanted[its] != known.get(its) and its not in errors]
    with open_writer(draft, _schema(table), compression="lz4") as writer:
        for frame in regrouped(_frames(source, declared, new, errors)):
            writer.write_table(frame.to_arrow())
    return wanted


def _commit(
    table: Published, wanted: dict[str, str], errors: dict[str, SourceError], draft: Path
) -> set[str]:
    """Gives the captures whose rows have changed."""
    known, schema = table.revisions or {}, _schema(table)
    is_known = table.revisions is not None and (table.exists or table.name not in ALWAYS)
    kept = {its: known[its] for its in errors if its in known}
    revisions = {its: wanted[its] for its in wanted if its not in errors} | kept
    changed = {its for its in {*known, *revisions} if known.get(its) != revisions.get(its)}
    if changed or not is_known:
        rows = pa.RecordBatchReader.from_batches(schema, _batches(draft, schema, list(errors)))
        table.replace(changed if changed & known.keys() else (), rows, revisions)
    draft.unlink()
    return changed


def _schema(table: Published) -> pa.Schema:
    return pl.DataFrame(schema=PUBLISHED_TABLES[table.name].schema).to_arrow().schema


def _frames(
    source: Lake, table: PublishedTable, new: list[Manifest], errors: dict[str, SourceError]
) -> Iterator[pl.DataFrame]:
    for manifest in new:
        try:
            for frame in table.rows(StoredCapture.of(source, manifest)):
                yield conform(
                    frame.with_columns(capture_id=pl.lit(manifest.capture_id)), table.schema
                )
        except SourceError as error:
            errors[manifest.capture_id] = error


def _batches(draft: Path, schema: pa.Schema, failed: list[str]) -> Iterator[pa.RecordBatch]:
    """Without the rows that a capture gave before it failed."""
    with local_file(draft) as file:
        reader = open_reader(file)
        for group in range(reader.num_row_groups):
            rows = pl.DataFrame(reader.read_row_group(group))
            yield from (
                rows.filter(~rows["capture_id"].is_in(failed)).to_arrow().cast(schema).to_batches()
            )
