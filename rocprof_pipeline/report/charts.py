"""Altair charts. Each reduces its frame first, so that its size does not follow the capture's."""

from typing import TYPE_CHECKING, cast

import polars as pl

from rocprof_pipeline.analysis.labels import cut
from rocprof_pipeline.analysis.wording import time_unit
from rocprof_pipeline.tables.extras import optional

if TYPE_CHECKING:
    import altair as alt
else:
    alt = optional("altair")

WIDTH = 640
TIME_BINS = 160
MOST_LANES = 24
MOST_POINTS = 2000
BLUE, ORANGE, GREY = "#3b6fb6", "#d9822b", "#9aa0a6"
LABEL_AXIS = alt.Axis(title=None, labelLimit=400)
KERNEL_LEGEND = alt.Legend(title=None, labelLimit=400, symbolOpacity=1)


def layered(*layers: "alt.Chart") -> "alt.LayerChart":
    return cast("alt.LayerChart", alt.layer(*layers))


def full_name(column: str) -> pl.Expr:
    """For a tooltip."""
    return cut(pl.col(column), 300).alias("name")


def top_kernels(stats: pl.DataFrame) -> "alt.LayerChart":
    """`stats` are labelled rows of `kernel_stats`."""
    unit, length = time_unit(stats["total_ns"][0])
    share = pl.format("{}%", pl.col("percent").round(1))
    data = stats.select(
        "label", full_name("kernel_name"), "calls", time=pl.col("total_ns") / length, share=share
    )
    bars = alt.Chart(data, width=WIDTH).encode(
        alt.X("time:Q", title=f"Total time ({unit})"),
        alt.Y("label:N", sort=None, axis=LABEL_AXIS),
        tooltip=["name:N", "calls:Q", "time:Q", "share:N"],
    )
    return layered(
        bars.mark_bar(color=BLUE), bars.mark_text(align="left", dx=4).encode(text="share:N")
    )


def timeline(work: pl.DataFrame) -> "alt.Chart":
    """How much of each slice of time was taken by each kind of `work` on each GPU of each host."""
    origin = pl.col("start_ns").min().over("host")
    work = work.with_columns(pl.col("start_ns", "end_ns") - origin)
    span = max(work.select(pl.col("end_ns").max()).item(), 1)
    step = -(-span // TIME_BINS)
    unit, length = time_unit(span)
    gpu = pl.format("GPU {}", "gpu_index")
    name = pl.concat_str("host", gpu, "work", separator=" ", ignore_nulls=True)
    lanes = {
        rows.head(1).select(name).item(): rows
        for rows in work.partition_by("host", "gpu_index", "work")
    }
    shown = sorted(lanes)[:MOST_LANES]
    data = pl.concat(_coverage(lanes[lane], step).with_columns(lane=pl.lit(lane)) for lane in shown)
    left_out = f"; {len(lanes) - len(shown)} more lanes are left out" * (len(lanes) > len(shown))
    edge = pl.col("edge")
    return (
        alt.Chart(data.select("lane", "busy", start=edge / length, end=(edge + step) / length))
        .mark_rect(x2Offset=0.6)  # Without the overlap, seams show between slices.
        .encode(
            alt.X(
                "start:Q",
                title=f"Time since the host's first event ({unit}){left_out}",
                axis=alt.Axis(grid=False),
                scale=alt.Scale(nice=False),
            ),
            alt.X2("end:Q"),
            alt.Y("lane:N", axis=LABEL_AXIS, scale=alt.Scale(paddingInner=0.15)),
            alt.Color(
                "busy:Q",
                title="Busy (%)",
                scale=alt.Scale(domain=[0, 100], range=["#f1f4f8", BLUE], interpolate="rgb"),
            ),
            tooltip=["lane:N", "start:Q", "busy:Q"],
        )
        .properties(width=WIDTH, height=alt.Step(32))
    )


def _coverage(events: pl.DataFrame, step: int) -> pl.DataFrame:
    """For each `edge`, the percent of the `step` after it that some event covers."""
    ends = events["end_ns"].sort()
    starts = pl.select(pl.max_horizontal(events["start_ns"].sort(), ends.shift())).to_series()
    edges = pl.int_range(TIME_BINS + 1, eager=True) * step
    last = (starts.search_sorted(edges, "right").cast(pl.Int64) - 1).clip(0)
    unfinished = (ends.gather(last) - edges).clip(0)
    covered = ((ends - starts).cum_sum().gather(last) - unfinished).clip(0)
    busy = (100 * covered.diff().shift(-1) / step).round(1)
    return pl.DataFrame({"edge": edges, "busy": busy}).drop_nulls()


def metric_over_time(values: pl.DataFrame, metric: str) -> "alt.LayerChart":
    """`values` has `label`, `value` and `position`: a time in ns, or else `order` alone."""
    position = pl.col("position")
    if values["position"].has_nulls():
        values, title, length = values.with_columns(position="order"), "Launch", 1
    else:
        unit, length = time_unit(values.select(position.max()).item())
        title = f"Time since the host's first kernel ({unit})"
    value, bins = pl.col("value"), min(TIME_BINS, MOST_POINTS // values["label"].n_unique() + 1)
    data = (
        values.group_by("label", bin=position // (position.max() // bins + 1))
        .agg(x=position.mean() / length, mean=value.mean(), least=value.min(), most=value.max())
        .sort("label", "bin")
    )
    base = alt.Chart(data, width=WIDTH).encode(
        alt.X("x:Q", title=title), alt.Color("label:N", legend=KERNEL_LEGEND)
    )
    band = base.mark_area(opacity=0.2).encode(alt.Y("least:Q", title=metric), alt.Y2("most:Q"))
    line = base.mark_line(point=alt.OverlayMarkDef(size=14)).encode(
        alt.Y("mean:Q"), tooltip=["label:N", "mean:Q", "least:Q", "most:Q"]
    )
    return layered(band, line)


def heatmap(samples: pl.DataFrame, rows: str | None, columns: str) -> "alt.Chart":
    """The mean `value` over two of the dimensions of `samples`, or over one."""
    cells = (
        samples.drop_nulls(columns)
        .group_by(row=pl.col(rows) if rows else pl.lit(""), column=columns)
        .agg(pl.col("value").mean())
        .sort("row", "column")
    )
    return (
        alt.Chart(cells, width=WIDTH, height=alt.Step(26))
        .mark_rect(stroke="white")
        .encode(
            alt.X("column:O", title=columns, axis=alt.Axis(labelAngle=0)),
            alt.Y("row:O", title=rows),
            alt.Color(
                "value:Q",
                title="Mean",
                scale=alt.Scale(scheme="blues", zero=True),
                legend=alt.Legend(format="~s"),
            ),
            tooltip=["row:O", "column:O", "value:Q"],
        )
    )


def changes(rows: pl.DataFrame, by: str) -> "alt.LayerChart":
    """`rows` are labelled rows of `diff`. The whisker about 0 is what noise could explain."""
    change, noise = pl.col("change_percent"), pl.col("noise_percent")
    data = rows.select(
        *("label", full_name(by), "verdict"),
        change=change.fill_null(0),
        low=-noise,
        high=noise,
        text=pl.coalesce(pl.format("{}%, {}", change.round(1), "verdict"), "verdict"),
        text_at=pl.max_horizontal(change, noise, 0),
    )
    base = alt.Chart(data, width=WIDTH).encode(
        alt.Y("label:N", sort=None, axis=LABEL_AXIS), tooltip=["name:N", "text:N"]
    )
    colours = alt.Scale(
        domain=["slower", "faster", "same", "untested"], range=[ORANGE, BLUE, GREY, GREY]
    )
    bars = base.mark_bar().encode(
        alt.X("change:Q", title="Change in mean duration (%); the whisker shows noise"),
        alt.Color("verdict:N", scale=colours, legend=None),
    )
    whiskers = base.mark_rule().encode(alt.X("low:Q"), alt.X2("high:Q"))
    return layered(
        bars, whiskers, base.mark_text(align="left", dx=4).encode(x="text_at:Q", text="text:N")
    )
