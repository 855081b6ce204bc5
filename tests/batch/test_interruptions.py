"""Whatever befalls a batch, one more gives the lake of a clean run."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import duckdb
import psutil
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.batch import executors
from rocprof_pipeline.store.folders import DiskFolder
from rocprof_pipeline.store.lake import Lake
from tests.needs import ROOT
from tests.store.lakes import contents, dispatch_counts, write_run

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

COMMITTED = """
WITH manifests AS (FROM read_json($manifests, columns = {capture_id: TEXT, supersedes: 'TEXT[]'}))
SELECT count(*) FROM read_parquet($dispatches) WHERE capture_id IN (
    SELECT capture_id FROM manifests EXCEPT SELECT unnest(supersedes) FROM manifests)
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    archive = tmp_path_factory.mktemp("archive")
    for run in range(1, 13):
        write_run(archive / f"run{run}", run)
    return archive


def batch_in_process(archive, lake):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executors, "Processes", ThreadPoolExecutor)
        return rp.batch(archive, lake, workers=1)


@pytest.fixture(scope="module")
def clean(archive, tmp_path_factory):
    lake = tmp_path_factory.mktemp("clean")
    batch_in_process(archive, lake)
    return contents(lake)


def started(archive, lake, *options):
    command = [sys.executable, "-m", "rocprof_pipeline", "batch", archive, "-o", lake, *options]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=ROOT, start_new_session=True, text=True, **pipes)


def wait_for(lake, files, count, running):
    while len(glob.glob(files, root_dir=lake)) < count:  # noqa: PTH207 (folders come and go)
        assert running(), "the batch ended too soon"
        time.sleep(0.002)


def test_a_kill_between_any_two_steps_of_a_supersession(tmp_path, lake, monkeypatch):
    """A copy of the lake before each step is what a kill at that moment would leave."""
    archive, states = tmp_path / "archive", []
    batch_in_process(write_run(archive, 3), lake)

    def copying(step):
        def copy_and_step(*arguments):
            states.append(shutil.copytree(lake, tmp_path / f"state{len(states)}"))
            return step(*arguments)

        return copy_and_step

    with monkeypatch.context() as patch:
        for step in ("place", "remove", "remove_files"):
            patch.setattr(DiskFolder, step, copying(getattr(DiskFolder, step)))
        batch_in_process(write_run(archive, 5), lake)
    seen = []
    for state in states:
        (count,) = dispatch_counts(state)
        files = {"manifests": f"{state}/_manifests/*.json", "dispatches": f"{state}/dispatches/*/*"}
        assert duckdb.execute(COMMITTED, files).fetchall() == [(count,)]
        seen.append(count)
        batch_in_process(archive, state)
        assert contents(state) == contents(lake)
    assert len(seen) > 30 and seen == sorted(seen) and set(seen) == {3, 5}


def test_a_batch_that_is_killed_again_and_again(archive, lake, clean):
    for files, count in (("_drafts/*/*/samples.*", 1), ("kernels/*/*", 3), ("_manifests/*", 6)):
        with started(archive, lake, "--workers", "1") as batch:
            wait_for(lake, files, count, lambda: batch.poll() is None)
            os.killpg(batch.pid, signal.SIGKILL)
        assert "damaged" not in rp.check(lake)["status"]
    batch_in_process(archive, lake)
    assert contents(lake) == clean


def test_ctrl_c_stops_a_batch_cleanly(archive, lake):
    with started(archive, lake, "--workers", "1") as batch:
        wait_for(lake, "_manifests/*", 1, lambda: batch.poll() is None)
        os.killpg(batch.pid, signal.SIGINT)
        assert "Traceback" not in batch.stderr.read()
    assert batch.returncode == 130 and "damaged" not in rp.check(lake)["status"]


def test_a_worker_that_dies_costs_only_its_capture(archive, lake, clean):
    others = set(psutil.Process().children())
    held = rp.scan(archive / "run12").captures.collect()["capture_id"].item()

    def waiting():
        for child in set(psutil.Process().children()) - others:
            with suppress(psutil.Error):
                if any(its.path.endswith(f"{held}.lock") for its in child.open_files()):
                    return child
        assert not batch.done(), "the batch ended too soon"

    # The largest run is converted first, and its worker waits for our turn to end.
    with ThreadPoolExecutor(1) as background, Lake(lake).drafts(held):
        batch = background.submit(rp.batch, archive, lake, workers=1)
        while not (worker := waiting()):
            time.sleep(0.01)
        worker.kill()
    failed = batch.result().filter(status="failed").select("source", "reason")
    assert failed.rows() == [(str(archive / "run12"), "its worker died: SIGKILL(-9)")]
    assert dispatch_counts(lake) == list(range(1, 12))
    batch_in_process(archive, lake)
    assert contents(lake) == clean


def test_two_batches_at_once(archive, lake, clean):
    batches = [started(archive, lake, "--workers", "1") for _ in range(2)]
    reports = [batch.communicate()[1] for batch in batches]
    assert [batch.returncode for batch in batches] == [0, 0], reports
    assert contents(lake) == clean


def test_dask_does_the_same_work(archive, lake, clean):
    from distributed import LocalCluster

    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **quiet) as cluster:
        results = rp.batch(archive, lake, scheduler=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks >= 12
        assert contents(lake) == clean
    assert set(results["status"]) == {"converted"}


def test_a_scheduler_that_does_not_answer_is_named(archive, lake, monkeypatch):
    monkeypatch.setattr(executors, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(rp.ProfilerError, match=f"No Dask scheduler answers at {address}"):
            rp.batch(archive, lake, scheduler=address)
