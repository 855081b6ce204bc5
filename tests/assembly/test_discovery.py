import gzip
import os
import shutil

import pytest

from rocprof_pipeline.discovery.find import find
from rocprof_pipeline.readers import registry
from rocprof_pipeline.readers.formats.rocprofv3_json import GLANCE_BYTES
from rocprof_pipeline.readers.records import Format
from rocprof_pipeline.tables.errors import ProfilerError, SourceError
from tests.assembly.made import MI300X, column, problems, write_csv


def only(sources, **options):
    (capture,) = find(sources, **options).captures
    return capture


def test_a_folder_a_file_a_glob_a_url_and_a_list_give_the_same_capture(tmp_path):
    file = write_csv(tmp_path / "a b")
    ways = [tmp_path, file, f"{tmp_path}/**/*counter*", file.as_uri(), [file, file.parent]]
    captures = [only(way) for way in ways]
    assert len({capture.read_id() for capture in captures}) == 1
    assert all(column(capture, "agents", "architecture") == ["gfx942"] for capture in captures)


def test_the_id_follows_the_bytes_and_not_the_path(tmp_path):
    for name, start in (("a", 1000), ("b/c", 1000), ("d", 2000)):
        write_csv(tmp_path / name, start=start)
    first, moved, other = (only(tmp_path / name).read_id() for name in "abd")
    assert first == moved != other


def test_a_copy_of_a_run_counts_once(tmp_path):
    for name in ("a", "backup"):
        write_csv(tmp_path / name)
    write_csv(tmp_path / "edited", kernels=("gemv", "scale"))
    original, _ = find(tmp_path).captures
    assert [(d.severity, d.source) for d in original.diagnostics()] == [
        ("info", f"{tmp_path}/backup/100_counter_collection.csv")
    ]
    assert len(find(tmp_path, group="folder").captures) == 3


def test_runs_come_in_natural_order_hidden_and_bracketed_folders_included(tmp_path):
    names = [".rocprofv3", "run2", "run10", "x[1]"]
    for pid, name in enumerate(names, 100):
        write_csv(tmp_path / name, pid)
    assert [c.name for c in find(tmp_path).captures] == [f"{tmp_path}/{name}" for name in names]
    assert only(tmp_path / "x[1]").name.endswith("x[1]")


def test_links_that_loop_repeat_or_dangle_cost_nothing(tmp_path):
    write_csv(tmp_path / "run")
    (tmp_path / "run/up").symlink_to(tmp_path)
    (tmp_path / "latest").symlink_to(tmp_path / "run")
    (tmp_path / "gone").symlink_to(tmp_path / "nowhere")
    found = find(tmp_path)
    assert [capture.name for capture in found.captures] == [f"{tmp_path}/run"]
    assert [diagnostic.code for diagnostic in found.diagnostics] == ["entry_not_listed"]


def test_a_folder_whose_name_is_not_utf8_is_read(tmp_path):
    write_csv(tmp_path / "run")
    (tmp_path / "run").rename(tmp_path / os.fsdecode(b"gr\xf6\xdfe"))
    capture = only(tmp_path)
    assert column(capture, "captures", "name") == [f"{tmp_path}/gr\ufffd\ufffde"]
    assert column(capture, "dispatches", "dispatch_id") == [1, 2]


def test_a_lake_is_named_and_not_entered(tmp_path):
    write_csv(tmp_path / "lake/stray")
    (tmp_path / "lake/_manifests").mkdir()
    found = find(tmp_path)
    assert (found.captures, found.lakes) == ([], [f"{tmp_path}/lake"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.db", "No such file"),
        ("empty.db", "empty"),
        ("notes.txt", "no known profiler format"),
        ("*.json", "no file or folder matches"),
        ("bare", "holds no files"),
        ("pipe", "pipe"),
        ("", r"(?s)no capture.*empty\.db: the file is empty.*notes\.txt"),
    ],
)
def test_a_source_with_no_capture_is_named_with_the_cause(tmp_path, name, cause):
    (tmp_path / "empty.db").touch()
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "bare").mkdir()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SourceError, match=cause) as raised:
        find(tmp_path / name)
    assert raised.value.source == str(tmp_path / name)


@pytest.mark.parametrize("sources", [[], 5, None, [b"out"], "", "a\0b", "ftp://host/out"])
def test_what_is_no_source_is_refused(sources):
    with pytest.raises(ProfilerError):
        find(sources)


def test_an_unrelated_file_is_only_noted_unless_it_was_asked_for(tmp_path):
    file, notes = write_csv(tmp_path), tmp_path / "README.md"
    notes.write_text("# Notes")
    assert [d.severity for d in only(tmp_path).diagnostics()] == ["info"]
    assert [d.severity for d in find([file, notes]).diagnostics] == ["data_loss"]
    assert column(only(tmp_path), "captures", "partial") == [False]


def test_a_known_file_that_a_shell_glob_names_is_no_loss(tmp_path):
    write_csv(tmp_path)
    (tmp_path / "request.txt").write_text("pmc: SQ_WAVES\n")
    found = find(list(tmp_path.iterdir()))
    assert (found.diagnostics, problems(found.captures[0])) == ([], {})


@pytest.mark.parametrize(
    "lost", ["pmc_1/a/101_results.db", "pmc_1/a/100_kernel_trace.csv", "pmc_2/a/9_results.json"]
)
def test_a_ruined_file_makes_its_own_run_partial(tmp_path, lost):
    write_csv(tmp_path / "hit/pmc_1/a")
    write_csv(tmp_path / "spared/pmc_1/a", start=2000)
    (tmp_path / "hit" / lost).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / "hit" / lost).touch()
    hit, spared = find(tmp_path).captures
    assert [column(c, "captures", "partial") for c in (hit, spared)] == [[True], [False]]
    assert any(found.source.endswith(lost) for found in hit.diagnostics())


def test_a_ruined_form_yields_to_a_sound_one(tmp_path):
    write_csv(tmp_path)
    (tmp_path / "100_results.db").touch()
    assert problems(only(tmp_path)) == {"damaged_form": 1}


def test_a_cut_json_yields_to_the_csv_of_its_run(shared, tmp_path):
    shutil.copytree(shared / "cases/summed-grbm/csv", tmp_path / "run")
    whole = (shared / "cases/summed-grbm/json/4100_results.json").read_bytes()
    (tmp_path / "run/4100_results.json").write_bytes(whole[:-40])
    capture = only(tmp_path)
    assert column(capture, "captures", "format") == ["rocprofv3-csv"]
    assert problems(capture) == {"damaged_form": 1}


@pytest.mark.parametrize(("hole", "form"), [(0, "rocprofv3-json"), (200, "rocprofv3-csv")])
def test_a_large_json_with_a_hole_yields_to_the_csv_of_its_run(shared, tmp_path, hole, form):
    shutil.copytree(shared / "cases/summed-grbm/csv", tmp_path / "run")
    whole = (shared / "cases/summed-grbm/json/4100_results.json").read_bytes()
    at = whole.rindex(b'"buffer_records"')
    text = whole[:at] + b" " * GLANCE_BYTES + bytes(hole) + whole[at + hole :]
    (tmp_path / "run/4100_results.json").write_bytes(text)
    capture = only(tmp_path)
    assert problems(capture) == ({"damaged_form": 1} if hole else {})
    assert column(capture, "captures", "format") == [form]
    assert column(capture, "captures", "partial") == [False]


@pytest.mark.parametrize("form", ["csv", "json", "rocpd"])
def test_a_file_beside_its_compressed_copy_counts_once(shared, tmp_path, form):
    for file in (shared / "cases/summed-grbm" / form).iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
        (tmp_path / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
    assert column(only(tmp_path), "dispatches", "dispatch_id") == [1]


def test_a_backup_or_a_link_does_not_double_a_run(shared, tmp_path):
    for name in ("4100_results.db", "4100_results.db.bak", "4100_results (1).db"):
        shutil.copyfile(shared / "cases/summed-grbm/rocpd/4100_results.db", tmp_path / name)
    (tmp_path / "latest.db").symlink_to(tmp_path / "4100_results.db")
    assert column(only(tmp_path), "captures", "sources") == [[f"{tmp_path}/4100_results.db"]]


def test_a_reader_that_trips_names_the_file(tmp_path, monkeypatch):
    fragile = Format("fragile", lambda file: True, lambda files: [{}["key"]])
    monkeypatch.setattr(registry, "formats", lambda: [fragile])
    (tmp_path / "odd").write_text("x")
    with pytest.raises(SourceError, match=r"odd: it cannot be read.*KeyError"):
        find(tmp_path / "odd")


def test_with_no_agent_file_there_is_one_warning_until_an_agent_is_supplied(tmp_path):
    for pid in (100, 101):
        write_csv(tmp_path / "run", pid)
        (tmp_path / f"run/{pid}_agent_info.csv").rename(tmp_path / "gpus.csv")
    bare = only(tmp_path / "run")
    assert problems(bare) == {"no_agent": 1}
    assert column(bare, "agents", "architecture") == [None]
    for agent in (MI300X, tmp_path / "gpus.csv"):
        told = only(tmp_path / "run", agent=agent)
        assert problems(told) == {}
        assert set(column(told, "dispatches", "architecture")) == {"gfx942"}
        assert [its["cu_count"] for its in told.read_agents().values()] == [304]


def test_a_supplied_agent_corrects_only_gpus_of_its_architecture(tmp_path):
    write_csv(tmp_path)
    for name, simds in (("gfx942", 152), ("gfx90a", 1216)):
        capture = only(tmp_path, agent={"name": name, "simd_count": 152})
        assert column(capture, "agents", "simd_count") == [simds]


@pytest.mark.parametrize("agent", [5, {}, {"simd_count": "many"}, {"num_xcc": 1 << 70}, "nowhere"])
def test_a_bad_agent_is_refused(tmp_path, agent):
    write_csv(tmp_path)
    with pytest.raises(ProfilerError):
        find(tmp_path, agent=agent)
