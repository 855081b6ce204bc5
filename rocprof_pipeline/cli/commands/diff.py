"""`rocprof-pipeline diff`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import printable, progress, say, say_if_simulated, show

if TYPE_CHECKING:
    from rocprof_pipeline.report.comparison import Comparison

SLOWER = 3


def run(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help="The earlier capture.")],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The later capture.")],
    metrics: options.Metrics = None,
    by: options.By = None,
    threshold: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="PERCENT",
            help=f"Exit with {SLOWER} if anything slowed by more than this, and beyond its noise.",
        ),
    ] = None,
    where: options.Where = None,
    format: Annotated[
        Literal["table", "markdown", "html", "csv", "json"],
        typer.Option("--format", help="How to print the result."),
    ] = "table",
    top: Annotated[int, typer.Option(min=1, help="The most rows in each table.")] = 20,
    definitions: options.DefinitionFiles = None,
    agent: options.AgentFile = None,
    group: options.GroupOption = None,
    strict: options.Strict = False,
) -> None:
    """Say what changed between two runs, and why.

    -m takes metrics and the columns of bottlenecks. As CSV or JSON it gives every row.
    """
    from rocprof_pipeline.analysis.diff import diff, regressions
    from rocprof_pipeline.profile.profile import Profile
    from rocprof_pipeline.report.comparison import Comparison

    formulas, keys = options.formulas_in(metrics), by or ["kernel_name"]
    with progress("Comparing"):
        old, new = (
            options.open_selection(source, definitions, agent, strict, where, True, group)
            for source in (before, after)
        )
        if format in ("csv", "json"):
            changes, text = diff(old, new, (), formulas, keys).collect(), None
        else:
            comparison = Comparison(old, new, formulas, list(dict.fromkeys(keys)))
            changes, text = comparison.changes, _written(comparison, format, top)
    if text is None:
        for selection in (old, new):
            say_if_simulated(Profile(selection))
        show(changes, options.Format(format))
    else:
        print(printable(text))
    if threshold is not None and (slower := regressions(changes, threshold).height):
        say(f"{slower:,} slowed by more than {threshold:g}%")
        raise typer.Exit(SLOWER)


def _written(comparison: "Comparison", format: str, top: int) -> str:
    from rocprof_pipeline.report.page import comparison_page
    from rocprof_pipeline.report.sections import as_text

    if format == "html":
        return comparison_page(comparison)
    sections = comparison.sections(top)
    return as_text(sections) if format == "table" else "\n\n".join(s.markdown() for s in sections)
