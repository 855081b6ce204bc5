"""A capture read back from a lake, and its stored metrics: one lasting file a formula."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import asdict
from numpy.typing import NDArray

from rocprof_pipeline.assembly.capture import Capture, Collected, Description
from rocprof_pipeline.assembly.ranges import nested_anew
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.store.lake import Lake
from rocprof_pipeline.store.manifests import Manifest, StoredMetric
from rocprof_pipeline.store.parquet import read_table, write_table
from rocprof_pipeline.store.samples import LAYOUT_COLUMNS, SampleFile
from rocprof_pipeline.store.schemas import file_name, manifest_name
from rocprof_pipeline.tables.diagnostics import Diagnostic, codes
from rocprof_pipeline.tables.errors import SourceError

_NO_FILES = "the capture has a manifest, and its file of processes is missing"


class StoredCapture(Capture):
    """Not even its manifest is read until something is asked for."""

    def __init__(self, lake: Lake, capture_id: str) -> None:
        self.lake = lake
        self._id = capture_id

    @cached_property
    def manifest(self) -> Manifest:
        return self.lake.manifest(self._id)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredCapture, (self.lake, self._id)

    @cached_property
    def description(self) -> Description:
        row: dict[str, Any] = asdict(self.manifest.capture)
        row["name"] = row["name"] or self._id
        return Description(**{its.name: row[its.name] for its in fields(Description)})

    def read_passes(self) -> int:
        return int(self.manifest.capture.passes)

    def read_partial(self) -> bool:
        return bool(self.manifest.capture.partial)

    def read_id(self) -> str:
        return self._id

    def _read_stated(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        if rows := self.manifest.count(table):
            read = partial(read_table, self.lake.folder, file_name(table, self._id), rows)
            yield from nested_anew(read, columns) if table == "ranges" else read(columns)

    def read_blocks(
        self, dispatch_keys: NDArray[np.int64] | None = None, counters: frozenset[str] | None = None
    ) -> Iterator[Block]:
        if self.manifest.count("samples"):
            yield from self._samples.blocks(dispatch_keys, counters)

    def read_layouts(self) -> list[Collected]:
        return self._samples.collected if self.manifest.count("layouts") else []

    def diagnostics(self) -> list[Diagnostic]:
        return list(self._diagnostics)

    @cached_property
    def _diagnostics(self) -> list[Diagnostic]:
        frames = self._read_stated("diagnostics", ("code", "source", "message", "count"))
        stated = (Diagnostic(*row) for frame in frames for row in frame.iter_rows())
        return [
            found
            if found.code in codes()
            else replace(found, code="later_diagnostic", message=f"{found.code}: {found.message}")
            for found in stated
        ]

    @cached_property
    def _samples(self) -> SampleFile:
        return SampleFile(self.lake.folder, self._id, self._read_stated("layouts", LAYOUT_COLUMNS))


def open_lake(location: str, diagnostics: list[Diagnostic] | None = None) -> list[Capture]:
    """A manifest without files is left out, and added to `diagnostics`."""
    lake = Lake(location)
    listed = lake.capture_ids()
    # Files also go when a capture is superseded, and then a new listing has its successor.
    while (empty := _without_files(lake, listed)) and (again := lake.capture_ids()) != listed:
        listed = again
    captures = [StoredCapture(lake, capture_id) for capture_id in listed]
    if captures:
        _ = captures[0].manifest  # A lake of a later format is refused at once.
    for capture_id in sorted(empty):
        source, message = f"{lake.folder.location}/{manifest_name(capture_id)}", _NO_FILES
        if len(empty) == len(captures):
            raise SourceError(source, message)
        if diagnostics is not None:
            diagnostics.append(
                Diagnostic("capture_without_files", source, f"{message}; it is left out")
            )
    return [capture for capture in captures if capture.read_id() not in empty]


def _without_files(lake: Lake, capture_ids: list[str]) -> set[str]:
    files = {file_name("processes", capture_id): capture_id for capture_id in capture_ids}
    with lake.folder.naming():
        return {files[name] for name in lake.folder.missing(files)}


def publish_metrics(
    lake: Lake, capture_id: str, frames: Mapping[str, pl.DataFrame], drafts: Path
) -> None:
    """`frames` are by `formula_id`. They count once the manifest lists them."""
    for formula_id, frame in frames.items():
        if write_table(drafts / formula_id, "metrics", capture_id, [frame]):
            lake.folder.publish(drafts / formula_id, file_name("metrics", capture_id, formula_id))


def read_metric(
    lake: Lake, capture_id: str, entry: StoredMetric, columns: Sequence[str]
) -> Iterator[pl.DataFrame]:
    name = file_name("metrics", capture_id, entry.formula_id)
    return read_table(lake.folder, name, entry.rows, columns) if entry.rows else iter(())
