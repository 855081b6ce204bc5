"""Random formulas, through the whole path, against a plain NumPy twin."""

import operator
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from rocprof_pipeline.kernels import inputs, steps
from tests.samples import AXES, divided, profile_of, readings, table_of

pytestmark = pytest.mark.usefixtures("each_way")

VALUES = readings(dispatches=131)  # More than a tile.
PROFILE = profile_of(table_of(VALUES), divide_by_zero="zero")
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": divided}
REDUCTIONS = {"sum": np.sum, "avr": np.mean, "min": np.min, "max": np.max}


def lines_up(left, right):
    shapes = left.shape[1:], right.shape[1:]
    fits = all(a == b or 1 in (a, b) for a, b in zip(*shapes, strict=True))
    return fits and np.broadcast_shapes(*shapes) in shapes


@st.composite
def formulas(draw, depth=4):
    """A formula, and its value as an array of dispatches by AXES."""
    kind = draw(st.sampled_from(["counter", "number", *["apply", "reduce", "select"] * depth]))
    if kind == "counter":
        name = draw(st.sampled_from(sorted(VALUES)))
        return name, VALUES[name]
    if kind == "number":
        number = draw(st.sampled_from([0, 0.5, 2, -3, 1e3]))
        return str(number), np.full((131, 1, 1, 1), float(number))
    text, value = draw(formulas(depth - 1))
    if kind == "apply":
        symbol, (other_text, other) = draw(st.sampled_from("+-*/")), draw(formulas(depth - 1))
        if not lines_up(value, other):
            other_text, other = f"reduce({other_text},max)", other.max((1, 2, 3), keepdims=True)
        return f"({text}{symbol}{other_text})", OPERATORS[symbol](value, other)
    if kind == "reduce":
        how, axes = draw(st.sampled_from(sorted(REDUCTIONS))), draw(st.sets(st.integers(0, 2)))
        listed = ",".join(f"DIMENSION_{AXES[axis].upper()}" for axis in sorted(axes))
        over = tuple(axis + 1 for axis in axes or range(3))
        reduced = REDUCTIONS[how](value, over, keepdims=True)
        return f"reduce({text},{how}{f',[{listed}]' if axes else ''})", reduced
    axis = draw(st.integers(0, 2))
    index = draw(st.integers(0, value.shape[axis + 1] - 1))
    return f"select({text},[DIMENSION_{AXES[axis].upper()}=[{index}]])", value.take(
        [index], axis + 1
    )


@settings(max_examples=120)
@given(st.lists(formulas(), min_size=1, max_size=3))
def test_random_formulas_equal_numpy(drawn):
    found = PROFILE.metric_samples(**{f"m{i}": text for i, (text, _) in enumerate(drawn)}).collect()
    for i, (text, expected) in enumerate(drawn):
        own = found.filter(metric=f"m{i}").sort("dispatch_id", *AXES)
        np.testing.assert_allclose(own["value"], expected.ravel(), 1e-9, 1e-9, err_msg=text)


@given(formulas(), st.integers(0, 99))
def test_both_ways_agree_on_blanks_divisions_by_zero_and_the_id(drawn, seed):
    random, found = np.random.default_rng(seed), []
    rough = {
        name: random.choice([0, 1, 3, 7, np.nan], values[:5].shape, p=[0.3, 0.3, 0.2, 0.19, 0.01])
        for name, values in VALUES.items()
    }
    for large in (0, 1 << 60):
        with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
            patch.setattr(inputs, "LARGE_VALUES", large)
            profile = profile_of(table_of(rough))
            found.append(
                [profile.metric_samples(x=drawn[0]).collect(), profile.diagnostics.collect()]
            )
    for by_kernel, by_numpy in zip(*found, strict=True):
        assert_frame_equal(by_kernel, by_numpy, rel_tol=1e-12)


def test_a_new_formula_compiles_nothing(monkeypatch):
    monkeypatch.setattr(inputs, "LARGE_VALUES", 0)
    PROFILE.metrics(first="SQ_WAVES").collect()
    compiled = list(steps.run_steps._loaded)
    PROFILE.metrics(new="reduce(TCC_HIT/(1+TCC_MISS),min,[DIMENSION_XCC])*7").collect()
    assert compiled
    assert list(steps.run_steps._loaded) == compiled
    assert len(compiled) == 1


def test_a_list_or_range_of_indexes_keeps_its_dimension():
    formula = "select(TCC_HIT,[DIMENSION_INSTANCE=[9, 2:3],DIMENSION_XCC=[1]])"
    found = PROFILE.metric_samples(some=formula).filter(dispatch_id=1).collect()
    assert found["value"].to_list() == VALUES["TCC_HIT"][0, 1, [2, 3, 9], 0].tolist()
    assert found["instance"].to_list() == [2, 3, 9]
    assert found["xcc"].null_count() == 3


@pytest.mark.parametrize(("options", "result"), [({"divide_by_zero": "zero"}, 0.0), ({}, None)])
def test_divisions_by_zero_are_counted(options, result):
    profile = profile_of(table_of(VALUES), **options)
    found = profile.metrics(x="1/select(GRBM_COUNT,[DIMENSION_XCC=[0]])").collect()
    zero = VALUES["GRBM_COUNT"][:, 0, 0, 0] == 0
    assert found["x"].filter(zero).to_list() == [result] * zero.sum()
    assert profile.diagnostics.select("code", "source", "count").collect().rows() == [
        ("division_by_zero", "x", zero.sum())
    ]


def test_threads_do_not_change_a_result(monkeypatch):
    table = table_of(readings(dispatches=12_000))
    results = []
    for threads in "13":
        monkeypatch.setenv("ROCPROF_PIPELINE_THREADS", threads)
        results.append(profile_of(table).metrics(x="reduce(TCC_HIT/TCC_MISS,avr)").collect())
    batched = profile_of(table.to_batches(70_000)).metrics(x="reduce(TCC_HIT/TCC_MISS,avr)")
    assert results[0].equals(results[1])
    assert results[0].equals(batched.collect())
