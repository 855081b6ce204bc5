"""What `rocminfo` prints, which rocprof v1 keeps as `*.sysinfo.txt`."""

import re

from rocprof_pipeline.counters.gpus import family_of
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.topology.gpus import Properties, lines_of, with_totals

_NUMBERS = {
    "Node": "node_id",
    "Chip ID": "device_id",
    "BDFID": "location_id",
    "Max Clock Freq. (MHz)": "max_engine_clk_fcompute",
    "Compute Unit": "cu_count",
    "SIMDs per CU": "simd_per_cu",
    "Shader Engines": "num_shader_banks",
    "Shader Arrs. per Eng.": "simd_arrays_per_engine",
    "Wavefront Size": "wave_front_size",
    "Workgroup Max Size": "workgroup_max_size",
    "Max Waves Per CU": "max_waves_per_cu",
}


def recognise(file: SourceFile) -> bool:
    return b"HSA Agents" in file.head and b"Device Type:" in file.head


def gpus(file: SourceFile) -> list[Properties]:
    agents: list[dict[str, str]] = [{}]
    for line in lines_of(file):
        label, colon, value = map(str.strip, line.partition(":"))
        if colon:
            agents[-1].setdefault(label, value)  # Pools and ISAs reuse the labels further down.
        elif label.startswith("Agent "):
            agents.append({})
    return [_gpu(agent) for agent in agents if agent.get("Device Type") == "GPU"]


def _gpu(agent: dict[str, str]) -> Properties:
    gpu: Properties = {"name": agent.get("Name"), "product_name": agent.get("Marketing Name")}
    for label, name in _NUMBERS.items():
        if number := re.match(r"[0-9]{1,9}\b", agent.get(label, "")):
            gpu[name] = int(number[0])
    family = family_of(gpu["name"])
    if family and family.engines_per_xcc:  # rocminfo does not print the number of XCCs.
        gpu["num_xcc"] = gpu.get("num_shader_banks", 0) // family.engines_per_xcc
    return with_totals(gpu)
