"""PC samples and streamed counters. No real rocpd or whole JSON has them, so those are edited."""

import json
import shutil
import sqlite3
import struct
from contextlib import closing

import polars as pl
import pytest

import rocprof_pipeline as rp

pytestmark = pytest.mark.filterwarnings("ignore:.*no_agent", "ignore:.*no_last_line_break")
FULL = str(2**64 - 1)


@pytest.fixture
def excerpt(inside, tmp_path):
    def edited(change):
        document = json.loads(
            (inside / "pc-sampling/mi350x-excerpt/excerpt_results.json").read_text()
        )
        change(document["rocprofiler-sdk-tool"][0])
        (tmp_path / "out_results.json").write_text(json.dumps(document))
        return rp.scan(tmp_path / "out_results.json")

    return edited


@pytest.fixture
def database(shared, tmp_path):
    """A copy of a rocpd 3.1.0 of two dispatches, after a script. `{x}` is the table rocpd_x."""

    def edited(script):
        path = shutil.copyfile(
            next((shared / "recent/cases/rocpd-3.1.0/run").glob("*.db")), tmp_path / "7_results.db"
        )
        with closing(sqlite3.connect(path)) as connection:
            listing = "SELECT name FROM sqlite_master WHERE name GLOB 'rocpd_metadata_*'"
            suffix = connection.execute(listing).fetchone()[0].removeprefix("rocpd_metadata")
            connection.executescript(script.replace("{", "rocpd_").replace("}", suffix))
        return path

    return edited


def test_csv_and_json_of_one_run_agree_and_count_once(inside):
    folder = inside / "pc-sampling/mi300a-one-sample"
    columns = ["dispatch_id", "time_ns", "instruction", "exec_mask", "active_lanes", "issued"]
    columns += ["stall_reason", "instruction_type", "wave_count"]
    row = (3, 1987779595259424, "s_waitcnt vmcnt(0)", FULL, 64, False, "WAITCNT", "NO_INST", 12)
    for source in (folder, folder / "*.csv", folder / "*.json"):
        profile = rp.scan(source)
        assert profile.pc_samples.select(columns).collect().rows() == [row]
        assert profile.instructions().collect()["kernel_name"].item().startswith("vecCopy(")
    place = ["code_object", "address", "xcc", "shader_engine", "cu", "simd", "workgroup_id_x"]
    assert profile.pc_samples.select(place).collect().rows() == [(2, 8040, 6, 3, 7, 2, 142)]


def test_an_inlined_place_counts_for_the_inner_line_and_the_users(excerpt):
    def spread(process):
        for sample, index in zip(
            process["buffer_records"]["pc_sample_stochastic"],
            [4] * 6 + [1] * 4 + [2] * 3,
            strict=True,
        ):
            sample["inst_index"] = index

    profile = excerpt(spread)
    name = pl.col("source").str.replace(".*/", "")
    assert profile.hotspots("line").select(name, "cost", "own_cost").collect().rows() == [
        ("vcopy.cpp:36", 13, 3),
        ("amd_hip_runtime.h:258", 6, 6),
        ("amd_hip_runtime.h:308", 4, 4),
    ]
    assert profile.hotspots("user_line").select(name, "percent").collect().rows() == [
        ("vcopy.cpp:36", 100)
    ]


def test_host_trap_json_without_a_kernel_trace_and_with_unknown_code(excerpt):
    def as_host_trap(process):
        lists = process["buffer_records"]
        samples, lists["pc_sample_stochastic"], lists["kernel_dispatch"] = (
            lists["pc_sample_stochastic"],
            [],
            [],
        )
        for sample in samples:
            for key in ("flags", "wave_issued", "inst_type", "wave_cnt", "snapshot"):
                del sample["record"][key]
        samples[0] |= {"inst_index": -1}
        samples[0]["record"]["pc"] = {"code_object_id": 0, "code_object_offset": 139658153468160}
        lists["pc_sample_host_trap"] = [*samples, {"inst_index": 0}]

    profile = excerpt(as_host_trap)
    with pytest.warns(rp.ProfilerWarning, match="pc_sample_host_trap is left out"):
        found = profile.filter(pl.col("short_name") == "vecCopy").instructions().collect()
    assert found["samples"].sum() == 13 and found["issued_samples"].count() == 0
    unknown = found.filter(pl.col("instruction").is_null())
    assert unknown.select("code_object", "address", "samples").rows() == [
        (None, 139658153468160, 1)
    ]
    counts = dict(profile.diagnostics.select("code", "count").collect().rows())
    assert (counts["damaged_record"], counts["unknown_code"]) == (1, 1)
    with pytest.warns(rp.ProfilerWarning, match="Host-trap samples have no stall reasons"):
        assert profile.hotspots("stall_reason").collect().is_empty()


def test_unknown_code_in_csv_is_no_source_line(inside, tmp_path):
    text = (inside / "pc-sampling/docs/pc_sampling_host_trap_debug.csv").read_text().rstrip()
    comment = "Unrecognized code object id, physical virtual address of PC:1400"
    (tmp_path / "a.csv").write_text(f'{text}\n54155306462999,1.84467E+19,1,"","{comment}",1\n')
    profile = rp.scan(tmp_path)
    assert profile.hotspots("line").filter(pl.col("source").is_null()).collect()["cost"].item() == 1
    with pytest.warns(rp.ProfilerWarning, match="Exec_Mask was rounded"):
        last = profile.pc_samples.select("address", "source", "active_lanes").collect().row(-1)
    assert last == (1400, None, None)


def blob(simd, workgroup):
    return f"x'{struct.pack('<BxI', simd, workgroup).hex()}'"


SAMPLES = f"""
INSERT INTO {{gpu_pc_sample}} (id, timestamp, pid, event_id, dispatch_id, exec_mask, code_object_id,
    code_object_offset, wave_issued, inst_type, stall_reason, wave_count) VALUES
    (1, 50, 7, 101, 1, '{FULL}', 2, 64, 0, 15, 3, 9), (2, 60, 7, 102, 2, '5', 2, 72, 1, 1, 8, 4),
    (3, 70, 7, 103, 2, '0', 2, 72, NULL, NULL, NULL, NULL);
CREATE TABLE {{info_blob_schema}} AS SELECT 1 AS id, 'little' AS byte_order;
CREATE TABLE {{info_blob_field}} (schema_id, name, offset, size, is_signed);
INSERT INTO {{info_blob_field}} VALUES (1, 'hw_id_simd_id', 0, 1, 0),
    (1, 'workgroup_id_x', 2, 4, 0);
CREATE TABLE {{blob_event}} (event_id, schema_id, blob);
INSERT INTO {{blob_event}} VALUES (101, 1, {blob(3, 70000)}), (102, 1, {blob(1, 2)}),
    (103, 1, x'02');
"""


def test_rocpd_samples_with_their_packed_fields(database):
    text = (
        "CREATE TABLE {disassembly_data} AS SELECT 2 AS code_object_id, 64 AS code_object_offset,"
    )
    profile = rp.scan(
        database(f"{SAMPLES} {text} 's_waitcnt vmcnt(0)' AS instruction, 'a.hip:3' AS comment")
    )
    columns = ["dispatch_id", "active_lanes", "issued", "stall_reason", "instruction_type", "simd"]
    assert profile.pc_samples.select(*columns, "workgroup_id_x", "source").collect().rows() == [
        (1, 64, False, "WAITCNT", "NO_INST", 3, 70000, "a.hip:3"),
        (2, 2, True, None, "VALU", 1, 2, None),
        (2, 0, None, None, None, 2, None, None),
    ]
    found = profile.instructions().collect()
    assert found.select("address", "samples").rows() == [(64, 1), (72, 2)]
    assert found["kernel_name"].null_count() == 0


@pytest.mark.parametrize("script", ["", SAMPLES])
def test_a_csv_gives_the_samples_that_its_rocpd_lacks_or_cannot_name(database, tmp_path, script):
    start = rp.scan(database(script)).dispatches.collect()["start_ns"][0]
    header = '"Sample_Timestamp","Exec_Mask","Dispatch_Id","Instruction","Instruction_Comment"'
    (tmp_path / "7_pc_sampling_host_trap.csv").write_text(
        f'{header}\n{start},1,1,"s_nop 0","a:1"\n'
    )
    rp.batch(tmp_path, tmp_path.parent / f"{tmp_path.name}-lake", workers=1)
    for source in (tmp_path, tmp_path.parent / f"{tmp_path.name}-lake"):
        profile = rp.scan(source)
        assert profile.instructions().select("instruction", "samples").collect().rows() == [
            ("s_nop 0", 1)
        ]
        assert profile.metrics("SQ_WAVES").collect().height == 2


def test_streamed_readings_of_csv_and_rocpd(inside, shared):
    place = ["counter", "xcc", "shader_engine", "instance", "timestamp"]
    of_csv = rp.scan(inside / "spm")
    rows = [("SQ_WAVES", 1, engine, 0, 16498311923423) for engine in range(4)]
    assert of_csv.streamed_samples.select(place).collect().rows() == rows
    assert of_csv.metrics_over_time("SQ_WAVES").collect()["SQ_WAVES"].to_list() == [0]
    of_rocpd = rp.scan(shared / "recent/cases/rocpd-3.1.0/run")
    assert of_rocpd.metrics_over_time("SQ_WAVES").collect()["SQ_WAVES"].to_list() == [20]


@pytest.mark.filterwarnings("ignore:.*null")
def test_a_metric_over_time_from_json_and_from_a_lake(excerpt, tmp_path):
    def stream(process):
        launches, process["buffer_records"]["kernel_dispatch"] = (
            process["buffer_records"]["kernel_dispatch"],
            [],
        )
        agent = launches[0]["dispatch_info"]["agent_id"]
        process["counters"] = [
            {"agent_id": agent, "id": {"handle": n}, "name": name, "block": "TCC"}
            for n, name in enumerate(["TCC_HIT", "TCC_MISS"])
        ]
        process["callback_records"]["spm_counter_collection"] = [
            {"dispatch_data": launches[1], "records": [*readings(step, 0), *readings(step, 1)]}
            for step in range(3)
        ]

    def readings(step, xcc):
        """Each XCC has its own times, and the very last reading is marked invalid."""
        for n, value in enumerate([step + xcc, 2.0**64 if step + xcc == 3 else 1]):
            ids = {"counter_id": {"handle": n}, "instance_id": n << 48 | xcc}
            yield {**ids, "timestamp": 100 * step + 7 * xcc, "value": value}

    profile = excerpt(stream)
    profile.write(tmp_path / "lake")
    formulas = {"hit": "100*TCC_HIT_sum/(TCC_HIT_sum+TCC_MISS_sum)", "most": "reduce(TCC_HIT,max)"}
    for source in (profile, rp.scan(tmp_path / "lake")):
        found = source.metrics_over_time(**formulas).collect()
        assert found.select("dispatch_id", "timestamp", pl.col("hit").round(), "most").rows() == [
            (2, 0, 33, 1),
            (2, 100, 60, 2),
            (2, 200, None, 3),
        ]
        assert found["kernel_name"][0].startswith("vecCopy")


@pytest.mark.filterwarnings("ignore:.*damaged_record", "ignore:.*cut_file")
@pytest.mark.parametrize("damage", [b"", b'12,"torn\n', b"\r\n"])
def test_a_large_csv_is_counted_as_a_small_one_is(inside, tmp_path, monkeypatch, damage):
    text = (inside / "pc-sampling/docs/pc_sampling_stochastic_debug.csv").read_bytes()
    header, lines = text.rstrip().split(b"\n", 1)
    (tmp_path / "a.csv").write_bytes(
        b"\n".join([header, *[lines] * 30, damage + lines, *[lines] * 30])
    )

    def read():
        profile = rp.scan(tmp_path)
        reasons = profile.hotspots("stall_reason").collect().rows()
        return profile.instructions().collect().rows(), reasons

    small = read()
    monkeypatch.setattr("rocprof_pipeline.readers.delimited.table.FOLDED_BYTES", 0)
    monkeypatch.setattr("rocprof_pipeline.readers.delimited.windows.WINDOW_BYTES", 50_000)
    assert read() == small
    assert rp.scan(tmp_path).pc_counts.collect()["samples"].sum() == 61 * 97
