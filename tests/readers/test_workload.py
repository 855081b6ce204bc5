import json

import polars as pl
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.readers.formats.workload import long_table
from tests.readers.saving import WAYS
from tests.readers.workloads import (
    COUNTERS,
    DISPATCHES,
    TIMES,
    channels,
    codes,
    table,
    workload,
)

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
LEVELS = {"SQ_LEVEL_WAVES": {"GRBM_GUI_ACTIVE": [1, 2, 3], "SQ_ACCUM_PREV_HIRES": [7, 8, 9]}}


def samples(profile, counter):
    return profile.samples.filter(counter=counter).collect()


def stacked(*rows):
    """The long layout, from (dispatch, duration, counter, value)."""
    dispatch, duration, counter, value = map(list, zip(*rows, strict=True))
    start = 13_386_742_234_691_895
    return table(
        GPU_ID=[2] * len(rows),
        Dispatch_ID=dispatch,
        Kernel_Name=["k"] * len(rows),
        Start_Timestamp=[start] * len(rows),
        End_Timestamp=[start + each for each in duration],
        Counter_Name=counter,
        Counter_Value=value,
    )


@pytest.mark.parametrize(
    "name", ["mi200_synthetic", "mi300a_blocks", "mi350_vcopy", "mi300x_rocpd"]
)
def test_each_layout_is_one_capture_with_amds_kernel_times(shared, name):
    profile = rp.scan(shared / "compute/workloads" / name)
    assert profile.captures.select("name").collect().height == 1
    ranking = pl.read_csv(shared / f"compute/expected/top_kernels/{name}.csv")
    stats = profile.kernel_stats().collect()
    assert stats["kernel_name"].to_list() == ranking["Kernel_Name"].to_list()
    assert stats["total_ns"].to_list() == pytest.approx(ranking["Sum(ns)"].to_list(), abs=2)


def test_times_that_a_spreadsheet_rounded_are_null_and_said_to_be(tmp_path):
    profile = rp.scan(workload(tmp_path, **dict.fromkeys(TIMES, ["8.1097E+14"] * 3)))
    times = profile.dispatches.select("start_ns", "duration_ns", "stored_duration_ns").collect()
    assert times.rows() == [(None, None, 0)] * 3
    assert "rounded_values" in codes(profile)


def test_standard_metrics_work_on_a_real_workload(shared):
    folder = shared / "compute/workloads/mi200_vcopy"
    stored = pl.read_csv(folder / "pmc_perf.csv")
    profile = rp.scan(folder)
    metrics = profile.metrics("VALUBusy", "TCC_HIT_sum").collect()
    busy = 100 * stored["SQ_ACTIVE_INST_VALU"] / 104 / stored["GRBM_GUI_ACTIVE"]
    assert metrics["VALUBusy"].to_list() == pytest.approx(busy.to_list())
    assert metrics["TCC_HIT_sum"].to_list() == stored["TCC_HIT_sum"].to_list()
    assert codes(profile) == set()


def test_a_level_file_is_a_pass_of_its_own(tmp_path):
    profile = rp.scan(workload(tmp_path, levels=LEVELS))
    dispatches = profile.dispatches.collect()
    assert dispatches.select("pass_id", "timed").rows() == [(0, True)] * 3 + [(1, False)] * 3
    assert dispatches["launch_key"].n_unique() == 3
    assert samples(profile, "SQ_ACCUM_PREV_HIRES")["value"].to_list() == [7, 8, 9]
    level = profile.metrics(level="accumulate(SQ_LEVEL_WAVES, HIGH_RES)").collect()
    assert level["level"].to_list() == [7, 8, 9]


def test_sysinfo_and_roofline_describe_the_agent(tmp_path):
    (workload(tmp_path) / "roofline.csv").write_text("device,HBMBw\n0,1388.5\n1,1.0\n")
    agent = rp.scan(tmp_path).agents.collect().row(0, named=True)
    assert (agent["architecture"], agent["simd_count"], agent["host"]) == ("gfx90a", 416, "node7")
    details = json.loads(agent["details"])
    assert (details["max_mclk"], details["roofline"]["HBMBw"]) == (1600, 1388.5)
    assert "cur_mclk" not in details


def test_fractional_times_keep_their_stored_duration(tmp_path):
    starts = {"Start_Timestamp": [1248227792617386.5, 1248227793203453.2, 1248227794000000.0]}
    ends = {"End_Timestamp": [1248227792639148.0, 1248227793220373.0, 1248227794000010.0]}
    profile = rp.scan(workload(tmp_path, **starts, **ends))
    dispatches = profile.dispatches.collect()
    assert dispatches["stored_duration_ns"].to_list() == [21761.5, 16919.75, 10]
    assert dispatches["duration_ns"].to_list() == pytest.approx([21761.5, 16919.75, 10], abs=1)


def test_all_channels_have_coordinates_across_xccs(tmp_path):
    mi300 = {"gpu_arch": "gfx942", "num_xcd": 8, "se_per_gpu": 32, "cu_per_gpu": 304}
    shuffled = sorted(range(128), key=str)
    profile = rp.scan(workload(tmp_path, sysinfo=mi300, **channels("TCC_MISS", shuffled)))
    found = samples(profile, "TCC_MISS").filter(dispatch_id=1, xcc=6, instance=4)
    assert found["value"].to_list() == [100 + 6 * 16 + 4]


@pytest.mark.parametrize("numbers", [range(16), range(1, 33), [0, 5]])
def test_some_channels_are_not_taken_for_all(tmp_path, numbers):
    profile = rp.scan(workload(tmp_path, **channels("TCC_MISS", numbers)))
    assert samples(profile, "TCC_MISS").is_empty()
    assert samples(profile, "TCC_MISS[5]")["value"].to_list() == [5, 105, 205]
    assert "partial_channels" in codes(profile, "info")


def test_copies_of_descriptive_columns_are_not_counters(tmp_path):
    left = {"obj_1": ["0x7f"] * 3, "Wave_Size_12": [64] * 3, "SQC_DCACHE_REQ_READ_1": [1] * 3}
    counters = rp.scan(workload(tmp_path, **left)).counters.collect()["counter"]
    assert set(counters) == {*COUNTERS, "SQC_DCACHE_REQ_READ_1"}


def test_the_long_layout_is_joined_by_dispatch(tmp_path):
    rows = [(1, 10, "SQ_WAVES", 1), (2, 5, "SQ_WAVES", 2), (1, 31, "GRBM_COUNT", 3)]
    rows += [(1, 31, "SQ_WAVES", 4), (1, 20, "SQ_INSTS", 5)]
    (workload(tmp_path) / "pmc_perf.csv").write_bytes(stacked(*rows))
    profile = rp.scan(tmp_path)
    assert profile.dispatches.collect()["stored_duration_ns"].to_list() == [25.5, 5]
    values = profile.metrics("SQ_WAVES", "GRBM_COUNT").select("SQ_WAVES", "GRBM_COUNT").collect()
    assert values.rows() == [(4, 3), (2, None)]


def test_a_long_table_of_too_many_processes_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(long_table, "MAX_PROCESSES", 2)
    rows = table(GUID="abc", **DISPATCHES, Counter_Name="AAA", Counter_Value=[1, 2, 3])
    (workload(tmp_path) / "pmc_perf.csv").write_bytes(rows)
    with pytest.raises(rp.ProfilerError, match="over 2 values of GUID"):
        rp.scan(tmp_path)


def test_passes_that_were_never_joined_are_read(tmp_path):
    (workload(tmp_path) / "pmc_perf.csv").rename(tmp_path / "pmc_perf_0.csv")
    (tmp_path / "pmc_perf_1.csv").write_bytes(table(**DISPATCHES, SQ_INSTS=[32, 64, 5], **TIMES))
    ratios = rp.scan(tmp_path).metrics(ratio="SQ_INSTS_sum/SQ_WAVES_sum").collect()["ratio"]
    assert ratios.to_list() == [2, 1, 0.5]


def test_a_damaged_sysinfo_costs_only_the_agent(tmp_path):
    (workload(tmp_path) / "sysinfo.csv").write_text("gpu_arch,cu_per_gpu\n")
    profile = rp.scan(tmp_path)
    assert profile.dispatches.collect()["architecture"].to_list() == [None] * 3
    assert "unreadable_file" in codes(profile)


@pytest.mark.parametrize("way", WAYS)
def test_a_workload_saved_again_gives_the_same(tmp_path, way):
    def read(folder):
        profile = rp.scan(folder)
        columns = "dispatch_id", "kernel_name", "start_ns", "stored_duration_ns", "architecture"
        values = profile.samples.drop("capture_id").sort(pl.all())
        return profile.dispatches.select(columns).collect().rows(), values.collect().rows()

    folder = workload(tmp_path, levels=LEVELS, **channels("TCC_MISS", range(32)))
    clean = read(folder)
    for file in folder.iterdir():
        file.write_bytes(WAYS[way](file.read_bytes()))
    assert read(folder) == clean
