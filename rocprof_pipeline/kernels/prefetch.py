"""Asking for memory ahead of its use. The processor's own prefetcher stops at each page."""

from typing import Any

from numpy.typing import NDArray

# In 8-byte words: a cache line, what a kernel reads between requests, and how far ahead.
LINE, STRIDE, AHEAD = 8, 128, 1024


def prefetch(array: NDArray[Any], index: int) -> None:
    """A hint, which never faults, so `index` may lie outside `array`. `compiler` has its code."""
