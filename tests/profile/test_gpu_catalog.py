import json

import polars as pl
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.counters.gpus import families


def entries(catalog, *words, **options):
    return {row["name"]: row for row in catalog.search(*words, **options).collect().to_dicts()}


@pytest.mark.parametrize("gpu", ["mi250x", "mi300x", "gfx1201"])
def test_ids_inputs_and_dimensions_are_amds(shared, gpu):
    catalog = rp.catalog(gpu, definitions=shared / "oracle/counter_defs.yaml")
    found = entries(catalog)
    metrics = json.loads((shared / "oracle/evaluator" / gpu / "metrics.json").read_text())
    for name, facts in metrics.items():
        if facts["kind"] == "shipped":
            entry = found[name]
            assert sorted(entry["inputs"]) == sorted(facts["inputs"])
            assert (
                dict(zip(entry["dimensions"], entry["extents"], strict=True)) == facts["dimensions"]
            )
            assert entry["counter_id"] == catalog.id_of(name) == facts["counter_id"]
            assert catalog.name_of(facts["counter_id"]) == name


def test_counters_metrics_and_constants():
    found = entries(rp.catalog("gfx1201"))
    kinds = {
        name: (found[name]["kind"], found[name]["instances"])
        for name in ("TA_TA_BUSY", "L2CacheHit", "simd_count")
    }
    assert kinds == {
        "TA_TA_BUSY": ("counter", 64),
        "L2CacheHit": ("metric", 1),
        "simd_count": ("constant", 1),
    }
    assert len({entry["counter_id"] for entry in found.values()}) == len(found)


def test_searching():
    catalog = rp.catalog("MI300X")
    assert list(entries(catalog, "BANK", "conflicts", block="sq")) == ["SQ_LDS_BANK_CONFLICT"]
    assert next(iter(entries(catalog, "flops"))) == "flops"
    assert entries(catalog, "TCC_HIT_max")["TCC_HIT_max"]["formula"] == "reduce(TCC_HIT,max)"
    assert entries(catalog, "[") == {}


def test_without_a_topology_there_are_names_but_no_extents():
    entry = entries(rp.catalog("gfx1101"), "SQ_WAVES")["SQ_WAVES"]
    assert (entry["block"], entry["instances"]) == ("SQ", None)


def test_a_gpu_from_a_file(shared):
    catalog = rp.catalog(shared / "captures/kfd/mi300-cpx")
    assert entries(catalog, "TCC_HIT")["TCC_HIT"]["extents"] == [16]


def test_a_faulty_definition_is_listed_and_fails_when_used():
    catalog = rp.catalog("mi300x", definitions=[{"good": "TCC_HIT/2"}, {"bad": "1+"}])
    mine = catalog.search().filter(pl.col("origin") == "your definitions").collect()
    assert mine.select("name", "instances").rows() == [("bad", None), ("good", 128)]
    with pytest.raises(rp.ProfilerError, match="ends too early"):
        catalog.plan("bad")


@pytest.mark.parametrize(
    ("ask", "status"),
    [
        (lambda: rp.catalog("h100"), rp.Status.AGENT_NOT_FOUND),
        (lambda: rp.catalog({"simd_count": 4}), rp.Status.AGENT_NOT_FOUND),
        (lambda: rp.catalog(None), rp.Status.INVALID_ARGUMENT),
        (lambda: rp.catalog("mi300x").id_of("SQ_WAVEZ"), rp.Status.COUNTER_NOT_FOUND),
        (lambda: rp.catalog("mi300x").id_of("L0CacheHit"), rp.Status.METRIC_NOT_VALID_FOR_AGENT),
        (lambda: rp.catalog("mi300x").name_of(65_000), rp.Status.COUNTER_NOT_FOUND),
    ],
)
def test_what_is_unknown(ask, status):
    with pytest.raises(rp.ProfilerError) as refusal:
        ask()
    assert refusal.value.status == status


@pytest.mark.parametrize("gpu", [family.architectures[0] for family in families().values()])
def test_every_entry_has_a_description(gpu):
    found = rp.catalog(gpu).search().collect()
    assert found.height > 50
    assert found.filter(pl.col("description").fill_null("") == "")["name"].to_list() == []


def test_so_it_has_where_amds_own_file_has_none(shared, tmp_path):
    (tmp_path / "config.yaml").symlink_to(shared / "recent/counter_defs.yaml")
    found = entries(rp.catalog("gfx1151", definitions=tmp_path / "config.yaml"), "SQ_WAIT_BARRIER")
    assert found["SQ_WAIT_BARRIER"]["origin"] == "config.yaml"
    assert "barriers" in found["SQ_WAIT_BARRIER"]["description"]
