"""From formulas to the trees of `metrics`, whose leaves are inputs and aggregates.

A tree is arithmetic only. An aggregate over dispatches is a leaf, with a tree of its own.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache, reduce
from typing import NamedTuple

from rocprof_pipeline.analysis.panels.files import Release
from rocprof_pipeline.analysis.panels.machine import EMPIRICAL, STATED, derived
from rocprof_pipeline.analysis.panels.readings import Input, NotCollected
from rocprof_pipeline.analysis.panels.syntax import PLACEHOLDER, Part, postfix
from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.metrics import tree
from rocprof_pipeline.metrics.tree import Node, apply
from rocprof_pipeline.tables.errors import ProfilerError, nearest

_ZERO, _ONE, _HUNDRED, _NOTHING = map(tree.number, (0, 1, 100, math.nan))


class Term(NamedTuple):
    """`stage` counts the aggregates that must be worked out one after another before it."""

    node: Node
    per_dispatch: bool = False
    stage: int = 0


class Aggregate(NamedTuple):
    """`how` is a function of the language, COUNT, or FRACTION: the largest fractional part."""

    how: str
    operand: Node
    stage: int
    quantile: float = 0.5


class Formula(NamedTuple):
    """It has no value if anything is `missing`, or where one of `fractions` is above 0.

    `counts` tell how many dispatches each of its SUMs covers.
    """

    term: Term
    inputs: set[Input]
    variables: set[str]
    fractions: set[Node]
    counts: set[Node]
    missing: list[str]


_ONES = Term(_ONE, per_dispatch=True)


def blank(*reasons: str) -> Formula:
    return Formula(Term(_NOTHING), set(), set(), set(), set(), list(reasons))


def _floor(value: Node) -> Node:
    return apply(Op.SUBTRACT, value, apply(Op.MODULO, value, _ONE))


def _truncated(value: Node) -> Node:
    ceiling = apply(Op.SUBTRACT, _ZERO, _floor(apply(Op.SUBTRACT, _ZERO, value)))
    return apply(Op.WHERE, apply(Op.LESS, value, _ZERO), ceiling, _floor(value))


def _rounded(value: Node, decimals: Node) -> Node:
    """A plain number is rounded as by Python and all else as by NumPy; 2.675 tells them apart."""
    if value.kind == decimals.kind == "number" and decimals.detail in range(20):
        return tree.number(round(value.detail, int(decimals.detail)))
    return apply(Op.ROUND, value, decimals)


def _zero_if_alone(dispatches: Node, deviation: Node) -> Node:
    return apply(Op.WHERE, apply(Op.EQUAL, dispatches, _ONE), _ZERO, deviation)


def _percentage(value: Node, peak: Node) -> Node:
    """NaN, and not 0, of an infinite peak."""
    finite = apply(Op.ADD, peak, apply(Op.SUBTRACT, peak, peak))
    return apply(Op.MULTIPLY, apply(Op.QUOTIENT, value, finite), _HUNDRED)


def _of(op: Op) -> Callable[..., Node]:
    return lambda *operands: apply(op, *operands)


def _logical(op: Op) -> Callable[..., Node]:
    return lambda *operands: apply(op, *(apply(Op.NOT_EQUAL, node, _ZERO) for node in operands))


_OPERATORS: dict[str, Callable[..., Node]] = {
    "+": _of(Op.ADD),
    "-": _of(Op.SUBTRACT),
    "*": _of(Op.MULTIPLY),
    "/": lambda left, right: left if right is _ONE else apply(Op.QUOTIENT, left, right),
    "%": _of(Op.MODULO),
    "**": _of(Op.POWER),
    "//": lambda left, right: _floor(apply(Op.QUOTIENT, left, right)),
    "==": _of(Op.EQUAL),
    "!=": _of(Op.NOT_EQUAL),
    "<": _of(Op.LESS),
    "<=": _of(Op.LESS_EQUAL),
    ">": lambda left, right: apply(Op.LESS, right, left),
    ">=": lambda left, right: apply(Op.LESS_EQUAL, right, left),
    **dict.fromkeys(("&", "and"), _logical(Op.MINIMUM)),
    **dict.fromkeys(("|", "or"), _logical(Op.MAXIMUM)),
    "else": lambda value, condition, other: apply(Op.WHERE, condition, value, other),
}
_AGGREGATES = ("AVG", "SUM", "MIN", "MAX", "MEDIAN", "STD")
_PAIRWISE = {
    "MIN": _of(Op.MINIMUM),
    "MAX": _of(Op.MAXIMUM),
    "MOD": _of(Op.MODULO),
    "ROUND": _rounded,
    "NOISE_CLAMP": lambda difference, _: apply(Op.MAXIMUM, difference, _ZERO),
}
_FUNCTIONS = (*_AGGREGATES, "ROUND", "MOD", "QUANTILE", "TO_INT", "NOISE_CLAMP")


class Terms:
    """The formulas of one GPU's panels. `inputs` and `aggregates` tell what each leaf is."""

    def __init__(
        self,
        stated: Mapping[str, float],
        normalization: str,
        release: Release,
        find: Callable[[str, str | None], Input],
    ) -> None:
        self.inputs: dict[Node, Input] = {}
        self.aggregates: dict[Node, Aggregate] = {}
        self._stated, self._release, self._find = stated, release, cache(find)
        self._derived = derived(normalization, release)
        self._leaves: dict[Input | Aggregate, Node] = {}
        self._formulas: dict[tuple[str, str | None, int | None], Formula] = {}

    def formula(self, text: str, level: str | None = None, channel: int | None = None) -> Formula:
        """Raises `ProfilerError` if it is not one of the language."""
        if (text, level, channel) not in self._formulas:
            self._formulas[text, level, channel] = self._lowered(text, level, channel)
        return self._formulas[text, level, channel]

    def statistic(self, formula: Formula, how: str, quantile: float) -> Formula:
        return formula._replace(term=self._aggregated(how, formula.term, quantile))

    def percentage(self, value: Formula, peak: Formula) -> Formula:
        return Formula(
            _combined(_percentage, [value.term, peak.term]),
            value.inputs | peak.inputs,
            value.variables | peak.variables,
            value.fractions | peak.fractions,
            value.counts | peak.counts,
            value.missing + peak.missing,
        )

    def _lowered(self, text: str, level: str | None, channel: int | None) -> Formula:
        formula, stack = blank(), list[Term]()
        if channel is None and PLACEHOLDER in text:
            raise ProfilerError(f"it has {PLACEHOLDER}, and its table has no placeholder_range")
        for part in postfix(text):
            if not part.operands:
                name = part.detail.replace(PLACEHOLDER, str(channel))
                stack.append(self._leaf(part.kind, name, level, formula))
                continue
            operands = stack[-part.operands :]
            stack[-len(operands) :] = [self._applied(part, operands, formula)]
        return formula._replace(term=stack[0])

    def _leaf(self, kind: str, name: str, level: str | None, formula: Formula) -> Term:
        if kind == "number":
            return Term(tree.number(float(name)))
        if kind == "variable":
            return self._variable(name, level, formula)
        try:
            found = self._find(name, level)
        except NotCollected as why:
            formula.missing.append(str(why))
            return Term(_NOTHING, per_dispatch=True)
        formula.inputs.add(found)
        self.inputs[leaf := self._named(found)] = found
        return Term(leaf, per_dispatch=True)

    def _variable(self, name: str, level: str | None, formula: Formula) -> Term:
        formula.variables.add(name)
        if name in self._stated:
            return Term(tree.number(self._stated[name]))
        if name in STATED:
            formula.missing.append(f"the capture does not state {name}")
            return Term(_NOTHING)
        if name.endswith(EMPIRICAL):
            formula.missing.append(f"no roofline.csv gives {name.removesuffix(EMPIRICAL)}")
            return Term(_NOTHING)
        if name not in self._derived:
            known = (*STATED, *self._derived)
            raise ProfilerError(f"${name} is not a variable.{nearest(name, known)}")
        inner = self.formula(self._derived[name], level if name == "denom" else None)
        if name == "denom" and inner.term.node is _ONE and self._release > Release.V3_3:
            return _ONES  # Its SUM is the number of dispatches.
        formula.inputs.update(inner.inputs)
        formula.variables.update(inner.variables)
        formula.missing.extend(inner.missing)
        return inner.term

    def _applied(self, part: Part, operands: list[Term], formula: Formula) -> Term:
        name, first, count = part.detail, operands[0], len(operands)
        if part.kind == "operator":
            return _combined(_OPERATORS[name], operands)
        if (name, count) == ("STD", 1) and first.per_dispatch and self._release > Release.V3_3:
            both = [self._aggregated("SUM", _ONES), self._aggregated(name, first)]
            return _combined(_zero_if_alone, both)
        if (name, count) == ("SUM", 1) and first.per_dispatch:
            formula.counts.add(self._aggregated("COUNT", first).node)
        if name in _AGGREGATES and count == 1:
            return self._aggregated(name, first)
        if name in _PAIRWISE and (count == 2 or name in _AGGREGATES):
            return _combined(lambda *nodes: reduce(_PAIRWISE[name], nodes), operands)
        if (name, count) == ("QUANTILE", 2):
            quantile = operands[1].node
            if quantile.kind != "number" or not 0 <= quantile.detail <= 1:
                raise ProfilerError("QUANTILE takes a number from 0 to 1")
            return self._aggregated(name, first, quantile.detail)
        if (name, count) == ("TO_INT", 1):
            if not first.per_dispatch:
                return _combined(_truncated, operands)
            formula.fractions.add(self._aggregated("FRACTION", first).node)
            return first
        if name in _FUNCTIONS:
            raise ProfilerError(f"{name} cannot take {count} arguments")
        raise ProfilerError(f"{name} is not a function.{nearest(name, _FUNCTIONS)}")

    def _aggregated(self, how: str, operand: Term, quantile: float = 0.5) -> Term:
        if not operand.per_dispatch:
            return Term(_NOTHING) if how == "STD" else operand
        aggregate = Aggregate(how, operand.node, operand.stage, quantile)
        self.aggregates[leaf := self._named(aggregate)] = aggregate
        return Term(leaf, False, operand.stage + 1)

    def _named(self, leaf: Input | Aggregate) -> Node:
        if leaf not in self._leaves:  # It is unlike any other, so it need not be interned.
            self._leaves[leaf] = Node("column", f"#{len(self._leaves)}", (), (), 1)
        return self._leaves[leaf]


def _combined(operation: Callable[..., Node], operands: list[Term]) -> Term:
    nodes, per_dispatch, stages = zip(*operands, strict=True)
    return Term(operation(*nodes), any(per_dispatch), max(stages))
