"""Any large JSON as pieces that can be parsed on their own, found without parsing it."""

import re
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

# Keys and indexes, from the top of the document down to a value.
JsonPath = tuple[str | int, ...]

PIECE_BYTES = 1 << 22
MAX_RECORD_BYTES = 1 << 25
MAX_MEMBERS = 1 << 16

_FIRST_WINDOW = 1 << 12
_BUFFER_BYTES = 1 << 16
_BOM = b"\xef\xbb\xbf"
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_SCALAR = re.compile(_STRING + rb"|[-+.\w]++(?!\Z)", re.DOTALL)
MAX_NESTING = 256
# One bit makes a square bracket a curly one, and the closer's code is the opener's plus 2.
_QUOTE, _OPENER, _CLOSER, _CURL = b'"{} '
_OPENS_ARRAY = re.compile(rb"\s*:\s*\[")


@dataclass(frozen=True)
class Shape:
    """How a kind of document is walked.

    `enters(path, first byte)` says whether a list or an object is stepped into, member by member.
    It is for the few outer levels. `bulky` has, for a list, the key of arrays in its records that
    are nearly all of the file. Those are replaced by their extents in it, as `[start,stop]`.
    """

    enters: Callable[[JsonPath, bytes], bool]
    bulky: Callable[[JsonPath], str | None] = lambda _: None


@dataclass(frozen=True)
class Piece:
    """Whole records of the list at `path`, with commas between them, or the one value there.

    `text` is kept where it is next to nothing without the bulky arrays.
    """

    path: JsonPath
    start: int
    stop: int
    is_scalar: bool = False
    text: bytes | None = None


class _Stop(Exception):
    """The walk cannot go on. The arguments are a diagnostic's code and message."""


def read(file: SourceFile, start: int, stop: int) -> bytes:
    try:
        with file.local().open("rb") as stream:
            stream.seek(start)
            return stream.read(stop - start)
    except OSError as error:
        raise SourceError(file.name, error.strerror or str(error)) from error


class Outline:
    """The file is walked once, and only as far as its pieces have been asked for."""

    def __init__(self, file: SourceFile, shape: Shape) -> None:
        self.file, self._shape = file, shape
        self.loss: Diagnostic | None = None
        self._pieces: list[Piece] = []
        self._walk = _Walker(file, shape).document()
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[Piece]:
        index = 0
        while self._reach(index):
            found = self._pieces[index:]
            yield from found
            index += len(found)

    def member(self, path: JsonPath) -> Iterator[Piece]:
        found = False
        for piece in self:
            if piece.path == path:
                found = True
                yield piece
            elif found:
                return

    def text(self, piece: Piece) -> bytes:
        if piece.text is not None:
            return piece.text
        text = read(self.file, piece.start, piece.stop)
        return without_arrays(text, piece.start, self._shape.bulky(piece.path))[0]

    def _reach(self, index: int) -> bool:
        with self._lock:
            try:
                if index == len(self._pieces):
                    self._pieces.append(next(self._walk))
            except StopIteration:
                pass
            except _Stop as stop:
                self.loss = Diagnostic(stop.args[0], self.file.name, stop.args[1])
            except BaseException:
                # A generator that was interrupted would pass for one that is finished.
                self._pieces, self._walk = [], _Walker(self.file, self._shape).document()
                raise
            return index < len(self._pieces)


class _Walker:
    """Steps through the few outer levels token by token, and through lists a window at a time."""

    def __init__(self, file: SourceFile, shape: Shape) -> None:
        self._file, self._shape, self._members_seen = file, shape, 0
        self._at = len(_BOM) if file.head.startswith(_BOM) else 0
        self._buffer, self._buffered_at = b"", 0

    def document(self) -> Iterator[Piece]:
        yield from self._value(())
        if self._next():
            raise _Stop("damaged_record", f"text follows the JSON's end at byte {self._at:,}")
        if self._file.damage:
            raise _Stop("cut_file", self._file.damage)

    def _members(self) -> Iterator[str]:
        """Each key of an object. The caller passes over its value."""
        for _ in self._items(b"{", b"}"):
            key = self._scalar()
            self._expect(b":")
            yield key.strip(b'"').decode(errors="replace")

    def _items(self, opener: bytes, closer: bytes) -> Iterator[int]:
        self._expect(opener)
        more, indexes = self._next() != closer, count()
        while more:
            self._members_seen += 1
            if self._members_seen > MAX_MEMBERS:
                raise _Stop("damaged_record", f"the JSON has over {MAX_MEMBERS:,} outer members")
            yield next(indexes)
            if more := self._next() != closer:
                self._expect(b",")
        self._at += 1

    def _value(self, path: JsonPath) -> Iterator[Piece]:
        first, start = self._next(), self._at
        if self._shape.enters(path, first):
            keys = self._members() if first == b"{" else self._items(b"[", b"]")
            for key in keys:
                yield from self._value((*path, key))
        elif first == b"[":
            yield from self._list(path)
        elif first == b"{":
            yield self._piece(path, _FIRST_WINDOW, alone=True)
        else:
            text = self._scalar()
            yield Piece(path, start, self._at, True, text)

    def _list(self, path: JsonPath) -> Iterator[Piece]:
        window = _FIRST_WINDOW
        self._at += 1
        while True:
            is_empty = self._ahead(1) == b"]"
            piece = (
                Piece(path, self._at, self._at, text=b"") if is_empty else self._piece(path, window)
            )
            yield piece
            window = min(PIECE_BYTES, 8 * max(window, piece.stop - piece.start))
            if self._next() == b"]":
                self._at += 1
                return
            self._expect(b",")

    def _piece(self, path: JsonPath, window: int, *, alone: bool = False) -> Piece:
        """The records that end in the window, which grows until there is one."""
        start = self._at
        while True:
            is_near = window <= _BUFFER_BYTES
            raw = self._ahead(window) if is_near else read(self._file, start, start + window)
            text, shifts = without_arrays(raw, start, self._shape.bulky(path))
            found = split(text)
            if found.ends.size or found.closer is not None:
                break
            if found.too_deep:
                raise self._past_limit(f"is nested over {MAX_NESTING} deep")
            window = self._grown(window, len(raw))
        whole_list = found.closer is not None and not alone
        end = found.closer or 0 if whole_list else int(found.ends[0 if alone else -1])
        text_at, raw_at = shifts[bisect_right(shifts, end, key=lambda shift: shift[0]) - 1]
        self._at += raw_at + end - text_at
        kept = text[:end] if end * 64 <= self._at - start else None
        return Piece(path, start, self._at, text=kept)

    def _grown(self, window: int, got: int) -> int:
        if got < window:
            raise self._cut(self._at + got)
        if window >= MAX_RECORD_BYTES:
            raise self._past_limit(f"is longer than {MAX_RECORD_BYTES:,} bytes")
        return min(4 * window, MAX_RECORD_BYTES)

    def _scalar(self) -> bytes:
        if self._next() in b"{}[],:":
            raise self._unexpected()
        window = 256
        while not (match := _SCALAR.match(text := self._ahead(window))):
            window = self._grown(window, len(text))
        self._at += match.end()
        return match[0]

    def _expect(self, byte: bytes) -> None:
        if self._next() != byte:
            raise self._unexpected()
        self._at += 1

    def _next(self) -> bytes:
        """Pass over white space, and look at the byte after it. There is none at the end."""
        window = 64
        while text := self._ahead(window):
            blanks = len(text) - len(text.lstrip(b" \t\r\n"))
            self._at += blanks
            if blanks < len(text):
                return text[blanks : blanks + 1]
            window = min(4 * window, PIECE_BYTES)
        return b""

    def _ahead(self, size: int) -> bytes:
        if self._at + size > self._buffered_at + len(self._buffer):
            self._buffered_at = self._at
            self._buffer = read(self._file, self._at, self._at + max(size, _BUFFER_BYTES))
        offset = self._at - self._buffered_at
        return self._buffer[offset : offset + size]

    def _unexpected(self) -> _Stop:
        if not self._next():
            return self._cut(self._at)
        return _Stop("damaged_record", f"the JSON is damaged at byte {self._at:,}, and read so far")

    def _cut(self, size: int) -> _Stop:
        message = f"the JSON is truncated: it stops unfinished after {size:,} bytes"
        return _Stop("cut_file", self._file.damage or message)

    def _past_limit(self, how: str) -> _Stop:
        message = f"the record at byte {self._at:,} {how}, which is the limit; reading stops there"
        return _Stop("damaged_record", message)


@dataclass(frozen=True, eq=False)
class Split:
    """The offset after each whole record, and that of the bracket that closes their list.

    Both stop short of a record that is `too_deep`.
    """

    ends: NDArray[np.int64]
    closer: int | None
    too_deep: bool


def split(text: bytes) -> Split:
    """`text` starts between the objects or arrays of a list, and may stop anywhere."""
    if b"\\" in text:
        text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    codes = np.frombuffer(text, np.uint8)
    brackets = _brackets(codes)
    brackets = brackets[~_are_quoted(codes, brackets)]
    depths = (_OPENER + 1 - (codes[brackets] | _CURL)).view(np.int8).cumsum(dtype=np.int32)
    beyond = ((depths < 0) | (depths > MAX_NESTING)).nonzero()[0]
    last = beyond[0] if beyond.size else None
    ends = brackets[:last][depths[:last] == 0] + 1
    if last is None or depths[last] > 0:
        return Split(ends, None, last is not None)
    return Split(ends, int(brackets[last]), False)


def _brackets(codes: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Where they are. In one array, since new pages for more would cost more than the work."""
    apart = codes | _CURL
    apart -= _OPENER
    apart &= 0xFF ^ (_CLOSER - _OPENER)
    return np.equal(apart, 0, out=apart.view(np.bool_)).nonzero()[0]


def _are_quoted(codes: NDArray[np.uint8], places: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether an odd number of quotes comes before each place. They are counted by the 64 bytes."""
    bits = np.packbits(codes == _QUOTE, bitorder="little")
    words = np.frombuffer(bits.tobytes() + bytes(-len(bits) % 8), "<u8")
    so_far, word = np.bitwise_xor.accumulate(np.bitwise_count(words)), places >> 6
    later = np.bitwise_count(words[word] >> (places & 63).view(np.uint64))
    return ((so_far[word] ^ later) & 1).view(np.bool_)


def without_arrays(
    text: bytes, origin: int, key: str | None
) -> tuple[bytes, list[tuple[int, int]]]:
    """`text` with each array under `key` replaced by its extent, at the speed of `find`.

    Also gives the offset after each such array, in the result and in `text`.
    """
    if key is None:
        return text, [(0, 0)]
    parts: list[bytes] = []
    quoted, shifts, done, length, at = f'"{key}"'.encode(), [(0, 0)], 0, 0, 0
    while (at := text.find(quoted, at) + len(quoted)) >= len(quoted):
        if opens := _OPENS_ARRAY.match(text, at):
            start = opens.end() - 1
            if not (at := _array_end(text, start)):
                return b"".join([*parts, text[done:start]]), shifts
            parts.append(b"%b[%d,%d]" % (text[done:start], origin + start, origin + at))
            done, length = at, length + len(parts[-1])
            shifts.append((length, done))
    return b"".join([*parts, text[done:]]), shifts


def _array_end(text: bytes, start: int) -> int:
    """The offset after the array, whose strings hold no brackets, or 0 if it does not end."""
    end = text.find(b"]", start) + 1
    while end and (start := text.find(b"[", start + 1, end)) >= 0:
        end = text.find(b"]", end) + 1
    return end
