"""CSV that was converted, joined or trimmed, or that its profiler wrote badly."""

import shutil

import polars as pl
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.readers.delimited import windows
from tests.readers.rocprofv3_csv.reading import (
    AGENT_COLUMNS,
    COUNTER_COLUMNS,
    TRACE_COLUMNS,
    counter_row,
    trace_row,
    write,
)

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

RANKS = "assembled/two-hosts-four-ranks/csv"


def column(frame, name):
    return frame.collect()[name].to_list()


def warned(profile):
    said = profile.diagnostics.filter(pl.col("severity") != "info", pl.col("code") != "no_agent")
    return dict(said.select("code", "message").collect().rows())


def totals(profile):
    return profile.kernel_stats().select(pl.sum("calls", "total_ns")).collect().row(0)


@pytest.mark.parametrize(
    "name", ["converted-range-names/run", "rocpd-and-its-csv/run/rocpd-output-data"]
)
def test_ranges_whose_names_were_lost_in_conversion(shared, name):
    profile = rp.scan(shared / "recent/cases" / name)
    assert set(column(profile.ranges, "name")) == {None}
    assert "database" in warned(profile)["range_names_lost"]
    assert totals(profile)[0] == 2


def test_converted_regions_are_sorted_into_calls_ranges_and_the_rest(shared, tmp_path):
    shutil.copytree(shared / "recent/cases/converted-range-names/run", tmp_path, dirs_exist_ok=True)
    path = tmp_path / "out_regions_trace.csv"
    regions = pl.read_csv(path)
    kinds = {
        "rocm_marker_api": "step",
        "rocm_hip_api": "hipFree",
        "KFD_PAGE_FAULT": "x",
        "host": "m",
    }
    pl.concat([regions, regions]).with_columns(
        Domain=pl.Series(kinds.keys()), Function=pl.Series(kinds.values())
    ).write_csv(path)
    profile = rp.scan(tmp_path, strict=True)
    assert column(profile.ranges, "name") == ["step"]
    assert column(profile.api_calls, "function") == ["hipFree"]
    assert column(profile.diagnostics, "code") == ["records_not_read"]
    assert column(profile.driver_events, "kind") == ["PAGE_FAULT"]


def test_new_files_and_columns_are_no_loss(tmp_path):
    graph = ("Graph_Exec_Id", "Graph_Node_Id")
    write(tmp_path / "7_agent_info.csv", AGENT_COLUMNS, [(1, 1, "GPU", "gfx950")])
    write(tmp_path / "7_kernel_trace.csv", (*TRACE_COLUMNS, *graph), [(*trace_row(1), "", "")])
    launches = ("Kind", "Agent_Id", "Graph_Exec_Id", "Kernel_Dispatch_Count")
    write(tmp_path / "7_graph_launch_trace.csv", launches, [("HIP_GRAPH", "Agent 1", 1, 1)])
    profile = rp.scan(tmp_path, strict=True)
    assert (totals(profile), column(profile.diagnostics, "code")) == ((1, 50), ["records_not_read"])


@pytest.mark.parametrize("counter", ["", ",SQ_WAVES"])
def test_a_header_with_two_columns_that_no_row_has(shared, tmp_path, counter):
    text = (shared / "recent/cases/v2-header-too-long/run/results_0.csv").read_text()
    text = text.replace(",obj", ",obj" + counter).replace(",32,64", ",32,64" + (counter and ",9.0"))
    (tmp_path / "results_0.csv").write_text(text)
    profile = rp.scan(tmp_path)
    assert (totals(profile), warned(profile)) == ((3, 16_500), {})
    assert column(profile.samples, "value") == [9] * 3 * bool(counter)


def test_a_dispatch_that_starts_and_ends_at_zero(shared):
    profile = rp.scan(shared / "recent/cases/zero-timestamps/run")
    stats = profile.kernel_stats().select("calls", "total_ns", "mean_ns", "min_ns").collect()
    assert stats.rows() == [(4, 3000, 1000, 1000)]
    assert list(warned(profile)) == ["zero_timestamps"]


def test_zero_is_a_time_where_the_times_begin_there(tmp_path):
    rows = [trace_row(1, start=0), trace_row(2, start=100), (*trace_row(3)[:-2], 0, 0)]
    profile = rp.scan(write(tmp_path / "7_kernel_trace.csv", TRACE_COLUMNS, rows))
    assert column(profile.dispatches, "duration_ns") == [50, 50, None]


def test_times_that_a_spreadsheet_left_in_steps_of_ten_microseconds_are_null(tmp_path):
    starts = [1_700_000_000_000_000_000 + 30_000 * at for at in range(8)]
    rows = [(*trace_row(at)[:-2], start, start + 10_000) for at, start in enumerate(starts)]
    profile = rp.scan(write(tmp_path / "7_kernel_trace.csv", TRACE_COLUMNS, rows))
    assert column(profile.dispatches, "duration_ns") == [None] * 8
    assert list(warned(profile)) == ["digits_lost"]


class TestJoinedRanks:
    @pytest.mark.parametrize("other", ["node-a/4101", "node-b/4100", "node-b/4101"])
    @pytest.mark.parametrize("how", ["with both headers", "with one header", "sorted by time"])
    def test_all_calls_are_kept(self, shared, tmp_path, other, how):
        paths = [shared / RANKS / f"{rank}_kernel_trace.csv" for rank in ("node-a/4100", other)]
        both, joined = pl.concat(map(pl.read_csv, paths)), tmp_path / "all_kernel_trace.csv"
        if how == "with both headers":
            joined.write_bytes(b"".join(path.read_bytes() for path in paths))
        else:
            (both.sort("Start_Timestamp") if how == "sorted by time" else both).write_csv(joined)
        profile = rp.scan(joined)
        time = (both["End_Timestamp"] - both["Start_Timestamp"]).sum()
        assert (totals(profile), column(profile.captures, "passes")) == ((both.height, time), [1])
        assert list(warned(profile)) == ["repeated_dispatch_id"]

    def test_ranks_with_the_same_numbers_over_many_batches(self, tmp_path, monkeypatch):
        monkeypatch.setattr(windows, "WINDOW_BYTES", 1 << 14)
        ranks = [(at, 10**6 * rank + 100 * at) for rank in (1, 2) for at in range(1, 900 + rank)]
        traced = [trace_row(at, start=start) for at, start in ranks]
        write(tmp_path / "7_kernel_trace.csv", TRACE_COLUMNS, traced)
        counted = [counter_row(at, "A", start / 1, start=start) for at, start in ranks]
        write(tmp_path / "7_counter_collection.csv", COUNTER_COLUMNS, counted)
        profile = rp.scan(tmp_path)
        assert totals(profile) == (1801, 1801 * 50)
        values = profile.samples.join(profile.dispatches, on="dispatch_key")
        assert column(values, "value") == column(values, "start_ns")

    def test_replays_stay_replays(self, tmp_path):
        rows = [trace_row(at, start=1000 * at + 100 * turn) for at in (1, 2) for turn in range(3)]
        profile = rp.scan(write(tmp_path / "7_kernel_trace.csv", TRACE_COLUMNS, rows))
        assert (totals(profile), column(profile.captures, "passes")) == ((2, 100), [3])
        assert warned(profile) == {}

    def test_the_ranges_of_one_rank_get_only_its_kernels(self, shared, tmp_path):
        for path in (shared / RANKS / "node-a").glob("4101_*"):
            shutil.copyfile(path, tmp_path / path.name)
        ranges = ["path", "kernels", "kernel_ns"]
        alone = rp.scan(tmp_path).range_stats().select(ranges).collect().drop_nulls()
        trace = tmp_path / "4101_kernel_trace.csv"
        other = (shared / RANKS / "node-a/4100_kernel_trace.csv").read_bytes()
        trace.write_bytes(other + trace.read_bytes())
        profile = rp.scan(tmp_path)
        assert totals(profile)[0] == 20
        assert profile.range_stats().select(ranges).collect().drop_nulls().equals(alone)


class TestMissingColumns:
    @pytest.fixture
    def without(self, shared, tmp_path):
        def drop(kind, name):
            for path in (shared / RANKS / "node-a").glob("4100_*"):
                if "counter" not in path.name:
                    shutil.copyfile(path, tmp_path / path.name)
            path = tmp_path / f"4100_{kind}_trace.csv"
            pl.read_csv(path).drop(name).write_csv(path)
            return rp.scan(tmp_path)

        return drop

    @pytest.mark.parametrize(
        ("kind", "name"),
        [
            ("kernel", "Agent_Id"),
            ("kernel", "Correlation_Id"),
            ("hip_api", "Correlation_Id"),
            ("hip_api", "Thread_Id"),
            ("marker_api", "Thread_Id"),
        ],
    )
    def test_a_column_that_is_needed_is_named(self, without, kind, name):
        profile = without(kind, name)
        assert name in warned(profile)["column_missing"]
        assert totals(profile)[0] == 10

    def test_one_that_is_not_needed_changes_nothing(self, shared, without):
        whole = rp.scan(str(shared / RANKS / "node-a/4100_*")).range_stats().drop("capture_id")
        profile = without("kernel", "Thread_Id")
        assert profile.range_stats().drop("capture_id").collect().equals(whole.collect())
        assert warned(profile) == {}

    def test_the_only_gpu_needs_no_label(self, tmp_path):
        write(tmp_path / "7_agent_info.csv", AGENT_COLUMNS, [(1, 1, "GPU", "gfx950")])
        files = {
            "kernel_trace": (TRACE_COLUMNS, trace_row(1)),
            "counter_collection": (COUNTER_COLUMNS, counter_row(1, "SQ_WAVES", 4.0)),
        }
        for kind, (columns, row) in files.items():
            path = write(tmp_path / f"7_{kind}.csv", columns, [row])
            pl.read_csv(path).drop("Agent_Id").write_csv(path)
        profile = rp.scan(tmp_path, strict=True)
        assert column(profile.dispatches, "architecture") == ["gfx950"]
        assert column(profile.metrics("Wavefronts"), "Wavefronts") == [4]


class TestALabelThatFitsTwoGpus:
    @pytest.fixture
    def on_agent_2(self, tmp_path):
        def scan(first, second, **options):
            gpus = [(2, 1, "GPU", *first), (3, 2, "GPU", *second)]
            columns = (*AGENT_COLUMNS, "Simd_Count")
            write(tmp_path / "7_agent_info.csv", columns, [(0, 0, "CPU", "cpu", 0), *gpus])
            rows = [counter_row(1, "SQ_WAVES", 1216.0, agent="Agent 2")]
            write(tmp_path / "7_counter_collection.csv", COUNTER_COLUMNS, rows)
            profile = rp.scan(tmp_path, **options)
            gpu = profile.dispatches.select("agent_id").join(profile.agents, on="agent_id")
            return profile, gpu.select("name", "simd_count", "node_id").collect().row(0)

        return scan

    def test_what_differs_is_not_guessed(self, on_agent_2):
        profile, gpu = on_agent_2(("gfx942", 1216), ("gfx942", 152))
        assert gpu == ("gfx942", None, None)
        assert "nodes 2 and 3" in warned(profile)["agent_numbering"]
        with pytest.raises(rp.ProfilerError, match="simd_count"):
            profile.metrics("reduce(SQ_WAVES,sum)/simd_count").collect()

    def test_the_user_can_say(self, on_agent_2):
        _, gpu = on_agent_2(("gfx942", 1216), ("gfx942", 152), agent={"simd_count": 152})
        assert gpu == ("gfx942", 152, None)

    def test_gpus_of_one_kind_need_no_warning(self, on_agent_2):
        profile, gpu = on_agent_2(("gfx942", 1216), ("gfx942", 1216))
        assert (gpu, warned(profile)) == (("gfx942", 1216, None), {})

    def test_a_copy_can_settle_it(self, on_agent_2, tmp_path):
        columns = ("Direction", "Source_Agent_Id", "Destination_Agent_Id")
        copy = ("MEMORY_COPY_HOST_TO_DEVICE", "Agent 0", "Agent 3")
        write(tmp_path / "7_memory_copy_trace.csv", columns, [copy])
        profile, gpu = on_agent_2(("gfx942", 1216), ("gfx90a", 440))
        assert (gpu, warned(profile)) == (("gfx942", 1216, 2), {})
