import json
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocprof_pipeline.counters import blocks
from rocprof_pipeline.counters.layouts import MAX_INSTANCES, REPEAT
from rocprof_pipeline.metrics.definitions import load
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.declarations import DIMENSIONS

TOPOLOGY = ("simd_count", "simd_per_cu", "array_count", "simd_arrays_per_engine", "num_xcc")


def agent(name, *topology):
    return Agent.of({"name": name, **dict(zip(TOPOLOGY, topology, strict=False))})


@pytest.fixture(scope="module")
def oracle_blocks(shared):
    gpus = json.loads((shared / "oracle/block_dimensions.json").read_text())["agents"]
    assert len(gpus) == 9
    return [
        (name, Agent.of(gpu["properties"]), block, facts)
        for name, gpu in gpus.items()
        for block, facts in gpu["blocks"].items()
    ]


def test_dimensions_and_registers_are_amds(oracle_blocks):
    for _, gpu, block, facts in oracle_blocks:
        found = blocks.dimensions(gpu, block)
        expected = [(d["name"], d["extent"]) for d in facts["dimensions"] if d["extent"] > 1]
        assert [axis for axis in found if axis[0] != REPEAT] == expected
        assert math.prod(extent for _, extent in found) == facts["samples_per_counter"]
        assert blocks.registers(gpu, block) == facts["counter_registers"]


def test_dimensions_give_amds_sample_order(shared, oracle_blocks):
    order = pl.read_parquet(shared / "oracle/sample_order.parquet").sort("position")
    for name, gpu, block, _ in oracle_blocks:
        rows = order.filter(gpu=name, block=block)
        axes = dict(blocks.dimensions(gpu, block))
        positions = np.indices(tuple(axes.values())).reshape(len(axes), rows.height)
        found = dict(zip(axes, positions.tolist(), strict=True))
        for dimension in DIMENSIONS:
            assert rows[dimension].to_list() == found.get(dimension, [0] * rows.height)


@pytest.mark.parametrize(
    ("gpu", "block", "expected"),
    [
        (agent("gfx942", 152, 4, 4, 1, 1), "TA", (("instance", 11), ("shader_engine", 4))),
        (agent("gfx942", 304, 4, 8, 1, 2), "TCC", (("xcc", 2), ("instance", 16))),
        (agent("gfx1200", 64, 2, 4, 2), "GL2C", (("instance", 16),)),
        (agent("gfx1151", 80, 2, 4, 2), "GL2C", (("instance", 8),)),
        (
            agent("gfx1100", 192, 2, 12, 2),
            "SQ",
            (("wgp", 4), ("shader_engine", 6), ("shader_array", 2)),
        ),
        (agent("gfx942"), "SQ", None),
        (agent("gfx942", 1216, 4, 32, 1, 8), "GL2C", None),
        (agent("gfx1250", 1024, 4, 32, 2, 8), "SQ", None),
        (Agent(None), "GRBM", None),
    ],
)
def test_other_gpus_and_partitions(gpu, block, expected):
    assert blocks.dimensions(gpu, block) == expected


@given(st.sampled_from(["gfx942", "gfx1201"]), st.lists(st.floats(), min_size=5, max_size=5))
def test_no_topology_gives_an_absurd_shape(name, topology):
    for block in ("SQ", "TA", "GRBM"):
        found = blocks.dimensions(agent(name, *topology), block) or ()
        assert 1 <= math.prod(extent for _, extent in found) <= MAX_INSTANCES


def test_a_name_tells_the_block_of_every_counter_and_of_no_metric(shared):
    for known in load(shared / "oracle/counter_defs.yaml").specific.values():
        assert {n: blocks.block_of(n) for n in known} == {n: d.block for n, d in known.items()}


@pytest.mark.parametrize(
    ("name", "block"),
    [
        ("accumulate(SQ_LEVEL_WAVES,HIGH_RES)", "SQ"),
        ("SQ_LEVEL_WAVES_ACCUM", None),
        ("TCC_HIT[3]", None),
        ("simd_count", None),
        ("GL2C_HIT", None),
    ],
)
def test_blocks_of_odd_names(name, block):
    assert blocks.block_of(name, "gfx942") == block


def test_order_is_proven_only_on_gfx9():
    proven = [blocks.order_is_proven(Agent(name)) for name in ("gfx942", "gfx1201", None)]
    assert proven == [True, False, False]
