"""`compact`, `remove` and `publish` lose and double no row, whatever befalls any one request."""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import boto3
import polars as pl
import pytest
from deltalake import DeltaTable

import rocprof_pipeline as rp
from rocprof_pipeline.batch import published_tables
from rocprof_pipeline.store import catalog, folders
from rocprof_pipeline.store.lake import Lake
from tests.store.lakes import day, write_night, write_run
from tests.store.proxy import WRITES, at_each_request

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    """Captures of 3 and of 4 dispatches: as they were written, and packed."""
    folder = tmp_path_factory.mktemp("templates")
    for size in (3, 4):
        source = rp.scan(write_run(folder / f"run{size}", size, pid=size))
        for state in ("loose", "packed"):
            source.write(folder / state, tags={"size": size}, time=day(size))
    rp.compact(folder / "packed")
    return folder


@pytest.fixture
def new_lake(s3, direct, templates):
    def upload(state):
        s3.upload(templates / state, prefix := f"bucket/{uuid.uuid4().hex}")
        if state == "packed":
            rp.compact(direct(f"s3://{prefix}"))  # From now on, readers follow the notes.
        return f"s3://{prefix}"

    return upload


def sizes(lake):
    """The dispatches of each capture, which its summary agrees with."""
    counts = sorted(lake.dispatches.group_by("capture_id").len().collect()["len"])
    assert sorted(lake.history().collect()["calls"]) == counts
    return counts


FAULTS = {
    # Dying before a read leaves what dying before the next write does.
    "killed": (lambda place, is_later: "403", WRITES),
    "answer lost": (lambda place, is_later: None if is_later else "lost", WRITES),
    "refused": (lambda place, is_later: None if is_later else "403", ""),
}
JOBS = {
    "compact": ("loose", rp.compact, [3, 4]),
    "remove": ("packed", partial(rp.remove, tags={"size": 3}), [4]),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("job", JOBS)
def test_a_job_that_fails_loses_nothing_and_the_next_finishes(
    proxy, s3, direct, new_lake, monkeypatch, job, fault
):
    state, act, left = JOBS[job]
    for url, is_done in at_each_request(proxy, partial(new_lake, state), act, *FAULTS[fault]):
        lake = direct(url)
        assert sizes(rp.scan(lake)) in ([left] if is_done else [left, [3, 4]])
        if fault != "refused":
            act(lake)
            with monkeypatch.context() as later:
                later.setattr(folders.ObjectFolder, "grace_s", -600)
                assert "damaged" not in rp.check(lake, clean=True)["status"]
            assert sizes(rp.scan(lake)) == left
            files = [name for name in s3.objects(url[5:]) if "dispatches" in name]
            assert len(files) == 1 and files[0].startswith("_packs/")


@pytest.mark.parametrize("job", JOBS)
def test_a_job_that_races_a_writer_a_reader_and_a_compaction(
    proxy, direct, new_lake, templates, tmp_path, job
):
    state, act, left = JOBS[job]
    readers, seen = {}, []

    def meanwhile(url):
        lake = direct(url)
        rp.scan(templates / "run4").write(lake, tags={"late": 1}, metrics={"t": "duration_ns*2"})
        rp.scan(write_run(tmp_path, 5)).write(lake)
        readers[url] = rp.scan(lake)
        rp.compact(lake)
        seen.append(sizes(rp.scan(lake)))

    def befall(url, is_later):
        if not is_later:
            with ThreadPoolExecutor(1) as other:
                other.submit(meanwhile, url).result()

    for url, is_done in at_each_request(proxy, partial(new_lake, state), act, befall, WRITES):
        lake = rp.scan(direct(url))
        assert is_done and seen.pop() in ([*left, 5], [3, 4, 5])
        assert sizes(lake) == [*left, 5]
        assert sizes(readers[url].filter(pl.col("size").ne_missing("3"))) == [4, 5]
        assert lake.filter(pl.col("late") == "1").stored_metrics.collect().height == 4
        assert "damaged" not in rp.check(direct(url))["status"]


def test_a_capture_that_is_stored_again_while_it_is_removed_is_whole(
    proxy, direct, new_lake, templates
):
    statuses = []

    def befall(url, is_later):
        if not is_later:
            statuses.append(rp.scan(templates / "run3").write(direct(url))["status"].item())

    remove = partial(rp.remove, tags={"size": 3})
    for url, is_done in at_each_request(proxy, partial(new_lake, "loose"), remove, befall, WRITES):
        assert is_done
        assert sizes(rp.scan(direct(url))) == ([3, 4] if statuses[-1] == "converted" else [4])
        assert "damaged" not in rp.check(direct(url))["status"]
    assert set(statuses) == {"converted", "skipped"}


@pytest.mark.parametrize("fault", [*FAULTS, "raced"])
def test_a_publication_that_fails_or_is_raced_doubles_nothing(
    proxy, direct, tmp_path, monkeypatch, fault
):
    """Each round withdraws one night and adds another. All tables are written alike."""
    for name in published_tables.PUBLISHED_TABLES.keys() - {"launches"}:
        monkeypatch.delitem(published_tables.PUBLISHED_TABLES, name)
    lake, nights = tmp_path / "lake", []

    def launches(url):
        options = Lake(direct(url)).folder.delta_options()
        rows = pl.DataFrame(
            DeltaTable(f"{url}/launches", storage_options=options)
            .scan(["capture_id", "launch_key"])
            .read_all()
        )
        assert rows["capture_id", "launch_key"].is_unique().all() and rows.height == 4
        return set(rows["capture_id"])

    def next_night():
        nights.append(write_night(lake, tmp_path, len(nights), {"gemm": 1000}))
        rp.remove(lake, nights[-3:-2] if len(nights) > 2 else [])

    def prepare():
        rp.publish(lake, direct(url := f"s3://bucket/{uuid.uuid4().hex}"))
        next_night()
        return url

    def race(url, is_later):
        if not is_later:
            next_night()
            rp.publish(lake, direct(url))

    next_night(), next_night()
    befall = FAULTS.get(fault, (race, WRITES))
    for url, is_done in at_each_request(proxy, prepare, partial(rp.publish, lake), *befall):
        assert launches(url) in [set(nights[-2:]), *[set(nights[-3:-1])] * (not is_done)]
        rp.publish(lake, direct(url))
        assert launches(url) == set(nights[-2:])


def test_requests_do_not_grow_with_the_lake(proxy, direct, tmp_path):
    url, counts = f"s3://bucket/{uuid.uuid4().hex}", []
    for nights in (range(6), range(7, 24)):
        for night in nights:
            write_night(direct(url), tmp_path, night, {"gemm": 1000 if night < 3 else 2000})
        rp.compact(direct(url))
        proxy.follow(lambda request: None)
        assert rp.scan(url).history().collect()["change"].count() == 1
        counts.append(len(proxy.requests))
        write_night(url, tmp_path, nights.stop, {"gemm": 2000})
        counts.append(len(proxy.requests) - counts[-1])
        listings = (
            it for it in proxy.requests if "list-type" in it and "max-keys=1&" not in f"{it}&"
        )
        assert not any("_manifests" in it for it in listings)
    assert counts[:2] == counts[2:] and counts[0] <= 10 and counts[1] <= 25
    assert rp.scan(url).captures.collect().height == 25


def test_a_large_lake_is_not_listed_though_it_was_never_compacted(proxy, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "MOST_LISTED", 8)
    url, counts = f"s3://bucket/{uuid.uuid4().hex}", []
    for night in range(18):
        proxy.follow(lambda request: None)
        write_night(url, tmp_path, night, {"gemm": 1000})
        counts.append(len(proxy.requests))
        assert night < 9 or not any("list-type" in it and "_manif" in it for it in proxy.requests)
    assert max(counts) <= 40 and rp.scan(url).captures.collect().height == 18


def test_abandoned_uploads_are_cleared_and_fresh_ones_left(s3, new_lake, monkeypatch):
    url = new_lake("loose")
    client = boto3.client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
    prefix = url.removeprefix("s3://bucket/")
    for key in (f"{prefix}/samples/0123abcd/data.parquet", f"{prefix}-other/file"):
        own = {"Bucket": "bucket", "Key": key}
        upload = client.create_multipart_upload(**own)["UploadId"]
        client.upload_part(**own, UploadId=upload, PartNumber=1, Body=b"rows")
    assert rp.check(url, clean=True).is_empty()
    monkeypatch.setattr(folders.ObjectFolder, "grace_s", -600)
    assert rp.check(url, clean=True)["path"].to_list() == ["samples/0123abcd/data.parquet"]
    left = client.list_multipart_uploads(Bucket="bucket", Prefix=prefix)["Uploads"]
    assert [upload["Key"] for upload in left] == [f"{prefix}-other/file"]
