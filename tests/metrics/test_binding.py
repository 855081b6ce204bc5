"""Which definition and which inputs a name gets."""

import numpy as np
import pytest

import rocprof_pipeline as rp
from tests.samples import COUNTERS, profile_of, readings, table_of

VALUES = readings(2)


def metrics(*names, definitions=None, **formulas):
    profile = profile_of(table_of(VALUES), definitions=definitions)
    return profile.metrics(*names, **formulas).collect()


def test_the_first_definitions_win_and_reach_into_other_metrics():
    found = metrics("L2CacheHit", definitions=[{"TCC_MISS_sum": "0"}, {"TCC_MISS_sum": "1e9"}])
    assert found["L2CacheHit"].to_list() == [100, 100]


def test_suffixes_follow_by_rule_from_any_name():
    found = metrics("twice_max", "TCC_HIT_min", definitions={"twice": "2*SQ_WAVES"})
    np.testing.assert_array_equal(found["twice_max"], 2 * VALUES["SQ_WAVES"].max((1, 2, 3)))
    np.testing.assert_array_equal(found["TCC_HIT_min"], VALUES["TCC_HIT"].min((1, 2, 3)))


@pytest.mark.parametrize(
    ("formula", "message", "status"),
    [
        ("VALUbusy", "named VALUbusy .* Did you mean VALUBusy", "COUNTER_NOT_FOUND"),
        ("SQ_WAVE_sum", "SQ_WAVE.*Did you mean SQ_WAVES", "COUNTER_NOT_FOUND"),
        (
            "FETCH_SIZE",
            "TCC_EA0_RDREQ.*which x needs, were not collected",
            "PROFILE_COUNTER_NOT_FOUND",
        ),
        ("GL2C_HIT_sum", "GL2C_HIT.* is not defined for gfx942", "METRIC_NOT_VALID_FOR_AGENT"),
        (
            "SQ_WAVES+TCC_HIT",
            r"x: operands .*shader_engine=3.* cannot line up",
            "AST_GENERATION_FAILED",
        ),
        ("select(SQ_WAVES,[DIMENSION_XCC=[2]])", "index 2 of xcc, .* 0 to 1", "DIM_NOT_FOUND"),
        ("max_waves_per_simd", r"x: .*max_waves_per_simd.*scan\(agent=", "AGENT_NOT_FOUND"),
        ("a", "cycle: a -> b -> c -> a", "AST_GENERATION_FAILED"),
        ("broken", "broken, from your definitions: syntax error", "AST_GENERATION_FAILED"),
    ],
)
def test_refusals(formula, message, status):
    with pytest.raises(rp.ProfilerError, match=message) as raised:
        metrics(x=formula, definitions={"a": "b", "b": "c+1", "c": "2*a", "broken": "1+"})
    assert raised.value.status == rp.Status[status]


def test_a_long_chain_that_uses_each_link_twice_is_linear():
    chain = {"m0": "SQ_WAVES_sum"} | {f"m{i + 1}": f"(m{i}+m{i})/2" for i in range(1500)}
    found = metrics("m1500", definitions=chain)
    np.testing.assert_array_equal(found["m1500"], VALUES["SQ_WAVES"].sum((1, 2, 3)))


def test_a_counter_may_be_named_as_accumulated():
    names = COUNTERS | {40_001: "accumulate(SQ_LEVEL_WAVES, HIGH_RES)"}
    profile = rp.from_samples(table_of(VALUES), agent={"name": "gfx942"}, counters=names)
    found = profile.metrics(x="accumulate( SQ_LEVEL_WAVES,HIGH_RES )").collect()
    np.testing.assert_array_equal(found["x"], VALUES["SQ_WAVES"].sum((1, 2, 3)))


@pytest.mark.parametrize(
    ("formula", "estimated"),
    [
        ("reduce(2*SQ_ACTIVE_INST_VALU-SQ_VALU_MFMA_BUSY_CYCLES+5,avr)", False),
        ("reduce(SQ_ACTIVE_INST_VALU-GRBM_COUNT,sum,[DIMENSION_SHADER_ENGINE])/3", False),
        ("SQ_ACTIVE_INST_VALU/GRBM_COUNT_sum", False),
        ("SQ_ACTIVE_INST_VALU/GRBM_COUNT", True),
    ],
)
def test_sums_give_what_is_linear_exactly_and_the_rest_as_estimates(
    shared, recwarn, formula, estimated
):
    """The readings of these two counters are the same in every instance."""
    case = shared / "cases" / "summed-grbm"
    exact, summed = (rp.scan(case / form).metrics(x=formula).collect() for form in ("json", "csv"))
    assert summed["x"].item() == pytest.approx(exact["x"].item(), rel=1e-12)
    assert ["estimated_from_sums" in str(w.message) for w in recwarn] == [True] * estimated


def test_sums_cannot_be_selected_from(shared):
    profile = rp.scan(shared / "cases" / "tcc-channels" / "csv")
    with pytest.raises(rp.ProfilerError, match="only their sum"):
        profile.metrics(x="select(TCC_MISS,[DIMENSION_XCC=[1]])").collect()


def test_a_stored_metric_yields_to_another_definition_but_not_to_an_equal_one(shared):
    csv = sorted((shared / "amd-written" / "gfx942-same-pass").glob("node01/*.csv"))
    stored = rp.scan(csv, strict=True).metrics("GPU_UTIL").collect()["GPU_UTIL"]
    equal = {"GPU_UTIL": "GRBM_GUI_ACTIVE_max/(GRBM_COUNT_max/100)"}
    assert (
        rp.scan(csv, definitions=equal, strict=True)
        .metrics("GPU_UTIL")
        .collect()["GPU_UTIL"]
        .equals(stored)
    )
    other = rp.scan(csv, definitions={"GPU_UTIL": "GRBM_COUNT_sum*0+7"}, strict=True)
    assert set(other.metrics("GPU_UTIL").collect()["GPU_UTIL"]) == {7}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("CPC_CPC_STAT_BUSY_sum", "CPC_CPC_STAT_BUSY.* not collected. The stored FETCH_SIZE"),
        ("TCC_EA0_RDRQ_sum/16", "named TCC_EA0_RDRQ .*Did you mean TCC_EA0_RDREQ"),
    ],
)
@pytest.mark.parametrize("form", ["*collection.csv", "*.db"])
def test_a_stored_value_never_stands_in_for_the_users_definition(shared, form, formula, message):
    (source,) = (shared / "amd-written" / "gfx942-same-pass" / "node01").glob(form)
    profile = rp.scan(source, definitions={"FETCH_SIZE": formula})
    for name in ("FETCH_SIZE", "beyond_l2_read_bytes"):
        with pytest.raises(rp.ProfilerError, match=message):
            profile.metrics(name).collect()


def test_a_timestamp_in_a_formula_points_to_the_duration():
    with pytest.raises(rp.ProfilerError, match="only duration_ns"):
        rp.simulate().metrics(x="end_ns-start_ns").collect()
