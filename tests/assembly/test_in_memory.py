import polars as pl
import pyarrow as pa
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.tables.declarations import TABLES
from rocprof_pipeline.tables.frames import frame_schema
from tests.samples import AGENT, COUNTERS, profile_of, readings, table_of

TABLE = table_of(readings(4))
FRAME = pl.from_arrow(TABLE)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("batches", [TABLE, []], ids=["some", "none"])
def test_every_table_has_its_schema(table, batches):
    assert getattr(profile_of(batches), table).collect().schema == frame_schema(table)


def test_an_iterator_serves_many_queries_and_spills_beyond_the_budget(monkeypatch):
    monkeypatch.setattr("rocprof_pipeline.assembly.from_arrow.HELD_BYTES", 0)
    profile = profile_of(iter(TABLE.to_batches(50)))
    for _ in range(2):
        assert profile.samples.collect()["value"].equals(FRAME["value"])


def test_signed_ids_and_whole_values_are_taken():
    signed = FRAME.with_columns(
        pl.col("instance_id").reinterpret(signed=True), pl.col("value").cast(pl.Int32)
    )
    assert profile_of(signed).samples.collect().equals(profile_of(TABLE).samples.collect())


def test_the_capture_id_follows_the_values():
    changed = FRAME.with_columns(pl.col("value").shift(1, fill_value=0))
    ids = {
        profile_of(each).captures.collect()["capture_id"].item() for each in (FRAME, TABLE, changed)
    }
    assert len(ids) == 2


@pytest.mark.parametrize("most_values", [1 << 22, 64], ids=["whole", "in parts"])
@pytest.mark.parametrize("rows", [1, 4])
def test_the_capture_id_is_the_same_whether_or_not_metrics_read_the_rows(
    monkeypatch, most_values, rows
):
    monkeypatch.setattr("rocprof_pipeline.query.evaluation._RESULT_VALUES", most_values)
    expected = profile_of(TABLE).captures.collect()["capture_id"].item()
    for batches in (TABLE, TABLE.to_batches(50), FRAME.sample(fraction=1, shuffle=True, seed=0)):
        found = profile_of(batches).metrics("GRBM_COUNT").head(rows).collect()
        assert found["capture_id"].to_list() == [expected] * rows


def test_the_capture_id_tells_any_two_exchanged_values():
    values, ids = FRAME["value"], set()
    others = (values[:40] != values[0]).arg_true()
    for other in [0, *others]:
        exchanged = values.clone().scatter([0, other], [values[other], values[0]])
        ids.add(profile_of(FRAME.with_columns(exchanged)).captures.collect()["capture_id"].item())
    assert len(ids) == len(others) + 1 > 30


def test_an_unnamed_counter_is_kept():
    with pytest.warns(rp.ProfilerWarning, match="unnamed_counter"):
        found = rp.from_samples(TABLE, agent={}, counters={}).metrics("counter_40000").collect()
    assert found["counter_40000"].to_list() == readings(4)["GRBM_COUNT"].sum((1, 2, 3)).tolist()


@pytest.mark.parametrize(
    ("batches", "cause"),
    [
        (TABLE.drop_columns("value"), "no column value"),
        (FRAME.cast({"instance_id": pl.Float64}), "instance_id must be uint64, not double"),
        (FRAME.with_columns(pl.col("dispatch_id").shift()), "dispatch_id has 1 nulls"),
        ([{"value": 1}], "Arrow data, not dict"),
        (7, "Arrow data, not int"),
        (pa.table({"dispatch_id": ["a"], "instance_id": [1], "value": [1]}), "must be int64"),
    ],
)
def test_refusals(batches, cause):
    with pytest.raises(rp.ProfilerError, match=cause):
        profile_of(batches).metrics("SQ_WAVES").collect()


def test_counter_ids_may_be_text():
    counters = {str(counter_id): name for counter_id, name in COUNTERS.items()}
    samples = rp.from_samples(TABLE, agent=AGENT, counters=counters).samples
    assert samples.collect().equals(profile_of(TABLE).samples.collect())


@pytest.mark.parametrize(
    "wrong", [{"agent": None}, {"counters": ["SQ_WAVES"]}, {"counters": {"SQ_WAVES": 7}}]
)
def test_what_describes_no_agent_or_counters_is_refused(wrong):
    with pytest.raises(rp.ProfilerError, match="is a dict"):
        rp.from_samples(TABLE, **{"agent": AGENT, "counters": COUNTERS, **wrong})


@pytest.mark.parametrize("blank", [None, float("nan")])
def test_a_blank_value_is_reported(blank):
    blanked = FRAME.with_columns(FRAME["value"].clone().scatter(3, blank))
    found = profile_of(blanked).diagnostics.select("code", "count").collect()
    assert found.rows() == [("missing_instances", 1)]


def test_no_samples_give_no_rows_but_an_unknown_name_is_still_refused():
    assert profile_of([]).metrics("SQ_WAVES", "VALUBusy").collect().shape == (0, 7)
    with pytest.raises(rp.ProfilerError, match="Did you mean VALUBusy"):
        profile_of([]).metrics("VALUBsy").collect()
