"""The CSV of rocprof v1 and rocprofv2, and rocprofv3's counters after a user has pivoted them."""

from collections.abc import Iterator

from rocprof_pipeline.readers.delimited.table import CsvTable
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.records import NO_AGENT, Format, Process
from rocprof_pipeline.readers.topology import rocminfo
from rocprof_pipeline.readers.topology.gpus import Properties, agent_rows, shared_properties
from rocprof_pipeline.readers.wide import find_dispatch_table, is_long, wide_process
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic


def _recognise(file: SourceFile) -> bool:
    table = find_dispatch_table(file)
    return not is_long(table) if table else rocminfo.recognise(file)


def processes(files: list[SourceFile]) -> Iterator[Process | Diagnostic]:
    """Each table is a run of its own, on the GPUs of the `*.sysinfo.txt` beside it."""
    tables = [table for file in files if (table := find_dispatch_table(file))]
    printouts = [file for file in files if rocminfo.recognise(file)]
    used = set()
    for table in tables:
        printout = _printout_for(table.file, printouts)
        used.add(printout)
        yield _process(table, printout)
    for file in printouts:
        if file not in used:
            message = "it describes a machine and holds no run; it can be given as `agent`"
            yield Diagnostic("file_not_read", file.name, message)


def _printout_for(file: SourceFile, printouts: list[SourceFile]) -> SourceFile | None:
    """The one with the table's name, or else the only one: counter runs leave none of their own."""
    own = file.basename.removesuffix(".csv") + ".sysinfo.txt"
    chosen = [printout for printout in printouts if printout.basename == own] or printouts
    return chosen[0] if len(chosen) == 1 else None


def _process(table: CsvTable, printout: SourceFile | None) -> Process:
    gpus = rocminfo.gpus(printout) if printout else []
    shared = shared_properties(gpus)
    process = wide_process(table, _format_of(table), Agent.of(shared or {}))
    if printout:
        process.files.append(printout)
        process.agents = agent_rows(_numbered(gpus, shared))
    return process


def _numbered(gpus: list[Properties], shared: Properties | None) -> list[Properties]:
    """`gpu-id` is the driver's node. Early releases counted only GPUs, and so name other nodes."""
    nodes = {
        gpu["node_id"]: {**gpu, "agent_id": gpu["node_id"], "gpu_index": index}
        for index, gpu in enumerate(gpus)
        if "node_id" in gpu
    }
    others = [{**shared, "agent_id": NO_AGENT, "node_id": None}] if shared else []
    return [*nodes.values(), *others]


def _format_of(table: CsvTable) -> str:
    if table.has("gpu-id") or table.has("queue-id"):
        return "rocprof v1 CSV"
    return "rocprofv2 CSV" if table.has("GPU_ID") else "pivoted CSV"


FORMAT = Format("rocprof v1 or v2 CSV", _recognise, processes, precedence=10)
