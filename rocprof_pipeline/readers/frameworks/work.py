"""Kernels and copies as rows, with what only their launches tell."""

from collections.abc import Iterator

import polars as pl

from rocprof_pipeline.readers.records import STATED, Rows

TABLES = frozenset(("kernels", "dispatches", "graph_kernels", "memory_copies", "memory_fills")) | {
    "api_calls",
    "ranges",
    "operators",
}
GRID = [f"grid_{axis}" for axis in "xyz"]
WORKGROUP = [f"workgroup_{axis}" for axis in "xyz"]
# Every other launch is given its grid in workgroups.
TAKES_WORK_ITEMS = pl.col("function").str.contains("^hip(?:Ext|Hcc)ModuleLaunchKernel")


def stated(table: str, frame: pl.DataFrame) -> Rows:
    return Rows(table, frame[[name for name in STATED[table] if name in frame]])


def plain_name(name: str | None) -> str | None:
    """As rocprofv3 has it. Some collectors leave the suffix of the kernel's descriptor."""
    return name and name.removesuffix(" [clone .kd]").removesuffix(".kd")


def in_work_items(kernels: pl.DataFrame, already: pl.Expr) -> pl.DataFrame:
    """A grid is null where it is 0, or where it is not known whether it is so `already`."""
    is_given = pl.min_horizontal(*GRID, *WORKGROUP) > 0
    grids = (
        pl.when(already).then(grid).when(~already).then(pl.col(grid) * pl.col(workgroup))
        for grid, workgroup in zip(GRID, WORKGROUP, strict=True)
    )
    return kernels.with_columns(
        pl.when(is_given).then(size) for size in [*grids, pl.col(WORKGROUP)]
    )


def numbered(kernels: pl.DataFrame) -> pl.DataFrame:
    """In the order in which they started, with a `dispatch_id`, which these sources lack."""
    in_order = kernels.sort("start_ns", maintain_order=True)
    return in_order.with_columns(dispatch_id=pl.int_range(1, pl.len() + 1))


def kernel_rows(kernels: pl.DataFrame) -> Iterator[Rows]:
    names = kernels["kernel_name"].unique(maintain_order=True).to_frame()
    names = names.with_columns(kernel_id=pl.int_range(pl.len()))
    yield Rows("kernels", names)
    known = kernels.join(names, "kernel_name", "left", nulls_equal=True, maintain_order="left")
    yield stated("dispatches", known)


def copy_rows(copies: pl.DataFrame) -> Rows:
    """Only the GPU that carried a copy out is stated, so the other end is null."""
    direction, gpu = pl.col("direction"), pl.col("agent_id")
    is_from_host = direction.str.starts_with("HOST_TO_DEVICE").fill_null(False)
    ends = {
        "source_agent_id": pl.when(~is_from_host).then(gpu),
        "destination_agent_id": pl.when(direction.str.ends_with("_TO_DEVICE")).then(gpu),
    }
    return stated("memory_copies", copies.with_columns(**ends))
