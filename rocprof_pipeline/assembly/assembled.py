"""A capture put together from the processes that readers found."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any

import polars as pl

from rocprof_pipeline.assembly import checks
from rocprof_pipeline.assembly.agents import Agents, AgentSource, Supplied
from rocprof_pipeline.assembly.capture import Capture, Collected
from rocprof_pipeline.assembly.columns import frame_of
from rocprof_pipeline.assembly.forms import is_lossy
from rocprof_pipeline.assembly.identity import capture_id_of
from rocprof_pipeline.assembly.kernels import Kernel, short_name
from rocprof_pipeline.assembly.keys import Keys, first_key, without_replay
from rocprof_pipeline.assembly.launches import Launches
from rocprof_pipeline.assembly.process import OpenProcess
from rocprof_pipeline.assembly.rows import published
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.readers.locations import natural
from rocprof_pipeline.readers.records import Process
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic, tallied
from rocprof_pipeline.tables.errors import SourceError

_ONLY_PASS = 1


class FileCapture(Capture):
    """With `keep=False`, a table that is read from start to end is not held for a second query.

    `root` is the folder above its pass and host folders, which stays as the run grows.
    `notes` takes the diagnostics of files that belong to the run and gave no process. A capture
    that is `alone` raises if it has no dispatch to give but for damage; one of many only reports.
    """

    def __init__(
        self, name: str, processes: list[Process], *, agent: AgentSource = None, keep: bool = True
    ) -> None:
        self.name = self.root = name
        self.processes = sorted(processes, key=_in_order)
        self.files = list(dict.fromkeys(file for its in self.processes for file in its.files))
        self.notes: list[Diagnostic] = []
        self.alone = False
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
        self._launches: Launches | None = None
        self._matching = threading.Lock()

    def capture_id(self) -> str:
        return self._capture_id

    @cached_property
    def _capture_id(self) -> str:
        runs = {process.run or self.name for process in self.processes if not process.files}
        return capture_id_of(self.files, runs)

    def batches(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        match table:
            case "captures":
                yield frame_of(table, [self._summary(columns)], columns)
            case "processes":
                yield frame_of(table, [self._process_row(its) for its in self._open], columns)
            case "agents":
                yield frame_of(table, [self._agents.rows[i] for i in self._agent_ids()], columns)
            case "kernels":
                yield frame_of(table, self._kernels("short_name" in columns), columns)
            case "definitions":
                if frames := [frame for its in self._open for frame in its.definitions()]:
                    unique = pl.struct("agent_id", "counter").is_first_distinct()
                    yield pl.concat(frames).filter(unique).select(columns)
            case _:
                for process in self._open:
                    constants = partial(self._constants, process)
                    yield from published(table, columns, process, constants, self._launch_keys)
        if table == "dispatches" and self.alone:
            self._refuse_if_ruined()

    def agents(self) -> dict[int, Agent]:
        # A damaged record can name an agent that nothing lists, and is not looked for beforehand.
        known = {agent_id: self._agents.agent(agent_id) for agent_id in self._agent_ids()}
        return defaultdict(partial(Agent, None), known)

    def blocks(
        self, dispatch_keys: Keys | None = None, counters: frozenset[str] | None = None
    ) -> Iterator[Block]:
        for process in self._open:
            if dispatch_keys is None:
                yield from process.blocks(None, counters)
                continue
            first, after = dispatch_keys.searchsorted([first_key(process.key + n) for n in (0, 1)])
            if first < after:
                yield from process.blocks(dispatch_keys[first:after], counters)

    def layouts(self) -> list[Collected]:
        found = (
            Collected(
                process.agent_id(source_agent),
                self._constants(process, replay)["pass_id"],
                process.placement(tally.example).layout,
            )
            for process in self._open
            for reading in process.read("samples")
            for (source_agent, replay, _), tally in reading.survey.tallies.items()
        )
        return list(dict.fromkeys(found))

    def diagnostics(self, complete: bool = False) -> list[Diagnostic]:
        if complete:
            self._matched()
            for check in self._checks:
                check.read_all()
        doubts = [found for check in self._checks for found in check.diagnostics()]
        return tallied([*self.notes, *self._run_doubts(), *doubts])

    def _run_doubts(self) -> Iterator[Diagnostic]:
        on_gpus = [process for process in self._open if process.readers("dispatches")]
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

    def _matched(self) -> Launches | None:
        with self._matching:
            if self._launches is None and len(self._passes) > 1:
                self._launches = Launches(list(self._passes.values()))
        return self._launches

    def _launch_keys(self, process: OpenProcess, keys: Keys) -> Keys:
        launches = self._matched()
        return launches.keys(process, keys) if launches else without_replay(keys)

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

    def _agent_ids(self) -> list[int]:
        """Where a process lists no GPU, or its list may be cut, only its dispatches tell them."""
        for process in self._open:
            at_hand = all(reading.done for reading in process.seen("dispatches"))
            listed = self._agents.gpus_of(process.key) and not is_lossy(process.stated.diagnostics)
            if at_hand or not listed:
                process.used_agents()
        return sorted(self._agents.rows)

    def _kernels(self, shorten: bool) -> list[Kernel]:
        kernels: dict[int, Kernel] = {}
        for process in self._open:
            for kernel in process.kernels.values():
                kernels.setdefault(kernel["kernel_key"], kernel)
        if not shorten:
            return list(kernels.values())
        return [{**k, "short_name": short_name(k.get("kernel_name"))} for k in kernels.values()]

    def _summary(self, columns: Sequence[str]) -> dict[str, Any]:
        def distinct(field: str) -> list[str]:
            return list(dict.fromkeys(filter(None, (getattr(p, field) for p in self.processes))))

        row = {
            "name": self.name,
            "sources": [file.name for file in self.files],
            "format": ", ".join(distinct("format")),
            "tool_version": ", ".join(distinct("tool_version")) or None,
            "command": next(iter(distinct("command")), None),
            "hosts": distinct("host"),
            "architectures": self._agents.architectures,
            "processes": len(self.processes),
            "timing_pass": self._timing_pass,
            "date": _day_of(max(file.mtime_ns for file in self.files)) if self.files else None,
            "tags": [],
            "merged": any(process.merged for process in self.processes),
            "simulated": any(process.simulated for process in self.processes),
        }
        if "passes" in columns:
            ids = {
                self._constants(p, replay)["pass_id"] for p in self._open for replay in p.replays
            }
            row["passes"] = len(ids)
        if "partial" in columns:
            row["partial"] = is_lossy(self.diagnostics(complete=True))
        return row


def _pass_of(process: Process) -> int:
    return _ONLY_PASS if process.pass_id is None else process.pass_id


def _in_order(process: Process) -> tuple[Any, ...]:
    """An order that does not depend on where the files lie, or on how they were listed."""
    numbers = (process.rank, process.pid, process.start_ns)
    known = (-1 if number is None else number for number in numbers)
    return _pass_of(process), natural(process.host or ""), *known, natural(process.prefix)


def _day_of(mtime_ns: int) -> str:
    return datetime.fromtimestamp(mtime_ns // 10**9, UTC).date().isoformat()
