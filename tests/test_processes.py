"""Sources that change, outputs that fail, and processes that fork, end or are ended."""

import os
import resource
import signal
import subprocess
import sys
import time

import pytest

import rocprof_pipeline as rp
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


@pytest.mark.parametrize("method", ["write_report", "write_trace"])
def test_an_output_that_fails_leaves_the_earlier_file(tmp_path, method):
    (path := tmp_path / "out").write_text("earlier")

    def with_little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    program = f"import sys, rocprof_pipeline as rp; rp.simulate(counters=[]).{method}(sys.argv[1])"
    done = python(program, path, preexec_fn=with_little_room)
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
