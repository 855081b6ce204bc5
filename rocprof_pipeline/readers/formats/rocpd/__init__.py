"""rocpd, the SQLite database of rocprofv3 from ROCm 7 on, and of rocprofiler-systems."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from itertools import filterfalse
from typing import Any

import polars as pl

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.rocpd import sampled, system
from rocprof_pipeline.readers.formats.rocpd.counters import Counters
from rocprof_pipeline.readers.formats.rocpd.database import Connection, Database, texts
from rocprof_pipeline.readers.formats.rocpd.environment import launch_of, members, renames_kernels
from rocprof_pipeline.readers.formats.rocpd.schema import TableSet, table_sets
from rocprof_pipeline.readers.formats.rocpd.traces import Traces
from rocprof_pipeline.readers.records import Format, Item, Process, Section
from rocprof_pipeline.readers.sdk.rows import agents, identified, not_read, prefix_of
from rocprof_pipeline.readers.sdk.samples import sample_section
from rocprof_pipeline.tables.diagnostics import Diagnostic, tallied
from rocprof_pipeline.tables.errors import SourceError

_NAME = "rocpd"
_MAGIC = b"SQLite format 3\0"
_OUR_TABLES = re.compile(rb"rocpd_info_|rocpd_metadata_[0-9a-f]{8}_")
_KNOWN_SCHEMA = re.compile(r"3(\.[01](\.\d+)?)?")
_COMPANIONS = (".db-journal", ".db-wal", ".db-shm")
_STATED = ("pid", "host", "command", "start_ns", "end_ns")
# Any other table that has rows holds records that are not read.
_KNOWN_TABLES = re.compile(
    "info_.*|metadata|string|track|event|arg|pmc_event|region|sample|kernel_dispatch"
    "|memory_copy|memory_allocate|gpu_pc_sample|blob_event|disassembly_data"
)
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


def _processes_in(tables: TableSet, connection: Connection) -> Iterator[Process]:
    database = tables.database
    connection.diagnostics.clear()
    _check_schema(tables, connection)
    if database.loss:
        connection.diagnostics.append(Diagnostic("cut_file", connection.source, database.loss))
    listed = _listed_processes(tables, connection)
    if listed.is_empty():
        cause = "the database has its tables, but no process and no record"
        damage = (
            diagnostic.message
            for diagnostic in connection.diagnostics
            if diagnostic.code == "damaged_record"
        )
        raise SourceError(connection.source, next(damage, cause).partition(";")[0])
    for row in listed.iter_rows(named=True):
        asked = renames_kernels(row["options"], row["environment"])
        renames = asked and tables.has("kernel_dispatch", "region_name_id")
        traces = Traces(tables, row["id"] if listed.height > 1 else None, renames)
        described, handles = _agents(traces, connection)
        counters = Counters(traces, described, connection)
        stated: dict[str, Any] = {name: row[name] or None for name in _STATED}
        if not stated["start_ns"]:  # rocprofiler-systems states none.
            with suppress(SourceError):
                stated["start_ns"], stated["end_ns"] = traces.life(connection)
        yield Process(
            files=database.files,
            format=_NAME,
            prefix=prefix_of(database.file),
            sections=[
                *_sections(traces, counters, described),
                *sampled.sample_sections(traces, connection),
            ],
            handles=handles,
            sampled=sampled.detail(traces, connection),
            agents=described,
            diagnostics=tallied(connection.diagnostics),
            counted=counters.counted,
            guid=tables.suffix.lstrip("_").replace("_", "-").lower() or None,
            **stated,
            **asdict(launch_of(row["environment"])),
        )


def _check_schema(tables: TableSet, connection: Connection) -> None:
    version = tables.version(connection)
    if missing := tables.missing():
        cause = f"rocpd schema {version} is not read: it lacks {', '.join(missing[:3])}"
        raise SourceError(connection.source, cause)
    if not _KNOWN_SCHEMA.fullmatch(version):
        message = f"its schema is {version}"
        connection.diagnostics.append(Diagnostic("later_schema", connection.source, message))


def _not_read(traces: Traces, connection: Connection) -> Iterator[Diagnostic]:
    tables, sought = traces.tables, {}
    for table in filterfalse(_KNOWN_TABLES.fullmatch, tables.stored):
        sought[f"FROM {tables[table]} LIMIT 1"] = "'" + table.replace("'", "''") + "'"
    kinds: list[str] = []
    with suppress(SourceError):  # Damage is reported where it costs something.
        kinds.extend(traces.categories(connection)["kind"])
    for rest, kind in sought.items():
        with suppress(SourceError):
            kinds.extend(connection.frame(texts(kind=kind), rest)["kind"])
    return not_read(connection.source, kinds)


def _listed_processes(tables: TableSet, connection: Connection) -> pl.DataFrame:
    table = "info_process"
    on_node = tables.has(table, "nid") and tables.has("info_node", "id hostname")
    columns = {
        **tables.integers(table, id="id", pid="pid", start_ns="init", end_ns="fini"),
        **tables.texts(table, command="command", environment="environment", options="extdata"),
        **texts(host="n.hostname" if on_node else "NULL"),
    }
    joins = f"LEFT JOIN {tables['info_node']} n ON n.id = t.nid" if on_node else ""
    return connection.whole(columns, tables[table], joins=joins)


def _agents(traces: Traces, connection: Connection) -> tuple[pl.DataFrame, dict[int, int | None]]:
    """With the ID that the database gives each of the SDK's handles."""
    tables, table = traces.tables, "info_agent"
    places = {
        "agent_id": "id",
        "node_id": "absolute_index" if tables.has(table, "absolute_index") else "id",
        "logical_node_id": "logical_index",
        "gpu_index": "type_index",
        "device_id": "uuid",
    }
    names = {name: name for name in ("type", "name", "product_name", "extdata")}
    columns = {**tables.integers(table, **places), **tables.texts(table, **names)}
    where = f"{traces.own()} AND t.type IS NOT 'NIC'"
    listed = connection.whole(columns, tables[table], where=where)
    rows = listed.drop_nulls("agent_id").drop("rowid").iter_rows(named=True)
    stated = [(row.pop("agent_id"), members(row.pop("extdata")), row) for row in rows]
    handles = {handle: agent_id for agent_id, more, _ in stated for handle, _ in identified([more])}
    return agents((agent_id, row | more) for agent_id, more, row in stated), handles


def _sections(traces: Traces, counters: Counters, described: pl.DataFrame) -> list[Section]:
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
        section(partial(system.allocations, traces), "allocations"),
        section(partial(system.driver_events, traces, described), "driver_events"),
        section(partial(system.device_readings, traces), "device_readings"),
        section(partial(sampled.streamed, traces), "streamed_samples"),
        section(partial(_not_read, traces)),
    ]
    if counters.replayed:
        sections.append(section(counters.samples, "samples", "dispatches"))
    elif counters.counted:
        sections.append(sample_section(some_samples))
    return sections


def _read(database: Database, part: Part) -> Iterator[Item]:
    with database.connect() as connection:
        yield from part(connection)
        yield from tallied(connection.diagnostics)


FORMAT = Format(_NAME, recognise, processes, precedence=40)
