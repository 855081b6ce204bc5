"""Archives and lakes on a real S3 server."""

import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.store import folders
from tests.store.lakes import assert_same_tables, dispatch_counts, write_run

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

DATA = ("agents", "kernels", "dispatches", "counters", "samples")


def test_an_archive_and_its_lake_are_urls(s3, archive, tmp_path):
    s3.upload(archive, "bucket/archive")
    results = rp.batch("s3://bucket/archive", "s3://bucket/lake", workers=1)
    assert set(results["status"]) == {"converted"}
    assert_same_tables(rp.scan(archive), rp.scan("s3://bucket/lake"), DATA)
    assert set(rp.batch("s3://bucket/archive", "s3://bucket/lake")["reason"]) == {"it is unchanged"}
    assert rp.check("s3://bucket/lake").is_empty()
    assert "LOCATION 's3://bucket/out/samples'" in rp.export("s3://bucket/lake", "s3://bucket/out")
    assert s3.objects("bucket/out/samples")[0].endswith(".parquet")


def test_supersession_and_cleaning_need_no_rename(s3, tmp_path, monkeypatch):
    lake = "s3://bucket/growing"
    for dispatches in (3, 5):
        rp.scan(write_run(tmp_path, dispatches)).write(lake, metrics={"us": "duration_ns/1000"})
    assert dispatch_counts(lake) == [5] and rp.scan(lake).stored_metrics.collect().height == 5
    s3.client.open_output_stream("bucket/growing/samples/0123abcd/data.parquet").close()
    assert rp.check(lake, clean=True).is_empty()
    monkeypatch.setattr(folders.ObjectFolder, "grace_s", -60)
    assert rp.check(lake, clean=True)["path"].to_list() == ["samples/0123abcd"]
    assert len(s3.objects("bucket/growing/dispatches")) == 1 and not s3.objects(
        "bucket/growing/samples"
    )


def test_an_outage_is_named_and_the_next_batch_resumes(s3, archive, in_process):
    lake = "s3://bucket/interrupted"

    def stop_after_a_capture(done, total):
        if s3.process.poll() is None and s3.objects("bucket/interrupted/_manifests"):
            s3.stop()

    with pytest.raises(
        rp.ProfilerError, match=r"s3://bucket/interrupted: the store cannot be reached"
    ):
        rp.batch(archive, lake, workers=1, progress=stop_after_a_capture)
    s3.start()
    assert set(rp.batch(archive, lake)["status"]) == {"converted", "skipped"}
    assert_same_tables(rp.scan(archive), rp.scan(lake), DATA)
    assert rp.check(lake).is_empty()
