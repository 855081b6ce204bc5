"""A capture put together from the processes that readers found."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

import polars as pl
from xxhash import xxh3_128, xxh3_128_digest, xxh3_128_hexdigest

from rocprof_pipeline.assembly import checks
from rocprof_pipeline.assembly.agents import Agents, AgentSource, Supplied
from rocprof_pipeline.assembly.capture import Capture, Collected, Description
from rocprof_pipeline.assembly.dispatches import Kernel, short_name
from rocprof_pipeline.assembly.keys import Keys, first_key, without_replay
from rocprof_pipeline.assembly.passes import LaunchKeys
from rocprof_pipeline.assembly.process import OpenProcess
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.locations import natural
from rocprof_pipeline.readers.records import Process
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic, is_lossy, tallied
from rocprof_pipeline.tables.errors import SourceError
from rocprof_pipeline.tables.frames import conform, frame_of, frame_schema

_ONLY_PASS = 1
# Most profilers count from boot. No machine has been up since 2010, so these are calendar times.
_CALENDAR_S = range(1_262_304_000, 1 << 32)


class FileCapture(Capture):
    """With `keep=False`, a table that is read from start to end is not held for a second query.

    `root` is the folder above its pass and host folders, which stays as the run grows.
    `diagnostics` are of files that belong to the run and gave no process. A capture that is `alone`
    raises if damage has left it no dispatch; one of many only reports that. `reopen` finds it again
    in another process.
    """

    def __init__(
        self,
        name: str,
        processes: list[Process],
        diagnostics: Sequence[Diagnostic] = (),
        *,
        agent: AgentSource = None,
        keep: bool = True,
        root: str | None = None,
        alone: bool = False,
        reopen: Callable[[], "FileCapture"] | None = None,
    ) -> None:
        self._name, self.root = name, name if root is None else root
        self.processes = sorted(processes, key=_in_order)
        self.files = list(dict.fromkeys(file for its in self.processes for file in its.files))
        self._of_files, self._alone = diagnostics, alone
        self._reopen = reopen or partial(FileCapture, name, processes, diagnostics, keep=keep)
        self._agents = Agents(self.processes, Supplied.of(agent))
        self._open = [
            OpenProcess(key, its, self._agents, its.files[0].name if its.files else name, keep)
            for key, its in enumerate(self.processes)
        ]
        self._checks = [checks.ProcessChecks(process) for process in self._open]
        self._passes: dict[int, list[OpenProcess]] = {}
        for process in self._open:
            self._passes.setdefault(_pass_of(process.stated), []).append(process)
        self._timing_pass = min(self._passes, key=self._unfitness_for_timing)
        self._definitions: list[pl.DataFrame] | None = None
        self._launches: LaunchKeys | None = None
        self._matching = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, ()

    @cached_property
    def description(self) -> Description:
        def distinct(field: str) -> list[str]:
            return list(dict.fromkeys(filter(None, (getattr(p, field) for p in self.processes))))

        run_time, source = _run_time(self.processes, self.files)
        return Description(
            name=self._name,
            format=", ".join(distinct("format")),
            sources=[file.name for file in self.files],
            tool_version=", ".join(distinct("tool_version")) or None,
            command=next(iter(distinct("command")), None),
            hosts=distinct("host"),
            architectures=self._agents.architectures,
            processes=len(self.processes),
            timing_pass=self._timing_pass,
            run_time=run_time,
            run_time_source=source,
            date=run_time.date().isoformat() if run_time else None,
            merged=any(process.merged for process in self.processes),
            simulated=any(process.simulated for process in self.processes),
        )

    def _read_open(self) -> list[OpenProcess]:
        """The processes, for a query that is about to read their records."""
        unread = [
            process
            for process in self._open
            if process.stated.side_by_side and not all(its.done for its in process.seen())
        ]
        if unread:
            list(read_ahead(OpenProcess.read, unread))
        return self._open

    def read_passes(self) -> int:
        replays = ((its, replay) for its in self._read_open() for replay in its.read_replays())
        return len({self._constants(*each)["pass_id"] for each in replays})

    def read_id(self) -> str:
        return self._capture_id

    @cached_property
    def _capture_id(self) -> str:
        """Of the bytes of the files in any order. A process without files gives its run's name."""
        runs = {process.run or self._name for process in self.processes if not process.files}
        files = set(self.files).difference(*(process.not_in_id for process in self.processes))
        digests = [*map(_digest, files), *(xxh3_128_digest(run.encode()) for run in runs)]
        return xxh3_128_hexdigest(b"".join(sorted(digests)))

    def _read_stated(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        match table:
            case "processes":
                yield frame_of(table, [self._process_row(its) for its in self._open], columns)
            case "agents":
                yield frame_of(
                    table, [self._agents.rows[i] for i in self._read_agent_ids()], columns
                )
            case "kernels":
                yield frame_of(table, self._read_kernels("short_name" in columns), columns)
            case "definitions":
                yield from (frame[list(columns)] for frame in self._read_definitions())
            case _:
                for process in self._read_open():
                    yield from self._read_records(process, table, columns)
        if table == "dispatches" and self._alone:
            self._refuse_if_ruined()

    def _read_definitions(self) -> list[pl.DataFrame]:
        if self._definitions is None:
            frames = [frame for its in self._open for frame in its.read_definitions()]
            unique = pl.struct("agent_id", "counter").is_first_distinct()
            self._definitions = [pl.concat(frames).filter(unique)] if frames else []
        return self._definitions

    def read_some(self, table: str, columns: Sequence[str], keys: Keys) -> Iterator[pl.DataFrame]:
        for process in self._open:
            yield from process.read_table(table, columns, partial(self._constants, process), keys)

    def _read_records(
        self, process: OpenProcess, table: str, columns: Sequence[str]
    ) -> Iterator[pl.DataFrame]:
        own = dict.fromkeys("dispatch_key" if name == "launch_key" else name for name in columns)
        for frame in process.read_table(table, list(own), partial(self._constants, process)):
            if "launch_key" in columns:
                keys, launches = frame["dispatch_key"].to_numpy(), self._read_launch_keys()
                keys = launches.keys(process, keys) if launches else without_replay(keys)
                frame = conform(
                    frame.hstack([pl.Series("launch_key", keys)]), frame_schema(table), columns
                )
            yield frame

    def read_agents(self) -> dict[int, Agent]:
        # A damaged record can name an agent that nothing lists, and is not looked for beforehand.
        known = {agent_id: self._agents.agent(agent_id) for agent_id in self._read_agent_ids()}
        return defaultdict(partial(Agent, None), known)

    def read_blocks(
        self, dispatch_keys: Keys | None = None, counters: frozenset[str] | None = None
    ) -> Iterator[Block]:
        for process in self._open:
            if dispatch_keys is None:
                yield from process.read_blocks(None, counters)
                continue
            first, after = dispatch_keys.searchsorted([first_key(process.key + n) for n in (0, 1)])
            if first < after:
                yield from process.read_blocks(dispatch_keys[first:after], counters)

    def read_layouts(self) -> list[Collected]:
        found = (
            Collected(
                process.agent_id(source_agent),
                self._constants(process, replay)["pass_id"],
                process.read_placement(use.example).layout,
            )
            for process in self._open
            for reading in process.read("samples")
            for (source_agent, replay, _), use in reading.summary.uses.items()
        )
        return list(dict.fromkeys(found))

    def diagnostics(self) -> list[Diagnostic]:
        of_processes = [found for check in self._checks for found in check.diagnostics()]
        return tallied([*self._of_files, *self._of_run(), *of_processes])

    def read_diagnostics(self) -> list[Diagnostic]:
        self._read_open()
        self._read_launch_keys()
        for check in self._checks:
            check.read_all()
        return self.diagnostics()

    def _of_run(self) -> Iterator[Diagnostic]:
        on_gpus = [process for process in self._open if process.readers("dispatches")]
        on_gpus = [process for process in on_gpus if not process.stated.numbers_gpus]
        if not all(self._agents.is_described(process.key) for process in on_gpus):
            message = "no file describes the GPU, so its architecture and topology are unknown"
            yield Diagnostic("no_agent", self.name, message)
        if self._launches and self._launches.unmatched:
            message = f"a dispatch has no partner in some of the {len(self._passes)} passes"
            yield Diagnostic("unmatched_launch", self.name, message, self._launches.unmatched)
        yield from checks.zero_counters(self.name, self._open)

    def _refuse_if_ruined(self) -> None:
        readings = [reading for process in self._open for reading in process.read("dispatches")]
        failures = [reading.failure for reading in readings if reading.failure]
        if failures and not any(reading.dispatches.height for reading in readings):
            raise SourceError(failures[0].source, failures[0].message)

    def _unfitness_for_timing(self, pass_id: int) -> tuple[bool, bool, bool, int]:
        """Counting serialises kernels and stretches them, so a pass without it is best."""
        processes = self._passes[pass_id]
        empty = not any(process.readers("dispatches") for process in processes)
        untimed = all(process.stated.start_ns is None for process in processes)
        return empty, untimed, any(process.stated.counted for process in processes), pass_id

    def _read_launch_keys(self) -> LaunchKeys | None:
        with self._matching:
            if self._launches is None and len(self._passes) > 1:
                self._launches = LaunchKeys(list(self._passes.values()))
        return self._launches

    def _constants(self, process: OpenProcess, replay: int = 0) -> dict[str, Any]:
        stated, pass_id = process.stated, _pass_of(process.stated)
        return {
            "process_key": process.key,
            "host": stated.host,
            "pid": stated.pid,
            "rank": stated.rank,
            "pass_id": pass_id + replay * (max(self._passes) - min(self._passes) + 1),
            "timed": pass_id == self._timing_pass and replay == 0,
        }

    def _process_row(self, process: OpenProcess) -> dict[str, Any]:
        return {**vars(process.stated), **self._constants(process), "source": process.source}

    def _read_agent_ids(self) -> list[int]:
        """Where a process lists no GPU, or its list may be cut, only its dispatches tell them."""
        for process in self._read_open():
            at_hand = all(reading.done for reading in process.seen("dispatches"))
            listed = self._agents.gpus_of(process.key) and not is_lossy(process.stated.diagnostics)
            if at_hand or not listed:
                process.read_used_agents()
        return sorted(self._agents.rows)

    def _read_kernels(self, shorten: bool) -> list[Kernel]:
        kernels: dict[int, Kernel] = {}
        for process in self._read_open():
            for kernel in process.read_kernels().values():
                kernels.setdefault(kernel["kernel_key"], kernel)
        if not shorten:
            return list(kernels.values())
        return [{**k, "short_name": short_name(k.get("kernel_name"))} for k in kernels.values()]


def _pass_of(process: Process) -> int:
    return _ONLY_PASS if process.pass_id is None else process.pass_id


def _in_order(process: Process) -> tuple[Any, ...]:
    """An order that does not depend on where the files lie, or on how they were listed."""
    numbers = (process.rank, process.pid, process.start_ns)
    known = (-1 if number is None else number for number in numbers)
    return _pass_of(process), natural(process.host or ""), *known, natural(process.prefix)


def _run_time(
    processes: Sequence[Process], files: Sequence[SourceFile]
) -> tuple[datetime | None, str | None]:
    """With what tells it. A copy or a checkout changes a file's time, so that comes last."""
    starts = (its.started_s or (its.start_ns or 0) // 10**9 for its in processes)
    if stated := [start for start in starts if int(start) in _CALENDAR_S]:
        return datetime.fromtimestamp(min(stated), UTC), "capture"
    if not files:
        return None, None
    return datetime.fromtimestamp(max(file.mtime_ns for file in files) / 1e9, UTC), "file"


def _digest(file: SourceFile) -> bytes:
    digest = xxh3_128()
    for part in file.parts():
        digest.update(part)
    return digest.digest()
