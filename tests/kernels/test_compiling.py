"""Kernels work wherever their cache can or cannot be kept, and small jobs do without them."""

import os
import subprocess
import sys

import numpy as np
import pytest

from rocprof_pipeline.kernels.bit_fields import pack, unpack
from rocprof_pipeline.kernels.compiling import kernel
from rocprof_pipeline.kernels.lanes import lanes
from rocprof_pipeline.kernels.spool_frames import split_frames
from rocprof_pipeline.kernels.timestamps import fit_intervals
from rocprof_pipeline.readers.formats.spool.frames import HEADER
from tests.needs import ROOT

DECODE = """
from rocprof_pipeline.kernels.bit_fields import unpack
from rocprof_pipeline.kernels.compiling import kernel
import numpy as np
unpack, fields = kernel(unpack.__wrapped__), np.zeros((1, 1), np.int64)
unpack(*(np.array([number], np.uint64) for number in (7 << 48, 48, 255)), fields)
print(fields.item(), sum(unpack.stats.cache_hits.values()))
"""

# Root may write anywhere, so the refusal of a read-only disk is made where numba probes for it.
READ_ONLY = """
import tempfile
def refuse(*arguments, **options):
    raise PermissionError("read-only file system")
tempfile.TemporaryFile = refuse
"""


def started(program, cache):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-c", program]
    return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)


def test_workers_that_start_at_once_share_one_cache(tmp_path):
    workers = [started(DECODE, tmp_path) for _ in range(3)]
    assert [worker.communicate()[0].split()[0] for worker in workers] == ["7"] * 3
    assert started(DECODE, tmp_path).communicate()[0].split() == ["7", "1"]


def test_with_nowhere_to_write_a_kernel_still_runs(tmp_path):
    assert started(READ_ONLY + DECODE, tmp_path).communicate()[0].split() == ["7", "0"]
    assert not list(tmp_path.rglob("*.nbi"))


def _arguments(name):
    random = np.random.default_rng(0)
    words = random.integers(0, 1 << 64, 300, np.uint64)
    shifts, fields = np.array([0, 12, 48], np.uint64), random.integers(0, 64, (3, 300))
    starts = np.sort(random.integers(0, 500, 300))
    spool = np.fromfile(
        ROOT / "tests/readers/simulated_version_1.spool", np.int64, offset=HEADER.size
    )
    return {
        "pack": (np.zeros(300, np.uint64), shifts, fields),
        "unpack": (words, shifts, np.full(3, 63, np.uint64), fields),
        "fit_intervals": (*words.reshape(4, -1) >> 20, np.uint64(10**8)),
        "lanes": (starts // 250, starts, starts + fields[0], True),
        "split_frames": (spool, 1 << 20, np.zeros((len(spool), 3), np.int64)),
    }[name]


@pytest.mark.parametrize("function", [pack, unpack, fit_intervals, lanes, split_frames])
def test_python_and_numba_agree(function):
    plain, compiled = _arguments(function.__name__), _arguments(function.__name__)
    np.testing.assert_equal(
        (function(*plain), plain), (kernel(function.__wrapped__)(*compiled), compiled)
    )


SMALL_JOBS = """
import sys, warnings, rocprof_pipeline as rp
from tests.samples import profile_of, readings, table_of
warnings.simplefilter("ignore")
for profile in (*map(rp.scan, sys.argv[2:]), rp.simulate()):
    profile.metrics("VALUBusy", x="reduce(GRBM_COUNT*GRBM_COUNT,max)").collect()
    profile.bottlenecks().collect()
    profile.write(sys.argv[1])
    profile.write_trace(sys.argv[1] + ".json")
profile_of(table_of(readings(40))).metrics("SQ_WAVES_max").collect()
sys.exit("numba" in sys.modules)
"""


def test_small_jobs_never_load_numba(shared, tmp_path):
    sources = [shared / "assembled/mi300x-ten-metrics" / form for form in ("rocpd", "json", "csv")]
    subprocess.run(
        [sys.executable, "-c", SMALL_JOBS, tmp_path / "lake", *sources], cwd=ROOT, check=True
    )
