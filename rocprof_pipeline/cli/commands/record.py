from pathlib import Path
from typing import Annotated

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import say

SETTINGS = {"allow_interspersed_args": False}


def _listed(metavar: str, help: str) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=f"{help} Can be repeated.")


def run(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="After --, what to run.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="DEST", help="The lake.")],
    pmc: Annotated[
        list[str] | None, _listed("A,B", "Metrics to collect for each kernel, or a goal of `plan`.")
    ] = None,
    request: Annotated[
        Path | None, typer.Option("--input", "-i", help="A rocprofv3 request file.")
    ] = None,
    rotate: Annotated[
        bool, typer.Option("--rotate", help="Spread the passes over the dispatches of one run.")
    ] = False,
    device_metrics: Annotated[
        list[str] | None, _listed("A,B", "Metrics to sample GPU-wide.")
    ] = None,
    interval: Annotated[float, typer.Option(help="Seconds for each GPU-wide sample.")] = 0.01,
    calls: Annotated[
        list[str] | None, _listed("NAME", "Calls to trace: hsa, hip, a domain or a glob.")
    ] = None,
    operators: Annotated[
        bool, typer.Option("--operators", help="Also trace PyTorch's operators, with their shapes.")
    ] = False,
    code_objects: Annotated[
        bool, typer.Option("--code-objects", help="Read true registers and spills from GPU code.")
    ] = False,
    pc_sampling: Annotated[
        bool, typer.Option("--pc-sampling", help="Sample where waves are, in place of counters.")
    ] = False,
    pc_interval: Annotated[float, typer.Option(help="Seconds between PC samples.")] = 0.0005,
    kernels: Annotated[str, typer.Option(metavar="REGEX", help="Keep only these kernels.")] = "",
    exclude_kernels: Annotated[
        str, typer.Option(metavar="REGEX", help="Leave out these kernels.")
    ] = "",
    dispatches: Annotated[
        str, typer.Option(metavar="3,10-20", help="Keep only these dispatches, counted from 1.")
    ] = "",
    gpus: Annotated[str, typer.Option(metavar="0,1", help="Keep only these GPUs.")] = "",
    definitions: options.DefinitionFiles = None,
) -> None:
    """Profile a command and its child processes on this machine's GPUs, into a lake.

    The command runs once for each pass of counters, and its exit code is passed on. If that is 0
    and the SDK refused a counter, the others are kept and the exit code is 1.
    """
    from rocprof_pipeline.capture.arguments import jobs_of, split_names
    from rocprof_pipeline.capture.operators import NONE_SEEN, has_ranges
    from rocprof_pipeline.capture.recording import record
    from rocprof_pipeline.capture.request import Extras, requests
    from rocprof_pipeline.metrics.definitions import load
    from rocprof_pipeline.query.journal import Journal

    recording = record(
        command,
        lambda sdk: requests(
            jobs_of(split_names(pmc), request, kernels, exclude_kernels, dispatches, gpus),
            sdk,
            Extras(split_names(calls), operators, code_objects, pc_sampling),
            device=split_names(device_metrics),
            interval=interval,
            rotate=rotate,
        ),
        [load(path) for path in definitions or ()],
        output,
        say,
        pc_interval,
    )
    if recording.capture is None:
        say("warning: nothing was captured, since the command never started a GPU runtime.")
    else:
        Journal(strict=False).announce(recording.capture.diagnostics())
        if operators and not has_ranges(recording.capture):
            say(f"warning: {NONE_SEEN}")
        say(f"Capture {recording.capture.read_id()} is in {output}.")
    raise typer.Exit(recording.exit_code or int(recording.was_refused))
