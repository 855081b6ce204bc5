"""Trees evaluated with NumPy, which finishes a small job sooner than numba is loaded.

It also serves jobs of any size that need no single instance: those over a CSV's sums, a lake's, or
a panel's columns. A value is an array of dispatches by dimensions. NaN is as in `kernels.steps`.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.metrics.tree import ARITHMETIC, Node, viewed, walk

Reals = NDArray[np.float64]

_STORED = {Op.SUM: "sum", Op.AVR: "sum", Op.MIN: "min", Op.MAX: "max"}
_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    **ARITHMETIC,
    Op.MINIMUM: np.minimum,
    Op.MAXIMUM: np.maximum,
    Op.LESS: np.less,
    Op.LESS_EQUAL: np.less_equal,
    Op.EQUAL: np.equal,
    Op.NOT_EQUAL: np.not_equal,
    Op.WHERE: lambda condition, a, b: np.where(condition != 0, a, b),
    Op.ROUND: lambda a, digits: np.rint(a * 10.0**digits) / 10.0**digits,
    Op.MODULO: np.mod,
    Op.POWER: np.power,
}
_OF_SAMPLES: dict[Op, np.ufunc] = {Op.MIN: np.minimum, Op.MAX: np.maximum}
_OF_RESULTS: dict[Op, np.ufunc] = {Op.MIN: np.fmin, Op.MAX: np.fmax}


def nodes_of(trees: Sequence[Node]) -> list[Node]:
    """Each after its operands. A counter that is only reduced as a whole is not among them."""
    return list(walk(trees, stop=_is_whole_counter))


def around_instances(trees: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """Of trees that have one value a dispatch: the nodes that make one of instances, and as
    `nodes_of`, all but what lies below those."""

    def is_last(node: Node) -> bool:
        return _is_whole_counter(node) or node.kind in ("reduce", "select")

    nodes = list(walk(trees, stop=is_last))
    return [node for node in nodes if is_last(node) and not _is_whole_counter(node)], nodes


def has_instances(nodes: Sequence[Node]) -> bool:
    return any(node.dimensions or node.kind == "select" for node in nodes)


def stored_counters(nodes: Sequence[Node], block: Block) -> dict[Node, Reals | None]:
    """The counters among `nodes` and their reductions; None for those that need computing."""
    slots, values = block.layout.slots, dict[Node, Reals | None]()
    for node in filter(_is_whole_counter, nodes):
        op, samples = (node.detail, node.operands[0]) if node.operands else (Op.SUM, node)
        held = slots.get(samples.detail, slice(0, 0))
        if held.stop - held.start != samples.size:
            values[node] = np.full((1, *_extents(node)), np.nan)
        elif node.dimensions or (reduced := block.reduced(samples.detail, _STORED[op])) is None:
            values[node] = None
        else:
            values[node] = reduced / samples.size if op == Op.AVR else reduced
    return values


@np.errstate(all="ignore")
def evaluate(
    nodes: Sequence[Node],
    roots: Sequence[Node],
    block: Block,
    stored: Mapping[Node, Reals | None],
    columns: Mapping[str, NDArray[Any]],
    over_zero: float,
) -> tuple[dict[Node, Reals], dict[Node, int]]:
    """Instances by dispatches for each root, and how often each division was by zero."""
    values, zero_divisions, rows = dict[Node, Reals](), {}, len(block.dispatches)
    uses = Counter([*roots, *(operand for node in nodes for operand in node.operands)])
    for node in nodes:
        value: Any = stored.get(node)
        if node in stored:
            values[node] = _of_counter(node, block) if value is None else value
            continue
        operands = [values[operand] for operand in node.operands]
        if node.kind == "apply":
            operands = [_spread(values[operand], operand, node) for operand in node.operands]
            value = _FUNCTIONS[node.detail](*operands)
        elif node.kind == "reduce":
            value = _reduced(node, operands[0])
        elif node.kind == "select":
            value = operands[0][(slice(None), *np.ix_(*node.detail))]
            value = value.reshape(len(value), *_extents(node))
        else:
            value = [node.detail] if node.kind == "number" else columns[node.detail]
        if node.kind == "apply" and node.detail == Op.DIVIDE and not operands[1].all():
            by_zero = (operands[1] == 0) & ~np.isnan(operands[0])
            zero_divisions[node] = int(np.broadcast_to(by_zero, (rows, *_extents(node))).sum())
            value = np.where(by_zero, over_zero, value)
        values[node] = np.asarray(value, np.float64)
        uses.subtract(node.operands)
        for spent in {operand for operand in node.operands if not uses[operand]}:
            del values[spent]
    flat = ((root, values[root].reshape(-1, root.size).T) for root in roots)
    return {root: np.broadcast_to(its, (root.size, rows)) for root, its in flat}, zero_divisions


def _of_counter(node: Node, block: Block) -> Reals:
    samples = node.operands[0] if node.operands else node
    values = block.counter(samples.detail).reshape(-1, *_extents(samples))
    return _reduced(node, values) if node.operands else values


def _reduced(node: Node, values: Reals) -> Reals:
    (operand,), op = node.operands, node.detail
    axes = tuple(at for at, each in enumerate(operand.dimensions, 1) if each not in node.dimensions)
    if not axes:
        return values
    is_view = viewed(operand) is not None
    if op in _OF_SAMPLES:
        return np.asarray((_OF_SAMPLES if is_view else _OF_RESULTS)[op].reduce(values, axes))
    values = np.ascontiguousarray(values)  # The order of additions follows that in memory.
    total, count = values.sum(axes), operand.size // node.size
    if not is_view and (absent := np.isnan(values)).any():
        count = (~absent).sum(axes)
        total = np.where(count, np.nansum(values, axes), np.nan)
    return np.asarray(total / count if op == Op.AVR else total)


def _spread(values: Reals, operand: Node, node: Node) -> Reals:
    """An operand's values with the axes of `node`, to be repeated over those that it lacks."""
    if operand.dimensions == node.dimensions:
        return values
    order = [1 + operand.dimensions.index(d) for d in node.dimensions if d in operand.dimensions]
    shape = [each[1] if each in operand.dimensions else 1 for each in node.dimensions]
    return values.transpose(0, *order).reshape(len(values), *shape)


def _extents(node: Node) -> list[int]:
    return [extent for _, extent in node.dimensions]


def _is_whole_counter(node: Node) -> bool:
    return (node.operands[0] if node.kind == "reduce" else node).kind == "samples"
