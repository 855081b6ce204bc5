import gzip
import struct
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rocprof_pipeline as rp
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.spool import FORMAT, frames
from rocprof_pipeline.readers.formats.spool.frames import HEADER, MAX_FRAME_BYTES, Kind
from rocprof_pipeline.readers.records import Process
from tests.readers.spools import frame, payloads, spool, text, words

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

PARTS = list(payloads())
SOUND = spool(PARTS)
WAVES = {1: 108.0, 2: 188.0, 3: 268.0}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("spool") / "7-1.spool"

    def save(content):
        path.write_bytes(content)
        return path

    return save


def waves(profile):
    sums = profile.samples.group_by("dispatch_id").agg(pl.col("value").sum())
    return dict(sums.collect().rows())


def diagnostics(profile):
    partial = profile.captures.collect()["partial"].item()
    lost = profile.diagnostics.filter(severity="data_loss").collect()
    assert partial == (lost.height > 0)
    return " ".join(lost["message"])


@pytest.mark.parametrize("stored", [bytes, gzip.compress])
def test_a_sound_spool(saved, stored):
    profile = rp.scan(saved(stored(SOUND)), strict=True)
    assert waves(profile) == WAVES
    assert profile.samples.collect()["shader_engine"].to_list() == list(range(8)) * 3
    described = profile.processes.select("pid", "host", "start_ns", "end_ns").collect()
    assert described.rows() == [(7, "node", 1, 1000)]
    assert profile.captures.collect()["tool_version"].item() == "rocprofiler-sdk 0.6.0"
    assert not diagnostics(profile)


def test_a_spool_of_version_1_opens_whole():
    """Users keep the spools of a killed `record`, so this file is never written anew."""
    profile = rp.scan(Path(__file__).with_name("simulated_version_1.spool"), strict=True)
    assert waves(profile) == WAVES
    dispatches = profile.dispatches.select("kernel_name", "start_ns", "end_ns").collect()
    assert dispatches.rows() == [("saxpy", 100 * n, 100 * n + 50) for n in WAVES]
    assert profile.api_calls.collect()["function"].to_list() == ["hsa_memory_free"]
    assert profile.memory_copies.collect()["direction"].to_list() == ["HOST_TO_DEVICE"]
    assert profile.ranges.collect()["name"].to_list() == ["step"]
    assert not diagnostics(profile)


def test_frames_that_straddle_windows(saved, monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAME_BYTES", 1024)
    profile = rp.scan(saved(spool(payloads(40))))
    assert waves(profile) == {n: 80.0 * n + 28 for n in range(1, 41)}
    assert not diagnostics(profile)


def test_a_later_version_is_refused(saved):
    with pytest.raises(rp.ProfilerError, match="spool of version 3, and this release reads 1 to 2"):
        rp.scan(saved(spool(PARTS, version=3)))


def test_a_frame_beyond_the_limit_ends_the_reading(saved):
    too_long = struct.pack("<IHH", MAX_FRAME_BYTES + 8, Kind.SAMPLES, 0)
    profile = rp.scan(saved(spool(PARTS[:6]) + too_long + frame(*PARTS[-1])))
    assert waves(profile) == {1: 108.0}
    assert "the limit is 16,777,216 bytes" in diagnostics(profile)


def test_a_damaged_frame_costs_only_itself(saved):
    content = bytearray(SOUND)
    content[len(spool(PARTS[:8])) - 1] ^= 1
    profile = rp.scan(saved(content))
    assert waves(profile) == {1: 108.0, 3: 268.0}
    assert "a frame is damaged" in diagnostics(profile)


@pytest.mark.parametrize("count", [-1, 0, 7, 9, 2**62])
def test_a_layout_cannot_reach_outside_its_frame(saved, count):
    layout = Kind.LAYOUT, words(Kind.LAYOUT, layout_id=1, count=count) + PARTS[3][1][16:]
    profile = rp.scan(saved(spool([*PARTS[:3], layout, *PARTS[4:]])))
    assert waves(profile) == {}
    assert "fit no sound layout" in diagnostics(profile)


@pytest.mark.parametrize("value_bytes", [-8, 0, 4, 16, 2**62])
def test_values_of_another_size_than_stated_are_refused(saved, value_bytes):
    kind, payload = PARTS[5]
    misstated = payload[:-72] + struct.pack("<q", value_bytes) + payload[-64:]
    profile = rp.scan(saved(spool([*PARTS[:5], (kind, misstated), *PARTS[6:]])))
    assert waves(profile) == {2: 188.0, 3: 268.0}
    assert "fit no sound layout" in diagnostics(profile)


def test_a_name_that_is_not_utf8_is_mended(saved):
    profile = rp.scan(saved(spool(payloads(kernel=b"caf\xe9"))))
    assert profile.kernels.collect()["kernel_name"].to_list() == ["caf\ufffd"]
    assert "invalid_text" in profile.diagnostics.collect()["code"]


def test_a_note_cannot_invent_a_code(saved):
    diagnostic = Kind.DIAGNOSTIC, words(Kind.DIAGNOSTIC, count=1) + text("no_such_code", "?")
    assert "unknown code" in diagnostics(
        rp.scan(saved(spool([*PARTS[:-1], diagnostic, PARTS[-1]])))
    )


@settings(max_examples=25)
@given(st.integers(len(spool(PARTS[:4])), len(SOUND) - 1))
def test_a_cut_spool_keeps_its_whole_frames_and_is_partial(saved, size):
    profile = rp.scan(saved(SOUND[:size]))
    assert waves(profile) == {n: WAVES[n] for n in WAVES if len(spool(PARTS[: 4 + 2 * n])) <= size}
    assert "has no end" in diagnostics(profile)


@settings(max_examples=40)
@given(st.integers(HEADER.size, len(SOUND) - 1), st.integers(0, 7))
def test_no_flipped_bit_goes_unnoticed(saved, position, bit):
    content = bytearray(SOUND)
    content[position] ^= 1 << bit
    try:
        profile = rp.scan(saved(content))
        assert waves(profile).items() <= WAVES.items()
        assert diagnostics(profile)
    except rp.ProfilerError as error:
        assert "7-1.spool" in str(error)


EXTREMES = st.sampled_from([0, 1, 2, 63, 64, 2**31, 2**62, 2**63 - 1, -1, -(2**63)])
PATCHES = st.binary(max_size=12) | EXTREMES.map(struct.Struct("<q").pack)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.sampled_from(range(len(PARTS))), st.integers(0, 70), PATCHES), max_size=6)
)
def test_no_content_with_right_checksums_trips_the_reader(saved, patches):
    parts = [[kind, bytearray(payload)] for kind, payload in PARTS]
    for index, word, patch in patches:
        at = 8 * word % len(parts[index][1])
        parts[index][1][at : at + 8] = patch
        parts[index][1] += b"" if parts[index][1] else b"\0"
    (process,) = FORMAT.processes([SourceFile.at(saved(spool(parts)))])
    assert isinstance(process, Process)
    assert [item for section in process.sections for item in section.read()]
