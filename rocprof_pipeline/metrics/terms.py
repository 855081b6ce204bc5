"""A metric split for grouping: terms to total over the group, and the rest, applied once."""

from dataclasses import dataclass
from functools import lru_cache

from rocprof_pipeline.counters.layouts import Layout, Span
from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.metrics import additivity, tree
from rocprof_pipeline.metrics.additivity import Degree
from rocprof_pipeline.metrics.tree import Node
from rocprof_pipeline.metrics.values import Value


@dataclass(frozen=True)
class Outline:
    """`rest` is a tree over a block with `layout`, which has the totals of the terms.

    Terms are told by position, so launches that got theirs from other passes or formats have the
    same outline. For each column, `rates` says whether it is a stored value that does not add up,
    and `counted` whether it rests on a counter. `degree` is how `rest` grows with the totals.
    `amounts` are the metrics within it that cannot be negative.
    """

    rest: Node
    layout: Layout
    rates: tuple[bool, ...]
    counted: tuple[bool, ...]
    constants: frozenset[tuple[str, float]]
    degree: Degree
    amounts: tuple[tuple[str, Node], ...]


@lru_cache(maxsize=1024)
def split(value: Value) -> tuple[list[Node], Outline]:
    terms: list[Node] = []
    spans: list[Span] = []
    rates: list[bool] = []
    counted: list[bool] = []
    outer: dict[Node, Node] = {}
    degrees: dict[Node, Degree] = {}
    whole = _taken_whole(value)
    for node in tree.walk([value.node], stop=whole.__contains__):
        if node in whole:
            within = list(tree.walk([node]))
            is_rate = not value.basis.rates.isdisjoint(within)
            spans.append(Span(f"term {len(terms)}", node.size, node.dimensions))
            terms.append(node)
            rates += [is_rate] * node.size
            counted += [any(each.kind == "samples" for each in within)] * node.size
            outer[node], degrees[node] = tree.samples(spans[-1]), int(not is_rate)
        else:
            outer[node] = tree.rebuilt(node, tuple(outer[operand] for operand in node.operands))
            degrees[node] = _degree(node, [degrees[operand] for operand in node.operands])
    amounts = tuple(
        (check.name, Value(outer[check.nodes[0]]).total)
        for check in sorted(value.basis.checks, key=lambda check: check.name)
        if check.kind == "not negative" and check.nodes[0] in outer
    )
    rest, layout = Value(outer[value.node]).total, Layout(tuple(spans))
    kinds = tuple(rates), tuple(counted)
    return terms, Outline(rest, layout, *kinds, value.basis.constants, degrees[value.node], amounts)


def _taken_whole(value: Value) -> set[Node]:
    """What is worked out for each launch: inputs, reductions, and products with its shape.

    `grid_x*grid_y` is an amount of work, which the means of its factors would not give.
    """
    whole: set[Node] = set()
    shaped: set[Node] = set()
    linear: set[Node] = set()
    for node in tree.walk([value.node]):
        is_shape = node.kind == "column" and not node.detail.startswith("duration_ns")
        if is_shape or not shaped.isdisjoint(node.operands):
            shaped.add(node)
        is_apply = node.kind == "apply"
        divides = is_apply and node.detail == Op.DIVIDE and node.operands[1].kind != "number"
        if linear.issuperset(node.operands) and not divides and node not in value.basis.rates:
            linear.add(node)
        is_product = is_apply and node.detail == Op.MULTIPLY and node in shaped and node in linear
        if is_product or node.kind in ("reduce", "samples", "column"):
            whole.add(node)
    return whole


def _degree(node: Node, operands: list[Degree]) -> Degree:
    if node.kind != "apply":
        return operands[0] if operands else 0
    first = node.operands[0]
    is_negation = first.kind == "number" and first.detail == 0
    return additivity.combined(node.detail, operands[0], operands[1], is_negation)
