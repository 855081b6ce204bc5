"""The rows of a history: from a lake's summaries where those answer, and else from the captures."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from rocprof_pipeline.analysis import summaries
from rocprof_pipeline.analysis.summaries import AMOUNTS, GROUPINGS
from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.query.lazy import about, columns_of
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.store.catalog import DESCRIBED
from rocprof_pipeline.store.lake import Superseded
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.store.stored import Scan, StoredCapture
from rocprof_pipeline.store.summaries import read_summaries
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError
from rocprof_pipeline.tables.frames import frame_schema

RUN, ON_TRIAL = "run number", "on trial"
_PLACE, _SCAN, _DIGEST = "place among captures", "scan number", "digest of manifest"
_OF_KERNELS = {"kernel_name", "short_name"}


class RunRows:
    """`keys` and the filters each fall into those of whole runs, and those of groups within one.

    With `judging`, the captures of those IDs and those beside a lake are `ON_TRIAL`, as the next
    of the runs that are chosen.
    """

    def __init__(
        self,
        selection: Selection,
        keys: Sequence[str],
        formulas: dict[str, str],
        judging: Collection[str] | None = None,
    ) -> None:
        self._selection, self._formulas, self._judging = selection, formulas, judging
        self._tags = [key for key in keys if key in selection.options.tags]
        whole = selection.options.capture_columns
        self._keys = [key for key in keys if key not in whole]
        self._of_runs = about(selection.filters, whole)
        self._of_groups = about(selection.filters, self._keys)
        apart = (*self._of_runs, *self._of_groups)
        self.of_launches = tuple(c for c in selection.filters if all(c is not o for o in apart))
        self._key_schema = {RUN: pl.UInt32(), **{key: selection.schema[key] for key in self._keys}}
        used = {*self._keys, *columns_of(self.of_launches)}
        self._by_architecture, used = "architecture" in used, used - {"architecture"}
        # The stored summaries that can answer, if any.
        self._by = "kernel_name" if used <= _OF_KERNELS else None
        if len(used) == 1 and used <= {*GROUPINGS}.intersection(self._keys):
            (self._by,) = used
        self._scans: list[Scan] = []
        self._members: list[pl.DataFrame] = []  # For each lake, the summaries within groups.

    def read(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The runs in order, and for each `RUN` and group `calls`, `mean_ns` and the metrics."""
        runs, on = self._runs(), list(self._key_schema)
        measured = pl.col("measured")
        rows = self._times(runs).select(
            *on, "calls", mean_ns=pl.when(measured > 0).then(pl.col("total_ns") / measured)
        )
        rows = rows.filter(self._of_groups) if self._of_groups else rows
        for frame in self._metrics(runs) if self._formulas else ():
            rows = rows.join(frame, on, "left", nulls_equal=True, maintain_order="left")
        return runs, rows if rows[RUN].is_sorted() else rows.sort(RUN, maintain_order=True)

    def capture_of(self, runs: pl.DataFrame, run: int) -> Capture:
        return self._selection.captures[runs[_PLACE][run]]

    def _runs(self) -> pl.DataFrame:
        places: dict[Scan | None, list[int]] = defaultdict(list)
        captures = self._selection.captures
        for place, capture in enumerate(captures):
            places[getattr(capture, "scan", None)].append(place)
        numbers = {_PLACE: pl.Int64(), _SCAN: pl.Int64(), _DIGEST: pl.Int64()}
        described = {name: frame_schema("captures")[name] for name in ("capture_id", *DESCRIBED)}
        frames = [pl.DataFrame(schema=described | numbers)]
        for place in places.pop(None, ()):
            facts = {"capture_id": captures[place].read_id(), _PLACE: place}
            frames.append(
                pl.DataFrame([vars(captures[place].description) | facts], frames[0].schema)
            )
        for scan in filter(None, places):
            own = {
                "capture_id": [captures[place].read_id() for place in places[scan]],
                _PLACE: places[scan],
            }
            rows = scan.catalog.live.select(*described, pl.col("digest").alias(_DIGEST))
            number = pl.lit(len(self._scans), pl.Int64).alias(_SCAN)
            frames.append(rows.join(pl.DataFrame(own), "capture_id").with_columns(number))
            self._scans.append(scan)
        runs = pl.concat(frames, how="diagonal").with_columns(
            pl.col("tags", "architectures").fill_null([])
        )
        runs = _with_tags(runs, self._selection.options.tags)
        is_new = runs[_SCAN].is_null() | runs["capture_id"].is_in([*(self._judging or ())])
        is_new &= self._judging is not None and bool(self._scans)
        runs = runs.hstack([is_new.alias(ON_TRIAL)])
        if self._of_runs:
            runs = runs.filter(pl.all_horizontal(self._of_runs) | pl.col(ON_TRIAL))
        for tag in self._tags if is_new.any() else ():
            if len(shared := runs[tag].drop_nulls().unique()) == 1:
                runs = runs.with_columns(runs[tag].set(runs[ON_TRIAL], shared[0]))
        return runs.sort(ON_TRIAL, "run_time", "capture_id").with_row_index(RUN)

    def _stored(
        self, runs: pl.DataFrame, table: str
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """For each lake: the catalog's rows with their `RUN`, and its summaries by `self._by`."""
        is_plain = pl.col("architectures").list.len().eq(1) | (not self._by_architecture)
        for number, scan in enumerate(self._scans) if self._by else ():
            own = runs.filter(is_plain, pl.col(_SCAN) == number).select(
                RUN, digest=_DIGEST, architecture=pl.col("architectures").list.first()
            )
            chosen = own.join(scan.catalog.live["capture_id", "digest", "formulas"], "digest")
            stored = read_summaries(scan.catalog, chosen, table, self._failed)
            found = stored.filter(by=self._by).rename({"name": str(self._by)})
            yield chosen, found.join(own, "digest", maintain_order="left")

    def _failed(self, manifest: Manifest, error: SourceError) -> None:
        """A summary that cannot be read is made anew, unless the samples for that are gone."""
        if manifest.samples_dropped and not isinstance(error, Superseded):
            message = f"{error.cause} (capture {manifest.capture_id})"
            self._selection.report(Diagnostic("damaged_capture", error.source, message))

    def _times(self, runs: pl.DataFrame) -> pl.DataFrame:
        schema = self._key_schema | dict.fromkeys(AMOUNTS, pl.Int64())
        frames, answered = [pl.DataFrame(schema=schema)], set()
        for _, stored in self._stored(runs, "summaries"):
            answered |= set(stored[RUN].unique().to_list())
            stored = stored.filter(self.of_launches) if self.of_launches else stored
            self._members.append(stored)
            if self._by not in self._keys:
                groups = stored.group_by(list(self._key_schema), maintain_order=True)
                stored = groups.agg(pl.col(AMOUNTS).sum())
            frames.append(stored[list(schema)])

        def computed(run: int, capture: Selection) -> pl.DataFrame:
            times = summaries.times(capture, self._keys or ["capture_id"])
            return times.with_columns(pl.lit(run, pl.UInt32).alias(RUN))[list(schema)]

        left = [run for run in range(runs.height) if run not in answered]
        left = [run for run in left if _may_have(self.capture_of(runs, run), "dispatches")]
        return pl.concat([*frames, *self._each(runs, left, computed)])

    def _metrics(self, runs: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """A frame for each metric."""
        on = list(self._key_schema)
        formulas = {title: self._meaning(text, runs) for title, text in self._formulas.items()}
        frames = {
            its: [pl.DataFrame(schema=self._key_schema | {its: pl.Float64()})] for its in formulas
        }
        answered: dict[str, set[int]] = {title: set() for title in formulas}
        for number, (chosen, stored) in enumerate(self._stored(runs, "metric_summaries")):
            entries = chosen.select(RUN, "formulas").explode("formulas").unnest("formulas")
            stored = self._of_whole_groups(runs, stored, self._members[number])
            for title, text in self._formulas.items():
                own = entries.filter(self._answers(text, formulas[title])).unique(RUN, keep="first")
                values = stored.join(own[RUN, "formula_id"], [RUN, "formula_id"], "semi")
                frames[title].append(values.select(*on, pl.col("value").alias(title)))
                answered[title] |= set(values.filter("is_whole")[RUN].unique().to_list())
        lacking = defaultdict[int, dict[str, str]](dict)
        for title, text in formulas.items():
            left = set(range(runs.height)) - answered[title]
            # Stored for some, it is not looked for in the captures that have no counters.
            is_counted = any(map(len, frames[title])) and _takes_counters(text)
            for run in left:
                if not is_counted or _may_have(self.capture_of(runs, run), "samples"):
                    lacking[run][title] = text
            dropped = sum(_has_dropped(self.capture_of(runs, run)) for run in left)
            if dropped and _takes_counters(text):
                message = "it is null where no summary has it, in a run whose samples were dropped"
                self._selection.report(Diagnostic("not_computable", title, message, dropped))

        def computed(run: int, capture: Selection) -> pl.DataFrame:
            from rocprof_pipeline.query.metrics import can_compute

            own = {
                title: text for title, text in lacking[run].items() if can_compute(capture, text)
            }
            if not own:
                return pl.DataFrame()
            values = summaries.values(capture, self._keys, own)
            return values.with_columns(pl.lit(run, pl.UInt32).alias(RUN))

        for frame in self._each(runs, sorted(lacking), computed):
            for title in formulas.keys() & frame.columns:
                frames[title].append(frame[[*on, title]])
        if nowhere := {
            its: text for its, text in formulas.items() if not any(map(len, frames[its]))
        }:
            from rocprof_pipeline.query.evaluation import formulas_of

            self._selection.require(formulas_of((), nowhere))
        return map(pl.concat, frames.values())

    def _of_whole_groups(
        self, runs: pl.DataFrame, stored: pl.DataFrame, members: pl.DataFrame
    ) -> pl.DataFrame:
        """A metric of several kernels does not follow from theirs, so a run with such a group is
        left to its samples. Without those it keeps its other groups, and is not `is_whole`."""
        on = list(self._key_schema)
        if set(on) <= set(stored.columns) and self._by in on:
            return stored.with_columns(is_whole=True)
        own = members.select(*dict.fromkeys([*on, "kernel_name"]), alone=pl.len().over(on) == 1)
        own = own.with_columns(is_whole=pl.col("alone").all().over(RUN)).filter("alone")
        partly = own.filter(~pl.col("is_whole"))[RUN].unique()
        dropped = [run for run in partly if _has_dropped(self.capture_of(runs, run))]
        own = own.filter(pl.col("is_whole") | pl.col(RUN).is_in(dropped))
        values = stored[RUN, "kernel_name", "formula_id", "value"]
        return values.join(own, [RUN, "kernel_name"], nulls_equal=True)

    def _answers(self, text: str, meaning: str) -> pl.Expr:
        """Whether a stored metric is what `text` asks for. The scan's definitions come first."""
        is_meant, options = pl.col("asked") == meaning, self._selection.options
        if options.definitions or options.over_zero == 0:
            return is_meant & (pl.col("metric") == text) & (meaning != text)
        return is_meant

    def _meaning(self, text: str, runs: pl.DataFrame) -> str:
        """The name of a stored metric stands for the formula that was last stored under it, for
        one of the runs if it was for any."""
        is_chosen = pl.col("digest").is_in(runs[_DIGEST].implode())
        for scan in self._scans:
            entries = scan.catalog.live.select("run_time", "digest", "formulas").explode("formulas")
            own = entries.unnest("formulas").filter(metric=text).sort(is_chosen, "run_time")
            if own.height:
                return str(own["asked"][-1])
        return text

    def _each(
        self,
        runs: pl.DataFrame,
        numbers: Sequence[int],
        work: Callable[[int, Selection], pl.DataFrame],
    ) -> list[pl.DataFrame]:
        def of_run(run: int) -> list[pl.DataFrame]:
            capture = self.capture_of(runs, run)
            alone = replace(
                self._selection, captures=[capture], filters=self.of_launches, everything=()
            )
            frames = [work(run, alone) for _ in alone.scopes()]
            alone.options.journal.announce(capture.diagnostics())
            return frames

        each = self._scans[0].catalog.lake.folder.each if self._scans else map
        return [frame for frames in each(of_run, numbers) for frame in frames]


def _has_dropped(capture: Capture) -> bool:
    return isinstance(capture, StoredCapture) and bool(capture.manifest.samples_dropped)


def _may_have(capture: Capture, table: str) -> bool:
    return not isinstance(capture, StoredCapture) or capture.manifest.count(table) > 0


def _takes_counters(formula: str) -> bool:
    names = re.findall(r"\b[A-Za-z_]\w*+(?!\s*\()", formula)
    return not set(names) <= set(frame_schema("dispatches"))


def _with_tags(runs: pl.DataFrame, columns: Mapping[str, str]) -> pl.DataFrame:
    tags = runs.select("tags").with_row_index("row").explode("tags")
    values = []
    for name, key in columns.items():
        own = tags.filter(tags["tags"].str.starts_with(f"{key}="))
        places = (
            pl.Series(dtype=pl.UInt32).clear(runs.height).scatter(own["row"], np.arange(len(own)))
        )
        values.append(own["tags"].str.slice(len(key) + 1).gather(places).alias(name))
    return runs.hstack(values)
