import re
from datetime import timedelta
from typing import Annotated

import typer

from rocprof_pipeline.cli import lake_options, options
from rocprof_pipeline.cli.output import progress
from rocprof_pipeline.tables.errors import ProfilerError

_HOURS = {"h": 1, "d": 24, "w": 7 * 24}


def run(
    lake: lake_options.LakeArgument,
    capture_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Only captures with these IDs.")
    ] = None,
    tag: Annotated[
        list[str] | None,
        typer.Option("--tag", metavar="KEY=VALUE", help="Only those with it. Can be repeated."),
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only those that ran longer ago: 90d, 12w.")
    ] = None,
    before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those that ran before this time.")
    ] = None,
    samples_only: Annotated[
        bool, typer.Option("--samples-only", help="Drop their raw samples, and keep the rest.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List them, and change nothing.")
    ] = False,
    format: options.FormatOption = options.Format.table,
) -> None:
    """Remove captures from a lake, or only their raw samples, by ID, tag or age."""
    from rocprof_pipeline.batch.removing import remove

    if older_than is not None and before is not None:
        raise ProfilerError("Give --older-than or --before, but not both.")
    if len(tags := lake_options.tags_in(tag)) < len(set(tag or ())):
        raise ProfilerError("A capture has one value for a tag. Remove by one value at a time.")
    with progress("Removing"):
        results = remove(
            lake,
            capture_ids or None,
            tags=tags,
            before=lake_options.time_in(before, "--before")
            if older_than is None
            else _age(older_than),
            samples_only=samples_only,
            dry_run=dry_run,
        )
    lake_options.conclude(results, format)


def _age(text: str) -> timedelta:
    if not (found := re.fullmatch(r"([0-9]{1,6})([hdw])", text)):
        raise ProfilerError(f"--older-than {text}: write an age as 36h, 90d or 12w.")
    return timedelta(hours=int(found[1]) * _HOURS[found[2]])
