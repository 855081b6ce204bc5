"""The events of a trace as columns, a few megabytes of the file at a time on each core."""

import json
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any, cast

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.kernels import json_events as scanner
from rocprof_pipeline.kernels.json_events import INTEGER, MISSING, TEXT, THOUSANDTHS, Text
from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.readers.formats.kineto.header import Trace
from rocprof_pipeline.readers.large_json import MAX_RECORD_BYTES
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import repeated

PIECE_BYTES = 1 << 24
# Columns that lie a power of two apart would push each other out of the processor's cache.
_MOST_EVENTS, _MOST_TEXTS = 50_008, 1 << 16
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


def gathered(values: list[Any], places: NDArray[Any], kind: Any) -> pl.Series:
    if not any(value is not None for value in values):
        return repeated(None, kind, len(places))
    return pl.Series(values, dtype=kind)[places]


@dataclass(frozen=True, eq=False)
class Events:
    """Some `rows` of each column in `values`. A text is a row of `extents`: its place in `raw`."""

    raw: memoryview
    extents: NDArray[np.int64]
    values: NDArray[np.int64]
    rows: NDArray[np.int64]

    @classmethod
    def none(cls) -> "Events":
        extents, values = np.zeros((1, 3), np.int64), np.zeros((len(_COLUMNS), 0), np.int64)
        return cls(memoryview(b""), extents, values, np.arange(0))

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, chosen: NDArray[np.bool_]) -> "Events":
        return Events(self.raw, self.extents, self.values, self.rows[chosen])

    def _of(self, key: str) -> NDArray[np.int64]:
        return self.values[_COLUMNS[key]].take(self.rows)

    def has(self, key: str) -> NDArray[np.bool_]:
        return self._of(key) != MISSING

    def numbers(self, key: str) -> pl.Series:
        values = self._of(key)
        absent = np.flatnonzero(values == MISSING)
        if 0 < len(absent) == len(values):
            return repeated(None, pl.Int64(), len(values))
        return pl.Series(values).scatter(absent, None) if len(absent) else pl.Series(values)

    def distinct(self, key: str, convert: Callable[[bytes], Any]) -> tuple[list[Any], NDArray[Any]]:
        """Each distinct text converted, after None for a missing one, and each event's place."""
        places = np.maximum(self._of(key), 0)
        is_used = np.zeros(len(self.extents), np.bool_)
        is_used[places] = is_used[0] = True
        used, renumbered = np.flatnonzero(is_used), np.empty(len(is_used), np.uint32)
        renumbered[used] = np.arange(len(used))
        extents = self.extents[used[1:], 1:].tolist()
        converted = [None, *(convert(bytes(self.raw[start:stop])) for start, stop in extents)]
        return converted, renumbered.take(places)

    def column(
        self, key: str, convert: Callable[[bytes], Any] = as_text, kind: Any = pl.String
    ) -> pl.Series:
        return gathered(*self.distinct(key, convert), kind)

    def where(self, key: str, test: Callable[[bytes], bool]) -> "Events":
        met, places = self.distinct(key, test)
        return self.only(np.array(met, np.bool_)[places])


@dataclass
class _Piece:
    """Some of a file's `text`, what was `made` of its events, and the `rest` that none took."""

    text: Text
    is_last: bool
    rest: bytes = b""
    is_closed: bool = False
    damaged: int = 0
    made: list[Any] = field(default_factory=list)


def scanned(trace: Trace, make: Callable[[Events], Any]) -> Iterator[Any]:
    """What `make` makes of each batch of events, and any `Diagnostic`.

    The memory of the events is used again once `make` has returned.
    """
    file, header, spare = trace.file, trace.header, list[Text]()
    scan = partial(_Scanner(_keys()).scan, make)
    rest, damaged, is_closed = b"", 0, False
    for piece in (map if trace.side_by_side else read_ahead)(scan, _pieces(trace, spare)):
        memory = cast("Text", piece.text.base)
        if rest:
            joined = np.concatenate([np.frombuffer(rest, np.uint8), piece.text])
            piece = scan(_Piece(joined, piece.is_last))
        spare.append(memory)
        yield from piece.made
        rest, damaged = piece.rest, damaged + piece.damaged
        if is_closed := piece.is_closed:
            break
    if damaged:
        message = f"an event is not valid JSON, or is longer than {MAX_RECORD_BYTES:,} bytes"
        yield Diagnostic("damaged_record", file.name, message, damaged)
    if file.damage or not (is_closed and header.ends_in_bracket):
        message = f"the JSON is truncated: it stops unfinished after {header.size:,} bytes"
        yield Diagnostic("cut_file", file.name, file.damage or message)


def _pieces(trace: Trace, spare: list[Text]) -> Iterator[_Piece]:
    """They lie in `spare` memory where there is some: fresh pages cost more than their scan."""
    left, look = trace.header.size - trace.header.events_at, min(_LOOK_BYTES, PIECE_BYTES // 2)
    with trace.file.stream() as stream:
        stream.read(trace.header.events_at)
        carried = b""
        while left > 0:
            text = spare.pop() if spare else np.empty(min(PIECE_BYTES, left + look), np.uint8)
            text.data[: len(carried)] = carried
            count = stream.readinto(text.data[len(carried) :])  # type: ignore[attr-defined]
            left, stop = left - count if count else 0, len(carried) + count
            between = _BETWEEN_EVENTS.search(text.data, stop - look, stop) if left > 0 else None
            cut = between.end() if between else stop
            carried = text[cut:stop].tobytes()
            yield _Piece(text[:cut], left <= 0)


class _Scanner(threading.local):
    """Each thread keeps its arrays."""

    def __init__(self, keys: NDArray[np.int64]) -> None:
        self._keys = keys
        self._values = np.empty((len(_COLUMNS), _MOST_EVENTS), np.int64)
        self._slots = np.empty(2 * _MOST_TEXTS, np.int64)
        self._extents = np.empty((_MOST_TEXTS, 3), np.int64)

    def scan(self, make: Callable[[Events], Any], piece: _Piece) -> _Piece:
        text, at, values, extents = piece.text, 0, self._values, self._extents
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
            may_be = is_damaged or (state == scanner.MORE and piece.is_last)
            if may_be and (following := _BETWEEN_EVENTS.search(text.data, at)):
                at, piece.damaged = following.end(), piece.damaged + 1
                continue
            piece.rest = b"" if is_damaged or is_closed else text[at:].tobytes()
            piece.damaged, piece.is_closed = piece.damaged + is_damaged, is_closed
            return piece
