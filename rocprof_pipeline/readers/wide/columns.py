"""Which columns of a table describe a dispatch, and which are counters."""

import re
from dataclasses import replace

import polars as pl

from rocprof_pipeline.counters.blocks import block_of
from rocprof_pipeline.readers.delimited import Columns, Table, find_table, key
from rocprof_pipeline.readers.files import SourceFile

# Our name for each descriptive column, with the names that the tools have given it.
_SPELLINGS = {
    "dispatch_id": ("Dispatch_ID", "Index"),
    "kernel_name": ("Kernel_Name", "KernelName"),
    "agent_id": ("GPU_ID", "Agent_Id"),
    "queue_id": ("Queue_ID",),
    "pid": ("PID", "Process_Id"),
    "thread_id": ("TID", "Thread_Id"),
    "grid_size": ("Grid_Size", "grd"),
    "workgroup_size": ("Workgroup_Size", "wgr"),
    "lds_bytes": ("LDS_Per_Workgroup", "lds", "LDS_Block_Size"),
    "scratch_bytes": ("Scratch_Per_Workitem", "scr", "Scratch_Size"),
    "vgpr_count": ("Arch_VGPR", "vgpr", "VGPR_Count"),
    "accum_vgpr_count": ("Accum_VGPR", "Accum_VGPR_Count"),
    "sgpr_count": ("SGPR", "SGPR_Count"),
    "start_ns": ("Start_Timestamp", "BeginNs"),
    "end_ns": ("End_Timestamp", "EndNs"),
}
_UNUSED = (
    *("Queue_Index", "Stream_Id", "Correlation_ID", "Kernel_ID", "XCC_Index"),
    *("Wave_Size", "fbar", "sig", "obj", "DispatchNs", "CompleteNs", "DurationNs", "Guid", "Kind"),
    *("Graph_Exec_Id", "Graph_Node_Id", "Replay_Pass"),
)
_COUNTER_NAME = re.compile(r"[a-z_][a-z0-9_]*(\[\d{1,5}\])?")
# Joining passes leaves copies of a column, numbered by their pass.
_COPY_NUMBER = re.compile(r"_\d+$")
_NOT_WHOLE = r"^\s*\d+[.,]\d+\s*$|\d[eE]\+?\d"


def _letters(name: str) -> str:
    """What `BeginNs` and `Begin Ns` share, or `gpu-id` and `GPU_ID`."""
    return key(name).replace("_", "").replace("-", "")


_DESCRIPTIVE = {_letters(name) for names in (*_SPELLINGS.values(), _UNUSED) for name in names}


def find_dispatch_table(file: SourceFile) -> Table | None:
    """The file's table, if its rows have the number and the kernel of a dispatch."""
    found = (
        find_table(file, number, kernel)
        for number in _SPELLINGS["dispatch_id"]
        for kernel in _SPELLINGS["kernel_name"]
    )
    table = next(filter(None, found), None)
    return table and _as_in_rows(table)


def _as_in_rows(table: Table) -> Table:
    """rocprofv2 of ROCm 6.1 writes v1's header, and leaves `sig` and `obj` out of every row."""
    if not table.has("sig", "obj", "wave_size", "CompleteNs"):
        return table
    names = tuple(name for name in table.names if key(name) not in ("sig", "obj"))
    widths = table.header.widths(table.file.head)
    if 2 * widths.count(len(names)) <= len(widths):
        return table
    return replace(table, header=replace(table.header, names=names))


def is_long(table: Table) -> bool:
    return table.has("Counter_Name", "Counter_Value")


def descriptive_names(table: Table) -> dict[str, str]:
    """From our name to the table's, for the descriptive columns that it has."""
    spelt = {_letters(name): name for name in reversed(table.names)}
    return {
        ours: spelt[_letters(name)]
        for ours, spellings in _SPELLINGS.items()
        for name in reversed(spellings)
        if _letters(name) in spelt
    }


def descriptive_columns(table: Table) -> Columns:
    names = descriptive_names(table)
    types: dict[str, pl.DataType] = dict.fromkeys(names.values(), pl.Int64())
    types |= {name: pl.String() for name in types if _letters(name) in ("kernelname", "agentid")}
    interval = None
    if "start_ns" in names and "end_ns" in names:
        interval = names["start_ns"], names["end_ns"]
        # rocprofiler-compute stores the mean over its passes, which it works out in doubles.
        if any(times.str.contains(_NOT_WHOLE).any() for times in _some_cells(table, interval)):
            types |= dict.fromkeys(interval, pl.Float64())
    required = names["dispatch_id"], names["kernel_name"]
    return Columns(types, required, free_text=names["kernel_name"], interval=interval)


def counter_names(table: Table) -> dict[str, str]:
    """From the table's name to the counter's, for each column that holds a counter or a metric."""
    names = tuple(name for name in other_columns(table) if _COUNTER_NAME.fullmatch(key(name)))
    unfamiliar = tuple(name for name in names if not block_of(_stem(name)))
    labels = {cells.name for cells in _some_cells(table, unfamiliar) if _is_text(cells)}
    names = tuple(name for name in names if name not in labels)
    as_written = any(name in table.names for name in _SPELLINGS["kernel_name"])
    if as_written and not any(" " in name for name in names):
        return {name: name for name in names}
    return _usual_spellings(names)


def other_columns(table: Table) -> list[str]:
    """Those that have a name and do not describe a dispatch."""
    return [
        name
        for name in dict.fromkeys(table.names)
        if name and _letters(_COPY_NUMBER.sub("", key(name))) not in _DESCRIPTIVE
    ]


def _some_cells(table: Table, names: tuple[str, ...]) -> pl.DataFrame:
    return table.ends(Columns(dict.fromkeys(names, pl.String()))) if names else pl.DataFrame()


def _is_text(cells: pl.Series) -> bool:
    """Whether a column is a user's labels, which have no number among them."""
    return cells.count() > 0 and not cells.str.contains(r"^\s*[-+.]?\d[eE\P{L}]*$").any()


def _stem(name: str) -> str:
    return key(name).partition("[")[0].upper()


def _usual_spellings(names: tuple[str, ...]) -> dict[str, str]:
    """Undo a change of letter case or of spacing to the whole header."""
    from rocprof_pipeline.metrics.definitions import builtin

    known = [name for family in builtin().specific.values() for name in family]
    metrics = {spelt(name): name for spelt in (_letters, key) for name in known}

    def usual(name: str) -> str:
        if key(name) in metrics or not block_of(_stem(name)):
            return metrics.get(key(name)) or metrics.get(_letters(name), name.replace(" ", "_"))
        return re.sub("_(SUM|AVR|MIN|MAX)$", lambda end: end[0].lower(), key(name).upper())

    return {name: usual(name) for name in names}
