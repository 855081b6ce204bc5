"""Processes made in memory, and small CSV captures made on disk."""

import numpy as np
import polars as pl

from rocprof_pipeline.assembly.from_files import FileCapture
from rocprof_pipeline.counters.layouts import Block, Layout
from rocprof_pipeline.readers.records import Process, Rows, Section

MI300X = {
    "name": "gfx942",
    "simd_count": 1216,
    "simd_per_cu": 4,
    "array_count": 32,
    "simd_arrays_per_engine": 1,
    "num_xcc": 8,
    "max_engine_clk_fcompute": 2100,
}
RX9070XT = MI300X | {
    "name": "gfx1201",
    "simd_count": 128,
    "simd_per_cu": 2,
    "array_count": 8,
    "simd_arrays_per_engine": 2,
    "num_xcc": 1,
}


def rows(table, **columns):
    return Rows(table, pl.DataFrame(columns))


def launches(names, ids=None, **columns):
    """The kernel and dispatch rows of `names`, launched in that order on agent 2."""
    known = sorted(set(names))
    ids = list(ids or range(1, len(names) + 1))
    stated = {"agent_id": [2] * len(ids), "grid_size": [64] * len(ids), **columns}
    return [
        rows("kernels", kernel_id=range(len(known)), kernel_name=known),
        rows("dispatches", dispatch_id=ids, kernel_id=[known.index(n) for n in names], **stated),
    ]


def block(ids, spans, values=1.0, replay=0):
    layout = Layout(tuple(spans))
    data = np.ones((len(ids), layout.width)) * values
    return Block(layout, 2, np.array(ids, np.int64), data, replay)


class Counted:
    """A section's `read`, which counts how often it was begun and how many items it gave."""

    def __init__(self, items):
        self.items, self.begun, self.given = items, 0, 0

    def __call__(self):
        self.begun += 1
        for item in self.items:
            self.given += 1
            if isinstance(item, BaseException):
                raise item
            yield item


def section(items):
    tables = {"samples" if isinstance(i, Block) else getattr(i, "table", None) for i in items}
    return Section(frozenset(tables - {None}), Counted(items))


def process(*parts, gpu=MI300X, gpus=(2,), **fields):
    """Each part is a `Section`, or the items of one."""
    sections = [part if isinstance(part, Section) else section(part) for part in parts]
    if gpu:
        agents = [{"agent_id": n, "node_id": n, "type": "GPU", **gpu} for n in gpus]
        fields["agents"] = pl.DataFrame(agents)
    counted = any("samples" in its.gives for its in sections)
    return Process([], "made", "made", sections, counted=counted, **fields)


def capture(*processes, **options):
    return FileCapture("made", list(processes), **options)


def column(capture, table, name):
    return capture.read(table, [name])[name].to_list()


def problems(capture):
    """How often each warning and loss occurs, after reading everything."""
    found = {}
    for diagnostic in capture.read_diagnostics():
        if diagnostic.severity != "info":
            found[diagnostic.code] = found.get(diagnostic.code, 0) + diagnostic.count
    return found


def write_csv(folder, pid=100, *, prefix=None, start=1000, kernels=("gemm", "scale"), hive=1):
    """An agent file and a counter file of rocprofv3, with a dispatch every 100 ns from `start`."""
    folder.mkdir(parents=True, exist_ok=True)
    prefix = prefix or pid
    agent = {"Node_Id": 2, "Logical_Node_Id": 2, "Agent_Type": "GPU", "Hive_Id": hive, "Gpu_Id": 7}
    agent |= {name.title(): value for name, value in MI300X.items()}
    pl.DataFrame(agent).write_csv(folder / f"{prefix}_agent_info.csv")
    counters = [
        {
            **{"Correlation_Id": n, "Dispatch_Id": n, "Agent_Id": "Agent 2", "Queue_Id": 1},
            **{"Process_Id": pid, "Thread_Id": pid, "Grid_Size": 64, "Kernel_Id": n},
            **{"Kernel_Name": name, "Workgroup_Size": 64, "Counter_Name": "SQ_WAVES"},
            **{"Counter_Value": 1.0, "Start_Timestamp": at, "End_Timestamp": at + 50},
        }
        for n, name in enumerate(kernels, 1)
        for at in [start + 100 * (n - 1)]
    ]
    path = folder / f"{prefix}_counter_collection.csv"
    pl.DataFrame(counters).write_csv(path, quote_style="non_numeric")
    return path
