"""A job that stalls while a capture is removed and stored again does not harm the new one."""

import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.store import folders
from rocprof_pipeline.store.folders import DiskFolder
from tests.store.lakes import day, dispatch_counts, write_run
from tests.store.proxy import at_each_request

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

# The requests that commit or delete.
DECISIVE = r"POST|DELETE|PUT .*/_(manifests|retired)/"


@pytest.fixture(scope="module")
def source():
    return rp.simulate(dispatches=3, counters=["GRBM_COUNT"])


@pytest.fixture(scope="module")
def template(source, tmp_path_factory):
    source.write(lake := tmp_path_factory.mktemp("template"), time=day(1))
    return lake


@pytest.fixture
def new_lake(s3, template, tmp_path):
    def upload(files="none", harm=None):
        name = uuid.uuid4().hex
        for path in shutil.copytree(template, tmp_path / name).glob(files):
            harm(path)
        s3.upload(tmp_path / name, f"bucket/{name}")
        return f"s3://bucket/{name}"

    return upload


def stalled(proxy, direct, prepare, act, meanwhile):
    """Gives a lake for each request of `act`, which was held back for `meanwhile`."""

    def befall(url, is_later):
        if not is_later:
            with ThreadPoolExecutor(1) as other:
                other.submit(meanwhile, direct(url)).result()

    return (direct(url) for url, _ in at_each_request(proxy, prepare, act, befall, DECISIVE, 0))


def id_of(profile):
    return profile.captures.collect()["capture_id"].item()


def store_anew(source, lake):
    rp.remove(lake, id_of(source))
    assert source.write(lake, time=day(1))["status"].item() == "converted"


def assert_whole(lake):
    assert "damaged" not in rp.check(lake)["status"]
    assert dispatch_counts(lake) == [3]


def test_compacting(proxy, direct, new_lake, source):
    for lake in stalled(proxy, direct, new_lake, rp.compact, partial(store_anew, source)):
        assert_whole(lake)


def test_dropping_samples(proxy, direct, new_lake, source):
    drop = partial(rp.remove, capture_ids=id_of(source), samples_only=True)
    for lake in stalled(proxy, direct, new_lake, drop, partial(store_anew, source)):
        assert_whole(lake)


@pytest.mark.parametrize("files", ["none", "_manifests/*"], ids=["sound", "damaged"])
def test_removing(proxy, direct, new_lake, source, files):
    prepare = partial(new_lake, files, lambda path: path.write_text("{"))
    remove, kept = partial(rp.remove, capture_ids=id_of(source)), 0
    for lake in stalled(proxy, direct, prepare, remove, partial(store_anew, source)):
        if rp.remove(lake, id_of(source), dry_run=True)["status"].item() != "failed":
            assert_whole(lake)
            kept += 1
    assert kept >= 2


def test_clearing_what_a_dead_writer_left(proxy, direct, s3, new_lake, source, monkeypatch):
    def prepare():
        url = new_lake("[!d]*/*/*", Path.unlink)
        (manifest,) = s3.objects(folder := f"{url[5:]}/_manifests")
        s3.client.move(f"{folder}/{manifest}", f"{folder}/README")
        return url

    monkeypatch.setattr(folders.ObjectFolder, "grace_s", -600)
    for lake in stalled(proxy, direct, prepare, partial(rp.check, clean=True), source.write):
        assert_whole(lake)


def test_clearing_a_metric_that_is_then_stored(proxy, direct, s3, source, tmp_path, monkeypatch):
    source.write(tmp_path)
    (manifest,) = tmp_path.glob("_manifests/*")
    without = manifest.read_bytes()
    source.write(tmp_path, metrics="GRBM_COUNT")
    manifest.write_bytes(without)
    s3.upload(tmp_path, prefix := f"bucket/{uuid.uuid4().hex}")
    lake = direct(f"s3://{prefix}")

    def store(request):
        if request.startswith("POST"):
            source.write(lake, metrics="GRBM_COUNT")

    monkeypatch.setattr(folders.ObjectFolder, "grace_s", -600)
    proxy.follow(store)
    rp.check(f"s3://{prefix}", clean=True)
    assert_whole(lake)


def test_a_write_whose_files_another_has_stored_and_removed(proxy, direct, tmp_path):
    source = rp.scan(write_run(tmp_path))

    def meanwhile(lake):
        rp.remove(lake, source.write(lake)["capture_id"])

    def new_url():
        return f"s3://bucket/{uuid.uuid4().hex}"

    for lake in stalled(proxy, direct, new_url, source.write, meanwhile):
        assert_whole(lake)
        assert rp.scan(lake).history().collect()["calls"].to_list() == [3]


def test_mending_what_another_has_mended_and_packed(proxy, direct, new_lake, source):
    def meanwhile(lake):
        source.write(lake)
        rp.compact(lake)

    prepare = partial(new_lake, "dispatches/*/*", Path.unlink)
    for lake in stalled(proxy, direct, prepare, source.write, meanwhile):
        assert_whole(lake)


@pytest.mark.parametrize("step", ["publish", "remove_files"])
def test_compacting_on_a_disk(template, source, tmp_path, monkeypatch, step):
    """Before the pack has its place, and before the capture's own files are deleted."""
    lake, original = shutil.copytree(template, tmp_path / "lake"), getattr(DiskFolder, step)

    def late(*arguments):
        monkeypatch.undo()
        store_anew(source, lake)
        original(*arguments)

    monkeypatch.setattr(DiskFolder, step, late)
    rp.compact(lake)
    assert_whole(lake)
