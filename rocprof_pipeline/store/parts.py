"""The parts of one capture, read wherever they lie: in its own files, or in a pack.

`compact` may move a part while it is being read. A read that fails asks the manifest again, and
goes on at the new place from the row that it had reached.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import polars as pl
import pyarrow as pa

from rocprof_pipeline.readers.buckets import Conflict
from rocprof_pipeline.store.folders import Folder
from rocprof_pipeline.store.lake import Lake, Superseded
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.parquet import as_frame, row_groups
from rocprof_pipeline.store.schemas import Part, parts_of, place_of
from rocprof_pipeline.tables.errors import SourceError

Result = TypeVar("Result")


class Parts:
    """With `folder`, they are drafts that lie there."""

    def __init__(self, lake: Lake, manifest: Manifest, folder: Folder | None = None) -> None:
        self.lake, self.manifest, self.folder = lake, manifest, folder or lake.folder
        self.rows = parts_of(manifest)

    def frames(self, part: Part, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        return self._read(part, columns, lambda stored: as_frame(stored, part.table, columns))

    def tables(self, part: Part) -> Iterator[pa.Table]:
        """As they are stored, with any columns that this release does not know."""
        return self._read(part, None, lambda stored: stored)

    def verify(self, part: Part) -> None:
        """Raises if it is damaged, which only reading it shows."""
        for _ in self.frames(part):
            pass

    def current(self, table: str, columns: Sequence[str] | None = None) -> Iterator[pl.DataFrame]:
        """The rows of a table, but for the values of formulas that later ones have replaced."""
        entries = self.manifest.current_metrics
        if table == "metrics":
            for entry in entries:
                yield from self.frames(Part(table, entry.formula_id), columns)
        elif table == "metric_summaries":
            for summary in dict.fromkeys(entry.summary for entry in entries if entry.summary):
                own = [entry.formula_id for entry in entries if entry.summary == summary]
                for frame in self.frames(Part(table, summary.part)):
                    yield frame.filter(frame["formula_id"].is_in(own)).select(columns or pl.all())
        else:
            yield from self.frames(Part(table), columns)

    def following(self, part: Part, read: Callable[[str, int | None], Result]) -> Result:
        """`read` gets the place of the part."""
        while True:
            place = place_of(self.manifest, part)
            try:
                with self.folder.naming(place[0]):
                    return read(*place)
            except (SourceError, Conflict):
                if not self._has_moved(part, place):
                    raise

    def _read(
        self, part: Part, columns: Sequence[str] | None, convert: Callable[[pa.Table], Result]
    ) -> Iterator[Result]:
        done, rows = 0, self.rows.get(part, 0)
        while done < rows:
            name, start = place = place_of(self.manifest, part)
            try:
                with self.folder.naming(name):
                    for stored in self._from_row(done, rows, name, start, columns):
                        yield convert(stored)
                        done += stored.num_rows
            except (SourceError, Conflict):
                if not self._has_moved(part, place):
                    raise

    def _from_row(
        self, first: int, rows: int, name: str, start: int | None, columns: Sequence[str] | None
    ) -> Iterator[pa.Table]:
        if start is not None:
            yield from self.lake.packs.rows(name, start + first, start + rows, columns)
            return
        with self.folder.open(name) as file:
            for stored in row_groups(file, rows, columns):
                if first < stored.num_rows:
                    yield stored.slice(first)
                first = max(first - stored.num_rows, 0)

    def _has_moved(self, part: Part, place: tuple[str, int | None]) -> bool:
        if self.folder is not self.lake.folder:
            return False
        now = self.lake.manifest(self.manifest.capture_id)
        if now.samples_dropped and part not in parts_of(now):
            cause = f"the samples of capture {now.capture_id} were dropped. Scan the lake again."
            raise Superseded(self.folder.location, cause)
        if place_of(now, part) == place or parts_of(now).get(part) != self.rows.get(part):
            return False
        self.manifest = now
        return True
