"""One kernel on one screen, or on one page of the report."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

import polars as pl

from rocprof_pipeline.analysis.kernels import Kernel
from rocprof_pipeline.analysis.labels import cut
from rocprof_pipeline.analysis.verdicts import UNITS
from rocprof_pipeline.analysis.wording import counted, size_text, time_text
from rocprof_pipeline.report.overview import Overview
from rocprof_pipeline.report.sections import Findings, Section, name_html, ranking

_MOST_SHAPES, _MOST_NAME = 3, 5000
_STALLS = {
    "waiting_percent": "waves wait for {:.0f}% of their time",
    "lds_conflict_percent": "bank conflicts take {:.0f}% of LDS cycles",
    "lds_unaligned_percent": "misaligned accesses {:.0f}% of LDS cycles",
}
_INSTRUCTIONS = {
    "vector_instructions": "vector",
    "scalar_instructions": "scalar",
    "lds_instruction_count": "LDS",
    "loads": "loads",
    "stores": "stores",
}
_VECTOR_KINDS = {
    "fp32_instructions": "FP32",
    "fp64_instructions": "FP64",
    "int32_instructions": "32-bit integer",
    "int64_instructions": "64-bit integer",
    "conversion_instructions": "conversions",
}
# Each level, with the start of its columns' names and the unit whose load it has.
_LEVELS = {
    "LDS": ("lds", "LDS"),
    "L1": ("l1", "vector memory"),
    "L2": ("l2", "L2"),
    "beyond L2": ("beyond_l2", "beyond L2"),
}


def kernel_sections(overview: Overview, k: Kernel) -> list[Section]:
    name = pl.select(cut(pl.lit(k["kernel_name"], pl.String), 230)).item()
    label = overview.labels.label(k["kernel_name"])
    lead = [*[name] * (name not in (None, label)), *_lead(overview, k)]
    memory = Section("Memory traffic of a launch", _memory(k).drop("load_percent"))
    return [
        Section(label, lead=lead),
        _launch(k),
        _loads(k),
        memory,
        _waves(k),
        _advice(overview, k),
    ]


def kernel_html(overview: Overview, k: Kernel, anchor: str) -> str:
    label, (_, launch, loads, _, waves, advice) = (
        overview.labels.label(k["kernel_name"]),
        kernel_sections(overview, k),
    )
    name = pl.select(cut(pl.lit(k["kernel_name"] or label), _MOST_NAME)).item()
    lead = "".join(f"<p>{escape(line)}</p>" for line in _lead(overview, k))
    rest = "".join(section.html() for section in (advice, loads) if section)
    rest += _hierarchy(k) + "".join(section.html() for section in (launch, waves) if section)
    return (
        f'<section class="kernel" id="{anchor}"><a href="#top">Back to the report</a>'
        f"<h2>{escape(label)}</h2>{name_html('Full name', name)}{lead}{rest}</section>"
    )


def _lead(overview: Overview, k: Kernel) -> Iterator[str]:
    calls = counted(k["calls"], "launch", "launches")
    if k.mean_ns:
        whole = sum(each["total_ns"] or 0 for each in overview.kernels)
        total = f"{time_text(k['total_ns'])} in all, {k['total_ns'] / whole:.0%} of kernel time"
        calls += f" of {time_text(k.mean_ns)}: {total}"
    yield f"{calls}."
    yield f"Verdict: {k['verdict']}. {k['evidence']}"


def _launch(k: Kernel) -> Section:
    shapes = pl.DataFrame(k.shapes, infer_schema_length=None).select(
        "calls",
        mean_ns=pl.when(pl.col("total_ns") > 0).then(pl.col("total_ns") / pl.col("calls")),
        grid="grid_size",
        workgroup="workgroup_size",
        workgroups=pl.col("workgroups").cast(pl.Int64),
        VGPRs="vgpr_count",
        AGPRs="accum_vgpr_count",
        SGPRs="sgpr_count",
        LDS_bytes="lds_bytes",
        scratch_bytes="scratch_bytes",
    )
    return ranking("Launch and registers", shapes, _MOST_SHAPES)


def _loads(k: Kernel) -> Section:
    rows = [(unit.name, k[unit.load]) for unit in UNITS if k[unit.load] is not None]
    table = pl.DataFrame(rows, {"unit": pl.String, "load_percent": pl.Float64}, orient="row")
    return Section("Load", table, bar="load_percent")


def _memory(k: Kernel) -> pl.DataFrame:
    rows = [
        {
            "level": level,
            "traffic": rate * k.mean_ns,
            "gb_per_s": rate,
            "hit_percent": k.row.get(f"{column}_hit_percent"),
            "load_percent": 100 * k.loads[unit] if unit in k.loads else None,
        }
        for level, (column, unit) in _LEVELS.items()
        if k.mean_ns and (rate := k[f"{column}_bandwidth"]) is not None
    ]
    figures = dict.fromkeys(("traffic", "gb_per_s", "hit_percent", "load_percent"), pl.Float64)
    return pl.DataFrame(rows, {"level": pl.String, **figures})


def _hierarchy(k: Kernel) -> str:
    """From the CUs outwards: each level, and on the arrow to it what was asked of it."""
    levels = {row["level"]: row for row in _memory(k).iter_rows(named=True)}
    if not levels:
        return ""
    detail = ""
    if k["read_bytes"] is not None and k["written_bytes"] is not None:
        read, written = (
            size_text(k[name] / k["calls"]) for name in ("read_bytes", "written_bytes")
        )
        detail = f"{read} read<br>{written} written"

    def step(level: str) -> list[str]:
        row = levels.get(level, {})
        moved = (
            f"{size_text(row['traffic'])}<br>{row['gb_per_s']:,.0f} GB/s" if row else "not counted"
        )
        box = _level(level, row) + detail * (level == "beyond L2")
        return [f'<div class="link">{moved}</div>', f'<div class="level">{box}</div>']

    parts = [*step("LDS")[::-1], '<div class="level"><strong>CUs</strong></div>']
    parts += (part for level in list(_LEVELS)[1:] for part in step(level))
    return f'<h3>Memory traffic of a launch</h3><div class="hierarchy">{"".join(parts)}</div>'


def _level(level: str, row: Mapping[str, Any]) -> str:
    load, hits = row.get("load_percent"), row.get("hit_percent")
    text = f"<strong>{level}</strong>"
    if load is not None:
        text += f'<meter max="100" value="{load:.1f}"></meter>load {load:.0f}%<br>'
    return text + (f"hits {hits:.0f}%" if hits is not None else "")


def _waves(k: Kernel) -> Section:
    lines, limit = [], k["occupancy_limit_percent"]
    occupancy = [f"{k['occupancy_percent'] or 0:.3g}% measured"] * (
        k["occupancy_percent"] is not None
    )
    if limit:
        occupancy.append(f"at most {limit:.3g}%, limited by {k['occupancy_limiter']}")
    stalls = [
        text.format(min(k[name], 100)) for name, text in _STALLS.items() if k[name] is not None
    ]
    vector, per = k["vector_instructions"], k["waves"] or k["calls"]
    mix = [f"{k[name] / per:,.0f} {kind}" for name, kind in _INSTRUCTIONS.items() if k[name]]
    kinds = [
        f"{k[n] / vector:.0%} {kind}"
        for n, kind in _VECTOR_KINDS.items()
        if vector and (k[n] or 0) >= vector / 200
    ]
    kinds += [f"{k['lanes_percent'] or 0:.0f}% of lanes on"] * (k["lanes_percent"] is not None)
    for title, parts in (
        ("Occupancy", occupancy),
        ("Stalls", stalls),
        (f"Instructions of a {'wave' if k['waves'] else 'launch'}", mix),
        ("Vector instructions", kinds),
    ):
        lines += [f"{title}: {', '.join(parts)}."] * bool(parts)
    return Section("Waves", notes=lines)


def _advice(overview: Overview, k: Kernel) -> Section:
    rows = overview.advice.findings.filter(pl.col("kernel_name") == pl.lit(k["kernel_name"]))
    return Findings("Advice", rows, ["No finding of 1% of kernel time or more."] * rows.is_empty())
