"""The roofline chart: each kernel's FLOP rate against its intensity, under the GPU's peaks."""

import math
from collections.abc import Mapping
from typing import Any

import polars as pl

from rocprof_pipeline.analysis.peaks import OPERATIONS
from rocprof_pipeline.analysis.verdicts import RATES
from rocprof_pipeline.report.charts import GREY, WIDTH, alt, full_name, layered

LEVEL_NAMES = {"lds": "LDS", "l1": "L1", "l2": "L2", "beyond_l2": "beyond L2"}
_HEIGHT = 360
_LEGEND = alt.Legend(title=None, labelLimit=320, orient="bottom", columns=3)


def points_of(kernels: pl.DataFrame, level: str) -> pl.DataFrame:
    """Of labelled rows of `bottlenecks`: a point for each kernel, at one level or at "all"."""
    rate = pl.col("flop_rate")
    points = (
        kernels.select(
            "label",
            full_name("kernel_name"),
            level=pl.lit(name),
            x=rate / pl.col("lds_bandwidth") if each == "lds" else pl.col(f"{each}_intensity"),
            y=rate,
            limit="limit: " + pl.col("verdict"),
        )
        for each, name in LEVEL_NAMES.items()
        if level in (each, "all")
    )
    return pl.concat(points).filter(pl.col("x").is_finite(), pl.col("x") > 0, pl.col("y") > 0)


def roofline(kernels: pl.DataFrame, peaks: Mapping[str, float], level: str) -> "alt.LayerChart":
    """`kernels` are labelled rows of `bottlenecks`, of which some have a point at `level`."""
    points = points_of(kernels, level)
    ceilings = {name: peaks[name] for name in _main_types(kernels) if name in peaks}
    slopes = {
        name: peaks[each]
        for each, name in LEVEL_NAMES.items()
        if each in peaks and name in points["level"]
    }
    ridges = [peak / slope for peak in ceilings.values() for slope in slopes.values()]
    left, right = min(*points["x"], *ridges, 1) / 10, max(*points["x"], *ridges, 1) * 4
    top = max([*points["y"], *ceilings.values()])
    bottom = min([*points["y"], *(left * slope for slope in slopes.values())])
    x = alt.X(
        "x:Q",
        title=f"FLOP per byte, {LEVEL_NAMES.get(level, 'at each level')}",
        **_logarithmic(left, right, "~g"),
    )
    y = alt.Y("y:Q", title="GFLOP/s", **_logarithmic(bottom / 2, top * 3, "~s"))
    roofs = alt.Chart(_roofs(ceilings, slopes, left, right, top)).encode(x, y)
    slant = _HEIGHT / math.log(6 * top / bottom) / (WIDTH / math.log(right / left))
    names = roofs.encode(x="text_x:Q", y="text_y:Q", text="text:N")
    is_ceiling = alt.datum.y == alt.datum.y2
    dots = alt.Chart(points).encode(x, y)
    return layered(
        roofs.mark_rule(color=GREY, strokeWidth=2).encode(x2="x2:Q", y2="y2:Q"),
        # The names of ceilings stand in the margin, since kernels crowd just below them.
        names.transform_filter(is_ceiling).mark_text(align="left", dx=6, color="#444"),
        names.transform_filter(~is_ceiling).mark_text(
            angle=360 - math.degrees(math.atan(slant)), dy=-7, fontSize=10, color="#444"
        ),
        dots.mark_point(size=120, filled=True, opacity=1).encode(
            alt.Shape("level:N", sort=None, legend=_LEGEND if level == "all" else None),
            alt.Color("label:N", sort=None, legend=_LEGEND),
            tooltip=[
                "name:N",
                "level:N",
                "limit:N",
                alt.Tooltip("x:Q", title="FLOP/byte"),
                alt.Tooltip("y:Q", title="GFLOP/s"),
            ],
        ),
        alt.Chart(points.sort("x").unique("label", keep="last", maintain_order=True))
        .encode(x, y)
        .mark_text(align="left", dx=9, dy=9, fontSize=10)
        .encode(text="limit:N"),
    ).properties(width=WIDTH, height=_HEIGHT)


def _logarithmic(low: float, high: float, format: str) -> dict[str, Any]:
    return {
        "scale": alt.Scale(type="log", domain=[low, high], nice=False),
        "axis": alt.Axis(format=format, tickCount=6, gridOpacity=0.35),
    }


def _main_types(kernels: pl.DataFrame) -> list[str]:
    """The data types in which some kernel does most of its arithmetic."""
    rates = [RATES[name] for name in OPERATIONS]
    is_main = kernels.select((pl.col(rates) == pl.max_horizontal(rates)).any()).row(0)
    return [name for name, main in zip(OPERATIONS, is_main, strict=True) if main]


def _roofs(
    ceilings: Mapping[str, float],
    slopes: Mapping[str, float],
    left: float,
    right: float,
    top: float,
) -> pl.DataFrame:
    """Each line's ends, and its text with the place for it. Equal ceilings share a line."""
    lines = []
    for peak in sorted(set(ceilings.values())):
        types = ", ".join(name.replace("_", " ") for name in ceilings if ceilings[name] == peak)
        start = peak / max(slopes.values()) if slopes else left
        lines.append(
            (start, peak, right, peak, right, peak, f"{types}: {peak / 1000:,.0f} TFLOP/s")
        )
    for place, (level, slope) in enumerate(slopes.items(), 1):
        ridge = min(top / slope, right)
        # Slopes can lie close together, so each has its text at another height.
        named = left * (ridge / left) ** (0.15 + 0.7 * (place - 0.5) / len(slopes))
        ends = (left, left * slope, ridge, ridge * slope)
        lines.append((*ends, named, named * slope, f"{level}: {slope:,.0f} GB/s"))
    schema = dict.fromkeys(("x", "y", "x2", "y2", "text_x", "text_y"), pl.Float64)
    return pl.DataFrame(lines, schema={**schema, "text": pl.String}, orient="row")
