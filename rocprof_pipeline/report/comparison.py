"""What changed between two runs and why, as the command and the report show it."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from rocprof_pipeline.analysis.answers import declared
from rocprof_pipeline.analysis.diff import TIME, causes_of, diff
from rocprof_pipeline.analysis.inside import changes as inside
from rocprof_pipeline.analysis.inside.traces import warnings_of
from rocprof_pipeline.analysis.labels import NONE, Labels
from rocprof_pipeline.analysis.wording import time_text
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.report.overview import PARTIAL, SIMULATED
from rocprof_pipeline.report.sections import Section, ranking

_MOST_EXPLAINED, _MOST_CAUSES = 5, 6
_OF_CALLS = ("operator", "module", "step")


class Comparison:
    """`changes` are the rows of `diff`."""

    def __init__(
        self, before: Selection, after: Selection, formulas: Mapping[str, str], keys: list[str]
    ) -> None:
        # Lines and classes have tables of their own, which are always shown.
        keys = ["kernel_name"] if inside.by_of(before, keys) else keys
        self.runs, self.keys = (before, after), keys
        # The first causes would cost a reading of their own, and all causes are read below.
        wanted = pl.all() if formulas else pl.exclude("cause")
        self.changes = diff(before, after, (), formulas, keys).select(wanted).collect()
        self.labels = Labels(pl.concat(run.table("kernels") for run in self.runs))

    def sections(self, top: int) -> list[Section]:
        causes = causes_of(*self.runs, self.changes, self.keys)
        kernels = [self._times(top), *self._why(causes), self._metrics(top)]
        others = [
            self._ranking(shown.title, frame.collect(), top)
            for shown in declared("COMPARISON")
            if [shown.by] != self.keys and (frame := shown.frame(*self.runs)) is not None
        ]
        if any(others) and self._kernels_are_unlike():
            return list(filter(None, [self._total(causes.clear()), *others, *kernels]))
        return list(filter(None, [self._total(causes), *kernels, *others]))

    def _kernels_are_unlike(self) -> bool:
        """As on two GPUs or releases, where most time is in kernels that only one run has."""
        time = pl.coalesce(pl.col(side) * pl.col(f"calls_{side}") for side in ("after", "before"))
        alone = time.filter(pl.col("verdict").is_in(["new", "gone"])).sum()
        times = self.changes.filter(measure=TIME)
        return self.keys == ["kernel_name"] and times.select(2 * alone > time.sum()).item()

    def _ranking(self, title: str, table: pl.DataFrame, top: int, *notes: str) -> Section:
        return ranking(title, self.labels.of(table), top, notes, names=self.labels.names)

    def _named(self, row: Mapping[str, Any]) -> str:
        parts = (self.labels.label(row[k]) if k == "kernel_name" else row[k] for k in self.keys)
        return ", ".join(NONE if part is None else str(part) for part in parts)

    def _total(self, causes: pl.DataFrame) -> Section:
        captures = [scope.capture for run in self.runs for scope in run.scopes()]
        lead = [SIMULATED] * any(each.description.simulated for each in captures)
        lead += [PARTIAL] * any(each.read_partial() for each in captures)
        total = diff(*self.runs, (), {}, []).collect().row(0, named=True)
        lives = list(self._lifetimes())
        if total["change_percent"] is None:
            return Section("Total", lead=[*lead, *(lives or ["A run has no kernel times."])])
        change = total["change_percent"]
        way = f"{abs(change):.1f}% {'slower' if change > 0 else 'faster'}"
        words = {"same": f"the same within noise ({change:+.1f}%)", "untested": f"{way}, untested"}
        lead.append(
            f"Kernel time went from {time_text(total['before'])} to {time_text(total['after'])}: "
            f"{words.get(total['verdict'], way)}. Launches: {total['calls_before']:,} and "
            f"{total['calls_after']:,}."
        )
        for row in causes.head(1).iter_rows(named=True):
            kind = "Also changed" if row["explained_percent"] is None else "First cause"
            lead.append(f"{kind}, in {self._named(row)}: {row['evidence']}.")
        return Section("Total", lead=[*lead, *lives])

    def _lifetimes(self) -> Iterator[str]:
        lives = self.changes.filter(measure=inside.LIFETIME).drop_nulls("change_percent")
        for run in self.runs if lives.height else ():
            yield from (said for capture in run.parts() for said in warnings_of(capture))
        for row in lives.head(_MOST_EXPLAINED).iter_rows(named=True):
            verdict = row["verdict"].replace("same", "the same within noise")
            yield (
                f"{self._named(row)} is {verdict}: a traced wave lives {row['after']:,.0f} cycles "
                f"where it lived {row['before']:,.0f} ({row['change_percent']:+.1f}%)."
            )

    def _times(self, top: int) -> Section:
        times = self.changes.filter(measure=TIME)
        before, after = (
            pl.col(side).fill_null(0) * pl.col(f"calls_{side}") for side in ("before", "after")
        )
        table = times.select(
            *(pl.col(key).fill_null(NONE) if key in _OF_CALLS else key for key in self.keys),
            "verdict",
            pl.col("before", "after").name.suffix("_ns"),
            *("change_percent", "noise_percent", "calls_before", "calls_after"),
            total_change_ns=after - before,
        )
        pairs = times.head(top).select("^(kernel_name|renamed_from)$").drop_nulls().rows()
        notes = [
            f"{self.labels.label(pair[0])} was {self.labels.label(pair[1])}."
            for pair in pairs
            if len(pair) == 2
        ]
        return self._ranking("Mean times", table, top, *notes)

    def _why(self, causes: pl.DataFrame) -> Iterator[Section]:
        for own in causes.partition_by(self.keys)[:_MOST_EXPLAINED]:
            table = own.select(
                pl.col("evidence").str.split(";").list.first().alias("change"),
                pl.col("explained_percent").alias("can_explain_percent"),
            )
            hint = "Counters could size these: `rocprof-pipeline plan advice` gives the commands."
            is_counted = all(run.table("counters").head(1).collect().height for run in self.runs)
            notes = [hint] * (not is_counted and not table["can_explain_percent"].count())
            yield ranking(f"Why: {self._named(own.row(0, named=True))}", table, _MOST_CAUSES, notes)

    def _metrics(self, top: int) -> Section:
        others = self.changes.filter(~pl.col("measure").is_in([TIME, inside.LIFETIME]))
        table = others.select(pl.exclude("^(calls_.*|renamed_from)$")).rename(
            {"cause": "text"}, strict=False
        )
        return self._ranking("Metrics", table, top * max(others["measure"].n_unique(), 1))
