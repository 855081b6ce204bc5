"""From sources to captures: list the files, look at each folder, group the processes."""

import glob
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from posixpath import abspath, basename, isfile, join, normpath

import polars as pl

from rocprof_pipeline.assembly.agents import AgentSource, Supplied
from rocprof_pipeline.assembly.from_files import FileCapture
from rocprof_pipeline.discovery.folders import Ask, Look, Traits, first_records, look
from rocprof_pipeline.discovery.runs import Group, ProcessGroup, check_group, runs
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
from rocprof_pipeline.readers.records import Item, Process, Rows, Section
from rocprof_pipeline.readers.registry import PROFILER_NAME
from rocprof_pipeline.readers.trace_names import RAW
from rocprof_pipeline.tables.diagnostics import Diagnostic, is_lossy
from rocprof_pipeline.tables.errors import SourceError

_CAUSES_SHOWN = 10
_CHANGED = "it has changed or gone since it was found"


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
    """The captures under `sources`, from a quick look at each file."""
    check_group(group)
    supplied = Supplied.of(agent)
    sources = each_source(sources)
    listed = listing(sources)
    add_companions(listed)
    looks = [(look(files), files) for files in listed.folders.values()]
    processes = [process for seen, _ in looks for process in seen.processes]
    survey = Survey(listed, [SeenFolder.of(*each) for each in looks])
    if not processes and not listed.lakes:
        raise _nothing_found(sources, listed, survey.unused)
    survey.files |= {file.name: file for process in processes for file in process.files}
    found, rest = survey.captures(lambda i, question: first_records(processes[i], question), group)
    named = {listed.files[path].name for path in listed.named & listed.files.keys()}
    rest = [
        replace(its, code="unreadable_file")
        if its.code == "unknown_file" and its.source in named
        else its
        for its in rest
    ]
    if alone := len(found) == 1 and not listed.lakes:
        found[0].diagnostics += [its for its in rest if its.severity == "info"]
        rest = [its for its in rest if its.severity != "info"]
    captures = [its.open(supplied, keep, alone, processes) for its in found]
    return Found(captures, rest, listed.lakes)


@dataclass
class SeenProcess:
    """`files` hold its data. With `others`, they are all that it takes to find it again."""

    traits: Traits
    files: list[str]
    others: list[str]
    answers: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class SeenFolder:
    """A `Look` in plain values, which a batch sends between processes and keeps for the next."""

    processes: list[SeenProcess]
    diagnostics: list[Diagnostic]
    sound: bool

    @classmethod
    def of(cls, seen: Look, files: Iterable[SourceFile]) -> "SeenFolder":
        names = {file.name for file in files}
        processes = [
            SeenProcess(
                Traits.of(process),
                [file.name for file in process.files],
                sorted(names & {its.source for its in process.diagnostics}),
            )
            for process in seen.processes
        ]
        found = [*seen.diagnostics, *(d for process in seen.processes for d in process.diagnostics)]
        return cls(processes, seen.diagnostics, sound=not is_lossy(found))


@dataclass(frozen=True)
class Address:
    """How another process finds one again: it is the `nth` in `files` with that main file."""

    files: tuple[SourceFile, ...]
    main: str
    nth: int

    def among(self, processes: list[Process]) -> Process:
        found = [process for process in processes if process.files[0].name == self.main]
        if self.nth >= len(found):
            raise SourceError(self.main, _CHANGED)
        return found[self.nth]


@dataclass
class FoundCapture:
    """A run that is not yet open. `diagnostics` are of its files that gave no process."""

    run: ProcessGroup
    addresses: dict[int, Address]
    files: list[SourceFile]
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def look_again(self) -> dict[int, Process]:
        for file in self.files:
            file.verify()
        seen = {files: look(files) for files in {a.files for a in self.addresses.values()}}
        processes = {i: a.among(seen[a.files].processes) for i, a in self.addresses.items()}
        names = {file.name for process in processes.values() for file in process.files}
        if names != {file.name for file in self.files}:
            raise SourceError(self.run.name, _CHANGED)
        return processes

    def open(
        self,
        agent: Supplied,
        keep: bool,
        alone: bool,
        processes: Sequence[Process] | Mapping[int, Process] | None = None,
    ) -> FileCapture:
        run, processes = self.run, processes or self.look_again()
        placed = [
            replace(
                reduce(_joined, (processes[index] for index in (m.index, *m.added))),
                host=m.place.host,
                rank=m.place.rank,
                pass_id=m.pass_id,
            )
            for m in run.members
        ]
        diagnostics = [*run.repeats, *self.diagnostics]
        if any(member.place.host != member.traits.host for member in run.members):
            message = "its files state no host, so the names of their folders are taken as hosts"
            diagnostics.append(Diagnostic("host_from_folder", run.name, message))
        return FileCapture(
            *(run.name, placed, diagnostics),
            agent=agent,
            keep=keep,
            root=run.members[0].place.root,
            alone=alone,
            reopen=partial(self.open, agent, keep, alone),
        )


class Survey:
    """The processes of all folders. `unused` says why the other files gave none."""

    def __init__(self, listed: Listing, folders: Collection[SeenFolder]) -> None:
        self.files = {file.name: file for file in listed.files.values()}
        self.unused = [*listed.diagnostics, *(its for seen in folders for its in seen.diagnostics)]
        self.processes = [process for seen in folders for process in seen.processes]

    @cached_property
    def addresses(self) -> list[Address]:
        """A pass of a workload is what it is only beside the other files of that workload."""
        needed: dict[object, set[str]] = defaultdict(set)
        for index, process in enumerate(self.processes):
            needed[process.traits.run or index].update(process.files, process.others)
        files = {
            key: tuple(self.files[name] for name in sorted(its)) for key, its in needed.items()
        }
        addresses, earlier = [], Counter[str]()
        for index, process in enumerate(self.processes):
            main = process.files[0]
            addresses.append(Address(files[process.traits.run or index], main, earlier[main]))
            earlier[main] += 1
        return addresses

    def captures(self, ask: Ask, group: Group) -> tuple[list[FoundCapture], list[Diagnostic]]:
        """With what is left of `unused` once each loss is given to the run that it must be of."""
        found: list[FoundCapture] = []
        rest: list[Diagnostic] = []
        for run in runs([process.traits for process in self.processes], ask, group):
            indexes = [index for member in run.members for index in (member.index, *member.added)]
            names = dict.fromkeys(name for i in indexes for name in self.processes[i].files)
            addresses = {index: self.addresses[index] for index in indexes}
            found.append(FoundCapture(run, addresses, [self.files[name] for name in names]))
        read = {name for its in found for i in its.addresses for name in self.processes[i].files}
        for traits in (its.traits for its in self.processes if its.traits.only_code):
            if traits.name not in read:
                message = "it is a code object that is of no one process"
                rest.append(Diagnostic("file_not_read", traits.name, message))
        traced = {its for process in self.processes for its in process.traits.traced}
        for problem in self.unused:
            raw = RAW.fullmatch(basename(problem.source).removesuffix(".gz"))
            if raw and (int(raw["agent"]), int(raw["dispatch"])) in traced:
                problem = Diagnostic("file_not_read", problem.source, "its decoded form is read")
            owners = found if problem.code == "missing_database" else []
            if problem.severity == "data_loss" and problem.source in self.files:
                owners = [its for its in found if its.run.is_near(self.files[problem.source].path)]
            (owners[0].diagnostics if len(owners) == 1 else rest).append(problem)
        return found, rest


def _joined(process: Process, addition: Process) -> Process:
    """`process` with the tables of `addition`, whose agents get the process's IDs."""
    nodes = {its.get("node_id"): its["agent_id"] for its in process.agents.iter_rows(named=True)}
    ids = {its["agent_id"]: nodes.get(its.get("node_id")) for its in addition.agents.to_dicts()}
    if addition.handles:
        ids = {handle: process.handles.get(handle) for handle in addition.handles}
    agents = pl.col("^.*agent_id$").replace_strict(ids, default=None, return_dtype=pl.Int64)

    def read(section: Section) -> Iterator[Item]:
        for its in section.read():
            yield Rows(its.table, its.frame.with_columns(agents)) if isinstance(its, Rows) else its

    added = [replace(its, read=partial(read, its), read_some=None) for its in addition.sections]
    if addition.code_objects:  # Only alone does it list kernels that may not have been launched.
        added = []
    return replace(
        process,
        files=[*process.files, *addition.files],
        sections=[*process.sections, *added],
        diagnostics=[*process.diagnostics, *addition.diagnostics],
        code_objects=[*process.code_objects, *addition.code_objects],
    )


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
    from rocprof_pipeline.metrics.documents import Entries, load_document

    try:
        package = (
            load_document(index.local()).field("rocprofiler-sdk", Entries).field("rocpd", Entries)
        )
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


def _nothing_found(sources: list[Source], listed: Listing, unused: list[Diagnostic]) -> SourceError:
    named = {listed.files[path].name for path in listed.named & listed.files.keys()}
    unused = [its for its in unused if its.source in named] or unused
    if len(unused) == 1 and named:
        return SourceError(unused[0].source, unused[0].message)
    unused.sort(key=lambda its: its.severity != "data_loss")
    causes = [f"\n  {its.source}: {its.message}" for its in unused[:_CAUSES_SHOWN]]
    if len(unused) > _CAUSES_SHOWN:
        causes.append(f"\n  and {len(unused) - _CAUSES_SHOWN:,} more files")
    cause = "no capture was found there" + ("".join(causes) or "; it holds no files")
    return SourceError(", ".join(map(_name_of, sources[:_CAUSES_SHOWN])), cause)


def _name_of(source: Source) -> str:
    if isinstance(source, SourceFile):
        return source.name
    return shown(str(source)) if "://" in str(source) else printable(str(source))
