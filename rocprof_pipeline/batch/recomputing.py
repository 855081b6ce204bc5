"""New formulas applied to the raw counters of a lake."""

from functools import partial
from typing import Any

import polars as pl

from rocprof_pipeline.batch.executors import Progress, working
from rocprof_pipeline.profile.opening import UserDefinitions, options_of
from rocprof_pipeline.profile.stored_metrics import Outcome, store_metrics
from rocprof_pipeline.profile.storing import Conversion, Metrics
from rocprof_pipeline.query.scope import Options
from rocprof_pipeline.store.catalog import LakeCatalog
from rocprof_pipeline.store.lake import Lake, Location
from rocprof_pipeline.store.manifests import StoredMetric
from rocprof_pipeline.store.parquet import polars_schema
from rocprof_pipeline.store.schemas import Part
from rocprof_pipeline.store.stored import StoredCapture
from rocprof_pipeline.tables.errors import ProfilerError

Row = dict[str, Any]

_RESULT = pl.Schema(
    {
        **dict.fromkeys(("source", "capture_id", "metric", "status"), pl.String()),
        "changed": pl.Int64(),
        **dict.fromkeys(("old_mean", "new_mean"), pl.Float64()),
        **dict.fromkeys(("old_formula", "new_formula", "origin", "reason"), pl.String()),
    }
)


def recompute(
    lake: Location,
    *,
    metrics: Metrics = None,
    definitions: UserDefinitions = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = None,
) -> pl.DataFrame:
    """Compute and store `metrics`, by default those stored so far, for every capture of a lake.

    No source is read, and values under earlier formulas are kept. The result compares old and new
    for each capture and metric. Its `status` is `computed`, `unchanged`, `skipped` where an input
    is lacking, or `failed`. `changed` counts launches. The options are those of `batch`.

    >>> import tempfile, rocprof_pipeline as rp
    >>> lake = tempfile.mkdtemp()
    >>> _ = rp.simulate().write(lake, metrics={"kib": "FETCH_SIZE"})
    >>> result = rp.recompute(lake, metrics={"kib": "FETCH_SIZE+WRITE_SIZE"}, workers=1)
    >>> result.select("metric", "status").row(0)
    ('kib', 'computed')
    """
    opened = Lake.existing(lake)
    conversion = Conversion.of(opened, None, metrics, options_of(definitions, False, "null"))
    catalog = LakeCatalog.read(opened, audit=True)
    names = {m.capture_id: m.capture.name for m in catalog.manifests()}
    rows: list[Row] = [
        {"capture_id": its, "status": "failed", "reason": str(error)}
        for its, error in catalog.damaged.items()
    ]
    with working(workers, scheduler, progress) as work:
        for capture_id, found in work.outcomes(partial(_recompute, conversion), names):
            if isinstance(found, ProfilerError):
                opened.folder.refuse_outage()
                found = [{"status": "failed", "reason": str(found)}]
            rows += [{"source": names[capture_id], "capture_id": capture_id, **r} for r in found]
    LakeCatalog.read(opened).keep_up()
    return pl.DataFrame(rows, _RESULT).sort("source", "capture_id", maintain_order=True)


def _recompute(conversion: Conversion, capture_id: str) -> list[Row]:
    capture = StoredCapture(conversion.lake, capture_id)
    stored = {entry.metric: entry.asked for entry in capture.manifest.metrics if entry.current}
    if not (asked := conversion.metrics or stored):
        return [{"status": "skipped", "reason": "it stores no metric, and none was named"}]
    outcomes = store_metrics(capture, asked, Options(definitions=conversion.definitions))
    capture = StoredCapture(conversion.lake, capture_id)  # With what it has gained.
    return [_compared(capture, outcome) for outcome in outcomes]


def _compared(capture: StoredCapture, outcome: Outcome) -> Row:
    row: Row = {"metric": outcome.metric, "status": "skipped", "reason": outcome.reason}
    if outcome.old:
        old = _values(capture, outcome.old)
        row |= {"old_mean": old["value"].mean(), "old_formula": _distinct(old["formula"])}
    if outcome.new:
        new = _values(capture, outcome.new)
        is_same = outcome.old and outcome.old.formula_id == outcome.new.formula_id
        row |= {
            "status": "unchanged" if is_same else "computed",
            "changed": new["value"].ne_missing(old["value"]).sum() if outcome.old else None,
            "new_mean": new["value"].mean(),
            "new_formula": _distinct(new["formula"]),
            "origin": _distinct(new["origin"]),
            "reason": _distinct(new["doubts"]),
        }
    return row


def _values(capture: StoredCapture, entry: StoredMetric) -> pl.DataFrame:
    columns = ["value", "formula", "origin", "doubts"]
    frames = capture.parts.frames(Part("metrics", entry.formula_id), columns)
    return pl.concat([pl.DataFrame(schema=polars_schema("metrics"))[columns], *frames])


def _distinct(texts: pl.Series) -> str | None:
    return " | ".join(texts.drop_nulls().unique(maintain_order=True)) or None
