"""The files of a trace's waves, which are nearly all of its bytes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.records import STATED
from rocprof_pipeline.tables.declarations import WAVE_STATES
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.opcodes import STORE, VECTOR_MEMORY

Integers = NDArray[np.int64]

MAX_BYTES = 1 << 28
_TASK_BYTES = 1 << 23
_KEY = re.compile(rb'"(instructions|timeline|waitcnt)"\s*:\s*(?=\[)')
_NONE: Integers = np.empty(0, np.int64)
_ROW = 4


@dataclass(frozen=True)
class Wave:
    """`place` is its engine, SIMD, slot and turn. `life` is its begin and end, as listed."""

    number: int
    place: tuple[int, ...]
    file: SourceFile | None
    life: tuple[int, int] | None


class _Stated(msgspec.Struct):
    begin: int
    end: int
    cu: int | None = None


class _Document(msgspec.Struct):
    wave: _Stated


@dataclass
class _Parsed:
    """`lists` has the integers of each list, and where each of its inner lists begins."""

    stated: _Stated
    lists: dict[bytes, tuple[Integers, Integers]]

    def matrix(self, key: bytes, width: int) -> Integers:
        values, firsts = self.lists.get(key, (_NONE, _NONE))
        if not len(firsts):
            return np.empty((0, width), np.int64)
        found, over = divmod(len(values), len(firsts))
        if found < width or over or (firsts[1:] - firsts[:-1] != found).any():
            raise ValueError(f"a record of {key.decode()} lacks a field")
        return values.reshape(-1, found)


def _parsed(file: SourceFile) -> _Parsed:
    from rocprof_pipeline.kernels.waves import parse_lists

    if file.local().stat().st_size > MAX_BYTES:
        raise ValueError(f"it is over {MAX_BYTES:,} bytes long, which is the limit")
    text = file.local().read_bytes().removeprefix(b"\xef\xbb\xbf")
    codes, lists, rest, at = np.frombuffer(text, np.uint8), {}, [], 0
    while key := _KEY.search(text, at):
        stop = text.find(b'"', key.end())
        own = codes[key.end() : stop if stop > 0 else None]
        values, firsts = (np.empty(len(own) // 2 + 1, np.int64) for _ in range(2))
        size, count, inner = parse_lists(own, values, firsts)
        if not size:
            raise ValueError(f"its list {key[1].decode()} is cut or damaged")
        lists[key[1]] = values[:count], firsts[:inner]
        rest += [text[at : key.end()], b"null"]
        at = key.end() + size
    return _Parsed(msgspec.json.decode(b"".join([*rest, text[at:]]), type=_Document).wave, lists)


def _tasks(waves: Sequence[Wave]) -> Iterator[list[Wave]]:
    task, size = [], 0
    for wave in waves:
        task.append(wave)
        if (size := size + (wave.file.size if wave.file else 0)) >= _TASK_BYTES:
            yield task
            task, size = [], 0
    yield task


def _lost(file: SourceFile, error: Exception) -> Diagnostic:
    return Diagnostic("wave_file_lost", file.name, f"the wave is left out: {error}")


def states(waves: Sequence[Wave]) -> Iterator[pl.DataFrame | Diagnostic]:
    """Rows of `wave_states`."""
    for items in read_ahead(_states, _tasks(waves)):
        yield from items


def _states(waves: list[Wave]) -> list[pl.DataFrame | Diagnostic]:
    parts: list[Integers] = [np.empty((4, 0), np.int64)]
    lost = []
    for wave, file in ((wave, wave.file) for wave in waves if wave.file):
        try:
            parsed = _parsed(file)
            state, cycles = parsed.matrix(b"timeline", 2).T[:2]
        except (ValueError, RecursionError) as error:
            lost.append(_lost(file, error))
            continue
        starts = parsed.stated.begin + np.cumsum(cycles) - cycles
        parts.append(np.stack([np.full(len(state), wave.number), state, starts, cycles]))
    number, state, starts, cycles = np.concatenate(parts, axis=1)
    names = pl.Series([None, *WAVE_STATES, None]).gather(state.clip(0, len(WAVE_STATES) + 1))
    frame = {"wave": number, "state": names, "start_cycle": starts, "cycles": cycles}
    return [pl.DataFrame(frame), *lost]


@dataclass
class Summary:
    """What is kept of some waves. `sums` and the `pairs` of `waits` go by positions in the listing.

    The last row of `sums` is for records whose instruction the listing lacks.
    """

    sums: Integers
    waves: list[dict[str, Any]] = field(default_factory=list)
    waits: list[pl.DataFrame] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def wave_rows(self) -> pl.DataFrame:
        return pl.DataFrame(self.waves, STATED["waves"], strict=False)


class _Code:
    """The listing as arrays, with one more position for unknown code."""

    def __init__(self, rows: pl.DataFrame) -> None:
        def are(pattern: str) -> NDArray[np.bool_]:
            return np.append(rows["instruction"].str.contains(pattern).fill_null(False), False)

        self.size = rows.height + 1
        self.stores, self.ends, self.slow = are(STORE), are("^s_endpgm"), are(VECTOR_MEMORY)
        # Row numbers have gaps only where a kernel is named, so one beyond this is damage.
        numbers = rows["row"].fill_null(-1).to_numpy()
        known = np.flatnonzero((numbers >= 0) & (numbers < 16 * self.size))
        self.positions = np.full(16 * self.size, rows.height)
        self.positions[numbers[known]] = known


def summarised(waves: Sequence[Wave], rows: pl.DataFrame) -> Summary:
    code = _Code(rows)
    whole = Summary(np.zeros((code.size, 4), np.int64))
    for part in read_ahead(partial(_summarised, code), _tasks(waves)):
        whole.sums += part.sums
        whole.waves += part.waves
        whole.diagnostics += part.diagnostics
        whole.waits = [_added([*whole.waits, *part.waits])]
    return whole


def _added(waits: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(waits).group_by("pair").agg(pl.sum("times", "cycles")).sort("pair")


def _summarised(code: _Code, waves: list[Wave]) -> Summary:
    from rocprof_pipeline.kernels.waves import add_records, share_waits

    summary = Summary(np.zeros((code.size, 4), np.int64))
    pairs, shares = [_NONE], [np.empty(0)]
    for wave in waves:
        row: dict[str, Any] = dict(zip(("shader_engine", "simd", "slot"), wave.place, strict=False))
        row["wave"] = wave.number
        if wave.life:
            row |= {"start_cycle": wave.life[0], "cycles": wave.life[1] - wave.life[0]}
        summary.waves.append(row)
        if not wave.file:
            continue
        try:
            parsed = _parsed(wave.file)
            records, timeline = parsed.matrix(b"instructions", 5), parsed.matrix(b"timeline", 2)
        except (ValueError, RecursionError) as error:
            summary.diagnostics.append(_lost(wave.file, error))
            continue
        stated, waits = parsed.stated, parsed.lists.get(b"waitcnt", (_NONE, _NONE))
        stores = add_records(records, stated.begin, code.positions, code.stores, summary.sums)
        pair, share = share_waits(records, *waits, code.positions, code.slow)
        pairs.append(pair)
        shares.append(share)
        spent = np.bincount(np.minimum(np.abs(timeline[:, 0]), 5), timeline[:, 1], 5)[1:]
        row |= {f"{name}_cycles": int(its) for name, its in zip(WAVE_STATES, spent, strict=False)}
        row |= {
            "cu": stated.cu,
            "start_cycle": stated.begin,
            "cycles": stated.end - stated.begin,
            "hits": len(records),
            "stores": stores,
            # A message or a trap may be logged after the end.
            "finished": bool(code.ends[records[-4:, _ROW]].any()),
        }
    shared = pl.DataFrame({"pair": np.concatenate(pairs), "cycles": np.concatenate(shares)})
    summary.waits.append(_added([shared.with_columns(times=pl.lit(1, pl.Int64))]))
    return summary
