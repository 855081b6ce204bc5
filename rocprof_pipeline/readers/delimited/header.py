"""The header of a table: finding it, and choosing columns by it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import polars as pl

MAX_TITLE_LINES = 100
MATRIX = ""  # No column that is read has this name.
_SEPARATORS = ",;\t|"
LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n|$)")


def key(name: str) -> str:
    """What all spellings of a column's name share: `Agent_Id`, `AGENT_ID` and `Agent id`."""
    return _spelt(name.strip())


@dataclass(frozen=True)
class Columns:
    """What to read of a table. A column that the table lacks is left out of the batches.

    `types` are Int64, Float64, String or Categorical. A record needs all of the `required`.
    `free_text` names the column whose quotes may be unescaped. `interval` names a start and an
    end, by which a last line that stops within its end is known to be cut. `listed` names a
    label and a value that come as lists, the labels as Categorical: adjacent records that differ
    in nothing else may then come as one row, which makes a long table several times as fast.
    `matrix` names Float64 columns, in the table's order, that come as one array, `MATRIX`, with
    NaN for an empty cell.
    """

    types: Mapping[str, pl.DataType]
    required: tuple[str, ...] = ()
    free_text: str | None = None
    interval: tuple[str, str] | None = None
    listed: tuple[str, str] | None = None
    matrix: tuple[str, ...] = ()


@dataclass(frozen=True)
class Header:
    """`end` is the offset of the byte after the header's line, and `line` that line's number."""

    names: tuple[str, ...]
    separator: str
    quoted: bool
    end: int
    line: int

    @cached_property
    def _positions(self) -> dict[str, int]:
        backwards = list(enumerate(self.names))[::-1]
        return {key(name): at for at, name in backwards} | {name: at for at, name in backwards}

    def __contains__(self, name: str) -> bool:
        return key(name) in self._positions

    def __getitem__(self, name: str) -> int:
        """The position of the first column of that name, or else of another spelling."""
        return self._positions.get(name, self._positions[key(name)])

    def widths(self, start: bytes) -> list[int]:
        """How many cells the first records have, up to the last that is not empty."""
        lines = start[self.end :].decode(errors="replace").splitlines()
        widths = (len(_cells(line, self.separator)) for line in lines[:MAX_TITLE_LINES])
        return [width for width in widths if width]


def find_header(start: bytes, names: tuple[str, ...]) -> Header | None:
    """The first line that has all of `names` as cells."""
    wanted = {key(name) for name in names}
    top, spelt = _top(start)
    if not all(name in spelt for name in wanted):
        return None
    for number, match in enumerate(LINE.finditer(top), 1):
        line = match[1].decode(errors="replace").removeprefix("\ufeff")
        spelt = _spelt(line)
        if not all(name in spelt for name in wanted):
            continue
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            cells = _cells(line, separator)
            if wanted <= set(map(key, cells)):
                return Header(cells, separator, line.startswith('"'), match.end(), number)
    return None


@lru_cache(4)
def _top(start: bytes) -> tuple[bytes, str]:
    """The lines that may be the header, also spelt as keys. Each format asks several times."""
    top = b"".join(start.splitlines(keepends=True)[: MAX_TITLE_LINES + 1])
    return top, _spelt(top.decode(errors="replace"))


def _spelt(text: str) -> str:
    return text.lower().replace(" ", "_")


def _cells(line: str, separator: str) -> tuple[str, ...]:
    pattern = rf'(?: *"((?:[^"]|"")*+)" *|([^{separator}]*))[{separator}]'
    cells = [(quoted or bare).strip() for quoted, bare in re.findall(pattern, line + separator)]
    while cells and not cells[-1]:
        cells.pop()
    return tuple(cells)
