"""What capture needs of a machine. `doctor` shows all checks; capture insists on some."""

import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rocprof_pipeline.capture import driver, library
from rocprof_pipeline.capture.rocm import AQLPROFILE, DEFINITIONS_VARIABLE, SDK, SDK_VARIABLE, Rocm
from rocprof_pipeline.counters.gpus import ZERO_IN_DEFAULT_POWER_STATE, has_fault
from rocprof_pipeline.tables.errors import ProfilerError, ProfilerWarning
from rocprof_pipeline.tables.status import Status

PC_INTERVAL = 0.0005
_PC_INTERVALS = (1e-7, 1.0)
_STABLE_LEVELS = ("profile_standard", "profile_peak")


@dataclass(frozen=True)
class Check:
    """`finding` also says how to mend what is not ok."""

    check: str
    result: Literal["ok", "warning", "failed"]
    finding: str
    status: Status = Status.NOT_AVAILABLE


def all_checks(rocm: Rocm) -> Iterator[Check]:
    yield from (_driver(), _tool(rocm), _sdk(rocm), _aqlprofile(rocm), _definitions(rocm))
    yield from (_copies(rocm), _power_state())


def require(rocm: Rocm, *, counters: bool) -> None:
    """Raise for all that would abort the program or leave it uncaptured."""
    needed = [
        _sdk(rocm),
        _tool(rocm),
        *([_aqlprofile(rocm), _definitions(rocm)] if counters else []),
    ]
    if failed := [check for check in needed if check.result == "failed"]:
        shown = failed[:1] if rocm.sdk is None else failed
        raise ProfilerError(" ".join(check.finding for check in shown), failed[0].status)
    if counters:
        warn_of_power_state()


def warn_of_power_state() -> None:
    if (power := _power_state()).result != "ok":
        warnings.warn(power.finding, ProfilerWarning, stacklevel=2)


def variables(rocm: Rocm, *, device_sampling: bool) -> dict[str, str]:
    """What makes a GPU runtime load the SDK, and the SDK load the tool beside any others."""
    # The SDK drops whatever follows the last colon.
    tools = "".join(f"{path}:" for path in [*other_tools(), library.tool_path()])
    sdk = {} if rocm.finds_sdk_itself else {SDK_VARIABLE: str(rocm.sdk)}
    # Or else SDK 1.3 locks the GPU anew for each interval, and warns each time that it cannot.
    lock = {"ROCPROFILER_DEVICE_LOCK_AT_START": "1"} if device_sampling else {}
    return {"ROCP_TOOL_LIBRARIES": tools, **sdk, **lock}


def pc_sampling_variables(rocm: Rocm, interval: float) -> dict[str, str]:
    if rocm.probe.version and rocm.probe.version < (1,):
        raise ProfilerError("PC sampling needs ROCm 7 or later.", Status.NOT_AVAILABLE)
    if not _PC_INTERVALS[0] <= interval <= _PC_INTERVALS[1]:
        raise ProfilerError("The PC interval must be from {:g} to {:g} s.".format(*_PC_INTERVALS))
    nanoseconds = str(round(interval * 1e9))
    return {"ROCPROFILER_PC_SAMPLING_BETA_ENABLED": "1", "ROCPROF_PIPELINE_PC_NS": nanoseconds}


def counters_beside_pc_sampling() -> ProfilerError:
    return ProfilerError(
        "PC sampling and counters in one process can hang the GPU until the machine is restarted. "
        "Capture them in separate runs.",
        Status.CONTEXT_CONFLICT,
    )


def other_tools() -> list[str]:
    listed = os.environ.get("ROCP_TOOL_LIBRARIES", "").split(":")
    return [path for path in listed if path not in ("", str(library.tool_path()))]


def _driver() -> Check:
    gpus = driver.gpus()
    if gpus and "HSA_MODEL_LIB" in os.environ:
        finding = f"HSA_MODEL_LIB is set, so these are simulated: {', '.join(map(str, gpus))}."
        return Check("driver", "ok", finding)
    kfd = driver.ROOT / "dev" / "kfd"
    if not kfd.exists() or not gpus:
        remedy = "Load the amdgpu driver, or give the container /dev/kfd and /dev/dri."
        return Check("driver", "failed", f"No AMD GPU is reachable through /dev/kfd. {remedy}")
    nodes = [kfd, *(gpu.render_node for gpu in gpus if gpu.render_node.exists())]
    if denied := [node.name for node in nodes if not os.access(node, os.R_OK | os.W_OK)]:
        remedy = "Join the groups render and video, and log in again."
        return Check("driver", "failed", f"You may not open {', '.join(denied)}. {remedy}")
    return Check("driver", "ok", ", ".join(map(str, gpus)))


def _tool(rocm: Rocm) -> Check:
    try:
        library.tool()
    except ProfilerError as error:
        return Check("tool library", "failed", str(error))
    for other in other_tools():
        if cause := rocm.probe_tool(other).error:
            finding = f"A tool in ROCP_TOOL_LIBRARIES cannot be loaded: {cause}. Take it out."
            return Check("tool library", "failed", finding)
    return Check("tool library", "ok", str(library.tool_path()))


def _sdk(rocm: Rocm) -> Check:
    if rocm.sdk is None:
        name = os.environ.get(SDK_VARIABLE) or SDK
        absent = name if "/" in name else f"{name} in {', '.join(map(str, rocm.folders))}"
        remedy = "Install rocprofiler-sdk (ROCm 6.3 or later), or set ROCM_PATH to where it is."
        return Check("SDK", "failed", f"ROCm was not found: there is no {absent}. {remedy}")
    if rocm.probe.error:
        remedy = "Mend the installation, or add its folder to LD_LIBRARY_PATH."
        return Check("SDK", "failed", f"The SDK cannot be loaded: {rocm.probe.error}. {remedy}")
    if rocm.probe.version is None:
        remedy = "Capture will be tried, and needs ROCm 6.3 or later."
        return Check("SDK", "warning", f"{rocm.sdk} does not tell its version. {remedy}")
    found = f"rocprofiler-sdk {'.'.join(map(str, rocm.probe.version))} at {rocm.sdk}"
    if not (0, 5) <= rocm.probe.version < (2,):
        finding = f"{found} is not supported. Capture needs 0.5 (ROCm 6.3) to 1.x."
        return Check("SDK", "failed", finding, Status.INCOMPATIBLE_ABI)
    return Check("SDK", "ok", found)


def _aqlprofile(rocm: Rocm) -> Check:
    if rocm.aqlprofile:
        return Check("aqlprofile", "ok", str(rocm.aqlprofile))
    remedy = "Install hsa-amd-aqlprofile, or add its folder to LD_LIBRARY_PATH."
    return Check("aqlprofile", "failed", f"Counters need {AQLPROFILE}, which is missing. {remedy}")


def _definitions(rocm: Rocm) -> Check:
    name, version = rocm.definitions_name, rocm.probe.version
    remedy = f"Set {DEFINITIONS_VARIABLE} to a folder with the {name} of the SDK's ROCm release."
    if rocm.definitions is None and version and version >= (1,):
        return Check("definitions", "ok", f"The SDK has no {name}, so capture gives it one.")
    if rocm.definitions is None:
        place = "".join(f" from {folder}" for folder in rocm.definitions_folders[:1])
        finding = f"Counters need the SDK's {name}, which is missing{place}."
    elif _is_of_another_release(rocm.definitions, version):
        finding = f"{rocm.definitions} is of another release, which this SDK cannot read."
    else:
        return Check("definitions", "ok", str(rocm.definitions))
    return Check("definitions", "failed", f"{finding} {remedy}")


def _is_of_another_release(definitions: Path, version: tuple[int, ...] | None) -> bool:
    """The schema changed with SDK 1. A file that came with the SDK is taken to suit it."""
    if version is None or DEFINITIONS_VARIABLE not in os.environ:
        return False
    foreign = rb"(?m)^schema-version:" if version >= (1,) else rb"counters-schema-version:"
    return re.search(foreign, definitions.read_bytes()) is not None


def _copies(rocm: Rocm) -> Check:
    if len(rocm.copies) < 2:
        return Check("second SDK", "ok", "There is none.")
    remedy = "A process that loads both can hang: keep this one off LD_PRELOAD and LD_LIBRARY_PATH."
    return Check("second SDK", "warning", f"There is also {rocm.copies[1]}. {remedy}")


def _power_state() -> Check:
    for gpu in driver.gpus():
        is_sensitive = has_fault(gpu.agent.architecture, ZERO_IN_DEFAULT_POWER_STATE)
        if is_sensitive and gpu.performance_level not in _STABLE_LEVELS:
            remedy = f"Run: sudo amd-smi set --gpu {gpu.index} --perf-level stable_std"
            finding = f"{gpu} reads most counters as 0 at its present performance level. {remedy}"
            return Check("power state", "warning", finding)
    return Check("power state", "ok", "No GPU needs another performance level.")
