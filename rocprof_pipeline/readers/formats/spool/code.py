"""Code objects and PC samples, from their frames."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from rocprof_pipeline.readers.code_objects import CodeObject
from rocprof_pipeline.readers.formats.spool.frames import Cursor, Kind

# Where each column lies in a PC_SAMPLE frame: the word, its first bit and the width.
_FIELDS = {
    "xcc": ("hw_id", 0, 6),
    "slot": ("hw_id", 6, 7),
    "simd": ("hw_id", 13, 2),
    "cu": ("hw_id", 19, 4),
    "shader_array": ("hw_id", 23, 1),
    "shader_engine": ("hw_id", 24, 5),
    "workgroup_id_x": ("workgroup_x_y", 0, 32),
    "workgroup_id_y": ("workgroup_x_y", 32, 32),
    "workgroup_id_z": ("workgroup_z_wave_count", 0, 32),
    "wave_in_group": ("state", 32, 8),
}
_IS_STOCHASTIC = ("state", 48, 1)
_STOCHASTIC_FIELDS = {
    "wave_count": ("workgroup_z_wave_count", 32, 32),
    "stall_reason": ("state", 0, 4),
    "issued": ("state", 40, 1),
    "instruction_type": ("state", 41, 5),
}


def code_objects(cursor: Cursor, size: int) -> list[CodeObject]:
    """Only the places of their parts are kept. An image ends where a part was lost."""
    parts: dict[int, list[tuple[int, int]]] = {}
    for window in cursor.windows(size):
        start = cursor.position - window.words.nbytes
        for part in window.frames(Kind.CODE).iter_rows(named=True):
            own = parts.setdefault(part["code_object"], [])
            is_next = part["offset"] == sum(length for _, length in own)
            if is_next and 0 <= part["bytes"] <= 8 * (part["stop"] - part["tail"]):
                own.append((start + 8 * part["tail"], part["bytes"]))
    return [
        CodeObject(cursor.source, number, partial(_image, cursor.path, own))
        for number, own in parts.items()
    ]


def _image(path: Path, parts: list[tuple[int, int]]) -> bytes:
    with path.open("rb") as file:
        return b"".join(os.pread(file.fileno(), length, start) for start, length in parts)


def pc_samples(cursor: Cursor, size: int) -> Iterator[pl.DataFrame]:
    is_stochastic = _bits(*_IS_STOCHASTIC) == 1
    for window in cursor.windows(size):
        yield window.frames(Kind.PC_SAMPLE).select(
            *("time_ns", "dispatch_id", "code_object", "address"),
            pl.col("exec_mask").reinterpret(signed=False),
            **{name: _bits(*place) for name, place in _FIELDS.items()},
            **{n: pl.when(is_stochastic).then(_bits(*at)) for n, at in _STOCHASTIC_FIELDS.items()},
        )


def _bits(word: str, first: int, width: int) -> pl.Expr:
    return pl.col(word) // (1 << first) % (1 << width)
