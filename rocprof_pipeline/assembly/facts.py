"""What grouping needs to know of a process, in plain values that can be stored and sent."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import polars as pl
import xxhash

from rocprof_pipeline.assembly.forms import Merit, merit_of
from rocprof_pipeline.counters.layouts import Block
from rocprof_pipeline.readers.locations import parent_of, printable
from rocprof_pipeline.readers.records import Item, Process, Rows
from rocprof_pipeline.tables.errors import Unavailable

Question = Literal["kernels", "gpus", "times", "readings", "content"]
# `peek` for the process with this index.
Peek = Callable[[int, Question], frozenset[str]]

_ITEMS_TO_PEEK = 4
_TIMES_TO_PEEK = 64
_COMPARED = ("dispatches", "kernels", "api_calls", "memory_copies")


@dataclass(frozen=True)
class Facts:
    """`path` and `name` are those of its main file. `gpus` tells one machine from another."""

    path: str
    name: str
    prefix: str
    format: str
    size: int = 0
    merit: Merit = (True, True, True, 0)
    run: str | None = None
    guid: str | None = None
    host: str | None = None
    pid: int | None = None
    rank: int | None = None
    likely_rank: int | None = None
    job_id: str | None = None
    command: str | None = None
    pass_id: int | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    started_s: int | None = None
    gpus: tuple[str, ...] = ()
    gpu_kinds: tuple[str, ...] = ()

    @classmethod
    def of(cls, process: Process) -> "Facts":
        main = process.files[0]
        gpus = [row for row in process.agents.iter_rows(named=True) if row.get("type") == "GPU"]
        stated = """format run guid host pid rank likely_rank job_id command pass_id start_ns end_ns
            started_s"""
        return cls(
            printable(main.path),
            main.name,
            printable(process.prefix),
            size=sum(file.size for file in process.files),
            merit=merit_of(process),
            gpus=tuple(sorted({f"{gpu.get('hive_id')}/{gpu.get('gpu_id')}" for gpu in gpus})),
            gpu_kinds=tuple(sorted({f"{gpu.get('name')}/{gpu.get('simd_count')}" for gpu in gpus})),
            **{field: getattr(process, field) for field in stated.split()},
        )

    @property
    def folder(self) -> str:
        return parent_of(self.path)


def peek(process: Process, question: Question) -> frozenset[str]:
    """What a process's first records show. This costs a read, so it is asked only in doubt.

    `kernels` are their names, less the runtime's own, and `gpus` those that they ran on. `times`
    and `readings` are the same in every format. `content` digests the first batch of each table,
    to compare within a format.
    """
    try:
        return frozenset(_answers(process, question))
    except Unavailable:
        raise
    except Exception:  # The damage is reported when the process is read. It equals no other.
        return frozenset({printable(process.files[0].path)})


def _answers(process: Process, question: Question) -> Iterator[str]:
    blocks = (item for item in _first_items(process, "samples") if isinstance(item, Block))
    if question == "kernels":
        names = _first_rows(process, "kernels").get_column("kernel_name", default=pl.Series())
        yield from (name for name in names.drop_nulls() if not name.startswith("__amd_rocclr"))
    elif question == "readings":
        for block in blocks:
            first = block.rows(block.dispatches.argsort()[:1])
            for counter in first.layout.slots:
                yield f"{first.dispatches} {counter} {first.counter(counter).sum():.4g}"
    elif question == "content":
        frames = [process.agents, *(_first_rows(process, table) for table in _COMPARED)]
        parts = [frame.write_ndjson().encode() for frame in frames if frame.height]
        parts += [repr(its.layout).encode() + its.values.tobytes() for its in islice(blocks, 1)]
        yield from map(xxhash.xxh3_64_hexdigest, parts)
    elif question == "gpus":
        used = _first_rows(process, "dispatches").get_column("agent_id", default=pl.Series())
        nodes = {its["agent_id"]: its.get("node_id") for its in process.agents.to_dicts()}
        yield from (str(nodes.get(agent_id) or agent_id) for agent_id in used.unique())
    elif "start_ns" in (dispatches := _first_rows(process, "dispatches")):
        timed = dispatches.select("start_ns", "end_ns").filter(pl.col("start_ns") > 0)
        yield from map(str, timed.sort(pl.all()).head(_TIMES_TO_PEEK).rows())


def _first_items(process: Process, table: str) -> Iterator[Item]:
    for section in process.sections:
        if table in section.gives:
            yield from islice(section.read(), _ITEMS_TO_PEEK)


def _first_rows(process: Process, table: str) -> pl.DataFrame:
    rows = (item for item in _first_items(process, table) if isinstance(item, Rows))
    return next(
        (its.frame for its in rows if its.table == table and its.frame.height), pl.DataFrame()
    )
