"""The report: one HTML file that holds its own scripts and data."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import polars as pl

from rocprof_pipeline.analysis import ranges
from rocprof_pipeline.analysis.answers import each_capture, has_times
from rocprof_pipeline.analysis.bottlenecks import Peaks
from rocprof_pipeline.analysis.inside.instructions import is_recorded
from rocprof_pipeline.analysis.labels import cut
from rocprof_pipeline.analysis.peaks import checked
from rocprof_pipeline.analysis.verdicts import UNDETERMINED, UNEVEN
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.readers.scratch import written
from rocprof_pipeline.report.annotated import annotated_kernels
from rocprof_pipeline.report.comparison import Comparison
from rocprof_pipeline.report.kernel_page import kernel_html
from rocprof_pipeline.report.overview import Overview
from rocprof_pipeline.report.sections import MOST_TABLE_BYTES, Section, ranking
from rocprof_pipeline.report.summary import MOST_CAPTURES_IN_DETAIL, details, kernel_table, summary
from rocprof_pipeline.report.timeline import packed_timeline
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.extras import optional

MOST_ROWS, MOST_KERNEL_PAGES = 1000, 300
MOST_BYTES, _KERNEL_PAGES_BYTES = 4_900_000, 600_000
# For the charts' library and a comparison.
_SHARED_BYTES = 1_300_000
_DRAWN_KERNELS = 10
_TOO_MANY = f"For findings and timelines, report on at most {MOST_CAPTURES_IN_DETAIL} captures."
_CHART = "<figure data-chart="


def write_report(
    selection: Selection,
    path: str | os.PathLike[str],
    peaks: Peaks,
    source_folder: str | os.PathLike[str] | None = None,
) -> None:
    given, captures = checked(peaks), list(selection.parts())
    if 0 < len(captures) <= MOST_CAPTURES_IN_DETAIL:
        write_runs(captures, path, given, source_folder)
        return
    sections = [
        Section("Each capture", notes=[_TOO_MANY] * bool(captures)),
        *summary(selection, MOST_ROWS),
    ]
    _write(path, page(f"{len(captures):,} captures", _tables(sections)))


def write_runs(
    captures: Sequence[Selection],
    path: str | os.PathLike[str],
    peaks: Mapping[str, float],
    source_folder: str | os.PathLike[str] | None = None,
) -> None:
    """Each has its own part, since peaks and clocks differ. Two are compared first."""
    names, parts = [each.captures[0].name for each in captures], []
    title = names[0] if len(names) == 1 else f"{len(names)} captures"
    kinds = [f"Capture {number}" for number in range(1, len(names) + 1)]
    if len(captures) == 2 and all(
        has_times(each, "dispatches") or is_recorded(each) for each in captures
    ):
        title, kinds = f"From {names[0]} to {names[1]}", ["Before", "After"]
        parts += _tables(
            Comparison(captures[0], captures[1], {}, ["kernel_name"]).sections(MOST_ROWS)
        )
    for number, capture in enumerate(captures):
        parts += [f"<h2>{escape(f'{kinds[number]}: {names[number]}')}</h2>"] * (len(captures) > 1)
        parts += _of_capture(
            Overview(capture, peaks), f"kernel-{number}", len(captures), source_folder
        )
    _write(path, page(title, parts))


def comparison_page(comparison: Comparison) -> str:
    before, after = (run.captures[0].name if run.captures else "" for run in comparison.runs)
    return page(f"From {before} to {after}", _tables(comparison.sections(MOST_ROWS)))


def _of_capture(
    overview: Overview, prefix: str, sharing: int, source_folder: str | os.PathLike[str] | None
) -> Iterator[str]:
    """`sharing` captures divide the page's size between them."""
    capture, pages, room = overview.capture, [], _KERNEL_PAGES_BYTES // sharing
    anchors: dict[str, str] = {}
    for number, kernel in enumerate(overview.kernels[:MOST_KERNEL_PAGES]):
        anchors.setdefault(overview.labels.label(kernel["kernel_name"]), f"{prefix}-{number}")
        pages.append(kernel_html(overview, kernel, f"{prefix}-{number}"))
        if (room := room - len(pages[-1])) < 0:
            break
    first = [
        overview.answer(),
        overview.findings(MOST_ROWS),
        kernel_table(capture, MOST_ROWS, overview),
    ]
    opening, charts = _tables(first, anchors, sharing / 2), list(_charts(overview))
    opening += annotated_kernels(capture, overview.labels, prefix, sharing, source_folder)
    # Last, so that its diagnostics include those of the queries above.
    rest = _tables([*_ranges(capture), *details(capture, MOST_ROWS)], anchors, sharing * 2)
    taken = sum(len(part.encode()) for part in (*opening, *charts, *rest, *pages))
    room = (MOST_BYTES - _SHARED_BYTES * bool(charts or sharing > 1)) // sharing - taken
    yield from (*opening, *_timeline(overview, room), *charts, *rest, *pages)


def _timeline(overview: Overview, room: int) -> Iterator[str]:
    """It gets the room that the rest of the page leaves."""
    if timeline := packed_timeline(overview.capture, overview.labels, room):
        # In an attribute, names need no escaping but that of the rest of the page.
        data = timeline.pop("data")
        about = escape(json.dumps(timeline))
        yield "<h3>Timeline</h3>"
        yield f'<div class="timeline" data-about="{about}" data-events="{data}"></div>'


def _tables(
    sections: Iterable[Section], anchors: Mapping[str, str] | None = None, sharing: float = 1
) -> list[str]:
    most = int(MOST_TABLE_BYTES / sharing)
    return [section.within(most).html(anchors) for section in sections if section]


def _charts(overview: Overview) -> Iterator[str]:
    for gpus in overview.advice.gpus:
        if (gpus.frame["verdict"] == UNDETERMINED).all() and not gpus.frame["flop_rate"].count():
            continue
        from rocprof_pipeline.report.plots import Plots, roofline_of

        with suppress(ProfilerError):  # No kernel has FLOPs.
            yield _chart(
                roofline_of(gpus.capture, gpus.frame, gpus.kind.peaks, "all", _DRAWN_KERNELS)
            )
        uneven = gpus.frame.head(_DRAWN_KERNELS).filter(pl.col("l2_channel_imbalance") >= UNEVEN)
        for name in uneven["kernel_name"].head(1):
            own = gpus.capture.filtered([pl.col("kernel_name").eq_missing(name)])
            with suppress(ProfilerError):  # The imbalance is of other counters.
                chart = _chart(Plots(own).heatmap("TCC_HIT+TCC_MISS"))
                yield f"<h3>L2 requests of {escape(overview.labels.label(name))}</h3>{chart}"


def _chart(chart: Any) -> str:
    return f'{_CHART}"{escape(json.dumps(chart.to_dict()))}"></figure>'


def _ranges(selection: Selection) -> Iterator[Section]:
    if has_times(selection, "ranges") and has_times(selection, "dispatches"):
        totals = (
            each_capture(selection, "report", ranges.of_capture)
            .group_by("path")
            .agg(pl.col("calls", "kernels", "kernel_ns", "exclusive_kernel_ns").sum())
            .sort("kernel_ns", "path", descending=[True, False])
        )
        table = totals.with_columns(cut(pl.col("path"), 100)).collect()
        yield ranking("Kernels by the range that launched them", table, MOST_ROWS)


def page(title: str, parts: Iterable[str]) -> str:
    def text(suffix: str) -> str:
        return Path(__file__).with_suffix(suffix).read_text(encoding="utf-8")

    body = "\n".join(parts)
    vega = optional("vl_convert").javascript_bundle() if _CHART in body else ""
    return Template(text(".html")).substitute(
        title=escape(title), body=body, vega=vega, script=text(".js")
    )


def _write(path: str | os.PathLike[str], text: str) -> None:
    with written(path) as file:
        file.write(text.encode())
