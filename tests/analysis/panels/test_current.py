"""The panel files of rocprofiler-compute 3.5 to 3.8, and our cells against those of 3.8.0."""

from functools import cache

import polars as pl
import pytest

import rocprof_pipeline as rp
from tests.analysis.panels.made import panel_file
from tests.analysis.panels.test_reference import assert_same, reference
from tests.readers.workloads import DISPATCHES, codes, table, workload

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

MI210, ROOFLINE = "mi210-unmerged-workload", "mi210-roofline-workload"
HALO, HALO_MERGED = "gfx1151-unmerged-workload", "gfx1151-merged-workload"
MI300X, MI350 = "mi300x-wide-workload", "mi350-wide-workload"
MULTIPLEXED, TRITON = "mi350-multiplexed-workload", "mi300a-triton-markers"

_ON_HALO = {"panel_mixes_passes", "panel_clock_unknown", "panel_counter_reads_zero"}
WARNINGS = {
    MI210: set(),
    ROOFLINE: set(),
    HALO: _ON_HALO,
    HALO_MERGED: _ON_HALO,
    MULTIPLEXED: {"panel_mixes_passes", "panel_peak_differs"},
    TRITON: set(),
    MI300X: {"panel_names_differ"},
    MI350: {"panel_clock_unknown"},
}
# By the number of each doubt in the reference's README: a workload, a code, a column and metrics.
DOUBTS = [
    ("V1", HALO, "panel_mixes_passes", "Avg", "2.1.5 2.1.6 2.1.14"),
    ("V1", MI210, "panel_first_pass_times", "Avg", "2.1.18 7.2.0"),
    ("V4", MULTIPLEXED, "panel_multiplexed", "Max", "17.2.9"),
    ("V4", MULTIPLEXED, "panel_multiplexed", "Q1", "18.3.0 18.3.127"),
    ("V4", MULTIPLEXED, "panel_mixes_passes", "Avg", "2.1.9 2.1.10 2.1.32"),
    ("V5", MI210, "panel_latency_scaled", "Value", "3.1.33 3.1.39"),
    ("V6", MULTIPLEXED, "panel_peak_mistyped", "Peak", "2.1.6 11.1.6"),
    ("V6", MULTIPLEXED, "panel_peak_mistyped", "Percent of Peak", "2.1.6 11.1.6"),
    ("V7", MULTIPLEXED, "panel_peak_differs", "Peak", "2.1.23 2.1.24"),
    ("V7", MULTIPLEXED, "panel_peak_differs", "Avg", "17.1.5"),
    ("V8", MULTIPLEXED, "panel_lds_banks", "Avg", "2.1.17"),
    ("V8", MULTIPLEXED, "panel_lds_banks", "Value", "4.1.13"),
    ("V9", MI300X, "panel_omits_channels", "Avg", "18.1.0"),
    ("V9", MULTIPLEXED, "panel_omits_channels", "Avg", "18.1.0"),
    ("V10", HALO, "panel_counts_instructions", "Avg", "2.1.0"),
    ("V10", HALO, "panel_counts_instructions", "Value", "4.1.0 4.2.0 4.2.1 4.2.4"),
    ("V11", HALO, "panel_counter_reads_zero", "Avg", "2.1.11"),
    ("V11", HALO, "panel_counter_reads_zero", "Value", "3.3.0 3.3.1 3.3.5 4.1.4"),
    ("V12", HALO, "panel_clock_unknown", "Peak", "2.1.5 2.1.6"),
    ("V12", MI350, "panel_clock_unknown", "Peak", "2.1.0 2.1.6 2.1.20 2.1.23"),
    ("V13", HALO, "panel_over_100", "Avg", "7.9.3 11.1.1 17.1.1 17.1.2 17.2.0"),
    ("V13", HALO_MERGED, "panel_over_100", "Avg", "17.1.1"),
    ("V13", MI350, "panel_over_100", "Avg", "6.1.1"),
    ("V14", MULTIPLEXED, "panel_adds_channels", "Avg", "30.16.1 30.16.6"),
    ("V15", MI300X, "panel_names_differ", "Avg", "2.1.15 7.2.7 11.2.9"),
    ("V16", MI300X, "panel_cycles_outlast", "Avg", "2.1.8 2.1.9 2.1.10 2.1.11 2.1.12 2.1.31"),
    ("V17", MI300X, "panel_estimates_cus", "Avg", "2.1.7"),
    ("V17", MULTIPLEXED, "panel_estimates_cus", "Value", "3.1.10"),
    ("V18", MI210, "panel_peak_unpacked", "Peak", "2.1.0"),
    ("V18", MI300X, "panel_peak_unpacked", "Peak", "2.1.0"),
]
SHARES = {"metric": "Metric", "value": "Avg", "peak": "Peak"}


@pytest.fixture(scope="module")
def recent(shared):
    return shared / "recent"


@cache
def evaluated(recent, name):
    folder = recent / "captures" / name
    profile = rp.scan(folder if folder.exists() else recent / "compute/workloads" / name)
    return profile, profile.panels(recent / "compute/analysis_configs").collect()


def values(cells):
    return {(metric, column): v for metric, column, v in cells["metric", "column", "value"].rows()}


@pytest.mark.parametrize("name", WARNINGS)
def test_every_cell_of_a_workload(recent, name):
    profile, ours = evaluated(recent, name)
    theirs = reference(recent / f"compute/expected/{name}.csv")
    assert_same(ours, theirs)
    # Three of AMD's entries say `units` for `unit`, and it shows their description instead.
    units = theirs["unit"].str.replace("^(Gbps|The effective bandwidth .*)$", "GB/s")
    assert ours["unit"].equals(units)
    assert {code for code in codes(profile) if "panel" in code} == WARNINGS[name]


def test_every_cell_per_wave_and_after_a_filter(recent):
    configs, expected = recent / "compute/analysis_configs", recent / "compute/expected"
    ours = evaluated(recent, MI210)[0].panels(configs, normalization="per_wave").collect()
    assert_same(ours, reference(expected / f"per_wave/{MI210}.csv"))
    matmul = evaluated(recent, TRITON)[0].filter(pl.col("kernel_name") == "matmul_kernel")
    theirs = reference(expected / f"filtered/{TRITON}.kernel_0.csv")
    assert_same(matmul.panels(configs).collect(), theirs)


@pytest.mark.parametrize("name", [ROOFLINE, HALO_MERGED, MULTIPLEXED])
def test_a_lake_gives_the_same_cells_and_caveats(recent, name, tmp_path):
    profile, cells = evaluated(recent, name)
    profile.write(tmp_path)
    assert rp.scan(tmp_path).panels(recent / "compute/analysis_configs").collect().equals(cells)


@pytest.mark.parametrize(("doubt", "name", "code", "column", "metrics"), DOUBTS)
def test_each_doubt_is_a_caveat(recent, doubt, name, code, column, metrics):
    cells = evaluated(recent, name)[1].filter(pl.col("metric_id").is_in(metrics.split()))
    assert cells.filter(column=column)["caveat"].to_list() == [code] * len(metrics.split())


@pytest.mark.parametrize("name", [MI210, ROOFLINE, HALO])
def test_the_cells_that_depend_on_the_first_pass_have_a_caveat(recent, name):
    moving = pl.read_csv(recent / f"compute/expected/pass_order/{name}.csv", infer_schema=False)
    cells = evaluated(recent, name)[1].join(moving, ["metric_id", "column"])
    assert cells["caveat"].count() == moving.height
    low, high = (pl.col(end).cast(pl.Float64) for end in ("low", "high"))
    assert cells.select(
        pl.col("value").is_between(low * (1 - 1e-9), high * (1 + 1e-9)).all()
    ).item()


@pytest.mark.parametrize("name", WARNINGS)
def test_sound_cells_have_no_caveat(recent, name):
    sound = "L2 Cache Hit Rate", "GL2 Cache Hit Rate", "IPC", "Grid Size", "MFMA FLOPs (F16)"
    cells = evaluated(recent, name)[1].filter(
        pl.col("metric").is_in(sound),
        pl.col("metric_id").str.contains(r"^[27]\."),
        pl.col("column") == pl.when(unit="GFLOP/s").then(pl.lit("Peak")).otherwise(pl.lit("Avg")),
        pl.col("value") > 0,
    )
    assert cells["caveat"].unique().to_list() == [None]


@pytest.mark.parametrize(("name", "peak"), [("instinct", 5120), ("radeon", 320)])
def test_the_case_of_current_files(recent, name, peak):
    case = recent / "cases/current-panel-files"
    found = values(rp.scan(case / name).panels(case / "panels").collect())
    assert list(found.values()) == pytest.approx([16, peak, 1600 / peak, 400, None, None])


def test_the_case_of_new_forms(recent):
    case = recent / "cases/panels-new-forms"
    cells = rp.scan(case / "workload").panels(case / "configs").collect()
    rows = [
        *(75, 100, None, 100, 8192, 100 / 81.92, 1024, None, None, 140, None, None),
        *(150, 600, 25, 7782.4, 6000, None, 128, None, None),
    ]
    assert cells["value"].to_list() == pytest.approx(rows)
    assert cells["caveat"].count() == 0
    assert rp.scan(case / "workload-gfx1151").panels(case / "configs").collect()["value"][0] == 75


def test_half_the_memory_with_all_the_channels_has_a_caveat(recent):
    case = recent / "cases/nps2-memory-channels"
    profile = rp.scan(case / "workload")
    cell = profile.panels(case / "panel.yaml").collect().row(0, named=True)
    assert (cell["value"], cell["caveat"]) == (pytest.approx(5324.8), "panel_peak_differs")
    assert "panel_peak_differs" in codes(profile)


@pytest.mark.parametrize(
    ("mark", "share", "expected"),
    [
        ("1", {}, [float("inf"), None, None]),
        ("SUM(SQ_WAVES if SQ_WAVES != 0 else None)", {}, [float("inf"), 0, None]),
        ("SUM(SQ_WAVES) / SUM($denom)", {"pop": "Pct of Peak"}, [None, 0, None]),
        ("SUM(SQ_WAVES) / SUM($denom)", {"pct_of_peak": "Percent of Peak"}, [None, 0, 0]),
    ],
    ids=["3.3", "3.5", "3.7", "3.8"],
)
def test_the_forms_of_the_files_choose_the_rules(tmp_path, mark, share, expected):
    first = rp.scan(workload(tmp_path / "w")).filter(pl.col("dispatch_id") == 0)
    formulas = "MAX(SQ_WAVES / SQ_INSTS_LDS)", "STD(SQ_WAVES)", "$cur_mclk", mark
    path = panel_file(tmp_path, dict(enumerate(formulas)), header=SHARES | share)
    assert first.panels(path).collect().filter(column="Avg")["value"].to_list()[:3] == expected


@pytest.mark.parametrize("key", ["pop", "pct_of_peak"])
def test_a_percentage_needs_a_finite_value_and_peak(tmp_path, key):
    pairs = [
        ("SUM(SQ_WAVES)", 360),
        (1, "0 * 1"),
        (1, "1 / 0"),
        (1, None),
        (1, "$L2Bw_empirical_peak"),
    ]
    metrics = {n: {"value": v, "peak": p, key: True} for n, (v, p) in enumerate(pairs)}
    path = panel_file(tmp_path, metrics, header=SHARES | {key: "Share"})
    shares = rp.scan(workload(tmp_path / "w")).panels(path).collect().filter(column="Share")
    assert shares["value"].to_list() == [25, None, None, None, None]
    assert shares["reason"][4] == "no roofline.csv gives L2Bw"


def test_totals_over_different_dispatches_have_a_caveat(tmp_path):
    profile = rp.scan(workload(tmp_path / "w", TCC_MISS_sum=[10, 20, ""]))
    formulas = "SUM(TCC_MISS_sum) / SUM($denom)", "SUM(TCC_MISS_sum) / SUM(2 * TCC_MISS_sum)"
    cells = profile.panels(panel_file(tmp_path, dict(enumerate(formulas))), by="kernel_name")
    assert cells.select("value", "caveat").collect().rows() == [
        (5, "panel_missing_readings"),
        (0.5, None),
        (20, None),
        (0.5, None),
    ]


def test_wide_passes_are_joined_with_mean_times(tmp_path):
    folder = workload(tmp_path / "w")
    (folder / "pmc_perf.csv").unlink()
    for name, counter, duration in [
        ("0", "SQ_WAVES", 100),
        ("SQ_LEVEL_WAVES_ACCUM", "SQ_ACCUM_PREV_HIRES", 201),
    ]:
        starts = [70_000_001_001, 70_000_002_001, 70_000_009_001]
        times = {"Start_Timestamp": starts, "End_Timestamp": [t + duration for t in starts]}
        rows = table(**DISPATCHES, **{counter: [duration] * 3}, **times)
        (folder / f"results_pmc_perf_{name}.csv").write_bytes(rows)
    formulas = "AVG(End_Timestamp - Start_Timestamp)", "SUM(SQ_LEVEL_WAVES_ACCUM) / SUM(SQ_WAVES)"
    cells = rp.scan(folder).panels(panel_file(tmp_path, dict(enumerate(formulas)))).collect()
    assert cells["value"].to_list() == [150.5, 2.01]


def long_table(launches):
    """Each launch is a kernel, a grid, a duration and its readings."""
    rows = [
        (n, kernel, 2, grid, 10_000 * n + 1, 10_000 * n + 1 + duration, counter, value)
        for n, (kernel, grid, duration, readings) in launches
        for counter, value in readings.items()
    ]
    names = "Dispatch_ID Kernel_Name GPU_ID Grid_Size Start_Timestamp End_Timestamp"
    columns = zip(*rows, strict=True)
    return table(**dict(zip(f"{names} Counter_Name Counter_Value".split(), columns, strict=True)))


def test_the_first_pass_gives_the_times_and_the_last_a_repeated_counter(tmp_path):
    folder = workload(tmp_path / "w")
    (folder / "pmc_perf.csv").unlink()
    for name, number in {"pmc_perf_0": 2, "pmc_perf_1": 3, "SQ_LEVEL_WAVES": 1}.items():
        launch = "k", 64, 100 * number, {"SQ_WAVES": number, f"TCC_{number}_sum": 1}
        (folder / f"results_{name}.csv").write_bytes(long_table([(1, launch)]))
    formulas = "SUM(End_Timestamp - Start_Timestamp)", "SUM(SQ_WAVES)"
    cells = rp.scan(folder).panels(panel_file(tmp_path, dict(enumerate(formulas)))).collect()
    assert cells["value", "caveat"].rows() == [(100, "panel_mixes_passes"), (3, None)]


@pytest.mark.parametrize(
    ("sets", "policy", "hits", "misses"),
    [
        ("hmhmh", "kernel", [1, 1, 3, 3, 5, 6], [2, 2, 4, 4, 4, None]),
        ("hhmmh", "kernel_launch_params", [1, 2, 1, 2, 5, 6], [3, 4, 3, 4, 3, None]),
    ],
)
@pytest.mark.parametrize("stated", [True, False])
def test_a_multiplexed_launch_borrows_from_its_round(tmp_path, sets, policy, hits, misses, stated):
    counters = {"h": "TCC_HIT_sum", "m": "TCC_MISS_sum"}
    launches = [
        (n, ("k", 64 << n % 2, 100, {counters[letter]: n})) for n, letter in enumerate(sets, 1)
    ]
    folder = workload(tmp_path / "w")
    other = 6, ("other", 64, 100, {"TCC_HIT_sum": 6})
    (folder / "pmc_perf.csv").write_bytes(long_table([*launches, other]))
    if stated:
        (folder / "profiling_config.yaml").write_text(f"iteration_multiplexing: {policy}\n")
    profile = rp.scan(folder)
    path = panel_file(tmp_path, {"hits": "SUM(TCC_HIT_sum)", "misses": "SUM(TCC_MISS_sum)"})
    cells = profile.panels(path, by="dispatch_id").collect()
    assert cells.filter(metric="hits")["value"].to_list() == hits
    assert cells.filter(metric="misses")["value"].to_list() == misses
    fifth = profile.filter(pl.col("dispatch_id") == 5).panels(path).collect()
    assert fifth["value"].to_list() == [hits[4], misses[4]]
    assert "panel_multiplexed" in codes(profile, "info")
