"""The one place where diagnostics become warnings, errors and rows of `diagnostics`."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from typing import Any

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.tables.diagnostics import Diagnostic, tallied
from rocprof_pipeline.tables.errors import ProfilerError, ProfilerWarning
from rocprof_pipeline.tables.status import Status

# An archive can hold thousands of diagnostics, and they would bury the results.
MAX_WARNINGS = 20
_SOURCES_NAMED = 10


class Journal:
    """A capture has its own diagnostics. Those of queries and of unused files are kept here.

    One that is `silent` only keeps them.
    """

    def __init__(self, strict: bool = False, silent: bool = False) -> None:
        self.strict, self._silent = strict, silent
        self.audited: set[Capture] = set()
        self._kept: dict[Capture | None, dict[tuple[str, str, str], Diagnostic]] = {}
        self._announced: set[tuple[str, str, str]] = set()
        self._warnings = count()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Journal, (self.strict,), {"_kept": {None: dict(self._kept.get(None, {}))}}

    def keep(self, capture: Capture | None, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
        """A query that runs again replaces its counts."""
        found = tallied(diagnostics)
        with self._lock:
            self._kept.setdefault(capture, {}).update((each.subject, each) for each in found)
        return found

    def report(self, capture: Capture | None, diagnostics: Iterable[Diagnostic]) -> None:
        self.announce(self.keep(capture, diagnostics))

    def kept(self, capture: Capture | None) -> list[Diagnostic]:
        with self._lock:
            return list(self._kept.get(capture, {}).values())

    def announce(self, diagnostics: Iterable[Diagnostic]) -> None:
        """Warn of each once or, if strict, refuse every time."""
        alike: dict[tuple[str, str], list[Diagnostic]] = defaultdict(list)
        for diagnostic in (
            each for each in diagnostics if each.severity != "info" and not self._silent
        ):
            if self.strict:
                raise ProfilerError(f"{diagnostic}; refused in strict mode.", Status.ERROR)
            with self._lock:
                if diagnostic.subject not in self._announced:
                    self._announced.add(diagnostic.subject)
                    alike[diagnostic.code, diagnostic.message].append(diagnostic)
        for same in alike.values():
            if (number := next(self._warnings)) <= MAX_WARNINGS:
                more = "There are more warnings. The diagnostics table has them all."
                _warn(_summary(same) if number < MAX_WARNINGS else more)


def _summary(same: list[Diagnostic]) -> str:
    """One text for a diagnostic that several metrics or files share."""
    sources = ", ".join(each.source for each in same[:_SOURCES_NAMED])
    if len(same) > _SOURCES_NAMED:
        sources += f" and {len(same) - _SOURCES_NAMED:,} more"
    return str(replace(same[0], source=sources, count=sum(each.count for each in same)))


def _warn(message: str) -> None:
    # Queries run on polars' threads, where no frame of the user's is there to point at.
    warnings.warn_explicit(message, ProfilerWarning, "rocprof_pipeline", 0, "rocprof_pipeline")
