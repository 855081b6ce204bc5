"""From what the user wants to the requests that the tool library takes, one for each pass."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from rocprof_pipeline.capture import checks, driver, library
from rocprof_pipeline.capture.sdk_counters import SdkCounters
from rocprof_pipeline.counters.gpus import families
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.planning.passes import plan_groups
from rocprof_pipeline.planning.requests import Job
from rocprof_pipeline.tables import hsa
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.errors import ProfilerError, ProfilerWarning, nearest
from rocprof_pipeline.tables.status import Status

# How long the end of a capture waits for the next of the kernels that are still in flight.
PATIENCE_SECONDS = 10.0
REQUEST_VARIABLE = "ROCPROF_PIPELINE_REQUEST"
_INTERVALS = (1e-4, 3600.0)
_CALL_GROUPS = {"hsa": "HSA_*", "hip": "HIP_*"}

Groups = tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class Extras:
    """What is captured beside kernels, copies, ranges and counters."""

    calls: tuple[str, ...] = ()
    operators: bool = False
    code_objects: bool = False
    pc_sampling: bool = False


@dataclass(frozen=True)
class Request:
    """One pass. `groups` maps a pattern of architectures to the configs that take turns there.

    With an `interval` in seconds the whole device is sampled, and no dispatch is counted.
    Without `sdk`, counters go by their own names.
    """

    job: Job
    groups: Mapping[str, Groups]
    extras: Extras = Extras()
    interval: float = 0.0
    rotate_by_kernel: bool = False
    sdk: SdkCounters | None = None

    def serves(self, architecture: str) -> bool:
        return not self.groups or any(fnmatchcase(architecture, key) for key in self.groups)

    def passes(self) -> list["Request"]:
        """A request for each config, where this one has them take turns."""
        return [
            replace(self, groups={k: own[n : n + 1] for k, own in self.groups.items() if own[n:]})
            for n in range(max(map(len, self.groups.values()), default=1))
        ]

    def text(self, folder: Path, run: str, pass_id: int) -> str:
        lines = [
            *(("folder", folder), ("run", run), ("pass_id", pass_id)),
            ("patience_ns", round(PATIENCE_SECONDS * 1e9)),
            ("interval_ns", round(self.interval * 1e9)),
            ("rotate_every", self.job.rotate or 1),
            ("rotate_by_kernel", int(self.rotate_by_kernel)),
            ("code_objects", int(self.extras.code_objects or self.extras.pc_sampling)),
            ("pc_sampling", int(self.extras.pc_sampling)),
            *(("calls", pattern) for pattern in self.extras.calls),
            *(("group", self._group(key, g)) for key, own in self.groups.items() for g in own),
            *_filters(self.job),
        ]
        for key, value in lines:
            if re.search("[\n\0]", str(value)):
                raise ProfilerError(f"Capture cannot take a line break in its {key}: {value!r}.")
        text = "".join(f"{key} {value}\n" for key, value in lines)
        if not library.tool().rocprof_pipeline_accepts(os.fsencode(text)):
            patterns = " or ".join(map(repr, filter(None, (self.job.include, self.job.exclude))))
            raise ProfilerError(f"{patterns} is not a POSIX extended regular expression.")
        return text

    def _group(self, key: str, counters: Sequence[str]) -> str:
        return " ".join([key, *(self.sdk.words(key, counters) if self.sdk else counters)])


def requests(
    jobs: Sequence[Job],
    sdk: SdkCounters,
    extras: Extras,
    *,
    device: Sequence[str] = (),
    interval: float = 0.0,
    rotate: bool = False,
) -> list[Request]:
    """A request for each run of the program. With `rotate`, a job takes one run."""
    if device and any(job.groups for job in jobs):
        raise ProfilerError(
            "A GPU's counters serve either its dispatches or whole-device sampling, not both.",
            Status.AGENT_DISPATCH_CONFLICT,
        )
    if device and not _INTERVALS[0] <= interval <= _INTERVALS[1]:
        raise ProfilerError("The interval must be from {:g} to {:g} seconds.".format(*_INTERVALS))
    if extras.pc_sampling and (device or any(job.groups for job in jobs)):
        raise checks.counters_beside_pc_sampling()
    extras = replace(extras, calls=tuple(_call_patterns(extras.calls)))
    found: list[Request] = []
    for job in jobs:
        planned = _planned(replace(job, groups=(tuple(device),)) if device else job, sdk)
        by_kernel = rotate and not job.rotate
        whole = Request(job, planned, extras, interval if device else 0.0, by_kernel, sdk)
        found += [whole] if device or rotate or job.rotate else [*_timeline(whole), *whole.passes()]
    return found


def _timeline(whole: Request) -> list[Request]:
    """Advice on idle time needs a run with HIP's calls, in which no counter serialises kernels."""
    if not any("advice" in group for group in whole.job.groups):
        return []
    calls = (_CALL_GROUPS["hip"], *whole.extras.calls)
    return [replace(whole, groups={}, extras=replace(whole.extras, calls=calls))]


def _planned(job: Job, sdk: SdkCounters) -> dict[str, Groups]:
    """A GPU that cannot give the metrics, often an integrated one, is only traced."""
    gpus = driver.gpus()
    if gpus and (absent := [index for index in job.gpus if not 0 <= index < len(gpus)]):
        raise ProfilerError(
            f"There is no GPU {absent[0]}: this machine has {', '.join(map(str, gpus))}.",
            Status.AGENT_NOT_FOUND,
        )
    chosen = [gpu.agent for gpu in gpus if gpu.index in (job.gpus or [gpu.index])]
    # Where the driver's topology cannot be read, the tool picks from plans for every family.
    agents = {str(agent.architecture): agent for agent in chosen} or {
        architecture: Agent(architecture)
        for family in reversed(families().values())
        for architecture in family.architectures
    }
    planned, errors = {}, {}
    for key, agent in agents.items() if job.groups else ():
        try:
            passes = plan_groups(Catalog(agent, sdk.user), job.groups).passes
            if sdk.lacks(key):
                message = f"This rocprofiler-sdk has no counters for {key}."
                raise ProfilerError(message, Status.AGENT_ARCH_NOT_SUPPORTED)
            planned[key] = tuple(config.counters for config in passes)
        except ProfilerError as error:
            errors[key] = error
    if errors and not planned:
        raise next(iter(errors.values()))
    for key, cause in errors.items() if gpus else ():
        warnings.warn(f"No counters are collected on {key}. {cause}", ProfilerWarning, stacklevel=2)
    return planned


def _filters(job: Job) -> Iterator[tuple[str, object]]:
    for key, pattern in (("include", job.include), ("exclude", job.exclude)):
        if pattern:
            yield key, _posix(pattern)
    gpus = [range(index, index + 1) for index in job.gpus]
    for key, spans in {
        "gpus": gpus,
        "dispatches": job.dispatches,
        "iterations": job.iterations,
    }.items():
        for span in spans:
            if not isinstance(span, range) or not span or span.step != 1 or span.start < 0:
                raise ProfilerError(f"{span!r} selects no run of {key} that can exist.")
            yield key, f"{span.start} {span.stop - 1}"


def _posix(pattern: str) -> str:
    """rocprofv3's patterns are ECMAScript's. Of the common forms, glibc lacks only these."""
    spellings = {r"\d": "[0-9]", r"\D": "[^0-9]", "(?:": "("}
    return re.sub(r"\\.|\(\?:", lambda found: spellings.get(found[0], found[0]), pattern)


def _call_patterns(calls: Sequence[str]) -> Iterator[str]:
    known = {*hsa.functions()["function"], *hsa.functions()["domain"]} if calls else set()
    for call in calls:
        name = call.removeprefix("!")
        pattern = _CALL_GROUPS.get(name, name)
        is_hip = pattern.startswith(("hip", "HIP_"))
        if not is_hip and not any(fnmatchcase(each, pattern) for each in known):
            raise ProfilerError(
                f"{name!r} matches no function or domain of HSA or HIP.{nearest(name, known)}",
                Status.OPERATION_NOT_FOUND,
            )
        yield call.removesuffix(name) + pattern
