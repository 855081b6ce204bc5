"""`rocprof-pipeline metrics`."""

from typing import Annotated, Literal

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import printable, progress, say_if_simulated, show
from rocprof_pipeline.tables.errors import ProfilerError


def run(
    sources: options.Sources,
    metric: options.Metrics = None,
    by: options.By = None,
    where: options.Where = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show each metric's definition, inputs and problems.")
    ] = False,
    definitions: options.DefinitionFiles = None,
    agent: options.AgentFile = None,
    group: options.GroupOption = None,
    strict: options.Strict = False,
    divide_by_zero: Annotated[
        Literal["null", "zero"], typer.Option(help="What x/0 gives. AMD's tools give zero.")
    ] = "null",
    format: options.FormatOption = options.Format.table,
) -> None:
    """Compute metrics for each launch, or for groups of launches.

    The rows of launches have a capture_id only if there are several captures.
    """
    formulas = options.formulas_in(metric)
    if not formulas:
        raise ProfilerError("Give metrics as -m NAME or -m NAME=FORMULA.")
    with progress("Computing metrics"):
        profile = options.open_profile(
            sources, definitions, agent, strict, where, explain, group, divide_by_zero
        )
        if explain:
            text = "\n\n".join(profile.explain(formula) for formula in formulas.values())
        else:
            frame = profile.metrics(by=by, **formulas)
            if not by and profile.captures.select("name").collect().height == 1:
                frame = frame.drop("capture_id")  # It would cost a second reading of the files.
            result = frame.collect()
    say_if_simulated(profile)
    if explain:
        print(printable(text))
    else:
        show(result, format)
