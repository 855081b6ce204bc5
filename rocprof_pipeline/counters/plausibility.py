"""Readings that no kernel can give: zeros, waves that miss their grid, and too many cycles."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.counters import gpus
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.tables.agents import Agent

Reals = NDArray[np.float64]

# Counters of GPU clock cycles. The first that a layout has is set against the duration.
CLOCKS = ("GRBM_GUI_ACTIVE", "GRBM_COUNT")
WAVES = ("SQ_WAVES", "SQ_WAVES_sum", "Wavefronts")
MOST_XCCS = 8

# Counters start before the kernel's first timestamp and stop after its last: a real kernel of
# 7 us implies 4.9 GHz.
_COUNTING_OVERHEAD_NS = 100_000
_FASTEST_CLOCK_MHZ = 4000
# Cards run a little over their boost clock, and far over it in a file with rounded times.
_OVER_THE_TOP, _FAR_OVER_THE_TOP = 1.15, 1.5
# A GPU that drives a display also counts the desktop's waves: 1.4 % more in a real capture.
_FOREIGN_WAVES = 1.25


def _names(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{pattern})(?:_sum|_avr|_max)?")


_NEVER_ZERO = _names(
    r"GRBM_COUNT|GRBM_GUI_ACTIVE|SQ_(WAVES|WAVE_CYCLES|CYCLES|BUSY_CYCLES|BUSY_CU_CYCLES)"
    r"|accumulate\(SQ_LEVEL_WAVES,\w+_RES\)|SQ_LEVEL_WAVES_ACCUM"
    r"|Wavefronts|GPU_UTIL|GPUBusy|OccupancyPercent|MeanOccupancyPer\w*CU"
)
# One kernel can leave these at 0, but a whole program hardly does.
_USUAL = _names(
    r"SQ_INSTS|SQ_INSTS_[SV]ALU|[SV]ALUInsts|VALUBusy|TA_TA_BUSY|TA_BUSY|MemUnitBusy"
    r"|(TCC|GL2C)_(HIT|MISS|REQ|EA0?_RDREQ|MC_RDREQ)|FETCH_SIZE|FetchSize"
)
_WRITES = _names(r"GL2C_(EA|MC)_WRREQ|WRITE_SIZE|WriteSize")
_COUNT_IN_ANY_POWER_STATE = _names(
    r"(GRBM|CP[CF])_\w+|SQ_(WAVES|CYCLES|BUSY_CYCLES)|Wavefronts|GPU_UTIL|GPUBusy"
)
_TCP_REQUESTS = _names(r"TCP_REQ")
_CHAINED = {"SQ_LEVEL_WAVES", "SQ_ACCUM_PREV_HIRES"}


@dataclass
class Census:
    """The counters that one process read on one GPU, and those of them that were ever above 0."""

    collected: set[str] = field(default_factory=set)
    counting: set[str] = field(default_factory=set)

    def add(self, block: Block) -> None:
        """The first dispatch settles most counters, which spares a look at the others."""
        names = block.layout.slots.keys()
        self.collected |= names
        for rows in (1, len(block.dispatches)):
            if not self.counting >= names:
                self.counting |= block.nonzero(names - self.counting, rows)

    @property
    def zero(self) -> set[str]:
        return self.collected - self.counting

    def is_awake(self, agent: Agent) -> bool:
        if not gpus.has_fault(agent.architecture, gpus.ZERO_IN_DEFAULT_POWER_STATE):
            return bool(self.counting)
        return not all(map(_COUNT_IN_ANY_POWER_STATE.fullmatch, self.counting))

    def impossible(self) -> set[str]:
        """The zeros that are wrong even on a GPU that counts."""
        zero = self.zero
        found = set(filter(_NEVER_ZERO.fullmatch, zero))
        # rocprofv3 does not chain the accumulator to the counter before it, as rocprof v1 did.
        levels = {name for name in self.collected if "LEVEL" in name}
        return found | _CHAINED if levels < _CHAINED <= zero else found

    def clears(self, agent: Agent, names: set[str]) -> bool:
        """Whether those of `names` that are 0 so far may be, whatever else is read."""
        zero = names & self.zero
        suspects = self.impossible() | _CHAINED | _prone_to_zero(agent, zero)
        return not zero or (self.is_awake(agent) and zero.isdisjoint(suspects))


def _prone_to_zero(agent: Agent, names: set[str]) -> set[str]:
    is_prone = gpus.has_fault(agent.architecture, gpus.TCP_REQUESTS_READ_ZERO)
    return {name for name in names if is_prone and name.startswith("TCP_")}


def false_zeros(agent: Agent, own: Census, all_on_gpu: Collection[Census]) -> dict[str, str]:
    """The counters of `own` that read 0 only because they did not count, with the code of why.

    One pass may rightly hold nothing but rare events, so the GPU's other processes have a say.
    """
    zero = set().union(*(census.zero for census in all_on_gpu))
    telling = [_NEVER_ZERO, _USUAL]
    if gpus.has_fault(agent.architecture, gpus.ZERO_IN_DEFAULT_POWER_STATE):
        telling.append(_WRITES)
    none_counted = not any(census.is_awake(agent) for census in all_on_gpu) and any(
        rule.fullmatch(name) for rule in telling for name in zero
    )
    if none_counted or (own.impossible() and not own.is_awake(agent)):
        return dict.fromkeys(own.zero, "all_counters_zero")
    stuck = _prone_to_zero(agent, own.zero) if any(map(_TCP_REQUESTS.fullmatch, zero)) else ()
    found = dict.fromkeys(stuck, "block_reads_zero")
    return found | dict.fromkeys(own.impossible(), "counters_read_zero")


def zero_reason(code: str, names: Iterable[str], gpu: str = "the GPU") -> str:
    seen = f"{_listed(names)} read 0 in every dispatch on {gpu}"
    return {
        "all_counters_zero": f"nothing was counted, although kernels ran: {seen}",
        "counters_read_zero": f"{seen}, which cannot be true",
        "block_reads_zero": f"{seen}, a known fault of its kind",
    }[code]


def _listed(names: Iterable[str], most: int = 8) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - most:,} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + more


def waves_counter(agent: Agent, block: Block) -> str | None:
    """The block's count of waves, on a GPU that is known to miss or double it."""
    if not gpus.has_fault(agent.architecture, gpus.WAVES_MISCOUNTED):
        return None
    return next((name for name in WAVES if name in block.layout.slots), None)


@np.errstate(invalid="ignore", divide="ignore")
def miscounted(agent: Agent, waves: Reals, grids: Reals, workgroups: Reals) -> NDArray[np.bool_]:
    """No record says which wave size a kernel has, so any of the GPU's may fit."""
    family, unfit = gpus.family_of(agent.architecture), np.ones(len(waves), bool)
    for lanes in family.wave_sizes if family else ():
        most = np.ceil(grids / workgroups) * np.ceil(workgroups / lanes) * _FOREIGN_WAVES
        unfit &= (waves < np.ceil(grids / lanes)) | (waves > most)
    return unfit | (waves == 0)


@lru_cache(maxsize=256)
def _top_mhz(agent: Agent) -> float:
    return gpus.top_clock(agent) or _FASTEST_CLOCK_MHZ


def highest_clock_mhz(agent: Agent) -> float:
    """Above this, cycles were counted outside their dispatch."""
    return _OVER_THE_TOP * _top_mhz(agent)


def too_many_cycles(agent: Agent, cycles: Reals, times_ns: Reals) -> NDArray[np.bool_]:
    """More than the counters' early start and late stop explain."""
    allowed_ns = _FAR_OVER_THE_TOP * times_ns + _COUNTING_OVERHEAD_NS
    return (times_ns > 0) & (cycles > allowed_ns * _top_mhz(agent) / 1000)
