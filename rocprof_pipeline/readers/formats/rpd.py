"""The SQLite database of rocmProfileData, in schemas 2 and 3. Its views differ by release."""

import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.rocpd.database import Connection, Database, integers, texts
from rocprof_pipeline.readers.frameworks import graphs, work
from rocprof_pipeline.readers.frameworks.messages import operators_in
from rocprof_pipeline.readers.frameworks.work import GRID, WORKGROUP, stated
from rocprof_pipeline.readers.records import Format, Item, Process, Section
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError, Unavailable
from rocprof_pipeline.tables.frames import mapped

NAME = "rpd"
_OWN_TABLES = re.compile(rb"\ASQLite format 3\0.*rocpd_(?:op|kernelapi|api_ops)\b", re.DOTALL)
_SCHEMAS = ("2", "3")
_MARKER = "UserMarker"
_OWN_CALLS = r"Table::writeRows$|^hcc_activity_callback$|^rpdflush$|^RocprofDataSource::"
_ROCTRACER_CALL = "hcc_activity_callback"
# An ID is its session times 2^32, plus a count.
_SESSION_SHIFT = 32
_KERNELS, _FILLS = ("KernelExecution", "Task", "ConcurrentKernel"), ("FillBuffer", "Memset")
_DIRECTIONS = dict(
    enumerate(("HOST_TO_HOST", "HOST_TO_DEVICE", "DEVICE_TO_HOST", "DEVICE_TO_DEVICE"))
)
_DIRECTION = re.compile(r"(HOST|DEVICE)_?TO_?(HOST|DEVICE)")
_TIMES = {"start_ns": "t.start", "end_ns": 't."end"'}


def recognise(file: SourceFile) -> bool:
    is_named = file.basename.endswith(".rpd") and file.head.startswith(b"SQLite format 3\0")
    return is_named or _OWN_TABLES.match(file.head) is not None


def processes(files: list[SourceFile]) -> Iterator[Process | Diagnostic]:
    for file in files:
        try:
            yield from _processes(Database(file))
        except Unavailable:
            raise
        except SourceError as error:
            yield Diagnostic("unreadable_file", file.name, error.cause)


def _processes(database: Database) -> list[Process]:
    """A session is one process's tracer. GPU work that no call links to is known by that alone."""
    file = database.file
    with database.connect() as connection:
        tags = connection.whole(texts(tag="tag", value="value"), "rocpd_metadata")
        schema = dict(tags["tag", "value"].rows()).get("schema_version", _SCHEMAS[0])
        if schema not in _SCHEMAS:
            known = " and ".join(_SCHEMAS)
            raise SourceError(file.name, f"it is an .rpd of schema {schema:.20}; {known} are read")
        columns = integers(pid="pid", session=f"id >> {_SESSION_SHIFT}", **_TIMES)
        span = pl.col("start_ns").min(), pl.col("end_ns").max()
        batches = connection.batches(columns, "rocpd_api")
        seen = pl.concat(its.group_by("pid", "session").agg(span) for its in batches)
        diagnostics = list(connection.diagnostics)
    if database.loss:
        diagnostics.append(Diagnostic("cut_file", file.name, database.loss))
    seen = seen.drop_nulls("pid").sort("pid", "session")
    lives = seen.group_by("pid", maintain_order=True).agg(span).rows() or [(None, None, None)]
    owners = dict(seen["session", "pid"].reverse().rows())
    return [
        Process(
            database.files,
            NAME,
            file.basename.removesuffix(".rpd"),
            [Section(work.TABLES, partial(_items, database, schema, pid, owners, lives[0][0]))],
            diagnostics=diagnostics if pid == lives[0][0] else [],
            pid=pid,
            tool_version=f"schema {schema}",
            start_ns=start,
            end_ns=end,
            run=file.path,
            numbers_gpus=True,
            named_by_file=True,
        )
        for pid, start, end in lives
    ]


def _items(
    database: Database, schema: str, pid: int | None, owners: dict[int, int], first: int | None
) -> Iterator[Item]:
    source = database.file.name
    with database.connect() as connection:
        launches, ranges, is_roctracer = [], [], False
        for calls in _calls(connection, schema, pid):
            is_marker = calls["function"].eq_missing(_MARKER)
            is_roctracer |= _ROCTRACER_CALL in calls["function"]
            markers = calls.filter(is_marker).rename({"message": "name"})
            operators = operators_in(markers)
            yield stated("operators", operators.with_columns(pl.coalesce("operator", "name")))
            ranges.append(operators.filter(~pl.col("name").str.contains("::|, op_id = ")))
            calls = calls.filter(~is_marker, ~pl.col("function").str.contains(_OWN_CALLS))
            domain = pl.when(pl.col("function").str.starts_with("hip")).then(
                pl.lit("HIP_RUNTIME_API")
            )
            yield stated("api_calls", calls.with_columns(domain=domain.otherwise(pl.lit("OTHER"))))
            launches.append(calls.drop("message"))
        ops = _ops(connection, pid, owners, first)
        is_empty = ops.is_empty() and connection.query("SELECT 1 FROM rocpd_op LIMIT 1").is_empty()
        yield from connection.diagnostics
    called, marked = pl.concat(launches), pl.concat(ranges)
    names = mapped(called["kernel_name"], work.plain_name, pl.String())
    called = called.with_columns(kernel_name=names)
    is_instant = pl.col("start_ns") == pl.col("end_ns")
    kind = pl.when(is_instant).then(pl.lit("mark")).otherwise(pl.lit("range"))
    yield stated("ranges", marked.with_columns(kind=kind))
    linked = called.drop("start_ns", "end_ns", "kernel_name", "rowid")
    ops = ops.join(linked, "correlation_id", "left", maintain_order="left")
    is_kernel, is_fill = (pl.col("type").is_in(types) for types in (_KERNELS, _FILLS))
    kernels = work.numbered(_with_grids(ops.filter(is_kernel), is_roctracer))
    names = mapped(kernels["description"], work.plain_name, pl.String())
    kernels = kernels.with_columns(kernel_name=names)
    yield from work.kernel_rows(kernels)
    yield stated("memory_fills", ops.filter(is_fill))
    is_copy = pl.col("type").str.contains("(?i)copy|memcpy")
    yield work.copy_rows(_described(ops.filter(is_copy), kernels["agent_id"].unique()))
    yield from graphs.replayed(
        source, kernels, called, marked, graphs.recorded_graphs(called, marked)
    )
    if is_empty and pid == first:
        message = "the database has no GPU work, and gives only what the host did"
        yield Diagnostic("no_gpu_work", source, message)


def _calls(connection: Connection, schema: str, pid: int | None) -> Iterator[pl.DataFrame]:
    """With what is stated of the kernel or the copy that each asks for."""
    arguments = "rocpd_string" if schema == "2" else "rocpd_ustring"
    sizes = {name: f"k.{name.replace('_', '')}" for name in (*GRID, *WORKGROUP)}
    columns = {
        **integers(correlation_id="t.id", thread_id="t.tid", **_TIMES, **sizes),
        **integers(lds_bytes="k.groupSegmentSize", scratch_bytes="k.privateSegmentSize"),
        **integers(bytes="NULLIF(c.size, '')", copy_kind="c.kind"),
        **texts(function="f.string", kernel_name="n.string"),
        **texts(message=f"CASE WHEN f.string = '{_MARKER}' THEN a.string END"),
    }
    joins = f"""LEFT JOIN rocpd_string f ON f.id = t.apiName_id
        LEFT JOIN {arguments} a ON a.id = t.args_id
        LEFT JOIN rocpd_kernelapi k ON k.api_ptr_id = t.id
        LEFT JOIN rocpd_string n ON n.id = k.kernelName_id
        LEFT JOIN rocpd_copyapi c ON c.api_ptr_id = t.id"""
    for calls in connection.batches(columns, "rocpd_api", joins, f"t.pid = {pid or 0}"):
        yield calls.with_columns(_shared(calls["kernel_name"]))


def _shared(names: pl.Series) -> pl.Series:
    """The same, with each long text held once."""
    return mapped(names, lambda name: name, pl.String()).alias(names.name)


def _ops(
    connection: Connection, pid: int | None, owners: dict[int, int], first: int | None
) -> pl.DataFrame:
    links = connection.whole(
        integers(op_id="t.op_id", correlation_id="a.id", pid="a.pid"),
        "rocpd_api_ops",
        joins="JOIN rocpd_api a ON a.id = t.api_id",
    )
    links = links.drop("rowid").unique("op_id", keep="first")
    columns = {
        **integers(op_id="t.id", agent_id="t.gpuId", queue_id="t.queueId", **_TIMES),
        **texts(description="d.string", type="o.string"),
    }
    joins = """LEFT JOIN rocpd_string d ON d.id = t.description_id
        LEFT JOIN rocpd_string o ON o.id = t.opType_id"""
    batches = connection.batches(columns, "rocpd_op", joins)
    ops = pl.concat(its.with_columns(_shared(its["description"])) for its in batches)
    session = pl.col("op_id") // (1 << _SESSION_SHIFT)
    owner = pl.coalesce("pid", session.replace_strict(owners, default=first, return_dtype=pl.Int64))
    return ops.join(links, "op_id", "left", maintain_order="left").filter(owner.eq_missing(pid))


def _with_grids(kernels: pl.DataFrame, is_roctracer: bool) -> pl.DataFrame:
    """The collector on rocprofiler-sdk stores work-items, and is told by its grids alone."""
    is_whole = pl.all_horizontal(
        pl.col(grid) % pl.col(size) == 0 for grid, size in zip(GRID, WORKGROUP, strict=True)
    )
    are_work_items = (
        not is_roctracer and kernels.select((is_whole | work.TAKES_WORK_ITEMS).all()).item()
    )
    sizes = [*GRID, *WORKGROUP, "lds_bytes", "scratch_bytes"]
    # A graph's launch can hold the sizes of only one of its kernels.
    own = pl.when(~pl.col("function").str.contains(graphs.REPLAYS)).then(pl.col(sizes))
    return work.in_work_items(kernels.with_columns(own), work.TAKES_WORK_ITEMS | are_work_items)


def _described(copies: pl.DataFrame, gpus: pl.Series) -> pl.DataFrame:
    """The collector on rocprofiler-sdk puts every copy on GPU 0."""

    def direction(text: str | None) -> str | None:
        ends = _DIRECTION.search((text or "").upper())
        return f"{ends[1]}_TO_{ends[2]}" if ends else None

    named = mapped(copies["type"] + copies["description"].fill_null(""), direction, pl.String())
    asked = pl.col("copy_kind").replace_strict(_DIRECTIONS, default=None, return_dtype=pl.String)
    gpu = pl.col("agent_id")
    if len(gpus) == 1:
        gpu = pl.when(pl.col("type").str.starts_with("Copy")).then(gpu).otherwise(gpus.item())
    return copies.with_columns(direction=pl.coalesce(pl.lit(named), asked), agent_id=gpu)


# It is asked before rocpd, whose tables have like names.
FORMAT = Format(NAME, recognise, processes, precedence=42)
