"""Thread traces as users have them: renamed, copied, in part, or damaged."""

import gzip
import json
import shutil
import subprocess
import sys

import polars as pl
import pytest
from pytest import approx

import rocprof_pipeline as rp

GEMM, FOLDER = "mi300x-7.1-gemm", "ui_output_agent_46668_dispatch_3"
SUMS = ["hits", "latency", "stall", "idle"]
WHOLE = (9448, 261244, 219900, 53188)
pytestmark = pytest.mark.filterwarnings("error")


def totals(profile):
    return profile.instructions().select(pl.sum(*SUMS)).collect().row(0)


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document, indent=1))


def test_each_form_alone_gives_the_same_sums(inside):
    run = inside / "thread-trace" / GEMM
    for source in (run, run / FOLDER, run / FOLDER / "code.json", run / f"stats_{FOLDER}.csv"):
        assert totals(rp.scan(source)) == WHOLE
    alone = rp.scan(run / f"stats_{FOLDER}.csv")
    assert alone.instructions().collect()["waits_for"].count() == 0
    assert alone.trace_stats().select("dispatch_id", "waves").collect().rows() == [(3, 8)]
    early = next((inside / "thread-trace/gfx950-preview-gemm").glob("*/att_output.csv"))
    found = rp.scan(early).instructions().collect()
    assert (found["latency"].sum(), found["stall"].count()) == (1353636, 0)


@pytest.mark.parametrize("name", ["before", f"{FOLDER}_old"])
def test_a_renamed_folder_counts_once_beside_its_csv(copied, name):
    run = copied(GEMM)
    (run / FOLDER).rename(run / name)
    profile = rp.scan(run)
    assert totals(profile) == WHOLE
    assert profile.trace_stats().select("dispatch_id", "waves").collect().rows() == [(3, 8)]


def test_a_renamed_code_json_is_told_by_its_content(inside, tmp_path):
    code = json.loads((inside / "thread-trace" / GEMM / FOLDER / "code.json").read_text())
    (tmp_path / "before.txt").write_text(json.dumps(dict(reversed(code.items()))))
    assert totals(rp.scan(tmp_path)) == WHOLE


def test_a_copy_counts_once_and_other_builds_are_other_runs(copied, tmp_path):
    run = copied(GEMM)
    shutil.copytree(run / FOLDER, run / f"{FOLDER} copy")
    assert totals(rp.scan(run)) == WHOLE
    both = tmp_path / "both"
    shutil.copytree(run / FOLDER, both / "before")
    shutil.copytree(next(copied(f"{GEMM}-variant", "variant").glob("ui_*")), both / "after")
    assert rp.scan(both).trace_stats().collect()["latency"].to_list() == [246056, 261244]
    rp.batch(both, tmp_path / "lake", workers=1)
    assert sorted(rp.scan(tmp_path / "lake").trace_stats().collect()["latency"]) == [246056, 261244]


@pytest.mark.parametrize(
    ("name", "dispatches", "traced"),
    [
        ("mi300x-7.1-ck-gemm", 151, 2),
        ("gfx950-gemm-counters", 1040, 1),
        ("mi350x-7.2-layernorm", 1, 1),
    ],
)
def test_a_trace_joins_the_dispatches_of_its_run(inside, name, dispatches, traced):
    profile = rp.scan(inside / "thread-trace" / name, strict=True)
    assert profile.captures.select("processes").collect().rows() == [(1,)]
    assert profile.dispatches.collect().height == dispatches
    own = profile.trace_stats().join(profile.dispatches, ["dispatch_key", "kernel_name"]).collect()
    assert own["architecture"].str.starts_with("gfx9").to_list() == [True] * traced


def test_a_trace_of_another_run_joins_nothing(copied, inside):
    run = copied("mi300x-7.1-ck-gemm")
    shutil.copytree(inside / "thread-trace" / GEMM / FOLDER, run / FOLDER)
    assert rp.scan(run).dispatches.group_by("capture_id").len().collect()[
        "len"
    ].sort().to_list() == [1, 151]


def test_a_raw_trace_says_how_to_decode_it(inside):
    with pytest.raises(rp.ProfilerError, match=r"rocprof-trace-decoder.*--att-library-path"):
        rp.scan(inside / "thread-trace" / GEMM / "host")
    with pytest.warns(rp.ProfilerWarning, match="raw thread trace"):
        rp.scan(inside / "thread-trace/mi300x-7.1-ck-gemm/host")


@pytest.mark.parametrize("kept", [None, 0, 5000, -3])
def test_a_lost_wave_is_named_once_and_the_sums_stay(copied, kept):
    wave = sorted((copied(GEMM) / FOLDER).glob("*_wv*"))[2]
    wave.unlink() if kept is None else wave.write_bytes(wave.read_bytes()[:kept])
    with pytest.warns(rp.ProfilerWarning, match=wave.name):
        profile = rp.scan(wave.parent)
        assert totals(profile) == WHOLE
        stats = profile.trace_stats().collect().row(0, named=True)
    assert (stats["waves"], stats["wave_cycles"], stats["idle_cycles"]) == (8, 314392, None)
    assert profile.diagnostics.select("code", "count").collect().rows() == [("wave_file_lost", 1)]
    assert profile.captures.collect()["partial"].item()


def test_stall_and_idle_of_the_first_layout_are_null_without_a_wave(copied):
    run = copied("gfx950-preview-gemm")
    next(run.glob("*/*_wv*")).unlink()
    with pytest.warns(rp.ProfilerWarning, match="wave_file_lost"):
        found = rp.scan(run).instructions().collect()
    assert (found["latency"].sum(), found["stall"].count()) == (1353636, 0)


def test_a_cut_code_json_gives_way_to_the_csv(copied):
    code = copied(GEMM) / FOLDER / "code.json"
    code.write_bytes(code.read_bytes()[:9000])
    with pytest.warns(rp.ProfilerWarning, match=r"code.json: it is cut.*stats_ui"):
        assert totals(rp.scan(code.parent.parent)) == WHOLE


def test_the_layout_of_2026_with_null_lists_and_gzip(copied):
    folder = copied(GEMM) / FOLDER
    first, second, third = sorted(folder.glob("*_wv*"))[:3]
    edit(first, lambda its: its["wave"].update(instructions=None, timeline=None, waitcnt=None))
    edit(second, lambda its: its["wave"]["instructions"][3].__setitem__(4, 10**9))
    third.with_suffix(".json.gz").write_bytes(gzip.compress(third.read_bytes()))
    third.unlink()
    fields = ["time", "cu", "simd", "slot", "start", "kernel"]
    edit(folder / "occupancy.json", lambda its: its.update(occupancy_fields=fields, events=None))
    (folder / "other_simd_se0.json").write_text("{}")
    profile = rp.scan(folder)
    assert profile.waves.collect()["hits"].to_list() == [0, *[1181] * 7]
    assert profile.trace_stats().collect()["wave_starts"].item() == 64
    assert profile.diagnostics.select("code", "count").collect().rows() == [("unknown_code", 1)]


def test_a_trace_of_two_kernels_names_each(copied):
    code = copied(GEMM) / FOLDER / "code.json"
    more = [
        ["; next", 0, 900, "", 2, 9000, 0, 0, 0, 0],
        ["s_endpgm", 0, 901, "", 2, 9000, 4, 40, 0, 0],
    ]
    edit(code, lambda its: its["code"].extend(more))
    found = rp.scan(code.parent).hotspots("class").filter(kernel_name="next").collect()
    assert found.select("instruction_class", "cost", "percent").rows() == [("end", 40, 100)]


def test_occupancy_rises_and_returns_to_nothing(inside):
    for name, most in ((GEMM, 8), ("gfx950-preview-gemm", 4)):
        events = rp.scan(inside / "thread-trace" / name).occupancy.collect()
        assert (events["cu_waves"].max(), events["engine_waves"][-1]) == (most, 0)


def test_waves_of_the_first_layout_start_when_their_events_say(inside):
    profile = rp.scan(inside / "thread-trace/gfx950-preview-gemm")
    starts = profile.occupancy.filter("starts").join(
        profile.waves, ["shader_engine", "cu", "simd", "slot"]
    )
    assert (
        starts.filter((pl.col("start_cycle") - pl.col("cycle")).is_between(0, 7)).collect().height
        == 12
    )


OPENED = """
import sys, polars as pl, rocprof_pipeline as rp
opened = set()
sys.addaudithook(lambda event, args: opened.add(str(args[0])) if event == "open" else None)
listed = rp.scan(sys.argv[1]).instructions()
waits = listed.filter(dispatch_id=1).select("waits_for")
for query in (listed.select("address", "stall", "loop"), waits):
    query.collect()
    print(sorted({path.split("/")[-2][-10:] for path in opened if "_wv" in path}))
"""


def test_only_the_wave_files_that_are_needed_are_opened(inside):
    command = [sys.executable, "-c", OPENED, inside / "thread-trace/mi300x-7.1-ck-gemm"]
    assert subprocess.check_output(command, text=True).splitlines() == ["[]", "['dispatch_1']"]


def test_blame_moves_a_waits_cycles_to_its_loads(inside):
    profile = rp.scan(inside / "thread-trace/gfx950-preview-gemm")
    listed = profile.instructions().collect()
    waited = listed.filter(pl.col("waits_for").list.len() > 0)
    assert listed["blamed"].sum() == approx(waited["latency"].sum())
    assert set(listed.filter(pl.col("blamed") > 0)["address"]) <= set(waited["waits_for"].explode())
    plain, blamed = (profile.hotspots("line", blame=its).collect() for its in (False, True))
    assert [its["source"][0][-3:] for its in (plain, blamed)] == [":97", ":98"]
    assert blamed["cost"].sum() == approx(plain["cost"].sum(), abs=blamed.height)


def test_each_execution_of_a_wait_blames_its_own_loads(tmp_path):
    texts = [
        "global_load_dword v0",
        "ds_read_b32 v1",
        "s_waitcnt 0",
        "global_load_dword v2",
        "s_endpgm",
    ]
    executed = [(0, 4), (1, 4), (2, 900), (3, 4), (2, 100), (4, 4)]
    code = [
        [text, 0, row, "", 1, 8 * row, 1, sum(n for at, n in executed if at == row), 0, 0]
        for row, text in enumerate(texts)
    ]
    wave = {"begin": 0, "end": 1016, "instructions": [[0, 1, 0, n, row] for row, n in executed]}
    wave["waitcnt"] = [[2, [[0, 0], [1, 0]]], [2, [[3, 0]]]]
    (tmp_path / "code.json").write_text(json.dumps({"code": code}))
    (tmp_path / "se0_sm0_sl0_wv0.json").write_text(json.dumps({"wave": wave}))
    found = rp.scan(tmp_path).instructions().collect()
    assert found["blamed"].to_list() == [900, 0, 0, 100, 0]
    assert found["waits_for"].to_list() == [None, None, [0, 8, 24], None, None]


def test_only_untypical_traces_are_called_so(inside):
    profile = rp.scan(inside / "thread-trace")
    odd = profile.trace_stats().filter(~pl.col("typical")).collect()
    assert odd.select("dispatch_id", "waves", "early_waves").rows() == [
        (3, 0, 0),
        (58, 32, 32),
        (209, 56, 48),
    ]
    with pytest.warns(rp.ProfilerWarning) as said:
        profile.hotspots().collect()
    assert [note in str(its.message) for note, its in zip(odd["note"], said, strict=True)] == [
        True
    ] * 3
    assert "No wave ran" in odd["note"][0] and "17 of 4,948" in odd["note"][1]


def test_an_early_exit_shows_without_the_waves(inside):
    for name, early in (("mla-decode", 32), ("paged-attention", 48), ("layernorm", 0)):
        code = next((inside / f"thread-trace/mi350x-7.2-{name}").glob("*/code.json"))
        stats = rp.scan(code).trace_stats().select("typical", "early_waves").collect()
        assert stats.rows() == [(not early, early)]


def test_a_jump_backwards_is_a_loop_only_if_it_can_come_again(tmp_path):
    texts = ["s_cbranch_scc0 6", "v_a", "v_b", "s_cbranch_scc1 65534", "s_cbranch_scc1 65532"]
    texts += ["v_c", "s_endpgm", "v_rare", "s_branch 65532"]
    code = [[text, 0, row, "", 1, 4 * row, 1, 4, 0, 0] for row, text in enumerate(texts)]
    (tmp_path / "code.json").write_text(json.dumps({"code": code}))
    loops = rp.scan(tmp_path).instructions().collect()["loop"].to_list()
    assert loops == [None, "4-16", "8-12", "8-12", "4-16", None, None, None, None]


def test_a_capture_without_either_says_what_to_record():
    with pytest.warns(rp.ProfilerWarning, match="--att"):
        assert rp.simulate(dispatches=2).hotspots().collect().is_empty()
    with pytest.raises(rp.ProfilerError, match="Did you mean line"):
        rp.simulate(dispatches=2).hotspots(by="lines")
