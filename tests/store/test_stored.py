"""A lake gives what its sources gave."""

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import rocprof_pipeline as rp
from rocprof_pipeline.store import samples as stored_samples
from rocprof_pipeline.store.folders import DiskFolder
from rocprof_pipeline.store.stored import open_lake
from tests.store.lakes import VERSION_1, assert_same_tables, edit_manifest, in_order

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

WHOLE = ("GPU_UTIL", "VALUBusy", "FETCH_SIZE", "TA_BUSY_avr", "reduce(TCC_HIT,min)/0")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(stored_samples, "CHUNK_VALUES", 10_000)
    monkeypatch.setattr(stored_samples, "GROUP_VALUES", 1000)


@pytest.fixture
def opened(monkeypatch):
    names = []

    def noting(method):
        return lambda folder, name, *more: names.append(name) or method(folder, name, *more)

    for method in ("open", "read"):
        monkeypatch.setattr(DiskFolder, method, noting(getattr(DiskFolder, method)))
    return names


@pytest.mark.parametrize(
    ("source", "metric"),
    [
        ("amd-written/gfx942-two-passes", "GRBM_COUNT"),
        ("amd-written/gfx942-counter-groups/node01", "GRBM_COUNT"),
        ("amd-written/gfx942-traces", "duration_ns/2"),
        ("assembled/mi300x-ten-metrics/csv", "VALUBusy"),
        ("assembled/two-hosts-four-ranks/rocpd", "duration_ns/2"),
        ("cases/kernel-replay/json", "duration_ns/2"),
        ("cases/missing-instances/json", None),
        ("cases/cut-json/in-counters", None),
    ],
)
def test_tables_metrics_and_analyses_are_those_of_the_source(shared, tmp_path, source, metric):
    original = rp.scan(shared / source)
    original.write(tmp_path)
    stored = rp.scan(tmp_path)
    assert_same_tables(original, stored)
    counters = original.counters.collect()["counter"].unique().sort()
    asked = [*(f"reduce({name},avr)" for name in counters), *filter(None, [metric])]
    for query in (
        lambda profile: profile.metrics(*asked),
        lambda profile: profile.metrics(*asked, by="kernel_name"),
        lambda profile: profile.kernel_stats(),
        lambda profile: profile.range_stats(),
    ):
        assert_frame_equal(*(in_order(query(p).collect()) for p in (original, stored)))


def test_panels_are_those_of_the_workload(shared, tmp_path):
    original = rp.scan(shared / "compute/workloads/mi300a_blocks")
    original.write(tmp_path)
    panels = next((shared / "compute").rglob("analysis_configs"))
    assert_frame_equal(
        rp.scan(tmp_path).panels(panels).collect(), original.panels(panels).collect()
    )


def test_many_chunks_give_the_same_samples_and_metrics(tmp_path, small_chunks):
    original = rp.simulate(dispatches=23)
    original.write(tmp_path)
    late = pl.col("dispatch_id").is_in([2, 17, 18])
    original, stored = original.filter(late), rp.scan(tmp_path).filter(late)
    assert_same_tables(original, stored, ["samples"])
    for query in (
        lambda profile: profile.metrics(*WHOLE),
        lambda profile: profile.metrics("reduce(TCC_HIT/TCC_MISS,max)"),
        lambda profile: profile.metric_samples("TCC_HIT"),
        lambda profile: profile.diagnostics,
    ):
        assert_frame_equal(*(in_order(query(p).collect()) for p in (original, stored)))


def test_blocks_pass_over_other_dispatches_and_counters(tmp_path, small_chunks):
    rp.simulate(dispatches=23).write(tmp_path)
    (capture,) = open_lake(str(tmp_path))
    whole = list(capture.read_blocks())
    (block,) = capture.read_blocks(np.array([17]), frozenset({"TCC_HIT"}))
    assert 17 in block.dispatches and len(block.dispatches) < 8
    assert "TCC_HIT" in block.layout.slots and block.layout.width < whole[0].layout.width / 4


def test_whole_reductions_decode_no_list(tmp_path, monkeypatch):
    rp.simulate().write(tmp_path)
    monkeypatch.delattr(stored_samples._ChunkReader, "values")
    assert rp.scan(tmp_path).metrics(*WHOLE, by="kernel_name").collect().height == 5


@pytest.mark.parametrize(
    "wanted",
    [pl.col("architecture") == "gfx90a", pl.col("tags").list.contains("model=llama")],
    ids=["architecture", "tag"],
)
def test_a_filter_opens_only_the_tables_of_its_captures(tmp_path, opened, wanted):
    chosen = rp.simulate("mi250x", dispatches=3).write(tmp_path, tags={"model": "llama"})
    rp.simulate("mi300x", dispatches=5).write(tmp_path, tags={"model": "bert"})
    assert rp.scan(tmp_path).metrics("GPU_UTIL").collect().height == 8
    opened.clear()
    assert rp.scan(tmp_path).filter(wanted).metrics("GPU_UTIL").collect().height == 3
    owners = {name.split("/")[1] for name in opened if not name.startswith("_")}
    assert owners == set(chosen["capture_id"])


def test_a_filter_on_the_id_reads_no_other_manifest(tmp_path, opened):
    written = [
        rp.simulate(dispatches=1, seed=seed, counters=[]).write(tmp_path) for seed in range(3)
    ]
    last = max(result["capture_id"].item() for result in written)
    lake = rp.scan(tmp_path)
    opened.clear()
    assert lake.dispatches.filter(capture_id=last).collect().height == 1
    assert all(last in name for name in opened)


def test_a_lake_of_version_1_still_opens():
    """Made by `simulate("mi250x", dispatches=5, ...)`. Never write it again."""
    lake = rp.scan(VERSION_1)
    assert rp.check(VERSION_1).is_empty()
    assert lake.captures.select("simulated", "tags").collect().rows() == [(True, ["format=1"])]
    assert lake.kernel_stats().collect()["calls"].to_list() == [1] * 5
    lists = pl.read_parquet(VERSION_1 / "samples/*/*.parquet")
    assert lake.samples.collect()["value"].sum() == lists["values"].list.sum().sum() > 0
    stored = lake.stored_metrics.collect()["value"]
    assert lake.metrics(x="reduce(TCC_HIT,max)").collect()["x"].to_list() == stored.to_list()


def test_a_later_format_version_is_refused_by_name(tmp_path):
    rp.simulate(dispatches=1).write(tmp_path)
    edit_manifest(tmp_path, format_version=3, rows="in some other shape")
    with pytest.raises(rp.ProfilerError, match=r"format version 3.*reads versions up to 2"):
        rp.scan(tmp_path)


@pytest.mark.parametrize(
    "changes",
    [
        {"capture_id": "../../outside"},
        {"capture_id": "0123456789abcdef"},
        {"supersedes": ["../../outside"]},
        {"supersedes": ["/"]},
        {"metrics": [{"metric": "m", "asked": "m", "formula_id": "../../../x", "rows": 1}]},
        {"capture": []},
        {"capture": {}},
        {"capture": {"passes": 1 << 70}},
        {"rows": {}},
        {"packed": {"pack": "../../outside", "starts": {}, "index": "", "rows": 1}},
    ],
)
def test_an_edited_manifest_is_refused_and_cannot_point_outside_its_lake(tmp_path, changes):
    lake, outside = tmp_path / "lake", tmp_path / "outside"
    outside.mkdir()
    capture_id = rp.simulate(dispatches=1, counters=[]).write(lake)["capture_id"].item()
    edit_manifest(lake, **changes)
    with pytest.raises(rp.ProfilerError, match="manifest is damaged"):
        rp.scan(lake)
    assert "manifest is damaged" in rp.check(lake, clean=True)["reason"][0]
    rp.simulate().write(lake)
    assert rp.remove(lake, capture_id)["status"].to_list() == ["removed"]
    assert outside.exists()


def test_a_huge_manifest_is_refused_unread(tmp_path):
    (tmp_path / "_manifests").mkdir()
    with (tmp_path / "_manifests" / "0123abcd.json").open("wb") as file:
        file.truncate(1 << 30)
    with pytest.raises(rp.ProfilerError, match="a manifest is at most"):
        rp.scan(tmp_path)


def rewrite(lake, table, change):
    (path,) = lake.glob(f"{table}/*/*.parquet")
    pq.write_table(change(pl.read_parquet(path)).to_arrow(), path)


@pytest.mark.parametrize(
    ("table", "change"),
    [
        ("layouts", lambda frame: frame.with_columns(instances=pl.col("instances") + 1)),
        (
            "layouts",
            lambda frame: frame.with_columns(instances=pl.lit(1 << 12, pl.Int64)).drop(
                "dimensions"
            ),
        ),
        ("layouts", lambda frame: frame.with_columns(layout_id=pl.col("position"))),
        ("samples", lambda frame: frame),
    ],
)
def test_samples_that_do_not_fit_their_layouts_are_named(tmp_path, table, change):
    rp.simulate(dispatches=2).write(tmp_path)
    rewrite(tmp_path, table, change)
    with pytest.raises(rp.ProfilerError, match=r"samples/.*do not fit"):
        rp.scan(tmp_path).samples.collect()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.head(1), "it has 1 rows, not 2"),
        (lambda frame: frame.with_columns(start_ns=pl.lit("soon")), "not those of its table"),
        (lambda frame: frame.select(other="start_ns"), "not those of its table"),
    ],
)
def test_a_file_that_was_replaced_is_named(tmp_path, change, message):
    rp.simulate(dispatches=2).write(tmp_path)
    rewrite(tmp_path, "dispatches", change)
    with pytest.raises(rp.ProfilerError, match=f"dispatches/.*{message}"):
        rp.scan(tmp_path).dispatches.collect()
    assert message in rp.check(tmp_path)["reason"].item()


def test_columns_and_diagnostics_of_other_releases_are_borne(tmp_path):
    rp.simulate(dispatches=2).write(tmp_path)
    rewrite(tmp_path, "dispatches", lambda frame: frame.drop("queue_id").with_columns(newer=1))
    row = {"code": "newer_code", "source": "a.db", "count": 1, "message": "seen"}
    (capture,) = open_lake(str(tmp_path))
    pl.DataFrame([row]).write_parquet(
        tmp_path / "diagnostics" / capture.read_id() / "data.parquet", mkdir=True
    )
    edit_manifest(tmp_path, rows=capture.manifest.rows | {"diagnostics": 1}, newer_field=1)
    lake = rp.scan(tmp_path)
    assert lake.dispatches.collect()["queue_id"].to_list() == [None, None]
    assert lake.diagnostics.select("code", "message").collect().rows() == [
        ("later_diagnostic", "newer_code: seen")
    ]
