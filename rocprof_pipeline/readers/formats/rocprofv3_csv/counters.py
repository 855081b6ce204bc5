"""The counter file: a row for each dispatch and counter, with the sum over its instances."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.counters.layouts import Block, Layout, Span
from rocprof_pipeline.readers.equal_rows import equal_rows
from rocprof_pipeline.readers.formats.rocprofv3_csv.agents import Labels
from rocprof_pipeline.readers.formats.rocprofv3_csv.dispatches import (
    MAX_REPLAYS,
    Repeats,
    described,
    dispatch_rows,
    renamed,
)
from rocprof_pipeline.readers.formats.rocprofv3_csv.kinds import Part
from rocprof_pipeline.readers.records import NO_AGENT, Item, Section
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import numbers, partitions

Indexes = NDArray[np.int64]
# A larger file whose two ends are in rocprofv3's order is spared the survey of all its rows.
_SURVEYED_BYTES = 64 << 20
_SORTED_BATCH_ROWS = 1 << 16


def counter_section(part: Part, labels: Labels) -> Section:
    return Section(frozenset({"kernels", "dispatches", "samples"}), lambda: _read(part, labels))


def _read(part: Part, labels: Labels) -> Iterator[Item]:
    repeats = Repeats(part)
    for item in whole_dispatches(part):
        if isinstance(item, Diagnostic):
            yield item
            continue
        executions = _Executions.of(renamed(item))
        dispatches = described(repeats.numbered(executions.first_rows), labels)
        yield from dispatch_rows(dispatches, part.file.name)
        yield from executions.blocks(dispatches)
    yield from repeats.diagnostics()


@dataclass(frozen=True)
class _Executions:
    """Rows in runs, one for each execution of a dispatch, and within a run by counter's name.

    `counters` are places in `names`, or None if each run has all of those.
    """

    first_rows: pl.DataFrame
    starts: Indexes
    names: list[str]
    counters: Indexes | None
    values: NDArray[np.float64]

    @classmethod
    def of(cls, records: pl.DataFrame) -> "_Executions":
        """The rows of each dispatch must be adjacent."""
        names, counters = _numbered(records["counter_name"].explode())
        lengths = records["counter_name"].list.len().to_numpy().astype(np.int64)
        offsets = np.cumsum(lengths) - lengths
        ids = records["dispatch_id"].to_numpy()
        time = numbers(records["start_ns"], 0) if "start_ns" in records else ids
        values = records["counter_value"].explode().to_numpy()
        records = records[[name for name in records.columns if "counter" not in name]]
        if (lengths == len(names)).all() and (ids[1:] != ids[:-1]).all():
            sets = counters.reshape(len(ids), -1)
            if (sets == sets[0]).all():  # As a rule, all dispatches have the same counters.
                order = np.argsort(sets[0])
                values = values.reshape(sets.shape).take(order, axis=1).ravel()
                return cls(records, offsets, names, None, values)
        run = np.repeat(np.cumsum(np.r_[0, ids[1:] != ids[:-1]]), lengths)
        places = run * len(names) + counters
        order, starts = np.argsort(places, kind="stable"), offsets[run_starts(ids)]
        if len(run_starts(ids, time)) > len(starts) or not np.diff(places[order]).all():
            order, starts = _replays_apart(run, np.repeat(time, lengths), counters)
        firsts = np.searchsorted(offsets, order[starts], "right") - 1
        return cls(records[firsts], starts, names, counters[order], values[order])

    def blocks(self, dispatches: pl.DataFrame) -> Iterator[Block]:
        """A block for each agent, replay and set of counters."""
        width = np.diff(self.starts, append=len(self.values))
        agents = numbers(dispatches["agent_id"], NO_AGENT)
        made = map(pl.Series, ("agent_id", "start", "width"), (agents, self.starts, width))
        runs = dispatches["dispatch_id", "replay"].hstack(list(made))
        groups = partitions(runs, "agent_id", "replay", "width")
        for (agent, replay, count), group in groups.items():
            if replay >= MAX_REPLAYS:
                continue
            ids, starts = group["dispatch_id"].to_numpy(), group["start"].to_numpy()
            if self.counters is None:
                values = self.values.reshape(-1, count).take(starts // count, axis=0)
                yield Block(self._layout(range(count)), agent, ids, values, replay)
                continue
            sets = self.counters[rows := starts[:, None] + np.arange(count)]
            for counters, alike in sorted((sets[i].tolist(), at) for i, at in equal_rows(sets)):
                layout = self._layout(counters)
                yield Block(layout, agent, ids[alike], self.values[rows[alike]], replay)

    def _layout(self, counters: Iterable[int]) -> Layout:
        return Layout(tuple(Span(self.names[at], 1, summed=True) for at in counters))


def _numbered(names: pl.Series) -> tuple[list[str], Indexes]:
    """The names in order, and each row's place among them."""
    spellings = names.unique()
    stripped = [name.strip() for name in spellings]
    plain = sorted(set(stripped))
    codes = spellings.to_physical().to_numpy()
    places = np.zeros(codes.max() + 1, np.int64)
    places[codes] = np.searchsorted(plain, stripped)
    return plain, places.take(names.to_physical().to_numpy())


def _replays_apart(run: Indexes, time: Indexes, counters: Indexes) -> tuple[Indexes, Indexes]:
    """An order of the rows, and where in it each execution starts.

    A replay has its own start time. Failing that, the n-th reading of a counter is of the n-th.
    """
    order = np.lexsort((counters, time, run))
    firsts = run_starts(run[order], time[order], counters[order])
    turn = np.empty_like(order)
    turn[order] = np.arange(len(order)) - np.repeat(firsts, np.diff(firsts, append=len(order)))
    order = np.lexsort((counters, turn, time, run))
    return order, run_starts(run[order], time[order], turn[order])


def run_starts(*columns: NDArray[np.int64]) -> NDArray[np.int64]:
    """The rows where any of the columns differs from the row before."""
    changed = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(np.r_[True, changed])


def whole_dispatches(part: Part) -> Iterator[pl.DataFrame | Diagnostic]:
    """Batches that split no dispatch. Only a file that was sorted another way is held whole."""
    in_order = _looks_in_order(part) or _is_in_order(part)
    held: list[pl.DataFrame] = []
    cut = False
    for item in part.batches() if in_order else _sorted(part):
        if isinstance(item, Diagnostic):
            cut |= item.severity == "data_loss"
            yield item
            continue
        # A batch waits for the next, which may have the rest of its last dispatch.
        last = held[-1]["Dispatch_Id"][-1] if held else None
        rest = 0 if last is None else _leading(item["Dispatch_Id"].to_numpy(), last)
        held += [item[:rest]] if rest else []
        if rest < item.height:
            yield from [pl.concat(held)] if held else []
            held = [item[rest:]]
    if held:
        batch = pl.concat(held)
        yield batch
        if in_order and not cut and _stops_short(batch):
            message = "its last dispatch has only the first of the counters that the others have"
            yield Diagnostic("cut_file", part.file.name, message)


def _leading(ids: NDArray[np.int64], value: int) -> int:
    return int(np.argmax(np.r_[ids != value, True]))


def _counter_lists(records: pl.DataFrame) -> pl.Series:
    runs = records.group_by(pl.col("Dispatch_Id").rle_id(), maintain_order=True)
    return runs.agg(pl.col("Counter_Name").explode().cast(pl.String))["Counter_Name"]


def _looks_in_order(part: Part) -> bool:
    """Whether the dispatches at both ends have the same counters, and more than one each."""
    if part.table.size < _SURVEYED_BYTES:
        return False
    lists = _counter_lists(part.ends)
    usual = lists.value_counts(sort=True).head(1).rows()
    # Three may be split: those where the two ends meet, and the last of a cut file.
    return any(
        len(names) > 1 and set(names) == set(lists.explode()) and count >= max(len(lists) - 3, 8)
        for names, count in usual
    )


def _is_in_order(part: Part) -> bool:
    ids = (frame["Dispatch_Id"].to_numpy() for frame in part.frames("Dispatch_Id"))
    firsts = np.concatenate([np.zeros(0, np.int64), *(each[run_starts(each)] for each in ids)])
    return not len(firsts) or bool(np.diff(np.sort(firsts[run_starts(firsts)])).all())


def _sorted(part: Part) -> Iterator[pl.DataFrame | Diagnostic]:
    frames = []
    for item in part.batches():
        if isinstance(item, Diagnostic):
            yield item
        else:
            frames.append(item)
    records = pl.concat(frames).sort("Dispatch_Id", maintain_order=True)
    yield from records.iter_slices(_SORTED_BATCH_ROWS)


def _stops_short(records: pl.DataFrame) -> bool:
    """Whether the file was cut between two rows of its last dispatch."""
    ends = np.r_[0, records["Counter_Name"].list.len().to_numpy().astype(np.int64).cumsum()]
    sizes = np.diff(ends[run_starts(records["Dispatch_Id"].to_numpy())], append=ends[-1])
    if sizes[-1] == sizes.max():
        return False
    lists = _counter_lists(records)
    others, last = lists[:-1].unique().to_list(), lists[-1].to_list()
    return last not in others and any(names[: len(last)] == last for names in others)
