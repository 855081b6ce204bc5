"""Thread traces as AMD's decoder writes them, and PC samples in the form of its viewer.

The files of a run's folder come here together with those of the decoded folders within it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from posixpath import basename
from typing import Any

import polars as pl

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.thread_trace.listing import is_json, statistics_table
from rocprof_pipeline.readers.formats.thread_trace.trace import Trace
from rocprof_pipeline.readers.locations import parent_of
from rocprof_pipeline.readers.records import STATED, Format, Process
from rocprof_pipeline.readers.trace_names import IDS, trace_files
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

_NAME = "thread-trace"
_CODE = re.compile(rb'"code"\s*:\s*(?:\[\s*\[\s*"[;a-z]|null\s*,\s*"header")')
_STATISTICS = re.compile(r"stats_ui_output_.*\.csv")
# The agents of a process have consecutive handles, from a random first one.
_HANDLES_APART = 64
_RAW = (
    "it is a raw thread trace, and its decoded folder (ui_output_*) is not among the sources. "
    "rocprofv3 decodes a trace if it finds AMD's rocprof-trace-decoder: install that, and profile "
    "again with --att --att-library-path DIR"
)


def claims(files: list[SourceFile]) -> list[SourceFile]:
    named = (f for f in files if f.basename.endswith(".att") or _STATISTICS.fullmatch(f.basename))
    return [*trace_files(files), *named]


def recognise(file: SourceFile) -> bool:
    with suppress(SourceError):
        return _is_code(file) or statistics_table(file) is not None
    return False


def _is_code(file: SourceFile) -> bool:
    return is_json(file) and bool(_CODE.search(file.head))


def processes(files: list[SourceFile]) -> Iterator[Process | Diagnostic]:
    folders: dict[str, Trace] = {}
    decoded, lone = set(trace_files(files)), []
    for file in files:
        if file.basename.endswith(".att"):
            yield Diagnostic("raw_thread_trace", file.name, _RAW)
        elif file in decoded or file.basename == "code.json":
            folder = parent_of(file.path)
            folders.setdefault(folder, _trace(basename(folder))).files[file.basename] = file
        elif _is_code(file):
            folders[file.path] = Trace(file.basename, {"code.json": file})
        else:
            lone.append(file)
    traces = list(folders.values())
    yield from _add_tables(traces, lone)
    for trace in traces:
        if not trace.listings:
            message = "the trace's code.json, which lists its instructions, is not there"
            yield Diagnostic("unreadable_file", next(iter(trace.files.values())).name, message)
    yield from _by_process([trace for trace in traces if trace.listings])


def _trace(name: str) -> Trace:
    trace = Trace(name)
    if ids := IDS.search(name):
        trace.handle, trace.dispatch_id = map(int, ids.groups())
    return trace


def _totals(trace: Trace) -> Any:
    with suppress(SourceError):
        return trace.listing().totals if trace.listings else trace
    return trace


def _add_tables(traces: list[Trace], files: list[SourceFile]) -> Iterator[Diagnostic]:
    """Gives each CSV to its folder, which the user may have renamed, or makes it a trace."""
    named, totals = {trace.name: trace for trace in traces}, cache(_totals)
    alone = []
    for file in files:
        own = _trace(file.basename.removeprefix("stats_").removesuffix(".csv"))
        own.tables.append(file)
        if own.name in named:
            named[own.name].tables.append(file)
        else:
            alone.append(own)
    for own in alone:
        fitting = (
            its
            for its in traces
            if None in (its.handle, own.handle) or _ids(its) == _ids(own)
            if totals(its) == totals(own)
        )
        if folder := next(fitting, None):
            folder.tables += own.tables
            if folder.handle is None:
                folder.handle, folder.dispatch_id = _ids(own)
        elif isinstance(totals(own), Trace):
            try:
                own.listing()
            except SourceError as error:
                yield Diagnostic("unreadable_file", error.source, error.cause)
        else:
            traces.append(own)


def _ids(trace: Trace) -> tuple[int | None, int]:
    return trace.handle, trace.dispatch_id


def _by_process(traces: list[Trace]) -> Iterator[Process | Diagnostic]:
    """A trace that has lost its IDs, or bears those of another, is a run of its own."""
    first: dict[tuple[int | None, int], Trace] = {}
    groups: dict[int, list[Trace]] = defaultdict(list)
    for trace in sorted(traces, key=lambda its: (its.handle or 0, its.dispatch_id, len(its.name))):
        lowest = max(groups, default=-_HANDLES_APART)
        if trace.handle is None:
            yield _process([trace], adds=False)
        elif (original := first.setdefault(_ids(trace), trace)) is trace:
            groups[lowest if trace.handle < lowest + _HANDLES_APART else trace.handle].append(trace)
        elif _totals(trace) == _totals(original):
            message = f"it repeats what is read from {original.listings[0].name}"
            yield Diagnostic("file_not_read", trace.listings[0].name, message)
        else:
            yield _process([trace], adds=False)
    for own in groups.values():
        if len({trace.dispatch_id for trace in own}) == len(own):
            yield _process(own, adds=True)
        else:  # A process numbers its dispatches over all its GPUs.
            for handle in dict.fromkeys(trace.handle for trace in own):
                yield _process([trace for trace in own if trace.handle == handle], adds=True)


def _process(traces: list[Trace], *, adds: bool) -> Process:
    first, handles = traces[0], {trace.handle or 0: trace.handle or 0 for trace in traces}
    # A capture is named after the folder of its first file, which for a run is the outer one.
    main = (first.tables or first.listings)[0]
    folder = parent_of(main.path)
    return Process(
        files=list(dict.fromkeys([main, *(file for trace in traces for file in trace.used)])),
        format=_NAME,
        prefix=f"{_NAME} {first.name}",
        sections=[section for trace in traces for section in trace.sections()],
        agents=pl.DataFrame([{"agent_id": n, "type": "GPU"} for n in handles], STATED["agents"]),
        diagnostics=[found for trace in traces for found in trace.diagnostics()],
        adds=adds,
        handles={**handles} if first.handle is not None else {},
        home=folder if first.tables else parent_of(folder),
        traced=[(its.handle, its.dispatch_id) for its in traces if its.handle is not None],
    )


FORMAT = Format(_NAME, recognise, processes, precedence=6, claims=claims)
