"""Coordinates for samples that come as bare values, and the faults that show on the way."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.counters import blocks
from rocprof_pipeline.counters.layouts import Block, Dimensions, Layout, Span
from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError

if TYPE_CHECKING:
    from rocprof_pipeline.metrics.catalog import Catalog
_OUTCOMES = {
    "sum": "sum, which is given",
    "avr": "mean; {} times that is given as its sum",
    "min": "minimum, which is all that is left of its {} values",
    "max": "maximum, which is all that is left of its {} values",
}
_ROWS_COMPARED = 8
_LEAST_TELLING = 16
_MOST_EQUALS = 16


class _Names:
    """What the names in a layout mean on one agent. `stored` are the capture's own definitions."""

    def __init__(self, agent: Agent, stored: Mapping[str, Definition]) -> None:
        self.agent, self._stored = agent, stored

    @cached_property
    def _catalog(self) -> "Catalog":
        from rocprof_pipeline.metrics.catalog import Catalog

        return Catalog(self.agent, stored=self._stored)

    def _block(self, name: str) -> str | None:
        stated = self._stored.get(name) or Definition(name, "")
        named = blocks.block_of(name, self.agent.architecture)
        return None if stated.formula else named or stated.block

    def is_metric(self, name: str) -> bool:
        return self._block(name) is None

    def dimensions(self, name: str) -> Dimensions | None:
        if block := self._block(name):
            return blocks.dimensions(self.agent, block)
        return self._catalog.spread(name)

    def instances(self, counter: str) -> int:
        """Of a hardware counter, or 1 if that is not known."""
        return 1 if self.is_metric(counter) else instances(self.dimensions(counter) or ())

    def reductions(self, metric: str) -> Iterator[tuple[str, str]]:
        """Each name that the metric reduces to one value, with the reduction."""
        from rocprof_pipeline.metrics.syntax import Expression, parse

        with suppress(ProfilerError):  # A bad formula is reported when it is asked for.
            used = map(self._catalog.find, self._catalog.used_by(Expression("name", metric)))
            pending = [parse(found.formula) for found in used if found and found.formula]
            while pending:
                part = pending.pop(0)
                pending[:0] = part.operands
                if part.kind == "reduce" and part.operands[0].kind == "name" and not part.detail[1]:
                    yield part.operands[0].detail, part.detail[0]


def instances(dimensions: Dimensions) -> int:
    return prod(extent for _, extent in dimensions)


@dataclass
class Placement:
    """What becomes of a layout. `factors` turn the mean of a counter back into its sum."""

    layout: Layout
    diagnostics: list[Diagnostic] = field(default_factory=list)
    factors: NDArray[np.float64] | None = None

    def apply(self, block: Block) -> Block:
        if self.factors is None:
            return replace(block, layout=self.layout)
        return replace(block, layout=self.layout, data=block.values * self.factors, order=None)


class Coordinates:
    """Places the layouts of one agent in `source`.

    With `bare_values`, the extents that a file states also rest on the order of its values.
    """

    def __init__(
        self, source: str, agent: Agent, stored: Mapping[str, Definition], bare_values: bool
    ) -> None:
        self._source, self._names, self._bare_values = source, _Names(agent, stored), bare_values
        self._placements: dict[Layout, Placement] = {}

    def placement(self, example: Block) -> Placement:
        if (placement := self._placements.get(example.layout)) is None:
            placement = self._placements.setdefault(example.layout, self._place(example))
        return placement

    def _place(self, example: Block) -> Placement:
        placement = Placement(example.layout)
        reductions = _overwritten(example, self._names)
        spans = [
            self._restored(span, reductions[span.counter], placement)
            if span.counter in reductions
            else self._placed(span, placement.diagnostics)
            for span in example.layout.spans
        ]
        for level, twin in _summed_twins(example).items():
            seen = f"and {twin} both hold the total of the plain and the accumulated readings"
            placement.diagnostics.append(
                Diagnostic("level_twins_summed", self._source, f"{level} {seen}")
            )
        placement.layout = Layout(tuple(spans))
        return placement

    def _placed(self, span: Span, diagnostics: list[Diagnostic]) -> Span:
        if span.summed or (span.dimensions is not None and not self._bare_values):
            return span
        if span.dimensions is None:
            span = self._with_dimensions(span, diagnostics)
        if len(span.dimensions or ()) > 1 and not blocks.order_is_proven(self._names.agent):
            seen = "values get their coordinates from an order that is assumed on this GPU"
            diagnostics.append(Diagnostic("unproven_order", self._source, f"{span.counter} {seen}"))
        return span

    def _with_dimensions(self, span: Span, diagnostics: list[Diagnostic]) -> Span:
        is_metric = self._names.is_metric(span.counter)
        if is_metric and span.count == 1:
            return replace(span, dimensions=())
        dimensions = self._names.dimensions(span.counter)
        if dimensions is None:
            return span
        expected = instances(dimensions)
        if span.count == expected:
            return replace(span, dimensions=dimensions)
        if not is_metric:
            code = "missing_instances" if span.count < expected else "extra_instances"
            seen = f"has {span.count} of {expected} values, which get no coordinates"
            diagnostics.append(Diagnostic(code, self._source, f"{span.counter} {seen}"))
        return span

    def _restored(self, span: Span, reduction: str, placement: Placement) -> Span:
        """A sum survives in a sum or a mean. Nothing else survives."""
        count = self._names.instances(span.counter)
        if reduction == "avr":
            if placement.factors is None:
                placement.factors = np.ones(placement.layout.width)
            placement.factors[placement.layout.slots[span.counter]] = count
        seen = f"was overwritten by its {_OUTCOMES[reduction].format(count)}"
        placement.diagnostics.append(
            Diagnostic("counter_overwritten", self._source, f"{span.counter} {seen}")
        )
        return Span(span.counter, 1, summed=reduction in ("sum", "avr"))


def _overwritten(example: Block, known: _Names) -> dict[str, str]:
    """The counters that hold a reduction of their instances, each with that reduction.

    SDK 0.5.0 reduces in place, metric by metric in the order of their names. CSV hides how many
    values there were, so there it shows only if some counter equals its own mean or extreme.
    """
    singles = [span for span in example.layout.spans if span.count == 1 and span.dimensions is None]
    bare = {span.counter for span in singles if not span.summed}
    if not any(known.instances(counter) > 1 for counter in bare) and not _shows(example, known):
        return {}
    lone = {span.counter for span in singles if known.instances(span.counter) > 1}
    found: dict[str, str] = {}
    for metric in sorted(filter(known.is_metric, example.layout.slots)):
        for counter, reduction in known.reductions(metric):
            if counter in lone and metric < counter:
                found.setdefault(counter, reduction)
    return found


def _summed_twins(example: Block) -> dict[str, str]:
    """A level counter and its `accumulate()` form get each other's values, which CSV adds up."""
    twins = (
        (level, twin)
        for level, twin in _equal_sums(example)
        if "LEVEL" in level and "ACCUM" not in level.upper() and "ACCUM" in twin.upper()
    )
    return dict(twins)


def _shows(example: Block, known: _Names) -> bool:
    return any(
        metric.endswith(("_avr", "_min", "_max"))
        and metric < counter
        and known.instances(counter) > 1
        and any(reduced == counter for reduced, _ in known.reductions(metric))
        for counter, metric in _equal_sums(example)
    )


def _equal_sums(example: Block) -> Iterator[tuple[str, str]]:
    """Pairs of summed columns that are equal, and too large to be so by chance."""
    values = example.values[:_ROWS_COMPARED]
    large = np.fmax.reduce(values) > _LEAST_TELLING
    names: dict[bytes, list[str]] = {}
    for span in example.layout.spans:
        slot = example.layout.slots[span.counter].start
        if span.summed and large[slot]:
            names.setdefault(values[:, slot].tobytes(), []).append(span.counter)
    for equals in names.values():
        yield from permutations(equals[:_MOST_EQUALS], 2)
