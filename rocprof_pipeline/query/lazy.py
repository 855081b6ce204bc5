"""Generators as lazy frames. This is the only user of polars' unstable API for sources."""

import atexit
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass

import polars as pl
from polars.io.plugins import register_io_source

from rocprof_pipeline.kernels.threads import refuse_fork

_LONGEST_END_S = 10


@dataclass(frozen=True)
class Request:
    """What polars wants of a source. `columns` must be given; the rest only allows less work."""

    columns: list[str]
    conditions: tuple[pl.Expr, ...] = ()
    limit: int | None = None


class _Sources:
    """When a query fails, polars returns while its other sources still run on its threads.

    One of those that is in Python when the interpreter ends aborts the process, so the end waits.
    """

    def __init__(self) -> None:
        self._running: set[object] = set()
        self._ending = self._has_failed = False

    def run(self, frames: Generator[pl.DataFrame, None, None]) -> Iterator[pl.DataFrame]:
        with closing(frames):
            while not self._ending:
                self._running.add(frames)
                try:
                    frame = next(frames, None)
                except BaseException:
                    self._has_failed = True
                    raise
                finally:
                    self._running.discard(frames)
                if frame is None:
                    return
                yield frame
        raise RuntimeError("Python is exiting.")

    def end(self) -> None:
        self._ending, deadline = True, time.monotonic() + _LONGEST_END_S
        is_busy = self._has_failed or bool(self._running)
        while is_busy and time.monotonic() < deadline:
            # polars comes back once more for each source, to drop it.
            is_busy = bool(self._running)
            time.sleep(0.05)


_SOURCES = _Sources()
atexit.register(_SOURCES.end)


def lazy_frame(
    schema: Mapping[str, pl.DataType], produce: Callable[[Request], Iterable[pl.DataFrame]]
) -> pl.LazyFrame:
    def source(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Generator[pl.DataFrame, None, None]:
        # A row count asks for no column, and the first is the costly capture_id.
        shown = list(schema) if columns is None else columns or list(schema)[1:2] or list(schema)
        tested = [] if predicate is None else predicate.meta.root_names()
        # The limit counts rows before the predicate, so with a limit none may be passed over.
        conditions = () if predicate is None or limit is not None else conjuncts(predicate)
        if limit == 0:
            return
        for frame in produce(Request(list(dict.fromkeys([*shown, *tested])), conditions, limit)):
            if limit is not None:
                frame = frame.head(limit)
                limit -= frame.height
            frame = frame if predicate is None else frame.filter(predicate)
            yield pl.DataFrame([frame.get_column(name) for name in shown])
            if limit == 0:
                return

    refuse_fork()
    return register_io_source(
        lambda *wanted: _SOURCES.run(source(*wanted)), schema=pl.Schema(schema)
    )


def conjuncts(predicate: pl.Expr) -> tuple[pl.Expr, ...]:
    """The conditions that `&` joins."""
    found, stack = [], [predicate]
    while stack:
        condition = stack.pop()
        parts = condition.meta.pop()
        if len(parts) == 2 and any(condition.meta.eq(a & b) for a, b in (parts, parts[::-1])):
            stack += parts
        else:
            found.append(condition)
    return tuple(found)


def about(conditions: Iterable[pl.Expr], columns: Collection[str]) -> tuple[pl.Expr, ...]:
    """The conditions that these columns are enough to decide."""
    return tuple(c for c in conditions if (used := columns_of([c])) and set(used) <= set(columns))


def columns_of(conditions: Iterable[pl.Expr]) -> list[str]:
    return list(dict.fromkeys(name for c in conditions for name in c.meta.root_names()))
