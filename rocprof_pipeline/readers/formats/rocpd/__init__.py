"""rocpd, the SQLite database that rocprofv3 writes by default from ROCm 7 on."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import msgspec
import polars as pl

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.rocpd.counters import Counters
from rocprof_pipeline.readers.formats.rocpd.database import Connection, Database, texts
from rocprof_pipeline.readers.formats.rocpd.environment import launch_of
from rocprof_pipeline.readers.formats.rocpd.schema import Tables, table_sets
from rocprof_pipeline.readers.formats.rocpd.traces import Traces
from rocprof_pipeline.readers.records import Format, Item, Process, Section
from rocprof_pipeline.readers.sdk.rows import agents, prefix_of
from rocprof_pipeline.readers.sdk.samples import sample_section
from rocprof_pipeline.tables.diagnostics import Diagnostic, tallied
from rocprof_pipeline.tables.errors import SourceError

_NAME = "rocpd"
_MAGIC = b"SQLite format 3\0"
_OUR_TABLES = re.compile(rb"rocpd_info_|rocpd_metadata_[0-9a-f]{8}_")
_KNOWN_SCHEMA = re.compile(r"3(\.0(\.\d+)?)?")
_COMPANIONS = (".db-journal", ".db-wal", ".db-shm")
_STATED = ("pid", "host", "command", "start_ns", "end_ns")
_NOT_READ = {
    "PC samples": ("gpu_pc_sample", "id"),
    "streamed (SPM) counter readings": ("pmc_event", "sample_id"),
}
Part = Callable[[Connection], Iterator[Item]]


def recognise(file: SourceFile) -> bool:
    if not file.head.startswith(_MAGIC):
        return file.basename.endswith(_COMPANIONS)
    if _OUR_TABLES.search(file.head):
        return True
    try:
        database = Database(file)
        with database.connect() as connection:
            return bool(database.loss or table_sets(database, connection))
    except SourceError:
        return True  # No other format could say more of it than that it is damaged.


def processes(files: list[SourceFile]) -> Iterator[Process | Diagnostic]:
    paths = {file.path for file in files}
    for file in files:
        if file.head.startswith(_MAGIC):
            yield from _processes_of(file)
        elif file.path.rpartition("-")[0] not in paths or file.filesystem is not None:
            yield Diagnostic("file_not_read", file.name, "it is SQLite's working file")


def _processes_of(file: SourceFile) -> Iterator[Process | Diagnostic]:
    loss = None
    try:
        database = Database(file)
        loss = database.loss
        with database.connect() as connection:
            sets = table_sets(database, connection)
            if not sets:
                raise SourceError(file.name, "the database has no rocpd_info_process table")
            for tables in sets:
                try:
                    yield from _processes_in(tables, connection)
                except SourceError as error:
                    yield _unreadable(file, loss, error)
    except SourceError as error:
        yield _unreadable(file, loss, error)


def _unreadable(file: SourceFile, loss: str | None, error: SourceError) -> Diagnostic:
    return Diagnostic("unreadable_file", file.name, "; ".join(filter(None, (loss, error.cause))))


def _processes_in(tables: Tables, connection: Connection) -> Iterator[Process]:
    database = tables.database
    connection.doubts.clear()
    _check_schema(tables, connection)
    if database.loss:
        connection.doubts.append(Diagnostic("cut_file", connection.source, database.loss))
    listed = _listed_processes(tables, connection)
    if listed.is_empty():
        cause = "the database has its tables, but no process and no record"
        damage = (doubt.message for doubt in connection.doubts if doubt.code == "damaged_record")
        raise SourceError(connection.source, next(damage, cause).partition(";")[0])
    for row in listed.iter_rows(named=True):
        traces = Traces(tables, row["id"] if listed.height > 1 else None)
        described = _agents(traces, connection)
        counters = Counters(traces, described, connection)
        unread = list(_not_read(tables, connection))
        stated: dict[str, Any] = {name: row[name] or None for name in _STATED}
        yield Process(
            files=database.files,
            format=_NAME,
            prefix=prefix_of(database.file),
            sections=_sections(traces, counters),
            agents=described,
            diagnostics=tallied([*connection.doubts, *unread]),
            counted=counters.counted,
            guid=tables.suffix.lstrip("_").replace("_", "-").lower() or None,
            **stated,
            **asdict(launch_of(row["environment"])),
        )


def _check_schema(tables: Tables, connection: Connection) -> None:
    version = tables.version(connection)
    if missing := tables.missing():
        cause = f"rocpd schema {version} is not read: it lacks {', '.join(missing[:3])}"
        raise SourceError(connection.source, cause)
    if not _KNOWN_SCHEMA.fullmatch(version):
        message = f"its schema is {version}"
        connection.doubts.append(Diagnostic("later_schema", connection.source, message))


def _not_read(tables: Tables, connection: Connection) -> Iterator[Diagnostic]:
    """Streamed readings are written after the dispatches' totals, so the last row shows them."""
    for kind, (table, column) in _NOT_READ.items():
        if tables.has(table, column):
            last = f"SELECT {column} IS NOT NULL FROM {tables[table]} ORDER BY rowid DESC LIMIT 1"
            with suppress(SourceError):  # Damage is reported where it costs something.
                if connection.query(last).to_series().sum():
                    message = f"its {kind} are not read"
                    yield Diagnostic("records_not_read", connection.source, message)


def _listed_processes(tables: Tables, connection: Connection) -> pl.DataFrame:
    table = "info_process"
    on_node = tables.has(table, "nid") and tables.has("info_node", "id hostname")
    columns = {
        **tables.integers(table, id="id", pid="pid", start_ns="init", end_ns="fini"),
        **tables.texts(table, command="command", environment="environment"),
        **texts(host="n.hostname" if on_node else "NULL"),
    }
    joins = f"LEFT JOIN {tables['info_node']} n ON n.id = t.nid" if on_node else ""
    return connection.whole(columns, tables[table], joins=joins)


def _agents(traces: Traces, connection: Connection) -> pl.DataFrame:
    tables, table = traces.tables, "info_agent"
    places = {"node_id": "id", "logical_node_id": "logical_index", "gpu_index": "type_index"}
    names = {name: name for name in ("type", "name", "product_name", "extdata")}
    columns = {**tables.integers(table, **places), **tables.texts(table, **names)}
    listed = connection.whole(columns, tables[table], where=traces.own())
    rows = listed.drop_nulls("node_id").drop("rowid").iter_rows(named=True)
    return agents((row["node_id"], _described(**row)) for row in rows)


def _described(extdata: str | None, **columns: Any) -> dict[str, Any]:
    with suppress(msgspec.DecodeError, RecursionError):
        return columns | msgspec.json.decode(extdata or "{}", type=dict)
    return columns


def _sections(traces: Traces, counters: Counters) -> list[Section]:
    def section(part: Part, *gives: str) -> Section:
        return Section(frozenset(gives), partial(_read, traces.tables.database, part))

    def some_samples(dispatch_ids: Sequence[int] | None) -> Iterator[Item]:
        return _read(traces.tables.database, partial(counters.samples, dispatch_ids=dispatch_ids))

    sections = [
        section(traces.kernels, "kernels"),
        section(traces.dispatches, "dispatches"),
        section(counters.definitions, "definitions"),
        section(traces.calls, "api_calls", "ranges"),
        section(traces.copies, "memory_copies"),
    ]
    if counters.replayed:
        sections.append(section(counters.samples, "samples", "dispatches"))
    elif counters.counted:
        sections.append(sample_section(some_samples))
    return sections


def _read(database: Database, part: Part) -> Iterator[Item]:
    with database.connect() as connection:
        yield from part(connection)
        yield from tallied(connection.doubts)


FORMAT = Format(_NAME, recognise, processes, richness=40)
