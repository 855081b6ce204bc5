"""Whether a metric adds up over launches: as declared, or if it doubles when its inputs do."""

from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.metrics.names import DISPATCH_COLUMNS, Names
from rocprof_pipeline.metrics.recursion import Call, result_of
from rocprof_pipeline.metrics.syntax import Expression
from rocprof_pipeline.tables.errors import ProfilerError

# The power of 2 by which a value grows when all inputs double, if there is one.
Degree = int | None

_AS_ALL_GROW = dict.fromkeys(DISPATCH_COLUMNS, 1)
# A launch of twice the work has twice the grid, but not along each axis, and the same workgroups.
_AS_WORK_GROWS = {
    name: int(name in ("duration_ns", "grid_size", "grid_x")) for name in _AS_ALL_GROW
}


def adds_up(names: Names, expression: Expression) -> bool:
    """It must double with the work, and not be so much for each workgroup, row or byte of LDS."""
    try:
        if result_of(_degree(names, expression, dict(_AS_WORK_GROWS))) != 1:
            return False
        overall = result_of(_degree(names, expression, dict(_AS_ALL_GROW)))
    except ProfilerError:  # A formula that the capture states, and that we cannot parse.
        return False
    return overall is None or overall >= 1


def combined(op: Op, left: Degree, right: Degree, is_negation: bool) -> Degree:
    if left is None or right is None:
        return None
    if op in (Op.MULTIPLY, Op.DIVIDE):
        return left + right if op == Op.MULTIPLY else left - right
    return right if left == right or is_negation else None


def _degree(names: Names, expression: Expression, known: dict[str, Degree]) -> Call[Degree]:
    if expression.kind == "name":
        if expression.detail not in known:
            known[expression.detail] = None  # Ends a cycle, which binding reports.
            known[expression.detail] = yield _degree_of_name(names, expression.detail, known)
        return known[expression.detail]
    degrees = []
    for operand in expression.operands:
        degrees.append((yield _degree(names, operand, known)))
    if expression.kind != "apply":
        return degrees[0] if degrees else 0
    first = expression.operands[0]
    is_negation = first.kind == "number" and first.detail == 0
    return combined(expression.detail, degrees[0], degrees[1], is_negation)


def _degree_of_name(names: Names, name: str, known: dict[str, Degree]) -> Call[Degree]:
    found = names.find(name)
    if found is None:
        # rocprofiler-compute's name for the total of a level over all cycles.
        return 0 if names.is_constant(name) else 1 if name.endswith("_ACCUM") else None
    if found.adds_up is not None:
        return int(found.adds_up)
    if not found.formula or names.text_of(name) == f"reduce({name.removesuffix('_sum')},sum)":
        return 1
    return (yield _degree(names, names.formula_of(found), known))
