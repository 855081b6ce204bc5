"""When the simulated program does what.

A step is one ROCTx range with a copy to the GPU, the ranges `forward` and `backward`, which launch
the kernels, and a wait for them. The host runs ahead of the GPU, so kernels outlive their ranges.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.capture.simulated.program import KERNELS
from rocprof_pipeline.capture.timestamps import fit_timestamps

Integers = NDArray[np.int64]
Reals = NDArray[np.float64]

START_NS = 10**12
COPY_BYTES = 4 << 20
_STEPS_A_BATCH = 1 << 13
_TICK_HZ, _TICK_NS = 10**8, 10
_COPY_NS, _CALL_NS, _GAP_NS, _LATENCY_NS = 90_000, 5_000, 1_000, 8_000

# Each event's place among the correlation IDs of its step.
_STEP, _COPY, _FORWARD, _BACKWARD, _WAIT = 1, 2, 3, 6, 10
_LAUNCHES = (4, 5, 7, 8, 9)
_LAUNCHED_IN = (_FORWARD, _FORWARD, _BACKWARD, _BACKWARD, _BACKWARD)


class DispatchCycles(NamedTuple):
    """`kernels` index `KERNELS`. The elapsed cycles are the cycles of work plus those lost."""

    dispatch_ids: Integers
    kernels: Integers
    work_cycles: Reals
    elapsed_cycles: Reals

    def part(self, start: int, stop: int) -> "DispatchCycles":
        return DispatchCycles._make(column[start:stop] for column in self)


class Steps:
    """Some consecutive steps. Arrays have a row a step and, where it applies, a column a kernel.

    `noise` holds three numbers from 0 to 1 for each launch: for its work, its delay and its call.
    """

    def __init__(
        self,
        numbers: Integers,
        start_ns: int,
        dispatches: int,
        noise: Reals,
        slowdown: Reals,
        mhz: float,
    ) -> None:
        self._ids = numbers[:, None] * len(KERNELS) + np.arange(1, len(KERNELS) + 1)
        self._exists = self._ids <= dispatches
        self._first_correlation = numbers * _WAIT
        self._work = np.array([k.cycles for k in KERNELS]) * (0.99 + 0.02 * noise[:, 0])
        self._elapsed = self._work * slowdown * (1.01 + 0.04 * noise[:, 1] ** 3)
        ticks = (self._elapsed * (_TICK_HZ / 1e6 / mhz)).astype(np.int64)
        self._durations = ticks * _TICK_NS * self._exists
        calls = (_CALL_NS * (1 + noise[:, 2])).astype(np.int64)
        # All times but `_start` count from the start of their step.
        self._call_ends = _COPY_NS + np.cumsum(calls + 3 * _GAP_NS, axis=1) + 3 * _GAP_NS
        self._call_starts = self._call_ends - calls
        queued = np.cumsum(self._durations + _GAP_NS, axis=1)
        self._kernel_ends = self._call_ends[:, :1] + _LATENCY_NS + queued
        self._end = np.maximum(self._kernel_ends[:, -1], self._call_ends[:, -1]) + _LATENCY_NS
        ends = start_ns + np.cumsum(self._end + _GAP_NS)
        self._start, self.end_ns = ends - self._end - _GAP_NS, int(ends[-1])

    def cycles(self) -> DispatchCycles:
        ids = self._ids[self._exists]
        return DispatchCycles(
            ids, (ids - 1) % len(KERNELS), self._work[self._exists], self._elapsed[self._exists]
        )

    def dispatches(self) -> pl.DataFrame:
        """The GPU stamps its own ticks, which are fitted between the launch and the wait's end."""
        start = self._start[:, None]
        ends = (start + self._kernel_ends) // _TICK_NS
        bounds = np.broadcast_arrays(start + self._call_starts, start + self._end[:, None])
        columns = (ends - self._durations // _TICK_NS, ends, *bounds)
        fitted = fit_timestamps(*(c[self._exists] for c in columns), frequency_hz=_TICK_HZ)
        cycles = self.cycles()
        return pl.DataFrame(
            {
                "dispatch_id": cycles.dispatch_ids,
                "kernel_id": cycles.kernels,
                "correlation_id": (self._first_correlation[:, None] + _LAUNCHES)[self._exists],
                "start_ns": fitted.start_ns.astype(np.int64),
                "end_ns": fitted.end_ns.astype(np.int64),
            }
        )

    def api_calls(self) -> pl.DataFrame:
        launches = (
            self._events(
                place,
                parent,
                self._call_starts[:, k],
                self._call_ends[:, k],
                function="hipLaunchKernel",
            ).filter(self._exists[:, k])
            for k, (place, parent) in enumerate(zip(_LAUNCHES, _LAUNCHED_IN, strict=True))
        )
        copy = self._events(_COPY, _STEP, _GAP_NS, _COPY_NS + 4 * _GAP_NS, function="hipMemcpy")
        waited_from = self._call_ends[:, -1] + 2 * _GAP_NS
        wait = self._events(
            _WAIT, _STEP, waited_from, self._end - _GAP_NS, function="hipDeviceSynchronize"
        )
        return _in_order([copy, *launches, wait])

    def memory_copies(self) -> pl.DataFrame:
        return self._events(_COPY, _STEP, 3 * _GAP_NS, _COPY_NS + 3 * _GAP_NS).drop("parent_id")

    def ranges(self) -> pl.DataFrame:
        step = self._events(_STEP, _STEP, 0, self._end, name="step")
        found = [step.with_columns(parent_id=pl.lit(None, pl.Int64))]
        for place, name in ((_FORWARD, "forward"), (_BACKWARD, "backward")):
            within = np.equal(_LAUNCHED_IN, place)
            opened = self._call_starts[:, within][:, 0] - _GAP_NS
            closed = self._call_ends[:, within][:, -1] + _GAP_NS
            found.append(self._events(place, _STEP, opened, closed, name=name))
        return _in_order(found)

    def _events(
        self, place: int, parent: int, start: Integers | int, end: Integers | int, **texts: str
    ) -> pl.DataFrame:
        return pl.DataFrame(
            {
                "correlation_id": self._first_correlation + place,
                "parent_id": self._first_correlation + parent,
                "start_ns": self._start + start,
                "end_ns": self._start + end,
            }
        ).with_columns(**{name: pl.lit(text) for name, text in texts.items()})


def _in_order(events: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(events).sort("correlation_id")


def steps(dispatches: int, seed: int, slowdown: Sequence[float], mhz: float) -> Iterator[Steps]:
    """The whole run, a batch at a time. The last step stops where the dispatches run out."""
    random = np.random.default_rng(seed)
    count, start_ns = -(-dispatches // len(KERNELS)), START_NS
    for first in range(0, count, _STEPS_A_BATCH):
        numbers = np.arange(first, min(count, first + _STEPS_A_BATCH))
        noise = random.random((len(numbers), 3, len(KERNELS)))
        batch = Steps(numbers, start_ns, dispatches, noise, np.array(slowdown), mhz)
        start_ns = batch.end_ns
        yield batch
