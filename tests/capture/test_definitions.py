"""What the SDK is told of counters, and where it finds its definitions and aqlprofile."""

import shutil
import subprocess
import sys
from collections import defaultdict

import pytest
import yaml

import rocprof_pipeline as rp
from tests.capture.looking import column, counters_by_dispatch
from tests.capture.standin import generate

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

LEVEL = "accumulate(SQ_LEVEL_WAVES,HIGH_RES)"
THREE = ["--pmc", "SQ_WAVES,VALUBusy,MeanOccupancyPerCU"]


def own_counters(folder, **counters):
    entries = [
        {"name": name, "definitions": [{"architectures": list(generate.GPUS), **meaning}]}
        for name, meaning in counters.items()
    ]
    (folder / "own.yaml").write_text(yaml.safe_dump({"rocprofiler-sdk": {"counters": entries}}))
    return folder / "own.yaml"


@pytest.mark.parametrize("version", ["0.6.0", "1.0.0", "1.3.2"])
def test_accumulated_counters_and_the_users_own(installation, use, record, lake, tmp_path, version):
    own = own_counters(tmp_path, TCC_MINE={"block": "TCC", "event": 200})
    command = use(installation(version)).command("launch 1")
    assert record(command, *THREE, "--pmc", "TCC_MINE", "--definitions", own)[0] == 0
    profile = rp.scan(lake)
    assert {LEVEL, "TCC_MINE", "SQ_WAVES"} < set(counters_by_dispatch(profile)[1])
    assert column(profile.metrics("MeanOccupancyPerCU"), "MeanOccupancyPerCU")[0] > 0


@pytest.mark.parametrize(("last", "code"), [("sync", 1), ("exit 7", 7)])
def test_the_exit_code_tells_of_a_refused_counter(installation, use, record, lake, last, code):
    ended, _, errors = record(use(installation("0.5.0")).command("launch 1", last), *THREE)
    assert ended == code
    assert f"cannot count {LEVEL}" in errors
    assert rp.scan(lake).metrics("SQ_WAVES", "VALUBusy").drop_nulls().collect().height == 1


def test_a_block_that_the_gpu_lacks_never_reaches_the_sdk(rocm, record, lake, tmp_path):
    own = own_counters(tmp_path, MINE={"block": "NO_SUCH_BLOCK", "event": 1})
    code, output, errors = record(
        rocm.command("launch", "say ran"), "--pmc", "MINE,SQ_WAVES", "--definitions", own
    )
    assert (code, output) == (1, "ran\n")
    assert "cannot count MINE" in errors
    assert counters_by_dispatch(rp.scan(lake)) == {1: ["SQ_WAVES"]}


def test_names_for_one_event_share_a_pass_and_its_readings(each_rocm, record, lake, tmp_path):
    block, event = generate.events()["gfx942", generate.TWINS[0]]
    own = own_counters(tmp_path, TCC_THIRD={"block": block, "event": event})
    names = [*generate.TWINS, "TCC_THIRD"]
    command = each_rocm.command("launch 1 1 64 2", "say ran")
    options = ["--pmc", ",".join([*names, "SQ_WAVES"]), "--definitions", own]
    assert record(command, *options)[:2] == (0, "ran\n")
    values = rp.scan(lake).samples.group_by("counter").agg("value").collect()
    first, *others = (dict(values.rows())[name] for name in names)
    assert others == [first] * 2
    assert len(first) == 2 * 128


@pytest.fixture(scope="module")
def amds_events(shared):
    text = (shared / "recent" / "counter_defs.yaml").read_bytes()
    return {
        (architecture, counter["name"]): (each["block"], each["event"])
        for counter in yaml.load(text, yaml.CSafeLoader)["rocprofiler-sdk"]["counters"]
        for each in counter["definitions"]
        for architecture in each["architectures"]
        if "block" in each
    }


def test_our_events_are_amds(amds_events):
    from rocprof_pipeline.capture.sdk_counters import known_events

    ours = known_events((1, 3, 2)).specific
    stated = {(gpu, name): (d.block, d.event) for gpu in ours for name, d in ours[gpu].items()}
    assert stated == amds_events
    blocks = {(gpu, block) for (gpu, _), (block, _) in generate.events().items()}
    older = known_events((1, 0, 0)).specific
    assert {(gpu, d.block) for gpu in older for d in older[gpu].values()} <= blocks


def test_no_event_of_amds_definitions_is_asked_for_twice(copy_of, shared, amds_events):
    from rocprof_pipeline.capture.rocm import Rocm
    from rocprof_pipeline.capture.sdk_counters import SdkCounters

    shutil.copy(shared / "recent/counter_defs.yaml", *copy_of("1.3.2").root.rglob("config.yaml"))
    sdk, names = SdkCounters(Rocm.of_this_process(), ()), defaultdict(list)
    for (architecture, name), event in amds_events.items():
        names[architecture, event].append(name)
    twins = {key: both for key, both in names.items() if len(both) > 1}
    assert len(twins) == 6
    for (architecture, _), (first, second) in twins.items():
        assert sdk.words(architecture, [first, second]) == [f"{first}={first}={second}"]


def test_the_folders_of_sdk_1_3_are_a_list_with_a_fall_back(
    copy_of, record, cli, tmp_path, monkeypatch
):
    rocm, (older, newer) = copy_of("1.3.2"), (tmp_path / "older", tmp_path / "newer")
    older.mkdir(), newer.mkdir()
    (own,) = rocm.root.rglob("config.yaml")
    shutil.copy(own, older / "counter_defs.yaml")
    monkeypatch.setenv("ROCPROFILER_METRICS_PATH", f"{older}:{newer}")
    for file in (own, newer / "config.yaml"):
        own.rename(file)
        assert record(rocm.command("launch"), "--pmc", "SQ_WAVES")[0] == 0
        assert str(file) in cli("doctor", "--format", "csv")[1]


# Loads the SDK as the runtime's register library does, after arming if there is no recorder.
WITH_A_WHEEL = """
import contextlib, ctypes, os, sys
block = contextlib.nullcontext()
if "ROCPROF_PIPELINE_REQUEST" not in os.environ:
    import rocprof_pipeline as rp
    rp.arm(counters=True)
sdk = ctypes.CDLL(os.environ.get("ROCPROFILER_REGISTER_LIBRARY", "librocprofiler-sdk.so"))
sdk.standin_step(b"init"), sdk.standin_step(b"load")
if "ROCPROF_PIPELINE_REQUEST" not in os.environ:
    block = rp.capture(sys.argv[2].split(","), destination=sys.argv[1])
with block:
    sdk.standin_step(b"launch 1")
"""


@pytest.mark.parametrize("way", ["record", "capture"])
@pytest.mark.parametrize(
    ("package", "version"), [("_rocm_sdk_core", "1.3.2"), ("torch", "1.3.2"), ("torch", "1.0.0")]
)
def test_counters_with_a_wheel_as_it_is(
    copy_of, record, lake, tmp_path, monkeypatch, package, version, way
):
    rocm = copy_of(version, f"site-packages/{package}")
    (rocm.root / "__init__.py").touch()
    for link in list(rocm.root.glob("lib/*.so")):
        link.resolve().replace(link) if package == "torch" else link.unlink()
    if package == "torch":
        shutil.rmtree(rocm.root / "share")
    before = sorted(rocm.root.rglob("*"))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "none"))
    monkeypatch.syspath_prepend(rocm.root.parent)
    monkeypatch.setenv("PYTHONPATH", str(rocm.root.parent), prepend=":")
    command = [sys.executable, "-c", WITH_A_WHEEL, lake, THREE[1]]
    code = record(command, *THREE)[0] if way == "record" else subprocess.call(command)
    assert code == 0
    assert rp.scan(lake).metrics(*THREE[1].split(",")).drop_nulls().collect().height == 1
    assert sorted(rocm.root.rglob("*")) == before
