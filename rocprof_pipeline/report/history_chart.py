"""A history as a chart: a line for each series, and a mark at each lasting change."""

import polars as pl

from rocprof_pipeline.analysis.history import SERIES, History
from rocprof_pipeline.analysis.labels import cut, labels
from rocprof_pipeline.analysis.wording import time_unit
from rocprof_pipeline.report.charts import KERNEL_LEGEND, MOST_POINTS, WIDTH, alt, layered
from rocprof_pipeline.tables.errors import ProfilerError


def history_chart(asked: History, rows: pl.DataFrame, top: int = 8) -> "alt.LayerChart":
    """Of its first metric, or else of time. Series that changed come before the longest."""
    measure = next(iter(asked.formulas), "mean_ns")
    rows = rows.drop_nulls(["run_time", measure])
    if rows.is_empty():
        raise ProfilerError("There is nothing to draw: no run has both a time and a value.")
    unit, length = time_unit(rows.select(pl.median(measure)).item())
    title, axis, scale = "Mean time", f"Mean time ({unit})", alt.Scale(type="log", nice=False)
    if asked.formulas:
        title, axis, scale, length = measure, measure, alt.Scale(zero=False), 1
    value, when = pl.col(measure) / length, pl.col("run_time")
    drawn = rows.select(SERIES, "run_time", "change", "change_percent", "tags_after", value=value)
    drawn = drawn.filter((pl.col("value") > 0) | bool(asked.formulas))
    drawn = drawn.join(_labelled(asked, rows, top), SERIES, maintain_order="left")
    runs_a_point = drawn.height // MOST_POINTS + 1
    points = drawn.group_by(
        SERIES, "label", point=pl.int_range(pl.len()).over(SERIES) // runs_a_point
    ).agg(when.first(), pl.median("value"))
    changes = drawn.drop_nulls("change").tail(MOST_POINTS // 10)
    changes = changes.select(
        "label",
        "run_time",
        "value",
        text=pl.format("{}% {}", pl.col("change_percent").abs().round(1), "change"),
        tags=cut(pl.col("tags_after").list.join(", "), 300),
    )
    channels = (
        alt.X("run_time:T", title="Run time (UTC)", scale=alt.Scale(type="utc")),
        alt.Y("value:Q", title=axis, scale=scale),
        alt.Color("label:N", legend=KERNEL_LEGEND),
    )
    lines = alt.Chart(points.sort(SERIES, "point"), width=WIDTH).encode(*channels)
    marks = alt.Chart(changes).encode(*channels, tooltip=["label:N", "text:N", "tags:N"])
    return layered(
        lines.mark_line(point=alt.OverlayMarkDef(size=10)).encode(
            detail=f"{SERIES}:N", tooltip=["label:N", "run_time:T", "value:Q"]
        ),
        marks.mark_point(size=140),
        marks.mark_text(dy=-14).encode(text="text:N"),
    ).properties(
        title=alt.Title(
            f"{title} by run", subtitle=["Simulated data"] * rows["simulated"].any(), anchor="start"
        )
    )


def _labelled(asked: History, rows: pl.DataFrame, top: int) -> pl.DataFrame:
    """The series to draw, each named by the keys that it keeps from run to run."""
    keys = [key for key in asked.keys if rows.schema[key] != pl.List]
    texts = [pl.col(key).cast(pl.String) for key in keys]
    if rows["architectures"].n_unique() > 1 and "architecture" not in keys:
        texts.append(pl.col("architectures").list.join(" "))
    named = (
        pl.when(text.n_unique() == 1).then(text.first()).alias(f"part {number}")
        for number, text in enumerate(texts)
    )
    weights = {
        "changed": pl.count("change") > 0,
        "time": (pl.col("mean_ns") * pl.col("calls")).sum(),
    }
    series = rows.group_by(SERIES).agg(*named, **weights).sort(*weights, SERIES, descending=True)
    series = series.head(top).drop(*weights)
    if "kernel_name" in keys:
        names = series[f"part {keys.index('kernel_name')}"]
        series = series.with_columns(names.replace(labels(names.drop_nulls())))
    label = pl.concat_str(pl.lit(""), pl.exclude(SERIES), separator=" ", ignore_nulls=True)
    return series.select(SERIES, label=cut(label.str.strip_chars(), 100).replace("", "(all)"))
