"""Which readings of a block are known to be wrong. Results that rest on them are null.

They are judged when a query runs, from what every kind of capture has, so that a lake gives the
results of its sources whichever release wrote it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.assembly.keys import PROCESS_SHIFT, rows_of
from rocprof_pipeline.counters import blocks, gpus, plausibility
from rocprof_pipeline.counters.layouts import REPEAT, Block, Layout, Span
from rocprof_pipeline.counters.plausibility import Census
from rocprof_pipeline.metrics.binding import Binder
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.metrics.collected import CollectedInputs
from rocprof_pipeline.metrics.names import Names
from rocprof_pipeline.metrics.plan import Plan, Results
from rocprof_pipeline.metrics.syntax import Expression
from rocprof_pipeline.metrics.values import AS_DIVISOR, Basis, Check, Spoilt, outdated
from rocprof_pipeline.query.scope import Scope
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError

Reals = NDArray[np.float64]
Mask = NDArray[np.bool_]
# Counters and stored metrics, each with why it is wrong.
Causes = frozenset[tuple[str, Spoilt]]
_InRows = Iterator[tuple[Mask, Causes]]

# Only a reader sees these faults, and its diagnostic is their one record. Each rule finds the
# names that it concerns, and for some the count of values by which their dispatches are told.
_COUNTED = r"(?P<names>\S+) has (?P<count>\d+) of (?P<instances>\d+)"
_REPORTED = {
    "missing_instances": re.compile(_COUNTED),
    "extra_instances": re.compile(_COUNTED),
    "values_cut": re.compile(_COUNTED),
    "counter_overwritten": re.compile(r"(?P<names>\S+) was overwritten by its (?P<kept>min|max)"),
    "level_twins_summed": re.compile(r"^(?P<names>\S+) and "),
    "level_readings_mixed": re.compile(r"^(?P<names>.+) read \S+ in different ways"),
}
_ROUNDING, _SIX_DIGITS = 1e-9, 2e-5
_FAR = 4
_ROWS_FOR_DRIFT = 64
_LEAST_WITHOUT_FRACTION = 20  # From here on, it is under 5 % of the value.


class Inspection:
    """Of the `counters` that a query may use, or of all for None. It reads those `needed`."""

    def __init__(self, scope: Scope, counters: frozenset[str] | None) -> None:
        self._scope, self._counters = scope, counters
        self.needed = counters
        miscounts = (
            gpus.has_fault(a.architecture, gpus.WAVES_MISCOUNTED)
            for a in scope.read_agents().values()
        )
        if counters is not None and any(miscounts):
            self.needed = counters | set(plausibility.WAVES)
        self._of_layouts: dict[tuple[int, int, Layout], Causes] = {}
        self._censuses: dict[int, dict[int, Census]] = defaultdict(lambda: defaultdict(Census))
        self._uncounted: Iterator[Block] | None = None

    def parts(self, block: Block) -> Iterator[tuple[np.ndarray | None, Causes]]:
        """The rows that are alike, or None for all, each with what is wrong in them."""
        if not self._scope.capture.has_totals:
            yield None, frozenset()
            return
        process = int(block.dispatches[0]) >> PROCESS_SHIFT
        catalog, key = (
            self._scope.read_catalog(block.agent_id, choosing=False),
            (process, block.agent_id, block.layout),
        )
        used = [s for s in block.layout.spans if not self._counters or s.counter in self._counters]
        if key not in self._of_layouts:
            own = [(s.counter, why) for s in used for why in self._of_span(s, block, process)]
            self._of_layouts[key] = frozenset([*own, *self._drifting(block, catalog, used)])
        causes = self._of_layouts[key] | self._false_zeros(block, catalog, process, used)
        found = [*self._miscounted(block, catalog, used), *self._cut_off(block, catalog, used)]
        if not (found := [(rows, whys) for rows, whys in found if rows.any()]):
            yield None, causes
            return
        kinds, alike = np.unique([rows for rows, _ in found], axis=1, return_inverse=True)
        for number, kind in enumerate(kinds.T):
            yield alike == number, causes.union(*compress((whys for _, whys in found), kind))

    def _of_span(self, span: Span, block: Block, process: int) -> Iterator[Spoilt]:
        name, catalog = span.counter, self._scope.read_catalog(block.agent_id, choosing=False)
        unit = blocks.block_of(name, catalog.agent.architecture)
        hardware = blocks.dimensions(catalog.agent, unit) if unit else None
        if dict(span.dimensions or ()).get(REPEAT, 1) > dict(hardware or ()).get(REPEAT, 1):
            yield Spoilt("repeated_samples", f"{name} has several samples under one ID")
        is_unplaced = span.dimensions is None and not span.summed
        if (
            is_unplaced
            and hardware is None
            and span.count < (most := self._most[block.agent_id, name])
        ):
            yield Spoilt("missing_instances", f"{name} has {span.count} of {most} values")
        if not (is_unplaced or any("LEVEL" in each for each in _behind(name, catalog))):
            return
        for reported in self._reported.get(name, ()):
            if (
                reported.source == self._sources[process]
                or reported.source not in self._sources.values()
            ):
                yield from _cause(reported, span)

    @cached_property
    def _most(self) -> dict[tuple[int, str], int]:
        """Where the hardware's instances are unknown, the fullest dispatch shows them."""
        most: dict[tuple[int, str], int] = defaultdict(int)
        for each in self._scope.capture.read_layouts():
            for span in each.layout.spans:
                key = each.agent_id, span.counter
                most[key] = max(most[key], span.count)
        return most

    @cached_property
    def _reported(self) -> dict[str, list[Diagnostic]]:
        found = defaultdict(list)
        for reported in self._scope.capture.read_diagnostics():
            if reported.code in _REPORTED and (
                match := _REPORTED[reported.code].search(reported.message)
            ):
                for name in match["names"].split(" and "):
                    found[name].append(reported)
        return found

    @cached_property
    def _sources(self) -> dict[int, str | None]:
        rows = self._scope.capture.read("processes", ["process_key", "source"]).iter_rows()
        return defaultdict(lambda: None, rows)

    def _drifting(self, block: Block, catalog: Catalog, used: list[Span]) -> Causes:
        """Development builds of SDK 0.6 put each result in the place of its formula's 100.

        One percentage that its raw counters show to drift speaks for those that have none.
        """
        stored = [span.counter for span in used if _is_percentage(span.counter, catalog)]
        if not stored or self._scope.capture.description.merged:
            return frozenset()
        keys = np.sort(block.dispatches[:_ROWS_FOR_DRIFT])
        whole = next(b for b in self._scope.capture.read_blocks(keys) if keys[0] in b.dispatches)
        whole = whole.rows(np.argsort(whole.dispatches)[:_ROWS_FOR_DRIFT])
        binder = Binder(catalog, CollectedInputs(catalog, {0: whole.layout}, False, False))
        for name in (name for name in whole.layout.slots if _is_percentage(name, catalog)):
            for check in binder.bind(name, Expression("name", name)).basis.checks:
                if check.name == name and check.kind != "outdated" and _drifts(check, whole):
                    reason = f"the percentages that the profiler stored drift, as {name} shows"
                    why = Spoilt("stored_value_differs", reason)
                    return frozenset((each, why) for each in stored)
        return frozenset()

    def _false_zeros(
        self, block: Block, catalog: Catalog, process: int, used: list[Span]
    ) -> Causes:
        """Other blocks are looked at only until one of them clears the zeros of this one."""
        agent, on_gpu = catalog.agent, self._censuses[block.agent_id]
        census, names = on_gpu[process], {span.counter for span in used}
        if names <= census.counting:
            return frozenset()
        census.add(block)
        while not census.clears(agent, names):
            self._uncounted = self._uncounted or self._scope.capture.read_blocks()
            if (other := next(self._uncounted, None)) is None:
                zero = plausibility.false_zeros(agent, census, on_gpu.values())
                return frozenset((name, _zero(name, zero[name])) for name in names & zero.keys())
            self._censuses[other.agent_id][int(other.dispatches[0]) >> PROCESS_SHIFT].add(other)
        return frozenset()

    def _miscounted(self, block: Block, catalog: Catalog, used: list[Span]) -> _InRows:
        if counter := plausibility.waves_counter(catalog.agent, block):
            keys, *sizes = self._grids
            rows, waves = rows_of(keys, block.dispatches), block.counter(counter).sum(axis=1)
            unfit = plausibility.miscounted(catalog.agent, waves, *(size[rows] for size in sizes))
            why = Spoilt("waves_miscounted", "the waves that were counted do not fit the grid")
            names = (span.counter for span in used if _counts_waves(span.counter, catalog))
            yield unfit, frozenset((name, why) for name in names)

    def _cut_off(self, block: Block, catalog: Catalog, used: list[Span]) -> _InRows:
        for name in (span.counter for span in used if catalog.text_of(span.counter)):
            if self._lacks_fractions and _has_fractions(name, catalog):
                why = Spoilt("fractions_cut", f"the stored {name} is small and lost its fraction")
                small = np.abs(block.counter(name)[:, 0]) < _LEAST_WITHOUT_FRACTION
                yield small, frozenset({(name, why)})

    @cached_property
    def _lacks_fractions(self) -> bool:
        return any(
            reported.code == "fractions_cut" for reported in self._scope.capture.diagnostics()
        )

    @cached_property
    def _grids(self) -> list[np.ndarray]:
        columns = ["dispatch_key", "grid_size", "workgroup_size"]
        return [column.to_numpy() for column in self._scope.read_dispatches(columns)]


def _cause(reported: Diagnostic, span: Span) -> Iterator[Spoilt]:
    match = _REPORTED[reported.code].search(reported.message)
    stated = match.groupdict() if match else {}
    if "count" in stated:
        count, instances = int(stated["count"]), int(stated["instances"])
        # Some values more than were expected may be a GPU that we know too little of.
        is_wrong = count < instances or count % instances == 0
        if is_wrong and count == span.count and span.dimensions is None:
            yield Spoilt(reported.code, f"{span.counter} has {count} of {instances} values")
    elif "kept" not in stated or span.count == 1:
        yield Spoilt(reported.code, reported.message, stated.get("kept", ""))


def _zero(name: str, code: str) -> Spoilt:
    return Spoilt(code, plausibility.zero_reason(code, [name]), AS_DIVISOR)


def _behind(name: str, catalog: Catalog) -> list[str]:
    """The name, and those that its formula uses."""
    try:
        return list(catalog.used_by(Expression("name", name)))
    except ProfilerError:  # A bad formula is reported when it is asked for.
        return [name]


def _counts_waves(name: str, catalog: Catalog) -> bool:
    architecture = catalog.agent.architecture
    return any(blocks.block_of(each, architecture) == "SQ" for each in _behind(name, catalog))


def _has_fractions(name: str, catalog: Catalog) -> bool:
    texts = map(catalog.text_of, _behind(name, catalog))
    return any("/" in text or ",avr" in text for text in texts)


def _is_percentage(name: str, catalog: Catalog) -> bool:
    found = catalog.find(name)
    return found is not None and found.unit == "%" and bool(found.formula)


def _drifts(check: Check, block: Block) -> bool:
    """Whether the first wrong value is about the right one times a hundredth of the one before."""
    results = Plan(check.nodes).run(block, defaultdict(lambda: np.full(len(block.data), np.nan)))
    stored, recomputed = (results.values[node][0] for node in check.nodes)
    row = int(np.argmax(contradicted(check, stored, recomputed)))
    implied, right = 100 * stored[row], recomputed[row] * stored[row - 1]
    return row > 0 and right / plausibility.MOST_XCCS < implied < 1.01 * right


def contradicted(check: Check, stored: Reals, recomputed: Reals) -> Mask:
    """Where a stored value cannot have come from its raw counters."""
    if check.kind == "estimated":
        # A percentage divides by the busiest XCC's cycles, and the estimate by their mean.
        cut_off = np.where(stored == np.trunc(stored), 1, 1e-6)
        return plausibility.MOST_XCCS * (stored + cut_off) < recomputed
    # CSV has six decimals, and that of ROCm 6.2 none.
    rounding = np.where(_has_six_digits(stored), _SIX_DIGITS, _ROUNDING)
    differ = np.abs(stored - recomputed) > 1e-6 + rounding * np.abs(stored)
    return differ & (stored != np.trunc(recomputed))


@np.errstate(invalid="ignore", divide="ignore", over="ignore")
def _has_six_digits(values: Reals) -> Mask:
    """Some releases of rocprofiler-compute round every counter to six significant digits."""
    digits = values * 10 ** (5 - np.floor(np.log10(np.abs(values))))
    return np.abs(digits - np.rint(digits)) < 1e-6


def failing(check: Check, results: Results, basis: Basis, names: Names) -> tuple[Spoilt, Mask]:
    """The launches whose result a check makes null."""
    values = [np.nansum(results.values[node], axis=0) for node in check.nodes]
    if check.kind == "estimated":
        reason = f"the stored {check.name} is far below what its raw counters allow"
        stored, estimate = (results.values[node][0] for node in check.nodes)
        return Spoilt("stored_value_differs", reason), contradicted(check, stored, estimate)
    if check.kind == "outdated":
        why = outdated(names.choice.why_outdated(check.name))
        return why, _is_outdated(check, *(results.values[node][0] for node in check.nodes))
    if check.kind == "clock":
        why = Spoilt("impossible_clock", "cycles were also counted outside the dispatch")
        return why, values[0] > plausibility.highest_clock_mhz(names.agent)
    return negative(check.name, basis), is_negative(values[0])


def _is_outdated(check: Check, stored: Reals, estimate: Reals, *olds: Reals) -> Mask:
    """Where it is what an old formula gives or, among estimates, far nearer to that."""
    found = is_negative(stored)
    for old in olds:
        is_equal = ~(contradicted(check, stored, old) | np.isnan(stored - old))
        is_nearer = _FAR * np.abs(stored - old) < np.abs(stored - estimate)
        found |= np.where(np.isnan(estimate), is_equal, is_nearer)
    return found


def is_negative(values: Reals) -> Mask:
    return values < -_ROUNDING


def negative(name: str, basis: Basis) -> Spoilt:
    return Spoilt("negative_amount", f"{name} comes out negative from {executions_of(basis)}")


def executions_of(basis: Basis) -> str:
    if len(basis.passes) < 2:
        return "several executions that the profiler joined"
    return f"the passes {', '.join(map(str, sorted(basis.passes)))}"
