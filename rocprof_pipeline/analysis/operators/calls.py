"""The GPU work under each call of an operator in one capture, and what the call should cost."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.gpu_work import gpu_work
from rocprof_pipeline.analysis.operators.models import MODELS, UserModel, cost_of
from rocprof_pipeline.analysis.peaks import peaks_of
from rocprof_pipeline.assembly.keys import Rows
from rocprof_pipeline.assembly.model import Model
from rocprof_pipeline.assembly.ranges import NO_RANGE
from rocprof_pipeline.query.attribution import WORK_TABLES, Attribution, attributed
from rocprof_pipeline.query.selection import Selection

# A call that was recorded into a graph runs once for each replay.
RUN = ["call", "replay"]
_ARGUMENTS = ["name", "input_dims", "input_types", "input_values"]
_COST = pl.Schema(
    {
        "flops": pl.Int64(),
        "bias_flops": pl.Int64(),
        "bytes": pl.Int64(),
        "is_matrix": pl.Boolean(),
        "wraps": pl.Boolean(),
        "compute_ns": pl.Float64(),
        "memory_ns": pl.Float64(),
    }
)


@dataclass(frozen=True, eq=False)
class Calls:
    """`work` is all of the capture's, unfiltered, and `where` has a place for each of its rows.

    `under` has a row for each of those (`work`) and each `call` that it was launched in, however
    deep. `is_own` marks the innermost.
    """

    work: pl.DataFrame
    where: Attribution
    under: pl.DataFrame

    @classmethod
    def of(cls, capture: Selection, columns: list[str]) -> "Calls":
        work, source = gpu_work(capture.unfiltered(), columns), capture.scope.capture
        tables, rows = work["table"].to_numpy(), work["row"].to_numpy()
        each = [attributed(source, table) for table in WORK_TABLES]
        fields = ("operators", "modules", "steps", "callers", "replays")
        joined = (
            np.concatenate([getattr(its, name)[rows[tables == n]] for n, its in enumerate(each)])
            for name in fields
        )
        where = Attribution(each[0].model, *joined)
        return cls(work, where, _under(where))

    def costs(
        self, capture: Selection, own: Mapping[str, UserModel], peaks: Mapping[str, float]
    ) -> pl.DataFrame:
        """A row for each run of a call whose cost counts, with its `busy_ns` on the GPU.

        `compute_ns` and `memory_ns` are what its FLOPs and its bytes take at the peaks.
        """
        model, work = self.where.model, self.work
        calls = model.operators.ranges
        known = calls["name"].is_in([*MODELS, *own]) & calls["input_dims"].is_not_null()
        under = self.under.filter(known.fill_null(False).gather(self.under["call"]))
        under = under.hstack(
            work["agent_id", "start_ns", "end_ns", "duration_ns", "of_host"][under["work"]]
        )
        runs = _with_busy_ns(under.drop_nulls("duration_ns"))
        runs = runs.hstack(calls[_ARGUMENTS][runs["call"]])
        kinds = runs.select(*_ARGUMENTS, "agent_id").unique()
        agents = capture.scope.capture.read("agents").iter_rows(named=True)
        rates = {
            row["agent_id"]: {name: peak.value for name, peak in peaks_of(row, peaks).items()}
            for row in agents
        }
        rows = [_cost_row(own, rates.get(gpu, peaks), *call) for *call, gpu in kinds.iter_rows()]
        priced = kinds.hstack(pl.DataFrame(rows, _COST, orient="row")).drop_nulls("flops")
        runs = runs.join(priced, kinds.columns, nulls_equal=True).drop(_ARGUMENTS)
        # The link to the host bounds such a copy, and not the GPU's memory.
        return _counted_once(runs.filter(pl.col("is_matrix") | ~pl.col("of_host")), model)


def _under(where: Attribution) -> pl.DataFrame:
    parents, parts = where.model.operators.parents, []
    direct = np.full(len(where.callers), NO_RANGE)
    for calls, replays in ((where.operators, where.replays), (where.callers, direct)):
        rows, is_own = np.arange(len(calls)), calls is where.operators
        while is_own or len(rows):
            rows, calls = rows[calls != NO_RANGE], calls[calls != NO_RANGE]
            level = pl.DataFrame({"work": rows, "call": calls, "replay": replays[rows]})
            parts.append(level.with_columns(is_own=is_own))
            calls, is_own = parents[calls], False
    return pl.concat(parts, rechunk=True)


def _with_busy_ns(under: pl.DataFrame) -> pl.DataFrame:
    start, end = pl.col("start_ns"), pl.col("end_ns")
    reached = end.cum_max().shift().over(RUN)
    return (
        under.sort(start)
        .with_columns(added=(end - pl.max_horizontal(start, reached)).clip(0))
        .group_by(RUN)
        .agg(pl.col("agent_id").first(), pl.col("of_host").any(), busy_ns=pl.col("added").sum())
    )


def _cost_row(
    own: Mapping[str, UserModel], rates: Mapping[str, float], *call: str
) -> tuple[object, ...]:
    if (cost := cost_of(own, *call)) is None:
        return (None,) * len(_COST)
    moved = None if np.isnan(cost.bytes) else int(cost.bytes)
    peak, bandwidth = next(filter(None, map(rates.get, cost.peaks)), None), rates.get("beyond_l2")
    least = peak and cost.flops / peak, None if moved is None else bandwidth and moved / bandwidth
    return cost.flops, cost.bias_flops, moved, cost.unit == "matrix", cost.wraps, *least


def _counted_once(runs: pl.DataFrame, model: Model) -> pl.DataFrame:
    """A call counts for all within it, unless it only wraps another that does its work."""
    parents, calls = model.operators.parents, runs["call"].to_numpy()
    wrapping = np.zeros(len(parents), np.bool_)
    above: Rows = calls[runs["is_matrix"].to_numpy()]
    while len(above := parents[above][parents[above] != NO_RANGE]):
        wrapping[above] = True
    runs = runs.filter(~(pl.col("wraps") & pl.Series(wrapping[calls])))
    calls = runs["call"].to_numpy()
    counted, is_within = np.zeros(len(parents) + 1, np.bool_), np.zeros(len(calls), np.bool_)
    counted[calls], above = True, parents[calls]
    while (above != NO_RANGE).any():
        is_within |= counted[above]
        above = np.where(above == NO_RANGE, NO_RANGE, parents[above])
    return runs.filter(~is_within).drop("is_matrix", "wraps", "of_host", "agent_id")
