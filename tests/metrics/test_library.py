"""The built-in library against AMD's definitions of 2025 and of 2026, on every architecture."""

import pytest

from rocprof_pipeline.counters import gpus
from rocprof_pipeline.metrics.additivity import adds_up
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.metrics.definitions import builtin, load
from rocprof_pipeline.readers.gpu_files import agent_definitions
from rocprof_pipeline.tables.agents import Agent
from tests.metrics.mended import mended

# Counters that the library lists and AMD's file of 2026 does not, with the reason.
MORE_COUNTERS = {"gfx1153": "AMD's file lags; it is the design of the other gfx115x"}


def agent(architecture):
    """Formulas only need a topology that is plausible."""
    products = gpus.family_of(architecture).products
    return Agent.of(
        gpus.properties_of(products[0].name if products else "mi100") | {"name": architecture}
    )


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


def blocks(definitions, architecture):
    return {name: each.block for name, each in definitions.on(architecture).items() if each.block}


def test_every_name_of_amds_means_the_same_here(shared):
    amds = load(shared / "recent/counter_defs.yaml")
    assert len(amds.specific) == 26
    assert {name: disagreements(name, amds) for name in amds.specific} == {
        name: [] for name in amds.specific
    }


def test_the_counters_and_their_blocks_are_amds(shared):
    amds = load(shared / "recent/counter_defs.yaml")
    for architecture in amds.specific:
        ours, theirs = blocks(builtin(), architecture), blocks(amds, architecture)
        assert theirs.items() <= ours.items(), architecture
        assert (ours != theirs) == (architecture in MORE_COUNTERS), architecture


def test_the_file_of_2025_differs_only_where_amd_has_mended_it(shared):
    amds = load(shared / "oracle/counter_defs.yaml")
    for architecture, theirs in amds.specific.items():
        differing = mended(architecture).keys() & theirs.keys()
        assert set(disagreements(architecture, amds)) == differing, architecture
        assert blocks(amds, architecture).items() <= blocks(builtin(), architecture).items()


@pytest.mark.parametrize("year", ["oracle", "recent"])
def test_just_those_are_outdated_in_a_capture_that_states_them(shared, year):
    for architecture, theirs in load(shared / year / "counter_defs.yaml").specific.items():
        wrong = mended(architecture).keys() & theirs.keys() if year == "oracle" else set()
        assert Catalog(agent(architecture), stored=theirs).choice.outdated == wrong, architecture


def test_so_it_is_with_the_metrics_that_a_real_card_listed(shared):
    listed = agent_definitions(shared / "captures/avail/rx9070xt/listavail_714.txt")
    formulas = dict(listed.select("counter", "formula").drop_nulls().iter_rows())
    assert "VALUBusy" in formulas
    assert disagreements("gfx1201", load(formulas)) == list(mended("gfx1201"))


def test_that_comparison_sees_a_difference():
    changed = load({"Wavefronts": "reduce(SQ_WAVES,max)", "NEW": "1", "SIMD_NUM": "1216"})
    assert disagreements("gfx942", changed) == ["Wavefronts", "NEW"]


@pytest.mark.parametrize("family", gpus.families().values(), ids=gpus.families())
def test_each_metric_is_complete_and_needs_only_what_its_family_has(family):
    known, catalog = builtin().specific[family.name], Catalog(agent(family.architectures[0]))
    for found in known.values():
        assert found.description and (found.block or found.formula), found.name
        for way in (found, *found.alternatives) if found.formula else ():
            assert way.unit and way.adds_up is not None
            inputs = catalog.inputs(way.formula)
            events = {name.removeprefix("accumulate(").partition(",")[0] for name in inputs}
            assert events <= known.keys(), way
            catalog.dimensions(way.formula)
            assert adds_up(catalog, catalog.formula_of(way)) == way.adds_up, way


@pytest.mark.parametrize("family", gpus.families().values(), ids=gpus.families())
def test_a_family_has_each_metric_that_its_file_defines(family):
    stated = family.library.get("metrics", {})
    assert stated.keys() <= builtin().specific[family.name].keys()


def test_no_description_is_amds(shared):
    amds = load(shared / "recent/counter_defs.yaml").specific.values()
    theirs = {found.description.lower().rstrip(".") for known in amds for found in known.values()}
    libraries = builtin().specific.values()
    assert not theirs & {found.description.lower() for each in libraries for found in each.values()}
