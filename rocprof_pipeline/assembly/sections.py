"""How much of a section a query has to parse: nothing more, a few dispatches, or all of it."""

import threading
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from rocprof_pipeline.assembly.holding import HeldBlock
from rocprof_pipeline.assembly.keys import Keys
from rocprof_pipeline.assembly.reading import Reading
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.records import Section


class SectionReader:
    """Serves a section from one `Reading`, and from another only if the first let go of a table.

    A source that can pass over samples may first be glimpsed: read for just some of them.
    """

    def __init__(
        self, section: Section, source: str, budget: float, files: Sequence[SourceFile] = ()
    ) -> None:
        self.section = section
        self._begin = partial(Reading, source=source, budget=budget, files=files)
        self._first = self._latest = self._begin(section.read)
        self._asked: set[str] = set()
        self._spent: set[str] = set()
        self._glimpses: list[tuple[Keys, Reading]] = []
        self._lock = threading.Lock()

    @property
    def reading(self) -> Reading:
        """The reading of the whole section that has come furthest."""
        return self._first if self._first.done else self._latest

    @property
    def seen(self) -> list[Reading]:
        """The readings whose doubts concern what has been served."""
        if self.reading.begun or not self._glimpses:
            return [self.reading]
        return [glimpse for _, glimpse in self._glimpses]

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

    def glimpse(self, dispatch_ids: Keys, allowance: int) -> Iterator[HeldBlock] | None:
        """None if the glimpses would add up to more than `allowance` dispatches."""
        with self._lock:
            if self.section.read_some is None or self.reading.begun:
                return None
            for ids, glimpse in self._glimpses:
                if np.isin(dispatch_ids, ids).all():
                    return glimpse.held("samples")
            if len(dispatch_ids) + sum(len(ids) for ids, _ in self._glimpses) > allowance:
                return None
            glimpse = self._begin(partial(self.section.read_some, dispatch_ids.tolist()))
            self._glimpses.append((dispatch_ids, glimpse))
            return glimpse.held("samples")
