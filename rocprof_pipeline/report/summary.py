"""The overview that the command, a notebook and the report all show. It loads no kernel."""

import importlib
import pkgutil
from collections.abc import Iterable, Iterator
from itertools import islice

import polars as pl

from rocprof_pipeline import analysis
from rocprof_pipeline.analysis import statistics
from rocprof_pipeline.analysis.answers import has_times
from rocprof_pipeline.analysis.wording import time_text
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.report.labels import cut, labelled
from rocprof_pipeline.report.sections import Section, ranking
from rocprof_pipeline.tables.declarations import TABLES

MOST_COUNTER_NAMES = 40
MOST_CAPTURES_IN_DETAIL = 8
SIMULATED = "SIMULATED data: it says nothing about real hardware."
PARTIAL = "PARTIAL: records were lost, so totals are lower bounds."

_STATS = ("calls", "total_ns", "percent", "mean_ns", "median_ns", "max_ns")


def summary(selection: Selection, top: int) -> dict[str, Section]:
    """The sections that have something to show, by title, with at most `top` rows in a ranking."""
    # Read in full first, so that `partial` is settled.
    diagnostics = _diagnostics(selection, top)
    sections = [
        _captures(selection, top),
        _kernels(selection, top),
        *of_analyses(selection, top),
        _events("API calls", selection.table("api_calls"), "function", top),
        _events("Copies", selection.table("memory_copies"), "direction", top),
        _events("Ranges", selection.table("ranges").filter(kind="range"), "path", top),
        _counters(selection),
        diagnostics,
    ]
    return {each.title: each for each in sections if each.table.height or each.notes}


def at_a_glance(selection: Selection) -> Iterable[Section]:
    """A notebook shows a profile unasked, which must not set off a scan of a whole lake."""
    if len(list(selection.scopes())) > MOST_CAPTURES_IN_DETAIL:
        return [_captures(selection, top=5)]
    return summary(selection, top=5).values()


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


def _kernels(selection: Selection, top: int) -> Section:
    stats = statistics.kernel_times(selection, ["kernel_name"]).collect()
    notes = [f"Dispatches: {stats['calls'].sum():,}. Kernels: {stats.height:,}."]
    if stats["total_ns"].count():
        notes[0] += f" Kernel time: {time_text(int(stats['total_ns'].sum()))}."
    elif not has_times(selection.unfiltered(), "dispatches"):
        notes.append(TABLES["dispatches"].how_to_record)
    stats = labelled(stats, "kernel_name", selection.table("kernels"))
    notes += _outliers(selection.table("dispatches"), stats, "kernel_name", top)
    return ranking("Kernels", stats.select(pl.col("label").alias("kernel"), *_STATS), top, notes)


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
    if labels := dict(stats.head(top).filter(could_be).select(name, "label").iter_rows()):
        groups.append(pl.col(name).replace_strict(labels, default=None))
    for group in groups:
        found = statistics.outliers(events.with_columns(group=group).drop_nulls("group"))
        for row in found.collect().iter_rows(named=True):
            few = "call" if row["events"] == 1 else f"{row['events']} calls"
            share = f"{row['percent']:.0f}% of the time"
            yield f"{row['group']}: the longest {few} of {row['calls']:,} took {share}."


def of_analyses(selection: Selection, top: int) -> Iterator[Section]:
    """Clocks of different captures have nothing in common, so these are for one alone."""
    parts = list(islice(selection.parts(), 2))
    for found in pkgutil.iter_modules(analysis.__path__) if len(parts) == 1 else ():
        module = importlib.import_module(f"{analysis.__name__}.{found.name}")
        for shown in getattr(module, "SUMMARY", ()):
            if (frame := shown.frame(parts[0])) is not None:
                yield ranking(shown.title, frame.collect(), top, shown.notes(parts[0]))


def _counters(selection: Selection) -> Section:
    names = selection.table("counters").select("counter").unique().collect().to_series().sort()
    more = len(names) - MOST_COUNTER_NAMES
    listed = ", ".join(names[:MOST_COUNTER_NAMES]) + f" and {more:,} more" * (more > 0)
    return Section("Counters", notes=[listed] * bool(listed))


def _diagnostics(selection: Selection, top: int) -> Section:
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
    return ranking("Diagnostics", found.sort("severity", maintain_order=True).collect(), top)
