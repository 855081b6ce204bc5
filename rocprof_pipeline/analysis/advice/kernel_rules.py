"""The rules about one kernel. docs/advice.md has their thresholds."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import polars as pl

from rocprof_pipeline.analysis.advice.rule import Found, Rule, declare
from rocprof_pipeline.analysis.kernels import Kernel
from rocprof_pipeline.analysis.peaks import GIVEN, REMOTE, published
from rocprof_pipeline.analysis.verdicts import (
    CLEARLY_REMOTE_PERCENT,
    LATENCY,
    LOWERED_CLOCK,
    MOSTLY_WAITING_PERCENT,
    SHORT_NS,
    UNEVEN,
)
from rocprof_pipeline.analysis.wording import counted, size_text, time_text
from rocprof_pipeline.counters.gpus import top_clock

RULES: list[Rule] = []
rule = partial(declare, RULES)

# What starting and draining the GPU take of any kernel.
FIXED_NS = 4000
# These rest on the launch, and so hold even where counters and times are of unlike runs.
OF_THE_LAUNCH = ("spills", "low_occupancy", "few_workgroups", "tail")
# This one is worth saying because so little is left to save.
ALWAYS_SAID = ("memory_roof",)

_ALU, _SCALAR, _LDS = "vector ALU", "scalar unit", "LDS"
_MEMORY = _VECTOR_MEMORY, _L2, _BEYOND = "vector memory", "L2", "beyond L2"
_ON_A_CU = (_ALU, "matrix", _SCALAR, _VECTOR_MEMORY, _LDS)
_HIGH, _SATURATED = 0.6, 0.7
# Below this, the counted cycles outlast the kernel, and say little of its clock or its waits.
_LONG_NS = 100_000
_WIDEST_ACCESS = 16
# The share of the published bandwidth that AMD's own benchmark reaches.
_ATTAINABLE = 0.8
_READS_MORE = re.compile(r"(?i)reduc|gem[mv]|mat_?mul|mul_mat|Cijk_|conv|attn|attention|fmha")
# The libraries have weighed other tiles for these GEMMs, and the user chooses no grid.
_TUNED_GEMM = re.compile(r"(?:Custom_)?Cijk_|igemm_(?:fwd|bwd|wrw)_|sm\d+_xmma_|nvjet_")


@rule(
    "Let neighbouring lanes touch neighbouring addresses: split arrays of structures, or "
    "transpose through LDS. A true gather cannot be reordered.",
    needs="addressed_loads l2_reads",
    relieves=_MEMORY,
)
def scattered_access(k: Kernel) -> Found:
    family, said, excess = k.gpus.family, [], 0.0
    for way, one in (("read", "load"), ("write", "store")) if family else ():
        requests, instructions = f"l2_{way}s", f"addressed_{one}s"
        size = getattr(family, f"{way}_request_bytes")
        most = 64 * _WIDEST_ACCESS // size
        # Misalignment adds one or two.
        if k[requests] and k[instructions] and (each := k[requests] / k[instructions]) > most + 2:
            excess += k[requests] - most * k[instructions]
            said.append(
                f"A {one} makes {each:.0f} {way}s of L2, and a contiguous one {most} at most."
            )
    if not said:
        return None
    wasted = excess / (k["l2_reads"] + (k["l2_writes"] or 0))
    load = max((k.loads[unit] for unit in _MEMORY if unit in k.loads), default=None)
    return " ".join(said), None if load is None else wasted * load


@rule(
    "If the input is about as large as the output, it is fetched again and again: tile, keep a "
    "sliding window in registers, or run workgroups that share data together on one XCD.",
    needs="read_bytes written_bytes",
    relieves=_MEMORY,
)
def repeated_fetch(k: Kernel) -> Found:
    read, written, load = k["read_bytes"], k["written_bytes"], k.loads.get(_BEYOND)
    items = sum((shape["grid_size"] or 0) * shape["calls"] for shape in k.shapes)
    ratio = read / written if written else math.inf
    # Reductions and products rightly read more than they write, as does a sum of two or three.
    is_reduction = ratio > 32 or written < items or _READS_MORE.search(k["kernel_name"] or "")
    has_several_inputs = any(math.isclose(ratio, inputs, rel_tol=0.025) for inputs in (2, 3))
    if ratio < 1.5 or is_reduction or has_several_inputs or k["matrix_work"]:
        return None
    if load is not None and load < 0.5:
        return None
    sizes = (size_text(amount / k["calls"]) for amount in (read, written))
    evidence = "A launch reads {} beyond L2 and writes {}".format(*sizes)
    return f"{evidence}: {ratio:.2f} times as much.", load and (read - written) / (read + written)


@rule(
    "Move fewer bytes: fuse with the producer or the consumer, store narrower types, or recompute "
    "instead of storing. Faster arithmetic will not help.",
    needs="beyond_l2_bandwidth",
    relieves=_MEMORY,
)
def memory_roof(k: Kernel) -> Found:
    in_force, rate = k.gpus.kind.peaks.get("beyond_l2"), k["beyond_l2_bandwidth"]
    if in_force is None or (k.mean_ns or 0) < SHORT_NS:
        return None
    stated = published(k.gpus.kind.properties).get("beyond_l2", in_force)
    peak = in_force.value if in_force.source == GIVEN else stated.value
    if rate < _SATURATED * peak:
        return None
    is_measured = in_force.source in (GIVEN, "roofline.csv")
    attainable = in_force.value if is_measured else _ATTAINABLE * peak
    evidence = f"It moves {rate:,.0f} GB/s beyond L2, {rate / peak:.0%} of the peak of {peak:,.0f}."
    return evidence, max(1 - rate / attainable, 0)


@rule(
    "Load 16 bytes a lane, keep reused values in registers or LDS, and give each work-item "
    "several outputs.",
    needs="vector_memory_busy_percent l2_bandwidth beyond_l2_read_bandwidth",
    relieves=[_VECTOR_MEMORY],
)
def small_loads(k: Kernel) -> Found:
    load = k.loads.get(_VECTOR_MEMORY, 0)
    behind = [k.loads.get(unit, 1) for unit in (_L2, _BEYOND)]
    if load < _SATURATED or max(*behind, k.loads.get("remote memory", 0)) >= _HIGH:
        return None
    levels = "L2 is at {:.0%} and beyond L2 at {:.0%}".format(*behind)
    return f"The address units are {load:.0%} busy, while {levels}.", load - k.busiest(
        [_VECTOR_MEMORY]
    )


def _lds_stalls(figure: str, cause: str, k: Kernel) -> Found:
    lost, load = min(k[figure], 100) / 100, k.loads.get(_LDS)
    if load is None or lost < 0.1:
        return None
    return f"{cause} take {lost:.0%} of the cycles of LDS, whose load is {load:.0%}.", lost * load


@rule(
    "Permute columns with an XOR of the row, or pad rows by a whole access width. Padding by one "
    "element can misalign wide reads.",
    needs="lds_conflict_percent",
    relieves=[_LDS],
)
def lds_conflicts(k: Kernel) -> Found:
    return _lds_stalls("lds_conflict_percent", "Bank conflicts", k)


@rule(
    "Align each LDS access to its own width: pad rows by a multiple of 16 bytes, or permute "
    "columns with an XOR of the row instead of padding.",
    needs="lds_unaligned_percent",
    relieves=[_LDS],
)
def lds_misaligned(k: Kernel) -> Found:
    return _lds_stalls("lds_unaligned_percent", "Misaligned accesses", k)


@rule(
    "Declare the true workgroup size with __launch_bounds__, shrink tiles and unrolling, index "
    "local arrays with constants, and inline calls.",
    relieves=[_VECTOR_MEMORY],
)
def spills(k: Kernel) -> Found:
    shape = max(k.shapes, key=lambda its: (its["scratch_bytes"] or 0, its["vgpr_spills"] or 0))
    scratch, spilled = shape["scratch_bytes"], shape["vgpr_spills"]
    # Without scratch, registers were spilled into accumulation registers, which costs little.
    if not (spilled if scratch is None else scratch) or (k.mean_ns or math.inf) < FIXED_NS * 2:
        return None
    evidence = f"A work-item has {scratch or 0:,} bytes of scratch"
    if spilled:
        evidence = f"The compiler spilled {counted(spilled, 'vector register')}"
        evidence += f" to {scratch:,} bytes of scratch" if scratch else ""
    elif spilled == 0:
        evidence += " for arrays or calls, as no register is spilled"
    if not k["waves"] or k["stores"] is None:
        unknown = "what that costs" if spilled else "whether it is used"
        return f"{evidence}; only counters can tell {unknown}.", None
    each, loads = k["stores"] / k["waves"], k["loads"] or 0
    if each <= 4:  # No more than an output takes, so the scratch is hardly touched.
        return None
    evidence += f", and a wave makes {each:,.0f} stores."
    if k["written_bytes"]:
        evidence += f" A launch writes {size_text(k['written_bytes'] / k['calls'])} beyond L2."
    # At most, all but one store are spills, and each is loaded again.
    excess = k["stores"] - k["waves"]
    share = (excess + min(excess, loads)) / (k["stores"] + loads)
    return evidence, share * k.loads[_VECTOR_MEMORY] if _VECTOR_MEMORY in k.loads else None


def _next_step(k: Kernel) -> tuple[str, float] | None:
    """What would let one more workgroup in, and the share by which that raises the waves."""
    shape, family = k.shapes[0], k.gpus.family
    if family is None or not shape["resident"] or not k.gpus.cus:
        return None
    has = family.resources
    groups = round(shape["resident"] / k.gpus.cus * has.pooled_cus)
    if shape["room_limiter"] == "LDS":
        most = has.pooled_cus * has.lds_kib * 1024 // (groups + 1)
        most -= most % has.lds_granule
        step = f"{shape['lds_bytes']:,} bytes of LDS; one more workgroup fits at {most:,}"
    elif shape["room_limiter"] == "vector registers":
        group_waves = math.ceil(shape["workgroup_size"] / family.wave_sizes[0])
        waves = math.ceil((groups + 1) * group_waves / (family.simds_per_cu * has.pooled_cus))
        most = has.vgprs // waves // has.vgpr_granule * has.vgpr_granule
        step = f"{shape['registers']} vector registers; the next step is at {most}"
    else:
        return None
    return step, 1 / (groups + 1)


def _is_held_down(k: Kernel) -> bool:
    room, measured = k.shapes[0]["room_percent"], k["occupancy_percent"]
    is_full = bool(room and measured and room <= 50 and measured >= 0.7 * room)
    return is_full and _next_step(k) is not None


@rule(
    "Get under the next step, with smaller tiles, less unrolling or __launch_bounds__. Check that "
    "this does not spill.",
    needs="occupancy_percent waiting_percent",
)
def low_occupancy(k: Kernel) -> Found:
    if not k.loads or k.busiest() >= _HIGH or k["waiting_percent"] < 50 or not _is_held_down(k):
        return None
    step, gain = _next_step(k) or ("", 0)
    evidence = (
        f"Occupancy is {k['occupancy_percent']:.3g}%, and waves wait for "
        f"{min(k['waiting_percent'], 100):.0f}% of their time. It is held to "
        f"{k.shapes[0]['room_percent']:.3g}% by {step}."
    )
    return evidence, min(gain, 1 - k.busiest())


def _by_shape(
    k: Kernel, idle: Callable[[Mapping[str, Any]], float]
) -> tuple[list[Mapping[str, Any]], str, float]:
    """The shapes that leave CUs idle, how much of the kernel they are, and the share to save."""
    long = (s for s in k.shapes if s["workgroups"] and s["total_ns"] >= SHORT_NS * s["calls"])
    shapes: list[Mapping[str, Any]] = [shape for shape in long if idle(shape)]
    if not shapes or _runs_beside_others(k):
        return [], "", 0
    saved = sum(min(idle(s) * s["total_ns"], s["total_ns"] - FIXED_NS * s["calls"]) for s in shapes)
    launches = counted(sum(shape["calls"] for shape in shapes), "launch", "launches")
    time = time_text(sum(shape["total_ns"] for shape in shapes))
    return shapes, f"in {launches} of {time} in all", saved / k["total_ns"]


def _runs_beside_others(k: Kernel) -> bool:
    return bool(k.gpus.overlapping.get(k["kernel_name"], 0) > 0.5)


@rule(
    "Launch more workgroups: smaller tiles, a split of the reduced dimension, or a larger batch. "
    "Or run independent kernels in other streams.",
    relieves=_ON_A_CU,
)
def few_workgroups(k: Kernel) -> Found:
    return None if _is_tuned(k) else _idle_cus(k)


def _is_tuned(k: Kernel) -> bool:
    return bool(_TUNED_GEMM.match(k["kernel_name"] or ""))


def _idle_cus(k: Kernel) -> Found:
    cus, pooled = k.gpus.cus, k.gpus.family.resources.pooled_cus if k.gpus.family else 1
    if not cus:
        return None
    shapes, where, share = _by_shape(
        k, lambda s: 1 - s["workgroups"] / cus if s["workgroups"] * pooled < cus else 0
    )
    if not shapes:
        return None
    least, most = (pick(shape["workgroups"] for shape in shapes) for pick in (min, max))
    count = f"{least:,.0f} to " * (least < most) + counted(most, "workgroup")
    return f"It has {count} for {cus:.0f} CUs, {where}.", share


@rule(
    "Pick a tile size that makes the rounds whole, or launch only as many workgroups as fit and "
    "let them draw work from a list.",
    relieves=_ON_A_CU,
)
def tail(k: Kernel) -> Found:
    def idle(shape: Mapping[str, Any]) -> float:
        rounds = shape["workgroups"] / (shape["resident"] or math.inf)
        if not (1 < rounds < 5 and 0 < rounds % 1 <= 0.5):
            return 0
        # A last round that still reaches every CU runs faster than a full one.
        leaves_cus_idle = shape["workgroups"] % shape["resident"] < (k.gpus.cus or 0)
        is_long = shape["total_ns"] >= _LONG_NS * shape["calls"] and rounds % 1 <= 0.3
        return 1 - rounds / math.ceil(rounds) if leaves_cus_idle or is_long else 0

    if _is_tuned(k):
        return None
    shapes, where, share = _by_shape(k, idle)
    if not shapes or (k["occupancy_percent"] or 0) >= 0.8 * shapes[0]["room_percent"]:
        return None
    count, resident = shapes[0]["workgroups"], shapes[0]["resident"]
    rounds = f"{count:,.0f} workgroups where {resident:,.0f} fit at once"
    return f"{rounds} leave {count % resident:,.0f} for the last round, {where}.", share


@rule(
    "Group like work in a wave, branch on values that a wave shares, and make the workgroup size "
    "a multiple of the wave size.",
    relieves=[_ALU],
)
def idle_lanes(k: Kernel) -> Found:
    shape, load = k.shapes[0], k.loads.get(_ALU)
    wave, size = k.gpus.family.wave_sizes[0] if k.gpus.family else 64, shape["workgroup_size"]
    if k["lanes_percent"] is not None:
        if load is None or load < 0.3 or k["lanes_percent"] >= 80:
            return None
        on = k["lanes_percent"] / 100
        lanes = f"{on * wave:.0f} of {wave} lanes are on"
        return f"{lanes}, at a vector ALU load of {load:.0%}.", (1 - on) * load
    fills_gpu = (shape["workgroups"] or 0) >= (k.gpus.cus or math.inf)
    if not (k.gpus.family and size and fills_gpu and (k.mean_ns or 0) >= SHORT_NS):
        return None
    on = size / (math.ceil(size / wave) * wave)
    evidence = f"A workgroup of {size} fills {on:.0%} of the lanes of its waves of {wave}."
    return (evidence, None if load is None else (1 - on) * load) if on < 0.8 else None


def _peak_ratio(k: Kernel, slower: str, faster: str) -> float | None:
    peaks = k.gpus.kind.peaks
    return peaks[slower].value / peaks[faster].value if {slower, faster} <= peaks.keys() else None


@rule(
    "If this is a matrix product, call hipBLASLt or rocBLAS, or write it with rocWMMA, Composable "
    "Kernel or Triton's dot. FP32 gains only if 16-bit inputs will do.",
    needs="matrix_work fma32_instructions vector_instructions read_bytes",
    relieves=[_ALU],
)
def matrix_unused(k: Kernel) -> Found:
    bits = max((16, 32, 64), key=lambda bits: k[f"fma{bits}_instructions"] or 0)
    count, moved = k[f"fma{bits}_instructions"], k["read_bytes"] + (k["written_bytes"] or 0)
    fused, load = count / (k["vector_instructions"] or math.inf), k.loads.get(_ALU, 0)
    ratio = _peak_ratio(k, f"vector_fp{bits}", "matrix_fp64" if bits == 64 else "matrix_fp16")
    flops = 2 * 64 * count
    if k["matrix_work"] or fused < 0.5 or flops < 10 * moved or not ratio:
        return None
    evidence = f"No matrix instruction ran, though {fused:.0%} of vector instructions are FP{bits}"
    evidence += " multiply-adds" + (f", at {flops / moved:,.0f} FLOPs a byte." if moved else ".")
    return evidence, (1 - ratio) * load


@rule(
    "Unless FP64 is meant, write 1.0f and sqrtf, and compile with -Wdouble-promotion.",
    needs="fp64_instructions vector_instructions",
    relieves=[_ALU],
)
def accidental_fp64(k: Kernel) -> Found:
    wide, narrow, every = k["fp64_instructions"], k["fp32_instructions"], k["vector_instructions"]
    ratio, conversions = _peak_ratio(k, "vector_fp64", "vector_fp32"), k["conversion_instructions"]
    if not (wide and every and ratio):
        return None
    # Radeon counts neither FP32 nor conversions, so there FP64 must be the lesser part.
    is_mixed = wide < every / 2 if narrow is None else narrow >= wide / 10
    if not is_mixed or (conversions is not None and conversions < wide / 50):
        return None
    evidence = f"{wide / every:.0%} of vector instructions are FP64"
    if narrow and conversions:
        evidence += f", beside {narrow / every:.0%} FP32 and {conversions / every:.0%} conversions"
    of_time = wide / ratio / (wide / ratio + max(every - wide, 0))
    return f"{evidence}.", of_time * (1 - ratio) * k.loads.get(_ALU, 0)


COSTLY = {
    "transcendental_instructions": "transcendental",
    "int32_instructions": "32-bit integer",
    "int64_instructions": "64-bit integer",
    "conversion_instructions": "conversions",
}


@rule(
    "Use fast-math or intrinsics where accuracy allows, 32-bit indices, divisors that are known "
    "at compile time, and unrolling.",
    needs="vector_alu_busy_percent",
    relieves=[_ALU, _SCALAR],
)
def costly_arithmetic(k: Kernel) -> Found:
    scalar, load = k.loads.get(_SCALAR, 0), k.loads.get(_ALU, 0)
    if scalar >= _HIGH and scalar == k.busiest():
        return f"The scalar unit is the busiest, at {scalar:.0%}.", scalar - k.busiest([_SCALAR])
    figure = max(COSTLY, key=lambda figure: k[figure] or 0)
    share = min((k[figure] or 0) / (k["vector_instructions"] or math.inf), 1)
    if load < _SATURATED or share < 0.15:
        return None
    kind = f"{share:.0%} of its instructions are {COSTLY[figure]}"
    return f"The vector ALU is {load:.0%} busy, and {kind}.", share * load


@rule(
    "Reduce within the wave and the workgroup first, or keep several copies of the target. On "
    "gfx90a, -munsafe-fp-atomics allows hardware float atomics.",
    needs="l2_atomics l2_requests",
    relieves=(*_MEMORY, _LDS),
)
def atomics(k: Kernel) -> Found:
    share = k["l2_atomics"] / (k["l2_requests"] or math.inf)
    evidence = f"{share:.0%} of L2's requests are atomic"
    in_l1 = k.share_of_cycles("atomic_stall_cycles")
    in_lds = k.share_of_cycles("lds_atomic_stall_cycles") or 0
    if in_lds >= max(in_l1 or 0, 0.05):
        return f"Atomics on one LDS address stall {min(in_lds, 1):.0%} of the cycles.", in_lds
    if in_l1 and in_l1 >= 0.05:
        return f"{evidence}, and they stall {min(in_l1, 1):.0%} of the cycles.", in_l1
    # Atomics on distinct addresses neither stall nor crowd one channel.
    if share < 0.25 or (in_l1 is not None and (k["l2_channel_imbalance"] or 1) < UNEVEN):
        return None
    load = k.loads.get(_L2, 0)
    return f"{evidence}, at an L2 load of {load:.0%}.", share * load


@rule(
    "Pad leading dimensions that are large powers of two, by 128 elements for instance, or start "
    "workgroups at different offsets.",
    needs="l2_channel_imbalance",
    relieves=[_VECTOR_MEMORY, _L2],
)
def uneven_channels(k: Kernel) -> Found:
    imbalance, load = k["l2_channel_imbalance"], k.loads.get(_L2)
    if imbalance < UNEVEN or load is None or (k["workgroups"] or math.inf) < (k.gpus.cus or 0):
        return None
    evidence = (
        f"The busiest L2 channel has {imbalance:.1f} times the mean, and a load of {load:.0%}."
    )
    return evidence, (1 - 1 / imbalance) * load


@rule(
    "Copy the data to this GPU once, or prefetch managed memory with hipMemPrefetchAsync.",
    needs="remote_read_percent",
    relieves=(*_MEMORY, "remote memory"),
)
def remote_memory(k: Kernel) -> Found:
    way = max(("read", "write"), key=lambda way: k[f"remote_{way}_percent"] or 0)
    share, link = k[f"remote_{way}_percent"], k.gpus.kind.peaks.get(REMOTE)
    if share < CLEARLY_REMOTE_PERCENT or link is None or "remote memory" not in k.loads:
        return None
    load = k.loads["remote memory"]
    evidence = (
        f"{share:.0f}% of its {way}s beyond L2 are of the host's or another GPU's memory, which "
        f"fills {load:.0%} of a link of {link.value:,.0f} GB/s."
    )
    return evidence, load


@rule(
    "Warm the GPU up before measuring, and check its power limit and performance level.",
    needs="cycle_rate",
    relieves=(*_ON_A_CU, _L2),
)
def lowered_clock(k: Kernel) -> Found:
    # A tuned matrix kernel is held down by its own power, and is finished.
    if (k.mean_ns or 0) < _LONG_NS or k.loads.get("matrix", 0) >= _HIGH:
        return None
    if (top := top_clock(k.gpus.agent)) and (clock := k["clock_rate"]):
        evidence = f"The clock was {clock:,.0f} of {top:,.0f} MHz."
    elif not top:
        long = k.gpus.frame.filter(pl.col("total_ns") >= _LONG_NS * pl.col("calls"))
        clock, top = k["cycle_rate"], max(long["cycle_rate"].drop_nulls())
        evidence = f"It counted {clock:,.0f} cycles a microsecond, and another kernel {top:,.0f}."
    else:
        return None
    return (evidence, 1 - clock / top) if 0 < clock < LOWERED_CLOCK * top else None


@rule(
    "Issue several loads before using any, double-buffer through LDS, and use fewer barriers.",
    needs="waiting_percent",
)
def latency(k: Kernel) -> Found:
    waiting = k["waiting_percent"]
    if k["verdict"] != LATENCY or waiting < MOSTLY_WAITING_PERCENT or _is_held_down(k):
        return None
    if (k.mean_ns or 0) < _LONG_NS / 2 or _idle_cus(k):
        return None
    evidence = (
        f"No unit has a load over {k.busiest():.0%}, and waves wait for "
        f"{min(waiting, 100):.0f}% of their time."
    )
    return evidence, 1 - k.busiest()
