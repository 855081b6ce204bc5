"""How a metric is defined, what it was computed from, and its diagnostics."""

from collections.abc import Iterator

import numpy as np

from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.metrics import tree
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.metrics.names import BY_RULE
from rocprof_pipeline.metrics.terms import split
from rocprof_pipeline.metrics.values import Value
from rocprof_pipeline.query.evaluation import (
    Binding,
    Evaluation,
    Formula,
    formulas_of,
    of_values,
    plan_of,
)
from rocprof_pipeline.query.launches import Batch
from rocprof_pipeline.query.scope import Scope
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.diagnostics import Diagnostic, tallied
from rocprof_pipeline.tables.errors import ProfilerError

_MOST_LINES = 40
_OF_GROUPS = ("estimated_from_some", "estimated_by_weighting", "kernel_not_counted")


class Explanation(str):
    """Text that a notebook shows with its line breaks."""

    def __repr__(self) -> str:
        return str(self)


def explain(selection: Selection, metric: str) -> Explanation:
    (formula,) = formulas_of([metric], {})
    example: list[str] = []
    catalog, found, launches, computed = None, [], 0, 0
    for scope in selection.scopes():
        evaluation = Evaluation(scope, (formula,), ["dispatch_id", "kernel_name"])
        launches += evaluation.launches.frame.height
        for batch, binding in evaluation.batches():
            value = binding.values[formula]
            trees = {formula: [value.total]} if value.usable else {}
            outcome = evaluation.run(batch, binding, trees)
            catalog = catalog if example else binding.catalog
            if value.usable:
                (results,) = outcome.of(formula, value.total)
                evaluation.add(of_values(formula, binding, results))
                has_value = ~np.isnan(results)
                if not example or (has_value.any() and not computed):
                    row = int(has_value.argmax())
                    example = list(_worked(evaluation, batch, binding, row, results[row]))
                computed += int(has_value.sum())
        found += [*evaluation.diagnostics(), *_of_capture(scope)]
        selection.options.journal.report(scope.capture, evaluation.diagnostics())
        catalog = catalog or scope.read_catalog(max(scope.read_agents(), default=-1))
    if catalog is None:
        raise ProfilerError("The profile has no capture left after its filters.")
    if not example:
        example = [_why_not(selection, formula, catalog)]
    found = [*tallied(found), *_of_groups(selection, formula)]
    sections = [
        _capped(list(_definitions(formula, catalog))),
        _capped(example),
        [f"It has a value for {computed:,} of {launches:,} launches."],
        _capped([f"{each.severity}: {each}" for each in found]) or ["No diagnostics."],
    ]
    return Explanation("\n\n".join("\n".join(lines) for lines in sections if lines))


def _why_not(selection: Selection, formula: Formula, catalog: Catalog) -> str:
    """A metric that is sound but was not collected can still be explained."""
    try:
        selection.require([formula])
    except ProfilerError as error:
        if any(map(catalog.is_unknown, catalog.used_by(formula.expression))):
            raise
        return str(error)
    return "No launch has all its inputs. With `by`, it is estimated from those that have each."


def _of_groups(selection: Selection, formula: Formula) -> list[Diagnostic]:
    """What only grouping brings up, as earlier queries with `by` found it."""
    journal = selection.options.journal
    kept = (each for owner in (None, *selection.captures) for each in journal.kept(owner))
    return [each for each in kept if each.source == formula.title and each.code in _OF_GROUPS]


def _of_capture(scope: Scope) -> list[Diagnostic]:
    return [each for each in scope.capture.diagnostics() if each.severity != "info"]


def _definitions(formula: Formula, catalog: Catalog) -> Iterator[str]:
    if formula.name is None:
        yield formula.text
    for name in catalog.used_by(formula.expression):
        found = catalog.find(name)
        if found and name == formula.name:
            unit = f" [{found.unit}]" if found.unit else ""
            yield f"{name}{unit}: {found.description}".rstrip(": ")
            grouped = "adds up" if catalog.adds_up(name) else "does not add up"
            yield f"  It {grouped} over launches."
        if found and found.formula:
            origin = "by rule" if found.origin == BY_RULE else f"from {found.origin}"
            yield f"  {name} = {' '.join(found.formula.split())}   ({origin})"


def _worked(
    evaluation: Evaluation, batch: Batch, binding: Binding, row: int, result: float
) -> Iterator[str]:
    """The inputs of one launch of the batch."""
    (formula,) = evaluation.formulas
    value, scope = binding.values[formula], evaluation.scope
    totals = {term: Value(term).total for term in split(value)[0]}
    one = slice(row, row + 1)
    plan = plan_of(tuple(totals.values()), scope.options.over_zero)
    results = plan.run(batch.block.rows(one), evaluation.launches.numbers(batch.rows[one])).values
    launch = evaluation.launches.frame.row(int(batch.rows[row]), named=True)
    simulated = " (simulated)" if scope.capture.description.simulated else ""
    kernel = f", {launch['kernel_name'][:80]}" if launch["kernel_name"] else ""
    yield f"Dispatch {launch['dispatch_id']}{kernel}, of {scope.capture.name}{simulated}:"
    for term, total in totals.items():
        label = binding.labels.get(term, "a term")
        stored = term.kind == "samples" and binding.catalog.text_of(label)
        note = f"   (summed over {tree.shown(term.dimensions)})" if term.dimensions else ""
        note += "   (as stored)" if stored else ""
        if value.basis.estimated or value.basis.spoilt:
            note += "   (the mean stands in)" if _is_mean_for_extreme(term, label) else ""
        yield f"  {label} = {_shown(results[total][0, 0])}{note}"
    for name, number in sorted(value.basis.constants):
        yield f"  {name} = {number:,.15g}   (from the capture's agent)"
    yield f"  result = {_shown(result)}"


def _is_mean_for_extreme(term: tree.Node, label: str) -> bool:
    return term.detail == Op.SUM and label.endswith((",max)", ",min)"))


def _shown(number: float) -> str:
    return "null" if np.isnan(number) else f"{number:,.15g}"


def _capped(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return lines if more <= 1 else [*lines[: _MOST_LINES - 1], f"  ({more:,} more)", lines[-1]]
