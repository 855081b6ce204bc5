"""A table's bytes, in windows that split no record."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BufferedReader
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.inputs import as_kernel_input
from rocprof_pipeline.readers.delimited.careful import MAX_RECORD_LINES
from rocprof_pipeline.readers.delimited.header import LINE, Header
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.tables.errors import SourceError

WINDOW_BYTES = 4 << 20
PIECE_BYTES = 2 << 20
MAX_RECORD_BYTES = 4 << 20
_PROBE_BYTES = 1 << 15
_END_BYTES = 1 << 16
_SAMPLES = 31

# Where a window starts and stops. It has no stop if a line is too long.
Window = tuple[int, int | None]
Piece = NDArray[np.uint8]


@dataclass(frozen=True)
class Windows:
    file: SourceFile
    header: Header

    @cached_property
    def size(self) -> int:
        """Bytes of content."""
        if self.file.packed_ends:
            return self.file.packed_ends[0]
        with opened(self.file) as stream:
            return stream.seek(0, os.SEEK_END)

    @property
    def usual_size(self) -> int:
        """A window costs some work for each column, so a wide table needs larger ones."""
        return min(WINDOW_BYTES * (1 + len(self.header.names) // 500), 8 * WINDOW_BYTES)

    def between(self, start: int, end: int, size: int) -> Iterator[Window]:
        while start < end:
            stop = self._boundary(start + size)
            yield start, stop and min(stop, end)
            start = stop or end

    def read(self, start: int, stop: int) -> bytes:
        if self.file.packed_ends:
            size, first, last = self.file.packed_ends
            if stop <= len(first):
                return first[start:stop]
            if start >= (offset := size - len(last)):
                return last[start - offset : max(start, stop) - offset]
        with opened(self.file) as stream:
            stream.seek(start)
            return stream.read(max(0, stop - start))

    def pieces(self, start: int, end: int) -> Iterator[Piece]:
        """Whole lines, a few at a time so that they stay in the cache, each overwriting the last.

        They end with an empty piece where a line is too long or has no line feed.
        """
        room = bytearray(min(PIECE_BYTES, self.usual_size))
        with opened(self.file) as stream:
            while start < end:
                stream.seek(start)
                size = room.rfind(b"\n", 0, stream.readinto(memoryview(room)[: end - start])) + 1
                is_plain = room.find(b"\r", 0, size) < 0
                lines = memoryview(room)[:size] if is_plain else unix_lines(bytes(room[:size]))
                yield as_kernel_input(np.frombuffer(lines, np.uint8), np.uint8)
                start += size or end

    def _boundary(self, near: int) -> int | None:
        """Where a record ends after `near`, or None if no line does within the limit."""
        near = max(near, self.header.end)
        for reach in (_PROBE_BYTES, MAX_RECORD_BYTES):
            if near + reach >= self.size:
                return self.size
            probe = self.read(near, near + reach)
            lines = islice(LINE.finditer(probe), MAX_RECORD_LINES + 1)
            ends = (line for line in lines if line.end() < len(probe))
            first = next(ends, None)
            # A line with all its cells and no open quote is not the middle of a longer record.
            if whole := next((line for line in ends if self._looks_whole(line[1])), None):
                return near + whole.end()
        return near + first.end() if first else None

    def _looks_whole(self, line: bytes) -> bool:
        cells = line.count(self.header.separator.encode()) + 1
        return cells >= len(self.header.names) and line.count(b'"') % 2 == 0

    def ends(self) -> bytes:
        """The first lines and the last."""
        start = self.header.end
        if not (head_end := self._boundary(start + _END_BYTES)):
            head = self.read(start, start + _END_BYTES)
            return head[: after_last_break(head)]
        tail_start = self._boundary(self.size - _END_BYTES - _PROBE_BYTES) or self.size
        return self.read(start, head_end) + self.read(max(head_end, tail_start), self.size)

    def samples(self) -> bytes:
        """A line from each of some places, unless the `ends` are all, or that takes unpacking."""
        lines, start, step = [], self.header.end, (self.size - self.header.end) // (_SAMPLES + 1)
        if self.size > 2 * _END_BYTES and not self.file.packed_ends:
            for near in range(start + step, start + (_SAMPLES + 1) * step, step or self.size):
                lines += self.read(near, near + _PROBE_BYTES).split(b"\n", 2)[1:-1]
        return b"".join(line + b"\n" for line in lines if self._looks_whole(line))


def opened(file: SourceFile) -> BufferedReader:
    try:
        return file.local().open("rb")
    except OSError as error:
        raise SourceError(file.name, error.strerror or str(error)) from error


def unix_lines(window: bytes) -> bytes:
    return window.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in window else window


def after_last_break(window: bytes) -> int:
    line_feed = window.rfind(b"\n")
    return max(line_feed, window.rfind(b"\r", line_feed + 1)) + 1
