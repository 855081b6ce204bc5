"""What the tools of 2026 put into a database, and into the JSON of the same run."""

import math
import sqlite3
from contextlib import closing

import polars as pl
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.readers.formats.rocpd import counters
from tests.readers.sdk.reading import Read, edited_database, edited_json, only

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")


def column(frame, name):
    return frame.collect()[name].to_list()


def unread(profile):
    """All that is said of a capture, which must be only that some records have no table."""
    said = profile.diagnostics.collect()
    assert set(said["code"]) <= {"records_not_read"}
    assert column(profile.captures, "partial") == [False]
    return " ".join(said["message"])


@pytest.fixture
def case(shared):
    return lambda name: rp.scan(shared / "recent/cases" / name, strict=True)


@pytest.fixture
def changed(shared, tmp_path):
    """The database of a case after a script, in which a table is written as {region}."""

    def change(name, script):
        (original,) = (shared / "recent/cases" / name).glob("*.db")
        path = tmp_path / original.name
        path.write_bytes(original.read_bytes())
        with closing(sqlite3.connect(path)) as database:
            listing = "SELECT name FROM sqlite_master WHERE name GLOB 'rocpd_metadata_*'"
            suffix = database.execute(listing).fetchone()[0].removeprefix("rocpd_metadata")
            database.executescript(script.replace("{", "rocpd_").replace("}", suffix))
        return rp.scan(path)

    return change


def test_schema_3_1(case):
    profile = case("rocpd-3.1.0/run")
    assert column(profile.metrics("reduce(SQ_WAVES,sum)"), "reduce(SQ_WAVES,sum)") == [1024] * 2
    assert column(profile.counters, "counter") == ["SQ_WAVES"]
    assert column(profile.definitions, "counter") == ["SQ_WAVES"]
    said = unread(profile)
    assert column(profile.streamed_samples, "shader_engine") == [0, 1, 2, 3]
    assert all(kind in said for kind in ("graph launches", "HIP events"))
    assert profile.allocations.select("kind", "bytes").collect().rows() == [("scratch", 4096)]


def test_a_table_of_a_later_schema_is_named(changed):
    profile = changed("rocpd-kernel-rename/run", "CREATE TABLE {new_thing} AS SELECT 1 AS id")
    assert "new_thing" in unread(profile)


@pytest.mark.parametrize(
    ("name", "calls", "counted"),
    [
        ("rocpd-kfd-events/trace", 2, []),
        ("rocpd-kfd-events/counted", 2, ["SQ_WAVES"]),
        ("kfd-events/run", 0, []),
    ],
)
def test_driver_events_are_no_calls_no_counters_and_no_loss(case, name, calls, counted):
    profile = case(name)
    assert not unread(profile)
    events = profile.driver_events.filter(pl.col("bytes").is_in([4096, 1 << 21]))
    assert column(events, "operation") == ["PAGE_MIGRATE_PAGEFAULT_GPU"] * 3
    assert column(profile.api_calls, "function") == ["hipLaunchKernel"] * calls
    assert column(profile.counters, "counter") == column(profile.definitions, "counter") == counted


@pytest.mark.parametrize(
    "details",
    [
        '{"kfd":{"start_address":8192,"src_agent_id":0,"dst_agent_id":NODE}}',
        '{"kfd":{"record":{"data":{"start_address":8192,"src_agent_id":0,"dst_agent_id":NODE}}}}',
    ],
)
def test_a_migration_names_its_agents_by_node(case, changed, details):
    agents = case("kfd-events/run").agents.collect()
    cpu, gpu = agents.filter(node_id=0), agents.filter(type="GPU").head(1)
    details = details.replace("NODE", str(gpu["node_id"].item())).encode().hex()
    profile = changed(
        "kfd-events/run", f"UPDATE {{event}} SET extdata = CAST(x'{details}' AS TEXT)"
    )
    found = profile.driver_events.select("source_agent_id", "agent_id", "address").collect()
    assert found.rows() == [(cpu["agent_id"].item(), gpu["agent_id"].item(), 8192)] * 3


def test_a_pass_with_only_driver_events_gives_the_times(case):
    assert column(case("rocpd-kfd-events/passes").kernel_stats(), "total_ns") == [2000]


def test_counters_are_found_behind_many_driver_events(changed, monkeypatch):
    monkeypatch.setattr(counters, "PROBE_ROWS", 2)
    script = "UPDATE {pmc_event} SET id = id + 1000 WHERE pmc_id < 1 << 40"
    assert sum(column(changed("rocpd-kfd-events/counted", script).samples, "value")) == 2048


def test_counters_of_no_dispatch_are_still_a_loss_beside_driver_events(changed):
    profile = changed("rocpd-kfd-events/counted", "DELETE FROM {kernel_dispatch} WHERE id = 1")
    lost = profile.diagnostics.filter(severity="data_loss").select("code", "count").collect()
    assert lost.rows() == [("samples_without_dispatch", 32)]


def test_rocprofiler_systems_names_and_numbers_things_its_own_way(case):
    profile = case("rocpd-of-rocprof-sys/run")
    assert profile.device_readings.select("name", "value").collect().rows() == [("power", 300)] * 2
    assert column(profile.api_calls, "function") == ["hipLaunchKernel"] * 2
    for table in (profile.dispatches, profile.api_calls, profile.ranges):
        assert set(column(table, "thread_id")) == {7}
    assert profile.range_stats().select("path", "kernels").collect().rows() == [("step", 2)]


def test_ranges_of_rocprofiler_systems_are_no_calls(case):
    profile = case("systems-profiler-db/run")
    assert column(profile.device_readings.filter(name="temperature"), "value") == [50, 51, 52, 53]
    assert sum(column(profile.dispatches, "duration_ns")) == 832_850
    assert column(profile.api_calls, "duration_ns") == [1000] * 2
    assert profile.ranges.select("name", "duration_ns").collect().rows() == [("step", 4000)] * 2


def test_a_real_database_of_rocprofiler_systems(shared):
    profile = rp.scan(shared / "recent/captures/mi350-systems-profiler-db")
    assert "samples of the CPU" in unread(profile)
    assert column(profile.api_calls, "domain") == ["rocm_hip_api"] * 11
    assert column(profile.ranges, "name") == [], "they only echo the calls"
    assert column(profile.definitions, "counter") == []
    assert column(profile.memory_copies, "thread_id") == [67979] * 2
    ran_on = profile.dispatches.join(profile.agents, on="agent_id")
    assert ran_on.select("node_id", "gpu_index", "device_id").collect().rows() == [(2, 0, 0x75A0)]
    assert column(profile.processes, "start_ns") == [23040260707644]


def test_each_poll_of_a_gpu_gives_one_reading_of_each_sensor(shared):
    readings = rp.scan(shared / "recent/captures/mi350-systems-profiler-db").device_readings
    spans = readings.group_by("name", "unit").agg(
        pl.len(), pl.n_unique("agent_id"), low=pl.min("value"), top=pl.max("value")
    )
    assert spans.sort("name").collect().rows() == [
        ("busy_gfx", "%", 128, 8, 0, 2),
        ("busy_mm", "%", 128, 8, None, None),
        ("busy_umc", "%", 128, 8, 0, 0),
        ("memory_usage", "MB", 128, 8, pytest.approx(297.7792), pytest.approx(995.487744)),
        ("power", "W", 128, 8, 222, 253),
        ("temperature", "°C", 128, 8, 51, 58),
    ]


@pytest.mark.parametrize("files", ["*.db", "*.json", "*.csv"])
def test_allocations_are_the_same_in_every_format(shared, tmp_path, files):
    folder = shared / "amd-written/gfx942-traces/node01"
    written = pl.read_csv(folder / "14582_memory_allocation_trace.csv")
    expected = written.select(
        operation=pl.col("Operation").str.strip_prefix("MEMORY_ALLOCATION_").str.to_lowercase(),
        node_id=pl.col("Agent_Id").str.extract(r"(\d+)").cast(int),
        bytes=pl.col("Allocation_Size").replace(0, None),
        address=pl.col("Address").str.slice(2).str.to_integer(base=16),
        correlation_id="Correlation_Id",
        start_ns="Start_Timestamp",
    )
    rp.scan(folder / files).write(tmp_path)
    for profile in (rp.scan(folder / files), rp.scan(tmp_path)):
        found = profile.allocations.join(profile.agents, "agent_id", "left", maintain_order="left")
        assert found.select(expected.columns).collect().rows() == expected.rows()


def test_a_csv_of_allocations_leaves_the_id_under_which_lakes_hold_its_run(shared):
    files = list((shared / "captures/v3-csv/gfx1035-systrace").glob("*.csv"))
    whole = rp.scan(files)
    rest = rp.scan([file for file in files if "allocation_trace" not in file.name])
    assert (whole.allocations.collect().height, rest.allocations.collect().height) == (18, 0)
    assert column(whole.captures, "capture_id") == column(rest.captures, "capture_id")


def test_a_range_that_is_named_after_the_call_in_it_is_kept(changed):
    script = "UPDATE {region} SET name_id = 7 WHERE id = 2"
    assert column(changed("rocpd-of-rocprof-sys/run", script).ranges, "name") == ["hipLaunchKernel"]


def test_a_network_card_is_no_agent(changed):
    script = "INSERT INTO {info_agent} (id, pid, type, absolute_index) VALUES (5, 7, 'NIC', 2)"
    assert column(changed("rocpd-of-rocprof-sys/run", script).agents, "type") == ["GPU"]


@pytest.mark.parametrize(
    ("script", "names"),
    [
        ("", ["assemble", "solve"]),
        ("UPDATE {kernel_dispatch} SET region_name_id = NULL WHERE id = 2", ["assemble", "copy"]),
        (
            "UPDATE {info_process} SET environment = '', extdata = json_object('kernel_rename', 1)",
            ["assemble", "solve"],
        ),
        # rocprofv3 notes the enclosing range whether or not the run asked for its name.
        ("UPDATE {info_process} SET environment = ''", ["copy", "copy"]),
    ],
)
def test_kernels_are_renamed_if_the_run_asked(changed, script, names):
    profile = changed("rocpd-kernel-rename/run", script)
    assert column(profile.dispatches, "kernel_name") == names
    symbols = profile.kernels.select("mangled_name", "vgpr_count").collect().rows()
    assert symbols == [("copy.kd", 8)] * len(set(names))


@pytest.fixture
def json_run(shared):
    return only(shared / "amd-written/gfx942-same-pass", "json")


def test_kernels_are_renamed_in_json(json_run, tmp_path):
    key = (1 << 64) - 5

    def rename(process):
        process["strings"]["correlation_id"] = {"external": [{"key": key, "value": "assemble"}]}
        counted = [
            its["dispatch_data"] for its in process["callback_records"]["counter_collection"]
        ]
        for record in (*counted, *process["buffer_records"]["kernel_dispatch"]):
            if record["dispatch_info"]["dispatch_id"] == 1:
                record["correlation_id"]["external"] = key

    before, after = rp.scan(json_run), rp.scan(edited_json(json_run, tmp_path, rename))
    names = column(before.dispatches, "kernel_name")
    assert column(after.dispatches, "kernel_name") == ["assemble", *names[1:]]
    assert None not in column(after.kernels, "vgpr_count")


def test_new_lists_of_json_are_named(json_run, tmp_path):
    def add(process):
        process["buffer_records"] |= {name: [{"size": 1}] for name in ("kfd", "hip_graph", "new")}

    said = unread(rp.scan(edited_json(json_run, tmp_path, add)))
    assert all(kind in said for kind in ("driver events", "graph launches", "'new'"))


def test_values_that_json_should_have_and_lacks_are_nan(shared, tmp_path):
    """Only the file tells how many instances a counter of an unknown block has."""

    def shorten(process):
        first = process["callback_records"]["counter_collection"][0]["records"]
        for counter in process["counters"]:
            if counter["name"] == "TCC_MISS":
                counter["name"] = "NEW_MISS"
                counter["dimensions"] = [{"name": "DIMENSION_INSTANCE", "instance_size": 128}]
        del first[-3:]

    read = Read(edited_json(only(shared / "cases/tcc-channels/json", "json"), tmp_path, shorten))
    (values,) = (samples["NEW_MISS"] for samples in read.samples.values())
    assert [math.isnan(value) for value in values] == [False] * 125 + [True] * 3
    assert "NEW_MISS has 125 of 128" in read.messages


@pytest.mark.parametrize("form", ["db", "json"])
def test_times_of_zero_are_unknown(shared, tmp_path, form):
    def zero(process):
        for kind in ("kernel_dispatch", "memory_copy"):
            process["buffer_records"][kind][0] |= {"start_timestamp": 0, "end_timestamp": 0}

    original = only(shared / "amd-written/gfx942-traces", form)
    script = "UPDATE {kernel_dispatch} SET start = 0, end = 0 WHERE id = 1;"
    script += "UPDATE {memory_copy} SET start = 0 WHERE id = 1"
    edit, change = (edited_database, script) if form == "db" else (edited_json, zero)
    profile = rp.scan(edit(original, tmp_path, change))
    for table in (profile.dispatches, profile.memory_copies):
        assert table.select(pl.col("start_ns", "duration_ns").null_count()).collect().row(0) == (
            1,
            1,
        )
    assert column(profile.diagnostics.filter(severity="warning"), "code") == ["zero_timestamps"]


def test_gfx1250_keeps_every_instance(case):
    counted = case("rocpd-gfx1250/run").samples.group_by("counter").agg(pl.len()).collect()
    assert dict(counted.rows()) == {"SQ_WAVES": 256, "CHA_BUSY": 8, "GRBM_GUI_ACTIVE": 8}
