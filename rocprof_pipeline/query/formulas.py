"""The metrics that a query asks for, and whether the profile can give them at all."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from rocprof_pipeline.metrics.binding import Binder
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.metrics.collected import CollectedInputs, SpoiltInputs
from rocprof_pipeline.metrics.names import BY_NAME
from rocprof_pipeline.metrics.syntax import Expression, parse
from rocprof_pipeline.metrics.tree import Node
from rocprof_pipeline.metrics.values import Value
from rocprof_pipeline.query.launches import PassLayouts, all_collected
from rocprof_pipeline.query.scope import Scope
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status


@dataclass(frozen=True)
class Formula:
    title: str
    text: str
    expression: Expression

    @property
    def name(self) -> str | None:
        """The metric that it is nothing but."""
        return self.expression.detail if self.expression.kind == "name" else None


def formulas_of(
    names: Iterable[str], named: Mapping[str, str], reserved: Collection[str] = ()
) -> tuple[Formula, ...]:
    formulas: dict[str, Formula] = {}
    for title, text in [*((name, name) for name in names), *named.items()]:
        if not isinstance(text, str):
            raise ProfilerError(f"A metric is a name or a formula, as text, unlike {text!r}.")
        if title == text == "duration_ns" and title in reserved:
            continue
        if title in reserved or (title in formulas and formulas[title].text != text):
            raise ProfilerError(f"The result already has a column {title}. Choose another name.")
        if title == "*" or title.startswith("^"):  # polars would take it for a pattern.
            raise ProfilerError(f"{title} cannot be the name of a column.")
        try:
            formulas[title] = Formula(title, text, parse(text))
        except ProfilerError as error:
            raise ProfilerError(f"{title[:60]}: {error}", error.status) from None
    return tuple(formulas.values())


@dataclass(frozen=True, eq=False)
class Binding:
    """The value of each formula for launches that have the same inputs."""

    catalog: Catalog
    values: dict[Formula, Value]
    labels: dict[Node, str]


@lru_cache(maxsize=256)
def bind(
    formulas: tuple[Formula, ...],
    catalog: Catalog,
    layouts: PassLayouts,
    joined: bool,
    merged: bool,
    zero_quotients: bool = False,
    spoilt: SpoiltInputs = frozenset(),
) -> Binding:
    inputs = CollectedInputs(catalog, dict(layouts), joined, merged, spoilt)
    binder = Binder(catalog, inputs, zero_quotients)
    values = {formula: binder.bind(formula.title, formula.expression) for formula in formulas}
    return Binding(catalog, values, binder.labels)


def bind_to_all(formulas: tuple[Formula, ...], scope: Scope, agent_id: int) -> Binding:
    layouts, joined = all_collected(scope, agent_id), scope.fact("passes") > 1
    return bind(formulas, scope.catalog(agent_id), layouts, joined, bool(scope.fact("merged")))


def require(formula: Formula, scopes: Sequence[Scope]) -> None:
    """Raise if some input of `formula` was collected nowhere, or it is nowhere of any use."""
    tried: list[tuple[Scope, Catalog, Value]] = []
    for scope in scopes:
        counted = dict.fromkeys(each.agent_id for each in scope.capture.layouts())
        gpus = [agent_id for agent_id, agent in scope.agents.items() if agent.architecture]
        for agent_id in counted or gpus or [-1]:
            binding = bind_to_all((formula,), scope, agent_id)
            if binding.values[formula].usable:
                return
            tried.append((scope, binding.catalog, binding.values[formula]))
    if not tried:
        return
    # The attempt that came closest says most about what is wrong.
    scope, catalog, value = min(tried, key=lambda attempt: _distance(*attempt[1:]))
    collected = sorted(
        {span.counter for s in scopes for each in s.capture.layouts() for span in each.layout.spans}
    )
    missing = sorted(value.facts.missing - set(collected))
    for name in missing:
        found = catalog.find(name)
        if found is None or (found.origin == BY_NAME and catalog.agent.architecture):
            error = catalog.unknown(name, collected)
            place = "" if name == formula.title else f"{formula.title[:60]}: "
            raise ProfilerError(f"{place}{error}", error.status)
    for message, status in sorted(value.facts.faults) if not missing else ():
        raise ProfilerError(f"{scope.capture.name}: {message.rstrip('.')}.", status)
    if missing and not all(map(_is_empty, scopes)):
        where = scope.capture.name if len(scopes) == 1 else f"all {len(scopes)} captures"
        needs = "" if missing == [formula.title] else f", which {formula.title[:60]} needs,"
        lacking = f"{', '.join(missing)}{needs} {'was' if len(missing) == 1 else 'were'} not"
        losses = [each for each in scope.capture.diagnostics() if each.severity == "data_loss"]
        advice = f"Profile again with --pmc {formula.name or ','.join(missing)}."
        if stored := ", ".join(sorted(value.facts.redefined)):
            advice = f"The stored {stored} is of another formula than yours, and is not used."
        raise ProfilerError(
            f"{where}: {lacking} " + (f"read. {losses[0]}" if losses else f"collected. {advice}"),
            Status.PROFILE_COUNTER_NOT_FOUND,
        )


def _is_empty(scope: Scope) -> bool:
    """A caller's empty batch gives an empty frame. A file without counters is worth an error."""
    return scope.fact("format") == "arrow" and not scope.capture.layouts()


def _distance(catalog: Catalog, value: Value) -> tuple[int, int]:
    return sum(map(catalog.is_unknown, value.facts.missing)), len(value.facts.missing)
