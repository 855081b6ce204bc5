"""The dispatches of a process, merged over its sections a window at a time, and their kernels."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from rocprof_pipeline.assembly.cache import HeldFrame
from rocprof_pipeline.assembly.keys import HUGE_ID, MAX_REPLAYS, Keys, key_of
from rocprof_pipeline.readers.records import NO_AGENT, STATED
from rocprof_pipeline.readers.sdk.rows import without_zero_times
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import ROWS_A_QUERY, conform, numbers

WINDOW_ROWS = 1 << 16
_ROWS_PER_MARK = 1 << 8
_ID = "dispatch_id"
Kernel = dict[str, Any]
# Kernel_Id is not among them: it differs between runs of one program, and between GPUs.
_IDENTITY = ("kernel_name", "mangled_name", "vgpr_count", "accum_vgpr_count", "sgpr_count")
_DECORATION = re.compile(r"\(anonymous namespace\)|\[[^\]]*\]|\.kd$")
_OPERATOR = re.compile(r"\boperator(?:\(\)|\"\" ?\w+|[<>]{1,2}=?(?=\()|[-+*/%&|^~!=]+)")
_BRACKET = re.compile(r"([<>(){}])")
_MANGLED = re.compile(r"_Z(N?)[KL]?(?=[0-9])")
_LENGTH = re.compile(r"L?([0-9]{1,6})")


@dataclass(frozen=True)
class _Piece:
    """Rows sorted by ID. `marks` is a thinned copy of the IDs, from which windows are cut."""

    marks: Keys
    highest: int
    rows: HeldFrame


class DispatchRows:
    """The dispatch rows of one section, and what must be known of them all without loading them."""

    def __init__(self, source: str, budget: float, diagnostics: list[Diagnostic]) -> None:
        self.pieces: dict[int, list[_Piece]] = {}
        self.height = self.untimed = 0
        self.kernel_ids: set[int | None] = set()
        self.agent_ids: set[int] = set()
        self.huge_ids: set[int] = set()
        self.reversed: set[tuple[int, int]] = set()
        self.repeats: dict[tuple[int, int], int] = {}
        self._source, self._budget, self._diagnostics = source, budget, diagnostics

    def add(self, frame: pl.DataFrame) -> None:
        frame = conform(frame, STATED["dispatches"], _columns_of(frame))
        frame, untimed = without_zero_times(frame)
        self.untimed += untimed
        replays = numbers(frame.drop_in_place("replay"), 0)
        ids = numbers(frame[_ID], -1)
        keyed = (ids >= 0) & (replays >= 0) & (replays < MAX_REPLAYS)
        if lost := len(ids) - int(keyed.sum()):
            message = f"a dispatch has no valid ID, or comes more than {MAX_REPLAYS} times"
            self._diagnostics.append(Diagnostic("damaged_record", self._source, message, lost))
        for replay in np.flatnonzero(np.bincount(replays[keyed])).tolist():
            chosen = keyed & (replays == replay)
            self._add_piece(frame if chosen.all() else frame.filter(chosen), replay)

    def _add_piece(self, frame: pl.DataFrame, replay: int) -> None:
        frame = _sorted(frame)
        ids = frame[_ID].to_numpy()
        piece = _Piece(ids[::_ROWS_PER_MARK].copy(), int(ids[-1]), HeldFrame(frame, self._budget))
        self.pieces.setdefault(replay, []).append(piece)
        self.height += frame.height
        self.kernel_ids.update(_distinct(frame["kernel_id"], None))
        self.agent_ids.update(_distinct(frame["agent_id"], NO_AGENT))
        self.huge_ids.update(ids[np.searchsorted(ids, HUGE_ID) :].tolist())
        if {"start_ns", "end_ns"} <= set(frame.columns):
            backwards = frame[_ID].filter(frame["end_ns"] < frame["start_ns"])
            self.reversed.update((replay, dispatch_id) for dispatch_id in backwards)

    def window(
        self, replay: int, first: int, last: int, columns: Collection[str]
    ) -> pl.DataFrame | None:
        parts = []
        for piece in self.pieces.get(replay, ()):
            if piece.marks[0] <= last and piece.highest >= first:
                frame = piece.rows.load(columns)
                ids = frame[_ID].to_numpy()
                part = frame[int(ids.searchsorted(first)) : int(ids.searchsorted(last, "right"))]
                # A slice keeps its whole piece alive, and shuffled rows touch every piece.
                parts.append(part if 2 * part.height > frame.height else _copied(part))
        if not parts:
            return None
        rows = _sorted(parts[0] if len(parts) == 1 else pl.concat(parts, how="diagonal"))
        ids = rows[_ID].to_numpy()
        if (new := ids[1:] != ids[:-1]).all():
            return rows
        self.repeats[replay, first] = len(new) - int(new.sum())
        return rows.filter(np.r_[True, new])


def merged(
    sections: Sequence[DispatchRows], columns: Collection[str]
) -> Iterator[tuple[int, pl.DataFrame]]:
    """Replays with their rows, in order. An earlier section wins, and a later fills its nulls."""
    columns = {_ID, *columns}
    for replay in sorted({replay for section in sections for replay in section.pieces}):
        pieces = [section.pieces.get(replay, []) for section in sections]
        marks = np.sort(np.concatenate([piece.marks for its in pieces for piece in its]))
        step = max(WINDOW_ROWS // _ROWS_PER_MARK, 1) * sum(map(bool, pieces))
        for first, after in pairwise([*np.unique(marks[::step]).tolist(), 1 << 63]):
            parts = (section.window(replay, first, after - 1, columns) for section in sections)
            yield replay, reduce(_filled, (part for part in parts if part is not None))


def _columns_of(frame: pl.DataFrame) -> list[str]:
    present = {_ID, "replay", "kernel_id", "agent_id", *frame.columns}
    return [name for name in STATED["dispatches"] if name in present]


def _distinct(ids: pl.Series, for_null: Any) -> list[Any]:
    """Without polars' threads, whose waking costs a small batch more than the work."""
    if ids.has_nulls():
        return [for_null, *_distinct(ids.drop_nulls(), for_null)]
    return list(np.unique(ids.to_numpy()).tolist())


def _sorted(frame: pl.DataFrame) -> pl.DataFrame:
    return frame if frame[_ID].is_sorted() else frame.sort(_ID, maintain_order=True)


def _copied(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([frame[:1], frame[1:]], rechunk=True)


def _filled(earlier: pl.DataFrame, later: pl.DataFrame) -> pl.DataFrame:
    if not earlier[_ID].equals(later[_ID]):
        ids = pl.concat([earlier[_ID], later[_ID]]).unique().sort().to_frame()
        earlier = ids.join(earlier, on=_ID, how="left", maintain_order="left")
        later = ids.join(later, on=_ID, how="left", maintain_order="left")
    columns = dict(zip(earlier.columns, earlier.get_columns(), strict=True))
    for name, other in zip(later.columns, later.get_columns(), strict=True):
        mine = columns.setdefault(name, other)
        if mine is not other and mine.has_nulls() and other.count():
            columns[name] = mine.zip_with(mine.is_not_null(), other)
    return pl.DataFrame(list(columns.values()))


def launched(
    described: Iterable[pl.DataFrame],
    kernel_ids: Collection[int | None],
    completed: Callable[[Kernel], Kernel],
) -> dict[int | None, Kernel]:
    """A row of `kernels` for each ID. The first description wins, and later ones fill its nulls."""
    kernels: dict[int | None, Kernel] = {kernel_id: {} for kernel_id in kernel_ids}
    wanted = [kernel_id for kernel_id in kernel_ids if kernel_id is not None]
    for frame in described:
        # A library brings tens of thousands of symbols, of which few are launched.
        is_long = len(frame) > len(wanted) + ROWS_A_QUERY
        used = frame.filter(frame["kernel_id"].is_in(wanted)) if is_long else frame
        for row in used.iter_rows(named=True):
            if (kernel := kernels.get(row["kernel_id"])) is not None:
                kernel.update({name: row[name] for name in row if kernel.get(name) is None})
    for kernel in kernels.values():
        kernel |= completed(kernel)
        kernel["kernel_key"] = key_of(*map(kernel.get, _IDENTITY))
    return dict(sorted(kernels.items(), key=lambda item: -1 if item[0] is None else item[0]))


def short_name(name: str | None) -> str | None:
    """The name without return type, namespaces, templates and arguments."""
    if name is None:
        return None
    if mangled := _MANGLED.match(name):
        return _last_identifier(name, mangled.end(), nested=bool(mangled[1])) or name
    plain = _DECORATION.sub("", name)
    if operator := _OPERATOR.search(_outside_brackets(plain, keep="operator")):
        return operator[0]
    if not re.search(r"\w[<(]|::", plain):
        return plain.strip() or name
    words = re.findall(r"[\w$.]+", _outside_brackets(plain))
    return next((word for word in reversed(words) if word != "const"), name)


def _outside_brackets(text: str, keep: str | None = None) -> str:
    """`text` less all that is bracketed. From a part that ends in `keep` on, nothing is dropped."""
    parts, kept, depth = _BRACKET.split(text), [], 0
    for index, part in enumerate(parts):
        if index % 2:
            depth = depth + 1 if part in "<({" else max(depth - 1, 0)
        elif depth == 0:
            if keep and keep in part:
                return "".join(parts[index:])
            kept.append(part)
    return " ".join(kept)


def _last_identifier(symbol: str, position: int, *, nested: bool) -> str:
    """In a mangled name, each namespace and then the function is its length and its letters."""
    identifier = ""
    while (length := _LENGTH.match(symbol, position)) and (nested or not identifier):
        position = length.end() + int(length[1])
        identifier = symbol[length.end() : position]
    return identifier
