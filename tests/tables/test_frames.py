"""The builders give what polars' own queries give, for few rows as for many."""

import numpy as np
import polars as pl
import pytest

from rocprof_pipeline.readers.sdk.rows import kernel_ids
from rocprof_pipeline.tables.frames import ROWS_A_QUERY, conform, mapped, partitions, with_series


@pytest.fixture(params=[[7], [None], [7, 3, None]], ids=str)
def values(request):
    return request.param


@pytest.fixture(params=[0, 1, ROWS_A_QUERY, ROWS_A_QUERY + 1])
def frame(request, values):
    ids = pl.Series("id", values, pl.Int64)
    places = np.random.default_rng(0).integers(len(ids), size=request.param)
    return ids.gather(places).to_frame().with_row_index()


def test_each_distinct_id_is_mapped_once(frame):
    asked = []
    texts = mapped(frame["id"], lambda its: asked.append(its) or repr(its), pl.String())
    assert texts.dtype == pl.String and texts.to_list() == list(map(repr, frame["id"]))
    assert len(asked) == frame["id"].n_unique()


def test_partitions(frame):
    found, expected = partitions(frame, "id"), frame.partition_by("id", as_dict=True)
    assert list(found) == list(expected)
    assert all(found[key].equals(expected[key]) for key in expected)


def test_a_kernel_has_one_id_in_a_batch_of_any_size(frame):
    alone = [kernel_ids(row).item() for row in frame.select("id").iter_slices(1)]
    assert kernel_ids(frame.select("id")).to_list() == alone


def test_the_given_frame_is_left_as_it_is(frame):
    before, columns = frame.clone(), {"id": frame["index"], "new": frame["id"]}
    assert with_series(frame, **columns).equals(frame.with_columns(**columns))
    conform(frame, frame.schema).drop_in_place("id")
    assert frame.equals(before)
