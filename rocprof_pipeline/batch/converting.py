"""An archive into a lake, a capture a task."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from rocprof_pipeline import __version__
from rocprof_pipeline.assembly.agents import AgentSource, Supplied
from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.assembly.discovery import add_companions
from rocprof_pipeline.assembly.grouping import Group, check_group
from rocprof_pipeline.batch.checkpoints import checkpointed
from rocprof_pipeline.batch.executors import Progress, Work, working
from rocprof_pipeline.batch.ledger import Ledger, digest, fingerprint
from rocprof_pipeline.batch.survey import FoundRun, Survey, refuse_outage
from rocprof_pipeline.profile.conversion import Conversion, Metrics, Result, Tags, results_frame
from rocprof_pipeline.profile.opening import UserDefinitions, options_of
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.locations import (
    Source,
    each_source,
    listing,
    natural,
    parent_of,
    printable,
    resolve,
    shown,
)
from rocprof_pipeline.store.folders import CHECKPOINTS
from rocprof_pipeline.store.lake import Lake, Location
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.runs import sources_of
from rocprof_pipeline.store.schemas import files_of
from rocprof_pipeline.store.stored import StoredCapture
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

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
        survey = Survey(listed, ledger.folders, work)
        runs = survey.runs(group)
        conversion.lake.refuse_inputs(folder for found in runs for folder in _folders_of(found))
        results = [*map(_of_stray, survey.strays), *_of_lakes(listed.lakes, conversion.lake)]
        if not runs and all(result.status != "failed" for result in results):
            hint = "; `convert` copies the captures of a lake" if listed.lakes else ""
            raise SourceError(name, f"no capture was found there{hint}")
        conversion.settle()
        ledger.folders = survey.sound_folders()
        ledger.save()
        results += _convert_all(runs, conversion, supplied, ledger, work)
    ledger.save()
    # On a terminal the end of the table is what is seen, so failures come last.
    results.sort(key=lambda result: (_ORDER.index(result.status), natural(result.source)))
    return results_frame(results)


def _of_stray(stray: Diagnostic) -> Result:
    status = "failed" if stray.severity == "data_loss" else "skipped"
    return Result(stray.source, None, status, stray.message)


def _of_lakes(lakes: list[str], destination: Lake) -> Iterator[Result]:
    for lake in lakes:
        if not destination.folder.is_at(lake):
            yield Result(_shown(lake), None, "skipped", "it is a lake, which `convert` copies")


def _folders_of(found: FoundRun) -> list[str]:
    return [found.origin, *(parent_of(source.path) for source in sources_of(found.files))]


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

    found: FoundRun
    conversion: Conversion
    agent: Supplied
    capture_id: str | None
    others: list[Manifest]


def _convert_all(
    runs: list[FoundRun], conversion: Conversion, agent: Supplied, ledger: Ledger, work: Work
) -> Iterator[Result]:
    stored, request = _Stored(conversion.lake), _request(conversion)
    done, ledger.runs, tasks = ledger.runs, {}, []
    for found in runs:
        last = done.get(found.fingerprint)
        manifest = stored.by_sources.get(found.fingerprint) or stored.by_id.get(last and last[0])
        others = list({m.capture_id: m for m in (*stored.near(found), manifest) if m}.values())
        capture_id = manifest.capture_id if manifest else None
        is_settled = manifest and not any(map(manifest.succeeds, others))
        if found.unseen:
            yield Result(found.run.name, None, "failed", found.unseen)
        elif is_settled and last and last == (capture_id, request):
            ledger.runs[found.fingerprint] = last
            yield Result(found.run.name, capture_id, "skipped", "it is unchanged")
        else:
            tasks.append(_Task(found, conversion, agent, capture_id, others))
    tasks.sort(key=lambda task: -sum(file.size for file in task.found.files))  # No long tail.
    for task, result in work.outcomes(_convert, tasks):
        if isinstance(result, Result):
            ledger.runs[task.found.fingerprint] = str(result.capture_id), request
            yield result._replace(source=task.found.run.name)
        else:
            conversion.lake.folder.refuse_outage()
            refuse_outage(task.found.files[0])
            yield Result(task.found.run.name, None, "failed", str(result))


def _request(conversion: Conversion) -> str:
    definitions = [(d.specific, d.general) for d in conversion.definitions if conversion.metrics]
    return digest(conversion.tags, conversion.metrics, definitions)


class _Stored:
    """The lake's manifests, indexed so that the work grows in step with the archive."""

    def __init__(self, lake: Lake) -> None:
        manifests = lake.manifests()
        missing = lake.missing(manifests)
        self.by_id: dict[str | None, Manifest] = {}
        self.by_sources: dict[str, Manifest] = {}
        self._by_clue: dict[Hashable, list[Manifest]] = defaultdict(list)
        for manifest in manifests:
            # One that lacks a file is converted again.
            if not missing or missing.isdisjoint(files_of(manifest)):
                self.by_id[manifest.capture_id] = manifest
                if manifest.run:
                    self.by_sources[fingerprint(manifest.run.sources)] = manifest
            if run := manifest.run:
                paths = [source.path for source in run.sources[:1]]
                for clue in (*paths, (run.origin, run.processes[0].name)):
                    self._by_clue[clue].append(manifest)

    def near(self, found: FoundRun) -> list[Manifest]:
        """At least those that it may supersede."""
        names = [(found.origin, str(m.facts.pid or m.facts.prefix)) for m in found.run.members]
        clues = [*names, *(source.path for source in sources_of(found.files))]
        return list({m.capture_id: m for c in clues for m in self._by_clue.get(c, ())}.values())


def _convert(task: _Task) -> Result:
    found, lake = task.found, task.conversion.lake
    checkpoints = f"{CHECKPOINTS}/{found.fingerprint}"
    with lake.drafts(found.fingerprint) as drafts:
        if task.capture_id:
            capture: Capture = StoredCapture(lake, task.capture_id)
        else:
            processes = found.processes()
            for number, index in enumerate(processes if len(processes) > 1 else ()):
                name = f"{checkpoints}/{digest(__version__, number)}"
                processes[index] = checkpointed(processes[index], lake.folder, name, drafts)
            capture = found.capture(processes, task.agent)
        result = task.conversion.run(capture, task.others)
        if len(found.addresses) > 1:
            lake.folder.remove(checkpoints)
    return result
