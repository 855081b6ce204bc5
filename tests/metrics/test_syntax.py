import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rocprof_pipeline as rp
from rocprof_pipeline.metrics.refusals import MAX_LENGTH, MAX_NESTING
from rocprof_pipeline.metrics.syntax import parse
from tests.samples import profile_of, readings, table_of

PROFILE = profile_of(table_of(readings(1)))


def value_of(formula):
    return PROFILE.metrics(x=formula).collect()["x"].item()


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("100/5/2-3-4", 3),
        ("2*-1", -2),
        ("-2-+3", -5),
        ("1 +\n\t.5e1 // and a note", 6),
        ("007", 7),
        ("2147483648", 2**31),
        ("simd_count/simd_per_cu", 12),
        ("(" * MAX_NESTING + "1" + ")" * MAX_NESTING, 1),
        ("+".join(["SQ_WAVES*0+1"] * 3000), 18_000),
    ],
    ids=lambda case: str(case)[:20],
)
def test_values(formula, value):
    assert value_of(formula) == value


@pytest.mark.parametrize(
    ("formula", "place", "cause"),
    [
        ("1+2)", 4, r"unexpected '\)'"),
        ("1+2 3", 5, "unexpected '3'"),
        ("SQ_WAVES^2", 9, r"unexpected '\^'"),
        ("(SQ_WAVES", 10, "ends too early"),
        ("", 1, "ends too early"),
        ("1e999", 1, "too large"),
        ("reduce(SQ_WAVES,avg)", 17, "Did you mean avr"),
        ("reduce(SQ_WAVES,sum,[XCC])", 22, "DIMENSION_XCC"),
        ("select(X,[DIMENSION_XCC=[3:1]])", 28, "upwards"),
        ("select(X,[DIMENSION_XCC=[1],DIMENSION_XCC=[2]])", 29, "twice"),
        ("accumulate(TCC_HIT,HIGH_RES)", 12, "SQ block"),
    ],
)
def test_an_error_points_at_its_place(formula, place, cause):
    with pytest.raises(rp.ProfilerError, match=f"mine: .* character {place}: .*{cause}") as raised:
        PROFILE.metrics(mine=formula)
    assert str(raised.value).splitlines()[-1] == " " * (3 + place) + "^"
    assert raised.value.status == rp.Status.AST_GENERATION_FAILED


def test_amds_odd_expressions_give_a_value_or_an_error(shared):
    outcomes = {}
    for case in json.loads((shared / "oracle" / "edge_cases.json").read_text()):
        try:
            outcomes[case["expression"]] = value_of(case["expression"])
        except rp.ProfilerError:
            outcomes[case["expression"]] = None
    assert (outcomes["1e3"], outcomes["1.9"], outcomes["0x10"]) == (1000, 1.9, None)
    assert (
        outcomes["SQ_WAVES+TCC_HIT"] is outcomes["select(GRBM_COUNT,[DIMENSION_XCC=[8]])"] is None
    )


def test_limits():
    with pytest.raises(rp.ProfilerError, match="longer than the limit"):
        parse("1" + "+1" * MAX_LENGTH)
    with pytest.raises(rp.ProfilerError, match="nested deeper"):
        parse("(" * (MAX_NESTING + 1) + "1" + ")" * (MAX_NESTING + 1))
    with pytest.raises(rp.ProfilerError, match="nested deeper"):
        parse("- " * (MAX_NESTING + 1) + "1")


PIECES = [
    *(
        "reduce(",
        "select(",
        "accumulate(",
        "SQ_WAVES",
        "TCC_HIT",
        "GPU_UTIL",
        "duration_ns",
        "_sum",
    ),
    *(",sum", ",max", ",[", "DIMENSION_XCC", "=[", ",HIGH_RES", "1e308", "//", "\0", "é"),
    *"()[]+-*/,:.019 \n",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_a_value_or_a_profiler_error(formula):
    try:
        value = value_of(formula)
    except rp.ProfilerError as error:
        assert "x" in str(error)
    else:
        assert value is None or isinstance(value, float)
