"""The kinds of file, told by their headers, and the columns that are read of each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from rocprof_pipeline.readers.delimited import Columns, CsvTable, find_table
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.tables.agents import PROPERTIES
from rocprof_pipeline.tables.diagnostics import Diagnostic

INTERVAL = ("Start_Timestamp", "End_Timestamp")
AGENT_LABELS = ("Agent_Id", "Source_Agent_Id", "Destination_Agent_Id")


@dataclass(frozen=True, eq=False)
class Kind:
    """A file is of this kind if its header has all the names of one of `signs`."""

    holds: str
    signs: tuple[tuple[str, ...], ...]
    columns: Columns | None = None


def _columns(
    integers: str,
    texts: str,
    required: str,
    free_text: str | None,
    listed: tuple[str, str] | None = None,
) -> Columns:
    types: dict[str, pl.DataType] = {
        **dict.fromkeys([*integers.split(), *INTERVAL], pl.Int64()),
        **dict.fromkeys([*texts.split(), "Guid"], pl.String()),
        **({listed[0]: pl.String(), listed[1]: pl.Float64()} if listed else {}),
    }
    return Columns(types, tuple(required.split()), free_text, INTERVAL, listed)


_DISPATCH = """Dispatch_Id Correlation_Id Queue_Id Thread_Id Kernel_Id LDS_Block_Size Scratch_Size
    VGPR_Count Accum_VGPR_Count SGPR_Count"""

_STREAMED = _columns(
    f"{_DISPATCH} Process_Id Grid_Size Workgroup_Size Timestamp",
    "Agent_Id Kernel_Name Counter_Name",
    "Dispatch_Id Counter_Name Counter_Value Timestamp",
    "Kernel_Name",
)
STREAMING = Kind(
    "streaming counter samples",
    (("Agent_Id", "Counter_Value", "Timestamp"),),
    replace(_STREAMED, types={**_STREAMED.types, "Counter_Value": pl.Float64()}),
)
PC_SAMPLES = Kind(
    "PC samples",
    (("Sample_Timestamp", "Exec_Mask"), ("Instruction", "Instruction_Comment")),
    _columns(
        "Sample_Timestamp Dispatch_Id Correlation_Id Wave_Issued_Instruction Wave_Count",
        "Exec_Mask Instruction Instruction_Comment Instruction_Type Stall_Reason",
        "Dispatch_Id",
        "Instruction_Comment",
    ),
)
COUNTERS = Kind(
    "counters",
    (("Agent_Id", "Counter_Name"), ("Agent_Id", "Counter_Value"), ("Process_Id", "Counter_Value")),
    _columns(
        f"{_DISPATCH} Process_Id Grid_Size Workgroup_Size",
        "Agent_Id Kernel_Name",
        "Dispatch_Id Kernel_Name Counter_Name Counter_Value",
        "Kernel_Name",
        listed=("Counter_Name", "Counter_Value"),
    ),
)
KERNELS = Kind(
    "kernel times",
    (
        ("Kind", "Kernel_Id"),
        ("Kind", "Kernel_Name", *INTERVAL),
        ("Agent_Id", "Kernel_Name", "Grid_Size_X", *INTERVAL),
    ),
    _columns(
        f"""{_DISPATCH} Stream_Id Private_Segment_Size Group_Segment_Size Grid_Size_X Grid_Size_Y
        Grid_Size_Z Workgroup_Size_X Workgroup_Size_Y Workgroup_Size_Z""",
        "Agent_Id Kernel_Name",
        "Kernel_Name",
        "Kernel_Name",
    ),
)
CALLS = Kind(
    "API calls",
    (("Domain", "Function", *INTERVAL),),
    _columns("Process_Id Thread_Id Correlation_Id", "Domain Function", "Domain", "Function"),
)
COPIES = Kind(
    "memory copies",
    (("Direction", "Source_Agent_Id"), ("Direction", "Kind", *INTERVAL)),
    _columns(
        "Stream_Id Correlation_Id",
        "Direction Source_Agent_Id Destination_Agent_Id",
        "Direction",
        None,
    ),
)
ALLOCATIONS = Kind(
    "memory allocations",
    (("Kind", "Operation", "Allocation_Size"), ("Kind", "Operation", "Alloc_Flags")),
    _columns(
        "Allocation_Size Thread_Id Correlation_Id",
        "Kind Operation Agent_Id Address",
        "Operation",
        None,
    ),
)
AGENTS = Kind(
    "agents",
    (("Logical_Node_Id", "Agent_Type"),),
    _columns(
        " ".join(["node_id", "logical_node_id", *PROPERTIES]),
        "agent_type name product_name hive_id",
        "logical_node_id",
        "product_name",
    ),
)
STATISTICS = Kind("statistics", (("Name", "Calls", "TotalDurationNs", "MinNs", "StdDev"),))

_KINDS = (
    *(STREAMING, COUNTERS, KERNELS, CALLS, COPIES, AGENTS, STATISTICS, ALLOCATIONS),
    PC_SAMPLES,
    Kind("graph launches", (("Graph_Exec_Id", "Kernel_Dispatch_Count"),)),
    Kind("other runtime events", (("Kind", "Correlation_Id", *INTERVAL), ("Kind", "Operation"))),
)


@dataclass(frozen=True, eq=False)
class Part:
    """The records of one file: all of them, or those of one process, which `own` tells."""

    kind: Kind
    table: CsvTable
    own: pl.Expr | None = None

    @classmethod
    def of(cls, file: SourceFile) -> "Part | None":
        for kind in _KINDS:
            for sign in kind.signs:
                if table := find_table(file, *sign):
                    return cls(kind, table)
        # A trace that has lost many columns looks like rocprofv2's table, but for its name.
        named = "kernel_trace" in file.basename and find_table(file, "Kernel_Name", *INTERVAL)
        return cls(KERNELS, named) if named and not named.has("GPU_ID") else None

    @property
    def file(self) -> SourceFile:
        return self.table.file

    def lacks(self, column: str) -> bool:
        """Whether files of its kind have the column, and this one does not."""
        return column in self._columns().types and not self.table.has(column)

    def only(self, own: pl.Expr) -> "Part":
        return replace(self, own=own)

    @cached_property
    def ends(self) -> pl.DataFrame:
        """Some of the first records and some of the last, or the first of a process at neither."""
        found = self._own(self.table.ends(self._columns()))
        return found if found.height or self.own is None else next(self.frames(), found)

    def samples(self, name: str) -> pl.Series:
        """Of one column, from between the `ends`."""
        return self.table.samples(Columns({name: self._columns().types[name]}))[name]

    def batches(self, *names: str) -> Iterator[pl.DataFrame | Diagnostic]:
        """The named columns and those that every record must have; by default, all."""
        for item in self.table.batches(self._columns(*names)):
            if isinstance(item, Diagnostic):
                yield item
            elif (frame := self._own(item)).height:
                yield frame

    def frames(self, *names: str) -> Iterator[pl.DataFrame]:
        """For a survey, whose troubles the reading proper will report."""
        return (item for item in self.batches(*names) if isinstance(item, pl.DataFrame))

    def distinct(self, *names: str) -> pl.DataFrame:
        """Every combination of the values of columns that the file has."""
        found = (frame.select(names).unique(maintain_order=True) for frame in self.frames(*names))
        return pl.concat([self.ends.select(names).clear(), *found]).unique(maintain_order=True)

    def _own(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame if self.own is None else frame.filter(self.own)

    def _columns(self, *names: str) -> Columns:
        columns = self.kind.columns
        assert columns
        if self.kind is KERNELS and self.table.has("Dispatch_Id"):
            columns = replace(columns, required=("Dispatch_Id", *columns.required))
        if not names:
            return columns
        kept = {
            *names,
            *columns.required,
            *([] if self.own is None else self.own.meta.root_names()),
        }
        types = {name: kind for name, kind in columns.types.items() if name in kept}
        return replace(columns, types=types)
