"""What an agent's counters and metrics are like, with no capture at hand."""

from functools import cached_property

import numpy as np

from rocprof_pipeline.counters import blocks
from rocprof_pipeline.counters.layouts import Block, Dimensions, Layout, Span
from rocprof_pipeline.metrics import additivity, tree
from rocprof_pipeline.metrics.binding import Binder
from rocprof_pipeline.metrics.names import DISPATCH_COLUMNS, Names
from rocprof_pipeline.metrics.plan import Plan
from rocprof_pipeline.metrics.syntax import Expression, parse
from rocprof_pipeline.metrics.values import UNCOUNTED, Value
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

# Formulas can be compared without the true extents, as long as there are several instances.
_SOME_INSTANCES: Dimensions = (("instance", 3),)


class Catalog(Names):
    """Each method that takes a `formula` takes a bare name too."""

    @cached_property
    def _redefined(self) -> dict[str, bool]:
        return {}

    def inputs(self, formula: str) -> tuple[str, ...]:
        """The hardware counters behind it. An accumulated one is an input of its own."""
        used = list(self.used_by(parse(formula)))
        for name in used:
            if self.is_unknown(name):
                raise self.unknown(name)
        return tuple(name for name in used if (found := self.find(name)) and not found.formula)

    def dimensions(self, formula: str) -> Dimensions | None:
        """Those longer than 1, slowest first; None if the agent's topology does not tell."""
        value = self._on_hardware(formula)
        for name in sorted(value.basis.missing):
            raise self.unknown(name)
        for message, status in sorted(value.basis.faults):
            if status != Status.AGENT_NOT_FOUND:
                raise ProfilerError(message, status)
        return None if value.spread or not value.usable else value.dimensions

    def adds_up(self, name: str) -> bool:
        return additivity.adds_up(self, Expression("name", name))

    def spread(self, name: str) -> Dimensions:
        """The instances that a stored sum of this counter or metric is over."""
        try:
            return self._on_hardware(name).dimensions
        except ProfilerError:  # Raised again, if it matters, when the formula is bound.
            return ()

    def is_redefined(self, name: str) -> bool:
        """Whether the user's definitions give it another meaning than a profiler's value has."""
        if name not in self._redefined:
            self._redefined[name] = bool(self.user) and self._differs_from_default(name)
        return self._redefined[name]

    def _on_hardware(self, formula: str, unknown: Dimensions | None = None) -> Value:
        expression = Expression("name", formula) if self.find(formula) else parse(formula)
        return Binder(self, _Hardware(self, unknown)).bind(formula, expression)

    @cached_property
    def _default(self) -> "Catalog":
        return Catalog(self.agent, (), self.stored, self.collected)

    def _differs_from_default(self, name: str) -> bool:
        used = list(self.used_by(Expression("name", name)))
        if not self._default.find(name) or all(
            self.text_of(each) == self._default.text_of(each) for each in used
        ):
            return False
        mine, default = (each._on_hardware(name, _SOME_INSTANCES) for each in (self, self._default))
        if mine.usable and default.usable:
            return not _agree(mine.total, default.total)
        return name in self.stored or default.usable


class _Hardware:
    """Inputs as the agent itself would deliver them: every counter, with every instance.

    `unknown` stands in for dimensions that the topology does not tell.
    """

    passes = (0,)

    def __init__(self, names: Names, unknown: Dimensions | None) -> None:
        self.names, self.unknown = names, unknown

    def read(self, name: str, pass_id: int) -> Value | None:
        found = self.names.find(name)
        if found is None or found.formula:
            return None
        dimensions = () if "[" in name else blocks.dimensions(self.names.agent, found.block or "")
        dimensions = self.unknown if dimensions is None else dimensions
        if dimensions is None:
            return Value(tree.samples(Span(name, 1)), spread=UNCOUNTED)
        return Value(tree.samples(Span(name, tree.size_of(dimensions), dimensions)))

    def column(self, name: str, pass_id: int) -> tree.Node:
        return tree.column(name)

    def comparable(self, name: str) -> bool:
        return True


def _agree(*formulas: tree.Node) -> bool:
    """Formulas can be equal however they are written, so they are tried on random readings."""
    leaves = [node for node in tree.walk(formulas) if node.kind == "samples"]
    layout = Layout(tuple(Span(leaf.detail, leaf.size) for leaf in leaves))
    random, rows = np.random.default_rng(0), 4
    block = Block(layout, 0, np.arange(rows), random.uniform(1, 1e6, (rows, layout.width)))
    columns = {name: random.uniform(1, 1e6, rows) for name in DISPATCH_COLUMNS}
    results = Plan(formulas).run(block, columns).values
    return np.allclose(results[formulas[0]], results[formulas[1]], rtol=1e-9, atol=0)
