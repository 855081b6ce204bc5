"""Formulas on the launches of one capture, with the doubts that come up."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Literal

import numpy as np
import polars as pl

from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.metrics import tree
from rocprof_pipeline.metrics.names import DISPATCH_COLUMNS
from rocprof_pipeline.metrics.plan import Plan, Results
from rocprof_pipeline.metrics.syntax import REDUCTIONS, accumulated
from rocprof_pipeline.metrics.tree import Node
from rocprof_pipeline.metrics.values import Spoilt
from rocprof_pipeline.query import doubts
from rocprof_pipeline.query.formulas import Binding, Formula, bind
from rocprof_pipeline.query.launches import Batch, Launches, Rows
from rocprof_pipeline.query.scope import Scope
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError

# Results are computed for this many values at a time, however large a block is.
_RESULT_VALUES = 1 << 22
_LEAST_WIDTH = 64  # For what lies between the samples and the results.

plan_of = lru_cache(maxsize=256)(Plan)


@dataclass(frozen=True)
class Outcome:
    """`values` are as in `Results`. `void` has the launches in which a formula is spoilt."""

    values: dict[Node, np.ndarray]
    void: dict[Formula, doubts.Mask]

    def of(self, formula: Formula, node: Node) -> np.ndarray:
        values = self.values[node]
        return np.where(self.void[formula], np.nan, values) if formula in self.void else values


class Evaluation:
    """`computed` collects the formulas that some launch had the inputs for."""

    def __init__(
        self,
        scope: Scope,
        formulas: tuple[Formula, ...],
        columns: Sequence[str],
        conditions: Sequence[pl.Expr] = (),
        limit: int | None = None,
    ) -> None:
        self.scope, self.formulas = scope, formulas
        self._counters, numbers = _inputs(scope, formulas)
        self.launches = Launches(scope, columns, numbers, conditions, limit)
        self.computed: set[Formula] = set()
        self._merged = bool(scope.fact("merged"))
        self._doubts: Counter[doubts.Doubt] = Counter()

    def batches(self, only: Rows | None = None) -> Iterator[tuple[Batch, Binding]]:
        for batch in self.launches.batches(self._counters, only):
            catalog = self.scope.catalog(batch.block.agent_id)
            manner = self.launches.joined, self._merged, self.scope.options.over_zero == 0
            binding = bind(self.formulas, catalog, batch.layouts, *manner, batch.spoilt)
            self.computed.update(f for f, value in binding.values.items() if value.usable)
            width = sum(value.node.size for value in binding.values.values())
            step = max(1, _RESULT_VALUES // max(width, _LEAST_WIDTH))
            for part in batch.parts(step):
                yield part, binding

    def run(
        self,
        batch: Batch,
        binding: Binding,
        trees: dict[Formula, list[Node]],
        purpose: Literal["launches", "instances", "groups"] = "launches",
    ) -> Outcome:
        """The `trees` of each formula. Whatever is doubtful about them is counted."""
        values = {formula: binding.values[formula] for formula in trees}
        # The noise of a difference between passes evens out over a group, which is judged whole.
        skipped = "not negative" if purpose == "groups" else None
        checks = {f: [c for c in v.facts.checks if c.kind != skipped] for f, v in values.items()}
        every = sorted({c for its in checks.values() for c in its}, key=lambda check: check[:2])
        wholes = {
            formula: _wholes(value.node if purpose == "instances" else value.total)
            for formula, value in values.items()
        }
        roots = [*trees.values(), *(check.nodes for check in every), *wholes.values()]
        plan = plan_of(tuple(chain(*roots)), self.scope.options.over_zero)
        results = plan.run(batch.block, self.launches.numbers(batch.rows))
        for check in (check for check in every if check.kind == "recomputed"):
            self.count(doubts.of_recomputed(check, results))
        for formula, value in binding.values.items():
            if formula in trees or not value.usable:
                self.count(doubts.of_facts(formula, value.facts, len(batch.rows)))
        void = {}
        for formula, value in values.items():
            names, everywhere = binding.catalog, np.ones(len(batch.rows), bool)
            nulls = [(why, everywhere) for why in sorted(value.facts.spoilt)]
            if not nulls:
                self.count(doubts.of_divisions(formula, results.divisions_by_zero(trees[formula])))
                nulls += _blanks(wholes[formula], results, batch.block, binding)
                nulling = (check for check in checks[formula] if check.kind != "recomputed")
                nulls += (doubts.failing(check, results, value.facts, names) for check in nulling)
            self.count((doubts.of_spoilt(formula, why), int(rows.sum())) for why, rows in nulls)
            if masks := [rows for _, rows in nulls if rows.any()]:
                void[formula] = np.logical_or.reduce(masks)
        return Outcome(results.values, void)

    def totals(self) -> Iterator[tuple[Batch, dict[Formula, np.ndarray]]]:
        """For each launch, the sum over instances of each formula that it has the inputs for."""
        for batch, binding in self.batches():
            trees = {f: [value.total] for f, value in binding.values.items() if value.usable}
            outcome = self.run(batch, binding, trees)
            totals = {formula: outcome.of(formula, total)[0] for formula, (total,) in trees.items()}
            for formula, values in totals.items():
                self.count(doubts.of_values(formula, binding, values))
            yield batch, totals

    def columns(self) -> dict[Formula, np.ndarray]:
        """Each formula's total for each row of `launches.frame`; NaN where it has none."""
        columns = {f: np.full(self.launches.frame.height, np.nan) for f in self.formulas}
        for batch, totals in self.totals() if columns else ():
            for formula, values in totals.items():
                columns[formula][batch.rows] = values
        return columns

    def count(self, found: Iterable[tuple[doubts.Doubt, int]]) -> None:
        for doubt, count in found:
            self._doubts[doubt] += count

    def diagnostics(self) -> list[Diagnostic]:
        """A null result is no second warning, where the capture has one for its cause."""
        found = [(doubt, count) for doubt, count in self._doubts.items() if count]
        noted = self.scope.capture.diagnostics() if any(d.cause for d, _ in found) else ()
        # Any short dispatch has too many cycles, and the user can do nothing about that.
        told = {"impossible_clock", "block_reads_zero"}
        told.update(each.code for each in noted if each.severity != "info")
        return [
            Diagnostic("spoilt_reading" if cause in told else code, source, message, count)
            for (code, source, message, cause), count in found
        ]

    def report(self) -> None:
        journal, capture = self.scope.options.journal, self.scope.capture
        journal.announce(capture.diagnostics())
        journal.note(capture, self.diagnostics())


@lru_cache(maxsize=1024)
def _wholes(root: Node) -> tuple[Node, ...]:
    """For each counter that a tree reduces, a reduction that is NaN if any instance is blank."""
    reductions = [node for node in tree.walk([root]) if node.kind == "reduce"]
    at_hand = {node.operands[0]: node for node in reductions if not node.dimensions}
    views = (node for node in tree.walk(reductions, stop=_viewed) if _viewed(node))
    wide = (view for view in views if view.size > 1)
    return tuple(at_hand.get(view) or tree.reduce(Op.SUM, view) for view in wide)


def _viewed(node: Node) -> Node | None:
    """The samples that `node` is, or selects from."""
    while node.kind == "select":
        node = node.operands[0]
    return node if node.kind == "samples" else None


def _blanks(
    wholes: Sequence[Node], results: Results, block: Block, binding: Binding
) -> Iterator[tuple[Spoilt, doubts.Mask]]:
    """A counter that is blank on all instances was merely not collected in that dispatch."""
    for whole in wholes:
        rows, samples = np.isnan(results.values[whole][0]), _viewed(whole.operands[0])
        if samples and samples.detail in block.layout.slots and rows.any():
            rows &= ~np.isnan(block.counter(samples.detail)).all(axis=1)
            name = binding.labels.get(samples, samples.detail)
            yield Spoilt("missing_instances", f"{name} has no value for some instances"), rows


def _inputs(scope: Scope, formulas: Sequence[Formula]) -> tuple[frozenset[str] | None, list[str]]:
    """The counters that may serve, or None if any might, and the dispatch columns used."""
    kinds: dict[Agent, int] = {agent: agent_id for agent_id, agent in scope.agents.items()}
    names: set[str] = set()
    try:
        for agent_id in [i for agent, i in kinds.items() if not agent.is_cpu] or [-1]:
            catalog = scope.catalog(agent_id)
            names.update(name for f in formulas for name in catalog.used_by(f.expression))
    except ProfilerError:  # Binding tells whether the formula at fault matters.
        return None, list(DISPATCH_COLUMNS)
    numbers = [name for name in DISPATCH_COLUMNS if name in names]
    names -= set(numbers)
    stored_reductions = {f"{name}_{how}" for name in names for how in REDUCTIONS}
    return None if any(map(accumulated, names)) else frozenset(names | stored_reductions), numbers
