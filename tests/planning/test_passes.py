import itertools
import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rocprof_pipeline as rp
from rocprof_pipeline.counters.gpus import properties_of
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.planning.configs import Registers
from rocprof_pipeline.planning.passes import pack, plan_groups
from rocprof_pipeline.planning.requests import read_request
from rocprof_pipeline.profile.gpu_catalog import catalog
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.errors import ProfilerError
from tests.needs import ROOT

TEN = [
    "GPU_UTIL",
    "VALUBusy",
    "SALUBusy",
    "VALUUtilization",
    "MfmaUtil",
    "OccupancyPercent",
    "LDSBankConflict",
    "MemUnitStalled",
    "FETCH_SIZE",
    "TA_BUSY_avr",
]
BLOCKS = {
    **dict.fromkeys([*"abcde", "accumulate(a,HIGH_RES)"], "SQ"),
    **dict.fromkeys("wxyz", "TA"),
}


def counters(plan):
    return [set(config.counters) for config in plan.passes]


def test_the_ten_common_metrics_take_one_pass():
    assert [len(found) for found in counters(catalog("mi300x").plan(*TEN))] == [13]


def test_a_counter_comes_again_to_keep_a_metric_in_one_pass():
    plan = catalog("mi300x").plan(
        "MeanOccupancyPerCU", "accumulate(SQ_LEVEL_WAVES,LOW_RES)/GRBM_GUI_ACTIVE_max"
    )
    assert counters(plan) == [
        {f"accumulate(SQ_LEVEL_WAVES,{resolution})", "GRBM_GUI_ACTIVE"}
        for resolution in ("HIGH_RES", "LOW_RES")
    ]
    assert plan.split == ()


def test_a_metric_that_is_too_large_is_cut_between_its_parts():
    plan = catalog("mi300x").plan("beyond_l2_bandwidth")
    assert plan.split == ("beyond_l2_bandwidth",)
    assert counters(plan) == counters(catalog("mi300x").plan("FETCH_SIZE", "WRITE_SIZE"))


@pytest.mark.parametrize("gpu", ["mi100", "mi300x", "gfx1201"])
def test_what_amd_can_collect_in_one_pass_is_never_split(shared, gpu):
    metrics = json.loads((shared / "oracle/evaluator" / gpu / "metrics.json").read_text())
    shipped = {name: facts for name, facts in metrics.items() if not name.startswith("X_")}
    known = catalog(gpu)
    plan = known.plan(*shipped)
    assert set(plan.split) == {
        name for name, facts in shipped.items() if not facts["fits_one_pass"]
    }
    # The oracle is from before that counter.
    assert set().union(*counters(plan)) - {"GL2C_EA_RDREQ_256B"} == {
        name for facts in shipped.values() for name in facts["inputs"]
    }
    assert all(known.config(*config.counters) == config for config in plan.passes)


def fewest_by_brute_force(groups, registers):
    for count in itertools.count(1):
        for places in itertools.product(range(count), repeat=len(groups) - 1):
            passes = [set() for _ in range(count)]
            for group, place in zip(groups, (0, *places), strict=True):
                passes[place] |= group
            if not any(map(registers.obstacle, passes)):
                return count


@given(
    st.lists(
        st.frozensets(st.sampled_from(list(BLOCKS)), min_size=1, max_size=3), min_size=3, max_size=7
    )
)
def test_no_plan_has_fewer_passes(groups):
    registers = Registers(BLOCKS, {"SQ": 4, "TA": 2})
    groups = [group for group in groups if not registers.obstacle(group)] or [frozenset("a")]
    passes = pack(groups, registers)
    assert not any(map(registers.obstacle, passes))
    assert all(any(group <= placed for placed in passes) for group in groups)
    assert len(passes) == fewest_by_brute_force(groups, registers)


def test_the_search_beats_first_fit():
    sizes = dict(zip("abcdef", (4, 3, 3, 2, 2, 2), strict=True))
    groups = [frozenset(f"{name}{n}" for n in range(size)) for name, size in sizes.items()]
    registers = Registers(dict.fromkeys(frozenset().union(*groups), "SQ"), {"SQ": 8})
    assert len(pack(groups, registers)) == 2


@pytest.mark.parametrize(
    ("gpu", "name", "passes"),
    [
        ("mi300x", "aiter-roofline/roof-counters-gfx942.txt", 8),
        ("mi300x", "intellikit/MI3/input.json", 5),
        ("mi300x", "aorta/rocprof_input.yaml", 2),
    ],
)
def test_a_requests_groups_are_kept_unless_they_do_not_fit(shared, gpu, name, passes):
    groups = [
        group for job in read_request(shared / "captures/requests" / name) for group in job.groups
    ]
    assert len(plan_groups(Catalog(Agent.of(properties_of(gpu))), groups).passes) == passes


def test_a_request_names_an_accumulated_counter_by_its_metric():
    assert catalog("mi300x").plan("VmemLatency").request() == "pmc: VmemLatency SQ_INSTS_VMEM\n"
    with pytest.raises(ProfilerError, match="cannot name accumulate"):
        catalog("mi300x").plan("accumulate(SQ_LEVEL_WAVES,HIGH_RES)").request()


def test_two_names_of_one_event_get_a_pass_each():
    events = pl.read_csv(ROOT / "rocprof_pipeline/capture/events.csv")
    on_each = events.with_columns(pl.col("architectures").str.split(" ")).explode("architectures")
    named = on_each.group_by("architectures", "block", "event").agg("counter")
    pairs = named.filter(pl.col("counter").list.len() > 1).select("architectures", "counter").rows()
    assert len(pairs) >= 4
    for architecture, names in pairs:
        assert len(rp.catalog(architecture).plan(*names).passes) == 2, names
