"""Against what AMD's evaluator gives on nine GPUs, corrected where it has a defect."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import rocprof_pipeline as rp
from rocprof_pipeline.tables.declarations import DIMENSIONS
from tests.metrics.mended import mended

GPUS = ["mi100", "mi210", "mi250x", "mi300a", "mi300x", "mi350x", "gfx1032", "gfx1102", "gfx1201"]
KEYS = ["metric", "dispatch_id", *DIMENSIONS]


def oracle_profile(folder, definitions):
    agent = json.loads((folder / "agent.json").read_text())
    # An accumulated counter shares its IDs with the plain one, so each input gets its own.
    number = pl.col("input").rank("dense").cast(pl.UInt64)
    samples = pl.read_parquet(folder / "samples.parquet").with_columns(
        counter_id=number,
        dispatch_id="dispatch",
        instance_id=pl.col("instance_id") % 2**48 + number * 2**48,
    )
    return rp.from_samples(
        samples,
        agent={"name": agent["architecture"], **agent["properties"]},
        counters=dict(samples.select("counter_id", "input").unique().iter_rows()),
        definitions=[json.loads((folder / "extra_metrics.json").read_text()), *definitions],
        divide_by_zero="zero",
    )


def in_order(frame):
    keys = pl.col("dispatch_id", *DIMENSIONS).fill_null(0).cast(pl.Int64)
    return frame.with_columns(keys).select(*KEYS, "value").sort(*KEYS, "value")


@pytest.mark.filterwarnings("ignore:.*(negative_amount|over_100_percent|more warnings)")
@pytest.mark.parametrize("definitions", [["counter_defs.yaml"], []], ids=["AMD's", "built-in"])
@pytest.mark.parametrize("gpu", GPUS)
def test_every_expected_value(shared, gpu, definitions, each_way):
    folder = shared / "oracle" / "evaluator" / gpu
    profile = oracle_profile(folder, [shared / "oracle" / name for name in definitions])
    expected = pl.read_parquet(folder / "expected.parquet").drop_nulls("value")
    expected = expected.rename({"dispatch": "dispatch_id"})
    if not definitions:
        architecture = json.loads((folder / "agent.json").read_text())["architecture"]
        expected = expected.filter(~pl.col("metric").is_in(list(mended(architecture))))
    names = expected["metric"].unique().sort().to_list()

    found = profile.metric_samples(*names).collect()
    assert_frame_equal(in_order(found), in_order(expected), rel_tol=1e-9, abs_tol=0)

    totals = profile.metrics(*names).collect().unpivot(names, index="dispatch_id")
    sums = expected.group_by("dispatch_id", variable="metric").agg(pl.sum("value"))
    assert_frame_equal(
        totals,
        sums,
        check_row_order=False,
        check_column_order=False,
        check_dtypes=False,
        rel_tol=1e-9,
    )
    assert set(profile.diagnostics.collect()["code"]) <= {
        "division_by_zero",
        "negative_amount",
        "over_100_percent",
    }
