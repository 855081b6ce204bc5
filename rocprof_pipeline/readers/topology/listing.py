"""The counters of a machine's GPUs, as `rocprofv3 --list-avail` and `--list-metrics` print them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from rocprof_pipeline.counters.gpus import families
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.topology.gpus import Properties, lines_of, with_totals

_ENTRY = re.compile(rb"^(?:\xef\xbb\xbf)?(?:gpu-agent\d+|Counter_Name) *:", re.MULTILINE)
_DIMENSION = re.compile(r"DIMENSION_([A-Z_]{1,20})\[0:([0-9]{1,4})\]")


@dataclass
class _Gpu:
    name: str | None = None
    counters: dict[str, dict[str, str]] = field(default_factory=dict)


def recognise(file: SourceFile) -> bool:
    return _ENTRY.search(file.head) is not None and b"Description" in file.head


def gpus(file: SourceFile) -> list[Properties]:
    return [_properties(gpu) for gpu in _parse(file)]


def definitions(file: SourceFile) -> Iterator[dict[str, str | None]]:
    """The hardware counters and the metrics. The agent's constants, also listed, are neither."""
    for gpu in _parse(file):
        for counter, entry in gpu.counters.items():
            block, formula = entry.get("Block"), entry.get("Expression")
            if block or formula:
                about = entry.get("Description")
                yield {"counter": counter, "block": block, "formula": formula, "description": about}


def _parse(file: SourceFile) -> list[_Gpu]:
    found: dict[str, _Gpu] = {}
    gpu = found[""] = _Gpu()
    entry: dict[str, str] = {}
    for line in lines_of(file):
        label, _, value = map(str.strip, line.partition(":"))
        if label == "GPU":
            gpu, entry = found.setdefault(value, _Gpu()), {}
        elif label == "Name":
            gpu.name = gpu.name or value
        elif label.startswith("gpu-agent") or label == "Counter_Name":
            gpu = gpu if label == "Counter_Name" else found.setdefault(label, _Gpu())
            entry = gpu.counters.setdefault(value, {})
        else:
            entry.setdefault(label, value)
    return [gpu for gpu in found.values() if gpu.counters]


def _properties(gpu: _Gpu) -> Properties:
    """What the extents imply. They do not tell how many compute units are enabled."""
    extents: dict[str, int] = {}
    for entry in gpu.counters.values():
        for name, last in _DIMENSION.findall(entry.get("Dimensions", "")):
            extents[name] = max(extents.get(name, 0), int(last) + 1)
    # The older layout names no architecture. It is the newest whose telltale counter is listed.
    newest_first = reversed(families().values())
    implied = (f.architectures[0] for f in newest_first if f.telltale in gpu.counters)
    xccs = extents.get("XCC", 1)
    return with_totals(
        {
            "name": gpu.name or next(implied, None),
            "num_xcc": xccs,
            "num_shader_banks": xccs * extents.get("SHADER_ENGINE", 0),
            "simd_arrays_per_engine": extents.get("SHADER_ARRAY", 1),
            "cu_per_simd_array": 2 * extents.get("WGP", 0),
        }
    )
