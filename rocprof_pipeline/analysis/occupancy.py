"""How many waves of a kernel can be resident, and which resource sets that number."""

from collections.abc import Sequence

import polars as pl

from rocprof_pipeline.analysis.answers import TOTAL_NS, timed
from rocprof_pipeline.counters.gpus import HALVED_VGPRS, Family, family_of, has_fault
from rocprof_pipeline.tables.agents import Agent

GRID = "grid size"

_SHAPE = ["kernel_key", "grid_size", "workgroup_size", "lds_bytes"]
_VECTOR, _ACCUMULATION = pl.col("vgpr_count"), pl.col("accum_vgpr_count").fill_null(0)
# Else the counts are from the code object, and true.
_OF_PROFILER = pl.col("used_vgprs").is_null()
_SIZE = pl.when(pl.col("workgroup_size") > 0).then("workgroup_size")
_WORKGROUPS = pl.when(pl.col("grid_size") > 0).then((pl.col("grid_size") / _SIZE).ceil())


def by_shape(dispatches: pl.LazyFrame, by: Sequence[str]) -> pl.LazyFrame:
    """The `calls` and the `total_ns` of each way in which a group was launched."""
    # A kernel's key tells its name, and is quicker to group by.
    named = [name for name in by if name in ("kernel_name", "short_name")]
    keys = (name for name in dict.fromkeys([*by, *_SHAPE, "scratch_bytes"]) if name not in named)
    figures = {"calls": pl.len().cast(pl.Int64), "total_ns": TOTAL_NS}
    return timed(dispatches).group_by(keys).agg(*map(pl.first, named), **figures)


def occupancy_limits(
    launches: pl.LazyFrame,
    kernels: pl.LazyFrame,
    agent: Agent,
    by: Sequence[str],
    *,
    halved: bool | None = False,
) -> pl.LazyFrame:
    """The occupancy limit and its limiter, and more, of each group's costliest launch shape.

    `launches` are of `by_shape`, and `halved` is what `registers_are_halved` says. Where that
    cannot tell, the registers are taken as they are, and `limit_if_halved` has the other reading.
    """
    registers = kernels.select(
        "kernel_key", "vgpr_count", "accum_vgpr_count", "sgpr_count", "used_vgprs"
    )
    shapes = (
        launches.group_by(*dict.fromkeys([*by, *_SHAPE]))
        .agg(cost=pl.sum("total_ns"))
        .sort("cost", *_SHAPE, descending=True, nulls_last=True)
        .unique(by, keep="first")
        .join(registers, on="kernel_key", how="left")
    )
    limit, limiter = _least(agent, 2 if halved else 1)
    return shapes.select(
        *by,
        occupancy_limit_percent=limit,
        occupancy_limiter=limiter,
        limit_if_halved=_least(agent, 2)[0] if halved is None else pl.lit(None, pl.Float64),
        workgroups=_WORKGROUPS,
        stated_lds_bytes="lds_bytes",
    )


def launch_shapes(launches: pl.LazyFrame, kernels: pl.LazyFrame, agent: Agent) -> pl.LazyFrame:
    """The rows of `by_shape` with their resources, the costliest first.

    `resident` is how many of its workgroups the GPU has room for at once.
    """
    factor = 2 if registers_are_halved(kernels, agent) else 1
    family, cus = family_of(agent.architecture), agent.properties.get("cu_count")
    resident: pl.Expr = pl.lit(None, pl.Float64)
    room, limiter = _least(agent, factor, without=GRID)
    if family and cus:
        slots = cus * family.simds_per_cu * family.resources.waves_per_simd
        resident = (room / 100 * slots / (_SIZE / family.wave_sizes[0]).ceil()).round()
    resources = kernels.select("kernel_key", "^.*gpr_count$", "used_vgprs", "^.*gpr_spills$")
    return (
        launches.join(resources, on="kernel_key", how="left")
        .with_columns(pl.col("total_ns").fill_null(0))
        .sort("total_ns", "calls", *_SHAPE, descending=True, nulls_last=True)
        .with_columns(
            workgroups=_WORKGROUPS,
            resident=resident,
            room_percent=room,
            room_limiter=limiter,
            # Profilers move registers from one column to the other, so only their sum is sound.
            registers=_registers(family, factor),
        )
    )


def registers_are_halved(kernels: pl.LazyFrame, agent: Agent) -> bool | None:
    """Whether the profiler wrote half of each kernel's vector registers; None if it may have.

    Such a profiler wrote no accumulation registers, and totals that the hardware cannot give out.
    """
    family = family_of(agent.architecture)
    if family is None or not has_fault(agent.architecture, HALVED_VGPRS):
        return False
    is_sound, is_odd = (
        kernels.filter(_OF_PROFILER)
        .select(
            sound=((_ACCUMULATION > 0) | (family.resources.vgprs < 2 * _VECTOR)).any()
            | (pl.len() == 0),
            odd=(_VECTOR % family.resources.vgpr_granule > 0).any(),
        )
        .collect()
        .row(0)
    )
    return False if is_sound else is_odd or None


def _least(agent: Agent, vgpr_factor: int, without: str = "") -> tuple[pl.Expr, pl.Expr]:
    family = family_of(agent.architecture)
    if family is None or not agent.properties.get("cu_count"):
        return pl.lit(None, pl.Float64), pl.lit(None, pl.String)
    limits = _limits(family, agent["cu_count"], vgpr_factor)
    limits.pop(without, None)
    least = pl.min_horizontal(limits.values())
    limiter = pl.coalesce(
        pl.when(share == least).then(pl.lit(why)) for why, share in limits.items()
    )
    # A kernel that ran had room for a workgroup, so a limit of 0 means that a figure is wrong.
    known = pl.when(*(share > 0 for share in limits.values()))
    return known.then(100 * least), known.then(limiter)


def _limits(family: Family, cus: float, vgpr_factor: int) -> dict[str, pl.Expr]:
    """The share of the wave slots that each resource allows, on the CUs of a workgroup."""
    has = family.resources
    simds = family.simds_per_cu * has.pooled_cus
    slots = simds * has.waves_per_simd
    group_waves = (_SIZE / family.wave_sizes[0]).ceil()
    vgprs = _rounded_up(_registers(family, vgpr_factor).clip(1), has.vgpr_granule)
    lds = _rounded_up(pl.col("lds_bytes"), has.lds_granule).clip(1)

    def in_whole_groups(waves: pl.Expr) -> pl.Expr:
        return waves // group_waves * group_waves

    waves = {
        "nothing": pl.lit(slots),
        "workgroup size": in_whole_groups(pl.lit(slots)),
        "vector registers": in_whole_groups(has.vgprs // vgprs * simds),
    }
    if has.sgprs:
        sgprs = pl.col("sgpr_count").clip(1, has.most_sgprs)
        waves["scalar registers"] = in_whole_groups(has.sgprs // sgprs * simds)
    waves["LDS"] = has.pooled_cus * has.lds_kib * 1024 // lds * group_waves
    waves[GRID] = _WORKGROUPS * group_waves * has.pooled_cus / cus
    return {resource: count / slots for resource, count in waves.items()}


def _registers(family: Family | None, factor: int) -> pl.Expr:
    apart = family and family.resources.accumulation_file
    stated = pl.max_horizontal(_VECTOR, _ACCUMULATION) if apart else _VECTOR + _ACCUMULATION
    return pl.when(_OF_PROFILER).then(factor * stated).otherwise(stated)


def _rounded_up(amount: pl.Expr, granule: int) -> pl.Expr:
    return (amount + granule - 1) // granule * granule
