from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import claim, say, show

if TYPE_CHECKING:
    import polars as pl

    from rocprof_pipeline.planning.passes import Plan


def run(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Counters, metrics or formulas to collect."),
    ] = None,
    request: Annotated[
        Path | None,
        typer.Option("--input", "-i", help="Also plan for the names in this rocprofv3 request."),
    ] = None,
    gpu: options.GpuName = "mi300x",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Save it as a request: a .txt, .yaml or .json file."),
    ] = None,
    definitions: options.DefinitionFiles = None,
    force: options.Force = False,
    format: options.FormatOption = options.Format.table,
) -> None:
    """Pack counters and metrics into the fewest passes, with no GPU."""
    from rocprof_pipeline.planning.requests import read_request
    from rocprof_pipeline.profile.gpu_catalog import catalog
    from rocprof_pipeline.readers.scratch import written

    jobs = read_request(request) if request else []
    requested = [name for job in jobs for group in job.groups for name in group]
    given = [part for name in names or () for part in ([name] if "(" in name else name.split(","))]
    plan = catalog(gpu, definitions=definitions).plan(*given, *requested)
    if output:
        text = plan.request(format=output.suffix.lstrip("."))
        with written(claim(output, force)) as file:
            file.write(text.encode())
    say(f"note: this is for {gpu}; --gpu chooses the GPU")
    if plan.split:
        say(f"note: no single pass has all the inputs of {', '.join(plan.split)}")
    if any(job.is_filtered for job in jobs):
        say(f"note: the filters of {request} are not part of a plan")
    show(_by_block(plan), format)


def _by_block(plan: "Plan") -> "pl.DataFrame":
    import polars as pl

    from rocprof_pipeline.counters.blocks import block_of

    rows = [
        {"pass_id": pass_id, "block": block_of(counter), "counters": counter}
        for pass_id, config in enumerate(plan.passes, 1)
        for counter in config.counters
    ]
    return pl.DataFrame(rows).group_by("pass_id", "block").all().sort("pass_id", "block")
