"""A first look at a folder: its processes, each in its best format, and what tells them apart."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

import polars as pl
import xxhash

from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.locations import parent_of, printable
from rocprof_pipeline.readers.records import Item, Process, Rows, Section
from rocprof_pipeline.readers.registry import PROFILER_NAME, formats, processes_in
from rocprof_pipeline.readers.trace_names import RAW
from rocprof_pipeline.tables.diagnostics import Diagnostic, is_lossy
from rocprof_pipeline.tables.errors import Unavailable

# Whether a form has records, is sound and has counters, and the precedence of its format.
Merit = tuple[bool, bool, bool, int]
Question = Literal["kernels", "gpus", "times", "readings", "content"]
# `first_records` of the process with this index.
Ask = Callable[[int, Question], frozenset[str]]
_ITEMS_COMPARED = 4
_TIMES_COMPARED = 64
_ROWS_COMPARED = 256


@dataclass
class Look:
    """The processes of one folder, and the diagnostics of its files that are part of none."""

    processes: list[Process] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)


def look(files: Sequence[SourceFile]) -> Look:
    """A quick look at the files of one folder. A bad file costs only itself."""
    forms: dict[str, list[Process]] = {}
    unused: list[Diagnostic] = []
    # A file holds on to what was read and unpacked of it, so each look is through copies.
    for found in processes_in([replace(file) for file in files]):
        if isinstance(found, Diagnostic):
            unused.append(found)
        else:
            forms.setdefault(found.prefix, []).append(found)
    chosen = {prefix: _best_forms(rivals) for prefix, rivals in forms.items()}
    seen = Look([process for its in chosen.values() for process in its])
    basenames = {file.name: file.basename for file in files}
    # A raw trace tells the handle of its process's GPU, which CSV and code objects do not state.
    raw = {its["prefix"] or "": its for its in map(RAW.fullmatch, basenames.values()) if its}
    for prefix in raw.keys() & chosen.keys():
        for process in chosen[prefix]:
            process.handles = process.handles or {int(raw[prefix]["agent"]): None}
    for problem in unused:
        name = PROFILER_NAME.fullmatch(basenames.get(problem.source, ""))
        if name and name["kind"] == "agent_info.csv" and (name["prefix"] or "") in raw:
            problem = replace(problem, code="file_not_read")  # The trace is its process's records.
        twins = [p for p in chosen.get(name["prefix"] or "", []) if not p.adds] if name else []
        if not name or not twins:
            seen.diagnostics.append(problem)
        elif _is_other_form(name["kind"], twins[0]):
            twins[0].diagnostics.append(_made_good(problem, name["kind"]))
        else:
            twins[0].diagnostics.append(problem)
    return seen


def merit_of(process: Process) -> Merit:
    precedence = next((its.precedence for its in formats() if its.name == process.format), 0)
    return bool(process.sections), not is_lossy(process.diagnostics), process.counted, precedence


def _best_forms(rivals: list[Process]) -> list[Process]:
    best: list[Process] = []
    first, *others = sorted(rivals, key=merit_of, reverse=True)
    if first.look_closer and any(_are_one_process(first, other) for other in others):
        rivals = [*first.look_closer(), *others]
    for process in sorted(rivals, key=merit_of, reverse=True):
        twin = next((other for other in best if _are_one_process(process, other)), None)
        if twin is None:
            best.append(process)
            continue
        if process.sampled > twin.sampled:  # rocpd has PC samples late, and as a rule no text.
            twin.sections = [
                *(its for its in twin.sections if not _is_of_samples(its)),
                *filter(_is_of_samples, process.sections),
            ]
            twin.files, twin.sampled = [*twin.files, *process.files], process.sampled
            continue
        main = process.files[0]
        losses = [found for found in process.diagnostics if found.severity == "data_loss"]
        note = Diagnostic(
            "file_not_read", main.name, f"the run is read from its {twin.format} form"
        )
        twin.diagnostics += [_made_good(loss, main.basename) for loss in losses] or [note]
    return best


def _is_of_samples(section: Section) -> bool:
    return section.gives - {"dispatches"} in ({"pc_samples"}, {"pc_counts"})


def _are_one_process(one: Process, other: Process) -> bool:
    """A reader tells its own processes apart. Across formats, only a later run reuses a prefix."""
    if one.adds or other.adds:
        return False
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


@dataclass(frozen=True)
class Traits:
    """What grouping needs to know of a process, in plain values that can be stored and sent.

    `path` and `name` are those of its main file. `gpus` tells one machine from another.
    """

    path: str
    name: str
    prefix: str
    format: str
    size: int = 0
    merit: Merit = (True, True, True, 0)
    run: str | None = None
    guid: str | None = None
    host: str | None = None
    pid: int | None = None
    rank: int | None = None
    likely_rank: int | None = None
    job_id: str | None = None
    command: str | None = None
    pass_id: int | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    started_s: int | None = None
    gpus: tuple[str, ...] = ()
    gpu_kinds: tuple[str, ...] = ()
    adds: bool = False
    tables: tuple[str, ...] = ()
    handles: tuple[int, ...] = ()
    home: str | None = None
    traced: tuple[tuple[int, int], ...] = ()
    only_code: bool = False
    named_by_file: bool = False

    @classmethod
    def of(cls, process: Process) -> "Traits":
        main = process.files[0]
        gpus = [row for row in process.agents.iter_rows(named=True) if row.get("type") == "GPU"]
        stated = """format run guid host pid rank likely_rank job_id command pass_id start_ns end_ns
            started_s adds named_by_file"""
        return cls(
            printable(main.path),
            main.name,
            printable(process.prefix),
            size=sum(file.size for file in process.files),
            merit=merit_of(process),
            gpus=tuple(sorted({f"{gpu.get('hive_id')}/{gpu.get('gpu_id')}" for gpu in gpus})),
            gpu_kinds=tuple(sorted({f"{gpu.get('name')}/{gpu.get('simd_count')}" for gpu in gpus})),
            tables=tuple(sorted(_tables_of(process))),
            handles=tuple(process.handles),
            home=process.home and printable(process.home),
            traced=tuple(process.traced),
            only_code=process.adds and bool(process.code_objects),
            **{field: getattr(process, field) for field in stated.split()},
        )

    @property
    def folder(self) -> str:
        return parent_of(self.path)


def first_records(process: Process, question: Question) -> frozenset[str]:
    """What a process's first records show. This costs a read, so it is asked only in doubt.

    `kernels` are their names, less the runtime's own, and `gpus` those that they ran on. `times`
    and `readings` are the same in every format. `content` digests the first rows of each table,
    to compare within a format. Each row is an answer, since a copy that is spelt more widely has
    fewer in its first batch.
    """
    try:
        return frozenset(_answers(process, question))
    except Unavailable:
        raise
    except Exception:  # The damage is reported when the process is read. It equals no other.
        return frozenset({printable(process.files[0].path)})


def _answers(process: Process, question: Question) -> Iterator[str]:
    blocks = (item for item in _first_items(process, "samples") if isinstance(item, Block))
    if question == "kernels":
        names = _first_rows(process, "kernels").get_column("kernel_name", default=pl.Series())
        yield from (name for name in names.drop_nulls() if not name.startswith("__amd_rocclr"))
    elif question == "readings":
        for block in blocks:
            first = block.rows(block.dispatches.argsort()[:1])
            for counter in first.layout.slots:
                yield f"{first.dispatches} {counter} {first.counter(counter).sum():.4g}"
    elif question == "content":
        tables = sorted(_tables_of(process) - {"samples", "definitions"})
        frames = [_first_rows(process, table).head(_ROWS_COMPARED) for table in tables]
        parts = [frame.write_ndjson().encode().splitlines() for frame in (process.agents, *frames)]
        for block in islice(blocks, 1):
            layout = xxhash.xxh3_64_digest(repr(block.layout).encode())
            parts.append([layout + row.tobytes() for row in block.values[:_ROWS_COMPARED]])
        for rows in parts:
            yield from (xxhash.xxh3_64_hexdigest(row, place) for place, row in enumerate(rows))
    elif question == "gpus":
        used = _first_rows(process, "dispatches").get_column("agent_id", default=pl.Series())
        nodes = {its["agent_id"]: its.get("node_id") for its in process.agents.to_dicts()}
        yield from (str(nodes.get(agent_id) or agent_id) for agent_id in used.unique())
    elif "start_ns" in (dispatches := _first_rows(process, "dispatches")):
        timed = dispatches.select("start_ns", "end_ns").filter(pl.col("start_ns") > 0)
        yield from map(str, timed.sort(pl.all()).head(_TIMES_COMPARED).rows())


def _tables_of(process: Process) -> set[str]:
    return {table for section in process.sections for table in section.gives}


def _first_items(process: Process, table: str) -> Iterator[Item]:
    for section in process.sections:
        if table in section.gives:
            yield from islice(section.read(), _ITEMS_COMPARED)


def _first_rows(process: Process, table: str) -> pl.DataFrame:
    rows = (item for item in _first_items(process, table) if isinstance(item, Rows))
    return next(
        (its.frame for its in rows if its.table == table and its.frame.height), pl.DataFrame()
    )
