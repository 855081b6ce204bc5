"""Kernels that allocate nothing are kept as machine code, which runs without numba."""

import os
import subprocess
import sys

import numpy as np
import pytest

from rocprof_pipeline.kernels.compiling import scanning_kernel
from tests.needs import ROOT

MODULE = """
from rocprof_pipeline.kernels.compiling import scanning_kernel

@scanning_kernel
def first(values):
    return values[0] + 1
"""
PROGRAM = """
import sys, numpy as np
from own import first
print(first(np.array([6])), "numba" in sys.modules)
"""
UPGRADE = """
import own, pathlib
path = pathlib.Path(own.__file__)
path.write_text(path.read_text().replace("+ 1", "+ 2"))
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "own.py").write_text(MODULE)

    def run(cache=tmp_path / "cache", program=PROGRAM):
        settings = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(tmp_path)}
        command = [sys.executable, "-B", "-c", program]
        return subprocess.check_output(command, cwd=ROOT, env=settings, text=True).split()

    return run


def test_numba_is_needed_only_while_there_is_no_sound_code_for_the_source(run, tmp_path):
    assert run() == ["7", "True"]
    assert run() == ["7", "False"]
    [kept] = (tmp_path / "cache").iterdir()
    kept.write_bytes(kept.read_bytes()[:-40] + bytes(40))
    assert run() == ["7", "True"]
    (tmp_path / "own.py").write_text(MODULE.replace("+ 1", "+ 2"))
    assert run() == ["8", "True"]


def test_a_process_that_outlives_an_upgrade_leaves_no_old_code_for_the_new_source(run):
    assert run(program=UPGRADE + PROGRAM) == ["7", "True"]
    assert run() == ["8", "True"]


def test_with_nowhere_to_write_it_still_runs(run, tmp_path):
    assert run(tmp_path / "own.py" / "cache") == ["7", "True"]


@scanning_kernel
def described(matrix, row, factor, negate):
    total = matrix[row, 0] * factor + matrix[row, 1]
    return negate, len(matrix), -total if negate else total


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::-2, 1::2]])
def test_arguments_and_results_pass_as_in_python(dtype, view):
    matrix = np.arange(20, dtype=dtype).reshape(4, 5)[view]
    for arguments in ((matrix, 1, 0.5, True), (matrix.T, np.uint64(1), 1.5, False)):
        assert described(*arguments) == described.__wrapped__(*arguments)


def test_an_exception_in_a_kernel_is_not_lost():
    with pytest.raises(RuntimeError, match=r"described.* raised an exception"):
        described(np.zeros((4, 5)), 4, 0.5, True)  # The tests check bounds.
