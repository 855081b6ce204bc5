"""The simulated GPU's counters: raw samples under true instance IDs, as the SDK delivers them."""

import math
import zlib
from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.capture.simulated import rates
from rocprof_pipeline.capture.simulated.program import KERNELS, WORKGROUP_SIZE
from rocprof_pipeline.capture.simulated.timeline import DispatchCycles, Reals
from rocprof_pipeline.counters import blocks
from rocprof_pipeline.counters.gpus import family_of
from rocprof_pipeline.counters.instance_ids import instance_ids
from rocprof_pipeline.counters.layouts import Dimensions
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

# Drawing a random number for each sample would cost more than all the rest of the pipeline. So a
# block has this many ways to share work among its instances, and each dispatch takes one.
_PATTERNS = 61
_UNEVENNESS = 0.02
_HOT_CHANNEL_LOAD = 0.9
_PER_CU = ("TA", "TD", "TCP")
_USUAL_L2_CHANNELS = 16


class Readings:
    """A counter reads the same whichever others are collected, and in batches of any size."""

    def __init__(self, agent: Agent, counters: Sequence[str], seed: int) -> None:
        family = family_of(agent.architecture)
        if family is None:
            raise ProfilerError(
                f"The family of {agent.architecture} is not known, so its counters cannot be "
                "simulated.",
                Status.AGENT_ARCH_NOT_SUPPORTED,
            )
        self._agent, self._family, self._seed = agent, family, seed
        self.names = dict(enumerate(counters, 1))
        self._work = [rates.work_rates(kernel, agent, family) for kernel in KERNELS]
        self._residence = [rates.residence_rates(kernel, agent, family) for kernel in KERNELS]
        self._blocks = {name: blocks.block_of(name, agent.architecture) or "" for name in counters}
        self._dimensions = {block: self._placed(block) for block in self._blocks.values()}
        self.width = sum(self._count(block) for block in self._blocks.values())

    def samples(
        self, dispatches: DispatchCycles
    ) -> tuple[NDArray[np.int64], NDArray[np.uint64], Reals]:
        """The columns of dispatch ID, instance ID and value."""
        values = np.empty((len(dispatches.dispatch_ids), self.width))
        pattern = dispatches.kernels * _PATTERNS + dispatches.dispatch_ids % _PATTERNS
        shares = {block: patterns[pattern] for block, patterns in self._patterns.items()}
        start = 0
        for counter, block in self._blocks.items():
            stop = start + self._count(block)
            values[:, start:stop] = self._reading(counter, dispatches, shares[block])
            start = stop
        ids = np.tile(self._ids, len(values))
        return np.repeat(dispatches.dispatch_ids, self.width), ids, values.ravel()

    def _reading(self, counter: str, dispatches: DispatchCycles, shares: Reals) -> Reals:
        if counter in rates.SUMS:
            return reduce(
                np.add, (self._reading(term, dispatches, shares) for term in rates.SUMS[counter])
            )
        if counter in rates.CLOCKS:
            return np.floor(rates.CLOCKS[counter] * dispatches.elapsed_cycles)[:, None]
        if counter in self._launched:
            instances = shares.shape[1]
            totals = self._launched[counter][dispatches.kernels, None]
            return (totals + np.arange(instances)[::-1]) // instances
        table, cycles = (
            (self._residence, dispatches.elapsed_cycles)
            if counter in self._residence[0]
            else (self._work, dispatches.work_cycles)
        )
        rate = np.array([kernel.get(counter, 0.0) for kernel in table])[dispatches.kernels]
        reading = shares * (rate * cycles * self._agent["cu_count"])[:, None]
        return np.floor(reading, out=reading)

    @cached_property
    def _launched(self) -> dict[str, Reals]:
        """What follows from the grid alone, for each kernel."""
        workgroups = self._agent["cu_count"] * np.array([k.workgroups_per_cu for k in KERNELS])
        waves = workgroups * WORKGROUP_SIZE // self._agent["wave_front_size"]
        return {
            **dict.fromkeys(("SQ_WAVES", "SQ_WAVES_EQ_64", "SPI_CSN_WAVE"), waves),
            "SPI_CSN_NUM_THREADGROUPS": workgroups,
            "SQ_ITEMS": workgroups * WORKGROUP_SIZE,
        }

    @cached_property
    def _ids(self) -> NDArray[np.uint64]:
        shapes = (self._dimensions[block] for block in self._blocks.values())
        return np.concatenate(list(map(instance_ids, self.names, shapes)))

    @cached_property
    def _patterns(self) -> dict[str, Reals]:
        """For each block, rows that add up to 1: `_PATTERNS` of them for each kernel in turn."""
        return {block: self._shares(block) for block in self._dimensions}

    def _shares(self, block: str) -> Reals:
        xccs = int(self._agent["num_xcc"])
        random = np.random.default_rng([self._seed, zlib.crc32(block.encode())])
        shape = (len(KERNELS), _PATTERNS, xccs, self._count(block) // xccs)
        weights = random.uniform(1 - _UNEVENNESS, 1 + _UNEVENNESS, shape)
        cus = self._agent["cu_count"] / xccs
        is_l2 = block == self._family.l2_block
        # The profiler reads spare slots too, which have no CU or channel.
        used = min(shape[-1], self._units(block) or shape[-1])
        weights[..., used:] = 0
        for kernel, work, own in zip(KERNELS, self._work, weights, strict=True):
            if is_l2 and kernel.hot_channel is not None:
                share = min(0.5, _HOT_CHANNEL_LOAD / ((work["TCC_HIT"] + work["TCC_MISS"]) * cus))
                own[..., kernel.hot_channel % used] *= max(1, (used - 1) * share / (1 - share))
        rows = weights.reshape(len(KERNELS) * _PATTERNS, -1)
        return rows / rows.sum(axis=1, keepdims=True)

    def _count(self, block: str) -> int:
        return math.prod(extent for _, extent in self._dimensions[block])

    def _units(self, block: str) -> int | None:
        """The CUs or channels of an XCC, for a block that has an instance in each."""
        if block in _PER_CU:
            return math.ceil(self._agent["cu_count"] / self._agent["num_xcc"])
        return self._family.l2_channels if block == self._family.l2_block else None

    def _placed(self, block: str) -> Dimensions:
        """Where the true instances are not known, they are made up."""
        if (known := blocks.dimensions(self._agent, block)) is not None:
            return known
        usual = _USUAL_L2_CHANNELS if block == self._family.l2_block else 1
        axes = (("xcc", int(self._agent["num_xcc"])), ("instance", self._units(block) or usual))
        return tuple(axis for axis in axes if axis[1] > 1)
