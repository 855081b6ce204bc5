"""From a parsed formula to a tree over the inputs that some dispatches have.

A metric can often be had in several ways: from raw instances, from their sums, as the profiler
stored it, from one pass or from several. Each way is tried, and the soundest is taken.
"""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from rocprof_pipeline.counters.plausibility import CLOCKS
from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.metrics import definitions, tree, values
from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.metrics.names import (
    DISPATCH_COLUMNS,
    MAX_OPERATIONS,
    STORED,
    Names,
    too_large,
)
from rocprof_pipeline.metrics.recursion import Call, result_of
from rocprof_pipeline.metrics.syntax import REDUCTIONS, Expression, parse
from rocprof_pipeline.metrics.tree import Node
from rocprof_pipeline.metrics.values import AS_CYCLES, AS_DIVISOR, NO_VALUE, Check, Value
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

Passes = tuple[int, ...]


class Inputs(Protocol):
    @property
    def passes(self) -> Passes:
        """At least one, in order of preference."""

    def read(self, name: str, pass_id: int) -> Value | None:
        """The counter or stored metric of that name, if the pass has it."""

    def column(self, name: str, pass_id: int) -> Node: ...

    def comparable(self, name: str) -> bool:
        """Whether a stored metric comes from the very readings that lie beside it."""


class Binder:
    """`labels` names the reductions and inputs that it has bound, for `explain`.

    With `zero_quotients`, x/0 is 0, whatever made the divisor 0.
    """

    def __init__(self, names: Names, inputs: Inputs, zero_quotients: bool = False) -> None:
        self.names, self.inputs, self._zero_quotients = names, inputs, zero_quotients
        self.labels: dict[Node, str] = {}
        self._bound: dict[tuple[str, Passes], Value] = {}
        self._title = ""
        self._open: dict[str, None] = {}
        self._budget = 0

    def bind(self, title: str, expression: Expression) -> Value:
        passes = self.inputs.passes
        self._title, self._open, self._budget = title, {}, MAX_OPERATIONS * (2 * len(passes) - 1)
        value = result_of(self._preferring_one_pass(expression, passes))
        if len(value.basis.passes) < 2:
            return value
        # An input that several passes have should come from the one that has most of the others.
        used = list(self.names.used_by(expression))
        held = {p: sum(self.inputs.read(name, p) is not None for name in used) for p in passes}
        return result_of(
            self._expression(expression, tuple(sorted(passes, key=lambda p: -held[p])))
        )

    def _preferring_one_pass(self, expression: Expression, passes: Passes) -> Call[Value]:
        ways = []
        for some in dict.fromkeys([*((each,) for each in passes), passes]):
            ways.append((yield self._expression(expression, some)))
            if not any(_weaknesses(ways[-1])):
                break
        return _soundest(ways)

    def _expression(self, expression: Expression, passes: Passes) -> Call[Value]:
        kind, detail = expression.kind, expression.detail
        if kind == "number":
            return Value(tree.number(detail))
        if kind == "name":
            return (yield self._name(detail, passes))
        self._spend()
        operands = []
        for operand in expression.operands:
            operands.append((yield self._expression(operand, passes)))
        metric = next(reversed(self._open), self._title)
        if kind == "apply":
            value = values.attempt(metric, partial(values.apply, detail, *operands), *operands)
            by_zero = any(cause.spares == AS_DIVISOR for cause in operands[1].basis.spoilt)
            is_zero = by_zero and detail == Op.DIVIDE and self._zero_quotients
            return value.used(AS_DIVISOR) if is_zero else value
        if kind == "select":
            return values.attempt(metric, partial(values.select, operands[0], detail), *operands)
        how, removed = detail
        inner = expression.operands[0]
        name = inner.detail if inner.kind == "name" else None
        label = f"reduce({name},{how})" if name else f"a {how} in {metric}"
        unknown = values.only_sums(label, AS_CYCLES if name in CLOCKS and how == "max" else "")
        reduction = partial(values.reduce, REDUCTIONS[how], removed, unknown, *operands)
        value = values.attempt(metric, reduction, *operands)
        self.labels.setdefault(value.node, label)
        if name and removed is None:
            return self._or_stored_reduction(value.used(how), f"{name}_{how}", passes)
        return value

    def _or_stored_reduction(self, value: Value, name: str, passes: Passes) -> Value:
        """A stored `X_max` serves for `reduce(X,max)`, unless its definition says otherwise."""
        stored = self._read(name, passes)
        if stored is None or name in self._open or stored.basis.redefined:
            return value
        if self.names.text_of(name) != "reduce({},{})".format(*name.rsplit("_", 1)):
            return value
        return _soundest([value, stored] if self.inputs.comparable(name) else [stored, value])

    def _name(self, name: str, passes: Passes) -> Call[Value]:
        if (name, passes) not in self._bound:
            self._bound[name, passes] = yield self._resolve(name, passes)
        return self._bound[name, passes]

    def _resolve(self, name: str, passes: Passes) -> Call[Value]:
        definition, stored = self.names.find(name), self._read(name, passes)
        if definition is None or definition.formula is None:
            return stored or self._undefined(name, passes)
        ways = []
        for each in passes if len(passes) > 1 else ():
            ways.append((yield self._name(name, (each,))))
            if not any(_weaknesses(ways[-1])):
                return ways[-1]
        computed = yield self._computed(definition, passes, stored is not None)
        if stored is not None and stored.basis.redefined:
            lacking = frozenset(() if computed.usable else {name})
            stored, computed = None, computed.with_basis(redefined=lacking)
        if stored is None:
            if not computed.usable and self.names.has_only_outdated(definition):
                computed = NO_VALUE.spoilt_by(values.outdated(self.names.choice.why_outdated(name)))
            return _soundest([*ways, computed])
        stored = yield self._unless_outdated(name, stored, computed)
        both = stored.total, computed.total
        if definition.unit == "%" and self._can_judge(name, computed):
            stored = stored.with_basis(checks=frozenset({Check("estimated", name, both)}))
        if any(_weaknesses(computed)):
            return _soundest([*ways, stored, computed])
        if not self.inputs.comparable(name):
            return _soundest([stored, computed]) if stored.basis.spoilt else stored
        return computed.with_basis(checks=frozenset({Check("recomputed", name, both)}))

    def _unless_outdated(self, name: str, stored: Value, computed: Value) -> Call[Value]:
        """Where the capture does not say which formula gave a value, each launch must tell."""
        if name in self.names.choice.outdated:
            return stored.spoilt_by(values.outdated(self.names.choice.why_outdated(name)))
        if not (suspects := self.names.choice.suspects(name)):
            return stored
        is_estimate = _is_known(computed) and computed.basis.estimated
        nodes = [stored.total, (computed if is_estimate else NO_VALUE).total]
        for formula in map(parse, suspects):
            old = yield self._expression(formula, tuple(stored.basis.passes))
            if _is_known(old := self._judged(name, formula, old)):
                nodes.append(old.total)
        return stored.with_basis(checks=frozenset({Check("outdated", name, tuple(nodes))}))

    def _can_judge(self, name: str, value: Value) -> bool:
        """Whether `value` is an estimate from the very readings that gave the stored `name`."""
        is_sound = value.usable and len(value.basis.passes) == 1 and not value.basis.spoilt
        return is_sound and value.basis.estimated and self.inputs.comparable(name)

    def _computed(self, definition: Definition, passes: Passes, is_stored: bool) -> Call[Value]:
        name = definition.name
        if name in self._open:
            cycle = [*list(self._open)[list(self._open).index(name) :], name]
            shown = cycle if len(cycle) <= 12 else [*cycle[:6], "...", *cycle[-6:]]
            message = f"{name} is defined by itself, in a cycle: {' -> '.join(shown)}."
            raise ProfilerError(message, Status.AST_GENERATION_FAILED)
        self._spend()
        try:
            formula = self.names.formula_of(definition)
        except ProfilerError as error:
            if not (is_stored and definition.origin == STORED):
                raise
            return NO_VALUE.with_basis(faults=frozenset({(str(error), error.status)}))
        self._open[name] = None
        value = yield self._expression(formula, passes)
        del self._open[name]
        if definition.estimate:
            value = value.with_basis(assumed=frozenset({f"in {name}, {definition.estimate}"}))
        return self._judged(name, formula, value) if value.usable else value

    def _judged(self, name: str, formula: Expression, value: Value) -> Value:
        """With what follows from its being a defined metric, and not any formula."""
        if formula.kind != "apply":
            return value
        # XCCs start and stop together, so the mean of their cycles is close to the most.
        is_built_in = name in definitions.builtin().on(self.names.agent.architecture)
        if is_built_in and any(cause.spares == AS_CYCLES for cause in value.basis.spoilt):
            value = value.used(AS_CYCLES).with_basis(estimated=True)
        if name == "clock_rate":
            value = value.with_basis(checks=frozenset({Check("clock", name, (value.total,))}))
        is_mixed = len(value.basis.passes) > 1 or not self.inputs.comparable(name)
        if is_mixed and "-" in self.names.text_of(name):
            value = value.with_basis(checks=frozenset({Check("not negative", name, (value.node,))}))
        return value

    def _read(self, name: str, passes: Passes) -> Value | None:
        """From the first pass in which it is sound, or else the first that has it."""
        spoilt = None
        for pass_id in passes:
            if value := self.inputs.read(name, pass_id):
                self.labels.setdefault(value.node, name)
                if not value.basis.spoilt:
                    return value
                spoilt = spoilt or value
        return spoilt

    def _undefined(self, name: str, passes: Passes) -> Value:
        if name in DISPATCH_COLUMNS:
            node = self.inputs.column(name, passes[0])
            self.labels[node] = name
            return Value(node)
        if not self.names.is_constant(name):
            return NO_VALUE.with_basis(missing=frozenset({name}))

        def constant() -> Value:
            number = self.names.agent[name]
            return Value(tree.number(number)).with_basis(constants=frozenset({(name, number)}))

        return values.attempt(next(iter(self._open), self._title), constant)

    def _spend(self) -> None:
        self._budget -= 1
        if self._budget < 0:
            raise too_large(self._title)


def _weaknesses(value: Value) -> tuple[bool, ...]:
    """From the gravest to the lightest."""
    basis = value.basis
    several_passes = len(basis.passes) > 1
    return (
        not value.usable,
        bool(basis.spoilt),
        bool(basis.assumed),
        basis.estimated,
        several_passes,
        any(check.kind == "outdated" and len(check.nodes) > 2 for check in basis.checks),
        bool(basis.rates),
    )


def _is_known(value: Value) -> bool:
    return value.usable and not value.basis.spoilt


def _soundest(ways: Sequence[Value]) -> Value:
    """The first of the best; if none is usable the last, which was tried on all passes."""
    best = min(ways, key=_weaknesses)
    return best if best.usable else ways[-1]
