"""The PC samples and the streamed counters of one process."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import polars as pl

from rocprof_pipeline.readers.formats.rocpd.database import Connection, integers, texts
from rocprof_pipeline.readers.formats.rocpd.environment import members
from rocprof_pipeline.readers.formats.rocpd.traces import Traces
from rocprof_pipeline.readers.records import Item, Sampled, Section
from rocprof_pipeline.readers.sdk import pc_samples
from rocprof_pipeline.readers.sdk.rows import whole_number
from rocprof_pipeline.readers.sdk.streamed import streamed_rows
from rocprof_pipeline.tables.declarations import DIMENSIONS
from rocprof_pipeline.tables.diagnostics import tallied
from rocprof_pipeline.tables.errors import SourceError

_SAMPLES = "gpu_pc_sample"
_PLACE = {"code_object": "code_object_id", "address": "code_object_offset"}
_COUNTED = {**_PLACE, "dispatch_id": "dispatch_id", "issued": "wave_issued"}
_WHOLE = {
    **_COUNTED,
    **{name: name for name in ("event_id", "correlation_id", "wave_count")},
    "time_ns": "timestamp",
}
# The fields of a sample's packed struct.
_PACKED = {
    **{name: f"hw_id_{field}" for name, field in pc_samples.HARDWARE.items()},
    **{name: name for name in ("wave_in_group", *(f"workgroup_id_{axis}" for axis in "xyz"))},
}


def _has_rows(traces: Traces, connection: Connection, table: str) -> bool:
    tables = traces.tables
    if table in tables.stored:
        own = traces.own() if tables.has(table, "pid") else "1"
        with suppress(SourceError):  # Damage is reported where it costs something.
            return bool(
                connection.query(f"SELECT 1 FROM {tables[table]} t WHERE {own} LIMIT 1").height
            )
    return table in tables.stored


def detail(traces: Traces, connection: Connection) -> Sampled:
    if not _has_rows(traces, connection, _SAMPLES):
        return Sampled.NONE
    # Text may have been filled in for only some addresses, so a CSV's is as good.
    return Sampled.TEXT if _has_rows(traces, connection, "disassembly_data") else Sampled.ADDRESS


def sample_sections(traces: Traces, connection: Connection) -> list[Section]:
    if not _has_rows(traces, connection, _SAMPLES):
        return []
    unlisted = not _has_rows(traces, connection, "kernel_dispatch")
    return pc_samples.sections(
        partial(_samples, traces), connection.source, with_dispatches=unlisted
    )


def _samples(traces: Traces, whole: bool) -> pc_samples.Batches:
    tables = traces.tables
    named = {"instruction_type": "inst_type", "exec_mask": "exec_mask"} if whole else {}
    columns = {
        **tables.integers(_SAMPLES, **(_WHOLE if whole else _COUNTED)),
        **tables.texts(_SAMPLES, stall_reason="stall_reason", **named),
    }
    with tables.database.connect() as connection:
        code, functions = _disassembly(traces, connection), _functions(traces, connection)
        batches = connection.batches(columns, tables[_SAMPLES], where=traces.own())
        for batch in _with_packed(batches, _packed(traces, connection)) if whole else batches:
            frame = batch.join(code, list(_PLACE), "left", maintain_order="left")
            yield pc_samples.with_functions(frame, functions)
        yield from tallied(connection.diagnostics)


def _disassembly(traces: Traces, connection: Connection) -> pl.DataFrame:
    tables, table = traces.tables, "disassembly_data"
    text = {"instruction": "instruction", "source": "comment"}
    if table not in tables.stored:
        return pl.DataFrame(schema=dict.fromkeys(_PLACE, pl.Int64) | dict.fromkeys(text, pl.String))
    columns = {**tables.integers(table, **_PLACE), **tables.texts(table, **text)}
    where = traces.own() if tables.has(table, "pid") else "1"
    return connection.whole(columns, tables[table], where=where).drop("rowid").unique(list(_PLACE))


def _functions(traces: Traces, connection: Connection) -> pl.DataFrame:
    tables, table, rows = traces.tables, "info_kernel_symbol", []
    if tables.has(table, "code_object_id") and tables.has("info_code_object", "id load_base"):
        columns = {
            **integers(number="t.code_object_id", base="c.load_base", kernel_id="t.id"),
            **tables.texts(table, name="display_name", more="extdata"),
        }
        joins = f"JOIN {tables['info_code_object']} c ON c.id = t.code_object_id"
        listed = connection.whole(columns, tables[table], joins=joins, where=traces.own())
        for number, base, kernel_id, name, more, _ in listed.iter_rows():
            match members(more):
                case {"kernel_address": {"handle": at}} if base and (start := whole_number(at)):
                    rows.append((number, start - base, name, kernel_id))
    return pl.DataFrame(rows, pc_samples.FUNCTIONS, orient="row")


def _packed(traces: Traces, connection: Connection) -> Iterator[pl.DataFrame]:
    """The database describes the layout of its structs. Those that are read are all unsigned."""
    tables, table = traces.tables, "info_blob_field"
    if not (
        tables.has("blob_event", "event_id schema_id blob")
        and tables.has("info_blob_schema", "id byte_order")
        and tables.has(table, "schema_id name offset size")
    ):
        return
    described = {
        **tables.integers(table, schema="schema_id", offset="offset", size="size"),
        **texts(name="t.name", order="s.byte_order"),
    }
    joins = f"JOIN {tables['info_blob_schema']} s ON s.id = t.schema_id"
    fields = connection.whole(described, tables[table], joins=joins).drop("rowid")
    fields = fields.filter(pl.col("size").is_between(1, 8), pl.col("offset").is_between(0, 1 << 16))

    def field(name: str) -> Iterator[pl.Expr]:
        for schema, offset, size, _, order in fields.filter(name=name).iter_rows():
            places = range(offset, offset + size)
            little = (order or "little").startswith("l")
            digits = (pl.col("hex").str.slice(2 * at, 2) for at in places[:: -1 if little else 1])
            fits = pl.col("schema").eq(schema) & pl.col("hex").str.len_bytes().ge(2 * places.stop)
            yield pl.when(fits).then(pl.concat_str(digits).str.to_integer(base=16, strict=False))

    unpacked = {
        ours: pl.coalesce(*field(name), pl.lit(None, pl.Int64)) for ours, name in _PACKED.items()
    }
    columns = {**integers(event_id="t.event_id", schema="t.schema_id"), **texts(hex="hex(t.blob)")}
    for batch in connection.batches(columns, tables["blob_event"]):
        yield batch.select("event_id", **unpacked).drop_nulls("event_id")


def _with_packed(
    batches: Iterator[pl.DataFrame], packed: Iterator[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    """The two tables are written side by side, and no index joins them."""
    waiting = pl.DataFrame(schema=dict.fromkeys(["event_id", *_PACKED], pl.Int64))
    for batch in batches:
        last = batch["event_id"].max() or 0
        while not (waiting["event_id"] >= last).any() and (more := next(packed, None)) is not None:
            waiting = pl.concat([waiting, more])
        yield batch.join(waiting.unique("event_id"), "event_id", "left", maintain_order="left")
        waiting = waiting.join(batch, "event_id", "anti")


def streamed(traces: Traces, connection: Connection) -> Iterator[Item]:
    """A reading bears the event of its dispatch, and its place is on it or on its counter."""
    tables = traces.tables
    if not (tables.has("pmc_event", "sample_id") and tables.has("sample", "id timestamp")):
        return
    places = {
        name: f"coalesce({', '.join([*stated, 'NULL', 'NULL'])})"
        for name in DIMENSIONS
        for stated in [
            [
                f"{a}.{name}"
                for a, its in (("t", "pmc_event"), ("p", "info_pmc"))
                if tables.has(its, name)
            ]
        ]
    }
    columns = {
        **integers(event_id="t.event_id", timestamp="s.timestamp", **places),
        **texts(counter="p.name"),
        "value": ("t.value", "REAL"),
    }
    joins = f"LEFT JOIN {tables['sample']} s ON s.id = t.sample_id"
    joins += f" LEFT JOIN {tables['info_pmc']} p ON p.id = t.pmc_id"
    launches = None
    for batch in connection.batches(columns, tables["pmc_event"], joins, "t.sample_id IS NOT NULL"):
        if batch.height:
            if launches is None:
                executions = pl.concat(traces.executions(connection, described=False))
                launches = executions.select("event_id", "dispatch_id", "replay").unique("event_id")
            yield streamed_rows(batch.join(launches, "event_id", maintain_order="left"))
