"""What can be doubtful about a metric's values, each with how many it concerns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.counters import plausibility
from rocprof_pipeline.metrics.plan import Results
from rocprof_pipeline.metrics.values import Check, Facts, Spoilt, outdated

if TYPE_CHECKING:
    from rocprof_pipeline.metrics.names import Names
    from rocprof_pipeline.query.formulas import Binding, Formula

# Counters of one dispatch start and stop some cycles apart, so a full unit can read just over 100.
_MOST_PERCENT = 101
_ROUNDING = 1e-9
_SIX_DIGITS = 2e-5
_FAR = 4

Reals = NDArray[np.float64]
Mask = NDArray[np.bool_]


class Doubt(NamedTuple):
    """`cause` is the code of the capture's own diagnostic, if that may have told of it."""

    code: str
    source: str
    message: str
    cause: str = ""


Counted = Iterator[tuple[Doubt, int]]


def of_facts(formula: "Formula", facts: Facts, launches: int) -> Counted:
    for name in sorted(facts.redefined):
        needed = ", ".join(sorted(facts.missing)) or "its inputs"
        message = f"the stored {name} is not of your definition, which needs {needed}"
        yield Doubt("stored_formula_differs", formula.title, message), launches
    if facts.missing:
        return
    for message, _ in sorted(facts.faults):
        cause = message.removeprefix(f"{formula.title}: ")
        yield Doubt("not_computable", formula.title, cause), launches
    if facts.faults or facts.spoilt:
        return
    if facts.estimated:
        message = "the source holds only sums over instances, so each was estimated by the mean"
        yield Doubt("estimated_from_sums", formula.title, message), launches
    for assumption in sorted(facts.assumed):
        yield Doubt("estimated_by_formula", formula.title, assumption), launches
    if len(facts.passes) > 1:
        yield Doubt("cross_pass", formula.title, f"its inputs come from {_runs(facts)}"), launches


def _runs(facts: Facts) -> str:
    if len(facts.passes) < 2:
        return "several executions that the profiler joined"
    return f"the passes {', '.join(map(str, sorted(facts.passes)))}"


def of_spoilt(formula: "Formula", why: Spoilt) -> Doubt:
    code = why.code if why.code == "negative_amount" else "not_computable"
    return Doubt(code, formula.title, f"it is null, since {why.reason}", why.code)


def of_divisions(formula: "Formula", count: int) -> Counted:
    yield Doubt("division_by_zero", formula.title, "its formula divided by zero"), count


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


def of_recomputed(check: Check, results: Results) -> Counted:
    wrong = contradicted(check, *(results.values[node][0] for node in check.nodes))
    message = "the stored value is not what its raw counters give, so it was recomputed"
    yield Doubt("stored_value_differs", check.name, message), int(np.count_nonzero(wrong))


def failing(check: Check, results: Results, facts: Facts, names: "Names") -> tuple[Spoilt, Mask]:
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
    return negative(check.name, facts), is_negative(values[0])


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


def negative(name: str, facts: Facts) -> Spoilt:
    return Spoilt("negative_amount", f"{name} comes out negative from {_runs(facts)}")


def of_values(formula: "Formula", binding: "Binding", values: Reals) -> Counted:
    """Only a defined metric is judged: a difference typed as a formula may well be negative."""
    definition = binding.catalog.find(formula.name) if formula.name else None
    if definition is None:
        return
    below = int(np.count_nonzero(is_negative(values)))
    yield Doubt("negative_amount", formula.title, "a value is negative"), below
    if definition.unit == "%" and not binding.values[formula].dimensions:
        over = int(np.count_nonzero(values > _MOST_PERCENT))
        yield Doubt("over_100_percent", formula.title, "a percentage is over 100"), over
