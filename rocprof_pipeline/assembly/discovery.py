"""From sources to captures: list the files, look at each folder, group the processes."""

import glob
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from posixpath import abspath, basename, isfile, join, normpath

from rocprof_pipeline.assembly.agents import AgentSource, Supplied
from rocprof_pipeline.assembly.assembled import FileCapture
from rocprof_pipeline.assembly.facts import Facts, peek
from rocprof_pipeline.assembly.forms import look
from rocprof_pipeline.assembly.grouping import Group, Run, check_group, runs
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.unread import is_package
from rocprof_pipeline.readers.locations import (
    Listing,
    Source,
    beside,
    each_source,
    listing,
    parent_of,
    printable,
    shown,
)
from rocprof_pipeline.readers.records import Process
from rocprof_pipeline.readers.registry import PROFILER_NAME
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

_CAUSES_SHOWN = 10


@dataclass
class Found:
    """`diagnostics` are of the files that belong to no capture."""

    captures: list[FileCapture]
    diagnostics: list[Diagnostic]
    lakes: list[str]


def find(
    sources: Source | Iterable[Source],
    *,
    group: Group = None,
    agent: AgentSource = None,
    keep: bool = True,
) -> Found:
    """The captures under `sources`, of which only the starts and ends of files are read."""
    check_group(group)
    supplied = Supplied.of(agent)
    sources = each_source(sources)
    listed = listing(sources)
    add_companions(listed)
    # A file keeps the head by which it was told, so each is looked at through a copy.
    looks = [look([replace(file) for file in files]) for files in listed.folders.values()]
    processes = [process for seen in looks for process in seen.processes]
    strays = [*listed.diagnostics, *(stray for seen in looks for stray in seen.diagnostics)]
    if not processes and not listed.lakes:
        raise _nothing_found(sources, listed, strays)
    facts = [Facts.of(process) for process in processes]
    found = runs(facts, lambda index, question: peek(processes[index], question), group)
    captures = {capture_of(run, processes, agent=supplied, keep=keep): run for run in found}
    if len(captures) == 1 and not listed.lakes:
        next(iter(captures)).alone = True
    return Found(list(captures), _hand_out(strays, listed, captures), listed.lakes)


def capture_of(
    run: Run,
    processes: Sequence[Process] | dict[int, Process],
    *,
    agent: AgentSource = None,
    keep: bool = True,
) -> FileCapture:
    """The capture of `run`, whose members index `processes`."""
    placed = [
        replace(processes[m.index], host=m.place.host, rank=m.place.rank, pass_id=m.pass_id)
        for m in run.members
    ]
    capture = FileCapture(run.name, placed, agent=agent, keep=keep)
    capture.notes += run.repeats
    capture.root = run.members[0].place.root
    if any(member.place.host != member.facts.host for member in run.members):
        message = "its files state no host, so the names of their folders are taken as hosts"
        capture.notes.append(Diagnostic("host_from_folder", run.name, message))
    return capture


def add_companions(listed: Listing) -> None:
    """Adds what the listed files need: a package's databases, and the file with a CSV's GPUs."""
    for file in list(listed.files.values()):
        if (file.basename == "index.yaml" or file.path in listed.named) and _is_package(file):
            _add_packaged(listed, replace(file))
        name = PROFILER_NAME.fullmatch(file.basename)
        if not name or name["kind"].startswith("results"):
            continue
        wanted = file.basename.removesuffix(name["kind"]) + "agent_info.csv"
        wanted = "sysinfo.csv" if "pmc_perf" in name["kind"] else wanted
        spellings = [wanted + suffix for suffix in ("", ".gz", ".zst")]
        if not any(f"{parent_of(file.path)}/{spelling}" in listed.files for spelling in spellings):
            companions = filter(None, (beside(file, spelling) for spelling in spellings))
            if companion := next(companions, None):
                listed.add(companion)


def _is_package(file: SourceFile) -> bool:
    with suppress(SourceError):  # What cannot be opened is reported when its folder is looked at.
        return file.basename.endswith((".yaml", ".yml")) and is_package(replace(file))
    return False


def _add_packaged(listed: Listing, index: SourceFile) -> None:
    """`rocpd package` lists its databases from the folder of its index. They may lie anywhere."""
    from rocprof_pipeline.metrics.documents import Table, load_document

    try:
        package = load_document(index.local()).field("rocprofiler-sdk", Table).field("rocpd", Table)
        one = isinstance(package.get("files"), str)
        entries = [package["files"]] if one else package.list_of("files", str)
    except SourceError as error:
        listed.diagnostics.append(Diagnostic("unreadable_file", index.name, error.cause))
        return
    for entry in entries:
        name, path = (normpath(join(parent_of(its), entry)) for its in (index.name, index.path))
        if index.filesystem is None and "*" in entry:
            matches = glob.glob(join(glob.escape(parent_of(index.name)), entry))  # noqa: PTH207
            files = [SourceFile.at(abspath(its)) for its in matches if isfile(its)]
        else:
            files = [*filter(None, [beside(replace(index, name=name, path=path), basename(path))])]
        if not files:
            message = f"it is listed in {index.name}, and is not there"
            listed.diagnostics.append(Diagnostic("missing_database", printable(name), message))
        for file in files:
            listed.files.setdefault(file.path, file)


def _hand_out(
    strays: list[Diagnostic], listed: Listing, captures: dict[FileCapture, Run]
) -> list[Diagnostic]:
    """Gives each stray file to the one run that it must be from, and returns the rest."""
    paths = {file.name: file.path for file in listed.files.values()}
    rest, alone = [], next((capture for capture in captures if capture.alone), None)
    for stray in strays:
        path = paths.get(stray.source, "")
        if path in listed.named and stray.code == "unknown_file":
            rest.append(replace(stray, code="unreadable_file"))
            continue
        if alone and (stray.severity == "info" or stray.code == "missing_database"):
            alone.notes.append(stray)
            continue
        lost = path and stray.severity == "data_loss"
        owners = [capture for capture, run in captures.items() if lost and run.is_near(path)]
        (owners[0].notes if len(owners) == 1 else rest).append(stray)
    return rest


def _nothing_found(sources: list[Source], listed: Listing, strays: list[Diagnostic]) -> SourceError:
    named = {listed.files[path].name for path in listed.named & listed.files.keys()}
    strays = [stray for stray in strays if stray.source in named] or strays
    if len(strays) == 1 and named:
        return SourceError(strays[0].source, strays[0].message)
    strays.sort(key=lambda stray: stray.severity != "data_loss")
    causes = [f"\n  {stray.source}: {stray.message}" for stray in strays[:_CAUSES_SHOWN]]
    if len(strays) > _CAUSES_SHOWN:
        causes.append(f"\n  and {len(strays) - _CAUSES_SHOWN:,} more files")
    cause = "no capture was found there" + ("".join(causes) or "; it holds no files")
    return SourceError(", ".join(map(_name_of, sources[:_CAUSES_SHOWN])), cause)


def _name_of(source: Source) -> str:
    if isinstance(source, SourceFile):
        return source.name
    return shown(str(source)) if "://" in str(source) else printable(str(source))
