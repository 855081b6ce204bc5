"""Charts and reports, which build on all the other analyses."""

import os
from typing import TYPE_CHECKING

from rocprof_pipeline.profile.bottlenecks import Bottlenecks, Peaks
from rocprof_pipeline.profile.comparisons import Comparisons
from rocprof_pipeline.readers.scratch import written

if TYPE_CHECKING:
    from rocprof_pipeline.profile.plots import Plots


class Analyses(Bottlenecks, Comparisons):
    @property
    def plot(self) -> "Plots":
        """Altair charts: `kernels`, `timeline`, `metric`, `heatmap`, `roofline` and `diff`.

        >>> import rocprof_pipeline as rp
        >>> type(rp.simulate().plot.kernels()).__name__
        'LayerChart'
        """
        from rocprof_pipeline.profile.plots import Plots

        return Plots(self)

    def write_report(self, path: str | os.PathLike[str], *, peaks: Peaks = None) -> None:
        """Write the summary, the verdicts and the charts as one HTML file that needs no network.

        >>> import tempfile, rocprof_pipeline as rp
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     rp.simulate().write_report(f"{folder}/report.html")
        """
        from rocprof_pipeline.profile.reporting import report

        page = report(self, peaks)
        with written(path) as file:
            file.write(page.encode())

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write kernels, API calls, copies and ranges as a JSON trace that Perfetto opens.

        >>> import tempfile, rocprof_pipeline as rp
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     rp.simulate().write_trace(f"{folder}/trace.json")
        """
        from rocprof_pipeline.profile.reporting import timelines
        from rocprof_pipeline.report.perfetto import write_trace

        found = timelines(self)
        with written(path) as file:
            write_trace(found, file)

    def _repr_html_(self) -> str:
        from rocprof_pipeline.profile.summary import at_a_glance

        return "".join(section.html() for section in at_a_glance(self))
