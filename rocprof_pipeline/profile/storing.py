"""Writing a profile to a lake, and the metrics that are stored there."""

import os
from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from rocprof_pipeline.profile.queries import Queries
from rocprof_pipeline.query.lazy import Request, about, lazy_frame
from rocprof_pipeline.tables.errors import ProfilerError

# Of files that belong to no capture. A lake has no place for these, so `write` reports them.
_OF_STRAYS = ("file_not_read", "unknown_file", "unreadable_file", "entry_not_listed")


class Storing(Queries):
    def write(
        self,
        destination: str | os.PathLike[str],
        *,
        tags: Mapping[str, object] | None = None,
        metrics: str | Iterable[str] | Mapping[str, str] | None = None,
    ) -> pl.DataFrame:
        """Add the captures to the lake `destination`, a folder or an s3:// URL, without loss.

        A capture that is there already only gains `tags` and `metrics`. `metrics` are names, or a
        dict of formulas by name, whose values are stored too. The result has a row for each
        capture, and for each file that belongs to none.

        >>> import tempfile, rocprof_pipeline as rp
        >>> lake, profile = tempfile.mkdtemp(), rp.simulate()
        >>> [profile.write(lake, tags={"model": "llama"})["status"].item() for _ in range(2)]
        ['converted', 'skipped']
        """
        from rocprof_pipeline.profile.conversion import Conversion, Result, results_frame
        from rocprof_pipeline.store.lake import Lake
        from rocprof_pipeline.store.stored import StoredCapture

        scopes, options = self._scopes, self._selection.options
        if any(scope.filters for scope in scopes):
            raise ProfilerError(
                "A lake holds whole captures, and this profile's filter keeps only some launches. "
                "Write the profile without the filter, or save a frame with sink_parquet."
            )
        conversion = Conversion.of(Lake(destination), tags, metrics, options)
        conversion.settle()
        others = conversion.lake.manifests()
        results = []
        # A lake within the scanned folder brings captures that the files there may supersede.
        for scope in sorted(scopes, key=lambda scope: not isinstance(scope.capture, StoredCapture)):
            results.append(conversion.run(scope.capture, others))
            options.journal.announce(scope.capture.diagnostics())
        if conversion.metrics:
            from rocprof_pipeline.query.formulas import formulas_of

            self._selection.require(formulas_of((), conversion.metrics))
        strays = (found for found in options.journal.noted(None) if found.code in _OF_STRAYS)
        skipped = [Result(stray.source, None, "skipped", stray.message) for stray in strays]
        return results_frame([*results, *skipped])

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
        from rocprof_pipeline.store.metrics import read_metric
        from rocprof_pipeline.store.parquet import polars_schema
        from rocprof_pipeline.store.stored import StoredCapture

        def produce(request: Request) -> Iterator[pl.DataFrame]:
            columns = list({"launch_key", *request.columns} - {"current"})
            for scope in self._selection.scopes(about(request.conditions, ["capture_id"])):
                if not isinstance(capture := scope.capture, StoredCapture):
                    continue
                kept = scope.dispatches(["launch_key"])["launch_key"] if scope.filters else None
                for entry in capture.manifest.metrics:
                    for frame in read_metric(capture.lake, capture.capture_id(), entry, columns):
                        if kept is not None:
                            frame = frame.filter(pl.col("launch_key").is_in(kept.implode()))
                        yield frame.with_columns(current=entry.current)

        return lazy_frame({**polars_schema("metrics"), "current": pl.Boolean()}, produce)
