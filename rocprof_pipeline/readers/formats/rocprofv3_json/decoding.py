"""From the pieces of one process to records, and from records to columns."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
import polars as pl

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.large_json import JsonPath, Outline, Piece, Shape, split
from rocprof_pipeline.readers.sdk.rows import mended
from rocprof_pipeline.tables.diagnostics import Diagnostic

TOOL = "rocprofiler-sdk-tool"
COUNTER_RECORDS = "callback_records/counter_collection"
BATCH_RECORDS = 1 << 12
_GROUPS = ("strings", "callback_records", "buffer_records")

Record = TypeVar("Record")


def _enters(path: JsonPath, first: bytes) -> bool:
    """The document, its list of processes, each of them, and their groups of lists."""
    if len(path) == 3:
        return path[2] in _GROUPS and first == b"{"
    return len(path) < 3 and path[:1] in ((), (TOOL,))


def member_of(path: JsonPath) -> str:
    """Such as "buffer_records/kernel_dispatch"."""
    return "/".join(map(str, path[2:]))


def outline_of(file: SourceFile) -> Outline:
    return Outline(
        file, Shape(_enters, lambda at: "records" if member_of(at) == COUNTER_RECORDS else None)
    )


@dataclass(frozen=True)
class Decoder:
    """One reading of some of a process's records. It gathers `diagnostics` on its way."""

    outline: Outline
    process: int
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def pieces(self, path: str) -> Iterator[Piece]:
        pieces = self.outline.member((TOOL, self.process, *path.split("/")))
        return (piece for piece in pieces if not piece.is_scalar)

    def members(self) -> Iterator[tuple[str, Piece]]:
        own = (piece for piece in self.outline if piece.path[:2] == (TOOL, self.process))
        return ((member_of(piece.path), piece) for piece in own if not piece.is_scalar)

    def all(self, path: str, kind: type[Record]) -> list[Record]:
        return [record for piece in self.pieces(path) for record in self.records(piece, kind)]

    def batches(
        self, path: str, kind: type, integers: Mapping[str, str], **texts: str
    ) -> Iterator[pl.DataFrame]:
        records: list[Any] = []
        for piece in self.pieces(path):
            records += self.records(piece, kind)
            if len(records) >= BATCH_RECORDS:
                yield columns(records, integers, **texts)
                records = []
        yield columns(records, integers, **texts)

    def frame(
        self, path: str, kind: type, integers: Mapping[str, str], **texts: str
    ) -> pl.DataFrame:
        return pl.concat(self.batches(path, kind, integers, **texts))

    def quiet(self) -> "Decoder":
        """For records whose diagnostics another section reports."""
        return Decoder(self.outline, self.process)

    def records(self, piece: Piece, kind: type[Record]) -> list[Record]:
        """The piece's sound records. A damaged one costs only itself.

        Decoding is lax, since scripts write the integer 7 again as 7.0 or "7".
        """
        text = self.outline.text(piece)
        if not text.isascii():
            (decoded,), replaced = mended([text], self.outline.file.name)
            text = decoded.encode()
            self.diagnostics.extend(replaced)
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(b"[%b]" % text, type=list[kind], strict=False)  # type: ignore[valid-type]
        records = []
        for start, end in pairwise([0, *split(text).ends, len(text)]):
            try:
                if record := text[start:end].lstrip(b", \t\r\n"):
                    records.append(msgspec.json.decode(record, type=kind, strict=False))
            except msgspec.DecodeError as error:
                self.lose(member_of(piece.path), error)
        return records

    def lose(self, path: str, error: Exception) -> None:
        # Without its place, the cause is the same for all records that share it.
        cause = str(error).partition(" (byte")[0] if type(error) is msgspec.DecodeError else error
        message = f"a record of {path.rpartition('/')[2]} is left out: {cause}"
        self.diagnostics.append(Diagnostic("damaged_record", self.outline.file.name, message))


def columns(records: list[Any], integers: Mapping[str, str], **texts: str) -> pl.DataFrame:
    """A column for each dotted path into the records. An integer beyond Int64 is null."""

    def series(paths: Mapping[str, str], kind: pl.DataType) -> Iterable[pl.Series]:
        for name, path in paths.items():
            yield pl.Series(name, list(map(attrgetter(path), records)), kind, strict=False)

    return pl.DataFrame([*series(integers, pl.Int64()), *series(texts, pl.String())])
