"""Many trees as one program, run over blocks on all cores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.counters.layouts import Block, Checksums, Layout
from rocprof_pipeline.counters.stacking import rows_between
from rocprof_pipeline.kernels.inputs import as_kernel_input, is_large
from rocprof_pipeline.kernels.threads import over_rows
from rocprof_pipeline.metrics import arrays, tree
from rocprof_pipeline.metrics.lowering import Program, lower
from rocprof_pipeline.metrics.tree import Node

# The registers of a tile stay in a core's L2 cache.
_TILE_VALUES = 1 << 15
_TILE_ROWS = 128
# With more of a block's values to decode, reading its stored sums as well does not pay.
_MOST_DECODED = 0.9
_NO_CHECKSUMS = Checksums(np.empty(0, np.uint64), np.empty(0, np.uint64))


@dataclass(frozen=True)
class Results:
    """`values` has an array of instances by dispatches for each tree. NaN is no value."""

    values: dict[Node, NDArray[np.float64]]
    zero_divisions: dict[Node, int]

    def divisions_by_zero(self, roots: Sequence[Node]) -> int:
        if not self.zero_divisions:
            return 0
        return sum(self.zero_divisions.get(node, 0) for node in tree.walk(roots))


class Plan:
    """What the trees share is computed once. `over_zero` is the result of a DIVIDE by zero."""

    def __init__(self, trees: Sequence[Node], over_zero: float = 0.0) -> None:
        self.trees = list(dict.fromkeys(trees))
        self.over_zero = over_zero
        self._ends = list(accumulate(root.size for root in self.trees))
        self._nodes = arrays.nodes_of(self.trees)
        self._has_instances = arrays.has_instances(self._nodes)
        self._programs: dict[tuple[Layout, bytes], Program] = {}

    @property
    def width(self) -> int:
        """The values that it gives for each dispatch."""
        return self._ends[-1] if self._ends else 0

    def run(
        self, block: Block, columns: Mapping[str, NDArray[Any]] | None = None, job_rows: int = 0
    ) -> Results:
        """`columns` has a value a dispatch for each `tree.column` that the trees use.

        `job_rows` are the dispatches of the whole job, if the block is only a part of it.
        """
        columns = columns or {}
        large = is_large(max(job_rows, len(block.dispatches)) * max(block.layout.width, self.width))
        if large and self._has_instances:
            return self._partly_stored(block, columns) or self._interpreted(block, columns)
        stored = arrays.stored_counters(self._nodes, block)
        if large and any(value is None for value in stored.values()):
            return self._interpreted(block, columns)
        return Results(
            *arrays.evaluate(self._nodes, self.trees, block, stored, columns, self.over_zero)
        )

    def _partly_stored(self, block: Block, columns: Mapping[str, NDArray[Any]]) -> Results | None:
        """From a lake, only the counters whose instances matter are decoded. None if all do."""
        if not self._split:
            return None
        inner, counters, nodes = self._split
        if (few := block.narrowed(counters)).layout.width > _MOST_DECODED * block.layout.width:
            return None
        found = inner._interpreted(few, columns)
        stored = arrays.stored_counters([its for its in nodes if its not in found.values], block)
        stored |= {node: values[0] for node, values in found.values.items()}
        values, zeros = arrays.evaluate(nodes, self.trees, block, stored, columns, self.over_zero)
        return Results(values, found.zero_divisions | zeros)

    @cached_property
    def _split(self) -> tuple["Plan", set[str], list[Node]] | None:
        """The plan of what needs instances, its counters, and the nodes above it."""
        if any(root.dimensions for root in self.trees):
            return None
        inner, nodes = arrays.around_instances(self.trees)
        counters = {node.detail for node in tree.walk(inner) if node.kind == "samples"}
        return Plan(inner, self.over_zero), counters, nodes

    def _interpreted(self, block: Block, columns: Mapping[str, NDArray[Any]]) -> Results:
        from rocprof_pipeline.kernels.steps import run_steps

        program, rows = self._program(block), len(block.dispatches)
        given = np.empty((len(program.columns), rows))
        for row, name in zip(given, program.columns, strict=True):
            row[:] = columns[name]
        results = np.empty((self.width, rows))
        tile = max(1, min(_TILE_ROWS, _TILE_VALUES // max(program.width, 1)))

        def run(slabs: Iterable[tuple[int, NDArray[np.float64]]]) -> NDArray[np.int64]:
            zeros = np.zeros(len(program.steps), np.int64)
            scratch, spare = np.empty(program.width * tile), np.empty(program.widest)
            code = program.loads, program.steps, program.indexes, program.numbers, self.over_zero
            readable = as_kernel_input(scratch, np.float64)
            state = tile, scratch, readable, spare, zeros, *(block.checksums or _NO_CHECKSUMS)
            for first, samples in slabs:
                run_steps(
                    *code, as_kernel_input(samples, np.float64), given, results, first, *state
                )
            return zeros

        if (slabs := block.slabs) is not None:
            zeros = run(slabs)
        else:
            parts = [as_kernel_input(part, np.float64) for part in block.parts]
            _require_shape(block, parts)
            width = block.layout.width + len(program.steps)
            shares = over_rows(lambda *share: run(rows_between(parts, *share)), rows, width)
            zeros = np.sum(shares, axis=0)
        ends = zip(self.trees, self._ends, strict=True)
        return Results(
            {root: results[end - root.size : end] for root, end in ends},
            {node: int(zeros[step]) for node, step in program.divisions.items() if zeros[step]},
        )

    def _program(self, block: Block) -> Program:
        key = block.layout, b"" if block.order is None else block.order.tobytes()
        if key not in self._programs:
            order = np.arange(block.layout.width) if block.order is None else block.order
            slots = {name: order[span] for name, span in block.layout.slots.items()}
            self._programs[key] = lower(self.trees, slots)
        return self._programs[key]


def checksums_of(block: Block) -> NDArray[np.uint64]:
    """Those that no plan has filled in yet are left to an empty one."""
    factors, sums = block.checksums or _NO_CHECKSUMS
    if sums.all():
        return sums
    if is_large(len(sums) * len(factors)):
        Plan([])._interpreted(block, {})
    else:
        words = np.ascontiguousarray(block.data[:, : len(factors)]).view(np.uint64)
        keyed = words ^ factors
        sums[:] = np.maximum((words + (keyed & 0xFFFFFFFF) * (keyed >> 32)).sum(axis=1), 1)
    return sums


def _require_shape(block: Block, parts: list[NDArray[np.float64]]) -> None:
    """The kernel checks no bounds."""
    width = block.layout.width if block.order is None else 1 + block.order.max(initial=-1)
    rows = {len(block.dispatches), sum(map(len, parts))}
    if block.checksums:
        width, rows = max(width, len(block.checksums.factors)), {*rows, len(block.checksums.sums)}
    if len(rows) > 1 or any(part.shape[1] < width for part in parts):
        raise ValueError("a block's samples do not have the shape of its layout")
