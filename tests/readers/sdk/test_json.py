import gzip
import json
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocprof_pipeline.readers import large_json
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats import rocprofv3_json
from rocprof_pipeline.readers.formats.rocprofv3_json import counters, decoding
from rocprof_pipeline.readers.large_json import MAX_NESTING, split, without_arrays
from rocprof_pipeline.tables.errors import SourceError
from tests.metrics.damage import damaged
from tests.needs import ROOT
from tests.readers.sdk.reading import Read, edited_json, only, some_dispatches

VALUES = st.recursive(
    st.integers() | st.text('[]{}"\\,:é'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('"\\]'), inner),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def original(shared):
    """Three dispatches, of which two are counted."""
    return only(shared / "cases/all-zero-counters/all-zero", "json")


@pytest.fixture(scope="module")
def busy(shared):
    """Six dispatches, with two groups of counters in turn."""
    return only(shared / "amd-written/gfx942-counter-groups", "json")


@pytest.fixture(scope="module")
def clean(busy):
    return Read(busy)


@pytest.fixture
def as_if_large(monkeypatch):
    monkeypatch.setattr(rocprofv3_json, "GLANCE_BYTES", 0)
    monkeypatch.setattr(large_json, "PIECE_BYTES", 5000)
    monkeypatch.setattr(decoding, "BATCH_RECORDS", 2)
    monkeypatch.setattr(counters, "KERNEL_BYTES", 0)
    monkeypatch.setattr(counters, "STRETCH_BYTES", 5000)


@pytest.fixture(params=["small", "large"])
def either_size(request):
    if request.param == "large":
        request.getfixturevalue("as_if_large")


@pytest.fixture
def saved(tmp_path):
    def read(content):
        (path := tmp_path / "1_results.json").write_bytes(content)
        return Read(path)

    return read


def counter_records(process):
    return process["callback_records"]["counter_collection"]


def dumped(**options):
    return lambda content: json.dumps(json.loads(content), **options).encode()


def reversed_keys(content):
    return json.dumps(json.loads(content, object_pairs_hook=lambda p: dict(p[::-1]))).encode()


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize(
    "save",
    [
        dumped(indent=2),
        dumped(sort_keys=True),
        dumped(separators=(" ,\r\n", "\t: ")),
        reversed_keys,
        gzip.compress,
        lambda content: b"\xef\xbb\xbf \n" + content + b"\n" * 9000,
        lambda content: b'{"note":["]"],"n":1,' + content[1:],
    ],
)
def test_a_file_saved_again_gives_the_same(busy, clean, saved, save):
    assert saved(save(busy.read_bytes())).result == clean.result


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("kind", [float, str])
def test_integers_saved_as_another_type(busy, clean, saved, kind):
    read = saved(json.dumps(json.loads(busy.read_bytes(), parse_int=kind)).encode())
    assert (read.samples, read.spans, read.diagnostics) == (clean.samples, clean.spans, [])
    assert read["dispatches"].equals(clean["dispatches"])
    assert read["agents"]["cu_count"].to_list() == [2, 304]


def test_a_time_that_a_float_has_rounded_is_not_taken(busy, tmp_path):
    def round_time(process):
        process["buffer_records"]["kernel_dispatch"][0]["start_timestamp"] = float(1 << 60)

    assert "start_timestamp" in Read(edited_json(busy, tmp_path, round_time)).messages


@pytest.mark.usefixtures("either_size")
def test_numbers_in_any_spelling(busy, saved):
    spellings = ["1e3", "-2.5", "0.1", "100.00154392465648", "18446744073709551615", "Infinity"]
    for spelling in spellings:
        head, key, tail = busy.read_bytes().partition(b'},"value":')
        read = saved(head + key + spelling.encode() + tail[tail.index(b"}") :])
        assert next(iter(read.samples[14547, 1, 0].values()))[0] == float(spelling)
        assert read.diagnostics == []


@pytest.mark.usefixtures("either_size")
def test_samples_with_more_members(busy, clean, tmp_path):
    def add_members(process):
        for sample in counter_records(process)[1]["records"]:
            sample["dimensions"] = [[1], []]

    assert Read(edited_json(busy, tmp_path, add_members)).result == clean.result


@pytest.mark.usefixtures("either_size")
def test_a_damaged_record_costs_only_itself(busy, clean, tmp_path):
    def damage(process):
        counter_records(process)[1]["records"][3]["value"] = "many"
        del counter_records(process)[2]["dispatch_data"]["dispatch_info"]

    read = Read(edited_json(busy, tmp_path, damage))
    assert [dispatch for _, dispatch, _ in sorted(read.samples)] == [1, 4, 5, 6]
    assert read.samples.items() <= clean.samples.items()
    assert [(doubt.code, doubt.count) for doubt in read.diagnostics] == [("damaged_record", 1)] * 2


@pytest.mark.parametrize(
    ("folder", "waves", "dispatches"),
    [("in-header", [], 0), ("in-counters", [64, 128], 2), ("in-trace", [64, 128, 32], 3)],
)
def test_cut_files_keep_their_whole_records(shared, folder, waves, dispatches):
    read = Read(only(shared / "cases/cut-json" / folder, "json"))
    assert read.sums("SQ_WAVES") == waves
    assert read["dispatches"]["dispatch_id"].n_unique() == dispatches
    assert read.is_lossy
    assert "truncated" in read.messages


@pytest.mark.usefixtures("either_size")
def test_no_cut_passes_for_a_whole_file(busy, clean, saved):
    content, kept = busy.read_bytes().rstrip(), []
    first = content.index(b'"counter_collection"')
    for size in [30, first // 2, *range(first, len(content), 1709), *range(-5, 0)]:
        read = saved(content[:size])
        assert read.is_lossy
        assert read.samples.items() <= clean.samples.items()
        kept.append(len(read.samples))
    assert kept == sorted(kept)
    assert {0, 1, 6} < set(kept)


def test_text_after_the_end_is_reported(busy, clean, saved):
    read = saved(busy.read_bytes() + b"Segmentation fault")
    assert (read.samples, read.codes) == (clean.samples, {"damaged_record"})


def test_joined_files_are_two_processes(original, busy, saved, request):
    lists = [json.loads(path.read_bytes())[decoding.TOOL] for path in (original, busy)]
    joined = json.dumps({decoding.TOOL: lists[0] + lists[1]}).encode()
    read = saved(joined)
    assert ([process.pid for process in read.processes], len(read.samples)) == ([4100, 14547], 8)
    request.getfixturevalue("as_if_large")
    assert "first process only" in saved(joined).messages


@pytest.mark.usefixtures("as_if_large")
def test_a_large_file_is_only_glanced_at(busy, monkeypatch):
    reached, real = [], large_json.read
    monkeypatch.setattr(large_json, "read", lambda *a: reached.append(a[1]) or real(*a))
    (process,) = rocprofv3_json.processes([SourceFile.at(busy)])
    assert process.counted
    assert max(reached) < busy.read_bytes().rindex(b'"records"')


@pytest.mark.usefixtures("either_size")
def test_some_dispatches_are_read_alone(busy):
    assert some_dispatches(busy, rocprofv3_json.FORMAT, [2, 5, 99]) == [2, 5]


def test_a_small_file_does_not_load_numba(busy):
    program = (
        "import sys; from tests.readers.sdk.reading import Read;"
        "print(len(Read(sys.argv[1]).samples), 'numba' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", program, busy], cwd=ROOT, capture_output=True)
    assert run.stdout.split() == [b"6", b"False"]


def test_sdk_0_5_has_its_registers_and_its_cut_reported(shared):
    read = Read(only(shared / "amd-written/sdk-0.5.0-overflow", "json"))
    assert read.codes == {"values_cut"}
    assert "512 values a dispatch: TCC_BUBBLE has 16 of 128" in read.messages
    assert set(read["kernels"].filter(kernel_id=2)["vgpr_count"]) == {24}


def test_rocm_6_2_has_room_for_256_values(shared, tmp_path):
    def cut(process):
        for record in counter_records(process):
            del record["records"][256:]

    original = only(shared / "assembled/mi300x-ten-metrics/json-6.2", "json")
    assert "keeps 256 values" in Read(edited_json(original, tmp_path, cut)).messages


@pytest.mark.parametrize(
    ("member", "reason"),
    [
        (b'"a":' + b"[" * 1_000_000, f"nested over {MAX_NESTING} deep"),
        (b'"a":[{"b":"' + b"x" * 200_000, "longer than 100,000 bytes"),
        (b'"a":"' + b"x" * 200_000, "longer than 100,000 bytes"),
        (b'"a":1,' * 2000, "over 1,000 outer members"),
    ],
    ids=["nesting", "record", "text", "members"],
)
def test_limits(saved, monkeypatch, member, reason):
    monkeypatch.setattr(large_json, "MAX_RECORD_BYTES", 100_000)
    monkeypatch.setattr(large_json, "MAX_MEMBERS", 1000)
    read = saved(b'{"rocprofiler-sdk-tool":[{' + member)
    assert (read.processes, read.codes) == ([], {"unreadable_file"})
    assert reason in read.messages


@given(st.lists(st.lists(VALUES, max_size=2), max_size=4), st.integers(0, 200))
def test_records_are_split_where_a_parser_would(records, size):
    texts = [json.dumps(record).encode() for record in records]
    text = b",".join(texts) + b"],[]"
    ends = [len(b",".join(texts[: count + 1])) for count in range(len(texts))]
    found = split(text[:size])
    assert found.ends.tolist() == [end for end in ends if end <= size]
    assert found.closer == (len(text) - 4 if len(text) - 4 < size else None)


@given(st.lists(st.tuples(VALUES, st.lists(st.lists(st.integers())))))
def test_hollowing_takes_out_just_the_samples(pairs):
    records = [{"name": [name, "records", '"records":['], "records": own} for name, own in pairs]
    text = json.dumps(records).encode()
    restored = [
        record | {"records": json.loads(text[slice(*record["records"])])}
        for record in json.loads(without_arrays(text, 0, "records")[0])
    ]
    assert restored == records


@settings(max_examples=40)
@given(st.data())
def test_damage_gives_a_result_or_a_refusal(original, tmp_path_factory, data):
    path = tmp_path_factory.mktemp("damaged") / original.name
    head, key, records = original.read_text().partition('"kernel_symbols"')
    path.write_bytes(data.draw(damaged(head)) + key.encode() + data.draw(damaged(records)))
    with suppress(SourceError):
        read = Read(path)
        assert read.processes or read.is_lossy or not read.recognised
