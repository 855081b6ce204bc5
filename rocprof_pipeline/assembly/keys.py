"""Keys, and finding them. A `dispatch_key` is the process, the replay and the dispatch ID."""

import numpy as np
import xxhash
from numpy.typing import NDArray

from rocprof_pipeline.counters.layouts import Block

Keys = NDArray[np.int64]
Rows = NDArray[np.int64]

# Keys that agree above this shift are of one process and pass.
REPLAY_SHIFT = 36
PROCESS_SHIFT = 44
MAX_REPLAYS = 1 << (PROCESS_SHIFT - REPLAY_SHIFT)

# No run reaches this dispatch ID, but another tool may number differently. IDs from here on are
# replaced by their rank among themselves.
HUGE_ID = 1 << (REPLAY_SHIFT - 1)


def first_key(process_key: int) -> int:
    return process_key << PROCESS_SHIFT


def without_replay(keys: Keys) -> Keys:
    return keys & ~((MAX_REPLAYS - 1) << REPLAY_SHIFT)


def key_of(*identity: object) -> int:
    """A key that depends on nothing but `identity`, and so not on what was read before."""
    return xxhash.xxh3_64_intdigest(repr(identity).encode()) >> 1


def rows_of(keys: Keys, wanted: Keys) -> Rows:
    """Where each of `wanted` is in the sorted `keys`, or -1."""
    if not (len(keys) and len(wanted)):
        return np.full(len(wanted), -1)
    first = int(np.searchsorted(keys, wanted[0]))
    if np.array_equal(keys[first : first + len(wanted)], wanted):
        return np.arange(first, first + len(wanted))
    rows = np.searchsorted(keys[:-1], wanted)
    return np.where(keys[rows] == wanted, rows, -1)


def among(block: Block, keys: Keys) -> tuple[Block, Rows]:
    """The dispatches of `block` that are in the sorted `keys`, and where they are there."""
    rows = rows_of(keys, block.dispatches)
    return (block, rows) if (rows >= 0).all() else (block.rows(rows >= 0), rows[rows >= 0])
