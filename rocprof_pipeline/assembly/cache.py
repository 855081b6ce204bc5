"""Batches that wait to be used: in memory up to a budget in bytes, and on disk beyond it."""

import threading
import weakref
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.readers.scratch import scratch_file
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

# For all captures of this process together. The second is for commands, which read once.
BUDGET_BYTES = 256 << 20
ONE_PASS_BUDGET_BYTES = 64 << 20

_lock = threading.RLock()  # The collector may release a batch while the lock is held.
_held_bytes = 0


class HeldFrame:
    def __init__(self, frame: pl.DataFrame, budget: float) -> None:
        self.columns = frame.columns
        self._kept: pl.DataFrame | Path = frame
        if not _reserve(self, int(frame.estimated_size()), budget):
            self._kept = _spill(self, frame.write_ipc)

    def load(self, wanted: Collection[str] | None = None) -> pl.DataFrame:
        """Those of the `wanted` columns that it has, or its first, so that the height is known."""
        columns = [name for name in self.columns if wanted is None or name in wanted]
        columns = columns or self.columns[:1]
        if isinstance(self._kept, Path):
            return pl.read_ipc(self._kept, columns=columns)
        return pl.DataFrame([self._kept.get_column(name) for name in columns])


class HeldBlock:
    def __init__(self, block: Block, budget: float) -> None:
        self.replay = block.replay
        self.lowest, self.highest = int(block.dispatches.min()), int(block.dispatches.max())
        self.layout = block.layout
        self._block = block
        self._file: Path | None = None
        if not _reserve(self, block.data.nbytes + block.dispatches.nbytes, budget):
            self._file = _spill(self, self._write)
            self._block = block.rows(np.empty(0, np.int64))

    def _write(self, path: Path) -> None:
        with path.open("wb") as file:
            np.save(file, self._block.dispatches)
            np.save(file, self._block.data)

    def load(self) -> Block:
        if self._file is None:
            return self._block
        with self._file.open("rb") as file:
            return replace(self._block, dispatches=np.load(file), data=np.load(file))


def _reserve(owner: object, size: int, budget: float) -> bool:
    with _lock:
        if _held_bytes + size > budget:
            return False
        _account(size)
    weakref.finalize(owner, _account, -size)
    return True


def _account(size: int) -> None:
    global _held_bytes
    with _lock:
        _held_bytes += size


def _spill(owner: object, write: Callable[[Path], object]) -> Path:
    try:
        write(path := scratch_file(owner))
    except OSError as error:
        raise ProfilerError(
            f"Batches cannot be spilled to the temporary folder ({error}). "
            "Set TMPDIR to a folder with more room.",
            Status.OUT_OF_RESOURCES,
        ) from error
    return path
