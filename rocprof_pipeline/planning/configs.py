"""Counter configs: what one GPU collects in one pass."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from rocprof_pipeline.counters import blocks
from rocprof_pipeline.counters.gpus import family_of
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.metrics.syntax import accumulated
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

# Requests name one instance as TCC_HIT[3]. Collecting the counter gives them all.
_ONE_INSTANCE = re.compile(r"(?<=\w)\[\d+\]$")
# The least that any known block has, and so a safe guess for the others.
_FEWEST_REGISTERS = 2


@dataclass(frozen=True)
class CounterConfig:
    """The hardware `counters` that one GPU collects in one pass. It never changes.

    >>> import rocprof_pipeline as rp
    >>> rp.catalog("mi300x").config("L2CacheHit", "TCC_HIT").counters
    ('TCC_HIT', 'TCC_MISS')
    """

    counters: tuple[str, ...]
    _agent: Agent = field(repr=False)


def inputs_of(catalog: Catalog, names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The hardware counters behind each name or formula, of which there must be some."""
    inputs = {name: _inputs(catalog, name) for name in names}
    if not any(inputs.values()):
        cause = f"no hardware counter is behind {', '.join(inputs)}" if inputs else "name a metric"
        raise ProfilerError(f"There is nothing to collect: {cause}.", Status.NO_HARDWARE_COUNTERS)
    _require_supported(catalog, dict.fromkeys(itertools.chain(*inputs.values())))
    return inputs


def _inputs(catalog: Catalog, name: str) -> tuple[str, ...]:
    if not isinstance(name, str):
        raise ProfilerError(f"Counters and metrics are given by name, one by one, not as {name!r}.")
    return tuple(dict.fromkeys(_ONE_INSTANCE.sub("", each) for each in catalog.inputs(name)))


def _require_supported(catalog: Catalog, counters: Iterable[str]) -> None:
    """A capture may hold counters that no definition lists, but a GPU cannot be asked for them."""
    architecture = catalog.agent.architecture
    family = family_of(architecture)
    listed = {name for name in catalog.names() if catalog.lookup(name).block}
    for counter in counters:
        event = event_of(counter)
        if listed and event not in listed:
            raise catalog.unknown(event)
        if event != counter and family and not family.accumulates:
            raise ProfilerError(
                f"{architecture} cannot collect {counter}: it has no accumulating registers.",
                Status.METRIC_NOT_VALID_FOR_AGENT,
            )


def configure(
    catalog: Catalog, names: Iterable[str], base: CounterConfig | None = None
) -> CounterConfig:
    """A new config with the counters of `base` and then those behind `names`."""
    if base is not None and base._agent != catalog.agent:
        raise ProfilerError("The config to extend belongs to another GPU.", Status.AGENT_MISMATCH)
    inputs = inputs_of(catalog, [*(base.counters if base else ()), *names])
    counters = tuple(dict.fromkeys(counter for needed in inputs.values() for counter in needed))
    if obstacle := Registers.of(catalog, counters).obstacle(counters):
        raise ProfilerError(
            f"These counters do not fit in one pass: {obstacle}. A plan spreads them over several.",
            Status.EXCEEDS_HW_LIMIT,
        )
    return CounterConfig(counters, catalog.agent)


@lru_cache(maxsize=4096)
def event_of(counter: str) -> str:
    """The plain counter behind an accumulated one. The SDK gives the two the same IDs."""
    return accumulated(counter) or counter


@dataclass(frozen=True)
class Registers:
    """The block of each counter, the registers of those blocks, and names to be kept apart."""

    block: Mapping[str, str]
    capacity: Mapping[str, int]
    same_event: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, catalog: Catalog, counters: Collection[str]) -> "Registers":
        block = {counter: catalog.lookup(event_of(counter)).block or "" for counter in counters}
        agent = catalog.agent
        return cls(
            block, {b: blocks.registers(agent, b) or _FEWEST_REGISTERS for b in block.values()}
        )

    def used(self, counters: Collection[str]) -> Counter[str]:
        """An accumulated counter takes two registers: one for the level and one for its sum."""
        used: Counter[str] = Counter()
        for counter in counters:
            used[self.block[counter]] += 1 if counter == event_of(counter) else 2
        return used

    def obstacle(self, counters: Collection[str]) -> str | None:
        """Why `counters`, which are distinct, cannot share a pass."""
        for block, count in self.used(counters).items():
            if count > self.capacity[block]:
                return f"they need {count} {block} registers, and there are {self.capacity[block]}"
        for event, count in Counter(map(event_of, counters)).items():
            if count > 1:
                return f"the plain and accumulated readings of {event} cannot be told apart"
        for one, other in self.same_event.items():
            if one in counters and other in counters:
                return f"{one} and {other} are one event"
        return None
