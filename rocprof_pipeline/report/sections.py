"""The parts of a summary or a report, and their HTML."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any

import polars as pl

from rocprof_pipeline.analysis.wording import time_text


@dataclass(frozen=True)
class Section:
    title: str
    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    notes: Sequence[str] = ()

    def _readable(self) -> pl.DataFrame:
        """The table as text, with times in their units and without columns that are all null."""
        return pl.DataFrame(
            pl.Series(
                _heading(series.name), [_text(series.name, value) for value in series.to_list()]
            )
            for series in self.table
            if series.count()
        )

    def _is_number(self) -> list[bool]:
        """For each column of `_readable`."""
        return [series.dtype.is_numeric() for series in self.table if series.count()]

    def lines(self) -> list[str]:
        table = self._readable().select(pl.all().str.replace_all("\n", "\\n", literal=True))
        rows = aligned(table, self._is_number()) if table.width else []
        return [self.title, *(f"  {line}" for line in (*rows, *self.notes))]

    def html(self) -> str:
        table = self._readable()
        sides = ["right" if is_number else "left" for is_number in self._is_number()]

        def row(tag: str, cells: Iterable[str]) -> str:
            pairs = zip(sides, cells, strict=True)
            inner = (f'<{tag} style="text-align:{s}">{escape(cell)}</{tag}>' for s, cell in pairs)
            return f"<tr>{''.join(inner)}</tr>"

        rows = [row("th", table.columns), *(row("td", cells) for cells in table.iter_rows())]
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        body = f"<table>{''.join(rows)}</table>" if table.height else ""
        return f"<h3>{escape(self.title)}</h3>{body}{notes}"


def aligned(cells: pl.DataFrame, on_right: Sequence[bool], ruled: bool = False) -> list[str]:
    """The lines of a table of text, with its heading first."""
    columns = []
    for column, is_right in zip(cells, on_right, strict=True):
        width = max([len(column.name), *column.str.len_chars().top_k(1)])
        texts = pl.Series([column.name, *["-" * width] * ruled]).append(column)
        columns.append(texts.str.pad_start(width) if is_right else texts.str.pad_end(width))
    return (
        pl.select(pl.concat_str(columns, separator="  ").str.strip_chars_end())
        .to_series()
        .to_list()
    )


def ranking(title: str, table: pl.DataFrame, top: int, notes: Sequence[str] = ()) -> Section:
    """The first `top` rows of `table`, and how many more there are."""
    more = [f"... and {table.height - top:,} more."] if table.height > top else []
    return Section(title, table.head(top), [*more, *notes])


def _heading(column: str) -> str:
    words = column.replace("kernel_ns", "kernel time").replace("gb_per_s", "GB/s")
    return words.removesuffix("_ns").replace("_percent", " %").replace("_", " ")


def _text(column: str, value: Any) -> str:
    if value is None or value is False:
        return ""
    if value is True:
        return "yes"
    if column.endswith("_ns"):
        return time_text(value)
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 1 or column.endswith("percent") else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) and column != "pid" else str(value)
