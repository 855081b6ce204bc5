"""Samples as dense matrices: a row a dispatch, a column a hardware instance.

Every dispatch that was collected with one config has the same counters in the same order. That
order is a `Layout`, and a `Block` is some dispatches that share one.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Names from `tables.schemas.DIMENSIONS` with their extents, slowest first. Extents of 1 are left
# out, so a single value has no dimensions.
Dimensions = tuple[tuple[str, int], ...]

# An axis for samples that share all their coordinates, as TA's do on gfx1201 before ROCm 7.14.
# Full reductions take it in; users never see it.
REPEAT = "repeat"

MAX_INSTANCES = 1 << 16


@dataclass(frozen=True)
class Span:
    """The adjacent columns of one counter, or of one metric that the profiler stored.

    `dimensions` is None where the values have no known coordinates. Otherwise the extents
    multiply to `count`. A `summed` span is one column, the sum over all instances.
    """

    counter: str
    count: int
    dimensions: Dimensions | None = None
    summed: bool = False


@dataclass(frozen=True)
class Layout:
    """Spans from left to right. No counter comes twice."""

    spans: tuple[Span, ...]

    @cached_property
    def slots(self) -> dict[str, slice]:
        slots, start = {}, 0
        for span in self.spans:
            slots[span.counter] = slice(start, start + span.count)
            start += span.count
        return slots

    @cached_property
    def width(self) -> int:
        return sum(span.count for span in self.spans)


class Checksums(NamedTuple):
    """A factor for each column of a block's `data`, and a sum for each row: 0 until it is known.

    Any plan that runs on the block fills them in, since it reads the rows anyway.
    """

    factors: NDArray[np.uint64]
    sums: NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class Block:
    """The samples of some dispatches of one agent. NaN is a sample that was not delivered.

    From a reader, `agent_id` and `dispatches` are the source's own numbers, and `replay` counts
    the executions of a replayed kernel from 0. From a `Capture` they are `agent_id` and
    `dispatch_key` of its tables. Where `order` is given, slot `i` of the layout is column
    `order[i]` of `data`, which spares a copy of samples that arrived in another order.
    """

    layout: Layout
    agent_id: int
    dispatches: NDArray[np.int64]
    data: NDArray[np.float64]
    replay: int = 0
    order: NDArray[np.int64] | None = None
    checksums: Checksums | None = None

    @property
    def values(self) -> NDArray[np.float64]:
        """Dispatches by slots, in the layout's order."""
        return self.data if self.order is None else self.data[:, self.order]

    @property
    def parts(self) -> Sequence[NDArray[np.float64]]:
        """The rows of `data`, as the matrices that they lie in."""
        return [self.data]

    @property
    def slabs(self) -> Iterator[tuple[int, NDArray[np.float64]]] | None:
        """If `data` is yet to be decoded: a few rows at a time, after the first one's number.

        A slab lasts until the next is taken.
        """
        return None

    def narrowed(self, counters: Collection[str]) -> "Block":
        """With at least those of `counters` that it has, and without what else needs decoding."""
        return self

    def counter(self, name: str) -> NDArray[np.float64]:
        slots = self.layout.slots[name]
        return self.data[:, slots if self.order is None else self.order[slots]]

    def reduced(self, counter: str, how: str) -> NDArray[np.float64] | None:
        """A counter's "sum", "min" or "max" for each dispatch, if that needs no computing."""
        slots = self.layout.slots[counter]
        return self.counter(counter)[:, 0] if slots.stop - slots.start == 1 else None

    def nonzero(self, counters: Collection[str], rows: int) -> set[str]:
        """Those of `counters` that are above 0 somewhere in the first `rows`."""
        seen = np.zeros(self.parts[0].shape[1], bool)
        for part in self.parts:
            seen |= (part[: max(rows, 0)] > 0).any(axis=0)
            rows -= len(part)
        seen = seen if self.order is None else seen[self.order]
        return {name for name in counters if seen[self.layout.slots[name]].any()}

    def rows(self, chosen: slice | NDArray[np.bool_] | NDArray[np.int64]) -> "Block":
        dispatches, data = self.dispatches[chosen], self.data[chosen]
        sums = None
        if self.checksums and isinstance(chosen, slice):
            sums = self.checksums._replace(sums=self.checksums.sums[chosen])
        return Block(self.layout, self.agent_id, dispatches, data, self.replay, self.order, sums)

    def only(self, counters: Collection[str]) -> "Block":
        """The block with just those of `counters` that it has. The samples are not copied."""
        spans = tuple(span for span in self.layout.spans if span.counter in counters)
        if len(spans) == len(self.layout.spans):
            return self
        columns = np.arange(self.layout.width) if self.order is None else self.order
        kept = [columns[self.layout.slots[span.counter]] for span in spans]
        order = np.concatenate([columns[:0], *kept])
        return Block(Layout(spans), self.agent_id, self.dispatches, self.data, self.replay, order)
