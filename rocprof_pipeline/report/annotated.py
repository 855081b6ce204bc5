"""A traced or sampled kernel in the report: its waves, hot loop, source and assembly."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from html import escape
from itertools import groupby
from pathlib import Path

import polars as pl

from rocprof_pipeline.analysis.inside import hotspots
from rocprof_pipeline.analysis.inside.instructions import described, is_recorded, short_places
from rocprof_pipeline.analysis.inside.traces import stats_of
from rocprof_pipeline.analysis.labels import Labels
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.readers.formats.thread_trace.trace import MAX_SOURCE_BYTES
from rocprof_pipeline.tables.declarations import WAVE_STATES
from rocprof_pipeline.tables.errors import SourceError

# All kernels of a capture together. Each shows its costliest instructions within its part of it.
MOST_BYTES = 1_000_000
MOST_KERNELS = 20
_ROW_BYTES, _LONGEST_TEXT, _CONTEXT = 260, 200, 3
_COLUMNS, _MOST_SLOTS = 500, 32
_COLOURS = dict(zip(WAVE_STATES, ("#c9ced4", "#2e9e5b", "#e8b93c", "#d1453b"), strict=True))
_STYLE = """<style>
.beside { display: flex; gap: 1em; margin-top: .6em; }
.beside > div { flex: 1; min-width: 0; max-height: 36em; overflow: auto; border: 1px solid #ddd; }
.beside > div + div { flex: 1.5; position: relative; }
.beside pre, .beside p { margin: 0; padding: 0 .4em; font: 12px/1.5 ui-monospace, monospace; }
.beside p { position: sticky; top: 0; left: 0; padding: .3em .4em; background: #f4f6f8; }
.beside span { display: block; min-width: max-content; scroll-margin: 8em; }
.beside .loop { border-left: 3px solid #3b6fb6; margin-left: -3px; }
.beside :target { outline: 2px solid #3b6fb6; }
.waves { width: 100%; }
</style>"""
# Each listing opens at its costliest instruction.
_SCRIPT = """<script>
for (const row of document.querySelectorAll('.beside [id$="-top"]'))
  row.closest("div").scrollTop = row.offsetTop - 240;
</script>"""


def annotated_kernels(
    capture: Selection,
    labels: Labels,
    prefix: str,
    sharing: int,
    source_folder: str | os.PathLike[str] | None,
) -> Iterator[str]:
    """`sharing` captures divide the page's size between them."""
    if source_folder is not None and not Path(source_folder).is_dir():
        raise SourceError(source_folder, "it is no folder, and so holds no source files")
    if not is_recorded(capture):
        return
    stats, columns = stats_of(capture), ["loop", "user_source"]
    rows = described(hotspots.costs(capture, blame=True), ["kernel_name", "unit"], columns)
    rows = rows.filter(pl.sum("cost").over("kernel_name", "unit") > 0)
    kernels = sorted(
        rows.partition_by("kernel_name", "unit") if rows.height else (),
        key=lambda its: -its["cost"].sum(),
    )
    sources = _Sources(capture, None if source_folder is None else Path(source_folder))
    room = MOST_BYTES // sharing // max(min(len(kernels), MOST_KERNELS), 1)
    yield _STYLE
    for name, note in (
        stats.filter(executed=0).select("kernel_name", "note").head(MOST_KERNELS).rows()
    ):
        yield f"<h3>Inside {escape(labels.label(name))}</h3><p><strong>{escape(note)}</strong></p>"
    for number, own in enumerate(kernels[:MOST_KERNELS]):
        name, unit = own.select("kernel_name", "unit").row(0)
        traces = stats.filter(
            pl.col("kernel_name").eq_missing(name), pl.col("executed") > 0, unit == "cycles"
        )
        yield f"<h3>Inside {escape(labels.label(name) if name else 'the sampled kernels')}</h3>"
        for dispatch_id, note in traces.select("dispatch_id", "note").drop_nulls().rows():
            yield f"<p><strong>Dispatch {dispatch_id} is not typical. {escape(note)}</strong></p>"
        for key in traces.sort("typical", descending=True)["dispatch_key"].head(1):
            yield from _timeline(capture, key, min(_COLUMNS, room // (20 * _MOST_SLOTS)))
        yield from _listings(own, sources, f"{prefix}-code-{number}", room // _ROW_BYTES // 2)
    yield _SCRIPT
    if len(kernels) > MOST_KERNELS:
        yield f"<p>{len(kernels) - MOST_KERNELS:,} more kernels are not shown. Filter for them.</p>"


def _timeline(capture: Selection, key: int, columns: int) -> Iterator[str]:
    """A row for each wave slot, with the state at the middle of each of `columns` steps."""
    own, start, slot = (
        pl.col("dispatch_key") == key,
        pl.col("start_cycle"),
        ["shader_engine", "simd", "slot"],
    )
    capture = capture.filtered([own])
    # Each shader engine has a clock of its own.
    waves = capture.table("waves").with_columns(zero=start.min().over("shader_engine")).collect()
    if not (span := waves.select((start + pl.col("cycles") - pl.col("zero")).max()).item()):
        return
    waves = waves.with_columns(y=pl.struct(slot).rank("dense") - 1)
    shown = waves.filter(pl.col("y") < _MOST_SLOTS).select("wave", "zero", "y")

    def step(time: pl.Expr) -> pl.Expr:
        return ((time - pl.col("zero")) * columns / span).round().cast(pl.Int64)

    stretches = (
        capture.table("wave_states")
        .join(shown.lazy(), "wave")
        .select("state", "y", x=step(start), end=step(start + pl.col("cycles")))
        .filter(pl.col("end") > pl.col("x"))
        .collect(engine="streaming")
        .sort("y", "x")
    )
    line, slots = pl.format("M{} {}.5H{}", "x", "y", "end").str.join(""), shown["y"].n_unique()
    paths = (
        f'<path stroke="{colour}" stroke-width=".8" d="{drawn}"/>'
        for state, colour in _COLOURS.items()
        for drawn in stretches.filter(state=state).select(line).to_series()
    )
    spent = {state: int(waves[f"{state}_cycles"].sum()) for state in WAVE_STATES}
    legend = ", ".join(
        f'<b style="color:{colour}">\u25a0</b> {state} '
        f"{spent[state] / (sum(spent.values()) or 1):.0%}"
        for state, colour in _COLOURS.items()
    )
    among = f" of {waves['y'].n_unique()}" * (waves["y"].n_unique() > slots)
    yield (
        f"<p>Wave states over {span:,} cycles in dispatch {waves['dispatch_id'][0]}, in {slots}"
        f"{among} wave slots: {legend}.</p>"
        f'<svg class="waves" role="img" aria-label="Timeline of wave states" height="{9 * slots}"'
        f' viewBox="0 0 {columns} {slots}" preserveAspectRatio="none" shape-rendering="crispEdges">'
        f"{''.join(paths)}</svg>"
    )


def _listings(rows: pl.DataFrame, sources: "_Sources", prefix: str, most: int) -> Iterator[str]:
    share = 100 * pl.col("cost") / pl.sum("cost")
    rows = rows.with_columns(
        share=share,
        place=short_places(rows["user_source"]),
        line=pl.col("user_source").rank("dense"),
    ).sort("code_object", "address", -share, nulls_last=True)
    loops = hotspots.ranked(rows.select(pl.exclude("loop", "user_source", "inner_source")), "loop")
    hot = next(loops.drop_nulls("loop").iter_rows(named=True), None)
    if hot:
        body = rows.filter(loop=hot["loop"])
        line = (
            f", most of all at {short_places(pl.Series([hot['source']]))[0]}"
            if hot["source"]
            else ""
        )
        yield (
            f'<p>The <a href="#{prefix}-loop">hot loop</a>, marked in blue, has {body.height:,} '
            f"instructions at {hot['loop']}, and takes {hot['percent']:.0f}% of the {hot['unit']}"
            f"{escape(line)}.</p>"
        )
    elif rows["address"].count() and rows["latency"].count():
        yield "<p>The traced waves ran no loop.</p>"
    blamed = " A wait's cycles count for the loads that it waited for." * bool(rows["blamed"].sum())
    top = f'<a href="#{prefix}-top">Go to the costliest instruction</a>'
    yield f"<p>Shares are of {rows['cost'].sum():,.0f} {rows['unit'][0]}.{blamed} {top}.</p>"
    source = "".join(_source(rows, sources, prefix, most // 3))
    assembly = "".join(_assembly(rows, hot["loop"] if hot else None, prefix, most))
    yield f'<div class="beside"><div>{source}</div><div>{assembly}</div></div>'


def _span(text: str, share: float | None, more: str = "") -> str:
    """`text` is HTML. The heat grows with the root, so that a few percent still show."""
    heat = f' style="background:rgb(232 110 50/{min(share or 0, 50) ** 0.5 / 12:.2f})"'
    figure = f"{share:5.1f}%" if share else " " * 6
    return f"<span{more}{heat * ((share or 0) >= 0.2)}>{figure} {text}</span>"


def _text(text: str | None) -> str:
    return escape((text or "")[:_LONGEST_TEXT].rstrip())


def _assembly(rows: pl.DataFrame, hot: str | None, prefix: str, most: int) -> Iterator[str]:
    rank = pl.col("cost").rank("ordinal", descending=True)
    ran = pl.coalesce("hits", "samples") > 0
    rows = rows.with_columns(shown=ran & (rank <= most), top=rank == 1)
    traced, marked = bool(rows["hits"].count()), False
    heads = f"{'hits':>6} {'stall':>8} " * traced
    yield f"<p>{'share':>6} {heads}{'address':>7} instruction</p><pre>"
    for shown, some in groupby(rows.iter_rows(named=True), lambda row: row["shown"]):
        run = list(some)
        if not shown:
            never = not any(row["hits"] or row["samples"] for row in run)
            why = ("not executed" if traced else "without a sample") if never else "of little cost"
            yield _span(f"... {len(run):,} {why}", sum(row["share"] for row in run))
        for row in run if shown else ():
            in_loop = hot is not None and row["loop"] == hot
            counts = f"{row['hits']:6} {row['stall'] or '':8} " if traced else ""
            text = f"{counts}{row['address'] or '':7} {_text(row['instruction'] or 'unknown code')}"
            if row["place"]:
                text += f'  <a href="#{prefix}-{row["line"]}">{_text(row["place"])}</a>'
            if in_loop and not marked:
                text, marked = f'<a id="{prefix}-loop"></a>{text}', True
            more = ' class="loop"' * in_loop + f' id="{prefix}-top"' * row["top"]
            yield _span(text, row["share"], more)
    yield "</pre>"


def _source(rows: pl.DataFrame, sources: "_Sources", prefix: str, most: int) -> Iterator[str]:
    place = pl.col("user_source")
    lines = (
        rows.drop_nulls("user_source")
        .group_by("user_source", "line")
        .agg(pl.sum("share"))
        .filter(pl.col("share") > 0)
        .top_k(most, by="share")
        .with_columns(
            path=place.str.replace(r":[^:/]*$", ""),
            number=place.str.extract(r":(\d{1,9})$").cast(pl.Int64).fill_null(0),
        )
        .sort(-pl.sum("share").over("path"), "path", "number")
    )
    if lines.is_empty():
        yield "<p>No source lines. Compile with -g or -gline-tables-only.</p>"
    for own in lines.partition_by("path") if lines.height else ():
        text = sources.lines(own["path"][0])
        hint = "" if text else " (no copy of it; name its folder with --source-folder)"
        yield f"<p>{_text(own['path'][0])}{hint}</p><pre>"
        costly = {row["number"]: row for row in own.iter_rows(named=True)}
        near = {n + step for n in costly for step in range(-_CONTEXT, _CONTEXT + 1)}
        last = None
        for number in sorted({*costly, *(n for n in near if 0 < n <= len(text))}):
            row = costly.get(number, {})
            yield _span("...", None) * bool(text and last and number > last + 1)
            code = _text(text[number - 1]) if 0 < number <= len(text) else ""
            anchor = f' id="{prefix}-{row["line"]}"' if row else ""
            yield _span(f"{number or '?':>5} {code}", row.get("share"), anchor)
            last = number
        yield "</pre>"


class _Sources:
    """The capture's own copies, and else files in the user's folder. No other path is opened."""

    def __init__(self, capture: Selection, folder: Path | None) -> None:
        kept = capture.table("source_files").select("path", "text").collect().rows()
        self._kept = {posixpath.normpath(path): text for path, text in kept}
        self._folder = folder and folder.resolve()

    def lines(self, path: str) -> list[str]:
        path = posixpath.normpath(path)
        text = self._kept.get(path) or self._in_folder(path)
        return text.split("\n") if text else []

    def _in_folder(self, path: str) -> str | None:
        """The file that shares the longest end of its path."""
        names = [name for name in path.split("/") if name not in ("", "..")]
        for first in range(len(names)) if self._folder else ():
            with suppress(OSError, ValueError, RuntimeError):  # A capture can state any path.
                file = Path(str(self._folder), *names[first:]).resolve()
                if (
                    file.is_relative_to(str(self._folder))
                    and file.is_file()
                    and file.stat().st_size <= MAX_SOURCE_BYTES
                ):
                    return file.read_text("utf-8", errors="replace")
        return None
