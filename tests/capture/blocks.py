"""Programs that capture themselves. Each runs in a process of its own, since an SDK starts once.

python -m tests.capture.blocks NAME FOLDER
"""

import ctypes
import gc
import os
import sys
import threading
import warnings
from pathlib import Path

import polars as pl
import pytest

import rocprof_pipeline as rp


def take(*steps):
    sdk = ctypes.CDLL(f"{os.environ['ROCM_PATH']}/lib/librocprofiler-sdk.so")
    for step in steps:
        sdk.standin_step(step.encode())


def collected(profile):
    return set(profile.counters.collect()["counter"])


def ids(profile):
    return profile.dispatches.collect()["dispatch_id"].to_list()


def refused(status, message, *metrics, **options):
    with pytest.raises(rp.ProfilerError, match=message) as caught, rp.capture(*metrics, **options):
        pass
    assert caught.value.status == status


def block_after_block(folder):
    rp.arm(counters=True, device_sampling=True)
    take("init", "load", "launch", "push outer")
    with rp.capture("SQ_WAVES") as first:
        take("delay 2000", "launch 0 1 64 2", "launch 1 2")
    take("delay 0", "launch")
    with rp.capture(["L2CacheHit"], calls="hsa", gpus=[1], dispatches=range(2, 9)) as second:
        take("launch 1 2", "launch 0", "launch 1 2", "hsa 1 2")
    assert (ids(first.profile), collected(first.profile)) == ([2, 3, 4], {"SQ_WAVES"})
    assert (ids(second.profile), collected(second.profile)) == ([8], {"TCC_HIT", "TCC_MISS"})
    assert first.profile.range_stats().select("path", "kernels").collect().rows() == [("outer", 3)]
    assert second.profile.api_calls.collect().height == 1
    assert "ROCP_TOOL_LIBRARIES" not in os.environ
    assert rp.sdk_version() == "1.3.2"
    for part in (streaming, callbacks, other_requests, several_passes, refusals, forking):
        part(folder)


def streaming(folder):
    with rp.capture("L2CacheHit", definitions={"twice": "2*L2CacheHit"}) as run:
        take("launch 0 1 64 3", "sync")
        (batch,) = run.batches()
        assert batch.metrics("twice").collect()["twice"].to_list() == [100.0] * 3
        assert not list(run.batches())
        with pytest.raises(rp.ProfilerError, match="after the block"):
            run.profile  # noqa: B018
        take("launch 1")
    assert [ids(batch) + ids(rest) for rest in run.batches()] == [ids(run.profile)]


def callbacks(folder):
    seen, arrived = [], threading.Event()

    def on_batch(batch):
        seen.extend(ids(batch))
        arrived.set()

    with rp.capture("SQ_WAVES", on_batch=on_batch, destination=folder / "lake") as run:
        take("launch")
        assert arrived.wait(30)
        take("launch 1")
    assert seen == ids(run.profile) == ids(rp.scan(folder / "lake")) and len(seen) == 2
    assert not list(folder.rglob("*.spool"))
    with pytest.raises(ZeroDivisionError), rp.capture(on_batch=lambda batch: 1 / 0) as run:
        take("launch")
    assert len(ids(run.profile)) == 1


def other_requests(folder):
    with rp.capture(device_metrics="GRBM_COUNT", interval=0.001) as run:
        take("sleep 30")
    assert run.profile.dispatches.collect()["device_sample"].all()
    assert collected(run.profile) == {"GRBM_COUNT"}
    with rp.capture(FIVE_OF_L2, rotate=True) as run:
        take("launch 0 1 64 2")
    assert collected(run.profile) == set(FIVE_OF_L2)
    with rp.capture(rp.catalog("mi300x").config("L2CacheHit")) as run:
        take("launch 0", "launch 1")
    assert run.profile.counters.select("agent_id").unique().collect().item() == 2
    assert collected(run.profile) == {"TCC_HIT", "TCC_MISS"}
    with pytest.warns(rp.ProfilerWarning, match="saw no kernel"), rp.capture() as run:
        pass
    assert ids(run.profile) == []


FIVE_OF_L2 = ["TCC_HIT", "TCC_MISS", "TCC_READ", "TCC_WRITE", "TCC_REQ"]


def several_passes(folder):
    calls = []

    def work():
        calls.append(take("launch 0 1", "launch 1 2 128", "launch 0 1 256"))

    profile = rp.capture(FIVE_OF_L2, destination=folder / "passes").repeat(work)
    assert len(calls) == 2
    assert profile.captures.collect()["passes"].to_list() == [2]
    metrics = profile.metrics(*FIVE_OF_L2).collect()
    assert metrics.height == 3
    assert metrics["TCC_HIT"].to_list() == metrics["TCC_REQ"].to_list()
    assert metrics["TCC_HIT"].drop_nulls().n_unique() == 3
    assert profile.kernel_stats().collect()["calls"].sum() == 3
    assert rp.capture(FIVE_OF_L2, rotate=True).repeat(work).dispatches.collect().height == 3

    with warnings.catch_warnings(action="error"), rp.capture(FIVE_OF_L2) as run:
        work(), work()
    by_kernel = run.profile.metrics(*FIVE_OF_L2, by="kernel_name").collect()
    assert by_kernel.drop_nulls().height == 2
    with pytest.warns(rp.ProfilerWarning, match="2 passes.*: 1 of them"), rp.capture(FIVE_OF_L2):
        work()


def refusals(folder):
    refused(rp.Status.COUNTER_NOT_FOUND, r"GPU 0 \(gfx90a\) cannot count TA_TA_BUSY", "TA_TA_BUSY")
    refused(rp.Status.AGENT_DISPATCH_CONFLICT, "not both", "SQ_WAVES", device_metrics="GRBM_COUNT")
    config = rp.catalog("mi300x").config("SQ_WAVES")
    refused(rp.Status.AGENT_MISMATCH, r"gfx942, not to GPU 0 \(gfx90a\)", config, gpus=[0, 1])
    refused(rp.Status.AGENT_MISMATCH, "gfx908", rp.catalog("mi100").config("SQ_WAVES"))
    with pytest.raises(KeyError), rp.capture("SQ_WAVES") as outer:
        refused(rp.Status.CONTEXT_CONFLICT, "Another capture")
        take("launch")
        raise KeyError
    assert collected(outer.profile) == {"SQ_WAVES"}


def forking(folder):
    with rp.capture("SQ_WAVES") as run:
        take("launch", "fork", "launch")
    profile, spools = run.profile, run._spools.folder
    del run
    gc.collect()
    assert profile.samples.collect().height == 16
    del profile
    gc.collect()
    assert not spools.exists()


def tracing_leaves_the_gpu_as_it_was(folder):
    rp.arm()
    take("init", "load", "launch", "copy 0 8")
    with rp.capture() as run:
        take("launch")
    take("limited")
    assert ids(run.profile) == [2]
    assert run.profile.memory_copies.collect().is_empty()
    assert run.profile.diagnostics.collect().is_empty()
    refused(rp.Status.CONFIGURATION_LOCKED, r"arm\(counters=True\)", "SQ_WAVES")


def counters_of_ones_own(folder):
    own = folder / "own.yaml"
    own.write_text("TCC_MINE: {architectures: {gfx90a/gfx942: {block: TCC, event: 200}}}")
    rp.arm(counters=True, definitions=own)
    take("init", "load")
    level = "accumulate(SQ_LEVEL_WAVES,LOW_RES)"
    with rp.capture(["TCC_MINE", level], definitions=own) as run:
        take("launch")
    assert collected(run.profile) == {"TCC_MINE", level}
    own.write_text(own.read_text().replace("200", "201"))
    redefined = rp.capture(["TCC_MINE", level], definitions=own)
    with pytest.warns(rp.ProfilerWarning, match="cannot count TCC_MINE"), redefined as run:
        take("launch")
    assert collected(run.profile) == {level}
    with rp.capture() as run:
        take("launch")
    assert run.profile.diagnostics.collect()["code"].to_list() == ["serialized_kernels"]


def pc_sampling(folder):
    rp.arm(pc_sampling=True, pc_interval=1e-6)
    with pytest.raises(rp.ProfilerError, match="can hang the GPU"):
        rp.arm(counters=True)
    take("init", "load", f"image {folder}/gfx942.hsaco", "symbol _Z5spillPVf.kd", "addresses 512")
    refused(rp.Status.CONTEXT_CONFLICT, "can hang the GPU", "SQ_WAVES")
    for launches in (2, 3):
        take("launch 1 4")
        with rp.capture(pc_sampling=True) as run:
            take(f"launch 1 4 64 {launches}")
        assert run.profile.pc_samples.collect()["dispatch_id"].to_list() == ids(run.profile)
        assert len(ids(run.profile)) == launches
        assert run.profile.kernels.collect()["vgpr_spills"].item() > 0
    with rp.capture() as run:
        take("launch 1 4")
    assert run.profile.pc_samples.collect().is_empty()
    take("limited")


def runtime_starts_within_the_block(folder):
    """The process was armed by its environment, as a notebook kernel is."""
    with rp.capture("SQ_WAVES") as run:
        take("init", "load", "launch")
    assert run.profile.samples.select(pl.len()).collect().item() == 8
    refused(
        rp.Status.CONFIGURATION_LOCKED, r"arm\(device_sampling=True\)", device_metrics="GRBM_COUNT"
    )


def runtime_is_loaded_before_it_starts(folder):
    """As when a library that links HSA is imported, and first used within the block."""
    runtime = ctypes.CDLL(str(folder / "libhsa-runtime64.so.1"))
    with pytest.warns(rp.ProfilerWarning, match="saw no kernel"), rp.capture("SQ_WAVES"):
        pass
    runtime.hsa_init()
    refused(rp.Status.CONFIGURATION_LOCKED, "too late")


def runtime_cannot_find_aqlprofile(folder):
    """It was there when the process was armed."""
    ctypes.CDLL(str(folder / "libhsa-runtime64.so.1"))
    rp.arm(counters=True)
    for path in Path(os.environ["ROCM_PATH"]).glob("lib/*aqlprofile*"):
        path.unlink()
    take("init", "load")
    refused(rp.Status.NOT_AVAILABLE, "aqlprofile64.so is missing", "SQ_WAVES")
    with rp.capture() as run:
        take("launch")
    assert ids(run.profile) == [1]


def too_late(folder):
    with pytest.raises(rp.ProfilerError, match="too late"), rp.capture():
        del os.environ["ROCP_TOOL_LIBRARIES"]
        take("init", "load", "launch")
    with pytest.raises(rp.ProfilerError, match="too late"):
        rp.arm()
    refused(rp.Status.CONFIGURATION_LOCKED, "before importing torch", "SQ_WAVES")
    assert "ROCP_TOOL_LIBRARIES" not in os.environ


if __name__ == "__main__":
    warnings.filterwarnings("error", "The block saw no kernel")
    globals()[sys.argv[1]](Path(sys.argv[2]))
    print("passed")
