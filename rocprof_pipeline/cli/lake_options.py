"""The arguments that the commands of the lake share, and the way that they end."""

from collections.abc import Collection
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from rocprof_pipeline.cli.options import Format
from rocprof_pipeline.cli.output import say, show
from rocprof_pipeline.tables.errors import ProfilerError

if TYPE_CHECKING:
    import polars as pl

LakeArgument = Annotated[str, typer.Argument(metavar="LAKE", help="A lake's folder or s3:// URL.")]
Destination = Annotated[
    str, typer.Option("--output", "-o", metavar="DEST", help="The folder or s3:// URL to write to.")
]
Tags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="KEY=VALUE", help="A tag for each capture. Can be repeated."),
]
Time = Annotated[
    str | None,
    typer.Option("--time", metavar="TIME", help="When it ran, in ISO 8601; UTC without a zone."),
]
Workers = Annotated[
    int | None,
    typer.Option("--workers", min=1, metavar="N", help="Local processes; one a core by default."),
]
Scheduler = Annotated[
    str | None,
    typer.Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster instead."),
]


def tags_in(tags: list[str] | None) -> dict[str, str]:
    for tag in tags or ():
        if "=" not in tag:
            raise ProfilerError(f"--tag {tag}: a tag is KEY=VALUE.")
    return dict(tag.split("=", 1) for tag in tags or ())


def time_in(text: str | None, option: str = "--time") -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text)
    except ValueError:
        raise ProfilerError(f"{option} {text}: write a time as 2026-03-01T02:30:00Z.") from None


def conclude(results: "pl.DataFrame", format: Format, bad: Collection[str] = ("failed",)) -> None:
    """Show the table and its counts. The command fails if any row's status is among `bad`."""
    show(results, format)
    counts = dict(results["status"].value_counts().sort("status").iter_rows())
    summary = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    if counts.keys() & bad:
        raise ProfilerError(f"{summary}. The table gives the reasons.")
    say(summary or "nothing to report")
