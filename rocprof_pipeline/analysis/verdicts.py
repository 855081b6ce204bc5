"""The load on each unit of the GPU, and the verdict that the loads support."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from rocprof_pipeline.analysis.occupancy import GRID
from rocprof_pipeline.analysis.peaks import GIVEN, LEVELS, OPERATIONS, REMOTE, Peak
from rocprof_pipeline.counters import blocks, gpus
from rocprof_pipeline.tables.agents import Agent

UNDETERMINED, LATENCY, TOO_LITTLE_WORK = "undetermined", "latency", "too little work"

# A unit with a high load is the limit even if others were not measured. Real kernels seldom get
# past 80 to 90 % of a published peak. A unit with a low load is never the limit.
HIGH_PERCENT, LOW_PERCENT = 60, 30
# A load a little over 100 % is full: passes differ in length, and a benchmark can be beaten.
IMPOSSIBLE_PERCENT = 125
# From these on, the evidence remarks on a figure. UNEVEN is the busiest instance over the mean.
UNEVEN, MANY_STALLS_PERCENT, LOW_OCCUPANCY_PERCENT, MOSTLY_WAITING_PERCENT = 1.5, 25, 50, 70
# Shares of the top clock. No kernel runs below the second: its cycles and time are of unlike runs.
LOWERED_CLOCK, IMPOSSIBLE_CLOCK = 0.8, 0.1
# Starting and draining the GPU take 3 to 5 us of any kernel.
SHORT_NS = 10_000
# With fewer workgroups for each CU, not even the memory can be kept busy.
VERY_FEW_WORKGROUPS = 1 / 8
# A grid that fills no more of the wave slots cannot hide latency.
THIN_GRID_PERCENT = 25
# Of one launch and channel. Among fewer requests, one channel is ahead by chance.
ENOUGH_REQUESTS = 1000
# The counters behind a remote share are often of different passes, and then differ by some percent.
CLEARLY_REMOTE_PERCENT = 20

# The column that each peak bounds.
RATES = {name: f"{name}_flop_rate" for name in OPERATIONS} | {"matrix_int8": "matrix_int8_op_rate"}
RATES |= {name: f"{name}_bandwidth" for name in LEVELS}
IMBALANCES = {
    "xcc_imbalance": "XCC",
    "engine_imbalance": "shader engine",
    "l2_channel_imbalance": "L2 channel",
}
_WAYS = ("read", "write")
_WAITING = "waiting_percent"


@dataclass(frozen=True)
class Unit:
    """`figure` is what it takes to rule the unit out, and `peaks` are those that it works against.

    `cycles` is the metric of its busy cycles, of which `figure` is then the share. Up to `most`,
    a load is taken as full. A verdict waits for the counters of each unit that `is_needed`.
    """

    name: str
    figure: str
    cycles: str | None = None
    peaks: tuple[str, ...] = ()
    most: float = IMPOSSIBLE_PERCENT
    is_needed: bool = True

    @cached_property
    def load(self) -> str:
        return f"{self.name.lower().replace(' ', '_')}_load_percent"


def _operations(kind: str) -> tuple[str, ...]:
    return tuple(name for name in OPERATIONS if name.startswith(kind))


UNITS = (
    # Two vector instructions can issue together.
    _VECTOR_ALU := Unit(
        "vector ALU",
        "vector_alu_busy_percent",
        "vector_alu_busy_cycles",
        _operations("vector"),
        most=2 * IMPOSSIBLE_PERCENT,
    ),
    _MATRIX := Unit("matrix", "matrix_busy_percent", "matrix_busy_cycles", _operations("matrix")),
    Unit("scalar unit", "scalar_busy_percent", "scalar_busy_cycles", is_needed=False),
    _VECTOR_MEMORY := Unit(
        "vector memory", "vector_memory_busy_percent", "vector_memory_busy_cycles", ("l1",)
    ),
    _LDS := Unit("LDS", "LdsUtil", "lds_busy_cycles", ("lds",)),
    _L2 := Unit("L2", "l2_bandwidth", peaks=("l2",)),
    _BEYOND_L2 := Unit("beyond L2", "beyond_l2_bandwidth", peaks=("beyond_l2",)),
    # Beside the host's link, a GPU has up to seven to other GPUs.
    _REMOTE := Unit(
        "remote memory", "remote_read_percent", most=8 * IMPOSSIBLE_PERCENT, is_needed=False
    ),
)
# A cache between L2 and the memory delivers up to four times what the memory does.
_MOST_FROM_CACHE = 400

# Each figure, with the metrics or formulas that give it, the best first.
_SHOWN: dict[str, tuple[str, ...]] = {
    name: (name,)
    for name in (
        *("flop_rate", *RATES.values(), *(f"beyond_l2_{way}_bandwidth" for way in _WAYS)),
        *("l1_intensity", "l2_intensity", "beyond_l2_intensity"),
        *("l1_hit_percent", "l2_hit_percent", "lds_conflict_percent", "lds_unaligned_percent"),
        *(f"remote_{way}_percent" for way in _WAYS),
        *("VALUBusy", "MfmaUtil", "vector_memory_busy_percent", "LdsUtil"),
        *(*IMBALANCES, "clock_rate", "occupancy_percent"),
    )
}
_SHOWN["matrix_int8_op_rate"] = ("matrix_int8_ops/duration_ns",)
_SHOWN[_WAITING] = ("WAVE_DEP_WAIT",)
FIGURES = {unit.figure: (unit.figure,) for unit in UNITS} | _SHOWN
FIGURES |= {f"{u.cycles}_rate": (f"1000*{u.cycles}/duration_ns",) for u in UNITS if u.cycles}
# These may be stored in a capture that does not name its GPU.
FIGURES[_VECTOR_ALU.figure] += ("VALUBusy",)
FIGURES[_MATRIX.figure] += ("MfmaUtil",)
FIGURES[_VECTOR_MEMORY.figure] += ("MemUnitBusy",)
FIGURES["lds_instructions"] = ("SQ_INSTS_LDS_sum", "lds_busy_cycles")
FIGURES["lds_conflicts"] = ("SQ_LDS_BANK_CONFLICT_sum", "SQC_LDS_BANK_CONFLICT_sum")

SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("calls", "total_ns"), pl.Int64()),
        **dict.fromkeys(("verdict", "evidence", "request"), pl.String()),
        **dict.fromkeys((unit.load for unit in UNITS), pl.Float64()),
        **dict.fromkeys((*_SHOWN, "occupancy_limit_percent"), pl.Float64()),
        "occupancy_limiter": pl.String(),
        **dict.fromkeys((f"{name}_percent_of_peak" for name in RATES), pl.Float64()),
    }
)


@dataclass(frozen=True)
class Gpu:
    """`defines` says whether it has a metric, and `request` tells how to collect some."""

    agent: Agent
    peaks: Mapping[str, Peak]
    defines: Callable[[str], object]
    request: Callable[[Sequence[str]], str | None]

    @cached_property
    def family(self) -> gpus.Family | None:
        return gpus.family_of(self.agent.architecture)

    @cached_property
    def top_clock(self) -> float | None:
        return gpus.top_clock(self.agent)

    @cached_property
    def uncounted(self) -> list[Unit]:
        """The units that it has, and no counter for."""
        return [
            unit
            for unit in UNITS
            if self.family and unit.is_needed and not self.defines(unit.figure)
            if unit != _MATRIX or not self.peaks.keys().isdisjoint(unit.peaks)
        ]

    @cached_property
    def units(self) -> list[Unit]:
        """Those that it can measure."""
        known = (unit for unit in UNITS if not self.family or self.defines(unit.figure))
        return [unit for unit in known if unit != _REMOTE or REMOTE in self.peaks]

    def most(self, unit: Unit) -> float | None:
        """The greatest load that can be true. The user's own peak sets none."""
        if any(self.peaks[name].source == GIVEN for name in unit.peaks if name in self.peaks):
            return None
        is_cached = unit == _BEYOND_L2 and self.family and self.family.last_level_cache
        return _MOST_FROM_CACHE if is_cached else unit.most


def with_verdicts(figures: pl.LazyFrame, gpu: Gpu) -> pl.LazyFrame:
    """Adds loads and verdicts to `FIGURES` and the columns of `occupancy_limits`."""

    def judged(rows: pl.Series) -> pl.Series:
        return pl.Series([_Case(row, gpu).words() for row in rows], dtype=words)

    words = pl.Struct(dict.fromkeys(("verdict", "evidence", "request"), pl.String))
    loads = {unit: pl.col(f"{unit.load}_unbounded") for unit in UNITS}
    bounds = {unit: most for unit in UNITS if (most := gpu.most(unit))}
    pace = pl.col("clock_rate") / pl.lit(gpu.top_clock, pl.Float64)
    disagree = pl.any_horizontal(pace < IMPOSSIBLE_CLOCK, *(loads[u] > bounds[u] for u in bounds))
    # The hottest channel sets the pace of L2.
    loads[_L2] *= pl.col("l2_channel_imbalance").clip(1).fill_null(1)
    # LDS that has conflicts is in use, so the size that the profiler wrote is not the launch's.
    hidden_lds = ((pl.col("stated_lds_bytes") == 0) & (pl.col("lds_conflicts") > 0)).fill_null(
        False
    )
    return (
        figures.with_columns(
            *(_of_peak(RATES[name], name, gpu).alias(f"{name}_percent_of_peak") for name in RATES),
            pl.when(~hidden_lds).then(pl.col("occupancy_limit_percent", "occupancy_limiter")),
            pl.col([f"remote_{way}_percent" for way in _WAYS]).clip(0),
            l2_channel_imbalance=_l2_imbalance(gpu),
        )
        .with_columns(_load(unit, pace, gpu).alias(f"{unit.load}_unbounded") for unit in UNITS)
        .with_columns(disagree=disagree.fill_null(False))
        .with_columns(
            pl.when(~pl.col("disagree"))
            .then(load.clip(0, 100 if unit in bounds else None))
            .alias(unit.load)
            for unit, load in loads.items()
        )
        .with_columns(judged=pl.struct(pl.all()).map_batches(judged, words))
        .unnest("judged")
    )


def _of_peak(rate: str, name: str, gpu: Gpu) -> pl.Expr:
    peak = gpu.peaks.get(name)
    return 100 * pl.col(rate) / pl.lit(peak.value if peak else None, pl.Float64)


def _l2_imbalance(gpu: Gpu) -> pl.Expr:
    """Over the channels that the chip has, where they had enough requests."""
    imbalance, family = pl.col("l2_channel_imbalance"), gpu.family
    if not (family and family.l2_channels):
        return pl.when(family is None).then(imbalance)
    channels = family.l2_channels * gpu.agent.properties.get("num_xcc", 1)
    moved = pl.col("l2_bandwidth") * pl.col("total_ns") / pl.col("calls")
    is_enough = (moved / family.l2_line_bytes / channels >= ENOUGH_REQUESTS).fill_null(True)
    present = channels / (blocks.l2_channels(gpu.agent) or channels)
    return pl.when(is_enough).then((imbalance * present).clip(1))


def _load(unit: Unit, pace: pl.Expr, gpu: Gpu) -> pl.Expr:
    """The share of the duration in which the unit worked, at the clock at which the GPU ran.

    Each measure can only be too low, so the greatest is taken. A share of the counted cycles is
    true at a lowered clock, and too low if they outlast the kernel; busy cycles against the top
    clock are the other way round.
    """
    if unit == _REMOTE:
        remote = {way: pl.col(f"remote_{way}_percent") for way in _WAYS}
        return pl.max_horizontal(
            _of_peak(f"beyond_l2_{way}_bandwidth", REMOTE, gpu)
            * pl.when(share < CLEARLY_REMOTE_PERCENT).then(0).otherwise(share / 100)
            for way, share in remote.items()
        )
    slowness = (1 / pace).clip(1).fill_null(1)
    shares = [
        pl.col(f"{name}_percent_of_peak") * (slowness if gpu.peaks[name].at_top_clock else 1)
        for name in unit.peaks
        if name in gpu.peaks
    ] or [pl.lit(None, pl.Float64)]
    measures: list[pl.Expr] = [
        pl.when(pl.coalesce(shares).is_not_null()).then(pl.sum_horizontal(shares))
    ]
    if unit.cycles:
        busy = 100 * pl.col(f"{unit.cycles}_rate") / pl.lit(gpu.top_clock, pl.Float64)
        measures += [pl.col(unit.figure), busy]
    if unit == _BEYOND_L2:  # Reads alone can show that memory is the limit.
        measures += [_of_peak(f"beyond_l2_{way}_bandwidth", "beyond_l2", gpu) for way in _WAYS]
    return pl.max_horizontal(measures)


class _Case:
    """One row of figures and loads, put into words."""

    def __init__(self, row: Mapping[str, Any], gpu: Gpu) -> None:
        self.row, self.gpu = row, gpu
        self.loads = {unit: row[unit.load] for unit in UNITS if row[unit.load] is not None}
        self.uncollected = [unit for unit in gpu.units if row[unit.figure] is None]
        unloaded = [] if row["disagree"] else [u for u in gpu.units if u not in self.loads]
        self.unrated = [u for u in unloaded if u.is_needed and u not in self.uncollected]
        # Vector memory also counts as busy while it waits, so it yields to a busy level behind it.
        waits = max(self.loads.get(unit, 0) for unit in (_L2, _BEYOND_L2, _REMOTE)) >= HIGH_PERCENT
        order = sorted(self.loads, key=self.loads.__getitem__, reverse=True)
        self.order = sorted(order, key=lambda unit: waits and unit == _VECTOR_MEMORY)[:1] + order
        cus = gpu.agent.properties.get("cu_count")
        self.workgroups_per_cu = row["workgroups"] / cus if cus and row["workgroups"] else None

    def words(self) -> dict[str, str | None]:
        verdict, reason = self._verdict()
        sentences = [reason, self._ranking(), *self._remarks(), *self._gaps()]
        wanted = [unit.figure for unit in self.uncollected if unit.is_needed]
        if verdict in (UNDETERMINED, LATENCY):
            wanted = [unit.figure for unit in self.uncollected]
            wanted += FIGURES[_WAITING] if self.row[_WAITING] is None else ()
        return {
            "verdict": verdict,
            "evidence": " ".join(filter(None, sentences)),
            "request": self.gpu.request(tuple(wanted)) if wanted else None,
        }

    def _verdict(self) -> tuple[str, str]:
        """With the reason, unless the loads are all of it."""
        row, load = self.row, self.loads[self.order[0]] if self.loads else 0
        if load >= HIGH_PERCENT:
            return self.order[0].name, ""
        if self._has_idle_cus():
            return TOO_LITTLE_WORK, ""
        lacking = any(unit.is_needed for unit in self.uncollected)
        if lacking or self.unrated or not self.loads:
            return UNDETERMINED, ""
        idle, waiting = "No unit is near its peak", row[_WAITING]
        if row["total_ns"] and (mean := row["total_ns"] / row["calls"]) < SHORT_NS:
            return TOO_LITTLE_WORK, f"{idle}, and a launch lasts only {mean / 1000:.1f} us."
        if (waiting or 0) >= MOSTLY_WAITING_PERCENT:
            reason = f"{idle}, and waves wait for {min(waiting, 100):.0f}% of their time."
        elif load >= LOW_PERCENT:
            return self.order[0].name, f"{idle}."
        elif round(load) and not self.gpu.uncounted:
            reason = f"{idle}."
        else:
            return UNDETERMINED, "" if round(load) else "The counters show no work."
        limit = row["occupancy_limit_percent"]
        is_thin = row["occupancy_limiter"] == GRID and limit <= THIN_GRID_PERCENT
        return TOO_LITTLE_WORK if is_thin else LATENCY, reason

    def _has_idle_cus(self) -> bool:
        """So many that no unit of a CU can have a high load, while the memory has none either."""
        if self.workgroups_per_cu is None or not (self.loads or self.row["disagree"]):
            return False
        is_memory_known = _BEYOND_L2 in self.loads and _BEYOND_L2 not in self.uncollected
        few = HIGH_PERCENT / 100 if is_memory_known else VERY_FEW_WORKGROUPS
        return bool(self.workgroups_per_cu < few)

    def _ranking(self) -> str:
        def described(unit: Unit) -> str:
            rate = self.row[unit.figure] if unit.figure in RATES.values() else None
            is_hot = unit == _L2 and (self.row["l2_channel_imbalance"] or 0) >= UNEVEN
            detail = (
                " (on its busiest channel)" if is_hot else f" ({rate:,.0f} GB/s)" if rate else ""
            )
            bound = "at least " if self.row[unit.figure] is None else ""
            return f"{unit.name} {bound}{self.loads[unit]:.0f}%{detail}"

        named = [unit for unit in dict.fromkeys(self.order) if round(self.loads[unit])][:3]
        return f"Load: {', '.join(map(described, named))}." if named else ""

    def _remarks(self) -> Iterator[str]:
        row, top = self.row, self.gpu.top_clock
        if is_few := (self.workgroups_per_cu or 1) < 1:
            count, cus = row["workgroups"], self.gpu.agent["cu_count"]
            yield f"A launch has {count:,.0f} workgroup{'s' * (count > 1)} for {cus:.0f} CUs."
        if row["disagree"]:
            yield "The counters and the times disagree, as when passes run different work."
            return
        yield from self._full_units()
        if top and row["clock_rate"] and row["clock_rate"] < LOWERED_CLOCK * top:
            yield f"The clock was lowered to {row['clock_rate']:,.0f} of {top:,.0f} MHz."
        for figure, part in IMBALANCES.items():
            if (row[figure] or 1) >= UNEVEN and not is_few:
                yield f"The busiest {part} has {row[figure]:.1f} times the mean."
        for figure, cause in (("conflict", "Bank conflicts"), ("unaligned", "Misaligned accesses")):
            lost = row[f"lds_{figure}_percent"] or 0
            # Stalls in a nearly idle LDS cost nothing.
            if lost >= MANY_STALLS_PERCENT and self.loads.get(_LDS, 100) >= 10:
                yield f"{cause} take {min(lost, 100):.0f}% of LDS cycles."
        yield from self._occupancy(is_few)

    def _full_units(self) -> Iterator[str]:
        for unit, load in self.loads.items():
            unbounded = self.row[f"{unit.load}_unbounded"]
            if load > 100:
                yield f"Over 100%, the peak that was given for {unit.name} is too low."
            elif unit == _VECTOR_ALU and unbounded > 105:
                yield f"Vector instructions issue in pairs, for {unbounded:.0f}% of the cycles."
            elif unit == _BEYOND_L2 and unbounded > IMPOSSIBLE_PERCENT:
                yield "That is more than the memory gives, so a cache before it serves a part."
            elif unit == _REMOTE and load >= LOW_PERCENT:
                link = self.gpu.peaks[REMOTE].value
                yield (
                    f"{unbounded * link / 100:,.0f} GB/s are of the host's or another GPU's "
                    f"memory, and one link carries {link:,.0f}."
                )

    def _occupancy(self, is_few: bool) -> Iterator[str]:
        row = self.row
        limit, other = row["occupancy_limit_percent"], row["limit_if_halved"]
        if limit and limit <= LOW_OCCUPANCY_PERCENT and not is_few:
            yield f"Occupancy is held to {limit:.3g}% by {row['occupancy_limiter']}."
        if limit and other and other < limit:
            yield f"The occupancy limit is {other:.3g}% if an older profiler halved the registers."
        if row["stated_lds_bytes"] == 0 and (row["lds_instructions"] or row["lds_conflicts"]):
            effect = "an upper bound" if limit else "not known"
            yield (
                f"LDS is used but its size is 0, so the occupancy limit is {effect}: CSV omits "
                "what is asked for at launch, and rocpd has it."
            )

    def _gaps(self) -> Iterator[str]:
        measurable = (unit for unit in self.uncollected if unit.cycles or self.row["total_ns"])
        if missing := [unit for unit in measurable if unit.is_needed]:
            yield f"Counters are missing for {_names(missing)}."
        if self.gpu.uncounted:
            yield f"This GPU has no counter for {_names(self.gpu.uncounted)}."
        if self.unrated and self.row["total_ns"]:
            yield f"No peak is known for {_names(self.unrated)}: pass peaks=."
        if not self.row["total_ns"]:
            yield "Rates need kernel times: add --kernel-trace."


def _names(units: Sequence[Unit]) -> str:
    return ", ".join(unit.name for unit in units)
