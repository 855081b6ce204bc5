"""Operators as the summary, the report and the command show them."""

from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from rocprof_pipeline.analysis.answers import Summarised, timed
from rocprof_pipeline.analysis.labels import NONE
from rocprof_pipeline.analysis.operators.statistics import operator_stats
from rocprof_pipeline.query.range_paths import correlated
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.readers.frameworks.graphs import REPLAYS

_RATES = ("tflops_per_s", "gb_per_s", "roofline_percent", "bound")
_MOST_NAMED = 3
_PLAINER = {"record_param_comms": "collectives"}
# A smaller share of the kernels' time needs no word.
_NOTABLE = 0.1
# Rates that are of a smaller share of a row's time would be taken for the row's.
_MODELLED = 0.8
_LINK = ["process_key", "correlation_id"]


def shown(selection: Selection, keys: Sequence[str]) -> pl.DataFrame:
    """The rows with GPU work, and their rates beside their time. Without any, the host's time."""
    stats = operator_stats(selection, keys, rates_at_kernels=True).collect()
    names = pl.col(keys).cast(pl.String).fill_null(NONE)
    # Inductor names a kernel after all that it fuses, and then numbers it.
    stats = stats.with_columns(
        pl.col("^operator$").str.replace(r"^(.{45}).{4,}(.{12})$", "$1...$2")
    )
    if not stats["gpu_ns"].sum():
        return stats.select(names, "calls", "host_ns")
    is_modelled = pl.col("gpu_busy_ns") >= _MODELLED * pl.col("kernel_ns")
    stats = stats.with_columns(pl.when(is_modelled).then(pl.col(_RATES)))
    return stats.filter((pl.col("kernels") > 0) | pl.col("flops").is_not_null()).select(
        *(names, pl.col("calls").replace(0, None), "kernels", "kernel_ns", "percent"),
        *(pl.col(_RATES[:2]).round(3), *_RATES[2:]),
    )


def answer(capture: Selection) -> Iterator[str]:
    """The costliest operators, and what keeps the others from being known."""
    calls = capture.scope.capture.read_model().operators.ranges
    if not calls.height:
        return
    stats = shown(capture, ["operator"])
    if "percent" not in stats:
        return
    costliest = stats.filter(pl.col("operator") != NONE, pl.col("percent") >= 1)
    named = [
        f"{_PLAINER.get(row['operator'], row['operator'])} {row['percent']:.0f}%"
        + (f" (at {share:.0f}% of its roofline)" if (share := row["roofline_percent"]) else "")
        for row in costliest.head(_MOST_NAMED).iter_rows(named=True)
    ]
    if named:
        yield f"Operators, by kernel time: {', '.join(named)}."
    yield from _unknown(capture)
    if capture.scope.capture.description.format == "kineto" and not calls["input_dims"].count():
        yield "For FLOPs and the roofline, profile with record_shapes=True."


def _unknown(capture: Selection) -> Iterator[str]:
    source = capture.scope.capture
    calls = source.read("api_calls", [*_LINK, "function"])
    kernels = timed(capture.table("dispatches")).select(*_LINK, "dispatch_key", "duration_ns")
    work = kernels.collect()
    if not (calls.height and (whole := work["duration_ns"].sum())):
        return
    launches = calls["function"].gather(correlated(work, calls))
    matched = source.read("graph_kernels", ["dispatch_key"])["dispatch_key"].implode()
    is_replayed = launches.str.contains(REPLAYS) & ~work["dispatch_key"].is_in(matched)
    causes = {
        "is replayed from graphs. For its operators, scan a trace of the graphs' capture beside "
        "this one.": is_replayed,
        "has no launch in the trace, as when it was queued before recording began.": (
            launches.is_null()
        ),
    }
    for cause, chosen in causes.items():
        if (share := float(work["duration_ns"].filter(chosen).sum()) / float(whole)) >= _NOTABLE:
            yield f"{share:.0%} of the kernel time {cause}"


def _table(key: str, capture: Selection) -> pl.LazyFrame | None:
    model = capture.scope.capture.read_model()
    tree = {"operator": model.operators, "module": model.modules, "step": model.steps}[key]
    if not (model.operators.ranges.height and tree.ranges.height):
        return None
    stats = shown(capture, [key]).lazy()
    if key == "operator":
        return stats.drop("kernels", "bound", strict=False)
    stats = stats.drop("calls", *_RATES, strict=False)
    if key == "step":
        return stats
    # The layers of a model are many and alike.
    by_class = stats.group_by(pl.col(key).str.replace(r"_\d+$", "")).sum()
    return by_class.sort(pl.col("^(kernel|host)_ns$"), key, descending=[True, False])


SUMMARY = (
    Summarised("Operators", partial(_table, "operator")),
    Summarised("Modules, by class", partial(_table, "module")),
    Summarised("Steps", partial(_table, "step")),
)
