"""Large files' lists are read from their pages, and give what pyarrow gives."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import rocprof_pipeline as rp
from rocprof_pipeline.store.pages import read_lists

VALUES = np.random.default_rng(0).normal(size=(700, 13)).round(1)
OPTIONS = {
    "compression": "lz4",
    "data_page_version": "2.0",
    "use_dictionary": False,
    "use_byte_stream_split": True,
    "write_statistics": False,
    "write_page_checksum": True,
    "data_page_size": 3000,
}


def read(path, **options):
    lists = [*VALUES[:, :3].tolist(), *VALUES[:, 3:].tolist()]
    if not path.exists():
        pq.write_table(pa.table({"values": lists}), path, **OPTIONS | options)
    matrix, column = np.zeros_like(VALUES), pq.read_metadata(path).row_group(0).column(0)
    with pa.OSFile(str(path)) as file:
        return matrix if read_lists(file, column, matrix, [slice(0, 3), slice(3, 13)]) else None


def test_pages_end_anywhere(tmp_path):
    np.testing.assert_array_equal(read(tmp_path / "lists"), VALUES)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zstd"},
        {"data_page_version": "1.0"},
        {"use_byte_stream_split": False},
        {"write_page_checksum": False},
    ],
)
def test_other_forms_are_left_to_pyarrow(tmp_path, options):
    assert read(tmp_path / "lists", **options) is None


def test_no_damaged_byte_gives_other_values(tmp_path):
    read(path := tmp_path / "lists")
    whole = path.read_bytes()
    for at in [*range(4, 60), *range(60, 9000, 97)]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        found = read(path)
        assert found is None or np.array_equal(found, VALUES), at


@pytest.mark.parametrize("remote", [False, True])
def test_a_lake_is_read_from_its_pages(tmp_path, monkeypatch, request, remote):
    if remote:
        request.getfixturevalue("s3")
    lake = "s3://bucket/pages" if remote else tmp_path
    rp.simulate(dispatches=300).write(lake)
    expected, filled = rp.scan(lake).samples.collect(), []
    monkeypatch.setattr("rocprof_pipeline.kernels.inputs.LARGE_VALUES", 0)
    monkeypatch.setattr(
        "rocprof_pipeline.store.pages.read_lists",
        lambda *arguments: filled.append(read_lists(*arguments)) or filled[-1],
    )
    assert_frame_equal(rp.scan(lake).samples.collect(), expected)
    assert set(filled) == {True}
