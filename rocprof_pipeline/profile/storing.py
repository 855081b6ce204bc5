"""Captures into a lake, with their tags and metrics, and the rows that report it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import polars as pl

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.metrics.definitions import Definitions
from rocprof_pipeline.query.lazy import Request, about, lazy_frame
from rocprof_pipeline.query.scope import Options
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.readers.locations import printable
from rocprof_pipeline.store.lake import Lake, Location
from rocprof_pipeline.store.manifests import Manifest, StoredMetric
from rocprof_pipeline.store.parquet import polars_schema
from rocprof_pipeline.store.stored import StoredCapture, read_metric
from rocprof_pipeline.store.writing import settle, write_capture
from rocprof_pipeline.tables.errors import ProfilerError, SourceError

Tags = Mapping[str, object] | None
Metrics = str | Iterable[str] | Mapping[str, str] | None

# Of files that belong to no capture. A lake has no place for these, so `write` reports them.
_OF_UNUSED_FILES = ("file_not_read", "unknown_file", "unreadable_file", "entry_not_listed")


def write(
    selection: Selection, destination: Location, tags: Tags, metrics: Metrics
) -> pl.DataFrame:
    scopes, options = list(selection.scopes()), selection.options
    if any(scope.filters for scope in scopes):
        raise ProfilerError(
            "A lake holds whole captures, and this profile's filter keeps only some launches. "
            "Write the profile without the filter, or save a frame with sink_parquet."
        )
    conversion = Conversion.of(Lake(destination), tags, metrics, options)
    conversion.settle()
    others = conversion.lake.manifests()
    results = []
    # A lake within the scanned folder brings captures that the files there may supersede.
    for scope in sorted(scopes, key=lambda scope: not isinstance(scope.capture, StoredCapture)):
        results.append(conversion.run(scope.capture, others))
        options.journal.announce(scope.capture.diagnostics())
    if conversion.metrics:
        from rocprof_pipeline.query.evaluation import formulas_of

        selection.require(formulas_of((), conversion.metrics))
    unused = (found for found in options.journal.kept(None) if found.code in _OF_UNUSED_FILES)
    skipped = [Result(its.source, None, "skipped", its.message) for its in unused]
    return results_frame([*results, *skipped])


def stored_metrics(selection: Selection) -> pl.LazyFrame:
    def produce(request: Request) -> Iterator[pl.DataFrame]:
        columns = list({"launch_key", *request.columns} - {"current"})
        for scope in selection.scopes(about(request.conditions, ["capture_id"])):
            if not isinstance(capture := scope.capture, StoredCapture):
                continue
            kept = scope.read_dispatches(["launch_key"])["launch_key"] if scope.filters else None
            for entry in capture.manifest.metrics:
                for frame in read_metric(capture.lake, capture.read_id(), entry, columns):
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
    tags: dict[str, str]
    metrics: dict[str, str]
    definitions: tuple[Definitions, ...]

    @classmethod
    def of(cls, lake: Lake, tags: Tags, metrics: Metrics, options: Options) -> "Conversion":
        if not isinstance(tags, Mapping | None):
            raise ProfilerError(f"Tags are a dict, such as {{'model': 'llama'}}, not {tags!r:.80}.")
        for key in tags or ():
            if not isinstance(key, str) or not key or "=" in key:
                raise ProfilerError(f"{key!r} cannot be a tag's key, which is text without '='.")
        texts = {printable(key): printable(str(value)) for key, value in (tags or {}).items()}
        return cls(lake, texts, asked_metrics(metrics), options.definitions)

    def settle(self) -> None:
        settle(self.lake, carry_metrics)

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
            present = self.lake.manifests()
            if not (heir := next((each for each in present if each.succeeds(seen)), None)):
                raise
        result = self.run(StoredCapture(self.lake, heir.capture_id), [heir])
        reason = f"it was superseded meanwhile, by {result.capture_id}"
        return result._replace(source=seen.capture.name, reason=reason)

    def _run(self, capture: Capture, others: Sequence[Manifest]) -> Result:
        is_new, superseded = write_capture(
            capture, self.lake, tags=self.tags, others=others, carry=carry_metrics
        )
        stored = StoredCapture(self.lake, capture.read_id())
        remarks = [] if is_new else ["it is in the lake already"]
        for old in superseded:
            lost = {m.metric for m in old.metrics} - {m.metric for m in stored.manifest.metrics}
            remarks.append(f"it supersedes {old.capture_id}")
            remarks += [f"{metric} cannot be computed for it" for metric in sorted(lost)]
        if is_new and stored.manifest.capture.partial:
            losses = (found for found in stored.diagnostics() if found.severity == "data_loss")
            remarks += [f"it is partial: {loss}" for loss in islice(losses, 1)]
        if self.metrics:
            from rocprof_pipeline.profile.stored_metrics import store_metrics

            outcomes = store_metrics(stored, self.metrics, Options(definitions=self.definitions))
            remarks += [f"{o.metric} is not stored: {o.reason}" for o in outcomes if not o.new]
        status = "converted" if is_new else "skipped"
        return Result(capture.name, capture.read_id(), status, "; ".join(remarks) or None)


def carry_metrics(lake: Lake, new: Manifest, old: Manifest, drafts: Path) -> list[StoredMetric]:
    if not old.metrics:
        return []  # And the evaluator need not be loaded.
    from rocprof_pipeline.profile.stored_metrics import carried

    return carried(lake, new, old, drafts)
