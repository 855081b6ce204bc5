"""Sources that change, outputs that fail, and processes that fork, end or are ended."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time

import polars as pl
import pytest

import rocprof_pipeline as rp
from tests.samples import profile_of, readings, table_of
from tests.store.lakes import dispatch_counts, write_run

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")


def python(program, *arguments, **options):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_a_run_that_was_profiled_again_is_not_stored_under_the_old_records(tmp_path):
    first = rp.scan(write_run(tmp_path / "run", 3))
    first.kernel_stats().collect()
    write_run(tmp_path / "run", 5, start=9000)
    with pytest.raises(rp.ProfilerError, match=r"kernel_trace\.csv: it has changed"):
        first.write(tmp_path / "lake")
    assert rp.scan(tmp_path / "run").write(tmp_path / "lake")["status"].item() == "converted"
    assert dispatch_counts(tmp_path / "lake") == [5]


@pytest.mark.parametrize("was_read", [False, True])
def test_a_file_that_was_replaced_is_refused_even_with_its_size_and_time(tmp_path, was_read):
    (file,) = write_run(tmp_path, 3).iterdir()
    stats, status = rp.scan(tmp_path).kernel_stats(), file.stat()
    if was_read:
        stats.collect()
    write_run(tmp_path, 3, start=2000)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(rp.ProfilerError, match="it has changed since it was scanned"):
        stats.collect()


# The first write fills the caches of Python and numba, which the limit would cut short.
_WITHOUT_ROOM = """
import os, resource, sys, rocprof_pipeline as rp
write = getattr(rp.simulate(counters=[]), sys.argv[1])
write(os.devnull)
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
write(sys.argv[2])
"""


@pytest.mark.parametrize("method", ["write_report", "write_trace"])
def test_an_output_that_fails_leaves_the_earlier_file(tmp_path, method):
    (path := tmp_path / "out").write_text("earlier")
    done = python(_WITHOUT_ROOM, method, path)
    assert f"{path}: it cannot be written" in done.stderr
    assert [(its.name, its.read_text()) for its in tmp_path.iterdir()] == [("out", "earlier")]


_FORKING = """
import multiprocessing, sys, rocprof_pipeline as rp
profile = rp.scan(sys.argv[1])
def inherited(_): return profile.kernel_stats().collect().height
def its_own(_): return rp.scan(sys.argv[1]).kernel_stats().collect().height
for work in (inherited, its_own):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            pool.apply(work, [profile])
        except rp.ProfilerError as error:
            print(error)
"""


def test_a_forked_worker_is_told_to_use_spawn(tmp_path):
    assert python(_FORKING, write_run(tmp_path)).stdout.count('get_context("spawn")') == 2


_AT_EXIT = """
import atexit, sys, rocprof_pipeline as rp
profile = rp.scan(sys.argv[1])
atexit.register(profile.write, sys.argv[2])
atexit.register(lambda: print(profile.bottlenecks().collect().height))
"""


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_a_profile_can_be_judged_and_stored_as_python_exits(
    request, shared, tmp_path, monkeypatch, store
):
    monkeypatch.setenv("ROCPROF_PIPELINE_THREADS", "2")
    lake = tmp_path if store == "disk" else request.getfixturevalue("s3") and "s3://bucket/at-exit"
    done = python(_AT_EXIT, shared / "assembled/mi300x-ten-metrics/json", lake)
    assert "RuntimeError" not in done.stderr
    assert int(done.stdout) == rp.scan(lake).bottlenecks().collect().height > 0


def test_a_file_is_not_called_damaged_for_want_of_the_compiler(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    program = "from rocprof_pipeline.cli.app import start; start()"
    done = python(program, "operators", shared / "frameworks/kineto/mi300x-hip6.4-owlv2.json.gz")
    assert done.returncode == 1
    assert "Unset NUMBA_DISABLE_JIT" in done.stderr and "damaged" not in done.stderr


def test_a_query_that_fails_beside_others_ends_with_its_message(shared):
    builds = shared / "recent/captures/mi300x-gemm-builds"
    program = "from rocprof_pipeline.cli.app import start; start()"
    for _ in range(4):
        done = python(program, "diff", builds / "bmm1", builds / "bmm2", "-m", "NO_SUCH")
        assert (done.returncode, "NO_SUCH" in done.stderr) == (1, True)


_SPILLING = """
import time
from rocprof_pipeline.cli import app
from rocprof_pipeline.readers.scratch import scratch_folder
app.main = lambda: (print(scratch_folder(), flush=True), time.sleep(60))
app.start()
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_an_ended_process_leaves_no_spill_folder_for_good(tmp_path, ending):
    (scratch := tmp_path / "tmp").mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch)}
    command = [sys.executable, "-c", _SPILLING]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline().startswith(str(scratch))
        time.sleep(0.1)
        child.send_signal(ending)
    if ending == signal.SIGKILL:
        assert list(scratch.iterdir())
        program = "import sys, rocprof_pipeline as rp; rp.scan(sys.argv[1])"
        python(program, write_run(tmp_path / "run"), env=environment)
    assert not list(scratch.iterdir())


def _answers(profile):
    metrics = profile.metrics(
        x="2*duration_ns" if profile.samples.collect().is_empty() else "twice"
    )
    frames = profile.captures, profile.dispatches, metrics, profile.diagnostics
    return [frame.collect().rows() for frame in frames]


def test_a_profile_can_be_sent_to_a_spawned_worker(shared, tmp_path):
    options = {"definitions": {"twice": "2*GRBM_GUI_ACTIVE"}}
    rp.simulate().write(tmp_path)
    sources = "cases/summed-grbm/rocpd", "cases/summed-grbm/csv", "compute/workloads/mi200_vcopy"
    profiles = [
        *(rp.scan(shared / source, **options) for source in sources),
        rp.scan(tmp_path, **options).filter(pl.col("dispatch_id") > 90),
        rp.scan(shared / "assembled/two-hosts-four-ranks/rocpd", group=lambda _: 1, **options),
        rp.simulate(dispatches=5, **options),
        profile_of(iter(table_of(readings(3)).to_batches()), definitions={"twice": "2*TCC_HIT"}),
    ]
    for profile in profiles:
        sent = pickle.loads(pickle.dumps(profile))
        assert _answers(sent) == _answers(profile)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.map(repr, profiles) == list(map(repr, profiles))


def test_a_pickled_profile_refuses_a_source_that_has_changed(tmp_path):
    pickled = pickle.dumps(rp.scan(write_run(tmp_path, 3)))
    write_run(tmp_path, 5)
    with pytest.raises(rp.ProfilerError, match="it has changed"):
        pickle.loads(pickled).dispatches.collect()
