"""Getting the tool library into this process's SDK, which takes tools only as it starts."""

import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from rocprof_pipeline.capture import checks, driver, library, linking, operators
from rocprof_pipeline.capture.rocm import HIP, HSA, SDK, Rocm, named
from rocprof_pipeline.capture.sdk_counters import SdkCounters
from rocprof_pipeline.metrics.definitions import Definitions
from rocprof_pipeline.profile.opening import UserDefinitions, options_of
from rocprof_pipeline.readers.formats.spool.process import version_text
from rocprof_pipeline.readers.scratch import scratch_folder
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

_HSA_VERSION_MAJOR, _HSA_NOT_INITIALIZED = 0, 0x100B
_SERVICES = "ROCPROF_PIPELINE_ARM"
_COUNTING = {"counters", "device_sampling"}

# All that this process was armed with, since each arming writes the SDK's file anew.
_definitions: list[Definitions] = []


def arm(
    *,
    counters: bool = False,
    device_sampling: bool = False,
    definitions: UserDefinitions = None,
    code_objects: bool = False,
    pc_sampling: bool = False,
    pc_interval: float = checks.PC_INTERVAL,
) -> None:
    """Prepare this process for `capture`. Call it before importing torch or anything else that
    loads the GPU runtime; afterwards it is an error.

    That alone allows tracing, and leaves the GPU as it is. `counters` also allows counters for each
    dispatch: each GPU then runs one kernel at a time, between blocks too. `device_sampling` allows
    `capture(device_metrics=...)`. With either, the SDK may turn off the MI300's Peak TOPS Limiter.
    Hardware counters of your own must be in `definitions` now.

    `code_objects` and `pc_sampling` allow what `capture` has under those names, and keep a copy of
    all GPU code in memory. PCs are sampled about every `pc_interval` seconds, and never in a
    process that is armed for counters or device sampling.

    >>> import rocprof_pipeline as rp
    >>> try:
    ...     rp.arm()
    ... except rp.ProfilerError as error:
    ...     print(str(error).partition(":")[0])
    ROCm was not found
    """
    arm_for(
        options_of(definitions).definitions,
        pc_interval,
        counters=counters,
        device_sampling=device_sampling,
        code_objects=code_objects,
        pc_sampling=pc_sampling,
    )


def arm_for(definitions: Sequence[Definitions], pc_interval: float | None, **wanted: bool) -> None:
    """`wanted` has the names of `arm`'s arguments. What was armed before stays so."""
    wanted["code_objects"] |= wanted["pc_sampling"]
    services = {name for name in wanted if wanted[name]}
    earlier = set(os.environ.get(_SERVICES, "").split())
    if "pc_sampling" in services | earlier and (services | earlier) & _COUNTING:
        raise checks.counters_beside_pc_sampling()
    if is_configured():
        _require_of_tool(services, earlier)
        return
    rocm = Rocm.of_this_process()
    checks.require(rocm, counters=bool(services & _COUNTING))
    armed = str(library.tool_path()) in os.environ.get("ROCP_TOOL_LIBRARIES", "").split(":")
    # HIP reports to the SDK as soon as code for it is loaded, and HSA only once it is initialised.
    if runtime_has_started() or (not armed and named(linking.loaded(), HIP)):
        raise too_late(services)
    variables = checks.variables(rocm, device_sampling="device_sampling" in services)
    if "pc_sampling" in services and (pc_interval is not None or "pc_sampling" not in earlier):
        interval = checks.PC_INTERVAL if pc_interval is None else pc_interval
        variables |= checks.pc_sampling_variables(rocm, interval)
    _definitions.extend(each for each in definitions if each not in _definitions)
    if (services | earlier) & _COUNTING:
        sdk = SdkCounters(rocm, _definitions)
        wanted_later = sdk.everything({str(gpu.agent.architecture) for gpu in driver.gpus()})
        variables |= sdk.variables(wanted_later, scratch_folder() / "definitions")
    operators.hear_ranges()
    os.environ.update(variables, **{_SERVICES: " ".join(sorted(services | earlier))})


def _require_of_tool(services: set[str], armed: set[str]) -> None:
    """The tool has seen the SDK that is really in use, so there is no more need to guess."""
    if services - armed:
        raise too_late(services)
    if not services & _COUNTING:
        return
    if obstacle := library.tool().rocprof_pipeline_obstacle():
        message = f"No counters can be collected in this process: {os.fsdecode(obstacle)}."
        raise ProfilerError(message, Status.NOT_AVAILABLE)
    checks.warn_of_power_state()


def is_configured() -> bool:
    return _configured_version() != 0


def _configured_version() -> int:
    try:
        return int(library.tool().rocprof_pipeline_sdk_version())
    except ProfilerError:
        return 0


def runtime_has_started() -> bool:
    """Having been loaded is not enough: until HSA is initialised, the SDK can take the tool."""
    libraries, answer = linking.loaded(), ctypes.c_int64()
    for runtime in named(libraries, HSA):
        ask = _function(runtime, "hsa_system_get_info")
        if not ask or ask(_HSA_VERSION_MAJOR, ctypes.byref(answer)) != _HSA_NOT_INITIALIZED:
            return True
    for sdk in named(libraries, SDK):
        ask = _function(sdk, "rocprofiler_is_initialized")
        if not ask or ask(ctypes.byref(answer)) or answer.value:
            return True
    return False


def _function(loaded: Path, name: str) -> Callable[..., int] | None:
    with suppress(OSError, AttributeError):
        return ctypes.CDLL(str(loaded), os.RTLD_NOLOAD)[name]
    return None


def too_late(services: Iterable[str] = ()) -> ProfilerError:
    call = f"rp.arm({', '.join(f'{name}=True' for name in sorted(services))})"
    return ProfilerError(
        f"The GPU runtime was loaded before this process was armed for this, and it is too late "
        f"now. Start the process or the notebook kernel anew, and call {call} before importing "
        "torch.",
        Status.CONFIGURATION_LOCKED,
    )


def spare_children() -> None:
    """Once the SDK has the tool, child processes need not load it."""
    if is_configured() and "ROCP_TOOL_LIBRARIES" in os.environ:
        # Without the list, a runtime that starts later would not report to the SDK.
        os.environ["ROCPROFILER_REGISTER_FORCE_LOAD"] = "1"
        others = checks.other_tools()
        del os.environ["ROCP_TOOL_LIBRARIES"]
        if others:
            os.environ["ROCP_TOOL_LIBRARIES"] = "".join(f"{path}:" for path in others)


def sdk_version() -> str | None:
    """The version of the rocprofiler-sdk that this process would capture with, or None.

    >>> import rocprof_pipeline as rp
    >>> rp.sdk_version() is None  # On a machine without ROCm.
    True
    """
    if configured := _configured_version():
        return version_text(configured)
    version = Rocm.of_this_process().probe.version
    return ".".join(map(str, version)) if version else None


def stamp() -> tuple[int, int]:
    """The time in nanoseconds and the thread ID, as a capture on this host would state them.

    >>> import rocprof_pipeline as rp
    >>> (before, thread), (after, same) = rp.stamp(), rp.stamp()
    >>> before <= after and thread == same
    True
    """
    clock = getattr(time, "CLOCK_BOOTTIME", None)
    now = time.monotonic_ns() if clock is None else time.clock_gettime_ns(clock)
    return now, threading.get_native_id()
