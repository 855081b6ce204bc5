"""A result that rests on a reading known to be wrong is null, from a source and from its lake."""

import shutil
import sqlite3

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pytest import approx

import rocprof_pipeline as rp
from tests.query.made import counter_csv
from tests.samples import profile_of, readings, table_of

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")


@pytest.fixture(params=["source", "lake"])
def opened(request, tmp_path):
    def opened(profile):
        profile = profile if isinstance(profile, rp.Profile) else rp.scan(profile)
        if request.param == "source":
            return profile
        profile.write(tmp_path / "lake")
        return rp.scan(tmp_path / "lake")

    return opened


def column(profile, formula, by=None):
    return profile.metrics(x=formula, by=by).collect()["x"].to_list()


def warned(profile):
    found = profile.diagnostics.filter(pl.col("severity") != "info").collect()
    return dict(found["code", "count"].rows())


def written(shared, folder, pattern):
    (file,) = (shared / "amd-written" / folder / "node01").glob(pattern)
    return file


def test_an_extreme_is_null_where_only_sums_are_known(shared, opened):
    case = shared / "cases" / "tcc-channels"
    assert column(rp.scan(case / "rocpd"), "TCC_MISS_max/TCC_MISS_avr") == [2]
    profile = opened(case / "csv")
    with pytest.warns(rp.ProfilerWarning, match=r"reduce\(TCC_MISS,max\).* only sums"):
        assert column(profile, "TCC_MISS_max/TCC_MISS_avr") == [None]
    for formula in ("TCC_MISS_min", "reduce(TCC_MISS*TCC_MISS,avr)"):
        assert column(profile, formula) == column(profile, formula, []) == [None]
    assert column(profile, "TCC_MISS_avr") == [45_760 / 128]


def test_the_mean_stands_in_only_for_the_cycles_of_a_built_in_metric(shared):
    source = shared / "cases" / "summed-grbm" / "csv"
    profile = rp.scan(source, definitions={"mine": "SQ_ACTIVE_INST_VALU_sum/GRBM_GUI_ACTIVE_max"})
    found = profile.metrics("GRBM_GUI_ACTIVE_max", "mine", "VALUBusy", half="VALUBusy/2").collect()
    assert found.row(0)[-4:] == approx((None, None, 61.538462, 30.769231))
    assert "the mean stands in" in profile.explain("VALUBusy")
    amds = rp.scan(source, definitions=shared / "oracle" / "counter_defs.yaml")
    assert column(amds, "VALUBusy") == approx([61.538462])


def test_a_counter_that_was_cut_short(shared, opened):
    profile = opened(written(shared, "sdk-0.5.0-overflow", "*.json"))
    assert column(profile, "TCC_BUBBLE_sum") == [None] * 6
    assert column(profile, "TCC_BUBBLE_max", []) == [None]
    assert None not in column(profile, "TA_TA_BUSY_sum")
    assert profile.samples.filter(counter="TCC_BUBBLE").collect().height == 6 * 16
    assert "TCC_BUBBLE has 16 of 128" in profile.explain("TCC_BUBBLE_sum")
    assert list(warned(profile)) == ["values_cut"]


@pytest.mark.parametrize("form", ["*.json", "*collection.csv"])
def test_a_counter_that_its_maximum_overwrote(shared, opened, form):
    profile = opened(written(shared, "sdk-0.5.0-same-pass", form))
    sound = rp.scan(written(shared, "gfx942-same-pass", "*.db"))
    assert column(profile, "GRBM_COUNT_sum") == column(profile, "GRBM_COUNT_min") == [None] * 6
    for name in ("GRBM_COUNT_max", "GPU_UTIL", "VALUBusy"):
        assert column(profile, name) == approx(column(sound, name), rel=0.02)


def test_percentages_that_drift_in_csv_are_estimated_afresh(shared, opened):
    profile = opened(written(shared, "sdk-0.6.0-same-pass", "*collection.csv"))
    exact = rp.scan(written(shared, "sdk-0.6.0-same-pass", "*.json"))
    for name in ("VALUBusy", "VALUUtilization", "GPU_UTIL"):
        assert column(profile, name) == approx(column(exact, name), rel=0.02)
    # Its stored values are as near as that, but rise from each dispatch to the next.
    estimate = column(profile, "100*GRBM_GUI_ACTIVE_sum/GRBM_COUNT_sum")
    assert column(profile, "GPU_UTIL") == approx(estimate, rel=1e-12)
    assert column(profile.filter(pl.col("dispatch_id") == 6), "VALUBusy") != approx([0], abs=1)
    assert profile.samples.filter(counter="VALUBusy").collect()["value"].min() < 0.001


def test_one_stored_percentage_that_its_counters_rule_out(tmp_path):
    raw = {"SQ_ACTIVE_INST_VALU": 304 * 500, "GRBM_GUI_ACTIVE": 8000}
    launches = [("k", (256, 1), 1000, raw | {"VALUBusy": busy}) for busy in (49, 0.001, 48)]
    profile = rp.scan(counter_csv(tmp_path, launches))
    assert column(profile, "VALUBusy") == [49, None, 48]
    assert column(profile, "VALUBusy", []) == [None]


def test_small_stored_metrics_that_lost_their_fractions(tmp_path, opened):
    stored = [{"VALUBusy": busy, "TCC_HIT_sum": 3} for busy in (0, 57)]
    folder = counter_csv(tmp_path / "run", [("k", (256, 1), 1000, each) for each in stored])
    file = folder / "7_counter_collection.csv"
    of_rocm_6_2 = pl.read_csv(file).drop("Kernel_Id", "Accum_VGPR_Count", "^.*_Timestamp$")
    of_rocm_6_2.cast({"Counter_Value": int}).write_csv(file)
    profile = opened(folder)
    assert (column(profile, "VALUBusy"), column(profile, "TCC_HIT_sum")) == ([None, 57], [3, 3])


def test_a_level_counter_that_holds_its_twins_readings_too(shared, opened):
    profile = opened(shared / "compute" / "workloads" / "mi300x_rocpd")
    with pytest.warns(rp.ProfilerWarning, match="SQ_IFETCH_LEVEL and .* both hold the total"):
        assert column(profile, "SQ_IFETCH_LEVEL") == [None] * 3
    assert column(profile, "InstrFetchLatency")[0] == 3_395_062 / 65_536


def test_samples_that_came_twice(opened):
    values = readings(3)
    again = table_of({"SQ_WAVES": values["SQ_WAVES"][1:2]}, first_dispatch=2)
    profile = opened(profile_of(pa.concat_tables([table_of(values), again])))
    waves = values["SQ_WAVES"].sum((1, 2, 3))
    assert column(profile, "SQ_WAVES") == [waves[0], None, waves[2]]
    assert column(profile, "SQ_WAVES", []) == [None]
    assert column(profile, "TCC_HIT", []) == [values["TCC_HIT"].sum()]


def test_a_blank_instance(opened):
    values = readings(2)
    values["TCC_HIT"][1, 0, 3] = np.nan
    profile = opened(profile_of(table_of(values)))
    for formula in ("TCC_HIT", "TCC_HIT_max", "reduce(TCC_HIT+TCC_MISS,avr)", "TCC_HIT*2"):
        assert [value is None for value in column(profile, formula)] == [False, True]
        assert column(profile, formula, []) == [None]
    other_xcc = column(profile, "select(TCC_HIT,[DIMENSION_XCC=[1]])")
    assert other_xcc == values["TCC_HIT"][:, 1].sum((1, 2)).tolist()
    assert profile.metric_samples("TCC_HIT").collect()["value"].null_count() == 1
    assert "TCC_HIT has no value for some instances" in profile.explain("TCC_HIT_sum")


def test_a_null_instance_in_rocpd(shared, opened, tmp_path):
    (source,) = (shared / "cases" / "tcc-channels" / "rocpd").glob("*.db")
    with sqlite3.connect(copy := shutil.copyfile(source, tmp_path / source.name)) as database:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE '%pmc_event%'"
        ((table,),) = database.execute(query)
        database.execute(f'UPDATE "{table}" SET value = NULL WHERE value = 604')
    database.close()
    profile = opened(copy)
    with pytest.warns(rp.ProfilerWarning, match="TCC_MISS"):
        assert column(profile, "TCC_MISS_sum") == [None]


def test_one_of_two_gpus_did_not_count(shared, opened):
    profile = opened(shared / "recent" / "cases" / "one-gpu-reads-zero")
    assert column(profile, "SQ_WAVES") == [2048, None, 2048, None]
    assert column(profile, "SQ_WAVES", "agent_id") == [4096, None]
    assert column(profile, "SQ_WAVES", []) == [None]
    assert profile.samples.filter(value=0).collect().height == 6
    assert warned(profile) == {"all_counters_zero": 2}


def test_a_radeon_in_its_default_power_state(shared, opened):
    profile = opened(shared / "recent" / "cases" / "some-counters-read-zero" / "radeon")
    for name in ("OccupancyPercent", "VALUInsts", "L2CacheHit", "GL2C_HIT_sum", "TA_TA_BUSY"):
        assert column(profile, name) == [None, None]
    assert column(profile, "SQ_WAVES") == [2048, 2048]
    (message,) = profile.diagnostics.filter(severity="warning").collect()["message"]
    assert "SQ_INSTS_VALU, SQ_WAVE_CYCLES, TA_TA_BUSY" in message


def test_real_radeon_captures_in_both_power_states(shared):
    folder = shared / "captures" / "v3-csv"
    for run, name in (("sanity", "SQ_INSTS_VALU"), ("ea_wr", "GL2C_EA_WRREQ_sum")):
        assert column(rp.scan(folder / "rx9070xt-7.2.4-zero-counters" / run), name) == [None] * 2
        stable = rp.scan(folder / "rx9070xt-7.2.4-stable-power" / run, strict=True)
        assert column(stable, name, [])[0] > 10**6


def test_an_accumulator_that_was_asked_for_as_for_rocprof_v1(shared, opened):
    profile = opened(shared / "recent" / "cases" / "some-counters-read-zero" / "level")
    assert column(profile, "SQ_ACCUM_PREV_HIRES/SQ_BUSY_CU_CYCLES_sum") == [None]
    assert column(profile, "SQ_BUSY_CU_CYCLES") == [50e6]
    assert warned(profile) == {"counters_read_zero": 1}


@pytest.mark.parametrize("gpu", ["mi300x", "rx9070xt"])
@pytest.mark.parametrize("beside", [{}, {"SQ_WAVES": 8}])
def test_rare_events_may_be_zero(tmp_path, opened, gpu, beside):
    launches = [("k", (256, 1), 1000, beside | {"SQ_INSTS_LDS": 0})]
    profile = opened(counter_csv(tmp_path / "run", launches, gpu))
    assert (column(profile, "SQ_INSTS_LDS"), warned(profile)) == ([0], {})


def test_zeros_of_early_dispatches_are_cleared_by_a_late_one(tmp_path, opened):
    launches = [("k", (256, 1), 1000, {"SQ_WAVES": 8, "SQ_INSTS_VALU": n}) for n in (0, 0, 5)]
    profile = opened(counter_csv(tmp_path / "run", launches, "rx9070xt"))
    assert column(profile.filter(pl.col("dispatch_id") < 3), "SQ_INSTS_VALU") == [0, 0]


def test_waves_that_do_not_fit_their_grid(shared, opened):
    profile = opened(shared / "recent" / "cases" / "waves-miscounted")
    assert column(profile, "SQ_WAVES_sum") == [4, None, 4, None, 4, 4, None, 4]
    assert column(profile, "Wavefronts", "kernel_name") == [None]
    assert profile.samples.select(pl.sum("value")).collect().item() == 28
    assert warned(profile)["waves_miscounted"] == 3


def test_miscounted_waves_spoil_the_other_sq_counters_and_no_more(tmp_path, opened):
    counters = [{"SQ_WAVES": waves, "SQ_INSTS_VALU": 9, "GL2C_HIT": 5} for waves in (8, 4, 16)]
    launches = [("k", (256, 1), 1000, each) for each in counters]
    profile = opened(counter_csv(tmp_path / "run", launches, "gfx1151"))
    assert column(profile, "SQ_INSTS_VALU") == [9, 9, None]
    assert column(profile, "GL2C_HIT", []) == [15]


def test_a_real_gfx1151_counts_its_waves_but_no_tcp_request(shared):
    profile = rp.scan(shared / "recent" / "captures" / "gfx1151-merged-workload")
    assert column(profile, "SQ_WAVES_sum") == approx([32_768] * 3, rel=0.02)
    assert column(profile, "TCP_REQ_sum") == [None] * 3
    assert column(profile, "TCP_REQ_READ_sum") == [None] * 3
    assert warned(profile) == {}
    assert "a known fault" in profile.explain("TCP_REQ_sum")


def test_cycles_that_outlast_their_dispatch_void_the_clock_alone(shared, opened):
    profile = opened(shared / "compute" / "workloads" / "mi300x_vcopy")
    assert column(profile, "clock_rate") == [None] * 3
    assert column(profile, "clock_rate", []) == [None]
    assert column(profile, "GPU_UTIL") == [100] * 3
    (message,) = profile.diagnostics.filter(code="impossible_clock").collect()["message"]
    assert "23.5 GHz" in message
