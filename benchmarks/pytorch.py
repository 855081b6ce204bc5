"""Operators and the breakdown of a large PyTorch trace, beside json.load and HTA.

HTA is run if HTA_PYTHON names a Python that has the package `traceinsight`.
"""

import gzip
import os
import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import SHARED, Row, at_most, faster, process, python, quickest, seconds

FRAMEWORKS = SHARED / "frameworks"
SOURCE = FRAMEWORKS / "kineto" / "mi300x-hip6.4-owlv2.json.gz"
KERNELS = 4255
RANKS = 8
OURS = """
import sys, rocprof_pipeline as rp
profile = rp.scan(sys.argv[1])
print(profile.operator_stats().collect()["kernels"].sum(), profile.breakdown().collect().height)
"""
BARE = "import json, sys; json.load(open(sys.argv[1]))"
HTA = """
import sys
from hta.trace_analysis import TraceAnalysis
trace = TraceAnalysis(trace_dir=sys.argv[1])
trace.get_temporal_breakdown(visualize=False), trace.get_gpu_kernel_breakdown(visualize=False)
"""


def run(scale: float, folder: Path) -> Iterator[Row]:
    scale_trace = runpy.run_path(str(FRAMEWORKS / "scale_trace.py"))["scale_trace"]
    copies, trace = max(1, round(5 * scale)), folder / "trace.json"
    scale_trace(SOURCE, trace, copies)
    work = f"A trace of {trace.stat().st_size / 1e6:,.0f} MB"
    ours, bare = quickest([partial(python, program, trace) for program in (OURS, BARE)], 3)
    assert ours.output.split() == [str(copies * KERNELS), "1"]
    yield at_most(work, ours.seconds, "`json.load`", bare.seconds, 0.5)
    yield Row(work, f"{ours.peak_mib:.0f} MiB", target="600 MiB", met=ours.peak_mib < 600)
    if other := os.environ.get("HTA_PYTHON"):
        hta = process([other, "-c", HTA, folder])
        yield faster(work, ours.seconds, f"HTA in {hta.peak_mib:,.0f} MiB", hta.seconds, 5, 10)

    scale_trace(SOURCE, trace, 10 * copies)
    large = python(OURS, trace)
    assert large.output.split() == [str(10 * copies * KERNELS), "1"]
    work = f"A trace of {trace.stat().st_size / 1e6:,.0f} MB"
    yield at_most(work, large.seconds, "a tenth of it", ours.seconds, 10)
    yield Row(work, f"{large.peak_mib:.0f} MiB", target="1,536 MiB", met=large.peak_mib < 1536)

    scale_trace(SOURCE, trace, max(1, round(2 * scale)))
    text = trace.read_bytes()
    trace.unlink()
    one = {"ROCPROF_PIPELINE_THREADS": "1", "POLARS_MAX_THREADS": "1"}
    for form, pack in (("plain", bytes), ("gzipped", partial(gzip.compress, compresslevel=1))):
        for rank in range(RANKS):
            header = f'{{"distributedInfo": {{"rank": {rank}, "world_size": {RANKS}}},'.encode()
            (folder / f"{rank}.json").write_bytes(pack(header + text[1:]))
        both, single = quickest([partial(python, OURS, folder, **its) for its in ({}, one)], 2)
        assert both.output.split()[1] == str(RANKS)
        work = f"{RANKS} {form} ranks of {len(text) / 1e6:,.0f} MB"
        ratio = f"{single.seconds / both.seconds:.1f}x as fast"
        yield Row(work, seconds(both.seconds), f"{seconds(single.seconds)}, one thread", ratio)
