"""Why kernels are slow: gathers the figures and peaks that a verdict rests on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial

import polars as pl

from rocprof_pipeline.analysis import bottlenecks
from rocprof_pipeline.analysis.occupancy import occupancy_limits, registers_are_halved
from rocprof_pipeline.analysis.peaks import LEVELS, REMOTE, Peak, checked, peaks_of
from rocprof_pipeline.analysis.statistics import duration_stats, timed
from rocprof_pipeline.profile.timing import By, Timing, keys_of
from rocprof_pipeline.query.lazy import Request, lazy_frame
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.frames import conform

Peaks = Mapping[str, float] | None

_PEAK_SCHEMA = pl.Schema(
    {
        "agent_id": pl.Int64(),
        "peak": pl.String(),
        "value": pl.Float64(),
        "unit": pl.String(),
        "source": pl.String(),
    }
)


@dataclass(frozen=True)
class GpuKind:
    """GPUs of one capture whose counters can be pooled."""

    agent_ids: list[int]
    peaks: dict[str, Peak]


class Bottlenecks(Timing):
    def peaks(self, *, peaks: Peaks = None) -> pl.LazyFrame:
        """The peaks of each GPU that ran a kernel, each with its source.

        AMD's published figures yield to the sound ones of a `roofline.csv`, and both to `peaks`.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().peaks().filter(peak="beyond_l2").collect()["value"].item()
        5300.0
        """
        given = checked(peaks)

        def produce(request: Request) -> Iterator[pl.DataFrame]:
            for part in self._parts():
                rows = [
                    (
                        agent_id,
                        name,
                        peak.value,
                        "GB/s" if name in (*LEVELS, REMOTE) else "GFLOP/s",
                        peak.source,
                    )
                    for kind in part._gpu_kinds(given)
                    for agent_id in kind.agent_ids
                    for name, peak in kind.peaks.items()
                ]
                frame = pl.DataFrame(rows, _PEAK_SCHEMA, orient="row")
                yield part._scopes[0].labelled(frame, request.columns)

        return lazy_frame({**_PEAK_SCHEMA, "capture_id": pl.String()}, produce)

    def bottlenecks(self, *, by: By = "kernel_name", peaks: Peaks = None) -> pl.LazyFrame:
        """For each kernel: its rates, hit rates, imbalance and occupancy, and what limits it.

        `verdict` is a unit, "latency", "too little work" or "undetermined". `evidence` says why,
        and `request` is a file for `rocprofv3 -i` that collects what is missing. Captures and
        unlike GPUs have rows of their own. `peaks` is as for `peaks()`, in GFLOP/s or GB/s.

        >>> import rocprof_pipeline as rp
        >>> found = rp.simulate().bottlenecks(by="short_name").filter(short_name="gemm_fp16")
        >>> found.collect()["verdict"].item()
        'matrix'
        """
        keys, given = keys_of(by), checked(peaks)
        described = self._dispatches_with(keys).select(keys).collect_schema()
        schema = {**described, **bottlenecks.SCHEMA, "architecture": pl.String()}

        def produce(request: Request) -> Iterator[pl.DataFrame]:
            for part in self._parts():
                for frame, _ in part._judged(keys, given):
                    yield part._scopes[0].labelled(conform(frame, schema), request.columns)

        return lazy_frame({**schema, "capture_id": pl.String()}, produce)

    def _judged(
        self, keys: list[str], given: Mapping[str, float]
    ) -> Iterator[tuple[pl.DataFrame, GpuKind]]:
        """Of a profile with one capture, as are the methods below."""
        kinds = self._gpu_kinds(given)
        for kind in kinds:
            is_own = pl.col("agent_id").is_in(kind.agent_ids)
            gpus, agent_id = self.filter(is_own) if len(kinds) > 1 else self, kind.agent_ids[0]
            catalog, request = self._catalog(agent_id), cache(partial(self._request, agent_id))
            gpu = bottlenecks.Gpu(catalog.agent, kind.peaks, catalog.find, request)
            frame = bottlenecks.bottlenecks(gpus._figures(keys, agent_id), gpu)
            yield frame.with_columns(architecture=pl.lit(gpu.agent.architecture)).collect(), kind

    def _gpu_kinds(self, given: Mapping[str, float]) -> list[GpuKind]:
        used = self.dispatches.select("agent_id").unique()
        agents = used.join(self.agents.drop("capture_id"), on="agent_id", how="left")
        kinds: dict[tuple[object, ...], GpuKind] = {}
        for agent in agents.sort("agent_id").collect().iter_rows(named=True):
            peaks = peaks_of(agent, given)
            traits = (agent["architecture"], agent["simd_count"], *peaks.values())
            kinds.setdefault(traits, GpuKind([], peaks)).agent_ids.append(agent["agent_id"])
        return list(kinds.values())

    def _figures(self, keys: list[str], agent_id: int) -> pl.LazyFrame:
        dispatches, formulas = self._dispatches_with(keys), self._formulas(agent_id)
        agent = self._catalog(agent_id).agent
        if halved := registers_are_halved(self._unfiltered().kernels, agent):
            seen = "its counts of vector registers are half the true ones"
            self._note(Diagnostic("halved_registers", self._captures[0].name, seen))
        others = [occupancy_limits(timed(dispatches), self.kernels, agent, keys, halved=halved)]
        others += [self.metrics(by=keys, **formulas)] if formulas else []
        figures = duration_stats(dispatches, keys).select(*keys, "calls", "total_ns")
        for other in others:
            figures = figures.join(other, keys, "left", nulls_equal=True, maintain_order="left")
        lacking = (name for name in bottlenecks.FIGURES if name not in formulas)
        return figures.with_columns(pl.lit(None, pl.Float64).alias(name) for name in lacking)

    def _formulas(self, agent_id: int) -> dict[str, str]:
        """How to get each figure that the capture's counters allow."""
        counters = self.counters.select("counter", "summed").collect()
        if counters.is_empty():
            return {}
        formulas = {
            figure: formula
            for figure, choices in bottlenecks.FIGURES.items()
            if (formula := next(filter(self._can_compute, choices), None))
        }
        # From sums, an imbalance is not known.
        whole = set(counters.filter(~pl.col("summed"))["counter"])
        for figure in bottlenecks.IMBALANCES.keys() & formulas.keys():
            if not whole.issuperset(self._catalog(agent_id).inputs(figure)):
                del formulas[figure]
        return formulas

    def _request(self, agent_id: int, metrics: Sequence[str]) -> str | None:
        from rocprof_pipeline.planning.passes import plan

        catalog = self._catalog(agent_id)
        defined = [name for name in metrics if catalog.find(name)]
        try:
            return plan(catalog, defined).request() if defined else None
        except ProfilerError:  # The GPU is unknown, which has its own warning.
            return None
