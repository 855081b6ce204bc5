"""Spreads overlapping intervals over the lanes of a timeline."""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import kernel_from


@kernel_from(1 << 16)
def lanes(
    tracks: NDArray[np.int64], starts: NDArray[np.int64], ends: NDArray[np.int64], nest: bool
) -> NDArray[np.int64]:
    """The first lane of its track that is free for each interval or, if `nest`, that encloses it.

    Intervals are sorted by track, then by start, and then the longest first.
    """
    found = np.empty(len(starts), np.int64)
    innermost = np.empty(len(starts), np.int64)  # By lane: the open interval, or -1.
    enclosing = np.empty(len(starts), np.int64)
    used = 0
    for row in range(len(starts)):
        if row and tracks[row] != tracks[row - 1]:
            used = 0
        lane, outer = 0, -1
        while lane < used:
            outer = innermost[lane]
            while outer >= 0 and ends[outer] <= starts[row]:
                outer = enclosing[outer]
            if outer < 0 or (nest and ends[outer] >= ends[row]):
                break
            lane, outer = lane + 1, -1
        used = max(used, lane + 1)
        found[row], enclosing[row], innermost[lane] = lane, outer, row
    return found
