"""Telling apart the processes whose records lie in one set of files."""

from collections import defaultdict

import polars as pl

from rocprof_pipeline.readers.formats.rocprofv3_csv.kinds import AGENTS, COUNTERS, KERNELS, Part
from rocprof_pipeline.tables.errors import SourceError

MAX_PROCESSES = 4096


def by_process(parts: list[Part]) -> list[list[Part]]:
    """The parts of each process. Files are read through only if their ends show several."""
    if all(part.table.has("Guid") for part in parts):
        if len(seen(parts, "Guid")) < 2:
            return [parts]
        guids = {guid: None for part in parts for guid in _values(part, "Guid")}
        return [[part.only(pl.col("Guid") == guid) for part in parts] for guid in guids]
    pids = seen(parts, "Process_Id")
    if len(pids) < 2 and not _threads_differ(parts) and not (pids and any(map(_is_joined, parts))):
        return [parts]
    agents = [part for part in parts if part.kind is AGENTS]
    return [own + agents for own in _by_pid([part for part in parts if part.kind is not AGENTS])]


def seen(parts: list[Part], column: str) -> set[int | str]:
    """The values of a column at the ends of the files."""
    having = (part.ends[column] for part in parts if part.table.has(column))
    return {value for values in having for value in values.drop_nulls().unique()}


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
    return part.ends.n_unique(["Dispatch_Id", "Thread_Id"]) > part.ends["Dispatch_Id"].n_unique()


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
