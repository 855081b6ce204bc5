"""`rocprof-pipeline summary`."""

from typing import Annotated

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import printable, progress, say_if_simulated, show


def run(
    sources: options.Sources,
    top: Annotated[int, typer.Option(min=1, help="The most rows in each table.")] = 10,
    where: options.Where = None,
    agent: options.AgentFile = None,
    group: options.GroupOption = None,
    strict: options.Strict = False,
    format: options.FormatOption = options.Format.table,
) -> None:
    """Show where the time went, the verdicts and the first findings.

    As CSV or JSON it gives the statistics of all kernels, and nothing else.
    """
    arguments = sources, None, agent, strict, where, format == options.Format.table, group
    if format == options.Format.table:
        from rocprof_pipeline.report.sections import as_text
        from rocprof_pipeline.report.summary import summary

        with progress("Reading"):
            sections = summary(options.open_selection(*arguments), top)
        print(printable(as_text(sections)))
        return
    with progress("Reading"):
        profile = options.open_profile(*arguments)
        kernels = profile.kernel_stats().collect()
    say_if_simulated(profile)
    show(kernels, format)
