"""How often each hardware counter ticks while a simulated kernel runs.

All rates follow from a kernel's few traits, so they agree with one another as real ones do.
"""

import math

from rocprof_pipeline.capture.simulated.program import Kernel
from rocprof_pipeline.counters.gpus import BUBBLE_READS_ZERO, Family, products_of, top_clock
from rocprof_pipeline.tables.agents import Agent

# Bytes beyond L2 for one CU in one cycle, where the memory's bandwidth is not published.
_USUAL_MEMORY_RATE = 4.0

# Cycles from issue to end, by the level counter and the counter of what it waits for.
_LATENCIES = {
    "accumulate(SQ_INST_LEVEL_VMEM,HIGH_RES)": ("SQ_INSTS_VMEM", 420),
    "accumulate(SQ_INST_LEVEL_LDS,HIGH_RES)": ("SQ_INSTS_LDS", 64),
    "accumulate(SQ_INST_LEVEL_SMEM,HIGH_RES)": ("SQ_INSTS_SMEM_NORM", 90),
    "accumulate(SQ_IFETCH_LEVEL,HIGH_RES)": ("SQ_IFETCH", 20),
    "TCP_TCP_LATENCY": ("TCP_TA_TCP_STATE_READ", 380),
    "TCP_TCC_READ_REQ_LATENCY": ("TCP_TCC_READ_REQ", 300),
    "TCP_TCC_WRITE_REQ_LATENCY": ("TCP_TCC_WRITE_REQ", 200),
    "TCC_EA_RDREQ_LEVEL": ("TCC_EA_RDREQ", 450),
    "TCC_EA_WRREQ_LEVEL": ("TCC_EA_WRREQ", 280),
}

# Counters that are exact sums of others, instance by instance.
SUMS = {
    "TCC_REQ": ("TCC_HIT", "TCC_MISS"),
    "SQ_INSTS_VMEM": ("SQ_INSTS_VMEM_RD", "SQ_INSTS_VMEM_WR"),
    "SQ_INSTS": (
        "SQ_INSTS_VALU",
        "SQ_INSTS_SALU",
        "SQ_INSTS_SMEM",
        "SQ_INSTS_VMEM",
        "SQ_INSTS_LDS",
        "SQ_INSTS_BRANCH",
    ),
    "SQC_DCACHE_REQ": ("SQC_DCACHE_HITS", "SQC_DCACHE_MISSES"),
    "SQC_ICACHE_REQ": ("SQC_ICACHE_HITS", "SQC_ICACHE_MISSES"),
    "TCP_TOTAL_ACCESSES": ("TCP_TOTAL_READ", "TCP_TOTAL_WRITE"),
}

# Counters that tick as another does, under the same or another architecture's name.
_SAME = {
    "SQ_INSTS_VALU": ("SQ_ACTIVE_INST_VALU", "SQ_INSTS_WAVE32_VALU", "SQ_INST_CYCLES_VALU"),
    "SQ_VALU_MFMA_BUSY_CYCLES": ("SQ_INST_CYCLES_VALU_WMMA",),
    "SQ_INSTS_SALU": ("SQ_INST_CYCLES_SALU", "SQ_ACTIVE_INST_SCA"),
    "SQ_INSTS_SMEM": ("SQ_INSTS_SMEM_NORM",),
    "SQ_INSTS_MFMA": ("SQ_INSTS_VALU_MFMA_F16",),
    "SQ_INSTS_LDS": ("SQ_ACTIVE_INST_LDS", "SQ_INSTS_WAVE32_LDS"),
    "SQ_INSTS_VMEM": (
        "SQ_INSTS_FLAT",
        "SQ_ACTIVE_INST_FLAT",
        "TA_TOTAL_WAVEFRONTS",
        "TA_FLAT_WAVEFRONTS",
        "TCP_TA_TCP_STATE_READ",
    ),
    "SQ_INSTS_VMEM_RD": (
        "SQ_INSTS_TEX_LOAD",
        "TA_FLAT_READ_WAVEFRONTS",
        "TA_FLAT_LOAD_WAVEFRONTS",
        "TD_LOAD_WAVEFRONT",
    ),
    "SQ_INSTS_VMEM_WR": (
        "SQ_INSTS_TEX_STORE",
        "TA_FLAT_WRITE_WAVEFRONTS",
        "TA_FLAT_STORE_WAVEFRONTS",
        "TD_STORE_WAVEFRONT",
    ),
    "TA_TA_BUSY": ("TD_TD_BUSY", "TX_VCA_VCA_BUSY"),
    "TCP_TOTAL_CACHE_ACCESSES": ("TCP_REQ", "TCP_UTCL1_REQUEST", "TCP_UTCL1_TRANSLATION_HIT"),
    "TCC_HIT": ("GL2C_HIT",),
    "TCC_MISS": ("GL2C_MISS",),
    "TCC_EA_RDREQ": ("TCC_EA_RDREQ_DRAM", "GL2C_EA_RDREQ", "GL2C_MC_RDREQ", "GL2C_EA_RDREQ_DRAM"),
    "TCC_EA_RDREQ_128B": ("GL2C_EA_RDREQ_128B",),
    "TCC_EA_WRREQ_64B": ("GL2C_EA_WRREQ_64B",),
    "TCC_EA_WRREQ": ("TCC_EA_WRREQ_DRAM", "GL2C_EA_WRREQ", "GL2C_MC_WRREQ", "GL2C_EA_WRREQ_DRAM"),
}

# Radeon counts these for a WGP, which is two CUs.
_PER_WGP = {
    "SQC_LDS_IDX_ACTIVE": "SQ_LDS_IDX_ACTIVE",
    "SQC_LDS_BANK_CONFLICT": "SQ_LDS_BANK_CONFLICT",
}

# The share of the elapsed cycles that each instance counts, whatever the kernel.
CLOCKS = {
    **dict.fromkeys(("GRBM_COUNT", "SQ_CYCLES", "TCC_CYCLE", "TCA_CYCLE"), 1.0),
    **dict.fromkeys(("GRBM_GUI_ACTIVE", "GRBM_CP_BUSY", "CPC_CPC_STAT_BUSY"), 0.998),
    **dict.fromkeys(("SQ_BUSY_CYCLES", "SPI_CSN_BUSY", "GRBM_SPI_BUSY"), 0.99),
    **dict.fromkeys(("TCC_BUSY", "GRBM_TA_BUSY", "GRBM_TC_BUSY", "GRBM_EA_BUSY"), 0.95),
}


def work_rates(kernel: Kernel, agent: Agent, family: Family) -> dict[str, float]:
    """For one CU in one cycle of work. A slowdown adds cycles, and none of these."""
    rates = _arithmetic(kernel, agent, family) | _memory(kernel, agent, family)
    rates |= {other: rates[name] for name, others in _SAME.items() for other in others}
    rates |= {radeon: rates[name] / 2 for radeon, name in _PER_WGP.items()}
    rates |= {level: rates[name] * cycles for level, (name, cycles) in _LATENCIES.items()}
    return rates | {name.replace("TCC_EA_", "TCC_EA0_"): rate for name, rate in rates.items()}


def residence_rates(kernel: Kernel, agent: Agent, family: Family) -> dict[str, float]:
    """For one CU in one elapsed cycle."""
    waves = kernel.occupancy * agent["simd_per_cu"] * agent["max_waves_per_simd"]
    wave_time = waves / family.wave_cycle_step
    working = min(0.5, (kernel.vector + kernel.scalar + kernel.lds) / wave_time)
    waiting = (1 - working) * (0.3 if max(kernel.vector, kernel.matrix) > 0.5 else 0.9)
    return {
        "SQ_WAVE_CYCLES": wave_time,
        "accumulate(SQ_LEVEL_WAVES,HIGH_RES)": waves,
        "accumulate(SQ_LEVEL_WAVES,LOW_RES)": waves,
        "SQ_BUSY_CU_CYCLES": 0.97,
        "SQ_ACTIVE_INST_ANY": wave_time * working,
        "SQ_WAIT_ANY": wave_time * waiting,
        "SQ_WAIT_INST_ANY": wave_time * (1 - working - waiting),
        "SQ_WAIT_INST_LDS": wave_time * (1 - working - waiting) * kernel.lds,
        "TCP_GATE_EN1": 0.96,
        "TCP_GATE_EN2": min(0.95, 3 * kernel.address),
        "TCP_PENDING_STALL_CYCLES": kernel.address * kernel.memory,
        "TCP_TCP_TA_DATA_STALL_CYCLES": kernel.address * kernel.writes,
    }


def _arithmetic(kernel: Kernel, agent: Agent, family: Family) -> dict[str, float]:
    matrix_peak = max(
        (entry["per_clock"].get("matrix_fp16", 0) for entry in family.rates), default=0
    )
    issue = agent["simd_per_cu"] / family.wave_cycle_step  # What a busy CU issues in a cycle.
    # One matrix instruction is 32 x 32 x 8 multiply-adds.
    matrix_instructions = kernel.matrix * matrix_peak / 16_384
    vector = kernel.vector * issue - matrix_instructions
    instructions = kernel.vector + kernel.scalar
    return {
        "SQ_INSTS_VALU": kernel.vector * issue,
        "SQ_THREAD_CYCLES_VALU": kernel.vector * issue * kernel.lanes * agent["wave_front_size"],
        f"SQ_INSTS_VALU_FMA_F{kernel.precision}": vector * kernel.fused,
        f"SQ_INSTS_VALU_ADD_F{kernel.precision}": vector * kernel.fused * 0.2,
        f"SQ_INSTS_VALU_MUL_F{kernel.precision}": vector * kernel.fused * 0.15,
        "SQ_INSTS_VALU_INT32": vector * (1 - kernel.fused * 1.35) * 0.7,
        "SQ_INSTS_MFMA": matrix_instructions,
        "SQ_INSTS_VALU_MFMA_MOPS_F16": kernel.matrix * matrix_peak / 512,
        "SQ_VALU_MFMA_BUSY_CYCLES": kernel.matrix * agent["simd_per_cu"],
        "SQ_INSTS_SALU": kernel.scalar * issue,
        "SQ_INSTS_SMEM": kernel.scalar / 8,
        "SQ_INSTS_BRANCH": kernel.scalar / 4,
        "SQC_DCACHE_HITS": kernel.scalar / 8 * 0.98,
        "SQC_DCACHE_MISSES": kernel.scalar / 8 * 0.02,
        "SQ_IFETCH": instructions / 4,
        "SQC_ICACHE_HITS": instructions / 4 * 0.999,
        "SQC_ICACHE_MISSES": instructions / 4 * 0.001,
    }


def _memory_rate(agent: Agent) -> float:
    """The most bytes beyond L2 for one CU in one cycle, to a tenth."""
    for product in products_of(agent):
        if product.memory_gb_s:
            cycles = product.topology["cus"] * (top_clock(agent) or 1) / 1000
            return math.floor(10 * product.memory_gb_s / cycles) / 10
    return _USUAL_MEMORY_RATE


def _memory(kernel: Kernel, agent: Agent, family: Family) -> dict[str, float]:
    moved = kernel.memory * _memory_rate(agent)
    read, written = moved * (1 - kernel.writes), moved * kernel.writes
    read_size, write_size = family.read_request_bytes, family.write_request_bytes
    reads, writes, misses = read / read_size, written / write_size, moved / family.l2_line_bytes
    requests = misses / (1 - kernel.l2_hits)
    lines = requests / (1 - kernel.l1_hits)
    loads, stores = lines / 4 * (1 - kernel.writes), lines / 4 * kernel.writes
    return {
        "SQ_LDS_IDX_ACTIVE": kernel.lds,
        "SQ_LDS_BANK_CONFLICT": kernel.lds * kernel.lds_conflicts,
        "SQ_INSTS_LDS": kernel.lds * (1 - kernel.lds_conflicts) / 4,
        "SQ_INSTS_VMEM": loads + stores,
        "SQ_INSTS_VMEM_RD": loads,
        "SQ_INSTS_VMEM_WR": stores,
        "TA_TA_BUSY": kernel.address,
        "TCP_TOTAL_READ": loads * agent["wave_front_size"],
        "TCP_TOTAL_WRITE": stores * agent["wave_front_size"],
        "TCP_TOTAL_CACHE_ACCESSES": lines,
        "TCP_REQ_MISS": requests,
        "TCP_TCC_READ_REQ": requests * (1 - kernel.writes),
        "TCP_TCC_WRITE_REQ": requests * kernel.writes,
        "TCC_HIT": requests - misses,
        "TCC_MISS": misses,
        "TCC_READ": requests * (1 - kernel.writes),
        "TCC_WRITE": requests * kernel.writes,
        "TCC_EA_RDREQ": reads,
        "TCC_BUBBLE": reads * (read_size == 128 and BUBBLE_READS_ZERO not in family.faults),
        "TCC_EA_RDREQ_128B": reads * (read_size == 128),
        "GL2C_EA_RDREQ_256B": reads * (read_size == 256),
        "TCC_EA_WRREQ": writes,
        "TCC_EA_WRREQ_64B": writes * (write_size == 64),
    }
