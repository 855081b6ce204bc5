"""Which files are one process, and what is said of those that are none."""

import gzip

import pytest

from rocprof_pipeline.readers.formats.rocprofv3_csv import folder as csv_folder
from rocprof_pipeline.readers.records import NO_AGENT
from tests.readers.rocprofv3_csv.reading import (
    AGENT_COLUMNS,
    COUNTER_COLUMNS,
    TRACE_COLUMNS,
    counter_row,
    read,
    trace_row,
    write,
)

AGENTS = [(0, 0, "CPU", "cpu"), (1, 1, "GPU", "gfx942")]
CALL_COLUMNS = ("Domain", "Function", "Process_Id", "Thread_Id", "Start_Timestamp", "End_Timestamp")


def counters(path, *rows):
    return write(path, COUNTER_COLUMNS, rows or [counter_row(1, "A", 1.0)])


def only_note(folder):
    (note,) = read(folder).diagnostics
    return note.code, note.message


def test_files_with_one_prefix_are_one_process(tmp_path):
    for prefix, pid in (("run", 7), ("run_2", 8)):
        counters(tmp_path / f"{prefix}_counter_collection.csv", counter_row(1, "A", 1.0, pid=pid))
        write(tmp_path / f"{prefix}_Kernel_Trace.CSV", TRACE_COLUMNS, [trace_row(1, thread=pid)])
    found = [(p.prefix, p.pid, len(p.files), p.counted) for p in read(tmp_path).processes]
    assert found == [("run", 7, 2, True), ("run_2", 8, 2, True)]


def test_agents_that_were_read_before_are_not_taken_for_those_of_another_file(tmp_path):
    other, damaged = [AGENTS[0], (1, 1, "GPU", "gfx90a")], [*AGENTS, (2, "?", "GPU", "gfx90a")]
    for pid, agents in enumerate([AGENTS, other, AGENTS, damaged, damaged], 1):
        write(tmp_path / f"{pid}_agent_info.csv", AGENT_COLUMNS, agents)
        counters(tmp_path / f"{pid}_counter_collection.csv", counter_row(1, "A", 1.0, pid=pid))
    found = read(tmp_path)
    names = [process.agents["name"][1] for process in found.processes]
    assert names == ["gfx942", "gfx90a", "gfx942", "gfx942", "gfx942"]
    blamed = {its.source for its in found.diagnostics if its.severity != "info"}
    assert blamed == {str(tmp_path / f"{pid}_agent_info.csv") for pid in (4, 5)}


@pytest.mark.parametrize(("name", "agents"), [("mine.txt", 2), ("8_counter_collection.csv", 0)])
def test_a_renamed_file_keeps_its_agents_and_another_process_gets_none(tmp_path, name, agents):
    write(tmp_path / "7_agent_info.csv", AGENT_COLUMNS, AGENTS)
    counters(tmp_path / name)
    assert [process.agents.height for process in read(tmp_path).processes] == [agents]


def test_files_that_were_all_renamed_are_still_one_process(shared, tmp_path):
    names = {"agent_info": "gpus", "counter_collection": "counters", "kernel_trace": "trace"}
    for kind, name in names.items():
        original = shared / f"amd-written/gfx942-same-pass/node01/14412_{kind}.csv"
        (tmp_path / f"{name}.csv").write_bytes(original.read_bytes())
    (process,) = read(tmp_path).processes
    assert (len(process.files), process.diagnostics) == (3, [])


def test_a_compressed_copy_counts_once(tmp_path):
    path = counters(tmp_path / "7_counter_collection.csv")
    path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))
    found = read(tmp_path)
    assert (len(found.values), found.codes) == (1, ["file_not_read"])


def test_processes_that_share_files_are_told_apart(tmp_path):
    rows = [counter_row(1, "A", pid / 1, pid=pid) for pid in (7, 8)]
    counters(tmp_path / "out_counter_collection.csv", *rows)
    traced = [trace_row(2, thread=thread, name=f"of {thread}") for thread in (7, 8, 9)]
    write(tmp_path / "out_kernel_trace.csv", TRACE_COLUMNS, traced)
    found = read(tmp_path)
    assert found.values == {(7, 1, 0): {"A": 7}, (8, 1, 0): {"A": 8}}
    names = {pid: row["kernel_name"] for (pid, at, _), row in found.dispatches.items() if at == 2}
    assert names == {7: "of 7", 8: "of 8", None: "of 9"}


def test_a_trace_left_from_another_run_is_not_joined(tmp_path):
    counters(tmp_path / "out_counter_collection.csv")
    write(tmp_path / "out_kernel_trace.csv", TRACE_COLUMNS, [trace_row(1, thread=99, name="old")])
    found = read(tmp_path).dispatches
    assert {pid: row["kernel_name"] for (pid, _, _), row in found.items()} == {7: "k", None: "old"}


def test_a_process_at_neither_end_of_a_file_is_its_own(tmp_path):
    stretches = ((7, range(4000)), (8, range(1000)), (7, range(4000, 8000)))
    rows = [counter_row(1 + at, "A", 1.0, pid=pid) for pid, ids in stretches for at in ids]
    counters(tmp_path / "out_counter_collection.csv", *rows)
    found = read(tmp_path).processes
    assert [(its.pid, its.counted, bool(its.start_ns)) for its in found] == [
        (7, True, True),
        (8, True, True),
    ]


def test_too_many_processes_in_one_file_are_refused(tmp_path):
    rows = [counter_row(1, "A", 1.0, pid=pid) for pid in range(csv_folder.MAX_PROCESSES + 1)]
    counters(tmp_path / "out_counter_collection.csv", *rows)
    assert only_note(tmp_path) == ("unreadable_file", "it has over 4,096 values of Process_Id")


def test_files_converted_from_rocpd_are_split_by_guid(tmp_path):
    def converted(name, columns, rows_of):
        rows = [(guid, *row) for guid, pid in (("a", 7), ("b", 8)) for row in rows_of(pid)]
        write(tmp_path / f"out_{name}.csv", ("Guid", *columns), rows)

    converted("agent_info", AGENT_COLUMNS, lambda pid: [(1, 1, "GPU", f"gfx{pid}")])
    converted("kernel_trace", TRACE_COLUMNS, lambda pid: [trace_row(1, name=f"k{pid}")])
    domains = ("HIP_RUNTIME_API_EXT", "MARKER_CORE_RANGE_API")
    converted("regions_trace", CALL_COLUMNS, lambda pid: [(d, "f", pid, 1, 2, 3) for d in domains])
    found = read(tmp_path)
    assert [(p.pid, p.agents["name"].item()) for p in found.processes] == [(7, "gfx7"), (8, "gfx8")]
    assert [row["kernel_name"] for row in found.dispatches.values()] == ["k7", "k8"]
    assert (len(found.tables["ranges"]), len(found.tables["api_calls"])) == (2, 2)


def test_a_trace_without_dispatch_ids_is_numbered_and_never_joined(tmp_path):
    rows = [row[:3] + row[4:] for row in (trace_row(5), trace_row(6))]
    write(tmp_path / "7_kernel_trace.csv", TRACE_COLUMNS[:3] + TRACE_COLUMNS[4:], rows)
    assert list(read(tmp_path).dispatches) == [(7, 1, 0), (7, 2, 0)]
    counters(tmp_path / "7_counter_collection.csv")
    assert "no Dispatch_Id" in only_note(tmp_path)[1]


def test_labels_stay_apart_with_no_agent_file(tmp_path):
    labels = ["Agent 1", "GPU 1", "CPU 1", "?"]
    rows = [trace_row(at, agent=label) for at, label in enumerate(labels)]
    write(tmp_path / "7_kernel_trace.csv", TRACE_COLUMNS, rows)
    ids = [row["agent_id"] for row in read(tmp_path).dispatches.values()]
    assert (len(set(ids)), ids[-1]) == (4, NO_AGENT)


@pytest.mark.parametrize(
    ("columns", "rows", "code", "cause"),
    [
        (AGENT_COLUMNS, AGENTS, "unreadable_file", "only describes the agents"),
        (COUNTER_COLUMNS, [], "unreadable_file", "no whole record"),
        (COUNTER_COLUMNS[:8], [], "unreadable_file", "no column Counter_Value"),
        (("Name", "Calls", "TotalDurationNs", "MinNs", "StdDev"), [], "file_not_read", "totals"),
        (("Sample_Timestamp", "Exec_Mask"), [(1, 2)], "unreadable_file", "no column Dispatch_Id"),
    ],
)
def test_a_file_that_gives_no_process_has_its_own_reason(tmp_path, columns, rows, code, cause):
    write(tmp_path / "alone.csv", columns, rows)
    found = only_note(tmp_path)
    assert found[0] == code
    assert cause in found[1]


def test_utf16_is_named_as_the_cause(tmp_path):
    path = counters(tmp_path / "7_counter_collection.csv")
    path.write_bytes(path.read_text().encode("utf-16"))
    assert only_note(tmp_path) == ("unreadable_file", "it was saved as UTF-16. Save it as UTF-8.")


def test_one_bad_file_costs_only_itself(tmp_path):
    counters(tmp_path / "7_counter_collection.csv", (1, 1.2e11, *counter_row(1, "A", 1.0)[2:]))
    path = tmp_path / "7_counter_collection.csv"
    path.write_text(path.read_text().replace("120000000000.0", "1.2E+11"))
    write(tmp_path / "7_kernel_trace.csv", TRACE_COLUMNS, [trace_row(1)])
    found = read(tmp_path)
    assert (list(found.dispatches), found.codes) == ([(7, 1, 0)], ["unreadable_file"])
    assert "Dispatch_Id was rounded" in found.diagnostics[0].message
