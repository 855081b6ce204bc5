"""The report: one HTML file that holds its own scripts and data."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import polars as pl

from rocprof_pipeline.analysis import ranges
from rocprof_pipeline.analysis.answers import each_capture, has_times
from rocprof_pipeline.analysis.bottlenecks import GpuKind, Peaks, judged
from rocprof_pipeline.analysis.peaks import checked
from rocprof_pipeline.analysis.verdicts import UNEVEN, UNITS
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.readers.scratch import written
from rocprof_pipeline.report.labels import cut, labelled
from rocprof_pipeline.report.plots import Plots, roofline_of
from rocprof_pipeline.report.sections import Section, ranking
from rocprof_pipeline.report.summary import MOST_CAPTURES_IN_DETAIL, of_analyses, summary
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.extras import optional

TOP = 15

_TOO_MANY = f"For verdicts and timelines, report on at most {MOST_CAPTURES_IN_DETAIL} captures."
_FIGURES = {
    "GFLOP/s": "flop_rate",
    "LDS GB/s": "lds_bandwidth",
    "L1 GB/s": "l1_bandwidth",
    "L2 GB/s": "l2_bandwidth",
    "beyond L2 GB/s": "beyond_l2_bandwidth",
    "L1 hit_percent": "l1_hit_percent",
    "L2 hit_percent": "l2_hit_percent",
    "occupancy_percent": "occupancy_percent",
    "occupancy limiter": "occupancy_limiter",
}


def write_report(selection: Selection, path: str | os.PathLike[str], peaks: Peaks) -> None:
    given, captures = checked(peaks), list(selection.parts())
    after: dict[str, list[Any]] = {
        "Kernels": [Plots(selection).kernels()] if has_times(selection, "dispatches") else [],
        "Ranges": list(_ranges(selection)),
    }
    if len(captures) == 1:
        after["Kernels"] += _verdicts(captures[0], given)
        after["GPUs"] = _timeline(captures[0])
        title, details = captures[0].captures[0].name, []
    else:
        title, details = f"{len(captures):,} captures", list(_one_by_one(captures, given))
    # Last, so that its diagnostics include those of the queries above.
    sections = summary(selection, TOP)
    parts = [part for name, each in sections.items() for part in (each, *after.get(name, ()))]
    text = _page(title, [*parts, *details])
    with written(path) as file:
        file.write(text.encode())


def _one_by_one(captures: list[Selection], given: Mapping[str, float]) -> Iterator[Any]:
    """What cannot be pooled, since peaks and clocks differ from capture to capture."""
    if len(captures) > MOST_CAPTURES_IN_DETAIL:
        yield Section("Each capture", notes=[_TOO_MANY])
        return
    for number, capture in enumerate(captures, 1):
        yield f"Capture {number}: {capture.captures[0].name}"
        yield from (*_verdicts(capture, given), *of_analyses(capture, TOP), *_timeline(capture))


def _timeline(capture: Selection) -> list[Any]:
    return [Plots(capture).timeline()] if has_times(capture, "dispatches") else []


def _verdicts(capture: Selection, given: Mapping[str, float]) -> Iterator[Any]:
    for frame, kind in judged(capture, ["kernel_name"], given):
        yield from _verdicts_on(capture, frame, kind)


def _verdicts_on(selection: Selection, frame: pl.DataFrame, kind: GpuKind) -> Iterator[Any]:
    kernels = labelled(frame, "kernel_name", selection.table("kernels")).with_columns(
        kernel="label"
    )
    requests = kernels["request"].drop_nulls()[:1]
    notes = [f"To collect what is missing, pass rocprofv3 -i a file with:\n{r}" for r in requests]
    if not any(kernels[unit.load].count() for unit in UNITS):
        yield Section("Bottlenecks", notes=["The counters allow no verdict.", *notes])
        return
    yield ranking("Bottlenecks", kernels.select("kernel", "verdict", "evidence"), TOP, notes)
    yield ranking("Rates and occupancy", kernels.select("kernel", **_FIGURES), TOP)
    with suppress(ProfilerError):  # No kernel has FLOPs.
        yield roofline_of(selection, frame, kind.peaks, "beyond_l2", TOP)
    uneven = kernels.head(TOP).filter(pl.col("l2_channel_imbalance") >= UNEVEN)
    for name, label in uneven.select("kernel_name", "label").head(1).iter_rows():
        own = pl.col("kernel_name").eq_missing(name) & pl.col("agent_id").is_in(kind.agent_ids)
        yield Section(f"L2 requests of {label}")
        yield Plots(selection.filtered([own])).heatmap("TCC_HIT+TCC_MISS")


def _ranges(selection: Selection) -> Iterator[Section]:
    if has_times(selection, "ranges") and has_times(selection, "dispatches"):
        totals = (
            each_capture(selection, "report", ranges.of_capture)
            .group_by("path")
            .agg(pl.col("calls", "kernels", "kernel_ns", "exclusive_kernel_ns").sum())
            .sort("kernel_ns", "path", descending=[True, False])
        )
        table = totals.with_columns(cut(pl.col("path"), 100)).collect()
        yield ranking("Kernels by the range that launched them", table, TOP)


def _page(title: str, parts: Iterable[str | Section | Any]) -> str:
    """`parts` are headings, sections and Altair charts."""
    template = Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    return template.substitute(
        title=escape(title),
        body="\n".join(map(_html, parts)),
        vega=optional("vl_convert").javascript_bundle(),
    )


def _html(part: str | Section | Any) -> str:
    if isinstance(part, str):
        return f"<h2>{escape(part)}</h2>"
    if isinstance(part, Section):
        return part.html()
    # In an attribute, names need no escaping but that of the rest of the page.
    return f'<figure data-chart="{escape(json.dumps(part.to_dict()))}"></figure>'
