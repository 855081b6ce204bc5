"""`Profile.plot`: gathers what each chart shows."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

import polars as pl

from rocprof_pipeline.analysis import statistics
from rocprof_pipeline.analysis.answers import DURATION, has_times, timed
from rocprof_pipeline.analysis.bottlenecks import judged
from rocprof_pipeline.analysis.busy import with_work
from rocprof_pipeline.analysis.diff import TIME, diff
from rocprof_pipeline.analysis.labels import labelled
from rocprof_pipeline.analysis.peaks import Peak, checked
from rocprof_pipeline.query.metrics import metric_samples, metrics
from rocprof_pipeline.query.selection import By, Selection
from rocprof_pipeline.report import charts, roofline
from rocprof_pipeline.report.charts import alt
from rocprof_pipeline.tables.declarations import DIMENSIONS, TABLES
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

Chart = TypeVar("Chart", "alt.Chart", "alt.LayerChart")

_NOTHING = "There is nothing to draw: the filters leave no launch with a value."


class Plots:
    """Each method gives an Altair chart. `top` keeps the kernels with the greatest total time."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def kernels(self, *, top: int = 10) -> "alt.LayerChart":
        """A bar for the total time of each kernel.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().plot.kernels(top=3).data.height
        3
        """
        self._require_times()
        stats = self._top_kernels(top).drop_nulls("total_ns")
        return _titled(charts.top_kernels(_some(stats)), "Top kernels", self._selection)

    def timeline(self) -> "alt.Chart":
        """How busy each GPU was over time with kernels, collectives and copies.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().plot.timeline().title.text
        'Timeline'
        """
        selection = self._one_capture()
        self._require_times()
        gpus = selection.table("agents").select("agent_id", "gpu_index")
        collectives = pl.when("collective").then(pl.lit("collectives"))
        kind = collectives.when("copy").then(pl.lit("copies")).otherwise(pl.lit("kernels"))
        kernels = with_work(timed(selection.table("dispatches"))).join(
            gpus, on="agent_id", how="left"
        )
        # Copies that only another pass recorded did not run beside these kernels.
        copies = timed(selection.table("memory_copies")).filter(
            pass_id=selection.scope.capture.description.timing_pass
        )
        parts = [kernels.with_columns(work=kind), copies.with_columns(work=pl.lit("copies"))]
        work = pl.concat(parts, how="diagonal").filter(DURATION.is_not_null())
        columns = ("host", "gpu_index", "work", "start_ns", "end_ns")
        return _titled(
            charts.timeline(_some(work.select(columns).collect())), "Timeline", self._selection
        )

    def metric(self, metric: str, *, top: int = 5) -> "alt.LayerChart":
        """A metric or a formula over time: for each kernel its mean, in a band of its extremes.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().plot.metric("VALUBusy").title.text
        'VALUBusy over time'
        """
        selection = self._one_capture()
        start = pl.col("start_ns")
        launches = timed(selection.table("dispatches")).select(
            "launch_key", "kernel_name", position=start - start.min().over("host")
        )
        values = (
            launches.with_row_index("order")
            .join(self._top_kernels(top).lazy(), on="kernel_name", nulls_equal=True)
            .join(
                metrics(selection, (), {"value": metric}).select("launch_key", "value"),
                on="launch_key",
            )
            .select("label", "order", "position", "value")
            .drop_nulls("value")
        )
        chart = charts.metric_over_time(_some(values.collect()), metric)
        return _titled(chart, f"{metric} over time", self._selection)

    def heatmap(self, metric: str) -> "alt.Chart":
        """A counter or a formula on each hardware instance, as a mean over launches.

        For a counter of L2 that is XCC by channel. With more than two dimensions, the mean is
        also over all but the first and the last.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().plot.heatmap("TCC_MISS").data.height
        128
        """
        samples = metric_samples(self._selection, (), {"value": metric})
        cells = _some(samples.group_by(DIMENSIONS).agg(pl.col("value").mean()).collect())
        present = [name for name in DIMENSIONS if cells[name].count()]
        if not present:
            raise ProfilerError(
                f"{metric} has no value for each instance here. Name a hardware counter, such as "
                "TCC_MISS, and profile with --output-format rocpd or json: CSV holds only sums.",
                Status.DIM_NOT_FOUND,
            )
        chart = charts.heatmap(cells, present[0] if len(present) > 1 else None, present[-1])
        return _titled(chart, f"{metric} by instance", self._selection)

    def roofline(
        self,
        *,
        level: Literal["lds", "l1", "l2", "beyond_l2", "all"] = "beyond_l2",
        peaks: Mapping[str, float] | None = None,
        top: int = 10,
    ) -> "alt.LayerChart":
        """Each kernel's FLOP rate against its FLOPs per byte at a `level`, under the peaks.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().plot.roofline(level="l2").title.text
        'Roofline'
        """
        if level not in (levels := [*roofline.LEVEL_NAMES, "all"]):
            raise ProfilerError(f"level is one of {', '.join(levels)}: {level!r}.")
        selection = self._one_capture()
        intensity = {"all": "flop_rate", "lds": "flops/lds_bytes_moved"}.get(
            level, f"{level}_intensity"
        )
        self._require_times()
        metrics(selection, [intensity], {}).head(
            1
        ).collect()  # Raises, naming the missing counters.
        found = list(judged(selection, ["kernel_name"], checked(peaks)))
        if len(found) > 1:
            raise ProfilerError("A roofline is of one kind of GPU. Choose one with filter().")
        if not found:
            raise ProfilerError(_NOTHING)
        kind, kernels, _ = found[0]
        return roofline_of(selection, kernels, kind.peaks, level, top)

    def diff(self, after: Any, *, by: str = "kernel_name", top: int = 10) -> "alt.LayerChart":
        """The changes in time from this profile to `after`, against the noise of each.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().plot.diff(rp.simulate(seed=1)).title.text
        'Change in time'
        """
        if not isinstance(by, str):
            raise ProfilerError(f"A chart takes one column for by=, not {by!r}.")
        if not isinstance(other := getattr(after, "plot", None), Plots):
            raise ProfilerError(f"diff takes a Profile, such as scan() gives, not {after!r}.")
        both = self._selection, other._selection
        changes = diff(*both, (), {}, by).drop("cause").filter(measure=TIME).head(_count(top))
        self._require_times()
        other._require_times()
        rows = changes.with_columns(pl.col(by).cast(pl.String)).collect()
        rows = labelled(_some(rows), by, pl.concat(its.table("kernels") for its in both))
        return _titled(charts.changes(rows, by), "Change in time", *both)

    def history(
        self, metric: str | None = None, *, by: By = "kernel_name", top: int = 8
    ) -> "alt.LayerChart":
        """The time of each kernel or group, or a metric, over the runs, with its lasting changes.

        >>> import datetime, tempfile, rocprof_pipeline as rp
        >>> lake = tempfile.mkdtemp()
        >>> _ = rp.simulate().write(lake, time=datetime.datetime(2026, 3, 1))
        >>> rp.scan(lake).plot.history().title.text
        'Mean time by run'
        """
        from rocprof_pipeline.analysis.history import History
        from rocprof_pipeline.report.history_chart import history_chart

        asked = History.of(self._selection, [metric] if metric else [], {}, by)
        return history_chart(
            asked, asked.frame([*asked.schema.keys() - {"causes"}, "simulated"]), _count(top)
        )

    def _top_kernels(self, top: int) -> pl.DataFrame:
        stats = statistics.kernel_times(self._selection, ["kernel_name"]).collect()
        return labelled(stats, "kernel_name", self._selection.table("kernels")).head(_count(top))

    def _one_capture(self) -> Selection:
        parts = list(self._selection.parts())
        if (count := len(parts)) != 1:
            raise ProfilerError(
                f"This chart is of one capture, and there are {count}. Choose one with "
                "filter(pl.col('capture_id') == ...)."
            )
        return parts[0]

    def _require_times(self) -> None:
        if not has_times(self._selection.unfiltered(), "dispatches"):
            raise ProfilerError(TABLES["dispatches"].how_to_record, Status.NOT_AVAILABLE)


def roofline_of(
    capture: Selection, figures: pl.DataFrame, peaks: Mapping[str, Peak], level: str, top: int
) -> "alt.LayerChart":
    kernels = labelled(figures, "kernel_name", capture.table("kernels"))
    drawable = kernels.join(
        roofline.points_of(kernels, level), "label", "semi", maintain_order="left"
    )
    if drawable.is_empty():
        raise ProfilerError("No kernel did floating-point work, so none has a place on a roofline.")
    values = {name: peak.value for name, peak in peaks.items()}
    return _titled(
        roofline.roofline(drawable.head(_count(top)), values, level), "Roofline", capture
    )


def _titled(chart: Chart, title: str, *selections: Selection) -> Chart:
    captures = [scope.capture for selection in selections for scope in selection.scopes()]
    subtitle = ["Simulated data"] * any(its.description.simulated for its in captures)
    subtitle += ["Partial data"] * any(its.read_partial() for its in captures)
    return chart.properties(title=alt.Title(title, subtitle=subtitle, anchor="start"))


def _count(top: int) -> int:
    if not isinstance(top, int) or top < 1:
        raise ProfilerError(f"top must be a whole number from 1 up, not {top!r}.")
    return top


def _some(rows: pl.DataFrame) -> pl.DataFrame:
    if rows.is_empty():
        raise ProfilerError(_NOTHING)
    return rows
