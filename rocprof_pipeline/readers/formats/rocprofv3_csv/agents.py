"""The agent file, and the labels by which the other files name its agents."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from rocprof_pipeline.readers.delimited.table import CsvTable
from rocprof_pipeline.readers.files import HEAD_BYTES
from rocprof_pipeline.readers.formats.rocprofv3_csv.kinds import AGENT_LABELS, AGENTS, Part
from rocprof_pipeline.readers.records import NO_AGENT, STATED
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import conform, mapped

_LABEL = re.compile(r"\s*(agent|gpu|cpu|)\s*(\d{1,6})(?:[.,]0*)?\s*", re.IGNORECASE)
# Where the numbers of agents that no file describes begin, unless the label has a logical one.
_UNDESCRIBED = {"node_id": 1 << 20, "GPU": 2 << 20, "CPU": 3 << 20}
_UNSETTLED = 4 << 20
_LOGICAL, _NODE = "logical_node_id", "node_id"
_DIRECTION = re.compile(
    r"(?P<Source_Agent_Id>HOST|DEVICE)_TO_(?P<Destination_Agent_Id>HOST|DEVICE)"
)
_TYPES = {"HOST": "CPU", "DEVICE": "GPU"}
_AGREED = pl.when(pl.all().n_unique() == 1).then(pl.all().first())
_KIND_OF_GPU = ("name", "simd_count", "num_xcc", "array_count", "max_engine_clk_fcompute")

# The word and the number of the label of a node, and its type if its use shows that.
Label = tuple[str, int, str | None]

# Every run on a machine writes the same file, so the agents of sound ones are kept by content.
_known: dict[bytes, pl.DataFrame] = {}
_MOST_KNOWN = 64


def read_agents(
    table: CsvTable, own: pl.Expr | None = None
) -> tuple[pl.DataFrame, list[Diagnostic]]:
    """The agents of an agent_info.csv, numbered by their logical node."""
    content = table.file.head
    is_whole = own is None and len(content) < HEAD_BYTES and not table.file.compressed
    if is_whole and (known := _known.get(content)) is not None:
        return known.clone(), []
    assert AGENTS.columns
    rows, diagnostics = table.read(AGENTS.columns)
    agents = _numbered(rows if own is None else rows.filter(own))
    if is_whole and not diagnostics:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        _known[content] = agents.clone()
    return agents, diagnostics


def _numbered(rows: pl.DataFrame) -> pl.DataFrame:
    is_gpu = pl.col("type") == "GPU"
    # A hive's ID can exceed Int64, so it is read as text, with any thousands separators in it.
    hive = pl.col("^hive_id$").str.replace_all(r"[\s,.]", "").str.extract(r"^(\d+)$")
    agents = (
        rows.unique(_LOGICAL, keep="first")
        .sort(_LOGICAL)
        .with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
        .with_columns(hive, agent_id=_LOGICAL, type=pl.col("agent_type").str.to_uppercase())
        .with_columns(gpu_index=pl.when(is_gpu).then(is_gpu.cum_sum() - 1))
    )
    return conform(agents, STATED["agents"])


@dataclass(frozen=True)
class Labels:
    """Turns the labels in `parts` into an `agent_id` of `agents`.

    `Agent 3` is a logical node by default, but a driver's node with `--agent-index absolute`.
    Nothing says which, except that kernels run only on GPUs and that a copy has a direction.
    A label that still fits two agents is given to neither, but to an `unsettled` one.
    """

    agents: pl.DataFrame
    parts: list[Part]

    def ids(self, labels: pl.Series) -> pl.Series:
        return mapped(labels, self._id, pl.Int64()).alias(labels.name)

    @cached_property
    def unsettled(self) -> list[pl.DataFrame]:
        """An agent for each label that fits several, with the properties in which those agree."""
        fitted = {_UNSETTLED + number: pair for number, pair in self._pairs.items()}
        if len(self._ids["GPU"]) > 1 and any(part.lacks("Agent_Id") for part in self.parts):
            fitted[NO_AGENT] = self.agents.filter(type="GPU")
        return [
            agents.select(_AGREED).with_columns(agent_id=pl.lit(agent_id, pl.Int64))
            for agent_id, agents in fitted.items()
        ]

    def diagnostics(self) -> Iterator[Diagnostic]:
        for number, pair in self._pairs.items():
            if (pair["type"] == "GPU").any():
                nodes = " and ".join(map(str, pair[_NODE]))
                alike = pair.select(_KIND_OF_GPU).n_unique() == 1
                code, how = ("agent_unsure", "alike") if alike else ("agent_numbering", "unlike")
                message = f"Agent {number} fits the nodes {nodes}, which are {how}"
                yield Diagnostic(code, self.parts[0].file.name, message)

    def _id(self, label: str | None) -> int:
        if not (match := _LABEL.fullmatch(label or "")):
            return NO_AGENT
        way, number = match[1].upper(), int(match[2])
        if way not in ("GPU", "CPU"):
            if number in self._pairs:
                return _UNSETTLED + number
            way = self._numbering[0][0]
        return self._ids[way].get(number, _UNDESCRIBED.get(way, 0) + number)

    @cached_property
    def _pairs(self) -> dict[int, pl.DataFrame]:
        """The two agents of each number that has two."""
        ways, numbers = self._numbering
        fitted = {n: {self._ids[way][n] for way in ways} for n in sorted(numbers)}
        return {
            number: self.agents.filter(pl.col("agent_id").is_in(ids))
            for number, ids in fitted.items()
            if len(ids) > 1
        }

    @cached_property
    def _ids(self) -> dict[str, dict[int, int]]:
        ids = {way: dict(self.agents[way, "agent_id"].rows()) for way in (_LOGICAL, _NODE)}
        typed = self.agents["agent_id", "type"].rows()
        for kind in ("GPU", "CPU"):
            ids[kind] = dict(enumerate(agent_id for agent_id, its in typed if its == kind))
        return ids

    @cached_property
    def _numbering(self) -> tuple[list[str], set[int]]:
        """The ways that fit and, if both do, the numbers that the files use."""
        if self._ids[_LOGICAL] == self._ids[_NODE]:
            return [_LOGICAL], set()
        labels = self._labels(whole=False)
        # Only releases that write the word Agent have the option.
        if len(self._fitting(labels)) == 2 and any(word for word, _, _ in labels):
            labels = self._labels(whole=True)
            if len(self._fitting(labels)) == 2:
                return [_LOGICAL, _NODE], {number for _, number, _ in labels}
        return [*self._fitting(labels), _LOGICAL][:1], set()

    def _fitting(self, labels: set[Label]) -> list[str]:
        types = dict(self.agents["agent_id", "type"].rows())
        return [
            way
            for way in (_LOGICAL, _NODE)
            if all(
                number in self._ids[way] and kind in (None, types[self._ids[way][number]])
                for _, number, kind in labels
            )
        ]

    def _labels(self, *, whole: bool) -> set[Label]:
        labels: set[Label] = set()
        for part in self.parts:
            wanted = ("Direction", *AGENT_LABELS)
            if not (names := [name for name in wanted if name in part.ends]):
                continue
            used = part.distinct(*names) if whole else part.ends[names].unique()
            for row in used.iter_rows(named=True):
                ends = _DIRECTION.search(row.pop("Direction", ""))
                for column, label in row.items():
                    match = _LABEL.fullmatch(label or "")
                    if match and match[1].lower() in ("agent", ""):
                        end = "DEVICE" if column == "Agent_Id" else ends and ends[column]
                        labels.add((match[1], int(match[2]), _TYPES.get(end or "")))
        return labels
