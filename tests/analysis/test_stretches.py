"""Each against a plain count of the events that are open in each nanosecond."""

import numpy as np
import pytest

from rocprof_pipeline.analysis.stretches import Cover, around_gaps

BASE_NS = 1_767_189_312_000_000_001


@pytest.mark.parametrize("seed", range(20))
def test_covers_and_gaps(seed):
    random = np.random.default_rng(seed)
    starts = np.sort(random.integers(0, 200, seed))
    ends = starts + random.integers(0, 30, seed)
    moments = np.arange(240)[:, None]
    open_ = ((starts <= moments) & (moments < ends)).sum(axis=1)
    asked = np.sort(random.integers(0, 240, (2, 50)), axis=0)
    asked = np.sort(asked) if seed % 2 else asked
    cover = Cover(BASE_NS + starts[::-1], BASE_NS + ends[::-1])
    for own, is_covered in ((cover, open_ > 0), (cover.shared(), open_ > 1)):
        assert own.total == is_covered.sum()
        assert own.within(*(BASE_NS + asked)).tolist() == [
            is_covered[a:b].sum() for a, b in asked.T
        ]
    before, after = around_gaps(starts, ends)
    idle = [at for a, b in zip(ends[before], starts[after], strict=True) for at in range(a, b)]
    span = range(starts.min(initial=240), ends.max(initial=0))
    assert idle == [at for at in span if not open_[at]]
