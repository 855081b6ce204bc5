"""The kernels, copies and fills of one capture in one frame, with the user's filters on all."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.answers import TOTAL_NS, timed
from rocprof_pipeline.analysis.busy import with_work
from rocprof_pipeline.assembly.ranges import NO_RANGE
from rocprof_pipeline.query.attribution import OPERATOR_SCHEMA, WORK_TABLES, attributed
from rocprof_pipeline.query.lazy import Request, about, columns_of, lazy_frame
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.frames import frame_schema

_NO_COPIES = pl.DataFrame(schema={"peer_id": pl.Int64, "of_host": pl.Boolean})
_ALWAYS = ["agent_id", "start_ns", "end_ns", "duration_ns"]


def gpu_work(capture: Selection, columns: Sequence[str] = ()) -> pl.DataFrame:
    """Those of the timing pass that the filters keep, with any `columns` that dispatches have.

    `table` is the place of its own among WORK_TABLES, and `row` its place in that. A copy has the
    `agent_id` of its GPU, and a `peer_id` too if it is between two. A condition that only a kernel
    can meet leaves no copy or fill.
    """
    parts = _kernels(capture, columns), copies_and_fills(capture, columns)
    return pl.concat(parts, how="diagonal")


def _kernels(capture: Selection, columns: Sequence[str]) -> pl.DataFrame:
    scope, wanted = capture.scope, list(dict.fromkeys([*_ALWAYS, *columns]))
    kernels = capture.table("dispatches", *wanted)
    if scope.filters:
        keys = capture.unfiltered().table("dispatches").select("dispatch_key", row=pl.row_index())
        kernels = kernels.join(keys, "dispatch_key", maintain_order="left")
    else:
        kernels = kernels.with_row_index("row")
    kernels = with_work(timed(kernels)).select(*wanted, "row", "collective", "copy", table=0)
    return kernels.collect()


def copies_and_fills(capture: Selection, columns: Sequence[str] = ()) -> pl.DataFrame:
    """Their part of `gpu_work`."""
    scope, wanted, parts = capture.scope, list(dict.fromkeys([*_ALWAYS, *columns])), []
    for number, table in enumerate(WORK_TABLES[1:], 1):
        rows = _others(capture, table, [*wanted, *columns_of(scope.filters)])
        if len(about(scope.filters, rows.columns)) == len(scope.filters):
            kept = [name for name in (*wanted, "row", "peer_id", "of_host") if name in rows.columns]
            rows = rows.filter("timed", *scope.filters)
            kinds = {"collective": False, "copy": table == "memory_copies", "table": number}
            parts.append(rows.select(kept).with_columns(**kinds))
    return pl.concat([*parts, _NO_COPIES], how="diagonal")


def is_by_call(keys: Sequence[str]) -> bool:
    """Whether these groups are of operators, modules or steps, whatever kernels those launch."""
    of_kernels = {"kernel_name", "short_name", "kernel_key", "grid_size"}
    return bool(set(keys) & OPERATOR_SCHEMA.keys() - {"backward"}) and of_kernels.isdisjoint(keys)


def times_by_call(selection: Selection, keys: Sequence[str]) -> pl.LazyFrame:
    """`keys`, and the `duration_ns` of the kernels of each call of an operator, module or step.

    Another GPU or release may split a call into other kernels, so only whole calls compare. Calls
    are `alike` if they are of one operator and shape. A kernel outside any call stands alone.
    """
    level = "operator" if {"operator", "input_dims", "input_types"} & set(keys) else "module"
    level = "step" if "step" in keys and not {level, "module_path"} & set(keys) else level
    alike = ["operator", "input_dims"] if level == "operator" else [level]
    schema = {key: selection.schema[key] for key in keys}
    schema |= {"alike": pl.String(), "duration_ns": pl.Int64()}

    def produce(_: Request) -> Iterator[pl.DataFrame]:
        for part in selection.parts():
            work = _kernels(part, [*keys, *alike, "kernel_name", "backward"])
            where, rows = attributed(part.scope.capture, "dispatches"), work["row"].to_numpy()
            calls = getattr(where, f"{level}s")[rows]
            work = work.with_columns(
                call=np.where(calls == NO_RANGE, -1 - rows.astype(np.int64), calls),
                replay=where.replays[rows] * (level != "step"),
                alike=pl.when(pl.col(level).is_null())
                .then("kernel_name")
                .otherwise(pl.concat_str(alike, ignore_nulls=True)),
            )
            yield work.group_by(*keys, "call", "replay", maintain_order=True).agg(
                # A checkpoint calls a module twice, the second time wholly within autograd.
                pl.concat_str(pl.col("alike").first(), pl.col("backward").all()),
                duration_ns=TOTAL_NS,
            )

    return lazy_frame(schema, produce)


def _others(capture: Selection, table: str, columns: Sequence[str]) -> pl.DataFrame:
    scope, names = capture.scope, frame_schema(table).names()[1:]
    rows = scope.capture.read(table, names).with_row_index("row")
    if table == "memory_copies":
        direction = pl.col("direction")
        source, destination = pl.col("source_agent_id"), pl.col("destination_agent_id")
        agents = scope.capture.read("agents", ["agent_id", "type"])
        cpus = agents.filter(type="CPU")["agent_id"].implode()
        source, destination = (pl.when(~end.is_in(cpus)).then(end) for end in (source, destination))
        rows = rows.with_columns(
            agent_id=pl.coalesce(source, destination),
            peer_id=pl.when(source != destination).then(destination),
            of_host=direction.str.contains("HOST"),
        )
    if "architecture" in columns:
        agents = scope.capture.read("agents", ["agent_id", "architecture"])
        rows = rows.join(agents, "agent_id", "left", maintain_order="left")
    if names := [name for name in OPERATOR_SCHEMA if name in columns]:
        rows = rows.hstack(attributed(scope.capture, table).columns(names))
    return scope.labelled(rows, columns)
