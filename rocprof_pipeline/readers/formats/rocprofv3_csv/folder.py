"""From the CSV files of one folder to its processes."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.rocprofv3_csv import sampled, traces
from rocprof_pipeline.readers.formats.rocprofv3_csv.agents import Labels, read_agents
from rocprof_pipeline.readers.formats.rocprofv3_csv.counters import counter_section
from rocprof_pipeline.readers.formats.rocprofv3_csv.kinds import (
    AGENTS,
    ALLOCATIONS,
    CALLS,
    COPIES,
    COUNTERS,
    INTERVAL,
    KERNELS,
    PC_SAMPLES,
    STATISTICS,
    STREAMING,
    Kind,
    Part,
)
from rocprof_pipeline.readers.records import Process, Sampled
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

_EXTENSION = re.compile(r"\.(?:csv|tsv|txt)$", re.IGNORECASE)
_SUFFIX = re.compile(
    r"""(?:^|_)(?:agent_info|(?:spm_)?counter_collection(?:_trace)?|pc_sampling_[a-z_]+
    |(?:[a-z]+_api|kernel|domain|regions|rccl|memory_copy|memory_allocation|scratch_memory
    |graph_launch|hip_graph|hip_event|kfd|ompt)_(?:trace|stats))""",
    re.IGNORECASE | re.VERBOSE,
)
MAX_PROCESSES = 4096
NAME = "rocprofv3-csv"
_LAUNCHED_BY = "the call and the range that launched each kernel"


def recognise(file: SourceFile) -> bool:
    with suppress(SourceError):
        return _is_wide_text(file) or Part.of(file) is not None
    return False


def processes(files: list[SourceFile]) -> Iterator[Process | Diagnostic]:
    groups: dict[str, list[Part]] = defaultdict(list)
    diagnostics: dict[str, list[Diagnostic]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.path):
        prefix = _SUFFIX.sub("", _EXTENSION.sub("", file.basename), count=1)
        try:
            part = _usable(file)
            # A run samples in one way, so a second such file is of another.
            again = part.kind is PC_SAMPLES and any(
                its.kind is PC_SAMPLES for its in groups[prefix]
            )
            groups[_EXTENSION.sub("", file.basename) if again else prefix].append(part)
        except SourceError as error:
            diagnostics[prefix].append(Diagnostic("unreadable_file", file.name, error.cause))
    _join_renamed(groups)
    _pair_renamed(groups)
    for prefix in sorted({*groups, *diagnostics}):
        parts, passed_over = _once_each(groups[prefix])
        try:
            yield from _processes(parts, prefix, diagnostics[prefix] + passed_over)
        except SourceError as error:
            yield Diagnostic("unreadable_file", error.source, error.cause)


def _is_wide_text(file: SourceFile) -> bool:
    wide = file.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return wide and bool(_EXTENSION.search(file.basename))


def _usable(file: SourceFile) -> Part:
    part = Part.of(file)
    if part is None:
        raise SourceError(file.name, "it was saved as UTF-16. Save it as UTF-8.")
    if part.kind is AGENTS:
        read_agents(part.table)
    elif part.kind.columns:
        _ = part.ends  # What is wrong with the whole file shows here.
    return part


def _join_renamed(groups: dict[str, list[Part]]) -> None:
    """Files that lost rocprofv3's names are one set if no two are of a kind.

    Their records still decide which process each belongs to.
    """
    renamed = [
        prefix
        for prefix, parts in groups.items()
        if len(parts) == 1 and not _SUFFIX.search(parts[0].file.basename)
    ]
    if len({id(groups[prefix][0].kind) for prefix in renamed}) == len(renamed):
        for prefix in renamed[1:]:
            groups[renamed[0]] += groups.pop(prefix)


def _pair_renamed(groups: dict[str, list[Part]]) -> None:
    """Gives a folder's only agent file to its only other records, if one of them was renamed."""
    lone = [prefix for prefix, parts in groups.items() if [p.kind for p in parts] == [AGENTS]]
    needy = [prefix for prefix, parts in groups.items() if all(p.kind is not AGENTS for p in parts)]
    if len(lone) == len(needy) == 1 and not (is_pid(lone[0]) and is_pid(needy[0])):
        groups[needy[0]] += groups.pop(lone[0])


def _once_each(parts: list[Part]) -> tuple[list[Part], list[Diagnostic]]:
    """Leaves out a second copy of a file, and a trace that cannot be joined to its counters."""
    kept: dict[object, Part] = {}
    diagnostics = []
    counted = any(part.kind is COUNTERS for part in parts)
    for part in parts:
        several = part.kind in (CALLS, ALLOCATIONS) or part.kind.columns is None
        role = _EXTENSION.sub("", part.file.basename) if several else part.kind
        if role in kept:
            cause = f"its {part.kind.holds} are read from {kept[role].file.basename}"
        elif counted and part.kind is KERNELS and not part.table.has("Dispatch_Id"):
            cause = "it has no Dispatch_Id by which to join it to the counters"
        else:
            kept[role] = part
            continue
        diagnostics.append(Diagnostic("file_not_read", part.file.name, cause))
    return list(kept.values()), diagnostics


def _processes(
    parts: list[Part], prefix: str, diagnostics: list[Diagnostic]
) -> Iterator[Process | Diagnostic]:
    read = [part for part in parts if part.kind.columns]
    if all(part.kind is AGENTS or part.ends.is_empty() for part in read):
        yield from diagnostics
        yield from (
            _without_records(part, alone=len(parts) + len(diagnostics) == 1) for part in parts
        )
        return
    found = [process_of(own, prefix) for own in by_process(read)]
    statistics = [part for part in parts if part.kind is STATISTICS]
    others = [
        _not_read(part, "records_not_read") for part in parts if part not in (*read, *statistics)
    ]
    for process in found:
        process.files += [part.file for part in statistics]
        process.diagnostics += diagnostics + others
    yield from found


def _not_read(part: Part, code: str) -> Diagnostic:
    message = f"it holds rocprofv3's {part.kind.holds}, which are not read"
    return Diagnostic(code, part.file.name, message)


def _without_records(part: Part, *, alone: bool) -> Diagnostic:
    name = part.file.name
    if part.kind is AGENTS:
        message = "it only describes the agents; there are no counters or traces of its process"
        return Diagnostic("unreadable_file" if alone else "file_not_read", name, message)
    if part.kind is STATISTICS:
        message = "it holds only totals; the trace that they come from (*_trace.csv) is needed"
        return Diagnostic("file_not_read", name, message)
    if part.kind.columns is None:
        return _not_read(part, "file_not_read")
    causes = (item.message for item in part.batches() if isinstance(item, Diagnostic))
    return Diagnostic("unreadable_file", name, "; ".join(["it has no whole record", *causes]))


def by_process(parts: list[Part]) -> list[list[Part]]:
    """The parts of each process. Files are read through only if a look shows several."""
    if all(part.table.has("Guid") for part in parts):
        if len(_glimpsed(parts, "Guid")) < 2:
            return [parts]
        guids = {guid: None for part in parts for guid in _values(part, "Guid")}
        return [[part.only(pl.col("Guid") == guid) for part in parts] for guid in guids]
    pids = _glimpsed(parts, "Process_Id")
    if len(pids) < 2 and not _threads_differ(parts) and not (pids and any(map(_is_joined, parts))):
        return [parts]
    agents = [part for part in parts if part.kind is AGENTS]
    return [own + agents for own in _by_pid([part for part in parts if part.kind is not AGENTS])]


def seen(parts: list[Part], column: str) -> set[int | str]:
    """The values of a column at the ends of the files."""
    having = (part.ends[column] for part in parts if part.table.has(column))
    return {value for values in having for value in values.to_list() if value is not None}


def _glimpsed(parts: list[Part], column: str) -> set[int | str]:
    """Also those between the ends, as of a process that lived within another's time."""
    having = (part for part in parts if column in part.ends.columns)
    between = {value for part in having for value in part.samples(column).to_list()}
    return seen(parts, column) | between - {None}


def _threads_differ(parts: list[Part]) -> bool:
    """Whether the kernel trace may be left from another run with the same output name."""
    counted, traced = (
        seen([part for part in parts if part.kind is kind], "Thread_Id")
        for kind in (COUNTERS, KERNELS)
    )
    return bool(counted and traced) and counted.isdisjoint(traced)


def _is_joined(part: Part) -> bool:
    """Whether the ends of a kernel trace show one dispatch ID under two threads."""
    if part.kind is not KERNELS or not part.table.has("Dispatch_Id", "Thread_Id"):
        return False
    threads = set(part.ends["Dispatch_Id", "Thread_Id"].rows())
    return len(threads) > len(dict(threads))


def _values(part: Part, column: str) -> list[int | str]:
    values = part.distinct(column)[column].drop_nulls().to_list()
    if len(values) > MAX_PROCESSES:
        raise SourceError(part.file.name, f"it has over {MAX_PROCESSES:,} values of {column}")
    return values


def _by_pid(parts: list[Part]) -> list[list[Part]]:
    owned: dict[int | str | None, list[Part]] = defaultdict(list)
    pid_of: dict[int | str, int | str] = {}
    for part in parts:
        if part.table.has("Process_Id"):
            for pid in _values(part, "Process_Id"):
                owned[pid].append(part.only(pl.col("Process_Id") == pid))
                pid_of[pid] = pid
            if part.table.has("Thread_Id"):
                pid_of |= dict(part.distinct("Thread_Id", "Process_Id").drop_nulls().rows())
    for part in parts:
        if not part.table.has("Process_Id"):
            for owner, own in _by_thread(part, pid_of).items():
                owned[owner].append(own)
    return list(owned.values())


def _by_thread(part: Part, pid_of: dict[int | str, int | str]) -> dict[int | str | None, Part]:
    """A kernel trace names only threads, and a copy trace not even those. None is no known pid."""
    threads = defaultdict(list)
    for thread in part.distinct("Thread_Id").to_series() if part.table.has("Thread_Id") else ():
        threads[pid_of.get(thread)].append(thread)
    pids = threads.keys() - {None} if threads else set(pid_of.values())
    if len(pids) == 1 and not _is_joined(part):
        return {pids.pop(): part}
    if not threads:
        return {None: part}
    thread = pl.col("Thread_Id")
    return {pid: part.only(thread.is_in(own, nulls_equal=True)) for pid, own in threads.items()}


def process_of(parts: list[Part], prefix: str) -> Process:
    def of(*kinds: Kind) -> list[Part]:
        return [part for kind in kinds for part in parts if part.kind is kind]

    files = [
        part.file
        for part in of(COUNTERS, KERNELS, CALLS, COPIES, ALLOCATIONS, STREAMING, PC_SAMPLES, AGENTS)
    ]
    process = Process(files, NAME, prefix, pid=_pid(parts, prefix))
    if of(COUNTERS, KERNELS, CALLS, COPIES):
        process.not_in_id = [part.file for part in of(ALLOCATIONS)]
    process.guid = min((str(guid).strip().lower() for guid in seen(parts, "Guid")), default=None)
    for part in of(AGENTS):
        process.agents, process.diagnostics = read_agents(part.table, part.own)
    labels = Labels(process.agents, of(COUNTERS, KERNELS, STREAMING, COPIES))
    process.diagnostics += [*_missing_columns(parts, process.agents), *labels.diagnostics()]
    process.agents = pl.concat([process.agents, *labels.unsettled])
    # The trace comes first: its sizes are exact, where the counter file's product may overflow.
    process.sections = [
        *(traces.kernel_section(part, labels) for part in of(KERNELS)),
        *(counter_section(part, labels) for part in of(COUNTERS)),
        *(traces.call_section(part) for part in of(CALLS)),
        *(traces.copy_section(part, labels) for part in of(COPIES)),
        *(traces.allocation_section(part, labels) for part in of(ALLOCATIONS)),
        *(sampled.streamed_section(part, labels) for part in of(STREAMING)),
    ]
    for part in of(PC_SAMPLES):
        process.sampled = Sampled.NONE if part.ends.is_empty() else Sampled.TEXT
        process.sections += sampled.pc_sections(part, with_dispatches=not of(COUNTERS, KERNELS))
    for part in of(COUNTERS):
        process.counted = not part.ends.is_empty()
        if not part.table.has("Kernel_Id") and not part.table.has("Start_Timestamp"):
            message = "it has the layout of ROCm 6.2, which cut the fraction off every value"
            process.diagnostics.append(Diagnostic("fractions_cut", part.file.name, message))
    times = [
        int(time)
        for column in (*INTERVAL, "Sample_Timestamp")
        for time in seen(parts, column)
        if time
    ]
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
        if part.table.has("Process_Id") and len(pids := part.ends["Process_Id"].drop_nulls()):
            return int(pids[0])
    return int(prefix) if is_pid(prefix) else None


def is_pid(prefix: str) -> bool:
    """rocprofv3's default output name is the process ID."""
    return prefix.isdecimal() and len(prefix) < 10
