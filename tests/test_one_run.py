"""One run counts once, however its files lie, and separate runs stay apart."""

import gzip
import shutil

import polars as pl
import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.readers.delimited import windows
from tests.assembly.made import MI300X
from tests.readers.workloads import codes, table
from tests.store.lakes import write_run

SECOND = 10**9


@pytest.fixture
def cases(shared):
    return shared / "recent/cases"


def copied(source, target):
    shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for folder in (target, *target.glob("**/")):
        folder.chmod(0o755)
    return target


def times(profile):
    """Calls and time by kernel."""
    stats = profile.kernel_stats().select("kernel_name", "calls", "total_ns").collect()
    return {name.partition("(")[0]: (calls, total) for name, calls, total in stats.rows()}


def by_kernel(profile, *metrics):
    frame = profile.metrics(*metrics, by="kernel_name").collect().sort("kernel_name")
    return frame.select(metrics).rows()


def ranks(source):
    """The ranks of each capture."""
    processes = rp.scan(source).processes.collect().filter("timed")
    return processes.group_by("capture_id", maintain_order=True).agg("rank")["rank"].to_list()


def only(source):
    profile = rp.scan(source)
    assert profile.captures.collect().height == 1
    return profile


def write_process(folder, pid, *, start=SECOND, gpu=2, hive=1, prefix=None, **options):
    """rocprofv3's CSV of a process that launches two kernels of 1,000 ns on a host with 8 GPUs."""
    kernels, counter = options.get("kernels", ("a", "b")), options.get("counter", "SQ_WAVES")
    folder.mkdir(parents=True, exist_ok=True)
    gpus = [
        {"Node_Id": n, "Logical_Node_Id": n, "Agent_Type": "GPU", "Hive_Id": hive, "Gpu_Id": n}
        | MI300X
        | options.get("kind", {})
        for n in range(2, 10)
    ]
    pl.DataFrame(gpus).write_csv(folder / f"{prefix or pid}_agent_info.csv")
    rows = [
        {"Dispatch_Id": n, "Agent_Id": f"Agent {gpu}", "Process_Id": pid, "Grid_Size": 64}
        | {"Kernel_Id": n, "Kernel_Name": name, "Counter_Name": counter, "Counter_Value": 1.0}
        | {"Start_Timestamp": start + 2000 * n, "End_Timestamp": start + 2000 * n + 1000}
        for n, name in enumerate(kernels, 1)
    ]
    pl.DataFrame(rows).write_csv(folder / f"{prefix or pid}_counter_collection.csv")


# Workloads


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("unmerged-workload", {"axpy": (2, 40_000), "reduce": (1, 5000)}),
        ("workload-per-pass/rocm-7.13", {"copy": (2, 4000)}),
        ("workload-per-pass/rocm-10.1", {"copy": (2, 4000)}),
        ("workload-per-pass/rocm-10.1-analyzed", {"copy": (2, 4000)}),
        ("workload-per-pass/control", {"copy": (2, 4000)}),
        ("workload-per-pass", {"copy": (2, 4000)}),
        ("workload-retained-rocpd", {"copy": (2, 4000)}),
        ("workload-multiplexed", {"copy": (4, 4000)}),
        ("analysis-tables-in-workload", {"scan": (2, 16_000), "fill": (1, 1000)}),
        ("dispatch-order-differs", {"left": (1, 1000), "right": (1, 5000)}),
        ("rocpd-and-its-csv", {"copy": (2, 2000)}),
    ],
)
def test_each_layout_is_one_capture_without_a_warning(cases, case, expected):
    profile = only(cases / case)
    assert (times(profile), codes(profile)) == (expected, set())


@pytest.mark.parametrize(
    ("case", "metrics", "expected"),
    [
        ("unmerged-workload", ("SQ_WAVES", "L2CacheHit"), [(2048, 75), (64, 75)]),
        ("workload-per-pass/rocm-10.1", ("L2CacheHit",), [(75,)]),
        ("workload-per-pass/rocm-10.1-analyzed", ("SQ_WAVES", "L2CacheHit"), [(2048, 75)]),
        ("dispatch-order-differs", ("TCC_HIT_sum", "L2CacheHit"), [(90, 90), (100, 10)]),
    ],
)
def test_the_passes_of_a_workload_meet_in_one_formula(cases, case, metrics, expected):
    assert by_kernel(only(cases / case), *metrics) == expected


@pytest.mark.parametrize("lost", [["GUID"], ["GPU_ID"], ["GUID", "GPU_ID"]])
def test_passes_that_number_dispatches_differently_need_no_guid_or_gpu(cases, tmp_path, lost):
    path = copied(cases / "dispatch-order-differs/workload", tmp_path) / "pmc_perf.csv"
    pl.read_csv(path).drop(lost).write_csv(path)
    profile = only(tmp_path)
    assert by_kernel(profile, "TCC_HIT_sum", "L2CacheHit") == [(90, 90), (100, 10)]
    assert times(profile) == {"left": (1, 1000), "right": (1, 5000)}


@pytest.mark.parametrize("kept", [["GUID"], []])
def test_a_stacked_pass_with_other_grids_adds_no_calls(tmp_path, kept):
    rows = {"GUID": "aabb", "Dispatch_ID": [0, 1, 0, 1], "Kernel_Name": "kkkk"}
    rows |= {"Grid_Size": [64, 128, 64, 192], "Counter_Name": "AABB", "Counter_Value": [1] * 4}
    rows |= {"Start_Timestamp": [10, 20, 30, 40], "End_Timestamp": [11, 21, 31, 41]}
    rows = {name: cells for name, cells in rows.items() if name != "GUID" or kept}
    (tmp_path / "pmc_perf.csv").write_bytes(table(**rows))
    profile = only(tmp_path)
    assert times(profile) == {"k": (2, 2)}
    assert "unmatched_launch" in codes(profile)


def test_a_stacked_table_may_be_sorted(cases, tmp_path):
    path = copied(cases / "workload-per-pass/control", tmp_path) / "pmc_perf.csv"
    pl.read_csv(path).sort("Counter_Name").write_csv(path)
    assert by_kernel(only(tmp_path), "SQ_WAVES", "L2CacheHit") == [(2048, 75)]


def test_the_single_passes_make_good_a_joined_table_that_is_cut(cases, tmp_path):
    whole = (cases / "workload-per-pass/control/pmc_perf.csv").read_bytes()
    (copied(cases / "workload-per-pass/rocm-7.13", tmp_path) / "pmc_perf.csv").write_bytes(
        whole[:-30]
    )
    profile = only(tmp_path)
    assert profile.metrics("SQ_LEVEL_WAVES_ACCUM", by=[]).collect().row(0)[-1] == 880_000
    assert codes(profile) == set()


def test_an_empty_pass_makes_a_workload_partial(cases, tmp_path):
    (copied(cases / "unmerged-workload/workload", tmp_path) / "results_pmc_perf_2.csv").write_text(
        ""
    )
    assert only(tmp_path).captures.collect()["partial"].to_list() == [True]


def test_wide_passes_name_their_accumulator_as_the_tool_does(cases, tmp_path):
    folder = copied(cases / "grids-differ-between-passes/workload", tmp_path)
    (folder / "pmc_perf.csv").unlink()
    (folder / "SQ_INST_LEVEL_VMEM.csv").unlink()
    (folder / "SQ_INST_LEVEL_LDS.csv").rename(
        folder / "results_pmc_perf_SQ_INST_LEVEL_LDS_ACCUM.csv"
    )
    names = "SQ_INST_LEVEL_LDS_ACCUM", "accumulate(SQ_INST_LEVEL_LDS,HIGH_RES)"
    assert only(tmp_path).metrics(*names, by=[]).collect().row(0)[-2:] == (2700, 2700)


def test_retained_databases_alone_are_the_passes(cases, tmp_path):
    (copied(cases / "workload-retained-rocpd/w", tmp_path) / "pmc_perf.csv").unlink()
    profile = only(tmp_path)
    assert profile.captures.select("format", "passes").collect().row(0) == ("rocpd", 2)
    assert times(profile)["copy"][0] == 2


def test_another_run_in_a_workloads_folder_is_kept(cases, tmp_path):
    write_process(copied(cases / "unmerged-workload/workload", tmp_path), 100)
    assert rp.scan(tmp_path).captures.collect().height == 2


@pytest.mark.parametrize("passes", [1, 2])
def test_a_workloads_markers_are_its_ranges(cases, tmp_path, passes):
    (copied(cases / "workload-markers/workload", tmp_path) / "pmc_perf.csv").unlink()
    for file in list(tmp_path.glob("*_0*")) if passes == 2 else ():
        text = file.read_text().replace("00000001-", "00000002-").replace(",5000", ",6000")
        file.with_name(file.name.replace("_0", "_1")).write_text(text.replace("WAVES", "INSTS"))
    stats = only(tmp_path).range_stats().select("path", "calls", "kernels", "kernel_ns").collect()
    assert sorted(stats.rows()) == [("activation", 1, 1, 500), ("linear", 1, 2, 5000)]


def test_dispatches_that_no_other_pass_has_are_no_further_launches(cases):
    profile = only(cases / "grids-differ-between-passes")
    assert (times(profile), codes(profile)) == ({"fill": (3, 6000)}, {"unmatched_launch"})


@pytest.mark.parametrize(
    ("name", "calls", "passes"),
    [
        ("mi210-unmerged-workload", 3, 13),
        ("gfx1151-unmerged-workload", 3, 10),
        ("gfx1151-merged-workload", 3, 10),
        ("mi350-multiplexed-workload", 20, 1),
        ("mi300a-triton-markers", 29, 1),
        ("mi300-analysis-tables", 8, 1),
    ],
)
def test_a_real_workload_is_one_capture(shared, name, calls, passes):
    profile = only(shared / "recent/captures" / name)
    assert profile.kernel_stats().collect()["calls"].sum() == calls
    assert profile.captures.collect()["passes"].item() == passes


def test_times_that_the_tool_gave_to_other_dispatches_are_not_used(shared):
    folder = shared / "recent/captures/mi300-random-grids"
    true = pl.read_csv(folder / "timestamps.csv").filter(
        pl.col("Kernel_Name").str.contains("flash_fwd")
    )
    found = [its for name, its in times(only(folder)).items() if "flash_fwd" in name]
    assert found == [(8, (true["End_Timestamp"] - true["Start_Timestamp"]).sum())]


# Ranks


@pytest.mark.parametrize(("case", "last"), [("workload-per-rank", 2), ("folder-per-rank", 1)])
def test_a_folder_for_each_rank_is_one_job(cases, case, last):
    dispatches = only(cases / case).dispatches.sort("duration_ns").collect()
    assert (sorted(dispatches["rank"]), dispatches["rank"][-1]) == ([0, 1, 2], last)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("node01", "node02", [[0, 1, 2]]),
        ("10:00:00", "10:00:04", [[0, 1, 2]]),
        ("10:00:00", "10:20:00", [[0, 1], [None]]),
        ("./solver,", "./solver 2,", [[0, 1], [None]]),
    ],
)
def test_numbered_workloads_are_ranks_only_if_started_together(cases, tmp_path, old, new, expected):
    path = copied(cases / "workload-per-rank/solver", tmp_path) / "2/sysinfo.csv"
    path.write_text(path.read_text().replace(old, new))
    assert ranks(tmp_path) == expected


@pytest.mark.parametrize(
    "layout",
    [
        "{host}.{pid}.{rank}",
        "{host}.{pid}.{rank}/{host}",
        "{host}.{pid}.{rank}/pmc_1/{host}",
        "rank_{rank}",
        "rank{rank}/{host}",
        "pmc_1/rank{rank}",
        "out.{rank}",
        "{rank}/{host}",
    ],
)
@pytest.mark.parametrize("hosts", [1, 2])
def test_ranks_are_found_in_any_layout_and_on_several_hosts(tmp_path, layout, hosts):
    for rank in range(4):
        host, pid = rank * hosts // 4, 500 + rank
        folder = layout.format(host=("alpha", "beta")[host], pid=pid, rank=rank)
        write_process(
            tmp_path / folder, pid, start=(1 + 9 * host) * SECOND, gpu=2 + rank, hive=host
        )
    assert [sorted(its) for its in ranks(tmp_path)] == [[0, 1, 2, 3]]


def test_two_jobs_into_the_same_rank_folders_stay_two(tmp_path):
    for job in (1, 2):
        for rank in (0, 1):
            write_process(tmp_path / f"rank{rank}", 100 * job + rank, start=9 * job * SECOND)
    assert ranks(tmp_path) == [[0, 1], [0, 1]]


@pytest.mark.parametrize(
    ("names", "second"),
    [
        (("run0", "run1"), {"start": 9 * SECOND, "gpu": 3}),
        (("run0", "run1"), {}),
        (("run0", "run1"), {"gpu": 3, "kernels": ("c", "d")}),
        (("batch16", "batch32"), {"gpu": 3}),
        (("before", "after"), {"gpu": 3}),
        (("lora_rank8", "lora_rank16"), {"start": 9 * SECOND}),
        (("lora_rank8", "lora_rank16"), {"hive": 2}),
    ],
)
def test_sibling_folders_are_not_ranks_without_evidence(tmp_path, names, second):
    write_process(tmp_path / names[0], 100)
    write_process(tmp_path / names[1], 101, **second)
    assert rp.scan(tmp_path).captures.collect().height == 2


# Repeats


@pytest.mark.parametrize(
    "entry",
    [
        "index/job.rpdb",
        "index/job.rpdb/index.yaml",
        "index",
        "copied/job.rpdb",
        "merged-beside",
        "merged-below",
        "",
    ],
)
def test_a_package_or_a_merge_is_the_run_of_its_databases(cases, entry):
    profile = only(cases / "rocpd-package-and-merge" / entry)
    assert (times(profile), codes(profile)) == ({"copy": (4, 4000)}, set())
    sources = profile.captures.collect()["sources"].item()
    assert [name.rpartition("/")[2] for name in sources] == ["7_results.db", "8_results.db"]


def test_a_merge_adds_the_rank_whose_own_database_is_gone(cases, tmp_path):
    (copied(cases / "rocpd-package-and-merge/merged-below", tmp_path) / "8_results.db").unlink()
    assert ranks(tmp_path) == [[0, 1]]


def test_a_database_that_a_package_lacks_is_a_loss(cases, tmp_path):
    (copied(cases / "rocpd-package-and-merge/index", tmp_path) / "node/8_results.db").unlink()
    assert codes(only(tmp_path / "job.rpdb")) == {"missing_database"}


@pytest.mark.parametrize("folder", ["mi300x-one-pass", "two-hosts-four-ranks"])
def test_sibling_folders_of_formats_are_read_from_the_richest(shared, folder):
    both, richest = (only(shared / "assembled" / folder / its) for its in ("", "rocpd"))
    assert both.captures.collect()["capture_id"].equals(richest.captures.collect()["capture_id"])


def test_a_poorer_format_adds_the_process_that_the_richer_lacks(shared, tmp_path):
    copied(shared / "assembled/two-hosts-four-ranks", tmp_path)
    (tmp_path / "rocpd/node-b/4101_results.db").unlink()
    formats = only(tmp_path).processes.collect()["format"]
    assert sorted(formats) == ["rocpd", "rocpd", "rocpd", "rocprofv3-csv"]


@pytest.mark.parametrize("copy", ["best.{}", "kept/old.{}.gz"])
@pytest.mark.parametrize(
    "name",
    [
        "cases/summed-grbm/rocpd/4100_results.db",
        "cases/summed-grbm/json/4100_results.json",
        "cases/summed-grbm/csv/4100_kernel_trace.csv",
        "recent/cases/untimed-counter-table/run/results.csv",
        "recent/cases/analysis-tables-in-workload/workload/pmc_perf.csv",
        "recent/cases/workload-per-pass/control/pmc_perf.csv",
    ],
)
def test_a_renamed_copy_counts_once(shared, tmp_path, name, copy):
    original, content = shared / name, (shared / name).read_bytes()
    (tmp_path / original.name).write_bytes(content)
    (tmp_path / "kept").mkdir()
    alone = rp.scan(tmp_path).dispatches.collect().height
    path = tmp_path / copy.format(original.suffix[1:])
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    assert only(tmp_path).dispatches.collect().height == alone


def test_an_earlier_run_under_the_same_output_name_is_kept(cases, tmp_path):
    shutil.copyfile(cases / "rocpd-and-its-csv/run/7_results.db", tmp_path / "out_results.db")
    write_process(tmp_path, 7, prefix="out")
    assert rp.scan(tmp_path).captures.collect().height == 2


# Passes that a scheduler moved


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "second",
    [
        [("a", 1, 4), ("a", 1, 5)],
        [("a", 1, 3), ("a", 1, 4)],
        [("b", 2, 2), ("b", 2, 3)],
        [("b", 2, 7), ("c", 3, 2)],
    ],
)
def test_a_pass_on_other_hosts_or_gpus_is_matched(tmp_path, second):
    for number, seats in enumerate(([("a", 1, 2), ("a", 1, 3)], second), 1):
        for pid, (host, hive, gpu) in enumerate(seats, 100 * number):
            folder, counter = (
                tmp_path / f"pmc_{number}" / host,
                ("SQ_WAVES", "SQ_INSTS")[number - 1],
            )
            write_process(folder, pid, start=number * SECOND, gpu=gpu, hive=hive, counter=counter)
    profile = only(tmp_path)
    assert by_kernel(profile, "SQ_WAVES", "SQ_INSTS") == [(2, 2), (2, 2)]
    assert profile.metrics(sum="SQ_WAVES+SQ_INSTS").collect()["sum"].to_list() == [2] * 4


def test_a_pass_on_another_kind_of_gpu_is_not_matched(tmp_path):
    write_process(tmp_path / "pmc_1/a", 100)
    write_process(tmp_path / "pmc_2/b", 200, hive=2, kind={"name": "gfx90a"})
    profile = only(tmp_path)
    assert "unmatched_launch" in codes(profile)
    assert times(profile) == {"a": (1, 1000), "b": (1, 1000)}


def test_a_batch_comes_to_the_captures_of_a_scan(shared, cases, tmp_path):
    names = "workload-markers workload-per-pass workload-per-rank folder-per-rank unmerged-workload"
    names += " grids-differ-between-passes rocpd-package-and-merge dispatch-order-differs"
    for name in names.split():
        copied(cases / name, tmp_path / "archive" / name)
    copied(shared / "assembled/two-hosts-four-ranks", tmp_path / "archive/formats")
    rp.batch(tmp_path / "archive", tmp_path / "lake", workers=1)

    def described(source):
        profile = rp.scan(source)
        processes = profile.processes.select(
            "capture_id", "process_key", "format", "rank", "pass_id"
        )
        agents = profile.dispatches.select(
            "capture_id", "dispatch_key", "launch_key", "architecture"
        )
        return [frame.sort(pl.all()).collect().rows() for frame in (processes, agents)]

    assert described(tmp_path / "lake") == described(tmp_path / "archive")
    assert rp.scan(tmp_path / "lake").captures.collect().height == 9


@pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
def test_a_copy_with_fewer_records_in_its_first_batch_counts_once(tmp_path, monkeypatch):
    monkeypatch.setattr(windows, "WINDOW_BYTES", 2000)
    monkeypatch.setattr(windows, "_PROBE_BYTES", 400)
    (original,) = write_run(tmp_path / "run", 200).iterdir()
    (tmp_path / "copy").mkdir()
    pl.read_csv(original).write_csv(tmp_path / "copy" / original.name, quote_style="always")
    assert rp.scan(tmp_path).kernel_stats().collect()["calls"].sum() == 200
