"""The tool library, loaded by the stand-in SDK. All readings are simulated."""

import os
import subprocess
from dataclasses import replace

import polars as pl
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.capture.request import Extras, Request
from rocprof_pipeline.planning.requests import Job
from rocprof_pipeline.readers.formats.spool.frames import Cursor, Kind
from tests.capture.looking import WAVES, column, counters_by_dispatch, diagnostics, raw
from tests.capture.standin import generate

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

GEMM = "void gemm<float>(float*, int)"


@pytest.mark.parametrize("opaque", [[], ["opaque"]], ids=["amds-ids", "other-bit-fields"])
@pytest.mark.parametrize(("gpu", "architecture"), list(enumerate(generate.GPUS)))
def test_the_recorded_capture_comes_back_sample_for_sample(
    each_rocm, spooled, gpu, architecture, opaque
):
    run = generate.live("simulated_capture")["runs"][architecture]
    steps = [f"launch {gpu} {row[1]} {row[8]} 1 {row[6]}" for row in run["dispatches"]]
    labels = [label.split() for _, label in run["instances"]]
    names = tuple(dict.fromkeys(label[0] for label in labels))
    profile = spooled(each_rocm, [*opaque, *steps], request=raw(names))

    def place(label):
        stated = dict(part.split("=") for part in label[1:])
        axes = ("XCC", "SHADER_ENGINE", "INSTANCE")
        return label[0], *(int(stated.get(f"DIMENSION_{axis}", 0)) for axis in axes)

    expected = [
        (int(dispatch), *place(label), value)
        for dispatch, values in run["values_by_dispatch"].items()
        for label, value in zip(labels, values, strict=True)
    ]
    columns = ("dispatch_id", "counter", "xcc", "shader_engine", "instance", "value")
    assert sorted(profile.samples.select(columns).fill_null(0).collect().rows()) == sorted(expected)
    dispatches = profile.dispatches.select("dispatch_id", "start_ns", "end_ns", "grid_x").collect()
    assert dispatches.rows() == [(row[0], *row[6:9]) for row in run["dispatches"]]
    assert set(column(profile.dispatches, "architecture")) == {architecture}


@pytest.mark.parametrize(("gpu", "counter"), [(0, "GRBM_COUNT"), (1, "SQ_WAVES")])
def test_values_that_32_bits_cannot_hold_come_back_to_the_bit(rocm, spooled, gpu, counter):
    edges = [0.0, -0.0, 2.0**31, 2.0**32 - 1, 2.0**32, 7.0, 2.0**53 + 2, 0.5, -3.0, 5e-324, 1e999]
    steps = [step for value in edges for step in (f"reading {value}", f"launch {gpu}")]
    profile = spooled(rocm, [f"launch {gpu}", *steps], [counter])
    read = profile.samples.collect().group_by("dispatch_id").agg("value").sort("dispatch_id")
    plain, *others = read["value"].to_list()
    assert repr(others) == repr([[*plain[:-1], value] for value in edges])


def test_agents_kernels_and_dispatches_are_as_the_sdk_stated(each_rocm, spooled, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "3")
    profile = spooled(each_rocm, ["launch 1 2 128"])
    _, *gpus = profile.agents.collect().rows(named=True)
    for index, (agent, name) in enumerate(zip(gpus, generate.GPUS, strict=True)):
        stated = {"architecture": name, "gpu_index": index, "node_id": index + 1}
        stated |= {"hive_id": str(2**63 + index), "device_id": 29000 + index}
        assert agent.items() >= (generate.properties(name) | stated).items()
    (kernel,) = profile.kernels.collect().rows(named=True)
    registers = {"vgpr_count": 24, "accum_vgpr_count": 4, "sgpr_count": 16, "lds_bytes": 512}
    assert kernel.items() >= {"kernel_name": GEMM, "scratch_bytes": 8, **registers}.items()
    (dispatch,) = profile.dispatches.collect().rows(named=True)
    sizes = {"grid_size": 768, "grid_z": 3, "workgroup_size": 64, "lds_bytes": 1024, "queue_id": 2}
    assert dispatch.items() >= {"duration_ns": 100_000, "rank": 3, **sizes}.items()
    assert dispatch["thread_id"] == dispatch["pid"]
    assert not diagnostics(profile)
    assert "serialized_kernels" not in column(profile.diagnostics, "code")


def test_calls_of_every_table_with_arguments_and_return_values(each_rocm, spooled):
    stale = 0xDEAD << 32
    steps = [f"hsa 1 2 {stale + 4097}", f"hsa 1 38 {2**64 - 1}", "hsa 2 0", "hsa 3 5", "hsa 4 1"]
    before, _ = rp.stamp()
    profile = spooled(each_rocm, [*steps, "hsa 1 37", f"hip 1 {stale + 98}"], calls=["hsa", "hip"])
    calls = profile.api_calls.with_columns(rp.call_text()).sort("start_ns").collect()
    assert calls["call"].to_list() == [
        "hsa_system_get_info(attribute=10, value=11) = 4097",
        "hsa_signal_destroy(signal=10) = 4294967295",
        "hsa_amd_coherency_get_type(agent=10, type=11) = 0",
        "hsa_ext_image_copy(agent=10, src_image=11, src_offset=12, dst_image=13, "
        "dst_offset=14, range=15) = 0",
        "hsa_ext_program_destroy(program=10) = 0",
        "hsa_signal_create(initial_value=10, num_consumers=11, consumers=12, signal=13) = 0",
        "hipLaunchKernel(function_address=10, numBlocks=11) = 98",
    ]
    assert calls["domain"].n_unique() == 5
    assert (calls["thread_id"] == calls["pid"]).all()
    assert before < calls["start_ns"].min() < calls["end_ns"].max() < rp.stamp()[0]
    assert calls["duration_ns"].min() >= 0
    assert column(profile.dispatches, "correlation_id") == [calls["correlation_id"][-1]]


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        (["HSA_AMD_EXT_API"], ["hsa_amd_coherency_get_type"]),
        (["hsa_signal_create", "hipLaunch*"], ["hsa_signal_create", "hipLaunchKernel"]),
        (["hsa", "!hsa_signal_*"], ["hsa_system_get_info", "hsa_amd_coherency_get_type"]),
        ([], []),
    ],
)
def test_calls_are_filtered_by_domain_or_function(rocm, spooled, calls, expected):
    profile = spooled(rocm, ["hsa 1 2", "hsa 1 37", "hsa 2 0", "hip 1", "hip 0"], calls=calls)
    assert column(profile.api_calls.sort("start_ns"), "function") == expected


@pytest.mark.parametrize(
    ("calls", "launcher"),
    [
        (["hip", "hsa"], "hipLaunchKernel"),
        (["hsa"], "hsa_signal_store_screlease"),
        (["hipFree", "hsa", "!hsa_signal_*"], None),
    ],
)
def test_a_kernel_has_its_range_whichever_calls_are_left_out(rocm, spooled, calls, launcher):
    profile = spooled(rocm, ["push step", "ring", "pop"], calls=calls)
    launched = profile.dispatches.join(profile.api_calls, on="correlation_id", how="left")
    assert column(launched, "function") == [launcher]
    assert profile.range_stats().select("path", "kernels").collect().rows() == [("step", 1)]


@pytest.mark.parametrize("calls", [[], ["hip"]])
def test_ranges_copies_and_the_range_of_each_kernel(each_rocm, spooled, calls):
    steps = ["pop", "push step", "hip 1", 'push it\'s "in"', "hip 1", "mark né", "pop", "pop"]
    steps += ["start span", "copy 1 4096", "stop", "push unclosed"]
    profile = spooled(each_rocm, steps, calls=calls)
    assert profile.ranges.select("path", "kind").collect().rows() == [
        ("step", "range"),
        ('step/it\'s "in"', "range"),
        ('step/it\'s "in"/né', "mark"),
        ("span", "range"),
        ("unclosed", "range"),
    ]
    kernels = dict(profile.range_stats().select("path", "kernels").collect().rows())
    assert (kernels["step"], kernels['step/it\'s "in"']) == (2, 1)
    copies = profile.memory_copies.select(
        "direction", "bytes", "source_agent_id", "destination_agent_id", "duration_ns"
    )
    assert copies.collect().rows() == [("HOST_TO_DEVICE", 4096, 0, 2, 100_000)]


def test_what_a_hip_function_returns_is_given_only_if_it_is_a_status(rocm, spooled):
    calls = spooled(rocm, ["hip 0 1", "hip 3 140000000"], calls=["hip"]).api_calls
    assert column(calls.sort("start_ns"), "return_value") == ["1", None]


def test_the_kernels_of_a_graph_lead_to_its_launch_unasked(each_rocm, spooled):
    profile = spooled(each_rocm, ["push step", "graph", "graph", "pop", "hip 1"], WAVES)
    launches = profile.api_calls.with_columns(rp.call_text()).sort("start_ns").collect()
    assert launches["call"].to_list() == ["hipGraphLaunch(graphExec=10, stream=11) = 0"] * 2
    first, second = launches["correlation_id"]
    assert column(profile.dispatches, "correlation_id")[:6] == [first] * 3 + [second] * 3
    assert len(counters_by_dispatch(profile)) == 7
    assert profile.range_stats().select("path", "kernels").collect().rows() == [("step", 6)]


def test_nothing_is_kept_of_a_pause_but_the_ranges_that_reach_out_of_it(each_rocm, spooled):
    work = ["hip 1", "copy 0 8", "mark in"]
    steps = [*work, "pause", "pause", *work, "push late", "resume", *work, "pop"]
    profile = spooled(each_rocm, steps, WAVES, calls=["hip"])
    assert counters_by_dispatch(profile) == {1: WAVES, 3: WAVES}
    assert column(profile.dispatches, "dispatch_id") == [1, 3]
    assert column(profile.ranges, "path") == ["in", "late", "late/in"]
    assert len(column(profile.memory_copies, "bytes")) == 2
    assert len(column(profile.api_calls, "function")) == 2


@pytest.mark.parametrize(
    ("steps", "expected"), [(["pause 1"], [2, 3]), (["pause", "resume 1"], [1])]
)
def test_one_thread_is_paused_or_resumed_alone(rocm, spooled, steps, expected):
    profile = spooled(rocm, [*steps, "launch", "threads 1 1"])
    assert column(profile.dispatches, "dispatch_id") == expected


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"include": r"gemm<\w+>|(?:none)\d"}, [3, 4]),
        ({"include": "a|e", "exclude": "^saxpy$"}, [3, 4, 5]),
        ({"gpus": (1,)}, [3, 4]),
        ({"dispatches": (range(2, 4), range(5, 9))}, [2, 3, 5]),
        ({"iterations": (range(2, 3),)}, [2, 4]),
    ],
)
def test_filters(rocm, spooled, filters, expected):
    steps = ["launch 0 1 64 2", "launch 1 2 64 2", "launch 0 3"]
    profile = spooled(rocm, steps, job=Job((("SQ_WAVES",),), **filters))
    assert column(profile.dispatches, "dispatch_id") == expected
    assert sorted(counters_by_dispatch(profile)) == expected


def test_groups_rotate_as_in_rocprofv3(rocm, spooled):
    job = Job((("SQ_WAVES",), ("TCC_HIT",)), rotate=2)
    seen = counters_by_dispatch(spooled(rocm, ["launch 0 1 64 6"], job=job))
    assert [n for n in sorted(seen) if seen[n] == WAVES] == [1, 2, 5, 6]


def test_rotation_gives_each_kernel_of_a_loop_every_group(rocm, spooled):
    job = Job((("SQ_WAVES",), ("TCC_HIT",)))
    profile = spooled(rocm, ["launch 0 1", "launch 0 2"] * 2, job=job, rotate=True)
    hits = ["TCC_HIT"]
    assert counters_by_dispatch(profile) == {1: WAVES, 2: hits, 3: hits, 4: WAVES}


@pytest.fixture(params=["address,undefined", "thread"])
def sanitized(request, rocm, installation, monkeypatch):
    monkeypatch.setenv("TSAN_OPTIONS", "atexit_sleep_ms=0")
    built = installation("1.0.0", f"-fsanitize={request.param}", "-fno-sanitize-recover=all", "-g")
    # A sanitizer wraps dlopen, which then no longer searches the folder of its caller.
    monkeypatch.setenv("LD_LIBRARY_PATH", str(built.sdk.parent))
    return built


def take_blocks(rocm, count, request, armed):
    variables = {"ROCP_TOOL_LIBRARIES": str(rocm.tool), "ROCPROF_PIPELINE_ARM": armed}
    command = rocm.command(f"blocks {count} {request}")
    subprocess.run(command, env=os.environ | variables, check=True, timeout=240)


@pytest.mark.parametrize("armed", ["counters", ""], ids=["counted", "traced"])
def test_a_thousand_blocks_beside_two_launching_threads(installation, use, spools, armed):
    request = raw(*[WAVES] * bool(armed)).text(spools, "a-run", 1)
    take_blocks(use(installation("1.3.2")), 1000, request, armed)
    paths = list(spools.iterdir())
    assert len(paths) == 1000
    for path in paths:
        windows = list(Cursor(path.name, path).windows(path.stat().st_size))
        found = {kind: sum(len(each.heads(kind)) for each in windows) for kind in Kind}
        assert found[Kind.DISPATCH] > 0
        assert found[Kind.SAMPLES] == found[Kind.DISPATCH] * bool(armed)
        assert found[Kind.END] == 1


def test_blocks_begin_and_end_amid_launches_under_a_sanitizer(sanitized, spools):
    request = replace(raw(("SQ_WAVES",)), extras=Extras(("*",))).text(spools, "a-run", 1)
    take_blocks(sanitized, 20, request, "counters")
    profile = rp.scan(spools)
    dispatches = profile.dispatches.collect()
    assert dispatches["process_key"].n_unique() == 20
    assert dispatches["dispatch_id"].is_unique().all()
    assert not diagnostics(profile)


@pytest.mark.parametrize("mode", ["dispatches", "device"])
def test_many_threads_on_two_gpus_under_a_sanitizer(sanitized, spooled, mode):
    request = replace(raw(("SQ_WAVES",), ("TCC_HIT", "GRBM_COUNT")), extras=Extras(("*",)))
    request = replace(request, job=Job((), include="a|e"), interval=0.001 * (mode == "device"))
    profile = spooled(sanitized, ["threads 6 50", "sleep 120", "launch"], request=request)
    kernels = profile.dispatches.filter(~pl.col("device_sample")).collect()
    assert kernels["dispatch_id"].to_list() == list(range(1, 308))
    assert kernels["thread_id"].n_unique() == 7
    counted = profile.dispatches.filter(pl.col("device_sample") == (mode == "device"))
    assert sorted(counters_by_dispatch(profile)) == column(counted, "dispatch_id") != []
    assert len(column(profile.api_calls, "function")) == 12
    assert len(column(profile.ranges, "name")) == len(column(profile.memory_copies, "bytes")) == 6


def test_pc_samples_and_code_under_a_sanitizer(sanitized, spooled, monkeypatch):
    monkeypatch.setenv("ROCPROFILER_PC_SAMPLING_BETA_ENABLED", "1")
    monkeypatch.setenv("ROCPROF_PIPELINE_PC_NS", "1000")
    request = Request(Job(()), {}, Extras(pc_sampling=True))
    steps = [
        f"image {sanitized.tool}",
        "symbol k.kd",
        "addresses 512",
        "threads 4 50",
        "launch 0 4",
    ]
    profile = spooled(sanitized, [*steps, "sleep 120"], request=request)
    assert sorted(column(profile.pc_samples, "dispatch_id")) == list(range(1, 206))


def test_a_completion_that_races_its_samples_is_spooled_first_and_once(sanitized, spooled, spools):
    profile = spooled(sanitized, ["racing", "launch 1 1 64 2000", "sync"], WAVES)
    assert counters_by_dispatch(profile) == dict.fromkeys(range(1, 2001), WAVES)
    assert column(profile.dispatches, "duration_ns") == [100_000] * 2000
    (spool,) = spools.iterdir()
    (window,) = Cursor(spool.name, spool).windows(spool.stat().st_size)
    completions, samples = (
        window.frames(kind).sort("dispatch_id")["tail"] for kind in (Kind.DISPATCH, Kind.SAMPLES)
    )
    assert len(completions) == 2000
    assert (completions < samples).all()


def test_small_counts_take_four_bytes_each(rocm, spooled, spools):
    samples = spooled(rocm, ["launch 1 1 64 200"], generate.ALIKE["TCC_HIT"]).samples.collect()
    (spool,) = spools.iterdir()
    assert 4 < spool.stat().st_size / samples.height < 6


def test_the_library_needs_only_libc_and_exports_only_its_entry_points(rocm):
    def listed(*command):
        return subprocess.check_output(
            [*command, rocm.tool], text=True, env=os.environ | {"LANG": "C"}
        )

    needed = [line for line in listed("readelf", "-d").splitlines() if "NEEDED" in line]
    assert all(any(n in line for n in ("libc.", "ld-", "libdl.", "libpthread.")) for line in needed)
    exported = {line.split()[-1] for line in listed("nm", "-D", "--defined-only").splitlines()}
    assert {name for name in exported if "rocprof_pipeline_" not in name} == {
        "rocprofiler_configure"
    }
