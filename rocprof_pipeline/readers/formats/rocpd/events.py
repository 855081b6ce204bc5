"""The rows of `pmc_event`, one a sample, read in chunks on several connections."""

from bisect import bisect_left
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.readers.formats.rocpd.database import LAST_ROWID, Connection
from rocprof_pipeline.readers.formats.rocpd.schema import TableSet
from rocprof_pipeline.tables.errors import SourceError

CHUNK_ROWS = 1 << 18
# For a smaller database than this, loading numba takes longer than SQLite does.
KERNEL_BYTES = 1 << 25
MAX_DISPATCH_VALUES = 1 << 22


@dataclass(frozen=True, eq=False)
class Chunk:
    """Adjacent rows. `error` is what kept more from being read."""

    events: np.ndarray
    handles: np.ndarray
    values: np.ndarray
    error: SourceError | None = None

    def __len__(self) -> int:
        return self.events.size

    def __getitem__(self, chosen: slice | np.ndarray) -> "Chunk":
        return Chunk(self.events[chosen], self.handles[chosen], self.values[chosen])

    def __add__(self, other: "Chunk") -> "Chunk":
        return Chunk(
            np.concatenate([self.events, other.events]),
            np.concatenate([self.handles, other.handles]),
            np.concatenate([self.values, other.values]),
            other.error,
        )


_NOTHING = Chunk(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


class Events:
    def __init__(self, tables: TableSet) -> None:
        self._tables, self._table = tables, tables["pmc_event"]
        # Rows with a sample_id are streamed readings, and not a dispatch's totals.
        self.totals = "sample_id IS NULL" if tables.has("pmc_event", "sample_id") else "1"

    def head(self, connection: Connection, rows: int) -> Chunk:
        start = next(self._starts(connection, 0), None)
        return _NOTHING if start is None else self._salvage(connection, start, rows)

    def chunks(self, connection: Connection, start: int = 0) -> Generator[Chunk, None, None]:
        """Each ends where an event does. An event that damage cuts short is dropped."""
        rest = _NOTHING
        with closing(read_ahead(self._read, self._starts(connection, start))) as chunks:
            for chunk in chunks:
                chunk = rest + chunk
                others = np.flatnonzero(chunk.events != chunk.events[-1:])
                end = others[-1] + 1 if others.size else 0
                yield chunk[:end]
                if chunk.error:
                    return connection.lose(chunk.error)
                if len(rest := chunk[end:]) > MAX_DISPATCH_VALUES:
                    cause = f"a dispatch has more values than the limit of {MAX_DISPATCH_VALUES:,}"
                    raise SourceError(connection.source, cause)
        yield rest

    def likely_start(self, connection: Connection, event: int) -> int:
        """The event's first row, if events are in the order in which rocprofv3 writes them."""

        def is_reached(rowid: int) -> bool:
            found = self._first(connection, "event_id", rowid)
            return found is None or found >= event

        with suppress(SourceError):
            start = bisect_left(range(LAST_ROWID), True, key=is_reached)
            return start if start > CHUNK_ROWS else 0
        return 0

    def _starts(self, connection: Connection, start: int) -> Iterator[int]:
        """Row IDs can have gaps of any size."""
        while start <= LAST_ROWID:
            # At damage, the chunk that starts there meets it too, and reports it.
            with suppress(SourceError):
                if (found := self._first(connection, "rowid", start)) is None:
                    return
                start = max(start, found)
            yield start
            start += CHUNK_ROWS

    def _first(self, connection: Connection, column: str, rowid: int) -> int | None:
        rest = f"NOT INDEXED WHERE rowid >= {rowid} AND {self.totals} ORDER BY rowid LIMIT 1"
        found = connection.query(f"SELECT CAST({column} AS INTEGER) FROM {self._table} {rest}")
        return found.item() if found.height else None

    def _read(self, start: int) -> Chunk:
        database = self._tables.database
        if database.size >= KERNEL_BYTES:
            from rocprof_pipeline.readers.formats.rocpd.pages import samples_from_pages

            last = min(start + CHUNK_ROWS - 1, LAST_ROWID)
            if columns := samples_from_pages(self._tables, start, last):
                return Chunk(*columns)
        with database.connect() as connection:
            return self._salvage(connection, start, CHUNK_ROWS)

    def _salvage(self, connection: Connection, start: int, rows: int) -> Chunk:
        try:
            return self._select(connection, start, rows)
        except SourceError as error:
            chunk = _NOTHING
            while rows := rows // 2:
                with suppress(SourceError):
                    chunk += self._select(connection, start, rows)
                    start += rows
            return replace(chunk, error=error)

    def _select(self, connection: Connection, start: int, rows: int) -> Chunk:
        # There are no casts here: they cost time, and would make 0 of a value that is text.
        table = connection.query(
            f"SELECT event_id, pmc_id, value FROM {self._table} NOT INDEXED"
            f" WHERE rowid BETWEEN {start} AND {start + rows - 1} AND {self.totals}",
            rows=rows,
        )
        types = table.dtypes
        if types[:2] != [pl.Int64] * 2 or types[2] not in (pl.Int64, pl.Float64):
            raise SourceError(connection.source, "a row of rocpd_pmc_event holds no number")
        events, handles, values = table
        return Chunk(
            events.fill_null(-1).to_numpy(),
            handles.fill_null(-1).to_numpy(),
            values.cast(pl.Float64).to_numpy(),
        )
