import math
from collections import Counter

import pytest
import yaml

import rocprof_pipeline as rp
from rocprof_pipeline.counters import blocks
from rocprof_pipeline.planning.goals import GOALS
from tests.cli.running import run

GPUS = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1151", "gfx1201")


@pytest.fixture(scope="module")
def known_to_rocprofv3(shared):
    text = (shared / "recent/counter_defs.yaml").read_text()
    counters = yaml.load(text, yaml.CSafeLoader)["rocprofiler-sdk"]["counters"]
    return {
        (gpu, each["name"])
        for each in counters
        for definition in each["definitions"]
        for gpu in definition["architectures"]
    }


@pytest.mark.parametrize("gpu", GPUS)
def test_a_goal_takes_the_fewest_passes_of_names_that_rocprofv3_has(gpu, known_to_rocprofv3):
    catalog = rp.catalog(gpu)
    for goal in GOALS if gpu in GPUS[1:4] else ("verdict", "advice"):
        plan = catalog.plan(goal)
        names = set(plan.request().split()) - {"pmc:"}
        assert {(gpu, name) for name in names} <= known_to_rocprofv3
        used, agent = Counter(blocks.block_of(name, gpu) for name in names), plan.passes[0]._agent
        assert len(plan.passes) == max(
            math.ceil(n / blocks.registers(agent, b)) for b, n in used.items()
        )


def following(goal, gpu):
    counters = {name for config in rp.catalog(gpu).plan(goal).passes for name in config.counters}
    return rp.simulate(gpu, dispatches=5, counters=counters)


@pytest.mark.parametrize("gpu", ["mi250x", "mi300x", "mi355x"])
def test_following_a_goal_leaves_nothing_null(gpu):
    def nulls(profile):
        found = profile.bottlenecks().collect()
        return {name for name in found.columns if not found[name].count()}

    counters = rp.catalog(gpu).search().filter(kind="counter").collect()["name"]
    assert nulls(following("verdict", gpu)) == nulls(
        rp.simulate(gpu, dispatches=5, counters=counters)
    )
    assert not {"flop_rate", "l1_intensity", "beyond_l2_intensity"} & nulls(
        following("roofline", gpu)
    )
    profile = following("advice", gpu)
    profile.advice().collect()
    lacking = profile.diagnostics.filter(code="rule_not_checked").collect()["message"]
    assert lacking.str.contains("--kernel-trace").all()


def test_a_goal_is_planned_for_a_captures_own_gpu(capsys, shared):
    code, out, _ = run(
        capsys, "plan", "verdict", "--gpu", shared / "captures/rocpd/r9700-7.2.0-kernels"
    )
    assert code == 0
    assert rp.catalog("gfx1201").plan("verdict").request() in out
    assert "rocprofv3 -i request.txt --kernel-trace" in out
    assert "no roofline" in run(capsys, "plan", "roofline", "--gpu", "gfx1201")[2]


@pytest.mark.parametrize(
    ("metric", "advice"),
    [
        ("l2_bytes", "--pmc TCC_HIT TCC_MISS"),
        ("beyond_l2_intensity", "plan beyond_l2_intensity --gpu gfx942"),
    ],
)
def test_a_missing_metric_is_asked_for_by_its_counters(metric, advice):
    with pytest.raises(rp.ProfilerError, match=advice):
        rp.simulate(dispatches=5, counters=["GRBM_COUNT"]).metrics(metric).collect()
