import shutil

import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.store.lake import Lake
from tests.store.lakes import contents

DEAD = "0123456789abcdef"


@pytest.fixture
def lake(tmp_path):
    rp.simulate(dispatches=3).write(tmp_path, metrics="GPU_UTIL")
    return tmp_path


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("files", "harm", "reason"),
    [
        ("samples/*/*", flip_a_bit, "checksum"),
        ("metrics/*/*", lambda path: path.unlink(), "No such file"),
        ("agents/*/*", lambda path: path.write_bytes(path.read_bytes()[:-9]), "magic bytes"),
        ("ranges/*/*", lambda p: shutil.copy(next(p.parents[2].glob("captures/*/*")), p), "1 rows"),
        ("_manifests/*", lambda path: path.write_text("{"), "manifest is damaged"),
    ],
)
def test_damage_is_named_and_never_cleared_away(lake, files, harm, reason):
    (path,) = lake.glob(files)
    harm(path)
    before = contents(lake)
    ((_, name, status, found),) = rp.check(lake, clean=True).rows()
    assert (lake / name, status) == (path, "damaged") and reason in found
    assert contents(lake) == before


def test_a_query_names_a_damaged_file(lake):
    flip_a_bit(next(lake.glob("samples/*/*")))
    with pytest.raises(rp.ProfilerError, match=r"samples/.*checksum"):
        rp.scan(lake).samples.collect()


def test_leftovers_are_listed_and_only_they_are_cleared(lake):
    for name in ("README", "samples/mine/data.parquet", "_spools/run/1"):
        (lake / name).parent.mkdir(parents=True, exist_ok=True)
        (lake / name).touch()
    clean = contents(lake)
    stray = f"metrics/{next(lake.glob('metrics/*')).name}/{DEAD}.parquet"
    left = [f"_checkpoints/{DEAD}", f"_drafts/{DEAD}", f"_manifests/{DEAD}.superseding"]
    for name in (*left, stray, f"samples/{DEAD}/data.parquet"):
        (lake / name).parent.mkdir(exist_ok=True)
        (lake / name).touch()
    assert sorted(rp.check(lake)["path"]) == [*left, stray, f"samples/{DEAD}"]
    assert set(rp.check(lake, clean=True)["status"]) == {"removed"}
    assert contents(lake) == clean


def test_a_writer_at_work_is_left_alone(lake):
    with Lake(lake).drafts(DEAD) as drafts:
        (lake / "samples" / DEAD).mkdir()
        assert rp.check(lake, clean=True).is_empty()
        assert drafts.root.exists() and (lake / "samples" / DEAD).exists()


def test_a_folder_that_is_no_lake_is_refused(lake):
    shutil.rmtree(lake / "_manifests")
    with pytest.raises(rp.ProfilerError, match="not a lake"):
        rp.check(lake, clean=True)
