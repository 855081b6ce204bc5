"""What a name in a formula stands for, on one agent."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from rocprof_pipeline.counters.blocks import block_of
from rocprof_pipeline.metrics import definitions
from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.metrics.definitions import Definitions
from rocprof_pipeline.metrics.library.choosing import Choice
from rocprof_pipeline.metrics.syntax import REDUCTIONS, Expression, parse
from rocprof_pipeline.tables.agents import PROPERTIES, Agent
from rocprof_pipeline.tables.errors import ProfilerError, nearest
from rocprof_pipeline.tables.status import Status

STORED = "the capture"
BY_RULE = "the rule for _sum, _avr, _min and _max"
BY_NAME = "the form of its name"
_REDUCED = {"sum": "sum", "avr": "mean", "min": "least", "max": "greatest"}

# Operations in one metric, with each metric that it uses counted once.
MAX_OPERATIONS = 50_000

# Timestamps are left out, since they must never pass through a float.
DISPATCH_COLUMNS = (
    *("duration_ns", "lds_bytes", "scratch_bytes"),
    *(f"{whole}_{part}" for whole in ("grid", "workgroup") for part in ("size", "x", "y", "z")),
)


class Names:
    """Asks in turn: the user's definitions, the capture's, the library, and an installed ROCm.

    Where the library has several formulas, it takes one whose inputs are among `collected`.
    Without a capture those are what the installed ROCm can collect.
    """

    def __init__(
        self,
        agent: Agent,
        user: Sequence[Definitions] = (),
        stored: Mapping[str, Definition] | None = None,
        collected: Collection[str] | None = None,
    ) -> None:
        self.agent = agent
        self.user = [each.on(agent.architecture) for each in user]
        self.stored = stored or {}
        self._builtin = definitions.builtin().on(agent.architecture)
        self.collected = self._collectable() if collected is None else collected
        self.choice = Choice(agent, self._builtin, self.stored, self.collected)
        self._sets = (*user, definitions.builtin())

    def find(self, name: str) -> Definition | None:
        for known in self.user:
            if found := known.get(name):
                return self._annotated(found)
        if name in self.stored and not self.choice.overrules(name):
            return self._annotated(self.stored[name])
        if found := self.choice.find(name):
            return found
        if self.is_constant(name) or name in DISPATCH_COLUMNS:
            return None
        if found := definitions.installed().on(self.agent.architecture).get(name):
            return found
        base, _, how = name.rpartition("_")
        if base and how in REDUCTIONS:
            text = f"The {_REDUCED[how]} of {base} over its instances"
            return Definition(name, BY_RULE, f"reduce({base},{how})", description=text)
        block = block_of(name.partition("[")[0], self.agent.architecture)
        return Definition(name, BY_NAME, block=block) if block else None

    def has_only_outdated(self, found: Definition) -> bool:
        is_users = any(found.name in known for known in self.user)
        return not is_users and self.choice.has_only_outdated(found.name)

    def _collectable(self) -> set[str]:
        installed = definitions.installed().on(self.agent.architecture)
        return {name for name, found in installed.items() if found.block}

    def _annotated(self, found: Definition) -> Definition:
        """The library's namesake has what AMD's files and captures lack: units, and many texts."""
        namesake = self._builtin.get(found.name)
        if namesake is None:
            return found
        adds_up = namesake.adds_up if found.adds_up is None else found.adds_up
        text = (found.origin != STORED and found.description) or namesake.description
        return replace(found, unit=found.unit or namesake.unit, adds_up=adds_up, description=text)

    def lookup(self, name: str) -> Definition:
        found = self.find(name)
        if found is None or any(self.is_unknown(used) for used in self._by_rule(found)):
            raise self.unknown(name)
        return found

    def _by_rule(self, found: Definition) -> list[str]:
        return list(self.used_by(parse(found.name))) if found.origin == BY_RULE else []

    def names(self) -> list[str]:
        installed = definitions.installed().on(self.agent.architecture)
        return sorted(set().union(*self.user, self.stored, self._builtin, installed))

    def is_constant(self, name: str) -> bool:
        return name in PROPERTIES or name in self.agent.properties

    def is_unknown(self, name: str) -> bool:
        return not (self.is_constant(name) or name in DISPATCH_COLUMNS or self.find(name))

    def unknown(self, name: str, collected: Sequence[str] = ()) -> ProfilerError:
        elsewhere = [place for known in self._sets for place in known.architectures_with(name)]
        if elsewhere and self.agent.architecture is None:
            return ProfilerError(
                f"{name} depends on the architecture, which the capture does not state. Supply it "
                "with scan(agent=...).",
                Status.AGENT_NOT_FOUND,
            )
        if elsewhere:
            return ProfilerError(
                f"{name} is not defined for {self.agent.architecture}, only for "
                f"{', '.join(dict.fromkeys(elsewhere))}.",
                Status.METRIC_NOT_VALID_FOR_AGENT,
            )
        close = nearest(name, [*self.names(), *PROPERTIES, *DISPATCH_COLUMNS, *collected])
        if name in ("start_ns", "end_ns"):
            close = " A float cannot hold a timestamp, so formulas have only duration_ns."
        return ProfilerError(
            f"No counter or metric named {name} is defined or was collected.{close}",
            Status.COUNTER_NOT_FOUND,
        )

    def text_of(self, name: str) -> str:
        """Its formula without white space, for comparing; empty if it has none."""
        found = self.find(name)
        return "".join(found.formula.split()) if found and found.formula else ""

    def formula_of(self, definition: Definition) -> Expression:
        try:
            return parse(definition.formula or "")
        except ProfilerError as error:
            message = f"{definition.name}, from {definition.origin}: {error}"
            raise ProfilerError(message, error.status) from None

    def used_by(self, expression: Expression) -> Iterator[str]:
        """Each name that `expression` uses, directly or through other metrics, once."""
        seen, stack = set(), list(expression.names())[::-1]
        first, operands = stack[-1:], 0
        while stack:
            name, operands = stack.pop(), operands + 1
            if operands > MAX_OPERATIONS + 1:
                raise too_large(*first)
            if name not in seen:
                seen.add(name)
                yield name
                if (found := self.find(name)) and found.formula:
                    stack.extend(list(self.formula_of(found).names())[::-1])


def too_large(metric: str) -> ProfilerError:
    message = f"{metric} expands to more than the limit of {MAX_OPERATIONS:,} operations."
    return ProfilerError(message, Status.OUT_OF_RESOURCES)
