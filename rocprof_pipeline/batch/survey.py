"""Finding an archive's runs. Files are opened only on workers, and only where a folder changed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

from rocprof_pipeline.assembly.agents import AgentSource
from rocprof_pipeline.assembly.assembled import FileCapture
from rocprof_pipeline.assembly.discovery import capture_of
from rocprof_pipeline.assembly.facts import Facts, Question, peek
from rocprof_pipeline.assembly.forms import is_lossy, look
from rocprof_pipeline.assembly.grouping import Group, Run, runs
from rocprof_pipeline.batch.executors import Work
from rocprof_pipeline.batch.ledger import SeenFolder, SeenProcess, digest, fingerprint
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.locations import Listing, parent_of
from rocprof_pipeline.readers.records import Process
from rocprof_pipeline.store.folders import ObjectFolder
from rocprof_pipeline.store.runs import origin_of, sources_of
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, SourceError, Unavailable

_CHANGED = "it changed or went away during the batch"


@dataclass(frozen=True)
class Address:
    """A process, as a worker finds it again: the `nth` in `files` with that main file."""

    files: tuple[SourceFile, ...]
    main: str
    nth: int

    def among(self, processes: list[Process]) -> Process:
        found = [process for process in processes if process.files[0].name == self.main]
        if self.nth >= len(found):
            raise SourceError(self.main, _CHANGED)
        return found[self.nth]


@dataclass
class FoundRun:
    """`files` are those that it is read from, and `losses` are of its unreadable ones.

    `unseen` says why a folder that may hold more of it could not be looked at.
    """

    run: Run
    addresses: dict[int, Address]
    files: list[SourceFile]
    losses: list[Diagnostic] = field(default_factory=list)
    unseen: str | None = None

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(sources_of(self.files))

    @property
    def origin(self) -> str:
        return origin_of(self.run.members[0].place.root, self.files[0])

    def processes(self) -> dict[int, Process]:
        seen = {files: look(_fresh(files)) for files in {a.files for a in self.addresses.values()}}
        processes = {i: a.among(seen[a.files].processes) for i, a in self.addresses.items()}
        names = {file.name for process in processes.values() for file in process.files}
        if names != {file.name for file in self.files}:
            raise SourceError(self.run.name, _CHANGED)
        return processes

    def capture(self, processes: dict[int, Process], agent: AgentSource) -> FileCapture:
        capture = capture_of(self.run, processes, agent=agent, keep=False)
        capture.notes += self.losses
        capture.alone = True
        return capture


class Survey:
    """`strays` are the diagnostics of the files that gave no process."""

    def __init__(self, listed: Listing, known: dict[str, SeenFolder], work: Work) -> None:
        self._work = work
        self._files = {file.name: file for file in listed.files.values()}
        present = {fingerprint(sources_of(files)): files for files in listed.folders.values()}
        changed = {tuple(files): key for key, files in present.items() if key not in known}
        seen = dict(known)
        self._unseen: dict[SourceFile, ProfilerError] = {}
        for files, found in work.outcomes(_look_at, changed):
            if isinstance(found, ProfilerError):
                lost = Diagnostic("unreadable_file", parent_of(files[0].name), str(found))
                refuse_outage(files[0])
                self._unseen[files[0]], found = found, SeenFolder([], [lost], sound=False)
            seen[changed[files]] = found
        self._folders = {key: seen[key] for key in present}
        folders = self._folders.values()
        self.strays = [*listed.diagnostics, *(stray for f in folders for stray in f.strays)]
        self._processes = [process for folder in folders for process in folder.processes]
        self._addresses = list(self._addressed())

    def sound_folders(self) -> dict[str, SeenFolder]:
        """What could not be read this time may be readable the next, so it is not remembered."""
        return {key: folder for key, folder in self._folders.items() if folder.sound}

    def runs(self, group: Group) -> list[FoundRun]:
        facts = [process.facts for process in self._processes]
        found = [self._found(run) for run in runs(facts, self._peek, group)]
        for stray in self.strays:
            if stray.code == "missing_database" and len(found) == 1:
                found[0].losses.append(stray)
            elif stray.severity == "data_loss" and stray.source in self._files:
                owners = [f for f in found if f.run.is_near(self._files[stray.source].path)]
                if len(owners) == 1:
                    owners[0].losses.append(stray)
        for (file, error), each in product(self._unseen.items(), found):
            if each.run.is_near(file.path):
                each.unseen = f"it may not be whole without {error}"
        return found

    def _addressed(self) -> Iterator[Address]:
        """A pass of a workload is what it is only beside the other files of that workload."""
        needed: dict[object, set[str]] = {}
        for index, process in enumerate(self._processes):
            names = needed.setdefault(process.facts.run or index, set())
            names.update(process.files, process.others)
        earlier: Counter[str] = Counter()
        for index, process in enumerate(self._processes):
            main = process.files[0]
            files = tuple(self._files[name] for name in sorted(needed[process.facts.run or index]))
            yield Address(files, main, earlier[main])
            earlier[main] += 1

    def _found(self, run: Run) -> FoundRun:
        indices = [member.index for member in run.members]
        names = dict.fromkeys(name for index in indices for name in self._processes[index].files)
        addresses = {index: self._addresses[index] for index in indices}
        return FoundRun(run, addresses, [self._files[name] for name in names])

    def _peek(self, index: int, question: Question) -> frozenset[str]:
        process = self._processes[index]
        if question not in process.peeked:
            asked = self._addresses[index], question
            [(_, answers)] = Work(self._work.executor).outcomes(_peek_at, [asked])
            if isinstance(answers, Unavailable):
                raise answers  # Which processes make a run cannot be told.
            if isinstance(answers, ProfilerError):
                # Its conversion will meet the same fault, and report it. It equals no other.
                return frozenset({process.facts.path})
            process.peeked[question] = answers
        return frozenset(process.peeked[question])


def _look_at(files: tuple[SourceFile, ...]) -> SeenFolder:
    seen, names = look(_fresh(files)), {file.name for file in files}
    processes = [
        SeenProcess(
            Facts.of(process),
            [file.name for file in process.files],
            sorted(names & {noticed.source for noticed in process.diagnostics}),
        )
        for process in seen.processes
    ]
    noticed = [*seen.diagnostics, *(d for process in seen.processes for d in process.diagnostics)]
    return SeenFolder(processes, seen.diagnostics, sound=not is_lossy(noticed))


def _peek_at(asked: tuple[Address, Question]) -> list[str]:
    address, question = asked
    return sorted(map(digest, peek(address.among(look(_fresh(address.files)).processes), question)))


def _fresh(files: Iterable[SourceFile]) -> list[SourceFile]:
    """A file holds on to what was read and unpacked of it, and a Dask worker to its tasks."""
    return [replace(file) for file in files]


def refuse_outage(file: SourceFile) -> None:
    """After a failure: end the batch if the archive is out of reach, as all else would fail too."""
    if file.filesystem is not None:
        ObjectFolder(parent_of(file.name), file.filesystem, parent_of(file.path)).refuse_outage()
