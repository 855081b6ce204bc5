"""Files that describe a GPU and hold no run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from rocprof_pipeline.readers.delimited.table import find_table
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.rocprofv3_csv.agents import read_agents
from rocprof_pipeline.readers.topology import kfd, listing, rocminfo, sysinfo
from rocprof_pipeline.readers.topology.gpus import Properties, shared_properties
from rocprof_pipeline.tables.errors import SourceError

_NODE_FILES = ("properties", "*/properties", "nodes/*/properties", "topology/nodes/*/properties")
_AGENT_INFO = ("Logical_Node_Id", "Agent_Type")


def agent_properties(path: str | Path) -> Properties:
    """The driver's properties of the one kind of GPU that a file or a KFD topology describes."""
    gpus = [gpu for file in _files(Path(path)) for gpu in _gpus(file)]
    if not gpus:
        raise SourceError(path, "it describes no GPU")
    if shared := shared_properties(gpus):
        return shared
    raise SourceError(
        path,
        "it describes GPUs of several kinds. Name one node's `properties` file, or pass a dict of "
        "the driver's properties.",
    )


def agent_definitions(path: str | Path) -> pl.DataFrame:
    """The counters and formulas of a counter listing. Any other description has none."""
    rows: list[dict[str, Any]] = [
        definition
        for file in _files(Path(path))
        if listing.recognise(file)
        for definition in listing.definitions(file)
    ]
    schema = dict.fromkeys(("counter", "block", "formula", "description"), pl.String)
    return pl.DataFrame(rows, schema).unique("counter", keep="first", maintain_order=True)


def _files(path: Path) -> list[SourceFile]:
    if not path.is_dir():
        return [SourceFile.at(path)]
    nodes = sorted(node for pattern in _NODE_FILES for node in path.glob(pattern))
    if not nodes:
        raise SourceError(path, "this folder is not a KFD topology, which has nodes/N/properties")
    return [SourceFile.at(node) for node in nodes]


def _gpus(file: SourceFile) -> Sequence[Properties]:
    if table := find_table(file, *_AGENT_INFO):
        agents = read_agents(table)[0].filter(type="GPU").drop("agent_id").to_dicts()
        return [{key: value for key, value in row.items() if value is not None} for row in agents]
    for kind in (sysinfo, kfd, rocminfo, listing):
        if kind.recognise(file):
            return kind.gpus(file)
    raise SourceError(
        file.name,
        "it is not an agent_info.csv, a sysinfo.csv, a KFD properties file, a counter listing or "
        "the output of rocminfo",
    )
