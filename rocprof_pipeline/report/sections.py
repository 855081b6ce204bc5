"""The parts of a summary, a comparison or a report, as text, as Markdown and as HTML."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

import polars as pl

from rocprof_pipeline.analysis.wording import size_text, time_text

WIDTH = 120
BAR_LENGTH = 30
# Of one table in a page, which must stay small however long the names are.
MOST_TABLE_BYTES = 150_000

_BYTES_A_CELL = 45
_MARKDOWN_MARKS = re.compile(r"([\\`*_\[\]<>|&~#!$@])")


@dataclass(frozen=True)
class Section:
    """`lead` comes before the table and `notes` after it. `bar` is a column of percents.

    The column `kernel` has labels, and `names` the full name of each. A page `folds` away what
    needs no action.
    """

    title: str
    table: pl.DataFrame = field(default_factory=pl.DataFrame)
    notes: Sequence[str] = ()
    lead: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    bar: str = ""
    folds: bool = False
    left_out: int = 0

    def __bool__(self) -> bool:
        return bool(self.table.height or self.notes or self.lead)

    @property
    def _shown(self) -> list[pl.Series]:
        return [series for series in self.table if series.count()]

    @property
    def _notes(self) -> list[str]:
        return [*[f"... and {self.left_out:,} more."] * bool(self.left_out), *self.notes]

    def _readable(self) -> pl.DataFrame:
        """The table as text, with times in their units and without columns that are all null."""
        return pl.DataFrame(
            pl.Series(_heading(series.name), [_text(series.name, v) for v in series.to_list()])
            for series in self._shown
        )

    def lines(self) -> list[str]:
        body = [*_wrapped(self.lead), *self._table_lines(), *_wrapped(self._notes)]
        return [self.title, *(f"  {line}" for line in body)]

    def _table_lines(self) -> list[str]:
        table = self._readable().select(pl.all().str.replace_all("\n", "\\n", literal=True))
        on_right = [series.dtype.is_numeric() for series in self._shown]
        if self.bar and self.table[self.bar].count():
            bars = [_text_bar(percent) for percent in self.table[self.bar]]
            table, on_right = table.hstack([pl.Series(" ", bars)]), [*on_right, False]
        return aligned(table, on_right) if table.width else []

    def markdown(self) -> str:
        table = self._readable()
        rule = ["---:" if series.dtype.is_numeric() else "---" for series in self._shown]
        cells = [map(_markdown, table.columns), rule, *(map(_markdown, r) for r in table.rows())]
        rows = "\n".join(f"| {' | '.join(row)} |" for row in cells) if table.height else ""
        parts = [f"### {_markdown(self.title)}", *map(_markdown, self.lead), rows]
        return "\n\n".join(filter(None, [*parts, *map(_markdown, self._notes)]))

    def html(self, anchors: Mapping[str, str] | None = None) -> str:
        """`anchors` has the place in the page of each label that has one."""
        body = _paragraphs(self.lead) + self._table_html(anchors or {}) + _paragraphs(self._notes)
        if self.folds:
            return f"<details><summary>{escape(self.title)}</summary>{body}</details>"
        return f"<h3>{escape(self.title)}</h3>{body}"

    def _table_html(self, anchors: Mapping[str, str]) -> str:
        def cell(series: pl.Series, value: Any) -> str:
            text = escape(_text(series.name, value))
            if series.name == "kernel" and value is not None:
                return f"<td>{name_html(value, self.names.get(value), anchors.get(value))}</td>"
            if not series.dtype.is_numeric():
                return f"<td>{text}</td>"
            if value is None:
                return "<td></td>"
            meter = f' <meter max="100" value="{value:.1f}"></meter>' * (series.name == self.bar)
            return f'<td align="right" data-value="{value:.9g}">{text}{meter}</td>'

        heads = "".join(
            f'<th align="{"right" if series.dtype.is_numeric() else "left"}">'
            f"{escape(_heading(series.name))}</th>"
            for series in self._shown
        )
        columns = [[cell(series, value) for value in series.to_list()] for series in self._shown]
        rows = "".join(f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
        return f"<table><thead><tr>{heads}</tr></thead><tbody>{rows}</tbody></table>" * bool(rows)

    def within(self, most_bytes: int) -> "Section":
        """With only as many rows as take that much of a page."""
        size, kept = 0, 0
        for row in self.table.iter_rows(named=True):
            texts = [
                *(v for v in row.values() if isinstance(v, str)),
                self.names.get(row.get("kernel", ""), ""),
            ]
            size += sum(len(escape(text)) for text in texts) + _BYTES_A_CELL * len(row)
            if size > most_bytes and kept:
                break
            kept += 1
        left_out = self.left_out + self.table.height - kept
        return replace(self, table=self.table.head(kept), left_out=left_out)


class Findings(Section):
    """Rows of `advice`, with a label in `kernel`. Sentences read better as a list than in cells."""

    def _items(self) -> Iterator[tuple[str, str | None, str, str, str]]:
        for row in self.table.iter_rows(named=True):
            saving = f"saves at most {time_text(row['saving_ns'])}" if row["saving_ns"] else ""
            yield row["rule"], row.get("kernel"), saving, row["evidence"], row["action"]

    def _table_lines(self) -> list[str]:
        lines = []
        for number, (rule, kernel, saving, evidence, action) in enumerate(self._items(), 1):
            place = f" in {kernel}".replace("\n", "\\n") if kernel else ""
            lines.append(f"{number}. {rule}{place}{': ' * bool(saving)}{saving}")
            lines += (f"   {line}" for line in _wrapped([evidence, f"Change: {action}"], WIDTH - 5))
        return lines

    def _table_html(self, anchors: Mapping[str, str]) -> str:
        items = []
        for rule, kernel, saving, evidence, action in self._items():
            name = name_html(kernel, self.names.get(kernel), anchors.get(kernel)) if kernel else ""
            items.append(
                f"<li><div><strong>{escape(rule)}</strong> <em>{saving}</em></div>"
                f"{name}<p>{escape(evidence)}</p><p>Change: {escape(action)}</p></li>"
            )
        return f'<ol class="findings">{"".join(items)}</ol>' * bool(items)


def name_html(label: str, name: str | None, anchor: str | None = None) -> str:
    """The label, which unfolds to the full name."""
    shown = f'<a href="#{anchor}">{escape(label)}</a>' if anchor else escape(label)
    if name in (None, label):
        return shown
    full = f"<code>{escape(str(name))}</code>"
    return f'<details class="name"><summary>{shown}</summary>{full}</details>'


def as_text(sections: Iterable[Section]) -> str:
    return "\n\n".join("\n".join(section.lines()) for section in sections if section)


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


def ranking(
    title: str, table: pl.DataFrame, top: int, notes: Sequence[str] = (), **more: Any
) -> Section:
    """The first `top` rows of `table`, and how many more there are."""
    return Section(title, table.head(top), notes, left_out=max(table.height - top, 0), **more)


def _wrapped(notes: Iterable[str], width: int = WIDTH - 2) -> list[str]:
    lines = (line for note in notes for line in note.split("\n"))
    manner: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    # A command is to be copied whole.
    return [
        part
        for line in lines
        for part in ([line] if "`" in line else textwrap.wrap(line, width, **manner))
    ]


def _paragraphs(notes: Iterable[str]) -> str:
    return "".join(f"<p>{escape(note)}</p>" for note in notes)


def _markdown(text: str) -> str:
    return _MARKDOWN_MARKS.sub(r"\\\1", " ".join(text.split()))


def _text_bar(percent: float | None) -> str:
    if percent is None:
        return ""
    return f"|{'#' * round(BAR_LENGTH * min(max(percent, 0), 100) / 100):.<{BAR_LENGTH}}|"


def _heading(column: str) -> str:
    words = column.replace("kernel_ns", "kernel time").replace("gb_per_s", "GB/s")
    words = words.replace("tflops_per_s", "TFLOP/s")
    return words.removesuffix("_ns").replace("_percent", " %").replace("_", " ")


def _text(column: str, value: Any) -> str:
    if value is None or value is False:
        return ""
    if value is True:
        return "yes"
    if column.endswith("_ns"):
        return time_text(value)
    if column == "traffic":
        return size_text(value)
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 1 or column.endswith("percent") else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) and column != "pid" else str(value)
