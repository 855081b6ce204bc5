"""Why kernels are slow: the figures and the peaks of each kind of GPU, put to a verdict."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import polars as pl

from rocprof_pipeline.analysis import verdicts
from rocprof_pipeline.analysis.occupancy import by_shape, occupancy_limits, registers_are_halved
from rocprof_pipeline.analysis.peaks import LEVELS, REMOTE, Peak, checked, peaks_of
from rocprof_pipeline.kernels.threads import read_ahead
from rocprof_pipeline.query.journal import Journal
from rocprof_pipeline.query.lazy import Request, lazy_frame
from rocprof_pipeline.query.selection import By, Selection
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.frames import conform

if TYPE_CHECKING:
    from rocprof_pipeline.metrics.catalog import Catalog

Peaks = Mapping[str, float] | None
Figures = Mapping[str, tuple[str, ...]]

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
    """GPUs of one capture whose counters can be pooled. `properties` is one's row of `agents`."""

    agent_ids: list[int]
    peaks: dict[str, Peak]
    properties: dict[str, Any]
    is_alone: bool = True

    def part_of(self, capture: Selection) -> Selection:
        is_own = pl.col("agent_id").is_in(self.agent_ids)
        return capture if self.is_alone else capture.filtered([is_own])


def peaks(selection: Selection, own: Peaks) -> pl.LazyFrame:
    given, units = checked(own), dict.fromkeys((*LEVELS, REMOTE), "GB/s")

    def produce(request: Request) -> Iterator[pl.DataFrame]:
        for part in selection.parts():
            rows = [
                (agent_id, name, peak.value, units.get(name, "GFLOP/s"), peak.source)
                for kind in _gpu_kinds(part, given)
                for agent_id in kind.agent_ids
                for name, peak in kind.peaks.items()
            ]
            frame = pl.DataFrame(rows, _PEAK_SCHEMA, orient="row")
            yield part.scope.labelled(frame, request.columns)

    return lazy_frame({**_PEAK_SCHEMA, "capture_id": pl.String()}, produce)


def bottlenecks(selection: Selection, by: By, own: Peaks) -> pl.LazyFrame:
    keys, given = selection.keys(by), checked(own)
    described = {key: selection.schema[key] for key in keys}
    schema = {**described, **verdicts.SCHEMA, "architecture": pl.String()}

    def produce(request: Request) -> Iterator[pl.DataFrame]:
        for part in selection.parts():
            for _, frame, _ in judged(part, keys, given):
                yield part.scope.labelled(conform(frame, schema), request.columns)

    return lazy_frame({**schema, "capture_id": pl.String()}, produce)


def judged(
    capture: Selection,
    keys: list[str],
    given: Mapping[str, float],
    more: Figures | None = None,
    amend: Callable[[pl.LazyFrame], pl.LazyFrame] = lambda figures: figures,
) -> Iterator[tuple[GpuKind, pl.DataFrame, pl.DataFrame]]:
    """Each kind of GPU of one capture, with a row for each group, and its launches `by_shape`.

    `more` figures are computed in the same reading, and `amend` sees all before they are judged.
    """
    for kind in _gpu_kinds(capture, given):
        catalog = capture.scope.read_catalog(kind.agent_ids[0])
        gpu = verdicts.Gpu(
            catalog.agent, kind.peaks, catalog.find, cache(partial(_request, catalog))
        )
        own, wanted = kind.part_of(capture), verdicts.FIGURES | dict(more or {})
        figures, launches = _figures(own, keys, catalog, wanted)
        frame = verdicts.with_verdicts(amend(figures), gpu)
        frame = frame.with_columns(architecture=pl.lit(gpu.agent.architecture))
        yield kind, frame.collect(), launches


def _gpu_kinds(capture: Selection, given: Mapping[str, float]) -> list[GpuKind]:
    used = capture.table("dispatches").select("agent_id").unique()
    agents = used.join(capture.table("agents").drop("capture_id"), on="agent_id", how="left")
    kinds: dict[tuple[object, ...], GpuKind] = {}
    for agent in agents.sort("agent_id").collect().iter_rows(named=True):
        found = peaks_of(agent, given)
        traits = (agent["architecture"], agent["simd_count"], *found.values())
        kinds.setdefault(traits, GpuKind([], found, agent)).agent_ids.append(agent["agent_id"])
    return [replace(kind, is_alone=len(kinds) == 1) for kind in kinds.values()]


def _figures(
    capture: Selection, keys: list[str], catalog: "Catalog", wanted: Figures
) -> tuple[pl.LazyFrame, pl.DataFrame]:
    """With the launches `by_shape`, which are counted while the formulas are evaluated."""
    kernels, total = capture.table("kernels"), pl.col("total_ns")
    if halved := registers_are_halved(kernels, catalog.agent):
        seen = "its counts of vector registers are half the true ones"
        capture.report(Diagnostic("halved_registers", capture.captures[0].name, seen))
    formulas = _formulas(capture, catalog, wanted)
    shapes = by_shape(capture.table("dispatches", *keys), keys)
    jobs: list[Callable[[], pl.DataFrame]] = [lambda: shapes.collect(engine="streaming")]
    jobs += [partial(_evaluated, capture, formulas, keys)] if formulas else []
    launches, *values = read_ahead(lambda job: job(), jobs)
    limits = occupancy_limits(launches.lazy(), kernels, catalog.agent, keys, halved=halved)
    figures = (
        launches.lazy()
        .group_by(keys)
        .agg(pl.sum("calls"), pl.when(total.count() > 0).then(total.sum()))
        .sort(total, *keys, descending=[True] + [False] * len(keys), nulls_last=True)
    )
    for other in (limits, *(its.lazy() for its in values)):
        figures = figures.join(other, keys, "left", nulls_equal=True, maintain_order="left")
    lacking = {name: pl.lit(None, pl.Float64) for name in wanted if name not in formulas}
    return figures.with_columns(**lacking), launches


def _evaluated(capture: Selection, formulas: dict[str, str], keys: list[str]) -> pl.DataFrame:
    """The user did not choose these formulas, and so is not warned of their estimates and nulls."""
    from rocprof_pipeline.query.metrics import metrics

    own, (source,) = Journal(silent=True), capture.captures
    silent = replace(capture, options=replace(capture.options, journal=own))
    values = metrics(silent, (), formulas, keys).collect()
    found = (
        its
        if its.severity == "info" or its.code == "stored_value_differs"
        else replace(its, code="uncertain_figure")
        for its in own.kept(source)
    )
    capture.options.journal.announce(source.diagnostics())
    capture.options.journal.report(source, found)
    return values


def _formulas(capture: Selection, catalog: "Catalog", wanted: Figures) -> dict[str, str]:
    """How to get each figure that the capture's counters allow."""
    counters = capture.table("counters").select("counter", "summed").collect()
    if counters.is_empty():
        return {}
    from rocprof_pipeline.query.metrics import can_compute

    formulas = {
        figure: formula
        for figure, choices in wanted.items()
        if (formula := next(filter(partial(can_compute, capture), choices), None))
    }
    # From sums, an imbalance is not known.
    whole = set(counters.filter(~pl.col("summed"))["counter"])
    for figure in verdicts.IMBALANCES.keys() & formulas.keys():
        if not whole.issuperset(catalog.inputs(figure)):
            del formulas[figure]
    return formulas


def _request(catalog: "Catalog", metrics: Sequence[str]) -> str | None:
    from rocprof_pipeline.planning.passes import plan

    defined = [name for name in metrics if catalog.find(name)]
    try:
        return plan(catalog, defined).request() if defined else None
    except ProfilerError:  # The GPU is unknown, which has its own warning.
        return None
