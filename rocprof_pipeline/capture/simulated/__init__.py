"""A simulated GPU, for trying the pipeline and testing it with no hardware."""

from collections.abc import Iterable, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any

from rocprof_pipeline.analysis.verdicts import UNITS
from rocprof_pipeline.assembly.from_files import FileCapture
from rocprof_pipeline.capture.simulated.gpu import LABEL, SimulatedRun
from rocprof_pipeline.capture.simulated.program import KERNELS
from rocprof_pipeline.metrics.catalog import Catalog
from rocprof_pipeline.planning.configs import inputs_of
from rocprof_pipeline.profile.gpu_catalog import Gpu, gpu_properties
from rocprof_pipeline.profile.opening import UserDefinitions, options_of
from rocprof_pipeline.profile.profile import Profile
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.agents import Agent
from rocprof_pipeline.tables.errors import ProfilerError, nearest
from rocprof_pipeline.tables.status import Status

MAX_DISPATCHES = 1 << 35
MAX_SLOWDOWN = 100

# Of these, each GPU collects those that it has.
_USUAL_METRICS = (
    *("GPU_UTIL", "VALUBusy", "SALUBusy", "VALUUtilization", "MfmaUtil", "OccupancyPercent"),
    *("LDSBankConflict", "MemUnitStalled", "FETCH_SIZE", "WRITE_SIZE", "TA_BUSY_avr"),
    *("Wavefronts", "VALUInsts", "L2CacheHit", "LdsUtil", "WAVE_DEP_WAIT", "l1_hit_percent"),
    *("flops", "matrix_int8_ops", *(unit.figure for unit in UNITS)),
)
_TOPOLOGY = ("cu_count", "simd_per_cu", "array_count", "simd_arrays_per_engine", "wave_front_size")
_ASSUMED = {"max_engine_clk_fcompute": 2000, "max_waves_per_simd": 8, "lds_size_in_kb": 64}


def simulate(
    gpu: Gpu = "mi300x",
    *,
    dispatches: int = 100,
    counters: str | Iterable[str] | None = None,
    seed: int = 0,
    slowdown: Mapping[str, float] | None = None,
    definitions: UserDefinitions = None,
) -> Profile:
    """A profile of a made-up program on a simulated GPU. No number in it is a measurement.

    Five kernels take turns: `strided_gather` (one hot L2 channel), `gemm_fp16` (matrix cores),
    `nbody_forces` (vector ALU), `histogram_lds` (LDS) and `stream_triad` (memory). `gpu` is as for
    `catalog`. `counters` names the metrics or counters to collect, all in one pass: a broad set
    by default, and none if it is empty. `slowdown` makes kernels take longer over the same work,
    as in `{"gemm_fp16": 1.3}`. `definitions` is as for `scan`. Samples are generated as they are
    read, so any number of them fits in memory.

    >>> import rocprof_pipeline as rp
    >>> profile = rp.simulate("mi250x", dispatches=5, counters=["MfmaUtil"])
    >>> [round(busy, -1) for busy in profile.metrics("MfmaUtil").collect()["MfmaUtil"]]
    [0.0, 80.0, 0.0, 0.0, 0.0]
    """
    properties, options = _properties(gpu), options_of(definitions, False, "null")
    run = SimulatedRun(
        properties,
        _hardware_counters(Catalog(Agent.of(properties), options.definitions), counters),
        _whole("dispatches", dispatches, 1, MAX_DISPATCHES),
        _whole("seed", seed, 0, 2**64 - 1),
        _factors(slowdown or {}),
    )
    return Profile(Selection([_capture(run)], options))


def _capture(run: SimulatedRun) -> FileCapture:
    """Generating a batch again is quicker than keeping it."""
    return FileCapture(f"{LABEL} GPU", [run.process()], keep=False, reopen=partial(_capture, run))


def _properties(gpu: Gpu) -> dict[str, Any]:
    stated = {name: value for name, value in gpu_properties(gpu).items() if value}
    agent = Agent.of(properties := _ASSUMED | stated)
    unknown = [
        name
        for name in (*_TOPOLOGY, *_ASSUMED)
        if not 1 <= agent.properties.get(name, 0) <= 1 << 16
    ]
    if unknown:
        raise ProfilerError(
            f"To simulate this {agent.architecture}, give the driver's properties, with "
            f"{', '.join(unknown)}.",
            Status.AGENT_NOT_FOUND,
        )
    return properties


def _hardware_counters(catalog: Catalog, names: str | Iterable[str] | None) -> list[str]:
    if names is None:
        names = [name for name in _USUAL_METRICS if catalog.find(name)]
    names = [names] if isinstance(names, str) else list(names)
    inputs = inputs_of(catalog, names) if names else {}
    return sorted({counter for needed in inputs.values() for counter in needed})


def _whole(option: str, value: int, least: int, most: int) -> int:
    if not (isinstance(value, Integral) and least <= value <= most):
        raise ProfilerError(f"{option} must be a whole number from {least} to {most:,}: {value!r}.")
    return int(value)


def _factors(slowdown: Mapping[str, float]) -> list[float]:
    factors = dict.fromkeys((kernel.name for kernel in KERNELS), 1.0)
    for name, factor in slowdown.items():
        if name not in factors:
            raise ProfilerError(f"No simulated kernel is called {name!r}.{nearest(name, factors)}")
        if not (isinstance(factor, Real) and 1 <= factor <= MAX_SLOWDOWN):
            raise ProfilerError(f"A slowdown is a factor from 1 to {MAX_SLOWDOWN}, not {factor!r}.")
        factors[name] = float(factor)
    return list(factors.values())
