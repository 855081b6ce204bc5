"""A capture of raw samples that the caller already has in Arrow batches."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

from rocprof_pipeline.assembly.arrow_samples import NAME, held
from rocprof_pipeline.assembly.capture import Capture, Collected
from rocprof_pipeline.assembly.columns import frame_of
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.counters.regrouping import Regrouper
from rocprof_pipeline.counters.stacking import stacked
from rocprof_pipeline.metrics.plan import checksums_of
from rocprof_pipeline.tables.agents import PROPERTIES, Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.frames import conform, frame_schema

_ONE_PROCESS = {"process_key": 0, "pass_id": 1, "timed": True}


class SamplesCapture(Capture):
    name = NAME

    def __init__(self, batches: Any, agent: Mapping[str, Any], counters: Mapping[int, str]) -> None:
        if not isinstance(agent, Mapping):
            raise ProfilerError(f"agent is a dict of the driver's properties, not {agent!r:.80}.")
        self._stated, self._agent = agent, Agent.of(agent)
        self._source = batches
        self._regrouper = Regrouper(_by_id(counters), 0, self._agent)
        self._regrouped: list[Block] | None = None
        self._failure: Exception | None = None
        self._lock = threading.Lock()

    def blocks(
        self,
        dispatch_keys: NDArray[np.int64] | None = None,
        counters: frozenset[str] | None = None,
    ) -> Iterator[Block]:
        with self._lock:
            if self._failure:  # An iterator cannot be read again, and its rest is not the whole.
                raise self._failure
            if self._regrouped is None:
                try:
                    blocks = self._regrouper.blocks_of(held(self._source))
                    self._regrouped = stacked(blocks, _factors)
                except Exception as error:
                    self._failure = error
                    raise
                self._source = None
        return iter(self._regrouped)

    def layouts(self) -> list[Collected]:
        return [
            Collected(0, 1, layout) for layout in dict.fromkeys(b.layout for b in self.blocks())
        ]

    def diagnostics(self, complete: bool = False) -> list[Diagnostic]:
        blanks = self._blanks if complete else 0
        found = self._regrouper.diagnostics(NAME)
        # Samples that never came are blanks too, and are reported already.
        if blanks and all(each.code != "missing_instances" for each in found):
            message = "a value is null or NaN"
            found.append(Diagnostic("missing_instances", NAME, message, blanks))
        return found

    @cached_property
    def _blanks(self) -> int:
        parts = (part for block in self.blocks() for part in block.parts)
        return sum(int(np.count_nonzero(np.isnan(part))) for part in parts)

    def agents(self) -> dict[int, Agent]:
        return {0: self._agent}

    def batches(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        architecture = self._agent.architecture
        if table == "dispatches":
            keys = np.sort(
                np.concatenate([np.empty(0, np.int64), *(b.dispatches for b in self.blocks())])
            )
            shared = {**_ONE_PROCESS, "agent_id": 0, "architecture": architecture}
            frame = pl.DataFrame(dict.fromkeys(("dispatch_key", "launch_key", "dispatch_id"), keys))
            same = [
                pl.Series(n, [shared[n]]).new_from_index(0, len(keys))
                for n in columns
                if n in shared
            ]
            yield conform(frame.hstack(same), frame_schema(table), columns)
        elif table == "captures":
            counts = dict.fromkeys(("processes", "passes", "timing_pass"), 1)
            flags = dict.fromkeys(("partial", "merged", "simulated"), False)
            lists = {
                "sources": [],
                "hosts": [],
                "tags": [],
                "architectures": [architecture] if architecture else [],
            }
            yield frame_of(
                table, [{"name": NAME, "format": "arrow", **counts, **flags, **lists}], columns
            )
        elif table == "agents":
            numbers = {
                n: int(v) for n, v in self._agent.numbers if n in PROPERTIES and abs(v) < 2**63
            }
            row = {"agent_id": 0, "type": "GPU", "architecture": architecture, **numbers}
            yield frame_of(table, [{"name": self._stated.get("name"), **row}], columns)
        elif table == "processes":
            yield frame_of(table, [_ONE_PROCESS], columns)

    def capture_id(self) -> str:
        return self._capture_id

    @cached_property
    def _capture_id(self) -> str:
        """Of the samples themselves, so it does not depend on their order or their batches."""
        blocks = list(self.blocks())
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
