"""Kernels, dispatches, calls, ranges and copies of one process."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import polars as pl

from rocprof_pipeline.readers.formats.rocpd.database import Connection, SqlColumns, integers, texts
from rocprof_pipeline.readers.formats.rocpd.schema import TableSet
from rocprof_pipeline.readers.records import NO_AGENT, Rows
from rocprof_pipeline.readers.sdk import rows
from rocprof_pipeline.tables.errors import SourceError

INTERVAL = {"start_ns": "start", "end_ns": "end"}
# How many rows after its echo a call is looked for. Only other threads write in between.
_ECHO_REACH = 256
_DISPATCH = {
    **{name: name for name in ("kernel_id", "queue_id", "stream_id")},
    **{f"{of}_{axis}": f"{of}_size_{axis}" for of in ("grid", "workgroup") for axis in "xyz"},
    **INTERVAL,
    **rows.SEGMENTS,
}
_COPY = {
    "bytes": "size",
    "stream_id": "stream_id",
    "source_agent_id": "src_agent_id",
    "destination_agent_id": "dst_agent_id",
    **INTERVAL,
}


@dataclass(frozen=True)
class Traces:
    """`process` is the ID of a row of `info_process`, or None where the tables hold only one.

    rocprofv3 notes the ROCTx range around every launch, and `renames` says whether the run asked
    to have its kernels named so.
    """

    tables: TableSet
    process: int | None
    renames: bool
    _categories: list[pl.DataFrame] = field(default_factory=list, compare=False)

    def own(self, alias: str = "t") -> str:
        return "1" if self.process is None else f"{alias}.pid = {self.process}"

    def kernels(self, connection: Connection) -> Iterator[Rows]:
        tables, table = self.tables, "info_kernel_symbol"
        columns = {
            **tables.integers(table, kernel_id="id", **rows.RESOURCES),
            **tables.texts(table, kernel_name="display_name", mangled_name="kernel_name"),
        }
        symbols = connection.whole(columns, tables[table], where=self.own())
        yield rows.kernel_rows(symbols)
        if self.renames:
            quiet = replace(connection, diagnostics=[])
            yield from rows.renamed_kernels(symbols, self.executions(quiet, described=True))

    def executions(self, connection: Connection, *, described: bool) -> Iterator[pl.DataFrame]:
        """The rows of `kernel_dispatch`: all of each, or just what ties samples to it."""
        columns = integers(
            dispatch_id="t.dispatch_id",
            event_id="t.event_id",
            agent_id=f"coalesce(t.agent_id, {NO_AGENT})",
        )
        table, joins = "kernel_dispatch", ""
        if described:
            columns = {**columns, **self.tables.integers(table, **_DISPATCH), **self.correlation()}
            columns, joins = {**columns, **self.thread(connection, table)}, self.event()
        if renamed := described and self.renames:
            columns = {**columns, **texts(new_name="n.string")}
            joins += self.string("n", "t.region_name_id")
        batches = connection.batches(columns, self.tables[table], joins, self.own())
        return rows.with_replays(map(rows.with_new_names, batches) if renamed else batches)

    def dispatches(self, connection: Connection) -> Iterator[Rows]:
        return map(rows.dispatch_rows, self.executions(connection, described=True))

    def copies(self, connection: Connection) -> Iterator[Rows]:
        tables, table = self.tables, "memory_copy"
        if tables.has(table, "name_id event_id"):
            columns = {
                **tables.integers(table, **_COPY),
                **texts(direction="n.string"),
                **self.thread(connection, table),
                **self.correlation(),
            }
            joins = self.event() + self.string("n", "t.name_id")
            for batch in connection.batches(columns, tables[table], joins, self.own()):
                yield rows.copy_rows(batch)

    def calls(self, connection: Connection) -> Iterator[Rows]:
        columns = {
            **self.tables.integers("region", event_id="event_id", **INTERVAL),
            **texts(function="n.string"),
            **self.thread(connection, "region"),
        }
        joins, where = self.string("n", "t.name_id"), f"{self.own()} AND NOT {self._is_echo()}"
        arguments = _Arguments(self.tables, connection)
        for batch in self._events(connection, "region", columns, joins, where):
            yield from rows.call_rows(arguments.added_to(rows.only_calls(batch)))
        for batch in self._marks(connection):
            yield from rows.call_rows(batch)

    def life(self, connection: Connection) -> tuple[int | None, int | None]:
        """What the first and the last records show of it."""
        columns = integers(start="nullif(t.start, 0)", end="t.end")
        ends = [
            connection.frame(columns, f"FROM {self.tables[table]} t WHERE {self.own()} {order}")
            for table in ("region", "kernel_dispatch")
            for order in ("ORDER BY t.rowid LIMIT 64", "ORDER BY t.rowid DESC LIMIT 64")
        ]
        return pl.concat(ends).drop_nulls().select(pl.min("start"), pl.max("end")).row(0)

    def categories(self, connection: Connection) -> pl.DataFrame:
        """Most records have an event, whose category is their kind. These are the kinds in use."""
        if not self._categories:  # Finding them takes a pass over all events.
            used = f"SELECT DISTINCT category_id FROM {self.tables['event']}"
            columns = {**integers(id="id"), **texts(kind="string")}
            rest = f"FROM {self.tables['string']} WHERE id IN ({used})"
            self._categories.append(connection.frame(columns, rest))
        return self._categories[0]

    def _is_echo(self) -> str:
        """Some releases of rocprofiler-systems file each API call as a ROCTx range too.

        That one begins within the call and ends after it, which no range of the program can.
        """
        same_thread = "AND o.tid = t.tid" if self.tables.has("region", "tid") else ""
        return (
            f"(c.string IS 'rocm_marker_api' AND EXISTS (SELECT 1 FROM {self.tables['region']} o"
            f" JOIN {self.tables['event']} oe ON oe.id = o.event_id"
            f" WHERE o.rowid BETWEEN t.rowid + 1 AND t.rowid + {_ECHO_REACH} {same_thread}"
            " AND o.name_id = t.name_id AND t.start BETWEEN o.start AND o.end AND t.end >= o.end"
            " AND oe.category_id <> e.category_id))"
        )

    def _marks(self, connection: Connection) -> Iterator[pl.DataFrame]:
        tables = self.tables
        if tables.has("sample", "track_id timestamp event_id") and tables.has("track", "id tid"):
            columns = {
                **integers(start_ns="t.timestamp", end_ns="t.timestamp"),
                **texts(function=f"'{rows.MARK}'"),
                **self.thread(connection, "track", "k"),
            }
            joins = f"LEFT JOIN {tables['track']} k ON k.id = t.track_id"
            where = f"{self.own('k')} AND c.string GLOB 'MARKER_CORE*'"
            yield from self._events(connection, "sample", columns, joins, where)

    def thread(self, connection: Connection, table: str, alias: str = "t") -> SqlColumns:
        """`tid` is a row of `info_thread`. rocprofv3 numbers those by their thread IDs."""
        if self.tables.has(table, "tid") and self.tables.has("info_thread", "id tid"):
            threads = self.tables["info_thread"]
            with suppress(SourceError):  # Then the row's number has to do.
                if connection.query(f"SELECT 1 FROM {threads} WHERE id <> tid LIMIT 1").height:
                    return integers(thread_id=f"(SELECT tid FROM {threads} WHERE id = {alias}.tid)")
        return self.tables.integers(table, alias, thread_id="tid")

    def _events(
        self, connection: Connection, table: str, columns: SqlColumns, joins: str, where: str
    ) -> Iterator[pl.DataFrame]:
        columns = {
            **columns,
            **texts(domain="c.string"),
            **self.tables.texts("event", "e", message="extdata"),
            **self.tables.integers("event", "e", parent_id="parent_stack_id"),
            **self.correlation(),
        }
        joins += self.event() + self.string("c", "e.category_id")
        message = pl.col("message").replace("{}", None).str.json_path_match("$.message")
        for batch in connection.batches(columns, self.tables[table], joins, where):
            yield batch.with_columns(message)

    def correlation(self) -> SqlColumns:
        # The event's own correlation_id is one constant throughout.
        return self.tables.integers("event", "e", correlation_id="stack_id")

    def event(self) -> str:
        return f" LEFT JOIN {self.tables['event']} e ON e.id = t.event_id"

    def string(self, alias: str, key: str) -> str:
        return f" LEFT JOIN {self.tables['string']} {alias} ON {alias}.id = {key}"


class _Arguments:
    """The `arg` table has no index, so one pass notes which stretch of it holds which events."""

    def __init__(self, tables: TableSet, connection: Connection) -> None:
        self._table, self._connection = tables["arg"], connection
        self._stretches: list[tuple[int, ...]] = []
        if tables.has("arg", "event_id position name value"):
            row, event = pl.col("rowid"), pl.col("event_id").fill_null(0)
            bounds = {"first": row.min(), "last": row.max(), "low": event.min(), "top": event.max()}
            batches = connection.batches(integers(event_id="t.event_id"), self._table)
            self._stretches = [batch.select(**bounds).row(0) for batch in batches if batch.height]

    def added_to(self, calls: pl.DataFrame) -> pl.DataFrame:
        events = calls["event_id"]
        columns = {
            **integers(event_id="t.event_id", position="t.position"),
            **texts(argument_names="t.name", arguments="t.value"),
        }
        wanted = f"t.event_id BETWEEN {events.min()!s} AND {events.max()!s}"
        found = [
            self._connection.whole(columns, self._table, where=wanted, rowids=(first, last))
            for first, last, low, top in self._stretches
            if events.is_between(low, top).any()
        ]
        if not found:
            return calls
        ordered = pl.concat(found).sort("event_id", "position", maintain_order=True)
        listed = ordered.group_by("event_id").agg("argument_names", "arguments")
        return calls.join(listed, on="event_id", how="left", maintain_order="left")
