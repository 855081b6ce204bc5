"""The causes of a history's changes, as `diff` finds them between the runs on either side.

Working out the facts of a run takes opening it, which a history otherwise never does. So `compact`
keeps those of the runs at which a kernel changed, and a query opens only a few others.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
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
_MOST_OPENED, _MOST_OPENED_REMOTELY, _MOST_KEPT_AT_ONCE = 20, 2, 200
_KEPT = pl.Schema(dict.fromkeys(("capture_id", "kernel_name", "short_name", "facts"), pl.String()))
_OF_KERNELS = ["kernel_name", "short_name"]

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
        old, new = facts = [self._kept_facts(capture, key) for capture in (before, after)]
        lacking = [its for its, kept in zip((before, after), facts, strict=True) if kept is None]
        is_remote = any(
            isinstance(its, StoredCapture) and its.lake.folder.notes_changes for its in lacking
        )
        if len({*self._opened, *lacking}) > (_MOST_OPENED_REMOTELY if is_remote else _MOST_OPENED):
            return None
        from rocprof_pipeline.analysis.causes import ranked

        old, new = old or self._facts(before).get(key), new or self._facts(after).get(key)
        return [row[-1] for row in ranked(old or {}, new or {})[:_MOST_CAUSES]]

    def _facts(self, capture: Capture) -> dict[Key, Any]:
        if capture not in self._opened:
            selection = Selection([capture], self._options, self._filters)
            self._opened[capture] = _facts(selection, self._keys)
        return self._opened[capture]

    def _kept_facts(self, capture: Capture, key: Key) -> Any:
        scan = capture.scan if isinstance(capture, StoredCapture) else None
        named = dict(zip(self._keys, key, strict=True))
        named.pop("architecture", None)
        used = {name for condition in self._filters for name in condition.meta.root_names()}
        if not (scan and named and {*named, *used} <= {*_OF_KERNELS, "architecture"}):
            return None
        if scan.catalog not in self._kept:
            self._kept[scan.catalog] = _read_kept(scan.catalog)
        found = self._kept[scan.catalog].filter(capture_id=capture.read_id(), **named)["facts"]
        return msgspec.json.decode(found[0]) if len(found) == 1 else None


def _facts(selection: Selection, keys: Sequence[str]) -> dict[Key, Any]:
    from rocprof_pipeline.analysis.causes import facts

    found = facts(selection, keys or ["capture_id"])
    return found if keys else {key[1:]: its for key, its in found.items()}


def _read_kept(catalog: LakeCatalog) -> pl.DataFrame:
    return read_derived(catalog.lake.folder, f"{CATALOG}/facts.parquet", _KEPT).rows


def keep_facts(catalog: LakeCatalog, capture_ids: Iterable[str]) -> None:
    """Those that are kept already stay while their captures do, even without the samples."""
    earlier = _read_kept(catalog)
    kept = earlier.filter(pl.col("capture_id").is_in(catalog.live["capture_id"].implode()))
    known, rows = set(kept["capture_id"]), []
    lacking = [its for its in dict.fromkeys(capture_ids) if its not in known]
    for manifest in filter(None, map(catalog.find, lacking[:_MOST_KEPT_AT_ONCE])):
        run = Selection([StoredCapture.of(catalog.lake, manifest)], Options(Journal(silent=True)))
        try:
            found = _facts(run, _OF_KERNELS)
        except SourceError:  # A query that needs it will name it.
            continue
        encoded = (msgspec.json.encode(its, enc_hook=float).decode() for its in found.values())
        rows += [(manifest.capture_id, *key, its) for key, its in zip(found, encoded, strict=True)]
    if rows or kept.height < earlier.height:
        save_derived(catalog, "facts", pl.concat([kept, pl.DataFrame(rows, _KEPT, orient="row")]))
