"""`Profile.plot`: gathers what each chart shows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, TypeVar

import polars as pl

from rocprof_pipeline.analysis.busy import with_work
from rocprof_pipeline.analysis.diff import TIME
from rocprof_pipeline.analysis.peaks import Peak, checked
from rocprof_pipeline.analysis.statistics import DURATION, timed
from rocprof_pipeline.profile.timing import KERNEL_TIMES, Records
from rocprof_pipeline.report import charts, roofline
from rocprof_pipeline.report.charts import alt
from rocprof_pipeline.report.labels import labelled
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.schemas import DIMENSIONS
from rocprof_pipeline.tables.status import Status

if TYPE_CHECKING:
    from rocprof_pipeline.profile.analyses import Analyses

Chart = TypeVar("Chart", "alt.Chart", "alt.LayerChart")

_NOTHING = "There is nothing to draw: the filters leave no launch with a value."


class Plots:
    """Each method gives an Altair chart. `top` keeps the kernels with the greatest total time."""

    def __init__(self, profile: "Analyses") -> None:
        self._profile = profile

    def kernels(self, *, top: int = 10) -> "alt.LayerChart":
        """A bar for the total time of each kernel.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().plot.kernels(top=3).data.height
        3
        """
        self._require(KERNEL_TIMES)
        stats = self._top_kernels(top).drop_nulls("total_ns")
        return self._titled(charts.top_kernels(_some(stats)), "Top kernels")

    def timeline(self) -> "alt.Chart":
        """How busy each GPU was over time with kernels, collectives and copies.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().plot.timeline().title.text
        'Timeline'
        """
        profile = self._one_capture()
        self._require(KERNEL_TIMES)
        gpus = profile.agents.select("agent_id", "gpu_index")
        collectives = pl.when("collective").then(pl.lit("collectives"))
        kind = collectives.when("copy").then(pl.lit("copies")).otherwise(pl.lit("kernels"))
        kernels = with_work(timed(profile.dispatches)).join(gpus, on="agent_id", how="left")
        # Copies that only another pass recorded did not run beside these kernels.
        copies = timed(profile.memory_copies).filter(pass_id=profile._scopes[0].fact("timing_pass"))
        parts = [kernels.with_columns(work=kind), copies.with_columns(work=pl.lit("copies"))]
        work = pl.concat(parts, how="diagonal").filter(DURATION.is_not_null())
        columns = ("host", "gpu_index", "work", "start_ns", "end_ns")
        return self._titled(charts.timeline(_some(work.select(columns).collect())), "Timeline")

    def metric(self, metric: str, *, top: int = 5) -> "alt.LayerChart":
        """A metric or a formula over time: for each kernel its mean, in a band of its extremes.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().plot.metric("VALUBusy").title.text
        'VALUBusy over time'
        """
        profile = self._one_capture()
        start = pl.col("start_ns")
        launches = timed(profile.dispatches).select(
            "launch_key", "kernel_name", position=start - start.min().over("host")
        )
        values = (
            launches.with_row_index("order")
            .join(self._top_kernels(top).lazy(), on="kernel_name", nulls_equal=True)
            .join(profile.metrics(value=metric).select("launch_key", "value"), on="launch_key")
            .select("label", "order", "position", "value")
            .drop_nulls("value")
        )
        chart = charts.metric_over_time(_some(values.collect()), metric)
        return self._titled(chart, f"{metric} over time")

    def heatmap(self, metric: str) -> "alt.Chart":
        """A counter or a formula on each hardware instance, as a mean over launches.

        For a counter of L2 that is XCC by channel. With more than two dimensions, the mean is
        also over all but the first and the last.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().plot.heatmap("TCC_MISS").data.height
        128
        """
        samples = self._profile.metric_samples(value=metric)
        cells = _some(samples.group_by(DIMENSIONS).agg(pl.col("value").mean()).collect())
        present = [name for name in DIMENSIONS if cells[name].count()]
        if not present:
            raise ProfilerError(
                f"{metric} has no value for each instance here. Name a hardware counter, such as "
                "TCC_MISS, and profile with --output-format rocpd or json: CSV holds only sums.",
                Status.DIM_NOT_FOUND,
            )
        chart = charts.heatmap(cells, present[0] if len(present) > 1 else None, present[-1])
        return self._titled(chart, f"{metric} by instance")

    def roofline(
        self,
        *,
        level: Literal["l1", "l2", "beyond_l2"] = "beyond_l2",
        peaks: Mapping[str, float] | None = None,
        top: int = 10,
    ) -> "alt.LayerChart":
        """Each kernel's FLOP rate against its FLOPs per byte at one `level`, under the peaks.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().plot.roofline(level="l2").title.text
        'Roofline'
        """
        if level not in roofline.LEVEL_NAMES:
            raise ProfilerError(f"level is one of {', '.join(roofline.LEVEL_NAMES)}: {level!r}.")
        profile, intensity = self._one_capture(), f"{level}_intensity"
        self._require(KERNEL_TIMES)
        profile.metrics(intensity).head(1).collect()  # Raises, naming the missing counters.
        judged = list(profile._judged(["kernel_name"], checked(peaks)))
        if len(judged) > 1:
            raise ProfilerError("A roofline is of one kind of GPU. Choose one with filter().")
        if not judged:
            raise ProfilerError(_NOTHING)
        kernels, kind = judged[0]
        return self._roofline(kernels, kind.peaks, level, top)

    def diff(
        self, after: "Analyses", *, by: str = "kernel_name", top: int = 10
    ) -> "alt.LayerChart":
        """The changes in time from this profile to `after`, against the noise of each.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().plot.diff(rp.simulate(seed=1)).title.text
        'Change in time'
        """
        if not isinstance(by, str):
            raise ProfilerError(f"A chart takes one column for by=, not {by!r}.")
        changes = self._profile.diff(after, by=by).filter(measure=TIME).head(_count(top))
        self._require(KERNEL_TIMES)
        after.plot._require(KERNEL_TIMES)
        rows = changes.with_columns(pl.col(by).cast(pl.String)).collect()
        rows = labelled(_some(rows), by, pl.concat([self._profile.kernels, after.kernels]))
        return self._titled(charts.changes(rows, by), "Change in time", after)

    def _roofline(
        self, judged: pl.DataFrame, peaks: Mapping[str, Peak], level: str, top: int
    ) -> "alt.LayerChart":
        kernels = labelled(judged, "kernel_name", self._profile.kernels)
        drawable = kernels.filter(pl.col(f"{level}_intensity") > 0, pl.col("flop_rate") > 0)
        if drawable.is_empty():
            raise ProfilerError(
                "No kernel did floating-point work, so none has a place on a roofline."
            )
        values = {name: peak.value for name, peak in peaks.items()}
        chart = roofline.roofline(drawable.head(_count(top)), values, level)
        return self._titled(chart, "Roofline")

    def _top_kernels(self, top: int) -> pl.DataFrame:
        stats = self._profile._kernel_stats(["kernel_name"]).collect()
        return labelled(stats, "kernel_name", self._profile.kernels).head(_count(top))

    def _one_capture(self) -> "Analyses":
        if (count := len(self._profile._scopes)) != 1:
            raise ProfilerError(
                f"This chart is of one capture, and there are {count}. Choose one with "
                "filter(pl.col('capture_id') == ...)."
            )
        return self._profile

    def _require(self, records: Records) -> None:
        if not records.are_in(self._profile._unfiltered()):
            raise ProfilerError(records.advice, Status.NOT_AVAILABLE)

    def _titled(self, chart: Chart, title: str, *others: "Analyses") -> Chart:
        scopes = [scope for each in (self._profile, *others) for scope in each._scopes]
        flags = (flag for flag in ("simulated", "partial") if any(s.fact(flag) for s in scopes))
        subtitle = [f"{flag.capitalize()} data" for flag in flags]
        return chart.properties(title=alt.Title(title, subtitle=subtitle, anchor="start"))


def _count(top: int) -> int:
    if not isinstance(top, int) or top < 1:
        raise ProfilerError(f"top must be a whole number from 1 up, not {top!r}.")
    return top


def _some(rows: pl.DataFrame) -> pl.DataFrame:
    if rows.is_empty():
        raise ProfilerError(_NOTHING)
    return rows
