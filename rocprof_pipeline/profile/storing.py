"""Captures into a lake, with their tags and metrics, and the rows that report it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from itertools import islice
from typing import NamedTuple

import polars as pl
from msgspec.structs import replace

from rocprof_pipeline.analysis.summaries import summaries
from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.metrics.definitions import Definitions
from rocprof_pipeline.query.lazy import Request, about, lazy_frame
from rocprof_pipeline.query.scope import Options, Scope
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.readers.locations import printable
from rocprof_pipeline.store.catalog import LakeCatalog
from rocprof_pipeline.store.folders import Drafts
from rocprof_pipeline.store.lake import Lake, Location
from rocprof_pipeline.store.manifests import Manifest, StoredMetric
from rocprof_pipeline.store.parquet import polars_schema, write_table
from rocprof_pipeline.store.schemas import Part, own_file
from rocprof_pipeline.store.stored import StoredCapture
from rocprof_pipeline.store.writing import provenance_of, settle, write_capture
from rocprof_pipeline.tables.errors import ProfilerError, SourceError

Tags = Mapping[str, object] | None
Metrics = str | Iterable[str] | Mapping[str, str] | None
Time = date | None

_SUMMARY = Part("summaries")
# Of files that belong to no capture. A lake has no place for these, so `write` reports them.
_OF_UNUSED_FILES = ("file_not_read", "unknown_file", "unreadable_file", "entry_not_listed")


def write(
    selection: Selection, destination: Location, tags: Tags, metrics: Metrics, time: Time
) -> pl.DataFrame:
    scopes, options = list(selection.scopes()), selection.options
    if any(scope.filters for scope in scopes):
        raise ProfilerError(
            "A lake holds whole captures, and this profile's filter keeps only some launches. "
            "Write the profile without the filter, or save a frame with sink_parquet."
        )
    conversion = Conversion.of(Lake(destination), tags, metrics, options, time)
    catalog, results = settled(conversion.lake), []
    catalog.keep_up()
    # A lake within the scanned folder brings captures that the files there may supersede.
    for scope in sorted(scopes, key=lambda scope: not isinstance(scope.capture, StoredCapture)):
        results.append(_converted(scope.capture, conversion, catalog))
        options.journal.announce(scope.capture.diagnostics())
    if len(results) >= conversion.lake.folder.most_uncatalogued:
        LakeCatalog.read(conversion.lake).keep_up()
    if conversion.metrics:
        from rocprof_pipeline.query.evaluation import formulas_of

        selection.require(formulas_of((), conversion.metrics))
    unused = (found for found in options.journal.kept(None) if found.code in _OF_UNUSED_FILES)
    skipped = [Result(its.source, None, "skipped", its.message) for its in unused]
    return results_frame([*results, *skipped])


def _converted(capture: Capture, conversion: "Conversion", catalog: LakeCatalog) -> "Result":
    others = []
    if run := provenance_of(capture):
        paths, names = (its.path for its in run.sources), (its.name for its in run.processes)
        others = catalog.near(run.origin, paths, names)
    if not isinstance(capture, StoredCapture):
        return conversion.run(capture, others)
    # A query goes on without the damaged part of a capture, and a copy must not.
    whole = StoredCapture.of(capture.lake, capture.manifest)
    if capture.lake.folder.address == conversion.lake.folder.address:
        return conversion.run(whole, [*others, capture.manifest])
    try:
        return conversion.run(whole, others)
    except SourceError as error:
        if not error.source.startswith(f"{capture.lake.folder.location}/"):
            raise
        return Result(capture.name, capture.read_id(), "failed", str(error))


def settled(lake: Lake, *, audit: bool = False, rebuild: bool = False) -> LakeCatalog:
    """The catalog, once what other writers left half done is finished."""
    catalog = LakeCatalog.read(lake, audit=audit, rebuild=rebuild)
    if settle(catalog, carry_metrics):
        return LakeCatalog.read(lake, audit=audit, rebuild=rebuild)
    return catalog


def stored_metrics(selection: Selection) -> pl.LazyFrame:
    def produce(request: Request) -> Iterator[pl.DataFrame]:
        columns = list({"launch_key", *request.columns} - {"current"})
        for scope in selection.scopes(about(request.conditions, ["capture_id"])):
            if not isinstance(capture := scope.capture, StoredCapture):
                continue
            kept = scope.read_dispatches(["launch_key"])["launch_key"] if scope.filters else None
            for entry in capture.manifest.metrics:
                frames = capture.parts.frames(Part("metrics", entry.formula_id), columns)
                for frame in capture.borne(frames):
                    if kept is not None:
                        frame = frame.filter(pl.col("launch_key").is_in(kept.implode()))
                    yield frame.with_columns(current=entry.current)

    return lazy_frame({**polars_schema("metrics"), "current": pl.Boolean()}, produce)


class Result(NamedTuple):
    """`status` is converted, skipped or failed."""

    source: str
    capture_id: str | None
    status: str
    reason: str | None


def results_frame(results: Iterable[Result]) -> pl.DataFrame:
    return pl.DataFrame(list(results), dict.fromkeys(Result._fields, pl.String), orient="row")


def asked_metrics(metrics: Metrics) -> dict[str, str]:
    """A formula for each name. One that cannot be parsed is refused before any work is done."""
    if not metrics:
        return {}
    from rocprof_pipeline.query.evaluation import formulas_of

    names = [metrics] if isinstance(metrics, str) else metrics
    formulas = formulas_of((), names) if isinstance(names, Mapping) else formulas_of(names, {})
    return {formula.title: formula.text for formula in formulas}


@dataclass(frozen=True)
class Conversion:
    """What is asked for each capture. It can be sent to another process."""

    lake: Lake
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, str] = field(default_factory=dict)
    definitions: tuple[Definitions, ...] = ()
    time: datetime | None = None

    @classmethod
    def of(
        cls, lake: Lake, tags: Tags, metrics: Metrics, options: Options, time: Time = None
    ) -> "Conversion":
        return cls(lake, tag_texts(tags), asked_metrics(metrics), options.definitions, utc(time))

    def run(self, capture: Capture, others: Sequence[Manifest]) -> Result:
        """If the capture is superseded meanwhile, its successor gets the tags and metrics."""
        capture_id = capture.read_id()
        try:
            return self._run(capture, others)
        except SourceError:
            own = [capture.manifest] if isinstance(capture, StoredCapture) else []
            seen = next((its for its in (*others, *own) if its.capture_id == capture_id), None)
            if not seen or ((now := self.lake.find(capture_id)) and not now.superseded):
                raise
            if not (heir := LakeCatalog.read(self.lake).successor(seen)):
                raise
        result = self.run(StoredCapture.of(self.lake, heir), [heir])
        reason = f"it was superseded meanwhile, by {result.capture_id}"
        return result._replace(source=seen.capture.name, reason=reason)

    def _run(self, capture: Capture, others: Sequence[Manifest]) -> Result:
        options, outcomes = Options(definitions=self.definitions), []

        def derive(drafted: StoredCapture, drafts: Drafts) -> Manifest:
            manifest = drafted.manifest
            if "summaries" not in manifest.rows:
                manifest = _with_summary(manifest, _draft_summary(drafted, drafts))
            if self.metrics:
                from rocprof_pipeline.profile.stored_metrics import draft_metrics

                outcomes.extend(draft_metrics(drafted, self.metrics, options, drafts))
            return manifest.with_metrics([outcome.new for outcome in outcomes if outcome.new])

        manifest, is_new, superseded = write_capture(
            capture,
            self.lake,
            tags=self.tags,
            others=others,
            time=self.time,
            carry=carry_metrics,
            derive=derive,
        )
        remarks = [] if is_new else ["it is in the lake already"]
        for old in superseded:
            lost = {m.metric for m in old.metrics} - {m.metric for m in manifest.metrics}
            remarks.append(f"it supersedes {old.capture_id}")
            remarks += [f"{metric} cannot be computed for it" for metric in sorted(lost)]
        if is_new and manifest.capture.partial:
            losses = (its for its in capture.read_diagnostics() if its.severity == "data_loss")
            remarks += [f"it is partial: {loss}" for loss in islice(losses, 1)]
        if self.metrics and not is_new:
            from rocprof_pipeline.profile.stored_metrics import store_metrics

            outcomes = store_metrics(StoredCapture.of(self.lake, manifest), self.metrics, options)
        remarks += [f"{o.metric} is not stored: {o.reason}" for o in outcomes if not o.new]
        status = "converted" if is_new else "skipped"
        return Result(capture.name, capture.read_id(), status, "; ".join(remarks) or None)


def tag_texts(tags: Tags) -> dict[str, str]:
    if not isinstance(tags, Mapping | None):
        raise ProfilerError(f"Tags are a dict, such as {{'model': 'llama'}}, not {tags!r:.80}.")
    for key in tags or ():
        if not isinstance(key, str) or not key or "=" in key:
            raise ProfilerError(f"{key!r} cannot be a tag's key, which is text without '='.")
    return {printable(key): printable(str(value)) for key, value in (tags or {}).items()}


def utc(time: Time) -> datetime | None:
    """One that names no zone is taken for UTC, so that a job means the same on every host."""
    if time is None:
        return None
    if not isinstance(time, date):
        raise ProfilerError(f"A time is a datetime, not {time!r:.80}.")
    moment = datetime.fromisoformat(time.isoformat())
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def summarised(lake: Lake, manifest: Manifest) -> Manifest:
    """Give a capture the summaries that it was stored without."""
    has_times = "summaries" in manifest.rows
    has_metrics = manifest.samples_dropped or all(its.summary for its in manifest.current_metrics)
    if has_times and has_metrics:
        return manifest
    from rocprof_pipeline.profile.stored_metrics import summarised_metrics

    capture = StoredCapture.of(lake, manifest)
    with lake.drafts(manifest.capture_id) as drafts:
        rows = manifest.count("summaries") if has_times else _draft_summary(capture, drafts)
        if rows and not has_times:
            drafts.publish_to(lake.folder, [own_file(manifest, _SUMMARY)])
        entries = [] if has_metrics else summarised_metrics(capture, drafts)
        # Which formula is current may have changed meanwhile, and is left as it is.
        entries = [replace(entry, current=False) for entry in entries]
        return lake.add(
            manifest, lambda now: _with_summary(now, rows).with_metrics(entries), drafts
        )


def _draft_summary(capture: StoredCapture, drafts: Drafts) -> int:
    path = drafts.path(own_file(capture.manifest, _SUMMARY))
    return write_table(path, "summaries", capture.read_id(), summaries(Scope(capture, Options())))


def _with_summary(manifest: Manifest, rows: int) -> Manifest:
    return replace(manifest, rows={**manifest.rows, "summaries": rows})


def carry_metrics(lake: Lake, new: Manifest, old: Manifest, drafts: Drafts) -> list[StoredMetric]:
    if not old.metrics:
        return []  # And the evaluator need not be loaded.
    from rocprof_pipeline.profile.stored_metrics import carried

    return carried(lake, new, old, drafts)
