import shutil

import duckdb
import polars as pl
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.store import warehouse
from rocprof_pipeline.store.schemas import STORED
from tests.store.lakes import edit_manifest, in_order


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = tmp_path_factory.mktemp("lake")
    for gpu, seed in (("mi300x", 0), ("mi300x", 1), ("mi250x", 0)):
        rp.simulate(gpu, dispatches=4, seed=seed).write(lake, metrics="GPU_UTIL")
    return lake


def test_every_row_is_exported_once_in_a_file_a_partition(lake, tmp_path):
    definitions = rp.export(lake, tmp_path)
    for table, schema in STORED.items():
        files = lake.glob(f"{table}/*/*.parquet")
        stored = pl.concat([pl.DataFrame(schema=pl.Schema(schema)), *map(pl.read_parquet, files)])
        exported = pl.read_parquet(tmp_path / table / "*/*/*.parquet", hive_partitioning=False)
        assert in_order(exported).equals(in_order(stored))
        assert len(list((tmp_path / table).rglob("*.parquet"))) == (2 if stored.height else 1)
        definition = definitions.partition(f"TABLE `{table}` (")[2].partition(";")[0]
        assert all(f"`{name}` " in definition for name in schema.names)
    query = "SELECT capture_architecture, count(*) FROM read_parquet(?) GROUP BY 1 ORDER BY 1"
    counts = duckdb.execute(query, [f"{tmp_path}/dispatches/*/*/*.parquet"]).fetchall()
    assert counts == [("gfx90a", 4), ("gfx942", 8)]


def test_full_files_are_continued_in_new_ones(lake, tmp_path, monkeypatch):
    monkeypatch.setattr(warehouse, "GROUP_BYTES", 20_000)
    monkeypatch.setattr(warehouse, "FILE_BYTES", 1)
    rp.export(lake, tmp_path)
    files = list((tmp_path / "samples").rglob("*.parquet"))
    assert len(files) > 2
    assert pl.read_parquet(files).height == pl.read_parquet(lake / "samples/*/*.parquet").height


def test_only_committed_captures_are_exported_and_their_text_makes_no_path(lake, tmp_path):
    copy = shutil.copytree(lake, tmp_path / "lake")
    for manifest in list((copy / "_manifests").iterdir())[1:]:
        manifest.unlink()
    edit_manifest(copy, capture={"passes": 1, "date": "../..", "architectures": ["gfx/../../x"]})
    assert "it\\'s/captures'" in rp.export(copy, tmp_path / "it's")
    (file,) = (tmp_path / "it's" / "dispatches").rglob("*.parquet")
    assert file.parts[-3:-1] == ("capture_date=unknown", "capture_architecture=unknown")
    assert pl.read_parquet(file).height == 4


def test_nothing_is_overwritten_without_force_and_a_lake_never(lake, tmp_path):
    stale = tmp_path / "samples" / "part-00009.parquet"
    stale.parent.mkdir()
    stale.touch()
    with pytest.raises(rp.ProfilerError, match="--force"):
        rp.export(lake, tmp_path)
    rp.export(lake, tmp_path, force=True)
    assert not stale.exists() and (tmp_path / "_SUCCESS").exists()
    with pytest.raises(rp.ProfilerError, match="this is a lake"):
        rp.export(lake, lake, force=True)
