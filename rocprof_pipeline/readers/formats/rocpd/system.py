"""Allocations, driver events and device readings of one process."""

from collections.abc import Iterator

import polars as pl

from rocprof_pipeline.readers.formats.rocpd.database import Connection, integers, reals, texts
from rocprof_pipeline.readers.formats.rocpd.traces import INTERVAL, Traces
from rocprof_pipeline.readers.records import STATED, Rows
from rocprof_pipeline.readers.sdk import rows
from rocprof_pipeline.tables.frames import conform

# What amd-smi gives in place of a reading that the GPU lacks, by the width of its field.
_NO_SENSOR = (0xFFFF, 0xFFFF_FFFF)
# Early releases of rocprofiler-systems write bytes and call them MB. No GPU has this many MB.
_MOST_MEGABYTES = 1 << 21


def allocations(traces: Traces, connection: Connection) -> Iterator[Rows]:
    tables, table = traces.tables, "memory_allocate"
    if tables.has(table, "type event_id"):
        numbers = {"agent_id": "agent_id", "bytes": "size", "address": "address", **INTERVAL}
        columns = {
            **tables.integers(table, **numbers),
            **tables.texts(table, operation="type", kind="level"),
            **traces.thread(connection, table),
            **traces.correlation(),
        }
        batches = connection.batches(columns, tables[table], traces.event(), traces.own())
        yield from map(rows.allocation_rows, batches)


def driver_events(traces: Traces, agents: pl.DataFrame, connection: Connection) -> Iterator[Rows]:
    """One that lasts is a region, and an instant a sample. Its row of `pmc_event` has its size."""
    tables = traces.tables
    if not (wanted := _of_kinds(traces, connection, rows.DRIVER_KINDS)):
        return
    named = {
        **integers(event_id="t.event_id"),
        **texts(domain="c.string", function="n.string"),
        **tables.texts("event", "e", details="extdata"),
    }
    joins = traces.event() + traces.string("c", "e.category_id")
    events = connection.whole(
        {**named, **tables.integers("region", **INTERVAL)},
        tables["region"],
        joins=joins + traces.string("n", "t.name_id"),
        where=f"{traces.own()} AND {wanted}",
    )
    if tables.has("sample", "track_id timestamp event_id") and tables.has("track", "id name_id"):
        joins += f" LEFT JOIN {tables['track']} k ON k.id = t.track_id"
        instants = connection.whole(
            {**named, **integers(start_ns="t.timestamp", end_ns="t.timestamp")},
            tables["sample"],
            joins=joins + traces.string("n", "k.name_id"),
            where=f"{traces.own('k')} AND {wanted}",
        )
        events = pl.concat([events, instants])
    columns = integers(event_id="t.event_id", value="t.value")
    values = connection.whole(columns, tables["pmc_event"], joins=traces.event(), where=wanted)
    values = values.unique("event_id", keep="first").select("event_id", "value")
    nodes = dict(agents.select("node_id", "agent_id").drop_nulls().rows())

    def detail(names: str) -> pl.Expr:
        # Releases nest these members in three ways, and one writes the numbers as text.
        pattern = rf'"(?:{names})"\s*(?::|,\s*"value"\s*:)\s*"?(\d+)'
        return pl.col("details").str.extract(pattern).str.to_integer(strict=False)

    def agent(names: str) -> pl.Expr:
        return detail(names).replace_strict(nodes, default=None, return_dtype=pl.Int64)

    def value_if(kinds: str) -> pl.Expr:
        return pl.when(pl.col("domain").str.contains(kinds)).then("value")

    yield rows.driver_rows(
        events.join(values, "event_id", "left", maintain_order="left").with_columns(
            agent_id=agent("agent_id|dst_agent_id"),
            source_agent_id=agent("src_agent_id"),
            bytes=value_if("MIGRATE|UNMAP"),
            address=detail("start_address|address").fill_null(value_if("FAULT")),
        )
    )


def device_readings(traces: Traces, connection: Connection) -> Iterator[Rows]:
    """An event is one poll of a GPU. Each of its values has a sample, all with the same time."""
    tables = traces.tables
    wanted = _of_kinds(traces, connection, rows.DEVICE_KINDS)
    if not wanted or not tables.has("sample", "timestamp event_id"):
        return
    columns = integers(event_id="t.event_id", time_ns="t.timestamp")
    samples = connection.whole(columns, tables["sample"], joins=traces.event(), where=wanted)
    times = samples.group_by("event_id").agg(pl.min("time_ns"))
    columns = {
        **integers(event_id="t.event_id"),
        **reals(value="t.value"),
        **tables.integers("info_pmc", "i", agent_id="agent_id"),
        **tables.texts("info_pmc", "i", name="name", unit="units"),
    }
    joins = f"{traces.event()} LEFT JOIN {tables['info_pmc']} i ON i.id = t.pmc_id"
    where = f"{traces.own('i')} AND {wanted}"
    name, value = pl.col("name").str.strip_prefix("device_"), pl.col("value")
    is_size = name.str.contains("memory|data|bandwidth")
    in_bytes = (name == "memory_usage") & (pl.col("unit") == "MB") & (value > _MOST_MEGABYTES)
    for batch in connection.batches(columns, tables["pmc_event"], joins, where):
        readings = batch.join(times, "event_id", "left", maintain_order="left").with_columns(
            name.replace("temp", "temperature"),
            pl.col("unit").replace("", None),
            value=pl.when(in_bytes)
            .then(value / 1e6)
            .when(is_size | ~value.is_in([float(n) for n in _NO_SENSOR]))
            .then(value),
        )
        yield Rows("device_readings", conform(readings, STATED["device_readings"]))


def _of_kinds(traces: Traces, connection: Connection, kinds: str) -> str | None:
    """SQL that chooses the events `e` of those kinds; None if there is none."""
    found = traces.categories(connection).filter(pl.col("kind").str.contains(kinds))["id"]
    return f"e.category_id IN ({', '.join(map(str, found))})" if found.len() else None
