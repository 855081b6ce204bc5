"""The spool's bytes: what the tool library in `capture/tool` writes, one file a process.

All is little-endian 64-bit words. The file starts with `MAGIC`, the version, and the number of
frames that could not be written. Each frame has a header word: its length in bytes (32 bits), its
kind (16), and the sum of all its words, less this field, modulo 65521 (16). Then come the `WORDS`
of its kind and a tail, which is padded with zeros. A tail of text has U+001F after each field.

PROCESS, AGENT   text: names and values in turn
KERNEL           text: the name, the symbol, the ID of its code object
LAYOUT           `count` rows of `INSTANCE_WORDS`, then text: the names that `counter` indexes
SAMPLES          `count` values, one a row of its layout: uint32 if `value_bytes` is 4, else float64
CALL             text: the domain, the function, then names and values of arguments in turn
RANGE            text: the message
DIAGNOSTIC       text: a diagnostic's code and message
CODE             `bytes` of a code object's ELF image, from `offset` on
PC_SAMPLE        none; `code.py` has the fields within its words

Version 1 lacks CODE, PC_SAMPLE, a kernel's code object, and a HIP call's arguments and status. Only
from version 2 may a name in a LAYOUT be several for one event, with "=" between.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rocprof_pipeline.readers.sdk.rows import mended
from rocprof_pipeline.tables.declarations import DIMENSIONS
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

MAGIC = b"RPSPOOL\n"
VERSION = 2
HEADER = struct.Struct("<8sQQ")
MAX_FRAME_BYTES = 1 << 24
_FRAMES_PER_WINDOW = 1 << 16
_SEPARATOR = "\x1f"

Words = NDArray[np.int64]
Kind = IntEnum(
    "Kind",
    "PROCESS AGENT KERNEL DISPATCH LAYOUT SAMPLES CALL COPY RANGE DIAGNOSTIC END CODE PC_SAMPLE",
)

_CALLER = ("thread_id", "correlation_id")
_TIMES = ("start_ns", "end_ns")
_DISPATCH = (
    *("dispatch_id", "agent_id", "queue_id", "kernel_id", *_CALLER, *_TIMES),
    *("scratch_bytes", "lds_bytes"),
    *(f"{name}_{axis}" for name in ("workgroup", "grid") for axis in "xyz"),
    *("device_sample", "counted"),
)
WORDS: dict[Kind, tuple[str, ...]] = {
    Kind.PROCESS: (),
    Kind.AGENT: (),
    Kind.KERNEL: (
        *("kernel_id", "vgpr_count", "accum_vgpr_count", "sgpr_count"),
        *("lds_bytes", "scratch_bytes"),
    ),
    Kind.DISPATCH: _DISPATCH,
    Kind.LAYOUT: ("layout_id", "count"),
    Kind.SAMPLES: (*_DISPATCH, "layout_id", "count", "value_bytes"),
    Kind.CALL: (*_CALLER, "parent_id", *_TIMES, "returned"),
    Kind.COPY: ("operation", "bytes", "source_agent_id", "destination_agent_id", *_CALLER, *_TIMES),
    Kind.RANGE: ("is_mark", *_CALLER, "parent_id", *_TIMES),
    Kind.DIAGNOSTIC: ("count",),
    Kind.END: ("end_ns",),
    Kind.CODE: ("code_object", "offset", "bytes"),
    Kind.PC_SAMPLE: (
        *("time_ns", "dispatch_id", "code_object", "address", "exec_mask", "hw_id"),
        *("workgroup_x_y", "workgroup_z_wave_count", "state"),
    ),
}
INSTANCE_WORDS = ("instance_id", "counter", *DIMENSIONS)
VALUE_TYPES: dict[int, type[np.number]] = {4: np.uint32, 8: np.float64}


@dataclass(eq=False)
class Window:
    """Some whole frames. Each row of `found` is a frame's first word, its length and its kind."""

    source: str
    words: Words
    found: Words
    diagnostics: list[Diagnostic]
    version: int

    def __post_init__(self) -> None:
        kinds, lengths = self.found[:, 2], self.found[:, 1]
        sound = np.zeros(len(kinds), bool)
        for kind, names in WORDS.items():
            sound |= (kinds == kind) & (lengths > len(names))
        self.found = self.found[sound]
        self.damaged("a frame is damaged", len(sound) - len(self.found))

    def damaged(self, message: str, count: int) -> None:
        if count:
            self.diagnostics.append(Diagnostic("damaged_record", self.source, message, count))

    def has(self, kind: Kind) -> bool:
        return bool((self.found[:, 2] == kind).any())

    def heads(self, kind: Kind) -> Words:
        """A row of `WORDS` for each frame of a kind."""
        return self._rows(self.found[self.found[:, 2] == kind, 0] + 1, len(WORDS[kind]), np.int64)

    def columns(self, kind: Kind) -> dict[str, Words]:
        """The `heads` by name, and the words `tail` to `stop` that are each frame's tail."""
        first, length, _ = self.found[self.found[:, 2] == kind].T
        ends = {"tail": first + 1 + len(WORDS[kind]), "stop": first + length}
        return dict(zip(WORDS[kind], self.heads(kind).T, strict=True)) | ends

    def frames(self, kind: Kind) -> pl.DataFrame:
        return pl.DataFrame(self.columns(kind))

    def values(self, tails: Words, count: int, value_bytes: int) -> NDArray[np.float64]:
        """A row of `count` values from each of the `tails`."""
        stored = self._rows(tails * (8 // value_bytes), count, VALUE_TYPES[value_bytes])
        return stored.astype(np.float64, copy=False)

    def _rows(self, starts: Words, width: int, item: type[np.number]) -> NDArray[Any]:
        if not len(starts):
            return np.empty((0, width), item)
        return sliding_window_view(self.words.view(item), width)[starts]

    def with_fields(self, frames: pl.DataFrame) -> pl.DataFrame:
        """`frames` with their tails, which are text, as a list `fields`."""
        # Every second value of this array is a tail, and the others are what lies between.
        offsets = np.append(frames.select("tail", "stop").to_numpy(order="c"), len(self.words)) * 8
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.words)]
        between = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        tails = pl.Series(between).gather_every(2)
        try:
            texts = tails.cast(pl.String)
        except pl.exceptions.PolarsError:
            decoded, diagnostics = mended(tails, self.source)
            texts = pl.Series(decoded, dtype=pl.String)
            self.diagnostics += diagnostics
        fields = texts.str.strip_chars_end("\0").str.strip_suffix(_SEPARATOR).str.split(_SEPARATOR)
        return frames.with_columns(fields=fields)

    def texts(self, kind: Kind) -> pl.DataFrame:
        return self.with_fields(self.frames(kind))


class Cursor:
    """Reads a spool from front to back, and goes on from there when the file has grown."""

    def __init__(self, source: str, path: Path) -> None:
        self.source, self.path = source, path
        self.position = HEADER.size
        self.broken = False

    @cached_property
    def header(self) -> tuple[int, int]:
        """The version, which must be one that is known, and how many frames were lost."""
        header = self._read(0, HEADER.size).tobytes()
        if len(header) < HEADER.size:
            raise SourceError(self.source, "the spool ends within its header")
        _, version, lost = HEADER.unpack(header)
        if not 1 <= version <= VERSION:
            raise SourceError(
                self.source,
                f"it is a spool of version {version}, and this release reads 1 to {VERSION}",
            )
        return version, min(lost, 1 << 32)

    def windows(self, size: int) -> Iterator[Window]:
        """The whole frames within the first `size` bytes that have not been read yet."""
        from rocprof_pipeline.kernels.spool_frames import split_frames

        while self.position < size and not self.broken:
            words = self._read(self.position, min(size - self.position, MAX_FRAME_BYTES))
            found = np.empty((min(len(words), _FRAMES_PER_WINDOW), 3), np.int64)
            count, covered, self.broken = split_frames(words, MAX_FRAME_BYTES // 8, found)
            if not count and not self.broken:
                return
            self.position += 8 * covered
            window = Window(self.source, words[:covered], found[:count], [], self.header[0])
            window.damaged(
                f"the frame at byte {self.position:,} has no valid length (the limit is "
                f"{MAX_FRAME_BYTES:,} bytes), so the rest is not read",
                int(self.broken),
            )
            yield window

    def _read(self, offset: int, size: int) -> Words:
        try:
            return np.fromfile(self.path, np.int64, size // 8, offset=offset)
        except OSError as error:
            raise SourceError(self.source, error.strerror or str(error)) from error
