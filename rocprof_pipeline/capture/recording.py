"""Capturing a command with its child processes, once for each pass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.capture import checks, operators
from rocprof_pipeline.capture.request import REQUEST_VARIABLE, Request
from rocprof_pipeline.capture.rocm import Rocm
from rocprof_pipeline.capture.sdk_counters import SdkCounters
from rocprof_pipeline.capture.spools import Destination, Spools
from rocprof_pipeline.metrics.definitions import Definitions

_REFUSALS = ("counters_refused", "service_refused")


@dataclass(frozen=True)
class Recording:
    """`capture` is None if no process of the command started a GPU runtime."""

    exit_code: int
    capture: Capture | None

    @property
    def was_refused(self) -> bool:
        """Whether the SDK withheld something that was asked for."""
        diagnostics = self.capture.read_diagnostics() if self.capture else ()
        return any(each.code in _REFUSALS for each in diagnostics)


def record(
    command: Sequence[str],
    plan: Callable[[SdkCounters], Sequence[Request]],
    definitions: Sequence[Definitions],
    destination: Destination | None,
    say: Callable[[str], object],
    pc_interval: float = checks.PC_INTERVAL,
) -> Recording:
    """`plan` is asked only once ROCm is known to be there. A pass that fails is the last."""
    rocm = Rocm.of_command(command)
    checks.require(rocm, counters=False)
    sdk = SdkCounters(rocm, definitions)
    passes = plan(sdk)
    if any(request.groups for request in passes):
        checks.require(rocm, counters=True)
    variables = checks.variables(rocm, device_sampling=any(each.interval for each in passes))
    if passes[0].extras.operators:
        variables |= operators.variables()
    if passes[0].extras.pc_sampling:
        variables |= checks.pc_sampling_variables(rocm, pc_interval)
    spools = Spools(destination)
    if destination is not None and not spools.is_in_lake:
        say(f"Until the command has ended, its capture is in {spools.folder}.")
    try:
        if wanted := _counters_of(passes):
            variables |= sdk.variables(wanted, spools.definitions)
        exit_code = _run_passes(command, passes, variables, spools, say)
    finally:
        if not spools.paths():
            spools.remove()
    return Recording(exit_code, spools.finish() if spools.paths() else None)


def _counters_of(passes: Sequence[Request]) -> dict[str, list[str]]:
    wanted: dict[str, list[str]] = {}
    for request in passes:
        for architecture, groups in request.groups.items():
            wanted.setdefault(architecture, []).extend(name for group in groups for name in group)
    return wanted


def _run_passes(
    command: Sequence[str],
    passes: Sequence[Request],
    variables: dict[str, str],
    spools: Spools,
    say: Callable[[str], object],
) -> int:
    from rocprof_pipeline.capture import child  # It needs POSIX, as ROCm does.

    texts = [request.text(spools.folder, spools.run, n) for n, request in enumerate(passes, 1)]
    exit_code = 0
    for number, (request, text) in enumerate(zip(passes, texts, strict=True), 1):
        if number > 1:
            if not spools.calls_for(request):
                continue
            say(f"Running the command again, for pass {number}.")
        exit_code, stopped = child.run(command, {**variables, REQUEST_VARIABLE: text}, spools.paths)
        if exit_code or stopped:
            break
    return exit_code
