"""Which call and which ROCTx range launched each kernel, in the tables of one capture.

A kernel runs some time after its launch, often when the range has ended, so its own times are
never looked at.
"""

import numpy as np
import polars as pl

from rocprof_pipeline.assembly.keys import Rows
from rocprof_pipeline.assembly.ranges import NESTED_BY, NO_RANGE, Tree
from rocprof_pipeline.query.lazy import lazy_frame

_ID_BITS = 44
_CORRELATION = ["process_key", "correlation_id"]
_THREAD = ["process_key", "thread_id"]


def range_paths(
    dispatches: pl.LazyFrame, api_calls: pl.LazyFrame, ranges: pl.LazyFrame
) -> pl.LazyFrame:
    """`dispatch_key` and `range_path` of every dispatch, in order; null outside all ranges."""

    def attribute() -> pl.DataFrame:
        tree = range_tree(ranges)
        launched = dispatches.select("dispatch_key", *_CORRELATION).collect()
        rows = Launched(launched, api_calls, tree).innermost
        paths, places = tree.paths
        own = pl.Series(np.append(places, NO_RANGE)[rows]).replace(NO_RANGE, None)
        return launched.select("dispatch_key", range_path=paths.gather(own))

    schema = {"dispatch_key": pl.Int64(), "range_path": pl.String()}
    return lazy_frame(schema, lambda _: [attribute()])


def range_tree(ranges: pl.LazyFrame, *columns: str) -> Tree:
    """Without marks."""
    return Tree(ranges.filter(kind="range").select(*NESTED_BY, *columns).collect())


def correlated(work: pl.DataFrame, records: pl.DataFrame) -> pl.Series:
    """For each row of `work`, the first row of `records` with its correlation ID, or null.

    Both are nearly in the order of their IDs, which makes a search much quicker than a join.
    """
    both = pl.concat([work.select(_CORRELATION), records.select(_CORRELATION)])
    ids = both["correlation_id"]
    if not ids.is_between(0, (1 << _ID_BITS) - 1).all():
        ids = ids.rank("dense").cast(pl.Int64)
    keys = (both["process_key"] * (1 << _ID_BITS) + ids).fill_null(-1).to_numpy()
    wanted, known = keys[: work.height], np.append(keys[work.height :], np.iinfo(np.int64).max)
    order = np.argsort(known, kind="stable")
    rows = order[np.searchsorted(known[order], wanted)]
    return pl.Series("row", rows).set(pl.Series((known[rows] != wanted) | (wanted < 0)), None)


class Launched:
    """The ranges that were open when some dispatches were launched.

    `innermost` has, for each dispatch, the row in `tree` of the one that opened last.
    """

    def __init__(self, dispatches: pl.DataFrame, api_calls: pl.LazyFrame, tree: Tree) -> None:
        self._tree = tree
        calls = api_calls.select(*_CORRELATION, "thread_id", at="start_ns").collect()
        moments = calls.select(pl.col(*_THREAD, "at").gather(correlated(dispatches, calls)))
        self._threads = list(tree.by_thread(moments))
        self.innermost = np.full(dispatches.height, NO_RANGE)
        for own, positions, at in self._threads:
            self.innermost[positions] = tree.open_at(at, own)
        # With no API trace, the SDK gives a kernel the ID of the innermost open range.
        self._uncalled = np.flatnonzero(moments["at"].is_null())
        if len(self._uncalled):
            named = correlated(dispatches.select(_CORRELATION)[self._uncalled], tree.ranges)
            self.innermost[self._uncalled] = named.fill_null(NO_RANGE).to_numpy()

    def exclusive(self, amounts: Rows, chosen: Rows | slice = slice(None)) -> Rows:
        """For each range, the sum of `amounts` over the dispatches whose innermost it is."""
        totals = np.zeros(self._tree.ranges.height + 1, np.int64)  # The last takes NO_RANGE.
        np.add.at(totals, self.innermost[chosen], amounts[chosen])
        return totals[:-1]

    def inclusive(self, amounts: Rows) -> Rows:
        """The same over all that were launched while it was open.

        Where the moment of a launch is unknown, only the ranges around its innermost surely were.
        """
        tree, totals = self._tree, self.exclusive(amounts, self._uncalled)
        for rows in reversed(list(tree.levels())[1:]):
            np.add.at(totals, tree.parents[rows], totals[rows])
        for own, positions, at in self._threads:
            running = np.append(0, amounts[positions].cumsum())
            first, after = at.searchsorted(tree.starts[own]), at.searchsorted(tree.ends[own])
            totals[own] += running[np.maximum(first, after)] - running[first]
        return totals
