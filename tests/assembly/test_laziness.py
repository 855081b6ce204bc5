from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from rocprof_pipeline.assembly import cache
from rocprof_pipeline.assembly.process import FEWEST_TO_SKIP_AMONG
from rocprof_pipeline.counters.layouts import Span
from rocprof_pipeline.readers import scratch
from rocprof_pipeline.tables.errors import ProfilerError, SourceError
from tests.assembly.made import block, capture, column, launches, problems, process, rows, section

WAVES = [Span("SQ_WAVES", 32)]
IDS = range(1, 21)


@pytest.fixture(params=[0, 1 << 30], ids=["spilled", "in memory"])
def budget(request, monkeypatch, tmp_path):
    monkeypatch.setattr(cache, "BUDGET_BYTES", request.param)
    monkeypatch.setattr(cache, "ONE_PASS_BUDGET_BYTES", request.param)
    monkeypatch.setattr(scratch, "scratch_folder", lambda: tmp_path)
    return request.param


def counter_file():
    """Like a counter CSV, one section gives each dispatch with its samples."""
    return section([item for i in IDS for item in (*launches("a", [i]), block([i], WAVES, i))])


def totals(blocks):
    return [its.counter("SQ_WAVES").mean() for its in blocks]


def test_what_describes_a_capture_reads_nothing():
    source = counter_file()
    made = capture(process(source))
    made.read("captures", ["name", "format", "hosts", "architectures"])
    made.read("processes"), made.read("agents"), made.read_agents(), made.diagnostics()
    assert source.read.begun == 0


def test_a_section_is_parsed_once_and_resumed_where_it_was_left(budget):
    source = counter_file()
    made = capture(process(source))
    next(made.read_blocks())
    assert source.read.given == 3
    assert column(made, "dispatches", "dispatch_id") == totals(made.read_blocks()) == list(IDS)
    assert problems(made) == {}
    assert (source.read.begun, source.read.given) == (1, 60)


def test_threads_share_one_parse(budget):
    source = counter_file()
    made = capture(process(source))
    queries = [
        lambda: totals(made.read_blocks()),
        lambda: column(made, "dispatches", "dispatch_id"),
    ]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda query: query(), queries * 4)) == [list(IDS)] * 8
    assert source.read.begun == 1


def test_spilled_batches_go_with_their_capture(budget, tmp_path):
    made = capture(process(counter_file()))
    made.read_layouts()
    assert any(tmp_path.iterdir()) == (budget == 0)
    del made
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("budget", [0], indirect=True)
def test_one_pass_spills_no_samples_and_can_still_be_asked_again(budget, tmp_path):
    source = section([block([i], WAVES, i) for i in IDS])
    made = capture(process(source), keep=False)
    assert totals(made.read_blocks()) == list(IDS)
    assert (len(made.read_layouts()), problems(made), source.read.begun) == (1, {}, 1)
    assert not any(tmp_path.iterdir())
    assert totals(made.read_blocks()) == totals(made.read_blocks()) == list(IDS)
    assert source.read.begun == 2


@pytest.mark.parametrize("budget", [0], indirect=True)
def test_a_spill_that_fails_says_so_and_loses_nothing(budget, tmp_path):
    made = capture(process(counter_file()))
    tmp_path.rmdir()
    with pytest.raises(ProfilerError, match="TMPDIR"):
        made.read_layouts()
    tmp_path.mkdir()
    assert totals(made.read_blocks()) == list(IDS)


def test_an_interrupt_is_not_taken_for_the_end_of_the_file():
    source = counter_file()
    source.read.items.insert(30, KeyboardInterrupt())
    made = capture(process(source))
    with pytest.raises(KeyboardInterrupt):
        made.read_layouts()
    del source.read.items[30]
    assert totals(made.read_blocks()) == column(made, "dispatches", "dispatch_id") == list(IDS)


@pytest.mark.parametrize("error", [SourceError("f.db", "it is malformed"), IndexError(3)])
def test_a_section_that_fails_keeps_its_rows_and_is_partial(error):
    made = capture(process([*launches("ab"), error]))
    made.alone = True
    assert column(made, "dispatches", "kernel_name") == ["a", "b"]
    assert problems(made) == {"unreadable_file": 1}
    assert column(made, "captures", "partial") == [True]


def test_an_only_capture_with_nothing_to_save_is_refused():
    items = [rows("dispatches", dispatch_id=[]), SourceError("f.db", "malformed")]
    made = capture(process(items), alone=True)
    with pytest.raises(SourceError, match=r"f\.db: malformed"):
        made.read("dispatches")


def test_blocks_of_other_dispatches_and_counters_are_passed_over():
    made = capture(process(counter_file()), process(counter_file()))
    keys = np.array(column(made, "dispatches", "dispatch_key"))
    assert totals(made.read_blocks(keys[[4, 25]])) == [5, 6]
    assert totals(made.read_blocks(None, frozenset({"TCC_HIT"}))) == []


def test_a_few_of_many_dispatches_are_read_on_their_own_until_they_add_up():
    asked = []

    def read_some(dispatch_ids):
        asked.append(dispatch_ids)
        yield block(dispatch_ids, WAVES)

    ids = range(1, FEWEST_TO_SKIP_AMONG + 1)
    source = replace(section([block(ids, WAVES)]), read_some=read_some)
    made = capture(process(launches("a" * len(ids)), source))
    keys = np.array(column(made, "dispatches", "dispatch_key"))
    for _ in range(2):
        assert next(made.read_blocks(keys[:100])).dispatches.tolist() == keys[:100].tolist()
    assert (len(asked), source.read.begun) == (1, 0)
    assert set(next(made.read_blocks(keys[100:200])).dispatches) >= set(keys[100:200])
    assert (len(asked), source.read.begun) == (1, 1)
