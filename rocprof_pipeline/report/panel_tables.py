"""The cells of `panels`, laid out as the tables that their files describe."""

from collections.abc import Iterator

import polars as pl

from rocprof_pipeline.analysis.labels import cut
from rocprof_pipeline.report.sections import Section

_CELL = ("metric_id", "table", "metric", "column", "unit", "value", "reason", "caveat")
_ID = pl.col("metric_id")


def panel_sections(cells: pl.DataFrame, whole: bool) -> Iterator[Section]:
    """Unless `whole`, only the first panel is shown, and the other tables are listed."""
    keys = [name for name in cells.columns if name not in _CELL]
    cells = cells.with_columns(
        table_id=_ID.str.extract(r"^(\d+\.\d+)"), panel=_ID.str.extract(r"^(\d+)")
    )
    is_shown = pl.lit(whole) | (pl.col("panel") == pl.col("panel").first())
    for own in cells.filter(is_shown).partition_by(*keys, "table_id"):
        group = own.select(cut(pl.col(keys).cast(pl.String), 80)).row(0) if keys else ()
        title = ", ".join(map(str, [f"{own['table_id'][0]} {own['table'][0]}", *group]))
        yield Section(title, _laid_out(own), list(_remarks(own)))
    others = cells.filter(~is_shown).group_by(id="table_id", maintain_order=True)
    listed = others.agg(pl.first("table"), rows=_ID.n_unique())
    notes = ["--panel ID shows one, and --format csv every cell."] * bool(listed.height)
    yield Section("Other tables", listed, notes)


def _laid_out(cells: pl.DataFrame) -> pl.DataFrame:
    wide = cells.pivot(
        "column", index=["metric_id", "metric"], values="value", aggregate_function="first"
    )
    about = cells.group_by("metric_id").agg(
        pl.col("unit").drop_nulls().first(),
        caveat=pl.col("caveat").drop_nulls().unique().sort().str.join(" ").replace("", None),
    )
    return wide.join(about, "metric_id", "left", maintain_order="left").rename({"metric_id": "id"})


def _remarks(cells: pl.DataFrame) -> Iterator[str]:
    """Why a row has no value at all."""
    blank = cells.filter(pl.col("value").count().over(_ID) == 0).unique(
        _ID, keep="first", maintain_order=True
    )
    for reason, ids in blank.group_by("reason", maintain_order=True).agg(_ID).iter_rows():
        more = f" and {len(ids) - 5} more" * (len(ids) > 5)
        yield f"No value in {', '.join(ids[:5])}{more}: {reason}."
