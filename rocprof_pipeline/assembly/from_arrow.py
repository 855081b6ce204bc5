"""A capture of raw samples that the caller already has in Arrow batches."""

import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import xxhash
from numpy.typing import NDArray

from rocprof_pipeline.assembly.capture import Capture, Collected, Description
from rocprof_pipeline.assembly.keys import Keys
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.counters.regrouping import Regrouper, Samples
from rocprof_pipeline.counters.stacking import stacked
from rocprof_pipeline.metrics.plan import checksums_of
from rocprof_pipeline.readers.files import scratch_folder
from rocprof_pipeline.tables.agents import PROPERTIES, Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, SourceError
from rocprof_pipeline.tables.frames import conform, frame_of, frame_schema, repeated

_ONE_PROCESS = {"process_key": 0, "pass_id": 1, "timed": True}
# Batches from an iterator stay in memory up to this many bytes, and go to TMPDIR beyond it.
HELD_BYTES = 1 << 30
NAME = "samples"
_COLUMNS = {"dispatch_id": pa.int64(), "instance_id": pa.uint64(), "value": pa.float64()}
_WORTH_A_BATCH = 1 << 16


class SamplesCapture(Capture):
    def __init__(self, batches: Any, agent: Mapping[str, Any], counters: Mapping[int, str]) -> None:
        if not isinstance(agent, Mapping):
            raise ProfilerError(f"agent is a dict of the driver's properties, not {agent!r:.80}.")
        self._stated, self._agent = agent, Agent.of(agent)
        self._source = batches
        self._regrouper = Regrouper(_by_id(counters), 0, self._agent)
        self._regrouped: list[Block] | None = None
        self._failure: Exception | None = None
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        self.read_blocks()  # An iterator cannot be sent.
        return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @cached_property
    def description(self) -> Description:
        architectures = list(filter(None, [self._agent.architecture]))
        return Description(NAME, "arrow", architectures=architectures)

    def read_blocks(
        self, dispatch_keys: Keys | None = None, counters: frozenset[str] | None = None
    ) -> Iterator[Block]:
        with self._lock:
            if self._failure:  # An iterator cannot be read again, and its rest is not the whole.
                raise self._failure
            if self._regrouped is None:
                try:
                    blocks = self._regrouper.blocks_of(_held(self._source))
                    self._regrouped = stacked(blocks, _factors)
                except Exception as error:
                    self._failure = error
                    raise
                self._source = None
        return iter(self._regrouped)

    def read_layouts(self) -> list[Collected]:
        return [
            Collected(0, 1, layout)
            for layout in dict.fromkeys(b.layout for b in self.read_blocks())
        ]

    def diagnostics(self) -> list[Diagnostic]:
        return self._regrouper.diagnostics(NAME)

    def read_partial(self) -> bool:
        return False

    def read_diagnostics(self) -> list[Diagnostic]:
        blanks, found = self._blanks, self.diagnostics()
        # Samples that never came are blanks too, and are reported already.
        if blanks and all(each.code != "missing_instances" for each in found):
            message = "a value is null or NaN"
            found.append(Diagnostic("missing_instances", NAME, message, blanks))
        return found

    @cached_property
    def _blanks(self) -> int:
        parts = (part for block in self.read_blocks() for part in block.parts)
        return sum(int(np.count_nonzero(np.isnan(part))) for part in parts)

    def read_agents(self) -> dict[int, Agent]:
        return {0: self._agent}

    def _read_stated(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        architecture = self._agent.architecture
        if table == "dispatches":
            keys = np.sort(
                np.concatenate([np.empty(0, np.int64), *(b.dispatches for b in self.read_blocks())])
            )
            shared = {**_ONE_PROCESS, "agent_id": 0, "architecture": architecture}
            frame = pl.DataFrame(dict.fromkeys(("dispatch_key", "launch_key", "dispatch_id"), keys))
            kinds = frame_schema(table)
            same = [
                repeated(shared[n], kinds[n], len(keys)).alias(n) for n in columns if n in shared
            ]
            yield conform(frame.hstack(same), frame_schema(table), columns)
        elif table == "agents":
            numbers = {
                n: int(v) for n, v in self._agent.numbers if n in PROPERTIES and abs(v) < 2**63
            }
            row = {"agent_id": 0, "type": "GPU", "architecture": architecture, **numbers}
            yield frame_of(table, [{"name": self._stated.get("name"), **row}], columns)
        elif table == "processes":
            yield frame_of(table, [_ONE_PROCESS], columns)

    def read_id(self) -> str:
        return self._capture_id

    @cached_property
    def _capture_id(self) -> str:
        """Of the samples themselves, so it does not depend on their order or their batches."""
        blocks = list(self.read_blocks())
        keys = np.concatenate([np.empty(0, np.int64), *(block.dispatches for block in blocks)])
        sums = np.concatenate([np.empty(0, np.uint64), *map(checksums_of, blocks)])
        order = np.argsort(keys, kind="stable")
        digest = xxhash.xxh3_128(repr(self._agent).encode())
        digest.update(keys[order].data)
        digest.update(sums[order].data)
        return digest.hexdigest()


def _by_id(counters: Any) -> dict[int, str]:
    """IDs that have been through JSON are text."""
    with suppress(AttributeError, TypeError, ValueError):
        if all(isinstance(name, str) for name in counters.values()):
            return {int(counter_id): name for counter_id, name in counters.items()}
    raise ProfilerError(f"counters is a dict from IDs to names, not {counters!r:.80}.")


def _factors(block: Block) -> NDArray[np.uint64]:
    """They follow the layout, so the order in which a dispatch's samples came does not count."""
    seed = xxhash.xxh3_64_intdigest(repr(block.layout).encode())
    factors = np.random.PCG64(seed).random_raw(block.layout.width) | np.uint64(1)
    return factors if block.order is None else factors[np.argsort(block.order)]


def _held(source: Any) -> list[Samples]:
    """Small batches are joined, since each costs some time in Python."""
    is_table = isinstance(source, pa.Table | pa.RecordBatch | pl.DataFrame | list | tuple)
    kept, waiting, room, length = [], [], float("inf") if is_table else HELD_BYTES, 0
    for batch in chain(_record_batches(source), [None]):
        if batch is not None:
            waiting.append(Samples.of(*(_column(batch, name) for name in _COLUMNS)))
            length += batch.num_rows
        if waiting and (batch is None or length >= _WORTH_A_BATCH):
            samples = (
                waiting[0]
                if len(waiting) == 1
                else Samples.of(*map(np.concatenate, zip(*waiting, strict=True)))
            )
            room -= 24 * length
            kept.append(samples if room >= 0 or not length else _spilled(samples))
            waiting, length = [], 0
    return kept


def _record_batches(source: Any) -> Iterator[pa.RecordBatch]:
    is_one = isinstance(source, pa.Table | pa.RecordBatch | pl.DataFrame)
    for part in source if isinstance(source, Iterable) and not is_one else [source]:
        part = part.to_arrow() if isinstance(part, pl.DataFrame) else part
        if not isinstance(part, pa.Table | pa.RecordBatch):
            raise SourceError(NAME, f"a batch must be Arrow data, not {type(part).__name__}")
        if missing := [name for name in _COLUMNS if name not in part.schema.names]:
            raise SourceError(NAME, f"there is no column {' or '.join(missing)}")
        yield from part.to_batches() if isinstance(part, pa.Table) else [part]


def _column(batch: pa.RecordBatch, name: str) -> NDArray[Any]:
    column, kind = batch.column(name), _COLUMNS[name]
    if name == "instance_id" and column.type == pa.int64():
        column = column.view(kind)  # As kept by engines that have no unsigned type.
    if column.type != kind:
        if not (
            pa.types.is_integer(column.type)
            or (name == "value" and pa.types.is_floating(column.type))
        ):
            raise SourceError(NAME, f"{name} must be {kind}, not {column.type}")
        column = column.cast(kind, safe=False)
    if column.null_count and name != "value":
        raise SourceError(NAME, f"{name} has {column.null_count:,} nulls")
    return pl.Series(column).to_numpy() if column.null_count else np.from_dlpack(column)


def _spilled(samples: Samples) -> Samples:
    with tempfile.TemporaryFile(dir=scratch_folder()) as file:
        for column in samples:
            column.tofile(file)
        file.flush()
        mapped = np.memmap(file, np.uint64, "r", shape=(3, len(samples.ids)))
    return Samples.of(mapped[0].view(np.int64), mapped[1], mapped[2].view(np.float64))
