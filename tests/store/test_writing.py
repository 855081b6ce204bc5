"""A capture is there whole or not at all, once, and in its latest form."""

import os
import resource
import shutil
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pyarrow.parquet as pq
import pytest

import rocprof_pipeline as rp
from tests.store.lakes import assert_same_tables, contents, dispatch_counts, stamps, write_run

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


def test_writing_again_from_anywhere_changes_nothing(tmp_path, lake):
    first = rp.scan(write_run(tmp_path / "a")).write(lake, metrics="duration_ns*2")
    before = stamps(lake)
    again = rp.scan(write_run(tmp_path / "b")).write(lake, metrics="duration_ns*2")
    assert (first["status"].item(), again["status"].item()) == ("converted", "skipped")
    assert stamps(lake) == before


def test_each_file_is_synced_before_it_gets_its_name(tmp_path, lake, monkeypatch):
    synced, named, sync, rename = set(), [], os.fsync, os.replace

    def syncing(descriptor):
        sync(descriptor)
        synced.add(os.fstat(descriptor).st_ino)

    def renaming(draft, target):
        named.append((str(target), draft.stat().st_ino in synced))
        synced.discard(draft.stat().st_ino)
        rename(draft, target)

    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(os, "replace", renaming)
    rp.scan(write_run(tmp_path / "a")).write(lake)
    (manifest,) = lake.glob("_manifests/*")
    before = named[: named.index((str(manifest), True))]
    assert all(is_synced for _, is_synced in before)
    assert {name for name, _ in before} >= set(map(str, lake.glob("[a-z]*/*/*.parquet")))


def test_a_summary_is_the_same_when_its_tables_are_read_back(shared, tmp_path, monkeypatch):
    def summary(lake):
        rp.scan(shared / "amd-written").write(lake)
        return pl.read_parquet(lake / "summaries/*/*.parquet")

    at_hand = summary(tmp_path / "a")
    monkeypatch.setattr("rocprof_pipeline.store.writing._SMALL_ROWS", 0)
    assert at_hand["short_name"].count() and at_hand.equals(summary(tmp_path / "b"))


@pytest.mark.parametrize(("dispatches", "codec"), [(3, "UNCOMPRESSED"), (500, "ZSTD")])
def test_only_a_tiny_table_is_left_uncompressed(tmp_path, lake, dispatches, codec):
    rp.scan(write_run(tmp_path / "a", dispatches)).write(lake)
    (file,) = lake.glob("dispatches/*/*")
    owner = pq.read_metadata(file).row_group(0).column(0)
    assert (owner.compression, owner.statistics.max) == (codec, file.parent.name)


def test_a_grown_run_supersedes_its_capture_and_keeps_its_tags(tmp_path, lake):
    old = rp.scan(write_run(tmp_path / "out", 3)).write(lake, tags={"model": "llama"})
    new = rp.scan(write_run(tmp_path / "out", 5)).write(lake)
    assert new["reason"].item().startswith(f"it supersedes {old['capture_id'].item()}")
    assert dispatch_counts(lake) == [5]
    assert not list(lake.rglob(f"{old['capture_id'].item()}*"))
    assert rp.scan(lake).captures.collect()["tags"].to_list() == [["model=llama"]]


def test_a_source_that_was_cut_short_does_not_replace_its_capture(tmp_path, lake):
    for dispatches, stored in ((5, [5]), (3, [3, 5]), (5, [5])):
        rp.scan(write_run(tmp_path / "out", dispatches)).write(lake)
        assert dispatch_counts(lake) == stored


def test_a_run_may_grow_around_its_lake(tmp_path, lake):
    for dispatches in (3, 5):
        rp.scan(write_run(tmp_path, dispatches)).write(lake, metrics="duration_ns*2")
    assert dispatch_counts(lake) == [5]


def test_a_run_that_gains_a_process_supersedes_and_a_part_of_it_does_not(tmp_path, lake):
    out = write_run(tmp_path / "out", 3)
    rp.scan(out).write(lake)
    rp.scan(write_run(out, 4, pid=8)).write(lake)
    assert dispatch_counts(lake) == [7]
    rp.scan(out / "8_kernel_trace.csv").write(lake)
    assert dispatch_counts(lake) == [4, 7]


@pytest.mark.parametrize("other", [{"start": 1001}, {"pid": 8, "start": 9000}])
def test_another_run_at_the_same_path_is_added(tmp_path, lake, other):
    rp.scan(write_run(tmp_path / "out", 3)).write(lake)
    shutil.rmtree(tmp_path / "out")
    rp.scan(write_run(tmp_path / "out", 5, **other)).write(lake)
    assert dispatch_counts(lake) == [3, 5]


def test_the_same_run_grown_at_another_path_is_added(tmp_path, lake):
    rp.scan(write_run(tmp_path / "a", 3)).write(lake)
    rp.scan(write_run(tmp_path / "b", 5)).write(lake)
    assert dispatch_counts(lake) == [3, 5]


@pytest.mark.parametrize("beside", ["*.json", "*.csv"])
def test_a_mended_file_supersedes_what_stood_in_for_it(shared, tmp_path, lake, beside):
    whole, out = shared / "amd-written/gfx942-same-pass/node01", tmp_path / "out"
    out.mkdir()
    for file in whole.glob(beside):
        shutil.copyfile(file, out / file.name)
    (json,) = whole.glob("*.json")
    (out / json.name).write_bytes(json.read_bytes()[: json.stat().st_size * 9 // 10])
    rp.scan(out).write(lake)
    shutil.copyfile(json, out / json.name)
    assert rp.scan(out).write(lake)["status"][0] == "converted"
    assert_same_tables(rp.scan(out), rp.scan(lake))


def test_tags_are_added_and_replaced_for_every_engine(lake):
    rp.simulate(dispatches=1).write(lake, tags={"model": "bert", "batch": 8})
    rp.simulate(dispatches=1).write(lake, tags={"model": "../a=b"})
    for captures in (rp.scan(lake).captures, pl.scan_parquet(lake / "captures/*/*.parquet")):
        assert captures.collect()["tags"].to_list() == [["batch=8", "model=../a=b"]]


def test_two_writers_at_once_store_one_capture(lake):
    with ThreadPoolExecutor(2) as writers:
        results = list(writers.map(lambda _: rp.simulate().write(lake), range(2)))
    assert sorted(result["status"].item() for result in results) == ["converted", "skipped"]
    assert_same_tables(rp.simulate(), rp.scan(lake), ["dispatches", "counters"])
    assert rp.check(lake).is_empty()


def test_a_full_disk_is_named_and_leaves_the_lake_as_it_was(lake):
    rp.simulate(dispatches=1).write(lake)
    before, limits = contents(lake), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(rp.ProfilerError, match=r"lake: .*File too large"):
            rp.simulate(dispatches=500).write(lake)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(lake) == before


@pytest.mark.parametrize("name", ["l[1] *?", "a=b%20c", os.fsdecode(b"caf\xe9")])
def test_a_lake_may_have_any_name(tmp_path, name):
    rp.simulate(dispatches=2).write(tmp_path / name)
    assert dispatch_counts(tmp_path / name) == [2]


def test_a_filter_may_choose_captures_but_not_launches(tmp_path, lake):
    for gpu in ("mi250x", "mi300x"):
        rp.simulate(gpu, dispatches=2).write(lake)
    with pytest.raises(rp.ProfilerError, match="whole captures"):
        rp.scan(lake).filter(pl.col("dispatch_id") == 1).write(tmp_path / "copy")
    rp.scan(lake).filter(pl.col("architecture") == "gfx90a").write(tmp_path / "copy")
    assert_same_tables(rp.simulate("mi250x", dispatches=2), rp.scan(tmp_path / "copy"))


def test_files_of_no_capture_are_reported(tmp_path, lake):
    runs = [write_run(tmp_path / "out" / f"run{size}", size) for size in (1, 2)]
    (notes := tmp_path / "out" / "notes.txt").write_text("tried a larger batch")
    results = rp.scan(tmp_path / "out").write(lake).select("source", "status")
    assert results.rows() == [*((str(run), "converted") for run in runs), (str(notes), "skipped")]


@pytest.mark.parametrize(
    ("destination", "options", "message"),
    [
        ("out", {}, "the lake must be another"),
        ("link", {}, "the lake must be another"),
        ("a\0b", {}, "A lake is a folder"),
        ("out/7_kernel_trace.csv", {}, "Not a directory"),
        ("lake", {"tags": {"a=b": "c"}}, "tag's key"),
        ("lake", {"tags": ["a=b"]}, "Tags are a dict"),
        ("lake", {"metrics": {"x": "1 +"}}, "x: "),
        ("lake", {"metrics": ["GPU_UTIL"]}, "not collected"),
    ],
)
def test_bad_requests_are_refused(tmp_path, destination, options, message):
    out = write_run(tmp_path / "out")
    (tmp_path / "link").symlink_to(out)
    with pytest.raises(rp.ProfilerError, match=message):
        rp.scan(out).write(tmp_path / destination, **options)
    assert [path.name for path in out.iterdir()] == ["7_kernel_trace.csv"]
