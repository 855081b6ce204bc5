"""The `$variables` of formulas: facts about the GPU, and quantities derived from its counters."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rocprof_pipeline.analysis.panels.files import Release
from rocprof_pipeline.analysis.peaks import published
from rocprof_pipeline.counters import gpus
from rocprof_pipeline.counters.blocks import l2_channels
from rocprof_pipeline.readers.topology.sysinfo import PROPERTY_NAMES
from rocprof_pipeline.tables.agents import Agent

# `$HBMBw_empirical_peak` is the column HBMBw of roofline.csv.
EMPIRICAL = "_empirical_peak"
CLOCKS = ("max_sclk", "max_mclk", "cur_sclk", "cur_mclk")
_REQUIRED = (
    *("se_per_gpu", "pipes_per_gpu", "cu_per_gpu", "simd_per_cu", "sqc_per_gpu", "wave_size"),
    *("lds_banks_per_cu", "max_waves_per_cu", "total_l2_chan", *CLOCKS),
)
_CHANNELS = ("num_memory_channels", "num_hbm_channels")  # The name since 3.8, and before.
STATED = (*_REQUIRED, *_CHANNELS, "num_xcd", "num_gl1c", "hbm_bw")

DENOMINATORS = {
    "per_kernel": "1",
    "per_wave": "SQ_WAVES",
    "per_cycle": "$GRBM_GUI_ACTIVE_PER_XCD",
    "per_second": "duration_ns / 1000000000",
}


def derived(normalization: str, release: Release) -> dict[str, str]:
    """The formulas of the variables that are not stated."""
    busy = (
        "ROUND(SUM(4 * SQ_BUSY_CU_CYCLES) / SUM($GRBM_GUI_ACTIVE_PER_XCD), 0)"
        if release >= Release.V3_7
        else "ROUND(AVG(4 * SQ_BUSY_CU_CYCLES / $GRBM_GUI_ACTIVE_PER_XCD), 0)"
    )
    return {
        "denom": DENOMINATORS[normalization],
        **{
            f"{counter}_PER_XCD": f"{counter} / $num_xcd"
            for counter in ("GRBM_GUI_ACTIVE", "GRBM_COUNT", "GRBM_SPI_BUSY")
        },
        "hbmBandwidth": "$max_mclk / 1000 * 32 * $num_memory_channels",
        "kernelBusyCycles": "ROUND(AVG(duration_ns / 1000 * $max_sclk), 0)",
        "numActiveCUs": f"""TO_INT(MIN(
            {busy} / $max_waves_per_cu * 8 + MIN(MOD({busy}, $max_waves_per_cu), 8),
            $cu_per_gpu))""",
    }


@dataclass(frozen=True)
class Machine:
    """A kind of GPU. `stated` has those of `STATED` that are known, and the measured peaks."""

    architecture: str | None
    stated: tuple[tuple[str, float], ...]
    from_sysinfo: bool
    memory_gb_s: float | None

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Machine":
        """From a row of `agents`, whose `details` are a workload's sysinfo.csv and roofline.csv."""
        agent, details = Agent.of(row), json.loads(row["details"] or "{}")
        from_sysinfo = "gpu_arch" in details
        facts = {"num_xcd": 1, **details} if from_sysinfo else _implied(agent)
        channels = next((facts[name] for name in _CHANNELS if name in facts), None)
        known = {name: facts.get(name) for name in STATED} | dict.fromkeys(_CHANNELS, channels)
        known |= {name + EMPIRICAL: peak for name, peak in details.get("roofline", {}).items()}
        stated = tuple((n, v) for n, v in known.items() if isinstance(v, int | float))
        memory = published(row).get("beyond_l2")
        return cls(agent.architecture, stated, from_sysinfo, memory.value if memory else None)

    def variables(self, release: Release) -> dict[str, float]:
        """Since 3.8, a clock or a count that sysinfo.csv leaves blank is 0."""
        zeros = _REQUIRED if self.from_sysinfo and release >= Release.V3_8 else ()
        return dict.fromkeys(zeros, 0.0) | dict(self.stated)


def _implied(agent: Agent) -> dict[str, float | None]:
    """What the driver's properties tell. They say nothing of the memory."""
    facts = {ours: agent.properties.get(theirs) for ours, theirs in PROPERTY_NAMES.items()}
    if family := gpus.family_of(agent.architecture):
        facts |= {"pipes_per_gpu": family.simds_per_cu, "lds_banks_per_cu": family.lds_banks}
        facts["total_l2_chan"] = l2_channels(agent)
        if "GL1C" in family.blocks:  # One for each shader array.
            facts["num_gl1c"] = agent.properties.get("array_count")
        if (cus := facts["cu_per_gpu"]) and (engines := facts["se_per_gpu"]):
            # Two compute units of an engine share a scalar cache.
            facts["sqc_per_gpu"] = math.ceil(cus / engines / 2) * engines
    return facts
