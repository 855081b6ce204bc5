"""A large table of few distinct records, with those that are alike counted and not parsed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import polars as pl

from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.readers.delimited import table as tables
from rocprof_pipeline.readers.delimited.header import Columns, Header
from rocprof_pipeline.readers.delimited.regular import read_regular
from rocprof_pipeline.readers.delimited.windows import Windows
from rocprof_pipeline.tables.diagnostics import Diagnostic

_STRETCHES_AT_ONCE = 4


def counted_batches(
    table: tables.CsvTable, columns: Columns, number: str, count: str
) -> Iterator[pl.DataFrame | Diagnostic]:
    """As `table.batches`. A batch with a column `count` has so many records in each row.

    `number` names a column of integers that has many values, unlike all the others together.
    """
    if table.size < tables.FOLDED_BYTES or table.file.damage or not table.has(number):
        yield from table.batches(columns)
        return
    types = {name: kind for name, kind in columns.types.items() if table.has(name)}
    windows, stretches = Windows(table.file, table.header), table.stretches()

    def read(some: list[tuple[int, int]]) -> list[pl.DataFrame | Diagnostic]:
        start, stop = some[0][0], some[-1][1]
        # A stretch that goes on for longer has a line beyond the limit.
        if stop - start <= 2 * _STRETCHES_AT_ONCE * windows.usual_size:
            text = windows.read(start, stop)
            frame = _counted(text, table.header, replace(columns, types=types), number, count)
            if frame is not None:
                return [frame]
        return list(replace(table, stretch=(start, stop)).batches(columns))

    for items in read_ahead(read, iter(lambda: list(islice(stretches, _STRETCHES_AT_ONCE)), [])):
        yield from items


def _counted(
    text: bytes, header: Header, columns: Columns, number: str, count: str
) -> pl.DataFrame | None:
    from rocprof_pipeline.kernels.alike_lines import HASHED, NOTES, NUMBER, START, note_lines

    roles = np.zeros(len(header.names), np.int64)
    roles[[header[name] for name in columns.types]] = HASHED
    roles[header[number]] = NUMBER
    notes = np.empty((NOTES, len(text) // (4 * len(roles))), np.uint64)
    words = np.ndarray((max(len(text) - 7, 0),), np.uint64, text, strides=(1,))
    if not (lines := note_lines(np.frombuffer(text, np.uint8), words, roles, notes)):
        return None
    starts = np.append(notes[START, :lines].astype(np.int64), len(text))
    _, firsts, kinds = np.unique(notes[HASHED, :lines], return_index=True, return_inverse=True)
    bounds = zip(starts[firsts].tolist(), starts[firsts + 1].tolist(), strict=True)
    distinct = read_regular(b"".join(text[start:stop] for start, stop in bounds), header, columns)
    if distinct is None or distinct.height != len(firsts):
        return None
    each = pl.DataFrame({number: notes[NUMBER, :lines].astype(np.int64), "kind": kinds})
    counts = each.group_by(number, "kind", maintain_order=True).len(count)
    return distinct[counts["kind"]].with_columns(counts[number, count])
