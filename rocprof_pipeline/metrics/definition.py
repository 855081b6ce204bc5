"""What a name means on one architecture."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Definition:
    """A metric, which has a `formula`, or a hardware counter, which has a `block`.

    `origin` says where it comes from: a file's name, "the capture" or "the built-in library".
    `adds_up` is None where it is not declared, and then follows from the formula.

    Only the library has the rest. `alternatives` give the same figure from other counters.
    `estimate` says why a formula is not exact. `outdated` are formulas that profilers have used
    and that are wrong for this GPU.
    """

    name: str
    origin: str
    formula: str | None = None
    block: str | None = None
    description: str = ""
    unit: str = ""
    adds_up: bool | None = None
    counter_id: int | None = None
    event: int | None = None  # Its number in its block, where a definitions file says so.
    alternatives: tuple["Definition", ...] = ()
    estimate: str = ""
    outdated: tuple[str, ...] = ()
