"""The tables that other engines get: each run and launch once, so that a plain sum is right."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import polars as pl

from rocprof_pipeline.analysis import summaries
from rocprof_pipeline.analysis.answers import timed
from rocprof_pipeline.profile.stored_metrics import late_summaries
from rocprof_pipeline.query.journal import Journal
from rocprof_pipeline.query.scope import CAPTURE_COLUMNS, DISPATCH_SCHEMA, Options
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.parquet import polars_schema
from rocprof_pipeline.store.stored import StoredCapture
from rocprof_pipeline.tables.declarations import TABLES
from rocprof_pipeline.tables.frames import frame_schema

_COUNTERS_AT_ONCE = 32
_SPELLING = re.compile(r"(_sum|\[\d+\])$")
_OF_THE_RUN = ("capture_id", "run_time", "tags")
# Launches and counters stand for these, and the others describe the raw samples.
_NOT_AS_THEY_ARE = ("captures", "dispatches", "samples", "counters", "definitions")


@dataclass(frozen=True)
class PublishedTable:
    """`basis` is what a capture's rows follow from: they are published anew when that changes.

    It is false for a capture that has none.
    """

    schema: pl.Schema
    basis: Callable[[Manifest], object]
    rows: Callable[[StoredCapture], Iterable[pl.DataFrame]]


def _selection(capture: StoredCapture) -> Selection:
    return Selection([capture], Options(Journal(silent=True)))


def _records(table: str, capture: StoredCapture) -> Iterable[pl.DataFrame]:
    rows = _selection(capture).table(table)
    return (rows.filter("timed") if _is_timed(table) else rows).collect_batches()


def _is_timed(table: str) -> bool:
    return "timed" in frame_schema(table) and table != "processes"


def _launches(capture: StoredCapture) -> Iterator[pl.DataFrame]:
    for frame in _selection(capture).scope.read_batches("dispatches", list(_LAUNCHES)):
        yield timed(frame.lazy()).collect()


def _kernel_summaries(capture: StoredCapture) -> Iterator[pl.DataFrame]:
    selection, is_timed = _selection(capture), pl.col("measured") > 0
    frame = summaries.times(selection, ["kernel_name", "short_name"]).with_columns(
        total_ns=pl.when(is_timed).then("total_ns"),
        mean_ns=pl.when(is_timed).then(pl.col("total_ns") / pl.col("measured")),
    )
    yield selection.scope.labelled(frame, _OF_THE_RUN)


def _kernel_metrics(capture: StoredCapture) -> Iterator[pl.DataFrame]:
    names = {entry.formula_id: entry.metric for entry in capture.manifest.metrics}
    late = (frame for _, frames in late_summaries(capture) for frame in frames.values())
    for frame in chain(capture.parts.current("metric_summaries"), late):
        own = frame.filter(by="kernel_name").select(
            "value", kernel_name="name", metric=pl.col("formula_id").replace(names)
        )
        yield _selection(capture).scope.labelled(own, _OF_THE_RUN)


def _counters(capture: StoredCapture) -> Iterator[pl.DataFrame]:
    """Profilers write `X`, `X_sum` or `X[0]` and on, and in as many passes as they like."""
    from rocprof_pipeline.query.metrics import can_compute, metrics

    selection, names = _selection(capture), set()
    for each in capture.read_layouts():
        catalog = selection.scope.read_catalog(each.agent_id, choosing=False)
        plain = (_SPELLING.sub("", span.counter) for span in each.layout.spans)
        names |= {name for name in plain if name.isidentifier() and not catalog.text_of(name)}
    known = [name for name in sorted(names) if can_compute(selection, f"{name}_sum")]
    for start in range(0, len(known), _COUNTERS_AT_ONCE):
        formulas = {name: f"{name}_sum" for name in known[start : start + _COUNTERS_AT_ONCE]}
        totals = metrics(selection, (), formulas).select(*_LAUNCH, *formulas).collect()
        for name in formulas:
            yield totals.select(*_LAUNCH, counter=pl.lit(name), value=name).drop_nulls("value")


def _current(manifest: Manifest) -> list[object]:
    return [(entry.formula_id, entry.summary) for entry in manifest.current_metrics]


def _count(table: str, manifest: Manifest) -> int:
    return manifest.count(table)


def _without(schema: pl.Schema, *names: str) -> pl.Schema:
    return pl.Schema({name: kind for name, kind in schema.items() if name not in names})


_LAUNCHES = _without(DISPATCH_SCHEMA, *CAPTURE_COLUMNS[1:])
_LAUNCH = {name: DISPATCH_SCHEMA[name] for name in ("capture_id", "launch_key", "kernel_name")}
_KERNEL = {name: DISPATCH_SCHEMA[name] for name in (*_OF_THE_RUN, "kernel_name")}
_SUMMARY = {"short_name": pl.String(), "calls": pl.Int64(), "total_ns": pl.Int64()}

# These exist even without rows. `captures` is written last, so the others have all that it names.
ALWAYS = ("launches", "kernel_summaries", "metrics", "kernel_metrics", "counters", "captures")
PUBLISHED_TABLES = {
    **{
        name: PublishedTable(
            _without(frame_schema(name), *["timed"] * _is_timed(name)),
            partial(_count, name),
            partial(_records, name),
        )
        for name in TABLES
        if name not in _NOT_AS_THEY_ARE
    },
    "launches": PublishedTable(
        _without(_LAUNCHES, "timed", "device_sample"), partial(_count, "dispatches"), _launches
    ),
    "kernel_summaries": PublishedTable(
        pl.Schema(_KERNEL | _SUMMARY | {"mean_ns": pl.Float64()}),
        lambda manifest: manifest.count("dispatches") and manifest.capture,
        _kernel_summaries,
    ),
    "metrics": PublishedTable(
        polars_schema("metrics"), _current, lambda capture: capture.parts.current("metrics")
    ),
    "kernel_metrics": PublishedTable(
        pl.Schema(_KERNEL | {"metric": pl.String(), "value": pl.Float64()}),
        lambda manifest: _current(manifest) and (_current(manifest), manifest.capture),
        _kernel_metrics,
    ),
    "counters": PublishedTable(
        pl.Schema(_LAUNCH | {"counter": pl.String(), "value": pl.Float64()}),
        partial(_count, "samples"),
        _counters,
    ),
    "captures": PublishedTable(
        frame_schema("captures"),
        lambda manifest: manifest.capture,
        lambda capture: [capture.read("captures")],
    ),
}
