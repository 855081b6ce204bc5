"""One wide table as one process."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from rocprof_pipeline.readers.delimited import Columns, Table
from rocprof_pipeline.readers.records import Item, Process, Section
from rocprof_pipeline.readers.sdk.rows import without_zero_times
from rocprof_pipeline.readers.wide.columns import (
    counter_names,
    descriptive_columns,
    descriptive_names,
    other_columns,
)
from rocprof_pipeline.readers.wide.dispatches import (
    Dispatches,
    described,
    with_stored_duration,
    with_whole_times,
)
from rocprof_pipeline.readers.wide.spans import arrange
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic


def wide_process(
    table: Table,
    format: str,
    agent: Agent,
    *,
    aliases: Mapping[str, str] | None = None,
    store_duration: bool = False,
) -> Process:
    """`agent` tells how many instances a counter has. `aliases` gives counters a second name."""
    counters = counter_names(table)
    present = {name: alias for name, alias in (aliases or {}).items() if name in counters.values()}
    columns = descriptive_columns(table)
    read = partial(_read, table, columns, counters, agent, present, store_duration)
    process = table_process(table, format, columns, read, counted=bool(counters))
    if ignored := [name for name in other_columns(table) if name not in counters]:
        message = f"the column {ignored[0][:80]!r} is not read"
        process.diagnostics.append(
            Diagnostic("column_not_read", table.file.name, message, len(ignored))
        )
    return process


def table_process(
    table: Table,
    format: str,
    columns: Columns,
    read: Callable[[], Iterator[Item]],
    *,
    counted: bool,
) -> Process:
    """A process that is a run of its own, with what its first and last rows show."""
    file = table.file
    gives = {"kernels", "dispatches", "samples"} if counted else {"kernels", "dispatches"}
    process = Process([file], format, file.basename, [Section(frozenset(gives), read)])
    # Each of these tools may run a program several times to fill one table.
    process.counted, process.merged, process.run = counted, counted, file.path
    rows = with_whole_times(described(table.ends(columns), descriptive_names(table)))
    if "pid" in rows and rows["pid"].n_unique() == 1:
        process.pid = rows["pid"][0]
    if columns.interval:
        timed = without_zero_times(rows)[0].select(pl.min("start_ns"), pl.max("end_ns"))
        process.start_ns, process.end_ns = timed.row(0)
    return process


def _read(
    table: Table,
    descriptive: Columns,
    counters: dict[str, str],
    agent: Agent,
    aliases: Mapping[str, str],
    store_duration: bool,
) -> Iterator[Item]:
    arrangement = arrange(counters.values(), agent, aliases)
    position = {counter: at for at, counter in enumerate(counters.values())}
    slots = np.array([position[counter] for counter in arrangement.columns], np.int64)
    types = {**descriptive.types, **dict.fromkeys(counters, pl.Float64())}
    dispatches, names = (
        Dispatches(table.file.name, arrangement.layout, slots),
        descriptive_names(table),
    )
    for batch in table.batches(replace(descriptive, types=types)):
        if isinstance(batch, Diagnostic):
            yield batch
            continue
        rows = described(batch, names)
        for name in descriptive.types:  # `drop` would take longer than the copy below.
            batch.drop_in_place(name)
        values = batch.to_numpy()
        yield from dispatches.items(with_stored_duration(rows) if store_duration else rows, values)
    yield from arrangement.diagnostics(table.file.name)
    yield from dispatches.diagnostics()
