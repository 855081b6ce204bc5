"""Stored metrics: a file for each metric and formula, which never changes once it is written."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from rocprof_pipeline.store.lake import Lake
from rocprof_pipeline.store.manifests import StoredMetric
from rocprof_pipeline.store.parquet import read_table, write_table
from rocprof_pipeline.store.schemas import file_name


def publish_metrics(
    lake: Lake, capture_id: str, frames: Mapping[str, pl.DataFrame], drafts: Path
) -> None:
    """`frames` are by `formula_id`. They count once the manifest lists them."""
    for formula_id, frame in frames.items():
        write_table(drafts / formula_id, "metrics", capture_id, [frame])
        lake.folder.publish(drafts / formula_id, file_name("metrics", capture_id, formula_id))


def read_metric(
    lake: Lake, capture_id: str, entry: StoredMetric, columns: Sequence[str]
) -> Iterator[pl.DataFrame]:
    name = file_name("metrics", capture_id, entry.formula_id)
    return read_table(lake.folder, name, entry.rows, columns)
