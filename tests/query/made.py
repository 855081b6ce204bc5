"""Invented counter CSVs, in rocprofv3's form."""

import csv

import rocprof_pipeline as rp

_TRACE = "Kind,Agent_Id,Queue_Id,Thread_Id,Dispatch_Id,Kernel_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp,Private_Segment_Size,Group_Segment_Size,Workgroup_Size_X,Workgroup_Size_Y,Workgroup_Size_Z,Grid_Size_X,Grid_Size_Y,Grid_Size_Z"  # noqa: E501
_COUNTERS = "Correlation_Id,Dispatch_Id,Agent_Id,Queue_Id,Process_Id,Thread_Id,Grid_Size,Kernel_Id,Kernel_Name,Workgroup_Size,LDS_Block_Size,Scratch_Size,VGPR_Count,Accum_VGPR_Count,SGPR_Count,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp"  # noqa: E501


def counter_csv(folder, launches, gpu="mi300x"):
    """`launches` have a kernel, a grid along x and y, a duration, and the sums of counters."""
    folder.mkdir(parents=True, exist_ok=True)
    kernels, traced, counted = {}, [_TRACE.split(",")], [_COUNTERS.split(",")]
    for number, (kernel, (x, y), duration, counters) in enumerate(launches, 1):
        named, start = [kernels.setdefault(kernel, len(kernels) + 1), kernel], number * 10**6
        times = [start, start + duration]
        launch = ["KERNEL_DISPATCH", "Agent 1", 1, 7, number, *named, number]
        traced.append([*launch, *times, 0, 0, 128, 1, 1, x, y, 1])
        launch = [number, number, "Agent 1", 1, 7, 7, x * y, *named, 128, 0, 0, 16, 0, 32]
        counted += [[*launch, name, float(value), *times] for name, value in counters.items()]
    simulated = rp.simulate(gpu, dispatches=1, counters=["GRBM_COUNT"])
    agent = simulated.agents.filter(type="GPU").collect().row(0, named=True)
    numbers = {name.title(): value for name, value in agent.items() if type(value) is int}
    stated = numbers | {"Node_Id": 1, "Logical_Node_Id": 1, "Agent_Type": "GPU"}
    stated = {name: value for name, value in stated.items() if name != "Agent_Id"}
    stated["Name"] = agent["architecture"]
    tables = {"kernel_trace": traced, "counter_collection": counted}
    for name, rows in (tables | {"agent_info": [stated, stated.values()]}).items():
        with (folder / f"7_{name}.csv").open("w", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)
    return folder
