"""Where the time of a traced or sampled kernel goes."""

import polars as pl

from rocprof_pipeline.analysis.answers import percent
from rocprof_pipeline.analysis.inside import instructions
from rocprof_pipeline.analysis.inside.instructions import PLACE, SUMS, described, total
from rocprof_pipeline.analysis.inside.traces import stats_of, warn_of_untypical
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, nearest
from rocprof_pipeline.tables.frames import conform
from rocprof_pipeline.tables.opcodes import WAIT

# The columns that tell a row, and those of `instructions()` that they are made from.
KEYS = {
    "instruction": {name: name for name in ("instruction", "source", "code_object", "address")},
    "line": {"source": "inner_source"},
    "user_line": {"source": "user_source"},
    "class": {"instruction_class": "instruction_class"},
    "loop": {"loop": "loop"},
    "stall_reason": {"stall_reason": "stall_reason"},
}
_ALIASES = {"source": "line", "source_line": "line", "instruction_class": "class"}
_KERNEL = ["kernel_name", "unit"]
_AMOUNTS = (*SUMS, "samples")
# A trace states no reason, but that of most stalls follows from the instruction.
_TRACED_REASONS = {
    WAIT: "WAITCNT",
    "^s_barrier": "BARRIER_WAIT",
    "^s_sleep": "SLEEP_WAIT",
    "^s_(?:nop|setprio)": "INTERNAL_INSTRUCTION",
    "": "PIPELINE",
}
_LACKING = {
    "source": "No instruction has a source line. Compile with -g or -gline-tables-only.",
    "stall_reason": "Host-trap samples have no stall reasons. Use --pc-sampling-method stochastic.",
    "loop": "PC samples in CSV have no addresses, and so no loops. Use --output-format json.",
    "blame": "Blame needs a thread trace with the files of its waves. Waits keep their own cost.",
}


def grouping(by: object) -> str:
    name = str(by).replace(" ", "_")
    if (name := _ALIASES.get(name, name)) not in KEYS:
        raise ProfilerError(f"by is one of {', '.join(KEYS)}; not {by!r:.80}.{nearest(name, KEYS)}")
    return name


def schema_of(by: str) -> pl.Schema:
    columns = {name: instructions.SCHEMA.get(name, pl.String()) for name in KEYS[by]}
    columns |= {"cost": pl.Int64(), "unit": pl.String(), "percent": pl.Float64()}
    columns |= {"own_cost": pl.Int64()} if by == "line" else {}
    columns |= {"source": pl.String()} if by == "loop" else {}
    columns |= dict.fromkeys(_AMOUNTS, pl.Int64())
    return pl.Schema({**columns, "kernel_name": pl.String(), "capture_id": pl.String()})


def hotspots(selection: Selection, by: str, blame: bool) -> pl.LazyFrame:
    by = grouping(by)

    def analyse(capture: Selection, _: object) -> pl.DataFrame:
        warn_of_untypical(capture, stats_of(capture))
        rows = costs(capture, blame=blame and by != "stall_reason", reasons=by == "stall_reason")
        found = ranked(rows, by)
        for cause in _lacking(rows, by, blame):
            capture.report(Diagnostic("not_recorded", "hotspots", _LACKING[cause]))
        return found

    return instructions.of_each_capture(selection, "hotspots", schema_of(by), analyse)


def costs(capture: Selection, *, blame: bool = False, reasons: bool = False) -> pl.DataFrame:
    """A row for each kernel, `unit` and place, over all dispatches, with its `cost`."""
    keys = ["kernel_name", *["stall_reason"] * reasons]
    traced, cost = instructions.traced(capture, blame=blame), pl.col("latency")
    if "blamed" in traced:
        cost += (pl.col("blamed") - pl.col("passed_on")).fill_null(0)
    else:
        traced = traced.with_columns(blamed=pl.lit(None, pl.Float64))
    text = pl.col("instruction").fill_null("")
    fits = (
        pl.when(text.str.contains(sign)).then(pl.lit(why)) for sign, why in _TRACED_REASONS.items()
    )
    of_traces = (
        traced.with_columns(stall_reason=pl.coalesce(fits), cost="stall" if reasons else cost)
        .group_by(*keys, *PLACE, maintain_order=True)
        .agg(map(total, ("cost", "blamed", *SUMS)))
        .with_columns(unit=pl.lit("cycles"))
    )
    of_samples = instructions.sampled(capture, keys).with_columns(
        unit=pl.lit("samples"), cost="stalled_samples" if reasons else "samples"
    )
    return pl.concat([of_traces, of_samples], how="diagonal_relaxed").cast({"cost": pl.Float64})


def ranked(rows: pl.DataFrame, by: str) -> pl.DataFrame:
    keys, cost = KEYS[by], pl.col("cost")
    rows = described(rows, _KERNEL, [*keys.values(), *["user_source"] * (by == "loop")])
    rows = rows.with_columns(own_cost=cost, whole=cost.sum().over(_KERNEL), **keys)
    if by == "line":
        inlined = rows.filter(pl.col("user_source") != pl.col("inner_source"))
        rows = pl.concat([rows, inlined.with_columns(source="user_source", own_cost=0.0)])
    hottest = []
    if by == "loop":
        of_line = cost.sum().over(*_KERNEL, "loop", "user_source")
        rows = rows.with_columns(of_line=pl.when(pl.col("user_source").is_not_null()).then(of_line))
        hottest = [pl.col("user_source").get(pl.col("of_line").arg_max()).alias("source")]
    found = (
        rows.group_by(*_KERNEL, *keys)
        .agg(*map(total, ("cost", "own_cost", *_AMOUNTS)), pl.first("whole"), *hottest)
        .filter(cost >= (0 if by.endswith("line") else 0.5))  # A line that never ran is news too.
        .with_columns(pl.col("cost", "own_cost").round(), percent=percent(cost, pl.col("whole")))
        .sort("unit", -cost, "kernel_name", *reversed(keys), nulls_last=True)
    )
    return conform(found, schema_of(by))


def _lacking(rows: pl.DataFrame, by: str, blame: bool) -> list[str]:
    needed = {"line": "source", "user_line": "source", "loop": "address", "stall_reason": "cost"}
    lacking = ["blame"] if blame and by != "stall_reason" and not rows["blamed"].count() else []
    if by in needed and not rows[needed[by]].count():
        lacking.append("source" if needed[by] == "source" else by)
    return lacking if rows.height else []
