"""One spool as a process: what its ends tell, and its sections."""

import struct
from collections.abc import Iterator
from functools import partial

import polars as pl

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.spool import code, events
from rocprof_pipeline.readers.formats.spool.frames import Cursor, Kind, Window
from rocprof_pipeline.readers.formats.spool.samples import Layouts
from rocprof_pipeline.readers.records import Item, Process, Section
from rocprof_pipeline.readers.sdk import pc_samples
from rocprof_pipeline.readers.sdk.rows import agents
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

NAME = "rocprof-pipeline spool"
EVENT_TABLES = frozenset({"kernels", "dispatches", "api_calls", "memory_copies", "ranges"})

# Room for the process and a thousand agents.
_DESCRIPTION_BYTES = 1 << 20
_FACTS = ("pid", "host", "rank", "job_id", "command", "start_ns", "pass_id", "run")
_END_FRAME = struct.Struct("<IHxxq")


def described(window: Window) -> Process:
    """The process, as yet without files or sections, from the first window of its spool."""
    stated = next(iter(events.facts(window, Kind.PROCESS)), {})
    version = stated.get("sdk_version")
    its_agents = events.facts(window, Kind.AGENT)
    return Process(
        files=[],
        format=NAME,
        prefix=window.source.rpartition("/")[2],
        agents=agents((agent.get("node_id", 0), agent) for agent in its_agents),
        counted=bool(stated.get("counted")),
        tool_version=version and f"rocprofiler-sdk {version_text(version)}",
        **{name: stated[name] for name in _FACTS if name in stated},
    )


def version_text(version: int) -> str:
    return f"{version // 10000}.{version // 100 % 100}.{version % 100}"


def process_of(file: SourceFile) -> Process:
    cursor = Cursor(file.name, file.local())
    _, lost = cursor.header
    size = file.size if file.grows else file.local().stat().st_size
    first = next(cursor.windows(min(size, _DESCRIPTION_BYTES)), None)
    if first is None:
        raise SourceError(file.name, "the spool holds no whole record")
    process = described(first)
    process.files, process.prefix = [file], file.basename
    process.end_ns = _end_ns(file, size)
    process.sections = [Section(EVENT_TABLES, partial(_events, file, size))]
    if process.counted or not process.tool_version:
        read = partial(_samples, file, size, process.agents)
        process.sections.append(Section(frozenset({"samples"}), read))
    stated = next(iter(events.facts(first, Kind.PROCESS)), {})
    if stated.get("has_code"):
        process.code_objects = code.code_objects(Cursor(file.name, file.local()), size)
    if stated.get("has_pc_samples"):
        process.sections += pc_samples.sections(partial(_pc_samples, file, size), file.name)
    if lost:
        message = "a record could not be written, most likely to a full disk"
        process.diagnostics.append(Diagnostic("records_lost", file.name, message, lost))
    if process.end_ns is None:
        message = "the spool has no end: its process was killed, or is still running"
        process.diagnostics.append(Diagnostic("cut_file", file.name, file.damage or message))
    return process


def _end_ns(file: SourceFile, size: int) -> int | None:
    with file.local().open("rb") as stream:
        stream.seek(size - _END_FRAME.size)
        length, kind, end_ns = _END_FRAME.unpack(stream.read(_END_FRAME.size))
    return end_ns if (length, kind) == (_END_FRAME.size, Kind.END) else None


def _events(file: SourceFile, size: int) -> Iterator[Item]:
    cursor, dispatches = Cursor(file.name, file.local()), events.Dispatches()
    for window in cursor.windows(size):
        yield events.kernels(window)
        yield dispatches.whole_in(window)
        yield from events.traces(window)
    yield dispatches.rest()
    if cursor.position < size and not cursor.broken and _end_ns(file, size) is not None:
        yield Diagnostic("damaged_record", file.name, "a frame reaches past the end of the spool")


def _samples(file: SourceFile, size: int, its_agents: pl.DataFrame) -> Iterator[Item]:
    """Damaged frames, whatever they held, are reported once: with the dispatches."""
    layouts = Layouts(its_agents)
    for window in Cursor(file.name, file.local()).windows(size):
        yield from layouts.blocks(window)


def _pc_samples(file: SourceFile, size: int, whole: bool) -> Iterator[pl.DataFrame]:
    return code.pc_samples(Cursor(file.name, file.local()), size)
