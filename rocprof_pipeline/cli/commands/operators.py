"""`rocprof-pipeline operators`."""

from typing import Annotated

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import printable, progress, say_if_simulated, show

_SHOWN = ("calls", "kernel_ns", "percent", "tflops_per_s", "gb_per_s", "roofline_percent", "bound")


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

    from rocprof_pipeline.report.sections import as_text, ranking

    keys = list(dict.fromkeys([*(by or ["operator"]), *["input_dims", "input_types"] * shapes]))
    with progress("Reading operators"):
        profile = options.open_profile(sources, None, agent, strict, where, group=group)
        stats = profile.operator_stats(by=keys).collect()
    say_if_simulated(profile)
    if format != options.Format.table:
        show(stats, format)
        return
    figures = _SHOWN if stats["gpu_ns"].sum() else ("calls", "host_ns")
    if stats["gpu_ns"].sum():
        stats = stats.filter((pl.col("kernels") > 0) | pl.col("flops").is_not_null())
    names = pl.col(keys).cast(pl.String).fill_null("(none)")
    table = stats.select(names, *figures)
    # Arguments that are no tensors would fill the screen.
    table = table.with_columns(
        pl.col("^input_dims$").str.replace(r"(,\[\])+\]$", "]"),
        pl.col("^input_types$").str.extract(r'"(?:c10::)?([^"]+)"').fill_null("(none)"),
    )
    print(printable(as_text([ranking(f"By {', '.join(keys)}", table, top)])))
