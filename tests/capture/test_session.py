import os
import subprocess
import sys

import pytest

import rocprof_pipeline as rp
from tests.capture.standin.rocm import compile_c


def passes(name, folder):
    command = [sys.executable, "-m", "tests.capture.blocks", name, folder]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout == "passed\n"


@pytest.mark.parametrize(
    "name", ["block_after_block", "tracing_leaves_the_gpu_as_it_was", "counters_of_ones_own"]
)
def test_blocks(installation, use, tmp_path, name):
    use(installation("1.3.2"))
    assert passes(name, tmp_path)


def test_a_process_that_its_environment_armed(installation, use, tmp_path, monkeypatch):
    monkeypatch.setenv("ROCP_TOOL_LIBRARIES", f"{use(installation('0.5.0')).tool}:")
    assert passes("runtime_starts_within_the_block", tmp_path)


@pytest.mark.parametrize(
    "name", ["runtime_is_loaded_before_it_starts", "runtime_cannot_find_aqlprofile"]
)
def test_an_hsa_runtime_apart_from_the_sdk(own_rocm, tmp_path, name):
    runtime, source = tmp_path / "libhsa-runtime64.so.1", tmp_path / "hsa.c"
    source.write_text(
        "static int status = 0x100B; int hsa_init(void) { return status = 0; }"
        "int hsa_system_get_info(int attribute, void *value) { return status; }"
    )
    compile_c(runtime, "-shared", "-fPIC", f"-Wl,-soname,{runtime.name}", source)
    assert passes(name, tmp_path)


def test_arming_too_late_is_an_error(rocm, tmp_path):
    assert passes("too_late", tmp_path)


@pytest.mark.parametrize("call", [rp.arm, rp.capture])
def test_without_rocm_nothing_is_set(own_rocm, call):
    own_rocm.remove("librocprofiler-sdk*")
    before = dict(os.environ)
    with pytest.raises(
        rp.ProfilerError, match=r"ROCm was not found: there is no librocprofiler-sdk\.so"
    ):
        call()
    assert os.environ == before
    assert rp.sdk_version() is None


def test_the_sdks_version_is_known_before_it_starts(each_rocm, request):
    assert rp.sdk_version() == request.node.callspec.params["each_rocm"]
