import numpy as np
import pytest

from rocprof_pipeline.counters.layouts import Span
from tests.assembly.made import MI300X, RX9070XT, block, capture, launches, problems, process, rows

ENGINES = (("xcc", 8), ("shader_engine", 4))


def placed(spans, values=1.0, formulas=None, duration=1_000_000, **fields):
    """The one block of a capture of one dispatch, and the capture."""
    parts = [launches("a", start_ns=[0], end_ns=[duration]), [block([1], spans, np.array(values))]]
    if formulas:
        parts.append([rows("definitions", counter=list(formulas), formula=list(formulas.values()))])
    made = capture(process(*parts, **fields))
    (only,) = made.read_blocks()
    assert [its.layout for its in made.read_layouts()] == [only.layout]
    return only, made


def sums(**values):
    return [Span(name, 1, summed=True) for name in values], list(values.values())


@pytest.mark.parametrize(
    ("span", "dimensions", "doubt"),
    [
        (Span("SQ_WAVES", 32), ENGINES, None),
        (Span("SQ_WAVES", 6, (("wgp", 6),)), (("wgp", 6),), None),
        (Span("SQ_WAVES", 1, summed=True), None, None),
        (Span("SQ_WAVES", 16), None, "missing_instances"),
        (Span("SQ_WAVES", 1), None, "missing_instances"),
        (Span("SQ_WAVES", 64), None, "extra_instances"),
        (Span("SQ_TOTAL", 1), (), None),
        (Span("TWICE", 32), ENGINES, None),
        (Span("TWICE", 5), None, None),
        (Span("UNKNOWN", 5), None, None),
    ],
)
def test_values_get_coordinates_only_where_their_count_fits(span, dimensions, doubt):
    formulas = {"SQ_TOTAL": "reduce(SQ_INSTS_VALU,sum)", "TWICE": "2*SQ_WAVES"}
    only, made = placed([span], formulas=formulas)
    assert only.layout.spans[0].dimensions == dimensions
    assert list(problems(made)) == [doubt] * bool(doubt)


def test_without_an_agent_no_coordinates_are_invented():
    only, _ = placed([Span("SQ_WAVES", 32)], gpu=None)
    assert only.layout.spans[0].dimensions is None


@pytest.mark.parametrize(
    ("gpu", "dimensions", "bare_values", "said"),
    [
        (MI300X, None, False, False),
        (RX9070XT, None, False, True),
        (RX9070XT, ENGINES, True, True),
        (RX9070XT, ENGINES, False, False),
    ],
)
def test_an_assumed_order_is_said(gpu, dimensions, bare_values, said):
    _, made = placed([Span("SQ_WAVES", 32, dimensions)], gpu=gpu, bare_values=bare_values)
    assert [found.code for found in made.diagnostics()] == ["unproven_order"] * said


@pytest.mark.parametrize(
    ("reduction", "value", "summed"),
    [("avr", 50 * 32, True), ("sum", 50, True), ("max", 50, False)],
)
def test_an_overwritten_counter_gets_its_sum_back_if_that_survives(reduction, value, summed):
    spans, formulas = [Span("A", 1), Span("SQ_WAVES", 1)], {"A": f"reduce(SQ_WAVES,{reduction})"}
    only, made = placed(spans, 50, formulas)
    assert (only.values.tolist(), only.layout.spans[1].summed) == ([[50, value]], summed)
    assert problems(made) == {"counter_overwritten": 1}


def test_csv_shows_overwriting_by_a_counter_that_equals_its_mean():
    only, made = placed(*sums(TA_BUSY_avr=100, TA_TA_BUSY=100))
    assert (only.values.tolist(), problems(made)) == ([[100, 35200]], {"counter_overwritten": 1})
    assert problems(placed(*sums(TA_BUSY_avr=100, TA_TA_BUSY=35200))[1]) == {}


def test_csv_shows_a_level_counter_mixed_with_its_twin():
    for accumulated, found in ((900, ["level_twins_summed"]), (5000, [])):
        _, made = placed(*sums(SQ_LEVEL_WAVES=900, SQ_LEVEL_WAVES_ACCUM=accumulated))
        assert [its.code for its in made.diagnostics()] == found


@pytest.mark.parametrize(
    ("span", "cycles", "duration", "flagged"),
    [
        (Span("GRBM_GUI_ACTIVE", 8), 2e6, 1_000_000, False),
        (Span("GRBM_GUI_ACTIVE", 8), 16e6, 1_000_000, True),
        (Span("GRBM_COUNT", 1, summed=True), 16e6, 1_000_000, False),
        (Span("GRBM_COUNT", 1, summed=True), 99e6, 1_000_000, True),
        (Span("GRBM_GUI_ACTIVE", 8), 35_000, 7_000, False),
        (Span("GRBM_GUI_ACTIVE", 8), 2e6, 0, False),
    ],
)
def test_the_clock_check_allows_for_xccs_and_short_dispatches(span, cycles, duration, flagged):
    _, made = placed([span], cycles, duration=duration)
    expected = ["impossible_clock"] * flagged + ["zero_timestamps"] * (not duration)
    assert [found.code for found in made.diagnostics()] == expected


@pytest.mark.parametrize(
    ("gpu", "waves", "flagged"), [(MI300X, 0, True), (MI300X, 4, False), (RX9070XT, 4, True)]
)
def test_zeros_are_doubted_if_nothing_counted_or_only_a_radeons_waves(gpu, waves, flagged):
    _, made = placed(*sums(SQ_WAVES=waves, SQ_INSTS_VALU=0), gpu=gpu)
    assert list(problems(made)) == ["all_counters_zero"] * flagged


def test_one_pass_of_zeros_among_others_is_honest():
    passes = [[*launches("a"), block([1], sums(SQ_INSTS_LDS=0)[0], value)] for value in (0, 7)]
    made = capture(*(process(items, pass_id=n) for n, items in enumerate(passes)))
    assert problems(made) == {}
