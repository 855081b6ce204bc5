"""What is wrong with the records of a run. Values are reported here, and never changed."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from rocprof_pipeline.assembly.process import OpenProcess
from rocprof_pipeline.assembly.ranges import MAX_DEPTH
from rocprof_pipeline.assembly.sections import Cycles
from rocprof_pipeline.counters import gpus, plausibility
from rocprof_pipeline.counters.plausibility import Census
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import durations

_CAUSES = ("values_cut", "counter_overwritten")


class ProcessChecks:
    def __init__(self, process: OpenProcess) -> None:
        self._process = process
        self._complete = False
        self._clocks: tuple[list[Cycles], list[Diagnostic]] = ([], [])
        self._waves: list[Diagnostic] = []

    def read_all(self) -> None:
        if not self._complete:
            self._process.read()
            deque(self._process.read_stated("ranges", ()), maxlen=0)
            deque(self._process.read_stated("dispatches", ()), maxlen=0)
            self._waves = _miscounted_waves(self._process)
            self._complete = True

    def diagnostics(self) -> Iterator[Diagnostic]:
        """Of what has been read so far."""
        process = self._process
        counted = [
            cycles for reading in process.seen("samples") for cycles in reading.summary.cycles
        ]
        if counted != self._clocks[0]:
            self._clocks = counted, _impossible_clocks(process, counted)
        stated: list[Diagnostic] = []
        for reader in sorted(process.readers(), key=lambda its: its.section.rereads):
            known = {found.subject for found in stated} if reader.section.rereads else ()
            own = (found for reading in reader.seen for found in list(reading.diagnostics))
            stated += [found for found in own if found.subject not in known]
        yield from (*process.stated.diagnostics, *stated, *self._clocks[1], *self._waves)
        yield from process.code.diagnostics()
        yield from _dispatch_faults(process)
        yield from _placement_faults(process, stated)
        if process.too_deep:
            message = f"a range lies more than {MAX_DEPTH} deep, and is given as an outermost one"
            yield Diagnostic("ranges_too_deep", process.source, message, process.too_deep)


def _dispatch_faults(process: OpenProcess) -> Iterator[Diagnostic]:
    """Of the dispatch rows that have been read so far."""
    listing = (its for its in process.readers("dispatches") if its.section.dispatch_id is None)
    sections = [reading.dispatches for reader in listing for reading in reader.seen]
    if backwards := set().union(*(rows.reversed for rows in sections)):
        message = "a dispatch ends before it starts, and has no duration"
        yield Diagnostic("reversed_interval", process.source, message, len(backwards))
    if untimed := max((rows.untimed for rows in sections), default=0):
        message = "a dispatch has no times: the profiler wrote 0 for them"
        yield Diagnostic("zero_timestamps", process.source, message, untimed)
    if repeats := max((sum(rows.repeats.copy().values()) for rows in sections), default=0):
        message = "a dispatch ID comes again in one file; only its first row is kept"
        yield Diagnostic("damaged_record", process.source, message, repeats)
    named = set().union(*(rows.agent_ids for rows in sections))
    agents = [process.agents.rows[process.agent_id(source_id)] for source_id in named]
    if process.agents.gpus_of(process.key) and any("name" not in agent for agent in agents):
        message = "a dispatch is on an agent that the capture does not describe"
        yield Diagnostic("no_agent", process.source, message)


def _placement_faults(process: OpenProcess, stated: list[Diagnostic]) -> Iterator[Diagnostic]:
    """Counted in dispatches. Where the reader has said why values are missing, that is enough."""
    explained = {word for its in stated if its.code in _CAUSES for word in its.message.split()}
    for reading in process.seen("samples"):
        for use in list(reading.summary.uses.values()):
            for found in process.read_placement(use.example).diagnostics:
                if found.code != "missing_instances" or found.message.split()[0] not in explained:
                    yield replace(found, count=use.dispatches)


def zero_counters(name: str, processes: Sequence[OpenProcess]) -> Iterator[Diagnostic]:
    """Judged for each GPU, once all samples have been read. Counted in dispatches."""
    readings = [(its, reader.reading) for its in processes for reader in its.readers("samples")]
    if not all(reading.done for _, reading in readings):
        return
    by_gpu: dict[int, dict[OpenProcess, Census]] = defaultdict(lambda: defaultdict(Census))
    dispatches: Counter[tuple[int, OpenProcess]] = Counter()
    for process, reading in readings:
        for source_id, seen in reading.summary.censuses.items():
            census = by_gpu[process.agent_id(source_id)][process]
            census.collected |= seen.collected
            census.counting |= seen.counting
        for (source_id, _, _), use in reading.summary.uses.items():
            dispatches[process.agent_id(source_id), process] += use.dispatches
    for agent_id, censuses in by_gpu.items():
        names: dict[str, set[str]] = defaultdict(set)
        counts: Counter[str] = Counter()
        for process, census in censuses.items():
            zero = plausibility.false_zeros(
                process.agents.agent(agent_id), census, censuses.values()
            )
            for counter, code in zero.items():
                names[code].add(counter)
            counts.update(dict.fromkeys(zero.values(), dispatches[agent_id, process]))
        gpu = f"agent {agent_id}" if len(by_gpu) > 1 else "the GPU"
        for code, count in counts.items():
            yield Diagnostic(code, name, plausibility.zero_reason(code, names[code], gpu), count)


def _miscounted_waves(process: OpenProcess) -> list[Diagnostic]:
    architectures = (process.agents.agent(i).architecture for i in process.read_used_agents())
    if not any(gpus.has_fault(each, gpus.WAVES_MISCOUNTED) for each in architectures):
        return []
    columns = ["dispatch_key", "grid_size", "workgroup_size"]
    frames = list(process.read_table("dispatches", columns, lambda _: {}))
    keys, *shapes = (column.to_numpy() for column in pl.concat(frames))
    count = 0
    for block in process.read_blocks(None, frozenset(plausibility.WAVES)):
        agent = process.agents.agent(block.agent_id)
        if counter := plausibility.waves_counter(agent, block):
            rows = keys[:-1].searchsorted(block.dispatches)
            waves = block.counter(counter).sum(axis=1)
            count += int(plausibility.miscounted(agent, waves, *(s[rows] for s in shapes)).sum())
    message = "the waves that were counted in a dispatch do not fit its grid"
    return [Diagnostic("waves_miscounted", process.source, message, count)] if count else []


def _impossible_clocks(process: OpenProcess, counted: list[Cycles]) -> list[Diagnostic]:
    count, worst = 0, (0.0, 0)
    for replay, rows in (
        process.read_stated("dispatches", ("start_ns", "end_ns")) if counted else ()
    ):
        ids, times = rows["dispatch_id"].to_numpy(), durations(rows).to_numpy()
        for part in counted:
            if part.replay == replay and part.lowest <= ids[-1] and part.highest >= ids[0]:
                flagged, ghz = _too_fast(process, part, ids, times)
                count += len(flagged)
                if len(flagged):
                    worst = max(worst, (float(ghz.max()), int(flagged[ghz.argmax()])))
    if not count:
        return []
    seen = f"up to {worst[0]:,.1f} GHz, in dispatch {worst[1]}"
    message = f"GRBM cycles and duration imply an impossible clock: {seen}"
    return [Diagnostic("impossible_clock", process.source, message, count)]


def _too_fast(
    process: OpenProcess, part: Cycles, ids: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The IDs of the dispatches with more cycles than their time allows, and their clocks."""
    agent = process.agents.agent(process.agent_id(part.agent_id))
    own_ids, cycles = (column.to_numpy() for column in part.rows.load())
    if part.summed:
        cycles = cycles / agent.properties.get("num_xcc", plausibility.MOST_XCCS)
    rows = ids.searchsorted(own_ids).clip(max=len(ids) - 1)
    flagged = (ids[rows] == own_ids) & plausibility.too_many_cycles(agent, cycles, times[rows])
    return own_ids[flagged], cycles[flagged] / times[rows[flagged]]
