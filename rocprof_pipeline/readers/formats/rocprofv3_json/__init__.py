"""rocprofv3's JSON, from ROCm 6.2 on. It is read in pieces, so its size does not matter."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.rocprofv3_json import counters, sampled, structures, traces
from rocprof_pipeline.readers.formats.rocprofv3_json.decoding import (
    COUNTER_RECORDS,
    TOOL,
    Decoder,
    member_of,
    outline_of,
)
from rocprof_pipeline.readers.large_json import read
from rocprof_pipeline.readers.records import Format, Item, Process, Section
from rocprof_pipeline.readers.sdk.rows import agents, identified, not_read, prefix_of
from rocprof_pipeline.readers.sdk.samples import sample_section
from rocprof_pipeline.tables.diagnostics import Diagnostic, tallied
from rocprof_pipeline.tables.errors import SourceError

# A larger file that ends as it should is walked only as far as its first counter records.
GLANCE_BYTES = 1 << 24

_NAME = "rocprofv3-json"
_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{(?:.*?,)??\s*"%b"\s*:' % TOOL.encode(), re.DOTALL)
_END = b"]}}]}"
_RECORDS = ("callback_records/", "buffer_records/")
Part = Callable[[Decoder], Iterator[Item]]


def recognise(file: SourceFile) -> bool:
    return TOOL.encode() in file.head and bool(_START.match(file.head))


def processes(files: list[SourceFile]) -> Iterator[Process | Diagnostic]:
    for file in files:
        try:
            yield from _Document(file).processes()
        except SourceError as error:
            yield Diagnostic("unreadable_file", file.name, error.cause)


class _Document:
    """The file is a list of processes. rocprofv3 writes one, and users join them."""

    def __init__(self, file: SourceFile) -> None:
        self._file, self._outline = file, outline_of(file)
        size = file.local().stat().st_size
        ends_well = b"".join(read(file, max(size - 256, 0), size).split()).endswith(_END)
        self._walked = size <= GLANCE_BYTES or not ends_well
        self._count = self._count_processes() if self._walked else 1

    def _walked_processes(self) -> list[Process]:
        self._walked, self._count = True, self._count_processes()
        return [
            self._process(number) for number in (0, *filter(self._began, range(1, self._count)))
        ]

    def _count_processes(self) -> int:
        numbers = (piece.path[1] for piece in self._outline if len(piece.path) > 2)
        return 1 + max((number for number in numbers if isinstance(number, int)), default=-1)

    def processes(self) -> list[Process]:
        found = [self._process(number) for number in range(self._count) if self._began(number)]
        if not found:
            loss = self._outline.loss
            cause = f"{loss.message}, before any record" if loss else "the JSON holds no process"
            raise SourceError(self._file.name, cause)
        return found

    def _began(self, number: int) -> bool:
        """Whether the text gets as far as the process's records."""
        members = Decoder(self._outline, number).members()
        return any(name.startswith(_RECORDS) or not self._outline.loss for name, _ in members)

    def _process(self, number: int) -> Process:
        decoder = Decoder(self._outline, number)
        about = next(iter(decoder.all("metadata", structures.Metadata)), structures.Metadata())
        described = agents(identified(decoder.all("agents", dict[str, Any])))
        first = next(decoder.pieces(COUNTER_RECORDS), None)
        counted = first is not None and b"{" in self._outline.text(first)
        command = about.command if isinstance(about.command, str) else " ".join(about.command)
        life = about.init_time or None, about.fini_time or None
        if not about.init_time:  # Someone has cut the metadata out.
            life = traces.life(decoder.quiet())
        return Process(
            files=[self._file],
            format=_NAME,
            prefix=prefix_of(self._file),
            sections=self._sections(number, described, counted),
            agents=described,
            diagnostics=tallied(
                [*decoder.diagnostics, *(self._left_out() if self._walked else ())]
            ),
            counted=counted,
            bare_values=True,
            sampled=sampled.detail(decoder),
            handles={handle: handle for handle in described["agent_id"]},
            pid=about.pid,
            host=about.node.hostname or None,
            command=command or None,
            start_ns=life[0],
            end_ns=life[1],
            look_closer=None if self._walked else self._walked_processes,
        )

    def _sections(self, number: int, described: pl.DataFrame, counted: bool) -> list[Section]:
        def section(part: Part, *gives: str) -> Section:
            return Section(frozenset(gives), partial(self._read, number, part))

        sections = [
            section(traces.kernels, "kernels"),
            section(traces.dispatches, "dispatches"),
            section(counters.definitions, "definitions"),
            section(traces.calls, "api_calls", "ranges"),
            section(traces.copies, "memory_copies"),
            section(traces.allocations, "allocations"),
        ]
        if counted:
            sections.append(section(counters.dispatches, "dispatches"))
            sections.append(sample_section(partial(self._samples, number, described)))
        sections += sampled.sections(Decoder(self._outline, number))
        if not self._walked:
            # Whatever is asked for, the user must hear of damage that the glance did not reach.
            every = frozenset().union(*(one.gives for one in sections))
            sections.append(Section(every, self._left_out))
        return sections

    def _read(self, number: int, part: Part) -> Iterator[Item]:
        decoder = Decoder(self._outline, number)
        yield from part(decoder)
        yield from tallied(decoder.diagnostics)

    def _samples(
        self, number: int, described: pl.DataFrame, dispatch_ids: Sequence[int] | None
    ) -> Iterator[Item]:
        return self._read(number, partial(counters.samples, described, dispatch_ids))

    def _left_out(self) -> Iterator[Diagnostic]:
        if unread := self._count_processes() - self._count:
            message = f"a JSON of over {GLANCE_BYTES:,} bytes is read for its first process only"
            yield Diagnostic("damaged_record", self._file.name, message, unread)
        if self._outline.loss:
            yield self._outline.loss
        lists = {member_of(piece.path): piece for piece in self._outline}
        lists.pop(COUNTER_RECORDS, None)
        filled = (
            name
            for name in lists
            if name.startswith(_RECORDS) and b"{" in self._outline.text(lists[name])
        )
        yield from not_read(self._file.name, (name.partition("/")[2] for name in filled))


FORMAT = Format(_NAME, recognise, processes, precedence=30)
