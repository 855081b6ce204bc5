"""Which dispatches of different passes are executions of one launch."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import polars as pl

from rocprof_pipeline.assembly.cache import HeldFrame
from rocprof_pipeline.assembly.keys import REPLAY_SHIFT, Keys, without_replay
from rocprof_pipeline.assembly.process import GRID_COLUMNS, OpenProcess, sizes
from rocprof_pipeline.tables.frames import mapped

# The counter file multiplies the grid in 32 bits, and the trace does not.
_GRID_MODULUS = 1 << 32
_KIND = ("lane", "kernel", "grid")
# What the seats of one lane have in common, the best evidence first.
_LIKENESSES = (
    attrgetter("rank", "kernels", "agent_id"),
    attrgetter("rank", "kernels"),
    attrgetter("rank", "agent_id"),
    attrgetter("rank"),
)


class _Seat(NamedTuple):
    """One process on one GPU, in one pass."""

    process: int
    agent_id: int
    rank: int | None
    gpu_kind: Hashable
    kernels: frozenset[str | None]


def _seats_of(process: OpenProcess, ranked: bool) -> Iterator[_Seat]:
    kernels = frozenset(kernel.get("kernel_name") for kernel in process.read_kernels().values())
    for agent_id in process.read_used_agents():
        gpu = process.agents.rows[agent_id]
        rank, kind = process.stated.rank if ranked else None, gpu["architecture"]
        yield _Seat(process.key, agent_id, rank, kind and (kind, gpu.get("simd_count")), kernels)


def _lanes_of(seats: list[_Seat], lanes: list[_Seat]) -> dict[tuple[int, int], int]:
    """For each seat of a pass, which of `lanes` did the same work. Others are added to `lanes`.

    A scheduler may move a pass to other hosts or GPUs, which then take the place of the earlier
    ones in order. Seats that nothing else tells apart are paired in the order of their pids.
    """
    before, now = ({seat.agent_id for seat in its} for its in (lanes, seats))
    moved = dict(zip(sorted(now), sorted(before), strict=True)) if len(now) == len(before) else {}
    placed = [seat._replace(agent_id=moved.get(seat.agent_id, seat.agent_id)) for seat in seats]
    found: dict[int, int] = {}
    for shared in _LIKENESSES:
        free: dict[Hashable, deque[int]] = defaultdict(deque)
        for lane in sorted(set(range(len(lanes))) - set(found.values())):
            free[shared(lanes[lane])].append(lane)
        for at, seat in enumerate(placed):
            waiting = free[shared(seat)]
            if at not in found and waiting and _are_alike(seat, lanes[waiting[0]]):
                found[at] = waiting.popleft()
    for at, seat in enumerate(seats):
        if at not in found:
            found[at] = len(lanes)
            lanes.append(seat)
    return {(seat.process, seat.agent_id): found[at] for at, seat in enumerate(seats)}


def _are_alike(one: _Seat, other: _Seat) -> bool:
    """Counters of different kinds of GPU must not meet in one formula."""
    return len({one.gpu_kind, other.gpu_kind} - {None}) < 2


class LaunchKeys:
    """A launch is the n-th dispatch of a kernel and a grid, within a lane: a rank on a GPU.

    Its key is the `dispatch_key` of the first pass that has it. `unmatched` counts the
    dispatches whose launch some pass lacks.
    """

    def __init__(self, passes: Sequence[Sequence[OpenProcess]]) -> None:
        self._numbers: dict[object, int] = {}
        self._lanes: list[_Seat] = []
        self._kinds = pl.DataFrame(schema=dict.fromkeys((*_KIND, "kind"), pl.Int64))
        # A code is a kind and an occurrence. These three are sorted by code.
        self._codes, self._keys = np.empty(0, np.int64), np.empty(0, np.int64)
        self._passes = np.empty(0, np.int32)
        self._matches: dict[int, list[tuple[int, int, HeldFrame]]] = {}
        ranked = all(process.stated.rank is not None for its in passes for process in its)
        for processes in passes:
            self._match_pass(processes, ranked)
        self.unmatched = int(self._passes[self._passes < len(passes)].sum())
        del self._codes, self._keys, self._passes

    def keys(self, process: OpenProcess, dispatch_keys: Keys) -> Keys:
        """The launch keys of some sorted dispatch keys of one replay."""
        first_runs = without_replay(dispatch_keys)
        launch_keys = first_runs.copy()
        for lowest, highest, held in self._matches.get(process.key, ()):
            if lowest <= first_runs[-1] and highest >= first_runs[0]:
                own, launch = (column.to_numpy() for column in held.load())
                rows = own.searchsorted(first_runs).clip(max=len(own) - 1)
                np.copyto(launch_keys, launch[rows], where=own[rows] == first_runs)
        return launch_keys

    def _match_pass(self, processes: Sequence[OpenProcess], ranked: bool) -> None:
        seats = [seat for process in processes for seat in _seats_of(process, ranked)]
        lanes = _lanes_of(seats, self._lanes)
        codes, keys = [self._codes], [self._keys]
        for process in processes:
            own_lanes = {gpu: lanes[process.key, gpu] for gpu in process.read_used_agents()}
            for own_keys, own_codes in self._coded(process, own_lanes):
                new = ~self._match(process, own_keys, own_codes)
                codes.append(own_codes[new])
                keys.append(own_keys[new])
        order = np.concatenate(codes).argsort(kind="stable")
        self._passes = np.append(self._passes, np.ones(len(order) - len(self._codes), np.int32))
        self._passes = self._passes[order]
        self._codes, self._keys = np.concatenate(codes)[order], np.concatenate(keys)[order]

    def _match(self, process: OpenProcess, keys: Keys, codes: Keys) -> np.ndarray:
        """Notes those that an earlier pass has, and says which they are."""
        if not len(self._codes):
            return np.zeros(len(codes), bool)
        rows = self._codes.searchsorted(codes).clip(max=len(self._codes) - 1)
        found = self._codes[rows] == codes
        if found.any():
            self._passes[rows[found]] += 1
            pairs = pl.DataFrame({"own": keys[found], "launch": self._keys[rows[found]]})
            window = (int(keys[0]), int(keys[-1]), HeldFrame(pairs, process.budget))
            self._matches.setdefault(process.key, []).append(window)
        return found

    def _coded(self, process: OpenProcess, lanes: dict[int, int]) -> Iterator[tuple[Keys, Keys]]:
        names = {
            i: self._number(its.get("kernel_name")) for i, its in process.read_kernels().items()
        }
        seen = np.empty(0, np.int64)
        for replay, rows in process.read_stated(
            "dispatches", {"agent_id", "kernel_id", *GRID_COLUMNS}
        ):
            if replay:
                return
            launches = {
                "lane": mapped(rows["agent_id"], lambda i: lanes[process.agent_id(i)], pl.Int64()),
                "kernel": mapped(rows["kernel_id"], names.get, pl.Int64()),
                "grid": (sizes(rows, "grid") % _GRID_MODULUS).fill_null(-1),
            }
            kinds = self._kinds_of(pl.DataFrame(launches))
            seen = np.pad(seen, (0, self._kinds.height - len(seen)))
            within = kinds.select(pl.int_range(pl.len()).over("kind")).to_series().to_numpy()
            kind = kinds["kind"].to_numpy()
            codes = kind << REPLAY_SHIFT | seen[kind] + within
            seen += np.bincount(kind, minlength=len(seen))
            yield process.keys(rows["dispatch_id"].to_numpy(), 0), codes

    def _kinds_of(self, launches: pl.DataFrame) -> pl.DataFrame:
        new = launches.unique().join(self._kinds, on=_KIND, how="anti")
        numbers = np.arange(self._kinds.height, self._kinds.height + new.height)
        self._kinds = pl.concat([self._kinds, new.with_columns(kind=numbers)])
        return launches.join(self._kinds, on=_KIND, how="left", maintain_order="left")

    def _number(self, thing: object) -> int:
        return self._numbers.setdefault(thing, len(self._numbers))
