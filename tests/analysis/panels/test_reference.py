"""Our cells against those of rocprofiler-compute 3.3.0."""

import polars as pl
import pytest

import rocprof_pipeline as rp
from tests.analysis.panels.made import panel_file
from tests.readers.workloads import codes

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

WARNINGS = {
    "mi100_block_tcc": {"panel_names_differ"},
    "mi100_vcopy": {"panel_names_differ"},
    "mi200_one_dispatch": set(),
    "mi200_roof_only": set(),
    "mi200_synthetic": set(),
    "mi200_vcopy": set(),
    "mi300a_blocks": {"panel_mixes_passes", "panel_peak_differs"},
    "mi300a_vcopy": {"panel_mixes_passes", "panel_peak_differs"},
    "mi300x_rocpd": set(),
    "mi300x_vcopy": {"panel_mixes_passes", "impossible_clock"},
    "mi300x_zero_duration": {"panel_mixes_passes", "panel_infinite", "rounded_values"},
    "mi350_vcopy": {"panel_infinite", "panel_request_size", "panel_clock_unknown"},
}
GEMM = pl.col("kernel_name").str.contains("gemm")


@pytest.fixture(scope="module")
def compute(shared):
    return shared / "compute"


@pytest.fixture(scope="module")
def synthetic(compute):
    return rp.scan(compute / "workloads/mi200_synthetic")


def reference(path):
    return pl.read_csv(path, infer_schema=False).cast({"value": pl.Float64})


def assert_same(ours, theirs):
    labels = "metric_id", "table", "metric", "column"
    assert ours.select(labels).rows() == theirs.select(labels).rows()
    assert ours["value"].is_null().equals(theirs["value"].is_null())
    assert ours["value"].is_null().equals(ours["reason"].is_not_null())
    a, b = ours["value"].drop_nulls(), theirs["value"].drop_nulls()
    assert ((a == b) | (b.is_finite() & ((a - b).abs() <= 1e-9 * b.abs()))).all()


@pytest.mark.parametrize("name", WARNINGS)
def test_every_cell_of_a_workload(compute, name):
    profile = rp.scan(compute / "workloads" / name)
    expected = reference(compute / f"expected/{name}.csv")
    for (normalization,), theirs in expected.group_by("normalization"):
        ours = profile.panels(compute / "analysis_configs", normalization=normalization).collect()
        assert_same(ours, theirs)
        units = theirs["unit"].str.to_lowercase().replace("gbps", "gb/s")
        assert ours["unit"].str.to_lowercase().equals(units)
    assert codes(profile) == WARNINGS[name]
    assert ("GB/s" in ours["unit"]) and ("Gbps" not in ours["unit"])


def test_every_cell_after_a_filter(compute, synthetic):
    third = synthetic.agents.filter(node_id=3).collect()["agent_id"].item()
    for name, predicate in {
        "kernel_0": GEMM,
        "gpu_3": pl.col("agent_id") == third,
        "dispatch_2_3": pl.col("dispatch_id").is_in([2, 3]),
    }.items():
        ours = synthetic.filter(predicate).panels(compute / "analysis_configs").collect()
        assert_same(ours, reference(compute / f"expected/filtered/mi200_synthetic.{name}.csv"))


def test_by_kernel_is_a_filter_on_each_kernel(compute, synthetic):
    ours = synthetic.panels(compute / "analysis_configs", by="kernel_name").collect()
    assert ours["kernel_name"].n_unique() == 3
    theirs = reference(compute / "expected/filtered/mi200_synthetic.kernel_0.csv")
    assert_same(ours.filter(GEMM), theirs)


def test_a_lake_gives_the_same_cells(compute, synthetic, tmp_path):
    synthetic.write(tmp_path)
    ours = rp.scan(tmp_path).panels(compute / "analysis_configs").collect()
    assert_same(ours, reference(compute / "expected/mi200_synthetic.csv"))


def test_the_probes_of_the_language(compute, synthetic, tmp_path):
    probes = reference(compute / "expected/expressions/mi200_synthetic.csv")
    # 3.3.0 has no SUM.
    probes = probes.filter(pl.col("outcome") != "abort", pl.col("expression") != "SUM(SQ_WAVES)")
    ours = synthetic.panels(panel_file(tmp_path, dict(enumerate(probes["expression"])))).collect()
    theirs = probes["value"].to_numpy()
    assert ours["value"].to_numpy() == pytest.approx(theirs, rel=1e-9, nan_ok=True)


def test_caveats_mark_the_cells_that_mislead(compute):
    cells = rp.scan(compute / "workloads/mi300a_vcopy").panels(compute / "analysis_configs")
    marked = set(cells.select("metric_id", "caveat").drop_nulls().collect().rows())
    assert marked >= {("2.1.16", "panel_mixes_passes"), ("18.1.0", "panel_omits_channels")}
    assert not any(metric_id.startswith("18.2") for metric_id, _ in marked)
