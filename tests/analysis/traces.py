"""Invented runs, as the CSV files of rocprofv3."""

import polars as pl

from tests.assembly.made import MI300X


def write_run(folder, *, kernels=(), calls=(), ranges=(), copies=(), pid=100, gpu=0, prefix=None):
    """Events are (name, start, end), and may end in a correlation ID. Calls and kernels that have
    none are numbered from 1, so that the n-th call launches the n-th kernel."""
    folder.mkdir(parents=True, exist_ok=True)

    def write(kind, rows):
        if rows:
            path = folder / f"{prefix or pid}_{kind}.csv"
            pl.DataFrame(rows).write_csv(path, quote_style="non_numeric")

    def events(spans, first, **columns):
        for number, (name, start, end, *stated) in enumerate(spans, first):
            shared = {"Thread_Id": pid, "Correlation_Id": stated[0] if stated else number}
            times = {"Start_Timestamp": start, "End_Timestamp": end}
            yield name, number, columns | shared | times

    agent = {name.title(): value for name, value in MI300X.items()} | {"Agent_Type": "GPU"}
    write(
        "agent_info",
        [{"Node_Id": n, "Logical_Node_Id": n, "Gpu_Id": n + 7, **agent} for n in range(4)],
    )
    launch = {"Kind": "KERNEL_DISPATCH", "Agent_Id": f"Agent {gpu}", "Queue_Id": 1}
    launch |= {f"{shape}_Size_{axis}": 1 for shape in ("Workgroup", "Grid") for axis in "XYZ"}
    ids = {name: n for n, (name, *_) in enumerate(kernels, 1)}
    dispatches = [
        row | {"Dispatch_Id": number, "Kernel_Id": ids[name], "Kernel_Name": name}
        for name, number, row in events(kernels, 1, **launch)
    ]
    write("kernel_trace", dispatches)
    for kind, domain, spans, first in (
        ("hip_api_trace", "HIP_RUNTIME_API", calls, 1),
        ("marker_api_trace", "MARKER_CORE_RANGE_API", ranges, 10**6),
    ):
        found = events(spans, first, Process_Id=pid)
        write(kind, [{"Domain": domain, "Function": name, **row} for name, _, row in found])
    ends = {"Source_Agent_Id": f"Agent {gpu + 1}", "Destination_Agent_Id": f"Agent {gpu}"}
    found = events(copies, 10**7, **ends)
    write("memory_copy_trace", [{"Kind": "MEMORY_COPY", "Direction": n, **r} for n, _, r in found])
    return folder


def launching(*moments, length=10):
    """A call at each moment, and its kernel long after."""
    return {
        "calls": [("hipLaunchKernel", at, at + 1) for at in moments],
        "kernels": [("k", 10**6 + 1000 * at, 10**6 + 1000 * at + length) for at in moments],
    }
