"""A capture read back from a lake."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.assembly.capture import Capture, Collected
from rocprof_pipeline.assembly.ranges import nested_anew
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.store.lake import Lake
from rocprof_pipeline.store.layouts import LAYOUT_COLUMNS
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.parquet import captures_frame, read_table
from rocprof_pipeline.store.sample_reading import SampleFile
from rocprof_pipeline.store.schemas import file_name, manifest_name
from rocprof_pipeline.tables.diagnostics import Diagnostic, codes
from rocprof_pipeline.tables.errors import SourceError

_HOLLOW = "the capture has a manifest, and its file of dispatches is missing"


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

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.manifest.capture.name or self._id

    def capture_id(self) -> str:
        return self._id

    def batches(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        if table == "captures":
            yield captures_frame(self.manifest.capture).select(columns)
        elif rows := self.manifest.rows[table]:
            read = partial(read_table, self.lake.folder, file_name(table, self._id), rows)
            yield from nested_anew(read, columns) if table == "ranges" else read(columns)

    def blocks(
        self,
        dispatch_keys: NDArray[np.int64] | None = None,
        counters: frozenset[str] | None = None,
    ) -> Iterator[Block]:
        if self.manifest.rows["samples"]:
            yield from self._samples.blocks(dispatch_keys, counters)

    def layouts(self) -> list[Collected]:
        return self._samples.collected if self.manifest.rows["layouts"] else []

    def diagnostics(self, complete: bool = False) -> list[Diagnostic]:
        return list(self._diagnostics)

    @cached_property
    def _diagnostics(self) -> list[Diagnostic]:
        frames = self.batches("diagnostics", ("code", "source", "message", "count"))
        stated = (Diagnostic(*row) for frame in frames for row in frame.iter_rows())
        return [
            found
            if found.code in codes()
            else replace(found, code="later_diagnostic", message=f"{found.code}: {found.message}")
            for found in stated
        ]

    @cached_property
    def _samples(self) -> SampleFile:
        return SampleFile(self.lake.folder, self._id, self.batches("layouts", LAYOUT_COLUMNS))


def open_lake(location: str, notes: list[Diagnostic] | None = None) -> list[Capture]:
    """A manifest without files is left out, and added to `notes`."""
    lake = Lake(location)
    listed = lake.capture_ids()
    # Files also go when a capture is superseded, and then a new listing has its successor.
    while (hollow := _without_files(lake, listed)) and (again := lake.capture_ids()) != listed:
        listed = again
    captures = [StoredCapture(lake, capture_id) for capture_id in listed]
    if captures:
        _ = captures[0].manifest  # A lake of a later format is refused at once.
    for capture_id in sorted(hollow):
        source, message = f"{lake.folder.location}/{manifest_name(capture_id)}", _HOLLOW
        if len(hollow) == len(captures):
            raise SourceError(source, message)
        if notes is not None:
            notes.append(Diagnostic("capture_without_files", source, f"{message}; it is left out"))
    return [capture for capture in captures if capture.capture_id() not in hollow]


def _without_files(lake: Lake, capture_ids: list[str]) -> set[str]:
    files = {file_name("dispatches", capture_id): capture_id for capture_id in capture_ids}
    with lake.folder.naming():
        return {files[name] for name in lake.folder.missing(files)}
