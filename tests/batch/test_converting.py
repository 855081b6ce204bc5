import io
import os
import re
import shutil

import polars as pl
import pyarrow.parquet as pq
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.batch import checkpoints
from rocprof_pipeline.discovery.find import find
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.store.schemas import CAPTURE_TABLES
from tests.cli.running import run
from tests.store.lakes import assert_same_tables, contents, dispatch_counts, stamps, write_run

pytestmark = [
    pytest.mark.usefixtures("in_process"),
    pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning"),
]


@pytest.fixture
def read(monkeypatch):
    """The folders in which a file was opened."""
    folders, original = set(), SourceFile._reaching

    def reaching(file, *arguments):
        folders.add(file.path.split("/")[-2])
        return original(file, *arguments)

    monkeypatch.setattr(SourceFile, "_reaching", reaching)
    return folders


def statuses(results):
    return {
        source.rpartition("/")[2]: status for source, status in results["source", "status"].rows()
    }


def test_all_of_the_reference_data_goes_into_one_schema(shared, lake):
    results = rp.batch(shared, lake, workers=1)
    found = {capture.read_id() for capture in find(shared).captures}
    assert set(rp.scan(lake).captures.collect()["capture_id"]) == found
    reasons = results.filter(pl.col("status") != "converted")["reason"]
    assert reasons.null_count() == 0 and not reasons.str.contains(r"^\w+Error").any()
    for table in set(CAPTURE_TABLES) - {"source_files"}:  # The traces there have no snapshots.
        (schema,) = {
            str(pq.read_schema(file).remove_metadata())
            for file in lake.glob(f"{table}/*/*.parquet")
        }
        assert "uint" not in schema
        rows = pl.read_parquet(lake / table / "*/*.parquet").select(pl.exclude("values"))
        assert "canary-not-a-real-secret" not in rows.write_ndjson()
    for name, content in contents(lake).items():
        assert re.fullmatch(r"[a-z_]+/[0-9a-f]{32}(/data\.parquet|\.json)?|_catalog/.*", name)
        assert b"canary-not-a-real-secret" not in content


def test_a_batch_stores_what_a_scan_finds_across_folders(shared, lake):
    folders = [shared / "assembled/two-hosts-four-ranks/csv", shared / "cases/passes-differ/count"]
    folders.append(shared / "cases/empty-and-schema-only-db/node-a")
    rp.batch(folders, lake)
    for folder in folders:
        source = rp.scan(os.path.normpath(folder))
        (capture_id,) = source.captures.collect()["capture_id"]
        assert_same_tables(source, rp.scan(lake).filter(pl.col("capture_id") == capture_id))


def test_only_what_changed_is_read_again(archive, lake, read):
    shutil.copytree(archive / "csv", archive / "twin")
    write_run(archive / "growing", 3)
    rp.batch(archive, lake, tags={"team": "ml"}, metrics=["GPU_UTIL"], workers=1)
    before = stamps(lake)
    read.clear()
    again = rp.batch(archive, lake, tags={"team": "ml"}, metrics=["GPU_UTIL"])
    assert set(again["reason"]) == {"it is unchanged"} and not read and stamps(lake) == before
    write_run(archive / "growing", 50)
    write_run(archive / "new", 40, pid=8)
    results = rp.batch(archive, lake).filter(status="converted")
    assert set(statuses(results)) == read == {"growing", "new"}
    assert len(dispatch_counts(lake)) == 5 and dispatch_counts(lake)[-2:] == [40, 50]


def test_tags_and_metrics_are_added_without_the_sources(archive, lake, read):
    rp.batch(archive, lake)
    read.clear()
    results = rp.batch(
        archive, lake, tags={"night": 2}, metrics={"us": "duration_ns/1000", "x": "NOPE"}
    )
    assert not read and results["reason"].str.contains("x is not stored: .*NOPE").all()
    stored = rp.scan(lake).filter(pl.col("tags").list.contains("night=2")).stored_metrics.collect()
    assert stored.height == sum(dispatch_counts(lake))


def test_without_its_ledger_a_batch_gives_the_same_lake(archive, lake):
    rp.batch(archive, lake)
    before = contents(lake)
    next(lake.glob("_archives/*")).write_bytes(b"\xc1 not what was written")
    assert set(rp.batch(archive, lake)["status"]) == {"skipped"}
    assert contents(lake) == before


def test_a_capture_that_was_removed_is_converted_again(archive, lake):
    rp.batch(archive, lake)
    before = contents(lake)
    next(lake.glob("_manifests/*")).unlink()
    assert sorted(rp.batch(archive, lake)["status"]) == ["converted", "skipped", "skipped"]
    assert contents(lake) == before


def test_a_lake_within_its_archive_is_not_entered(archive):
    rp.batch(archive, archive / "lake")
    assert rp.batch(archive, archive / "lake").height == 3


def test_another_lake_in_the_archive_is_reported(archive, lake):
    rp.simulate(dispatches=1).write(archive / "recorded")
    assert statuses(rp.batch(archive, lake))["recorded"] == "skipped"


def test_a_stopped_capture_resumes_after_its_last_finished_process(shared, lake, monkeypatch):
    job = os.path.normpath(shared / "assembled/two-hosts-four-ranks/rocpd")
    parsed, record = [], checkpoints._record

    def stopping(process, draft):
        parsed.append(process.rank)
        if len(parsed) == 3:
            raise MemoryError
        return record(process, draft)

    monkeypatch.setattr(checkpoints, "WORTH_A_CHECKPOINT", 0)
    monkeypatch.setattr(checkpoints, "_record", stopping)
    assert rp.batch(job, lake)["status"].to_list() == ["failed"]
    assert rp.batch(job, lake)["status"].to_list() == ["converted"]
    assert parsed == [0, 1, 2, 2, 3]
    assert_same_tables(rp.scan(job), rp.scan(lake))
    assert rp.check(lake).is_empty()


def test_the_command_reports_a_bad_capture_and_converts_the_rest(archive, lake, capsys):
    (archive / "bad").mkdir()
    (archive / "bad" / "9_results.db").touch()
    (archive / "notes.txt").write_text("nightly runs")
    code, output, errors = run(capsys, "batch", archive, "-o", lake, "--format", "csv")
    assert code == 1 and "3 converted, 1 failed, 1 skipped" in errors
    assert statuses(pl.read_csv(io.StringIO(output))) == {
        **dict.fromkeys(["csv", "json", "rocpd"], "converted"),
        "9_results.db": "failed",
        "notes.txt": "skipped",
    }


@pytest.mark.parametrize(
    ("source", "destination", "options", "message"),
    [
        ("missing", "lake", {}, "No such file"),
        ("empty", "lake", {}, "no capture was found"),
        ("archive", "archive", {}, "the lake must be another"),
        ("archive", "archive/csv", {}, "the lake must be another"),
        ("archive", "lake", {"workers": "2"}, "1 or more"),
        ("archive", "lake", {"workers": 0}, "1 or more"),
        ("archive", "lake", {"workers": 2, "scheduler": "unused"}, "not both"),
    ],
)
def test_bad_requests_are_refused(archive, tmp_path, source, destination, options, message):
    (tmp_path / "empty").mkdir()
    with pytest.raises(rp.ProfilerError, match=message):
        rp.batch(tmp_path / source, tmp_path / destination, **options)
    assert not (tmp_path / destination / "_manifests").exists()
