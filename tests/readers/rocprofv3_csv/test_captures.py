"""Real files, AMD's own, and the cases."""

import csv
import shutil
import statistics
from collections import defaultdict

import pytest

from tests.readers.rocprofv3_csv.reading import read
from tests.readers.saving import WAYS

DAMAGED = ("cut-csv-line", "empty-and-schema-only-db", "rx9070xt-empty-file")


def folders(shared, pattern):
    tops = [shared / top for top in ("captures", "amd-written", "assembled", "cases")]
    found = {path.parent for top in tops for path in top.rglob(pattern)}
    return sorted(folder for folder in found if not any(name in str(folder) for name in DAMAGED))


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_every_capture_raises_no_doubt_and_has_the_values_that_python_reads(shared):
    compared = 0
    for folder in folders(shared, "*counter_collection.csv"):
        found = read(folder)
        assert found.doubts == [], folder
        if folder.name == "unescaped-quote-csv" or folder.parent.name == "kernel-replay":
            continue
        for path in folder.glob("*counter_collection.csv"):
            for row in rows_of(path):
                key = int(row["Process_Id"]), int(row["Dispatch_Id"]), 0
                assert found.values[key][row["Counter_Name"]] == float(row["Counter_Value"])
                assert found.dispatches[key]["kernel_name"] == row["Kernel_Name"]
                compared += 1
    assert compared > 2900


def test_every_kernel_trace_gives_the_statistics_beside_it(shared):
    kernels = 0
    for folder in folders(shared, "*kernel_trace.csv"):
        found = read(folder)
        assert (found.doubts, bool(found.dispatches)) == ([], True), folder
        durations = defaultdict(list)
        for dispatch in found.dispatches.values():
            durations[dispatch["kernel_name"]].append(dispatch["end_ns"] - dispatch["start_ns"])
        for row in (row for path in folder.glob("*kernel_stats.csv") for row in rows_of(path)):
            own = durations[row["Name"]]
            stated = [int(row[name]) for name in ("Calls", "TotalDurationNs", "MinNs", "MaxNs")]
            assert [len(own), sum(own), min(own), max(own)] == stated
            deviation = statistics.stdev(own) if len(own) > 1 else 0
            assert deviation == pytest.approx(float(row["StdDev"]), abs=1e-6)
            kernels += 1
    assert kernels > 33


@pytest.mark.parametrize(
    "form", ["15-columns", "18-columns", "logical", "absolute", "type-relative"]
)
def test_every_label_leads_to_its_gpu(shared, form):
    found = read(shared / "cases/agent-labels" / f"csv-{form}")
    agents = {row["agent_id"]: row for row in found.processes[0].agents.to_dicts()}
    ran_on = [agents[row["agent_id"]] for row in found.dispatches.values()]
    facts = [(agent["node_id"], agent["gpu_index"], agent["cu_count"]) for agent in ran_on]
    assert facts == [(3, 0, 304), (6, 1, 38)]
    assert found.codes == ["fractions_cut"] * (form == "15-columns")


def test_repeated_rows_are_replays_with_their_own_times(shared):
    found = read(shared / "cases/kernel-replay/csv")
    assert found.values == {
        (4100, 1, 0): {"SQ_WAVES": 256, "SQ_INSTS_VALU": 6400},
        (4100, 1, 1): {"SQ_WAVES": 256, "SQ_INSTS_SALU": 3200},
        (4100, 1, 2): {"SQ_WAVES": 256, "SQ_INSTS_LDS": 960},
    }
    durations = [row["end_ns"] - row["start_ns"] for row in found.dispatches.values()]
    assert durations == [10_000, 10_500, 11_000]


def test_the_trace_has_the_grid_whose_product_overflows_in_the_counter_file(shared):
    traced = read(shared / "cases/grid-product/with-trace").dispatches[4100, 3, 0]
    assert (traced["grid_size"], traced["grid_z"]) == (6_442_450_944, 3)
    counted = read(shared / "cases/grid-product/counters-only").dispatches[4100, 3, 0]
    assert (counted["grid_size"], counted.get("grid_z")) == (2_147_483_648, None)


def test_unescaped_quotes_stay_in_names_and_messages(shared):
    found = read(shared / "cases/long-and-quoted-names/unescaped-quote-csv")
    names = ["before", 'say "hi", twice', 'operator"" _kb(char const*)', "after"]
    assert [row["kernel_name"] for row in found.dispatches.values()] == names
    assert [values["SQ_WAVES"] for values in found.values.values()] == [32, 64, 96, 128]
    last = read(shared / "amd-written/gfx942-apostrophe-crash/node01").tables["ranges"][-1]
    assert (last["name"], last["kind"]) == ('say "hi", it\'s done', "mark")


@pytest.mark.parametrize("place", ["in-name", "in-last-number"])
def test_a_cut_line_is_left_out(shared, place):
    found = read(shared / "cases/cut-csv-line" / place)
    assert [values.get("SQ_WAVES") for values in found.values.values()] == [64, 128, None]
    assert sum(values["SQ_INSTS_VALU"] for values in found.values.values()) == 4700
    assert found.codes == ["cut_file"]


def test_calls_ranges_copies_and_allocations_are_read(shared):
    found = read(shared / "amd-written/gfx942-traces/node01")
    sizes = {table: len(rows) for table, rows in found.tables.items()}
    assert sizes == {"api_calls": 74, "ranges": 9, "memory_copies": 3, "allocations": 6}
    copy = found.tables["memory_copies"][0]
    route = copy["direction"], copy["source_agent_id"], copy["destination_agent_id"]
    assert route == ("HOST_TO_DEVICE", 0, 1)
    assert not found.diagnostics


@pytest.fixture(scope="module")
def rank(shared, tmp_path_factory):
    """One process with every kind of file, and its clean reading."""
    folder = tmp_path_factory.mktemp("rank")
    for path in (shared / "assembled/two-hosts-four-ranks/csv/node-a").glob("4100_*"):
        shutil.copyfile(path, folder / path.name)
    return folder, read(folder)


@pytest.mark.parametrize("way", WAYS)
def test_files_saved_again_give_the_clean_result(rank, tmp_path, way):
    folder, clean = rank
    for path in folder.iterdir():
        (tmp_path / path.name).write_bytes(WAYS[way](path.read_bytes()))
    found = read(tmp_path)
    assert (found.result, found.doubts) == (clean.result, [])
