"""The sets of real tables in a database. Its views show one set at most, and are never run."""

from dataclasses import dataclass

from rocprof_pipeline.readers.formats.rocpd.database import (
    Connection,
    Database,
    SqlColumns,
    integers,
    quoted,
    texts,
)

_ANCHOR = "info_process"
# What cannot be done without. Any other column that is absent reads as null.
_NEEDED = {
    "info_process": "id pid",
    "info_agent": "id type",
    "info_kernel_symbol": "id kernel_name",
    "info_pmc": "id name",
    "string": "id string",
    "event": "id category_id",
    "kernel_dispatch": "agent_id kernel_id dispatch_id start end event_id",
    "pmc_event": "event_id pmc_id value",
    "region": "start end name_id event_id",
}


@dataclass(frozen=True)
class SqlTable:
    """A generated column is None, since reading it would run the file's own SQL."""

    root_page: int
    columns: list[str | None]


@dataclass(frozen=True, eq=False)
class TableSet:
    """One set of tables, which share a `suffix`. `stored` goes by names such as "region"."""

    database: Database
    suffix: str
    stored: dict[str, SqlTable]

    def __getitem__(self, table: str) -> str:
        """The table's name as SQL."""
        return quoted(f"rocpd_{table}{self.suffix}")

    def has(self, table: str, columns: str) -> bool:
        return table in self.stored and set(columns.split()) <= set(self.stored[table].columns)

    def integers(self, table: str, alias: str = "t", /, **columns: str) -> SqlColumns:
        return integers(**self._sql(table, alias, columns))

    def texts(self, table: str, alias: str = "t", /, **columns: str) -> SqlColumns:
        return texts(**self._sql(table, alias, columns))

    def _sql(self, table: str, alias: str, columns: dict[str, str]) -> dict[str, str]:
        return {
            name: f"{alias}.{quoted(column)}" if self.has(table, column) else "NULL"
            for name, column in columns.items()
        }

    def missing(self) -> list[str]:
        """The needed columns that this set lacks."""
        return [
            f"rocpd_{table}.{column}"
            for table, columns in _NEEDED.items()
            for column in columns.split()
            if not self.has(table, column)
        ]

    def version(self, connection: Connection) -> str:
        if not self.has("metadata", "tag value"):
            return "unknown"
        where = "t.tag = 'schema_version'"
        stated = connection.whole(texts(value="t.value"), self["metadata"], where=where)
        return next(iter(stated["value"].drop_nulls()), "unknown")[:40]


def table_sets(database: Database, connection: Connection) -> list[TableSet]:
    # A virtual table, like a view, would run what the file says. Neither has a root page.
    listed = connection.frame(
        {
            **texts(table="m.name", column="iif(c.hidden, NULL, c.name)"),
            **integers(root_page="m.rootpage"),
        },
        "FROM (SELECT name, rootpage FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
        " AND sql LIKE 'CREATE TABLE%' AND name GLOB 'rocpd_*' LIMIT -1) m,"
        " pragma_table_xinfo(m.name) c",
    )
    tables: dict[str, SqlTable] = {}
    for name, column, root_page in listed.iter_rows():
        tables.setdefault(name.removeprefix("rocpd_"), SqlTable(root_page, [])).columns.append(
            column
        )
    suffixes = [name.removeprefix(_ANCHOR) for name in tables if name.startswith(_ANCHOR)]
    return [
        TableSet(
            database,
            suffix,
            {n.removesuffix(suffix): tables[n] for n in tables if n.endswith(suffix)},
        )
        for suffix in suffixes
    ]
