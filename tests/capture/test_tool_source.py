"""The tool's source: its structs against what was measured of AMD's headers, and its layers."""

import re
import subprocess

import pytest

from tests.capture.standin import generate
from tests.capture.standin.rocm import TOOL_SOURCES, compile_c

# Each of ours, with AMD's name and the last field that the tool knows.
STRUCTS = {
    "agent": ("agent_v0", "logical_node_type_id"),
    "kernel_symbol": (
        "callback_tracing_code_object_kernel_symbol_register_data",
        "accum_vgpr_count",
    ),
    "dispatch_info": ("kernel_dispatch_info", "reserved_padding"),
    "dispatch_data": ("callback_tracing_kernel_dispatch_data", "dispatch_info"),
    "counting_data": ("dispatch_counting_service_data", "dispatch_info"),
    "sample": ("record_counter", "agent_id"),
    "counter_info": ("counter_info_v0", "is_constant"),
    "dimension": ("record_dimension_info", "id"),
    "callback_{major}": ("callback_tracing_record", "payload"),
    "copy_record": ("buffer_tracing_memory_copy_record", "bytes"),
    "configure_result": ("tool_configure_result", "tool_data"),
}


# These were measured only in 2026.
LATER_STRUCTS = {
    "code_object": ("callback_tracing_code_object_load_data", "memory_size"),
    "pc_offer": ("pc_sampling_configuration", "flags"),
    "host_trap": ("pc_sampling_record_host_trap_v0", "wave_in_group"),
    "stochastic": ("pc_sampling_record_stochastic_v0", "snapshot"),
}
# Fields that share their bytes with one that the tool has.
OVERLAPPING = {"rocp_agent", "inst_type", "reserved"}


def assertions(measured):
    structs = STRUCTS | (LATER_STRUCTS if measured["sdk"] >= "1.3" else {})
    for ours, (theirs, last) in structs.items():
        struct = f"struct sdk_{ours.format(major=measured['sdk'][0])}"
        stated = measured["structs"][f"rocprofiler_{theirs}_t"]
        yield f"sizeof({struct}) <= {stated['size']}"
        for field, (offset, width) in stated["fields"].items():
            if field in OVERLAPPING:
                continue
            yield f"offsetof({struct}, {field}) == {offset}"
            yield f"sizeof((({struct} *)0)->{field}) == {width}"
            if field == last:
                break


@pytest.mark.parametrize("release", ["6.3", "6.4", "7.0", "develop", "2026"])
def test_every_field_is_where_the_sdk_has_it(installation, tmp_path, release):
    checks = list(assertions(generate.layouts(release)))
    source = tmp_path / "layouts.c"
    lines = ['#include "sdk.h"', *(f'_Static_assert({check}, "{check}");' for check in checks)]
    source.write_text("\n".join(lines))
    assert compile_c(tmp_path / "layouts.o", "-c", f"-I{TOOL_SOURCES}", source).exists()


def test_the_tools_statuses_and_diagnostic_codes_are_declared():
    from rocprof_pipeline.tables.diagnostics import codes
    from rocprof_pipeline.tables.status import Status

    text = "".join(path.read_text() for path in TOOL_SOURCES.glob("*.[ch]"))
    statuses = dict(re.findall(r"STATUS_(?!OK)(\w+) = (\d+)", text))
    assert statuses == {name: str(int(Status[name])) for name in statuses} != {}
    assert set() < set(re.findall(r'diagnose\("(\w+)"', text)) <= codes().keys()


# The tool's files from the lowest up.
LAYERS = [
    *("owner", "request", "spool", "sdk", "installation", "process", "code", "counters", "traces"),
    *("dispatches", "pc_samples", "sampler", "tool"),
]


def test_each_file_of_the_tool_uses_only_those_below_it(installation, tmp_path):
    assert sorted(LAYERS) == sorted(path.stem for path in TOOL_SOURCES.glob("*.c"))
    defined, needed = {}, {}
    for layer in LAYERS:
        built = compile_c(tmp_path / f"{layer}.o", "-c", TOOL_SOURCES / f"{layer}.c")
        listing = subprocess.check_output(["nm", "--extern-only", "-P", built], text=True)
        kinds = dict(line.split()[:2] for line in listing.splitlines())
        needed[layer] = {symbol for symbol, kind in kinds.items() if kind == "U"}
        defined |= dict.fromkeys(kinds.keys() - needed[layer], layer)
    uses = {(layer, defined[name]) for layer in LAYERS for name in needed[layer] & defined.keys()}
    assert ("tool", "dispatches") in uses
    assert not {(user, used) for user, used in uses if LAYERS.index(used) > LAYERS.index(user)}
