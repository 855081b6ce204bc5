"""What every reader gives, whatever its format.

A reader states what its files say, under the source's own IDs. Keys, hosts, passes, coordinates
and checks are `assembly`'s job, so that they are done once for all formats.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache

import polars as pl

from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.readers.code_objects import CodeObject
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.tables.declarations import PROCESS_COLUMNS, TABLES, Table
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import frame_schema

# The `agent_id` of rows and blocks whose source does not name an agent.
NO_AGENT = -1

_COMPUTED = {"capture_id", "dispatch_key", "kernel_key", "duration_ns"}
_COMPUTED |= {column.name for column in PROCESS_COLUMNS}


def _stated(table: Table) -> pl.Schema:
    """In place of a key, a reader gives the source's own ID."""
    schema, left_out = frame_schema(table.name), {*_COMPUTED, *table.computed}
    ids = ["kernel_id"] * ("kernel_key" in schema)
    ids += ["code_object"] * (table.name == "kernels")
    ids += ["replay", "dispatch_id"] * (table.owner == "dispatch")
    kept = {name: kind for name, kind in schema.items() if name not in left_out}
    return pl.Schema({**{name: pl.Int64() for name in ids if name not in kept}, **kept})


# The columns that a reader may give. It leaves out those that its source lacks. IDs need only be
# consistent within one `Process`.
STATED = {name: _stated(table) for name, table in TABLES.items()}


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a table, with columns of `STATED`."""

    table: str
    frame: pl.DataFrame


Item = Rows | Block | Diagnostic


@dataclass(frozen=True, eq=False)
class Section:
    """A part of a source that can be read on its own, in batches of some megabytes.

    `gives` names its tables, with "samples" for blocks. `read` can be called again, and from any
    thread. What it can salvage it yields, with a diagnostic; else it raises `SourceError`.

    A dispatch (`dispatch_id` and `replay`) comes at most once in a section, and its samples in one
    block. Where two sections list it, as a kernel trace and a counter file do, the earlier
    section's values win and the later fills its nulls. Kernels and definitions may repeat.

    `read_some(dispatch_ids)` is for a source that can pass over samples cheaply. It yields at
    least the blocks of those dispatches.

    A process of many files says which `files` a section reads, and if all its rows are of one
    dispatch, that `dispatch_id`. One that `rereads` the records of another finds the same faults,
    which count once.
    """

    gives: frozenset[str]
    read: Callable[[], Iterator[Item]]
    read_some: Callable[[Sequence[int]], Iterator[Item]] | None = None
    files: Sequence[SourceFile] = ()
    dispatch_id: int | None = None
    rereads: bool = False


class Sampled(IntEnum):
    """What a source's PC samples tell of their places. The greater, the better."""

    NONE = 0
    ADDRESS = 1
    TEXT = 2
    BOTH = 3


@cache
def _no_agents() -> pl.DataFrame:
    return pl.DataFrame(schema=STATED["agents"])


@dataclass(eq=False)
class Process:
    """One profiled process, known from a quick look at its files.

    `prefix` is the output name that its files share, by which the forms of one run in one folder
    are matched. `start_ns` and `end_ns` bound its life, or as much of it as that look shows.
    `counted` says whether it has counters. `pass_id` is set only by a format that holds several
    passes in one folder; processes with the same `run` are one capture for certain.

    `guid` is the profiler's name for the process, in lower case with hyphens. `started_s` is when
    its command began, in seconds by a calendar clock. `likely_rank` is a number that is its rank
    if other processes began with it, and else may only count the user's runs.

    One that `adds` has only further tables of a process that another format states, and is joined
    to that by its GUID, its ID, its times and where it lies. Its `dispatch_id`s are that process's,
    and its agents are matched by `node_id`. If there is none to join, it stands alone.

    `handles` has the SDK's handles of its agents, each with its `agent_id` if that is known. One
    with a `home` adds only to a process in that folder or just below it. `traced` lists the handle
    and the dispatch ID of each thread trace. `code_objects` complete kernels and source lines.

    If the quick look may have missed damage, `look_closer` gives what a pass over the file finds.
    """

    files: list[SourceFile]
    format: str
    prefix: str
    sections: list[Section] = field(default_factory=list)
    agents: pl.DataFrame = field(default_factory=lambda: _no_agents().clone())
    diagnostics: list[Diagnostic] = field(default_factory=list)
    # Those of `files` that a capture's ID leaves out, since lakes hold the run under that ID.
    not_in_id: list[SourceFile] = field(default_factory=list)
    counted: bool = False
    pid: int | None = None
    host: str | None = None
    rank: int | None = None
    likely_rank: int | None = None
    job_id: str | None = None
    guid: str | None = None
    command: str | None = None
    tool_version: str | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    started_s: int | None = None
    pass_id: int | None = None
    run: str | None = None
    adds: bool = False
    # Whether its format only numbers GPUs. Each rank or file then has its own, whatever the number.
    numbers_gpus: bool = False
    # Whether users name its file, where of rocprofv3's output they name the folder.
    named_by_file: bool = False
    # Whether it is read whole, on one thread, beside the other such processes of its capture.
    side_by_side: bool = False
    simulated: bool = False
    merged: bool = False  # One dispatch holds readings of several executions.
    # Whether the `dimensions` of its spans rest on the order of values that have no instance IDs.
    bare_values: bool = False
    handles: dict[int, int | None] = field(default_factory=dict)
    sampled: Sampled = Sampled.NONE
    home: str | None = None
    traced: list[tuple[int, int]] = field(default_factory=list)
    code_objects: list[CodeObject] = field(default_factory=list)
    look_closer: Callable[[], list["Process"]] | None = None


@dataclass(frozen=True)
class Format:
    """`recognise` judges a file by its `head`, and never raises.

    `processes` gets all the recognised files of one folder. A file that yields no process gets a
    diagnostic instead, so that one bad file costs only itself. Of several forms of one run, the
    one with the highest `precedence` is read. Formats are asked in that order too.

    `claims` picks files by their names before any is opened, for a format that has thousands.
    """

    name: str
    recognise: Callable[[SourceFile], bool]
    processes: Callable[[list[SourceFile]], Iterable[Process | Diagnostic]]
    precedence: int = 0
    claims: Callable[[list[SourceFile]], list[SourceFile]] = lambda _: []
