from pathlib import Path
from typing import Annotated, Literal

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import printable, progress, say_if_simulated, show


def run(
    sources: options.Sources,
    folder: Annotated[
        Path | None,
        typer.Option("--folder", help="The panel files. By default, those of the installed ROCm."),
    ] = None,
    normalization: Annotated[
        Literal["per_kernel", "per_wave", "per_cycle", "per_second"],
        typer.Option("--normalization", help="What amounts are divided by."),
    ] = "per_kernel",
    panel: Annotated[
        list[str] | None,
        typer.Option("--panel", metavar="ID", help="Only 17, 17.2 or 17.2.1. Can be repeated."),
    ] = None,
    by: options.By = None,
    where: options.Where = None,
    agent: options.AgentFile = None,
    strict: options.Strict = False,
    format: options.FormatOption = options.Format.table,
) -> None:
    """Evaluate rocprofiler-compute's panel files.

    Without --panel it prints the first panel in full and lists the others.
    """
    import polars as pl

    from rocprof_pipeline.report.panel_tables import panel_sections
    from rocprof_pipeline.report.sections import as_text

    with progress("Evaluating panels"):
        profile = options.open_profile(sources, None, agent, strict, where, keep=True)
        cells = profile.panels(folder, normalization=normalization, by=by)
        if panel:
            chosen = ((pl.col("metric_id") + ".").str.starts_with(f"{part}.") for part in panel)
            cells = cells.filter(pl.any_horizontal(chosen))
        if profile.captures.select("name").collect().height == 1:
            cells = cells.drop("capture_id")  # It would cost a second reading of the files.
        result = cells.collect()
    say_if_simulated(profile)
    if format == options.Format.table:
        print(printable(as_text(panel_sections(result, whole=bool(panel)))))
    else:
        show(result, format)
