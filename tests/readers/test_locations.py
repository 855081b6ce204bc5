import pytest

from rocprof_pipeline.discovery.find import find
from rocprof_pipeline.readers.locations import listing, natural, shown
from rocprof_pipeline.tables.errors import SourceError
from tests.assembly.made import column, write_csv


@pytest.fixture
def folder(tmp_path):
    write_csv(tmp_path / "runs/a")
    return tmp_path


@pytest.mark.parametrize(
    "path", ["", "runs/", "runs/a/100_counter_collection.csv", "ru*/a", "runs/a/**/*counter*"]
)
def test_an_object_store_gives_what_the_folder_does(s3, folder, path):
    s3.upload(folder, "bucket/places")
    (capture,) = find(f"s3://bucket/places/{path}").captures
    assert capture.name == "s3://bucket/places/runs/a"
    assert capture.read_id() == find(folder).captures[0].read_id()
    assert column(capture, "dispatches", "architecture") == ["gfx942"] * 2


def test_a_lake_in_an_object_store_is_not_entered(s3, folder):
    write_csv(folder / "lake/stray")
    (folder / "lake/_manifests").mkdir()
    (folder / "lake/_manifests/1.json").touch()
    s3.client.create_dir("whole")
    s3.upload(folder, "whole")
    for url, files in (("s3://whole", 2), ("s3://whole/lake", 0)):
        found = listing(url)
        assert (found.lakes, len(found.files)) == (["s3://whole/lake"], files)


def test_keys_in_a_url_reach_no_message(s3):
    url = "s3://tester:not-a-real-secret@bucket/none?region=secret"
    assert shown(url) == "s3://bucket/none"
    with pytest.raises(SourceError, match=r"^s3://bucket/none: there is no such object or prefix$"):
        listing(url)


def test_numbers_in_names_sort_as_numbers():
    assert sorted(["pmc_10", "pmc_2", "10", "pmc"], key=natural) == ["10", "pmc", "pmc_2", "pmc_10"]
