"""On the published tables, a plain read and a plain sum are right."""

import shutil
import subprocess
import sys

import duckdb
import polars as pl
import pytest
from deltalake import DeltaTable
from polars.testing import assert_frame_equal

import rocprof_pipeline as rp
from rocprof_pipeline.store import delta
from tests.cli.running import run
from tests.store.lakes import VERSION_1, contents, in_order, write_night, write_run

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

# Sail has Spark's API, and a reader of Delta that needs no jars.
IN_SAIL = """
import sys, pathlib, polars as pl
from pysail.spark import SparkConnectServer
from pyspark.sql import SparkSession

server, tables = SparkConnectServer("127.0.0.1"), pathlib.Path(sys.argv[1])
server.start()
spark = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").getOrCreate()
frames = {its.name: spark.read.format("delta").load(str(its)) for its in tables.glob("[a-z]*")}
for name, frame in frames.items():
    pl.DataFrame(frame.toArrow()).write_ipc(tables.parent / name)
print(frames["launches"].agg({"duration_ns": "sum"}).first()[0])
spark.stop()
server.stop()
"""


def read(tables, name):
    return pl.read_delta(str(tables / name))


def assert_in_step(lake, tables):
    keys, scanned = ["capture_id", "kernel_name"], rp.scan(lake)
    expected = in_order(scanned.kernel_stats(by=keys).select(*keys, "calls", "total_ns").collect())
    assert_frame_equal(in_order(read(tables, "kernel_summaries")[expected.columns]), expected)
    launches = DeltaTable(tables / "launches").to_pyarrow_dataset()
    sums = duckdb.from_arrow(launches).aggregate(
        "capture_id, kernel_name, count(*) AS calls, sum(duration_ns)::BIGINT AS total_ns"
    )
    assert_frame_equal(in_order(sums.pl()), expected)
    current = scanned.stored_metrics.filter("current").drop("current").collect()
    assert_frame_equal(in_order(read(tables, "metrics")), in_order(current))
    assert_frame_equal(in_order(read(tables, "captures")), in_order(scanned.captures.collect()))


def test_time_and_counters_count_once_under_one_name(shared, lake, tmp_path):
    sources = "amd-written/gfx942-two-passes", "amd-written/gfx942-traces", "cases/tcc-channels"
    rp.scan([shared / name for name in (*sources, "compute/workloads/mi300a_blocks")]).write(lake)
    rp.publish(lake, tables := tmp_path / "a b")
    assert_in_step(lake, tables)
    scanned, counters = rp.scan(lake), read(tables, "counters")
    assert read(tables, "launches").height < scanned.dispatches.collect().height
    assert not counters["counter"].str.contains(r"_sum$|\[").any()
    assert counters["capture_id", "launch_key", "counter"].is_unique().all()
    hits = counters.filter(counter="TCC_HIT").group_by("capture_id").agg(hits=pl.sum("value"))
    expected = scanned.metrics(hits="TCC_HIT_sum", by="capture_id").drop_nulls().collect()
    assert_frame_equal(in_order(hits), in_order(expected))
    calls = scanned.api_stats().collect()["total_ns"].sum()
    assert read(tables, "api_calls")["duration_ns"].sum() == calls > 0


def test_each_change_of_the_lake_is_followed_and_nothing_else_is_written(lake, tmp_path):
    tables, source = tmp_path / "tables", write_run(tmp_path / "run", 3)
    first = write_night(lake, tmp_path, 0, {"gemm": 1000})
    for change, statuses in (
        (lambda: rp.scan(source).write(lake, metrics={"t": "duration_ns*2"}), ["published"] * 2),
        (lambda: rp.scan(source).write(lake, metrics={"t": "duration_ns*3"}), ["published"]),
        (lambda: rp.scan(source).write(lake, tags={"a": "it's"}), ["published"]),
        (lambda: rp.compact(lake), []),
        (lambda: rp.scan(write_run(source, 5)).write(lake), ["published", "withdrawn"]),
        (lambda: rp.remove(lake, first), ["withdrawn"]),
    ):
        change()
        assert sorted(rp.publish(lake, tables)["status"]) == statuses
        assert_in_step(lake, tables)
    assert read(tables, "kernel_metrics")["metric", "value", "tags"].rows() == [
        ("t", 45, ["a=it's"])
    ]
    assert DeltaTable(tables / "launches").version() == 3
    before = contents(tables)
    assert rp.publish(lake, tables).is_empty() and contents(tables) == before
    for state in tables.glob("_published/*.json"):
        state.unlink()
    rp.publish(lake, tables)
    assert_in_step(lake, tables)


def test_a_capture_that_is_stored_again_for_another_gpu_is_published_again(lake, tmp_path):
    source, tables = write_run(tmp_path / "run"), tmp_path / "tables"
    for units in (228, 304):
        written = rp.scan(source, agent={"name": "gfx942", "cu_count": units}).write(lake)
        assert rp.publish(lake, tables)["status"].to_list() == ["published"]
        assert read(tables, "agents")["cu_count"].to_list() == [units]
        rp.remove(lake, written["capture_id"])


def test_a_spark_client_reads_every_table(shared, lake, tmp_path):
    sources = rp.scan([shared / f"amd-written/gfx942-{its}" for its in ("two-passes", "traces")])
    for formula in ("GRBM_COUNT", "GPU_UTIL"):
        sources.write(lake, tags={"a": 1}, metrics={"busy": formula})
        rp.publish(lake, tables := tmp_path / "tables")
    (program := tmp_path / "in_sail.py").write_text(IN_SAIL)  # PySpark takes `-c` for a doctest.
    total = subprocess.check_output([sys.executable, program, tables], timeout=300)
    assert int(total) == sources.kernel_stats().collect()["total_ns"].sum()
    for table in tables.glob("[a-z]*"):
        found, expected = pl.read_ipc(tmp_path / table.name), read(tables, table.name)
        assert_frame_equal(in_order(found), in_order(expected))


def test_small_files_are_merged(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(delta, "_MOST_SMALL_FILES", 1)
    for night in range(3):
        write_night(lake, tmp_path, night, {"gemm": 1000})
        rp.publish(lake, tmp_path / "tables")
    assert len(DeltaTable(tmp_path / "tables/launches").file_uris()) == 1
    assert_in_step(lake, tmp_path / "tables")


def test_a_damaged_capture_is_named_and_the_others_are_published(lake, tmp_path, capsys):
    harmed, sound = (write_night(lake, tmp_path, night, {"gemm": 1000}) for night in range(2))
    (lake / "dispatches" / harmed / "data.parquet").write_bytes(b"PAR1")
    code, output, errors = run(capsys, "publish", lake, "-o", tmp_path / "tables")
    assert code == 1 and "1 failed, 1 published" in errors and harmed in output
    for name in ("launches", "captures"):
        assert set(read(tmp_path / "tables", name)["capture_id"]) == {sound}


def test_a_capture_whose_samples_are_damaged_is_in_no_table(lake, tmp_path):
    harmed, sound = (rp.simulate(seed=n).write(lake)["capture_id"].item() for n in range(2))
    (lake / "samples" / harmed / "data.parquet").write_bytes(b"PAR1")
    assert rp.publish(lake, tmp_path / "tables")["status"].to_list() == ["published", "failed"]
    for name in ("agents", "launches", "kernel_summaries", "counters", "captures"):
        assert set(read(tmp_path / "tables", name)["capture_id"]) == {sound}


def test_the_metrics_of_a_lake_of_version_1_are_published_by_kernel(tmp_path):
    rp.publish(VERSION_1, tmp_path)
    expected = rp.scan(VERSION_1).metrics(value="reduce(TCC_HIT,max)", by="kernel_name").collect()
    found = read(tmp_path, "kernel_metrics").select(expected.columns)
    assert_frame_equal(in_order(found), in_order(expected))


def test_other_files_and_the_tables_of_another_lake_are_left_alone(lake, tmp_path):
    write_night(lake, tmp_path, 0, {"gemm": 1000})
    with pytest.raises(rp.ProfilerError, match="other files are there"):
        rp.publish(lake, lake, force=True)
    with pytest.raises(rp.ProfilerError, match="a % in a path"):
        rp.publish(lake, tmp_path / "a%20b")
    rp.publish(lake, tables := tmp_path / "tables")
    other = shutil.copytree(lake, tmp_path / "other")
    with pytest.raises(rp.ProfilerError, match="--force"):
        rp.publish(other, tables)
    assert rp.publish(other, tables, force=True).is_empty()
