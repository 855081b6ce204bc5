"""What a rule of advice is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

# The evidence, and the saving: a share of a kernel's time or, on the timeline, nanoseconds.
Found = tuple[str, float | None] | None


@dataclass(frozen=True)
class Rule:
    """A finding that `advice(rules=...)` looks for in each kernel.

    `judge` gets the kernel's figures, as from a dict: the columns of `bottlenecks`, and `metrics`,
    which are formulas by name. It gives None, or the evidence and the share of the kernel's time,
    from 0 to 1, that `action` could save at most; the share is None if it is not known. A kernel
    that lacks one of `metrics` or `needs` is not judged. If the rule names the units that it
    `relieves`, the saving leaves the time that the busiest other one takes.

    >>> import rocprof_pipeline as rp
    >>> def misses(kernel):
    ...     return (f"L2 hits are {kernel['hits']:.0f}%.", 0.2) if kernel["hits"] < 8 else None
    >>> rule = rp.Rule("l2_misses", misses, "Tile it.", metrics={"hits": "L2CacheHit"})
    >>> rp.simulate().advice(rules=[rule]).filter(rule="l2_misses").collect()["evidence"].item()
    "L2 hits are 5%. At most 20% of the kernel's time."
    """

    name: str
    judge: Callable[[Any], Found]
    action: str
    metrics: Mapping[str, str] = field(default_factory=dict)
    needs: Sequence[str] = ()
    relieves: Sequence[str] = ()


def declare(
    rules: list[Rule], action: str, needs: str = "", relieves: Sequence[str] = ()
) -> Callable[[Callable[[Any], Found]], Callable[[Any], Found]]:
    """Adds a function to `rules`, under its own name."""

    def add(judge: Callable[[Any], Found]) -> Callable[[Any], Found]:
        rules.append(Rule(judge.__name__, judge, action, {}, needs.split(), relieves))
        return judge

    return add
