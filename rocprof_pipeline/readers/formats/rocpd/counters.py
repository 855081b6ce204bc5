"""The counters of one process, and which dispatch each of their samples belongs to."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import polars as pl

from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.readers.formats.rocpd.database import Connection
from rocprof_pipeline.readers.formats.rocpd.events import Chunk, Events
from rocprof_pipeline.readers.formats.rocpd.schema import TableSet
from rocprof_pipeline.readers.formats.rocpd.traces import Traces
from rocprof_pipeline.readers.records import Item, Rows
from rocprof_pipeline.readers.sdk.layouts import Counter, Layouts
from rocprof_pipeline.readers.sdk.rows import among, definition_rows, dispatch_rows
from rocprof_pipeline.readers.sdk.samples import Samples
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

PROBE_ROWS = 1 << 15
# Driver events are listed as counters of the block KFD, and device readings as those of none.
_IS_COUNTER = ~pl.col("block").fill_null("").is_in(["", "KFD"]) | (pl.col("formula") > "")


def other_events(tables: TableSet) -> str:
    """SQL for the events `e` whose rows of `pmc_event` are no counters of a dispatch.

    Driver events are filed there too, and so is all that rocprofiler-systems samples over time.
    """
    return (
        f"SELECT e.id FROM {tables['event']} e JOIN {tables['string']} c ON c.id = e.category_id"
        " WHERE c.string NOT LIKE '%kernel_dispatch%'"
    )


class Counters:
    """A replayed kernel has one dispatch row, and only its samples tell of later executions.

    Reading all samples to list dispatches is costly, so it is done only if `replayed`: the first
    few show a replay, or there are more samples than dispatches like the first would give.
    """

    def __init__(self, traces: Traces, agents: pl.DataFrame, connection: Connection) -> None:
        self._traces, self._agents, self._events = traces, agents, Events(traces.tables)
        head = self._events.head(connection, PROBE_ROWS)
        self.counted = bool(head.error) or (len(head) > 0 and self._has_counters(connection))
        self.replayed = self.counted and (
            _a_counter_returns(head) or self._has_surplus(connection, head)
        )

    def _has_counters(self, connection: Connection) -> bool:
        """The first row tells, as a rule. All are tried only where counters are listed."""
        tables = self._traces.tables
        rows = f"SELECT event_id FROM {tables['pmc_event']} WHERE {self._events.totals}"
        other = f"EXISTS ({other_events(tables)} AND e.id = p.event_id)"

        def any_among(limit: int) -> bool:
            sql = f"SELECT 1 FROM ({rows} LIMIT {limit}) p WHERE NOT {other} LIMIT 1"
            return bool(connection.query(sql).height)

        def any_listed() -> bool:
            return bool(
                self._listed(replace(connection, diagnostics=[])).filter(_IS_COUNTER).height
            )

        with suppress(SourceError):  # Damage is reported where it costs something.
            return any_among(PROBE_ROWS) or (any_listed() and any_among(-1))
        return True

    def _has_surplus(self, connection: Connection, head: Chunk) -> bool:
        if len(head) < PROBE_ROWS:  # That was all, or row IDs have gaps and tell nothing.
            return False
        widest = int(np.unique(head.events, return_counts=True)[1].max())
        tables = self._traces.tables
        with suppress(SourceError):  # Damage is reported where it costs something.
            dispatches = _most_rows(connection, tables["kernel_dispatch"])
            return _most_rows(connection, tables["pmc_event"]) > widest * dispatches
        return False

    def definitions(self, connection: Connection) -> Iterator[Rows]:
        """A counter is stored under one GPU, and holds for all of its architecture."""
        gpus = self._agents.filter(pl.col("type") == "GPU").select("agent_id", "name")
        owners = gpus.select(owner="agent_id", owners_name="name")
        on_each = (
            self._listed(connection)
            .filter(_IS_COUNTER)
            # From schema 3.1 on, a counter has a further row for each place that streams it.
            .unique(["owner", "counter"], keep="first", maintain_order=True)
            .join(owners, on="owner", how="left", maintain_order="left")
            .join(gpus if gpus.height else gpus.clear(1), how="cross", maintain_order="left_right")
        )
        alike = (pl.col("owners_name") == pl.col("name")).fill_null(True)
        yield definition_rows(on_each.filter(alike))

    def _listed(self, connection: Connection) -> pl.DataFrame:
        tables, table = self._traces.tables, "info_pmc"
        names = {"counter": "name", "block": "block", "formula": "expression"}
        columns = {
            **tables.integers(table, handle="id", owner="agent_id", constant="is_constant"),
            **tables.texts(table, **names, description="description"),
        }
        return connection.whole(columns, tables[table]).drop_nulls(["handle", "counter"])

    def samples(
        self, connection: Connection, dispatch_ids: Sequence[int] | None = None
    ) -> Iterator[Item]:
        listed = self._listed(connection).select("owner", "handle", "counter", "formula")
        counters = [(owner, handle, Counter(*rest)) for owner, handle, *rest in listed.iter_rows()]
        layouts = Layouts(connection.source, self._agents, counters, flat_replays=True)
        executions = pl.concat(self._traces.executions(connection, described=self.replayed))
        connection.diagnostics.clear()  # The sections that give those two tables report them.
        pending = _Pending(among(executions, dispatch_ids))
        everything, lost = dispatch_ids is None, 0
        for chunk in (
            self._events.chunks(connection) if everything else self._sought(connection, pending)
        ):
            samples, unclaimed = pending.claim(chunk)
            for item in samples.blocks(layouts):
                yield from self._with_rows(connection, item, executions)
            if unclaimed.size and everything and self._traces.process is None:
                lost += self._lost_among(connection, unclaimed)
        if lost:
            yield _without_dispatch(connection, "samples could not be given to a dispatch", lost)

    def _lost_among(self, connection: Connection, events: np.ndarray) -> int:
        """How many of the rows with these events are counters."""
        listed = ",".join(map(str, np.unique(events).tolist()))
        with suppress(SourceError):
            others = connection.query(f"{other_events(self._traces.tables)} AND e.id IN ({listed})")
            return int(np.isin(events, others.to_series().to_numpy(), invert=True).sum())
        return events.size

    def _sought(self, connection: Connection, pending: "_Pending") -> Iterator[Chunk]:
        """From where the events should start until all are found, and else from the beginning."""
        likely = self._events.likely_start(connection, pending.events[0]) if pending else 0
        for start in dict.fromkeys((likely, 0)):
            with closing(self._events.chunks(connection, start)) as chunks:
                while pending and (chunk := next(chunks, None)) is not None:
                    yield chunk

    def _with_rows(
        self, connection: Connection, item: Block | Diagnostic, executions: pl.DataFrame
    ) -> Iterator[Item]:
        unlisted = _unlisted(item, executions) if isinstance(item, Block) else None
        if unlisted is None:
            yield item
        elif self.replayed:
            yield from (dispatch_rows(unlisted.drop("start_ns", "end_ns")), item)
        else:
            message = "a kernel was replayed; only its first execution is read"
            yield _without_dispatch(connection, message, unlisted.height)


def _without_dispatch(connection: Connection, message: str, count: int) -> Diagnostic:
    return Diagnostic("samples_without_dispatch", connection.source, message, count)


def _most_rows(connection: Connection, table: str) -> int:
    """From the first and the last row ID, since counting would read the whole table."""
    span = f"(SELECT max(rowid) FROM {table}) - (SELECT min(rowid) FROM {table}) + 1"
    return int(connection.query(f"SELECT ifnull({span}, 0)").item())


def _a_counter_returns(chunk: Chunk) -> bool:
    first = (np.diff(chunk.events, prepend=-1) != 0) | (np.diff(chunk.handles, prepend=-1) != 0)
    runs = zip(chunk.events[first].tolist(), chunk.handles[first].tolist(), strict=True)
    return len(set(runs)) < int(first.sum())


def _unlisted(block: Block, executions: pl.DataFrame) -> pl.DataFrame | None:
    """Rows for those of the block's executions that have none, if there are such."""
    if not block.replay:
        return None
    own = among(executions, block.dispatches)
    own = own.filter((pl.col("replay").max().over("dispatch_id") < block.replay), replay=0)
    return own.with_columns(replay=block.replay) if own.height else None


class _Pending:
    """The executions that wait for their samples."""

    def __init__(self, executions: pl.DataFrame) -> None:
        keys = executions.select("event_id", "agent_id", "dispatch_id", "replay").drop_nulls()
        self._executions = keys.sort("event_id", maintain_order=True)
        self.events = self._executions["event_id"].to_numpy()
        # The last entry stands for an event beyond all.
        self._waiting = np.append(np.ones(self.events.size, bool), False)

    def __bool__(self) -> bool:
        return bool(self._waiting.any())

    def claim(self, chunk: Chunk) -> tuple[Samples, np.ndarray]:
        """Also the event of each row that no execution waits for."""
        if np.any(chunk.events[1:] < chunk.events[:-1]):
            chunk = chunk[np.argsort(chunk.events, kind="stable")]
        changes = chunk.events[1:] != chunk.events[:-1]
        starts = np.flatnonzero(np.concatenate([[len(chunk) > 0], changes]))
        events, counts = chunk.events[starts], np.diff(starts, append=len(chunk))
        at = self.events.searchsorted(events)
        known = (self.events.searchsorted(events, "right") > at) & self._waiting[at]
        self._waiting[at[known]] = False
        found = [pl.Series("start", starts[known]), pl.Series("count", counts[known])]
        claimed = Samples(self._executions[at[known]].hstack(found), chunk.handles, chunk.values)
        return claimed, np.repeat(events[~known], counts[~known])
