"""The rules about the timeline of one GPU. docs/advice.md has their thresholds."""

from functools import partial

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.advice.rule import Found, Rule, declare
from rocprof_pipeline.analysis.advice.timeline import SHORT_GAP_NS, Timeline
from rocprof_pipeline.analysis.answers import DURATION, intervals, timed
from rocprof_pipeline.analysis.busy import LEAST_EXCESS_PERCENT, rank_stats
from rocprof_pipeline.analysis.peaks import REMOTE, published
from rocprof_pipeline.analysis.stretches import Cover, times_of
from rocprof_pipeline.analysis.verdicts import SHORT_NS
from rocprof_pipeline.analysis.wording import counted, size_text, time_text
from rocprof_pipeline.query.range_paths import correlated
from rocprof_pipeline.query.selection import Selection

RULES: list[Rule] = []
rule = partial(declare, RULES)

# The need of a rule that rests on gaps: counters make kernels run one at a time, with long pauses.
PLAIN_TRACE = "plain_trace"

_LONG_GAP_NS = 1_000_000
# What remains between the kernels of a full queue.
_QUEUED_GAP_NS = 2500
_SMALL_BYTES = 64 << 10
_OFTEN = 5
_BLOCKING_COPY = r"Memcpy(WithStream|[DH]to[DH]|2D|3D|Peer|(To|From)Symbol)?(_spt)?$"
_WAITS = rf"Synchronize|{_BLOCKING_COPY}"
_ALLOCATIONS = r"^(hip|cuda)(Ext|Host)?(Malloc|Alloc|Free)(Managed|Host|Pitch|WithFlags)?$"
_BLOCKED_NS = 100_000
# A large copy at under 10 GB/s.
_CRAWLS = (pl.col("bytes") >= 1 << 20) & (pl.col("bytes") < 10 * DURATION)
_IDLE = pl.col("idle_ns")


def _awaited(t: Timeline) -> pl.Series:
    """Whether a wait returned in each gap, so that the host came back to an idle GPU."""
    returns, (starts, ends) = t.calls_of(_WAITS)["end_ns"].to_numpy(), times_of(t.gaps)
    returns = returns[returns < ends.max(initial=0)]
    rows, found = ends.searchsorted(returns, "right"), np.zeros(len(ends), np.bool_)
    found[rows[starts[rows] <= returns]] = True
    return pl.Series(found)


@rule(
    "Replay the launches as a HIP graph, fuse neighbouring kernels, or put more work in a launch.",
    needs=PLAIN_TRACE,
)
def launch_bound(t: Timeline) -> Found:
    short = (t.kernels["duration_ns"] < SHORT_NS).sum()
    if short < max(100, t.kernels.height / 4):
        return None
    gaps = t.gaps.filter(~_awaited(t), _IDLE < SHORT_GAP_NS)
    idle, typical = int(gaps["idle_ns"].sum()), gaps.select(_IDLE.median()).item()
    if idle < 0.1 * (idle + t.running.total) or typical <= _QUEUED_GAP_NS:
        return None
    # A kernel that was launched before the GPU fell idle did not wait for the host.
    launches = correlated(t.kernels["process_key", "correlation_id"][gaps["after"]], t.calls)
    was_late = t.calls["end_ns"].gather(launches) > gaps["start_ns"] - SHORT_NS
    if was_late.count() and was_late.sum() < was_late.count() / 2:
        return None
    evidence = (
        f"{short:,} of {t.kernels.height:,} kernels last under 10 us. The short gaps between "
        f"kernels (median {time_text(typical)}) add up to {time_text(idle)}, beside "
        f"{time_text(t.running.total)} of kernels."
    )
    return evidence, idle


@rule(
    "Wait once a step, order streams with events, and keep scalars on the device; in PyTorch, "
    ".item() waits. A benchmark may wait on purpose.",
    needs=f"{PLAIN_TRACE} api_calls",
)
def frequent_waits(t: Timeline) -> Found:
    waits = t.calls_of(_WAITS).filter(pl.col("end_ns") > t.start)
    if waits.height < max(_OFTEN, t.kernels.height / 4):
        return None
    gaps = t.gaps.filter(_awaited(t))
    if gaps.height < max(_OFTEN, t.kernels.height / 5):
        return None
    idle, usual = int(gaps["idle_ns"].sum()), waits["function"].mode().sort()[0]
    evidence = (
        f"The host waits {waits.height:,} times for {t.kernels.height:,} launches, mostly in "
        f"{usual}. After those waits the GPU idles for {time_text(idle)} of "
        f"{time_text(t.end - t.start)}."
    )
    return evidence, idle


@rule(
    "Profile the CPU in these gaps, or name them with ROCTx ranges, and prepare input ahead in "
    "other threads. A server without requests, or another process on the GPU, looks the same.",
    needs=PLAIN_TRACE,
)
def host_busy(t: Timeline) -> Found:
    gaps = t.gaps.filter(_IDLE > _LONG_GAP_NS)
    if gaps.height < 2 or t.has_only_collectives:
        return None
    gaps = gaps.filter(2 * Cover.of(t.calls).during(gaps) < _IDLE)
    keys = t.kernels["kernel_key"]
    gaps = gaps.with_columns(previous=keys[gaps["before"]], next=keys[gaps["after"]])
    pairs = gaps.group_by("previous", "next").agg(_IDLE.sum(), count=pl.len())
    pairs = pairs.filter(pl.col("count") > 1).sort("idle_ns", "previous", "next")
    idle, span = int(gaps["idle_ns"].sum()), t.end - t.start
    if pairs["count"].sum() < 3 or pairs["idle_ns"].sum() < 0.1 * span:
        return None
    previous, following, _, count = pairs.row(-1)
    cause = "with no HIP call or copy" if t.calls.height else "and no calls were traced"
    evidence = (
        f"{gaps.height:,} gaps of over 1 ms take {time_text(idle)} of {time_text(span)}, {cause}. "
        f"{count:,} lie between {t.name_of(previous)} and {t.name_of(following)}."
    )
    return evidence, idle


@rule(
    "Allocate the host buffer once with hipHostMalloc, or register it with hipHostRegister; in "
    "PyTorch, use pin_memory.",
    needs="memory_copies",
)
def pageable_copies(t: Timeline) -> Found:
    if t.copies.height < 2:
        return None
    agents = t.capture.table("agents").collect()
    own = agents.filter(pl.col("agent_id") == pl.lit(t.agent_id)).to_dicts()
    link = published(own[0]).get(REMOTE) if own else None
    gpus = agents.filter(type="GPU")["agent_id"].implode()
    is_on_device = pl.all_horizontal(pl.col("^.*_agent_id$").is_in(gpus)).fill_null(False)
    # The first copy pays for setting the runtime up.
    copies = t.copies.filter(~is_on_device).filter(~pl.col("process_key").is_first_distinct())
    # The call of a small copy is long whatever the memory.
    copies = copies.filter((pl.col("bytes") >= _SMALL_BYTES).fill_null(DURATION >= SHORT_NS))
    if copies.is_empty():
        return None
    calls = t.calls_of("Memcpy").with_row_index("call")
    if (
        copies.select(_CRAWLS.any()).item() is False
        and not (calls["duration_ns"] > _BLOCKED_NS).any()
    ):
        return None
    # Where HSA is traced too, a copy has the ID of an inner call, and lies within its HIP call.
    around = copies.join_asof(calls, on="start_ns", by="process_key", check_sortedness=False)
    inside = around.select(pl.when(pl.col("start_ns") < pl.col("end_ns_right")).then("call"))
    copies = copies.with_columns(call=correlated(copies, calls).fill_null(inside.to_series()))
    own_ns = calls["duration_ns"] - t.running.during(calls)
    size, call_ns = pl.col("bytes"), pl.col("call_ns")
    by_call = (
        copies.group_by("call", alone=pl.when(pl.col("call").is_null()).then("start_ns"))
        .agg(DURATION.sum(), size.sum())
        .pipe(lambda frame: frame.with_columns(call_ns=own_ns.gather(frame["call"])))
    )
    blocks = (call_ns > 3 * DURATION) & (call_ns - DURATION > _BLOCKED_NS)
    crawls = _CRAWLS & (link is not None)
    spent, slow = pl.max_horizontal(call_ns, DURATION), by_call.filter(blocks | crawls)
    least = pl.when(size > 0).then(size / link.value).otherwise(DURATION) if link else DURATION
    taken, moving, lost = slow.select(spent.sum(), a=DURATION.sum(), b=(spent - least).sum()).row(0)
    if slow.is_empty() or taken < by_call.select(spent.sum()).item() / 2:
        return None
    rate = f", at {slow['bytes'].sum() / moving:.3g} GB/s" if slow["bytes"].sum() and moving else ""
    evidence = (
        f"After the first, {counted(slow.height, 'copy', 'copies')} with the host took "
        f"{time_text(taken)} for {time_text(moving)} of transfer{rate}."
    )
    return evidence, lost


@rule(
    "Pack small copies into one, keep the data on the device, and clear buffers inside the kernel "
    "that uses them."
)
def small_copies(t: Timeline) -> Found:
    is_short = DURATION < 2 * SHORT_NS
    kernels = t.kernels.filter(pl.col("copy") | pl.col("fill"), is_short)
    kernels = pl.concat([kernels, t.fills.filter(is_short).with_columns(fill=True)], how="diagonal")
    copies = t.copies.filter((pl.col("bytes") < _SMALL_BYTES).fill_null(is_short))
    count, fills = kernels.height + copies.height, int(kernels["fill"].sum())
    time = int(kernels["duration_ns"].sum()) + int(copies["duration_ns"].sum())
    if count < 20 or time < 0.02 * t.work_ns:
        return None
    idle = 0
    if t.is_plain:
        work = Cover.of(t.kernels, t.copies, t.fills)
        starts = pl.concat([kernels["start_ns"], copies["start_ns"]]).unique().to_numpy()
        ended = np.searchsorted(work.ends, starts, "right")
        is_after_gap = (ended > 0) & (np.searchsorted(work.starts, starts) == ended)
        gaps = (starts - work.ends[ended - 1])[is_after_gap]
        idle = int(gaps[gaps < SHORT_GAP_NS].sum())
    kinds = [counted(count - fills, "small copy", "small copies"), counted(fills, "fill")]
    named = " and ".join(kind for kind in kinds if not kind.startswith("0 "))
    evidence = f"{named} take {time_text(time)}, {time / t.work_ns:.1%} of the GPU's work"
    evidence += f" in a run of {time_text(t.end - t.start)}" * t.is_plain
    return evidence + f", and the gaps before them {time_text(idle)}" * (
        idle > 0
    ) + ".", time + idle


@rule(
    "Copy in chunks from pinned memory on a second stream, so that each copy runs beside the "
    "kernels of the chunk before.",
    needs=f"{PLAIN_TRACE} memory_copies",
)
def exposed_copies(t: Timeline) -> Found:
    copies = t.steady(t.copies)
    if copies.height < 3:  # A single upload has nothing to overlap.
        return None
    cover, span = Cover.of(copies), t.end - t.start
    exposed = cover.total - int(t.running.within(cover.starts, cover.ends).sum())
    if exposed < 0.2 * span:
        return None
    evidence = (
        f"{copies.height:,} copies between kernels run for {time_text(exposed)} of "
        f"{time_text(span)} with no kernel beside them."
    )
    return evidence, min(exposed, t.running.total)


@rule(
    "Allocate once, before the loop, or use a pool such as hipMallocAsync.",
    needs=f"{PLAIN_TRACE} api_calls",
)
def allocation_in_loop(t: Timeline) -> Found:
    calls = t.calls_of(_ALLOCATIONS).select("function", "start_ns", "end_ns")
    below = intervals(t.capture.table("allocations"))
    below = below.join(t.kernels.lazy().select("process_key").unique(), "process_key")
    # The runtime's own allocations lie within HIP's, so they count only where those are not traced.
    below = below.filter((pl.col("kind") == "scratch") | t.calls.is_empty())
    below = below.select(pl.format("{} memory", "kind").alias("function"), "start_ns", "end_ns")
    calls = t.steady(pl.concat([calls, below.collect()])).sort("start_ns")
    # A caching allocator grows for a few steps, and then stops.
    turns = t.kernels["start_ns"].search_sorted(calls["start_ns"])
    if turns.n_unique() < _OFTEN - 1 or turns[-1] < t.kernels.height / 2:
        return None
    idle = int(Cover.of(calls).during(t.gaps).clip(0, t.gaps["idle_ns"]).sum())
    names = ", ".join(calls["function"].unique().sort())
    evidence = f"The GPU idles for {time_text(idle)} in {calls.height:,} allocations ({names})"
    return f"{evidence} between kernels.", idle


@rule(
    "Start collectives earlier in a stream of their own, merge small ones, send narrower types, "
    "and check which links they use. A collective also waits for the last rank.",
    needs=PLAIN_TRACE,
)
def exposed_communication(t: Timeline) -> Found:
    collectives = t.kernels.filter("collective")
    if collectives.is_empty() or t.has_only_collectives:
        return None
    talking, others = Cover.of(collectives), Cover.of(t.kernels.filter(~pl.col("collective")))
    exposed = t.running.total - others.total
    if exposed < 0.05 * t.running.total:
        return None
    hidable = min(exposed, others.total - (talking.total - exposed))
    longest, typical = collectives.select(DURATION.max(), median=DURATION.median()).row(0)
    evidence = (
        f"Collectives run alone for {time_text(exposed)} of {time_text(t.running.total)} of busy "
        f"time. Overlap with compute could hide {time_text(hidable)} of that."
    )
    if longest > 10 * typical:
        evidence += f" The longest lasts {time_text(longest)}, the median {time_text(typical)}."
    return evidence, exposed


@rule(
    "This is paid once a process, so warm up before measuring. For short jobs, cache compiled "
    "kernels and build for this GPU's architecture."
)
def start_up(t: Timeline) -> Found:
    first, usual = pl.col("first"), pl.col("usual")
    figures = {"first": DURATION.first(), "usual": DURATION.slice(1).median()}

    def slow_to_start(events: pl.DataFrame, key: str) -> pl.DataFrame:
        firsts = events[events[key].arg_unique()].filter(DURATION > _LONG_GAP_NS)
        chosen = events.select(key, "start_ns", "end_ns", DURATION)
        chosen = chosen.filter(pl.col(key).is_in(firsts[key].implode()) if firsts.height else False)
        found = chosen.group_by(key).agg(pl.min("start_ns", "end_ns"), **figures)
        # The only use of a call is start-up if it is long and precedes every kernel.
        is_early = (pl.col("end_ns") <= t.start) & (first > 10 * _LONG_GAP_NS)
        return found.filter((first > 5 * usual).fill_null(is_early))

    calls = slow_to_start(t.calls, "function").cast({"function": pl.String})
    # A call that waits for kernels is long because they are.
    calls = calls.filter(
        2 * t.running.during(calls) < first if calls.height else True,
        ~pl.col("function").str.contains("Synchronize"),
    )
    kernels = slow_to_start(t.kernels.filter(~pl.col("collective")), "kernel_key")
    uses = pl.concat([calls, kernels], how="diagonal")
    uses = uses.with_columns(lost=first - usual.fill_null(0)).sort("lost", descending=True)
    lost, begun = float(uses["lost"].sum()), min([t.start, *t.calls["start_ns"][:1]])
    if lost < 0.05 * (t.end - begun) or uses.is_empty():
        return None
    said = (
        f"{row['function'] or t.name_of(row['kernel_key'])} {time_text(row['first'])}"
        + (f" (later {time_text(row['usual'])})" if row["usual"] is not None else "")
        for row in uses.head(3).iter_rows(named=True)
    )
    return f"First uses are slow: {', '.join(said)}.", lost


def _straggler(capture: Selection) -> Found:
    if timed(capture.table("processes")).select(pl.len()).collect().item() < 2:
        return None
    ranks = rank_stats(capture).drop_nulls(["waited_ns", "compute_ns"]).collect()
    slowest = ranks.filter("straggler", pl.col("compute_ns") == pl.max("compute_ns"))
    if slowest.is_empty() or (slowest["excess_percent"][0] or 0) < LEAST_EXCESS_PERCENT:
        return None
    row = slowest.row(0, named=True)
    mean, waited = ranks.select(pl.mean("compute_ns"), pl.max("waited_ns")).row(0)
    who = f"Process {row['pid']}" if row["rank"] is None else f"Rank {row['rank']}"
    evidence = (
        f"{who} computes for {time_text(row['compute_ns'])}, and the mean rank for "
        f"{time_text(mean)}. The others wait up to {time_text(waited)} for it in collectives."
    )
    return evidence, row["compute_ns"] - mean


def _migrations(capture: Selection) -> Found:
    """Prefetches are the remedy, so only the migrations that a page fault forced count."""
    is_forced = pl.col("operation").str.contains("PAGEFAULT") & (pl.col("kind") == "PAGE_MIGRATE")
    moves = intervals(capture.table("driver_events")).filter(is_forced).collect()
    if moves.is_empty():
        return None
    time, size = Cover.of(moves).total, size_text(int(moves["bytes"].sum()))
    return (
        f"Page faults forced {counted(moves.height, 'migration')} of {size}, in {time_text(time)}.",
        time,
    )


# These are judged once for the whole capture.
OF_THE_JOB = [
    Rule(
        "straggler",
        _straggler,
        "Balance the work. If the same kernels are slower on that GPU, check its clock, its "
        "cooling and the CPU binding of its process.",
    ),
    Rule(
        "remote_memory",
        _migrations,
        "Prefetch managed memory with hipMemPrefetchAsync, or copy the data to the GPU once.",
    ),
]
