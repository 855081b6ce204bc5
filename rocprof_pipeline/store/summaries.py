"""The summaries of many captures, read in a few requests.

`compact` gathers each table of them into one file beside the catalog. Rows there name the digest of
their capture's manifest, so they count only while that has not changed. The others are read from
the captures.
"""

from collections.abc import Callable

import polars as pl

from rocprof_pipeline.store.catalog import CATALOG, LakeCatalog, derived_file, read_derived
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.parquet import polars_schema
from rocprof_pipeline.store.parts import Parts
from rocprof_pipeline.store.schemas import stored_columns
from rocprof_pipeline.tables.errors import SourceError
from rocprof_pipeline.tables.frames import repeated

SUMMARIES = ("summaries", "metric_summaries")
_SUBJECT = CATALOG.encode().hex()
Failed = Callable[[Manifest, SourceError], None]


def read_summaries(
    catalog: LakeCatalog, rows: pl.DataFrame, table: str, failed: Failed
) -> pl.DataFrame:
    """Those that are stored of some `rows` of the catalog, with `digest` for `capture_id`."""
    return _read(catalog, rows, table, failed)[0]


def gather_summaries(catalog: LakeCatalog, failed: Failed) -> None:
    for table in SUMMARIES:
        frame, is_gathered = _read(catalog, catalog.live, table, failed)
        if not is_gathered:
            save_derived(catalog, table, frame)


def save_derived(catalog: LakeCatalog, name: str, frame: pl.DataFrame) -> None:
    """Whichever writer comes last, its rows are true of the manifests that they name."""
    with catalog.lake.drafts(_SUBJECT) as drafts:
        catalog.lake.put(f"{CATALOG}/{name}.parquet", derived_file(frame), drafts)


def _read(
    catalog: LakeCatalog, rows: pl.DataFrame, table: str, failed: Failed
) -> tuple[pl.DataFrame, bool]:
    """With whether the gathered file has just these."""
    lake, columns = catalog.lake, stored_columns(table)
    schema = pl.Schema(
        {name: polars_schema(table)[name] for name in columns} | {"digest": pl.Int64()}
    )
    gathered = read_derived(lake.folder, f"{CATALOG}/{table}.parquet", schema).rows
    kept = gathered.filter(pl.col("digest").is_in(rows["digest"].implode()))
    lacking = rows.filter(~pl.col("digest").is_in(kept["digest"].unique().implode()))
    if table == "metric_summaries":
        lacking = lacking.filter(pl.col("formulas").list.len() > 0)

    def read(capture: tuple[Manifest, int]) -> list[pl.DataFrame]:
        manifest, digest = capture
        try:
            frames = list(Parts(lake, manifest).current(table, columns))
        except SourceError as error:
            failed(manifest, error)
            return []
        return [
            its.hstack([repeated(digest, pl.Int64(), len(its)).alias("digest")]) for its in frames
        ]

    captures = zip(catalog.manifests(lacking), lacking["digest"], strict=True)
    more = [frame for frames in lake.folder.each(read, captures) for frame in frames]
    return pl.concat([kept, *more], rechunk=True), not more and kept.height == gathered.height
