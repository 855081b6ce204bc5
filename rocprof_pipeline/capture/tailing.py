"""Following spools while they grow."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from rocprof_pipeline.readers.formats.spool import events
from rocprof_pipeline.readers.formats.spool.frames import HEADER, Cursor, Kind, Window
from rocprof_pipeline.readers.formats.spool.process import EVENT_TABLES, described
from rocprof_pipeline.readers.formats.spool.samples import Layouts
from rocprof_pipeline.readers.records import Item, Process, Rows, Section


class Tail:
    """Follows the spools of a folder. Each batch stands on its own, as a process in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._spools: dict[Path, _Spool] = {}

    def batches(self) -> Iterator[Process]:
        """What has arrived since the last call, up to 16 MiB of a spool at a time."""
        for path in sorted(self._folder.glob("*.spool")):
            if path not in self._spools:
                self._spools[path] = _Spool(path)
            yield from self._spools[path].batches()


class _Spool:
    def __init__(self, path: Path) -> None:
        self._cursor = Cursor(path.name, path)
        self._described: tuple[Process, Layouts] | None = None
        self._kernels = pl.DataFrame()
        self._dispatches = events.Dispatches()

    def batches(self) -> Iterator[Process]:
        for window in self._cursor.windows(self._cursor.path.stat().st_size):
            if self._described is None and (window.found[:, 2] <= Kind.AGENT).all():
                # The list of agents is whole only once something else follows it.
                self._cursor.position = HEADER.size
                return
            if batch := self._batch(window):
                yield batch

    def _batch(self, window: Window) -> Process | None:
        if self._described is None:
            process = described(window)
            self._described = process, Layouts(process.agents)
        process, layouts = self._described
        if window.has(Kind.KERNEL):
            self._kernels = pl.concat([self._kernels, events.kernels(window).frame], how="diagonal")
        items: list[Item] = [self._dispatches.whole_in(window), *layouts.blocks(window)]
        items += events.traces(window)
        if not any(isinstance(item, Rows) and item.frame.height for item in items):
            return None
        items.append(Rows("kernels", self._kernels))
        section = Section(EVENT_TABLES | {"samples"}, items.__iter__)
        return replace(process, sections=[section], run=f"{process.run}@{self._cursor.position}")
