"""From sources to captures: list the files, look at each folder, group the processes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from rocprof_pipeline.assembly.agents import AgentSource, Supplied
from rocprof_pipeline.assembly.assembled import FileCapture
from rocprof_pipeline.assembly.facts import Facts, first_kernels
from rocprof_pipeline.assembly.forms import look
from rocprof_pipeline.assembly.grouping import Group, Run, check_group, runs
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.locations import (
    Listing,
    Source,
    beside,
    each_source,
    listing,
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
    found = runs(facts, lambda index: first_kernels(processes[index]), group)
    captures = {capture_of(run, processes, agent=supplied, keep=keep): run for run in found}
    for copy in _copies(captures) if group is None else ():
        del captures[copy]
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
        replace(processes[m.index], host=m.place.host, rank=m.facts.rank, pass_id=m.pass_id)
        for m in run.members
    ]
    capture = FileCapture(run.name, placed, agent=agent, keep=keep)
    capture.root = run.members[0].place.root
    if any(member.place.host != member.facts.host for member in run.members):
        message = "its files state no host, so the names of their folders are taken as hosts"
        capture.notes.append(Diagnostic("host_from_folder", run.name, message))
    return capture


def add_companions(listed: Listing) -> None:
    """A CSV that is named on its own, or by a glob, still needs the file with its GPUs."""
    for file in list(listed.files.values()):
        name = PROFILER_NAME.fullmatch(file.basename)
        if not name or name["kind"].startswith("results"):
            continue
        basename = file.basename.removesuffix(name["kind"]) + "agent_info.csv"
        if "pmc_perf" in file.basename:
            basename = "sysinfo.csv"
        folder = file.path.rpartition("/")[0]
        spellings = [basename + suffix for suffix in ("", ".gz", ".zst")]
        if not any(f"{folder}/{spelling}" in listed.files for spelling in spellings):
            companions = filter(None, (beside(file, spelling) for spelling in spellings))
            if companion := next(companions, None):
                listed.add(companion)


def _copies(captures: Iterable[FileCapture]) -> list[FileCapture]:
    """Those with the bytes of an earlier one, which is told so. Only look-alikes are hashed."""
    alike: dict[object, list[FileCapture]] = {}
    for capture in captures:
        lives = tuple((its.pid, its.start_ns, its.end_ns) for its in capture.processes)
        alike.setdefault((lives, sum(file.size for file in capture.files)), []).append(capture)
    originals: dict[str, FileCapture] = {}
    copies = []
    for capture in (capture for its in alike.values() if len(its) > 1 for capture in its):
        original = originals.setdefault(capture.capture_id(), capture)
        if original is not capture:
            message = "it is a copy, byte for byte, of a run that is read"
            original.notes.append(Diagnostic("file_not_read", capture.name, message))
            copies.append(capture)
    return copies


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
        if stray.severity == "info" and alone:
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
