"""The engine alone: ten metrics from raw samples in Arrow, in order and shuffled."""

import warnings
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa

import rocprof_pipeline as rp
from benchmarks.harness import TEN_METRICS, Row, at_most, faster, in_turn, seconds
from rocprof_pipeline.counters.gpus import properties_of
from rocprof_pipeline.counters.instance_ids import instance_ids
from rocprof_pipeline.kernels.steps import run_steps
from rocprof_pipeline.kernels.threads import over_rows
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.tables.agents import Agent

AGENT = properties_of("mi300x")
CATALOG = Catalog(Agent.of(AGENT))
COUNTERS = dict(enumerate(sorted({name for m in TEN_METRICS for name in CATALOG.inputs(m)}), 1000))
GROUP_BY = "select dispatch_id, instance_id >> 48 counter, sum(value) as value from t group by all"


def random_samples(dispatches: int) -> pa.Table:
    """True MI300X instance IDs, with random readings."""
    ids = np.concatenate(
        [instance_ids(i, CATALOG.dimensions(n) or ()) for i, n in COUNTERS.items()]
    )
    values = np.random.default_rng(0).integers(0, 10**6, dispatches * len(ids)).astype(float)
    columns = np.repeat(np.arange(dispatches), len(ids)), np.tile(ids, dispatches), values
    return pa.table(columns, ["dispatch_id", "instance_id", "value"])


def ours(samples: Any, *names: str) -> pl.DataFrame:
    profile = rp.from_samples(samples, agent=AGENT, counters=COUNTERS)
    return profile.metrics(*names or TEN_METRICS).collect()


def group_by(samples: pa.Table) -> tuple[str, Callable[[], pl.DataFrame]]:
    """The fastest baseline, with its name. Each must give our sum of each counter."""
    lazy = pl.DataFrame(samples).lazy()
    lazy = lazy.group_by("dispatch_id", counter=pl.col("instance_id") // 2**48).agg(pl.sum("value"))
    expected = ours(samples, *COUNTERS.values()).select(COUNTERS.values()).to_numpy().ravel()
    connection = duckdb.connect()
    connection.register("t", samples)
    ways: dict[str, Callable[[], pl.DataFrame]] = {
        "polars": lambda: lazy.collect(engine="streaming"),
        "polars in memory": lambda: lazy.collect(engine="in-memory"),
        "DuckDB": lambda: connection.sql(GROUP_BY).pl(),
    }
    for way in ways.values():
        np.testing.assert_array_equal(way().sort("dispatch_id", "counter")["value"], expected)
    _, name = min(zip(in_turn([*ways.values()], 2), ways, strict=True))
    return f"a group-by in {name}", ways[name]


def run(scale: float, folder: Path) -> Iterator[Row]:
    samples = random_samples(int(24_000 * scale))
    warnings.simplefilter("ignore", rp.ProfilerWarning)  # Random readings are not physical.
    yield from in_order(samples)

    shuffled = samples.take(np.random.default_rng(1).permutation(len(samples)))
    assert ours(shuffled).equals(ours(samples))
    name, grouping = group_by(shuffled)
    time, theirs = in_turn([lambda: ours(shuffled), grouping], 5)
    yield faster("The same samples shuffled", time, name, theirs, 1, 2)
    yield new_formula()


def in_order(samples: pa.Table) -> Iterator[Row]:
    columns, batches = [each.to_numpy() for each in samples.columns], samples.to_batches(1 << 17)
    assert ours(batches).equals(ours(samples))
    name, grouping = group_by(samples)

    def on_one_thread() -> None:
        with patch.dict("os.environ", ROCPROF_PIPELINE_THREADS="1"):
            ours(samples)

    def add_up(start: int = 0, stop: int | None = None) -> list[Any]:
        return [np.sum(column[start:stop]) for column in columns]

    calls = [lambda: ours(samples), lambda: ours(batches), on_one_thread, grouping, add_up]
    time, batched, alone, theirs, summing, reading = in_turn(
        [*calls, lambda: over_rows(add_up, len(samples))], 15
    )
    work = f"Ten metrics from {len(samples) / 1e6:.0f} million samples in memory"
    yield faster(work, time, name, theirs, 6, 10)
    yield at_most("The same", time, "`numpy.sum` of the three columns", summing, 1.5, 1)
    bound = f"{seconds(reading)}, that sum on all cores"
    yield Row("The same", seconds(time), bound, f"{time / reading:.2f}x its time")
    yield faster("The same, in batches of 131,072 rows", batched, name, theirs, 4, 8)
    yield faster("The same, on all cores", time, "one thread", alone, 1.6, 2)


def new_formula() -> Row:
    profile = rp.from_samples(random_samples(8000), agent=AGENT, counters=COUNTERS)
    factors = count(2)

    def evaluate(factor: int) -> pl.DataFrame:
        return profile.metrics(
            x=f"reduce(SQ_WAVE_CYCLES*{factor},max)/VALUBusy+FETCH_SIZE"
        ).collect()

    evaluate(1)
    compiled = len(run_steps._loaded)
    new, again = in_turn([lambda: evaluate(next(factors)), lambda: evaluate(1)], 50)
    assert len(run_steps._loaded) == compiled, "a formula was compiled"
    return at_most(
        "A formula not seen before, on 8,000 dispatches", new, "the same again", again, 2
    )
