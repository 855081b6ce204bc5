"""Each folder of `../shared/cases` gives its EXPECTED.md, in every form that it comes in."""

import polars as pl
import pytest
from pytest import approx

import rocprof_pipeline as rp

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

ALL = ["csv", "json", "rocpd"]
BANDWIDTH = "FETCH_SIZE*1024/duration_ns"


def forms(*names):
    return pytest.mark.parametrize("form", names or ALL)


@pytest.fixture
def cases(shared):
    return shared / "cases"


def values(frame, *columns):
    """One column as a list, or several as a list of rows."""
    chosen = frame.select(columns).collect()
    return chosen.rows() if len(columns) > 1 else chosen.to_series().to_list()


def metric(profile, *names, **options):
    return values(profile.metrics(*names, **options), *names)


def reported(profile, code=None):
    """The warnings and losses, or the diagnostics of one code."""
    wanted = pl.col("severity") != "info" if code is None else pl.col("code") == code
    return profile.diagnostics.filter(wanted).collect()


def kernel_time(profile):
    return profile.kernel_stats().collect()["total_ns"].sum()


def is_partial(profile):
    return values(profile.captures, "partial") == [True]


@forms(
    *("csv-15-columns", "csv-18-columns", "csv-logical", "csv-absolute", "csv-type-relative"),
    *("json", "rocpd", "rocpd-3.0.4"),
)
def test_agent_labels(cases, form):
    profile = rp.scan(cases / "agent-labels" / form)
    placed = profile.dispatches.join(profile.agents, on="agent_id").sort("dispatch_id")
    gpus = values(placed, "kernel_name", "node_id", "logical_node_id", "gpu_index", "cu_count")
    assert gpus == [("first", 3, 2, 0, 304), ("second", 6, 3, 1, 38)]
    assert metric(profile, "SQ_WAVES") == [64, 20]
    times = [None, None] if form == "csv-15-columns" else [10_000, 20_000]
    assert values(profile.dispatches, "duration_ns") == times


@forms("csv", "json")
def test_all_zero_counters(cases, form):
    source = cases / "all-zero-counters/all-zero" / form
    profile = rp.scan(source)
    assert metric(profile, "GRBM_COUNT", "GPU_UTIL") == [(None, None)] * 3
    assert set(values(profile.samples, "dispatch_id", "value")) == {(1, 0), (2, 0)}
    assert reported(profile)["code", "count"].rows() == [("all_counters_zero", 2)]
    assert metric(rp.scan(source, divide_by_zero="zero"), "GPU_UTIL") == [0, 0, None]


def test_honest_zero(cases):
    profile = rp.scan(cases / "all-zero-counters/honest-zero", strict=True)
    assert metric(profile, "SQ_LDS_BANK_CONFLICT") == [0, 0]
    assert reported(profile).is_empty()


def test_changed_formula(cases):
    folder = cases / "changed-formula"
    for name, expected in (("first.yaml", 1024), ("corrected.yaml", 960)):
        profile = rp.scan(folder / "csv", definitions=folder / name)
        assert metric(profile, "X_READ_KIB") == [expected]
        assert name in str(profile.explain("X_READ_KIB"))
    with pytest.raises(rp.ProfilerError, match="TCC_BUBBLE"):
        metric(rp.scan(folder / "csv", definitions=folder / "needs-more.yaml"), "X_READ_KIB")


@pytest.mark.parametrize(
    ("form", "expected", "doubtful"),
    [("split", (None, 68.75), True), ("also-together", (80, 77.5), False)],
)
def test_cross_pass_noise(cases, form, expected, doubtful):
    folder = cases / "cross-pass-noise"
    profile = rp.scan(folder / form, definitions=folder / "metrics.yaml")
    assert metric(profile, "X_WRITES_32B", "WRITE_SIZE") == [expected]
    assert reported(profile, "cross_pass").height == 2 * doubtful
    assert reported(profile)["code"].to_list() == ["negative_amount"] * doubtful
    assert all("passes 1, 2" in text for text in reported(profile)["message"])
    for by in (None, []):
        (twice,) = values(profile.metrics(x="2*X_WRITES_32B", by=by), "x")
        assert twice == (None if doubtful else 160)


@forms("in-name", "in-last-number")
def test_cut_csv_line(cases, form):
    profile = rp.scan(cases / "cut-csv-line" / form)
    assert metric(profile, "SQ_WAVES")[2] is None
    assert sum(metric(profile, "SQ_WAVES")[:2]) == 192
    assert sum(metric(profile, "SQ_INSTS_VALU")) == 4700
    assert metric(profile, "SQ_WAVES", "SQ_INSTS_VALU", by=[]) == [(192, 4700)]
    assert values(profile.dispatches, "duration_ns") == [20_000] * 3
    assert reported(profile, "cut_file")["source"].item().endswith("4100_counter_collection.csv")
    assert is_partial(profile)
    with pytest.raises(rp.ProfilerError, match=r"4100_counter_collection\.csv"):
        metric(rp.scan(cases / "cut-csv-line" / form, strict=True), "SQ_WAVES")


@pytest.mark.parametrize(
    ("form", "waves", "time"),
    [("in-counters", [64, 128], 30_000), ("in-trace", [64, 128, 32], 60_000)],
)
def test_cut_json(cases, form, waves, time):
    profile = rp.scan(cases / "cut-json" / form)
    assert (metric(profile, "SQ_WAVES"), kernel_time(profile)) == (waves, time)
    assert is_partial(profile)


def test_json_cut_in_its_header(cases):
    with pytest.raises(rp.ProfilerError, match=r"4100_results\.json.*truncated"):
        rp.scan(cases / "cut-json/in-header")


def test_empty_and_schema_only_db(cases):
    folder = cases / "empty-and-schema-only-db"
    before = {file: file.stat().st_mtime_ns for file in folder.rglob("*")}
    profile = rp.scan(folder)
    assert (kernel_time(profile), sum(metric(profile, "SQ_WAVES"))) == (60_000, 224)
    lost = reported(profile)
    names = ["4101_results.db", "4102_results.db", "4103_results.db", "4105_agent_info.csv"]
    assert sorted(source.rpartition("/")[2] for source in lost["source"]) == names
    assert lost["message"].n_unique() == 4
    assert is_partial(profile)
    assert {file: file.stat().st_mtime_ns for file in folder.rglob("*")} == before


@forms()
def test_formula_and_markup_names(cases, form, tmp_path):
    names = ["=1+2", "+3+4", "-5+6", "@SUM(7)", "<script>document.title='x'</script>"]
    names += ["</td><b>bold</b> & more", "a|b`c", "../up/one"]
    profile = rp.scan(cases / "formula-and-markup-names" / form)
    profile.write(tmp_path / "lake")
    for each in (profile, rp.scan(tmp_path / "lake")):
        assert (values(each.dispatches, "kernel_name"), kernel_time(each)) == (names, 36_000)
    assert not any(path.name in ("up", "one") for path in tmp_path.rglob("*"))


@pytest.mark.parametrize(
    ("form", "grids"),
    [
        ("with-trace", [(4096, 4096, 1, 1), (4096, 64, 16, 4), (3 << 31, 65536, 32768, 3)]),
        ("counters-only", [(size, None, None, None) for size in (4096, 4096, 1 << 31)]),
    ],
)
def test_grid_product(cases, form, grids):
    profile = rp.scan(cases / "grid-product" / form)
    assert values(profile.dispatches, "grid_size", "grid_x", "grid_y", "grid_z") == grids
    expected = [(64, 512), (64, 512), (100_663_296, 805_306_368)]
    assert metric(profile, "SQ_WAVES", "SQ_INSTS_VALU") == expected


@forms("csv", "json")
def test_impossible_clock(cases, form):
    profile = rp.scan(cases / "impossible-clock" / form)
    cycles = pl.Series(metric(profile, "GRBM_GUI_ACTIVE")) / 8
    assert (cycles.median(), cycles.mean()) == approx((2_000_000, 14_577_142.86))
    (times,) = values(profile.kernel_stats(), "median_ns", "mean_ns")
    assert times == approx((1_000_000, 862_857.14))
    assert reported(profile)["code", "count"].rows() == [("impossible_clock", 2)]
    clocks = metric(profile, "clock_rate")
    assert [place for place, mhz in enumerate(clocks, 1) if mhz is None] == [4, 5]
    assert [mhz for mhz in clocks if mhz] == approx([2000] * 5, rel=0.05)


@forms("json", "rocpd-arguments", "rocpd-kernel-name")
def test_invalid_utf8(cases, form):
    profile = rp.scan(cases / "invalid-utf8" / form)
    first = "ge\ufffdmm" if form == "rocpd-kernel-name" else "gemm"
    dispatches = values(profile.dispatches, "kernel_name", "duration_ns")
    assert dispatches == [(first, 40_000), ("größe_μ", 10_000)]
    assert values(profile.api_calls, "duration_ns") == [2000] * 4
    arguments = {text for its in values(profile.api_calls, "arguments") for text in its or ()}
    assert {"lib\ufffdx.co", "ge\ufffdmm\ufffd"} <= arguments
    assert set(reported(profile)["code"]) == {"invalid_text"}


@forms()
def test_kernel_replay(cases, form):
    profile = rp.scan(cases / "kernel-replay" / form)
    counters = ("SQ_WAVES", "SQ_INSTS_VALU", "SQ_INSTS_SALU", "SQ_INSTS_LDS")
    assert metric(profile, *counters) == [(256, 6400, 3200, 960)]
    assert metric(profile, *counters, by="kernel_name") == [(256, 6400, 3200, 960)]
    assert values(profile.kernel_stats(), "calls", "total_ns") == [(1, 10_000)]
    later = [None, None] if form == "rocpd" else [10_500, 11_000]
    assert values(profile.dispatches, "duration_ns") == [10_000, *later]


@forms()
def test_long_names(cases, form):
    profile = rp.scan(cases / "long-and-quoted-names" / form)
    waves = profile.metrics("SQ_WAVES", by="kernel_name")
    kernels = profile.kernel_stats().join(waves, on="kernel_name").sort("total_ns")
    kernels = kernels.with_columns(end=pl.col("kernel_name").str.tail(12))
    assert values(kernels, "end", "calls", "total_ns", "SQ_WAVES") == [
        ("plain", 1, 5000, 128),
        ("998>(float*)", 1, 20_000, 64),
        ("999>(float*)", 2, 40_000, 128),
    ]
    assert sorted(values(profile.kernels, "short_name")) == ["plain", "tile", "tile"]
    mangled = [name and len(name) for name in values(profile.kernels, "mangled_name")]
    assert set(mangled) == ({None} if form == "csv" else {5907, len("plain.kd")})


@forms("unescaped-quote-csv", "unescaped-quote-json")
def test_quoted_names(cases, form):
    profile = rp.scan(cases / "long-and-quoted-names" / form)
    assert values(profile.metrics("SQ_WAVES"), "kernel_name", "duration_ns", "SQ_WAVES") == [
        ("before", 1000, 32),
        ('say "hi", twice', 2000, 64),
        ('operator"" _kb(char const*)', 3000, 96),
        ("after", 4000, 128),
    ]


@forms("csv", "rocpd")
def test_markers_without_hip_trace(cases, form):
    profile = rp.scan(cases / "markers-without-hip-trace" / form)
    ranges = values(profile.ranges, "path", "correlation_id", "parent_id")
    assert ranges == [("outer", 2, None), ("outer/inner", 3, 2)]
    inclusive = values(profile.range_stats().drop_nulls("path"), "path", "kernels", "kernel_ns")
    assert sorted(inclusive) == [("outer", 4, 300_000), ("outer/inner", 2, 120_000)]


@forms("json", "rocpd")
def test_missing_instances(cases, form):
    profile = rp.scan(cases / "missing-instances" / form)
    assert metric(profile, "FETCH_SIZE") == [1_048_576, None]
    assert metric(profile, "FETCH_SIZE", by="kernel_name") == [None]
    assert reported(profile, "missing_instances")["message"].str.contains("64 of 128").any()
    placed = profile.samples.group_by("dispatch_id").agg(pl.col("xcc", "instance").count())
    assert sorted(placed.collect().rows()) == [(1, 384, 384), (2, 0, 0)]


@forms()
def test_overlapping_dispatches(cases, form):
    profile = rp.scan(cases / "overlapping-dispatches" / form)
    expected = [100_000, 100_000, 20_000, 50_000, 50_000, None, 0, 20_000]
    assert (values(profile.dispatches, "duration_ns"), kernel_time(profile)) == (expected, 340_000)
    assert reported(profile)["code", "count"].rows() == [("reversed_interval", 1)]


@pytest.mark.parametrize(("form", "engines"), [("spx", 32), ("cpx", 4)])
def test_partitioned_gpu(cases, form, engines):
    profile = rp.scan(cases / "partitioned-gpu" / form)
    assert metric(profile, "VALUBusy") == approx([50, 125])
    assert reported(profile)["code", "count"].rows() == [("over_100_percent", 1)]
    sq = profile.counters.filter(pl.col("block") == "SQ")
    assert set(values(sq, "instances")) == {engines}


def test_passes_that_differ_in_count(cases):
    profile = rp.scan(cases / "passes-differ/count")
    found = metric(profile, "TCC_HIT_sum", "TCC_MISS_sum", "TCC_WRITE_sum")
    assert found == [(900, 100, 50), (None, 300, 70), (None, None, 90)]
    assert reported(profile)["code", "count"].rows() == [("unmatched_launch", 3)]


def test_passes_that_differ_in_order(cases):
    profile = rp.scan(cases / "passes-differ/order", strict=True)
    found = profile.metrics("TCC_HIT_sum", hit="100*TCC_HIT_sum/(TCC_HIT_sum+TCC_MISS_sum)")
    assert values(found, "dispatch_id", "kernel_name", "TCC_HIT_sum", "hit") == [
        (1, "pack", 900, 90),
        (2, "gemm", 600, 60),
        (3, "pack", 800, 80),
        (4, "pack", 250, 25),
    ]


@forms("csv", "json")
def test_ratio_of_totals(cases, form):
    profile = rp.scan(cases / "ratio-of-totals" / form)
    for by, expected in (
        (None, [(4e6, 2048, 100), (4e6, 107.789474, 25)]),
        ("kernel_name", [(8e6, 204.8, 32.5)]),
    ):
        found = profile.metrics("FETCH_SIZE", "VALUUtilization", rate=BANDWIDTH, by=by)
        assert values(found, "FETCH_SIZE", "rate", "VALUUtilization") == list(map(approx, expected))


@pytest.mark.parametrize("times", [1, 5])
def test_repeated_dispatch(cases, times):
    profile = rp.scan(cases / f"repeated-dispatch/x{times}")
    found = profile.metrics("FETCH_SIZE", "GPU_UTIL", "VALUBusy", rate=BANDWIDTH, by="kernel_name")
    (row,) = values(found, "FETCH_SIZE", "rate", "GPU_UTIL", "VALUBusy")
    assert row == approx((80_000 * times, 819.2, 80, 25))
    assert kernel_time(profile) == 100_000 * times


@forms()
def test_rotating_counter_groups(cases, form):
    profile = rp.scan(cases / "rotating-counter-groups" / form)
    wide = [(600, None), (None, 200), (800, None), (None, 400), (1300, None)]
    assert metric(profile, "TCC_HIT_sum", "TCC_MISS_sum") == wide
    rate = "100*TCC_HIT_sum/(TCC_HIT_sum+TCC_MISS_sum)"
    assert values(profile.metrics(hit=rate), "hit") == [None] * 5
    assert values(profile.metrics(hit=rate, by="kernel_name"), "hit") == approx([75])
    assert not reported(profile, "estimated_from_some").is_empty()
    assert values(profile.captures, "passes") == [1]


def test_several_table_sets(cases):
    profile = rp.scan(cases / "several-table-sets")
    assert values(profile.dispatches, "pid", "kernel_name") == [
        *[(4100, "prefill")] * 2,
        *[(4101, name) for name in ("decode", "sample", "decode")],
    ]
    by_process = values(profile.metrics("SQ_WAVES", by="pid"), "pid", "SQ_WAVES")
    assert (sorted(by_process), kernel_time(profile)) == ([(4100, 96), (4101, 1920)], 37_000)


@forms()
def test_summed_grbm(cases, form):
    profile = rp.scan(cases / "summed-grbm" / form)
    expected = (52, 61.538462, 76.923077) if form == "csv" else (80, 40, 50)
    assert metric(profile, "GPU_UTIL", "VALUBusy", "MfmaUtil") == [approx(expected)]
    assert set(reported(profile)["code"]) == ({"estimated_from_sums"} if form == "csv" else set())
    explanation = str(profile.explain("MfmaUtil")).replace(",", "")
    assert all(figure in explanation for figure in ("60800000", "1216"))


@forms("json", "rocpd")
def test_tcc_channels(cases, form):
    profile = rp.scan(cases / "tcc-channels" / form)
    expected = [(x, channel, 100 * x + channel) for x in range(8) for channel in range(16)]
    assert sorted(values(profile.samples, "xcc", "instance", "value")) == expected
    found = profile.metrics(
        xcc_3="reduce(select(TCC_MISS,[DIMENSION_XCC=[3]]),sum)",
        channel_15="reduce(select(TCC_MISS,[DIMENSION_INSTANCE=[15]]),sum)",
        most="reduce(TCC_MISS,max)",
    )
    assert values(found, "xcc_3", "channel_15", "most") == [(4920, 2920, 715)]


def test_tcc_channels_as_one_sum(cases):
    samples = rp.scan(cases / "tcc-channels/csv").samples
    assert values(samples, "xcc", "instance", "value") == [(None, None, 45_760)]
