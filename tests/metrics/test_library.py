import pytest

from rocprof_pipeline.counters.blocks import FAMILIES, family_of
from rocprof_pipeline.counters.gpus import properties_of
from rocprof_pipeline.metrics.additivity import adds_up
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.metrics.definitions import builtin, load
from rocprof_pipeline.readers.topology import agent_definitions
from rocprof_pipeline.tables.agents import Agent
from tests.metrics.mended import mended

# A topology for each family. Formulas only need one that is plausible.
LIKE = dict(
    zip(
        FAMILIES,
        ["mi100", "mi100", "mi100", "mi250x", "mi300x", "mi350x", "gfx1032", "gfx1102", "gfx1201"],
        strict=True,
    )
)
ARCHITECTURES = [
    *("gfx900", "gfx906", "gfx908", "gfx90a", "gfx940", "gfx942", "gfx950"),
    *("gfx1010", "gfx1030", "gfx1100", "gfx1200", "gfx1201"),
]


def agent(architecture):
    return Agent.of(properties_of(LIKE[family_of(architecture)]) | {"name": architecture})


def disagreements(architecture, definitions):
    """The names that the library lacks, or to which it gives other values or dimensions."""
    ours, theirs = Catalog(agent(architecture)), Catalog(agent(architecture), [definitions])
    return [
        name
        for name in definitions.on(architecture)
        if ours.is_unknown(name)
        or theirs.is_redefined(name)
        or ours.dimensions(name) != theirs.dimensions(name)
    ]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_name_of_amds_means_the_same_here(shared, architecture):
    amds = load(shared / "oracle/counter_defs.yaml")
    assert len(amds.on(architecture)) > 50
    differing = mended(architecture).keys() & amds.on(architecture).keys()
    assert set(disagreements(architecture, amds)) == differing
    counters = {name for name, found in amds.on(architecture).items() if found.block}
    assert counters <= builtin().on(architecture).keys()


def test_so_does_every_metric_of_a_later_release(shared):
    listed = agent_definitions(shared / "captures/avail/rx9070xt/listavail_714.txt")
    formulas = dict(listed.select("counter", "formula").drop_nulls().iter_rows())
    assert "VALUBusy" in formulas
    assert disagreements("gfx1201", load(formulas)) == list(mended("gfx1201"))


def test_that_comparison_sees_a_difference():
    changed = load({"Wavefronts": "reduce(SQ_WAVES,max)", "NEW": "1", "SIMD_NUM": "1216"})
    assert disagreements("gfx942", changed) == ["Wavefronts", "NEW"]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_metric_is_complete_and_needs_only_what_its_family_has(family):
    known, catalog = builtin().specific[family], Catalog(agent(family.replace("94x", "942")))
    for metric in (found for found in known.values() if found.formula):
        assert metric.description and metric.unit and metric.adds_up is not None
        events = {
            name.removeprefix("accumulate(").partition(",")[0]
            for name in catalog.inputs(metric.name)
        }
        assert events <= known.keys(), metric.name
        assert catalog.dimensions(metric.name) is not None
        assert adds_up(catalog, catalog.formula_of(metric)) == metric.adds_up, metric.name


def test_no_description_is_amds(shared):
    amds = load(shared / "oracle/counter_defs.yaml")
    theirs = {found.description.lower().rstrip(".") for found in amds.on(None).values()}
    ours = {
        found.description.lower()
        for known in builtin().specific.values()
        for found in known.values()
    }
    assert ours & theirs <= {""}
