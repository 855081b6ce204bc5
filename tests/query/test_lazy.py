"""Frames are lazy, and what polars hands down cuts the work without changing the result."""

import polars as pl
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.metrics.plan import Plan
from tests.samples import profile_of, readings, table_of

LATE = pl.col("dispatch_id") > 7
QUERIES = {
    "head": lambda f: f.head(3),
    "nothing": lambda f: f.head(0),
    "filter": lambda f: f.filter(LATE),
    "head, filter": lambda f: f.head(9).filter(LATE),
    "filter, head": lambda f: f.filter(LATE).head(2),
    "filter, other column": lambda f: f.filter(LATE, pl.nth(-1).is_not_null()).select(pl.nth(1)),
    "either": lambda f: f.filter(LATE | (pl.col("capture_id") == "")).select("dispatch_id"),
    "no capture": lambda f: f.filter(capture_id="other"),
    "against the mean": lambda f: f.filter(pl.col("dispatch_id") > pl.mean("dispatch_id")),
    "count": lambda f: f.select(pl.len()),
    "slice": lambda f: f.slice(4, 3),
    "tail": lambda f: f.tail(2),
    "top": lambda f: f.sort("dispatch_id", descending=True).head(2).select("dispatch_id"),
    "with itself": lambda f: pl.concat([f.head(1), f.filter(LATE)]),
}
FRAMES = {
    "dispatches": lambda p: p.dispatches,
    "samples": lambda p: p.samples,
    "metrics": lambda p: p.metrics("GRBM_COUNT", "GPU_UTIL"),
    "metrics by": lambda p: p.metrics("GPU_UTIL", by=["dispatch_id", "capture_id"]),
    "metric_samples": lambda p: p.metric_samples("GRBM_COUNT", "GPU_UTIL"),
}


@pytest.mark.parametrize("frame", FRAMES)
def test_lazy_queries_equal_eager_ones(frame):
    lazy = FRAMES[frame](rp.simulate(dispatches=12, counters=["GPU_UTIL"]))
    whole = lazy.collect()
    assert whole.schema == lazy.collect_schema()
    for name, query in QUERIES.items():
        assert query(lazy).collect().equals(query(whole.lazy()).collect()), name


def test_the_schema_is_known_before_anything_is_read():
    def never():
        raise AssertionError("read")
        yield

    profile = profile_of(never())
    for frame in FRAMES.values():
        assert "dispatch_id" in frame(profile).collect_schema()


@pytest.mark.parametrize(
    ("query", "work"),
    [
        (lambda f: f, [(20, 2)]),
        (lambda f: f.head(3), [(3, 2)]),
        (lambda f: f.filter(LATE, pl.col("SQ_WAVES") > 0), [(13, 2)]),
        (lambda f: f.select("TCC_HIT"), [(20, 1)]),
        (lambda f: f.select("dispatch_id"), []),
    ],
)
def test_only_the_dispatches_and_metrics_asked_for_are_computed(monkeypatch, query, work):
    done, run = [], Plan.run

    def spy(plan, block, *rest):
        done.append((len(block.dispatches), len(plan.trees)))
        return run(plan, block, *rest)

    monkeypatch.setattr(Plan, "run", spy)
    query(profile_of(table_of(readings(20))).metrics("SQ_WAVES", "TCC_HIT")).collect()
    assert done == work
