import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocprof_pipeline.assembly import dispatches
from rocprof_pipeline.assembly.dispatches import short_name
from rocprof_pipeline.assembly.keys import MAX_REPLAYS
from rocprof_pipeline.assembly.ranges import MAX_DEPTH
from rocprof_pipeline.counters.layouts import Span
from rocprof_pipeline.tables.frames import frame_schema
from tests.assembly.made import block, capture, column, launches, problems, process, rows

WAVES = [Span("SQ_WAVES", 1, summed=True)]
TABLES = ["captures", "processes", "agents", "kernels", "dispatches", "definitions"]


@pytest.mark.parametrize("table", [*TABLES, "api_calls", "memory_copies", "ranges"])
def test_each_column_comes_alone_as_it_does_with_the_rest(table):
    times = {"start_ns": [1, 2], "end_ns": [5, 3]}
    made = capture(
        process(
            launches("ab", **times),
            [rows("definitions", counter=["X"], formula=["1"])],
            [rows("api_calls", function=["f", "g"], **times)],
            [rows("memory_copies", source_agent_id=[2, None], **times)],
            [rows("ranges", name=["r", "s"], **times)],
        )
    )
    whole = made.read(table)
    assert whole.height
    assert whole.dtypes == frame_schema(table).dtypes()[1:]
    for name in whole.columns:
        assert pl.concat(made.read_batches(table, [name])).equals(whole.select(name))


batches_of_ids = st.lists(st.integers(0, 40), unique=True, min_size=1).flatmap(
    lambda ids: st.integers(1, 9).map(lambda n: [ids[i : i + n] for i in range(0, len(ids), n)])
)


@given(batches_of_ids, batches_of_ids)
def test_sections_merge_in_order_however_they_are_shuffled_and_cut(traced, counted):
    def dispatch_rows(ids, scale):
        return rows("dispatches", dispatch_id=ids, start_ns=[i * scale for i in ids])

    trace = [dispatch_rows(ids, 1) for ids in traced]
    counters = [dispatch_rows(ids, 100) for ids in counted]
    starts = {i: i * 100 for ids in counted for i in ids} | {i: i for ids in traced for i in ids}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatches, "WINDOW_ROWS", 1)
        merged = capture(process(trace, counters)).read("dispatches", ["dispatch_id", "start_ns"])
    assert merged.rows() == sorted(starts.items())


def test_a_later_section_fills_only_nulls():
    trace = [rows("dispatches", dispatch_id=[1, 2], queue_id=[7, None])]
    counters = [rows("dispatches", dispatch_id=[1, 2], queue_id=[8, 9], thread_id=[3, 4])]
    merged = capture(process(trace, counters)).read("dispatches", ["queue_id", "thread_id"])
    assert merged.rows() == [(7, 3), (9, 4)]


def test_any_dispatch_ids_get_keys_of_their_own_whatever_is_asked_first():
    ids = [0, 1, 1 << 36, (1 << 44) + 1, (1 << 63) - 1]
    items = [*launches("aaaaa", ids), block(ids, WAVES)]
    made = capture(process(items), process(items))
    from_blocks = [key for its in made.read_blocks() for key in its.dispatches.tolist()]
    assert from_blocks == sorted(set(from_blocks)) == column(made, "dispatches", "dispatch_key")
    assert column(made, "dispatches", "dispatch_id") == ids * 2


def test_rows_that_can_have_no_key_are_a_counted_loss():
    ids, replays = [1, 1, None, -4, 2], [0, 0, 0, 0, MAX_REPLAYS]
    made = capture(process([rows("dispatches", dispatch_id=ids, replay=replays)]))
    assert column(made, "dispatches", "dispatch_id") == [1]
    assert problems(made) == {"damaged_record": 4}


def test_a_reversed_interval_is_kept_without_a_duration_and_reported_once():
    items = launches("ab", start_ns=[10, 50], end_ns=[30, 40])
    made = capture(process(items, items))
    assert made.read("dispatches", ["end_ns", "duration_ns"]).rows() == [(30, 20), (40, None)]
    assert problems(made) == {"reversed_interval": 1}


def test_kernels_are_joined_by_name_and_listed_only_if_launched():
    unused = [rows("kernels", kernel_id=[9], kernel_name=["unused"])]
    made = capture(process(launches("ab"), unused), process(launches("bc")))
    kernels = dict(made.read("kernels", ["kernel_key", "kernel_name"]).rows())
    assert sorted(kernels.values()) == list("abc")
    assert [kernels[key] for key in column(made, "dispatches", "kernel_key")] == list("abbc")


def test_an_agent_is_one_row_for_each_host():
    made = capture(*(process(launches("a"), host=host) for host in "xxy"))
    assert made.read("agents", ["agent_id", "host"]).rows() == [(0, "x"), (1, "y")]
    assert column(made, "dispatches", "agent_id") == [0, 0, 1]


def test_agents_that_nothing_describes_stay_apart():
    made = capture(process(launches("aaaa", agent_id=[2, 5, 1 << 62, None]), gpus=(2, 3)))
    agents = made.read_agents()
    ids = column(made, "dispatches", "agent_id")
    assert len(set(ids)) == 4
    assert set(ids) <= set(column(made, "agents", "agent_id"))
    assert [agents[i].architecture for i in ids] == ["gfx942", None, None, None]
    assert problems(made) == {"no_agent": 1}


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("plain", "plain"),
        ("plain.kd", "plain"),
        ("vecCopy(double*, int) [clone .kd]", "vecCopy"),
        ("void at::native::(anonymous namespace)::fill<4, F<float> >(int, F<float>)", "fill"),
        ("std::enable_if<true, void>::type ck::gemm<main()::{lambda(int)#1}>(int)", "gemm"),
        ("void Functor<int>::operator()(int) const", "operator()"),
        ("void run<A::operator()(int)::B>(int)", "run"),
        ("_ZN2ck11kernel_gemmIiEEvPf.kd", "kernel_gemm"),
        ("_Z4tileILi1EEvPf", "tile"),
        ("<b>bold & more", "<b>bold & more"),
        ("=1+2", "=1+2"),
    ],
)
def test_short_names(name, short):
    assert short_name(name) == short


def nesting(spans, **columns):
    """`spans` are (name, start, end), numbered from 1. Gives each name's path and the capture."""
    names, starts, ends = map(list, zip(*spans, strict=True))
    stated = {"correlation_id": range(1, len(spans) + 1), "thread_id": [1] * len(spans), **columns}
    made = capture(process([rows("ranges", name=names, start_ns=starts, end_ns=ends, **stated)]))
    return dict(made.read("ranges", ["name", "path"]).rows()), made


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 12)), min_size=1, max_size=20))
def test_a_range_lies_in_the_latest_that_encloses_it(intervals):
    spans = [(str(n), start, start + length) for n, (start, length) in enumerate(intervals)]
    expected, earlier = {}, []
    for name, start, end in sorted(spans, key=lambda span: (span[1], -span[2])):
        parents = [expected[other] + "/" for other, until in earlier if start < until >= end]
        expected[name] = "".join(parents[-1:]) + name
        earlier.append((name, end))
    assert nesting(spans)[0] == expected


def test_threads_nest_apart_and_a_stated_parent_wins():
    spans = [("a", 0, 9), ("b", 1, 8), ("c", 2, 3), ("d", 4, 5)]
    paths, made = nesting(spans, thread_id=[1, 1, 1, 2], parent_id=[0, None, 1, 77])
    assert paths == {"a": "a", "b": "a/b", "c": "a/c", "d": "d"}
    assert made.read("ranges", ["depth", "parent_id"]).rows()[:2] == [(0, None), (1, 1)]


def test_nesting_past_the_limit_is_reported_and_a_cycle_is_broken():
    _, deep = nesting([("r", n, 9999 - n) for n in range(MAX_DEPTH + 3)])
    assert max(column(deep, "ranges", "depth")) == MAX_DEPTH - 1
    assert problems(deep) == {"ranges_too_deep": 3}
    paths, cycle = nesting([("a", 0, 1), ("b", 2, 3)], parent_id=[2, 1])
    assert (paths, problems(cycle)) == ({"a": "a", "b": "b"}, {})
