"""What is noted of each block as it passes, so that checks need not read the samples again."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import polars as pl

from rocprof_pipeline.assembly.holding import HeldFrame
from rocprof_pipeline.counters.layouts import Block, Layout
from rocprof_pipeline.counters.plausibility import CLOCKS, Census

_EXAMPLE_ROWS = 8


@dataclass
class Tally:
    """How many dispatches have a layout, with the first few of them."""

    example: Block
    dispatches: int = 0


@dataclass(frozen=True)
class Cycles:
    """`rows` has `dispatch_id` and `cycles`: those of the busiest XCC, or their sum if `summed`."""

    agent_id: int
    replay: int
    summed: bool
    lowest: int
    highest: int
    rows: HeldFrame


class Survey:
    def __init__(self, budget: float) -> None:
        self.tallies: dict[tuple[int, int, Layout], Tally] = {}
        self.censuses: dict[int, Census] = defaultdict(Census)
        self.cycles: list[Cycles] = []
        self._budget = budget

    def add(self, block: Block) -> None:
        key = (block.agent_id, block.replay, block.layout)
        if (tally := self.tallies.get(key)) is None:
            first = np.arange(min(_EXAMPLE_ROWS, len(block.dispatches)))
            tally = self.tallies[key] = Tally(block.rows(first))
        tally.dispatches += len(block.dispatches)
        self.censuses[block.agent_id].add(block)
        self._note_cycles(block)

    def _note_cycles(self, block: Block) -> None:
        clocks = [span for span in block.layout.spans if span.counter in CLOCKS and span.count]
        if not clocks:
            return
        span = min(clocks, key=lambda span: CLOCKS.index(span.counter))
        cycles = np.fmax.reduce(block.counter(span.counter), axis=1)
        rows = pl.DataFrame({"dispatch_id": block.dispatches, "cycles": cycles})
        bounds = int(block.dispatches.min()), int(block.dispatches.max())
        held = HeldFrame(rows, self._budget)
        self.cycles.append(Cycles(block.agent_id, block.replay, span.summed, *bounds, held))
