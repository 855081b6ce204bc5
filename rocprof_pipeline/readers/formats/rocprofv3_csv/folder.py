"""From the CSV files of one folder to its processes."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.rocprofv3_csv.kinds import (
    AGENTS,
    CALLS,
    COUNTERS,
    KERNELS,
    STATISTICS,
    Part,
)
from rocprof_pipeline.readers.formats.rocprofv3_csv.owners import by_process
from rocprof_pipeline.readers.formats.rocprofv3_csv.process import is_pid, process_of
from rocprof_pipeline.readers.records import Process
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

_EXTENSION = re.compile(r"\.(?:csv|tsv|txt)$", re.IGNORECASE)
_SUFFIX = re.compile(
    r"""(?:^|_)(?:agent_info|(?:spm_)?counter_collection(?:_trace)?|pc_sampling_[a-z_]+
    |(?:[a-z]+_api|kernel|domain|regions|rccl|memory_copy|memory_allocation|scratch_memory
    |graph_launch|hip_graph|hip_event|kfd|ompt)_(?:trace|stats))""",
    re.IGNORECASE | re.VERBOSE,
)


def recognise(file: SourceFile) -> bool:
    with suppress(SourceError):
        return _is_wide_text(file) or Part.of(file) is not None
    return False


def processes(files: list[SourceFile]) -> Iterator[Process | Diagnostic]:
    groups: dict[str, list[Part]] = defaultdict(list)
    notes: dict[str, list[Diagnostic]] = defaultdict(list)
    for file in sorted(files, key=lambda file: file.path):
        prefix = _SUFFIX.sub("", _EXTENSION.sub("", file.basename), count=1)
        try:
            groups[prefix].append(_usable(file))
        except SourceError as error:
            notes[prefix].append(Diagnostic("unreadable_file", file.name, error.cause))
    _join_renamed(groups)
    _pair_renamed(groups)
    for prefix in sorted({*groups, *notes}):
        parts, passed_over = _once_each(groups[prefix])
        try:
            yield from _processes(parts, prefix, notes[prefix] + passed_over)
        except SourceError as error:
            yield Diagnostic("unreadable_file", error.source, error.cause)


def _is_wide_text(file: SourceFile) -> bool:
    wide = file.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return wide and bool(_EXTENSION.search(file.basename))


def _usable(file: SourceFile) -> Part:
    part = Part.of(file)
    if part is None:
        raise SourceError(file.name, "it was saved as UTF-16. Save it as UTF-8.")
    if part.kind.columns:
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
    notes = []
    counted = any(part.kind is COUNTERS for part in parts)
    for part in parts:
        several = part.kind is CALLS or part.kind.columns is None
        role = _EXTENSION.sub("", part.file.basename) if several else part.kind
        if role in kept:
            cause = f"its {part.kind.holds} are read from {kept[role].file.basename}"
        elif counted and part.kind is KERNELS and not part.table.has("Dispatch_Id"):
            cause = "it has no Dispatch_Id by which to join it to the counters"
        else:
            kept[role] = part
            continue
        notes.append(Diagnostic("file_not_read", part.file.name, cause))
    return list(kept.values()), notes


def _processes(
    parts: list[Part], prefix: str, notes: list[Diagnostic]
) -> Iterator[Process | Diagnostic]:
    read = [part for part in parts if part.kind.columns]
    if all(part.kind is AGENTS or part.ends.is_empty() for part in read):
        yield from notes
        yield from (_without_records(part, alone=len(parts) + len(notes) == 1) for part in parts)
        return
    found = [process_of(own, prefix) for own in by_process(read)]
    statistics = [part for part in parts if part.kind is STATISTICS]
    others = [
        _not_read(part, "records_not_read") for part in parts if part not in (*read, *statistics)
    ]
    for process in found:
        process.files += [part.file for part in statistics]
        process.diagnostics += notes + others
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
