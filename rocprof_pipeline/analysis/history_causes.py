"""The causes of a history's changes, as `diff` finds them between the runs on either side.

Working them out takes opening the runs and loading the evaluator, which a history otherwise never
does. So `compact` keeps those of the kernels' changes, and a query opens only a few other runs.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import polars as pl

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.query.journal import Journal
from rocprof_pipeline.query.scope import Options
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.store.catalog import CATALOG, LakeCatalog, read_derived
from rocprof_pipeline.store.stored import StoredCapture
from rocprof_pipeline.store.summaries import save_derived
from rocprof_pipeline.tables.errors import SourceError

_MOST_CAUSES = 3
_MOST_OPENED, _MOST_OPENED_REMOTELY, _MOST_KEPT_AT_ONCE = 20, 2, 100
_OF_KERNELS = ["kernel_name", "short_name"]
_KEPT = pl.Schema(
    {**dict.fromkeys(("before", "after", *_OF_KERNELS), pl.String()), "causes": pl.List(pl.String)}
)

Key = tuple[Any, ...]


class Causes:
    """Of groups by `keys`, among the launches that pass `filters`."""

    def __init__(self, keys: Sequence[str], filters: Sequence[pl.Expr], options: Options) -> None:
        self._keys, self._filters = list(keys), tuple(filters)
        self._options = Options(Journal(silent=True), options.definitions, tags=options.tags)
        self._opened: dict[Capture, dict[Key, Any]] = {}
        self._kept: dict[LakeCatalog, pl.DataFrame] = {}

    def between(self, before: Capture, after: Capture, key: Key) -> list[str] | None:
        """None if the runs were not looked at."""
        if (kept := self._kept_causes(before, after, key)) is not None:
            return kept
        is_remote = any(
            isinstance(its, StoredCapture) and its.lake.folder.notes_changes
            for its in (before, after)
        )
        most = _MOST_OPENED_REMOTELY if is_remote else _MOST_OPENED
        if len({*self._opened, before, after}) > most:
            return None
        return _causes(self._facts(before).get(key), self._facts(after).get(key))

    def _facts(self, capture: Capture) -> dict[Key, Any]:
        if capture not in self._opened:
            selection = Selection([capture], self._options, self._filters)
            self._opened[capture] = _facts(selection, self._keys)
        return self._opened[capture]

    def _kept_causes(self, before: Capture, after: Capture, key: Key) -> list[str] | None:
        scan = after.scan if isinstance(after, StoredCapture) else None
        named = dict(zip(self._keys, key, strict=True))
        named.pop("architecture", None)
        used = {name for condition in self._filters for name in condition.meta.root_names()}
        if not (scan and named and {*named, *used} <= {*_OF_KERNELS, "architecture"}):
            return None
        if scan.catalog not in self._kept:
            self._kept[scan.catalog] = _read_kept(scan.catalog)
        sides = {"before": before.read_id(), "after": after.read_id()}
        found = self._kept[scan.catalog].filter(**sides, **named)["causes"]
        return found[0].to_list() if len(found) == 1 else None


def _causes(old: Any, new: Any) -> list[str]:
    from rocprof_pipeline.analysis.causes import ranked

    return [row[-1] for row in ranked(old or {}, new or {})[:_MOST_CAUSES]]


def _facts(selection: Selection, keys: Sequence[str]) -> dict[Key, Any]:
    from rocprof_pipeline.analysis.causes import facts

    found = facts(selection, keys or ["capture_id"])
    return found if keys else {key[1:]: its for key, its in found.items()}


def _read_kept(catalog: LakeCatalog) -> pl.DataFrame:
    return read_derived(catalog.lake.folder, f"{CATALOG}/causes.parquet", _KEPT).rows


def keep_causes(catalog: LakeCatalog, pairs: Iterable[tuple[str, str]]) -> None:
    """Of every kernel between each pair of runs. Those that are kept already stay while their
    captures do, even without the samples."""
    earlier = _read_kept(catalog)
    is_live = pl.col("before", "after").is_in(catalog.live["capture_id"].implode())
    kept = earlier.filter(pl.all_horizontal(is_live))
    known, rows = set(kept["before", "after"].rows()), []

    @lru_cache(maxsize=2)
    def facts_of(capture_id: str) -> dict[Key, Any]:
        capture = StoredCapture.of(catalog.lake, catalog.lake.manifest(capture_id))
        return _facts(Selection([capture], Options(Journal(silent=True))), _OF_KERNELS)

    for pair in [its for its in dict.fromkeys(pairs) if its not in known][:_MOST_KEPT_AT_ONCE]:
        with suppress(SourceError):  # A query that needs the run will name it.
            new, old = map(facts_of, reversed(pair))
            rows += [(*pair, *key, _causes(old.get(key), its)) for key, its in new.items()]
    if rows or kept.height < earlier.height:
        save_derived(catalog, "causes", pl.concat([kept, pl.DataFrame(rows, _KEPT, orient="row")]))
