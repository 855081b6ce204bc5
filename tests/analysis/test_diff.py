import numpy as np
import pytest

from rocprof_pipeline.analysis.diff import regressions
from tests.analysis.made import profile, table


def run(**kernels):
    durations = [(name, int(ns)) for name, its in kernels.items() for ns in its]
    rows = ({"kernel_name": name, "at": (0, ns), "grid_size": ns // 1000} for name, ns in durations)
    return profile(dispatches=table("dispatches", *rows).with_columns(launch_key="dispatch_key"))


@pytest.fixture
def changes():
    steady, wild = [99, 100, 101] * 3, [20, 100, 180]
    before = run(slow=steady, fast=steady, noisy=wild, equal=[7, 7], once=[100], old=[5])
    after = run(
        slow=[ns + 30 for ns in steady],
        fast=[ns - 20 for ns in steady],
        noisy=[ns + 30 for ns in wild],
        equal=[7, 7],
        once=[150],
        young=[4],
    )
    return before.diff(after, waves="duration_ns/10")


def test_verdicts_come_in_the_order_of_the_time_at_stake(changes):
    times = changes.filter(measure="duration_ns").select("kernel_name", "verdict", "change_percent")
    assert times.collect().rows() == [
        ("slow", "slower", 30.0),
        ("fast", "faster", -20.0),
        ("noisy", "same", 30.0),
        ("once", "untested", 50.0),
        ("old", "gone", None),
        ("young", "new", None),
        ("equal", "same", 0.0),
    ]


def test_a_metric_is_higher_or_lower(changes):
    assert changes.filter(measure="waves").collect()["verdict"][:2].to_list() == ["higher", "lower"]


@pytest.mark.parametrize(("threshold", "names"), [(5, ["slow", "once"]), (40, ["once"]), (50, [])])
def test_regressions_are_beyond_both_the_threshold_and_the_noise(changes, threshold, names):
    assert regressions(changes.collect(), threshold)["kernel_name"].to_list() == names


def test_noise_passes_for_a_change_about_once_in_a_hundred():
    random = np.random.default_rng(0)
    before, after = (run(**{f"k{n}": random.normal(500, 45, 8) for n in range(2000)}) for _ in "ab")
    verdicts = before.diff(after).filter(measure="duration_ns").collect()["verdict"]
    assert 0.002 < (verdicts != "same").mean() < 0.02


def test_launches_of_different_grids_are_no_noise_to_each_other():
    before, after = run(k=[100, 101, 5000, 5001]), run(k=[150, 151, 5050, 5051])
    assert before.diff(after).collect()["verdict"][0] == "slower"
