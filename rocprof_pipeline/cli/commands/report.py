"""`rocprof-pipeline report`."""

from pathlib import Path
from typing import Annotated

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import claim, progress, say


def run(
    sources: options.Sources,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="An HTML report or, if it ends in .json, a trace.",
        ),
    ],
    source_folder: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the source of traced or sampled kernels is."),
    ] = None,
    where: options.Where = None,
    definitions: options.DefinitionFiles = None,
    agent: options.AgentFile = None,
    group: options.GroupOption = None,
    strict: options.Strict = False,
    force: options.Force = False,
) -> None:
    """Write an HTML report that needs no network, or a timeline for Perfetto.

    A report of two runs compares the second with the first.
    """
    from rocprof_pipeline.report.page import write_report, write_runs
    from rocprof_pipeline.report.perfetto import write_trace

    path = claim(output, force)
    with progress("Analysing"):
        opening = definitions, agent, strict, where, True, group
        selection = options.open_selection(sources, *opening)
        if path.suffix == ".json":
            write_trace(selection, path)
        elif len(sources) == len(selection.captures) == 2:
            # Opened together, they would come in the order of their names.
            parts = [list(options.open_selection(one, *opening).parts()) for one in sources]
            write_runs([*parts[0], *parts[1]], path, {}, source_folder)
        else:
            write_report(selection, path, None, source_folder)
    say(f"wrote {path}")
