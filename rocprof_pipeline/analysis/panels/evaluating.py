"""Running the trees: first those under aggregates, stage by stage, and then those of the cells."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.analysis.panels.readings import Readings, Reals
from rocprof_pipeline.analysis.panels.terms import Terms
from rocprof_pipeline.counters.layouts import Block, Layout
from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.metrics import tree
from rocprof_pipeline.metrics.plan import Plan
from rocprof_pipeline.metrics.tree import Node

# Quantiles need all launches at once, so memory is bounded by taking only some trees at a time:
# many for each reading of the samples, and few for each plan, whose results then stay in cache.
# Samples that fit in memory are not copied, but picked from for each plan.
_VALUES_READ_AT_ONCE = 1 << 25
_VALUES_RUN_AT_ONCE = 1 << 19

Values = dict[Node, Reals]


class Groups:
    """Runs of adjacent launches, of the given sizes."""

    def __init__(self, sizes: NDArray[np.int64]) -> None:
        self.sizes = sizes
        self.starts = np.cumsum(sizes) - sizes
        self.launches = int(sizes.sum())

    def spread(self, values: Reals) -> Reals:
        """From a value for each group to one for each launch."""
        return np.repeat(values, self.sizes, axis=-1)

    def reduce(self, function: np.ufunc, values: NDArray[np.generic]) -> Reals:
        return function.reduceat(values, self.starts, axis=1, dtype=np.float64)


class _Operand(NamedTuple):
    """A tree with a value for each launch, and the leaves that stand for its aggregates."""

    stage: int
    root: Node
    aggregates: list[Node]


def evaluate(roots: Sequence[Node], terms: Terms, readings: Readings, groups: Groups) -> Values:
    """The value of each tree, which has no input outside an aggregate, for each group."""
    known: Values = {}
    is_held = readings.hold(terms.inputs.values(), _VALUES_READ_AT_ONCE)

    def read(operands: list[_Operand]) -> Values:
        walked = tree.walk(each.root for each in operands)
        leaves = [node for node in walked if node in terms.inputs]
        return dict(zip(leaves, readings.values([terms.inputs[n] for n in leaves]), strict=True))

    def aggregated(inputs: Values | None, few: list[_Operand]) -> Values:
        return _aggregated(terms, groups, read(few) if inputs is None else inputs, known, few)

    for many in _slices(_operands(terms), _VALUES_READ_AT_ONCE // readings.rows_read):
        work = partial(aggregated, None if is_held else read(many))
        for _, stage in groupby(many, lambda operand: operand.stage):
            for found in read_ahead(work, _slices([*stage], _VALUES_RUN_AT_ONCE // readings.rows)):
                known |= found
    return _run(roots, known, len(groups.sizes))


def _operands(terms: Terms) -> list[_Operand]:
    leaves: dict[tuple[int, Node], list[Node]] = defaultdict(list)
    for leaf, aggregate in terms.aggregates.items():
        leaves[aggregate.stage, aggregate.operand].append(leaf)
    return sorted((_Operand(*key, own) for key, own in leaves.items()), key=lambda o: o.stage)


def _slices(operands: list[_Operand], size: int) -> Iterator[list[_Operand]]:
    size = max(size, 1)
    return (operands[start : start + size] for start in range(0, len(operands), size))


def _aggregated(
    terms: Terms, groups: Groups, inputs: Values, known: Values, operands: list[_Operand]
) -> Values:
    roots = [operand.root for operand in operands]
    columns = {
        leaf: inputs[leaf] if leaf in inputs else groups.spread(known[leaf])
        for leaf in tree.walk(roots)
        if leaf.kind == "column"
    }
    values = _run(roots, columns, groups.launches)
    alike: dict[tuple[tuple[str, float], ...], list[_Operand]] = defaultdict(list)
    for operand in operands:
        wanted = (terms.aggregates[leaf] for leaf in operand.aggregates)
        alike[tuple((each.how, each.quantile) for each in wanted)].append(operand)
    results: Values = {}
    for kinds, some in alike.items():
        statistics = Statistics(np.stack([values[operand.root] for operand in some]), groups)
        for at, (how, quantile) in enumerate(kinds):
            leaves = (operand.aggregates[at] for operand in some)
            results |= zip(leaves, statistics.aggregate(how, quantile), strict=True)
    return results


def _run(trees: Sequence[Node], columns: Mapping[Node, Reals], rows: int) -> Values:
    plan = Plan([root for root in trees if root not in columns])
    no_samples = Block(Layout(()), 0, np.arange(rows), np.empty((rows, 0)))
    results = plan.run(no_samples, {leaf.detail: values for leaf, values in columns.items()})
    return {**columns, **{root: values[0] for root, values in results.values.items()}}


class Statistics:
    """Of `values`, which are formulas by launches. Each result is formulas by groups."""

    def __init__(self, values: Reals, groups: Groups) -> None:
        self._values, self._groups = values, groups

    def aggregate(self, how: str, quantile: float) -> Reals:
        values, reduce = self._values, self._groups.reduce
        with np.errstate(all="ignore"):
            if how in ("MIN", "MAX"):
                return reduce(np.fmin if how == "MIN" else np.fmax, values)
            if how == "FRACTION":
                return reduce(np.fmax, values - np.floor(values))
            if how == "COUNT":
                return self._counts
            if how == "SUM":
                return np.where(self._counts > 0, self._total(values), np.nan)
            if how == "AVG":
                return self._total(values) / self._counts
            if how == "STD":
                mean = self._groups.spread(self._total(values) / self._counts)
                return np.sqrt(self._total((values - mean) ** 2) / (self._counts - 1).clip(0))
            return self._median() if how == "MEDIAN" else self._quantile(quantile)

    @cached_property
    def _absent(self) -> NDArray[np.bool_] | None:
        absent = np.isnan(self._values)
        return absent if absent.any() else None

    @cached_property
    def _counts(self) -> Reals:
        if self._absent is None:
            return np.ones((len(self._values), 1)) * self._groups.sizes
        return self._groups.reduce(np.add, ~self._absent)

    @cached_property
    def _ordered(self) -> Reals:
        """Sorted within each group, with NaN last."""
        ordered = self._values.copy()
        for part in np.split(ordered, self._groups.starts[1:], axis=1):
            part.sort()
        return ordered

    def _total(self, values: Reals) -> Reals:
        present = values if self._absent is None else np.where(self._absent, 0.0, values)
        return self._groups.reduce(np.add, present)

    def _at(self, ranks: Reals) -> Reals:
        within = np.minimum(ranks, self._counts - 1).clip(0).astype(np.int64)
        return np.take_along_axis(self._ordered, self._groups.starts + within, axis=1)

    def _median(self) -> Reals:
        return (self._at((self._counts - 1) // 2) + self._at(self._counts // 2)) / 2

    def _quantile(self, quantile: float) -> Reals:
        below, share = np.divmod(quantile * (self._counts - 1), 1)
        low, high = self._at(below), self._at(below + 1)
        # From the nearer end, as NumPy does for rocprofiler-compute: it matters beside infinity.
        return np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
