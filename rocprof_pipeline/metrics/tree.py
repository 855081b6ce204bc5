"""A formula with its names resolved and its dimensions known.

Nodes are interned: equal subexpressions are one object, within a metric and between metrics. So a
tree is really a graph, and each walk over it visits a node once.
"""

import math
import operator
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any
from weakref import WeakValueDictionary

from msgspec import Struct

from rocprof_pipeline.counters.layouts import MAX_INSTANCES, Dimensions, Span
from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

# The one axis of samples whose coordinates are unknown.
UNPLACED = "unplaced"


class Node(Struct, frozen=True, eq=False, weakref=True):
    """By `kind`, `detail` is a number's value, a counter's or column's name, or an `Op`.

    That of a selection is the indexes that it keeps along each of its operand's dimensions.
    """

    kind: str
    detail: Any
    operands: tuple["Node", ...]
    dimensions: Dimensions
    size: int

    def __repr__(self) -> str:
        return f"<{self.kind} {self.detail}>"  # In full, a shared operand would be shown each time.


_interned: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()
_interning = threading.Lock()


def _node(kind: str, detail: Any, operands: tuple[Node, ...], dimensions: Dimensions) -> Node:
    key = (kind, detail.hex() if kind == "number" else detail, operands, dimensions)
    with _interning:
        return _interned.setdefault(
            key, Node(kind, detail, operands, dimensions, size_of(dimensions))
        )


def size_of(dimensions: Dimensions) -> int:
    return math.prod(extent for _, extent in dimensions) if dimensions else 1


def number(value: float) -> Node:
    return _node("number", float(value), (), ())


def samples(span: Span) -> Node:
    """The values of a span; NaN in a block that lacks it."""
    unplaced = ((UNPLACED, span.count),) if span.count > 1 else ()
    return _node("samples", span.counter, (), span.dimensions or unplaced)


def column(name: str) -> Node:
    """One value for each dispatch, given beside the block."""
    return _node("column", name, (), ())


ARITHMETIC: dict[Op, Callable[[Any, Any], Any]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
    Op.QUOTIENT: operator.truediv,
}


def apply(op: Op, *operands: Node) -> Node:
    """An operation value by value: on three operands for WHERE, else on two."""
    left, right = operands[:2]
    if op in ARITHMETIC and left.kind == right.kind == "number" and right.detail != 0:
        return number(ARITHMETIC[op](left.detail, right.detail))
    shapes = [node.dimensions for node in operands]
    return _node("apply", op, operands, lined_up(shapes) if any(shapes) else ())


def lined_up(shapes: Iterable[Dimensions]) -> Dimensions:
    """The widest of `shapes`, over which the others are repeated by dimension name."""
    widest, *others = sorted(shapes, key=len, reverse=True)
    for other in others:
        if not set(other) <= set(widest):
            raise ProfilerError(
                f"operands with the dimensions {shown(widest)} and {shown(other)} cannot line up; "
                "reduce or select one of them first",
                Status.AST_GENERATION_FAILED,
            )
    if size_of(widest) > MAX_INSTANCES:
        raise ProfilerError(f"it has more than the limit of {MAX_INSTANCES:,} instances")
    return widest


def shown(dimensions: Dimensions) -> str:
    return f"[{', '.join(f'{name}={extent}' for name, extent in dimensions)}]"


def reduce(op: Op, operand: Node, removed: Collection[str] | None = None) -> Node:
    """SUM, AVR, MIN or MAX over the `removed` dimensions, or over all."""
    if operand.kind == "number":
        return operand
    kept = () if removed is None else tuple(d for d in operand.dimensions if d[0] not in removed)
    return _node("reduce", op, (operand,), kept)


def select(operand: Node, chosen: Mapping[str, tuple[int, ...]]) -> Node:
    """Keep the `chosen` indexes, which must exist. A dimension that is left with one goes."""
    kept = tuple(chosen.get(name, tuple(range(extent))) for name, extent in operand.dimensions)
    extents = zip(operand.dimensions, map(len, kept), strict=True)
    dimensions = tuple((name, extent) for (name, _), extent in extents if extent > 1)
    if dimensions == operand.dimensions:
        return operand
    return _node("select", kept, (operand,), dimensions)


def viewed(node: Node) -> Node | None:
    """The samples that `node` is, or selects from."""
    while node.kind == "select":
        node = node.operands[0]
    return node if node.kind == "samples" else None


def rebuilt(node: Node, operands: tuple[Node, ...]) -> Node:
    """`node` over other operands of the same dimensions."""
    return _node(node.kind, node.detail, operands, node.dimensions)


def walk(roots: Iterable[Node], stop: Callable[[Node], object] | None = None) -> Iterator[Node]:
    """Each node once, after its operands. Those of a node for which `stop` holds are left out."""
    seen: set[Node] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, ready = stack.pop()
        if ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if not (stop and stop(node)):
                stack.extend((operand, False) for operand in reversed(node.operands))
