"""What a GPU can count, with or without that GPU at hand."""

import itertools
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from rocprof_pipeline.counters.gpus import is_name, properties_of
from rocprof_pipeline.counters.layouts import REPEAT
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.metrics.definitions import installed
from rocprof_pipeline.metrics.syntax import REDUCTIONS
from rocprof_pipeline.metrics.tree import size_of
from rocprof_pipeline.planning.configs import CounterConfig, configure
from rocprof_pipeline.planning.passes import Plan, plan
from rocprof_pipeline.profile.opening import UserDefinitions, options_of, scan
from rocprof_pipeline.tables.agents import PROPERTIES, Agent
from rocprof_pipeline.tables.errors import ProfilerError, SourceError
from rocprof_pipeline.tables.status import Status

Gpu = str | os.PathLike[str] | Mapping[str, Any]

_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("name", "kind", "block", "unit", "description", "formula"), pl.String()),
        "dimensions": pl.List(pl.String),
        "extents": pl.List(pl.Int64),
        "instances": pl.Int64(),
        "inputs": pl.List(pl.String),
        "adds_up": pl.Boolean(),
        "counter_id": pl.Int64(),
        "origin": pl.String(),
    }
)


class CounterCatalog:
    """The counters, metrics and constants of one GPU. `catalog` makes one.

    >>> import rocprof_pipeline as rp
    >>> rp.catalog("mi300x")
    <CounterCatalog of gfx942>
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def __repr__(self) -> str:
        return f"<CounterCatalog of {self._catalog.agent.architecture}>"

    def search(self, *words: str, block: str | None = None) -> pl.LazyFrame:
        """A row for each entry with all the `words` in its name or description, in any case.

        An entry of just that name comes first. `block` keeps the counters of one hardware block.
        `dimensions`, `extents` and `instances` are null where the topology does not tell them.

        >>> import rocprof_pipeline as rp
        >>> found = rp.catalog("mi300x").search("TCC_HIT").collect()
        >>> found.select("name", "block", "dimensions", "extents", "instances").row(0)
        ('TCC_HIT', 'TCC', ['xcc', 'instance'], [8, 16], 128)
        """
        exact = [word for word in words if word in self._ids]
        rows = [self._entry(name) for name in dict.fromkeys([*exact, *self._listed])]
        frame = pl.LazyFrame(rows, _SCHEMA)
        text = pl.concat_str("name", "description", separator=" ").str.to_lowercase()
        wanted = [text.str.contains(word.lower(), literal=True) for word in words]
        if block is not None:
            wanted.append(pl.col("block") == block.upper())
        return frame.filter(*wanted, pl.lit(True))

    def id_of(self, name: str) -> int:
        """The number in the top 16 bits of the instance IDs of `name`.

        These are the SDK's own if `definitions` or an installed ROCm has its full file. They change
        between releases, so without that file they hold only for this catalog.

        >>> import rocprof_pipeline as rp
        >>> catalog = rp.catalog("mi300x")
        >>> catalog.name_of(catalog.id_of("SQ_WAVES"))
        'SQ_WAVES'
        """
        if name not in self._ids:
            raise self._catalog.unknown(name)
        return self._ids[name]

    def name_of(self, counter_id: int) -> str:
        """The reverse of `id_of`.

        >>> import rocprof_pipeline as rp
        >>> catalog = rp.catalog("mi300x")
        >>> catalog.name_of(catalog.id_of("TCC_HIT_sum"))
        'TCC_HIT_sum'
        """
        if counter_id not in self._names:
            raise ProfilerError(f"No counter has the ID {counter_id}.", Status.COUNTER_NOT_FOUND)
        return self._names[counter_id]

    def config(self, *names: str, base: CounterConfig | None = None) -> CounterConfig:
        """One pass that collects `names`, which are counters, metrics or formulas, and `base`.

        >>> import rocprof_pipeline as rp
        >>> catalog = rp.catalog("mi300x")
        >>> catalog.config("Wavefronts", base=catalog.config("GRBM_COUNT")).counters
        ('GRBM_COUNT', 'SQ_WAVES')
        """
        return configure(self._catalog, names, base)

    def plan(self, *names: str) -> Plan:
        """The fewest passes that collect `names`, with each in one pass if it fits in one.

        A name can be a goal: `roofline`, `verdict` or `advice`.

        >>> import rocprof_pipeline as rp
        >>> len(rp.catalog("mi300x").plan("VALUBusy", "FETCH_SIZE", "WRITE_SIZE").passes)
        2
        """
        return plan(self._catalog, names)

    @cached_property
    def _listed(self) -> list[str]:
        constants = (name for name in PROPERTIES if name in self._catalog.agent.properties)
        return list(dict.fromkeys([*self._catalog.names(), *constants]))

    @cached_property
    def _ids(self) -> dict[str, int]:
        """Those of the fullest definitions file, and then numbers of our own."""
        files = [*self._catalog.user, installed().on(self._catalog.agent.architecture)]
        ids = {name: d.counter_id for name, d in max(files, key=len).items() if d.counter_id}
        counters = [n for n in self._listed if (found := self._catalog.find(n)) and found.block]
        by_rule = (f"{counter}_{how}" for counter in counters for how in REDUCTIONS)
        unused = itertools.count(max(ids.values(), default=0) + 1)
        for name in itertools.chain(self._listed, by_rule):
            if name not in ids:
                ids[name] = next(unused)
        return ids

    @cached_property
    def _names(self) -> dict[int, str]:
        return {counter_id: name for name, counter_id in self._ids.items()}

    def _entry(self, name: str) -> dict[str, Any]:
        entry: dict[str, Any] = {"name": name, "counter_id": self._ids[name], "inputs": None}
        if found := self._catalog.find(name):
            kind = "metric" if found.formula else "counter"
            entry = {**vars(found), **entry, "kind": kind, "adds_up": self._catalog.adds_up(name)}
        else:
            unit, description = PROPERTIES[name]
            entry |= {"kind": "constant", "unit": unit, "description": description}
            entry |= {"adds_up": False, "origin": "the driver"}
        # One faulty formula must not hide the rest. Using it gives the error.
        with suppress(ProfilerError):
            entry["inputs"] = list(self._catalog.inputs(name))
            if (dimensions := self._catalog.dimensions(name)) is not None:
                shown = {axis: extent for axis, extent in dimensions if axis != REPEAT}
                entry |= {"dimensions": list(shown), "extents": list(shown.values())}
                entry["instances"] = size_of(dimensions)
        return entry


def catalog(gpu: Gpu, *, definitions: UserDefinitions = None) -> CounterCatalog:
    """The counters and metrics of a GPU, which need not be present.

    `gpu` is a product such as mi325x, mi355x or rx7900xtx, an architecture, a dict of
    the driver's properties, a file that describes it, such as agent_info.csv, or a capture.
    `definitions` is as for `scan`.

    >>> import rocprof_pipeline as rp
    >>> rp.catalog("gfx90a").search("L2CacheHit").collect()["inputs"][0].to_list()
    ['TCC_HIT', 'TCC_MISS']
    """
    user = options_of(definitions, False, "null").definitions
    return CounterCatalog(Catalog(Agent.of(gpu_properties(gpu)), user))


def _described(source: str | os.PathLike[str]) -> Mapping[str, Any]:
    """The GPU of a file that describes one, or else the one that ran a capture's kernels."""
    from rocprof_pipeline.readers.gpu_files import agent_properties

    try:
        return agent_properties(Path(source))
    except (SourceError, OSError) as error:
        try:
            profile = scan(source)
        except ProfilerError:
            raise error from None
    keys = ["capture_id", "agent_id"]
    used = profile.agents.join(profile.dispatches.select(keys).unique(), on=keys)
    kinds = used.drop_nulls("architecture").unique(["architecture", "simd_count"]).collect()
    if kinds.height != 1:
        cause = "has GPUs of several kinds" if kinds.height else "does not say which GPU it ran on"
        raise SourceError(source, f"it {cause}. Name the GPU, as in mi300x or gfx942")
    return {name: value for name, value in kinds.row(0, named=True).items() if value is not None}


def gpu_properties(gpu: Gpu) -> Mapping[str, Any]:
    if isinstance(gpu, Mapping):
        properties = gpu
    elif isinstance(gpu, str) and is_name(gpu):
        properties = properties_of(gpu)
    elif isinstance(gpu, str | os.PathLike):
        properties = _described(gpu)
    else:
        raise ProfilerError(f"A GPU is a name, a file or a dict of properties, not {gpu!r}.")
    if Agent.of(properties).architecture is None:
        raise ProfilerError(
            "The GPU's properties must include its name, such as gfx942, or gfx_target_version.",
            Status.AGENT_NOT_FOUND,
        )
    return properties
