"""Numbers as spreadsheets spell them, and what that spelling has lost."""

from typing import cast

import polars as pl

# A spreadsheet shows at most this many digits before an exponent, unless it is told otherwise.
_SHOWN_DIGITS = 6
_SPACING = "[ '\u00a0\u2019\u202f]"
_OTHER = {".": ",", ",": "."}
_EITHER_WAY = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def shown_mark(cells: pl.Series) -> str | None:
    """The decimal mark, if the cells that can be read only one way agree on it."""
    clear = cells.filter(cells.str.contains("[.,]") & ~cells.str.contains(_EITHER_WAY))
    shown = [mark for mark in _OTHER if _shows(clear, mark)]
    return shown[0] if len(shown) == 1 else None


def decimal_mark(integers: pl.Series, reals: pl.Series, separator: str) -> str | None:
    """The decimal mark of a table with these cells, or None if some can be read in two ways."""
    cells = pl.concat([integers, reals])
    if mark := shown_mark(cells):
        return mark
    for mark, other in _OTHER.items():
        if integers.str.contains(rf"^\d{{1,3}}[{other}](?:[1-9]\d\d|\d[1-9]\d|\d\d[1-9])$").any():
            return mark
    ambiguous = two_way(cells, separator)
    if ambiguous.is_empty():
        return "." if separator == "," else _commoner(cells)
    # Where thousands are not grouped, the mark in 1.234 is a decimal one.
    ungrouped = reals.str.contains(r"^\d{4}").any()
    return _commoner(ambiguous) if ungrouped else None


def two_way(cells: pl.Series, separator: str) -> pl.Series:
    """Cells like 1,234. Between commas, 1.234 is what a profiler writes."""
    ambiguous = cells.filter(cells.str.contains(_EITHER_WAY))
    return ambiguous.filter(ambiguous.str.contains(",")) if separator == "," else ambiguous


def inflated(reals: pl.Series) -> pl.Series:
    """Cells like 256.000.000, if they prevail: a spreadsheet took 256.000000 for so many."""
    grouped = reals.filter(reals.str.contains(r"^\d{1,3}(?:\.\d{3})+$"))
    millions = grouped.filter(grouped.str.ends_with(".000.000"))
    return millions if 2 * len(millions) > len(grouped) else millions.clear()


def _shows(cells: pl.Series, mark: str) -> bool:
    decimal = rf"^[-+]?[\d {_OTHER[mark]}]*[{mark}]\d*(?:[eE][-+]?\d+)?$"
    grouped = rf"^[-+]?\d{{1,3}}(?:[{_OTHER[mark]}]\d{{3}}){{2,}}$"
    return bool(cells.str.contains(f"{decimal}|{grouped}").any())


def _commoner(cells: pl.Series) -> str:
    return max(_OTHER, key=lambda mark: cells.str.contains(mark, literal=True).sum())


def plain(cells: pl.Series, mark: str) -> pl.Series:
    """The cells with a decimal point and no grouping. One with the other mark becomes no number."""
    if not cells.str.contains(f"[{_OTHER[mark]},]|{_SPACING}").any():
        return cells
    between = f"(?:[{_OTHER[mark]}]|{_SPACING})"
    cell = pl.first()
    grouped = cell.str.contains(rf"^[-+]?\d{{1,3}}(?:{between}\d{{3}})+(?:[{mark}]\d*)?$")
    joined = pl.when(grouped).then(cell.str.replace_all(between, "")).otherwise(cell)
    swapped = joined.str.replace_many([".", ","], [",", "."]) if mark == "," else joined
    return cells.to_frame().select(swapped).to_series()


def integers(cells: pl.Series) -> pl.Series:
    """Plain cells as Int64, without passing through a float. Null where digits are missing."""
    values = cells.cast(pl.Int64, strict=False)
    if values.null_count() == cells.null_count():
        return values
    parts = _parts(cells)
    digits, places = pl.col("digits"), pl.col("places")
    # 1E+03 and 8.1097E+14 may have been anything near; 6.4E+01 and 12.0 are whole.
    whole = (places <= digits.str.len_bytes()) & ~digits.str.slice(places).str.contains("[1-9]")
    stated = pl.when(whole & (places > 0)).then(pl.col("sign") + digits.str.head(places))
    return values.fill_null(parts.select(stated.cast(pl.Int64, strict=False)).to_series())


def rounded(cells: pl.Series, *, integral: bool) -> pl.Series:
    """Which plain cells have an exponent that stands for digits that are gone."""
    if not cells.str.contains("[eE]").any():
        return pl.repeat(False, len(cells), eager=True)
    digits, places = pl.col("digits"), pl.col("places")
    short = places > digits.str.len_bytes()
    few = digits.str.len_bytes() <= _SHOWN_DIGITS
    # Profilers and programming languages write a small e, and all the digits that they have.
    fraction = (places <= 0) & cells.str.contains("E")
    lost = short if integral else few & ((short & (places > _SHOWN_DIGITS)) | fraction)
    return _parts(cells).select(lost & digits.str.contains("[1-9]")).to_series().fill_null(False)


def _parts(cells: pl.Series) -> pl.DataFrame:
    """The sign, all digits, and how many places lie before the point."""
    pattern = r"^(?<sign>[-+]?)(?<whole>\d+)\.?(?<part>\d*)(?:[eE](?<power>[-+]?\d{1,3}))?$"
    power = pl.col("power").cast(pl.Int64, strict=False).fill_null(0)
    return (
        cells.str.extract_groups(pattern)
        .struct.unnest()
        .select(
            "sign",
            digits=pl.col("whole") + pl.col("part"),
            places=pl.col("whole").str.len_bytes() + power,
        )
    )


def lost_last_digit(values: pl.Series) -> bool:
    """Whether long integers were cut to the 15 digits that a spreadsheet keeps."""
    if cast(int, values.max() or 0) < 10**15:
        return False
    long = values.filter(values >= 10**15)
    return not (long % 10 != 0).any() and long.n_unique() >= 6


def are_too_coarse(times: pl.Series) -> bool:
    """Whether nanoseconds since 1970 were cut to 15 digits, which leaves steps of 10 us."""
    if times.dtype != pl.Int64 or cast(int, times.max() or 0) < 10**18:
        return False
    return not (times % 10**4 != 0).any() and times.n_unique() >= 6
