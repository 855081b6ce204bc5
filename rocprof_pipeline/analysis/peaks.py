"""The most that a GPU can do: given by the user, else measured, else published by AMD."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from rocprof_pipeline.counters.gpus import Product, family_of, products_of, top_clock
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.errors import ProfilerError, nearest

# Each peak, with the columns that it can have in rocprofiler-compute's roofline.csv.
OPERATIONS = {
    "vector_fp16": ("FP16Flops",),
    "vector_fp32": ("FP32Flops",),
    "vector_fp64": ("FP64Flops",),
    "matrix_f6f4": ("MFMAF6F4Flops", "WMMAF6F4Flops"),
    "matrix_fp8": ("MFMAF8Flops", "WMMAF8Flops"),
    "matrix_fp16": ("MFMAF16Flops", "WMMAF16Flops"),
    "matrix_bf16": ("MFMABF16Flops", "WMMABF16Flops"),
    "matrix_fp32": ("MFMAF32Flops", "WMMAF32Flops"),
    "matrix_fp64": ("MFMAF64Flops", "WMMAF64Flops"),
    "matrix_int8": ("MFMAI8Ops", "WMMAI8Ops"),
}
LEVELS = {
    "lds": ("LDSBw",),
    "l1": ("L0Bw", "L1Bw"),  # Where there is an L0, that is the first vector cache.
    "l2": ("L2Bw",),
    "beyond_l2": ("HBMBw", "DRAMBw"),
}
REMOTE = "remote"
# No counter is set against the last two.
NAMES = OPERATIONS | LEVELS | dict.fromkeys((REMOTE, "matrix_xf32", "matrix_int4"), ())
GIVEN = "peaks="

# Sound benchmarks reach 70 to 97 % of a published peak. One that runs the wrong instruction gets
# half at most, and one that miscounts its work gets more than there is.
_LEAST_SOUND, _MOST_SOUND = 0.55, 1.1
_MEMORY_PARTITIONS = {f"NPS{count}": count for count in (1, 2, 4, 8)}


@dataclass(frozen=True)
class Peak:
    """In 10^9 operations or bytes a second. One `at_top_clock` falls with the clock."""

    name: str
    value: float
    source: str
    at_top_clock: bool = False


def peaks_of(properties: Mapping[str, Any], given: Mapping[str, float]) -> dict[str, Peak]:
    """The peaks in force for one row of `agents`."""
    found = published(properties)
    roofline = _details(properties).get("roofline") or {}
    agent = Agent.of(properties)
    if any(p.topology["xccs"] > agent.properties.get("num_xcc", 1) for p in products_of(agent)):
        # How much of the memory a partition can use is known only by measuring it.
        found = {n: p for n, p in found.items() if n != "beyond_l2" or not _measured(roofline, n)}
    for name in NAMES:
        if measured := _measured(roofline, name):
            found[name] = _sounder(Peak(name, measured, "roofline.csv"), found.get(name))
    found |= {name: Peak(name, value, GIVEN) for name, value in given.items()}
    return {name: found[name] for name in NAMES if name in found}


def published(properties: Mapping[str, Any]) -> dict[str, Peak]:
    """What the GPU's family says of one row of `agents`, which may be a partition."""
    agent = Agent.of(properties)
    found = [*_rates(agent), *_memory(agent, _details(properties))]
    return {peak.name: peak for peak in found if _is_rate(peak.value)}


def checked(given: Mapping[str, float] | None) -> Mapping[str, float]:
    if not isinstance(given, Mapping | None):
        raise ProfilerError("peaks= takes a dict, such as {'beyond_l2': 4300}.")
    for name, value in (given or {}).items():
        if name not in NAMES:
            known = nearest(str(name), NAMES) or f" The peaks are {', '.join(NAMES)}."
            raise ProfilerError(f"There is no peak {name!r}.{known}")
        if not _is_rate(value):
            raise ProfilerError(f"The peak {name} must be a positive number, in GFLOP/s or GB/s.")
    return given or {}


def _is_rate(value: Any) -> bool:
    return isinstance(value, Real) and 0 < float(value) < math.inf


def _details(properties: Mapping[str, Any]) -> dict[str, Any]:
    details: dict[str, Any] = json.loads(properties.get("details") or "{}")
    return details


def _measured(roofline: Mapping[str, float], name: str) -> float | None:
    return next(filter(_is_rate, map(roofline.get, NAMES[name])), None)


def _sounder(measured: Peak, known: Peak | None) -> Peak:
    """The measured peak, or the published one with the reason why."""
    if known is None:
        return measured
    share = measured.value / known.value
    if measured.name == "l1":
        reason = "counts data, and l1_bytes counts whole lines"
    elif _LEAST_SOUND <= share <= _MOST_SOUND or known.source == "sysinfo.csv":
        return measured
    else:
        reason = f"is {share:.0%} of this, so its benchmark is unsound"
    return replace(known, source=f"{known.source}; roofline.csv's {measured.value:,.0f} {reason}")


def _rates(agent: Agent) -> Iterator[Peak]:
    family = family_of(agent.architecture)
    if family is None:
        return
    gigahertz = (top_clock(agent) or 0) / 1000
    channels = (family.l2_channels or 0) * agent.properties.get("num_xcc", 0)
    for entry in family.rates:
        for name, per_clock in entry["per_clock"].items():
            units = channels if name == "l2" else agent.properties.get("cu_count", 0)
            yield Peak(name, per_clock * units * gigahertz, entry["source"], at_top_clock=True)
    if family.host_link_gb_s and not any(p.shares_host_memory for p in products_of(agent)):
        yield Peak(REMOTE, family.host_link_gb_s, "the PCIe link to the host, in one direction")


def _memory(agent: Agent, sysinfo: Mapping[str, Any]) -> Iterator[Peak]:
    """The least trusted first. A figure needs all the products that the agent can be to agree."""
    xccs, products = agent.properties.get("num_xcc", 1), products_of(agent)
    partitions = _MEMORY_PARTITIONS.get(sysinfo.get("memory_partition", ""), math.inf)

    def share(product: Product) -> float:
        return max(xccs / product.topology["xccs"], 1 / partitions)

    if sysinfo.get("compute_partition") == "SPX" and sysinfo.get("num_xcd") == xccs:
        yield Peak("beyond_l2", sysinfo.get("hbm_bw", 0), "sysinfo.csv")
    # sysinfo.csv's count of channels is wrong for some products and partitions; its clock is sound.
    widths = {(p.memory_bytes_per_clock or 0) * share(p) for p in products}
    clocked = widths.pop() * sysinfo.get("max_mclk", 0) / 1000 if len(widths) == 1 else 0
    yield Peak("beyond_l2", clocked, "sysinfo.csv")
    if clocked and share(products[0]) > xccs / products[0].topology["xccs"]:
        return  # Several partitions use this memory, and AMD publishes no figure for one of them.
    rates = {p.memory_gb_s * share(p): p.memory_source for p in products if p.memory_gb_s}
    if len(rates) == 1:
        yield Peak("beyond_l2", *rates.popitem())
