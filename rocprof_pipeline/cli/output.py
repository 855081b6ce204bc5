"""Results go to standard output; progress, warnings and errors to standard error."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocprof_pipeline.cli.options import Format
from rocprof_pipeline.tables.errors import SourceError

if TYPE_CHECKING:
    import polars as pl

    from rocprof_pipeline.profile.profile import Profile

# Names come from files, and a terminal would act on the control characters in them.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}
# These turn the rest of a line round.
_CONTROLS |= {code: f"\\u{code:x}" for code in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))}
_ANY_CONTROL = re.compile(f"[{''.join(map(chr, _CONTROLS))}]")
_ROWS_AT_ONCE = 1 << 13
_FORMULA_START = r"^([=+\-@\t\r])"


def printable(text: str) -> str:
    return "\n".join(line.translate(_CONTROLS) for line in text.split("\n"))


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def say_if_simulated(profile: "Profile") -> None:
    if profile.captures.select("simulated").collect().to_series().any():
        say("note: this has simulated data, which says nothing about real hardware")


def show(frame: "pl.DataFrame | pl.LazyFrame", format: Format = Format.table) -> None:
    """A table rounds numbers and shortens names. CSV and JSON keep every digit and letter,
    except that CSV, which has no escapes, spells out control characters for a terminal."""
    frame = frame.lazy().collect()
    if format == Format.table:
        sys.stdout.writelines(f"{line}\n" for line in _table(frame))
    elif format == Format.json:
        print(_ANY_CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", frame.write_json()))
    else:
        sys.stdout.writelines(_csv(frame, sys.stdout.isatty()))
    sys.stdout.flush()


def _csv(frame: "pl.DataFrame", for_terminal: bool) -> Iterator[str]:
    from rocprof_pipeline.kernels.threads import read_ahead

    def text(start: int) -> str:
        rows = _for_spreadsheets(frame.slice(start, _ROWS_AT_ONCE), for_terminal)
        return rows.write_csv(include_header=not start)

    return read_ahead(text, range(0, max(frame.height, 1), _ROWS_AT_ONCE))


def _for_spreadsheets(frame: "pl.DataFrame", for_terminal: bool) -> "pl.DataFrame":
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    import polars as pl

    def as_text(column: pl.Series) -> pl.Series:
        if column.dtype == pl.List:
            column = column.cast(pl.List(pl.String)).list.join(" ")
        if for_terminal and column.dtype == pl.String:
            column = column.str.replace_many(list(map(chr, _CONTROLS)), list(_CONTROLS.values()))
        is_risky = column.dtype == pl.String and column.str.contains(_FORMULA_START).any()
        return column.str.replace(_FORMULA_START, "'$1") if is_risky else column

    names = as_text(pl.Series(frame.columns, dtype=pl.String))
    return pl.DataFrame([as_text(c).alias(name) for c, name in zip(frame, names, strict=True)])


def _table(frame: "pl.DataFrame") -> list[str]:
    import polars as pl

    from rocprof_pipeline.analysis.labels import LABEL_LENGTH, labels
    from rocprof_pipeline.report.sections import aligned

    columns = []
    for column in frame:
        if column.name.endswith("kernel_name") and column.dtype == pl.String:
            column = column.replace(labels(column.drop_nulls().unique(), whole=LABEL_LENGTH))
        columns.append(pl.Series(_cell(column.name), map(_cell, column.to_list()), pl.String))
    return aligned(pl.DataFrame(columns), [kind.is_numeric() for kind in frame.dtypes], ruled=True)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.7g}"
    text = (
        " ".join(map(str, value))
        if isinstance(value, list)
        else "-"
        if value is None
        else str(value)
    )
    return text.translate(_CONTROLS)


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """Shows on a terminal that work goes on. Call what it gives with how many of all are done."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def claim(path: Path, force: bool) -> Path:
    """`path`, if writing there destroys nothing or the user said that it may."""
    if not force and (path.exists() or path.is_symlink()):
        raise SourceError(path, "it exists already; pass --force to overwrite it")
    return path
