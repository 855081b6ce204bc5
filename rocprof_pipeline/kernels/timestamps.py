"""Fitting GPU intervals between the host times that must enclose them."""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import kernel_from

Times = NDArray[np.uint64]

_NS_PER_S = np.uint64(10**9)


@kernel_from(1 << 14)
def fit_intervals(
    starts: Times, ends: Times, lower: Times, upper: Times, frequency_hz: np.uint64
) -> tuple[int, int]:
    """Rewrite `starts` and `ends` in place. Returns how many were exchanged, and how many moved."""

    def nanoseconds(ticks: np.uint64) -> np.uint64:
        # Whole seconds apart from the rest, since ticks * 10**9 overflows within minutes of boot.
        return ticks // frequency_hz * _NS_PER_S + ticks % frequency_hz * _NS_PER_S // frequency_hz

    exchanged = moved = 0
    for row in range(len(starts)):
        first = nanoseconds(min(starts[row], ends[row]))
        duration = nanoseconds(max(starts[row], ends[row])) - first
        latest = upper[row] - min(duration, upper[row])
        start = max(min(first, latest), lower[row])
        exchanged += starts[row] > ends[row]
        moved += start != first
        starts[row], ends[row] = start, start + duration
    return int(exchanged), int(moved)
