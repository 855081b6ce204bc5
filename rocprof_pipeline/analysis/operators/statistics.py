"""Calls, kernels, FLOPs and rates of each operator, or of any group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.answers import DURATION, percent
from rocprof_pipeline.analysis.gpu_work import gpu_work
from rocprof_pipeline.analysis.operators.calls import RUN, Calls
from rocprof_pipeline.analysis.operators.models import BY_ELEMENT, Models, UserModel, checked_models
from rocprof_pipeline.analysis.peaks import checked
from rocprof_pipeline.assembly.ranges import NO_RANGE
from rocprof_pipeline.query.attribution import OPERATOR_SCHEMA
from rocprof_pipeline.query.lazy import Request, about, columns_of, lazy_frame
from rocprof_pipeline.query.selection import By, Selection
from rocprof_pipeline.tables.declarations import PROCESS_COLUMNS, TABLES
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import conform

# These are a call's own. Its step is that of its work, since a graph is replayed in many.
_OF_CALL = [name for name in OPERATOR_SCHEMA if name != "step"]
_OF_HOST = {*OPERATOR_SCHEMA, *(column.name for column in PROCESS_COLUMNS)}
_COUNTS = ("kernels", "kernel_ns", "copies_and_fills", "copy_and_fill_ns", "gpu_ns")
_COSTS = ("flops", "bias_flops", "bytes", "gpu_busy_ns")
# All of these add up, over calls and over captures.
_SUMS = {
    **dict.fromkeys(
        (*_COUNTS, *_COSTS, "own_calls", "outer_calls", "host_calls", "host_ns", "unsized"),
        pl.Int64(),
    ),
    **dict.fromkeys(("compute_ns", "memory_ns", "roof_ns", "unroofed"), pl.Float64()),
}
# Over a large run, FLOPs can outgrow Int64, and are then null.
_WIDE = {**_SUMS, "flops": pl.Int128()}


def operator_stats(
    selection: Selection,
    by: By = "operator",
    own_models: Models = None,
    peaks: Mapping[str, float] | None = None,
    *,
    rates_at_kernels: bool = False,
) -> pl.LazyFrame:
    """With `rates_at_kernels`, a call's costs stand in the row of the operator within it that
    launched its kernels, so that a reader finds time and rate side by side."""
    keys, own, given = selection.keys(by), checked_models(own_models), checked(peaks)
    schema = {**{key: selection.schema[key] for key in keys}, **_WIDE}

    def produce(request: Request) -> Iterator[pl.DataFrame]:
        parts = [pl.DataFrame(schema=schema)]
        for part in selection.parts():
            found = _sums(part, keys, own, given, rates_at_kernels and "operator" in keys)
            sums = [conform(frame, schema) for frame in found]
            parts.append(pl.concat(sums).group_by(keys).agg(_total(name) for name in _SUMS))
        yield _finished(pl.concat(parts), keys)

    return lazy_frame(_finished(pl.DataFrame(schema=schema), keys).schema, produce)


def _total(name: str) -> pl.Expr:
    return pl.when(pl.col(name).count() > 0).then(pl.col(name).sum()).alias(name)


def _sums(
    capture: Selection,
    keys: list[str],
    own: Mapping[str, UserModel],
    peaks: Mapping[str, float],
    rates_at_kernels: bool,
) -> Iterator[pl.DataFrame]:
    """Frames of `keys` and some of `_SUMS`.

    A condition on an operator's own columns judges each call. Any other keeps a call, with all of
    its FLOPs, if it keeps some of the call's work.
    """
    scope = capture.scope
    on_calls = about(scope.filters, _OF_CALL)
    on_work = tuple(c for c in scope.filters if not any(c is other for other in on_calls))
    calls = Calls.of(capture, [key for key in keys if key not in OPERATOR_SCHEMA])
    model, tested = calls.where.model, columns_of(on_calls)
    if not model.operators.ranges.height:
        message = TABLES["operators"].how_to_record
        capture.report(Diagnostic("not_recorded", "operator_stats", message))
    described = [name for name in OPERATOR_SCHEMA if name in (*keys, *tested)]
    work = calls.work.hstack(calls.where.columns(described)).with_columns(kept=True)
    if on_work:
        kept = gpu_work(replace(capture, filters=on_work)).select("table", "row", kept=True)
        work = work.drop("kept").join(kept, ["table", "row"], "left", maintain_order="left")
    is_kernel = pl.col("table") == 0
    direct = work.with_row_index("work").filter("kept", *on_calls)
    yield direct.group_by(keys).agg(
        kernels=is_kernel.sum(),
        kernel_ns=DURATION.filter(is_kernel).sum(),
        copies_and_fills=(~is_kernel).sum(),
        copy_and_fill_ns=DURATION.filter(~is_kernel).sum(),
    )

    of_call = [name for name in described if name in _OF_CALL]
    of_work = [key for key in keys if key not in of_call]
    under = calls.under
    under = under.hstack(work[[*of_work, "kept", "table"]][under["work"]])
    under = under.with_columns(work["duration_ns"][under["work"]].alias("work_ns"))
    under = under.hstack([model.of_calls(name, under["call"].to_numpy()) for name in of_call])
    under = under.filter("kept", *on_calls)
    inclusive = [
        under.select(*keys, "work", "work_ns"),
        direct.select(*keys, "work", work_ns=DURATION),
    ]
    inclusive[1] = inclusive[1].cast({"work": pl.Int64})
    yield (
        pl.concat(inclusive)
        .unique([*keys, "work"])
        .group_by(keys)
        .agg(gpu_ns=pl.col("work_ns").sum())
    )
    runs = under.group_by(*keys, *RUN).agg(
        pl.col("work_ns").sum(), launched=(pl.col("is_own") & is_kernel).any()
    )
    yield runs.group_by(keys).agg(own_calls=pl.col("launched").sum(), outer_calls=pl.len())

    if rates_at_kernels and not on_calls:
        # A bias or a copy can take longer than the product that it serves.
        is_aside = pl.col("operator").is_in(BY_ELEMENT) & ~pl.col("is_own")
        runs = (
            calls.under.join(inclusive[1], "work")
            .group_by(*keys, *RUN)
            .agg(pl.col("work_ns").sum(), is_main=~is_aside.all())
            .sort("is_main", "work_ns", *keys, descending=True)
            .unique(RUN, keep="first")
        )
    elif of_work:  # A call whose work lies in several groups counts in that which has most of it.
        runs = runs.sort("work_ns", *keys, descending=True).unique(RUN, keep="first")
    costs = runs.join(calls.costs(capture, own, peaks), RUN)
    compute, memory = pl.col("compute_ns"), pl.col("memory_ns")
    is_roofed = compute.is_not_null() & memory.is_not_null()
    if costs.select((~is_roofed & pl.col("bytes").is_not_null()).any()).item():
        message = "the GPU's peaks are not all known, so roofline_percent is null"
        capture.report(Diagnostic("no_roofline", "operator_stats", message))
    yield costs.group_by(keys).agg(
        pl.col("flops").cast(pl.Int128).sum(),
        pl.col("bias_flops", "bytes", "compute_ns", "memory_ns").sum(),
        gpu_busy_ns=pl.col("busy_ns").sum(),
        roof_ns=pl.max_horizontal(compute, memory).sum(),
        unsized=pl.col("bytes").null_count(),
        unroofed=(~is_roofed).sum(),
    )
    yield from _host_sums(capture, keys, calls.under.filter(pl.col("replay") != NO_RANGE)["call"])


def _host_sums(
    capture: Selection, keys: Sequence[str], recorded: pl.Series
) -> Iterator[pl.DataFrame]:
    """Of all calls, with or without GPU work, unless keys or filters are of kernels.

    The host ran those that are `recorded` into a graph at another time.
    """
    scope = capture.scope
    names = list(dict.fromkeys([*keys, *columns_of(scope.filters)]))
    tree = scope.capture.read_model().operators
    if not tree.ranges.height or not set(names) <= {*_OF_HOST, *scope.options.capture_columns}:
        return
    stated = [name for name in names if name in _OF_HOST]
    calls = scope.capture.read(
        "operators", list(dict.fromkeys([*stated, "operator_key", "pass_id", "timed"]))
    )
    spans = np.where(tree.ranges["end_ns"].is_null(), 0, tree.ends - tree.starts).clip(0)
    alone, has_parent = spans.copy(), tree.parents != NO_RANGE
    np.subtract.at(alone, tree.parents[has_parent], spans[has_parent])
    passes = pl.col("pass_id")
    is_timed = pl.col("timed") if calls["timed"].any() else passes == passes.min()
    calls = scope.labelled(calls, names).with_columns(host_ns=alone.clip(0))
    yield (
        calls.filter(
            is_timed, ~pl.col("operator_key").is_in(recorded.unique().implode()), *scope.filters
        )
        .group_by(keys)
        .agg(pl.col("host_ns").sum(), host_calls=pl.len())
    )


def _finished(sums: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    time, busy = pl.col("kernel_ns"), pl.col("gpu_busy_ns").replace(0, None)
    moved = pl.when(pl.col("unsized") == 0).then("bytes")
    is_roofed = pl.col("unroofed") == 0
    bound = pl.when(pl.col("compute_ns") > pl.col("memory_ns")).then(pl.lit("compute"))
    counts = pl.col("own_calls", "outer_calls", "host_calls").replace(0, None)
    return (
        sums.lazy()
        .group_by(keys)
        .agg(_total(name) for name in _SUMS)
        .with_columns(pl.col(_COUNTS).fill_null(0))
        .select(
            *keys,
            pl.coalesce(counts, 0).alias("calls"),
            *("kernels", time, percent(time, time.sum()).alias("percent")),
            (pl.col("flops").cast(pl.Float64) / busy / 1000).alias("tflops_per_s"),
            (moved / busy).alias("gb_per_s"),
            pl.when(is_roofed).then(100 * pl.col("roof_ns") / busy).alias("roofline_percent"),
            pl.when(is_roofed).then(bound.otherwise(pl.lit("memory"))).alias("bound"),
            pl.col("flops").cast(pl.Int64, strict=False),
            *("bias_flops", moved, "gpu_busy_ns", *_COUNTS[2:], "host_ns"),
        )
        .sort(-time, -pl.col("gpu_ns"), -pl.col("host_ns"), *keys, nulls_last=True)
        .collect()
    )
