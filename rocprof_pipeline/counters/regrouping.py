"""From columns of (dispatch, instance ID, value), in any order, to blocks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.counters.arrangement import Arrangement, arrange
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.kernels.inputs import as_kernel_input
from rocprof_pipeline.kernels.threads import in_threads, over_rows, thread_count
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.diagnostics import Diagnostic

# Runs of fewer values than this are copied together, since each costs some time in Python.
_WORTH_A_BLOCK = 1 << 15
# Fewer than this are regrouped sooner than numba is loaded.
FEW_SAMPLES = 1 << 19
_UNKNOWN = Agent(None)

Keys = NDArray[np.int64]
Columns = tuple[NDArray[np.int64], NDArray[np.uint64], NDArray[np.float64]]
# In shuffled samples, this many from the start have nearly always met every dispatch and ID.
_FIRST_LOOK = 1 << 20
_PIECE = 1 << 20
_LOOKED_UP_AHEAD = 512


class Samples(NamedTuple):
    dispatch_ids: NDArray[np.int64]
    ids: NDArray[np.uint64]
    values: NDArray[np.float64]

    @classmethod
    def of(cls, *columns: NDArray[Any]) -> "Samples":
        if len({len(column) for column in columns}) != 1:
            raise ValueError("the columns of samples differ in length")
        return cls._make(map(as_kernel_input, columns, (np.int64, np.uint64, np.float64)))

    def part(self, start: int, stop: int) -> "Samples":
        return Samples(self.dispatch_ids[start:stop], self.ids[start:stop], self.values[start:stop])


class _Run(NamedTuple):
    """Dispatches that have the same `ids`, with a row of `values` each."""

    dispatches: NDArray[np.int64]
    ids: NDArray[np.uint64]
    values: NDArray[np.float64]


class Regrouper:
    """Decodes each distinct sequence of IDs once. `counters` names their top 16 bits."""

    def __init__(self, counters: Mapping[int, str], agent_id: int, agent: Agent = _UNKNOWN) -> None:
        # ROCm 7.2 puts the agent in a handle's upper bits.
        self._names = tuple((i & 0xFFFF, "".join(name.split())) for i, name in counters.items())
        self._agent_id, self._agent = agent_id, agent
        self._diagnostics: Counter[tuple[str, str]] = Counter()

    def diagnostics(self, source: str) -> list[Diagnostic]:
        return [Diagnostic(code, source, text, n) for (code, text), n in self._diagnostics.items()]

    def blocks(self, *columns: NDArray[Any]) -> Iterator[Block]:
        """`columns` are the dispatch IDs, instance IDs and values of some whole dispatches."""
        return self.blocks_of([Samples.of(*columns)])

    def blocks_of(self, batches: Sequence[Samples]) -> Iterator[Block]:
        """A dispatch's samples may lie anywhere in `batches`. Those in order are not copied."""
        alike: dict[bytes, list[_Run]] = defaultdict(list)
        for run in _whole_dispatches([batch for batch in batches if len(batch.ids)]):
            alike[run.ids.tobytes()].append(run)
        for key, runs in alike.items():
            arrangement = _arrangement(key, self._names, self._agent)
            dispatches = sum(len(run.dispatches) for run in runs)
            self._diagnostics.update(dict.fromkeys(arrangement.diagnostics, dispatches))
            for run in _enlarged(runs):
                yield arrangement.block(self._agent_id, run.dispatches, run.values)


@lru_cache(maxsize=32)
def _arrangement(ids: bytes, names: tuple[tuple[int, str], ...], agent: Agent) -> Arrangement:
    return arrange(np.frombuffer(ids, np.uint64), dict(names), agent)


def _whole_dispatches(batches: Sequence[Samples]) -> list[_Run]:
    shares = [share for batch in batches for share in _shares(batch)]
    total = sum(len(batch.ids) for batch in batches)

    def runs_if_few(samples: Samples) -> list[_Run] | None:
        return _runs(samples, 4 + len(samples.ids) // 256, total)

    lists = over_rows(lambda a, b: [*map(runs_if_few, shares[a:b])], len(shares), 1 << 19)
    found = [runs for each in lists for runs in each]
    if None in found:
        return _gathered(batches)
    runs = [run for share in found for run in share or ()]
    listed = np.concatenate([np.empty(0, np.int64), *(run.dispatches for run in runs)])
    in_order = np.sort(listed)
    split = np.unique(in_order[1:][in_order[1:] == in_order[:-1]])
    if not len(split):
        return runs
    if len(split) > len(listed) // 4:
        return _gathered(batches)
    return _mended(runs, listed, split)


def _mended(runs: list[_Run], listed: Keys, split: Keys) -> list[_Run]:
    """`runs` with the pieces of the `split` dispatches joined, as at the ends of batches."""
    ends = np.cumsum([len(run.dispatches) for run in runs])
    cuts: dict[int, list[int]] = defaultdict(list)
    torn = np.flatnonzero(split[np.searchsorted(split[:-1], listed)] == listed)
    for row, number in zip(torn.tolist(), ends.searchsorted(torn, "right").tolist(), strict=True):
        cuts[number].append(row - int(ends[number]) + len(runs[number].dispatches))
    whole, fragments = [], []
    for number, run in enumerate(runs):
        for before, after in pairwise([-1, *cuts[number], len(run.dispatches)]):
            if before + 1 < after:
                rows = slice(before + 1, after)
                whole.append(_Run(run.dispatches[rows], run.ids, run.values[rows]))
        fragments += [(run.dispatches[cut], run.ids, run.values[cut]) for cut in cuts[number]]
    fragments.sort(key=lambda fragment: fragment[0])
    dispatches, ids, values = zip(*fragments, strict=True)
    repeated = np.repeat(dispatches, [len(part) for part in ids])
    mended = _runs(Samples.of(repeated, np.concatenate(ids), np.concatenate(values)), len(split))
    return whole + (mended or [])


def _shares(batch: Samples) -> Iterator[Samples]:
    """One part for each thread, cut between dispatches where such a place is near."""
    start, length = 0, len(batch.ids)
    count = min(thread_count(), length >> 19)
    for share in range(1, count):
        stop = length * share // count
        ahead = batch.dispatch_ids[stop : stop + (1 << 16)]
        stop += int(np.argmax(ahead != ahead[0]))
        yield batch.part(start, stop)
        start = stop
    yield batch.part(start, length)


def _runs(samples: Samples, at_most: int, total: int = 0) -> list[_Run] | None:
    """`total` counts the samples of which these are a part."""
    found = np.empty((at_most, 3), np.int64)
    if max(total, len(samples.ids)) < FEW_SAMPLES:
        count = _find_runs(samples, found)
    else:
        from rocprof_pipeline.kernels.segments import find_runs

        count = find_runs(samples.dispatch_ids, samples.ids, found)
    if count < 0:
        return None
    runs = []
    for start, rows, width in found[:count].tolist():
        dispatch_ids, ids, values = samples.part(start, start + rows * width)
        runs.append(_Run(dispatch_ids[::width].copy(), ids[:width], values.reshape(rows, width)))
    return runs


def _find_runs(samples: Samples, runs: Keys) -> int:
    """As `kernels.segments.find_runs`."""
    count, earlier = 0, None
    ends = np.flatnonzero(np.diff(samples.dispatch_ids)) + 1
    for start, stop in pairwise([0, *ends.tolist(), len(samples.ids)]):
        if (ids := samples.ids[start:stop].tobytes()) == earlier:
            runs[count - 1, 1] += 1
        elif count == len(runs):
            return -1
        else:
            runs[count], count, earlier = (start, 1, stop - start), count + 1, ids
    return count


def _gathered(batches: Sequence[Samples]) -> list[_Run]:
    """Samples in no useful order: scattered if all dispatches have the same IDs, else sorted."""
    if sum(len(batch.ids) for batch in batches) >= FEW_SAMPLES and (matrix := as_matrix(batches)):
        return [_Run(*matrix)]
    frame = pl.concat(pl.DataFrame(batch._asdict()) for batch in batches)
    frame = frame.sort("dispatch_ids", "ids", maintain_order=True)
    in_order = Samples.of(*(column.to_numpy() for column in frame))
    return _runs(in_order, frame["dispatch_ids"].n_unique()) or []


def _enlarged(runs: list[_Run]) -> Iterator[_Run]:
    small = [run for run in runs if run.values.size < _WORTH_A_BLOCK]
    yield from (run for run in runs if run.values.size >= _WORTH_A_BLOCK)
    if small:
        dispatches, _, values = zip(*small, strict=True)
        yield _Run(np.concatenate(dispatches), small[0].ids, np.concatenate(values))


def as_matrix(batches: Sequence[Columns]) -> Columns | None:
    """Dispatches, IDs and their matrix of values, if each cell has exactly one sample."""
    from rocprof_pipeline.kernels.scatter import scatter

    total = sum(len(batch[0]) for batch in batches)
    for looked_at in (_FIRST_LOOK, total):
        dispatches, ids = (_distinct([batch[i] for batch in batches], looked_at) for i in (0, 1))
        if len(dispatches) * len(ids) >= total:
            break
    if len(dispatches) * len(ids) != total:
        return None
    rows, slots = _table(dispatches), _table(ids)
    cells = np.empty(total)
    over_rows(lambda start, stop: cells[start:stop].fill(np.nan), total)

    def place(piece: Sequence[NDArray[Any]]) -> bool:
        targets = np.empty(_LOOKED_UP_AHEAD, np.uint64)
        return scatter(piece[0].view(np.uint64), *piece[1:], rows, slots, len(ids), cells, targets)

    pieces = [
        [column[start : start + _PIECE] for column in batch]
        for batch in batches
        for start in range(0, len(batch[0]), _PIECE)
    ]
    if not all(in_threads(place, pieces)):
        return None
    # There are as many samples as cells, so if none is empty then none was written twice.
    if np.isnan(over_rows(lambda start, stop: cells[start:stop].sum(), total)).any():
        return None
    return dispatches, ids, cells.reshape(len(dispatches), len(ids))


def _distinct(parts: Sequence[NDArray[Any]], looked_at: int) -> NDArray[Any]:
    column = pl.concat([pl.Series(part) for part in parts], rechunk=False)
    return column.head(looked_at).unique().sort().to_numpy()


def _table(keys: NDArray[Any]) -> NDArray[np.uint64]:
    from rocprof_pipeline.kernels.scatter import enter

    # Mostly empty, since a second probe is a mispredicted branch.
    spread = 16 if len(keys) < 1 << 12 else 2
    table = np.zeros((1 << (spread * len(keys)).bit_length(), 2), np.uint64)
    enter(as_kernel_input(keys.view(np.uint64), np.uint64), table)
    return table
