import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rocprof_pipeline as rp
from rocprof_pipeline.analysis.statistics import outliers
from tests.analysis.made import profile, table

# Beyond 2^53, so that a pass through a float would show.
ORIGIN = 2**60
SPANS = st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60)), max_size=8)


def kernels(*spans, **columns):
    return table("dispatches", *({"at": span, **columns} for span in spans))


def shifted(spans):
    return [(ORIGIN + start, ORIGIN + end) for start, end in spans]


def covered(spans):
    return {moment for start, end in spans for moment in range(start, end)}


def test_statistics_are_of_the_timed_pass_and_a_reversed_interval_adds_no_time():
    dispatches = pl.concat(
        [
            kernels((0, 10), (10, 40), (90, 80), kernel_name="a"),
            kernels((0, 60), kernel_name="b"),
            kernels((0, 999), kernel_name="a", timed=False, pass_id=2),
            kernels((0, 999), kernel_name="a", device_sample=True),
        ]
    )
    assert profile(dispatches=dispatches).kernel_stats().collect().rows() == [
        ("b", 1, 60, 60.0, 60.0, 60, 60, 0.0, 60.0, 1),
        ("a", 3, 40, 20.0, 20.0, 10, 30, pytest.approx(200**0.5), 40.0, 1),
    ]


def test_kernels_without_times_are_counted_and_have_no_total():
    with pytest.warns(rp.ProfilerWarning, match="--kernel-trace"):
        stats = profile(dispatches=table("dispatches", {}, {})).kernel_stats().collect()
    assert stats.select("calls", "total_ns", "percent").rows() == [(2, None, None)]


def test_copy_bandwidth_is_of_the_copies_whose_size_is_known():
    copies = table(
        "memory_copies",
        {"direction": "up", "at": (0, 10), "bytes": 500},
        {"direction": "up", "at": (0, 90)},
        {"direction": "down", "at": (0, 10)},
    )
    stats = profile(memory_copies=copies).copy_stats().select("total_bytes", "gb_per_s")
    assert stats.collect().rows() == [(500, 50.0), (None, None)]


@pytest.mark.parametrize(
    ("durations", "expected"),
    [
        ([1] * 9 + [91], [(1, 91.0)]),
        ([1] * 20 + [40, 40], [(2, 80.0)]),
        ([5] * 9, []),
        ([1, 9], []),
    ],
)
def test_a_few_events_that_take_most_of_the_time_are_found(durations, expected):
    found = outliers(kernels(*((0, ns) for ns in durations)).with_columns(group=0))
    assert found.select("events", "percent").collect().rows() == expected


@given(SPANS, SPANS, SPANS)
def test_busy_time_equals_a_count_of_nanoseconds(compute, collectives, copies):
    compute = [(20, 21), *compute]
    dispatches = pl.concat(
        [kernels(*shifted(compute)), kernels(*shifted(collectives), kernel_name="ncclDevKernel")]
    )
    ends = {"source_agent_id": 9, "destination_agent_id": 0}
    copied = table("memory_copies", *({"at": span, **ends} for span in shifted(copies)))
    made = profile(dispatches=dispatches, memory_copies=copied)
    (row,) = made.busy_time().collect().rows(named=True)
    sound = [moment for span in compute + collectives if span[0] <= span[1] for moment in span]
    assert row["busy_ns"] == len(covered(compute + collectives))
    assert row["span_ns"] == max(sound) - min(sound)
    assert row["collective_overlap_ns"] == len(covered(compute) & covered(collectives))
    assert row["copy_overlap_ns"] == len(covered(compute) & covered(copies))
    assert row["idle_ns"] == made.idle_gaps().collect()["duration_ns"].sum()


def test_a_gap_lies_between_the_kernel_that_ended_last_and_the_next_on_the_same_gpu():
    spans = {"long": (0, 100), "inside": (10, 20), "next": (130, 140), "last": (190, 200)}
    dispatches = table(
        "dispatches",
        *({"kernel_name": name, "at": span} for name, span in spans.items()),
        {"agent_id": 1, "at": (0, 500)},
    )
    gaps = (
        profile(dispatches=dispatches)
        .idle_gaps()
        .select("previous_kernel", "next_kernel", "duration_ns")
    )
    assert gaps.collect().rows() == [("next", "last", 50), ("long", "next", 30)]


def test_the_straggler_computes_longest_while_the_others_wait_in_a_collective():
    dispatches = pl.concat(
        kernels(span, kernel_name=name, process_key=rank, rank=rank)
        for rank, ready in enumerate((100, 150, 100))
        for name, span in (("gemm", (0, ready)), ("ncclDevKernel", (ready, 160)))
    )
    dispatches = dispatches.with_columns(dispatch_key=pl.int_range(pl.len()))
    ranks = profile(dispatches=dispatches).rank_stats().collect()
    assert ranks.select("rank", "collective_ns", "excess_percent", "straggler").rows() == [
        (0, 60, 0.0, False),
        (1, 10, 50.0, True),
        (2, 60, 0.0, False),
    ]


def test_the_three_launch_figures():
    calls = table(
        "api_calls",
        *({"correlation_id": n, "at": at} for n, at in enumerate([(0, 5), (6, 9), (7, 60)])),
    )
    dispatches = table(
        "dispatches",
        {"correlation_id": 0, "at": (20, 100)},
        {"correlation_id": 1, "at": (103, 110)},  # Two kernels of one graph, behind the first.
        {"correlation_id": 1, "at": (108, 120)},
        {"correlation_id": 2, "at": (50, 55), "queue_id": 2},
        {"correlation_id": 9, "at": (200, 210)},
    )
    figures = (
        profile(dispatches=dispatches, api_calls=calls)
        .launches()
        .select("call_ns", "queue_ns", "delay_ns")
    )
    assert figures.collect().rows() == [
        (5, 15, 20),
        (3, 94, 3),
        (None, 99, 0),
        (53, 0, 43),
        (None, None, None),
    ]
