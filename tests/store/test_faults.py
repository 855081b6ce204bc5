"""A write that fails says so and loses nothing, whichever request to the store it was."""

import multiprocessing
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.readers.buckets import ATTEMPTS
from tests.store.lakes import dispatch_counts, write_run

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

METRICS = {"us": "duration_ns/1000"}
FORMS = ("csv", "json", "rocpd")


def new_url():
    return f"s3://bucket/{uuid.uuid4().hex}"


def tags(lake):
    (found,) = rp.scan(lake).captures.collect()["tags"].to_list()
    return found


def outcomes(proxy, prepare, act, fault="503"):
    """Runs `act` once for each of its requests, which then fails with all its repeats."""
    for number in range(1000):
        proxy.follow(lambda request: None)
        place = prepare()
        failed = proxy.fail(number, fault, ATTEMPTS)
        try:
            act(place)
            is_done = True
        except rp.ProfilerError as error:
            assert "s3://bucket/" in str(error)
            is_done = False
        proxy.follow(lambda request: None)
        if not failed:
            assert is_done and number > 5
            return
        yield place, is_done


@pytest.mark.parametrize("fault", ["503", "lost"])
def test_a_write_is_whole_or_fails(proxy, s3, tmp_path, fault):
    profile = rp.scan(write_run(tmp_path))
    for lake, is_done in outcomes(proxy, new_url, profile.write, fault):
        if is_done or s3.objects(f"{lake.removeprefix('s3://')}/_manifests"):
            assert dispatch_counts(lake) == [3]
            assert rp.check(lake).filter(status="damaged").is_empty()


def test_a_supersession_that_fails_leaves_one_whole_capture(proxy, tmp_path):
    def stored():
        rp.scan(write_run(tmp_path, 3)).write(lake := new_url(), tags={"a": 1}, metrics=METRICS)
        write_run(tmp_path, 5)
        return lake

    for lake, is_done in outcomes(proxy, stored, lambda lake: rp.scan(tmp_path).write(lake)):
        (count,) = dispatch_counts(lake)
        assert count == 5 or (count == 3 and not is_done)
        assert tags(lake) == ["a=1"]
        assert rp.scan(lake).stored_metrics.collect().height == count


def test_an_export_is_finished_only_with_all_its_tables(proxy, s3, tmp_path):
    rp.scan(write_run(tmp_path / "run")).write(lake := tmp_path / "lake")
    rp.export(lake, whole := new_url())
    expected = s3.objects(whole.removeprefix("s3://"))
    for place, is_done in outcomes(proxy, new_url, lambda place: rp.export(lake, place)):
        found = s3.objects(place.removeprefix("s3://"))
        assert found == expected if is_done else "_SUCCESS" not in found


def test_a_batch_reports_an_upload_that_failed(proxy, tmp_path):
    lake = new_url()
    proxy.follow(lambda it: "503" if it.startswith("PUT") and "/dispatches/" in it else None)
    results = rp.batch(write_run(tmp_path), lake, workers=1)
    assert results["status"].to_list() == ["failed"]
    # The worker is another process, and tries as often as this one would.
    assert sum(it.startswith("PUT") and "/dispatches/" in it for it in proxy.requests) == ATTEMPTS


@pytest.mark.parametrize("fault", ["503", "cut"])
def test_a_request_is_tried_three_times_and_unreachable_is_not_damaged(proxy, tmp_path, fault):
    rp.scan(write_run(tmp_path)).write(lake := new_url())
    for failures, statuses in ((ATTEMPTS - 1, []), (ATTEMPTS, ["unreachable"])):
        left = [fault] * failures
        proxy.follow(lambda it, left=left: left.pop() if left and "/kernels/" in it else None)
        assert rp.check(lake)["status"].to_list() == statuses


@pytest.mark.parametrize(
    "source", ["frameworks/ranks", *(f"assembled/mi300x-ten-metrics/{its}" for its in FORMS)]
)
def test_a_source_is_read_whole_or_fails(proxy, s3, shared, source):
    s3.upload(shared / source, (url := new_url()).removeprefix("s3://"))

    def read(url):
        profile = rp.scan(url)
        found = profile.dispatches.select("start_ns"), profile.diagnostics.select("code")
        seen.append([frame.collect().rows() for frame in found])

    seen = []
    assert False in [is_done for _, is_done in outcomes(proxy, lambda: url, read)]
    assert all(each == seen[-1] for each in seen)


@pytest.mark.parametrize("fault", ["503", "403"])
def test_a_batch_comes_back_to_a_rank_that_it_could_not_read(proxy, s3, shared, tmp_path, fault):
    s3.upload(shared / "frameworks/ranks", (url := new_url()).removeprefix("s3://"))
    proxy.follow(lambda request: fault if "/rank2.json" in request else None)
    (reason,) = rp.batch(url, tmp_path, workers=1).filter(status="failed")["reason"]
    assert "the store refused" in reason and "damaged" not in reason
    proxy.follow(lambda request: None)
    assert rp.batch(url, tmp_path, workers=1)["status"].to_list() == ["converted"]
    assert rp.scan(tmp_path).processes.collect()["rank"].sort().to_list() == [0, 1, 2, 3]


def _tag(arguments):
    lake, key = arguments
    rp.scan(lake).write(lake, tags={key: 1})


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_jobs_that_tag_one_capture_keep_all_tags(request, tmp_path, store):
    lake = (
        str(tmp_path / "lake") if store == "disk" else request.getfixturevalue("s3") and new_url()
    )
    rp.scan(write_run(tmp_path / "run")).write(lake)
    keys = [f"k{number:02}" for number in range(20)]
    with multiprocessing.get_context("spawn").Pool(2) as jobs:
        jobs.map(_tag, [(lake, key) for key in keys], chunksize=1)
    assert tags(lake) == [f"{key}=1" for key in keys]


def test_a_tag_that_comes_during_a_supersession_reaches_the_successor(proxy, tmp_path):
    for number in range(1000):
        proxy.follow(lambda request: None)
        rp.scan(write_run(tmp_path, 3)).write(lake := new_url())
        old, grown = rp.scan(lake), rp.scan(write_run(tmp_path, 5))
        old.captures.collect()
        left, lock = iter(range(number, -1000, -1)), threading.Lock()

        def supersede(request, left=left, lock=lock, grown=grown, lake=lake):
            """The whole supersession happens while one request of the tagging is held back."""
            with lock:
                is_due = next(left) == 0
            if is_due:
                with ThreadPoolExecutor(1) as other:
                    other.submit(grown.write, lake).result()

        proxy.follow(supersede)
        old.write(lake, tags={"late": 1})
        if next(left) >= 0:
            assert number > 5
            return
        assert (dispatch_counts(lake), tags(lake)) == ([5], ["late=1"])


def test_a_manifest_without_files_does_not_fail_the_others(tmp_path):
    for pid in (7, 8):
        rp.scan(write_run(tmp_path / f"run{pid}", pid - 4, pid=pid)).write(tmp_path / "lake")
    lost, _ = sorted((tmp_path / "lake/processes").iterdir())
    (lost / "data.parquet").unlink()
    with pytest.warns(rp.ProfilerWarning, match=lost.name):
        assert rp.scan(tmp_path / "lake").captures.collect().height == 1
