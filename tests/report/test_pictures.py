import json
import shutil
from collections import defaultdict
from decimal import Decimal
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

import rocprof_pipeline as rp
from rocprof_pipeline.analysis.labels import Labels
from rocprof_pipeline.kernels.lanes import lanes
from rocprof_pipeline.report.timeline import packed_timeline
from tests.analysis.traces import write_run
from tests.needs import need


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Opens a profile's report, and holds it to making no request and no error."""
    chromium = shutil.which("chromium")
    need(chromium, "chromium is not on PATH")

    def open_report(profile, charts):
        path = tmp_path_factory.mktemp("report") / "report.html"
        profile.write_report(path)
        page, problems, requests = browser.new_page(offline=True), [], []
        page.on(
            "console", lambda line: line.type in ("error", "warning") and problems.append(line.text)
        )
        page.on("pageerror", problems.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert page.locator("figure").count() == charts
        for figure in page.locator("figure").all():
            figure.locator("svg .role-mark path").first.wait_for(state="attached")
        assert (problems, requests) == ([], [path.as_uri()])
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield open_report
        browser.close()


def shown(locator):
    return locator.filter(visible=True).all_inner_texts()


def test_the_report_leads_from_a_finding_to_its_kernel(opened):
    page = opened(rp.simulate(dispatches=20), charts=2)
    assert shown(page.locator("h3"))[:4] == ["Answer", "Findings", "Kernels", "Timeline"]
    assert page.locator("svg", has_text="Simulated data").count() == 2
    assert {"LDS", "L1", "L2", "beyond L2"} <= set(page.locator("svg text").all_text_contents())
    assert not page.get_by_text("GRBM_COUNT").is_visible()
    page.locator(".findings li", has_text="lds_conflicts").get_by_role("link").click()
    assert shown(page.locator("h2")) == ["histogram_lds"]
    assert shown(page.locator(".level strong")) == ["LDS", "CUs", "L1", "L2", "beyond L2"]
    bar = page.locator("tr", has_text="LDS").filter(visible=True).locator("meter")
    assert float(bar.get_attribute("value")) == pytest.approx(88, abs=2)


def test_tables_sort_and_search_past_their_first_rows_and_names_can_be_copied(opened, shared):
    profile = rp.scan(shared / "captures/v3-json/mi350x-kernel-trace")
    page, stats = opened(profile, charts=0), profile.kernel_stats().collect()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    table = page.locator("table").first
    rows = table.locator("tbody tr").filter(visible=True)
    assert rows.count() == 15
    table.get_by_text("calls").click()
    assert f"{stats['calls'].max():,}" in rows.first.inner_text()
    name = stats.filter(pl.col("kernel_name").str.len_chars() > 200)["kernel_name"][-1]
    page.get_by_placeholder("Search").first.fill(name)
    rows.first.locator("summary").click(position={"x": 3, "y": 8})
    rows.first.get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == name


def test_the_timeline_zooms_to_one_kernel(opened, tmp_path):
    kernels = [("many", 10_000 * n + 1, 10_000 * n + 9001) for n in range(20_001)]
    kernels[10_000] = ("the_one", 100_000_001, 100_009_235)
    page = opened(rp.scan(write_run(tmp_path, kernels=kernels)), charts=0)
    for _ in range(7):
        page.get_by_role("button", name="Zoom in").click()
    canvas = page.locator("canvas")
    for x in (canvas.bounding_box()["width"] / 2 + offset for offset in (0, 150)):
        canvas.hover(position={"x": x, "y": 35})
        assert page.locator("output").inner_text() == "the_one: 9.234 us, from 100 ms"


def test_a_timeline_keeps_to_its_size():
    capture = next(rp.simulate(dispatches=30_000, counters=[])._selection.parts())
    labels = Labels(capture.table("kernels"))
    exact, rounded, thinned = (packed_timeline(capture, labels, n) for n in (10**6, 60_000, 1000))
    assert (exact["tick"], exact["left_out"], rounded["left_out"]) == (1, 0, 0)
    assert len(rounded["data"]) <= 60_000 < len(exact["data"])
    assert len(thinned["data"]) <= 1000


def test_a_report_of_two_runs_compares_them(opened, shared):
    page = opened(rp.scan(shared / "recent/captures/mi300x-gemm-builds"), charts=2)
    assert "5.201 ms to 6.461 ms" in shown(page.locator("p"))[0]
    assert "misaligned LDS access" in shown(page.locator("p"))[1]
    assert [title.partition(":")[0] for title in shown(page.locator("h2"))] == ["Before", "After"]
    assert {"vector memory", "LDS"} <= set(shown(page.locator("td")))


def test_a_filter_that_leaves_no_event_gives_an_empty_trace(tmp_path):
    rp.simulate(dispatches=5).filter(pl.col("start_ns") < 0).write_trace(tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"] == []


def test_names_stay_text_in_the_report_and_in_a_notebook(opened, shared):
    profile = rp.scan(shared / "cases/formula-and-markup-names/rocpd")
    names = set(profile.kernels.collect()["kernel_name"])
    page = opened(profile, charts=0)
    assert names <= set(page.locator("td").all_text_contents())
    assert names <= set(page.locator(".kernel h2").all_text_contents())
    assert (page.title() != "x", page.locator("b").count()) == (True, 0)
    assert "&lt;script&gt;" in profile._repr_html_()
    assert "<script>" not in profile._repr_html_()


def test_charts_do_not_grow_with_the_capture():
    def sizes(dispatches):
        plot = rp.simulate(dispatches=dispatches, counters=["GRBM_COUNT"]).plot
        charts = (
            plot.kernels(),
            plot.timeline(),
            plot.metric("GRBM_COUNT"),
            plot.heatmap("GRBM_COUNT"),
        )
        return np.array([chart.data.height for chart in charts])

    assert (sizes(50_000) <= 1.01 * sizes(2_000)).all()


def test_the_timeline_adds_up_to_the_busy_time(shared):
    with pytest.warns(rp.ProfilerWarning):
        slices = rp.scan(shared / "cases/overlapping-dispatches/csv").plot.timeline().data
    busy_us = slices.select((pl.col("busy") / 100 * (pl.col("end") - pl.col("start"))).sum())
    assert busy_us.item() == pytest.approx(280, abs=0.01)


def test_the_diff_chart_shows_kernels_that_came():
    after = rp.simulate(counters=[])
    before = after.filter(pl.col("short_name") != "gemm_fp16")
    assert before.plot.diff(after).data.select("label", "text").row(0) == ("gemm_fp16", "new")


def crosses(first, second):
    """Perfetto drops a slice that starts inside another on its track and ends after it."""
    return (
        first[0] < second[0] < first[1] < second[1] or second[0] < first[0] < second[1] < first[1]
    )


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(0, 20), st.integers(1, 9))), st.booleans())
def test_intervals_in_one_lane_nest_or_lie_apart(drawn, nest):
    spans = sorted(((t, at, at + ns) for t, at, ns in drawn), key=lambda s: (*s[:2], -s[2]))
    found = lanes(*np.array(spans, np.int64).reshape(-1, 3).T.copy(), nest)
    for (a, lane), (b, other) in combinations(zip(spans, found, strict=True), 2):
        if (a[0], lane) == (b[0], other):
            assert not crosses(a[1:], b[1:]) if nest else a[2] <= b[1]


@pytest.mark.parametrize(
    "source",
    [
        "assembled/two-hosts-four-ranks/rocpd",
        "amd-written/gfx942-traces",
        "cases/overlapping-dispatches/csv",
    ],
)
@pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
def test_a_trace_keeps_the_rules_of_its_format_and_every_nanosecond(shared, tmp_path, source):
    profile = rp.scan(shared / source)
    profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text(), parse_float=Decimal)["traceEvents"]
    named = {(e["pid"], e["tid"]) for e in events if (e["ph"], e["name"]) == ("M", "thread_name")}
    tracks, totals = defaultdict(list), defaultdict(int)
    for event in (event for event in events if event["ph"] == "X"):
        assert min(event["ts"], event["dur"]) >= 0
        tracks[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
        totals[event["cat"]] += event["dur"] * 1000
    assert set(tracks) == named
    assert len({tid for _, tid in named}) == len(named)
    assert not any(crosses(*pair) for spans in tracks.values() for pair in combinations(spans, 2))
    tables = {
        "kernel": "dispatches",
        "api": "api_calls",
        "copy": "memory_copies",
        "range": "ranges",
    }
    for category, table in tables.items():
        assert totals[category] == getattr(profile, table).collect()["duration_ns"].sum()


def test_a_notebook_only_lists_the_captures_of_an_archive(shared):
    view = rp.scan(shared / "cases")._repr_html_()
    assert "<h3>Captures</h3>" in view
    assert "<h3>Kernels</h3>" not in view


def test_a_trace_has_an_arrow_to_each_kernel_and_tracks_of_metrics(tmp_path):
    profile = rp.simulate(dispatches=10, counters=["VALUBusy"])
    profile.write_trace(tmp_path / "trace.json", "VALUBusy")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = {(e["tid"], e["ts"]): e for e in events if e["ph"] == "X"}
    tails, heads = (
        {e["id"]: slices[e["tid"], e["ts"]] for e in events if e["ph"] == ph} for ph in "sf"
    )
    assert sum(head["cat"] == "kernel" for head in heads.values()) == 10
    assert all((tails[n]["cat"], tails[n]["args"]) == ("api", heads[n]["args"]) for n in heads)
    values = [e["args"]["value"] for e in events if e["name"] == "GPU 0 VALUBusy"]
    assert values == pytest.approx([*profile.metrics("VALUBusy").collect()["VALUBusy"], *[0] * 10])
