"""The real traces, and small invented ones."""

import gzip
import json

from tests.needs import SHARED, need

FRAMEWORKS = SHARED / "frameworks"
BASE_NS = 1_767_189_312_000_000_000
MI300X = {"name": "AMD Instinct MI300X", "computeMajor": 9, "computeMinor": 4, "numSms": 304}


def real(name):
    need(FRAMEWORKS.is_dir(), "the reference data, ../shared, is not there")
    return FRAMEWORKS / name


def text_of(name):
    stored = real(name).read_bytes()
    return gzip.decompress(stored) if name.endswith(".gz") else stored


def codes(profile):
    return set(profile.diagnostics.collect()["code"])


def event(cat, name, ts, dur, tid=7, **args):
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": 7,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def operator(name, ts, dur, dims=None, types=None, values=None, **args):
    inputs = {"Input Dims": dims, "Input type": types, "Concrete Inputs": values}
    return event("cpu_op", name, ts, dur, **{k: v for k, v in inputs.items() if v}, **args)


def launch(at, start, dur, name="k", cat="kernel", call="hipLaunchKernel", **args):
    """A call at `at`, which is also its correlation ID, and its work on the GPU."""
    return [
        event("cuda_runtime", call, at, 1, correlation=at),
        event(cat, name, start, dur, 0, device=2, stream=0, correlation=at, **args),
    ]


def written(path, *events, **header):
    flat = [one for some in events for one in (some if isinstance(some, list) else [some])]
    usual = {"deviceProperties": [MI300X], "baseTimeNanoseconds": BASE_NS}
    path.write_text(json.dumps({**usual, **header, "traceEvents": flat}))
    return path
