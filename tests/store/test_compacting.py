"""Compacting and removing change where rows lie, and never what the others' queries give."""

import re
import shutil
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rocprof_pipeline as rp
from rocprof_pipeline.store import packs
from rocprof_pipeline.tables.declarations import TABLES
from tests.cli.running import run
from tests.store.lakes import (
    VERSION_1,
    assert_same_tables,
    contents,
    day,
    dispatch_counts,
    in_order,
    stamps,
    write_night,
    write_run,
)

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

QUERIES = (
    lambda lake: lake.metrics("GPU_UTIL", "reduce(TCC_HIT*TCC_HIT,max)"),
    lambda lake: lake.metrics("GPU_UTIL", by=["capture_id", "kernel_name"]),
    lambda lake: lake.stored_metrics,
    lambda lake: lake.history("GPU_UTIL"),
    lambda lake: lake.range_stats(),
)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    lake = tmp_path_factory.mktemp("original")
    for seed, gpu in enumerate(("mi300x", "mi250x", "mi300x")):
        profile = rp.simulate(gpu, dispatches=6, seed=seed, counters=["GPU_UTIL", "TCC_HIT"])
        profile.write(lake, tags={"seed": seed}, metrics="GPU_UTIL", time=day(seed))
    return lake


@pytest.fixture
def lake(original, tmp_path):
    return shutil.copytree(original, tmp_path / "lake")


def assert_same_answers(one, other):
    assert_same_tables(one, other)
    for query in QUERIES:
        assert_frame_equal(*(in_order(query(its).collect()) for its in (one, other)))


def ids_in_files(lake):
    files = (path for path in lake.rglob("*.parquet") if path.parent.name != "_catalog")
    return {its for path in files for its in pl.read_parquet(path)["capture_id"]}


@pytest.mark.parametrize("group_bytes", [1, 1 << 22])
def test_a_packed_lake_gives_what_it_gave(original, lake, monkeypatch, group_bytes):
    monkeypatch.setattr(packs, "GROUP_BYTES", group_bytes)
    scanned_before = rp.scan(lake)
    scanned_before.counters.collect()
    assert rp.compact(lake)["status"].to_list() == ["packed"] * 3
    assert {name.split("/")[0] for name in contents(lake)} == {"_manifests", "_catalog", "_packs"}
    assert_same_answers(rp.scan(original), rp.scan(lake))
    assert_same_answers(rp.scan(original), scanned_before)
    assert rp.check(lake).is_empty()
    before = contents(lake)
    assert rp.compact(lake).is_empty() and contents(lake) == before


def test_real_captures_of_every_kind_are_packed_whole(shared, tmp_path):
    names = "amd-written/gfx942-two-passes", "amd-written/gfx942-traces", "cases/missing-instances"
    sources = rp.scan([shared / name for name in (*names, "compute/workloads/mi300a_blocks")])
    sources.write(tmp_path)
    assert set(rp.compact(tmp_path)["status"]) == {"packed"}
    assert_same_tables(sources, rp.scan(tmp_path), TABLES.keys() - {"diagnostics"})


def test_a_lake_of_version_1_stays_whole(tmp_path):
    lake, old = shutil.copytree(VERSION_1, tmp_path / "lake"), rp.scan(VERSION_1)
    write_night(lake, tmp_path, 1, {"scale": 1000})
    for step in (lambda lake: None, rp.compact):
        step(lake)
        kept = rp.scan(lake).filter(pl.col("format") == "1")
        assert_same_tables(old, kept)
        assert_frame_equal(old.stored_metrics.collect(), kept.stored_metrics.collect())
        assert rp.check(lake).is_empty()
    assert not list(lake.glob("definitions/*"))
    rp.remove(lake, tags={"format": 1}, samples_only=True)
    values = rp.scan(lake).history("x").drop_nulls("x").select("kernel_name", "x")
    expected = old.metrics(x="reduce(TCC_HIT,max)", by="kernel_name")
    assert_frame_equal(in_order(values.collect()), in_order(expected.collect()))


def test_packed_captures_gain_tags_and_metrics_and_are_superseded(tmp_path):
    lake, source = tmp_path / "lake", write_run(tmp_path / "run", 3)
    rp.scan(source).write(lake, metrics={"us": "duration_ns/1000"}, time=day(1))
    rp.compact(lake)
    rp.scan(source).write(lake, tags={"a": 1}, metrics={"ms": "duration_ns/1e6"})
    assert rp.scan(lake).history("us", "ms").select("a", "us").collect().rows() == [("1", 0.006)]
    rp.scan(write_run(source, 5)).write(lake)
    for _ in range(2):
        assert dispatch_counts(lake) == [5] and rp.scan(lake).stored_metrics.collect().height == 10
        rp.compact(lake)
    assert rp.scan(lake).captures.collect()["run_time"].item() == day(1)
    assert len(ids_in_files(lake)) == 1 and rp.check(lake).is_empty()


def test_small_packs_are_merged_and_full_ones_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "PACK_CAPTURES", 4)
    lake, found = tmp_path / "lake", []
    for night in range(5):
        write_night(lake, tmp_path, night, {"scale": 1000})
        rp.compact(lake)
        found.append({path.name for path in lake.glob("_packs/*")})
    assert list(map(len, found)) == [1, 1, 2, 2, 3] and found[1] < found[4]
    assert dispatch_counts(lake) == [2] * 5


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"PAR1")])
def test_the_catalog_is_rebuilt_from_the_manifests(original, lake, harm):
    rp.compact(lake)
    saved = sorted(lake.glob("_catalog/*"))
    for path in saved:
        harm(path)
    assert_same_answers(rp.scan(original), rp.scan(lake))
    rp.compact(lake)
    assert pl.read_parquet(lake / "_catalog/manifests.parquet").height == 3
    assert pl.read_parquet(lake / "_catalog/summaries.parquet").height >= 15


def test_a_flipped_bit_in_the_footer_of_a_catalog_file_only_costs_time(lake):
    """Pages have checksums, and the footer has none."""
    rp.compact(lake)
    expected, path = rp.scan(lake).history().collect(), lake / "_catalog/summaries.parquet"
    sound = path.read_bytes()
    for place in (its.start() for its in re.finditer(b"short_name", sound)):
        path.write_bytes(sound[:place] + b"c" + sound[place + 1 :])
        assert_frame_equal(rp.scan(lake).history().collect(), expected)


def test_a_capture_whose_pack_is_lost_is_mended_from_its_source(tmp_path):
    lake, source = tmp_path / "lake", rp.scan(write_run(tmp_path / "run"))
    source.write(lake, tags={"a": 1}, metrics={"us": "duration_ns/1000"})
    rp.compact(lake)
    next(lake.glob("_packs/*/dispatches.parquet")).unlink()
    assert source.write(lake)["status"].item() == "converted"
    assert set(rp.check(lake, clean=True)["status"]) == {"removed"}
    assert rp.scan(lake).stored_metrics.collect().height == 3 and dispatch_counts(lake) == [3]
    assert rp.scan(lake).captures.collect()["tags"].to_list() == [["a=1"]]


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("choice", "left"),
    [
        ({"tags": {"seed": 1}}, ["0", "2"]),
        ({"before": day(2)}, ["2"]),
        ({"before": day(2), "tags": {"seed": 2}}, ["0", "1", "2"]),
        ({"before": timedelta(days=36_500)}, ["0", "1", "2"]),
    ],
)
def test_removal_frees_the_rows_of_just_those_chosen(original, lake, choice, left, is_packed):
    if is_packed:
        rp.compact(lake)
    before = stamps(lake)
    listed = rp.remove(lake, **choice, dry_run=True)
    assert stamps(lake) == before and listed.height == 3 - len(left)
    assert rp.remove(lake, **choice)["capture_id"].to_list() == listed["capture_id"].to_list()
    kept = rp.scan(original).filter(pl.col("seed").is_in(left))
    assert_same_tables(kept, rp.scan(lake))
    assert ids_in_files(lake) == set(kept.captures.collect()["capture_id"])
    assert rp.check(lake).is_empty()


@pytest.mark.parametrize("is_packed", [False, True])
def test_dropping_samples_keeps_times_summaries_and_metrics(original, lake, tmp_path, is_packed):
    if is_packed:
        rp.compact(lake)
    assert rp.remove(lake, before=day(2), samples_only=True).height == 2
    rp.scan(lake).write(copy := tmp_path / "copy")
    for after in map(rp.scan, (lake, copy)):
        assert_same_tables(rp.scan(original), after, ["dispatches", "api_calls"])
        for query in QUERIES[2:]:
            assert_frame_equal(*(in_order(query(p).collect()) for p in (rp.scan(original), after)))
        assert after.diagnostics.filter(code="samples_dropped").collect().height == 2
    samples = [*lake.glob("samples/*/*"), *lake.glob("_packs/*/samples.parquet")]
    assert pl.read_parquet(samples)["capture_id"].n_unique() == 1
    assert rp.check(lake).is_empty()


def test_a_metric_of_dropped_samples_is_refused_with_the_cause(lake):
    rp.remove(lake, before=day(9), samples_only=True)
    with pytest.raises(rp.ProfilerError, match="samples were dropped"):
        rp.scan(lake).metrics("GPU_UTIL").collect()


def test_a_scan_from_before_a_removal_still_has_the_others(lake):
    scanned = rp.scan(lake)
    rp.remove(lake, tags={"seed": 1})
    with pytest.warns(rp.ProfilerWarning, match="removed since the scan"):
        assert scanned.dispatches.collect().height == 12


@pytest.mark.parametrize("table", ["_manifests", "dispatches", "samples", "layouts", "agents"])
def test_one_damaged_capture_is_named_and_the_others_answer(original, lake, tmp_path, table):
    harmed = rp.scan(lake).filter(pl.col("seed") == "1").captures.collect()["capture_id"].item()
    path = next(lake.glob(f"{table}/{harmed}*"))
    (path / "data.parquet" if path.is_dir() else path).write_bytes(b"{PAR1")
    others = pl.col("capture_id") != harmed
    with pytest.warns(rp.ProfilerWarning, match=harmed):
        for query in QUERIES:
            frames = (query(rp.scan(its)).collect().filter(others) for its in (original, lake))
            assert_frame_equal(*map(in_order, frames))
    with pytest.raises(rp.ProfilerError, match=harmed):
        rp.scan(lake, strict=True).metrics("GPU_UTIL").collect()
    rp.scan(lake).write(tmp_path / "copy")
    assert dispatch_counts(tmp_path / "copy") == [6, 6]
    assert rp.compact(lake)["status"].to_list() == ["packed", "packed", "failed"]
    assert rp.remove(lake, harmed)["status"].to_list() == ["removed"]
    assert rp.check(lake).is_empty()


def test_readings_that_fail_their_checksum_are_blank_and_named(lake):
    path = next(lake.glob("samples/*/*"))
    content = bytearray(path.read_bytes())
    footer = int.from_bytes(content[-8:-4], "little")
    content[(len(content) - footer) // 2] ^= 1
    path.write_bytes(content)
    with pytest.warns(rp.ProfilerWarning, match=f"{path.parent.name}.*checksum"):
        values = rp.scan(lake).metrics("reduce(TCC_HIT*TCC_HIT,max)", "TCC_HIT_sum").collect()
    assert values.drop_nulls().height == 12


def test_the_commands(lake, capsys):
    assert run(capsys, "compact", lake)[::2] == (0, "3 packed\n")
    code, output, _ = run(capsys, "remove", lake, "--before", "2026-01-02", "--dry-run")
    assert code == 0 and "would be removed" in output and len(dispatch_counts(lake)) == 3
    assert run(capsys, "remove", lake, "--older-than", "1d", "--tag", "seed=0")[0] == 0
    for arguments, message in (
        ([], "Say which captures"),
        (["0123abcd"], "1 failed"),
        (["../x"], "not the ID"),
        (["--older-than", "3"], "write an age"),
        (["--before", "yesterday"], "write a time"),
        (["--tag", "seed=1", "--tag", "seed=2"], "one value"),
    ):
        code, _, errors = run(capsys, "remove", lake, *arguments)
        assert code == 1 and message in errors
    assert len(dispatch_counts(lake)) == 2
