"""The panels of one capture: its launches, sorted into kinds of GPU and into groups."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from rocprof_pipeline.analysis.panels.evaluating import Groups
from rocprof_pipeline.analysis.panels.files import PanelFiles
from rocprof_pipeline.analysis.panels.machine import DENOMINATORS, Machine
from rocprof_pipeline.analysis.panels.readings import (
    DESCRIPTIVE,
    Filled,
    Readings,
    counter_sets,
    is_workload,
    level_passes,
    stated,
)
from rocprof_pipeline.analysis.panels.syntax import postfix
from rocprof_pipeline.analysis.panels.table import SOURCE, PanelTable
from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.kernels.threads import pool_of
from rocprof_pipeline.query.lazy import Request, about, lazy_frame
from rocprof_pipeline.query.scope import (
    Scope,
    one_for_each_launch,
)
from rocprof_pipeline.query.selection import By, Selection
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError

_OF_KERNELS = ("vgpr_count", "accum_vgpr_count", "sgpr_count")
_KEYS = ("dispatch_key", "launch_key", "kernel_key", "agent_id", "pass_id", "timed")


_CELL = {
    **dict.fromkeys(("metric_id", "table", "metric", "column", "unit"), pl.String()),
    "value": pl.Float64(),
    **dict.fromkeys(("reason", "caveat"), pl.String()),
}


def panels(
    selection: Selection, folder: str | os.PathLike[str] | None, normalization: str, by: By | None
) -> pl.LazyFrame:
    if normalization not in DENOMINATORS:
        choices = ", ".join(DENOMINATORS)
        raise ProfilerError(f"The normalization is one of {choices}, not {normalization!r}.")
    files = PanelFiles(folder)
    keys = selection.keys(by or (), allow_none=True)

    def produce(request: Request) -> Iterator[pl.DataFrame]:
        for scope in selection.scopes(about(request.conditions, selection.options.capture_columns)):
            frames = list(_of_capture(scope, files, normalization, keys))
            scope.options.journal.announce(scope.capture.diagnostics())
            yield from (scope.labelled(frame, request.columns) for frame in frames)

    labels = {name: selection.schema[name] for name in ("capture_id", *keys)}
    return lazy_frame(labels | _CELL, produce)


def _of_capture(
    scope: Scope, files: PanelFiles, normalization: str, by: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """A frame for each kind of GPU, with the columns `by` and then those of the cells."""
    with pool_of(1) as beside:
        beside.submit(_prepare, files, scope.capture.description.architectures or [])
        capture, dispatches = scope.capture, _dispatches(scope, by)
    for machine, launches in _by_machine(capture, _launches(capture, dispatches)):
        per = normalization.replace("_", " ")
        cells = files.cells(machine.architecture, dict(machine.stated), per)
        readings = _readings(scope, dispatches, launches["launch_key"])
        table = PanelTable(cells, machine, readings, normalization)
        groups = launches.group_by("group", maintain_order=True).agg(
            pl.len(), pl.first("key"), kernels=pl.n_unique("kernel_key")
        )
        frame = table.frame(Groups(groups["len"].cast(pl.Int64).to_numpy()))
        diagnostics = table.diagnostics
        if (groups["kernels"] > 1).any():
            message = "a mean is over the dispatches of several kernels"
            diagnostics.append(Diagnostic("panel_mixes_kernels", SOURCE, message))
        if isinstance(readings, Filled):
            message = "a dispatch takes the counters that it lacks from others of its kernel"
            diagnostics.append(Diagnostic("panel_multiplexed", SOURCE, message))
        scope.options.journal.report(capture, diagnostics)
        keys = groups["key"].struct.unnest()[frame["group"]].get_columns() if by else []
        yield pl.DataFrame([*keys, *frame.drop("group")])


def _prepare(files: PanelFiles, architectures: Sequence[str]) -> None:
    """Fill caches while the capture is read. Whatever fails here fails again where it counts."""
    for architecture in architectures:
        for cell in files.cells(architecture, {"total_l2_chan": 1}):
            postfix(cell.formula or "None")


def _dispatches(scope: Scope, by: Sequence[str]) -> pl.DataFrame:
    """With the columns `by` as a `key`."""
    own = [name for name in DESCRIPTIVE.values() if name not in _OF_KERNELS]
    columns = dict.fromkeys([*_KEYS, *own, "kernel_name", "stored_duration_ns", *by])
    kernels = scope.capture.read("kernels", ["kernel_key", *_OF_KERNELS])
    return (
        scope.read_dispatches(list(columns))
        .join(kernels, "kernel_key", "left")
        .with_columns(key=pl.struct(by) if by else 0)
    )


def _readings(scope: Scope, dispatches: pl.DataFrame, launches: pl.Series) -> Readings:
    capture = scope.capture
    duration = pl.coalesce("stored_duration_ns", "duration_ns").alias("duration_ns")
    if stated(capture, "wide_passes"):  # Joining them takes the mean of their times.
        duration = duration.mean().over("launch_key")
    if is_workload(capture) and scope.capture.read_passes() == 1:
        sets = counter_sets(capture)
        if sets is not None:
            whole = _dispatches(replace(scope, filters=()), ())
            return Filled(capture, whole.with_columns(duration), sets, launches)
    rows = launches.to_frame().with_row_index("row")
    return Readings(capture, dispatches.join(rows, "launch_key").with_columns(duration), len(rows))


def _launches(capture: Capture, dispatches: pl.DataFrame) -> pl.DataFrame:
    """A row a launch, by `group`, which numbers the keys in the order of their first launch."""
    in_level_file = pl.col("pass_id").is_in(list(level_passes(capture).values()))
    if is_workload(capture) and (counted := {each.pass_id for each in capture.read_layouts()}):
        # A pass without counters only times the launches of the others.
        dispatches = dispatches.filter(
            pl.col("pass_id").is_in(counted).and_(~in_level_file).any().over("launch_key")
        )
    return (
        one_for_each_launch(dispatches.filter(~in_level_file))
        .with_columns(group=pl.min("launch_key").over("key"))
        .sort("group", "launch_key")
    )


def _by_machine(capture: Capture, launches: pl.DataFrame) -> list[tuple[Machine, pl.DataFrame]]:
    agents: dict[Machine, list[int]] = {}
    for row in capture.read("agents").join(launches, "agent_id", "semi").iter_rows(named=True):
        agents.setdefault(Machine.of(row), []).append(row["agent_id"])
    parts = [(kind, launches.filter(pl.col("agent_id").is_in(ids))) for kind, ids in agents.items()]
    if sum(part["group"].n_unique() for _, part in parts) > launches["group"].n_unique():
        raise ProfilerError(
            f"{capture.name} ran on GPUs of several kinds, and a panel describes one. Filter on "
            "agent_id, or add it to `by`."
        )
    return parts
