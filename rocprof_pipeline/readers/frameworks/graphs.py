"""Which recorded launch each kernel of a HIP graph replays, and whether kernels were lost.

A replay does not say which graph it is of. The graph is the one whose launches have the names of
the replay's kernels, in their order, or as many launches if they name no kernels.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from rocprof_pipeline.readers.frameworks.steps import steps_among
from rocprof_pipeline.readers.records import Item, Rows
from rocprof_pipeline.tables.diagnostics import Diagnostic

BEGINS, REPLAYS = "StreamBeginCapture", "GraphLaunch"
_ENDS = "StreamEndCapture"
_BATCH = re.compile(r"capture_(\d{1,9})_")
# HIP replays a graph's copies and fills as kernels of its own, which no launch names.
_RUNTIME_KERNEL = "__amd_rocclr_"
_LAUNCHES_KERNEL = "Launch(?:Cooperative)?Kernel"
_UNNAMED = ("",)
_IDLE = "so their time counts as idle"
# Comparing every kind of replay with every other would take long for a server with many graphs.
_MOST_COMPARED = 64

Names = tuple[str, ...]
# Reads the `start_ns` and `input_dims` of a trace's operators, which is seldom needed.
Operators = Callable[[], pl.DataFrame]


@dataclass(frozen=True, eq=False)
class Graph:
    """`launches` has the `thread_id` and `recorded_ns` of each of its kernels."""

    names: Names
    launches: pl.DataFrame
    start_ns: int
    end_ns: int
    batch_size: int | None
    operators: Operators | None

    @cached_property
    def shapes(self) -> Hashable:
        """Where they are not known, they equal no other graph's."""
        if not self.operators:
            return self
        own = self.operators().filter(pl.col("start_ns").is_between(self.start_ns, self.end_ns))
        return tuple(own.sort("start_ns")["input_dims"])


Graphs = tuple[Graph, ...]


@dataclass(frozen=True)
class _Replay:
    """`step` is the start of the step that launched it. It is `idle_ns` between its kernels."""

    names: Names
    dispatch_ids: list[int]
    kernel_ns: int
    idle_ns: int
    step: int | None
    tokens: int | None


def _called(calls: pl.DataFrame, word: str) -> pl.DataFrame:
    return calls.filter(pl.col("function").str.contains(word, literal=True)).sort("start_ns")


def recorded_graphs(
    calls: pl.DataFrame, ranges: pl.DataFrame, operators: Operators | None = None
) -> list[Graph]:
    """`calls` have the `kernel_name` that they launch."""
    begins = _called(calls, BEGINS).select("thread_id", "start_ns")
    if begins.is_empty():
        return []
    ends = _called(calls, _ENDS).select("thread_id", end_ns="start_ns")
    windows = begins.join_asof(
        ends,
        left_on="start_ns",
        right_on="end_ns",
        by="thread_id",
        strategy="forward",
        check_sortedness=False,
    )
    launches = calls.drop_nulls("kernel_name")
    if launches.is_empty():  # As from rocprofiler-sdk.
        launches = calls.filter(pl.col("function").str.contains(_LAUNCHES_KERNEL))
    launches = launches.with_columns(pl.col("kernel_name").fill_null(*_UNNAMED)).sort("start_ns")
    labels = ranges.filter(pl.col("name").str.contains(f"^{_BATCH.pattern}"))
    graphs = []
    for _, start, end in windows.drop_nulls("end_ns").iter_rows():
        first, after = launches["start_ns"].search_sorted(pl.Series([start, end]))
        own = launches[first:after]
        around = labels.filter(pl.col("start_ns") <= start, pl.col("end_ns") >= end)["name"]
        batch = next((int(its[1]) for its in map(_BATCH.match, around) if its), None)
        places = own.select("thread_id", recorded_ns="start_ns")
        graphs.append(Graph(tuple(own["kernel_name"]), places, start, end, batch, operators))
    return [graph for graph in graphs if graph.names]


def replayed(
    source: str,
    kernels: pl.DataFrame,
    calls: pl.DataFrame,
    ranges: pl.DataFrame,
    graphs: Sequence[Graph],
    loses_kernels: bool = False,
) -> Iterator[Item]:
    """`kernels` are in the order of their starts. `loses_kernels` is known of some collectors."""
    launches = _called(calls, REPLAYS)
    if launches.is_empty():
        return
    replays = _replays(kernels, launches, ranges)
    by_names: dict[Names, list[Graph]] = defaultdict(list)
    for graph in graphs:
        by_names[graph.names].append(graph)
    fuller = {
        names: [whole for whole in by_names if _is_within(names, whole)]
        for names in {replay.names for replay in replays} - by_names.keys()
    }
    turns: Counter[tuple[int | None, Graphs]] = Counter()
    found, unmatched, short = [], 0, set(_with_holes(replays))
    candidates = []
    for number, replay in enumerate(replays):
        names = replay.names
        if names not in by_names and len(fuller[names]) == 1:
            [names] = fuller[names]
            short.add(number)
        alike = by_names.get(names) or by_names.get(_UNNAMED * len(names), [])
        candidates.append(tuple(_of_batch(alike, replay.tokens)))
    for replay, fitting in zip(replays, _sure(replays, candidates), strict=True):
        if fitting:
            found.append(_paired(replay, fitting[turns[replay.step, fitting] % len(fitting)]))
            turns[replay.step, fitting] += 1
        else:
            unmatched += len(replay.names)
    if found:
        yield Rows("graph_kernels", pl.concat(found))
    if unmatched and graphs:
        message = "a replayed kernel fits no graph that was recorded, or fits several"
        yield Diagnostic("graph_not_matched", source, message, unmatched)
    elif unmatched:
        message = "a kernel is replayed from a graph, and has no operator of its own"
        yield Diagnostic("graph_not_recorded", source, message, unmatched)
    if lost := len(short) + _without_kernels(kernels, launches):
        message = f"a replay of a graph lacks kernels, {_IDLE}"
        yield Diagnostic("graph_kernels_lost", source, message, lost)
    elif loses_kernels and (unmatched or not found):
        message = f"roctracer of ROCm 7.2.0 can lose kernels of graph replays, {_IDLE}"
        yield Diagnostic("graph_kernels_in_doubt", source, message)


def _replays(kernels: pl.DataFrame, launches: pl.DataFrame, ranges: pl.DataFrame) -> list[_Replay]:
    start, end = pl.col("start_ns"), pl.col("end_ns")
    sizes = {name: step.tokens for name, step in steps_among(ranges["name"].unique()).items()}
    marked = ranges.filter(pl.col("name").is_in(list(sizes))).sort(start)
    steps = marked.select("name", step=start, until=end)
    launches = launches.select("correlation_id", at=start).join_asof(
        steps, left_on="at", right_on="step"
    )
    is_own = ~pl.col("kernel_name").str.starts_with(_RUNTIME_KERNEL)
    grouped = (
        kernels.join(launches, "correlation_id", maintain_order="left")
        .group_by("correlation_id", maintain_order=True)
        .agg(
            pl.col("kernel_name", "dispatch_id").filter(is_own),
            (end - start).sum().alias("kernel_ns"),
            (start - end.cum_max().shift()).clip(0).sum().alias("idle_ns"),
            pl.when(pl.col("at") < pl.col("until")).then(pl.col("step", "name")).first(),
        )
    )
    known: dict[Names, Names] = {}  # Replays are many, and their kinds few.
    return [
        _Replay(
            known.setdefault(tuple(names), tuple(names)), ids, busy, idle, step, sizes.get(name)
        )
        for _, names, ids, busy, idle, step, name in grouped.iter_rows(buffer_size=16)
        if names
    ]


def _sure(replays: list[_Replay], candidates: list[Graphs]) -> Iterator[Graphs]:
    """The graphs that each replay takes in turn, or none if that may give it wrong operators.

    Alike graphs may be the pieces of one model, which each step replays in their order. Or they
    are for different shapes, and nothing tells which ran.
    """
    pairs = list(zip(replays, candidates, strict=True))
    in_step = Counter((replay.step, graphs) for replay, graphs in pairs)
    kinds = Counter(graphs for _, graphs in {(replay.names, graphs) for replay, graphs in pairs})
    for replay, graphs in pairs:
        if not graphs or (graphs[0].names[:1] == _UNNAMED and kinds[graphs] > len(graphs)):
            yield ()
            continue
        are_pieces = replay.step is not None and in_step[replay.step, graphs] == len(graphs)
        is_sure = len(graphs) == 1 or graphs[0].batch_size or are_pieces
        yield graphs if is_sure or len({graph.shapes for graph in graphs}) == 1 else ()


def _of_batch(graphs: list[Graph], tokens: int | None) -> list[Graph]:
    """A server pads a batch to the next size for which it has a graph."""
    sizes = {graph.batch_size for graph in graphs}
    if tokens is None or None in sizes:
        return graphs if len(sizes) == 1 else []
    least = min((size for size in sizes if size and size >= tokens), default=None)
    return [graph for graph in graphs if graph.batch_size == least]


def _paired(replay: _Replay, graph: Graph) -> pl.DataFrame:
    """Names repeat, so where kernels are lost only those with one possible place are paired."""
    ids = pl.Series("dispatch_id", replay.dispatch_ids)
    if len(replay.names) == len(graph.names):
        return graph.launches.with_columns(ids)
    earliest = pl.Series(_places(replay.names, graph.names))
    latest = len(graph.names) - 1 - pl.Series(_places(replay.names[::-1], graph.names[::-1]))
    return graph.launches[earliest].with_columns(ids).filter(earliest == latest.reverse())


def _places(names: Names, whole: Names) -> list[int]:
    """The earliest place in `whole` of each name in turn, for as long as there is one."""
    places: list[int] = []
    for place, name in enumerate(whole):
        if len(places) < len(names) and name == names[len(places)]:
            places.append(place)
    return places


def _is_within(names: Names, whole: Names) -> bool:
    """Whether it is most of `whole`. A short list fits into many by chance."""
    return len(names) < len(whole) < 2 * len(names) and len(_places(names, whole)) == len(names)


def _with_holes(replays: list[_Replay]) -> Iterable[int]:
    """Those that lack kernels which another replay has, and stand idle in their place."""
    kinds = Counter((replay.names, replay.tokens) for replay in replays)
    examples = {(replay.names, replay.tokens): replay for replay in replays}
    usual = [examples[kind] for kind, _ in kinds.most_common(_MOST_COMPARED)]
    fuller = {
        (names, tokens): [u for u in usual if u.tokens == tokens and _is_within(names, u.names)]
        for names, tokens in kinds
    }
    for number, replay in enumerate(replays):
        for whole in fuller[replay.names, replay.tokens]:
            stood_idle = 2 * (replay.idle_ns - whole.idle_ns) > whole.kernel_ns - replay.kernel_ns
            # The trace may stop in its last replay, which then leaves no idle time.
            is_cut = whole.names[: len(replay.names)] == replay.names
            if stood_idle and not (is_cut and number == len(replays) - 1):
                yield number


def _without_kernels(kernels: pl.DataFrame, launches: pl.DataFrame) -> int:
    """Graph launches that left no kernel, though later launches did."""
    ids = kernels["correlation_id"]
    earlier = launches["correlation_id"].filter(launches["correlation_id"] < (ids.max() or 0))
    return int((~earlier.is_in(ids.implode())).sum())
