import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import rocprof_pipeline as rp
from tests.query.made import counter_csv
from tests.samples import divided, profile_of, readings, table_of

VALUES = readings(6)
HITS, MISSES = VALUES["TCC_HIT"], VALUES["TCC_MISS"]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("TCC_HIT_sum/TCC_MISS_sum", HITS.sum() / MISSES.sum()),
        ("TCC_HIT_max*2+1", HITS.max((1, 2, 3)).mean() * 2 + 1),
        ("TCC_HIT/TCC_MISS", divided(HITS.sum(0), MISSES.sum(0)).sum()),
        ("reduce(TCC_HIT*TCC_MISS,avr)", (HITS * MISSES).mean()),
        ("select(TCC_HIT,[DIMENSION_XCC=[1]])", HITS[:, 1].sum()),
        ("CU_NUM", 12),
    ],
)
def test_reductions_are_totalled_and_the_rest_is_applied_once(formula, expected):
    found = profile_of(table_of(VALUES), strict=True).metrics(x=formula, by=[]).collect()
    assert found.item() == pytest.approx(expected, rel=1e-12)


def test_a_group_of_one_has_its_launchs_value():
    profile = rp.simulate()
    names = ["VALUBusy", "FETCH_SIZE", "MfmaUtil"]
    grouped = profile.metrics(*names, by=["launch_key"]).collect()
    assert grouped.equals(profile.metrics(*names).select("launch_key", *names).collect())


def test_an_input_that_some_have_is_scaled_from_its_mean():
    turns = [table_of({"TCC_HIT": HITS[:4]}), table_of({"TCC_MISS": MISSES[:2]}, first_dispatch=5)]
    profile = profile_of(pa.concat_tables(turns))
    assert profile.metrics(x="TCC_HIT_sum/TCC_MISS_sum").collect()["x"].null_count() == 6
    with pytest.warns(rp.ProfilerWarning, match="estimated_from_some"):
        found = profile.metrics("TCC_HIT_sum", x="TCC_HIT_sum/TCC_MISS_sum", by=[]).collect()
    hits, misses = HITS[:4].sum() / 4, MISSES[:2].sum() / 2
    assert found.row(0) == pytest.approx((6 * hits, hits / misses))


def test_stored_metrics_are_summed_or_weighted(shared):
    profile = rp.scan(sorted((shared / "amd-written" / "gfx942-same-pass").glob("node01/*.csv")))
    each = profile.metrics("VALUBusy", "TA_BUSY_avr").collect()
    with pytest.warns(rp.ProfilerWarning, match=r"VALUBusy: .*estimated_by_weighting"):
        found = profile.metrics("VALUBusy", "TA_BUSY_avr", by=[]).collect()
    mean = (each["VALUBusy"] * each["duration_ns"]).sum() / each["duration_ns"].sum()
    assert found.row(0) == pytest.approx((mean, each["TA_BUSY_avr"].sum()))


def test_constants_that_differ_within_a_group_are_an_error(shared):
    profile = rp.scan(shared / "cases" / "agent-labels" / "json")
    with pytest.raises(rp.ProfilerError, match=r"x depends on simd_count, which is 1216 .* 152"):
        profile.metrics(x="SQ_WAVES_sum/CU_NUM", by=[]).collect()
    assert profile.metrics("SQ_WAVES", by=[]).collect().item() == 84
    assert profile.metrics("CU_NUM", by="agent_id").collect()["CU_NUM"].to_list() == [304, 38]


def test_groups_span_captures_and_formats(shared):
    case = shared / "cases" / "repeated-dispatch"
    profile = rp.scan([case / "x1", case / "x5"])
    assert profile.metrics("FETCH_SIZE", "duration_ns", by=[]).collect().row(0) == (480e3, 600e3)
    by_capture = profile.metrics("FETCH_SIZE", by=["capture_id", "short_name", "tags"]).collect()
    assert sorted(by_capture["FETCH_SIZE"]) == [80_000, 400_000]


def test_filters_before_and_after():
    profile = rp.simulate()
    whole = profile.metrics("FETCH_SIZE", by="range_path").collect()
    last = pl.col("range_path") == whole["range_path"].drop_nulls()[-1]
    assert (
        profile.metrics("FETCH_SIZE", by="range_path")
        .filter(last)
        .collect()
        .equals(whole.filter(last))
    )
    assert (
        profile.filter(last)
        .metrics("FETCH_SIZE", by="range_path")
        .collect()
        .equals(whole.filter(last))
    )
    assert (
        profile.filter(pl.col("dispatch_id") < 0)
        .metrics("FETCH_SIZE", by="pid")
        .collect()
        .is_empty()
    )


def test_an_unknown_column_gets_the_nearest():
    with pytest.raises(rp.ProfilerError, match=r"no column kernel. Did you mean kernel_"):
        rp.simulate().metrics("GPU_UTIL", by="kernel")


ONE = {"SQ_WAVES": 640, "SQ_WAIT_INST_LDS": 90_000, "GRBM_GUI_ACTIVE": 112_000, "TCC_HIT": 700}
# What each input becomes in a launch that does twice the work.
DOUBLING = {"SQ_WAVES_sum": 2, "TCC_HIT_sum": 2, "duration_ns": 2, "grid_size": 2, "3": 1, "0.5": 1}
formulas = st.recursive(
    st.sampled_from([*DOUBLING, "grid_x", "grid_y", "workgroup_size", "CU_NUM", "ALUStalledByLDS"]),
    lambda inner: st.builds("({}{}{})".format, inner, st.sampled_from("+-*/"), inner),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def ten_equal(tmp_path_factory):
    launches = [("gemm", (1024, 64), 8000, ONE)] * 10
    return rp.scan(counter_csv(tmp_path_factory.mktemp("ten"), launches))


@pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
@given(formula=formulas)
def test_equal_launches_give_one_launchs_value_or_their_total(ten_equal, formula):
    one = ten_equal.metrics(x=formula).collect()["x"][0]
    group = ten_equal.metrics(x=formula, by="kernel_name").collect()["x"].item()
    if one is None:
        assert group is None
        return
    assert group in (pytest.approx(one, abs=1e-6), pytest.approx(10 * one, abs=1e-6))
    if abs(one) > 1e-3 and group == pytest.approx(10 * one):
        doubled = formula
        for name in ("SQ_WAVES_sum", "TCC_HIT_sum", "duration_ns", "grid_size", "grid_x"):
            doubled = doubled.replace(name, f"(2*{name})")
        assert ten_equal.metrics(x=doubled).collect()["x"][0] == pytest.approx(2 * one)


@pytest.mark.filterwarnings("ignore:.*estimated_from_sums")
@pytest.mark.parametrize(
    ("formula", "times"),
    [
        ("2*4096*4096*4096/duration_ns", 1),
        ("2*grid_x*grid_y*4096/duration_ns", 1),
        ("4096/duration_ns*grid_x*grid_y", 1),
        ("ALUStalledByLDS", 1),
        ("SQ_WAVES_sum/grid_size", 1),
        ("SQ_WAVES_sum/(grid_size/workgroup_size)", 1),
        ("TCC_HIT_sum/grid_y", 1),
        ("workgroup_size", 1),
        ("TCC_HIT_sum+1", 1),
        ("grid_size", 10),
        ("2*grid_x*grid_y*4096", 10),
        ("SQ_WAVES_sum*workgroup_size", 10),
        ("ALUStalledByLDS*duration_ns", 10),
        ("TCC_HIT_sum*TCC_HIT_sum/SQ_WAVES_sum", 10),
    ],
)
def test_only_amounts_add_up(ten_equal, formula, times):
    one = ten_equal.metrics(x=formula).collect()["x"][0]
    assert ten_equal.metrics(x=formula, by=[]).collect().item() == pytest.approx(times * one)


@pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
def test_every_built_in_metric_of_equal_launches_is_as_its_definition_says(tmp_path):
    catalog = rp.catalog("mi300x").search().collect().filter(pl.col("formula").is_not_null())
    inputs = sorted(set(catalog["inputs"].explode().drop_nulls()))
    counters = {name: 1000 + 37 * place for place, name in enumerate(inputs)}
    profile = rp.scan(counter_csv(tmp_path, [("k", (1024, 1), 8000, counters)] * 4))
    names = catalog["name"].to_list()
    one, group = (profile.metrics(*names, by=by).collect().row(0, named=True) for by in (None, []))
    factors = {name: 4 if adds else 1 for name, adds in catalog["name", "adds_up"].rows()}
    expected = {name: one[name] and one[name] * factors[name] for name in names}
    assert group == pytest.approx(expected)
    assert sum(value is not None for value in group.values()) > 100


def test_work_from_the_grid_is_totalled_launch_by_launch(tmp_path):
    launches = [("gemm", (1024, 2), 1000, ONE), ("gemm", (256, 64), 3000, ONE)]
    found = rp.scan(counter_csv(tmp_path, launches)).metrics(x="grid_x*grid_y/duration_ns", by=[])
    assert found.collect().item() == (1024 * 2 + 256 * 64) / 4000


def test_a_counter_of_one_kernel_is_not_scaled_to_another(tmp_path):
    counted, other = ("gemm", (256, 1), 1000, {"FETCH_SIZE": 50}), ("copy", (256, 1), 9000, {})
    profile = rp.scan(counter_csv(tmp_path, [counted, other, counted, other, other]))
    asked = {"kib": "FETCH_SIZE", "rate": "FETCH_SIZE/duration_ns"}
    by_kernel = profile.metrics(**asked, by="kernel_name").collect()
    assert by_kernel.rows() == [("gemm", 100, 0.05), ("copy", None, None)]
    assert profile.diagnostics.collect().is_empty()
    with pytest.warns(rp.ProfilerWarning, match="kib, rate: .*kernel_not_counted"):
        assert profile.metrics("duration_ns", **asked, by=[]).collect().row(0) == (29e3, None, None)


def test_each_kernel_is_scaled_from_its_own_launches(tmp_path):
    big, small = ("big", (256, 1), 1000), ("small", (256, 1), 1000)
    launches = [(*big, {"FETCH_SIZE": 900}), *[(*small, {"FETCH_SIZE": 1})] * 3, (*big, {})]
    with pytest.warns(rp.ProfilerWarning, match="estimated_from_some"):
        found = rp.scan(counter_csv(tmp_path, launches)).metrics("FETCH_SIZE", by=[]).collect()
    assert found.item() == 1803


@pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
def test_passes_that_launched_other_grids_are_still_one_program(shared):
    profile = rp.scan(shared / "recent" / "cases" / "grids-differ-between-passes")
    for by in ([], "kernel_name"):
        found = profile.metrics("SQ_WAVES", "duration_ns", x="SQ_WAVES/duration_ns", by=by)
        assert found.collect().row(0)[-3:] == (384, 6000, 384 / 6000)


@pytest.mark.parametrize("stored", [False, True])
def test_launches_in_windows_give_the_same_groups(monkeypatch, tmp_path, stored):
    monkeypatch.setattr("rocprof_pipeline.assembly.dispatches.WINDOW_ROWS", 256)
    monkeypatch.setattr("rocprof_pipeline.store.parquet.regrouped.__defaults__", (1 << 14,))
    names, found = ("VALUBusy", "L2CacheHit", "GRBM_GUI_ACTIVE_max"), []
    rp.simulate(dispatches=1000, counters=names).write(tmp_path)
    for window in (1, 1 << 20):
        monkeypatch.setattr("rocprof_pipeline.query.launches.WINDOW_LAUNCHES", window)
        profile = rp.scan(tmp_path) if stored else rp.simulate(dispatches=1000, counters=names)
        for part in (profile, profile.filter(pl.col("dispatch_id") % 3 == 0)):
            found.append(part.metrics(*names, by="kernel_name").collect())
    assert_frame_equal(pl.concat(found[:2]), pl.concat(found[2:]), rel_tol=1e-12)
