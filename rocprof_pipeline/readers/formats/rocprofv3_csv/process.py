"""One process, from its parts."""

from collections.abc import Iterator

import polars as pl

from rocprof_pipeline.readers.formats.rocprofv3_csv import traces
from rocprof_pipeline.readers.formats.rocprofv3_csv.agents import Labels, read_agents
from rocprof_pipeline.readers.formats.rocprofv3_csv.counters import counter_section
from rocprof_pipeline.readers.formats.rocprofv3_csv.kinds import (
    AGENTS,
    CALLS,
    COPIES,
    COUNTERS,
    INTERVAL,
    KERNELS,
    Kind,
    Part,
)
from rocprof_pipeline.readers.formats.rocprofv3_csv.owners import seen
from rocprof_pipeline.readers.records import Process
from rocprof_pipeline.tables.diagnostics import Diagnostic

NAME = "rocprofv3-csv"
_LAUNCHED_BY = "the call and the range that launched each kernel"


def process_of(parts: list[Part], prefix: str) -> Process:
    def of(*kinds: Kind) -> list[Part]:
        return [part for kind in kinds for part in parts if part.kind is kind]

    files = [part.file for part in of(COUNTERS, KERNELS, CALLS, COPIES, AGENTS)]
    process = Process(files, NAME, prefix, pid=_pid(parts, prefix))
    process.guid = min((str(guid).strip().lower() for guid in seen(parts, "Guid")), default=None)
    for part in of(AGENTS):
        process.agents, process.diagnostics = read_agents(part.table, part.own)
    labels = Labels(process.agents, of(COUNTERS, KERNELS, COPIES))
    process.diagnostics += [*_missing_columns(parts, process.agents), *labels.doubts()]
    process.agents = pl.concat([process.agents, labels.unsettled])
    # The trace comes first: its sizes are exact, where the counter file's product may overflow.
    process.sections = [
        *(traces.kernel_section(part, labels) for part in of(KERNELS)),
        *(counter_section(part, labels) for part in of(COUNTERS)),
        *(traces.call_section(part) for part in of(CALLS)),
        *(traces.copy_section(part, labels) for part in of(COPIES)),
    ]
    for part in of(COUNTERS):
        process.counted = not part.ends.is_empty()
        if not part.table.has("Kernel_Id") and not part.table.has("Start_Timestamp"):
            message = "it has the layout of ROCm 6.2, which cut the fraction off every value"
            process.diagnostics.append(Diagnostic("fractions_cut", part.file.name, message))
    times = [int(time) for column in INTERVAL for time in seen(parts, column) if time]
    process.start_ns, process.end_ns = min(times, default=None), max(times, default=None)
    return process


def _missing_columns(parts: list[Part], agents: pl.DataFrame) -> Iterator[Diagnostic]:
    """Those that a user has taken out, and that a result needs."""
    launches = [part for part in parts if part.kind in (KERNELS, COUNTERS)]
    calls = [part for part in parts if part.kind is CALLS]
    needs = [(part, "Thread_Id", "the nesting of ranges, and their kernels") for part in calls]
    if launches:
        needs += [(part, "Correlation_Id", _LAUNCHED_BY) for part in calls]
    # One of the trace and the counter file can stand in for the other.
    if calls and not any(part.table.has("Correlation_Id") for part in launches):
        needs += [(part, "Correlation_Id", _LAUNCHED_BY) for part in launches]
    if agents["gpu_index"].count() != 1:
        needs += [(part, "Agent_Id", "the GPU that each kernel ran on") for part in launches]
    for part, column, result in needs:
        if part.lacks(column):
            message = f"it has no column {column}, which is needed for {result}"
            yield Diagnostic("column_missing", part.file.name, message)


def _pid(parts: list[Part], prefix: str) -> int | None:
    for part in parts:
        if part.table.has("Process_Id"):
            # One process of several in a file may be at neither end.
            first = part.ends if part.ends.height else next(part.frames("Process_Id"), part.ends)
            if pids := first["Process_Id"].drop_nulls().head(1).to_list():
                return pids[0]
    return int(prefix) if is_pid(prefix) else None


def is_pid(prefix: str) -> bool:
    """rocprofv3's default output name is the process ID."""
    return prefix.isdecimal() and len(prefix) < 10
