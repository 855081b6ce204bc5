"""Metrics of a stored capture, computed from its counters and stored beside them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import msgspec
import polars as pl
import xxhash
from msgspec.structs import replace

from rocprof_pipeline.analysis.summaries import groupings, metric_summaries
from rocprof_pipeline.metrics import library
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.metrics.definitions import Definitions
from rocprof_pipeline.metrics.names import BY_RULE, STORED, Names
from rocprof_pipeline.metrics.tree import walk
from rocprof_pipeline.query.evaluation import (
    Binding,
    Evaluation,
    Formula,
    bind_to_all,
    formulas_of,
    require,
)
from rocprof_pipeline.query.scope import Options, Scope
from rocprof_pipeline.store.folders import Drafts
from rocprof_pipeline.store.lake import Lake
from rocprof_pipeline.store.manifests import Manifest, StoredMetric, Summary
from rocprof_pipeline.store.parquet import write_table
from rocprof_pipeline.store.parts import Parts
from rocprof_pipeline.store.schemas import Part, own_file
from rocprof_pipeline.store.stored import StoredCapture
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, SourceError, Unavailable

_KEYS = ["launch_key", "dispatch_id", "kernel_name"]
# Raised when the same formula can give other values than before, so that `recompute` renews them.
_RULES = 2
_TYPED = "the request"
_TAKEN = "the profiler's value of "
_NOT_THE_USERS = (_TYPED, _TAKEN, STORED, BY_RULE, library.ORIGIN)
_MEANING = pl.Schema({"agent_id": pl.Int64, "formula": pl.String, "origin": pl.String})


@dataclass(frozen=True)
class Outcome:
    """`old` and `new` are what was and what is current. Without `new`, `reason` says why."""

    metric: str
    old: StoredMetric | None
    new: StoredMetric | None
    reason: str | None = None


def store_metrics(
    capture: StoredCapture, asked: Mapping[str, str], options: Options
) -> list[Outcome]:
    """Make `asked` current. Values under earlier formulas stay, for comparison."""
    lake, capture_id, manifest = capture.lake, capture.read_id(), capture.manifest
    outcomes, frames = _evaluated(capture, asked, options)
    entries = [outcome.new for outcome in outcomes if outcome.new]
    if manifest.with_metrics(entries) != manifest:
        with lake.drafts(capture_id) as drafts:
            lake.manifest(capture_id)  # One that is superseded gets no more files.
            drafts.publish_to(lake.folder, _drafted(manifest, frames, drafts))
            lake.add(manifest, lambda now: now.with_metrics(entries), drafts)
    return outcomes


def draft_metrics(
    capture: StoredCapture, asked: Mapping[str, str], options: Options, drafts: Drafts
) -> list[Outcome]:
    """The same for a capture that is itself a draft."""
    outcomes, frames = _evaluated(capture, asked, options)
    _drafted(capture.manifest, frames, drafts)
    return outcomes


def carried(lake: Lake, new: Manifest, old: Manifest, drafts: Drafts) -> list[StoredMetric]:
    """The metrics of `old`, computed for `new`, whose tables are in the lake by now."""
    capture, entries = StoredCapture.of(lake, new), []
    for entry in old.metrics:
        options = Options(definitions=_definitions_of(entry, Parts(lake, old), capture))
        (outcome,), frames = _evaluated(capture, {entry.metric: entry.asked}, options)
        drafts.publish_to(lake.folder, _drafted(new, frames, drafts))
        if outcome.new:
            entries.append(replace(outcome.new, current=entry.current))
    return entries


def summarised_metrics(capture: StoredCapture, drafts: Drafts) -> list[StoredMetric]:
    """The current metrics that version 1 stored, each with a summary, which is published."""
    entries = []
    for entry, frames in late_summaries(capture):
        drafts.publish_to(capture.lake.folder, _drafted(capture.manifest, frames, drafts))
        entries.append(entry)
    return entries


def late_summaries(
    capture: StoredCapture,
) -> Iterator[tuple[StoredMetric, dict[Part, pl.DataFrame]]]:
    """The same, with their rows, and nothing is written."""
    for entry in (entry for entry in capture.manifest.current_metrics if not entry.summary):
        scope = Scope(capture, Options(definitions=_definitions_of(entry, capture.parts, capture)))
        try:
            (formula,) = formulas_of((), {entry.metric: entry.asked})
            summary, frames = _summarised(scope, {formula: entry.formula_id})
        except (SourceError, Unavailable):
            raise
        except ProfilerError:  # This release cannot compute it. Its launches' values stay.
            continue
        yield replace(entry, summary=summary), frames


def _drafted(manifest: Manifest, frames: Mapping[Part, pl.DataFrame], drafts: Drafts) -> list[str]:
    """The names of their files, which count once the manifest lists them."""
    files = {own_file(manifest, part): (part, frame) for part, frame in frames.items()}
    return [
        name
        for name, (part, frame) in files.items()
        if write_table(drafts.path(name), part.table, manifest.capture_id, [frame])
    ]


def _summarised(
    scope: Scope, ids: Mapping[Formula, str]
) -> tuple[Summary, dict[Part, pl.DataFrame]]:
    frame = metric_summaries(scope, {its: formula.text for formula, its in ids.items()})
    name = xxhash.xxh3_64_hexdigest(msgspec.json.encode([groupings(scope), sorted(ids.values())]))
    return Summary(name, frame.height), {Part("metric_summaries", name): frame}


def _definitions_of(entry: StoredMetric, old: Parts, new: StoredCapture) -> tuple[Definitions, ...]:
    """The user's definitions that `entry` was computed with, which live on only in its rows."""
    part = Part("metrics", entry.formula_id)
    try:
        meanings = {
            row
            for frame in old.frames(part, ["launch_key", "formula", "origin"])
            for row in frame.unique(["formula", "origin"], keep="first").iter_rows()
        }
    except SourceError:  # Its file is lost, and what was asked for is all that is known.
        return ()
    scope, specific = Scope(new, Options()), defaultdict[str, dict[str, Definition]](dict)
    agents = scope.read_dispatches(["launch_key", "agent_id"]).fill_null(-1)
    (formula,) = formulas_of((), {entry.metric: entry.asked})
    for launch_key, text, origins in sorted(meanings):
        first, *rest = text.split("; ")
        texts = dict(each.split(" = ", 1) for each in rest)
        if formula.name and first != formula.name:
            texts[formula.name] = first
        own = [origin for origin in origins.split(", ") if not origin.startswith(_NOT_THE_USERS)]
        on = agents.filter(launch_key=launch_key)["agent_id"].first()
        catalog = scope.read_catalog(cast(int, agents["agent_id"].first() if on is None else on))
        for name, text in texts.items() if own else ():
            is_taken = _TAKEN + name in origins.split(", ")
            if not is_taken and " ".join((catalog.text_of(name) or "").split()) != text:
                definition = Definition(name, ", ".join(own), text)
                specific[catalog.agent.architecture or ""][name] = definition
    return (Definitions(dict(specific)),) if specific else ()


def _evaluated(
    capture: StoredCapture, asked: Mapping[str, str], options: Options
) -> tuple[list[Outcome], dict[Part, pl.DataFrame]]:
    """With the rows of those that are not stored yet, and their summary."""
    scope, formulas = Scope(capture, options), formulas_of((), asked)
    before = {entry.metric: entry for entry in capture.manifest.metrics if entry.current}
    known = {entry.formula_id: replace(entry, current=True) for entry in capture.manifest.metrics}
    reasons, meanings = {}, {}
    for formula in formulas:
        try:
            require(formula, [scope])
            meanings[formula] = _meanings(formula, scope)
        except (SourceError, Unavailable):
            raise
        except ProfilerError as error:
            reasons[formula] = str(error).removeprefix(f"{capture.name}: ")
    ids = {formula: _formula_id(formula, meaning) for formula, meaning in meanings.items()}
    entries = {formula: known[ids[formula]] for formula in ids if ids[formula] in known}
    lacking = {formula: its for formula, its in ids.items() if formula not in entries}
    summary, frames = _summarised(scope, lacking) if lacking else (None, {})
    for formula, rows, diagnostics in _computed(scope, list(lacking)):
        frames[Part("metrics", ids[formula])] = rows.join(
            meanings[formula], on="agent_id", how="left", maintain_order="left"
        ).with_columns(
            metric=pl.lit(formula.title),
            formula_id=pl.lit(ids[formula]),
            doubts=pl.lit(
                " ".join(sorted({found.code for found in diagnostics})) or None, pl.String
            ),
        )
        entries[formula] = StoredMetric(
            formula.title, formula.text, ids[formula], rows.height, True, summary
        )
    outcomes = [
        Outcome(f.title, before.get(f.title), entries.get(f), reasons.get(f)) for f in formulas
    ]
    return outcomes, frames


def _computed(
    scope: Scope, formulas: Sequence[Formula]
) -> list[tuple[Formula, pl.DataFrame, list[Diagnostic]]]:
    if not formulas:
        return []
    evaluation = Evaluation(scope, tuple(formulas), [*_KEYS, "agent_id"])
    launches = evaluation.launches.frame.select(*_KEYS, pl.col("agent_id").fill_null(-1))
    columns = evaluation.columns()
    diagnostics = evaluation.diagnostics()
    return [
        (
            formula,
            launches.with_columns(value=pl.Series(values, nan_to_null=True)),
            [found for found in diagnostics if found.source == formula.title],
        )
        for formula, values in columns.items()
    ]


def _meanings(formula: Formula, scope: Scope) -> pl.DataFrame:
    """Formulas differ between architectures, and a capture may have several."""
    agents = scope.read_dispatches(["agent_id"])["agent_id"].fill_null(-1).unique().sort()
    rows = [(i, *_meaning(formula, bind_to_all((formula,), scope, i))) for i in agents]
    return pl.DataFrame(rows, _MEANING, orient="row")


def _meaning(formula: Formula, binding: Binding) -> tuple[str, str]:
    """The formula in full, so that correcting a metric within it makes it another, and origins."""
    catalog, value = binding.catalog, binding.values[formula]
    leaves = (node for node in walk([value.node]) if node.kind == "samples")
    taken = list(filter(catalog.text_of, (binding.labels.get(leaf, "") for leaf in leaves)))
    metrics = _applied(formula, catalog, taken)
    texts = [f"{found.name} = {found.formula}" for found in metrics]
    origins = [found.origin for found in metrics]
    if metrics and metrics[0].name == formula.name:
        texts[0] = str(metrics[0].formula)
    else:
        texts, origins = [formula.text, *texts], [_TYPED, *origins]
    origins += [_TAKEN + name for name in taken]
    return " ".join("; ".join(texts).split()), ", ".join(dict.fromkeys(origins))


def _applied(formula: Formula, catalog: Catalog, taken: Sequence[str]) -> list[Definition]:
    """The metrics within it. One `taken` from the profiler has only the formula that it stated."""
    used = filter(None, map(catalog.find, catalog.used_by(formula.expression)))
    stated = {name: catalog.stored.get(name) or Definition(name, STORED) for name in taken}
    names = Names(catalog.agent, stored={found.name: found for found in used} | stated)
    applied = filter(None, map(names.find, names.used_by(formula.expression)))
    return [found for found in applied if found.formula]


def _formula_id(formula: Formula, meanings: pl.DataFrame) -> str:
    texts = meanings["formula"].unique(maintain_order=True).to_list()
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode([_RULES, formula.title, *texts]))
