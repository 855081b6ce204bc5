"""A bound formula with what is known about it, and the operations of the language on such values.

A source may hold only the sum over a counter's instances. What is linear in the instances is still
exact then, and a quotient is estimated from their means. Extremes and products depend on how the
instances differ, so they are unknown.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple

from rocprof_pipeline.counters.layouts import Dimensions
from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.metrics import tree
from rocprof_pipeline.metrics.tree import UNPLACED, Node
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

# The spread of a sum over an unknown number of instances.
UNCOUNTED: Dimensions = ((UNPLACED, 0),)

# A basis is merged at each step, so without a cap a long chain of metrics would take squared time.
_MOST_KEPT = 64


class Spoilt(NamedTuple):
    """Why a value is null although its inputs are there. `code` is the diagnostic of the cause.

    `spares` is the one use of it that is still right: a reduction, or one of the two below.
    """

    code: str
    reason: str
    spares: str = ""


AS_CYCLES, AS_DIVISOR = "as the cycles of a built-in metric", "as a divisor"


def outdated(reason: str) -> Spoilt:
    return Spoilt("outdated_formula", reason)


class Check(NamedTuple):
    """What must hold of the metric `name` in each launch.

    For the first two kinds, `nodes` are its stored and its recomputed value; else its own.
    For "outdated" they are the stored one, an estimate or NaN, and each outdated formula's.
    """

    kind: Literal["recomputed", "estimated", "outdated", "not negative", "clock"]
    name: str
    nodes: tuple[Node, ...]


@dataclass(frozen=True)
class Basis:
    """`rates` are stored values that do not add up.

    `redefined` are stored values that were passed over, as the user's definition differs.
    `assumed` says what makes a formula of the library an estimate.
    """

    passes: frozenset[int] = frozenset()
    constants: frozenset[tuple[str, float]] = frozenset()
    missing: frozenset[str] = frozenset()
    faults: frozenset[tuple[str, Status]] = frozenset()
    spoilt: frozenset[Spoilt] = frozenset()
    rates: frozenset[Node] = frozenset()
    redefined: frozenset[str] = frozenset()
    checks: frozenset[Check] = frozenset()
    assumed: frozenset[str] = frozenset()
    estimated: bool = False

    def __or__(self, other: "Basis") -> "Basis":
        merged: dict[str, Any] = {f: getattr(self, f) | getattr(other, f) for f in _FIELDS}
        for capped in ("missing", "faults", "spoilt", "checks"):
            if len(merged[capped]) > _MOST_KEPT:
                kept = sorted(merged[capped], key=_in_order)[:_MOST_KEPT]
                merged[capped] = frozenset(kept)
        return Basis(**merged)


_FIELDS = [field.name for field in fields(Basis)]


def _in_order(fact: Any) -> Any:
    return fact[:2] if isinstance(fact, Check) else fact


@dataclass(frozen=True)
class Value:
    """With a `spread`, `node` is the sum over instances of those dimensions.

    `indexes` has the hardware's own indexes along each dimension that a selection has thinned.
    """

    node: Node
    basis: Basis = Basis()
    spread: Dimensions = ()
    indexes: tuple[tuple[str, tuple[int, ...]], ...] = ()

    @property
    def axes(self) -> dict[str, Sequence[int]]:
        """The indexes along each dimension of `node`."""
        return {name: range(extent) for name, extent in self.node.dimensions} | dict(self.indexes)

    @property
    def usable(self) -> bool:
        return not (self.basis.missing or self.basis.faults)

    @property
    def dimensions(self) -> Dimensions:
        return self.spread or self.node.dimensions

    @property
    def total(self) -> Node:
        """The sum over instances, which is what `metrics` gives."""
        return tree.reduce(Op.SUM, self.node) if self.node.dimensions else self.node

    def with_basis(self, **basis: Any) -> "Value":
        return replace(self, basis=self.basis | Basis(**basis))

    def spoilt_by(self, *causes: Spoilt) -> "Value":
        return self.with_basis(spoilt=frozenset(causes))

    def used(self, how: str) -> "Value":
        """Without the causes that spare this use."""
        kept = frozenset(cause for cause in self.basis.spoilt if cause.spares != how)
        return replace(self, basis=replace(self.basis, spoilt=kept))


NO_VALUE = Value(tree.number(math.nan))


def apply(op: Op, left: Value, right: Value) -> Value:
    basis = left.basis | right.basis
    if not (left.spread or right.spread):
        thinned = dict(right.indexes) | dict(left.indexes)
        return Value(tree.apply(op, left.node, right.node), basis, (), tuple(thinned.items()))
    spread = tree.lined_up([left.dimensions, right.dimensions])
    if op in (Op.ADD, Op.SUBTRACT):
        node = tree.apply(op, _total_over(spread, left), _total_over(spread, right))
    elif not right.dimensions or (op == Op.MULTIPLY and not left.dimensions):
        node = tree.apply(op, left.node, right.node)
    else:
        means = tree.apply(op, _mean(left), _mean(right))
        node = _scaled(Op.MULTIPLY, means, _count(spread))
        unknown = frozenset({only_sums("a product of instances")})
        basis |= Basis(spoilt=unknown) if op == Op.MULTIPLY else Basis(estimated=True)
    return Value(node, basis, spread)


def only_sums(wanted: str, spares: str = "") -> Spoilt:
    reason = f"it needs {wanted}, and the source holds only sums over instances"
    return Spoilt("estimated_from_sums", f"{reason}; rocpd and JSON keep each one", spares)


def reduce(op: Op, removed: Collection[str] | None, unknown: Spoilt, value: Value) -> Value:
    """`unknown` spoils an extreme of which only the sum is known. Its node is then the mean."""
    if removed is not None:
        _require_coordinates(value.dimensions)
    if not value.spread:
        return _with_node(value, tree.reduce(op, value.node, removed), dict(value.indexes))
    gone = tuple(d for d in value.spread if removed is None or d[0] in removed)
    node = value.node if op == Op.SUM else _scaled(Op.DIVIDE, value.node, _count(gone))
    kept = tuple(d for d in value.spread if d not in gone)
    # The reduction stays in the tree, as it marks what `by` totals.
    reduced = Value(tree.reduce(Op.SUM, node), value.basis, kept)
    return reduced.spoilt_by(unknown) if op in (Op.MIN, Op.MAX) and gone else reduced


def select(value: Value, chosen: Mapping[str, tuple[int, ...]]) -> Value:
    _require_coordinates(value.dimensions)
    positions = {}
    for name, indexes in chosen.items():
        held = value.axes.get(name, range(dict(value.spread).get(name, 1)))
        for index in set(indexes).difference(held):
            span = f"0 to {held[-1]}" if isinstance(held, range) else f"just {list(held)}"
            message = f"it selects index {index} of {name}, which has {span}"
            raise ProfilerError(message, Status.DIM_NOT_FOUND)
        positions[name] = tuple(map(held.index, indexes))
    if any(len(chosen.get(name, range(extent))) < extent for name, extent in value.spread):
        raise ProfilerError(
            "it selects instances, and the source holds only their sum; rocpd and JSON keep them",
            Status.DIM_NOT_FOUND,
        )
    return _with_node(value, tree.select(value.node, positions), {**dict(value.indexes), **chosen})


def _with_node(value: Value, node: Node, indexes: Mapping[str, tuple[int, ...]]) -> Value:
    kept = tuple((name, indexes[name]) for name, _ in node.dimensions if name in indexes)
    return replace(value, node=node, indexes=kept)


def attempt(metric: str, operation: Callable[[], Value], *operands: Value) -> Value:
    """The operation's value. If it or an operand has none, the basis says why."""
    basis = Basis()
    if all(operand.usable for operand in operands):
        try:
            return operation()
        except ProfilerError as error:
            basis = Basis(faults=frozenset({(f"{metric}: {error}", error.status)}))
    for operand in operands:
        basis |= operand.basis
    return replace(NO_VALUE, basis=basis)


def _require_coordinates(dimensions: Dimensions) -> None:
    if dimensions == UNCOUNTED:
        _count(dimensions)
    if UNPLACED in dict(dimensions):
        raise ProfilerError(
            "it needs the coordinates of samples that have none: there are fewer than the "
            "hardware's instances, or the topology is unknown (see scan(agent=...))",
            Status.DIM_NOT_FOUND,
        )


def _count(dimensions: Dimensions) -> int:
    if dimensions == UNCOUNTED:
        raise ProfilerError(
            "the source holds only a sum, and the GPU's topology does not tell over how many "
            "instances; supply it with scan(agent=...)",
            Status.AGENT_NOT_FOUND,
        )
    return tree.size_of(dimensions)


def _scaled(op: Op, node: Node, factor: int) -> Node:
    return node if factor == 1 else tree.apply(op, node, tree.number(factor))


def _mean(value: Value) -> Node:
    return _scaled(Op.DIVIDE, value.total, _count(value.dimensions))


def _total_over(spread: Dimensions, value: Value) -> Node:
    if value.dimensions == spread:
        return value.total
    return _scaled(Op.MULTIPLY, value.total, _count(spread) // _count(value.dimensions))
