"""`rocprof-pipeline hotspots`."""

from typing import Annotated, Literal

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import progress, say, say_if_simulated, show

_LINES_SHOWN = 20


def run(
    sources: options.Sources,
    by: Annotated[
        Literal["instruction", "line", "user_line", "class", "loop", "stall_reason"],
        typer.Option("--by", help="What a row is."),
    ] = "instruction",
    blame: Annotated[
        bool, typer.Option("--blame", help="Lay a wait's cycles on the loads that it waited for.")
    ] = False,
    top: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help=f"Rows to show. A table has {_LINES_SHOWN}, else all."
        ),
    ] = None,
    where: options.Where = None,
    format: options.FormatOption = options.Format.table,
    group: options.GroupOption = None,
    strict: options.Strict = False,
) -> None:
    """Show where traced or sampled kernels spend their time."""
    import polars as pl

    from rocprof_pipeline.analysis.inside.instructions import short_places

    with progress("Reading"):
        profile = options.open_profile(sources, None, None, strict, where, True, group)
        rows = profile.hotspots(by, blame=blame)
        if profile.captures.select("name").collect().height == 1:
            rows = rows.drop("capture_id")  # It would cost a second reading of the files.
        found = rows.collect()
    say_if_simulated(profile)
    if format != options.Format.table:
        return show(found.head(top or found.height), format)
    found = found.filter(pl.col("cost") > 0)
    shown = found.head(top or _LINES_SHOWN).with_columns(pl.col("percent").round(1))
    if "source" in shown:
        shown = shown.with_columns(short_places(shown["source"]))
    if shown.height:
        show(shown[[its.name for its in shown if its.count()]])
    if found.height > shown.height:
        say(f"{found.height - shown.height:,} more rows; --top shows them")
    return None
