"""A capture read back from a lake."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from msgspec.structs import asdict
from numpy.typing import NDArray

from rocprof_pipeline.assembly.capture import Capture, Collected, Description
from rocprof_pipeline.assembly.ranges import nested_anew
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.store.catalog import LakeCatalog
from rocprof_pipeline.store.folders import Folder
from rocprof_pipeline.store.lake import Lake, Superseded
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.parts import Parts
from rocprof_pipeline.store.samples import LAYOUT_COLUMNS, SampleFile
from rocprof_pipeline.store.schemas import Part, manifest_name
from rocprof_pipeline.tables.diagnostics import Diagnostic, codes
from rocprof_pipeline.tables.errors import SourceError

Report = Callable[[Capture | None, Iterable[Diagnostic]], None]
_NO_FILES = "the capture has a manifest, and its file of processes is missing"


@dataclass(eq=False)
class Scan:
    """What the captures of one look at a lake share. Without `report`, damage is an error."""

    catalog: LakeCatalog
    report: Report | None = None
    _later: LakeCatalog | None = None

    @property
    def tag_keys(self) -> list[str]:
        tags = self.catalog.live["tags"].explode().drop_nulls()
        return tags.str.split_exact("=", 0).struct[0].unique().to_list()

    def was_superseded(self, manifest: Manifest) -> bool:
        """Of a capture that has gone, and else was removed."""
        if not self._later or manifest.capture_id in self._later.live["capture_id"]:
            self._later = LakeCatalog.read(self.catalog.lake)
        return self._later.successor(manifest) is not None


class StoredCapture(Capture):
    """Nothing is read until it is asked for."""

    def __init__(self, lake: Lake, capture_id: str, scan: Scan | None = None) -> None:
        self.lake, self.scan, self._id = lake, scan, capture_id
        self._report = scan.report if scan else None
        self._has_losses = False
        self._at_hand: Mapping[str, pl.DataFrame] = {}

    @classmethod
    def of(
        cls,
        lake: Lake,
        manifest: Manifest,
        drafts: Folder | None = None,
        tables: Mapping[str, pl.DataFrame] | None = None,
    ) -> "StoredCapture":
        """Under a manifest, and with any `tables`, that are at hand. Any damage is an error."""
        capture = cls(lake, manifest.capture_id)
        capture._at_hand = tables or {}
        capture.manifest, capture.parts = manifest, Parts(lake, manifest, drafts)
        return capture

    @cached_property
    def manifest(self) -> Manifest:
        return (self.scan and self.scan.catalog.find(self._id)) or self.lake.manifest(self._id)

    @cached_property
    def parts(self) -> Parts:
        return Parts(self.lake, self.manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredCapture, (self.lake, self._id), {"_report": self._report}

    @cached_property
    def description(self) -> Description:
        row: dict[str, Any] = asdict(self.manifest.capture)
        row["name"] = row["name"] or self._id
        return Description(**{its.name: row[its.name] for its in fields(Description)})

    def read_passes(self) -> int:
        return int(self.manifest.capture.passes)

    def read_partial(self) -> bool:
        return bool(self.manifest.capture.partial) or self._has_losses

    def read_id(self) -> str:
        return self._id

    def borne(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """As many as can be read."""
        try:
            yield from frames
        except SourceError as error:
            self._bear(error)

    def _bear(self, error: SourceError) -> None:
        """Among other captures, one that cannot be read is named and the query goes on."""
        is_gone = isinstance(error, Superseded)
        # The rows of one that was superseded still count, and this scan does not have them.
        if not self._report or (
            is_gone and (not self.scan or self.scan.was_superseded(self.manifest))
        ):
            raise error
        self._has_losses = True
        found = Diagnostic("damaged_capture", error.source, f"{error.cause} (capture {self._id})")
        if is_gone:
            found = Diagnostic("removed_meanwhile", self._id, "it was removed since the scan")
        self._report(self, [found])

    def _read_stated(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        def read(columns: Sequence[str]) -> Iterable[pl.DataFrame]:
            if table in self._at_hand:
                return [self._at_hand[table][list(columns)]]
            return self.parts.frames(Part(table), columns)

        def frames() -> Iterator[pl.DataFrame]:
            yield from nested_anew(read, columns) if table == "ranges" else read(columns)

        return self.borne(frames() if self.manifest.count(table) else ())

    def read_blocks(
        self, dispatch_keys: NDArray[np.int64] | None = None, counters: frozenset[str] | None = None
    ) -> Iterator[Block]:
        if self.manifest.count("samples") and self.samples:
            yield from self.samples.blocks(dispatch_keys, counters)

    def read_layouts(self) -> list[Collected]:
        return self.samples.collected if self.manifest.count("samples") and self.samples else []

    def diagnostics(self) -> list[Diagnostic]:
        return list(self._diagnostics)

    @cached_property
    def _diagnostics(self) -> list[Diagnostic]:
        frames = self._read_stated("diagnostics", ("code", "source", "message", "count"))
        stated = [Diagnostic(*row) for frame in frames for row in frame.iter_rows()]
        if self.manifest.samples_dropped and all(its.code != "samples_dropped" for its in stated):
            stated.append(Diagnostic("samples_dropped", self.name, "its raw samples were dropped"))
        return [
            found
            if found.code in codes()
            else replace(found, code="later_diagnostic", message=f"{found.code}: {found.message}")
            for found in stated
        ]

    @cached_property
    def samples(self) -> SampleFile | None:
        """None if they are damaged, and that is borne."""
        try:
            described = self.parts.frames(Part("layouts"), LAYOUT_COLUMNS)
            return SampleFile(self.parts, described, self._bear)
        except SourceError as error:
            self._bear(error)
        return None


def open_lake(location: str, report: Report | None = None) -> list[StoredCapture]:
    """A capture that cannot be opened is reported and left out, unless there is no other."""
    lake = Lake(location)
    catalog = LakeCatalog.read(lake)
    # Files also go when a capture is superseded, packed or removed, which a new look tells.
    while empty := _without_files(catalog):
        earlier, catalog = catalog, LakeCatalog.read(lake)
        if earlier.live["digest"].equals(catalog.live["digest"]):
            break
    capture_ids = [its for its in catalog.live["capture_id"].to_list() if its not in empty]
    lost = [
        Diagnostic("damaged_capture", its.source, its.cause) for its in catalog.damaged.values()
    ]
    lost += [
        Diagnostic("capture_without_files", f"{lake.folder.location}/{name}", _NO_FILES)
        for name in map(manifest_name, sorted(empty))
    ]
    if lost and not (capture_ids and report):
        raise SourceError(lost[0].source, lost[0].message)
    if report:
        report(None, [replace(its, message=f"{its.message}; it is left out") for its in lost])
    scan = Scan(catalog, report if len(capture_ids) > 1 else None)
    return [StoredCapture(lake, capture_id, scan) for capture_id in capture_ids]


def _without_files(catalog: LakeCatalog) -> set[str]:
    files = dict(catalog.live["processes_file", "capture_id"].drop_nulls().iter_rows())
    with catalog.lake.folder.naming():
        return {files[name] for name in catalog.lake.folder.missing(files)}
