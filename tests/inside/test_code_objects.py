import json
import shutil
import subprocess

import polars as pl
import pytest

import rocprof_pipeline as rp
from tests.inside.compiled import code_object

pytestmark = pytest.mark.filterwarnings("ignore:.*no_agent")


def said_by_the_compiler(folder, architecture):
    """The figures in the comments of its assembly, for `copy` and then `spill`."""
    (folder / "text").mkdir()
    text = code_object(folder / "text", architecture, "-S").read_text()

    def figures(label):
        return [int(line.split()[-1]) for line in text.splitlines() if label in line]

    return figures


@pytest.mark.parametrize("architecture", ["gfx942", "gfx90a", "gfx908", "gfx1100"])
def test_registers_are_those_that_the_compiler_states(tmp_path, architecture):
    said = said_by_the_compiler(tmp_path, architecture)
    kernels = rp.scan(code_object(tmp_path, architecture)).kernels.collect()
    assert kernels["short_name"].to_list() == ["copy", "spill"]
    assert kernels["lds_bytes"].to_list() == [1024, 0]
    assert kernels["used_vgprs"].to_list() == said(".vgpr_count:")
    assert kernels["vgpr_spills"].to_list() == said(".vgpr_spill_count:")
    assert kernels["vgpr_spills"][1] > 0 or architecture in ("gfx942", "gfx90a")
    assert kernels["wave_size"].to_list() == [32 if architecture == "gfx1100" else 64] * 2
    granule, allocated = 8, kernels["vgpr_count"] + kernels["accum_vgpr_count"]
    if architecture == "gfx908":
        granule, allocated = 4, kernels["vgpr_count"]
    assert allocated.to_list() == [granule * (1 + blocks) for blocks in said("; VGPRBlocks:")]


@pytest.fixture
def run(inside, tmp_path):
    """A real JSON whose kernel and samples are moved to our code object, with no source lines."""

    def make(addresses=(), *options):
        document = json.loads(
            (inside / "pc-sampling/mi350x-excerpt/excerpt_results.json").read_text()
        )
        process, folder = document["rocprofiler-sdk-tool"][0], tmp_path / "run"
        process["strings"]["pc_sample_comments"] = [""] * 19
        process["kernel_symbols"][2] |= {"kernel_name": "_Z5spillPVf.kd", "accum_vgpr_count": 0}
        first = process["buffer_records"]["pc_sample_stochastic"][0]
        process["buffer_records"]["pc_sample_stochastic"] = [
            first
            | {"record": first["record"] | {"pc": {"code_object_id": 2, "code_object_offset": at}}}
            for at in addresses
        ]
        folder.mkdir()
        (folder / "out_results.json").write_text(json.dumps(document))
        built = code_object(tmp_path, "gfx942", *options)
        return shutil.copyfile(built, folder / "out_gfx942_code_object_id_2.out")

    return make


def test_a_kernel_gets_its_true_registers_and_keeps_them_in_a_lake(run, tmp_path):
    saved = run()
    true = rp.scan(saved).kernels.filter(short_name="spill").collect()
    profile = rp.scan(saved.parent)
    profile.write(tmp_path / "lake")
    columns = ["vgpr_count", "accum_vgpr_count", "used_vgprs", "vgpr_spills", "sgpr_spills"]
    for source in (profile, rp.scan(tmp_path / "lake")):
        assert source.kernels.select(columns).collect().rows() == true[columns].rows()
    assert true["vgpr_count"].item() > 4


@pytest.mark.parametrize("version", ["-gdwarf-4", "-gdwarf-5"])
def test_source_lines_are_those_of_llvm(run, version):
    addresses = range(0x1000, 0x3000, 4)
    saved = run(addresses, version)
    found = rp.scan(saved.parent).instructions().sort("address").collect()
    command = ["llvm-symbolizer-19", "--output-style=JSON", "-e", saved, *map(str, addresses)]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    chains = [
        " -> ".join(f"{its['FileName']}:{its['Line'] or '?'}" for its in place["Symbol"])
        for place in theirs
    ]
    lined = found.with_columns(theirs=pl.Series(chains)).drop_nulls("source")
    assert lined["source"].to_list() == lined["theirs"].to_list() and lined.height > 200
    inlined = lined.filter(pl.col("source").str.contains("->")).row(0, named=True)
    assert inlined["source"].endswith("kernels.hip:5") and "scale.h:2" in inlined["inner_source"]
    assert found["source"][-1] is None


def test_a_cut_code_object_is_named_and_costs_nothing_else(run):
    saved = run([6000])
    saved.write_bytes(saved.read_bytes()[:900])
    profile = rp.scan(saved.parent)
    with pytest.warns(rp.ProfilerWarning, match="code_object_id_2.out: the code object is cut"):
        assert profile.kernels.select("vgpr_count", "used_vgprs").collect().rows() == [(4, None)]
    assert profile.instructions().collect()["samples"].to_list() == [1]


def test_a_csv_kernel_is_found_by_its_name_and_its_halved_registers(inside, tmp_path):
    true = rp.scan(code_object(tmp_path)).kernels.filter(short_name="spill").collect()
    total = true["vgpr_count"].item() + true["accum_vgpr_count"].item()
    trace = pl.read_csv(inside / "pc-sampling/mi300a-one-sample/ps_file_kernel_trace.csv")
    trace.with_columns(
        Kernel_Name=pl.lit("spill(float volatile*)"),
        Kernel_Id=pl.Series([1, 1, 2]),
        VGPR_Count=pl.Series([total // 2, total // 2, 500]),
        Accum_VGPR_Count=0,
    ).write_csv(tmp_path / "out_kernel_trace.csv")
    found = (
        rp.scan(tmp_path).kernels.sort("vgpr_count").select("vgpr_count", "used_vgprs").collect()
    )
    assert found.rows() == [true.select("vgpr_count", "used_vgprs").row(0), (500, None)]


@pytest.mark.filterwarnings("ignore:.*halved")
def test_the_occupancy_limit_doubles_only_the_profilers_registers(inside, tmp_path):
    """Our gfx942 object stands in for one of gfx950, which clang 19 cannot build."""
    true = rp.scan(code_object(tmp_path)).kernels.filter(short_name="spill").collect()
    total = true["vgpr_count"].item() + true["accum_vgpr_count"].item()
    host = inside / "thread-trace/gfx950-gemm-counters/host"
    shutil.copyfile(host / "3785403_agent_info.csv", tmp_path / "out_agent_info.csv")
    pl.read_csv(host / "3785403_kernel_trace.csv").head(2).with_columns(
        Workgroup_Size_X=256,
        Kernel_Name=pl.Series(["spill(float volatile*)", "other()"]),
        VGPR_Count=pl.Series([total // 2, 100]),
        LDS_Block_Size=0,
        Grid_Size_X=1 << 24,
    ).write_csv(tmp_path / "out_kernel_trace.csv")
    found = rp.scan(tmp_path).bottlenecks().sort("kernel_name").collect()
    assert found["occupancy_limit_percent"].to_list() == [25, 100 * min(512 // total, 8) / 8]


def test_a_trace_alone_takes_the_code_objects_beside_its_raw_file(copied, tmp_path):
    run, lake = copied("mi300x-7.1-gemm"), tmp_path / "lake"
    shutil.copyfile(code_object(tmp_path), run / "host/22_gfx942_code_object_id_2.out")
    code = next(run.glob("*/code.json"))
    document = json.loads(code.read_text())
    document["code"][0][0] = "; copy"
    code.write_text(json.dumps(document))
    statuses = [set(rp.batch(run, lake, workers=1)["status"]) for _ in range(2)]
    assert statuses == [{"converted", "skipped"}, {"skipped"}]
    for source in (run, lake):
        assert rp.scan(source).kernels.select("lds_bytes", "wave_size").collect().rows() == [
            (1024, 64)
        ]
