"""The goals that a plan can have, and the metrics that each takes."""

from contextlib import suppress

from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.planning.configs import inputs_of
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

# Each figure, with the metrics or formulas that give it, the best first.
Figures = dict[str, tuple[str, ...]]


def _total(*counters: str) -> str:
    return "+".join(f"{counter}_sum" for counter in counters)


def _vector(*kinds: str) -> tuple[str]:
    return (_total(*(f"SQ_INSTS_VALU_{kind}" for kind in kinds)),)


def _of_type(bits: int) -> tuple[str]:
    return _vector(*(f"{operation}_F{bits}" for operation in ("ADD", "MUL", "FMA", "TRANS")))


def _addressed(way: str) -> tuple[str, ...]:
    flat, buffer = (f"TA_{kind}_{way}_WAVEFRONTS" for kind in ("FLAT", "BUFFER"))
    return _total(flat, buffer), _total(flat)


# What advice rests on beside the figures of a verdict. All but the last two are totals.
ADVICE_FIGURES: Figures = {
    "waves": ("SQ_WAVES_sum", "Wavefronts"),
    "loads": ("SQ_INSTS_VMEM_RD_sum", *_addressed("READ"), "SQ_INSTS_TEX_LOAD_sum"),
    "stores": ("SQ_INSTS_VMEM_WR_sum", *_addressed("WRITE"), "SQ_INSTS_TEX_STORE_sum"),
    # As the address units saw them, which is where requests to L2 begin.
    "addressed_loads": (_addressed("READ")[0], "SQ_INSTS_VMEM_RD_sum", _addressed("READ")[1]),
    "addressed_stores": (_addressed("WRITE")[0], "SQ_INSTS_VMEM_WR_sum", _addressed("WRITE")[1]),
    "l2_reads": ("TCP_TCC_READ_REQ_sum",),
    "l2_writes": ("TCP_TCC_WRITE_REQ_sum",),
    "l2_requests": (_total("TCC_HIT", "TCC_MISS"), "TCC_REQ_sum", _total("GL2C_HIT", "GL2C_MISS")),
    "l2_atomics": ("TCC_ATOMIC_sum",),
    "atomic_stall_cycles": ("TCP_ATOMIC_TAGCONFLICT_STALL_CYCLES_sum",),
    "lds_atomic_stall_cycles": ("SQ_LDS_ADDR_CONFLICT_sum",),
    "read_bytes": ("beyond_l2_read_bytes",),
    "written_bytes": ("beyond_l2_write_bytes",),
    "vector_instructions": ("SQ_INSTS_VALU_sum",),
    "scalar_instructions": ("SQ_INSTS_SALU_sum",),
    "lds_instruction_count": ("SQ_INSTS_LDS_sum",),
    "matrix_work": ("matrix_busy_cycles", "SQ_INSTS_MFMA_sum", "matrix_flops"),
    **{f"fma{bits}_instructions": _vector(f"FMA_F{bits}") for bits in (16, 32, 64)},
    "fp32_instructions": _of_type(32),
    "fp64_instructions": (*_of_type(64), *_vector("DP")),
    "transcendental_instructions": _vector("TRANS_F16", "TRANS_F32", "TRANS_F64"),
    "int32_instructions": _vector("INT32"),
    "int64_instructions": _vector("INT64"),
    "conversion_instructions": _vector("CVT"),
    "lanes_percent": ("VALUUtilization",),
    # Where the GPU is not described, this is still in proportion to the clock.
    "cycle_rate": ("1000*GRBM_GUI_ACTIVE_sum/duration_ns",),
}

_ROOFLINE = (
    *("flops", "matrix_int8_ops", "lds_bytes_moved", "l1_bytes", "l2_bytes"),
    *("beyond_l2_read_bytes", "beyond_l2_write_bytes"),
)
_VERDICT = (
    *_ROOFLINE,
    *("vector_alu_busy_percent", "matrix_busy_percent", "scalar_busy_percent"),
    *("vector_memory_busy_percent", "LdsUtil", "lds_conflict_percent", "lds_unaligned_percent"),
    *("l1_hit_percent", "l2_hit_percent", "remote_read_percent", "remote_write_percent"),
    *("xcc_imbalance", "engine_imbalance", "l2_channel_imbalance"),
    *("clock_rate", "occupancy_percent", "WAVE_DEP_WAIT", "VALUBusy", "MfmaUtil"),
)
GOALS: dict[str, list[tuple[str, ...]]] = {
    "roofline": [(name,) for name in _ROOFLINE],
    "verdict": [(name,) for name in _VERDICT],
    "advice": [*((name,) for name in _VERDICT), *ADVICE_FIGURES.values()],
}


def is_goal(catalog: Catalog, name: object) -> bool:
    """A metric that the user has given a goal's name keeps it."""
    return isinstance(name, str) and name in GOALS and not catalog.find(name)


def metrics_of(catalog: Catalog, goal: str) -> list[str]:
    """Those of the goal that this GPU can count."""
    if goal == "roofline" and not catalog.find("flops"):
        raise ProfilerError(
            f"{catalog.agent.architecture} has no counters of floating-point operations, so it has "
            "no roofline. Plan for the goal verdict.",
            Status.METRIC_NOT_VALID_FOR_AGENT,
        )
    return list(filter(None, (countable(catalog, choices) for choices in GOALS[goal])))


def countable(catalog: Catalog, choices: tuple[str, ...]) -> str | None:
    """The first that the GPU has the counters for."""
    for formula in choices:
        with suppress(ProfilerError):
            inputs_of(catalog, [formula])
            return formula
    return None
