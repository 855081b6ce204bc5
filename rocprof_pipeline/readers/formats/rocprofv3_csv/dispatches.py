"""Dispatches and their kernels, from a row of either the kernel trace or the counter file."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.readers.formats.rocprofv3_csv.agents import Labels
from rocprof_pipeline.readers.formats.rocprofv3_csv.kinds import INTERVAL, Part
from rocprof_pipeline.readers.records import STATED, Rows
from rocprof_pipeline.readers.sdk.rows import KERNEL_TRAITS, count_earlier, kernel_ids
from rocprof_pipeline.readers.wide import RENUMBERED_FROM
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import ROWS_A_QUERY, repeated, with_series

MAX_REPLAYS = 256

_RENAMED = {
    "Start_Timestamp": "start_ns",
    "End_Timestamp": "end_ns",
    "Allocation_Size": "bytes",
    "LDS_Block_Size": "lds_bytes",
    "Group_Segment_Size": "lds_bytes",
    "Scratch_Size": "scratch_bytes",
    "Private_Segment_Size": "scratch_bytes",
    **{f"Grid_Size_{axis}": f"grid_{axis.lower()}" for axis in "XYZ"},
    **{f"Workgroup_Size_{axis}": f"workgroup_{axis.lower()}" for axis in "XYZ"},
}


def renamed(records: pl.DataFrame) -> pl.DataFrame:
    """The records with the tables' names for their columns."""
    names = {_RENAMED.get(name, name.lower()): name for name in records.columns}
    frame = records[list(names.values())]
    frame.columns = list(names)
    return frame


def stated(table: str, records: pl.DataFrame) -> Rows:
    present = set(records.columns)
    return Rows(table, records[[name for name in STATED[table] if name in present]])


def described(records: pl.DataFrame, labels: Labels) -> pl.DataFrame:
    """Renamed records, a row a dispatch, with their agents, kernels and sizes worked out."""
    made = {
        "kernel_name": records["kernel_name"].str.strip_chars(),
        "agent_id": labels.ids(records["agent_id"])
        if "agent_id" in records
        else repeated(None, pl.Int64(), records.height),
    }
    for size in ("grid", "workgroup"):
        x, y, z = (f"{size}_{axis}" for axis in "xyz")
        if {x, y, z} <= set(records.columns):
            made[f"{size}_size"] = records[x] * records[y] * records[z]
    records = with_series(records, **made)
    # The file's own IDs will not do: ROCm 6.2 has none, and `--kernel-rename` gives one many names.
    told_by = ("kernel_id", "kernel_name") if "kernel_id" in records else KERNEL_TRAITS
    kernels = records[[name for name in told_by if name in records]]
    return with_series(records, kernel_id=kernel_ids(kernels))


def dispatch_rows(dispatches: pl.DataFrame, source: str) -> Iterator[Rows | Diagnostic]:
    """The rows of `described` records, each with its `replay`."""
    beyond = dispatches["replay"].to_numpy() >= MAX_REPLAYS
    if beyond.any():
        message = f"a Dispatch_Id comes over {MAX_REPLAYS} times; the further records are left out"
        yield Diagnostic("damaged_record", source, message, int(beyond.sum()))
        dispatches = dispatches.filter(~beyond)
    kernels = stated("kernels", dispatches).frame
    if kernels.height > ROWS_A_QUERY:  # Kernels may repeat, but they stay in memory.
        kernels = kernels[np.sort(np.unique(kernels["kernel_id"], return_index=True)[1])]
    yield Rows("kernels", kernels)
    yield stated("dispatches", dispatches)


class Repeats:
    """Tells apart the executions that bear one dispatch ID, over all the batches of a file.

    They are the replays of one launch, unless the files of several processes were joined. Then each
    is a launch of its own, and the IDs of the n-th repeat are raised by n times `RENUMBERED_FROM`.
    """

    def __init__(self, part: Part) -> None:
        self._part = part
        self._seen: list[NDArray[np.int64]] = []
        self._renumbered = 0

    def numbered(self, executions: pl.DataFrame) -> pl.DataFrame:
        """`renamed` records, one for each execution, with their `replay`."""
        turns = count_earlier(executions["dispatch_id"].to_numpy(), self._seen)
        if not turns.any() or self._joined is None:
            return with_series(executions, replay=pl.Series(turns))
        keys = self._joined.columns[:-1]
        listed = executions.select(keys).join(
            self._joined, keys, "left", nulls_equal=True, maintain_order="left"
        )
        # A row that comes twice to the letter is one execution, whoever made it.
        again = executions.select(pl.int_range(pl.len()).over(keys)).to_series()
        raised = listed["turn"].fill_null(0) * RENUMBERED_FROM
        self._renumbered += int((raised > 0).sum())
        ids = pl.col("^(dispatch|correlation)_id$")
        return executions.with_columns(ids + raised, replay=again)

    def diagnostics(self) -> Iterator[Diagnostic]:
        if self._renumbered:
            seen = "it joins the dispatches of several processes"
            message = f"{seen}; each repeat of a Dispatch_Id is numbered from {RENUMBERED_FROM:,}"
            yield Diagnostic(
                "repeated_dispatch_id", self._part.file.name, message, self._renumbered
            )

    @cached_property
    def _joined(self) -> pl.DataFrame | None:
        """Each execution in the file with its `turn`, or None if all repeats are replays."""
        names = filter(self._part.table.has, ("Dispatch_Id", "Thread_Id", "Agent_Id", *INTERVAL))
        executions = renamed(self._part.distinct(*names))
        if _are_replays(executions):
            return None
        return executions.with_columns(turn=pl.int_range(pl.len()).over("dispatch_id"))


def _are_replays(executions: pl.DataFrame) -> bool:
    """One thread replays a launch on one GPU, one execution after the other.

    Ranks in containers may have the same thread and GPU numbers. They show by running at once, or
    by counting their dispatches from the start again.
    """
    ids, start = pl.col("dispatch_id"), pl.col("start_ns")
    launches = executions.drop("start_ns", "end_ns", strict=False).unique()
    if not launches["dispatch_id"].is_unique().all():
        return False
    if not {"start_ns", "end_ns"} <= set(executions.columns):
        return True
    timed = executions.filter(start > 0).sort(start, ids)
    overlaps = (start < pl.col("end_ns").shift()).over(ids)
    returns = ~ids.is_first_distinct() & (ids != ids.shift())
    lowest = ids.rank("dense") <= 2
    again = returns.any() & (ids.filter(lowest & ids.is_duplicated()).n_unique() == 2)
    return not timed.select(overlaps.any() | again).item()
