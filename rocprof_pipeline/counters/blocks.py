"""Hardware blocks: which one a counter belongs to, its instances and its counter registers."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

from rocprof_pipeline.counters import gpus
from rocprof_pipeline.counters.layouts import MAX_INSTANCES, Dimensions
from rocprof_pipeline.tables.agents import Agent

# A counter's name is a prefix of its block and more, in upper case. The few metrics that look alike
# end in _UTIL, or in _ACCUM as rocprofiler-compute names accumulated levels.
_COUNTER = r"(?:accumulate\(\s*(?=SQ))?({})_[A-Z0-9_]+(?<!_UTIL)(?<!_ACCUM)(?:\s*,\s*\w+\s*\))?"


def block_of(counter: str, architecture: str | None = None) -> str | None:
    """The block of a hardware counter, told by its name. None for a metric or a constant."""
    pattern, blocks = _prefixes(architecture)
    match = pattern.fullmatch(counter)
    return blocks[match[1]] if match else None


def registers(agent: Agent, block: str) -> int | None:
    """How many counters of the block one pass can hold."""
    known = _block(agent, block)
    return known.registers if known else None


@lru_cache(maxsize=4096)
def dimensions(agent: Agent, block: str) -> Dimensions | None:
    """The block's instances in the order of their samples, or None if the agent does not tell."""
    known = _block(agent, block)
    if known is None or known.axes is None:
        return None
    extents = _extents(agent.properties)
    axes = [
        (name, extent if isinstance(extent, int) else extents.get(extent, 0))
        for name, extent in (("xcc", "xccs"), *known.axes.items())
    ]
    if not 0 < math.prod(extent for _, extent in axes) <= MAX_INSTANCES:
        return None
    return tuple((name, extent) for name, extent in axes if extent > 1)


def order_is_proven(agent: Agent) -> bool:
    """Whether a file without instance IDs is known to list samples as `dimensions` does."""
    family = gpus.family_of(agent.architecture)
    return family is not None and family.order_is_proven


def l2_channels(agent: Agent) -> int | None:
    """The L2 channels that the profiler reads, on the whole agent."""
    family = gpus.family_of(agent.architecture)
    axes = dimensions(agent, family.l2_block) if family else None
    return None if axes is None else math.prod(extent for _, extent in axes)


def _block(agent: Agent, name: str) -> gpus.Block | None:
    family = gpus.family_of(agent.architecture)
    return family.blocks.get(name) if family else None


@lru_cache(maxsize=256)
def _prefixes(architecture: str | None) -> tuple[re.Pattern[str], dict[str, str]]:
    """The family's prefixes, each with its block. On an unknown GPU, those of every family."""
    own = gpus.family_of(architecture)
    blocks = {
        prefix: name
        for family in ([own] if own else gpus.families().values())
        for name, block in family.blocks.items()
        for prefix in block.prefixes or [name]
    }
    longest_first = sorted(blocks, key=len, reverse=True)
    return re.compile(_COUNTER.format("|".join(map(re.escape, longest_first)))), blocks


def _extents(properties: Mapping[str, float]) -> dict[str, int]:
    """The extents that follow from the topology. One that it leaves open is absent or 0."""
    names = ("num_xcc", "cu_count", "array_count", "simd_arrays_per_engine", "cu_per_simd_array")
    xccs, cus, arrays, arrays_per_engine, most_cus = (
        int(value) if 1 <= (value := properties.get(name, 0)) <= MAX_INSTANCES else 0
        for name in names
    )
    if not (xccs and arrays and arrays_per_engine):
        return {"xccs": xccs}
    cus_per_array = math.ceil(cus / arrays)
    return {
        "xccs": xccs,
        "engines": arrays // arrays_per_engine // xccs,
        "arrays": arrays_per_engine,
        "wgps": math.ceil((cus_per_array or most_cus) / 2),
        # aqlprofile reads one slot more than there are CUs, since arrays can be uneven.
        "cu_slots": min(cus_per_array + 1, 16) if cus else 0,
    }
