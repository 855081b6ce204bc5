"""The class that users hold. Each method hands its selection to a function of a lower layer.

Each imports that function itself, so that no query waits for the modules of the others.
"""

import os
import pickle
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import polars as pl

from rocprof_pipeline.kernels.threads import refuse_fork
from rocprof_pipeline.query.selection import By, Selection
from rocprof_pipeline.tables.declarations import TABLES, Table
from rocprof_pipeline.tables.errors import ProfilerError

if TYPE_CHECKING:
    from rocprof_pipeline.analysis.advice.rule import Rule
    from rocprof_pipeline.analysis.bottlenecks import Peaks
    from rocprof_pipeline.analysis.operators.models import Models
    from rocprof_pipeline.report.plots import Plots


class Profile:
    """One or many captures, as lazy frames. Made by `scan`, `from_samples` or `simulate`.

    Each table is a property.

    >>> import rocprof_pipeline as rp
    >>> isinstance(rp.simulate(), rp.Profile)
    True
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    def __getstate__(self) -> dict[str, bytes]:
        return {"_pickled": pickle.dumps(self._selection)}

    @cached_property
    def _selection(self) -> Selection:
        """Of one that was unpickled. An error during unpickling would hang a pool of workers."""
        refuse_fork()
        return pickle.loads(vars(self)["_pickled"])

    def __repr__(self) -> str:
        captures = self._selection.captures
        named = captures[0].name if len(captures) == 1 else f"{len(captures):,} captures"
        return f"<Profile of {named}{', filtered' if self._selection.filters else ''}>"

    def _repr_html_(self) -> str:
        from rocprof_pipeline.report.summary import at_a_glance

        return "".join(section.html() for section in at_a_glance(self._selection))

    if TYPE_CHECKING:

        def __getattr__(self, table: str) -> pl.LazyFrame: ...

    @property
    def diagnostics(self) -> pl.LazyFrame:
        """Every problem of the sources, which are read in full, and of the queries so far.

        >>> import rocprof_pipeline as rp
        >>> profile = rp.simulate()
        >>> _ = profile.metrics(x="GPU_UTIL/0").collect()
        >>> profile.diagnostics.filter(source="x").collect()["code"].to_list()
        ['division_by_zero']
        """
        return self._selection.diagnostics()

    @property
    def stored_metrics(self) -> pl.LazyFrame:
        """The metrics that a lake stores, with a row for each launch, metric and formula.

        `current` is false for values that a later formula has replaced.

        >>> import tempfile, rocprof_pipeline as rp
        >>> lake = tempfile.mkdtemp()
        >>> _ = rp.simulate().write(lake, metrics={"twice": "2*GRBM_COUNT"})
        >>> rp.scan(lake).stored_metrics.select("metric", "formula", "current").collect().row(0)
        ('twice', '2*GRBM_COUNT', True)
        """
        from rocprof_pipeline.profile.storing import stored_metrics

        return stored_metrics(self._selection)

    @property
    def plot(self) -> "Plots":
        """Altair charts: `kernels`, `timeline`, `metric`, `heatmap`, `roofline`, `diff`,
        `history`.

        >>> import rocprof_pipeline as rp
        >>> type(rp.simulate().plot.kernels()).__name__
        'LayerChart'
        """
        from rocprof_pipeline.report.plots import Plots

        return Plots(self._selection)

    def filter(self, *predicates: pl.Expr) -> "Profile":
        """The profile with only the launches that meet all `predicates`.

        They may use the columns of `dispatches`, and `short_name`, `range_path`, `run_time`,
        `date`, `tags`, each tag of a lake, and of their operator: `operator`, `input_dims`,
        `input_types`, `module`, `module_path`, `backward` and `step`. Calls, copies and ranges are
        narrowed too, by those whose columns they have.

        >>> import polars as pl, rocprof_pipeline as rp
        >>> rp.simulate().filter(pl.col("dispatch_id") <= 3).metrics("GPU_UTIL").collect().height
        3
        """
        return Profile(self._selection.filtered(predicates))

    def metrics(self, /, *names: str, by: By | None = None, **formulas: str) -> pl.LazyFrame:
        """A column for each of the metrics `names` and of the `formulas`, and a row a launch.

        With `by` there is a row for each group of launches instead, and a rate is a ratio of the
        group's totals. It takes the columns that `filter` does; `by=[]` makes one group of all.

        >>> import rocprof_pipeline as rp
        >>> rate = "FETCH_SIZE*1024/duration_ns"
        >>> rp.simulate().metrics("VALUBusy", gb_per_s=rate, by="kernel_name").collect().columns
        ['kernel_name', 'VALUBusy', 'gb_per_s']
        """
        from rocprof_pipeline.query.metrics import metrics

        return metrics(self._selection, names, formulas, by)

    def metric_samples(self, /, *names: str, **formulas: str) -> pl.LazyFrame:
        """As `metrics`, with a row for each launch, metric and hardware instance.

        >>> import rocprof_pipeline as rp
        >>> frame = rp.simulate().metric_samples(per_xcc="reduce(TCC_HIT,sum,[DIMENSION_INSTANCE])")
        >>> frame.filter(dispatch_id=1).collect()["xcc"].to_list()
        [0, 1, 2, 3, 4, 5, 6, 7]
        """
        from rocprof_pipeline.query.metrics import metric_samples

        return metric_samples(self._selection, names, formulas)

    def explain(self, metric: str) -> str:
        """The definitions behind a metric or a formula, one launch's inputs, and its diagnostics.

        >>> import rocprof_pipeline as rp
        >>> "simd_count = 1,216" in rp.simulate().explain("MfmaUtil")
        True
        """
        from rocprof_pipeline.query.explaining import explain

        return explain(self._selection, metric)

    def kernel_stats(self, *, by: By = "kernel_name") -> pl.LazyFrame:
        """Calls and durations of each kernel, the greatest total first.

        `by` takes the columns that `filter` does. Like all time statistics these come from one
        pass, which `timing_pass` names.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate(dispatches=50).kernel_stats().collect()["calls"].to_list()
        [10, 10, 10, 10, 10]
        """
        from rocprof_pipeline.analysis import statistics

        return statistics.kernel_stats(self._selection, by)

    def api_stats(self, *, by: By = ("domain", "function")) -> pl.LazyFrame:
        """As `kernel_stats`, for API calls. `by` takes columns of `api_calls`.

        >>> import rocprof_pipeline as rp
        >>> "hipLaunchKernel" in rp.simulate().api_stats().collect()["function"]
        True
        """
        from rocprof_pipeline.analysis import statistics

        return statistics.api_stats(self._selection, by)

    def copy_stats(self, *, by: By = "direction") -> pl.LazyFrame:
        """As `kernel_stats`, for copies, with `total_bytes` and `gb_per_s` where sizes are known.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().copy_stats().collect()["direction"].to_list()
        ['HOST_TO_DEVICE']
        """
        from rocprof_pipeline.analysis import statistics

        return statistics.copy_stats(self._selection, by)

    def range_stats(self) -> pl.LazyFrame:
        """The kernels that each ROCTx range launched: a row for each process and `path`.

        `kernels` and `kernel_ns` are of all that was launched while the range was open, and the
        `exclusive_` pair of that whose innermost range it is.

        >>> import rocprof_pipeline as rp
        >>> "step/forward" in rp.simulate().range_stats().collect()["path"]
        True
        """
        from rocprof_pipeline.analysis import ranges

        return ranges.range_stats(self._selection)

    def operator_stats(
        self, *, by: By = "operator", models: "Models" = None, peaks: "Peaks" = None
    ) -> pl.LazyFrame:
        """Kernel time, FLOPs and rates of each operator, the greatest time first.

        A kernel counts under its innermost operator, or under null. FLOPs stand in the row of the
        operator that their model is for. `by` takes the columns that `filter` does, such as
        `input_dims`, `module` and `step`. `models` has functions by operator, which are given the
        inputs and return FLOPs, or FLOPs and bytes. `peaks` is as for `peaks()`.

        >>> import warnings, rocprof_pipeline as rp
        >>> with warnings.catch_warnings(action="ignore"):  # This run has no operators.
        ...     rp.simulate().operator_stats().select("operator", "kernels").collect().rows()
        [(None, 100)]
        """
        from rocprof_pipeline.analysis.operators.statistics import operator_stats

        return operator_stats(self._selection, by, models, peaks)

    def breakdown(self) -> pl.LazyFrame:
        """Each GPU's time from its first work to its last, in four parts that add up to it.

        A collective is exposed where no compute runs beside it, and a copy where neither does.

        >>> import rocprof_pipeline as rp
        >>> gpu = rp.simulate().breakdown().collect().row(0, named=True)
        >>> gpu["compute_ns"] + gpu["exposed_copy_ns"] + gpu["idle_ns"] == gpu["total_ns"]
        True
        """
        from rocprof_pipeline.analysis.breakdown import breakdown

        return breakdown(self._selection)

    def collectives(self) -> pl.LazyFrame:
        """Each collective, matched across ranks, in the order of their starts.

        `shortest_ns` is the transfer, and `waited_ns` what all ranks spent beyond it, waiting for
        `last_rank`. Sizes and bandwidths need a PyTorch trace of every rank of the group.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().collectives().collect().columns[:3]
        ['collective', 'bytes', 'shortest_ns']
        """
        from rocprof_pipeline.analysis.collectives import collectives

        return collectives(self._selection)

    def busy_time(self) -> pl.LazyFrame:
        """For each GPU, the union of its kernels' intervals, and how far its compute kernels
        overlap with collectives and with copies.

        >>> import rocprof_pipeline as rp
        >>> gpu = rp.simulate().busy_time().collect().row(0, named=True)
        >>> gpu["busy_ns"] + gpu["idle_ns"] == gpu["span_ns"]
        True
        """
        from rocprof_pipeline.analysis import busy

        return busy.busy_time(self._selection)

    def idle_gaps(self) -> pl.LazyFrame:
        """Each stretch in which a GPU ran no kernel, the longest of a capture first.

        `cause` says why, and `operator` what the host was running. Without API calls, only the
        cause "copy" can be told.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate(dispatches=3).idle_gaps().collect().height
        2
        """
        from rocprof_pipeline.analysis.gaps import idle_gaps

        return idle_gaps(self._selection)

    def launches(self) -> pl.LazyFrame:
        """Three figures for each dispatch, all null without a record of its API call.

        `call_ns` is the call's duration, given with the first kernel that it launched. `queue_ns`
        runs from the call's end to the kernel's start. `delay_ns` runs to that start from the
        call's start or the previous end on the queue, whichever is later. None is below 0.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().launches().collect()["delay_ns"].min() >= 0
        True
        """
        from rocprof_pipeline.analysis import launches

        return launches.launches(self._selection)

    def rank_stats(self) -> pl.LazyFrame:
        """The processes of a job side by side. The `straggler` is the one that the others wait
        for in collectives or, if there are none, the one that computes for longest.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().rank_stats().collect().select("kernels", "straggler").rows()
        [(100, False)]
        """
        from rocprof_pipeline.analysis import busy

        return busy.rank_stats(self._selection)

    def peaks(self, *, peaks: "Peaks" = None) -> pl.LazyFrame:
        """The peaks of each GPU that ran a kernel, each with its source.

        AMD's published figures yield to the sound ones of a `roofline.csv`, and both to `peaks`.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().peaks().filter(peak="beyond_l2").collect()["value"].item()
        5300.0
        """
        from rocprof_pipeline.analysis import bottlenecks

        return bottlenecks.peaks(self._selection, peaks)

    def bottlenecks(self, *, by: By = "kernel_name", peaks: "Peaks" = None) -> pl.LazyFrame:
        """For each kernel: its rates, hit rates, imbalance and occupancy, and what limits it.

        `verdict` is a unit, "latency", "too little work" or "undetermined". `evidence` says why,
        and `request` is a file for `rocprofv3 -i` that collects what is missing. Captures and
        unlike GPUs have rows of their own. `peaks` is as for `peaks()`, in GFLOP/s or GB/s.

        >>> import rocprof_pipeline as rp
        >>> found = rp.simulate().bottlenecks(by="short_name").filter(short_name="gemm_fp16")
        >>> found.collect()["verdict"].item()
        'matrix'
        """
        from rocprof_pipeline.analysis import bottlenecks

        return bottlenecks.bottlenecks(self._selection, by, peaks)

    def advice(self, *, rules: "Sequence[Rule]" = (), peaks: "Peaks" = None) -> pl.LazyFrame:
        """What to change: a row for each finding, the greatest `saving_ns` first.

        A saving is a ceiling over the whole run, and savings overlap, so do not add them.
        `kernel_name` is null for a finding of the timeline. `rules` are your own. A rule that lacks
        its counters is silent, and names them in `diagnostics`.

        >>> import rocprof_pipeline as rp
        >>> {"lds_conflicts", "uneven_channels"} <= set(rp.simulate().advice().collect()["rule"])
        True
        """
        from rocprof_pipeline.analysis.advice.findings import advice

        return advice(self._selection, rules, peaks)

    def diff(
        self, after: "Profile", /, *names: str, by: By = "kernel_name", **formulas: str
    ) -> pl.LazyFrame:
        """What changed from this profile to `after`: a row for each kernel and `measure`.

        The measures are `duration_ns`, any metrics, named as for `metrics`, and any columns of
        `bottlenecks`. A change within `noise_percent`, which follows from the spread between
        launches, has the verdict "same". `cause` is the first of `causes`. By `range_path`, the
        time is that of all kernels within one call of a range, and likewise by `operator`,
        `module` or `step`; `by=[]` gives the total.

        Traced kernels also have the measure `wave_cycles`, the lifetime of a wave. `by` "line",
        "user_line" or "class" takes that apart.

        >>> import rocprof_pipeline as rp
        >>> after = rp.simulate(slowdown={"gemm_fp16": 1.3})
        >>> changes = rp.simulate().diff(after, by="short_name")
        >>> changes.filter(verdict="slower").collect()["short_name"].to_list()
        ['gemm_fp16']
        """
        from rocprof_pipeline.analysis import diff

        return diff.diff(self._selection, _selection_of(after), names, formulas, by)

    def causes(self, after: "Profile", /, *, by: By = "kernel_name") -> pl.LazyFrame:
        """Why times changed from this profile to `after`: a row for each kernel and `cause`.

        A kernel's causes are ranked by `explained_percent`, the most of its change in time that
        each can account for. They overlap. A change that has no such size comes last, with null.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().causes(rp.simulate()).collect().columns[:5]
        ['kernel_name', 'cause', 'before', 'after', 'unit']
        """
        from rocprof_pipeline.analysis import diff

        return diff.causes(self._selection, _selection_of(after), by)

    def instructions(self) -> pl.LazyFrame:
        """A row for each instruction of a dispatch that was traced or sampled.

        `hits`, `latency`, `stall` and `idle` are sums over the traced waves, in cycles. A wait has
        the addresses that it `waits_for`, and those have its cycles as `blamed`. `samples` are from
        PC sampling. What the source cannot give is null.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().instructions().collect_schema().names()[:5]
        ['kernel_name', 'code_object', 'address', 'instruction', 'source']
        """
        from rocprof_pipeline.analysis.inside.instructions import instructions

        return instructions(self._selection)

    def hotspots(self, by: str = "instruction", *, blame: bool = False) -> pl.LazyFrame:
        """Where each traced or sampled kernel spends its time: `cost` and `percent`, most first.

        `by` is "instruction", "line", "user_line", "class", "loop" or "stall_reason". With `blame`,
        the cycles of a wait count for the memory instructions that it waited for.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().hotspots(by="line").collect_schema().names()[:4]
        ['source', 'cost', 'unit', 'percent']
        """
        from rocprof_pipeline.analysis.inside.hotspots import hotspots

        return hotspots(self._selection, by, blame)

    def trace_stats(self) -> pl.LazyFrame:
        """For each thread trace: whether its waves are `typical`, a `note` if not, and its totals.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().trace_stats().collect_schema().names()[:4]
        ['kernel_name', 'dispatch_id', 'typical', 'note']
        """
        from rocprof_pipeline.analysis.inside.traces import trace_stats

        return trace_stats(self._selection)

    def metrics_over_time(self, /, *names: str, **formulas: str) -> pl.LazyFrame:
        """As `metrics`, from streamed (SPM) counters: a row for each `interval` of a dispatch.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().metrics_over_time("SQ_WAVES").collect_schema().names()[-3:]
        ['interval', 'timestamp', 'SQ_WAVES']
        """
        from rocprof_pipeline.query.over_time import metrics_over_time

        return metrics_over_time(self._selection, names, formulas)

    def history(self, /, *names: str, by: By = "kernel_name", **formulas: str) -> pl.LazyFrame:
        """Each kernel or group over time: a row for each capture, with its time and any metrics.

        `change` is "slower" or "faster" on the first run of a lasting change in `mean_ns`, judged
        against the noise between runs. That row has the tags on both sides, and the `causes` that
        `diff` finds. A metric is the one that the lake stores, or else computed. Each architecture,
        and each value of a tag in `by`, has a history of its own.

        >>> import datetime, tempfile, rocprof_pipeline as rp
        >>> lake = tempfile.mkdtemp()
        >>> for day in range(1, 9):
        ...     run = rp.simulate(seed=day, counters=[], slowdown={"gemm_fp16": 1 + (day > 4) / 2})
        ...     _ = run.write(lake, tags={"night": day}, time=datetime.datetime(2026, 3, day))
        >>> found = rp.scan(lake).history(by="short_name").drop_nulls("change")
        >>> found.select("night", "short_name", "change").collect().rows()
        [('5', 'gemm_fp16', 'slower')]
        """
        from rocprof_pipeline.analysis.history import history

        return history(self._selection, names, formulas, by)

    def panels(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        normalization: Literal["per_kernel", "per_wave", "per_cycle", "per_second"] = "per_kernel",
        by: By | None = None,
    ) -> pl.LazyFrame:
        """A row for each cell of rocprofiler-compute's panels, for each capture and group.

        `folder` is that tool's `analysis_configs`, one architecture's folder in it, or one panel
        file; by default, those of the installed ROCm. `by` takes the columns that `filter` does.
        A null `value` has a `reason`, and one that misleads has a diagnostic's code as `caveat`.

        >>> import pathlib, tempfile, rocprof_pipeline as rp
        >>> panel = '''Panel Config: {data source: [metric_table: {id: 101, header: {avg: Avg},
        ...     metric: {CUs: {avg: $cu_per_gpu}}}]}'''
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "panel.yaml").write_text(panel)
        ...     rp.simulate().panels(folder).select("metric_id", "metric", "value").collect().rows()
        [('1.1.0', 'CUs', 304.0)]
        """
        from rocprof_pipeline.analysis.panels.launches import panels

        return panels(self._selection, folder, normalization, by)

    def write(
        self,
        destination: str | os.PathLike[str],
        *,
        tags: Mapping[str, object] | None = None,
        metrics: str | Iterable[str] | Mapping[str, str] | None = None,
        time: datetime | None = None,
    ) -> pl.DataFrame:
        """Add the captures to the lake `destination`, a folder or an s3:// URL, without loss.

        A capture that is there already only gains `tags`, `metrics` and `time`. `metrics` are
        names, or a dict of formulas by name, whose values are stored too. `time` is when it ran,
        in UTC unless it has a zone. The result has a row for each capture, and for each file that
        belongs to none.

        >>> import tempfile, rocprof_pipeline as rp
        >>> lake, profile = tempfile.mkdtemp(), rp.simulate()
        >>> [profile.write(lake, tags={"model": "llama"})["status"].item() for _ in range(2)]
        ['converted', 'skipped']
        """
        from rocprof_pipeline.profile.storing import write

        return write(self._selection, destination, tags, metrics, time)

    def write_report(
        self,
        path: str | os.PathLike[str],
        *,
        peaks: "Peaks" = None,
        source_folder: str | os.PathLike[str] | None = None,
    ) -> None:
        """Write the findings, a page for each kernel and a timeline as one HTML file that needs no
        network. Of two captures, it begins with what changed from the first to the second.

        `source_folder` has the source of traced or sampled kernels, where the capture has no copy.

        >>> import tempfile, rocprof_pipeline as rp
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     rp.simulate().write_report(f"{folder}/report.html")
        """
        from rocprof_pipeline.report.page import write_report

        write_report(self._selection, path, peaks, source_folder)

    def write_trace(self, path: str | os.PathLike[str], *metrics: str) -> None:
        """Write kernels, API calls, copies and ranges as a JSON trace that Perfetto opens.

        Arrows lead from each launch to its kernel. `metrics` get counter tracks: by default the
        units' shares of cycles, and the counters themselves if there are at most 16.

        >>> import tempfile, rocprof_pipeline as rp
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     rp.simulate().write_trace(f"{folder}/trace.json")
        """
        from rocprof_pipeline.report.perfetto import write_trace

        write_trace(self._selection, path, metrics)


def _selection_of(after: Profile) -> Selection:
    if not isinstance(after, Profile):
        raise ProfilerError(f"diff takes a Profile, such as scan() gives, not {after!r}.")
    return after._selection


def _property_of(table: Table) -> property:
    doc = f"""{table.row}, in each row.

        >>> import rocprof_pipeline as rp
        >>> rp.simulate().{table.name}.collect().columns[:2]
        {table.schema.names[:2]}
        """
    return property(lambda self: self._selection.table(table.name), doc=doc)


for _name in TABLES.keys() - vars(Profile).keys():
    setattr(Profile, _name, _property_of(TABLES[_name]))
