"""The careful path: any window of lines, split with certainty, and each problem reported.

rocprofv3 puts a name between quotes without escaping those within it. Since a table has one such
column of free text, the cells before and after it can still be counted from both ends.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import polars as pl

from rocprof_pipeline.readers.delimited import numbers
from rocprof_pipeline.readers.delimited.header import Columns, Header
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

MAX_RECORD_LINES = 100
# So that a file of damaged lines costs a few attempts a line.
_ENDS_TRIED = 8
_NO_VALUE = ["", "n/a", "N/A", "NA", "null", "None"]
_ORIGINAL = "Use the file as the profiler wrote it"
# Profilers write a column with a fixed number of decimals, and no fewer than six.
_FIXED = re.compile(rb"\.(\d{6,})(e[-+]\d\d)?\s*\Z")


def split(
    text: str, header: Header, positions: Sequence[int], free_text: int | None
) -> tuple[pl.DataFrame, int]:
    """The cells at `positions` of each record, and the number of damaged lines.

    Blank lines and repeats of the header are passed over.
    """
    separator, width = header.separator, len(header.names)
    line, cells = pl.col("text"), pl.col("cells")
    lines = (
        pl.DataFrame({"text": text.split("\n")})
        .with_row_index("line")
        .filter(line.str.contains(rf'[^\s"{separator}]'))
        .with_columns(cells=(line + separator).str.extract_all(_cell(separator)))
    )
    beyond = cells.list.slice(width).list.join("")
    regular = lines.select(
        (cells.list.join("").str.len_bytes() == line.str.len_bytes() + 1)
        & (cells.list.len() >= width)
        & ~beyond.str.contains(rf'[^\s"{separator}]')
    ).to_series()
    mended, damaged = _mended(text, lines.filter(~regular)["line"].to_list(), header, free_text)
    found = _chosen(lines.filter(regular), positions)
    if mended:
        rows = [[number, *(record[at] for at in positions)] for number, record in mended.items()]
        found = pl.concat([found, pl.DataFrame(rows, found.schema, orient="row")]).sort("line")
    names = pl.all_horizontal(pl.col(str(at)) == header.names[at] for at in positions)
    return found.filter(~names), damaged


def _cell(separator: str) -> str:
    return rf'(?: *"[^"]*" *|[^"{separator}]*)[{separator}]'


def _chosen(lines: pl.DataFrame, positions: Sequence[int]) -> pl.DataFrame:
    cells = (pl.col("cells").list.get(at).alias(str(at)) for at in positions)
    unquoted = pl.exclude("line").str.head(-1).str.strip_chars().str.strip_chars('"')
    return lines.select("line", *cells).with_columns(unquoted)


def _mended(
    text: str, irregular: list[int], header: Header, free_text: int | None
) -> tuple[dict[int, list[str]], int]:
    """The records that the irregular lines hold, by first line, and how many hold none."""
    if not irregular:
        return {}, 0
    lines, suspects = text.split("\n"), set(irregular)
    mender = _Mender(header, free_text)
    mended = {at: record for at in irregular if (record := mender.record(lines[at]))}
    suspects -= mended.keys()
    damaged = 0
    for first in irregular:
        if first not in suspects:
            continue
        for last in islice(_continuations(lines, first, suspects), _ENDS_TRIED):
            if record := mender.record("\n".join(lines[first : last + 1])):
                mended[first] = record
                suspects -= set(range(first, last + 1))
                break
        else:
            damaged += 1
    return mended, damaged


def _continuations(lines: list[str], first: int, suspects: set[int]) -> Iterator[int]:
    """The lines where a text with line breaks could end. It never swallows a sound record."""
    if '"' not in lines[first]:
        return
    for at in range(first + 1, min(first + MAX_RECORD_LINES, len(lines))):
        if at not in suspects and lines[at].strip():
            return
        if '"' in lines[at]:
            yield at


class _Mender:
    """Reads one record with quotes or line breaks inside a cell."""

    def __init__(self, header: Header, free_text: int | None) -> None:
        self._header, self._free_text = header, free_text
        separator = f"[{header.separator}]"
        cell = rf'(?> *"(?:[^"]|"")*+" *|[^"{header.separator}\n]*){separator}'
        before = free_text or 0
        after = len(header.names) - before - 1
        self._cell = re.compile(cell)
        self._before = re.compile(rf"(?:{cell}){{{before}}}+ *")
        self._after = re.compile(rf"{separator}((?:{cell}){{{after}}}+)[\s{header.separator}]*")
        self._escaped = re.compile(rf"(?:{cell}){{{len(header.names)}}}+[\s{header.separator}]*")
        # A text that holds a run of cells is a torn record with the next one written after it.
        number = rf"(?:[\d.]*{separator})"
        self._torn = re.compile(rf'"{separator}{number}{{3}}(?:"|{number})')

    def record(self, line: str) -> list[str] | None:
        line += self._header.separator
        if not self._escaped.fullmatch(line):
            return self._unescaped(line)
        cells = self._cells(line)
        if self._free_text is None or not self._header.quoted:
            return cells
        # Two quotes are one, escaped, unless that leaves one unpaired in a line as rocprofv3
        # writes them, with bare numbers: then they are C++'s operator"".
        bare_numbers = not line.endswith('"' + self._header.separator)
        if bare_numbers and cells[self._free_text].count('"') % 2:
            cells[self._free_text] = cells[self._free_text].replace('"', '""')
        return cells

    def _unescaped(self, line: str) -> list[str] | None:
        before = self._before.match(line)
        if self._free_text is None or not before:
            return None
        start, separator = before.end(), self._header.separator
        closing = '"' if line.startswith('"', start) else ""
        end = line.find(closing + separator, start + len(closing))
        while end >= 0:
            if after := self._after.fullmatch(line, end + len(closing)):
                text = line[start + len(closing) : end]
                cells = [*self._cells(before[0]), text, *self._cells(after[1])]
                return None if self._torn.search(text) else cells
            end = line.find(closing + separator, end + 1) if closing else -1
        return None

    def _cells(self, line: str) -> list[str]:
        cells = (cell[:-1].strip() for cell in self._cell.findall(line))
        return [cell[1:-1].replace('""', '"') if cell[:1] == '"' else cell for cell in cells]


@dataclass
class CarefulReading:
    """One window's reading. Where it does not show the decimal mark, the file's `head` may."""

    source: str
    header: Header
    columns: Columns
    head: bytes
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def frame(self, window: bytes) -> pl.DataFrame:
        cells = self._cells(window)
        marks = self._marks(cells)
        types = self.columns.types
        frame = pl.DataFrame(
            [self._typed(column, marks.get(types[column.name], "")) for column in cells]
        )
        sound = frame.drop_nulls(self.columns.required) if self.columns.required else frame
        if sound.height < frame.height:
            lacking = next(name for name in self.columns.required if frame[name].has_nulls())
            message = f"a record has no readable {lacking} and is left out"
            self._note("damaged_record", message, frame.height - sound.height)
        return sound

    def _cells(self, window: bytes) -> pl.DataFrame:
        if b"\0" in window:  # Such a line may look whole, and stand for any number of records.
            lines = window.split(b"\n")
            sound = [line for line in lines if b"\0" not in line]
            message = "a line has zero bytes, as a crash leaves them, and is left out"
            self._note("damaged_record", message, len(lines) - len(sound))
            window = b"\n".join(sound)
        text = window.decode(errors="replace")
        if replaced := text.count("\ufffd") - window.count("\ufffd".encode()):
            message = "it has bytes that are not UTF-8, each shown as U+FFFD"
            self._note("invalid_text", message, replaced)
        at = {name: self.header[name] for name in self.columns.types}
        free_text = self.header[self.columns.free_text] if self.columns.free_text else None
        found, damaged = split(text, self.header, sorted(set(at.values())), free_text)
        if damaged:
            message = f"a line does not have the header's {len(self.header.names)} columns"
            self._note("damaged_record", f"{message} and is left out", damaged)
        return pl.DataFrame([found[str(position)].alias(name) for name, position in at.items()])

    def _marks(self, cells: pl.DataFrame) -> dict[pl.DataType, str]:
        """One for each type: a spreadsheet leaves alone what it does not take for a number."""
        of_type = {kind: self._all(cells, kind) for kind in (pl.Int64(), pl.Float64())}
        if len(inflated := numbers.inflated(of_type[pl.Float64()])):
            cause = f"values like {inflated[0]} show that a spreadsheet took the decimal point for"
            raise SourceError(self.source, f"{cause} a thousands separator. {_ORIGINAL}.")
        return {
            kind: numbers.shown_mark(own) or self._mark(cells) or self._mark_with_head(cells)
            for kind, own in of_type.items()
        }

    def _mark(self, cells: pl.DataFrame) -> str | None:
        integers, reals = (self._all(cells, kind) for kind in (pl.Int64(), pl.Float64()))
        return numbers.decimal_mark(integers, reals, self.header.separator)

    def _all(self, cells: pl.DataFrame, *kinds: pl.DataType) -> pl.Series:
        chosen = (column for column in cells if self.columns.types[column.name] in kinds)
        return pl.concat([pl.Series(dtype=pl.String), *chosen], rechunk=True)

    def _mark_with_head(self, cells: pl.DataFrame) -> str:
        first_lines = b"\n".join(self.head[self.header.end :].splitlines()[:-1])
        first = replace(self, diagnostics=[])._cells(first_lines)
        if mark := self._mark(pl.concat([first, cells])):
            return mark
        every = self._all(cells, pl.Int64(), pl.Float64())
        raise SourceError(
            self.source,
            f"nothing shows whether {numbers.two_way(every, self.header.separator)[0]} has a "
            f"decimal mark or a thousands separator. {_ORIGINAL}, or save it without the latter.",
        )

    def _typed(self, cells: pl.Series, mark: str) -> pl.Series:
        kind = self.columns.types[cells.name]
        if self.columns.listed and cells.name == self.columns.listed[0]:
            # A header that lacks a column lets the free text take the label, and a value its place.
            cells = cells.set(cells.str.contains(r"^[\d.]+(e[-+]?\d+)?$").fill_null(False), None)
        if kind == pl.Categorical:
            return cells.cast(kind)
        if kind == pl.String:
            return cells.replace("", None) if cells.name in self.columns.required else cells
        text = numbers.plain(cells.replace(_NO_VALUE, None), mark)
        integral = kind == pl.Int64
        values = numbers.integers(text) if integral else text.cast(kind, strict=False)
        rounded = numbers.rounded(text, integral=integral)
        if rounded.any():
            self._note_rounding(cells.filter(rounded), integral)
        unreadable = cells.filter(values.is_null() & text.is_not_null() & ~rounded)
        if len(unreadable) and cells.name not in self.columns.required:
            message = f"{cells.name} holds {unreadable[0][:40]!r}, which is read as null"
            self._note("unreadable_number", message, len(unreadable))
        return values

    def _note_rounding(self, cells: pl.Series, integral: bool) -> None:
        seen = f"{cells.name} was rounded to the likes of {cells[0]}, as a spreadsheet does"
        if cells.name in self.columns.required and integral:
            raise SourceError(self.source, f"{seen}. {_ORIGINAL}.")
        if integral:
            self._note("digits_lost", f"{seen}, and is read as null", len(cells))
        else:
            self._note("rounded_values", seen, len(cells))

    def _note(self, code: str, message: str, count: int) -> None:
        self.diagnostics.append(Diagnostic(code, self.source, message, count))


def read_unended(
    reading: CarefulReading, line: bytes, before: bytes
) -> tuple[pl.DataFrame, list[Diagnostic]]:
    """The record of `line`, unless it is cut. `before` is the end of the line above."""
    record = reading.frame(line)
    last = len(reading.header.names) - 1
    name = next((name for name in record.columns if reading.header[name] == last), None)
    closed = line.rstrip().endswith((b'"', reading.header.separator.encode()))
    if record.is_empty() or (name and record[name].has_nulls() and not _ends_empty(before)):
        whole: bool | None = False
    elif name is None or closed:
        whole = True
    else:
        whole = _is_whole(record, name, reading.columns.interval, line, before)
    if whole is False:
        message = "it stops in the middle of its last line, which is left out"
        return record.clear(), [Diagnostic("cut_file", reading.source, message)]
    if whole is None and name:
        code = "last_value_unsure" if record[name].dtype == pl.Float64 else "no_last_line_break"
        message = f"its last line has no line break, so the {name} there may lack digits"
        reading.diagnostics.append(Diagnostic(code, reading.source, message))
    return record, reading.diagnostics


def _ends_empty(line: bytes) -> bool:
    return line.rstrip(b"\r\n").endswith((b",", b";", b"\t", b"|", b'""'))


def _is_whole(
    record: pl.DataFrame, name: str, interval: tuple[str, str] | None, line: bytes, before: bytes
) -> bool | None:
    """Whether the last cell has all its digits, or None if nothing shows it."""
    if interval and name == interval[1] and interval[0] in record:
        start, end = record.select(interval).row(0)
        if start and end is not None:
            return len(str(end)) >= len(str(start))
    # Only a fixed number of decimals ends in a zero.
    if (usual := _FIXED.search(before)) and usual[1].endswith(b"0"):
        own = _FIXED.search(line)
        if not own:
            return False
        if own[2] or (not usual[2] and len(own[1]) == len(usual[1])):
            return True
    return None
