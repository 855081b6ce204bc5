import json

import polars as pl
import pytest
import yaml
from hypothesis import given, settings

from rocprof_pipeline.metrics.definition_files import parse_definitions
from rocprof_pipeline.metrics.definitions import builtin, installed, load
from rocprof_pipeline.tables.errors import ProfilerError, ProfilerWarning, SourceError
from tests.metrics.damage import damaged

ROCM_7 = """\
rocprofiler-sdk:
  counters-schema-version: 1
  counters:
  - name: READ_KIB
    description: Read from memory
    unit: KiB
    adds_up: true
    properties: []
    definitions:
    - architectures: [gfx90a, gfx942]
      expression: TCC_MISS_sum/8
  - name: TCC_NEW
    definitions:
    - architectures: [gfx942]
      block: TCC
      event: 7
"""
ROCM_6 = """\
READ_KIB:
  architectures:
    gfx90a/gfx942:
      expression: TCC_MISS_sum/8
  description: Read from memory
  unit: KiB
  adds_up: true
TCC_NEW:
  architectures:
    gfx942: {block: TCC, event: 7}
"""


def saved(tmp_path, content):
    path = tmp_path / "mine.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        ROCM_7,
        ROCM_6,
        ROCM_7.replace("\n", "\r\n").encode("utf-8-sig"),
        ROCM_7.encode("utf-16"),
        json.dumps(yaml.safe_load(ROCM_7), indent="\t"),
        json.dumps(yaml.safe_load(ROCM_7), separators=(",", ":")),
    ],
    ids=["rocm-7", "rocm-6", "windows", "utf-16", "json-with-tabs", "compact-json"],
)
def test_every_layout_and_encoding_gives_the_same(tmp_path, content):
    definitions = load(saved(tmp_path, content))
    metric, counter = definitions.on("gfx942").values()
    assert (metric.name, metric.formula, metric.unit) == ("READ_KIB", "TCC_MISS_sum/8", "KiB")
    assert (metric.adds_up, metric.description, metric.origin) == (
        True,
        "Read from memory",
        "mine.yaml",
    )
    assert (counter.block, counter.formula, counter.adds_up) == ("TCC", None, None)
    assert list(definitions.on("gfx90a")) == ["READ_KIB"]
    assert not definitions.on("gfx950")


def test_ids_are_amds(shared):
    definitions = load(shared / "oracle/counter_defs.yaml")
    ids = pl.read_parquet(shared / "oracle/counter_ids.parquet").filter(
        pl.col("kind") != "constant"
    )
    for (architecture,), rows in ids.group_by("architecture"):
        found = {name: d.counter_id for name, d in definitions.on(architecture).items()}
        assert found == dict(rows.select("name", "counter_id").iter_rows())


def test_real_files_of_both_layouts(shared):
    newer = load(shared / "captures/requests/aiter-xcd-defs/counter_defs.yaml")
    older = load(shared / "compute/workloads/mi350_vcopy/perfmon/SQ_LEVEL_WAVES.yaml")
    assert newer.on("gfx1151")["SQ_WAVES"].block == "SQ"
    assert older.on("gfx950")["TCC_EA0_ATOMIC_LEVEL[0]"].formula.startswith("select(")


def test_an_edited_file_is_read_again(tmp_path):
    assert load(saved(tmp_path, ROCM_7)) is load(tmp_path / "mine.yaml")
    edited = load(saved(tmp_path, ROCM_7.replace("TCC_MISS_sum/8", "4")))
    assert edited.on("gfx942")["READ_KIB"].formula == "4"


def test_a_mapping_holds_on_any_architecture():
    definitions = load({"twice": "2*SQ_WAVES"})
    assert {definitions.on(on)["twice"].formula for on in ("gfx942", None)} == {"2*SQ_WAVES"}


@pytest.mark.parametrize("source", [{"a": None}, {1: "a"}, 7])
def test_other_objects_are_refused(source):
    with pytest.raises(ProfilerError, match="formula"):
        load(source)


def test_without_an_architecture_only_unambiguous_names_are_known():
    known = builtin().on(None)
    assert "MfmaUtil" in known
    assert "FETCH_SIZE" not in known
    assert builtin().architectures_with("L0CacheHit") == ["gfx115x", "gfx12", "gfx1250"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("expression", "expresion", "line 10: READ_KIB has neither an 'expression' nor a 'block'"),
        ("- name: TCC_NEW", "- nome: TCC_NEW", "line 12: 'name' is missing"),
        ("adds_up: true", "adds_up: often", "line 4: 'adds_up' must be true or false"),
        ("[gfx942]", "gfx942", "line 14: 'architectures' must be a list"),
        ("unit: KiB", "name: KiB", "line 4: 'name' is given more than once"),
        ("rocprofiler-sdk", "jobs", "line 1: these are not counter definitions"),
    ],
)
def test_errors_name_file_line_and_cause(tmp_path, old, new, cause):
    with pytest.raises(SourceError, match=rf"mine\.yaml: {cause}"):
        load(saved(tmp_path, ROCM_7.replace(old, new)))


def test_of_two_definitions_the_first_holds_with_a_warning(tmp_path):
    with pytest.warns(ProfilerWarning, match="line 14: READ_KIB is defined again for gfx942"):
        definitions = load(saved(tmp_path, ROCM_7.replace("TCC_NEW", "READ_KIB")))
    assert definitions.on("gfx942")["READ_KIB"].formula == "TCC_MISS_sum/8"


@pytest.mark.parametrize("name", ["counter_defs.yaml", "config.yaml"])
def test_an_installed_rocm_is_found(tmp_path, monkeypatch, name):
    folder = tmp_path / "share" / "rocprofiler-sdk"
    folder.mkdir(parents=True)
    (folder / name).write_text(ROCM_7)
    monkeypatch.delenv("ROCPROFILER_METRICS_PATH", raising=False)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    assert "READ_KIB" in installed().on("gfx942")
    monkeypatch.setenv("ROCPROFILER_METRICS_PATH", str(tmp_path / "elsewhere"))
    assert "READ_KIB" in installed().on("gfx942")  # The SDK too falls back on its own folder.
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "elsewhere"))
    assert not installed().on("gfx942")
    monkeypatch.setenv("ROCPROFILER_METRICS_PATH", f"{tmp_path}::{folder}")
    assert "READ_KIB" in installed().on("gfx942")


@settings(max_examples=300)
@given(damaged(ROCM_7, ROCM_6))
def test_damage_gives_definitions_or_a_clear_error(data):
    try:
        found = parse_definitions(data, "mine.yaml")
    except SourceError as error:
        assert error.source == "mine.yaml"
    else:
        assert all(d.formula or d.block for known in found.values() for d in known.values())
