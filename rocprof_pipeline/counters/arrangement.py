"""From the instance IDs of one dispatch to its layout."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.counters import blocks
from rocprof_pipeline.counters.instance_ids import decode
from rocprof_pipeline.counters.layouts import MAX_INSTANCES, REPEAT, Block, Dimensions, Layout, Span
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

Indexes = NDArray[np.int64]
_SAMPLE_ORDER = ("xcc", "aid", "instance", "wgp", "shader_engine", "shader_array", REPEAT)


@dataclass(frozen=True, eq=False)
class Arrangement:
    """`slots` says where in `layout` each sample belongs, in their order of arrival.

    `diagnostics` are diagnostic codes with their messages, which hold for each such dispatch.
    """

    layout: Layout
    slots: Indexes
    order: Indexes | None
    diagnostics: tuple[tuple[str, str], ...]

    def block(self, agent_id: int, dispatches: Indexes, values: NDArray[np.float64]) -> Block:
        if len(self.slots) == self.layout.width:
            return Block(self.layout, agent_id, dispatches, values, order=self.order)
        padded = np.full((len(values), self.layout.width), np.nan)
        padded[:, self.slots] = values
        return Block(self.layout, agent_id, dispatches, padded)


def arrange(ids: NDArray[np.uint64], names: Mapping[int, str], agent: Agent) -> Arrangement:
    """Counters come in the order of their IDs, so the layout is the same however they arrive."""
    fields = decode(ids)
    counter_ids = fields.pop("counter_id")
    by_counter = np.argsort(counter_ids, kind="stable")
    distinct, starts = np.unique(counter_ids[by_counter], return_index=True)
    spans, diagnostics, slots, width = [], [], np.empty(len(ids), np.int64), 0
    for counter_id, own in zip(distinct.tolist(), np.split(by_counter, starts[1:]), strict=True):
        name = names.get(counter_id, f"counter_{counter_id}")
        if counter_id not in names:
            diagnostics.append(
                ("unnamed_counter", f"the counter ID {counter_id} is given as {name}")
            )
        block = blocks.block_of(name, agent.architecture)
        hardware = blocks.dimensions(agent, block) if block else None
        dimensions, places = _place(name, {d: fields[d][own] for d in fields}, hardware)
        span = Span(name, int(np.prod([extent for _, extent in dimensions])), dimensions)
        diagnostics += _diagnostics(span, len(own), hardware)
        spans.append(span)
        slots[own] = width + places
        width += span.count
    if len({span.counter for span in spans}) < len(spans):
        raise ProfilerError("Two counter IDs of one dispatch have the same name in `counters`.")
    in_order = np.array_equal(slots, np.arange(len(ids)))
    order = None if in_order else np.argsort(slots)
    return Arrangement(Layout(tuple(spans)), slots, order, tuple(diagnostics))


def _place(
    name: str, positions: dict[str, Indexes], hardware: Dimensions | None
) -> tuple[Dimensions, Indexes]:
    """The hardware's dimensions if the samples fit in them, else those that the samples show."""
    seen = {dimension: int(at.max()) + 1 for dimension, at in positions.items()}
    positions[REPEAT] = _occurrences(np.ravel_multi_index([*positions.values()], [*seen.values()]))
    seen[REPEAT] = int(positions[REPEAT].max()) + 1
    if hardware is None or any(seen[d] > dict(hardware).get(d, 1) for d in seen):
        hardware = tuple((d, seen[d]) for d in _SAMPLE_ORDER if seen[d] > 1)
    extents = [extent for _, extent in hardware]
    if np.prod(extents, dtype=float) > MAX_INSTANCES:
        raise ProfilerError(
            f"The instance IDs of {name} span more than the limit of {MAX_INSTANCES:,} instances.",
            Status.OUT_OF_RESOURCES,
        )
    if not hardware:
        return (), np.zeros(1, np.int64)
    return hardware, np.ravel_multi_index([positions[d] for d, _ in hardware], extents)


def _occurrences(keys: Indexes) -> Indexes:
    """How often each key has come before."""
    order = np.argsort(keys, kind="stable")
    earlier = np.empty_like(order)
    earlier[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return earlier


def _diagnostics(span: Span, delivered: int, hardware: Dimensions | None) -> list[tuple[str, str]]:
    diagnostics = []
    if dict(span.dimensions or ()).get(REPEAT, 1) > dict(hardware or ()).get(REPEAT, 1):
        diagnostics.append(("repeated_samples", f"{span.counter} has several samples under one ID"))
    elif delivered < span.count:
        diagnostics.append(
            ("missing_instances", f"{span.counter} has {delivered} of {span.count} values")
        )
    return diagnostics
