"""An archive into a lake, a capture a task."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from rocprof_pipeline import __version__
from rocprof_pipeline.assembly.agents import AgentSource, Supplied
from rocprof_pipeline.batch.checkpoints import checkpointed
from rocprof_pipeline.batch.executors import Progress, Work, working
from rocprof_pipeline.batch.ledger import Ledger, digest, fingerprint
from rocprof_pipeline.discovery.find import (
    Address,
    FoundCapture,
    SeenFolder,
    Survey,
    add_companions,
)
from rocprof_pipeline.discovery.folders import Question, first_records, look
from rocprof_pipeline.discovery.runs import Group, check_group
from rocprof_pipeline.profile.opening import UserDefinitions, options_of
from rocprof_pipeline.profile.storing import (
    Conversion,
    Metrics,
    Result,
    Tags,
    results_frame,
    settled,
)
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.locations import (
    Listing,
    Source,
    each_source,
    listing,
    natural,
    parent_of,
    printable,
    resolve,
    shown,
)
from rocprof_pipeline.readers.records import Process
from rocprof_pipeline.store.catalog import LakeCatalog
from rocprof_pipeline.store.folders import CHECKPOINTS, ObjectFolder
from rocprof_pipeline.store.lake import Lake, Location
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.schemas import files_of
from rocprof_pipeline.store.stored import StoredCapture
from rocprof_pipeline.store.writing import origin_of, sources_of
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, SourceError, Unavailable

_ORDER = ("skipped", "converted", "failed")


def batch(
    archive: Location | Iterable[Location],
    lake: Location,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    tags: Tags = None,
    metrics: Metrics = None,
    definitions: UserDefinitions = None,
    agent: AgentSource = None,
    group: Group = None,
    progress: Progress = None,
) -> pl.DataFrame:
    """Convert every capture under `archive` into `lake`, and report each capture and other file.

    A row's `status` is `converted`, `skipped` or `failed`, and `reason` says why. Unchanged
    sources are not read again. The work runs on `workers` local processes, one a core by default,
    or on the Dask `scheduler`. `progress` is called with how many of how many tasks are done.
    The other options are those of `scan` and `Profile.write`.

    >>> import pathlib, tempfile, rocprof_pipeline as rp
    >>> archive = pathlib.Path(tempfile.mkdtemp())
    >>> _ = (archive / "1_results.json").write_text("")
    >>> rp.batch(archive, tempfile.mkdtemp(), workers=1)["status"].to_list()
    ['failed']
    """
    check_group(group)
    conversion = Conversion.of(Lake(lake), tags, metrics, options_of(definitions, False, "null"))
    places, supplied = list(map(_absolute, each_source(archive))), Supplied.of(agent)
    conversion.lake.refuse_inputs(places)
    listed = listing(places, with_spools=False)  # Their recorder will store them.
    add_companions(listed)
    name = ", ".join(map(_shown, places))
    ledger = Ledger(conversion.lake, name)
    with working(workers, scheduler, progress) as work:
        folders, unseen = _look_at_changed(listed, ledger.folders, work)
        survey = Survey(listed, folders.values())
        runs, _ = survey.captures(partial(_ask, survey, work), group)
        conversion.lake.refuse_inputs(folder for found in runs for folder in _folders_of(found))
        results = [*map(_of_unused, survey.unused), *_of_lakes(listed.lakes, conversion.lake)]
        if not runs and all(result.status != "failed" for result in results):
            hint = "; `convert` copies the captures of a lake" if listed.lakes else ""
            raise SourceError(name, f"no capture was found there{hint}")
        catalog = settled(conversion.lake, audit=True)
        # What could not be read this time may be readable the next, so it is not remembered.
        ledger.folders = {key: folder for key, folder in folders.items() if folder.sound}
        ledger.save()
        results += _convert_all(runs, unseen, conversion, supplied, ledger, catalog, work)
    ledger.save()
    LakeCatalog.read(conversion.lake).keep_up()
    # On a terminal the end of the table is what is seen, so failures come last.
    results.sort(key=lambda result: (_ORDER.index(result.status), natural(result.source)))
    return results_frame(results)


def _look_at_changed(
    listed: Listing, known: dict[str, SeenFolder], work: Work
) -> tuple[dict[str, SeenFolder], dict[str, ProfilerError]]:
    """Each folder by its fingerprint, and for a file of each that could not be looked at, why."""
    present = {_fingerprint(files): files for files in listed.folders.values()}
    changed = {tuple(files): key for key, files in present.items() if key not in known}
    seen, unseen = dict(known), {}
    for files, found in work.outcomes(_look_at, changed):
        if isinstance(found, ProfilerError):
            _refuse_outage(files[0])
            lost = Diagnostic("unreadable_file", parent_of(files[0].name), str(found))
            unseen[files[0].path], found = found, SeenFolder([], [lost], sound=False)
        seen[changed[files]] = found
    return {key: seen[key] for key in present}, unseen


def _look_at(files: tuple[SourceFile, ...]) -> SeenFolder:
    return SeenFolder.of(look(files), files)


def _ask(survey: Survey, work: Work, index: int, question: Question) -> frozenset[str]:
    """Files are opened only on workers, and the ledger keeps the answers."""
    process = survey.processes[index]
    if question not in process.answers:
        answer, address = partial(_answer, question), survey.addresses[index]
        [(_, answers)] = Work(work.executor).outcomes(answer, [address])
        if isinstance(answers, Unavailable):
            raise answers  # Which processes make a run cannot be told.
        if isinstance(answers, ProfilerError):
            # Its conversion will meet the same fault, and report it. It equals no other.
            return frozenset({process.traits.path})
        process.answers[question] = answers
    return frozenset(process.answers[question])


def _answer(question: Question, address: Address) -> list[str]:
    process = address.among(look(address.files).processes)
    return sorted(map(digest, first_records(process, question)))


def _refuse_outage(file: SourceFile) -> None:
    """After a failure: end the batch if the archive is out of reach, as all else would fail too."""
    if file.filesystem is not None:
        ObjectFolder(parent_of(file.name), file.filesystem, parent_of(file.path)).refuse_outage()


def _fingerprint(files: Iterable[SourceFile]) -> str:
    return fingerprint(sources_of(files))


def _origin(found: FoundCapture) -> str:
    return origin_of(found.run.members[0].place.root, found.files[0])


def _of_unused(problem: Diagnostic) -> Result:
    status = "failed" if problem.severity == "data_loss" else "skipped"
    return Result(problem.source, None, status, problem.message)


def _of_lakes(lakes: list[str], destination: Lake) -> Iterator[Result]:
    for lake in lakes:
        if not destination.folder.is_at(lake):
            yield Result(_shown(lake), None, "skipped", "it is a lake, which `convert` copies")


def _folders_of(found: FoundCapture) -> list[str]:
    return [_origin(found), *(parent_of(source.path) for source in sources_of(found.files))]


def _shown(place: str) -> str:
    return shown(place) if "://" in place else printable(place)


def _absolute(source: Source) -> str:
    """Workers may have another working folder."""
    location = source.name if isinstance(source, SourceFile) else os.fspath(source)
    filesystem, path = resolve(location)
    return location if filesystem or not path else os.path.normpath(Path(path).absolute())


@dataclass(frozen=True, eq=False)
class _Task:
    """With a `capture_id` the run is stored already, and its source is left alone."""

    found: FoundCapture
    fingerprint: str
    conversion: Conversion
    agent: Supplied
    capture_id: str | None
    others: list[Manifest]


def _convert_all(
    runs: list[FoundCapture],
    unseen: dict[str, ProfilerError],
    conversion: Conversion,
    agent: Supplied,
    ledger: Ledger,
    catalog: LakeCatalog,
    work: Work,
) -> Iterator[Result]:
    stored, request = _Stored(catalog), _request(conversion)
    done, ledger.runs, tasks = ledger.runs, {}, []
    for found in runs:
        key = _fingerprint(found.files)
        last = done.get(key)
        manifest = stored.by_sources.get(key) or stored.by_id.get(last and last[0])
        others = list({m.capture_id: m for m in (*stored.near(found), manifest) if m}.values())
        capture_id = manifest.capture_id if manifest else None
        is_settled = manifest and not any(map(manifest.succeeds, others))
        if error := next((why for path, why in unseen.items() if found.run.is_near(path)), None):
            yield Result(found.run.name, None, "failed", f"it may not be whole without {error}")
        elif is_settled and last and last == (capture_id, request):
            ledger.runs[key] = last
            yield Result(found.run.name, capture_id, "skipped", "it is unchanged")
        else:
            tasks.append(_Task(found, key, conversion, agent, capture_id, others))
    tasks.sort(key=lambda task: -sum(file.size for file in task.found.files))  # No long tail.
    for task, result in work.outcomes(_convert, tasks):
        if isinstance(result, Result):
            ledger.runs[task.fingerprint] = str(result.capture_id), request
            yield result._replace(source=task.found.run.name)
        else:
            conversion.lake.folder.refuse_outage()
            _refuse_outage(task.found.files[0])
            yield Result(task.found.run.name, None, "failed", str(result))


def _request(conversion: Conversion) -> str:
    definitions = [(d.specific, d.general) for d in conversion.definitions if conversion.metrics]
    return digest(conversion.tags, conversion.metrics, definitions)


class _Stored:
    """The lake's manifests, indexed so that the work grows in step with the archive."""

    def __init__(self, catalog: LakeCatalog) -> None:
        manifests = catalog.manifests()
        missing = catalog.lake.missing(manifests)
        # One that lacks a file is converted again.
        whole = [its for its in manifests if not missing or missing.isdisjoint(files_of(its))]
        self.by_id: dict[str | None, Manifest] = {its.capture_id: its for its in whole}
        self.by_sources = {fingerprint(its.run.sources): its for its in whole if its.run}
        self._catalog = catalog

    def near(self, found: FoundCapture) -> list[Manifest]:
        names = (str(member.traits.pid or member.traits.prefix) for member in found.run.members)
        paths = (source.path for source in sources_of(found.files))
        return self._catalog.near(_origin(found), paths, names)


def _convert(task: _Task) -> Result:
    found, lake = task.found, task.conversion.lake
    checkpoints = f"{CHECKPOINTS}/{task.fingerprint}"

    def convert(processes: Mapping[int, Process] | None = None) -> Result:
        if task.capture_id:
            return task.conversion.run(StoredCapture(lake, task.capture_id), task.others)
        return task.conversion.run(found.open(task.agent, False, True, processes), task.others)

    if len(found.addresses) == 1:
        return convert()
    with lake.drafts(task.fingerprint) as drafts:
        processes = {} if task.capture_id else found.look_again()
        for number, index in enumerate(processes):
            name = f"{checkpoints}/{digest(__version__, number)}"
            processes[index] = checkpointed(processes[index], lake.folder, name, drafts.root)
        result = convert(processes)
        lake.folder.remove(checkpoints)
    return result
