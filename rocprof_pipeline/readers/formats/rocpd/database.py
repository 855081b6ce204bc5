"""A SQLite file, read through ADBC without ever being written to or trusted."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from rocprof_pipeline.readers.files import SourceFile, scratch_folder
from rocprof_pipeline.readers.sdk.rows import mended
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

BATCH_ROWS = 1 << 16
LAST_ROWID = (1 << 63) - 1
_HEADER_BYTES = 100
_PAGE_SIZE, _PAGE_COUNT = slice(16, 18), slice(28, 32)
_TYPES = {"INTEGER": pl.Int64, "REAL": pl.Float64, "BLOB": pl.String}

# A column's SQL and its type, INTEGER, REAL or BLOB, by the name that it is to have.
SqlColumns = Mapping[str, tuple[str, str]]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def integers(**expressions: str) -> SqlColumns:
    return {name: (expression, "INTEGER") for name, expression in expressions.items()}


def reals(**expressions: str) -> SqlColumns:
    return {name: (expression, "REAL") for name, expression in expressions.items()}


def texts(**expressions: str) -> SqlColumns:
    """Text comes as bytes, since neither SQLite nor ADBC checks that it is UTF-8."""
    return {name: (expression, "BLOB") for name, expression in expressions.items()}


class Database:
    """The file itself or, where SQLite would have to mend it first, a private copy.

    `loss` says why records may be missing. `files` are those that hold its content.
    """

    def __init__(self, file: SourceFile) -> None:
        self.file, self.files, self.loss = file, [file], file.damage
        self.path = file.local()
        # The largest page size does not fit its two bytes, and is written as 1.
        self.page_size = int.from_bytes(file.head[_PAGE_SIZE])
        self.page_size = self.page_size if self.page_size > 1 else 1 << 16
        try:
            self._prepare()
        except OSError as error:
            raise SourceError(file.name, error.strerror or str(error)) from error

    def _prepare(self) -> None:
        size = self.size = self.path.stat().st_size
        stated = int.from_bytes(self.file.head[_PAGE_COUNT]) * self.page_size
        if log := self._beside("-wal"):
            self._apply(log)
        elif size < max(stated, _HEADER_BYTES):
            self.loss = f"the database is cut after {size:,} of {stated:,} bytes"
            self._keep_pages(size // self.page_size)
        elif self._beside("-journal"):
            # It is not rolled back, since a journal can name other files for SQLite to delete.
            self.loss = "the profiler was aborted while it wrote the database, and left a journal"

    def _beside(self, suffix: str) -> SourceFile | None:
        path = Path(self.file.path + suffix)
        there = self.file.filesystem is None and path.is_file() and path.stat().st_size
        return SourceFile.at(path) if there else None

    def _copy(self) -> None:
        folder = tempfile.mkdtemp(dir=scratch_folder())
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.path = Path(shutil.copyfile(self.path, Path(folder, "results.db")))

    def _apply(self, log: SourceFile) -> None:
        """An immutable database is read without its write-ahead log, so that is merged in."""
        self._copy()
        self.files.append(log)
        shutil.copyfile(log.path, f"{self.path}-wal")
        with self.connect("mode=rw") as connection:
            connection.query("PRAGMA wal_checkpoint(TRUNCATE)")

    def _keep_pages(self, pages: int) -> None:
        """SQLite reads nothing of a file that is shorter than its header says."""
        self._copy()
        with self.path.open("r+b") as copy:
            copy.seek(_PAGE_COUNT.start)
            copy.write(pages.to_bytes(4))
            copy.truncate(pages * self.page_size)

    @contextmanager
    def connect(self, mode: str = "mode=ro&immutable=1") -> Iterator["Connection"]:
        import adbc_driver_manager as adbc
        import adbc_driver_sqlite

        try:
            with (
                adbc_driver_sqlite.connect(f"{self.path.as_uri()}?{mode}") as database,
                adbc.AdbcConnection(database) as handle,
            ):
                connection = Connection(handle, self.file.name)
                connection.query("PRAGMA trusted_schema = OFF")
                if self.loss:  # Or one table that lay beyond the cut would cost all the others.
                    connection.query("PRAGMA writable_schema = ON")
                yield connection
        except adbc.Error as error:
            raise SourceError(self.file.name, "SQLite cannot open it") from error


@dataclass(frozen=True)
class Connection:
    """It gathers `diagnostics` about what it reads."""

    handle: Any
    source: str
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def query(self, sql: str, rows: int = 1024) -> pl.DataFrame:
        """ADBC takes each column's type from the first `rows` rows."""
        import adbc_driver_manager as adbc

        try:
            with adbc.AdbcStatement(self.handle) as statement:
                statement.set_options(**{"adbc.sqlite.query.batch_rows": str(rows + 1)})
                statement.set_sql_query(sql)
                return pl.DataFrame(statement.execute_query()[0])
        except (adbc.Error, pl.exceptions.PolarsError, UnicodeError) as error:
            detail = str(error).partition("\n")[0].rpartition(": ")[2]
            raise SourceError(self.source, f"SQLite cannot read it ({detail})") from error

    def frame(self, columns: SqlColumns, rest: str) -> pl.DataFrame:
        """At most `BATCH_ROWS` rows. With casts, ADBC guesses the type only of all nulls."""
        listed = (
            f"CAST({sql} AS {kind}) AS {quoted(name)}" for name, (sql, kind) in columns.items()
        )
        found = self.query(f"SELECT {', '.join(listed)} {rest}", rows=BATCH_ROWS)
        return pl.DataFrame([self._typed(raw, columns[raw.name][1]) for raw in found])

    def _typed(self, raw: pl.Series, kind: str) -> pl.Series:
        try:
            return raw if raw.dtype == _TYPES[kind] else raw.cast(_TYPES[kind])
        except pl.exceptions.PolarsError:
            distinct = raw.drop_nulls().unique()
            decoded, diagnostics = mended(distinct, self.source)
            self.diagnostics.extend(diagnostics)
            return raw.replace_strict(distinct, decoded, return_dtype=pl.String)

    def batches(
        self,
        columns: SqlColumns,
        table: str,
        joins: str = "",
        where: str = "1",
        rowids: tuple[int, int] = (0, LAST_ROWID),
    ) -> Iterator[pl.DataFrame]:
        """All rows of `table`, which the other arguments call `t`, up to any damage.

        There is at least one batch.
        """
        columns, limit = {**columns, **integers(rowid="t.rowid")}, BATCH_ROWS
        first, last = rowids
        while limit and first <= last:
            rest = f"FROM {table} t {joins} WHERE t.rowid BETWEEN {first} AND {last} AND ({where})"
            try:
                frame = self.frame(columns, f"{rest} ORDER BY t.rowid LIMIT {limit}")
            except SourceError as error:
                if not (limit := limit // 4):
                    self.lose(error)
                    yield pl.DataFrame(schema={name: _TYPES[c[1]] for name, c in columns.items()})
                continue
            yield frame
            # In a damaged table, row IDs can go backwards.
            if frame.height < limit or frame["rowid"][-1] < first:
                return
            first = frame["rowid"][-1] + 1

    def whole(self, columns: SqlColumns, table: str, **options: Any) -> pl.DataFrame:
        return pl.concat(self.batches(columns, table, **options))

    def lose(self, error: SourceError) -> None:
        message = f"{error.cause}; the rows before the damage are kept"
        self.diagnostics.append(Diagnostic("damaged_record", self.source, message))
