"""The little that is taken from a process's environment, which can hold secrets."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

# The innermost launcher first: Slurm may start mpirun, and either may start torchrun.
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
_JOBS = (
    *("SLURM_JOB_ID", "SLURM_JOBID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"),
    *("OMPI_MCA_ess_base_jobid", "PMIX_NAMESPACE", "PMI_JOBID", "TORCHELASTIC_RUN_ID"),
)
_RELEASE = re.compile(r"rocm-(\d+(?:\.\d+){1,2})")


@dataclass(frozen=True)
class Launch:
    rank: int | None
    job_id: str | None
    tool_version: str | None


def renames_kernels(options: str | None, environment: str | None) -> bool:
    """`--kernel-rename` and `--kokkos-trace` show in rocprofv3's options and in a variable."""
    variable = str(members(environment).get("ROCPROF_KERNEL_RENAME")).lower()
    return bool(members(options).get("kernel_rename")) or variable in ("1", "true", "on", "yes")


def members(text: str | None) -> dict[str, Any]:
    """Those of a column that should hold a JSON object."""
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text or "{}", type=dict)
    return {}


def launch_of(environment: str | None) -> Launch:
    variables = members(environment)
    ranks = (str(variables.get(name)) for name in _RANKS)
    jobs = (str(variables.get(name, "")) for name in _JOBS)
    release = _RELEASE.search(str(variables.get("ROCP_TOOL_LIBRARIES")))
    return Launch(
        rank=next((int(rank) for rank in ranks if re.fullmatch(r"[0-9]{1,9}", rank)), None),
        # torchrun's ID is "none" unless the user gave one.
        job_id=next((job for job in jobs if job not in ("", "none")), None),
        tool_version=release[1] if release else None,
    )
