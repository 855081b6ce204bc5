"""The events of a trace as columns, a few megabytes of the file at a time on each core."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.kernels import json_events as scanner
from rocprof_pipeline.kernels.json_events import INTEGER, MISSING, TEXT, THOUSANDTHS
from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.large_json import MAX_RECORD_BYTES, read
from rocprof_pipeline.tables.diagnostics import Diagnostic

PIECE_BYTES = 1 << 24
_MOST_EVENTS, _MOST_TEXTS = 1 << 16, 1 << 16
_LOOK_BYTES = 1 << 16
# Only a guess, since a text or an argument may hold the same. The scan before it bears it out.
_BETWEEN_EVENTS = re.compile(rb'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|args|ts|pid|dur|bp|id)")')
_CLOSES = re.compile(rb'\]\s*(?:\}|,?\s*(?:"|\Z))')

_OWN = {
    **dict.fromkeys(("ph", "cat", "name", "pid", "tid"), TEXT),
    **dict.fromkeys(("ts", "dur"), THOUSANDTHS),
}
_ARGUMENTS = {
    **dict.fromkeys(("Input Dims", "Input type", "Concrete Inputs", "kernel", "grid"), TEXT),
    **dict.fromkeys(("block", "Collective name", "dtype", "Process Group Name"), TEXT),
    **dict.fromkeys(("correlation", "Sequence number", "device", "stream", "bytes"), INTEGER),
    **dict.fromkeys(("shared memory", "In msg nelems", "Out msg nelems", "Group size"), INTEGER),
    "Process Group Ranks": TEXT,
    "rank": INTEGER,
}
_OLDER_NAMES = {"Input dims": "Input Dims", "size": "bytes"}
_COLUMNS = {name: column for column, name in enumerate(_OWN | _ARGUMENTS)}


@cache
def _keys() -> NDArray[np.int64]:
    keys = {(False, name): (_COLUMNS[name], kind) for name, kind in _OWN.items()}
    keys |= {(True, name): (_COLUMNS[name], kind) for name, kind in _ARGUMENTS.items()}
    keys |= {(True, old): keys[True, new] for old, new in _OLDER_NAMES.items()}
    return scanner.key_table(keys | {(False, "args"): (0, scanner.ENTERED)})


def as_text(raw: bytes) -> str | None:
    """Kineto leaves some names unescaped, and cuts others inside a character."""
    if raw == b"null":
        return None
    text = raw.decode(errors="replace")
    if "\\" in text:
        try:
            return str(json.loads(text, strict=False)).encode(errors="replace").decode()
        except ValueError:
            pass
    return text.removeprefix('"').removesuffix('"')


@lru_cache(maxsize=1 << 12)
def as_json(raw: bytes) -> str | None:
    """Without blanks, so that equal values are equal texts in any layout."""
    try:
        return None if raw == b"null" else msgspec.json.format(raw, indent=-1).decode()
    except (ValueError, RecursionError):
        return None


@dataclass(frozen=True, eq=False)
class Events:
    """The `rows` of `values`, in which a text is the row of `extents` that finds it in `raw`."""

    raw: memoryview
    extents: NDArray[np.int64]
    values: NDArray[np.int64]
    rows: NDArray[np.int64]

    @classmethod
    def none(cls) -> "Events":
        extents, values = np.zeros((1, 3), np.int64), np.zeros((0, len(_COLUMNS)), np.int64)
        return cls(memoryview(b""), extents, values, np.arange(0))

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, chosen: NDArray[np.bool_]) -> "Events":
        return Events(self.raw, self.extents, self.values, self.rows[chosen])

    def has(self, key: str) -> NDArray[np.bool_]:
        return self.values[self.rows, _COLUMNS[key]] != MISSING

    def numbers(self, key: str) -> pl.Series:
        values = self.values[self.rows, _COLUMNS[key]]
        absent = np.flatnonzero(values == MISSING)
        return pl.Series(values).scatter(absent, None) if len(absent) else pl.Series(values)

    def distinct(self, key: str, convert: Callable[[bytes], Any]) -> tuple[list[Any], NDArray[Any]]:
        """Each distinct text converted, after None for a missing one, and each event's place."""
        places = self.values[self.rows, _COLUMNS[key]].clip(0)
        used = np.zeros(len(self.extents), np.bool_)
        used[places] = used[0] = True
        extents = self.extents[used][1:, 1:].tolist()
        converted = [None, *(convert(bytes(self.raw[start:stop])) for start, stop in extents)]
        return converted, (used.cumsum() - 1)[places]

    def column(
        self, key: str, convert: Callable[[bytes], Any] = as_text, kind: Any = pl.String
    ) -> pl.Series:
        converted, places = self.distinct(key, convert)
        return pl.Series(converted, dtype=kind).gather(places)

    def where(self, key: str, test: Callable[[bytes], bool]) -> "Events":
        met, places = self.distinct(key, test)
        return self.only(np.array(met, np.bool_)[places])


@dataclass
class _Piece:
    """What was made of the events from `start` to `reached`."""

    start: int
    stop: int
    reached: int = 0
    is_closed: bool = False
    damaged: int = 0
    made: list[Any] = field(default_factory=list)


def scanned(file: SourceFile, start: int, make: Callable[[Events], Any]) -> Iterator[Any]:
    """What `make` makes of each batch of events from byte `start` on, and any `Diagnostic`.

    The memory of the events is used again once `make` has returned.
    """
    size = file.local().stat().st_size
    cuts = (_next_event(file, at) for at in range(start + PIECE_BYTES, size, PIECE_BYTES))
    scan = partial(_Scanner(file, size, _keys()).scan, make)
    reached, damaged, is_closed = start, 0, False
    for piece in read_ahead(scan, pairwise([start, *cuts, size])):
        if piece.start != reached:
            piece = scan((reached, piece.stop))
        yield from piece.made
        reached, damaged = piece.reached, damaged + piece.damaged
        if is_closed := piece.is_closed:
            break
    if damaged:
        message = f"an event is not valid JSON, or is longer than {MAX_RECORD_BYTES:,} bytes"
        yield Diagnostic("damaged_record", file.name, message, damaged)
    ending = read(file, max(0, size - _LOOK_BYTES), size).rstrip()
    if file.damage or not (is_closed and ending.endswith((b"}", b"]"))):
        message = f"the JSON is truncated: it stops unfinished after {size:,} bytes"
        yield Diagnostic("cut_file", file.name, file.damage or message)


def _next_event(file: SourceFile, at: int) -> int:
    found = _BETWEEN_EVENTS.search(read(file, at, at + min(_LOOK_BYTES, PIECE_BYTES)))
    return at + (found.end() if found else 0)


class _Scanner(threading.local):
    """Each thread keeps its arrays, since fresh pages cost more than the scan that fills them."""

    def __init__(self, file: SourceFile, size: int, keys: NDArray[np.int64]) -> None:
        self._file, self._size, self._keys = file, size, keys
        self._text = np.empty(PIECE_BYTES + _LOOK_BYTES, np.uint8)
        self._values = np.empty((_MOST_EVENTS, len(_COLUMNS)), np.int64)
        self._slots = np.empty(2 * _MOST_TEXTS, np.int64)
        self._extents = np.empty((_MOST_TEXTS, 3), np.int64)

    def _read(self, start: int, stop: int) -> NDArray[np.uint8]:
        if stop - start > len(self._text):
            self._text = np.empty(stop - start, np.uint8)
        with self._file.local().open("rb") as stream:
            stream.seek(start)
            return self._text[: stream.readinto(self._text[: stop - start].data)]

    def scan(self, make: Callable[[Events], Any], span: tuple[int, int]) -> _Piece:
        piece, text, at = _Piece(*span), self._read(*span), 0
        values, extents = self._values, self._extents
        while True:
            self._slots.fill(0)
            count, at, state = scanner.scan_events(
                text, at, self._keys, values, self._slots, extents
            )
            if count:
                events = Events(text.data, extents[: extents[0, 0] + 1], values, np.arange(count))
                piece.made.append(make(events))
            if state == scanner.FULL:
                continue
            # An event with a stray quote or bracket seems to run on over those after it.
            runs_on = state == scanner.MORE and len(text) - at > MAX_RECORD_BYTES
            is_closed = state == scanner.CLOSED and bool(_CLOSES.match(text.data, at))
            is_damaged = runs_on or not (is_closed or state == scanner.MORE)
            may_be = is_damaged or (state == scanner.MORE and piece.stop == self._size)
            if may_be and (following := _BETWEEN_EVENTS.search(text.data, at)):
                at, piece.damaged = following.end(), piece.damaged + 1
                continue
            piece.reached = piece.stop if is_damaged else piece.start + at
            piece.damaged, piece.is_closed = piece.damaged + is_damaged, is_closed
            return piece
