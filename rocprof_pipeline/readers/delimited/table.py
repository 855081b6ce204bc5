"""A CSV file as typed batches: each window takes the fastest path that reads it rightly."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import polars as pl

from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.readers.delimited import numbers
from rocprof_pipeline.readers.delimited.careful import CarefulReading, read_unended
from rocprof_pipeline.readers.delimited.header import Columns, Header, find_header
from rocprof_pipeline.readers.delimited.regular import (
    folds_well,
    listed,
    read_folded,
    read_regular,
    read_split,
    with_matrix,
)
from rocprof_pipeline.readers.delimited.windows import (
    MAX_RECORD_BYTES,
    Window,
    Windows,
    after_last_break,
    opened,
    unix_lines,
)
from rocprof_pipeline.readers.files import HEAD_BYTES, SourceFile
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

# Below this size, folding lines saves less than compiling the kernel costs.
FOLDED_BYTES = 64 << 20
# A task of folding is this many windows.
_WINDOWS_FOLDED = 16

Reading = tuple[pl.DataFrame, list[Diagnostic]]


def find_table(file: SourceFile, *names: str) -> "CsvTable | None":
    """The table whose header has all of `names`, in any spelling. This reads the file's head."""
    header = find_header(file.head, names)
    if header and header.end == HEAD_BYTES:
        with opened(file) as stream:
            header = find_header(stream.read(MAX_RECORD_BYTES), names)
    return CsvTable(file, header) if header else None


@dataclass(frozen=True)
class CsvTable:
    """`stretch` is the bytes of the records that are wanted, if not all are."""

    file: SourceFile
    header: Header
    stretch: tuple[int, int] | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The columns, as the file spells them."""
        return self.header.names

    @property
    def size(self) -> int:
        """Bytes of content."""
        return self._windows.size

    @cached_property
    def _windows(self) -> Windows:
        return Windows(self.file, self.header)

    def has(self, *names: str) -> bool:
        return all(name in self.header for name in names)

    def stretches(self) -> Iterator[tuple[int, int]]:
        """The table in pieces of some megabytes, each of which can be read as a `stretch`."""
        windows = self._windows
        for start, stop in windows.between(self.header.end, self.size, windows.usual_size):
            yield start, stop or self.size

    def batches(self, columns: Columns) -> Iterator[pl.DataFrame | Diagnostic]:
        """The records in the file's order, some megabytes at a time, and then what was amiss.

        Columns are named as in `columns`. Spaces around a text may or may not be kept.
        """
        columns = self._present(columns)
        alike: dict[tuple[str, str], Diagnostic] = {}
        for frame, diagnostics in self._readings(columns):
            for new in diagnostics:
                # Messages differ by their example; the first word is the column, if there is one.
                key = new.code, new.message.split()[0]
                old = alike.setdefault(key, replace(new, count=0))
                alike[key] = replace(old, count=old.count + new.count)
            if frame.height:
                yield frame
        yield from alike.values()

    def read(self, columns: Columns) -> Reading:
        """All records at once, for a table that is known to be small."""
        items = list(self.batches(columns))
        frames = [item for item in items if isinstance(item, pl.DataFrame)]
        empty = pl.DataFrame(schema=self._present(columns).types)
        return pl.concat([empty, *frames]), [item for item in items if isinstance(item, Diagnostic)]

    def ends(self, columns: Columns) -> pl.DataFrame:
        """A quick look: some of the first records and some of the last."""
        columns = self._present(columns)
        frame, diagnostics = self._reading(window := self._windows.ends(), columns)
        frame = listed(frame, columns)
        if not diagnostics and self.header.end + len(window) == self.size:
            self._whole[:] = [(columns, frame.clone())]
        return frame

    def samples(self, columns: Columns) -> pl.DataFrame:
        """Another: a few records from between the `ends`."""
        columns, lines = self._present(columns), self._windows.samples()
        frame = read_regular(unix_lines(lines), self.header, columns)
        return pl.DataFrame(schema=columns.types) if frame is None else frame

    @cached_property
    def _whole(self) -> list[tuple[Columns, pl.DataFrame]]:
        """The `ends` of a sound file that is no longer than they are, so that it is parsed once."""
        return []

    def _present(self, columns: Columns) -> Columns:
        for name in columns.required:
            if not self.has(name):
                raise SourceError(self.file.name, f"its header has no column {name}")
        types = {name: kind for name, kind in columns.types.items() if self.has(name)}
        free_text = columns.free_text if columns.free_text and self.has(columns.free_text) else None
        return replace(columns, types=types, free_text=free_text)

    def _readings(self, columns: Columns) -> Iterator[Reading]:
        large = self.size >= FOLDED_BYTES and self.header.separator == ","
        folds = large and columns.listed and folds_well(self.header, columns, self.ends(columns))
        size = self._windows.usual_size * (_WINDOWS_FOLDED if folds else 1)
        by_kernel = folds or (large and columns.matrix)
        read = partial(self._by_kernel if by_kernel else self._plain, columns=columns)
        windows = self._windows.between(*(self.stretch or (self.header.end, self.size)), size)
        coarse = False
        for readings in (read_ahead if self.size > size else map)(read, windows):
            for frame, diagnostics in readings:
                # A last batch may have too few rows to show it.
                times = [name for name in columns.interval or () if name in frame]
                if coarse := coarse or any(numbers.are_too_coarse(frame[name]) for name in times):
                    message = "its times keep only 15 digits, too few for a duration, and are null"
                    diagnostics.append(
                        Diagnostic("digits_lost", self.file.name, message, frame.height)
                    )
                    frame = frame.with_columns(frame[name].clear(frame.height) for name in times)
                yield frame, diagnostics + self._lost_digits(frame, columns)
        ended = self._windows.read(self.header.end - 1, self.header.end) in b"\r\n"
        if cause := self.file.damage or (not ended and "it stops within its header"):
            yield pl.DataFrame(), [Diagnostic("cut_file", self.file.name, cause)]

    def _by_kernel(self, window: Window, columns: Columns) -> list[Reading]:
        start, stop = window
        end = stop or self.size
        pieces = self._windows.pieces(start, end)
        if columns.listed:
            frame = read_folded(pieces, self.header, columns)
        else:
            frame = read_split(pieces, end - start, self.header, columns) if stop else None
        if frame is not None:
            return [(frame, [])]
        smaller = self._windows.between(start, end, self._windows.usual_size)
        return [reading for each in smaller for reading in self._plain(each, columns)]

    def _plain(self, window: Window, columns: Columns) -> list[Reading]:
        start, stop = window
        for known, frame in self._whole if window == (self.header.end, self.size) else ():
            is_part = columns.types.items() <= known.types.items()
            if is_part and replace(known, types=columns.types) == columns:
                return [(frame[list(columns.types)], [])]
        if stop:
            frame, diagnostics = self._reading(self._windows.read(start, stop), columns)
        else:
            lines = self._windows.read(start, start + self._windows.usual_size)
            frame, diagnostics = self._whole_lines(lines, columns)
            message = f"a line is over {MAX_RECORD_BYTES:,} bytes long, and reading ends there"
            diagnostics.append(Diagnostic("damaged_record", self.file.name, message))
        return [(with_matrix(listed(frame, columns), columns), diagnostics)]

    def _reading(self, window: bytes, columns: Columns) -> Reading:
        frame, diagnostics = self._whole_lines(window, columns)
        end = after_last_break(window)
        if self.file.damage or not window[end:].strip(b" ,;\t|"):
            return frame, diagnostics
        record, of_last = read_unended(self._careful(columns), window[end:], window[:end][-64:])
        return pl.concat([frame, record]), diagnostics + of_last

    def _whole_lines(self, window: bytes, columns: Columns) -> Reading:
        window = unix_lines(window[: after_last_break(window)])
        if (frame := read_regular(window, self.header, columns)) is not None:
            return frame, []
        careful = self._careful(columns)
        return careful.frame(window), careful.diagnostics

    def _lost_digits(self, frame: pl.DataFrame, columns: Columns) -> list[Diagnostic]:
        message = "{} keeps only 15 digits, as after a spreadsheet"
        return [
            Diagnostic("rounded_values", self.file.name, message.format(name), frame.height)
            for name, kind in columns.types.items()
            if isinstance(kind, pl.Int64) and numbers.lost_last_digit(frame[name])
        ]

    def _careful(self, columns: Columns) -> CarefulReading:
        return CarefulReading(self.file.name, self.header, columns, self.file.head)
