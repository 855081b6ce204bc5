"""Which of the library's formulas suits a capture, and which of the capture's own are outdated."""

import math
import operator
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.metrics.syntax import REDUCTIONS, Expression, accumulated, parse
from rocprof_pipeline.tables.errors import ProfilerError

_ARITHMETIC = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.truediv,
}


class Choice:
    """The library of one GPU, for a capture that states `stored` and holds `collected`."""

    def __init__(
        self,
        library: Mapping[str, Definition],
        stored: Mapping[str, Definition],
        collected: Collection[str],
    ) -> None:
        self._library, self._stored, self._collected = library, stored, collected
        self._chosen: dict[str, Definition] = {}

    def find(self, name: str) -> Definition | None:
        found = self._library.get(name)
        if not (found and self._collected and (found.alternatives or found.outdated)):
            return found
        if name not in self._chosen:
            self._chosen[name] = self._choose(found)
        return self._chosen[name]

    def overrules(self, name: str) -> bool:
        """Whether the capture's formula for `name` is wrong, or of no use where ours is."""
        ours, chosen = self._library.get(name), self.find(name)
        is_other = ours and chosen and chosen.formula != ours.formula
        return self._states_outdated(name) or bool(is_other and name not in self._collected)

    def ignores_stored(self, name: str) -> bool:
        """Whether the profiler's value is outdated, or may be so and is not needed."""
        found = self._library.get(name)
        if not (found and found.outdated):
            return False
        if name in self._stored:
            return self._states_outdated(name)
        return any(self._can_compute(way.formula) for way in _ways(found) if not way.estimate)

    def _choose(self, found: Definition) -> Definition:
        for way in sorted(_ways(found), key=lambda way: bool(way.estimate)):
            if self._can_compute(way.formula):
                return way
        if found.name in self._collected:
            is_void = self._states_outdated(found.name)
        else:
            is_void = any(map(self._can_compute, found.outdated))
        if not is_void:
            return found
        wanted = ", ".join(dict.fromkeys(self._counters(found.formula)))
        reason = f"the capture has only what an outdated formula of {found.name} takes or gives"
        return replace(found, void=f"{reason}, which is wrong for this GPU; collect {wanted}")

    def _states_outdated(self, name: str) -> bool:
        ours, stated = self._library.get(name), self._stored.get(name)
        formulas = ours.outdated if ours else ()
        return bool(stated) and any(_same(stated.formula or "", old) for old in formulas)

    def _can_compute(self, formula: str | None) -> bool:
        """Constants count as known, but a formula of nothing else is no way to a figure."""
        names = [name for name in parse(formula or "").names() if any(self._counters(name))]
        return bool(names) and all(map(self._has, names))

    def _has(self, name: str) -> bool:
        if name in self._collected:
            return not self._states_outdated(name)
        if (found := self.find(name)) and found.formula:
            return self._can_compute(found.formula)
        counter = _counter_of(name)
        return not {counter, f"{counter}_sum", f"{counter}[0]"}.isdisjoint(self._collected)

    def _counters(self, formula: str | None) -> Iterator[str]:
        for name in parse(formula or "").names():
            if (found := self._library.get(name)) and found.formula:
                yield from self._counters(found.formula)
            elif (accumulated(name) or _counter_of(name)) in self._library:
                yield _counter_of(name)


def _ways(found: Definition) -> tuple[Definition, ...]:
    return (found, *found.alternatives)


def _counter_of(name: str) -> str:
    base, _, how = name.rpartition("_")
    return base if how in REDUCTIONS else name


def _same(stated: str, known: str) -> bool:
    """Formulas can be equal however they are written, so they are tried on arbitrary numbers."""
    try:
        return math.isclose(_tried(parse(stated)), _tried(parse(known)))
    except (ProfilerError, ArithmeticError, RecursionError):  # Then it is none that we know.
        return False


def _tried(part: Expression) -> float:
    if part.kind == "number":
        return float(part.detail)
    if part.kind == "apply":
        return float(_ARITHMETIC[part.detail](*map(_tried, part.operands)))
    if part.kind == "reduce" and part.operands[0].kind == "name" and not part.detail[1]:
        return zlib.crc32(f"{part.operands[0].detail}_{part.detail[0]}".encode())
    return zlib.crc32(part.detail.encode()) if part.kind == "name" else math.nan
