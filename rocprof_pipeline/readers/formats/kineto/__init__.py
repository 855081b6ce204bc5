"""The JSON trace of PyTorch's profiler, which the library Kineto writes."""

import re
from collections.abc import Iterator
from dataclasses import replace

from rocprof_pipeline.kernels.threads import read_ahead, thread_count
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.kineto.header import OPENS_EVENTS, Trace, header_of
from rocprof_pipeline.readers.frameworks import work
from rocprof_pipeline.readers.frameworks.graphs import BEGINS, REPLAYS
from rocprof_pipeline.readers.large_json import PIECE_BYTES
from rocprof_pipeline.readers.locations import parent_of
from rocprof_pipeline.readers.records import NO_AGENT, Format, Item, Process, Section
from rocprof_pipeline.readers.topology.gpus import agent_rows
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError, Unavailable

NAME = "kineto"
_TABLES = work.TABLES | {"modules", "collective_kernels"}
_IS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[{\[]")
_OWN_KEY = re.compile(rb'"(?:deviceProperties|distributedInfo|baseTimeNanoseconds)"\s*:')
_OWN_EVENT = re.compile(
    rb'"cat"\s*:\s*"(?:cpu_op|user_annotation|python_function|cuda_runtime|ac2g|Operator)"'
    rb'|"(?:External id|correlation)"\s*:|PyTorch Profiler'
)
# The ranks of one job begin their traces within this.
_TOGETHER_NS = 600 * 10**9
_LONGEST_NAME = 64
_MANY_RANKS = 4
# The launches of larger ranks would take too much memory side by side.
_MOST_BYTES_OF_A_RANK = 1 << 29


def recognise(file: SourceFile) -> bool:
    head = file.head
    if not _IS_JSON.match(head):
        return False
    if _OWN_KEY.search(head) or (OPENS_EVENTS.search(head) and _OWN_EVENT.search(head)):
        return True
    # Tools that write a trace again can put much else first.
    if b'"traceEvents"' not in head and b'"schemaVersion"' not in head:
        return False
    _, tail = file.tail(len(head))
    return bool(_OWN_KEY.search(tail) or _OWN_EVENT.search(tail))


def processes(files: list[SourceFile]) -> Iterator[Process | Diagnostic]:
    looks = list(read_ahead(_look, files))  # Most of a look at a gzipped file is unpacking it.
    yield from (found for found in looks if isinstance(found, Diagnostic))
    traces = [found for found in looks if isinstance(found, Trace)]
    recordings = _recordings(traces)
    lent = {recording.file for its in recordings.values() for recording in its}
    traces = [trace for trace in traces if trace.file not in lent]
    traces = [_with_base(trace, traces) for trace in traces]
    job = traces[0].file.path if _is_one_job(traces) else None
    # A core for each rank is kept busier than cores that share a file, if there are ranks enough.
    side_by_side = job is not None and len(traces) >= min(thread_count(), _MANY_RANKS)
    side_by_side &= all(trace.header.size <= _MOST_BYTES_OF_A_RANK for trace in traces)
    for trace in traces:
        if not trace.header.is_fused:
            own = replace(trace, side_by_side=side_by_side)
            process = _process(own, recordings.get(trace.file, []), job)
            process.diagnostics += _of_missing_ranks(traces) if job == trace.file.path else ()
            yield process
            continue
        from rocprof_pipeline.readers.formats.kineto.rows import fused_ranks

        for rank in fused_ranks(trace):
            process = _process(replace(trace, rank=rank), [], trace.file.path)
            yield replace(process, pid=None)


def _look(file: SourceFile) -> Trace | Diagnostic:
    try:
        header = header_of(file)
    except Unavailable:
        raise
    except SourceError as error:
        return Diagnostic("unreadable_file", file.name, error.cause)
    base = header.integer("baseTimeNanoseconds") or 0
    return Trace(file, header, base, header.integer("distributedInfo", "rank"))


def _with_base(trace: Trace, traces: list[Trace]) -> Trace:
    """One that was cut before its base takes that of the ranks that ran beside it."""
    first = trace.header.first_ns
    if trace.base_ns or trace.rank is None or first is None:
        return trace
    near = (its for its in traces if abs((its.header.first_ns or 0) - first) < _TOGETHER_NS)
    return replace(trace, base_ns=max(its.base_ns for its in near))


def _is_one_job(traces: list[Trace]) -> bool:
    """Traces of a step or two need not overlap in time, as the ranks of other formats do."""
    ranks = {trace.rank for trace in traces}
    sizes = {trace.header.integer("distributedInfo", "world_size") for trace in traces}
    starts = [trace.base_ns + (trace.header.first_ns or 0) for trace in traces]
    are_ranks = len(ranks - {None}) == len(traces) > 1 and len(sizes) == 1
    return are_ranks and max(starts) - min(starts) < _TOGETHER_NS


def _of_missing_ranks(job: list[Trace]) -> Iterator[Diagnostic]:
    size = job[0].header.integer("distributedInfo", "world_size") or 0
    if size > len(job):
        message = f"only {len(job)} of the job's {size} ranks have a trace that can be read"
        yield Diagnostic("ranks_missing", parent_of(job[0].file.name), message)


def _recordings(traces: list[Trace]) -> dict[SourceFile, list[Trace]]:
    """For each trace that replays graphs, those beside it that record graphs and replay none.

    One in a server's folder of capture traces may also replay a graph, to warm it up.
    """
    if len({trace.rank for trace in traces}) == len(traces):
        return {}
    marks = list(read_ahead(lambda trace: _graph_calls(trace.file), traces))
    replays = [trace for trace, calls in zip(traces, marks, strict=True) if REPLAYS in calls]
    found: dict[SourceFile, list[Trace]] = {}
    for trace in (trace for trace, calls in zip(traces, marks, strict=True) if calls == {BEGINS}):
        of_rank = [its for its in replays if its.rank == trace.rank]
        for replay in [its for its in of_rank if its.header.pid == trace.header.pid] or of_rank:
            found.setdefault(replay.file, []).append(trace)
    return found


def _graph_calls(file: SourceFile) -> set[str]:
    """The last of the calls that are looked for settles what the trace is."""
    is_below = file.path.rpartition("/")[0].endswith("/capture_traces")
    calls, found = [BEGINS] if is_below else [BEGINS, REPLAYS], set[str]()
    with file.stream() as stream:
        text = b""
        while calls[-1] not in found and (more := stream.read(PIECE_BYTES)):
            text = text[-_LONGEST_NAME:] + more
            found.update(call for call in calls if call.encode() in text)
    return found


def _process(trace: Trace, recordings: list[Trace], run: str | None) -> Process:
    def read_all() -> Iterator[Item]:
        from rocprof_pipeline.readers.formats.kineto.rows import items

        return items(trace, recordings)

    header, name, gpu = trace.header, trace.file.name, trace.header.gpu()
    times = (header.first_ns, header.last_ns)
    start, end = (None if time is None else trace.base_ns + time for time in times)
    host = header.members.get("host_name")
    diagnostics = [
        Diagnostic("file_not_read", its.file.name, f"only its graphs are read, for {name}")
        for its in recordings
    ]
    if not header.is_amd:
        vendor = (gpu or {}).get("product_name") or "another vendor's GPU"
        diagnostics.append(Diagnostic("other_vendor", name, f"the trace is from {vendor}"))
    return Process(
        [trace.file, *(its.file for its in recordings)],
        NAME,
        trace.file.basename.removesuffix(".json"),
        [Section(_TABLES, read_all)],
        agent_rows([{**gpu, "agent_id": NO_AGENT}] if gpu else []),
        diagnostics,
        pid=header.pid,
        host=host if isinstance(host, str) else None,
        rank=trace.rank,
        tool_version=header.hip_version and f"HIP {header.hip_version}",
        start_ns=start,
        end_ns=end,
        run=run,
        numbers_gpus=True,
        named_by_file=True,
        side_by_side=trace.side_by_side,
    )


FORMAT = Format(NAME, recognise, processes, precedence=25)
