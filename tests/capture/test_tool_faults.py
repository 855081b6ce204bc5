"""What goes wrong around the tool library must not take the program down."""

import resource
import signal

import pytest

from rocprof_pipeline.capture import request as requesting
from rocprof_pipeline.capture.request import Request
from rocprof_pipeline.planning.requests import Job
from tests.capture.looking import WAVES, column, counters_by_dispatch, diagnostics, raw
from tests.capture.standin import generate

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")


@pytest.mark.parametrize(
    ("group", "refusal"),
    [
        (("SQ_WAVES", "NO_SUCH"), "NO_SUCH: ROCPROFILER_STATUS_ERROR_COUNTER_NOT_FOUND"),
        (("TCC_HIT", *generate.ALIKE["TCC_HIT"]), "TCC_REQ: ROCPROFILER_STATUS_ERROR_EXCEEDS_HW"),
    ],
)
def test_a_refused_counter_costs_only_itself(rocm, spooled, group, refusal):
    profile = spooled(rocm, ["launch"], request=raw(group))
    assert counters_by_dispatch(profile) == {1: sorted(group[:-1])}
    assert refusal in diagnostics(profile)["counters_refused"]


def test_a_gpu_without_the_counters_is_only_traced(rocm, spooled):
    request = Request(Job(()), {"gfx942": (("SQ_WAVES",),)})
    profile = spooled(rocm, ["launch 0", "launch 1"], request=request)
    assert column(profile.dispatches, "dispatch_id") == [1, 2]
    assert counters_by_dispatch(profile) == {2: WAVES}


def test_another_tool_that_counts_is_reported(rocm, spooled, monkeypatch):
    monkeypatch.setenv("STANDIN_ANOTHER_TOOL_COUNTS", "1")
    assert "CONTEXT_CONFLICT" in diagnostics(spooled(rocm, ["launch"], WAVES))["counters_refused"]


@pytest.mark.parametrize("name", ["counter_defs.yaml", "libhsa-amd-aqlprofile64.so"])
def test_the_tool_itself_keeps_from_what_would_abort(own_rocm, spooled, name):
    own_rocm.remove(f"{name}*")
    profile = spooled(own_rocm, ["launch"], request=raw(WAVES))
    assert f"{name} is missing" in diagnostics(profile)["counters_refused"]
    assert column(profile.dispatches, "dispatch_id") == [1]


def test_from_sdk_1_2_1_the_older_name_of_the_definitions_is_no_use(copy_of, spooled):
    rocm = copy_of("1.3.2")
    (file,) = rocm.root.rglob("config.yaml")
    file.rename(file.with_name("counter_defs.yaml"))
    profile = spooled(rocm, ["launch"], request=raw(WAVES))
    assert "config.yaml is missing" in diagnostics(profile)["counters_refused"]


@pytest.mark.parametrize("version", ["400", "20000"])
def test_an_unsupported_sdk_is_declined(rocm, start, spools, monkeypatch, version):
    monkeypatch.setenv("STANDIN_VERSION", version)
    with start(rocm, ["launch"]) as program:
        assert "is not supported" in program.communicate()[1]
    assert program.returncode == 0
    assert not list(spools.iterdir())


def test_a_dispatch_without_times_keeps_its_samples(each_rocm, spooled):
    profile = spooled(each_rocm, ["launch", "untimed 1", "launch"], WAVES)
    assert column(profile.dispatches, "duration_ns") == [100_000, None]
    assert column(profile.dispatches, "start_ns")[1] is None
    assert counters_by_dispatch(profile) == {1: WAVES, 2: WAVES}


def test_kernels_in_flight_at_exit_are_waited_for(each_rocm, spooled):
    profile = spooled(each_rocm, ["delay 10000", "launch 1 1 64 5"], WAVES)
    assert len(counters_by_dispatch(profile)) == 5


def test_a_kernel_that_never_ends_does_not_hold_up_the_exit(rocm, spooled, monkeypatch):
    monkeypatch.setattr(requesting, "PATIENCE_SECONDS", 0.05)
    profile = spooled(rocm, ["launch", "sync", "delay 50000000", "launch"], WAVES)
    assert column(profile.dispatches, "duration_ns") == [100_000, None]
    assert "unfinished_dispatch" in diagnostics(profile)


def test_a_killed_program_leaves_all_that_it_delivered(rocm, spooled):
    steps = ["copy 0 8", "sleep 500", "launch 1 1 64 30", "hsa 1 2", "sync", "kill"]
    profile = spooled(rocm, steps, WAVES, calls=["hsa"], exit_code=-signal.SIGKILL)
    assert len(counters_by_dispatch(profile)) == 30
    assert column(profile.api_calls, "function") == ["hsa_system_get_info"]
    assert column(profile.memory_copies, "bytes") == [8]
    assert column(profile.captures, "partial") == [True]
    assert "killed" in diagnostics(profile)["cut_file"]


def test_with_no_room_the_program_runs_on_and_the_loss_is_reported(rocm, spooled):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    steps = ["launch 1 1 64 100", "sync", "exit 3"]
    expected = {"exit_code": 3, "complaint": "records are being lost"}
    profile = spooled(rocm, steps, WAVES, popen={"preexec_fn": limit}, **expected)
    assert 0 < len(counters_by_dispatch(profile)) < 100
    assert "full disk" in diagnostics(profile)["records_lost"]
    assert "damaged_record" not in diagnostics(profile)


def test_without_a_folder_the_program_runs_on(rocm, start, spools):
    spools.rmdir()
    with start(rocm, ["launch", "say done"], WAVES) as program:
        output, errors = program.communicate()
    assert (program.returncode, output) == (0, "done\n")
    assert "nothing is captured: cannot write" in errors


@pytest.mark.parametrize("fork", ["fork", "fork 1"], ids=["by-libc", "without-fork-handlers"])
def test_a_forked_child_neither_hangs_nor_writes(each_rocm, spooled, spools, fork):
    profile = spooled(each_rocm, ["launch", fork, "launch"], WAVES, calls=["hsa"])
    assert len(counters_by_dispatch(profile)) == 2
    assert profile.ranges.collect().is_empty()
    assert profile.api_calls.collect().is_empty()
    assert len(list(spools.iterdir())) == 1


def test_a_child_forked_between_the_first_queue_and_the_first_code_object(each_rocm, spooled):
    profile = spooled(each_rocm, ["init", "queue", "fork", "load", "launch"], WAVES, load=False)
    assert counters_by_dispatch(profile) == {1: WAVES}


@pytest.mark.parametrize("steps", [["configure", "fork", "split", "init"], ["init", "split"]])
def test_a_child_forked_before_the_gpu_was_used_has_its_own_spool(rocm, spooled, steps):
    profile = spooled(rocm, [*steps, "load", "launch"], WAVES, load=False)
    assert len(set(column(profile.dispatches, "pid"))) == 2
    assert column(profile.metrics("SQ_WAVES"), "SQ_WAVES") == [512036.0] * 2
    assert not diagnostics(profile)


def test_capture_goes_on_when_a_full_disk_has_room_again(rocm, spooled):
    steps = ["launch 0", "sync", "room 5100", "launch 1 2 64 3", "sync", "room 99999", "launch 1 2"]
    profile = spooled(rocm, steps, WAVES, complaint="records are being lost")
    metrics = profile.metrics("SQ_WAVES").drop_nulls("SQ_WAVES").collect()
    assert metrics["dispatch_id"].to_list() == [1, 5]
    assert "gemm" in metrics["kernel_name"][1]
    assert set(diagnostics(profile)) == {"records_lost"}
