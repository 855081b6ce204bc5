"""Inside a kernel: what thread traces and PC samples say of its instructions."""

from functools import partial

import polars as pl

from rocprof_pipeline.analysis.answers import Compared, Summarised
from rocprof_pipeline.analysis.inside import changes, hotspots, traces
from rocprof_pipeline.analysis.inside.instructions import has_rows, is_recorded, short_places
from rocprof_pipeline.assembly.dispatches import short_name
from rocprof_pipeline.query.selection import Selection

_MOST_SAID = 4


def _traces(capture: Selection) -> pl.LazyFrame | None:
    if not has_rows(capture, "thread_traces"):
        return None
    typical = pl.when("typical").then(pl.lit("yes")).otherwise(pl.lit("NO"))
    shown = ["waves", "mean_wave_cycles", "executed", "instructions", "shader_mhz"]
    stats = traces.stats_of(capture).lazy()
    return stats.select("kernel_name", "dispatch_id", typical.alias("typical"), *shown)


def _hot(capture: Selection) -> pl.LazyFrame | None:
    """By the user's lines where there are any, and else by instruction."""
    if not is_recorded(capture):
        return None
    rows = hotspots.costs(capture, blame=True)
    key = "source" if rows["source"].count() else "instruction"
    found = hotspots.ranked(rows, "user_line" if key == "source" else key).filter(
        pl.col("cost") > 0
    )
    keys = [short_places(found[key]).fill_null("no line")] if key == "source" else [key, "address"]
    return found.select("kernel_name", *keys, "cost", "unit", "percent").lazy()


def answer(capture: Selection) -> list[str]:
    """Whether the traces can be trusted, and then the costliest place."""
    if (hot := _hot(capture)) is None:
        return []
    said = traces.warnings_of(capture)[:_MOST_SAID]
    for name, place, *_, unit, share in hot.head(1).collect().rows():
        whose = f" of {short_name(name):.60}" if name else ""
        said.append(f"The hottest place is {place}, with {share:.0f}% of the {unit}{whose}.")
    return said


def _on_blame(capture: Selection) -> list[str]:
    said = "The cycles of a wait count for the loads that it waited for."
    return [said] * has_rows(capture, "waits")


def _changes(by: str | None, before: Selection, after: Selection) -> pl.LazyFrame | None:
    if not (is_recorded(before) and is_recorded(after)):
        return None
    found = changes.compared(before, after, by)
    shown = ["verdict", "before", "after", "change_percent"]
    if by is None:
        waves = pl.col("calls_before", "calls_after").name.replace("calls", "waves")
        return found.lazy().select("kernel_name", *shown, "noise_percent", waves)
    found, key = found.filter(pl.col("measure") != changes.LIFETIME), changes.KEYS[by][0]
    if not found[key].count():
        return None
    keys = short_places(found[key]).fill_null("no line") if key == "source" else key
    return found.select(
        "kernel_name", keys, pl.col("measure").str.replace_all("_", " "), *shown
    ).lazy()


SUMMARY = (Summarised("Thread traces", _traces), Summarised("Hotspots", _hot, _on_blame))
COMPARISON = (
    Compared("Lifetime of a traced wave, in cycles", partial(_changes, None)),
    Compared("By instruction class", partial(_changes, "class")),
    Compared("By source line", partial(_changes, "user_line")),
)
