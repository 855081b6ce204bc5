import gzip
import json
import shutil
import sqlite3
from contextlib import closing, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocprof_pipeline.readers.formats import rocpd
from rocprof_pipeline.readers.formats.rocpd import counters, database, events, pages
from rocprof_pipeline.readers.formats.rocpd.environment import Launch, launch_of
from rocprof_pipeline.tables.errors import SourceError
from tests.readers.sdk.reading import Read, edited_database, only, some_dispatches

SAMPLES = "INSERT INTO {pmc_event} (event_id, pmc_id, value) SELECT event_id, pmc_id, value"


@pytest.fixture(scope="module")
def original(shared):
    """Six dispatches, with two groups of counters in turn."""
    return only(shared / "amd-written/gfx942-counter-groups", "db")


@pytest.fixture(scope="module")
def clean(original):
    return Read(original)


@pytest.fixture
def edited(original, tmp_path):
    return lambda script: Read(edited_database(original, tmp_path, script))


@pytest.fixture(params=["by SQLite", "by pages"])
def in_small_chunks(request, monkeypatch):
    monkeypatch.setattr(events, "CHUNK_ROWS", 128)
    if request.param == "by pages":
        monkeypatch.setattr(events, "KERNEL_BYTES", 0)


def contents(folder):
    return {path: path.read_bytes() for path in folder.iterdir()}


def test_nothing_is_written_and_no_path_is_too_odd(original, clean, tmp_path):
    folder = tmp_path / "a b?mode=rwc&x=%41#é'\""
    folder.mkdir()
    path = shutil.copyfile(original, folder / "file:results")
    before = contents(folder)
    folder.chmod(0o555)
    assert Read(path).result == clean.result
    assert contents(folder) == before
    assert list(tmp_path.iterdir()) == [folder]


def test_compressed(original, clean, tmp_path):
    (path := tmp_path / "1_results.db.gz").write_bytes(gzip.compress(original.read_bytes(), 1))
    assert Read(path).result == clean.result


def test_rows_in_a_write_ahead_log_are_read(original, tmp_path):
    path = edited_database(original, tmp_path, "PRAGMA journal_mode = WAL")
    with closing(sqlite3.connect(path, isolation_level=None)) as writer:
        sql = "SELECT name FROM sqlite_master WHERE name LIKE 'rocpd_kernel_dispatch%'"
        writer.execute(f"UPDATE {writer.execute(sql).fetchone()[0]} SET queue_id = 77")
        before = contents(tmp_path)
        read = Read(path)
        assert contents(tmp_path) == before
    assert set(read["dispatches"]["queue_id"]) == {77}
    assert [file.basename for file in read.processes[0].files] == [path.name, f"{path.name}-wal"]


def test_a_journal_marks_the_database_as_unfinished(original, clean, tmp_path):
    path = shutil.copyfile(original, tmp_path / original.name)
    path.with_suffix(".db-journal").write_bytes(bytes.fromhex("d9d505f920a163d7") + bytes(600))
    before = contents(tmp_path)
    read = Read(path)
    assert (read.samples, read.codes) == (clean.samples, {"cut_file"})
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("cases/empty-and-schema-only-db/node-a/4102_results.db", "no process and no record"),
        ("cases/empty-and-schema-only-db/node-a/4103_results.db", "cut after 10,000"),
        ("amd-written/gfx942-apostrophe-crash/node01/14607_results.db", "aborted"),
    ],
)
def test_each_useless_database_has_its_own_reason(shared, path, reason):
    read = Read(shared / path)
    assert (read.processes, read.codes) == ([], {"unreadable_file"})
    assert reason in read.messages


def test_every_set_of_tables_is_a_process(shared):
    read = Read(shared / "cases/several-table-sets/shared_results.db")
    assert [process.pid for process in read.processes] == [4100, 4101]
    assert (len(read.samples), sum(read.sums("SQ_WAVES"))) == (5, 2016)


def test_two_processes_in_one_set_of_tables(edited, clean):
    read = edited(
        "INSERT INTO {info_process} (id, nid, pid) SELECT 9, nid, 9 FROM {info_process};"
        "UPDATE {kernel_dispatch} SET pid = 9, dispatch_id = dispatch_id - 4 WHERE dispatch_id > 4"
    )
    assert sorted(key[:2] for key in read.samples)[:3] == [(9, 1), (9, 2), (14547, 1)]
    assert (len(read.samples), read.codes) == (len(clean.samples), set())


def test_table_names_stay_names(original, clean, tmp_path):
    path = edited_database(original, tmp_path, "")
    with closing(sqlite3.connect(path)) as writer:
        for (name,) in writer.execute("SELECT name FROM sqlite_master").fetchall():
            if name.startswith("rocpd_"):
                odd = database.quoted(f"{name}\"'; DROP TABLE x; --")
                writer.execute(f"ALTER TABLE {name} RENAME TO {odd}")
    assert Read(path).result == clean.result


@pytest.mark.parametrize(
    "script",
    [
        "CREATE VIEW {pmc_event} AS WITH RECURSIVE n(event_id, pmc_id,"
        " value) AS (SELECT 1, 1, 1 UNION ALL SELECT * FROM n) SELECT * FROM n",
        "CREATE TABLE {pmc_event} (event_id, pmc_id, value AS (pmc_id))",
        "CREATE VIRTUAL TABLE {pmc_event} USING fts5(event_id,pmc_id,value)",
    ],
)
def test_nothing_from_the_file_is_run(edited, script):
    read = edited("DROP TABLE {pmc_event};" + script)
    assert read.processes == []
    assert "lacks rocpd_pmc_event." in read.messages


def test_a_later_schema_is_read_if_it_has_the_columns(edited, clean):
    later = "UPDATE {metadata} SET value = '4.1.0' WHERE tag = 'schema_version';"
    read = edited(later + "DROP TABLE {memory_copy}; ALTER TABLE {pmc_event} ADD COLUMN new")
    assert (read.samples, read.codes) == (clean.samples, {"later_schema"})
    read = edited(later + "ALTER TABLE {kernel_dispatch} RENAME COLUMN start TO start_id")
    assert read.messages == "rocpd schema 4.1.0 is not read: it lacks rocpd_kernel_dispatch.start"


def test_leading_nulls_and_big_integers(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BATCH_ROWS", 100)
    big = (1 << 62) + 1
    script = (
        f"UPDATE {{kernel_dispatch}} SET start = {big}, end = {big + 2} WHERE id = 2;"
        "UPDATE {kernel_dispatch} SET start = 0.5 WHERE id = 1;"
        "UPDATE {arg} SET value = NULL WHERE id < 2600"
    )
    original = shared / "captures/rocpd/mi300x-7.1.0-hip/15_results.db"
    read = Read(edited_database(original, tmp_path, script))
    assert read["dispatches"].select("start_ns", "end_ns").row(1) == (big, big + 2)
    arguments = read["api_calls"]["arguments"].list
    assert (arguments.len().sum(), arguments.drop_nulls().list.len().sum()) == (2607, 8)


@pytest.mark.usefixtures("in_small_chunks")
class TestSamples:
    def test_chunks_and_gaps_in_row_ids_change_nothing(self, edited, clean):
        script = f"UPDATE {{pmc_event}} SET id = id + {(1 << 63) - 1000} WHERE id > 200"
        assert edited(script).result == clean.result

    def test_streamed_readings_are_no_totals(self, edited, clean):
        script = (
            "ALTER TABLE {pmc_event} ADD COLUMN sample_id; UPDATE {pmc_event} SET id = -2 * id;"
            "UPDATE {pmc_event} SET id = -id; INSERT INTO {pmc_event} (id, event_id, pmc_id, value,"
            " sample_id) SELECT id + 1, event_id, pmc_id, 5, 1 FROM {pmc_event}"
        )
        read = edited(script)
        assert (read.samples, read.codes) == (clean.samples, set())

    def test_a_null_is_a_sample_that_was_not_delivered(self, edited):
        read = edited("UPDATE {pmc_event} SET value = NULL WHERE id = 1")
        assert str(next(iter(read.samples[14547, 1, 0].values()))[0]) == "nan"

    def test_text_is_not_taken_for_a_value(self, edited, clean):
        read = edited("UPDATE {pmc_event} SET value = 'abc' WHERE id = 300")
        assert read.codes == {"damaged_record"}
        assert 0 < len(read.samples) < 6
        assert read.samples.items() <= clean.samples.items()

    def test_a_page_of_zeros_is_not_taken_for_the_end(self, original, clean, tmp_path):
        path = edited_database(
            original, tmp_path, "UPDATE {pmc_event} SET extdata = '@here@' WHERE id = 300"
        )
        content = bytearray(path.read_bytes())
        page = content.rindex(b"@here@") // 4096 * 4096
        content[page : page + 4096] = bytes(4096)
        path.write_bytes(content)
        read = Read(path)
        assert read.codes == {"damaged_record"}
        assert 0 < len(read.samples) < 6
        assert read.samples.items() <= clean.samples.items()

    def test_samples_of_no_dispatch_are_counted(self, edited):
        read = edited("DELETE FROM {kernel_dispatch} WHERE dispatch_id = 2")
        assert (len(read.samples), read.codes) == (5, {"samples_without_dispatch"})

    def test_some_dispatches_are_sought(self, original, tmp_path):
        assert some_dispatches(original, rocpd.FORMAT, [5, 6, 99]) == [5, 6]
        script = "UPDATE {pmc_event} SET id = id + 1000 * (9 - event_id)"
        backwards = edited_database(original, tmp_path, script)
        assert some_dispatches(backwards, rocpd.FORMAT, [2, 5]) == [2, 5]

    def test_the_limit_on_a_dispatch(self, edited, monkeypatch):
        monkeypatch.setattr(events, "MAX_DISPATCH_VALUES", 200)
        with pytest.raises(SourceError, match="more values than the limit"):
            edited("UPDATE {pmc_event} SET event_id = 1")


def test_a_large_database_is_read_from_its_pages(original, clean, monkeypatch):
    results, real = [], pages.samples_from_pages
    monkeypatch.setattr(events, "KERNEL_BYTES", 0)
    monkeypatch.setattr(
        pages, "samples_from_pages", lambda *a: results.append(real(*a)) or real(*a)
    )
    assert Read(original).result == clean.result
    assert [len(values) for *_, values in results] == [482]


def test_a_late_replay_shows_in_the_number_of_samples(shared, tmp_path, monkeypatch):
    monkeypatch.setattr(counters, "PROBE_ROWS", 1000)
    original = only(shared / "amd-written/gfx942-same-pass", "db")
    read = Read(
        edited_database(original, tmp_path, SAMPLES + " FROM {pmc_event} WHERE event_id = 6")
    )
    assert (read.samples[14412, 6, 1], read.codes) == (read.samples[14412, 6, 0], set())
    (process,) = Read(original).processes
    assert any(section.read_some for section in process.sections)


def test_a_replay_that_nothing_shows_beforehand_is_reported(edited, clean, monkeypatch):
    script = SAMPLES + " FROM {pmc_event} WHERE event_id = 6"
    assert edited(script).samples[14547, 6, 1] == clean.samples[14547, 6, 0]
    monkeypatch.setattr(counters, "PROBE_ROWS", 300)
    read = edited(script)
    assert (read.samples, read.codes) == (clean.samples, {"samples_without_dispatch"})


def test_a_cut_database_keeps_its_whole_dispatches(original, clean, tmp_path):
    # Rows that were written last lie last, as they do until someone vacuums the file.
    script = "VACUUM; CREATE TEMP TABLE old AS SELECT * FROM {pmc_event}; DELETE FROM {pmc_event};"
    path = edited_database(original, tmp_path, f"{script} VACUUM; {SAMPLES} FROM old")
    content, kept = path.read_bytes(), set()
    for missing in (1, 4097, 9000, 13000, 17000, 30000, 90000, len(content) - 50):
        path.write_bytes(content[:-missing])
        read = Read(path)
        assert read.is_lossy
        assert "cut after" in read.messages
        assert read.samples.items() <= clean.samples.items()
        kept.add(len(read.samples))
    assert len(kept) > 3
    assert max(kept) < 6


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(0, 1 << 20), st.integers(0, 40), st.binary(min_size=1, max_size=6)),
        min_size=1,
    )
)
def test_damage_gives_a_result_or_a_refusal(original, tmp_path_factory, damages):
    content = bytearray(original.read_bytes())
    for page, offset, scrap in damages:
        at = page * 4096 % len(content) + offset
        content[at : at + len(scrap)] = scrap
    (path := tmp_path_factory.mktemp("damaged") / original.name).write_bytes(content)
    with suppress(SourceError):
        read = Read(path)
        assert read.processes or read.is_lossy or not read.recognised


@pytest.mark.parametrize(
    ("variables", "launch"),
    [
        ({"OMPI_COMM_WORLD_RANK": "3", "SLURM_PROCID": "0"}, Launch(3, None, None)),
        ({"PMI_RANK": "2", "PMI_JOBID": "j"}, Launch(2, "j", None)),
        ({"PMIX_RANK": "1", "PMIX_NAMESPACE": "n"}, Launch(1, "n", None)),
        ({"SLURM_PROCID": "4", "SLURM_JOB_ID": "77"}, Launch(4, "77", None)),
        ({"RANK": "9", "SLURM_PROCID": "1", "TORCHELASTIC_RUN_ID": "none"}, Launch(9, None, None)),
        ({"RANK": "²", "ROCP_TOOL_LIBRARIES": "/opt/rocm-7.1.0/x.so"}, Launch(None, None, "7.1.0")),
        ([1], Launch(None, None, None)),
    ],
)
def test_what_is_taken_from_the_environment(variables, launch):
    assert launch_of(json.dumps(variables)) == launch
