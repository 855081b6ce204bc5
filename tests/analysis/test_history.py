import io
import os
import shutil
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rocprof_pipeline as rp
from rocprof_pipeline.analysis.steps import steps
from tests.cli.running import run
from tests.store.lakes import day, in_order, write_night, write_run

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """`gemm` is 6 % slower from night 10, and `copy` has one slow night."""
    folder, noise = tmp_path_factory.mktemp("nights"), np.random.default_rng(0)
    for night in noise.permutation(16).tolist():
        times = {
            "gemm": 1e5 * (1.06 if night >= 10 else 1),
            "copy": 2e4 * (1.5 if night == 5 else 1),
        }
        times = {name: time * noise.normal(1, 0.005) for name, time in times.items()}
        options = {"tags": {"model": "llama", "host": "a"}, "metrics": {"us": "duration_ns/1000"}}
        write_night(folder / "lake", folder, night, times, **options)
    return folder / "lake"


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    lake = tmp_path_factory.mktemp("counted")
    for seed, gpu in enumerate(("mi300x", "mi250x", "mi300x")):
        metrics = {"busy": "VALUBusy"} if seed else None
        profile = rp.simulate(gpu, dispatches=12, seed=seed, counters=["VALUBusy"])
        profile.write(lake, tags={"seed": seed}, metrics=metrics, time=day(seed))
    return lake


@pytest.mark.parametrize("by", ["kernel_name", ["commit", "short_name"], ["model", "kernel_name"]])
def test_a_lasting_change_is_marked_on_its_first_run_and_a_slow_night_is_not(nights, by):
    found = rp.scan(nights).history("us", by=by).collect()
    assert found["run_time"].unique(maintain_order=True).to_list() == list(map(day, range(16)))
    (change,) = found.drop_nulls("change").iter_rows(named=True)
    assert (change["commit"], change["change"]) == ("c10", "slower")
    assert (change["tags_before"], change["tags_after"]) == (["commit=c9"], ["commit=c10"])
    assert change["change_percent"] == pytest.approx(6, abs=1)
    assert change["us"] == pytest.approx(change["mean_ns"] * 2 / 1000)


def test_a_filter_on_the_result_does_not_change_the_verdicts(nights):
    late = rp.scan(nights).history().filter(pl.col("run_time") >= day(10))
    assert late.collect()["change"].drop_nulls().to_list() == ["slower"]
    only_late = rp.scan(nights).filter(pl.col("run_time") >= day(10)).history().collect()
    assert only_late.height == 12 and only_late["change"].count() == 0


def test_runs_of_two_models_are_not_held_against_each_other(tmp_path):
    for night in range(12):
        model, time = ("bert", 1000) if night < 6 else ("llama", 3000)
        write_night(tmp_path / "lake", tmp_path, night, {"gemm": time}, tags={"model": model})
    lake = rp.scan(tmp_path / "lake")
    assert lake.history().collect()["change"].count() == 1
    assert lake.history(by=["model", "kernel_name"]).collect()["change"].count() == 0


@pytest.mark.parametrize(
    "by",
    [["kernel_name"], ["short_name"], ["architecture", "kernel_name"], ["seed"], ["grid_size"]],
)
@pytest.mark.parametrize(
    "kept", [pl.lit(True), pl.col("short_name") != "gemm_fp16", pl.col("dispatch_id") > 3]
)
def test_rows_are_those_of_the_statistics_and_metrics(counted, by, kept):
    lake, keys = rp.scan(counted).filter(kept), ["capture_id", *by]
    expected = lake.kernel_stats(by=keys).select(*keys, "calls", "mean_ns")
    expected = expected.join(lake.metrics(busy="VALUBusy", by=keys), keys).collect()
    found = lake.history("busy", by=by).collect()[expected.columns]
    assert_frame_equal(in_order(found), in_order(expected))


def test_a_range_is_measured_by_its_calls_with_all_within(counted):
    lake = rp.scan(counted)
    step = lake.filter(pl.col("range_path") == "step").history(by="range_path").collect()
    stats = lake.range_stats().filter(path="step").collect().sort("capture_id")
    per_call = stats["kernel_ns"] / stats["launching_calls"]
    assert step.sort("capture_id")["mean_ns"].to_list() == per_call.to_list()


def test_a_change_has_the_causes_that_diff_finds(tmp_path, capsys):
    lake = tmp_path / "lake"
    for night in range(6):
        size = 512 if night >= 3 else 256
        write_night(lake, tmp_path, night, {"gemm": 100 * size}, grid=size)
    before, after = (rp.scan(lake).filter(pl.col("commit") == its) for its in ("c2", "c3"))
    expected = before.causes(after).collect()["evidence"].to_list()
    assert expected[0].startswith("grid size: 256 to 512")
    for _ in range(2):
        for by in ("kernel_name", "short_name", "commit"):
            found = rp.scan(lake).history(by=by).drop_nulls("change").collect()
            assert found["causes"].to_list() == [expected]
        rp.compact(lake)
    assert expected[0] in run(capsys, "history", lake)[1]


def test_operators_of_a_real_trace_are_summarised_with_the_time_that_it_states(shared, tmp_path):
    source = rp.scan(shared / "frameworks/kineto/mi300x-hip6.4-qwen.json.gz")
    source.write(tmp_path)
    shutil.rmtree(tmp_path / "dispatches")
    found = rp.scan(tmp_path).history(by="operator").collect()
    expected = source.kernel_stats(by="operator").select("operator", "calls", "mean_ns").collect()
    assert_frame_equal(in_order(found[expected.columns]), in_order(expected))
    assert set(found["run_time_source"]) == {"capture"}


def test_an_unknown_metric_or_column_is_refused(counted):
    with pytest.raises(rp.ProfilerError, match="VALUBusy"):
        rp.scan(counted).history("VALUBusi").collect()
    with pytest.raises(rp.ProfilerError, match="Did you mean seed"):
        rp.scan(counted).history(by="sead")
    with pytest.raises(rp.ProfilerError, match="already has a column change"):
        rp.scan(counted).history(change="1")


def test_tags_are_columns_and_yield_to_those_of_dispatches(nights, capsys):
    lake = rp.scan(nights).filter(pl.col("commit").is_in(["c1", "c2"]), pl.col("tag_host") == "a")
    assert sorted(lake.kernel_stats(by="commit").collect()["commit"]) == ["c1", "c2"]
    assert lake.metrics("duration_ns*1", by="model").collect()["model"].to_list() == ["llama"]
    arguments = "-m", "duration_ns*1", "--by", "commit", "--where", "commit = 'c3'"
    assert run(capsys, "metrics", nights, *arguments, "--format", "csv")[1].count("\nc3,") == 1


def test_the_run_time_is_given_or_stated_or_else_that_of_the_files(shared, tmp_path, capsys):
    def times(profile):
        return profile.captures.select("run_time", "run_time_source", "date").collect().row(0)

    workload = shutil.copytree(shared / "compute/workloads/mi300a_blocks", tmp_path / "workload")
    facts = pl.read_csv(workload / "sysinfo.csv", infer_schema=False)
    (workload / "sysinfo.csv").unlink()
    stamp = pl.lit("Thu 30 May 2024 09:09:51 PM  (CDT)")
    facts.with_columns(timestamp=stamp).write_csv(workload / "sysinfo.csv")
    stated = datetime(2024, 5, 31, 2, 9, 51, tzinfo=UTC)
    assert times(rp.scan(workload)) == (stated, "capture", "2024-05-31")
    source, lake = write_run(tmp_path / "run"), tmp_path / "lake"
    rp.scan(source).write(lake)
    assert times(rp.scan(lake))[1] == "file"
    rp.scan(source).write(lake, time=datetime(2026, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))))
    assert times(rp.scan(lake)) == (day(0), "given", "2026-01-01")
    assert run(capsys, "convert", source, "-o", lake, "--time", "2026-01-03")[0] == 0
    rp.scan(source).write(lake)
    assert times(rp.scan(lake)) == (day(2), "given", "2026-01-03")


def test_the_command_gives_the_changes_first_and_draws_them(nights, tmp_path, capsys):
    code, output, _ = run(capsys, "history", nights, "-m", "us", "--chart", tmp_path / "a.svg")
    assert code == 0 and output.startswith("Lasting changes in 16 runs: 1")
    assert "commit=c9" in output and "commit=c10" in output
    assert "% slower" in (tmp_path / "a.svg").read_text()
    rows = pl.read_csv(io.StringIO(run(capsys, "history", nights, "--format", "csv")[1]))
    assert rows.height == 32 and rows["change"].count() == 1
    assert rp.scan(nights).plot.history(by=["commit", "kernel_name"]).to_dict()["layer"]


@pytest.mark.parametrize(("factor", "code"), [(1.06, 0), (1.08, 0), (1.15, 3), (0.5, 0)])
def test_ci_judges_a_new_run_against_the_recent_level(nights, tmp_path, capsys, factor, code):
    write_night(tmp_path / "new", tmp_path, 16, {"gemm": 1e5 * factor, "copy": 2e4})
    found, _, errors = run(capsys, "history", nights, tmp_path / "new", "--threshold", "5")
    assert found == code and ("gemm: +8" in errors) == bool(code)


@pytest.mark.parametrize("by", [[], ["--by", "model", "--by", "kernel_name"]])
def test_a_run_beside_the_lake_is_judged_whatever_its_tags_and_time(nights, tmp_path, capsys, by):
    write_night(tmp_path / "unused", tmp_path, 16, {"gemm": 1.15e5, "copy": 2e4})
    (trace,) = tmp_path.glob("night16/*")
    os.utime(trace, (0, 0))
    arguments = nights, trace, "--where", "model = 'llama'", *by, "--threshold", "5"
    code, _, errors = run(capsys, "history", *arguments)
    assert code == 3 and "gemm: +8" in errors


def test_a_named_run_is_judged_though_the_lake_has_it_and_a_later_one(nights, tmp_path, capsys):
    lake = shutil.copytree(nights, tmp_path / "lake")
    for night, factor in ((16, 2), (17, 1.06)):
        write_night(lake, tmp_path, night, {"gemm": 1e5 * factor, "copy": 2e4})
    assert run(capsys, "history", lake, "--threshold", "5")[0] == 0
    assert run(capsys, "history", lake, tmp_path / "night16", "--threshold", "5")[0] == 3


def test_each_named_run_is_judged_and_a_lake_of_one_is_a_run(nights, tmp_path, capsys):
    for night, factor in ((16, 2), (17, 1.06)):
        write_night(tmp_path / f"own{night}", tmp_path, night, {"gemm": 1e5 * factor})
    gate = "--where", "model = 'llama'", "--threshold", "5"
    assert run(capsys, "history", nights, tmp_path / "own17", *gate)[0] == 0
    assert run(capsys, "history", nights, tmp_path / "own16", tmp_path / "own17", *gate)[0] == 3


@pytest.mark.parametrize("lost", ["source", "_manifests", "summaries dispatches"])
def test_no_older_run_passes_for_one_that_is_lost(nights, tmp_path, capsys, lost):
    lake = shutil.copytree(nights, tmp_path / "lake")
    newest = write_night(lake, tmp_path, 16, {"gemm": 1.06e5, "copy": 2e4})
    for file in lake.rglob("*"):
        if file.is_file() and newest in str(file) and set(file.parts) & set(lost.split()):
            file.write_text("cut")
    (empty := tmp_path / "out").mkdir()
    named = [empty] * (lost == "source")
    code, _, errors = run(capsys, "history", lake, *named, "--threshold", "5")
    assert code == 1 and (str(empty) if named else newest) in errors.partition("error: ")[2]


def nights_with(lake, *formulas):
    for night, formula in enumerate(formulas):
        simulated = rp.simulate(counters=["FETCH_SIZE"], dispatches=20, seed=night)
        simulated.write(lake, time=day(night), metrics={"read": formula})
    return lake


def test_a_stored_name_means_its_latest_formula_in_every_run(tmp_path):
    lake = rp.scan(nights_with(tmp_path, "FETCH_SIZE", "FETCH_SIZE*1024"))
    found = lake.history("read", kib="FETCH_SIZE").collect()
    assert found["read"].to_list() == pytest.approx((found["kib"] * 1024).to_list())


@pytest.mark.parametrize("by", ["short_name", ["kernel_name", "short_name"]])
def test_a_stored_metric_outlasts_the_samples_by_short_name(tmp_path, by):
    before = rp.scan(nights_with(tmp_path, *["FETCH_SIZE"] * 2)).history("read", by=by).collect()
    rp.remove(tmp_path, before=day(1), samples_only=True)
    assert_frame_equal(rp.scan(tmp_path, strict=True).history("read", by=by).collect(), before)
    with pytest.warns(rp.ProfilerWarning, match="samples were dropped"):
        assert rp.scan(tmp_path).history("read", by=[]).collect()["read"].null_count() == 1


def test_samples_stay_while_the_metrics_that_would_outlast_them_are_damaged(tmp_path):
    before = rp.scan(nights_with(tmp_path, *["FETCH_SIZE"] * 2)).history("read").collect()
    first, second = (next(tmp_path.glob(f"metric_summaries/{its}/*")) for its in ids_of(before))
    first.write_text("cut")
    assert rp.remove(tmp_path, before=day(9), samples_only=True).sort("status")[
        "status"
    ].to_list() == ["failed", "removed"]
    assert_frame_equal(rp.scan(tmp_path).history("read").collect(), before)
    second.write_text("cut")
    with pytest.raises(rp.ProfilerError, match="metric_summaries"):
        rp.scan(tmp_path, strict=True).history("read").collect()


def ids_of(history):
    return history["capture_id"].unique(maintain_order=True)


@pytest.mark.parametrize("table", ["samples", "layouts", "agents"])
def test_a_refused_request_gives_no_nulls(proxy, s3, tmp_path, table):
    s3.upload(nights_with(tmp_path, *["duration_ns*2"] * 2), prefix := f"bucket/refused-{table}")
    refused = next(tmp_path.glob(f"{table}/*")).name
    proxy.follow(lambda request: "503" if f"/{table}/{refused}/" in request else None)
    with pytest.raises(rp.ProfilerError, match="the store refused"):
        rp.scan(f"s3://{prefix}").history("FETCH_SIZE").collect()


@pytest.mark.parametrize("key", ["partial", "len", "recent_ns", "verdict"])
def test_a_tag_yields_to_the_columns_of_results(tmp_path, capsys, key):
    write_night(tmp_path / "lake", tmp_path, 0, {"gemm": 1000}, tags={key: "no"})
    code, output, _ = run(capsys, "history", tmp_path / "lake", "--by", f"tag_{key}")
    assert code == 0 and f"tag_{key}" in output


@pytest.mark.parametrize(
    "moment",
    ["'2026-01-15'", "2026-01-15", "'2026-01-15T01:00+01:00'", "timestamp '2026-01-14 23:59:59'"],
)
def test_where_compares_the_run_time_with_text(nights, capsys, moment):
    output = run(capsys, "history", nights, "--where", f"run_time >= {moment}", "--format", "csv")[
        1
    ]
    assert set(pl.read_csv(io.StringIO(output))["commit"]) == {"c14", "c15"}


def test_simulated_histories_have_their_changes_found_and_few_false_alarms():
    noise, found, alarms = np.random.default_rng(1), 0, 0
    for _ in range(100):
        slow_nights = (noise.random(100) < 0.02) * noise.uniform(0.05, 0.5, 100)
        times = np.exp(noise.normal(0, 0.01, 100) + slow_nights)
        alarms += len(steps(times))
        times[60:] *= 1.05
        found += [step.at for step in steps(times)] == [60]
    assert found >= 90 and alarms < 10


@pytest.mark.parametrize("runs", [8, 12, 30])
def test_drift_in_a_short_history_is_no_change(runs):
    logs = np.random.default_rng(runs).normal(0, 0.02, (runs, 12_000 // runs))
    for night in range(1, runs):
        logs[night] += 0.5 * logs[night - 1]
    assert sum(len(steps(times)) for times in np.exp(logs).T) < 12


@pytest.mark.parametrize(
    ("levels", "noise", "firsts"),
    [
        ([1] * 7 + [1.05] * 5, 0.005, [7]),
        ([1] * 12 + [1.05] * 8, 0.01, [12]),
        ([1] * 5 + [1.3] * 3 + [1] * 5, 0.01, [5, 8]),
        ([1] * 8 + [2] * 8 + [2.1] * 8, 0.005, [8, 16]),
    ],
)
def test_changes_are_found_in_a_short_history(levels, noise, firsts):
    histories = np.random.default_rng(2).normal(1, noise, (100, len(levels))) * levels
    assert sum([step.at for step in steps(times)] == firsts for times in histories) >= 90


def test_a_steep_slope_is_not_taken_for_drift():
    assert steps(1.02 ** np.arange(20))[0].size > 0.08
