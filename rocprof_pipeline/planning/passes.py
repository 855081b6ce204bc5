"""The pass planner: from metrics to the configs that collect them."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from rocprof_pipeline.counters.gpus import family_of
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.metrics.syntax import parse
from rocprof_pipeline.planning.configs import CounterConfig, Registers, event_of, inputs_of
from rocprof_pipeline.planning.goals import is_goal, metrics_of
from rocprof_pipeline.planning.requests import request_text
from rocprof_pipeline.tables.errors import ProfilerError

Group = frozenset[str]
# The problem is NP-hard, so the search for a plan with one pass less gives up after this many
# placements. That takes a fraction of a second, and is only reached with dozens of metrics.
MAX_PLACEMENTS = 4000


@dataclass(frozen=True)
class Plan:
    """The `passes` that collect some metrics. Those in `split` have inputs in more than one.

    >>> import rocprof_pipeline as rp
    >>> plan = rp.catalog("mi300x").plan("FETCH_SIZE", "WRITE_SIZE")
    >>> len(plan.passes), plan.split
    (2, ())
    """

    passes: tuple[CounterConfig, ...]
    _inputs: Mapping[str, tuple[str, ...]] = field(repr=False, hash=False)

    @property
    def split(self) -> tuple[str, ...]:
        """The metrics that no single pass can give.

        >>> import rocprof_pipeline as rp
        >>> rp.catalog("mi300x").plan("beyond_l2_bytes", "VALUBusy").split
        ('beyond_l2_bytes',)
        """
        whole = {name for config in self.passes for name in self._given_by(config)}
        return tuple(name for name in self._inputs if name not in whole)

    def request(self, *, format: str = "txt") -> str:
        """The plan as a file for `rocprofv3 -i`, in the `format` txt, yaml or json.

        >>> import rocprof_pipeline as rp
        >>> print(rp.catalog("mi300x").plan("L2CacheHit").request(), end="")
        pmc: TCC_HIT TCC_MISS
        """
        return request_text([list(self._names(config)) for config in self.passes], format)

    def _given_by(self, config: CounterConfig) -> list[str]:
        return [name for name, needs in self._inputs.items() if set(needs) <= set(config.counters)]

    def _names(self, config: CounterConfig) -> Iterator[str]:
        """rocprofv3 takes only names, so an accumulated counter comes through its metrics."""
        for counter in config.counters:
            if counter == event_of(counter):
                yield counter
                continue
            named = filter(str.isidentifier, self._given_by(config))
            metrics = [name for name in named if counter in self._inputs[name]]
            if not metrics:
                raise ProfilerError(
                    f"A rocprofv3 request cannot name {counter}. Give it a name in a definitions "
                    "file, plan for that name, and pass the file to rocprofv3 with -E."
                )
            yield from metrics


def plan(catalog: Catalog, names: Iterable[str], *, is_live: bool = False) -> Plan:
    """The fewest passes in which each metric that fits in one pass has one.

    A goal stands for its metrics, which are kept whole only where that costs no pass. Two names
    of one event abort rocprofv3, where a live capture reads it once for both.
    """
    asked = list(names)
    goals = [name for name in asked if is_goal(catalog, name)]
    named = [name for name in asked if name not in goals]
    implied = [name for goal in goals for name in metrics_of(catalog, goal) if name not in named]
    inputs = inputs_of(catalog, [*named, *implied])
    counters = list(dict.fromkeys(counter for needs in inputs.values() for counter in needs))
    registers = Registers.of(catalog, counters)
    if not is_live and (family := family_of(catalog.agent.architecture)):
        registers = replace(registers, same_event=family.same_event)
    too_large = [name for name, needs in inputs.items() if registers.obstacle(needs)]
    groups = [frozenset(inputs[name]) for name in named if name not in too_large]
    groups += [frozenset([counter]) for counter in counters]
    passes = pack(groups, registers)
    for name in (name for name in implied if name not in too_large):
        if len(tidier := pack([*groups, frozenset(inputs[name])], registers)) <= len(passes):
            groups, passes = [*groups, frozenset(inputs[name])], tidier
    if too_large:
        tidier = pack([*groups, *_parts(catalog, too_large, registers)], registers)
        passes = min(tidier, passes, key=len)
    position = {counter: index for index, counter in enumerate(counters)}
    in_order = sorted(sorted(position[counter] for counter in placed) for placed in passes)
    configs = (
        CounterConfig(tuple(counters[i] for i in chosen), catalog.agent) for chosen in in_order
    )
    return Plan(tuple(configs), inputs)


def plan_groups(catalog: Catalog, groups: Iterable[Iterable[str]]) -> Plan:
    """A request's groups as they are, each in a pass of its own unless it needs more."""
    plans = [plan(catalog, group, is_live=True) for group in groups]
    inputs = {name: needs for part in plans for name, needs in part._inputs.items()}
    return Plan(tuple(config for part in plans for config in part.passes), inputs)


def _parts(catalog: Catalog, names: list[str], registers: Registers) -> Iterator[Group]:
    """The inputs of the largest metrics within `names` that do fit in a pass.

    Keeping those together too means that a difference of counters is taken within one pass.
    """
    waiting, seen = [parse(name) for name in names], set()
    while waiting:
        for part in waiting.pop().names():
            if part in seen or not (found := catalog.find(part)) or not found.formula:
                continue
            seen.add(part)
            needs = frozenset(registers.block.keys() & catalog.inputs(part))
            if registers.obstacle(needs):
                waiting.append(catalog.formula_of(found))
            else:
                yield needs


def pack(groups: Iterable[Group], registers: Registers) -> list[Group]:
    """Passes such that each group, which must fit in one, lies whole in some pass."""
    ordered = _hardest_first(groups, registers)
    best: list[Group] = []
    for group in ordered:
        best = next(_placements(best, group, registers, limit=len(ordered)))
    floor = _least_passes(frozenset().union(*ordered), registers)
    while len(best) > floor and (fewer := _search(ordered, registers, len(best) - 1)):
        best = fewer
    return best


def _least_passes(counters: Group, registers: Registers) -> int:
    """No plan has fewer passes than its fullest block needs, or than a counter has readings."""
    by_block = (math.ceil(n / registers.capacity[b]) for b, n in registers.used(counters).items())
    return max([*by_block, *Counter(map(event_of, counters)).values()], default=0)


def _hardest_first(groups: Iterable[Group], registers: Registers) -> list[Group]:
    def difficulty(group: Group) -> tuple[bool, float, list[str]]:
        shares = [n / registers.capacity[block] for block, n in registers.used(group).items()]
        # Single counters go last, where they fill whatever is left.
        return len(group) > 1, sum(shares), sorted(group)

    return sorted({group for group in groups if group}, key=difficulty, reverse=True)


def _placements(
    passes: list[Group], group: Group, registers: Registers, limit: int
) -> Iterator[list[Group]]:
    """Each way to add `group`, those that take the fewest new registers first."""
    if any(group <= existing for existing in passes):
        yield passes
        return
    for index in sorted(range(len(passes)), key=lambda index: len(group - passes[index])):
        if registers.obstacle(joined := passes[index] | group) is None:
            yield [*passes[:index], joined, *passes[index + 1 :]]
    if len(passes) < limit:
        yield [*passes, group]


def _search(groups: list[Group], registers: Registers, limit: int) -> list[Group] | None:
    """Depth first, for a plan of at most `limit` passes."""
    wanted = frozenset().union(*groups)
    stack = [_placements([], groups[0], registers, limit)]
    for _ in range(MAX_PLACEMENTS):
        passes = next(stack[-1], None)
        if passes is None:
            stack.pop()
            if not stack:
                break
        elif len(stack) == len(groups):
            return passes
        elif _has_room(passes, wanted, registers, limit):
            stack.append(_placements(passes, groups[len(stack)], registers, limit))
    return None


def _has_room(passes: list[Group], wanted: Group, registers: Registers, limit: int) -> bool:
    """Whether the counters that are still to be placed could fit in the free registers."""
    waiting = wanted - frozenset().union(*passes)
    needed = registers.used([*waiting, *(counter for placed in passes for counter in placed)])
    return all(count <= limit * registers.capacity[block] for block, count in needed.items())
