"""What changed between two runs, told from the noise between their launches."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from rocprof_pipeline.analysis import causes as explaining
from rocprof_pipeline.analysis import ranges, verdicts
from rocprof_pipeline.analysis.answers import each_capture, percent, report_missing, timed
from rocprof_pipeline.analysis.bottlenecks import bottlenecks
from rocprof_pipeline.analysis.gpu_work import is_by_call, times_by_call
from rocprof_pipeline.analysis.inside import changes as inside
from rocprof_pipeline.query.lazy import Request, lazy_frame
from rocprof_pipeline.query.selection import By, Selection
from rocprof_pipeline.tables.errors import ProfilerError

TIME = "duration_ns"
ALIKE = ("kernel_name", "grid_size")

_CHANGED = ("slower", "faster", "untested")
_RENAMED, _WHOLE = "renamed_from", "the whole run"
_EARLIER_NAME = pl.coalesce(_RENAMED, "kernel_name")
# The other columns are metrics too, which are known for each launch and so can be tested.
_ONLY_OF_BOTTLENECKS = {
    name for name in verdicts.SCHEMA if verdicts.FIGURES.get(name, ())[:1] != (name,)
}

# Student's t at 99 %, two-sided, by degrees of freedom. Each holds until the next.
_CRITICAL_T = {1: 63.657, 2: 9.925, 3: 5.841, 4: 4.604, 5: 4.032, 6: 3.707, 8: 3.355, 10: 3.169}
_CRITICAL_T |= {15: 2.947, 20: 2.845, 30: 2.750, 60: 2.660, 120: 2.617}


def diff(
    before: Selection, after: Selection, names: Sequence[str], named: Mapping[str, str], by: By
) -> pl.LazyFrame:
    if part := inside.by_of(before, by):
        if names or named:
            raise ProfilerError(f"Metrics are of whole kernels, and cannot be compared by {part}.")
        return inside.diff_inside(before, after, part)
    keys = [] if isinstance(by, list | tuple) and not by else after.keys(before.keys(by))
    measures = {name: name for name in names if name != TIME} | dict(named)
    stats = [_measured(run, keys, measures) for run in (before, after)]
    needed = ["dispatches", "ranges"] if "range_path" in keys else ["dispatches"]

    def produce(request: Request) -> Iterator[pl.DataFrame]:
        if not (traced := keys in ([], ["kernel_name"]) and inside.are_traced(before, after)):
            report_missing(before, "diff, before", needed)
            report_missing(after, "diff, after", needed)
        old, new = pl.collect_all(stats)
        changes = _paired(old, new, keys)
        if "cause" in request.columns and keys:
            firsts = causes_of(before, after, changes, keys).unique(keys, keep="first")
            firsts = firsts.select(*keys, measure=pl.lit(TIME), first="evidence")
            changes = changes.join(
                firsts, [*keys, "measure"], "left", nulls_equal=True, maintain_order="left"
            ).with_columns(cause=pl.coalesce("cause", "first"))
        yield inside.with_lifetimes(changes, before, after) if traced and keys else changes

    old, new = (pl.DataFrame(schema=each.collect_schema()) for each in stats)
    return lazy_frame(_paired(old, new, keys).schema, produce)


def causes(before: Selection, after: Selection, by: By) -> pl.LazyFrame:
    keys = before.keys(by)
    changes = diff(before, after, (), {}, keys).drop("cause")
    schema = {**{key: changes.collect_schema()[key] for key in keys}, **explaining.SCHEMA}
    return lazy_frame(schema, lambda _: [causes_of(before, after, changes.collect(), keys)])


def causes_of(
    before: Selection, after: Selection, changes: pl.DataFrame, keys: list[str]
) -> pl.DataFrame:
    """For the groups of `changes` whose time changed, in their order."""
    changed = changes.filter(pl.col("verdict").is_in(_CHANGED), measure=TIME)
    schema = {**changes.select(keys).schema, **explaining.SCHEMA}
    if changed.is_empty() or not set(keys) <= set(before.schema):
        return pl.DataFrame(schema=schema)
    earlier = changed.with_columns(kernel_name=_EARLIER_NAME) if _RENAMED in changed else changed
    old, new = (explaining.facts(run, keys) for run in (before, after))
    rows = [
        (*key, *row)
        for was, key in zip(earlier.select(keys).rows(), changed.select(keys).rows(), strict=True)
        for row in explaining.ranked(old.get(was, {}), new.get(key, {}))
    ]
    return pl.DataFrame(rows, schema, orient="row")


def _paired(old: pl.DataFrame, new: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """`_changes`, with a kernel whose arguments changed under its later name."""
    names: dict[str, str] = {}
    if "kernel_name" in keys:
        names = explaining.renamed(
            *(its["kernel_name"].drop_nulls().to_list() for its in (old, new))
        )
        old = old.with_columns(pl.col("kernel_name").replace(names))
    by = keys or [_WHOLE]
    changes = _changes(old.lazy().drop("text"), new.lazy().drop("text"), by).collect()
    texts = old.join(new, [*by, "measure"], nulls_equal=True).drop_nulls(["text", "text_right"])
    is_same = pl.col("text") == pl.col("text_right")
    texts = texts.select(
        *(*by, "measure"),
        told=pl.when(is_same).then(pl.lit("same")).otherwise(pl.lit("changed")),
        cause=pl.when(is_same).then("text").otherwise(pl.format("{} to {}", "text", "text_right")),
    )
    changes = changes.join(texts, [*by, "measure"], "left", nulls_equal=True, maintain_order="left")
    changes = changes.with_columns(verdict=pl.coalesce("told", "verdict")).drop(
        "told", _WHOLE, strict=False
    )
    if "kernel_name" not in keys:
        return changes
    earlier = {name: was for was, name in names.items()}
    was = pl.col("kernel_name").replace_strict(earlier, default=None, return_dtype=pl.String)
    return changes.with_columns(was.alias(_RENAMED))


def _measured(run: Selection, keys: list[str], measures: dict[str, str]) -> pl.LazyFrame:
    dispatches = timed(run.table("dispatches", *keys))
    judged = {title: name for title, name in measures.items() if name in _ONLY_OF_BOTTLENECKS}
    formulas = {title: text for title, text in measures.items() if title not in judged}
    if not keys:
        if measures:
            raise ProfilerError("With by=[], diff compares only the total time.")
        return _total(spread(dispatches, ALIKE, TIME)).with_columns(text=pl.lit(None, pl.String))
    stats = [spread(dispatches, keys, TIME)]
    if keys == ["range_path"]:
        stats = [per_range_call(stats[0], each_capture(run, "diff", ranges.of_capture))]
    if is_by_call(keys):
        calls = times_by_call(run, keys).with_columns(kernel_name="alike", grid_size=0)
        stats = [spread(calls, keys, TIME)]
    if formulas:
        from rocprof_pipeline.query.metrics import metrics

        join = ["launch_key", *(["capture_id"] if len(run.captures) > 1 else [])]
        values = metrics(run, (), formulas).select(*join, *formulas)
        described = dispatches.select(*dict.fromkeys([*join, *keys, *ALIKE]))
        launches = described.join(values, on=join).cache()
        totals = metrics(run, (), formulas, keys).cache()
        stats += [metric_spread(launches, totals, keys, name) for name in formulas]
    if judged:
        figures = bottlenecks(run, keys, None).sort("total_ns", descending=True, nulls_last=True)
        figures = figures.unique(keys, keep="first").cache()
        stats += [_of_a_column(figures, keys, *its) for its in judged.items()]
    stats[0] = stats[0].with_columns(text=pl.lit(None, pl.String))
    return pl.concat(stats, how="diagonal")


def _of_a_column(figures: pl.LazyFrame, keys: list[str], title: str, name: str) -> pl.LazyFrame:
    """A figure of a whole group has no spread, so its change is untested."""
    is_text = verdicts.SCHEMA[name] == pl.String
    value = pl.col(name).alias("text") if is_text else pl.col(name).cast(pl.Float64).alias("value")
    return figures.select(*keys, pl.lit(title).alias("measure"), "calls", value)


def _total(times: pl.LazyFrame) -> pl.LazyFrame:
    """The sum of all kernel times, with the errors of the means that it is made of."""
    calls, variance = pl.col("calls"), pl.col("error") * pl.col("calls") ** 2
    return times.select(
        pl.lit(True).alias(_WHOLE),
        measure=pl.lit(TIME),
        calls=calls.sum(),
        value=pl.when(calls.sum() > 0).then((calls * pl.col("value")).sum()),
        error=pl.when(variance.count() > 0).then(variance.sum()),
        freedom=(variance.sum() ** 2 / (variance**2 / pl.col("freedom")).sum()).fill_nan(1),
    )


def spread(launches: pl.LazyFrame, by: Sequence[str], measure: str) -> pl.LazyFrame:
    """For each group, the mean `value` of a measure, with its squared standard `error`.

    Launches of another kernel or grid differ for a reason, so only the spread among those that
    are alike counts as noise, unless no two are.
    """
    value, count, mean = pl.col(measure), pl.col("calls"), pl.col("value")
    overall = (count * mean).sum() / count.sum()
    repeats = count.sum() - (count > 0).sum()
    freedom = pl.when(repeats > 0).then(repeats).when(count.sum() > 1).then(count.sum() - 1)
    squares = pl.when(repeats > 0).then("squares").otherwise(count * (mean - overall) ** 2).sum()
    return (
        launches.group_by(*dict.fromkeys([*by, *ALIKE]))
        .agg(
            calls=value.count().cast(pl.Int64),
            value=value.mean(),
            squares=value.var(ddof=0) * value.count(),
        )
        .group_by(by)
        .agg(
            measure=pl.lit(measure),
            calls=count.sum(),
            value=pl.when(count.sum() > 0).then(overall),
            error=squares / freedom / count.sum(),
            freedom=freedom.cast(pl.Float64),
        )
    )


def metric_spread(
    launches: pl.LazyFrame, totals: pl.LazyFrame, by: Sequence[str], metric: str
) -> pl.LazyFrame:
    """As `spread`, but a rate is the ratio of its group's totals, as `totals` has it.

    An amount stays a mean. Its total is told by being the sum of the launches, or beyond them all.
    """
    value, total = pl.col(metric), pl.col("total")
    rates = (
        launches.group_by(by)
        .agg(least=value.min(), most=value.max(), summed=value.sum())
        .join(totals.select(*by, total=value), on=by, nulls_equal=True)
        .filter(total.is_between("least", "most"), ~total.is_close(pl.col("summed")))
    )
    return (
        spread(launches, by, metric)
        .join(rates.select(*by, total), on=by, how="left", nulls_equal=True)
        .with_columns(value=pl.coalesce(total, "value"))
        .drop("total")
    )


def per_range_call(times: pl.LazyFrame, range_stats: pl.LazyFrame) -> pl.LazyFrame:
    """Turns the `spread` of launches by `range_path` into that of each range's calls.

    A call's time is that of all the kernels within it, so a range that launches more than before
    is slower, and a new marker inside it changes nothing. Calls that launched nothing do not
    count, or a filter on dispatches would leave their ranges behind to thin out the mean.
    """
    calls, variance = pl.col("calls"), pl.col("error") * pl.col("calls") ** 2
    names = pl.col("range_path").str.split("/")
    nested = (
        times.drop_nulls("range_path")
        .with_columns(depth=pl.int_ranges(1, names.list.len() + 1))
        .explode("depth")
        .group_by(names.list.head(pl.col("depth")).list.join("/"))
        .agg(
            has_times=calls.sum() > 0,
            variance=pl.when(variance.count() > 0).then(variance.sum()),
            freedom=(variance.sum() ** 2 / (variance**2 / pl.col("freedom")).sum()).fill_nan(1),
        )
    )
    by_call = (
        range_stats.filter(pl.col("kernels") > 0)
        .group_by(range_path="path")
        .agg(pl.col("kernel_ns").sum(), calls=pl.col("launching_calls").sum())
        .join(nested, on="range_path")
        .select(
            "range_path",
            measure=pl.lit(TIME),
            calls=calls,
            value=pl.when("has_times").then(pl.col("kernel_ns") / calls),
            error=pl.col("variance") / calls**2,
            freedom="freedom",
        )
    )
    return pl.concat([by_call, times.join(by_call, on="range_path", how="anti")])


def _changes(before: pl.LazyFrame, after: pl.LazyFrame, by: Sequence[str]) -> pl.LazyFrame:
    """Compares results of `spread`: a row for each group and measure.

    Groups come in the order of the time that they gained or lost in all.
    """
    keys = [*by, "measure"]
    old, new, is_time = pl.col("value_before"), pl.col("value_after"), pl.col("measure") == TIME
    counts = pl.col("calls_before", "calls_after").fill_null(0)
    at_stake = (new.fill_null(0) - old.fill_null(0)).abs() * pl.max_horizontal(counts)
    first, second = (
        stats.select(*keys, pl.exclude(keys).name.suffix(side))
        for stats, side in ((before, "_before"), (after, "_after"))
    )
    return (
        first.join(second, on=keys, how="full", coalesce=True, nulls_equal=True)
        .with_columns(noise=_noise(), at_stake=pl.when(is_time).then(at_stake).max().over(by))
        .sort(-pl.col("at_stake"), *by, ~is_time, "measure", nulls_last=True)
        .select(
            *keys,
            _verdict(old, new).alias("verdict"),
            old.alias("before"),
            new.alias("after"),
            percent(new - old, old.abs()).alias("change_percent"),
            percent(pl.col("noise"), old.abs()).alias("noise_percent"),
            counts,
        )
    )


def regressions(changes: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """The groups that slowed by over `threshold` percent, unless noise explains it."""
    times = changes.filter(measure=TIME).drop_nulls(["before", "after"])
    if times.is_empty():  # Thread traces may have no kernel times beside them.
        times = changes.filter(measure=inside.LIFETIME).drop_nulls(["before", "after"])
    if times.is_empty():
        raise ProfilerError("No kernel has times in both runs, so the threshold cannot be checked.")
    return times.filter(pl.col("verdict") != "same", pl.col("change_percent") > threshold)


def _noise() -> pl.Expr:
    """The greatest difference of means that Welch's test puts down to chance."""
    error = pl.col("error_before") + pl.col("error_after")
    shares = (
        pl.col(f"error_{side}") ** 2 / pl.col(f"freedom_{side}") for side in ("before", "after")
    )
    freedom = error**2 / pl.sum_horizontal(shares)
    steps = (pl.when(freedom >= least).then(t) for least, t in reversed(_CRITICAL_T.items()))
    return pl.coalesce(*steps, _CRITICAL_T[1]) * error.sqrt()


def _verdict(old: pl.Expr, new: pl.Expr) -> pl.Expr:
    change, is_time = new - old, pl.col("measure") == TIME
    words = [
        ("new", pl.col("calls_before").is_null()),
        ("gone", pl.col("calls_after").is_null()),
        ("not measured", change.is_null()),
        # Equal launches, summed in another order, can differ in the last digits.
        ("same", change.abs() <= pl.max_horizontal("noise", old.abs() * 1e-9)),
        ("untested", pl.col("noise").is_null()),
        ("slower", is_time & (change > 0)),
        ("faster", is_time),
        ("higher", change > 0),
    ]
    return pl.coalesce(
        *(pl.when(holds).then(pl.lit(word)) for word, holds in words), pl.lit("lower")
    )
