import os
import subprocess
import sys
from functools import partial

import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.kernels import threads


def test_the_cpu_mask_is_respected():
    program = "from rocprof_pipeline.kernels.threads import thread_count; print(thread_count())"
    pin = partial(os.sched_setaffinity, 0, {min(os.sched_getaffinity(0))})
    assert subprocess.check_output([sys.executable, "-c", program], preexec_fn=pin) == b"1\n"


def test_the_user_overrules_slurm(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert threads.thread_count() == 1
    monkeypatch.setenv("ROCPROF_PIPELINE_THREADS", "5")
    assert threads.over_rows(lambda *share: share, 10, 1 << 20) == [
        (i, i + 2) for i in range(0, 10, 2)
    ]
    monkeypatch.setenv("ROCPROF_PIPELINE_THREADS", "none")
    with pytest.raises(rp.ProfilerError, match="must be 1 or more"):
        threads.thread_count()
