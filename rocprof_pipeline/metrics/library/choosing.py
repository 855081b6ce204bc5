"""Which of the library's formulas suits a capture, and which of the capture's own are outdated."""

import math
import operator
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.metrics.library import counter_of
from rocprof_pipeline.metrics.syntax import Expression, accumulated, parse
from rocprof_pipeline.tables.agents import Agent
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
        agent: Agent,
        library: Mapping[str, Definition],
        stored: Mapping[str, Definition],
        collected: Collection[str],
    ) -> None:
        self._agent, self._library = agent, library
        self._stored, self._collected = stored, collected
        self._chosen: dict[str, Definition] = {}

    def find(self, name: str) -> Definition | None:
        """With the first formula that the capture can serve: an exact one before an estimate."""
        found = self._library.get(name)
        if not (found and found.alternatives and self._collected):
            return found
        if name not in self._chosen:
            ways = sorted((found, *found.alternatives), key=lambda way: bool(way.estimate))
            self._chosen[name] = next((w for w in ways if self._can_compute(w.formula)), found)
        return self._chosen[name]

    def has_alternatives(self, name: str) -> bool:
        return name in self._library and bool(self._library[name].alternatives)

    def overrules(self, name: str) -> bool:
        """Whether the capture's formula for `name` is wrong, or of no use where ours is."""
        is_other = self.find(name) is not self._library.get(name)
        return name in self._wrong or (is_other and name not in self._collected)

    @cached_property
    def outdated(self) -> set[str]:
        """The metrics that the profiler worked out by a wrong formula, or from such a metric."""
        users = defaultdict(list)
        for name, stated in self._stored.items() if self._wrong else ():
            for word in re.findall(r"\w+", stated.formula or ""):
                users[word].append(name)
        found, pending = set(), list(self._wrong)
        while pending:
            found.add(name := pending.pop())
            pending += users.pop(name, [])
        return found

    def suspects(self, name: str) -> tuple[str, ...]:
        """The wrong formulas that a stored value can come from, as the capture does not say."""
        stated, ours = self._stored.get(name), self._library.get(name)
        if stated and stated.formula in self._library:  # Just another name for a metric.
            stated = self._stored.get(stated.formula or "")
        return ours.outdated if ours and not stated else ()

    def has_only_outdated(self, name: str) -> bool:
        """Whether the capture has the counters of a wrong formula, and of no right one."""
        ours = self.find(name)
        if ours is None or not any(map(self._can_compute, ours.outdated)):
            return False
        return not self._can_compute(ours.formula)

    def why_outdated(self, name: str) -> str:
        counters = ", ".join(dict.fromkeys(map(counter_of, self._counters(name))))
        advice = f"; collect {counters}" if counters else ""
        return f"the capture gives {name} only by a formula that is wrong for this GPU{advice}"

    @cached_property
    def _wrong(self) -> set[str]:
        return {
            name
            for name, stated in self._stored.items()
            if (ours := self._library.get(name))
            and any(self._same(stated.formula, old) for old in ours.outdated)
            and not self._same(stated.formula, ours.formula)  # It can be right on this one GPU.
        }

    def _can_compute(self, formula: str | None) -> bool:
        """Constants count as known, but a formula of nothing else is no way to a figure."""
        names = [name for name in parse(formula or "").names() if any(self._counters(name))]
        return bool(names) and all(map(self._has, names))

    def _has(self, name: str) -> bool:
        if name in self._collected and name not in self.outdated:
            return True
        if (found := self.find(name)) and found.formula:
            return self._can_compute(found.formula)
        forms = (counter_of(name), f"{counter_of(name)}_sum", f"{counter_of(name)}[0]")
        return any(form in self._collected for form in forms)

    def _counters(self, formula: str) -> Iterator[str]:
        for name in parse(formula).names():
            if (found := self._library.get(name)) and found.formula:
                yield from self._counters(found.formula)
            elif (accumulated(name) or counter_of(name)) in self._library:
                yield name

    def _same(self, *formulas: str | None) -> bool:
        """Formulas can be equal however they are written, so they are tried on some numbers."""
        try:
            return math.isclose(*(self._tried(parse(formula or "")) for formula in formulas))
        except (ProfilerError, ArithmeticError, RecursionError):  # Then it is none that we know.
            return False

    def _tried(self, part: Expression) -> float:
        if part.kind == "number":
            return float(part.detail)
        if part.kind == "apply":
            return float(_ARITHMETIC[part.detail](*map(self._tried, part.operands)))
        if part.kind == "name":
            return self._agent.properties.get(part.detail) or zlib.crc32(part.detail.encode())
        if part.kind == "reduce" and part.operands[0].kind == "name" and not part.detail[1]:
            return zlib.crc32(f"{part.operands[0].detail}_{part.detail[0]}".encode())
        return math.nan
