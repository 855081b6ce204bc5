"""Large files' lists are read from their pages, and give what pyarrow gives."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

import rocprof_pipeline as rp
from rocprof_pipeline.store.pages import Lists, _opening_zeros
from rocprof_pipeline.store.schemas import STORED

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


def read(path, values=VALUES, **options):
    lists = [*values[:, :3].tolist(), *values[:, 3:].tolist()]
    if not path.exists():
        pq.write_table(pa.table({"values": lists}), path, **OPTIONS | options)
    matrix, column = np.zeros_like(VALUES), pq.read_metadata(path).row_group(0).column(0)
    with pa.OSFile(str(path)) as file:
        if not (paged := Lists.read(file, column, VALUES.size)):
            return None
    for row in range(0, len(VALUES), 150):
        paged.fill(matrix[row : row + 150], slice(0, 3), 3 * row)
        paged.fill(matrix[row : row + 150], slice(3, 13), 3 * len(VALUES) + 10 * row)
    return matrix


def test_pages_end_anywhere(tmp_path):
    np.testing.assert_array_equal(read(tmp_path / "lists"), VALUES)


@pytest.mark.parametrize("odd", [0, 2**21 - 1, 2**21 + 1, 2**40 + 1, 0.1])
def test_one_value_with_low_bytes_keeps_them_among_small_whole_numbers(tmp_path, odd):
    for row in (0, 1, 124, 699):
        values = np.random.default_rng(row).integers(0, 5000, VALUES.shape).astype(float)
        values[row, [2, 12]] = odd
        np.testing.assert_array_equal(read(tmp_path / str(row), values), values)


def test_opening_zeros_are_counted_to_the_byte():
    for zeros in (20, 21, 274, 275, 276, 5000):
        block = pa.Codec("lz4_raw").compress(bytes(zeros) + bytes(range(1, 99)), asbytes=True)
        assert _opening_zeros(memoryview(block)) == zeros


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
        with suppress(ValueError):
            found = read(path)
            assert found is None or np.array_equal(found, VALUES), at


@pytest.mark.parametrize("remote", [False, True])
def test_a_lake_is_read_from_its_pages(tmp_path, monkeypatch, request, remote):
    if remote:
        request.getfixturevalue("s3")
    lake = "s3://bucket/pages" if remote else tmp_path
    monkeypatch.setattr("rocprof_pipeline.store.samples.CHUNK_VALUES", 100_000)
    monkeypatch.setattr("rocprof_pipeline.store.samples.GROUP_VALUES", 2000)
    rp.simulate(dispatches=300).write(lake)

    def answers():
        profile, squares = rp.scan(lake), "reduce(TCC_HIT*SQ_WAVES_sum,max)"
        asked = {"x": squares, "y": "VALUBusy/reduce(TCC_HIT/(TCC_MISS-TCC_MISS+1),avr)"}
        asked["z"] = "reduce(select(TCC_MISS,[DIMENSION_XCC=[1]]),sum)+FETCH_SIZE/duration_ns"
        frames = profile.metrics(**asked), profile.metrics(**asked, by="kernel_name")
        return [frame.collect() for frame in (*frames, profile.samples)]

    expected, found, read = answers(), [], Lists.read
    monkeypatch.setattr("rocprof_pipeline.kernels.inputs.LARGE_VALUES", 0)
    monkeypatch.setattr("rocprof_pipeline.store.samples.SLAB_VALUES", 10_000)
    monkeypatch.setattr(Lists, "read", lambda *given: found.append(read(*given)) or found[-1])
    for ours, theirs in zip(answers(), expected, strict=True):
        assert_frame_equal(ours, theirs)
    assert found and all(found)


def test_a_damaged_page_of_a_large_file_is_an_error(tmp_path, monkeypatch):
    rp.simulate(dispatches=300, counters=["TCC_HIT"]).write(tmp_path)
    (path,) = tmp_path.glob("samples/*/*.parquet")
    column = pq.read_metadata(path).row_group(0).column(STORED["samples"].get_field_index("values"))
    content = bytearray(path.read_bytes())
    content[column.data_page_offset + column.total_compressed_size - 20] ^= 1
    path.write_bytes(content)
    monkeypatch.setattr("rocprof_pipeline.kernels.inputs.LARGE_VALUES", 0)
    with pytest.raises(rp.ProfilerError, match=path.name):
        rp.scan(tmp_path).metrics(x="reduce(TCC_HIT*TCC_HIT,sum)").collect()
