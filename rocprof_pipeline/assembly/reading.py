"""One parse of one section, shared by all queries and advanced only as far as they need."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice
from typing import Any

import polars as pl

from rocprof_pipeline.assembly.dispatches import DispatchRows
from rocprof_pipeline.assembly.holding import HeldBlock, HeldFrame
from rocprof_pipeline.assembly.keys import MAX_REPLAYS
from rocprof_pipeline.assembly.survey import Survey
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.readers.files import SourceFile, verify_read
from rocprof_pipeline.readers.records import Item
from rocprof_pipeline.readers.registry import cause_of
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import Unavailable


class Reading:
    """What `read` has given of `files`. `source` is blamed for a failure that names no file."""

    def __init__(
        self,
        read: Callable[[], Iterator[Item]],
        source: str,
        budget: float,
        files: Sequence[SourceFile] = (),
    ) -> None:
        self.notes: list[Diagnostic] = []
        self.failure: Diagnostic | None = None
        self.dispatches = DispatchRows(source, budget, self.notes)
        self.survey = Survey(budget)
        self.described: dict[str, list[pl.DataFrame]] = {"kernels": [], "definitions": []}
        self.done = False
        self._read, self._source, self._budget, self._files = read, source, budget, files
        self._held: dict[str, list[Any]] = {}
        self._items: Iterator[Item] | None = None
        self._position = 0
        self._lock = threading.Lock()

    @property
    def begun(self) -> bool:
        return self.done or self._position > 0

    def finish(self) -> "Reading":
        while not self.done:
            with self._lock:
                self._advance()
        return self

    def held(self, table: str, *, once: bool = False) -> Iterator[Any]:
        """The `HeldBlock`s of "samples", or a table's `HeldFrame`s. `once` lets go of each."""
        batches = self._held.setdefault(table, [])
        for index in count():
            while index >= len(batches) and not self.done:
                with self._lock:
                    if index >= len(batches):
                        self._advance(table if once else None)
            if index >= len(batches):
                return
            batch = batches[index]
            if once:
                batches[index] = None
            yield batch

    def _advance(self, passing: str | None = None) -> None:
        if self.done:
            return
        try:
            if (item := self._next()) is None:
                self.done = True
            else:
                self._take_in(item, passing)
                self._position += 1
        except BaseException:
            # An interrupt kills the reader's generator, which must not pass for the file's end.
            self._items = None
            raise

    def _next(self) -> Item | None:
        try:
            if self._items is None:
                self._items = islice(self._read(), self._position, None)
            item = next(self._items, None)
        except (MemoryError, Unavailable):
            raise
        except Exception as error:
            verify_read(self._files)
            source = getattr(error, "source", self._source)
            if fault := getattr(error.__cause__ or error, "strerror", None):  # Not of its content.
                raise Unavailable(source, f"it cannot be read now ({fault})") from error
            self.failure = Diagnostic("unreadable_file", source, cause_of(error))
            self.notes.append(self.failure)
            return None
        verify_read(self._files)
        return item

    def _take_in(self, item: Item, passing: str | None) -> None:
        if isinstance(item, Diagnostic):
            self.notes.append(item)
        elif isinstance(item, Block):
            self._take_block(item, math.inf if passing == "samples" else self._budget)
        elif item.frame.is_empty():
            return
        elif item.table == "dispatches":
            self.dispatches.add(item.frame)
        elif item.table in self.described:
            # A copy: a few names would keep the text of their whole batch in memory.
            self.described[item.table].append(pl.DataFrame(item.frame.to_arrow()))
        else:
            budget = math.inf if passing == item.table else self._budget
            self._held.setdefault(item.table, []).append(HeldFrame(item.frame, budget))

    def _take_block(self, block: Block, budget: float) -> None:
        # What has no key is reported where its dispatch rows are dropped.
        if (block.dispatches < 0).any():
            block = block.rows(block.dispatches >= 0)
        if len(block.dispatches) and 0 <= block.replay < MAX_REPLAYS:
            held = HeldBlock(block, budget)
            self.survey.add(block)
            self._held.setdefault("samples", []).append(held)
