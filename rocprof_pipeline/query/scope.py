"""One capture as a query sees it: with the user's options, and narrowed by filters."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.assembly.keys import rows_of
from rocprof_pipeline.assembly.ranges import NESTED_BY
from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.metrics.definitions import Definitions, installed_folder
from rocprof_pipeline.query.attribution import OPERATOR_SCHEMA, attributed
from rocprof_pipeline.query.journal import Journal
from rocprof_pipeline.query.lazy import about, columns_of
from rocprof_pipeline.query.range_paths import range_paths
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.declarations import TABLES
from rocprof_pipeline.tables.frames import frame_schema

if TYPE_CHECKING:
    from rocprof_pipeline.metrics.catalog import Catalog

CAPTURE_COLUMNS = ("capture_id", "run_time", "date", "tags")

# What dispatches can be filtered and grouped by.
DISPATCH_SCHEMA = pl.Schema(
    {
        **frame_schema("dispatches"),
        **{name: frame_schema("captures")[name] for name in CAPTURE_COLUMNS},
        "short_name": pl.String(),
        "range_path": pl.String(),
        **OPERATOR_SCHEMA,
    }
)
_TELL_PASSES_APART = {"pass_id", "timed", "process_key", "pid", "dispatch_key"}
# The columns that stand beside tags in the results of analyses, or on the way to them.
_FIGURE = re.compile(
    r"""(?!tag_)\w+_(ns|percent) | calls | kernels | percent | change | causes | runs
    | run_time_source | tags_before | tags_after | architectures | partial | simulated | verdict
    | evidence | measure | before | after | value | text | flops | bytes | bound | call | replay
    | kept | work | table | row | len""",
    re.VERBOSE,
)

_StoredDefinitions = tuple[tuple[str, str, str, str], ...]


@dataclass(frozen=True, eq=False)
class Options:
    """What all captures of a profile share. `tags` has the key of each tag, by its column."""

    journal: Journal = field(default_factory=Journal)
    definitions: tuple[Definitions, ...] = ()
    over_zero: float = math.nan
    tags: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def schema(self) -> pl.Schema:
        """What dispatches can be filtered and grouped by."""
        return pl.Schema({**DISPATCH_SCHEMA, **dict.fromkeys(self.tags, pl.String())})

    @cached_property
    def capture_columns(self) -> tuple[str, ...]:
        """Those of `schema` that have one value in a capture."""
        return (*CAPTURE_COLUMNS, *self.tags)


def tag_columns(keys: Iterable[str]) -> dict[str, str]:
    """A tag's column has its key for a name, or `tag_` and the key if that would be ambiguous."""
    columns: dict[str, str] = {}
    for key in sorted(keys):
        # polars takes these for patterns of names.
        name = f"tag_{key}" if key == "*" or key.startswith("^") else key
        while name in DISPATCH_SCHEMA or _FIGURE.fullmatch(name) or name in columns:
            name = f"tag_{name}"
        columns[name] = key
    return columns


@dataclass(frozen=True, eq=False)
class Scope:
    capture: Capture
    options: Options
    filters: tuple[pl.Expr, ...] = ()

    def narrowed(self, conditions: Sequence[pl.Expr]) -> "Scope | None":
        """None if they rule out the whole capture, which is told without reading its records."""
        if not conditions:
            return self
        decided = list(about(conditions, self.options.capture_columns))
        if decided and self._described(columns_of(decided)).filter(decided).is_empty():
            return None
        listed = (
            self.capture.description.architectures if about(conditions, ["architecture"]) else ()
        )
        for condition in about(conditions, ["architecture"]) if listed else ():
            met = pl.DataFrame({"architecture": listed}).filter(condition)
            if met.is_empty():
                return None
            if met.height == len(listed) and self.capture.description.processes == 1:
                decided.append(condition)
        undecided = (c for c in conditions if not any(c is other for other in decided))
        return replace(self, filters=(*self.filters, *undecided))

    def _described(self, columns: Sequence[str]) -> pl.DataFrame:
        stated = [name for name in columns if name in CAPTURE_COLUMNS[1:]]
        row = self.capture.read("captures", stated).get_columns() if stated else []
        for name in filter(self.options.tags.get, columns):
            tags = dict(tag.partition("=")[::2] for tag in self.capture.description.tags or ())
            row.append(pl.Series(name, [tags.get(self.options.tags[name])], pl.String))
        if "capture_id" in columns:
            row.append(pl.Series("capture_id", [self.capture.read_id()]))
        return pl.DataFrame(row)

    def labelled(self, frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
        """`frame` with those of the capture's own columns that are among `columns`."""
        own = self.options.capture_columns
        wanted = [name for name in own if name in columns and name not in frame.columns]
        row = self._described(wanted) if wanted else ()
        return frame.hstack([value.new_from_index(0, frame.height) for value in row])

    def read_batches(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """At least `columns` of the rows that pass the filters."""
        if table == "dispatches":
            yield from self._dispatch_batches(columns, self._kept_keys)
            return
        owner, schema = TABLES[table].owner, frame_schema(table).names()
        filters = about(self.filters, schema) if owner == "process" else ()
        if owner == "dispatch" and self.filters:
            filters = (pl.col("dispatch_key").is_in(pl.Series(self._kept_keys).implode()),)
        needed = dict.fromkeys([*columns, *columns_of(filters)])
        stated = [name for name in needed if name != "capture_id"] or schema[1:2]
        # A condition may compare a row with all others, as with a mean.
        is_whole = filters and owner == "process"
        frames = (
            [self.capture.read(table, stated)]
            if is_whole
            else self.capture.read_batches(table, stated)
        )
        if owner == "dispatch" and self._kept_keys is not None:
            frames = self.capture.read_some(table, stated, self._kept_keys)
        for frame in frames:
            labelled = self.labelled(frame, list(needed))
            yield labelled.filter(filters) if filters else labelled

    def read_dispatches(self, columns: Sequence[str]) -> pl.DataFrame:
        """Those that pass the filters, by `dispatch_key`, with any columns of DISPATCH_SCHEMA."""
        return self._dispatches(columns, self._kept_keys)

    def _dispatches(self, columns: Sequence[str], keys: NDArray[np.int64] | None) -> pl.DataFrame:
        schema = {name: self.options.schema[name] for name in columns}
        frames = [frame[list(schema)] for frame in self._dispatch_batches(columns, keys)]
        return pl.concat(frames, rechunk=False) if frames else pl.DataFrame(schema=schema)

    def _dispatch_batches(
        self, columns: Sequence[str], keys: NDArray[np.int64] | None
    ) -> Iterator[pl.DataFrame]:
        stated = [name for name in frame_schema("dispatches").names()[1:] if name in columns]
        joins = {"short_name": "kernel_key"}
        stated += [key for name, key in joins.items() if name in columns]
        if keys is not None or not stated:
            stated.append("dispatch_key")
        kernels = (
            self.capture.read("kernels", [*joins, "kernel_key"])
            if "short_name" in columns
            else None
        )
        of_operator = [name for name in OPERATOR_SCHEMA if name in columns]
        where = attributed(self.capture, "dispatches").columns(of_operator) if of_operator else []
        done = 0
        for frame in self.capture.read_batches("dispatches", list(dict.fromkeys(stated))):
            if kernels is not None:
                frame = frame.join(kernels, on="kernel_key", how="left", maintain_order="left")
            if "range_path" in columns:
                frame = frame.hstack([self._range_paths.slice(done, frame.height)])
            frame = frame.hstack([column.slice(done, frame.height) for column in where])
            done += frame.height
            if keys is not None:
                frame = frame.filter(rows_of(keys, frame["dispatch_key"].to_numpy()) >= 0)
            yield self.labelled(frame, columns)

    @cached_property
    def _range_paths(self) -> pl.Series:
        """Markers are often traced in one pass only, so a launch's passes share their range."""
        keys = ["process_key", "correlation_id"]
        table = self.capture.read
        dispatches = table("dispatches", ["dispatch_key", "launch_key", *keys])
        ranges = table("ranges", [*NESTED_BY, "kind"])
        if ranges.is_empty():
            return pl.Series("range_path", dtype=pl.String).clear(dispatches.height)
        calls = table("api_calls", [*keys, "thread_id", "start_ns"])
        paths = range_paths(dispatches.lazy(), calls.lazy(), ranges.lazy()).collect()["range_path"]
        if self.capture.read_passes() == 1:
            return paths
        shared = pl.col("range_path").fill_null(pl.col("range_path").max().over("launch_key"))
        return dispatches.hstack([paths]).select(shared).to_series()

    @cached_property
    def _kept_keys(self) -> NDArray[np.int64] | None:
        """Those that pass the filters; None for all.

        A launch is judged in the pass that times it, and kept or dropped in all. Only a condition
        on what tells passes apart judges each dispatch.
        """
        if not self.filters:
            return None
        columns = ["dispatch_key", "launch_key", "timed", "pass_id", *columns_of(self.filters)]
        frame = self._dispatches(list(dict.fromkeys(columns)), None)
        several_passes = self.capture.read_passes() > 1
        for condition in self.filters:
            if several_passes and not _TELL_PASSES_APART & set(columns_of([condition])):
                launches = one_for_each_launch(frame).filter(condition)["launch_key"]
                condition = pl.col("launch_key").is_in(launches.implode())
            frame = frame.filter(condition)
        return frame["dispatch_key"].to_numpy()

    def read_agents(self) -> dict[int, Agent]:
        return self._agents

    @cached_property
    def _agents(self) -> dict[int, Agent]:
        return self.capture.read_agents()

    def read_catalog(self, agent_id: int, *, choosing: bool = True) -> "Catalog":
        """`choosing` among a metric's formulas by what was collected takes reading all samples."""
        agent = self._agents.get(agent_id, Agent(None))
        stored = self._definitions.get(agent.architecture, ())
        collected = (self._collected if choosing else {}).get(agent.architecture, frozenset())
        return _catalog(agent, self.options.definitions, stored, collected, installed_folder())

    @cached_property
    def _collected(self) -> dict[str | None, frozenset[str]]:
        found: dict[str | None, frozenset[str]] = {}
        for each in self.capture.read_layouts():
            architecture = self._agents.get(each.agent_id, Agent(None)).architecture
            names = frozenset(span.counter for span in each.layout.spans)
            found[architecture] = names.union(found.get(architecture, ()))
        return found

    @cached_property
    def _definitions(self) -> dict[str | None, _StoredDefinitions]:
        """By architecture, since rocpd files a definition under just one of the GPUs."""
        columns = ["agent_id", "counter", "formula", "block", "description"]
        found: dict[str | None, dict[Any, None]] = {}
        for agent_id, *row in self.capture.read("definitions", columns).iter_rows():
            agents = [self._agents[agent_id]] if agent_id in self._agents else self._agents.values()
            for agent in agents:
                found.setdefault(agent.architecture, {})[tuple(row)] = None
        return {architecture: tuple(rows) for architecture, rows in found.items()}


@lru_cache(maxsize=256)
def _catalog(
    agent: Agent,
    user: tuple[Definitions, ...],
    rows: _StoredDefinitions,
    collected: frozenset[str],
    _rocm: str,
) -> "Catalog":
    """Agents, captures and profiles that are alike share one, and with it their compiled plans."""
    from rocprof_pipeline.metrics.catalog import Catalog
    from rocprof_pipeline.metrics.names import STORED

    stored = {
        name: Definition(name, STORED, formula or None, block or None, description or "")
        for name, formula, block, description in rows
        # A constant is listed with neither, or with itself as its formula.
        if (formula or block) and formula != name
    }
    return Catalog(agent, user, stored, collected)


def one_for_each_launch(dispatches: pl.DataFrame) -> pl.DataFrame:
    """By `launch_key`, the dispatch of the timing pass or else of the first pass that has one."""
    in_order = dispatches.sort("launch_key", ~pl.col("timed"), "pass_id")
    return in_order.filter(pl.col("launch_key").is_first_distinct())
