import pytest
from hypothesis import given

import rocprof_pipeline as rp
from rocprof_pipeline.counters.blocks import dimensions
from rocprof_pipeline.readers.gpu_files import agent_definitions, agent_properties
from rocprof_pipeline.readers.topology import gpus
from rocprof_pipeline.tables.agents import Agent
from tests.metrics.damage import damaged

NODE = "simd_count 416\nsimd_per_cu 4\narray_count 8\ngfx_target_version 90010\n"
LISTING = """\
GPU:0
Name:gfx942
Counter_Name        :\tSQ_WAVES
Description         :\tWaves: all of them
Block               :\tSQ
Dimensions          :\tDIMENSION_XCC[0:7] DIMENSION_SHADER_ENGINE[0:3]

Counter_Name        :\tTwice
Description         :\tDouble
Expression          :\t2*reduce(SQ_WAVES,sum)
"""
ROCMINFO = """\
HSA Agents
Agent 1
  Name:          gfx942
  Node:          2
  Device Type:   GPU
  Compute Unit:  304
  Shader Engines: 32
"""
SYSINFO = "gpu_arch,cu_per_gpu,simd_per_cu,num_xcd\ngfx942,304,4,8\n"


@pytest.mark.parametrize(
    ("path", "architecture", "cus", "waves"),
    [
        ("kfd/mi210", "gfx90a", 104, 8),
        ("kfd/mi210/nodes/3/properties", "gfx90a", 104, 8),
        ("kfd/mi300-cpx", "gfx942", 38, 4),
        ("avail/mi250x/setonix_counters.txt", "gfx90a", None, 8),
        ("v1/gfx942-hsa-hip-trace/results.sysinfo.txt", "gfx942", 304, 32),
        ("v1/mi300x-per-channel/sysinfo.csv", "gfx942", 304, 32),
        ("v3-json/mi350x-att-no-records/big_agent_info.csv", "gfx950", 256, 32),
    ],
)
def test_real_descriptions(shared, path, architecture, cus, waves):
    agent = Agent.of(agent_properties(shared / "captures" / path))
    assert (agent.architecture, agent.properties.get("cu_count")) == (architecture, cus)
    extents = dict(dimensions(agent, "SQ"))
    assert extents.get("xcc", 1) * extents["shader_engine"] == waves


@pytest.mark.parametrize("name", ["listavail_724.txt", "listavail_714.txt"])
def test_a_radeon_listing_gives_its_extents(shared, name):
    agent = Agent.of(agent_properties(shared / "captures/avail/rx9070xt" / name))
    assert dict(dimensions(agent, "SQ")) == {"wgp": 4, "shader_engine": 4, "shader_array": 2}


@pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
def test_a_listing_supplies_the_agent_and_its_formulas(tmp_path):
    (tmp_path / "listing.txt").write_text("\ufeff" + LISTING.replace("\n", "\r\n"))
    (tmp_path / "run.csv").write_text("Index,KernelName,SQ_WAVES\n0,k,21\n")
    profile = rp.scan(tmp_path / "run.csv", agent=tmp_path / "listing.txt")
    assert profile.metrics("Twice").collect()["Twice"].to_list() == [42]
    assert profile.agents.select("architecture", "num_xcc").collect().rows() == [("gfx942", 8)]


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ([], "not a KFD topology"),
        (["simd_count 0\n"], "describes no GPU"),
        ([NODE, NODE.replace("416", "440")], "several kinds"),
        ([NODE + "array_count eight\n"], "line 5 is not a name and a whole number"),
        (["notes\n"], "it is not an agent_info.csv"),
    ],
)
def test_what_describes_no_single_gpu_is_refused(tmp_path, nodes, cause):
    for number, text in enumerate(nodes):
        (tmp_path / str(number)).mkdir()
        (tmp_path / str(number) / "properties").write_text(text)
    with pytest.raises(rp.ProfilerError, match=cause):
        agent_properties(tmp_path)


def test_a_description_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "MAX_DESCRIPTION_BYTES", 1 << 20)
    (tmp_path / "listing.txt").write_text(LISTING + "\n" * (1 << 20))
    with pytest.raises(rp.ProfilerError, match="limit of 1 MiB"):
        agent_properties(tmp_path / "listing.txt")


@given(content=damaged(NODE, LISTING, ROCMINFO, SYSINFO))
def test_damage_gives_an_agent_or_a_refusal(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "description"
    path.write_bytes(content)
    try:
        dimensions(Agent.of(agent_properties(path)), "SQ")
        agent_definitions(path)
    except rp.ProfilerError as error:
        assert "description" in str(error)
