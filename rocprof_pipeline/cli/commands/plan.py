import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import claim, printable, say, show

if TYPE_CHECKING:
    import polars as pl

    from rocprof_pipeline.planning.passes import Plan


def run(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="A goal (roofline, verdict, advice), or counters, metrics or formulas to collect.",
        ),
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
    """Give the fewest passes for a goal or for metrics, and the commands that collect them."""
    from rocprof_pipeline.planning.goals import GOALS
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
    if split := [name for name in plan.split if name in (*given, *requested)]:
        say(f"note: no single pass has all the inputs of {', '.join(split)}")
    if any(job.is_filtered for job in jobs):
        say(f"note: the filters of {request} are not part of a plan")
    if format == options.Format.table and GOALS.keys() & set(given):
        print(printable("\n".join(_steps(plan, [*given, *requested], output))))
    else:
        show(_by_block(plan), format)


def _steps(plan: "Plan", names: list[str], saved: Path | None) -> Iterator[str]:
    """A script for the shell."""
    file, count = shlex.quote(str(saved or "request.txt")), len(plan.passes)
    yield f"# {count} pass{'es' * (count > 1)}. With rocprofv3:"
    if not saved:
        yield f"cat > {file} <<'END'\n{plan.request()}END"
    yield f"rocprofv3 -i {file} --kernel-trace --output-format rocpd -d out -- ./your_program"
    if "advice" in names:
        yield "# Counters make kernels run one at a time, so the timeline takes a pass of its own:"
        yield (
            "rocprofv3 --kernel-trace --hip-runtime-trace --memory-copy-trace "
            "--output-format rocpd -d out/pmc_0 -- ./your_program"
        )
    wanted = " ".join(f"--pmc {shlex.quote(name)}" for name in names)
    yield f"# Or, without rocprofv3:\n# rocprof-pipeline record {wanted} -o out -- ./your_program"


def _by_block(plan: "Plan") -> "pl.DataFrame":
    import polars as pl

    from rocprof_pipeline.counters.blocks import block_of

    rows = [
        {"pass_id": pass_id, "block": block_of(counter), "counters": counter}
        for pass_id, config in enumerate(plan.passes, 1)
        for counter in config.counters
    ]
    return pl.DataFrame(rows).group_by("pass_id", "block").all().sort("pass_id", "block")
