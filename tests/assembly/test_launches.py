from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocprof_pipeline.assembly import dispatches
from rocprof_pipeline.counters.layouts import Span
from tests.assembly.made import block, capture, column, launches, problems, process, rows


def launch_numbers(made):
    """Each dispatch's launch, numbered as they first appear."""
    numbers = {}
    keys = column(made, "dispatches", "launch_key")
    return [numbers.setdefault(key, len(numbers)) for key in keys]


@given(st.lists(st.text("abc", min_size=1, max_size=12), min_size=2, max_size=4))
def test_the_nth_dispatch_of_a_kernel_is_one_launch_in_all_passes(passes):
    identities = [(k, names[:i].count(k)) for names in passes for i, k in enumerate(names)]
    numbers = {}
    expected = [numbers.setdefault(identity, len(numbers)) for identity in identities]
    unmatched = sum(count for count in Counter(identities).values() if count < len(passes))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatches, "WINDOW_ROWS", 3)
        patch.setattr(dispatches, "_ROWS_PER_MARK", 1)
        made = capture(*(process(launches(names), pass_id=n) for n, names in enumerate(passes)))
        assert launch_numbers(made) == expected
        assert problems(made).get("unmatched_launch", 0) == unmatched


def test_with_one_pass_a_launch_is_its_dispatch():
    made = capture(process(launches("aa")), process(launches("aa")))
    assert column(made, "dispatches", "launch_key") == column(made, "dispatches", "dispatch_key")


def test_a_grid_matches_its_product_in_32_bits():
    traced = launches("a", grid_x=[65536], grid_y=[32768], grid_z=[3])
    made = capture(
        process(traced, pass_id=1), process(launches("a", grid_size=[1 << 31]), pass_id=2)
    )
    assert column(made, "dispatches", "grid_size") == [3 << 31, 1 << 31]
    assert launch_numbers(made) == [0, 0]


def test_ranks_match_by_gpu_where_their_pids_changed_order():
    made = capture(
        *(
            process(launches("a", agent_id=[gpu]), gpus=(2, 3), pass_id=number, pid=pid)
            for number, pid, gpu in ((1, 10, 2), (1, 11, 3), (2, 20, 3), (2, 21, 2))
        )
    )
    assert launch_numbers(made) == [0, 1, 1, 0]


def test_a_launch_is_never_matched_with_another_ranks():
    seats = ((1, 0), (1, 1), (2, 1))
    made = capture(*(process(launches("a"), pass_id=n, rank=rank) for n, rank in seats))
    assert launch_numbers(made) == [0, 1, 1]
    assert problems(made) == {"unmatched_launch": 1}


def test_replays_are_passes_of_one_launch_within_pass_folders_too():
    replayed = [*launches("ba"), rows("dispatches", dispatch_id=[2], replay=[1])]
    made = capture(process(launches("ab"), pass_id=1), process(replayed, pass_id=2))
    assert launch_numbers(made) == [0, 1, 1, 0, 0]
    assert len(set(column(made, "dispatches", "pass_id"))) == 3
    assert column(made, "captures", "passes") == [3]


@pytest.mark.parametrize(("counted", "timing_pass"), [((1, 2, 3), 1), ((1, 3), 2)])
def test_times_come_from_a_pass_without_counters_or_else_the_first(counted, timing_pass):
    samples = [block([1], [Span("SQ_WAVES", 32)])]
    calls = [rows("api_calls", function=["f"])]
    made = capture(
        *(process(launches("a") + samples * (n in counted), calls, pass_id=n) for n in (3, 2, 1))
    )
    assert column(made, "captures", "timing_pass") == [timing_pass]
    for table in ("dispatches", "api_calls", "processes"):
        assert column(made, table, "timed") == [n == timing_pass for n in (1, 2, 3)]
