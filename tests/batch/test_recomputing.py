import shutil

import polars as pl
import pytest

import rocprof_pipeline as rp
from tests.store.lakes import stamps

pytestmark = [
    pytest.mark.usefixtures("in_process"),
    pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning"),
]


def test_a_corrected_formula_is_applied_with_no_source_and_compared(shared, tmp_path, lake):
    case = shared / "cases/changed-formula"
    source = shutil.copytree(case / "csv", tmp_path / "run")
    rp.batch(source, lake, metrics=["X_READ_KIB"], definitions=case / "first.yaml")
    source.rename(tmp_path / "gone")

    def recomputed(name):
        return rp.recompute(lake, definitions=case / name).row(0, named=True)

    row = recomputed("corrected.yaml")
    assert (row["status"], row["old_mean"], row["new_mean"]) == ("computed", 1024, 960)
    assert (row["changed"], row["origin"]) == (1, "corrected.yaml")
    assert "_32B" in row["new_formula"] and "_32B" not in row["old_formula"]
    before = stamps(lake)
    assert recomputed("corrected.yaml")["status"] == "unchanged"
    row = recomputed("needs-more.yaml")
    assert (row["status"], row["new_mean"]) == ("skipped", None) and "TCC_BUBBLE" in row["reason"]
    assert stamps(lake) == before
    stored = rp.scan(lake).stored_metrics.select("value", "origin", "current")
    assert stored.collect().rows() == [(1024, "first.yaml", False), (960, "corrected.yaml", True)]
    assert recomputed("first.yaml")["new_mean"] == 1024
    stored = rp.scan(lake).stored_metrics.filter("current").collect()
    assert stored["value"].to_list() == [1024]


def test_correcting_a_metric_within_a_formula_changes_it(lake):
    rp.simulate(dispatches=4).write(lake)
    for factor in (2, 3):
        definitions = {"outer": "inner+1", "inner": f"GRBM_COUNT*{factor}"}
        row = rp.recompute(lake, metrics="outer", definitions=definitions).row(0, named=True)
    assert (row["changed"], row["new_formula"]) == (4, "inner+1; inner = GRBM_COUNT*3")
    late = rp.scan(lake, definitions=definitions).filter(pl.col("dispatch_id") > 2)
    stored = late.stored_metrics.filter("current").collect()["value"]
    assert stored.to_list() == late.metrics("outer").collect()["outer"].to_list()


def test_a_profilers_value_is_not_passed_off_as_that_of_a_new_formula(shared, lake):
    rp.scan(shared / "captures/v3-csv/rx9070xt-7.2.4-stable-power/derived").write(lake)
    row = rp.recompute(lake, metrics="FETCH_SIZE").row(0, named=True)
    assert row["new_formula"] == "FETCH_SIZE" and "the profiler's value" in row["origin"]
    result = rp.recompute(lake, metrics="FETCH_SIZE", definitions={"FETCH_SIZE": "GL2C_MISS*2"})
    assert result["status"].item() == "skipped"
    assert rp.scan(lake).stored_metrics.collect()["formula_id"].n_unique() == 1


def test_a_value_with_no_known_formula_is_not_given_the_users(shared, tmp_path, lake):
    source = shared / "cases/changed-formula/csv"
    (run := tmp_path / "run").mkdir()
    for file in source.iterdir():
        (run / file.name).write_text(file.read_text().replace("TCC_EA0_RDREQ_32B", "mine"))
    rp.scan(run).write(lake)
    rp.recompute(lake, metrics={"twice": "2*mine"}, definitions={"mine": "SQ_WAVES*3"})
    stored = rp.scan(lake).stored_metrics.select("value", "formula").collect()
    assert stored.rows() == [(4096, "2*mine")]


def test_doubts_are_stored_with_the_values(shared, lake):
    rp.scan(shared / "cases/summed-grbm/csv").write(lake, metrics=["VALUBusy"])
    assert set(rp.scan(lake).stored_metrics.collect()["doubts"]) == {"estimated_from_sums"}


def test_a_damaged_capture_costs_only_itself(lake):
    for seed in range(2):
        rp.simulate(dispatches=2, seed=seed).write(lake)
    assert set(rp.recompute(lake)["status"]) == {"skipped"}
    next(lake.glob("samples/*/*")).unlink()
    assert sorted(rp.recompute(lake, metrics="GPU_UTIL")["status"]) == ["computed", "failed"]
