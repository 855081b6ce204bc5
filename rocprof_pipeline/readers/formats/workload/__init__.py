"""A workload folder of rocprofiler-compute, in any of its layouts, as the passes of one run."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import cast

import polars as pl

from rocprof_pipeline.counters.layouts import Block, Layout
from rocprof_pipeline.readers.delimited.table import CsvTable, find_table
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats import rocpd, rocprof_v1_v2
from rocprof_pipeline.readers.formats.rocprofv3_csv.kinds import CALLS, Part
from rocprof_pipeline.readers.formats.rocprofv3_csv.traces import call_section
from rocprof_pipeline.readers.formats.workload.long_table import accumulators, long_passes
from rocprof_pipeline.readers.locations import natural
from rocprof_pipeline.readers.records import NO_AGENT, Format, Item, Process, Rows
from rocprof_pipeline.readers.topology import sysinfo
from rocprof_pipeline.readers.topology.gpus import agent_rows
from rocprof_pipeline.readers.wide import (
    counter_names,
    described,
    descriptive_columns,
    descriptive_names,
    find_dispatch_table,
    is_long,
    wide_process,
)
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic

NAME = "rocprofiler-compute"
# Each level file has its level counter's integral over cycles under this one name.
ACCUMULATOR = "SQ_ACCUM_PREV_HIRES"

# The tool names a pass after its request file, and all that it leaves of a pass after that.
_PASS = r"(?:pmc_perf_(?:\d+|\w+_ACCUM)|SQC?_\w*LEVEL\w*?)"
_JOINED = "pmc_perf.csv"
_RESULTS = re.compile(rf"(?:results_{_PASS}|pmc_perf_\d+)\.csv")
_LEVEL = re.compile(r"(SQ\w*)\.csv(?:\.gz|\.zst)?")
_RETAINED = re.compile(rf"({_PASS})(?:_\d+)?\.db")
_TRACED = re.compile(rf".*/{_PASS}/(?:ml_api|torch)_trace_[^/]*")
_ACCUMULATED = re.compile(r"results_(?:pmc_perf_)?(SQ\w*?)(?:_ACCUM)?\.csv")
_OPTIONS = "profiling_config.yaml"
_TIMES = "timestamps.csv"
_MULTIPLEXING = re.compile(rb"""^iteration_multiplexing: *["']?(kernel\w*)""", re.MULTILINE)
_CLOCKS = ("%a %b %d %H:%M:%S %Y", "%a %d %b %Y %I:%M:%S %p", "%a %d %b %Y %H:%M:%S")
# Hours ahead of UTC. CST is read as that of America.
_ZONES = {"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6, "CDT": -5, "EST": -5, "EDT": -4}
_ZONES |= {"BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "AWST": 8, "JST": 9, "KST": 9}

Passes = list[list[Process]]


def level_of(file_name: str) -> str | None:
    """The level counter that a file of this name accumulates."""
    match = _LEVEL.fullmatch(file_name)
    return match[1] if match else None


def _recognise(file: SourceFile) -> bool:
    name = file.basename
    if name == _OPTIONS or _TRACED.fullmatch(file.path) or _RETAINED.fullmatch(name):
        return True
    if table := find_dispatch_table(file):
        named = (
            name in (_JOINED, _TIMES, "pmc_dispatch_info.csv")
            or _RESULTS.fullmatch(name)
            or level_of(name)
        )
        # rocprofv3's own tables, whatever the user has called them, have one of these columns.
        is_ours = not table.has("Process_Id") and (is_long(table) or _is_list(table))
        return not table.has("Agent_Id") and bool(named or is_ours)
    ranking = find_table(file, "Kernel_Name", "Count", "Pct")
    return bool(
        ranking or _markers(file) or sysinfo.find_sysinfo(file) or sysinfo.find_roofline(file)
    )


def _is_list(table: CsvTable) -> bool:
    """Whether it only names dispatches, as a saved analysis does, and measures nothing."""
    named = descriptive_names(table).keys() <= {"dispatch_id", "kernel_name", "agent_id", "pid"}
    return named and table.has("Dispatch_ID") and not counter_names(table)


def _markers(file: SourceFile) -> Part | None:
    """`rocpd convert` writes the same columns, with the GUID first."""
    table = find_table(file, "Domain", "Function", "GUID")
    ours = table and (table.header["GUID"] > table.header["Domain"] or "pmc_perf" in file.basename)
    return Part(CALLS, table) if table and ours else None


def _processes(files: list[SourceFile]) -> Iterator[Process | Diagnostic]:
    found = (find_dispatch_table(file) for file in files if not _TRACED.fullmatch(file.path))
    tables = [table for table in found if table and not _is_list(table)]
    machine = _Machine(files)
    passes = _table_passes(tables, machine.agent)
    lost: list[Diagnostic] = []
    if not passes:
        passes, lost = _database_passes(files)
    if passes:
        runs, why = [passes], "the workload's passes hold all that it has"
    else:
        # Tables that are named like a workload's, or were taken out of one, are runs of their own.
        runs = [long_passes(table, NAME, machine.agent) for table in tables if is_long(table)]
        why = "it belongs to a workload whose passes are not beside it"
    processes = [process for run in runs for process in machine.run_of(run)]
    _add_markers(processes, files)
    processes += [] if tables or processes else list(_markers_alone(files))
    for table in () if passes else tables:
        if not is_long(table):
            processes += [
                p for p in rocprof_v1_v2.processes([table.file]) if isinstance(p, Process)
            ]
    read = {file.name for process in processes for file in process.files}
    read.update(loss.source for loss in lost)
    for file in files:
        if file.name not in read:
            cause = "only its way of multiplexing is read" if file.basename == _OPTIONS else why
            lost.append(Diagnostic("file_not_read", file.name, cause))
    if passes:
        processes[0].diagnostics += lost
    yield from processes
    yield from () if passes else lost


def _table_passes(tables: list[CsvTable], agent: Agent) -> Passes:
    """The joined table, or else the tables that would make it, and then the level files."""
    by_name = {table.file.basename: table for table in tables}
    names = sorted(by_name, key=natural)

    def passes_of(name: str) -> Passes:
        table = by_name[name]
        return long_passes(table, NAME, agent) if is_long(table) else [[_wide(table, agent)]]

    def apart() -> Passes:
        results = filter(_RESULTS.fullmatch, names)
        return [[process for its in passes_of(name) for process in its] for name in results]

    passes = passes_of(_JOINED) if _JOINED in by_name else apart()
    if _JOINED in by_name and is_long(by_name[_JOINED]) and by_name[_JOINED].has("GUID"):
        # A joined table is left as it is when the folder is profiled again, and may be cut short.
        joined = {process.guid for its in passes for process in its}
        cut = any(diagnostic.severity == "data_loss" for diagnostic in passes[0][0].diagnostics)
        single = apart()
        guids = {process.guid for its in single for process in its} - {None}
        if not guids <= joined or (cut and guids == joined):
            passes = single
    levels = sorted(filter(level_of, names), key=lambda name: (len(name), name))
    passes += [its for name in levels for its in passes_of(name)] if passes else []
    if {_JOINED, _TIMES} <= by_name.keys() and _has_others_times(by_name[_JOINED], by_name[_TIMES]):
        for process in (process for its in passes for process in its):
            _change_items(process, _without_times)
        message = f"its times are those of other dispatches, so times are taken from {_TIMES}"
        passes[0][0].diagnostics.append(
            Diagnostic("misplaced_times", by_name[_JOINED].file.name, message)
        )
        passes += passes_of(_TIMES)
    return passes


def _has_others_times(joined: CsvTable, times: CsvTable) -> bool:
    """The join drops dispatches that some pass lacks, and times are then filled in row by row."""

    def starts(table: CsvTable, rows: pl.DataFrame) -> pl.DataFrame:
        rows = described(rows, descriptive_names(table))
        return rows.select("dispatch_id", pl.col("start_ns").cast(pl.Float64)).drop_nulls()

    ours, theirs = descriptive_columns(joined), descriptive_columns(times)
    if is_long(joined) or not (ours.interval and theirs.interval):
        return False
    some = starts(joined, joined.ends(ours))
    if some["start_ns"].max() == starts(times, times.ends(theirs))["start_ns"].max():
        return False
    every = starts(times, times.read(theirs)[0]).unique("start_ns", keep="none")
    pairs = some.join(every, "start_ns")
    return (pairs["dispatch_id"] - pairs["dispatch_id_right"]).n_unique() > 1


def _without_times(item: Item) -> Item:
    times = ("start_ns", "end_ns", "stored_duration_ns")
    return (
        Rows(item.table, item.frame.drop(times, strict=False)) if isinstance(item, Rows) else item
    )


def _wide(table: CsvTable, agent: Agent) -> Process:
    name, aliases = table.file.basename, accumulators(table.names)
    accumulated = _ACCUMULATED.fullmatch(name)
    if level := accumulated[1] if accumulated else level_of(name):
        aliases[ACCUMULATOR] = f"accumulate({level},HIGH_RES)"
    process = wide_process(table, NAME, agent, aliases=aliases, store_duration=True)
    if level and name.endswith("_ACCUM.csv") and not table.has(f"{level}_ACCUM"):
        _change_items(process, partial(_with_accumulator_named, f"{level}_ACCUM"))
    return process


def _with_accumulator_named(name: str, item: Item) -> Item:
    if not isinstance(item, Block):
        return item
    spans = (replace(s, counter=name) if s.counter == ACCUMULATOR else s for s in item.layout.spans)
    return replace(item, layout=Layout(tuple(spans)))


def _change_items(process: Process, change: Callable[[Item], Item]) -> None:
    [section] = process.sections
    process.sections = [replace(section, read=lambda: map(change, section.read()))]


def _database_passes(files: list[SourceFile]) -> tuple[Passes, list[Diagnostic]]:
    """The databases that the tables were made from, for a workload that has no tables."""
    passes: dict[str, list[Process]] = {}
    lost = []
    for file in sorted(files, key=lambda file: natural(file.basename)):
        if named := _RETAINED.fullmatch(file.basename):
            for found in rocpd.processes([file]):
                if isinstance(found, Process):
                    passes.setdefault(named[1], []).append(found)
                else:
                    lost.append(found)
    return list(passes.values()), lost


def _add_markers(processes: list[Process], files: list[SourceFile]) -> None:
    """Gives each process the ranges with its GUID, from the first file that has any."""
    unmarked = {its.guid: its for its in processes if its.guid and its.format == NAME}
    for part in filter(None, map(_markers, files)):
        several = part.ends["Guid"].n_unique() > 1
        for guid in (part.distinct("Guid") if several else part.ends.head(1))["Guid"].drop_nulls():
            if process := unmarked.pop(guid.strip().lower(), None):
                own = part.only(pl.col("Guid") == guid) if several else part
                process.sections.append(call_section(own))
                process.files.append(part.file)


def _markers_alone(files: list[SourceFile]) -> Iterator[Process]:
    """Without the counter files they still tell what the host did."""
    for part in filter(None, map(_markers, files)):
        guid = part.ends["Guid"].drop_nulls().str.strip_chars().str.to_lowercase().first()
        yield Process(
            [part.file],
            NAME,
            part.file.basename,
            [call_section(part)],
            guid=cast("str | None", guid),
        )


class _Machine:
    """What a workload's files say of its GPU and of how it was started."""

    def __init__(self, files: list[SourceFile]) -> None:
        machine = next(filter(None, map(sysinfo.find_sysinfo, files)), None)
        roofline = next(filter(None, map(sysinfo.find_roofline, files)), None)
        self._files = [table.file for table in (machine, roofline) if table]
        self._facts, diagnostics = sysinfo.read_sysinfo(machine) if machine else ({}, [])
        self._peaks, more_diagnostics = sysinfo.read_roofline(roofline) if roofline else ({}, [])
        self._diagnostics = [*diagnostics, *more_diagnostics]
        for file in files if self._facts else ():
            if file.basename == _OPTIONS and (policy := _MULTIPLEXING.search(file.head)):
                self._facts["iteration_multiplexing"] = policy[1].decode()
        self.agent = Agent.of(sysinfo.gpu_of(self._facts, self._peaks) if self._facts else {})

    def run_of(self, passes: Passes) -> list[Process]:
        facts, main = self._facts, passes[0][0]
        if facts and _RESULTS.fullmatch(main.files[0].basename):
            table = find_dispatch_table(main.files[0])
            # The tool averages the times of wide passes, and takes the first of long ones.
            facts = {**facts, "wide_passes": True} if table and not is_long(table) else facts
        gpus = [{**sysinfo.gpu_of(facts, self._peaks), "agent_id": NO_AGENT}] if facts else []
        # Under MPI the tool adds the rank to its output folder.
        rank = re.fullmatch(r"(?:.*/)?([0-9]{1,9})/?", facts.get("workload_path", ""))
        for pass_id, processes in enumerate(passes):
            for process in processes:
                process.run, process.pass_id = main.files[0].path, pass_id
                if process.format != NAME:
                    continue
                # One name in every layout lets a lake see that `analyze` only added a table.
                process.prefix = _JOINED
                process.host, process.command = facts.get("hostname"), facts.get("command")
                process.tool_version = facts.get("rocm_version")
                process.started_s = _seconds_of(facts.get("timestamp", ""))
                process.likely_rank = int(rank[1]) if rank else None
                process.agents = agent_rows(gpus)
        main.files = [*main.files, *self._files]
        main.diagnostics = [*main.diagnostics, *self._diagnostics]
        return [process for processes in passes for process in processes]


def _seconds_of(timestamp: str) -> int | None:
    """A zone in brackets that is not known is taken for UTC."""
    local, _, zone = timestamp.partition("(")
    ahead_s = int(3600 * _ZONES.get(zone.strip(") "), 0))
    for clock in _CLOCKS:
        with suppress(ValueError):
            moment = datetime.strptime(local.strip(), clock)
            return int(moment.replace(tzinfo=UTC).timestamp()) - ahead_s
    return None


# It is asked before rocpd, to take the databases that a workload retains.
FORMAT = Format(NAME, _recognise, _processes, precedence=45)
