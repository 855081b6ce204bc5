"""Where a series of run times steps to another level and stays there.

All is worked out on logarithms, so that noise and steps are proportions. Noise is told from the
differences between neighbouring runs, which a step spoils only once. A machine also drifts, so that
neighbours are more alike than distant runs. A long series tells by how much. In a short one, a step
has to explain the runs much better than drift would.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]

# A level lasts if it holds for this many runs.
LASTING = 3
# A machine drifts by less than this without any change to the program.
LEAST_STEP = float(np.log(1.02))
RECENT = 20
_WINDOWS = (LASTING, 6, 12, 24, 48)
_SIGMAS = 4.6
_LEAST_NOISE = 1e-3
_OUTLIER = 2.5
_LAG = 4
_ENOUGH_FOR_DRIFT = 50
# In a short series this only picks the steps that are then held against drift.
_FEW_SIGMAS = 3.6
# How much of a run's deviation carries over to the next, on a steady and on a drifting machine.
_STEADY, _DRIFTING = (0.0, 0.2, 0.4), (0.4, 0.6, 0.8)
# Drift passes most easily for a step below the first, and among runs noisier than the second.
_CLEAR_STEP, _CLEAR_NOISE = 0.045, 0.01
_BEYOND_DRIFT, _FAR_BEYOND_NOISE = 0.08, 3


@dataclass(frozen=True)
class Step:
    """`at` is the first run at the new level. `size` is the logarithm of the levels' ratio."""

    at: int
    size: float


def steps(times: Reals) -> list[Step]:
    """`times` are positive, and in the order of their runs."""
    if len(times) < 2 * LASTING:
        return []
    series = _Series(np.log(times))
    cuts, pending = [0, len(times)], [(0, len(times))]
    while pending:
        start, stop = pending.pop()
        if (at := series.strongest(start, stop)) is not None:
            cuts.append(at)
            pending += [(start, at), (at, stop)]
    cuts.sort()
    # One step can pass for two, or be misplaced, until its neighbours are known.
    number = 1
    while number < len(cuts) - 1:
        start, stop = cuts[number - 1], cuts[number + 1]
        cuts[number] = series.placed(start, cuts[number], stop)
        if series.holds(start, cuts[number], stop):
            number += 1
        else:
            del cuts[number]
    for at in cuts[1:-1] if len(times) < _ENOUGH_FOR_DRIFT else ():
        if not series.is_no_drift(cuts, cuts.index(at)):
            cuts.remove(at)
    return [
        Step(at, series.size(start, at, stop))
        for (start, at), (_, stop) in pairwise(pairwise(cuts))
    ]


def against_recent(times: Reals) -> tuple[float, float] | None:
    """The level before the last run, and the ratio to it that noise may reach in a single run."""
    if len(earlier := times[:-1]) < LASTING:
        return None
    since = max((step.at for step in steps(earlier)), default=0)
    logs = np.log(earlier[-5 * RECENT :])
    reach = _noise(logs, 1) * 3 * _caution(len(logs))
    return float(np.median(earlier[since:][-RECENT:])), float(np.exp(reach))


class _Series:
    def __init__(self, logs: Reals) -> None:
        self._logs, self._noise = logs, _noise(logs, 1)
        # One or two odd runs are drawn in towards their neighbours.
        usual, reach = _running_median(logs), _OUTLIER * self._noise
        self._tamed = np.clip(logs, usual - reach, usual + reach)
        self._sums = np.concatenate([[0.0], np.cumsum(self._tamed)])
        sigmas = _FEW_SIGMAS
        if len(logs) >= _ENOUGH_FOR_DRIFT:  # The more drift, the less sure a mean is.
            drift = max(1.0, _noise(logs, _LAG) / self._noise)
            sigmas = _SIGMAS * drift * np.sqrt(2 * drift**2 - 1)
        self._bar = sigmas * self._noise * _caution(len(logs))

    def _strengths(self, start: int, stop: int, first: int, last: int) -> Reals:
        """For each run from `first` to `last`, the clearest step there. Over 1 is beyond noise."""
        at, sums = np.arange(first, last + 1), self._sums
        best, here = np.zeros(len(at)), sums[first : last + 1]
        for width in _WINDOWS:
            # A new level is judged against more runs than it has had itself.
            before, after = np.minimum(at - start, 2 * width), np.minimum(stop - at, width)
            size = np.abs((sums[at + after] - here) / after - (here - sums[at - before]) / before)
            strength = size / np.sqrt(1 / before + 1 / after)
            best = np.maximum(best, strength * (size >= LEAST_STEP))
        return best / self._bar

    def strongest(self, start: int, stop: int) -> int | None:
        if stop - start < 2 * LASTING:
            return None
        strengths = self._strengths(start, stop, start + LASTING, stop - LASTING)
        best = int(strengths.argmax())
        return self.placed(start, start + LASTING + best, stop) if strengths[best] > 1 else None

    def holds(self, start: int, at: int, stop: int) -> bool:
        near = max(at - 1, start + LASTING), min(at + 1, stop - LASTING)
        size, (before, after) = self.size(start, at, stop), self._levels(start, at, stop)
        # Each of the first runs must be nearer to the new level, unless many more bear it out.
        firsts = self._logs[at : at + LASTING]
        is_borne = stop - at > 2 * LASTING or (abs(firsts - after) < abs(firsts - before)).all()
        return bool(
            abs(size) >= LEAST_STEP and is_borne and self._strengths(start, stop, *near).max() > 1
        )

    def is_no_drift(self, cuts: list[int], number: int) -> bool:
        """By the odds of a steady machine with that step against a drifting one without it."""
        start, at, stop = cuts[number - 1 : number + 2]
        # Drift would explain a steep slope better than a step does, but no machine drifts so.
        is_large = abs(self.size(start, at, stop)) > _BEYOND_DRIFT
        if is_large and self._strengths(start, stop, at, at)[0] > _FAR_BEYOND_NOISE:
            return True
        # A slow night beside the step makes a sound run look odd.
        levels = np.repeat([_median(self._logs[a:b]) for a, b in pairwise(cuts)], np.diff(cuts))
        logs = np.where(
            abs(self._logs - levels) < abs(self._tamed - levels), self._logs, self._tamed
        )
        steady, spreads = zip(*(_fit(logs, cuts, its) for its in _STEADY), strict=True)
        # These are fitted to the simulated histories of benchmarks/history.py.
        least = 3 + 19 / len(logs) + 9 * np.log(np.clip(spreads[0] / _CLEAR_NOISE, 1, 1.7))
        due = 0.0
        # A swell of drift looks like two steps, each of which bears the other out.
        for last in range(number, min(number + 2, len(cuts) - 1)):
            size = abs(self.size(*cuts[last - 1 : last + 2]))
            due += least + 10 * np.log(_CLEAR_STEP / np.clip(size, LEAST_STEP, _CLEAR_STEP))
            others = cuts[:number] + cuts[last + 1 :]
            drifting = [_fit(logs, others, its)[0] for its in _DRIFTING]
            if np.logaddexp.reduce(steady) - np.logaddexp.reduce(drifting) < due:
                return False
        return True

    def _levels(self, start: int, at: int, stop: int) -> tuple[float, float]:
        before, after = self._logs[max(start, at - RECENT) : at], self._logs[at:stop][:RECENT]
        return _median(before), _median(after)

    def size(self, start: int, at: int, stop: int) -> float:
        before, after = self._levels(start, at, stop)
        return after - before

    def placed(self, start: int, at: int, stop: int) -> int:
        """The run near `at` that parts the two levels best. A run far from both favours neither."""
        before, after = self._levels(start, at, stop)
        first, last = max(start + LASTING, at - RECENT), min(stop - LASTING, at + RECENT)
        logs, most = self._logs[first:last], (_OUTLIER + 1) * self._noise
        gains = np.minimum(abs(logs - after), most) ** 2 - np.minimum(abs(logs - before), most) ** 2
        totals = np.concatenate([[0.0], np.cumsum(gains)])
        ties = first + np.flatnonzero(totals >= totals.max() - 1e-12)
        return int(ties[abs(ties - at).argmin()])


def _fit(logs: Reals, cuts: list[int], carried: float) -> tuple[float, float]:
    """The log-likelihood of levels between `cuts`, and the deviation of what is new in a run."""
    levels = np.repeat(np.eye(len(cuts) - 1), np.diff(cuts), axis=0)
    columns, first = np.column_stack([levels, logs]), np.sqrt(1 - carried**2)
    new = np.vstack([first * columns[0], columns[1:] - carried * columns[:-1]])
    squares = np.linalg.lstsq(new[:, :-1], new[:, -1])[1].sum() + _LEAST_NOISE**2
    # The overall level is unknown, which costs a run.
    unknown = np.linalg.norm(new[:, :-1].sum(axis=1))
    likelihood = np.log(first / unknown) - (len(logs) - 1) / 2 * np.log(squares)
    return float(likelihood), float(np.sqrt(squares / (len(logs) - len(cuts) + 1)))


def _noise(logs: Reals, lag: int) -> float:
    """The standard deviation of a run about its level, without the odd runs and the steps."""
    jumps = np.abs(logs[lag:] - logs[:-lag])
    usual = jumps[jumps <= 4.5 * _median(jumps)]  # Three deviations, if they are normal.
    return max(float(np.sqrt(np.mean(usual**2) / 2)), _LEAST_NOISE)


def _caution(runs: int) -> float:
    """Few runs tell their noise only roughly."""
    return 1 + 3 / runs


def _median(values: Reals) -> float:
    """Without the checks of numpy's, which take longer than sorting a few values."""
    ordered = np.sort(values)
    return float(ordered[(len(values) - 1) // 2] + ordered[len(values) // 2]) / 2


def _running_median(logs: Reals) -> Reals:
    """Of five. The two runs at each end take that of the five there."""
    a, b, c, d, e = (logs[start : len(logs) - 4 + start] for start in range(5))
    low = np.maximum(np.minimum(a, b), np.minimum(c, d))
    high = np.minimum(np.maximum(a, b), np.maximum(c, d))
    return np.pad(np.clip(e, np.minimum(low, high), np.maximum(low, high)), 2, "edge")
