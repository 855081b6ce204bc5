"""rocprofiler-compute's description of a machine, `sysinfo.csv`, and its `roofline.csv`."""

import json
from typing import Any

import polars as pl

from rocprof_pipeline.counters.gpus import family_of
from rocprof_pipeline.readers.delimited import Columns, CsvTable, find_table
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.topology.gpus import Properties, with_totals
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

PROPERTY_NAMES = {
    "cu_per_gpu": "cu_count",
    "simd_per_cu": "simd_per_cu",
    "se_per_gpu": "num_shader_banks",
    "wave_size": "wave_front_size",
    "workgroup_max_size": "workgroup_max_size",
    "max_waves_per_cu": "max_waves_per_cu",
    "max_sclk": "max_engine_clk_fcompute",
    "num_xcd": "num_xcc",
    "gpu_chip_id": "device_id",
}
_INTEGERS = (
    *PROPERTY_NAMES,
    *("max_mclk", "cur_sclk", "cur_mclk", "num_hbm_channels", "gpu_l1", "gpu_l2"),
    *("total_l2_chan", "lds_banks_per_cu", "sqc_per_gpu", "pipes_per_gpu"),
    *("num_memory_channels", "num_gl1c", "sa_per_se"),
)
_TEXTS = (
    *("gpu_arch", "gpu_model", "gpu_series", "compute_partition", "memory_partition"),
    *("workload_name", "command", "timestamp", "hostname", "cpu_model", "rocm_version"),
    "workload_path",
)
_LARGEST_PROPERTY = 1 << 30

Fields = dict[str, Any]


def find_sysinfo(file: SourceFile) -> CsvTable | None:
    return find_table(file, "gpu_arch", "cu_per_gpu")


def find_roofline(file: SourceFile) -> CsvTable | None:
    return find_table(file, "device", "HBMBw") or find_table(file, "device", "DRAMBw")


def recognise(file: SourceFile) -> bool:
    return find_sysinfo(file) is not None


def gpus(file: SourceFile) -> list[Properties]:
    table = find_sysinfo(file)
    return [gpu_of(read_sysinfo(table)[0])] if table else []


def read_sysinfo(table: CsvTable) -> tuple[Fields, list[Diagnostic]]:
    types = {**dict.fromkeys(_TEXTS, pl.String()), **dict.fromkeys(_INTEGERS, pl.Int64())}
    types["hbm_bw"] = pl.Float64()
    facts, found = _first_row(table, Columns(types, required=("gpu_arch",), free_text="command"))
    if xccs := _true_xccs(facts):
        seen = f"its {facts['se_per_gpu']} shader engines make {xccs} XCDs, not {facts['num_xcd']}"
        found = [*found, Diagnostic("wrong_xcd_count", table.file.name, seen)]
    return facts, found


def read_roofline(table: CsvTable) -> tuple[Fields, list[Diagnostic]]:
    """The peaks that were measured on the first device."""
    return _first_row(table, Columns(dict.fromkeys(filter(None, table.names), pl.Float64())))


def gpu_of(sysinfo: Fields, roofline: Fields | None = None) -> Properties:
    """The driver's properties, with all of both files as `details`."""
    numbers = {
        name: sysinfo[column]
        for column, name in PROPERTY_NAMES.items()
        if 0 < sysinfo.get(column, 0) < _LARGEST_PROPERTY
    }
    details = {**sysinfo, "roofline": roofline} if roofline else sysinfo
    numbers["num_xcc"] = _true_xccs(sysinfo) or numbers.get("num_xcc")
    # The tool's own count of arrays is 2 on GPUs that have 1.
    family = family_of(sysinfo["gpu_arch"].lower())
    arrays = family.arrays_per_engine if family else None
    names = {"name": sysinfo["gpu_arch"], "product_name": sysinfo.get("gpu_model")}
    return with_totals(
        {**names, **numbers, "simd_arrays_per_engine": arrays, "details": json.dumps(details)}
    )


def _true_xccs(sysinfo: Fields) -> int | None:
    """The tool looks its count up by model. It is wrong if only that of the engines fits a GPU."""
    family = family_of(sysinfo["gpu_arch"].lower())
    cus, engines, stated = (sysinfo.get(n, 0) for n in ("cu_per_gpu", "se_per_gpu", "num_xcd"))
    if not (family and family.engines_per_xcc and stated):
        return None
    xccs = engines // family.engines_per_xcc
    fitting = {n for n in (stated, xccs) for p in family.products if p.has_part(cus, n)}
    return xccs if xccs in fitting and stated not in fitting else None


def _first_row(table: CsvTable, columns: Columns) -> tuple[Fields, list[Diagnostic]]:
    frame, diagnostics = table.read(columns)
    if frame.is_empty():
        raise SourceError(table.file.name, "it has no whole row below its header")
    reals = pl.col(pl.Float64)
    tidy = frame.with_columns(
        pl.when(reals.is_finite()).then(reals), pl.col(pl.String).str.strip_chars()
    )
    row = tidy.row(0, named=True)
    return {name: value for name, value in row.items() if value is not None}, diagnostics
