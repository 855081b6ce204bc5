"""Finding panel files, and reading them into cells."""

import os
import re
from collections.abc import Iterator, Mapping
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from rocprof_pipeline.analysis.panels.syntax import PLACEHOLDER
from rocprof_pipeline.metrics.documents import Entries, load_document
from rocprof_pipeline.metrics.refusals import MAX_LENGTH
from rocprof_pipeline.tables.errors import ProfilerError, SourceError

# AMD's panels for one architecture have at most 6,500 cells, and 300,000 characters of formulas.
MAX_CELLS = 200_000
MAX_CHARACTERS = 10_000_000

_INSTALLED = "libexec/rocprofiler-compute/rocprof_compute_soc/analysis_configs"
_UNIT_KEYS = ("unit", "units")
_TEXT_KEYS = ("metric", "xfer", "coherency", "type", "transaction", "coll_level", *_UNIT_KEYS)
# Where one of these is `true`, the cell is the value as a percentage of the peak.
_SHARES = ("pct_of_peak", "pop")
Statistic = tuple[str, float]
_BOX: dict[str, Statistic] = {
    "Min": ("MIN", 0.5),
    "Q1": ("QUANTILE", 0.25),
    "Median": ("MEDIAN", 0.5),
    "Q3": ("QUANTILE", 0.75),
    "Max": ("MAX", 0.5),
}
_PER_NORMALIZATION = re.compile(r"\(\s*([^+]{1,100}?)\s{0,9}\+\s*\$normUnit\s*\)")
# The files label bytes per nanosecond as bits per second.
_MENDED_UNITS = {"Gbps": "GB/s"}
_SINCE_3_5 = re.compile(r"SUM\(|NOISE_CLAMP\(|_empirical_peak")
_BEFORE_3_7 = re.compile(r"SQ_ACCUM_PREV_HIRES|else\W{1,9}None")
_SINCE_3_7 = re.compile(r"SUM\(\$denom\)|\$num_memory_channels")


class Release(IntEnum):
    """The releases of rocprofiler-compute that changed how a formula is evaluated."""

    V3_3 = 33
    V3_5 = 35
    V3_7 = 37
    V3_8 = 38


class Cell(NamedTuple):
    """`level` names the pass of the formula's counters, and `channel` fills its placeholder.

    In a box plot the formula has a value for each dispatch, and the cell is their `statistic`.
    With a `peak`, which is a formula too, the cell is the formula's percentage of it.
    """

    metric_id: str
    table: str
    metric: str
    column: str
    unit: str | None
    formula: str | None
    statistic: Statistic | None
    peak: str | None
    level: str | None
    channel: int | None
    source: str

    @property
    def text(self) -> str:
        return f"{self.formula or ''} {self.peak or ''}"


class PanelFiles:
    """A folder with a subfolder for each architecture, or one of those, or one file."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._root = _installed() if folder is None else Path(folder)
        self._load = cache(load_document)
        if not self._root.exists():
            raise SourceError(self._root, "there is no such folder of panel files")

    def cells(
        self, architecture: str | None, variables: Mapping[str, float], per: str = ""
    ) -> list[Cell]:
        """Every formula cell, in order. `per` ends the units that depend on the normalization."""
        cells: list[Cell] = []
        characters = 0
        for file in _files(self._root, architecture):
            for cell in _cells_of_file(self._load(file), variables, per):
                cells.append(cell)
                characters += len(cell.formula or "")
                if len(cells) > MAX_CELLS or characters > MAX_CHARACTERS:
                    limit = f"{MAX_CELLS:,} cells or {MAX_CHARACTERS:,} characters of formulas"
                    raise SourceError(file, f"the panels expand to more than the limit of {limit}")
        return cells


def release_of(cells: list[Cell]) -> Release:
    """Panel files do not state their release, so it is told from the forms that they use."""
    text = " ".join({cell.formula or "" for cell in cells})
    if not any(cell.peak for cell in cells) and not _SINCE_3_7.search(text):
        if not _SINCE_3_5.search(text):
            return Release.V3_3
        if _BEFORE_3_7.search(text):
            return Release.V3_5
    return Release.V3_7 if any(cell.column == "Pct of Peak" for cell in cells) else Release.V3_8


def _files(root: Path, architecture: str | None) -> list[Path]:
    if not root.is_dir():
        return [root]
    offered = sorted(path.name for path in root.glob("gfx*") if path.is_dir())
    if offered and architecture is None:
        raise ProfilerError(
            "The capture does not state its GPU, whose architecture selects the panels. Supply it "
            "with scan(agent=...)."
        )
    # A folder whose name ends in x serves every architecture with a digit there.
    names = [name for name in (architecture, f"{str(architecture)[:-1]}x") if name in offered]
    if offered and not names:
        raise SourceError(root, f"it has no panels for {architecture}, only {', '.join(offered)}")
    chosen = root / names[0] if offered else root
    if files := sorted(path for path in chosen.glob("[!.]*") if path.suffix in (".yaml", ".yml")):
        return files
    raise SourceError(chosen, "it holds no panel files (*.yaml)")


def _installed() -> Path:
    folder = Path(os.environ.get("ROCM_PATH") or "/opt/rocm") / _INSTALLED
    if not folder.is_dir():
        raise ProfilerError(
            f"rocprofiler-compute's panel files are not installed at {folder}. Name the "
            "`analysis_configs` folder of a copy of that tool."
        )
    return folder


def _cells_of_file(document: Entries, variables: Mapping[str, float], per: str) -> Iterator[Cell]:
    for source in document.field("Panel Config", Entries).list_of("data source", Entries):
        if "metric_table" not in source:
            continue
        table = source.field("metric_table", Entries)
        if not re.fullmatch("[0-9]{1,9}", str(table.get("id"))):
            raise table.error("'id' must be a whole number")
        panel, number = divmod(int(table["id"]), 100)
        title, name = str(table.get("title") or ""), Path(table.source).name
        for position, (metric, entry, channel) in enumerate(_entries(table, variables)):
            unit, level = _unit(entry, per), entry.field("coll_level", str, "") or None
            metric_id = f"{panel}.{number}.{position}"
            for column, formula, statistic, peak in _formulas(table, entry):
                labels = metric_id, title, metric, column, unit
                yield Cell(*labels, formula, statistic, peak, level, channel, name)


def _entries(
    table: Entries, variables: Mapping[str, float]
) -> Iterator[tuple[str, Entries, int | None]]:
    if not table.get("metric"):
        return
    metrics = table.field("metric", Entries)
    channels = _channels(metrics, variables) if "placeholder_range" in metrics else [None]
    for key in metrics:
        if key != "placeholder_range":
            entry = metrics.field(key, Entries)
            for channel in channels:
                yield str(key).replace(PLACEHOLDER, str(channel)), entry, channel


def _channels(metrics: Entries, variables: Mapping[str, float]) -> range:
    ranges = metrics.field("placeholder_range", Entries)
    count = ranges.get(PLACEHOLDER)
    if isinstance(count, str) and count.startswith("$") and count[1:] in variables:
        count = int(variables[count[1:]])
    elif count == "$total_l2_chan":
        count = 0
    if not isinstance(count, int) or count > MAX_CELLS:
        raise ranges.error(f"'{PLACEHOLDER}' must be $total_l2_chan or a count up to {MAX_CELLS:,}")
    return range(count)


def _formulas(
    table: Entries, entry: Entries
) -> Iterator[tuple[str, str | None, Statistic | None, str | None]]:
    """The title, the formula, the statistic and the peak of each column."""
    header = table.field("header", Entries)
    keys = [key for key in header if key != "metric"]
    given = [key for key in entry if key != "coll_level"]
    if not any(key in entry or key in _TEXT_KEYS for key in keys) and len(given) != len(keys):
        raise entry.error(f"this metric has none of its table's columns, {keys}")
    for position, key in enumerate(keys):
        if key in _TEXT_KEYS:
            continue
        # rocprofiler-compute goes by position, so a key unlike the header's still counts.
        is_renamed = position < len(given) and given[position] not in (
            *header,
            *_TEXT_KEYS,
            *_SHARES,
        )
        formula = _formula(entry, given[position] if is_renamed and key not in entry else key)
        if key == "expr" and table.get("cli_style") == "simple_box":
            yield from ((title, formula, statistic, None) for title, statistic in _BOX.items())
        elif key in _SHARES and entry.get(key) is True:
            value = _titled(header, entry, "Avg", "Value")
            peak = _titled(header, entry, "Peak", "Peak (Empirical)")
            yield str(header[key]), peak and value, None, value and peak
        else:
            yield str(header[key]), formula, None, None


def _titled(header: Entries, entry: Entries, *titles: str) -> str | None:
    """The formula under the first of these titles that the table has."""
    keys = [key for title in titles for key in header if header[key] == title]
    return _formula(entry, keys[0]) if keys else None


def _formula(entry: Entries, key: Any) -> str | None:
    value = entry.get(key)
    if isinstance(value, dict | list):
        raise entry.error(f"'{key}' must be a formula")
    if isinstance(value, str) and len(value) > MAX_LENGTH:
        raise entry.error(f"'{key}' is longer than the limit of {MAX_LENGTH:,} characters")
    return None if value in (None, 0, "", "None") else str(value)


def _unit(entry: Entries, per: str) -> str | None:
    unit = next((str(entry[key]) for key in _UNIT_KEYS if entry.get(key)), None)
    if unit and (amount := _PER_NORMALIZATION.fullmatch(unit)):
        return f"{amount[1]} {per}"
    return _MENDED_UNITS.get(unit or "", unit)
