from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.commands.diff import SLOWER
from rocprof_pipeline.cli.output import claim, progress, say, show
from rocprof_pipeline.tables.errors import ProfilerError, SourceError

if TYPE_CHECKING:
    import polars as pl

    from rocprof_pipeline.analysis.history import History

_MOST_ROWS = 20


def run(
    sources: Annotated[
        list[str], typer.Argument(metavar="LAKE...", help="Lakes, and any captures not in them.")
    ],
    metrics: options.Metrics = None,
    by: options.By = None,
    where: options.Where = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="PERCENT",
            help=f"Exit with {SLOWER} if the newest run is slower than the recent ones by more "
            "than this, and beyond their noise.",
        ),
    ] = None,
    every_run: Annotated[
        bool, typer.Option("--all", help="Show every run, as CSV and JSON always do.")
    ] = False,
    chart: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw it too, as .html, .svg or .png.")
    ] = None,
    force: options.Force = False,
    format: options.FormatOption = options.Format.table,
    definitions: options.DefinitionFiles = None,
    strict: options.Strict = False,
) -> None:
    """Show each kernel over time, and the runs at which it became slower or faster."""
    import polars as pl

    from rocprof_pipeline.analysis.history import History, latest
    from rocprof_pipeline.analysis.history_rows import ON_TRIAL, RUN

    if chart and claim(chart, force).suffix not in (".html", ".svg", ".png"):
        raise typer.BadParameter("its name ends in .html, .svg or .png", param_hint="--chart")
    with progress("Reading"):
        selection = options.open_selection(sources, definitions, None, strict, where)
        asked = History.of(selection, (), options.formulas_in(metrics), by or "kernel_name")
        asked = asked if threshold is None else replace(asked, judging=_named_runs(sources))
        runs, rows = asked.with_runs([*asked.schema, "simulated", ON_TRIAL])
    if rows["simulated"].any():
        say("note: this has simulated data, which says nothing about real hardware")
    if by_files := rows.filter(~pl.col(ON_TRIAL), run_time_source="file")[RUN].n_unique():
        say(f"note: {by_files:,} runs are placed by their files' times; convert --time sets one")
    is_whole = every_run or format != options.Format.table
    if is_whole:
        show(rows[list(asked.schema)], format)
    else:
        _conclusions(asked, rows, latest(rows))
    if chart:
        from rocprof_pipeline.report.history_chart import history_chart

        history_chart(asked, rows).save(chart, inline=chart.suffix == ".html")
    if threshold is not None:
        each = [
            latest(rows.filter(~pl.col(ON_TRIAL) | is_own)).filter(is_own)
            for is_own in (pl.col(RUN) == run for run in _newest(asked, runs, rows)[RUN])
        ]
        _judge(asked, pl.concat(each).drop_nulls("change_percent"), threshold)


def _named_runs(sources: list[str]) -> set[str]:
    """The IDs of the captures that are named beside a lake. A source without any is an error.

    A later lake of one capture, as `record` writes, is such a run.
    """
    from rocprof_pipeline.discovery.find import find
    from rocprof_pipeline.store.stored import open_lake

    found = [find(source) for source in sources] if len(sources) > 1 else []
    lakes = (open_lake(lake, lambda *_: None) for its in found[1:] for lake in its.lakes)
    named = {capture.read_id() for its in found if not its.lakes for capture in its.captures}
    return named | {captures[0].read_id() for captures in lakes if len(captures) == 1}


def _newest(asked: "History", runs: "pl.DataFrame", rows: "pl.DataFrame") -> "pl.DataFrame":
    """The runs to judge. If one cannot be, an older one must not pass in its place."""
    from rocprof_pipeline.analysis.history_rows import ON_TRIAL, RUN
    from rocprof_pipeline.readers.locations import MANIFESTS

    newest = runs.filter(ON_TRIAL) if runs[ON_TRIAL].any() else runs.tail(1)
    for lost in () if runs[ON_TRIAL].any() else asked.selection.options.journal.kept(None):
        if lost.severity == "data_loss" and f"/{MANIFESTS}/" in lost.source:
            cause = "this capture cannot be read, and may be the newest. Remove it, or name the run"
            raise SourceError(lost.source, f"{cause} to judge after the lake.")
    if newest.is_empty():
        raise ProfilerError("There is no run to judge. Check the sources and --where.")
    for capture_id in newest.join(rows.drop_nulls("mean_ns"), RUN, "anti")["capture_id"]:
        raise ProfilerError(f"The run to judge, {capture_id}, has no kernel times that are chosen.")
    return newest


def _conclusions(asked: "History", rows: "pl.DataFrame", judged: "pl.DataFrame") -> None:
    import polars as pl

    when = pl.col("run_time").dt.strftime("%Y-%m-%d %H:%M")
    keys = [*asked.keys, *["architectures"] * (judged["architectures"].n_unique() > 1)]
    keys = [key for key in dict.fromkeys(keys) if key != "run_time"]
    rounded = pl.col("change_percent").round(1)
    changes = rows.drop_nulls("change").reverse()
    runs = rows["capture_id"].n_unique()
    print(f"Lasting changes in {runs:,} runs: {changes.height or 'none'}")
    if changes.height:
        shown = "tags_before", "tags_after"
        show(changes.head(_MOST_ROWS).select(when, *keys, "change", rounded, *shown))
    explained = changes.head(_MOST_ROWS).filter(pl.col("causes").list.len() > 0)
    if explained.height:
        print("\nTheir causes")
        show(explained.select(when, *keys, "causes").explode("causes"))
    if judged.height:
        print("\nThe latest run of each, against the runs before it")
        judged = judged.sort(pl.col("mean_ns") * pl.col("calls"), descending=True)
        noise = pl.col("noise_percent").round(1)
        times = pl.col("runs", "mean_ns", "recent_ns")
        show(judged.head(_MOST_ROWS).select(when, *keys, times, rounded, noise, *asked.formulas))
    if max(changes.height, judged.height) > _MOST_ROWS:
        say(f"note: these are the first {_MOST_ROWS} rows of each table; --all shows everything")


def _judge(asked: "History", newest: "pl.DataFrame", threshold: float) -> None:
    import polars as pl

    from rocprof_pipeline.analysis.labels import cut
    from rocprof_pipeline.analysis.steps import LASTING

    if newest.is_empty():
        alike = "".join(f" and {key}" for key in asked.keys)
        cause = f"that takes {LASTING} earlier runs of the same architecture{alike}"
        say(f"note: the newest run is not judged, since {cause}")
    percent = pl.col("change_percent")
    slower = newest.filter(percent > pl.max_horizontal("noise_percent", threshold))
    keys = (pl.col(key).cast(pl.String) for key in asked.keys if key != "tags")
    name = cut(pl.concat_str(pl.lit("-"), *keys, separator=" ", ignore_nulls=True), 100)
    if slower.height:
        runs = ", ".join(slower["capture_id"].unique(maintain_order=True))
        say(f"{slower.height:,} slowed by more than {threshold:g}% in {runs}:")
        for text, change in slower.sort(-percent).select(name, percent).head(_MOST_ROWS).rows():
            say(f"{text}: {change:+.1f}%")
        raise typer.Exit(SLOWER)
