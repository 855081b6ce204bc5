"""The agents of a run: each GPU and CPU once, however many processes and passes describe it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from rocprof_pipeline.assembly.keys import key_of
from rocprof_pipeline.readers.records import NO_AGENT, Process
from rocprof_pipeline.tables.agents import PROPERTIES, Agent, architecture_of
from rocprof_pipeline.tables.errors import ProfilerError

Properties = dict[str, Any]

# The logical number is not among them: it depends on which GPUs a process may see.
_IDENTITY = ("type", "name", "node_id", "gpu_id", "hive_id", "location_id", "domain", "simd_count")
_IDS_PER_HOST = 1000


@dataclass(frozen=True)
class Supplied:
    """What the user says of the GPUs, through `scan(agent=...)`."""

    properties: Properties = field(default_factory=dict)
    definitions: pl.DataFrame | None = None

    @classmethod
    def of(cls, agent: "AgentSource") -> "Supplied":
        if agent is None or isinstance(agent, Supplied):
            return agent or cls()
        if isinstance(agent, Mapping):
            return cls(_checked(agent))
        if not isinstance(agent, str | os.PathLike):
            raise ProfilerError(f"agent is a path or a dict of properties, not {agent!r:.80}.")
        from rocprof_pipeline.readers import gpu_files

        path = os.fspath(agent)
        return cls(_checked(gpu_files.agent_properties(path)), gpu_files.agent_definitions(path))

    def fits(self, stated: Properties) -> bool:
        """A description of one GPU must not rewrite the others of a mixed archive."""
        architectures = {architecture_of(stated), architecture_of(self.properties)} - {None}
        return stated.get("type") != "CPU" and len(architectures) < 2


AgentSource = Supplied | Mapping[str, Any] | str | os.PathLike[str] | None


class Agents:
    """Gives each agent an `agent_id` that does not depend on what was read before."""

    def __init__(self, processes: Sequence[Process], supplied: Supplied) -> None:
        self.supplied = supplied
        self.rows: dict[int, Properties] = {}
        self._processes = processes
        hosts = list(dict.fromkeys(process.host for process in processes if process.host))
        self._hosts = [hosts.index(process.host) if process.host else 0 for process in processes]
        unranked = 1 + max((its.rank for its in processes if its.rank is not None), default=-1)
        for index, process in enumerate(processes):
            if process.numbers_gpus and process.rank is not None:
                self._hosts[index] = process.rank
            elif process.numbers_gpus and process.run is None:
                self._hosts[index] = unranked + index
        self._ids: dict[tuple[int, int], int] = {}
        self._templates: dict[int, Properties] = {}
        self._gpus: dict[int, list[int]] = {}
        self._agents: dict[int, Agent] = {}
        known: dict[tuple[Any, ...], int] = {}
        for index, process in enumerate(processes):
            for stated in sorted(process.agents.iter_rows(named=True), key=_by_node):
                self._describe(index, stated, known)
        self._described = len(self.rows)

    def _describe(self, index: int, stated: Properties, known: dict[tuple[Any, ...], int]) -> None:
        source_id = stated["agent_id"]
        if source_id == NO_AGENT:
            self._templates[index] = stated
            return
        number = source_id if stated.get("node_id") is None else None
        identity = (self._hosts[index], number, *map(stated.get, _IDENTITY))
        agent_id = self._ids[index, source_id] = known.setdefault(identity, len(known))
        if agent_id not in self.rows:
            self._add(agent_id, index, stated)
        if stated.get("type") != "CPU":
            self._gpus.setdefault(index, []).append(agent_id)

    def _add(self, agent_id: int, index: int, stated: Properties) -> None:
        given = self.supplied.properties if self.supplied.fits(stated) else {}
        row = {**stated, **given, "agent_id": agent_id, "host": self._processes[index].host}
        row["architecture"] = None if row.get("type") == "CPU" else architecture_of(row)
        self.rows[agent_id] = row

    def id_of(self, index: int, source_id: int) -> int:
        """The `agent_id` of what process `index` calls `source_id`."""
        if (agent_id := self._ids.get((index, source_id))) is not None:
            return agent_id
        if source_id == NO_AGENT and len(self.gpus_of(index)) == 1:
            return self.gpus_of(index)[0]
        host, slot = self._hosts[index], source_id % _IDS_PER_HOST
        small = NO_AGENT <= source_id < _IDS_PER_HOST - 1
        first = self._described + host * _IDS_PER_HOST
        agent_id = first + slot if small else key_of(host, source_id) >> 10  # Exact as a float.
        if agent_id not in self.rows:
            stated = {"type": "GPU", **self._templates.get(index, {})}
            is_numbered = index in self._templates or self._processes[index].numbers_gpus
            if is_numbered and source_id != NO_AGENT:
                stated["node_id"] = source_id
            self._add(agent_id, index, stated)
        return agent_id

    def listed_id(self, index: int, source_id: int | None) -> int | None:
        """None unless the process lists the agent. The end of a copy may be a CPU or a GPU."""
        if self._processes[index].numbers_gpus and source_id is not None:
            return self.id_of(index, source_id)
        return self._ids.get((index, NO_AGENT if source_id is None else source_id))

    def gpus_of(self, index: int) -> list[int]:
        """The GPUs that a process lists one by one."""
        return self._gpus.get(index, [])

    def is_described(self, index: int) -> bool:
        return bool(self.gpus_of(index) or index in self._templates or self.supplied.properties)

    def agent(self, agent_id: int) -> Agent:
        if agent_id not in self._agents:
            self._agents[agent_id] = kind_of(self.rows[agent_id])
        return self._agents[agent_id]

    @property
    def architectures(self) -> list[str]:
        described = [*self.rows.values(), *self._templates.values()]
        gpus = [row for row in described if row.get("type") != "CPU"]
        found = set(filter(None, map(architecture_of, gpus)))
        return sorted(found or filter(None, [architecture_of(self.supplied.properties)]))


def kind_of(row: Mapping[str, Any]) -> Agent:
    """A row of `agents` less what tells a card from its twin, so that the two share their plans."""
    place = ("agent_id", "node_id", "logical_node_id", "gpu_index", "gpu_id")
    return Agent.of({**row, **dict.fromkeys(place)})


def _by_node(stated: Properties) -> tuple[int, int]:
    return stated.get("node_id") or 0, stated["agent_id"]


def _checked(properties: Mapping[str, Any]) -> Properties:
    """Those of `properties` that describe a kind of GPU, and not one card."""
    given = {str(name).lower(): value for name, value in properties.items() if value is not None}
    texts = [name for name in ("name", "architecture", "product_name") if name in given]
    checked: Properties = {name: str(given[name]) for name in texts}
    for name in PROPERTIES.keys() & given.keys() - {"gpu_id", "location_id", "drm_render_minor"}:
        try:
            checked[name] = pl.Series([int(given[name])], dtype=pl.Int64).item()
        except (TypeError, ValueError, OverflowError) as error:
            message = f"The agent's {name} must be a whole number, not {given[name]!r:.80}."
            raise ProfilerError(message) from error
    if not checked:
        raise ProfilerError('agent names no known property; try {"name": "gfx942", ...}.')
    return checked
