"""From a run of handles and values to blocks, with no loop over samples or dispatches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.readers.equal_rows import equal_rows
from rocprof_pipeline.readers.records import Item, Section
from rocprof_pipeline.readers.sdk.layouts import Layouts
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import partitions


@dataclass(frozen=True, eq=False)
class Samples:
    """`dispatches` has `agent_id`, `dispatch_id`, `replay`, and the `start` and the `count` of
    each one's adjacent `handles` and `values`."""

    dispatches: pl.DataFrame
    handles: NDArray[np.int64]
    values: NDArray[np.float64]

    def blocks(self, layouts: Layouts) -> Iterator[Block | Diagnostic]:
        groups = partitions(self.dispatches, "agent_id", "replay", "count")
        for (agent_id, replay, count), group in groups.items():
            if not count:
                continue
            starts, ids = group["start"].to_numpy(), group["dispatch_id"].to_numpy()
            handles, values = (_matrix(flat, starts, count) for flat in (self.handles, self.values))
            for first, alike in equal_rows(handles):
                sequence = handles[first].tobytes()
                own, data = ids[alike], values[alike]
                for later, run in enumerate(layouts.executions(agent_id, sequence)):
                    yield from (
                        replace(diagnostic, count=own.size) for diagnostic in run.diagnostics
                    )
                    if run.order is not None and run.order.max() == data.shape[1]:
                        data = np.pad(data, ((0, 0), (0, 1)), constant_values=np.nan)
                    yield Block(run.layout, agent_id, own, data, replay + later, run.order)


def _matrix(flat: np.ndarray, starts: NDArray[np.int64], count: int) -> np.ndarray:
    if np.all(np.diff(starts) == count):
        return flat[starts[0] : starts[-1] + count].reshape(-1, count)
    return np.lib.stride_tricks.sliding_window_view(flat, count)[starts]


def sample_section(read: Callable[[Sequence[int] | None], Iterator[Item]]) -> Section:
    """`read` gives some dispatches, or all for None."""
    return Section(frozenset({"samples"}), lambda: read(None), read)
