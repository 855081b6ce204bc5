"""The shortcut through a lake's stored sums gives what the kernels give."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import rocprof_pipeline as rp

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

counters = st.sampled_from(["TCC_HIT", "GRBM_COUNT", "SQ_VALU_MFMA_BUSY_CYCLES", "TCC_HIT*2"])
reductions = st.builds(
    "reduce({},{})".format, counters, st.sampled_from(["sum", "avr", "min", "max"])
)
formulas = st.recursive(
    reductions | st.sampled_from(["0", "2.5", "duration_ns", "simd_count"]),
    lambda inner: (
        st.builds("({}{}{})".format, inner, st.sampled_from("+-*/"), inner)
        | st.builds("reduce({},max)".format, inner)
    ),
    max_leaves=5,
)


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = tmp_path_factory.mktemp("lake")
    rp.simulate(dispatches=6).write(lake)
    return lake


@given(formula=formulas)
def test_values_and_divisions_by_zero_are_those_of_the_source(lake, each_way, formula):
    profiles = rp.simulate(dispatches=6), rp.scan(lake)
    assert_frame_equal(*(p.metrics(x=formula).collect() for p in profiles), check_exact=True)
    assert_frame_equal(*(p.diagnostics.collect() for p in profiles))
