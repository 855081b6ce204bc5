import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocprof_pipeline.counters.layouts import MAX_INSTANCES, Block
from rocprof_pipeline.readers.sdk.layouts import Counter, Layouts
from rocprof_pipeline.readers.sdk.rows import agents, with_replays
from rocprof_pipeline.readers.sdk.samples import Samples
from rocprof_pipeline.tables.errors import SourceError

# Two XCCs of two engines: an SQ counter has 4 values.
GPU = {
    **{"type": 2, "name": "gfx942", "simd_count": 16, "cu_count": 4, "num_xcc": 2},
    **{"array_count": 4, "simd_arrays_per_engine": 1},
}
COUNTERS = {
    1: Counter("SQ_BUSY_CYCLES"),
    2: Counter("SQ_LEVEL_WAVES"),
    3: Counter("SQ_LEVEL_WAVES_ACCUM", "accumulate(SQ_LEVEL_WAVES, HIGH_RES)"),
    4: Counter("SQ_WAVES"),
    5: Counter("Occupancy", "reduce(accumulate(SQ_LEVEL_WAVES,HIGH_RES),sum)"),
    6: Counter("NEW_BLOCK", dimensions=(("instance", 3),)),
}


def layouts(counters=COUNTERS, **options):
    listed = [(7, handle, counter) for handle, counter in counters.items()]
    return Layouts("file", agents([(7, GPU)]), listed, **options)


def executions(handles, **options):
    """For each, the columns of each counter; and the codes of all diagnostics."""
    found = layouts(**options).executions(7, np.array(handles, np.int64).tobytes())
    orders = [np.arange(len(handles)) if one.order is None else one.order for one in found]
    columns = [
        {name: order[slots].tolist() for name, slots in one.layout.slots.items()}
        for one, order in zip(found, orders, strict=True)
    ]
    return columns, [doubt.code for one in found for doubt in one.diagnostics]


def test_a_level_counter_and_its_twin_get_their_own_readings():
    (columns,), diagnostics = executions([2] * 8 + [3] * 8)
    assert columns == {"SQ_LEVEL_WAVES": [0, 1, 4, 5], "SQ_LEVEL_WAVES_ACCUM": [10, 11, 14, 15]}
    assert diagnostics == ["level_twins_parted"]


def test_twins_that_the_sdk_kept_apart_are_left_alone():
    (columns,), diagnostics = executions([2] * 4 + [3] * 4)
    assert (columns["SQ_LEVEL_WAVES"], diagnostics) == ([0, 1, 2, 3], [])


def test_a_metric_that_was_computed_from_mixed_readings_is_reported():
    assert executions([5] + [2] * 8)[1] == ["level_readings_mixed"]


@pytest.mark.parametrize(("stated", "sampled"), [(4, 0x2_0000_0004), (0x2_0000_0004, 4)])
def test_agent_bits_in_a_handle(stated, sampled):
    assert executions([sampled], counters={stated: COUNTERS[4]}) == ([{"SQ_WAVES": [0]}], [])


def test_an_unknown_handle_keeps_its_values():
    assert executions([4, 99]) == ([{"SQ_WAVES": [0], "counter_99": [1]}], ["unnamed_counter"])


@pytest.mark.parametrize(
    ("count", "diagnostics"), [(2, ["missing_instances"]), (3, []), (4, ["extra_instances"])]
)
def test_stated_extents_are_checked_where_the_topology_tells_nothing(count, diagnostics):
    assert executions([6] * count)[1] == diagnostics


@pytest.mark.parametrize(
    ("room", "diagnostics"), [(6, ["values_cut"]), (8, ["values_at_limit"]), (9, [])]
)
def test_a_writer_with_a_fixed_room(room, diagnostics):
    assert executions(([1] * 4 + [4] * 4)[:room], room=room)[1] == diagnostics


@pytest.mark.parametrize("order", [(1, 4, 2, 4), (4, 1, 4, 2)])
def test_replays_are_split_whichever_counter_comes_first(order):
    columns, _ = executions(np.repeat(order, 4), flat_replays=True)
    assert [min(own) for own in columns] == ["SQ_BUSY_CYCLES", "SQ_LEVEL_WAVES"]
    assert [len(own["SQ_WAVES"]) for own in columns] == [4, 4]


def test_interleaved_instances_are_no_replay():
    columns, _ = executions([1, 4] * 4, flat_replays=True)
    assert columns == [{"SQ_BUSY_CYCLES": [0, 2, 4, 6], "SQ_WAVES": [1, 3, 5, 7]}]


def test_the_limit_on_instances():
    with pytest.raises(SourceError, match="SQ_WAVES has 65,537 values in one dispatch"):
        executions([4] * (MAX_INSTANCES + 1))


@given(st.lists(st.lists(st.sampled_from([1, 4]), max_size=4), min_size=1, max_size=12))
def test_ragged_dispatches_keep_every_value_under_its_counter(dispatches):
    counts = np.array(list(map(len, dispatches)))
    handles = np.array([handle for own in dispatches for handle in own], np.int64)
    frame = pl.DataFrame({"start": np.cumsum(counts) - counts, "count": counts}).with_columns(
        agent_id=7, dispatch_id=pl.int_range(pl.len()), replay=0
    )
    expected, found = {}, {}
    for value, dispatch in enumerate(np.repeat(range(len(counts)), counts).tolist()):
        expected.setdefault((dispatch, COUNTERS[handles[value]].name), []).append(value)
    for block in Samples(frame, handles, np.arange(handles.size, dtype=float)).blocks(layouts()):
        assert isinstance(block, Block)
        for name in block.layout.slots:
            for dispatch, values in zip(block.dispatches, block.counter(name), strict=True):
                found[dispatch, name] = values.tolist()
    assert found == expected


@given(st.lists(st.lists(st.integers(0, 5), max_size=6), max_size=5))
def test_repeated_dispatch_ids_are_numbered_across_batches(batches):
    frames = (pl.DataFrame({"dispatch_id": ids}, {"dispatch_id": pl.Int64}) for ids in batches)
    every = [id for ids in batches for id in ids]
    numbered = [replay for frame in with_replays(frames) for replay in frame["replay"]]
    assert numbered == [every[:at].count(id) for at, id in enumerate(every)]
