"""The processes of one folder. Of the formats under one output name, the best is read."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.records import Process
from rocprof_pipeline.readers.registry import PROFILER_NAME, formats, processes_in
from rocprof_pipeline.tables.diagnostics import Diagnostic

# Whether a form has records, is sound and has counters, and the richness of its format.
Merit = tuple[bool, bool, bool, int]


@dataclass
class Look:
    """The processes of one folder, and the diagnostics of its files that are part of none."""

    processes: list[Process] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)


def look(files: list[SourceFile]) -> Look:
    """A quick look at the files of one folder. A bad file costs only itself."""
    forms: dict[str, list[Process]] = {}
    strays: list[Diagnostic] = []
    for found in processes_in(files):
        if isinstance(found, Diagnostic):
            strays.append(found)
        else:
            forms.setdefault(found.prefix, []).append(found)
    chosen = {prefix: _best_forms(rivals) for prefix, rivals in forms.items()}
    seen = Look([process for its in chosen.values() for process in its])
    basenames = {file.name: file.basename for file in files}
    for stray in strays:
        name = PROFILER_NAME.fullmatch(basenames.get(stray.source, ""))
        twins = chosen.get(name["prefix"] or "", []) if name else []
        if not name or not twins:
            seen.diagnostics.append(stray)
        elif _is_other_form(name["kind"], twins[0]):
            twins[0].diagnostics.append(_made_good(stray, name["kind"]))
        else:
            twins[0].diagnostics.append(stray)
    return seen


def is_lossy(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(diagnostic.severity == "data_loss" for diagnostic in diagnostics)


def merit_of(process: Process) -> Merit:
    richness = next((its.richness for its in formats() if its.name == process.format), 0)
    return bool(process.sections), not is_lossy(process.diagnostics), process.counted, richness


def _best_forms(rivals: list[Process]) -> list[Process]:
    best: list[Process] = []
    for process in sorted(rivals, key=merit_of, reverse=True):
        twin = next((other for other in best if _are_one_process(process, other)), None)
        if twin is None:
            best.append(process)
            continue
        main = process.files[0]
        losses = [found for found in process.diagnostics if found.severity == "data_loss"]
        note = Diagnostic(
            "file_not_read", main.name, f"the run is read from its {twin.format} form"
        )
        twin.diagnostics += [_made_good(loss, main.basename) for loss in losses] or [note]
    return best


def _are_one_process(one: Process, other: Process) -> bool:
    """A reader tells its own processes apart. Across formats, only a later run reuses a prefix."""
    if one.format == other.format:
        mine, theirs = one.files[0], other.files[0]
        return mine != theirs and mine.basename == theirs.basename and one.pid == other.pid
    if one.guid and other.guid:
        return one.guid == other.guid
    starts = [p.start_ns for p in (one, other) if p.start_ns is not None]
    ends = [p.end_ns for p in (one, other) if p.end_ns is not None]
    return len(starts + ends) < 4 or max(starts) <= min(ends)


def _is_other_form(basename: str, process: Process) -> bool:
    suffix = basename.rpartition(".")[2]
    return not any(file.basename.endswith(f".{suffix}") for file in process.files)


def _made_good(damage: Diagnostic, basename: str) -> Diagnostic:
    """A loss in one form is no loss where another form has the run. CSV holds nothing extra."""
    if damage.severity != "data_loss":
        return damage
    code = "file_not_read" if basename.endswith(".csv") else "damaged_form"
    return replace(damage, code=code, message=f"{damage.message}; another form of the run is read")
