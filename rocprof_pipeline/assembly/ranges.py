"""How ROCTx ranges nest.

A range lies in another of its thread only from start to end. Started and stopped ranges can
overlap without that, as the requests of a server do, and then neither is in the other's path.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.assembly.keys import Rows
from rocprof_pipeline.readers.records import STATED
from rocprof_pipeline.tables.frames import conform

# Ranges that are never closed nest without end, and a path grows with its depth.
MAX_DEPTH = 256
NO_RANGE = -1
NESTED_BY = (
    *("process_key", "thread_id", "correlation_id", "parent_id"),
    *("name", "start_ns", "end_ns"),
)

_THREAD = ["process_key", "thread_id"]
_UNNAMED = "(unnamed)"
_NEVER = np.iinfo(np.int64).max


class Tree:
    """`ranges` are sorted by process, thread and start, and the arrays have a place for each.

    `around` is the row of the latest range that encloses each. `parents` is the same, unless the
    source names another that does. Those that lie `too_deep` have neither.
    """

    def __init__(self, ranges: pl.DataFrame) -> None:
        start, end = pl.col("start_ns"), pl.col("end_ns").fill_null(_NEVER)
        self.ranges = ranges.sort(
            *("process_key", "thread_id", start, end, "correlation_id"),
            descending=[False, False, False, True, False],
            maintain_order=True,
        )
        thread = pl.struct("process_key", "thread_id").rle_id().alias("thread")
        # A range without a start encloses nothing.
        spans = thread, start.fill_null(0), pl.when(start.is_null()).then(0).otherwise(end)
        self.threads, self.starts, self.ends = (c.to_numpy() for c in self.ranges.select(spans))
        self.around = self._latest_enclosing()
        self.parents = self._stated_or(self.around)
        self.depths = _depths(self.parents)
        self.too_deep = self.depths >= MAX_DEPTH
        self.parents[self.too_deep], self.depths[self.too_deep] = NO_RANGE, 0
        self.around[self.too_deep] = NO_RANGE

    def _encloses(self, outer: Rows, inner: Rows) -> NDArray[np.bool_]:
        """Of `outer` ranges that opened before, on the same thread."""
        return (self.ends[outer] > self.starts[inner]) & (self.ends[outer] >= self.ends[inner])

    def _latest_enclosing(self) -> Rows:
        found = np.arange(self.ranges.height) - 1
        found[1:][self.threads[1:] != self.threads[:-1]] = NO_RANGE
        unsettled = np.flatnonzero(found != NO_RANGE)
        while len(unsettled := unsettled[~self._encloses(found[unsettled], unsettled)]):
            # Whatever lies between a range that ends too soon and its own candidate does so too.
            found[unsettled] = found[found[unsettled]]
            unsettled = unsettled[found[unsettled] != NO_RANGE]
        return found

    def _stated_or(self, others: Rows) -> Rows:
        named, ids = (self.ranges[name].fill_null(0) for name in ("parent_id", "correlation_id"))
        usual = np.append(ids, 0)[others]
        rows, parents = np.flatnonzero((named != 0) & (named != pl.Series(usual))), others.copy()
        if len(rows):
            keys = ["process_key", "thread_id", "parent_id"]
            known = self.ranges.select(*keys[:2], parent_id="correlation_id", row=pl.row_index())
            known = known.unique(keys, keep="none")
            wanted = self.ranges.select(keys)[rows]
            found = wanted.join(known, keys, "left", nulls_equal=True, maintain_order="left")
            stated = found["row"].cast(pl.Int64).fill_null(self.ranges.height - 1).to_numpy()
            holds = (stated < rows) & self._encloses(stated, rows)
            parents[rows[holds]] = stated[holds]
        return parents

    def by_thread(self, moments: pl.DataFrame) -> Iterator[tuple[slice, Rows, Rows]]:
        """For each thread, its rows, and the positions and times (`at`) of its sorted `moments`."""
        firsts = np.flatnonzero(np.diff(self.threads.astype(np.int64), prepend=-1)).tolist()
        threads = self.ranges.select(pl.col(_THREAD).gather(firsts)).rows()
        rows = map(slice, firsts, [*firsts[1:], self.ranges.height])
        spans = dict(zip(threads, rows, strict=True))
        known = moments.with_row_index().drop_nulls().sort("at")
        for thread, own in known.partition_by(_THREAD, as_dict=True, include_key=False).items():
            if thread in spans:
                yield spans[thread], own["index"].to_numpy(), own["at"].to_numpy()

    def open_at(self, at: Rows, own: slice) -> Rows:
        """The range that opened last before each moment or else, if that one has ended, the nearest
        around it that has not."""
        opened = self.starts[own].searchsorted(at, "right")
        rows = np.where(opened > 0, own.start + opened - 1, NO_RANGE)
        climbing = np.flatnonzero(opened)
        while len(climbing := climbing[self.ends[rows[climbing]] <= at[climbing]]):
            rows[climbing] = self.around[rows[climbing]]
            climbing = climbing[rows[climbing] != NO_RANGE]
        return rows

    def innermost(self, moments: pl.DataFrame) -> Rows:
        """The same for `moments` of any threads."""
        found = np.full(moments.height, NO_RANGE)
        if self.ranges.height:
            for own, positions, at in self.by_thread(moments.select(*_THREAD, "at")):
                found[positions] = self.open_at(at, own)
        return found

    def levels(self) -> Iterator[Rows]:
        """The rows at each depth, the outermost first."""
        order = np.argsort(self.depths.astype(np.int16), kind="stable")
        return iter(np.split(order, np.bincount(self.depths).cumsum()[:-1]))

    @cached_property
    def paths(self) -> tuple[pl.Series, Rows]:
        """The distinct paths, and the place of each range's among them.

        A long path is made once, however many ranges have it. A `/` in a name is percent-encoded,
        as rocprofiler-compute does it, so that equal paths mean equal nesting. A range whose name
        is lost has no path.
        """
        names = self.ranges["name"].fill_null(_UNNAMED)
        known = names.unique(maintain_order=True)
        name_ids = names.cast(pl.Enum(known)).to_physical().cast(pl.Int64).to_numpy()
        known = known.str.replace_all("%(25|2F)", "%25$1").str.replace_all("/", "%2F")
        places, levels, done = np.zeros(len(names), np.int64), list[pl.Series](), 0
        for rows in self.levels():
            outer = places[self.parents[rows]] - (done - len(levels[-1])) if levels else 0
            pairs, within = np.unique(outer * len(known) + name_ids[rows], return_inverse=True)
            outer, own = np.divmod(pairs, len(known))
            last = known.gather(own)
            levels.append(levels[-1].gather(outer) + ("/" + last) if levels else last)
            places[rows], done = done + within, done + len(pairs)
        paths = pl.concat(levels, rechunk=True)  # Gathering from several chunks copies the text.
        if self.ranges["name"].has_nulls():
            paths = paths.scatter(np.unique(places[self.ranges["name"].is_null()]), None)
        return paths, places

    def table(self, with_paths: bool = True) -> pl.DataFrame:
        """`ranges` with their `parent_id`, `depth` and `path`."""
        parent_ids = self.ranges["correlation_id"].gather(or_null(self.parents))
        table = self.ranges.with_columns(parent_id=parent_ids, depth=self.depths)
        return table.with_columns(path=self.paths[0].gather(self.paths[1])) if with_paths else table


def nested(stated: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """One process's ranges without their paths, and how many lay deeper than `MAX_DEPTH`."""
    tree = Tree(conform(stated, STATED["ranges"]).with_columns(process_key=0))
    return tree.table(with_paths=False), int(tree.too_deep.sum())


def nested_anew(
    read: Callable[[Sequence[str]], Iterable[pl.DataFrame]], columns: Sequence[str]
) -> Iterable[pl.DataFrame]:
    """`columns` of stored ranges. A lake can hold paths in which overlaps passed for nesting."""
    if not {"path", "depth", "parent_id"} & set(columns):
        return read(columns)
    stored = read([name for name in dict.fromkeys([*NESTED_BY, *columns]) if name != "path"])
    return [Tree(pl.concat(stored)).table("path" in columns).select(columns)]


def or_null(rows: Rows) -> pl.Series:
    return pl.Series(rows).replace(NO_RANGE, None)


def _depths(parents: Rows) -> Rows:
    """Exact below `MAX_DEPTH`. Each round doubles the steps."""
    depths, ancestors = (parents != NO_RANGE).astype(np.int64), parents.copy()
    for _ in range(MAX_DEPTH.bit_length()):
        climbing = np.flatnonzero(ancestors != NO_RANGE)
        depths[climbing] += depths[ancestors[climbing]]
        ancestors[climbing] = ancestors[ancestors[climbing]]
    return depths
