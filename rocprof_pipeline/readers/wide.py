"""Tables with a row a dispatch and a column a counter.

rocprof v1, rocprofv2 and rocprofiler-compute write them, and users pivot rocprofv3's into them.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.counters.blocks import block_of, dimensions
from rocprof_pipeline.counters.layouts import Block, Dimensions, Layout, Span
from rocprof_pipeline.readers.delimited import MATRIX, Columns, CsvTable, find_table, key
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.records import NO_AGENT, STATED, Item, Process, Rows, Section
from rocprof_pipeline.readers.sdk.rows import KERNEL_TRAITS, kernel_ids, without_zero_times
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic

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
_INSTANCE = re.compile(r"(\w+)\[(0|[1-9]\d{0,4})\]")
# Every GPU that these tools know has a multiple of this many L2 channels.
_CHANNEL_GROUP = 16
# A row that repeats a dispatch ID is numbered by its position, plus this.
RENUMBERED_FROM = 10**10
_TIMES = ("start_ns", "end_ns")


@lru_cache(1 << 13)
def _letters(name: str) -> str:
    """What `BeginNs` and `Begin Ns` share, or `gpu-id` and `GPU_ID`."""
    return key(name).replace("_", "").replace("-", "")


_DESCRIPTIVE = {_letters(name) for names in (*_SPELLINGS.values(), _UNUSED) for name in names}


def find_dispatch_table(file: SourceFile) -> CsvTable | None:
    """The file's table, if its rows have the number and the kernel of a dispatch."""
    found = (
        find_table(file, number, kernel)
        for number in _SPELLINGS["dispatch_id"]
        for kernel in _SPELLINGS["kernel_name"]
    )
    table = next(filter(None, found), None)
    return table and _as_in_rows(table)


def _as_in_rows(table: CsvTable) -> CsvTable:
    """rocprofv2 of ROCm 6.1 writes v1's header, and leaves `sig` and `obj` out of every row."""
    if not table.has("sig", "obj", "wave_size", "CompleteNs"):
        return table
    names = tuple(name for name in table.names if key(name) not in ("sig", "obj"))
    widths = table.header.widths(table.file.head)
    if 2 * widths.count(len(names)) <= len(widths):
        return table
    return replace(table, header=replace(table.header, names=names))


def is_long(table: CsvTable) -> bool:
    return table.has("Counter_Name", "Counter_Value")


def descriptive_names(table: CsvTable) -> dict[str, str]:
    """From our name to the table's, for the descriptive columns that it has."""
    spelt = {_letters(name): name for name in reversed(table.names)}
    return {
        ours: spelt[_letters(name)]
        for ours, spellings in _SPELLINGS.items()
        for name in reversed(spellings)
        if _letters(name) in spelt
    }


def descriptive_columns(table: CsvTable) -> Columns:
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


def counter_names(table: CsvTable) -> dict[str, str]:
    """From the table's name to the counter's, for each column that holds a counter or a metric."""
    names = tuple(name for name in other_columns(table) if _COUNTER_NAME.fullmatch(key(name)))
    unfamiliar = tuple(name for name in names if not block_of(_stem(name)))
    labels = {cells.name for cells in _some_cells(table, unfamiliar) if _is_text(cells)}
    names = tuple(name for name in names if name not in labels)
    as_written = any(name in table.names for name in _SPELLINGS["kernel_name"])
    if as_written and not any(" " in name for name in names):
        return {name: name for name in names}
    return _usual_spellings(names)


def other_columns(table: CsvTable) -> list[str]:
    """Those that have a name and do not describe a dispatch."""
    return [
        name
        for name in dict.fromkeys(table.names)
        if name and _letters(_COPY_NUMBER.sub("", key(name))) not in _DESCRIPTIVE
    ]


def _some_cells(table: CsvTable, names: tuple[str, ...]) -> pl.DataFrame:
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


@dataclass(frozen=True)
class Arrangement:
    """`columns` names the counter column behind each slot of `layout`."""

    layout: Layout
    columns: tuple[str, ...]
    scattered: tuple[str, ...]

    def diagnostics(self, source: str) -> Iterator[Diagnostic]:
        if self.scattered:
            message = f"the columns {self.scattered[0]}[n] are not one for each of its instances"
            yield Diagnostic("partial_channels", source, message, len(self.scattered))


def arrange(names: Iterable[str], agent: Agent, aliases: Mapping[str, str]) -> Arrangement:
    """Lay out counter columns. `aliases` gives some of them a second name."""
    spans: dict[Span, list[str]] = {}
    indices: dict[str, set[int]] = defaultdict(set)
    names = dict.fromkeys(names)
    for name in names:
        if instance := _INSTANCE.fullmatch(name):
            indices[instance[1]].add(int(instance[2]))
        else:
            spans[Span(name, 1, summed=True)] = [name]
    scattered = []
    for counter, found in indices.items():
        columns = [f"{counter}[{index}]" for index in sorted(found)]
        shape = dimensions(agent, block_of(counter) or "")
        if counter not in names and _are_all(found, shape):
            spans[Span(counter, len(found), shape)] = columns
        else:
            spans |= {Span(column, 1, ()): [column] for column in columns}
            scattered.append(counter)
    spans |= {Span(alias, 1, summed=True): [name] for name, alias in aliases.items()}
    slots = tuple(column for columns in spans.values() for column in columns)
    return Arrangement(Layout(tuple(spans)), slots, tuple(scattered))


def _are_all(indices: set[int], shape: Dimensions | None) -> bool:
    count = len(indices)
    if max(indices) >= count:
        return False
    if shape is None:
        return count % _CHANNEL_GROUP == 0
    return count == math.prod(extent for _, extent in shape)


def described(frame: pl.DataFrame, names: dict[str, str]) -> pl.DataFrame:
    """The descriptive columns of `frame`, under our names."""
    rows = pl.DataFrame([frame[theirs].alias(ours) for ours, theirs in names.items()])
    agent = pl.col("agent_id") if "agent_id" in rows else pl.lit(None, pl.Int64)
    if rows.schema.get("agent_id") == pl.String:
        agent = agent.str.extract(r"(\d+)").cast(pl.Int64, strict=False)
    return rows.with_columns(
        pl.col("kernel_name").str.strip_chars(), agent_id=agent.fill_null(NO_AGENT)
    )


def with_stored_duration(rows: pl.DataFrame) -> pl.DataFrame:
    if not all(name in rows for name in _TIMES):
        return rows
    duration = pl.col("end_ns") - pl.col("start_ns")
    return rows.with_columns(stored_duration_ns=duration.cast(pl.Float64))


def with_whole_times(rows: pl.DataFrame) -> pl.DataFrame:
    """Times that were stored as doubles, to the nanosecond. Null where their digits are gone."""
    if rows.schema.get("start_ns") != pl.Float64:
        return rows
    kept = pl.any_horizontal(pl.col(*_TIMES) % 1e6 != 0)
    return rows.with_columns(
        pl.when(kept).then(pl.col(*_TIMES).round().cast(pl.Int64, strict=False))
    )


class Dispatches:
    """The batches of one table, in order. It numbers the kernels and keeps dispatch IDs apart."""

    def __init__(self, source: str, layout: Layout, order: NDArray[np.int64]) -> None:
        self._source, self._layout, self._order = source, layout, order
        self._seen = pl.Series(dtype=pl.Int64)
        self._highest = -np.inf
        self._renumbered = 0

    def items(self, rows: pl.DataFrame, values: NDArray[np.float64]) -> Iterator[Item]:
        """`values` has a row for each of `rows`, and the slots of the layout at `order`."""
        rows = with_whole_times(rows).with_columns(
            kernel_ids(rows[[name for name in KERNEL_TRAITS if name in rows]]),
            dispatch_id=self._distinct(rows["dispatch_id"]),
        )
        yield _stated("kernels", rows.unique("kernel_id", keep="first", maintain_order=True))
        yield _stated("dispatches", rows)
        if not self._layout.spans:
            return
        agents, ids = rows["agent_id"].to_numpy(), rows["dispatch_id"].to_numpy()
        for agent in np.unique(agents):
            block = Block(self._layout, int(agent), ids, values, order=self._order)
            yield block if (agents == agent).all() else block.rows(agents == agent)

    def diagnostics(self) -> Iterator[Diagnostic]:
        if self._renumbered:
            message = f"a dispatch ID repeats; each repeat is numbered from {RENUMBERED_FROM:,}"
            yield Diagnostic("repeated_dispatch_id", self._source, message, self._renumbered)

    def _distinct(self, ids: pl.Series) -> pl.Series:
        repeated = ~ids.is_first_distinct()
        if (ids <= self._highest).any():
            repeated |= ids.is_in(self._seen.implode())
        first = RENUMBERED_FROM + len(self._seen)
        self._seen.append(ids)
        self._highest = max(self._highest, ids.to_numpy().max())
        self._renumbered += int(repeated.sum())
        return pl.int_range(first, first + len(ids), eager=True).zip_with(repeated, ids)


def _stated(table: str, rows: pl.DataFrame) -> Rows:
    return Rows(table, rows.select(name for name in STATED[table] if name in rows))


def wide_process(
    table: CsvTable,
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
    table: CsvTable,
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
    table: CsvTable,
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
    for batch in table.batches(replace(descriptive, types=types, matrix=tuple(counters))):
        if isinstance(batch, Diagnostic):
            yield batch
            continue
        rows = described(batch, names)
        values = batch[MATRIX].to_numpy() if counters else np.empty((batch.height, 0))
        yield from dispatches.items(with_stored_duration(rows) if store_duration else rows, values)
    yield from arrangement.diagnostics(table.file.name)
    yield from dispatches.diagnostics()
