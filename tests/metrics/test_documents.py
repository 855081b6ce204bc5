import gzip

import pytest

from rocprof_pipeline.metrics import documents
from rocprof_pipeline.tables.errors import SourceError


def parse(text):
    return documents.parse_document(text.encode(), "file.yaml")


def test_nested_mappings_know_their_lines():
    inner = parse("a: 1\nb:\n  c: [x]\n").field("b", documents.Entries)
    with pytest.raises(SourceError, match=r"file\.yaml: line 3: 'c' must be text"):
        inner.field("c", str)


def test_what_only_looks_like_a_number_or_a_date_stays_text():
    assert parse("{a: 10:14, b: 2025-13-45, c: 12, d: 0.5, e: true}") == {
        "a": "10:14", "b": "2025-13-45", "c": 12, "d": 0.5, "e": True
    }  # fmt: skip


def test_aliases_and_merges_work():
    assert parse("a: &x {p: 1}\nb: {<<: *x, q: 2}")["b"] == {"p": 1, "q": 2}


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)
)
CHAIN = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))
LONG_ALIASES = f"a: &a {'x' * 100_000}\nb: [{'*a,' * 10_000}]"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("", "it is empty", id="empty"),
        pytest.param("- a", "not a YAML or JSON mapping", id="list"),
        pytest.param("a: 1\nb: [1\nc: 2", "line 3", id="syntax"),
        pytest.param("a:\n\tb: 1", r"line 2: .*'\\tb: 1'", id="tab"),
        pytest.param("a: " + "[a, " * 100, "nested more than 64 deep", id="nesting"),
        pytest.param("a: " + "[" * 200_000, "nest", id="deep-nesting"),
        pytest.param(CHAIN, "nested more than 64 deep", id="nested-aliases"),
        pytest.param("a: !%c0%80 x", "not UTF-8", id="bytes-in-tag"),
        pytest.param(LAUGHS, "once its aliases are written out", id="aliases"),
        pytest.param(MERGES, "once its aliases are written out", id="merges"),
        pytest.param(LONG_ALIASES, "once its aliases are written out", id="aliased-text"),
        pytest.param("a: &x [*x]", "contains itself", id="cycle"),
        pytest.param("a: !!python/object/apply:print [1]", "tag .* is not allowed", id="code"),
        pytest.param("? [a]\n: 1", "unhashable", id="key"),
    ],
)
def test_refusals_name_the_cause(text, cause):
    with pytest.raises(SourceError, match=rf"^file\.yaml: .*{cause}"):
        parse(text)


def test_bytes_that_are_not_utf8_are_placed():
    with pytest.raises(SourceError, match="line 2: this is not UTF-8"):
        documents.parse_document("a: 1\nb: µs\n".encode("latin-1"), "file.yaml")


def test_files_that_are_missing_or_too_large(tmp_path):
    with pytest.raises(SourceError, match=r"absent\.yaml: No such file"):
        documents.load_document(tmp_path / "absent.yaml")
    with (tmp_path / "huge.yaml").open("wb") as file:
        file.truncate(1 << 34)
    with pytest.raises(SourceError, match="limit of 16 MiB"):
        documents.load_document(tmp_path / "huge.yaml")


def test_a_compressed_file_is_unpacked_up_to_the_limit(tmp_path):
    path, packed = tmp_path / "metrics", gzip.compress(b"a: 1")
    path.write_bytes(packed)
    assert documents.load_document(path) == {"a": 1}
    too_large = gzip.compress(bytes(documents.MAX_BYTES + 1), compresslevel=1)
    for content, cause in ((packed[:-4], "ended before"), (too_large, "larger than the limit")):
        path.write_bytes(content)
        with pytest.raises(SourceError, match=cause):
            documents.load_document(path)
