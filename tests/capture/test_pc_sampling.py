"""Code objects and PC samples, with the stand-in SDK. The code is real, the samples simulated."""

import pytest
from elftools.elf.elffile import ELFFile

import rocprof_pipeline as rp
from tests.capture.looking import column, diagnostics
from tests.capture.test_session import passes
from tests.inside.compiled import code_object

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")

REGISTERS = ["vgpr_count", "accum_vgpr_count", "used_vgprs", "vgpr_spills", "scratch_bytes"]


@pytest.fixture
def code(tmp_path):
    return code_object(tmp_path)


@pytest.fixture
def first(code):
    """The address at which the kernel `copy` starts."""
    with code.open("rb") as file:
        (symbol,) = ELFFile(file).get_section_by_name(".symtab").get_symbol_by_name("copy")
        return symbol["st_value"]


@pytest.mark.parametrize("storage", ["image", "file"])
def test_registers_and_spills_are_those_of_the_code_object(each_rocm, record, lake, code, storage):
    expected = rp.scan(code).kernels.filter(mangled_name="_Z5spillPVf").select(REGISTERS).collect()
    code.write_bytes(code.read_bytes() + bytes(9 << 20))  # It then takes three frames.
    command = each_rocm.command(f"{storage} {code}", "symbol _Z5spillPVf.kd", "launch 1 4 64 2")
    assert record(command, "--code-objects")[0] == 0
    assert rp.scan(lake).kernels.select(REGISTERS).collect().equals(expected)
    assert expected["vgpr_spills"].item() > 0


@pytest.mark.parametrize("version", ["1.0.0", "1.3.2"])
def test_samples_of_both_methods_reach_the_lake_with_their_source_lines(
    installation, use, record, lake, code, first, version
):
    steps = [f"image {code}", "symbol copy.kd", f"addresses {first} {first + 8}"]
    command = use(installation(version)).command(*steps, "launch 0 4", "launch 1 1", "launch 1 4")
    assert record(command, "--pc-sampling", "--kernels", "copy")[0] == 0
    profile = rp.scan(lake)
    samples = profile.pc_samples.sort("dispatch_id", "address").collect()
    assert samples["dispatch_id", "address", "active_lanes", "slot", "wave_in_group"].rows() == [
        (dispatch, first + 8 * n, 64 - n, n, n) for dispatch in (1, 3) for n in (0, 1)
    ]
    assert samples["issued", "instruction_type", "stall_reason", "wave_count"].rows() == [
        *[(None, None, None, None)] * 2,
        (True, "VALU", None, 12),
        (False, "NO_INST", "WAITCNT", 12),
    ]
    places = samples.select("xcc", "shader_engine", "cu", "simd", "^workgroup_id_.$")
    assert set(places.rows()) == {(3, 2, 5, 1, 7, 8, 9)}
    instructions = profile.instructions().collect()
    assert set(instructions["kernel_name"]) == {"copy"}
    assert instructions["samples"].sum() == 4
    assert all("kernels.hip:" in source for source in instructions["source"])
    assert not diagnostics(profile)


def test_a_driver_that_cannot_sample_leaves_the_program_traced(rocm, record, lake, monkeypatch):
    monkeypatch.setenv("STANDIN_OLD_DRIVER", "1")
    code, output, errors = record(rocm.command("launch", "say ran"), "--pc-sampling")
    assert (code, output) == (1, "ran\n")
    assert "cannot sample PCs: ROCPROFILER_STATUS_ERROR_INCOMPATIBLE_KERNEL" in errors
    assert column(rp.scan(lake).dispatches, "dispatch_id") == [1]


def test_an_older_sdk_is_refused_before_the_program_runs(installation, use, record):
    command = use(installation("0.6.0")).command("say ran")
    code, output, errors = record(command, "--pc-sampling")
    assert (code, output) == (1, "")
    assert "needs ROCm 7" in errors


def test_block_after_block(installation, use, code):
    use(installation("1.3.2"))
    assert passes("pc_sampling", code.parent)
