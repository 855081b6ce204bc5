"""The collectives of one capture, each matched across its ranks.

A rank that comes early waits inside its kernel. So the shortest of the kernels is the transfer,
and what the others take beyond it is waiting.
"""

import polars as pl

from rocprof_pipeline.analysis.answers import DURATION, Summarised, each_capture, intervals
from rocprof_pipeline.analysis.busy import END_SKEW_NS, absent_ranks, leads, turn_of, with_work
from rocprof_pipeline.query.selection import Selection

# The share of its bytes that cross each link, in units of (n-1)/n, as RCCL's own tests have it.
_BUS_TRIPS = {"allreduce": 2, "allgather": 1, "reducescatter": 1, "alltoall": 1}
_BUS_TRIPS |= {"gather": 1, "scatter": 1}
_MUTUAL = ["allreduce", "allgather", "reducescatter", "alltoall"]
_NAMED = r"(allreduce|allgather|reducescatter|alltoall|broadcast|gather|scatter|reduce|send|recv)"
# Kernels that end further apart than this are on clocks that cannot be compared.
_MOST_SKEW_NS = 60 * 10**9
_MEMBER = ["process_key", "agent_id"]
_START, _END = pl.col("start_ns"), pl.col("end_ns")


def collectives(selection: Selection) -> pl.LazyFrame:
    return each_capture(selection, "collectives", _of_capture)


def _of_capture(capture: Selection) -> pl.LazyFrame:
    """Kernels are matched before a filter takes any, which could put the ranks out of step."""
    kernels, identity = _numbered(capture.unfiltered())
    # No rank can finish these before all have come, so they end together unless clocks differ.
    waits_for_all = pl.col("kind").is_in(_MUTUAL) & (pl.len() > 1)
    apart = pl.when(waits_for_all).then(_END.max() - _END.min() - DURATION.min() // 10)
    of_all = pl.col("apart").filter(pl.col("members") == pl.max("members"))
    kernels = kernels.with_columns(apart=apart.over(identity), members=pl.len().over(identity))
    kernels = kernels.with_columns(of_all.min().over("process_group", "group_ranks").fill_null(0))
    if capture.filters:
        kept = capture.table("dispatches").select("dispatch_key", kept=True)
        kernels = kernels.join(kept, "dispatch_key", "left").filter(
            pl.col("kept").any().over(identity)
        )
    has_peers, shortest = pl.len() > 1, DURATION.min()
    on_one_clock = (pl.col("host").n_unique() == 1) & (_END.max() - _END.min() < _MOST_SKEW_NS)
    on_one_clock &= pl.col("apart").first() < END_SKEW_NS
    arrival = pl.when(on_one_clock).then(_START).otherwise(-DURATION)
    # The root of a broadcast waits for nobody, however early it comes.
    has_order = has_peers & (on_one_clock | pl.col("kind").first().is_in(_MUTUAL).fill_null(True))
    by_rank = ["rank", *_MEMBER]
    matched = kernels.group_by(identity).agg(
        pl.col("collective", "data_type", "group_size", "kernel_name", "kind").first(),
        pl.col("bytes", "elements").max(),
        _START.min(),
        shortest_ns=shortest,
        longest_ns=DURATION.max(),
        waited_ns=pl.when(has_peers).then((DURATION - shortest).sum()),
        start_skew_ns=pl.when(has_peers & on_one_clock).then(_START.max() - _START.min()),
        end_skew_ns=pl.when(has_peers & on_one_clock).then(_END.max() - _END.min()),
        first_rank=pl.when(has_order).then(pl.col("rank").sort_by(arrival, *by_rank).first()),
        last_rank=pl.when(has_order).then(pl.col("rank").sort_by(arrival, *by_rank).last()),
        last_agent_id=pl.when(has_order).then(pl.col("agent_id").sort_by(arrival, *by_rank).last()),
        ranks=pl.col("rank").sort_by(by_rank),
        durations_ns=DURATION.sort_by(by_rank),
    )
    size, time = pl.col("group_size"), pl.col("shortest_ns")
    # Without all of its ranks, the shortest kernel may still be mostly waiting.
    is_whole = (pl.col("ranks").list.len() == size) & (time > 0)
    rate = pl.when(is_whole).then(pl.col("bytes") / time)
    trips = pl.col("kind").replace_strict(_BUS_TRIPS, default=None, return_dtype=pl.Int64)
    return matched.sort(_START, *identity).select(
        *("collective", "bytes", "shortest_ns", "waited_ns", "start_skew_ns", "last_rank"),
        rate.alias("algorithm_gb_per_s"),
        (rate * (trips * (size - 1) / size).fill_null(1)).alias("bus_gb_per_s"),
        *("longest_ns", "end_skew_ns", "first_rank", "last_agent_id", "ranks", "durations_ns"),
        *("group_size", "process_group", "data_type", "elements", "kernel_name", _START),
    )


def _numbered(capture: Selection) -> tuple[pl.LazyFrame, list[str]]:
    """The collectives' kernels, and the columns in which those of one collective agree."""
    stated = capture.table("collective_kernels").drop("capture_id")
    launched = capture.table("api_calls").select("process_key", "correlation_id", launched=True)
    kernels = (
        with_work(intervals(capture.table("dispatches")))
        .select(
            *("dispatch_key", *_MEMBER, "host", "rank", "kernel_name", "correlation_id"),
            *(_START, _END, DURATION),
            is_named="collective",
        )
        .join(stated, "dispatch_key", "left")
        .filter(pl.col("is_named") | pl.col("collective").is_not_null())
        .join(launched.unique(), ["process_key", "correlation_id"], "left")
        .sort(_START, "dispatch_key")
    )
    name = pl.coalesce(
        "collective", pl.col("kernel_name").str.extract(r"^((?:[^<(]|\(anonymous namespace\))*)")
    )
    plain = name.str.to_lowercase().str.replace("cross_device_", "all").str.replace_all("_", "")
    kind, is_described = pl.col("kind"), pl.col("collective").is_not_null()
    is_launched = pl.col("launched").is_not_null()
    has_calls = is_launched.any().over("process_key")
    first_launch = _START.filter(is_launched).min().over(_MEMBER)
    kernels = kernels.with_columns(kind=plain.str.extract(_NAMED)).with_columns(
        collective=pl.coalesce("collective", kind),
        name=pl.coalesce("collective", "kernel_name"),
        # Ranks can give an all-to-all unequal amounts.
        size=pl.when(kind.ne_missing("alltoall")).then("elements"),
        # A send has one partner, which is not stated.
        alone=pl.when(is_described & kind.is_in(["send", "recv"])).then("dispatch_key"),
        is_early=has_calls & ~is_described & (first_launch > _START).fill_null(False),
    )
    series = ["process_group", "group_ranks", "name", "size", "alone", "is_early"]
    turn = turn_of(pl.col("is_early") | pl.col("leads")).over(*series, *_MEMBER)
    kernels = kernels.with_columns(leads=leads()).with_columns(turn=turn)
    return kernels, [*series, "turn"]


def _shown(capture: Selection) -> pl.LazyFrame | None:
    if capture.table("collective_kernels").select("bytes").head(1).collect().is_empty():
        return None
    waited, last = pl.col("waited_ns"), pl.col("last_rank")
    return (
        collectives(capture)
        .group_by(pl.col("collective").fill_null("(not stated)"), "bytes")
        .agg(
            calls=pl.len(),
            shortest_ns=pl.col("shortest_ns").sum(),
            waited_ns=pl.when(waited.count() > 0).then(waited.sum()),
            last_rank=last.drop_nulls().mode().min(),
            bus_gb_per_s=pl.col("bus_gb_per_s").median(),
        )
        .sort(-(pl.col("shortest_ns") + waited.fill_null(0)), "collective", "bytes")
    )


def _notes(capture: Selection) -> list[str]:
    note = "Some ranks have no trace here, so these times may be mostly waiting."
    return [note] if absent_ranks(capture) else []


SUMMARY = (Summarised("Collectives", _shown, _notes),)
