"""`rocprof-pipeline operators`."""

from typing import Annotated

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import printable, progress, say_if_simulated, show


def run(
    sources: options.Sources,
    by: options.By = None,
    shapes: Annotated[
        bool, typer.Option("--shapes", help="A row for each shape and type of the inputs.")
    ] = False,
    top: Annotated[int, typer.Option(min=1, help="The rows of a table on the screen.")] = 25,
    where: options.Where = None,
    agent: options.AgentFile = None,
    group: options.GroupOption = None,
    strict: options.Strict = False,
    format: options.FormatOption = options.Format.table,
) -> None:
    """Kernel time, FLOP rate and share of the roofline of each PyTorch operator.

    --by takes such as module or step in place of the operator. Other formats than a table have all
    rows and columns.
    """
    import polars as pl

    from rocprof_pipeline.analysis.labels import NONE
    from rocprof_pipeline.analysis.operators.showing import shown
    from rocprof_pipeline.profile.profile import Profile
    from rocprof_pipeline.report.sections import as_text, ranking

    keys = list(dict.fromkeys([*(by or ["operator"]), *["input_dims", "input_types"] * shapes]))
    with progress("Reading operators"):
        selection = options.open_selection(sources, None, agent, strict, where, group=group)
        profile = Profile(selection)
        stats, is_table = profile.operator_stats(by=keys), format == options.Format.table
        table = shown(selection, keys) if is_table else stats.collect()
    say_if_simulated(profile)
    if not is_table:
        show(table, format)
        return
    # Arguments that are no tensors would fill the screen.
    table = table.drop("kernels", strict=False).with_columns(
        pl.col("^input_dims$").str.replace(r"(,\[\])+\]$", "]"),
        pl.col("^input_types$").str.extract(r'"(?:c10::)?([^"]+)"').fill_null(NONE),
    )
    print(printable(as_text([ranking(f"By {', '.join(keys)}", table, top)])))
