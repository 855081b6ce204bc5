"""Cells whose value is rocprofiler-compute's, and misleads."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import permutations
from typing import NamedTuple

import numpy as np
import polars as pl

from rocprof_pipeline.analysis.panels.files import Cell
from rocprof_pipeline.analysis.panels.machine import CLOCKS, Machine
from rocprof_pipeline.analysis.panels.readings import DESCRIPTIVE, Filled, NotCollected, Readings
from rocprof_pipeline.analysis.panels.terms import Formula
from rocprof_pipeline.counters import gpus

# Runs of one kernel differ by a few percent in cycles and in time.
_RUNS_DIFFER = 1.1
# Starting and reading the counters adds a third or so to the cycles of a short kernel.
_CYCLES_OUTLAST = 1.5
# Published bandwidths are rounded.
_PEAKS_DIFFER = 1.05
# Two readings of one count can differ by some tenths of a percent.
_WHOLE = 100.4
_CYCLES = "GRBM_GUI_ACTIVE"
_EVIDENCE = (
    *(_CYCLES, "duration_ns", "TCC_BUBBLE_sum", "TCC_EA0_RDREQ_sum", "TCC_EA_RDREQ_sum"),
    "TCP_REQ_sum",
)
_SPREAD = ("MIN(", "MAX(", "STD(", "MEDIAN(", "QUANTILE(")
_PLAIN_FP32 = re.compile(r"\$cu_per_gpu\W+64\W+2\b")

_value = pl.col("value")
_HAS_VALUE = _value.is_not_null()
_ALWAYS = pl.repeat(True, pl.len())

# The mean reading of a launch, by name and level, for the counters that were collected.
Means = Mapping[tuple[str, str | None], float]


class Caveat(NamedTuple):
    """It marks the cells to which it `applies`, in those groups `where` their row is so."""

    code: str
    message: str
    applies: Callable[[Cell, Formula], bool]
    where: pl.Expr = _HAS_VALUE


def caveats(machine: Machine, readings: Readings, cells: list[Cell]) -> Iterator[Caveat]:
    """The gravest first, since a cell shows only one."""
    levels = sorted({cell.level for cell in cells if cell.level})
    stated, means = dict(machine.stated), _means(readings, levels)
    yield Caveat(
        "panel_infinite",
        "a cell is infinite, since it divides by 0",
        lambda *_: True,
        _value.is_infinite(),
    )
    yield from _blanks(readings, means, cells)
    yield from _faulty_counters(machine.architecture, means)
    yield from _peaks(machine, stated)
    yield from _slips(machine.architecture, stated)
    yield Caveat(
        "panel_missing_readings",
        "a cell divides totals that cover different dispatches",
        lambda _, formula: len(formula.counts) > 1,
        _HAS_VALUE & pl.col("uneven"),
    )
    yield _over_100()
    if isinstance(readings, Filled):
        yield Caveat(
            "panel_multiplexed",
            "a spread is over readings that were copied between dispatches",
            lambda cell, formula: (
                bool(cell.statistic or (cell.formula or "").startswith(_SPREAD))
                and any(name not in DESCRIPTIVE for name, _ in formula.inputs)
            ),
        )
    for level in levels:
        yield from _level_pass(means, level)
    yield from _passes(readings)
    yield from _long_cycles(stated, means)


def _means(readings: Readings, levels: list[str]) -> Means:
    wanted = [*((name, None) for name in _EVIDENCE), *((_CYCLES, level) for level in levels)]
    found = {}
    for name, level in wanted:
        with suppress(NotCollected):
            found[name, level] = readings.find(name, level)
    inputs = list(dict.fromkeys(found.values()))
    read = {s: v[~np.isnan(v)] for s, v in zip(inputs, readings.values(inputs), strict=True)}
    return {key: float(read[source].mean()) for key, source in found.items() if len(read[source])}


def _differ(a: float | None, b: float | None, factor: float) -> bool:
    return bool(a and b and max(a / b, b / a) > factor)


def _reads(formula: Formula, prefix: str) -> bool:
    return any(name.startswith(prefix) for name, _ in formula.inputs)


def _is_share(cell: Cell) -> bool:
    return cell.column.endswith("of Peak") or (cell.unit or "").lower() in ("percent", "pct")


def _blanks(readings: Readings, means: Means, cells: list[Cell]) -> Iterator[Caveat]:
    """Cells that are blank though the capture has their counters."""

    def lacking(prefix: str, message: str) -> Caveat:
        def applies(_: Cell, formula: Formula) -> bool:
            return any(reason.startswith(prefix) for reason in formula.missing)

        return Caveat("panel_names_differ", message, applies, _ALWAYS)

    text = " ".join({cell.formula or "" for cell in cells})
    for asked, collected in permutations(("TCC_EA0_", "TCC_EA_")):
        renamed = (f"{collected}RDREQ_sum", None) in means
        if renamed and (f"{asked}RDREQ_sum", None) not in means and f"{asked}RDREQ" in text:
            yield lacking(asked, f"the panels ask for {asked}* and the capture has {collected}*")
    for name in readings.in_level_files():
        if name in text:
            yield lacking(name, "the panels ask for *_ACCUM and the capture has level files")


def _faulty_counters(architecture: str | None, means: Means) -> Iterator[Caveat]:
    no_bubbles = means.get(("TCC_BUBBLE_sum", None)) == 0 and means.get(("TCC_EA0_RDREQ_sum", None))
    if no_bubbles and gpus.has_fault(architecture, gpus.BUBBLE_READS_ZERO):
        yield Caveat(
            "panel_request_size",
            "TCC_BUBBLE_sum is 0, so no read beyond L2 counts as 128 bytes",
            lambda cell, formula: _reads(formula, "TCC_BUBBLE_sum") and cell.metric != "TCC_BUBBLE",
        )
    no_requests = means.get(("TCP_REQ_sum", None)) == 0
    if no_requests and gpus.has_fault(architecture, gpus.TCP_REQUESTS_READ_ZERO):
        yield Caveat(
            "panel_counter_reads_zero",
            "TCP_REQ_sum reads 0 on this GPU, whatever the kernel does",
            lambda _, formula: _reads(formula, "TCP_REQ_"),
            pl.col("value").fill_null(0) <= 0,
        )


def _peaks(machine: Machine, stated: Mapping[str, float]) -> Iterator[Caveat]:
    def clocked_by(clock: str) -> Caveat:
        return Caveat(
            "panel_clock_unknown",
            f"sysinfo.csv gives no {clock}, which counts as 0",
            lambda _, formula: clock in formula.variables and not formula.missing,
            _ALWAYS,
        )

    yield from (clocked_by(clock) for clock in CLOCKS if not stated.get(clock))
    known = machine.memory_gb_s or stated.get("hbm_bw")
    used = stated.get("max_mclk", 0) / 1000 * 32 * stated.get("num_memory_channels", 0)
    if _differ(used, known, _PEAKS_DIFFER):
        yield Caveat(
            "panel_peak_differs",
            f"the peak memory bandwidth is taken as {used:,.1f} GB/s; this GPU has {known:,.1f}",
            lambda _, formula: "hbmBandwidth" in formula.variables,
        )


def _slips(architecture: str | None, stated: Mapping[str, float]) -> Iterator[Caveat]:
    """Faults of AMD's formulas. Each is known by its form, so a mended file has no caveat."""
    yield Caveat(
        "panel_latency_scaled",
        "a latency in cycles is multiplied by 100",
        lambda cell, _: cell.metric.endswith("Lat") and bool(re.search(r"\b100\b", cell.text)),
    )
    yield Caveat(
        "panel_peak_mistyped",
        "a peak has 16834 operations for 16384",
        lambda cell, _: "16834" in cell.text,
    )
    yield Caveat(
        "panel_counts_instructions",
        "every vector instruction counts as one floating-point operation a lane",
        lambda cell, _: "FLOP" in (cell.unit or "") and "SQ_INSTS_VALU_sum" in cell.text,
    )
    yield Caveat(
        "panel_estimates_cus",
        "the active CUs are an estimate from busy cycles",
        lambda cell, formula: "numActiveCUs" in formula.variables and "Active CU" in cell.metric,
    )
    yield Caveat(
        "panel_adds_channels",
        "the stalls of all L2 channels are divided by the cycles of one",
        lambda cell, formula: (
            formula.variables == {f"{_CYCLES}_PER_XCD", "num_xcd"}
            and _is_share(cell)
            and any(re.fullmatch("TCC_.*_sum", name) for name, _ in formula.inputs)
        ),
        _value > 0,
    )
    yield _some_channels(stated.get("total_l2_chan", 0))
    if not (family := gpus.family_of(architecture)):
        return
    if (banks := stated.get("lds_banks_per_cu", family.lds_banks)) < family.lds_banks:
        yield Caveat(
            "panel_lds_banks",
            f"LDS bandwidth is reckoned with {banks:.0f} banks; this GPU has {family.lds_banks}",
            lambda cell, formula: (
                (cell.unit or "").endswith(("/s", "/Byte"))
                and ("lds_banks_per_cu" in formula.variables or "* 0.128" in cell.text)
            ),
        )
    if any(rates["per_clock"].get("vector_fp32", 0) > 128 for rates in family.rates):
        yield Caveat(
            "panel_peak_unpacked",
            "the vector peak leaves out packed FP32, which is twice as fast",
            lambda cell, _: cell.metric == "VALU FLOPs" and bool(_PLAIN_FP32.search(cell.text)),
        )


def _some_channels(channels: float) -> Caveat:
    def applies(cell: Cell, formula: Formula) -> bool:
        if cell.channel is not None:
            return False
        return 1 < len({name.partition("[")[2] for name, _ in formula.inputs} - {""}) < channels

    message = f"a figure for all L2 channels covers only some of the {channels:.0f}"
    return Caveat("panel_omits_channels", message, applies)


def _over_100() -> Caveat:
    share = pl.when("applies").then(_value)
    return Caveat(
        "panel_over_100",
        "a share is above 100%",
        lambda cell, _: _is_share(cell),
        (_value > 100) & (share.max().over("group", "metric_id") > _WHOLE),
    )


def _level_pass(means: Means, level: str) -> Iterator[Caveat]:
    own, main = means.get((_CYCLES, level)), means.get((_CYCLES, None))
    if own and main and _differ(own, main, _RUNS_DIFFER):
        yield Caveat(
            "panel_mixes_passes",
            f"{level} is divided by the cycles of another pass, {main / own:.3g} times its own",
            lambda cell, formula: cell.level == level and f"{_CYCLES}_PER_XCD" in formula.variables,
        )


def _passes(readings: Readings) -> Iterator[Caveat]:
    def mixes(_: Cell, formula: Formula) -> bool:
        return any(
            _differ(readings.length(cycles), readings.length(other), _RUNS_DIFFER)
            for cycles in formula.inputs
            if cycles.name == _CYCLES
            for other in formula.inputs
            if other.name not in DESCRIPTIVE
        )

    lengths = sorted(readings.pass_lengths.values())
    if len(lengths) > 1 or isinstance(readings, Filled):
        message = "a counter is divided by the cycles of a longer or shorter execution"
        yield Caveat("panel_mixes_passes", message, mixes)
    if readings.stacked and lengths and _differ(lengths[0], lengths[-1], 1.01):
        large = _differ(lengths[0], lengths[-1], _RUNS_DIFFER)
        yield Caveat(
            "panel_mixes_passes" if large else "panel_first_pass_times",
            "the first pass gives all durations; by pass, their mean is from "
            f"{lengths[0]:,.0f} to {lengths[-1]:,.0f} ns",
            lambda _, formula: _reads(formula, "duration_ns"),
        )


def _long_cycles(stated: Mapping[str, float], means: Means) -> Iterator[Caveat]:
    megahertz = stated.get("max_sclk", 0) * stated.get("num_xcd", 0)
    possible = means.get(("duration_ns", None), 0) * megahertz / 1000
    if possible and (times := means.get((_CYCLES, None), 0) / possible) > _CYCLES_OUTLAST:
        yield Caveat(
            "panel_cycles_outlast",
            f"the cycles last {times:.3g} times as long as the kernels",
            lambda _, formula: (
                _reads(formula, _CYCLES)
                and any(not name.startswith("GRBM_") for name, _ in formula.inputs)
            ),
        )
