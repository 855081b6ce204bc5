"""Formulas on the launches of one capture, with the diagnostics that come up."""

import shlex
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import chain, groupby
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from rocprof_pipeline.assembly.keys import Rows
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.metrics import tree
from rocprof_pipeline.metrics.binding import Binder
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.metrics.collected import CollectedInputs, SpoiltInputs
from rocprof_pipeline.metrics.names import BY_NAME, DISPATCH_COLUMNS
from rocprof_pipeline.metrics.plan import Plan, Results
from rocprof_pipeline.metrics.syntax import REDUCTIONS, Expression, accumulated, parse
from rocprof_pipeline.metrics.tree import Node
from rocprof_pipeline.metrics.values import Basis, Check, Spoilt, Value
from rocprof_pipeline.query.launches import Batch, Launches, PassLayouts, all_collected
from rocprof_pipeline.query.scope import Scope
from rocprof_pipeline.query.spoilt import (
    Mask,
    Reals,
    contradicted,
    executions_of,
    failing,
    is_negative,
)
from rocprof_pipeline.tables.diagnostics import Diagnostic, tallied
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

# Results are computed for this many values at a time, however large a block is.
_RESULT_VALUES = 1 << 22
# Counters of one dispatch start and stop some cycles apart, so a full unit can read just over 100.
_MOST_PERCENT = 101
_LEAST_WIDTH = 64  # For what lies between the samples and the results.
plan_of = lru_cache(maxsize=256)(Plan)


@dataclass(frozen=True)
class Formula:
    title: str
    text: str
    expression: Expression

    @property
    def name(self) -> str | None:
        """The metric that it is nothing but."""
        return self.expression.detail if self.expression.kind == "name" else None


def formulas_of(
    names: Iterable[str], named: Mapping[str, str], reserved: Collection[str] = ()
) -> tuple[Formula, ...]:
    formulas: dict[str, Formula] = {}
    for title, text in [*((name, name) for name in names), *named.items()]:
        if not isinstance(text, str):
            raise ProfilerError(f"A metric is a name or a formula, as text, unlike {text!r}.")
        if title == text == "duration_ns" and title in reserved:
            continue
        if title in reserved or (title in formulas and formulas[title].text != text):
            raise ProfilerError(f"The result already has a column {title}. Choose another name.")
        if title == "*" or title.startswith("^"):  # polars would take it for a pattern.
            raise ProfilerError(f"{title} cannot be the name of a column.")
        try:
            formulas[title] = Formula(title, text, parse(text))
        except ProfilerError as error:
            raise ProfilerError(f"{title[:60]}: {error}", error.status) from None
    return tuple(formulas.values())


@dataclass(frozen=True, eq=False)
class Binding:
    """The value of each formula for launches that have the same inputs."""

    catalog: Catalog
    values: dict[Formula, Value]
    labels: dict[Node, str]


@lru_cache(maxsize=256)
def bind(
    formulas: tuple[Formula, ...],
    catalog: Catalog,
    layouts: PassLayouts,
    joined: bool,
    merged: bool,
    zero_quotients: bool = False,
    spoilt: SpoiltInputs = frozenset(),
) -> Binding:
    inputs = CollectedInputs(catalog, dict(layouts), joined, merged, spoilt)
    binder = Binder(catalog, inputs, zero_quotients)
    values = {formula: binder.bind(formula.title, formula.expression) for formula in formulas}
    return Binding(catalog, values, binder.labels)


def bind_to_all(formulas: tuple[Formula, ...], scope: Scope, agent_id: int) -> Binding:
    layouts, joined = all_collected(scope, agent_id), scope.capture.read_passes() > 1
    return bind(
        formulas, scope.read_catalog(agent_id), layouts, joined, scope.capture.description.merged
    )


def is_computable(formula: Formula, scopes: Sequence[Scope]) -> bool:
    return any(value.usable for _, _, value in _attempts(formula, scopes))


def _attempts(formula: Formula, scopes: Sequence[Scope]) -> Iterator[tuple[Scope, Catalog, Value]]:
    for scope in scopes:
        counted = dict.fromkeys(each.agent_id for each in scope.capture.read_layouts())
        gpus = [agent_id for agent_id, agent in scope.read_agents().items() if agent.architecture]
        for agent_id in counted or gpus or [-1]:
            binding = bind_to_all((formula,), scope, agent_id)
            yield scope, binding.catalog, binding.values[formula]


def require(formula: Formula, scopes: Sequence[Scope]) -> None:
    """Raise if some input of `formula` was collected nowhere, or it is nowhere of any use."""
    if not scopes or is_computable(formula, scopes):
        return
    tried = _attempts(formula, scopes)
    # The attempt that came closest says most about what is wrong.
    scope, catalog, value = min(tried, key=lambda attempt: _distance(*attempt[1:]))
    collected = sorted(
        {
            span.counter
            for s in scopes
            for each in s.capture.read_layouts()
            for span in each.layout.spans
        }
    )
    missing = sorted(value.basis.missing - set(collected))
    for name in missing:
        found = catalog.find(name)
        if found is None or (found.origin == BY_NAME and catalog.agent.architecture):
            error = catalog.unknown(name, collected)
            place = "" if name == formula.title else f"{formula.title[:60]}: "
            raise ProfilerError(f"{place}{error}", error.status)
    for message, status in sorted(value.basis.faults) if not missing else ():
        raise ProfilerError(f"{scope.capture.name}: {message.rstrip('.')}.", status)
    if missing and not all(map(_is_empty, scopes)):
        where = scope.capture.name if len(scopes) == 1 else f"all {len(scopes)} captures"
        needs = "" if missing == [formula.title] else f", which {formula.title[:60]} needs,"
        lacking = f"{', '.join(missing)}{needs} {'was' if len(missing) == 1 else 'were'} not"
        losses = [each for each in scope.capture.diagnostics() if each.severity == "data_loss"]
        advice = _how_to_collect(catalog, formula, missing)
        if any(its.code == "samples_dropped" for s in scopes for its in s.capture.diagnostics()):
            advice = f"Or their samples were dropped: history has what was stored. {advice}"
        if stored := ", ".join(sorted(value.basis.redefined)):
            advice = f"The stored {stored} is of another formula than yours, and is not used."
        raise ProfilerError(
            f"{where}: {lacking} " + (f"read. {losses[0]}" if losses else f"collected. {advice}"),
            Status.PROFILE_COUNTER_NOT_FOUND,
        )


def _how_to_collect(catalog: Catalog, formula: Formula, missing: list[str]) -> str:
    """rocprofv3 lacks our own metrics, and refuses counters that do not fit in one pass."""
    from rocprof_pipeline.planning.passes import plan

    try:
        lines = plan(catalog, [formula.text]).request().splitlines()
    except ProfilerError:  # The GPU is unknown.
        lines = [" ".join(missing)]
    if len(lines) == 1:
        return f"Profile again with --pmc {lines[0].removeprefix('pmc: ')}."
    words = shlex.join([formula.text, "--gpu", str(catalog.agent.architecture)])
    return f"It takes {len(lines)} passes, which `rocprof-pipeline plan {words}` gives."


def _is_empty(scope: Scope) -> bool:
    """A caller's empty batch gives an empty frame. A file without counters is worth an error."""
    return scope.capture.description.format == "arrow" and not scope.capture.read_layouts()


def _distance(catalog: Catalog, value: Value) -> tuple[int, int]:
    return sum(map(catalog.is_unknown, value.basis.missing)), len(value.basis.missing)


@dataclass(frozen=True)
class Outcome:
    """`values` are as in `Results`. `void` has the launches in which a formula is spoilt."""

    values: dict[Node, np.ndarray]
    void: dict[Formula, Mask]

    def of(self, formula: Formula, node: Node) -> np.ndarray:
        values = self.values[node]
        return np.where(self.void[formula], np.nan, values) if formula in self.void else values


Purpose = Literal["launches", "instances", "groups"]
Trees = Callable[[Binding], dict[Formula, list[Node]]]


class _Job(NamedTuple):
    """A batch that is ready to be computed, on any thread, and what its results are judged by."""

    batch: Batch
    binding: Binding
    trees: dict[Formula, list[Node]]
    checks: dict[Formula, list[Check]]
    distinct_checks: list[Check]
    wholes: dict[Formula, tuple[Node, ...]]
    compute: Callable[[], Results]

    def done(self) -> tuple["_Job", Results]:
        return self, self.compute()


class Evaluation:
    """`computed` collects the formulas that some launch had the inputs for, and `nulls` counts the
    launches in which one is spoilt."""

    def __init__(
        self,
        scope: Scope,
        formulas: tuple[Formula, ...],
        columns: Sequence[str],
        conditions: Sequence[pl.Expr] = (),
        limit: int | None = None,
    ) -> None:
        self.scope, self.formulas = scope, formulas
        self._is_choosing = _has_choices(scope, formulas)
        self._counters, numbers = _inputs(scope, formulas, self._is_choosing)
        self._asked, self._limit = (scope, columns, numbers, conditions), limit
        self.computed: set[Formula] = set()
        self._merged = scope.capture.description.merged
        self._found: list[Diagnostic] = []
        self.nulls: Counter[tuple[Formula, Spoilt]] = Counter()

    @cached_property
    def launches(self) -> Launches:
        return Launches(*self._asked, self._limit)

    def windows(self) -> Iterator[Launches]:
        """Makes some launches at a time its `launches`, so that memory does not grow with them."""
        for launches in Launches.in_windows(*self._asked):
            self.launches = launches
            yield launches

    def batches(self, only: Rows | None = None) -> Iterator[tuple[Batch, Binding]]:
        for batch in self.launches.batches(self._counters, only):
            binding = self._bound(batch, self._is_choosing)
            if not self._is_choosing and _may_be_outdated(binding):
                binding = self._bound(batch, choosing=True)
            self.computed.update(f for f, value in binding.values.items() if value.usable)
            width = sum(value.node.size for value in binding.values.values())
            step = max(1, _RESULT_VALUES // max(width, _LEAST_WIDTH))
            for part in batch.parts(step):
                yield part, binding

    def _bound(self, batch: Batch, choosing: bool) -> Binding:
        catalog = self.scope.read_catalog(batch.block.agent_id, choosing=choosing)
        manner = self.launches.joined, self._merged, self.scope.options.over_zero == 0
        return bind(self.formulas, catalog, batch.layouts, *manner, batch.spoilt)

    def outcomes(
        self,
        batches: Iterable[tuple[Batch, Binding]],
        trees_of: Trees,
        purpose: Purpose = "launches",
    ) -> Iterator[tuple[Batch, Binding, Outcome]]:
        """`run` on each batch. Those that are yet to be decoded get a thread each."""
        prepared = (self._prepared(*each, trees_of(each[1]), purpose) for each in batches)
        for is_packed, jobs in groupby(prepared, lambda job: job.batch.block.slabs is not None):
            for job, results in (read_ahead if is_packed else map)(_Job.done, jobs):
                yield job.batch, job.binding, self._judged(job, results)

    def run(
        self,
        batch: Batch,
        binding: Binding,
        trees: dict[Formula, list[Node]],
        purpose: Purpose = "launches",
    ) -> Outcome:
        """The `trees` of each formula. Their diagnostics are kept."""
        return self._judged(*self._prepared(batch, binding, trees, purpose).done())

    def _prepared(
        self, batch: Batch, binding: Binding, trees: dict[Formula, list[Node]], purpose: Purpose
    ) -> _Job:
        values = {formula: binding.values[formula] for formula in trees}
        # The noise of a difference between passes evens out over a group, which is judged whole.
        skipped = "not negative" if purpose == "groups" else None
        checks = {f: [c for c in v.basis.checks if c.kind != skipped] for f, v in values.items()}
        every = sorted({c for its in checks.values() for c in its}, key=lambda check: check[:2])
        wholes = {
            formula: _wholes(value.node if purpose == "instances" else value.total)
            for formula, value in values.items()
        }
        roots = [*trees.values(), *(check.nodes for check in every), *wholes.values()]
        plan = plan_of(tuple(chain(*roots)), self.scope.options.over_zero)
        numbers = self.launches.numbers(batch.rows)
        compute = partial(plan.run, batch.block, numbers, self.launches.frame.height)
        return _Job(batch, binding, trees, checks, every, wholes, compute)

    def _judged(self, job: _Job, results: Results) -> Outcome:
        batch, binding, trees, checks, every, wholes, _ = job
        values = {formula: binding.values[formula] for formula in trees}
        found = [_of_recomputed(check, results) for check in every if check.kind == "recomputed"]
        for formula, value in binding.values.items():
            if formula in trees or not value.usable:
                found += _of_basis(formula, value.basis, len(batch.rows))
        void = {}
        for formula, value in values.items():
            names, everywhere = binding.catalog, np.ones(len(batch.rows), bool)
            nulls = [(why, everywhere) for why in sorted(value.basis.spoilt)]
            if not nulls:
                found.append(of_divisions(formula, results.divisions_by_zero(trees[formula])))
                nulls += _blanks(wholes[formula], results, batch.block, binding)
                nulling = (check for check in checks[formula] if check.kind != "recomputed")
                nulls += (failing(check, results, value.basis, names) for check in nulling)
            for why, rows in nulls:
                self.nulls[formula, why] += int(rows.sum())
            if masks := [rows for _, rows in nulls if rows.any()]:
                void[formula] = np.logical_or.reduce(masks)
        self.add(found)
        return Outcome(results.values, void)

    def totals(self) -> Iterator[tuple[Batch, dict[Formula, np.ndarray]]]:
        """For each launch, the sum over instances of each formula that it has the inputs for."""

        def trees_of(binding: Binding) -> dict[Formula, list[Node]]:
            return {f: [value.total] for f, value in binding.values.items() if value.usable}

        for batch, binding, outcome in self.outcomes(self.batches(), trees_of):
            totals = {f: outcome.of(f, total)[0] for f, (total,) in trees_of(binding).items()}
            for formula, values in totals.items():
                self.add(of_values(formula, binding, values))
            yield batch, totals

    def columns(self) -> dict[Formula, np.ndarray]:
        """Each formula's total for each row of `launches.frame`; NaN where it has none."""
        columns = {f: np.full(self.launches.frame.height, np.nan) for f in self.formulas}
        for batch, totals in self.totals() if columns else ():
            for formula, values in totals.items():
                columns[formula][batch.rows] = values
        return columns

    def add(self, found: Iterable[Diagnostic]) -> None:
        self._found = tallied([*self._found, *found])

    def diagnostics(self) -> list[Diagnostic]:
        of_capture = self.scope.capture.diagnostics() if self.nulls.total() else ()
        # Any short dispatch has too many cycles, and the user can do nothing about that.
        told = {"impossible_clock", "block_reads_zero"}
        told.update(each.code for each in of_capture if each.severity != "info")
        nulls = (of_spoilt(f, why, n, why.code in told) for (f, why), n in self.nulls.items())
        return tallied([*self._found, *nulls])

    def report(self) -> None:
        journal, capture = self.scope.options.journal, self.scope.capture
        journal.announce(capture.diagnostics())
        journal.report(capture, self.diagnostics())


@lru_cache(maxsize=1024)
def _wholes(root: Node) -> tuple[Node, ...]:
    """For each counter that a tree reduces, a reduction that is NaN if any instance is blank."""
    reductions = [node for node in tree.walk([root]) if node.kind == "reduce"]
    at_hand = {node.operands[0]: node for node in reductions if not node.dimensions}
    views = (node for node in tree.walk(reductions, stop=tree.viewed) if tree.viewed(node))
    wide = (view for view in views if view.size > 1)
    return tuple(at_hand.get(view) or tree.reduce(Op.SUM, view) for view in wide)


def _blanks(
    wholes: Sequence[Node], results: Results, block: Block, binding: Binding
) -> Iterator[tuple[Spoilt, Mask]]:
    """A counter that is blank on all instances was merely not collected in that dispatch."""
    for whole in wholes:
        rows, samples = np.isnan(results.values[whole][0]), tree.viewed(whole.operands[0])
        if samples and samples.detail in block.layout.slots and rows.any():
            rows &= ~np.isnan(block.counter(samples.detail)).all(axis=1)
            name = binding.labels.get(samples, samples.detail)
            yield Spoilt("missing_instances", f"{name} has no value for some instances"), rows


def _used(
    scope: Scope, formulas: Sequence[Formula], choosing: bool
) -> Iterator[tuple[Catalog, str]]:
    """Each name that the formulas use, on each kind of GPU."""
    kinds = {agent: agent_id for agent_id, agent in scope.read_agents().items() if not agent.is_cpu}
    for agent_id in kinds.values() or [-1]:
        catalog = scope.read_catalog(agent_id, choosing=choosing)
        yield from ((catalog, name) for f in formulas for name in catalog.used_by(f.expression))


def _has_choices(scope: Scope, formulas: Sequence[Formula]) -> bool:
    try:
        return any(
            catalog.choice.has_alternatives(name) for catalog, name in _used(scope, formulas, False)
        )
    except ProfilerError:
        return True


def _may_be_outdated(binding: Binding) -> bool:
    """Whether a formula lacks inputs where the capture may have those of an old, wrong one."""
    catalog, lacking = binding.catalog, (f for f, v in binding.values.items() if v.basis.missing)
    used = (
        catalog.find(name) for formula in lacking for name in catalog.used_by(formula.expression)
    )
    return any(found and found.outdated for found in used)


def _inputs(
    scope: Scope, formulas: Sequence[Formula], choosing: bool
) -> tuple[frozenset[str] | None, list[str]]:
    """The counters that may serve, or None if any might, and the dispatch columns used."""
    try:
        names = {name for _, name in _used(scope, formulas, choosing)}
    except ProfilerError:  # Binding tells whether the formula at fault matters.
        return None, list(DISPATCH_COLUMNS)
    numbers = [name for name in DISPATCH_COLUMNS if name in names]
    names -= set(numbers)
    stored_reductions = {f"{name}_{how}" for name in names for how in REDUCTIONS}
    return None if any(map(accumulated, names)) else frozenset(names | stored_reductions), numbers


def _of_basis(formula: Formula, basis: Basis, launches: int) -> Iterator[Diagnostic]:
    found = partial(Diagnostic, source=formula.title, count=launches)
    for name in sorted(basis.redefined):
        needed = ", ".join(sorted(basis.missing)) or "its inputs"
        message = f"the stored {name} is not of your definition, which needs {needed}"
        yield found("stored_formula_differs", message=message)
    if basis.missing:
        return
    for message, _ in sorted(basis.faults):
        yield found("not_computable", message=message.removeprefix(f"{formula.title}: "))
    if basis.faults or basis.spoilt:
        return
    if basis.estimated:
        message = "the source holds only sums over instances, so each was estimated by the mean"
        yield found("estimated_from_sums", message=message)
    for assumption in sorted(basis.assumed):
        yield found("estimated_by_formula", message=assumption)
    if len(basis.passes) > 1:
        yield found("cross_pass", message=f"its inputs come from {executions_of(basis)}")


def of_spoilt(formula: Formula, why: Spoilt, count: int, is_told: bool = False) -> Diagnostic:
    """A null result is no second warning, if the user `is_told` of its cause already."""
    code = why.code if why.code == "negative_amount" else "not_computable"
    message = f"it is null, since {why.reason}"
    return Diagnostic("spoilt_reading" if is_told else code, formula.title, message, count)


def of_divisions(formula: Formula, count: int) -> Diagnostic:
    return Diagnostic("division_by_zero", formula.title, "its formula divided by zero", count)


def _of_recomputed(check: Check, results: Results) -> Diagnostic:
    wrong = contradicted(check, *(results.values[node][0] for node in check.nodes))
    message = "the stored value is not what its raw counters give, so it was recomputed"
    return Diagnostic("stored_value_differs", check.name, message, int(wrong.sum()))


def of_values(formula: Formula, binding: Binding, values: Reals) -> Iterator[Diagnostic]:
    """Only a defined metric is judged: a difference typed as a formula may well be negative."""
    definition = binding.catalog.find(formula.name) if formula.name else None
    if definition is None:
        return
    below = int(np.count_nonzero(is_negative(values)))
    yield Diagnostic("negative_amount", formula.title, "a value is negative", below)
    if definition.unit == "%" and not binding.values[formula].dimensions:
        over = int(np.count_nonzero(values > _MOST_PERCENT))
        yield Diagnostic("over_100_percent", formula.title, "a percentage is over 100", over)
