"""Whether the waves of a thread trace stand for their kernel, and what they add up to."""

from typing import Any

import polars as pl

from rocprof_pipeline.analysis.inside.instructions import SUMS, of_each_capture, total, traced
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.declarations import WAVE_STATES
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import conform
from rocprof_pipeline.tables.opcodes import STORE

_STATES = [f"{state}_cycles" for state in WAVE_STATES]
SCHEMA = pl.Schema(
    {
        "kernel_name": pl.String(),
        "dispatch_id": pl.Int64(),
        "typical": pl.Boolean(),
        "note": pl.String(),
        **dict.fromkeys(("waves", "early_waves"), pl.Int64()),
        "mean_wave_cycles": pl.Float64(),
        **dict.fromkeys(("instructions", "executed", *SUMS, "wave_cycles", *_STATES), pl.Int64()),
        "wave_starts": pl.Int64(),
        "shader_mhz": pl.Float64(),
        "dispatch_key": pl.Int64(),
        "capture_id": pl.String(),
    }
)
# A wave left early if it wrote nothing, and ran less than this share of its kernel's length.
_EARLY = 1 / 3
# Waves that left early mislead if they are most of the waves, or have this share of the cycles.
_EARLY_CYCLES = 1 / 5
# So do lifetimes that are this many times those on the other compute units.
_UNLIKE = 2
_KEY = "dispatch_key"


def trace_stats(selection: Selection) -> pl.LazyFrame:
    return of_each_capture(selection, "trace_stats", SCHEMA, lambda capture, _: stats_of(capture))


def stats_of(capture: Selection) -> pl.DataFrame:
    rows = capture.table("thread_traces").drop("capture_id").collect()
    if rows.is_empty():
        return SCHEMA.to_frame()
    code = _of_code(traced(capture, blame=False))
    names = capture.table("dispatches").select(_KEY, "kernel_name").collect()
    waves = capture.table("waves").drop("capture_id").collect()
    for more in (names, code, _of_waves(waves, code), _of_units(capture, waves)):
        rows = rows.join(more, _KEY, "left", maintain_order="left")
    none = pl.col("instructions").is_null() | (pl.col("executed") == 0)
    rows = rows.with_columns(
        pl.when(none)
        .then(pl.col("instructions", "executed", *SUMS, *_STATES, "wave_cycles").fill_null(0))
        .otherwise(pl.col("instructions", "executed", *SUMS, *_STATES, "wave_cycles")),
        waves=pl.coalesce("listed_waves", "ended", 0),
        early_waves=pl.coalesce("early_waves", "likely_early", 0),
    )
    notes = pl.Series("note", map(_note, rows.iter_rows(named=True)), pl.String)
    return conform(rows.with_columns(notes, typical=notes.is_null()), SCHEMA)


def _of_code(code: pl.DataFrame) -> pl.DataFrame:
    """Without the waves' files, those that go far are taken to be as many as hit most of it."""
    hits, text = pl.col("hits"), pl.col("instruction")
    ended = hits.filter(text.str.starts_with("s_endpgm")).sum()
    far = hits.sort(descending=True).get((pl.len() * _EARLY).cast(pl.Int64))
    working = pl.max_horizontal(far, hits.filter(text.str.contains(STORE)).max())
    return code.group_by(_KEY).agg(
        *map(total, SUMS),
        instructions=pl.len(),
        executed=(hits > 0).sum(),
        shortest=pl.col("kernel_name").unique_counts().min(),
        ended=ended,
        likely_early=(ended - working).clip(0),
    )


def _of_waves(waves: pl.DataFrame, code: pl.DataFrame) -> pl.DataFrame:
    hits, finished = pl.col("hits"), pl.col("finished")
    early = finished & (pl.col("stores") == 0) & (hits < _EARLY * pl.col("shortest"))

    def whole(name: str) -> pl.Expr:
        return pl.when(pl.col(name).null_count() == 0).then(pl.sum(name))

    return (
        waves.join(code.select(_KEY, "shortest"), _KEY, "left")
        .group_by(_KEY)
        .agg(
            *map(whole, _STATES),
            wave_cycles=whole("cycles"),
            mean_wave_cycles=pl.mean("cycles"),
            early_waves=pl.when(finished.count() > 0).then(early.sum()),
            early_hits=hits.filter(early).max(),
            early_share=pl.col("cycles").filter(early).sum() / pl.sum("cycles"),
            cut_waves=(~finished).sum(),
        )
    )


def _of_units(capture: Selection, waves: pl.DataFrame) -> pl.DataFrame:
    """All compute units log when their waves start and end."""
    unit, starts = [_KEY, "shader_engine", "cu"], pl.col("starts")
    slot = [*unit, "simd", "slot"]
    lived = pl.when(starts & ~starts.shift(-1)).then(pl.col("cycle").diff(-1).abs()).over(slot)
    return (
        capture.table("occupancy")
        .select(*slot, "cycle", starts)
        .with_columns(lived=lived)
        .join(waves.lazy().select(*unit, traced=True).unique(), unit, "left")
        .group_by(_KEY)
        .agg(
            wave_starts=starts.sum(),
            own_life=pl.col("lived").filter("traced").mean(),
            other_life=pl.col("lived").filter(pl.col("traced").is_null()).mean(),
        )
        .collect()
    )


def _note(row: dict[str, Any]) -> str | None:
    waves, early, cut = row["waves"], row["early_waves"], row["cut_waves"] or 0
    if not row["executed"]:
        others = f", though {row['wave_starts']:,} ran on others" if row["wave_starts"] else ""
        return f"No wave ran on the traced compute unit{others}."
    if early and (2 * early > waves or (row["early_share"] or 0) >= _EARLY_CYCLES):
        how = "left early, having written nothing"
        if row["early_hits"] is not None:
            how += f" and run at most {row['early_hits']:,} of {row['instructions']:,} instructions"
        who = f"All {waves:,}" if early == waves else f"{early:,} of the {waves:,}"
        about = "About " * (row["early_hits"] is None and early < waves)
        result = "describe" if early == waves else "include"
        return f"{about}{who} traced waves {how}. Shares {result} that early exit."
    if 2 * cut > waves:
        return f"The trace stops before {cut:,} of its {waves:,} waves end."
    own, others = row["own_life"], row["other_life"]
    if own and others and not 1 / _UNLIKE < own / others < _UNLIKE:
        return (
            f"The traced waves lived {own:,.0f} cycles on average, and those of other compute "
            f"units {others:,.0f}."
        )
    return None


def warnings_of(capture: Selection) -> list[str]:
    notes = stats_of(capture).select("dispatch_id", "note").drop_nulls()
    return [
        f"The trace of dispatch {number} is NOT TYPICAL. {note}" for number, note in notes.rows()
    ]


def warn_of_untypical(capture: Selection, stats: pl.DataFrame) -> None:
    for name, dispatch_id, note in stats.select("kernel_name", "dispatch_id", "note").rows():
        if note:
            source = f"dispatch {dispatch_id}" + (f" of {name:.60}" if name else "")
            capture.report(Diagnostic("trace_not_typical", source, note))
