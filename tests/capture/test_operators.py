"""Operators from real PyTorch on the CPU. Their kernels and readings are simulated."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import rocprof_pipeline as rp
from tests.capture.looking import column
from tests.capture.standin.rocm import HERE, compile_c
from tests.needs import need

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

# As in PyTorch's ROCm build, the hooks are there by the time that `import torch` returns.
START = """
import ctypes, os, sys
sdk = ctypes.CDLL(os.environ["ROCM_PATH"] + "/lib/librocprofiler-sdk.so")
sdk.standin_step(b"init"), sdk.standin_step(b"load")
import torch
"""
WORK = """
def work():
    for rows in (2, 2, 5):
        (torch.ones(rows, 3) @ torch.ones(3, 4, requires_grad=True)).relu()
"""


@pytest.fixture(scope="module")
def hooks(installation, tmp_path_factory):
    spec = importlib.util.find_spec("torch")
    need(spec, "the operators need PyTorch")
    torch, folder = Path(spec.origin).parent, tmp_path_factory.mktemp("torch")
    (folder / "old.c").write_text(
        "int roctxRangePushA() {return 0;} int roctxRangePop() {return 0;}"
    )
    (folder / "old.map").write_text("ROCTRACER_4.1 { global: roctx*; };")
    versioned = f"-Wl,--version-script={folder / 'old.map'}"
    old = compile_c(folder / "libroctx64.so", "-shared", "-fPIC", versioned, folder / "old.c")
    linked = [old, torch / "lib" / "libtorch_cpu.so", installation("1.0.0").sdk]
    command = ["g++", "-std=c++20", "-shared", "-fPIC", f"-I{torch / 'include'}"]
    command += [HERE / "torch_on_rocm.cpp", *linked, f"-Wl,-rpath,{torch / 'lib'}"]
    subprocess.run([*command, "-o", folder / "hooks.so"], check=True)
    return folder / "hooks.so"


@pytest.fixture
def python(rocm, hooks):
    """A command for a script, in which torch loads the hooks with its own libraries."""
    loading = (
        "import ctypes, sys\n"
        "def load(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'torch.autograd':\n"
        f"        ctypes.CDLL({str(hooks)!r})\n"
        "sys.addaudithook(load)\n"
    )
    return lambda *parts: [sys.executable, "-c", "".join([loading, *parts])]


def assert_counted_by_operator(lake):
    metrics = rp.scan(lake).metrics("SQ_WAVES", by=["operator", "input_dims"]).collect()
    waves = {(name, dims): value for name, dims, value in metrics.rows()}
    once = {name: waves[name, dims] for name, dims in waves if "5" in dims}
    assert once.keys() == {"aten::mm", "aten::clamp_min"}
    assert once["aten::mm"] > once["aten::clamp_min"] > 0
    assert waves["aten::mm", "[[2,3],[3,4]]"] == 2 * once["aten::mm"]
    assert len(waves) == 4
    stats = rp.scan(lake).operator_stats().filter(operator="aten::mm").collect()
    assert stats["calls", "kernels", "flops"].rows() == [(3, 3, 2 * (2 + 2 + 5) * 3 * 4)]


def test_an_unchanged_script(python, record, lake, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('their own')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    own_profiler = """
work()
with torch.profiler.profile() as theirs:
    torch.ones(7).sin()
print("aten::sin" in {event.name for event in theirs.events()}, "observer" in sys.modules)
torch.ones(9).cos()
"""
    ended = record(python(START, WORK, own_profiler), "--operators", "--pmc", "SQ_WAVES")
    assert ended[:2] == (0, "their own\nTrue False\n")
    assert_counted_by_operator(lake)
    names = set(column(rp.scan(lake).operators, "operator"))
    assert names & {"aten::sin", "aten::cos"} == {"aten::cos"}


def test_one_block_and_one_function_for_two_passes(python, lake):
    arming = "import rocprof_pipeline as rp\nrp.arm(counters=True)"
    block = f"""
work()
with rp.capture("SQ_WAVES", operators=True, destination={str(lake)!r}):
    work()
two_passes = ["SQ_WAVES", "TCC_HIT", "TCC_MISS", "TCC_READ", "TCC_WRITE", "TCC_REQ"]
rp.capture(two_passes, operators=True, destination={str(lake.with_name("twice"))!r}).repeat(work)
with rp.capture() as later:
    sdk.standin_step(b"launch"), work()
assert later.profile.operators.collect().is_empty()
"""
    subprocess.run(python(arming, START, WORK, block), check=True, timeout=300)
    assert_counted_by_operator(lake)
    assert_counted_by_operator(lake.with_name("twice"))


def test_a_pytorch_that_cannot_emit_ranges_still_runs(rocm, hooks, record):
    command = [sys.executable, "-c", f"{START}{WORK}work(); print('ran')"]
    code, output, errors = record(command, "--operators")
    assert (code, output) == (0, "ran\n")
    assert "No operator was seen" in errors
