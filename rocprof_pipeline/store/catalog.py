"""The catalog: a copy of all manifests in one file, so that a lake opens in a few requests.

The manifests are the truth. Whoever reads the catalog finds out which have changed since it was
saved, and reads those. A listing of the manifests tells that. Once a lake on an object store has
been compacted or is large, the notes in `_changes` tell it, and nothing is listed that grows with
the lake.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
from polars.exceptions import PolarsError
from xxhash import xxh3_64_intdigest

from rocprof_pipeline.readers.locations import MANIFESTS
from rocprof_pipeline.store.folders import Folder
from rocprof_pipeline.store.lake import CHANGES, Lake, is_id, version_mark
from rocprof_pipeline.store.manifests import FORMAT_VERSION, LaterFormat, Manifest
from rocprof_pipeline.store.parquet import as_series, open_reader
from rocprof_pipeline.store.schemas import Part, own_file
from rocprof_pipeline.tables.errors import SourceError
from rocprof_pipeline.tables.frames import frame_schema

CATALOG = "_catalog"
# Of `captures`, what a history shows and is filtered by.
DESCRIBED = ("run_time", "run_time_source", "date", "tags", "architectures", "simulated", "partial")
# One request lists this many manifests.
MOST_LISTED = 1000
_MANIFESTS = f"{CATALOG}/manifests.parquet"
_CONTENT = "manifest"
_LONG = {"name", "short_name"}  # A kernel's name can be kilobytes, and comes in every run.
_MOST_LOOKS = 3
_FORMULA = pl.Struct(dict.fromkeys(("metric", "asked", "formula_id"), pl.String()))
_SCHEMA = pl.Schema(
    {
        "capture_id": pl.String(),
        "stamp": pl.String(),
        "digest": pl.Int64(),  # Of the manifest's bytes.
        "is_open": pl.Boolean(),  # Sealed or damaged: it can go without a note, so it is read anew.
        "supersedes": pl.List(pl.String),
        "processes_file": pl.String(),  # Null in a pack.
        "first_source": pl.String(),
        "origin": pl.String(),
        "first_process": pl.String(),
        "formulas": pl.List(_FORMULA),
        **{name: frame_schema("captures")[name] for name in DESCRIBED},
    }
)


@dataclass(eq=False)
class LakeCatalog:
    """The lake as it was when this was read. `rows` has a row for each manifest, by ID.

    `behind` counts those in which the saved catalog differed. `follows_notes` is whether readers
    may rely on the notes.
    """

    lake: Lake
    rows: pl.DataFrame
    damaged: dict[str, SourceError]
    behind: int
    follows_notes: bool
    _notes: Mapping[str, bool]
    _saved: "Derived"
    _parsed: dict[str, Manifest] = field(default_factory=dict)
    _renewed: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def read(cls, lake: Lake, *, audit: bool = False, rebuild: bool = False) -> "LakeCatalog":
        """`audit` lists the manifests in any case, and `rebuild` also reads them all."""
        catalog, gone = cls._read(lake, audit, rebuild)
        # One that went while we looked may have a successor that came too late to be seen.
        for _ in range(_MOST_LOOKS if gone else 0):
            before, (catalog, gone) = gone, cls._read(lake, audit, rebuild)
            if gone <= before:
                break
        return catalog

    @classmethod
    def _read(cls, lake: Lake, audit: bool, rebuild: bool) -> tuple["LakeCatalog", set[str]]:
        folder = lake.folder
        with folder.naming():
            # A note is deleted only once the catalog has its change, so the notes come first.
            notes = folder.files(CHANGES) if folder.notes_changes else {}
            file = read_derived(folder, _MANIFESTS, _SCHEMA)
            saved, follows_notes = file.rows, file.facts.get("notes_at") == folder.address
            stale = set(saved.filter("is_open")["capture_id"])
            if audit or rebuild or not follows_notes:
                stamps, known = _stamps(folder), dict(saved["capture_id", "stamp"].iter_rows())
                stale |= {its for its in {*stamps, *known} if stamps.get(its) != known.get(its)}
                stale |= {*stamps} if rebuild else set()
                expected = stale.intersection(stamps)
            else:
                stamps, expected = {}, set(filter(is_id, (_noted(name)[0] for name in notes)))
                stale |= expected
        catalog = cls(lake, saved, {}, 0, follows_notes, notes, file)
        catalog._renew(stale, stamps)
        # Or its successor was seen, and it was taken for still there.
        replaced = {old for manifest in catalog._parsed.values() for old in manifest.replaced}
        catalog._renew(replaced and replaced.intersection(catalog.rows["capture_id"]), stamps)
        present = (its for its, manifest in catalog._parsed.items() if not manifest.superseded)
        return catalog, expected.difference(present, catalog.damaged)

    def _renew(self, stale: set[str], stamps: Mapping[str, str]) -> None:
        if not stale:
            return
        rows, capture_ids = [], sorted(stale)
        found = self.lake.folder.each(self.lake.read, capture_ids)
        for capture_id, stored in zip(capture_ids, found, strict=True):
            self._parsed.pop(capture_id, None)
            if stored:
                content, version = stored
                self._renewed[capture_id] = content
                stamp = version if self.lake.folder.notes_changes else stamps.get(capture_id)
                rows.append({"capture_id": capture_id, "stamp": stamp})
                rows[-1] |= self._row(capture_id, content)
        is_stale = self.rows["capture_id"].is_in(capture_ids)
        old, new = self.rows.filter(is_stale), pl.DataFrame(rows, _SCHEMA)
        before, after = (set(its["capture_id", "stamp", "digest"].rows()) for its in (old, new))
        self.behind += len({row[0] for row in before ^ after})
        self.rows = pl.concat([self.rows.filter(~is_stale), new]).sort("capture_id")

    def _row(self, capture_id: str, content: bytes) -> dict[str, Any]:
        try:
            manifest = self._parsed[capture_id] = self.lake.parse(capture_id, content)
        except LaterFormat:
            raise
        except SourceError as error:
            self.damaged[capture_id] = error
            return {"is_open": True, "supersedes": []}
        run, processes = manifest.run, own_file(manifest, Part("processes"))
        return {
            "digest": xxh3_64_intdigest(content) >> 1,
            "is_open": bool(manifest.superseded),
            "supersedes": manifest.supersedes,
            "processes_file": None if manifest.packed else processes,
            "first_source": run.sources[0].path if run and run.sources else None,
            "origin": run and run.origin,
            "first_process": run and run.processes[0].name,
            "formulas": [
                {"metric": entry.metric, "asked": entry.asked, "formula_id": entry.formula_id}
                for entry in manifest.current_metrics
            ],
            **{name: getattr(manifest.capture, name) for name in DESCRIBED},
        }

    def whole(self) -> "LakeCatalog":
        """For work that would be wrong without one of the captures."""
        for error in self.damaged.values():
            raise error
        return self

    @cached_property
    def live(self) -> pl.DataFrame:
        """The rows of the committed captures that no other has superseded."""
        superseded = self.rows["supersedes"].explode().drop_nulls().to_list()
        is_live = ~(self.rows["is_open"] | self.rows["capture_id"].is_in(superseded))
        return self.rows if is_live.all() else self.rows.filter(is_live)

    @cached_property
    def _ids(self) -> set[str]:
        return set(self.rows["capture_id"].to_list()) - self.damaged.keys()

    @cached_property
    def _contents(self) -> dict[str, bytes]:
        """They are most of the file, and a history needs none of them."""
        with suppress(OSError, KeyError, pa.ArrowException):
            if self._saved.reader:
                column = self._saved.reader.read([_CONTENT])[_CONTENT].to_pylist()
                return dict(zip(self._saved.rows["capture_id"].to_list(), column, strict=True))
        return {}

    def _content(self, capture_id: str) -> bytes | None:
        known = self._renewed.get(capture_id) or self._contents.get(capture_id)
        return known or (self.lake.read(capture_id) or [None])[0]

    def find(self, capture_id: str) -> Manifest | None:
        """Of a sealed capture too. None if there is no manifest, or a damaged one."""
        is_due = capture_id not in self._parsed and capture_id in self._ids
        if is_due and (content := self._content(capture_id)):
            self._parsed[capture_id] = self.lake.parse(capture_id, content)
        return self._parsed.get(capture_id)

    def manifests(self, rows: pl.DataFrame | None = None) -> list[Manifest]:
        """Of some of the `rows`; by default of those that are live."""
        return list(
            filter(None, map(self.find, (self.live if rows is None else rows)["capture_id"]))
        )

    def near(self, origin: str, paths: Iterable[str], processes: Iterable[str]) -> list[Manifest]:
        """At least those that a run with these sources and processes may supersede."""
        clues = [*((origin, name) for name in processes), *paths]
        found = dict.fromkeys(its for clue in clues for its in self._by_clue.get(clue, ()))
        return list(filter(None, map(self.find, found)))

    @cached_property
    def _by_clue(self) -> dict[Hashable, list[str]]:
        found: dict[Hashable, list[str]] = defaultdict(list)
        columns = "capture_id", "first_source", "origin", "first_process"
        for capture_id, source, origin, process in self.live[columns].iter_rows():
            found[source].append(capture_id)
            found[origin, process].append(capture_id)
        return found

    def successor(self, earlier: Manifest) -> Manifest | None:
        return next((its for its in self.manifests() if its.succeeds(earlier)), None)

    @property
    def is_saved(self) -> bool:
        return self._saved.version is not None

    def keep_up(self) -> None:
        """Save it once that spares readers more than it costs."""
        if self.behind >= self.lake.folder.most_uncatalogued:
            # A release of version 1 leaves no notes, and may write until a manifest is of a later.
            is_later = any(its.format_version > 1 for its in self._parsed.values())
            self.save(follow_notes=is_later and self.rows.height >= MOST_LISTED)

    def save(self, *, follow_notes: bool = False) -> bool:
        """False if another has been saved since this was read."""
        folder = self.lake.folder
        follows_notes = folder.notes_changes and (follow_notes or self.follows_notes)
        with folder.naming():
            is_sound = self.rows.is_empty() or self._contents
            if self.behind or follows_notes != self.follows_notes or not is_sound:
                contents = pl.Series(
                    _CONTENT, [*map(self._content, self.rows["capture_id"])], pl.Binary
                )
                content = derived_file(
                    self.rows.hstack([contents]), notes_at=folder.address * follows_notes
                )
                if not folder.swap(_MANIFESTS, content, self._saved.version):
                    return False
            stamps = dict(self.rows["capture_id", "stamp"].iter_rows()) if self._notes else {}
            # Until the manifest has left the version that a note names, the change may yet come.
            folder.remove_files(
                [
                    name
                    for name, is_new in self._notes.items()
                    if not is_new or _noted(name)[1] != version_mark(stamps.get(_noted(name)[0]))
                ]
            )
        return True


def _stamps(folder: Folder) -> dict[str, str]:
    listed = folder.stamps(MANIFESTS).items()
    return {name[:-5]: stamp for name, stamp in listed if name[-5:] == ".json" and is_id(name[:-5])}


def _noted(name: str) -> tuple[str, str]:
    """The capture of a note, and the mark of the version that was to be replaced."""
    capture_id, _, rest = name.removeprefix(f"{CHANGES}/").partition(".")
    return capture_id, rest.partition(".")[0]


def derived_file(frame: pl.DataFrame, **facts: str) -> bytes:
    from pyarrow.parquet import write_table

    sink, stated = pa.BufferOutputStream(), {"format_version": str(FORMAT_VERSION), **facts}
    table = frame.to_arrow().replace_schema_metadata(stated)
    write_table(table, sink, compression="zstd", write_page_checksum=True, write_statistics=False)
    return sink.getvalue().to_pybytes()


class Derived(NamedTuple):
    """A file that can be rebuilt. `reader` has any further columns."""

    rows: pl.DataFrame
    facts: dict[str, str]
    version: str | None
    reader: Any = None


def read_derived(folder: Folder, name: str, schema: pl.Schema) -> Derived:
    """One that is damaged, or of another release, is as if empty."""
    version = None
    with folder.naming(name), suppress(FileNotFoundError):
        content, version = folder.read(name)
        with suppress(OSError, ValueError, LookupError, pa.ArrowException, PolarsError):
            reader = open_reader(pa.BufferReader(content), read_dictionary=[*_LONG & {*schema}])
            stated = (reader.schema_arrow.metadata or {}).items()
            facts = {key.decode(): value.decode() for key, value in stated}
            table = reader.read(schema.names())
            frame = pl.DataFrame({name: as_series(table[name]) for name in table.column_names})
            if frame.schema == schema and facts.get("format_version") == str(FORMAT_VERSION):
                return Derived(frame, facts, version, reader)
    return Derived(pl.DataFrame(schema=schema), {}, version)
