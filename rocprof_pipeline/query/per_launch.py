"""Metrics with a row for each launch, or for each launch and instance."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from rocprof_pipeline.query import doubts
from rocprof_pipeline.query.evaluation import Evaluation
from rocprof_pipeline.query.formulas import Formula
from rocprof_pipeline.query.lazy import Request, about, lazy_frame
from rocprof_pipeline.query.samples import VALUE_SCHEMA, long_frames, names_passing
from rocprof_pipeline.query.scope import DISPATCH_SCHEMA
from rocprof_pipeline.query.selection import Selection

LAUNCH_COLUMNS = ("capture_id", "launch_key", "dispatch_id", "kernel_name", "duration_ns")
_SAMPLE_KEYS = LAUNCH_COLUMNS[:3]


def metrics(selection: Selection, formulas: Sequence[Formula]) -> pl.LazyFrame:
    def produce(request: Request) -> Iterator[pl.DataFrame]:
        wanted = tuple(formula for formula in formulas if formula.title in request.columns)
        keys = [name for name in LAUNCH_COLUMNS if name in request.columns]
        stated = [name for name in keys if name != "capture_id"]
        for evaluation in _evaluations(selection, wanted, stated, request):
            columns = evaluation.columns()
            selection.confirm(evaluation)
            # The ID comes last: for samples in memory, evaluating has done most of its work.
            frame = evaluation.scope.labelled(evaluation.launches.frame, keys)
            results = (pl.Series(f.title, v, nan_to_null=True) for f, v in columns.items())
            yield pl.DataFrame([*(frame[key] for key in keys), *results])

    schema = {name: DISPATCH_SCHEMA[name] for name in LAUNCH_COLUMNS}
    return lazy_frame(schema | {formula.title: pl.Float64() for formula in formulas}, produce)


def metric_samples(selection: Selection, formulas: Sequence[Formula]) -> pl.LazyFrame:
    def produce(request: Request) -> Iterator[pl.DataFrame]:
        titles = names_passing("metric", [f.title for f in formulas], request.conditions)
        wanted = tuple(formula for formula in formulas if formula.title in titles)
        keys = [name for name in _SAMPLE_KEYS if name in request.columns]
        unlimited = Request(request.columns, request.conditions)
        for evaluation in _evaluations(selection, wanted, keys, unlimited):
            for batch, binding in evaluation.batches():
                usable = {f: value.node for f, value in binding.values.items() if value.usable}
                trees = {formula: [node] for formula, node in usable.items()}
                outcome = evaluation.run(batch, binding, trees, "instances")
                results = {formula: outcome.of(formula, node) for formula, node in usable.items()}
                for formula, result in results.items():
                    evaluation.count(doubts.of_values(formula, binding, result))
                evaluation.report()
                if usable:
                    selection.require(set(wanted) - evaluation.computed)
                    parts = [(f.title, tuple(binding.values[f].axes.items())) for f in usable]
                    values = np.concatenate(list(results.values())).T
                    rows = evaluation.launches.frame[batch.rows]
                    yield from long_frames(rows, "metric", parts, values, request.columns, True)
            selection.confirm(evaluation)

    schema = {name: DISPATCH_SCHEMA[name] for name in _SAMPLE_KEYS}
    return lazy_frame({**schema, "metric": pl.String(), **VALUE_SCHEMA}, produce)


def _evaluations(
    selection: Selection, formulas: tuple[Formula, ...], keys: list[str], request: Request
) -> Iterator[Evaluation]:
    conditions = about(request.conditions, ["capture_id", *keys])
    for scope in selection.scopes(about(conditions, ["capture_id"])):
        yield Evaluation(scope, formulas, keys, conditions, request.limit)
