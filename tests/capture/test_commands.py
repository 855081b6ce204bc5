"""`record` and `doctor`, with the stand-in SDK."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from unittest import mock

import polars as pl
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.capture import driver
from tests.capture.standin.rocm import compile_c

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

FIVE_OF_L2 = "TCC_HIT,TCC_MISS,TCC_READ,TCC_WRITE,TCC_REQ"


def shell(text, *commands):
    return ["sh", "-c", text.format(*map(shlex.join, commands))]


def test_metrics_of_two_kinds_of_gpu_reach_the_lake(each_rocm, record, lake):
    command = each_rocm.command("launch 0", "launch 1", "say hello", "exit 5")
    code, output, errors = record(command, "--pmc", "L2CacheHit,SQ_WAVES")
    assert (code, output) == (5, "hello\n")
    assert f"is in {lake}" in errors
    metrics = rp.scan(lake).metrics("L2CacheHit", "SQ_WAVES").collect()
    assert metrics["L2CacheHit", "SQ_WAVES"].rows() == [(50.0, 512036.0), (50.0, 2050432.0)]
    assert not (lake / "_spools").exists()


@pytest.mark.parametrize("topology", [True, False])
def test_each_pass_is_a_run_with_all_its_children(rocm, record, lake, monkeypatch, topology):
    if not topology:
        monkeypatch.setenv("HSA_MODEL_TOPOLOGY", str(lake / "none"))
    command = shell("{}; {}", rocm.command("launch 0", "say ran"), rocm.command("launch 1 2"))
    assert record(command, "--pmc", FIVE_OF_L2)[:2] == (0, "ran\n" * 2)
    profile = rp.scan(lake)
    assert profile.captures.select("passes", "processes").collect().rows() == [(2, 4)]
    assert profile.metrics("TCC_HIT", "TCC_REQ").drop_nulls().collect().height == 2


@pytest.mark.parametrize(
    ("options", "last", "code"), [(["--rotate"], "sync", 0), ([], "exit 9", 9)]
)
def test_rotation_or_a_failure_makes_it_one_run(rocm, record, options, last, code):
    command = rocm.command("launch", "say ran", last)
    assert record(command, "--pmc", FIVE_OF_L2, *options)[:2] == (code, "ran\n")


@pytest.mark.parametrize(("goal", "uncounted"), [("roofline", 0), ("advice", 1)])
def test_a_goal_gets_the_passes_of_its_plan(copy_of, record, lake, goal, uncounted):
    rocm = copy_of("1.3.2")
    rocm.remove("config.yaml")  # The stand-in then knows the counters that capture gives it.
    plan = rp.catalog("mi210").plan(goal)
    code, output, _ = record(rocm.command("hip 1", "say ran"), "--pmc", goal, "--gpus", "0")
    assert (code, output) == (0, "ran\n" * (len(plan.passes) + uncounted))
    profile = rp.scan(lake)
    planned = {counter for config in plan.passes for counter in config.counters}
    assert set(profile.counters.collect()["counter"]) == planned
    assert profile.kernel_stats().collect()["calls"].to_list() == [1]
    assert profile.api_calls.collect().height == uncounted
    if uncounted:
        assert profile.dispatches.filter("timed").collect()["pass_id"].to_list() == [1]
    assert profile.metrics("flops").collect()["flops"].item() > 0


def test_a_request_file_with_filters_and_options_that_override_them(rocm, record, lake, tmp_path):
    request = tmp_path / "request.txt"
    request.write_text("pmc: SQ_WAVES\nkernel: gemm\ngpu: 0\n")
    command = rocm.command("launch 0 2", "launch 1 1", "launch 1 2 64 4", "hsa 1 2")
    options = ["-i", request, "--gpus", "1", "--dispatches", "1-3,5-", "--calls", "hsa"]
    assert record(command, *options)[0] == 0
    profile = rp.scan(lake)
    assert profile.metrics("SQ_WAVES").collect()["dispatch_id"].to_list() == [3, 5, 6]
    assert profile.api_calls.collect().height == 1


def test_a_child_that_outlives_the_command_is_waited_for(rocm, record, lake):
    late = rocm.command("say up", "sleep 300", "launch")
    assert record(shell("({} &) | head -n 1", late))[0] == 0
    assert rp.scan(lake).dispatches.collect().height == 1
    assert not rp.scan(lake).captures.collect()["partial"].item()


def test_a_signal_is_passed_on_and_what_was_delivered_is_kept(rocm, lake):
    steps = rocm.command("launch", "sync", "say ready", "sleep 60000")
    command = [sys.executable, "-m", "rocprof_pipeline", "record", "-o", lake, "--", *steps]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        recorder.send_signal(signal.SIGINT)
        assert "was killed" in recorder.communicate(timeout=120)[1]
    assert recorder.returncode == 128 + signal.SIGINT
    profile = rp.scan(lake)
    assert profile.dispatches.collect().height == 1
    assert profile.captures.collect()["partial"].item()


def test_a_run_can_be_queried_while_it_goes_on_and_outlives_its_recorder(rocm, cli, lake):
    earlier = rp.simulate(dispatches=5)
    earlier.write(lake)
    steps = rocm.command("launch 0 1 64 3", "sync", "say ready", "listen", "launch 1")
    options = ["record", "--pmc", "SQ_WAVES", "-o", lake, "--", *steps]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def captures():
        profile = rp.scan(lake)
        counted = profile.metrics("SQ_WAVES").drop_nulls("SQ_WAVES").group_by("capture_id").len()
        return sorted(
            counted.join(profile.captures, "capture_id").collect()["len", "partial"].rows()
        )

    with subprocess.Popen(
        [sys.executable, "-m", "rocprof_pipeline", *options], **pipes
    ) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        assert captures() == [(3, True), (5, False)]
        recorder.kill()
        recorder.communicate("\n", timeout=60)
    assert captures() == [(4, False), (5, False)]
    assert cli("convert", lake / "_spools", "-o", lake)[0] == 0
    assert captures() == [(4, False), (5, False)]
    shutil.rmtree(lake / "_spools")
    assert captures() == [(4, False), (5, False)]


def test_a_command_without_a_gpu_runtime(rocm, record, lake):
    code, _, errors = record(["true"], "--pmc", FIVE_OF_L2)
    assert code == 0
    assert "never started a GPU runtime" in errors
    assert "pass 2" not in errors
    assert not list(lake.iterdir())


def test_the_spools_stay_if_the_lake_cannot_be_written(rocm, record, lake):
    lake.mkdir()
    (lake / "_manifests").touch()
    code, _, errors = record(rocm.command("launch"))
    assert code == 1
    assert "Nothing is lost" in errors
    assert rp.scan(lake / "_spools").dispatches.collect().height == 1


def test_other_tools_stay_in_the_list_which_ends_with_a_colon(rocm, record, monkeypatch):
    monkeypatch.setenv("ROCP_TOOL_LIBRARIES", "libm.so.6")
    output = record(["printenv", "ROCP_TOOL_LIBRARIES", "ROCPROFILER_REGISTER_LIBRARY"])[1]
    assert output.split() == [f"libm.so.6:{rocm.tool}:", str(rocm.sdk)]


def test_a_wheels_own_sdk_is_left_to_its_runtime(rocm, record, tmp_path):
    bundle = shutil.copytree(rocm.sdk.parent, tmp_path / "lib/python3.12/site-packages/torch/lib")
    (bundle / "librocprofiler-register.so").touch()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "python").symlink_to(shutil.which("printenv"))
    command = [tmp_path / "bin" / "python", "ROCPROFILER_REGISTER_LIBRARY"]
    assert record(command)[1] == ""


def test_a_rocm_that_only_the_programs_own_search_path_leads_to(rocm, record, monkeypatch):
    monkeypatch.delenv("ROCM_PATH")
    assert record(rocm.command("launch", "say ran"), "--pmc", "SQ_WAVES")[:2] == (0, "ran\n")


@pytest.mark.parametrize(
    ("file", "variables"),
    [
        ("lib/librocprofiler-sdk.so.1", {"ROCM_PATH": "rocm"}),
        ("lib64/librocprofiler-sdk.so", {"ROCM_PATH": "rocm"}),
        ("build/librocprofiler-sdk.so", {"LD_LIBRARY_PATH": "rocm/build"}),
        ("lib/libsdk.so", {"ROCM_PATH": "rocm", "ROCPROFILER_REGISTER_LIBRARY": "libsdk.so"}),
        ("lib/libsdk.so", {"ROCPROFILER_REGISTER_LIBRARY": "rocm/lib/libsdk.so"}),
    ],
)
def test_an_sdk_in_an_unusual_place(own_rocm, record, monkeypatch, file, variables):
    sdk = own_rocm.root / file
    sdk.parent.mkdir(exist_ok=True)
    own_rocm.sdk.resolve().rename(sdk)
    own_rocm.sdk.unlink()
    monkeypatch.chdir(own_rocm.root.parent)
    monkeypatch.delenv("ROCM_PATH")
    for name, text in variables.items():
        monkeypatch.setenv(name, text)
    assert record(["printenv", "ROCPROFILER_REGISTER_LIBRARY"])[1] == f"{sdk}\n"


def test_an_sdk_may_lack_functions_that_it_never_calls(own_rocm, record):
    rebuild(own_rocm, "*a = 1; return *b ? not_built() : 0;")
    assert record(["echo", "ran"])[:2] == (0, "ran\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--pmc", "SQ_WAVEZ"], "SQ_WAVES"),
        (["--pmc", "SQ_WAVES", "--device-metrics", "GRBM_COUNT"], "not both"),
        (["--pc-sampling", "--pmc", "SQ_WAVES"], "can hang the GPU"),
        (["--pc-sampling", "--device-metrics", "GRBM_COUNT"], "can hang the GPU"),
        (["--pc-sampling", "--pc-interval", "0"], "PC interval must be"),
        (["--pmc", "SQ_WAVES", "--input", "x"], "either --pmc or --input"),
        (["--device-metrics", "GRBM_COUNT", "--interval", "0"], "interval must be"),
        (["--calls", "hsa_signal_crate"], "hsa_signal_create"),
        (["--kernels", "gemm("], "not a POSIX extended regular expression"),
        (["--kernels", "a\nfolder /"], "line break"),
        (["--dispatches", "9-3"], "selects no"),
        (["--dispatches", "many"], "not a number or a range"),
        (["--gpus", "2"], "There is no GPU 2"),
        (["--gpus", "all"], "not a list of GPUs"),
    ],
)
def test_bad_options_are_refused_before_the_command_runs(rocm, record, options, message):
    code, output, errors = record(["echo", "ran"], *options)
    assert (code, output) == (1, "")
    assert message in errors


def test_a_command_that_does_not_exist(rocm, record):
    assert "no-such-program: it cannot be run" in record(["no-such-program"])[2]


def rebuild(rocm, telling_its_version):
    source = rocm.root / "version.c"
    function = "int rocprofiler_get_version(int *a, int *b, int *c)"
    source.write_text(f"int not_built(void); {function} {{ {telling_its_version} }}")
    compile_c(rocm.sdk, "-shared", "-fPIC", "-Wl,-z,lazy", source)


def older_definitions(rocm):
    (rocm.root / "counter_defs.yaml").write_text("schema-version: 1\n")
    os.environ["ROCPROFILER_METRICS_PATH"] = str(rocm.root)


def older_sdk_without_definitions(rocm):
    rebuild(rocm, "*b = 6; return 0;")
    rocm.remove("counter_defs.yaml")


FAULTS = {
    "ROCm was not found: there is no librocprofiler-sdk.so": lambda r: r.remove("*sdk.so*"),
    "The SDK cannot be loaded": lambda rocm: rocm.sdk.write_text("not a library"),
    "rocprofiler-sdk 0.4.0 at": lambda rocm: rebuild(rocm, "*b = 4; return 0;"),
    "is of another release": older_definitions,
    "A tool in ROCP_TOOL_LIBRARIES": lambda r: os.environ.update(ROCP_TOOL_LIBRARIES="libno.so"),
    "libhsa-amd-aqlprofile64.so, which is missing": lambda rocm: rocm.remove("libhsa*"),
    "counter_defs.yaml, which is missing": older_sdk_without_definitions,
    "tool library cannot be loaded": lambda r: os.environ.update(ROCPROF_PIPELINE_TOOL="/no/tool"),
}


@pytest.mark.parametrize("message", FAULTS)
@mock.patch.dict(os.environ)
def test_what_would_abort_the_program_is_found_first(own_rocm, record, cli, lake, message):
    FAULTS[message](own_rocm)
    code, output, errors = record(["echo", "ran"], "--pmc", "SQ_WAVES")
    assert (code, output, lake.exists()) == (1, "", False)
    assert message in errors
    code, output, _ = cli("doctor")
    assert code == 1
    assert any(" failed " in line and message in line for line in output.splitlines())


@pytest.fixture
def doctor(cli, tmp_path, monkeypatch):
    """On a machine whose driver is in order."""
    monkeypatch.setattr(driver, "ROOT", tmp_path)
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev" / "kfd").touch()

    def run(*command):
        code, output, _ = cli("doctor", "--format", "json", "--", *command)
        checks = pl.DataFrame(json.loads(output))
        return code, dict(checks.filter(pl.col("result") != "ok")["check", "finding"].rows())

    return run


def test_doctor_needs_no_driver_for_a_software_device(rocm, cli, monkeypatch):
    monkeypatch.setenv("HSA_MODEL_LIB", "libmodel.so")
    code, output, _ = cli("doctor")
    assert code == 0
    assert "simulated" in output


def test_doctor_accepts_plausible_readings(rocm, doctor):
    assert doctor(*rocm.command("lifelike", "launch 0 1 1024", "launch 1", "sleep 5")) == (0, {})


@pytest.mark.parametrize(
    ("steps", "failed"),
    [
        (["launch", "sleep 5"], {"counters"}),
        (["lifelike", "launch 0 1 64 1 5"], {"times"}),
        (["exit 2"], {"program", "kernels"}),
    ],
)
def test_doctor_rejects_what_cannot_be_right(rocm, doctor, steps, failed):
    code, findings = doctor(*rocm.command(*steps))
    assert (code, set(findings)) == (1, failed)


def test_doctor_on_a_second_sdk_and_a_radeons_power_state(
    rocm, own_rocm, doctor, tmp_path, monkeypatch
):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(rocm.sdk.parent))
    radeon = "simd_count 128\ngfx_target_version 120001\ndrm_render_minor 130\n"
    (own_rocm.root / "topology/nodes/2/properties").write_text(radeon)
    code, findings = doctor()
    assert (code, set(findings)) == (0, {"second SDK", "power state"})
    assert "amd-smi set --gpu 1 --perf-level stable_std" in findings["power state"]
    device = tmp_path / "sys/class/drm/renderD130/device"
    device.mkdir(parents=True)
    (device / "power_dpm_force_performance_level").write_text("profile_standard\n")
    (tmp_path / "dev" / "kfd").unlink()
    assert set(doctor()[1]) == {"second SDK", "driver"}
