"""The inputs that some dispatches really have, pass by pass."""

from collections.abc import Mapping
from dataclasses import replace

from rocprof_pipeline.counters.layouts import Layout, Span
from rocprof_pipeline.metrics import tree
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.metrics.syntax import accumulated
from rocprof_pipeline.metrics.tree import Node
from rocprof_pipeline.metrics.values import Basis, Spoilt, Value

# Counters and stored metrics that are known to be wrong: each one's pass, name and cause.
SpoiltInputs = frozenset[tuple[int, str, Spoilt]]


def in_pass(name: str, pass_id: int) -> str:
    """What a counter or a column is called in a block that joins several passes."""
    return f"{name} in pass {pass_id}"


class CollectedInputs:
    """`layouts` has the preferred pass first. With `joined`, trees use the names of `in_pass`.

    `merged` says that one row holds readings of several executions, as in a workload folder.
    """

    def __init__(
        self,
        catalog: Catalog,
        layouts: Mapping[int, Layout],
        joined: bool,
        merged: bool,
        spoilt: SpoiltInputs = frozenset(),
    ) -> None:
        self._spoilt = spoilt
        self.passes = tuple(layouts)
        self._catalog, self._joined, self._merged = catalog, joined, merged
        self._spans = {
            pass_id: {span.counter: span for span in layout.spans}
            for pass_id, layout in layouts.items()
        }

    def read(self, name: str, pass_id: int) -> Value | None:
        span = self._spans[pass_id].get(name) or self._stand_in(name, self._spans[pass_id])
        if span is None:
            return None
        node = tree.samples(replace(span, counter=self._named(span.counter, pass_id)))
        basis = Basis(
            passes=frozenset({pass_id}),
            spoilt=frozenset(why for *its, why in self._spoilt if its == [pass_id, span.counter]),
            rates=frozenset(() if self._catalog.adds_up(name) else {node}),
            redefined=frozenset({name} if self._catalog.is_redefined(name) else ()),
        )
        return Value(node, basis, self._catalog.spread(name) if span.summed else ())

    def column(self, name: str, pass_id: int) -> Node:
        return tree.column(self._named(name, pass_id))

    def comparable(self, name: str) -> bool:
        return not self._merged

    def _named(self, name: str, pass_id: int) -> str:
        return in_pass(name, pass_id) if self._joined else name

    def _stand_in(self, name: str, spans: Mapping[str, Span]) -> Span | None:
        """A stored metric that is just this hardware counter, or its sum, under another name."""
        found = self._catalog.find(name)
        if found is None or found.formula:
            return None
        total = spans.get(f"{name}_sum")
        if total and total.count == 1 and self._means(total.counter, f"reduce({name},sum)"):
            return replace(total, summed=True)
        aliases = spans.values() if accumulated(name) else ()
        return next((span for span in aliases if self._means(span.counter, name)), None)

    def _means(self, name: str, formula: str) -> bool:
        return self._catalog.text_of(name) == formula
