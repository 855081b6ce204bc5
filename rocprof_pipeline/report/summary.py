"""The sections that the command, a notebook and the report all show."""

from collections.abc import Iterable, Iterator
from itertools import islice

import polars as pl

from rocprof_pipeline.analysis import statistics
from rocprof_pipeline.analysis.answers import declared, has_times
from rocprof_pipeline.analysis.labels import Labels, cut, labelled
from rocprof_pipeline.analysis.wording import time_text
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.report.overview import PARTIAL, SIMULATED, Overview
from rocprof_pipeline.report.sections import Section, ranking
from rocprof_pipeline.tables.declarations import TABLES

MOST_CAPTURES_IN_DETAIL = 8
FIRST_FINDINGS = 3

_MOST_REMARKED = 10
_STATS = ("calls", "total_ns", "percent", "mean_ns", "median_ns", "max_ns")


def summary(selection: Selection, top: int) -> list[Section]:
    """The answer, and then the sections that have something to show, with at most `top` rows."""
    # Read in full first, so that `partial` is settled.
    selection.diagnostics(audit=False).select("code").collect()
    parts = list(islice(selection.parts(), MOST_CAPTURES_IN_DETAIL + 1))
    if len(parts) == 1:
        overview = Overview(parts[0])
        first = [
            overview.answer(),
            kernel_table(selection, top, overview),
            overview.findings(FIRST_FINDINGS),
        ]
    else:
        first = []
        for part in parts if len(parts) <= MOST_CAPTURES_IN_DETAIL else ():
            overview, name = Overview(part), part.captures[0].name
            first += [overview.answer(f"Answer for {name}"), overview.findings(FIRST_FINDINGS)]
        first.append(kernel_table(selection, top))
    return list(filter(None, [*first, *details(selection, top)]))


def details(selection: Selection, top: int) -> list[Section]:
    return [
        *_of_analyses(selection, top),
        _events("API calls", selection.table("api_calls"), "function", top),
        _events("Copies", selection.table("memory_copies"), "direction", top),
        _events("Ranges", selection.table("ranges").filter(kind="range"), "path", top),
        _captures(selection, top),
        _counters(selection, 2 * top),
        *_diagnostics(selection, top),
    ]


def at_a_glance(selection: Selection) -> Iterable[Section]:
    """A notebook shows a profile unasked, which must not set off a scan of a whole lake."""
    if len(list(selection.scopes())) > MOST_CAPTURES_IN_DETAIL:
        return [_captures(selection, top=5)]
    return summary(selection, top=5)


def _captures(selection: Selection, top: int) -> Section:
    captures = selection.table("captures").drop("capture_id", "sources").collect()
    table = captures.select(
        "name",
        "format",
        pl.col("tool_version").alias("version"),
        *(
            cut(pl.col(name).list.join(", ").replace("", None))
            for name in ("architectures", "hosts")
        ),
        "processes",
        "passes",
        pl.when(pl.col("passes") > 1).then("timing_pass"),
        *(pl.when(flag).then(flag) for flag in ("simulated", "partial")),
    )
    notes = [SIMULATED] * captures["simulated"].any() + [PARTIAL] * captures["partial"].any()
    return ranking("Captures", table, top, notes)


def kernel_table(selection: Selection, top: int, overview: Overview | None = None) -> Section:
    stats = statistics.kernel_times(selection, ["kernel_name"]).collect()
    notes = [f"Dispatches: {stats['calls'].sum():,}. Kernels: {stats.height:,}."]
    if stats["total_ns"].count():
        notes[0] += f" Kernel time: {time_text(int(stats['total_ns'].sum()))}."
    elif not (has_times(selection.unfiltered(), "dispatches") or _is_of_host(selection)):
        notes.append(TABLES["dispatches"].how_to_record)
    labels = overview.labels if overview else Labels(selection.table("kernels"))
    stats = stats.with_columns(
        label=pl.Series(map(labels.label, stats["kernel_name"]), dtype=pl.String)
    )
    notes += _outliers(selection.table("dispatches"), stats, "kernel_name", top)
    verdicts = overview.verdicts() if overview else {}
    verdict = pl.Series("verdict", map(verdicts.get, stats["kernel_name"]), pl.String)
    table = stats.select(pl.col("label").alias("kernel"), verdict, *_STATS)
    return ranking("Kernels", table, top, notes, names=labels.names)


def _is_of_host(selection: Selection) -> bool:
    """A framework's trace without GPU work has its own warning, and no use for rocprofv3."""
    return "no_gpu_work" in selection.diagnostics(audit=False).select("code").collect()["code"]


def _events(title: str, events: pl.LazyFrame, name: str, top: int) -> Section:
    if name == "direction":
        stats = statistics.transfer_stats(events, [name]).collect()
    else:
        stats = statistics.duration_stats(events, [name]).collect()
    shown = labelled(stats.head(top), name)["label"]
    stats = stats.with_columns(label=shown.extend_constant(None, stats.height - len(shown)))
    table = stats.select(pl.col("label").alias(name), *_STATS, pl.col("^(total_bytes|gb_per_s)$"))
    if name == "path":  # Ranges nest, so their times have no total.
        return ranking(
            title, table.drop("percent"), top, ["Times are of the host."] * bool(table.height)
        )
    return ranking(title, table, top, list(_outliers(events, stats, name, top)))


def _outliers(events: pl.LazyFrame, stats: pl.DataFrame, name: str, top: int) -> Iterator[str]:
    """Says where a few events make up most of the whole, or of a total that is shown."""
    could_be = (2 * statistics.FEW_EVENTS * pl.col("max_ns") > pl.col("total_ns")) & (
        pl.col("calls") >= statistics.FEW_EVENTS
    )
    whole = stats.select(pl.col("max_ns").max(), pl.col("total_ns", "calls").sum())
    groups = []
    if whole.select(could_be).item() and stats.height > 1:
        groups.append(pl.lit("Overall"))
    if labels := dict(
        stats.head(min(top, _MOST_REMARKED)).filter(could_be).select(name, "label").iter_rows()
    ):
        groups.append(pl.col(name).replace_strict(labels, default=None))
    for group in groups:
        found = statistics.outliers(events.with_columns(group=group).drop_nulls("group"))
        for row in found.collect().iter_rows(named=True):
            few = "call" if row["events"] == 1 else f"{row['events']} calls"
            share = f"{row['percent']:.0f}% of the time"
            yield f"{row['group']}: the longest {few} of {row['calls']:,} took {share}."


def _of_analyses(selection: Selection, top: int) -> Iterator[Section]:
    """Clocks of different captures have nothing in common, so these are for one alone."""
    parts = list(islice(selection.parts(), 2))
    for shown in declared("SUMMARY") if len(parts) == 1 else ():
        if (frame := shown.frame(parts[0])) is not None:
            labels, notes = Labels(selection.table("kernels")), shown.notes(parts[0])
            yield ranking(shown.title, labels.of(frame.collect()), top, notes, names=labels.names)


def _counters(selection: Selection, most: int) -> Section:
    names = selection.table("counters").select("counter").unique().collect().to_series().sort()
    more = len(names) - most
    listed = ", ".join(names[:most]) + f" and {more:,} more" * (more > 0)
    return Section("Counters", notes=[listed] * bool(listed), folds=True)


def _diagnostics(selection: Selection, top: int) -> Iterator[Section]:
    """The gravest first, and each message once, however many sources have it."""
    severity = pl.col("severity").cast(pl.Enum(["data_loss", "warning", "info"]))
    source, others = pl.col("source"), pl.col("source").n_unique() - 1
    more = pl.when(others > 0).then(pl.format("and {} more", others))
    found = (
        selection.diagnostics(audit=False)
        .group_by(severity, "code", "message", maintain_order=True)
        .agg(pl.col("count").sum(), source=cut(source.first()), more=more)
        .select(
            *("severity", "code", "count"),
            pl.concat_str(source, "more", separator=" ", ignore_nulls=True),
            "message",
        )
    )
    rows = found.sort("severity", maintain_order=True).collect()
    yield ranking("Diagnostics", rows.filter(pl.col("severity") != "info"), top)
    notes = rows.filter(severity="info").drop("severity")
    if top <= _MOST_REMARKED:  # On one screen, their kinds are enough.
        kinds = ", ".join(notes["code"].unique(maintain_order=True))
        said = [f"{kinds}. The diagnostics table has them."] * bool(kinds)
        yield Section("Notes that need no action", notes=said, folds=True)
    else:
        yield ranking("Notes that need no action", notes, top, folds=True)
