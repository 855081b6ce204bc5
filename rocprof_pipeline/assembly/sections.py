"""The parse of a section: done once for all queries, and only as far as they need."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
import polars as pl

from rocprof_pipeline.assembly.cache import HeldBlock, HeldFrame
from rocprof_pipeline.assembly.dispatches import DispatchRows
from rocprof_pipeline.assembly.keys import MAX_REPLAYS, Keys
from rocprof_pipeline.counters.layouts import Block, Layout
from rocprof_pipeline.counters.plausibility import CLOCKS, Census
from rocprof_pipeline.readers.files import SourceFile, verify_read
from rocprof_pipeline.readers.records import Item, Section
from rocprof_pipeline.readers.registry import cause_of
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import Unavailable

_EXAMPLE_ROWS = 8


@dataclass
class LayoutUse:
    """How many dispatches have a layout, with the first few of them."""

    example: Block
    dispatches: int = 0


@dataclass(frozen=True)
class Cycles:
    """`rows` has `dispatch_id` and `cycles`: those of the busiest XCC, or their sum if `summed`."""

    agent_id: int
    replay: int
    summed: bool
    lowest: int
    highest: int
    rows: HeldFrame


class SampleSummary:
    """What is kept of each block as it passes, so that checks need not read the samples again."""

    def __init__(self, budget: float) -> None:
        self.uses: dict[tuple[int, int, Layout], LayoutUse] = {}
        self.censuses: dict[int, Census] = defaultdict(Census)
        self.cycles: list[Cycles] = []
        self._budget = budget

    def add(self, block: Block) -> None:
        key = (block.agent_id, block.replay, block.layout)
        if (use := self.uses.get(key)) is None:
            first = np.arange(min(_EXAMPLE_ROWS, len(block.dispatches)))
            use = self.uses[key] = LayoutUse(block.rows(first))
        use.dispatches += len(block.dispatches)
        self.censuses[block.agent_id].add(block)
        self._keep_cycles(block)

    def _keep_cycles(self, block: Block) -> None:
        clocks = [span for span in block.layout.spans if span.counter in CLOCKS and span.count]
        if not clocks:
            return
        span = min(clocks, key=lambda span: CLOCKS.index(span.counter))
        cycles = np.fmax.reduce(block.counter(span.counter), axis=1)
        rows = pl.DataFrame({"dispatch_id": block.dispatches, "cycles": cycles})
        bounds = int(block.dispatches.min()), int(block.dispatches.max())
        held = HeldFrame(rows, self._budget)
        self.cycles.append(Cycles(block.agent_id, block.replay, span.summed, *bounds, held))


class Reading:
    """What `read` has given of `files`. `source` is blamed for a failure that names no file."""

    def __init__(
        self,
        read: Callable[[], Iterator[Item]],
        source: str,
        budget: float,
        files: Sequence[SourceFile] = (),
    ) -> None:
        self.diagnostics: list[Diagnostic] = []
        self.failure: Diagnostic | None = None
        self.dispatches = DispatchRows(source, budget, self.diagnostics)
        self.summary = SampleSummary(budget)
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
            self.diagnostics.append(self.failure)
            return None
        verify_read(self._files)
        return item

    def _take_in(self, item: Item, passing: str | None) -> None:
        if isinstance(item, Diagnostic):
            self.diagnostics.append(item)
        elif isinstance(item, Block):
            self._take_block(item, math.inf if passing == "samples" else self._budget)
        elif item.frame.is_empty():
            return
        elif item.table == "dispatches":
            self.dispatches.add(item.frame)
        elif item.table in self.described:
            # A copy: a few names would keep the text of their whole batch in memory.
            copied = [
                pl.Series(its.name, its.to_list(), pl.String) if its.dtype == pl.String else its
                for its in item.frame.get_columns()
            ]
            self.described[item.table].append(pl.DataFrame(copied))
        else:
            budget = math.inf if passing == item.table else self._budget
            self._held.setdefault(item.table, []).append(HeldFrame(item.frame, budget))

    def _take_block(self, block: Block, budget: float) -> None:
        # What has no key is reported where its dispatch rows are dropped.
        if (block.dispatches < 0).any():
            block = block.rows(block.dispatches >= 0)
        if len(block.dispatches) and 0 <= block.replay < MAX_REPLAYS:
            held = HeldBlock(block, budget)
            self.summary.add(block)
            self._held.setdefault("samples", []).append(held)


class SectionReader:
    """Serves a section from one `Reading`, and from another only if the first let go of a table.

    A source that can pass over samples may first be read for just some dispatches.
    """

    def __init__(
        self, section: Section, source: str, budget: float, files: Sequence[SourceFile] = ()
    ) -> None:
        self.section = section
        self._begin = partial(Reading, source=source, budget=budget, files=files)
        self._first = self._latest = self._begin(section.read)
        self._asked: set[str] = set()
        self._spent: set[str] = set()
        self._partial_readings: list[tuple[Keys, Reading]] = []
        self._lock = threading.Lock()

    @property
    def reading(self) -> Reading:
        """The reading of the whole section that has come furthest."""
        return self._first if self._first.done else self._latest

    @property
    def seen(self) -> list[Reading]:
        """The readings whose diagnostics concern what has been served."""
        if self.reading.begun or not self._partial_readings:
            return [self.reading]
        return [reading for _, reading in self._partial_readings]

    def held(self, table: str, *, once: bool = False) -> Iterator[Any]:
        """`once` says that the table will hardly be asked for again, until it is."""
        with self._lock:
            once = once and table not in self._asked and not self._latest.done
            self._asked.add(table)
            if table in self._spent:
                self._latest, self._spent = self._begin(self.section.read), set()
            if once:
                self._spent.add(table)
            return self._latest.held(table, once=once)

    def held_for(self, dispatch_ids: Keys, allowance: int) -> Iterator[HeldBlock] | None:
        """Samples of some dispatches, or None if such reads add up to more than `allowance`."""
        with self._lock:
            if self.section.read_some is None or self.reading.begun:
                return None
            for ids, reading in self._partial_readings:
                if np.isin(dispatch_ids, ids).all():
                    return reading.held("samples")
            if len(dispatch_ids) + sum(len(ids) for ids, _ in self._partial_readings) > allowance:
                return None
            reading = self._begin(partial(self.section.read_some, dispatch_ids.tolist()))
            self._partial_readings.append((dispatch_ids, reading))
            return reading.held("samples")
