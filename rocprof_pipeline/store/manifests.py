"""The manifest, whose presence commits a capture.

It holds no path into the lake. File names follow from IDs, which are hexadecimal, so no manifest
can lead a reader or a writer elsewhere.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from rocprof_pipeline.tables.declarations import FLAG, INT, MOMENT, TABLES, TEXT, TEXTS
from rocprof_pipeline.tables.errors import SourceError

FORMAT_VERSION = 2
MAX_MANIFEST_BYTES = 1 << 26

ID_PATTERN = r"[0-9a-f]{8,64}"
Id = Annotated[str, msgspec.Meta(pattern=rf"\A{ID_PATTERN}\Z")]

_TIME_SOURCES: dict[str | None, int] = {"file": 0, "capture": 1, "given": 2}
_RAW_SAMPLES = ("samples", "layouts", "counters")
_TableName = Annotated[str, msgspec.Meta(pattern=r"\A[a-z][a-z0-9_]*\Z")]


class Source(msgspec.Struct, frozen=True):
    path: str
    size: int
    mtime_ns: int
    etag: str | msgspec.UnsetType = msgspec.UNSET  # An object's time is only told in seconds.


_Count = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]
_TYPES: dict[object, Any] = {TEXT: str, INT: _Count, FLAG: bool, TEXTS: list[str]}
_TYPES[MOMENT] = Annotated[datetime, msgspec.Meta(tz=True)]

# The capture's row of `captures`, so that a filter on it opens no table.
CaptureRow: Any = msgspec.defstruct(
    "CaptureRow",
    [
        (field.name, _TYPES[field.type] | None, None)
        for field in TABLES["captures"].schema.remove(0)
    ],
    frozen=True,
    module=__name__,
)


class SourceProcess(msgspec.Struct, frozen=True):
    """`name` is the process ID, or the prefix of its files where they state none."""

    name: str
    host: str | None
    format: str
    start_ns: int | None
    end_ns: int | None

    def continues(self, earlier: "SourceProcess") -> bool:
        if self.name != earlier.name or len({self.host, earlier.host} - {None}) > 1:
            return False
        if self.start_ns is None or earlier.start_ns is None:
            return self.start_ns is not None  # Its files were cut before their first timestamp.
        if self.format == earlier.format:
            return self.start_ns == earlier.start_ns
        # Some formats state when a process began, and others only when its first kernel did.
        ends = (process.end_ns or 0 for process in (self, earlier))
        return max(self.start_ns, earlier.start_ns) <= min(ends)


class Provenance(msgspec.Struct, frozen=True):
    """What ran, and where it was read from. `origin` is the folder above its passes and hosts."""

    origin: str
    sources: list[Source]
    processes: Annotated[list[SourceProcess], msgspec.Meta(min_length=1)]

    def continues(self, earlier: "Provenance") -> bool:
        """Whether this is the same run at the same place, with none of its processes gone."""
        paths = {source.path for source in self.sources}
        before = {source.path for source in earlier.sources}
        same_place = before <= paths or (self.origin == earlier.origin and not paths < before)
        return same_place and all(
            any(process.continues(old) for process in self.processes) for old in earlier.processes
        )


class Summary(msgspec.Struct, frozen=True):
    """A file of `metric_summaries`, which the metrics that were computed together share."""

    part: Id
    rows: _Count


class Packed(msgspec.Struct, frozen=True):
    """`starts` has the first row in the pack of each `table/part` that lies there.

    `index` is that of the capture's samples, and `rows` counts all rows of the whole pack.
    """

    pack: Id
    starts: dict[str, _Count]
    index: str
    rows: _Count


class StoredMetric(msgspec.Struct, frozen=True):
    """One metric's values under one formula.

    `asked` is the name or the formula as the user gave it, and `formula_id` a hash of what that
    meant. Of a metric's entries, the one that was computed last is `current`.
    """

    metric: str
    asked: str
    formula_id: Id
    rows: int
    current: bool = True
    summary: Summary | None = None


class Manifest(msgspec.Struct, frozen=True):
    """`supersedes` is empty but while the captures that it names are being removed, and
    `replaced` has them from then on.

    Each of those is marked `superseded` once its tags and metrics are taken over, and from then on
    never changes. One that is `removed` is marked so too. If the same capture is stored again
    while a job may still delete its files, it has a later `generation` and other file names.
    """

    format_version: int
    capture_id: Id
    capture: CaptureRow
    rows: dict[_TableName, int]
    samples: int
    run: Provenance | None = None
    metrics: list[StoredMetric] = []
    supersedes: list[Id] = []
    superseded: bool | msgspec.UnsetType = msgspec.UNSET
    replaced: list[Id] = []
    removed: bool = False
    generation: _Count = 0
    samples_dropped: bool = False
    packed: Packed | None = None
    # A hash of its `agents`. The user may describe the GPU, so they do not follow from the ID.
    agents: str = ""

    @property
    def pack(self) -> str | None:
        return self.packed.pack if self.packed else None

    @property
    def current_metrics(self) -> list[StoredMetric]:
        return [entry for entry in self.metrics if entry.current]

    def count(self, table: str) -> int:
        """Of rows. A table that was declared after the capture was stored has none."""
        return self.rows.get(table, 0)

    def tagged(self, tags: Iterable[str]) -> "Manifest":
        """With `tags`, each KEY=VALUE, of which the last for a key holds."""
        latest = {tag.partition("=")[0]: tag for tag in (*(self.capture.tags or ()), *tags)}
        return replace(self, capture=replace(self.capture, tags=sorted(latest.values())))

    def timed(self, run_time: datetime | None, source: str | None) -> "Manifest":
        """With that time, unless it has one from a better source. Only a user's can change."""
        rank, own = map(_TIME_SOURCES.get, (source, self.capture.run_time_source), (-1, -1))
        if run_time is None or (rank <= own and source != "given"):
            return self
        stated = {"run_time": run_time, "run_time_source": source, "date": str(run_time.date())}
        return replace(self, capture=replace(self.capture, **stated))

    def without_samples(self) -> "Manifest":
        rows = self.rows | dict.fromkeys(_RAW_SAMPLES, 0)
        return replace(self, rows=rows, samples=0, samples_dropped=True)

    def with_metrics(self, entries: Sequence[StoredMetric]) -> "Manifest":
        """One of `entries` that is current takes the place of its metric's current one."""
        chosen = {entry.metric: entry.formula_id for entry in entries if entry.current}
        every = {entry.formula_id: entry for entry in self.metrics}
        for entry in entries:
            known = every.setdefault(entry.formula_id, entry)
            every[entry.formula_id] = replace(known, summary=known.summary or entry.summary)
        metrics = [
            replace(entry, current=entry.formula_id == chosen[entry.metric])
            if entry.metric in chosen
            else entry
            for entry in every.values()
        ]
        return replace(self, metrics=metrics)

    def succeeds(self, earlier: "Manifest") -> bool:
        """Whether this is the same run, since grown or mended. One that was cut short is not."""
        if self.capture_id == earlier.capture_id or not (self.run and earlier.run):
            return False
        is_mended = earlier.capture.partial and not self.capture.partial
        is_shorter = self.capture.format == earlier.capture.format and any(
            self.count(name) < earlier.count(name) for name in TABLES if TABLES[name].recorded_by
        )
        return self.run.continues(earlier.run) and (is_mended or not is_shorter)


class LaterFormat(SourceError):
    """A later release has written to the lake."""


class _Versioned(msgspec.Struct):
    format_version: int


def parse(content: bytes, capture_id: str, name: str) -> Manifest:
    try:
        version = msgspec.json.decode(content, type=_Versioned).format_version
        if not 1 <= version <= FORMAT_VERSION:
            raise LaterFormat(
                name,
                f"the capture is stored in format version {version}, and this release reads "
                f"versions up to {FORMAT_VERSION}. Upgrade rocprof_pipeline.",
            )
        manifest = msgspec.json.decode(content, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SourceError(name, f"the manifest is damaged ({error})") from error
    if manifest.capture_id != capture_id or capture_id in manifest.supersedes:
        raise SourceError(name, "the manifest is damaged (its IDs do not fit its name)")
    if not manifest.count("processes") or manifest.capture.passes is None:
        raise SourceError(name, "the manifest is damaged (it lacks a count of rows or of passes)")
    if manifest.run and not manifest.capture.run_time:  # Version 1 has only the files' times.
        latest = max((source.mtime_ns for source in manifest.run.sources), default=0)
        with suppress(OverflowError, ValueError):
            return manifest.timed(datetime.fromtimestamp(latest / 1e9, UTC), "file")
    return manifest
