"""The dense and the general path give the same, whatever the order and the batches."""

from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rocprof_pipeline as rp
from rocprof_pipeline.counters.regrouping import Regrouper
from rocprof_pipeline.tables.agents import Agent
from tests.samples import AGENT, COUNTERS, profile_of, readings, table_of

pytestmark = pytest.mark.usefixtures("each_way")

FORMULAS = {
    "rate": "reduce(TCC_HIT/(TCC_HIT+TCC_MISS+1/3),avr)",
    "one": "select(TA_TA_BUSY,[DIMENSION_XCC=[1],DIMENSION_INSTANCE=[2]])",
    "most": "SQ_WAVES_max",
}
ONE_CONFIG = table_of(readings(40))
TWO_CONFIGS = pa.concat_tables(
    [ONE_CONFIG, table_of({"SQ_WAVES": readings(30)["SQ_WAVES"]}, first_dispatch=-50)]
)
ORDERS = {
    "as delivered": lambda frame, seed: frame,
    "shuffled": lambda frame, seed: frame.sample(fraction=1, shuffle=True, seed=seed),
    "by ID": lambda frame, seed: frame.sort("instance_id"),
    "by counter": lambda frame, seed: frame.sort(pl.col("instance_id") // 2**48, "dispatch_id"),
    "backwards": lambda frame, seed: frame.reverse(),
    "XCC by XCC": lambda frame, seed: frame.sort("dispatch_id", pl.col("instance_id") % 64),
    "one astray": lambda frame, seed: pl.concat([frame[:300], frame[301:], frame[300]]),
}


@given(
    st.sampled_from([0, 1]),
    st.sampled_from(sorted(ORDERS)),
    st.integers(0, 99),
    st.lists(st.integers(0, len(ONE_CONFIG)), max_size=5),
)
def test_order_and_batches_change_nothing(which, order, seed, cuts):
    table = (ONE_CONFIG, TWO_CONFIGS)[which]
    reordered = ORDERS[order](pl.from_arrow(table), seed).rechunk().to_arrow()
    bounds = [0, *sorted(cuts), len(table)]
    batches = (reordered[start:stop] for start, stop in pairwise(bounds))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rocprof_pipeline.assembly.from_arrow._WORTH_A_BATCH", 1)
        patch.setattr("rocprof_pipeline.counters.regrouping._WORTH_A_BLOCK", 300)
        found = profile_of(batches, strict=True).metrics(**FORMULAS).collect()
    assert found.equals(profile_of(table).metrics(**FORMULAS).collect())


def test_the_dense_path_copies_nothing():
    columns = [column.to_numpy() for column in table_of(readings(1000)).columns]
    (block,) = Regrouper(COUNTERS, 0, Agent.of(AGENT)).blocks(*columns)
    assert np.shares_memory(block.data, columns[2])


def test_a_counter_that_a_dispatch_lacks_is_null():
    found = profile_of(TWO_CONFIGS).metrics(**FORMULAS).collect()
    assert found.select(*FORMULAS).null_count().row(0) == (30, 30, 0)


def test_missing_instances_are_reported_and_the_rest_keep_their_places():
    values = readings(3)
    frame = pl.from_arrow(table_of({"TCC_HIT": values["TCC_HIT"]}))
    profile = profile_of(
        frame.filter((pl.col("dispatch_id") != 2) | (pl.col("instance_id") % 2 == 1))
    )
    with pytest.warns(rp.ProfilerWarning, match="TCC_HIT has 16 of 32 values"):
        found = profile.metrics("TCC_HIT_avr").collect()
    means = values["TCC_HIT"].reshape(3, -1).mean(axis=1)
    assert found["TCC_HIT_avr"].to_list() == [means[0], None, means[2]]
    assert set(profile.samples.filter(dispatch_id=2).collect()["xcc"]) == {1}


def test_the_agent_bits_of_rocm_7_2_are_ignored():
    frame = pl.from_arrow(ONE_CONFIG).with_columns(pl.col("instance_id") + (3 << 18))
    handles = {3 << 32 | number: name for number, name in COUNTERS.items()}
    found = rp.from_samples(frame, agent=AGENT, counters=handles).metrics(**FORMULAS).collect()
    assert found.equals(profile_of(ONE_CONFIG).metrics(**FORMULAS).collect())


def test_a_batch_that_comes_twice_is_reported():
    with pytest.raises(rp.ProfilerError, match="repeated_samples"):
        profile_of([ONE_CONFIG, ONE_CONFIG], strict=True).metrics("SQ_WAVES").collect()


@pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
@given(
    st.lists(
        st.tuples(
            st.sampled_from([-(2**63), 0, 1, 2**63 - 1]),
            st.integers(0, 2**64 - 1) | st.integers(0, 2**14).map(lambda low: 40_001 << 48 | low),
        ),
        max_size=12,
    )
)
def test_no_id_indexes_outside_an_array_or_loses_a_sample(rows):
    schema = {"dispatch_id": pl.Int64, "instance_id": pl.UInt64}
    frame = pl.DataFrame(rows, schema, orient="row").with_columns(value=1.0)
    try:
        assert profile_of(frame).samples.collect().height == len(rows)
    except rp.ProfilerError as error:
        assert "more than the limit" in str(error)
