"""What changed inside a kernel between two builds.

Sums of latency mislead: they leave out idle time, and grow with the number of waves. So kernels are
compared by the lifetime of a wave, and lines and classes by their parts of that.
"""

import difflib
from collections import Counter
from collections.abc import Iterator
from posixpath import basename

import polars as pl

from rocprof_pipeline.analysis.answers import percent
from rocprof_pipeline.analysis.causes import renamed
from rocprof_pipeline.analysis.inside import hotspots
from rocprof_pipeline.analysis.inside.instructions import described, has_rows, is_recorded
from rocprof_pipeline.analysis.inside.traces import stats_of, warn_of_untypical
from rocprof_pipeline.query.lazy import Request, lazy_frame
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import conform

LIFETIME = "wave_cycles"
# What `diff` can be by, each with its column and the column of `instructions()` behind that.
KEYS = {
    **dict.fromkeys(("line", "source", "source_line"), ("source", "inner_source")),
    "user_line": ("source", "user_source"),
    **dict.fromkeys(("class", "instruction_class"), ("instruction_class", "instruction_class")),
}
# The waves of one compute unit hold each other up, so their spread understates that between runs.
_LEAST_NOISE = 0.02
# Of a wave's lifetime. A line or a class that changes by less is the same.
_LEAST_PART = 0.01
# The normal distribution at 99 %, two-sided.
_CRITICAL = 2.576
_SCHEMA = {
    **dict.fromkeys(("measure", "verdict"), pl.String()),
    **dict.fromkeys(("before", "after", "change_percent", "noise_percent"), pl.Float64()),
    **dict.fromkeys(("calls_before", "calls_after"), pl.Int64()),
    "renamed_from": pl.String(),
}
_SIDE = {"kernel_name": pl.String, "measure": pl.String, "key": pl.String, "calls": pl.Int64}
_SIDE |= dict.fromkeys(("value", "error"), pl.Float64)
_KEYS = ["kernel_name", "measure", "key"]


def by_of(before: Selection, by: object) -> str | None:
    """The key of `KEYS` that `by` asks for, unless dispatches have a column of that name."""
    keys = [its for its in by if its != "kernel_name"] if isinstance(by, list | tuple) else [by]
    is_ours = len(keys) == 1 and isinstance(keys[0], str) and keys[0] in KEYS
    return str(keys[0]) if is_ours and keys[0] not in before.schema else None


def diff_inside(before: Selection, after: Selection, by: str) -> pl.LazyFrame:
    def produce(_: Request) -> Iterator[pl.DataFrame]:
        for name, run in (("diff, before", before), ("diff, after", after)):
            if not is_recorded(run):
                message = "It has no thread trace and no PC samples. Profile again with --att."
                run.report(Diagnostic("not_recorded", name, message))
        yield compared(before, after, by)

    return lazy_frame({"kernel_name": pl.String(), KEYS[by][0]: pl.String(), **_SCHEMA}, produce)


def are_traced(*runs: Selection) -> bool:
    return all(has_rows(run, "thread_traces") for run in runs)


def with_lifetimes(changes: pl.DataFrame, before: Selection, after: Selection) -> pl.DataFrame:
    """`diff`'s rows by kernel. Where they have no times at all, lifetimes take their place."""
    untimed = (pl.col("measure") == "duration_ns") & (
        pl.col("calls_before") * pl.col("calls_after")
    ).max().eq(0)
    parts = [changes.filter(~untimed | pl.any_horizontal(pl.col("before", "after").is_not_null()))]
    parts.insert(0, conform(compared(before, after, None), changes.schema))
    return pl.concat(parts[::-1] if parts[1]["change_percent"].count() else parts)


def compared(before: Selection, after: Selection, by: str | None) -> pl.DataFrame:
    """Each kernel's lifetime first, and then its parts by `by`, the greatest change first."""
    old, new = (_measured(run, by) for run in (before, after))
    names = _later_names(*(set(its["kernel_name"].drop_nulls()) for its in (old, new)))
    old = old.with_columns(pl.col("kernel_name").replace(names))
    if by and KEYS[by][0] == "source":
        old = old.with_columns(pl.col("key").replace(_later_lines(old, new, before, after)))
    both = old.join(new, _KEYS, "full", suffix="_after", coalesce=True, nulls_equal=True)
    group, is_life = _KEYS[:2], pl.col("measure") == LIFETIME
    is_share = pl.col("measure") == "percent_of_samples"
    calls, later_calls = (pl.col(name).max().over(group) for name in ("calls", "calls_after"))
    was, now = pl.col("before"), pl.col("after")
    error = pl.col("error").fill_null(0) + pl.col("error_after").fill_null(0)
    noise = (
        pl.when(is_life)
        .then(pl.max_horizontal(_CRITICAL * error.sqrt(), _LEAST_NOISE * was))
        .when(is_share)
        .then(_CRITICAL * error.sqrt())
        .otherwise(_LEAST_PART * was.sum().over(group))
    )
    words = [
        ("new", calls.is_null()),
        ("gone", later_calls.is_null()),
        ("same", (now - was).abs() <= pl.col("noise")),
        ("higher", is_share & (now > was)),
        ("lower", is_share),
        ("slower", now > was),
        ("faster", now < was),
    ]
    change = (now.fill_null(0) - was.fill_null(0)).abs()
    earlier = {name: was for was, name in names.items()}
    found = (
        both.with_columns(
            before=pl.when(calls.is_not_null()).then(pl.col("value").fill_null(0)),
            after=pl.when(later_calls.is_not_null()).then(pl.col("value_after").fill_null(0)),
        )
        .with_columns(noise=noise)
        .with_columns(
            verdict=pl.coalesce(pl.when(holds).then(pl.lit(word)) for word, holds in words),
            change_percent=percent(now - was, was),
            noise_percent=percent(pl.col("noise"), was),
            calls_before=calls.fill_null(0),
            calls_after=later_calls.fill_null(0),
            renamed_from=pl.col("kernel_name").replace_strict(earlier, default=None),
        )
        .sort(-change.max().over("kernel_name"), "kernel_name", ~is_life, -change, "key")
    )
    keys = ["kernel_name", *([KEYS[by][0]] if by else [])]
    found = found.rename({"key": keys[-1]}) if by else found
    return conform(found, {**dict.fromkeys(keys, pl.String()), **_SCHEMA})


def _measured(run: Selection, by: str | None) -> pl.DataFrame:
    """`calls` are the waves or the samples behind a `value`, and `error` is its variance."""
    lives, costs = [], []
    for capture in run.parts():
        if (stats := stats_of(capture)).height:
            warn_of_untypical(capture, stats)
            lives.append(_lives(capture, stats.filter(pl.col("waves") > 0)))
        if by and is_recorded(capture):
            rows = described(hotspots.costs(capture), [], [KEYS[by][1]])
            spent = pl.coalesce(pl.col("latency") + pl.col("idle").fill_null(0), "samples")
            costs.append(rows.select("kernel_name", "unit", key=KEYS[by][1], spent=spent))
    parts, cycles = [pl.DataFrame(schema=_SIDE)], pl.col("cycles")
    waves = pl.DataFrame(schema={"kernel_name": pl.String, "calls": pl.Int64})
    if lives:
        kernels = pl.concat(lives).group_by("kernel_name")
        waves = kernels.agg(calls=pl.len(), value=cycles.mean(), error=cycles.var() / pl.len())
        parts.append(waves.with_columns(measure=pl.lit(LIFETIME)))
    if costs:
        spent, whole = pl.col("spent"), pl.sum("spent").over("kernel_name")
        sums = pl.concat(costs).group_by("kernel_name", "unit", "key").agg(spent.sum())
        sums = sums.filter(spent > 0)
        traced = sums.filter(unit="cycles").join(
            waves.select("kernel_name", "calls"), "kernel_name", nulls_equal=True
        )
        parts.append(
            traced.with_columns(measure=pl.lit("cycles_per_wave"), value=spent / pl.col("calls"))
        )
        share = spent / whole
        parts.append(
            sums.filter(unit="samples").with_columns(
                measure=pl.lit("percent_of_samples"),
                calls=whole,
                value=100 * share,
                error=100**2 * share * (1 - share) / whole,
            )
        )
    return pl.concat(conform(part, pl.Schema(_SIDE)) for part in parts)


def _lives(capture: Selection, stats: pl.DataFrame) -> pl.DataFrame:
    """A row for each wave. A CSV alone tells only their mean, as latency plus idle."""
    waves = capture.table("waves").select("dispatch_key", "cycles").collect()
    mean = (pl.col("latency") + pl.col("idle").fill_null(0)) / pl.col("waves")
    unlisted = stats.join(waves, "dispatch_key", "anti").select(
        "kernel_name", cycles=mean.repeat_by(pl.col("waves").clip(upper_bound=1 << 20))
    )
    listed = waves.join(stats.select("dispatch_key", "kernel_name"), "dispatch_key")
    listed = listed.select("kernel_name", pl.col("cycles").cast(pl.Float64))
    return pl.concat([listed, unlisted.explode("cycles")])


def _later_names(old: set[str], new: set[str]) -> dict[str, str]:
    """A variant often has a name of its own. The only ones left of the runs are paired."""
    names = renamed(sorted(old), sorted(new))
    gone, come = (
        [name for name in left if not name.startswith("__amd_rocclr")]
        for left in (old - new - set(names), new - old - set(names.values()))
    )
    return names | {gone[0]: come[0]} if len(gone) == len(come) == 1 else names


def _later_lines(
    old: pl.DataFrame, new: pl.DataFrame, before: Selection, after: Selection
) -> dict[str, str]:
    """A build may lie in another folder, and with snapshots a line is followed as edits move it."""
    paths = {place.rpartition(":")[0] for place in new["key"].drop_nulls()}
    uses = Counter(map(basename, paths))
    by_name = {basename(path): path for path in paths if uses[basename(path)] == 1}
    texts = [
        dict(run.table("source_files").select("path", "text").collect().rows())
        for run in (before, after)
    ]
    moves: dict[str, dict[str, str]] = {}
    later = {}
    for place in old["key"].drop_nulls().unique():
        path, _, line = place.rpartition(":")
        now = path if path in paths else by_name.get(basename(path), path)
        if path not in moves and path in texts[0] and now in texts[1]:
            moves[path] = _moves(texts[0][path], texts[1][now])
        moved = moves[path].get(line, f"{line} (removed)") if path in moves else line
        later[place] = f"{now}:{moved}" if path else place
    # Two files of one name must not become one.
    merged = Counter(later.values())
    return {place: now for place, now in later.items() if merged[now] == 1}


def _moves(old: str, new: str) -> dict[str, str]:
    """Lines that were rewritten are paired in their order."""
    moves = {"?": "?", "0": "0"}
    for _, *bounds in difflib.SequenceMatcher(None, old.split("\n"), new.split("\n")).get_opcodes():
        lines = zip(range(*bounds[:2]), range(*bounds[2:]), strict=False)
        moves |= {str(was + 1): str(now + 1) for was, now in lines}
    return moves
