"""Counter configs: what one GPU collects in one pass."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from rocprof_pipeline.counters.gpus import family_of
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.planning.registers import Registers, event_of
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

# Requests name one instance as TCC_HIT[3]. Collecting the counter gives them all.
_ONE_INSTANCE = re.compile(r"(?<=\w)\[\d+\]$")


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
