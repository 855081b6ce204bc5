"""The operator, module and step that each kernel, copy and fill of one capture was launched in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.assembly.keys import Rows, rows_of
from rocprof_pipeline.assembly.model import Model
from rocprof_pipeline.assembly.ranges import NO_RANGE
from rocprof_pipeline.query.range_paths import correlated
from rocprof_pipeline.tables.declarations import OPERATOR_COLUMNS
from rocprof_pipeline.tables.frames import frame_schema

OPERATOR_SCHEMA = {its.name: frame_schema("operators")[its.name] for its in OPERATOR_COLUMNS}
WORK_TABLES = ("dispatches", "memory_copies", "memory_fills")
_LINK = ["process_key", "correlation_id"]
_MOMENT = ["process_key", "thread_id", "at"]


@dataclass(frozen=True, eq=False)
class Attribution:
    """For each row of a table, rows of the model's trees.

    A kernel of a graph has the operator and the module in which its launch was recorded. `callers`
    then has the operator that launched the graph, and `replays` tells that launch from others.
    """

    model: Model
    operators: Rows
    modules: Rows
    steps: Rows
    callers: Rows
    replays: Rows

    def columns(self, names: Sequence[str]) -> list[pl.Series]:
        return [self.model.described(n, self.operators, self.modules, self.steps) for n in names]


def attributed(capture: Capture, table: str) -> Attribution:
    """`table` is one of WORK_TABLES."""
    keys = ["dispatch_key", "launch_key"] if table == "dispatches" else []
    work, model = capture.read(table, [*_LINK, *keys]), capture.read_model()
    nothing = np.full(work.height, NO_RANGE)
    if model.is_empty or work.is_empty():
        return Attribution(model, *[nothing] * 5)
    moments = _launched_at(capture, work)
    operators = model.operators.innermost(moments)
    found = [operators, model.module_at(moments, operators), model.step_at(moments)]
    found += [nothing.copy(), nothing.copy()]
    if keys:
        _credit_replays(capture, model, work, *found)
    if keys and capture.read_passes() > 1:
        # Markers are often traced in one pass only, so a launch's passes share their operator.
        is_known = pl.Series(np.max(found[:3], axis=0) != NO_RANGE)
        own = pl.when(is_known).then(pl.int_range(pl.len()))
        rows = work.with_columns(own=own).select(
            pl.coalesce("own", pl.col("own").min().over("launch_key"), pl.int_range(pl.len()))
        )
        found = [each[rows.to_series().to_numpy()] for each in found]
    return Attribution(model, *found)


def _launched_at(capture: Capture, work: pl.DataFrame) -> pl.DataFrame:
    """With no API trace, the SDK gives a kernel the ID of the innermost open range."""
    columns = [*_LINK, "thread_id", "start_ns"]
    calls = capture.read("api_calls", columns)
    rows = correlated(work, calls)
    if rows.has_nulls():
        ranges = capture.read("ranges", columns)
        rows = rows.fill_null(correlated(work, ranges) + calls.height)
        calls = pl.concat([calls, ranges])
    return pl.DataFrame([its.gather(rows) for its in calls.rename({"start_ns": "at"})[_MOMENT]])


def _credit_replays(
    capture: Capture,
    model: Model,
    work: pl.DataFrame,
    operators: Rows,
    modules: Rows,
    _: Rows,
    callers: Rows,
    replays: Rows,
) -> None:
    nodes = capture.read("graph_kernels")
    if nodes.is_empty():
        return
    rows = rows_of(work["dispatch_key"].to_numpy(), nodes["dispatch_key"].to_numpy())
    recorded = nodes.select("thread_id", at="recorded_ns").hstack([work["process_key"][rows]])
    own = model.operators.innermost(recorded)
    module = model.module_at(recorded, own)
    modules[rows] = np.where(module == NO_RANGE, modules[rows], module)
    rows, own = rows[own != NO_RANGE], own[own != NO_RANGE]
    callers[rows], operators[rows] = operators[rows], own
    replays[rows] = work["correlation_id"][rows].to_numpy()
