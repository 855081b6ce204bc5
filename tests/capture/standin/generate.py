"""The stand-in's "facts.h", from what was measured of AMD's headers and seen of its SDK."""

import csv
import json
import shlex
import sys
from functools import cache
from itertools import groupby
from pathlib import Path

import yaml

from tests.needs import SHARED

GPUS = {"gfx90a": "mi210", "gfx942": "mi300x"}
DIMENSIONS = ["NONE", "XCC", "AID", "SHADER_ENGINE", "AGENT", "SHADER_ARRAY", "WGP", "INSTANCE"]
HIP_FUNCTIONS = {
    "hipFree": ["ptr"],
    "hipLaunchKernel": ["function_address", "numBlocks"],
    "hipGraphLaunch": ["graphExec", "stream"],
    "hipGetErrorString": ["hipError"],
}
# Two names for one event, as on gfx950.
TWINS = ["TCC_EA0_WRREQ_WRITE_ATOMIC_32B", "TCC_EA0_WRREQ_ATOMIC_DRAM_32B"]

# Counters beyond the recorded ones, which read as the recorded counter of their block does.
ALIKE = {
    "SQ_WAVES": [
        f"SQ_{name}"
        for name in [
            *("LEVEL_WAVES", "BUSY_CYCLES", "WAVE_CYCLES", "INSTS_VALU", "INSTS_SALU", "INSTS_LDS"),
            *("INSTS_SMEM", "ACTIVE_INST_VALU"),
        ]
    ],
    "GRBM_GUI_ACTIVE": ["GRBM_COUNT"],
    "TCC_HIT": ["TCC_MISS", "TCC_READ", "TCC_WRITE", "TCC_REQ"],
}
_LISTING = [sys.executable, "-I", str(Path(__file__).with_name("list_definitions.py"))]


@cache
def live(name):
    return json.loads((SHARED / "live" / f"{name}.json").read_text())


def properties(architecture):
    path = SHARED / "oracle" / "evaluator" / GPUS[architecture] / "agent.json"
    return json.loads(path.read_text())["properties"]


@cache
def events():
    """The block and event of each hardware counter, by architecture and name."""
    text = (SHARED / "oracle" / "counter_defs.yaml").read_bytes()
    found = {
        (architecture, counter["name"]): (each["block"], each["event"])
        for counter in yaml.load(text, yaml.CSafeLoader)["rocprofiler-sdk"]["counters"]
        for each in counter["definitions"]
        for architecture in each["architectures"]
        if "block" in each
    }
    return found | {(gpu, name): found["gfx950", name] for gpu in GPUS for name in TWINS}


def definitions(version):
    """The definitions file, with the counters that the stand-in can read."""
    stated = {
        name: {gpu: dict(zip(("block", "event"), events()[gpu, name], strict=True)) for gpu in GPUS}
        for name in [*ALIKE, *(name for names in ALIKE.values() for name in names), *TWINS]
    }
    if version.startswith("0."):
        keyed = {name: {"architectures": own} for name, own in stated.items()}
        return yaml.safe_dump({"schema-version": 1, **keyed})
    counters = [
        {"name": name, "description": "Simulated"}
        | {"definitions": [{"architectures": [gpu], **own[gpu]} for gpu in own]}
        for name, own in stated.items()
    ]
    return yaml.safe_dump({"rocprofiler-sdk": {"counters-schema-version": 1, "counters": counters}})


def layouts(release):
    return (
        live("sdk_layouts_2026") if release == "2026" else live("sdk_layouts")["releases"][release]
    )


def facts(release):
    measured = layouts(release)
    # What was measured only in 2026 is taken to be the same in the releases before.
    measured = {**measured, **{k: layouts("2026")[k] | measured[k] for k in ("structs", "enums")}}
    major, minor, patch = map(int, measured["sdk"].split("."))
    lines = [
        f"#define VERSION {major * 10000 + minor * 100 + patch}",
        f"#define LIST_DEFINITIONS {json.dumps(shlex.join(_LISTING))}",
        *_layouts(measured),
        *_statuses(),
        *_functions(),
        *_counters(),
        _agents(measured["structs"]["rocprofiler_agent_v0_t"]["fields"]),
        _array("char *const", "DIMENSIONS", (f'"DIMENSION_{name}"' for name in DIMENSIONS)),
    ]
    return "\n".join(lines) + "\n"


def _array(kind, name, items):
    return f"static const {kind} {name}[] = {{{', '.join(items)}}};"


def _layouts(measured):
    for full_name, struct in measured["structs"].items():
        name = full_name.removeprefix("rocprofiler_").removesuffix("_t")
        yield f"#define SIZE_{name} {struct['size']}"
        for field, (offset, width) in struct["fields"].items():
            yield f"#define {name}__{field} {offset}\n#define WIDTH_{name}__{field} {width}"
    numbers = {name: n for enum in measured["enums"].values() for name, n in enum.items()}
    yield from (f"#define {name.removeprefix('ROCPROFILER_')} {n}" for name, n in numbers.items())


def _statuses():
    with (SHARED / "live" / "status_codes.csv").open() as file:
        names = [row["name"] for row in csv.DictReader(file)]
    yield f"enum {{{', '.join(name.removeprefix('ROCPROFILER_STATUS_') for name in names)}}};"
    yield _array("char *const", "STATUS_NAMES", map(json.dumps, names))


def _functions():
    rows = [
        f'{{5, {number}, "{name}", {{{", ".join(map(json.dumps, arguments))}}}}}'
        for number, (name, arguments) in enumerate(HIP_FUNCTIONS.items())
    ]
    for table in live("hsa_api")["tables"].values():
        for function in table["functions"]:
            names = "".join(f'"{argument["name"]}", ' for argument in function["args"])
            kind = table["tracing_kind"]
            rows.append(f'{{{kind}, {function["id"]}, "{function["name"]}", {{{names}0}}}}')
    yield _array("struct function", "FUNCTIONS", rows)


def _counters():
    rows = []
    for gpu, architecture in enumerate(GPUS):
        run = live("simulated_capture")["runs"][architecture]
        samples = zip(run["instances"], *run["values_by_dispatch"].values(), strict=True)
        for name, group in groupby(samples, lambda sample: sample[0][1].split()[0]):
            own = list(group)
            (instance_id, label), array = own[0][0], f"{name}_{gpu}"
            yield _array("struct instance", array, (f"{{{i}u, {a}, {b}}}" for (i, _), a, b in own))
            bits = sum(1 << d for d, text in enumerate(DIMENSIONS) if f"_{text}=" in label)
            alike = [*ALIKE.get(name, []), *(TWINS if name == "TCC_HIT" else [])]
            others = {other: 9000 + len(rows) + n for n, other in enumerate(alike)}
            for counter, number in {name: instance_id >> 48, **others}.items():
                block, event = events().get((architecture, counter), ("", 0))
                shape = f"{event}, {bits}, {len(own)}, {array}"
                rows.append(f'{{{gpu}, {number}, "{counter}", "{block}", "", {shape}}}')
    yield _array("struct counter", "COUNTERS", rows)


def _agents(fields):
    stated = [{"type": 1, "name": "Simulated CPU", "cpu_cores_count": 8}] + [
        {**properties(name), "type": 2, "name": name, "logical_node_type_id": index}
        | {"product_name": "Simulated GPU", "hive_id": 2**63 + index, "device_id": 29000 + index}
        for index, name in enumerate(GPUS)
    ]
    puts = (
        f"PUT(agents[{node}], agent_v0, {field}, {json.dumps(value)}{'u' * (type(value) is int)})"
        for node, agent in enumerate(stated)
        for field, value in {**agent, "node_id": node, "logical_node_id": node}.items()
        if field in fields
    )
    return f"#define DESCRIBE_AGENTS(agents) {', '.join(puts)}"
