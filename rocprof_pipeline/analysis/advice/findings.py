"""Puts the rules to a capture, and ranks what they find."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import polars as pl

from rocprof_pipeline.analysis import verdicts
from rocprof_pipeline.analysis.advice import kernel_rules, timeline_rules
from rocprof_pipeline.analysis.advice.rule import Found, Rule
from rocprof_pipeline.analysis.advice.timeline import Timeline, timelines
from rocprof_pipeline.analysis.answers import TOTAL_NS, has_times, intervals, timed
from rocprof_pipeline.analysis.bottlenecks import Peaks
from rocprof_pipeline.analysis.busy import with_work
from rocprof_pipeline.analysis.gaps import hidden_ns
from rocprof_pipeline.analysis.kernels import Gpus, Kernel, figures_of
from rocprof_pipeline.analysis.peaks import checked
from rocprof_pipeline.planning.goals import ADVICE_FIGURES, countable
from rocprof_pipeline.query.lazy import Request, lazy_frame
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.declarations import TABLES
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, nearest

# A smaller saving is not worth a word: of the kernel's own time, and of all kernels' time.
LEAST_OF_KERNEL, LEAST_OF_RUN = 0.05, 0.01
# The most kernels that are judged where there are no times to choose them by.
_MOST_UNTIMED = 100
# Of a stretch that a filter keeps. Kernels of its neighbours can reach into it on other streams.
_MOST_HIDDEN = 0.02
_FIGURES = verdicts.FIGURES | ADVICE_FIGURES
# Beside its `needs`, what a rule takes to give its whole answer.
_ALSO_WANTED = {
    "spills": ("waves", "stores"),
    "idle_lanes": ("lanes_percent",),
    "costly_arithmetic": ("vector_instructions", *kernel_rules.COSTLY),
}

SCHEMA = pl.Schema(
    {
        "rule": pl.String(),
        "kernel_name": pl.String(),
        "saving_ns": pl.Int64(),
        "evidence": pl.String(),
        "action": pl.String(),
    }
)
_Row = tuple[str, str | None, int | None, str, str]


def advice(selection: Selection, rules: Sequence[Rule], peaks: Peaks) -> pl.LazyFrame:
    given, own = checked(peaks), _checked_rules(rules)

    def produce(request: Request) -> Iterator[pl.DataFrame]:
        frames = [
            part.scope.labelled(Advice(part, given, own).findings, request.columns)
            for part in selection.parts()
        ]
        if frames:
            yield _ranked(pl.concat(frames))

    return lazy_frame({**SCHEMA, "capture_id": pl.String()}, produce)


def _ranked(findings: pl.DataFrame) -> pl.DataFrame:
    return findings.sort("saving_ns", descending=True, nulls_last=True, maintain_order=True)


def _checked_rules(rules: Sequence[Rule]) -> list[Rule]:
    own: list[Rule] = [rules] if isinstance(rules, Rule) else list(rules)
    formulas: dict[str, str] = {}
    known = [*verdicts.SCHEMA, *_FIGURES]
    for rule in own:
        if not isinstance(rule, Rule):
            raise ProfilerError(f"rules= takes a list of rp.Rule, not {rule!r}.")
        for name, formula in rule.metrics.items():
            is_taken = name in known and _FIGURES.get(name) != (formula,)
            if is_taken or formulas.setdefault(name, formula) != formula:
                raise ProfilerError(f"The rule {rule.name} needs another name for its {name}.")
        for name in set(rule.needs) - {*known, *rule.metrics}:
            raise ProfilerError(
                f"The rule {rule.name} needs {name}, which is no figure.{nearest(name, known)}"
            )
    return own


@dataclass(frozen=True, eq=False)
class Advice:
    """The findings of one capture, with the figures behind them."""

    capture: Selection
    peaks: Mapping[str, float]
    own_rules: Sequence[Rule] = ()

    @cached_property
    def gpus(self) -> list[Gpus]:
        return figures_of(self.capture, self.peaks, self._own_figures)

    @cached_property
    def timelines(self) -> list[Timeline]:
        return timelines(self.capture, self.is_plain)

    @cached_property
    def is_plain(self) -> bool:
        """Whether the gaps between kernels are the program's own."""
        return self.is_traced_alone and not self.hides_kernels

    @cached_property
    def hides_kernels(self) -> bool:
        """Whether the filters take kernels from among those that they keep, and so leave holes."""
        if not self.capture.filters:
            return False
        kept = intervals(self.capture.table("dispatches")).group_by("agent_id")
        spans = kept.agg(pl.min("start_ns"), pl.max("end_ns")).collect()
        whole = (spans["end_ns"] - spans["start_ns"]).sum()
        return bool(hidden_ns(self.capture, spans).sum() > _MOST_HIDDEN * float(whole))

    @cached_property
    def is_traced_alone(self) -> bool:
        source = self.capture.scope.capture
        timing = source.description.timing_pass
        is_counted = any(each.pass_id == timing for each in source.read_layouts())
        return not (source.description.merged or is_counted)

    @cached_property
    def findings(self) -> pl.DataFrame:
        rows = [
            *(row for gpus in self.gpus for row in self._of_kernels(gpus)),
            *self._of_timeline(),
        ]
        for rule, lacking in self.unchecked.items():
            self.capture.report(
                Diagnostic("rule_not_checked", rule, f"it needs {', '.join(lacking)}")
            )
        return _ranked(pl.DataFrame(rows, SCHEMA, orient="row"))

    @cached_property
    def unchecked(self) -> dict[str, list[str]]:
        """For each rule that could not be checked, the counters or options that it lacks."""
        found = {rule: names for gpus in self.gpus for rule, names in self._lacking(gpus) if names}
        lacking = {
            need: f"a trace with {TABLES[need].recorded_by.partition(' ')[0]}"
            for need in ("api_calls", "memory_copies")
            if not has_times(self.capture.unfiltered(), need)
        }
        if not (self.is_plain and self.timelines):
            lacking[timeline_rules.PLAIN_TRACE] = "a --kernel-trace without counters"
        for rule in timeline_rules.RULES:
            if self.hides_kernels:
                found[rule.name] = ["a filter that keeps a stretch of time whole"]
            elif names := [lacking[need] for need in rule.needs if need in lacking]:
                found[rule.name] = names
        return found

    @cached_property
    def next_step(self) -> str | None:
        """One line on what to record, if more could be said with it."""
        of_time = [rule.name for rule in timeline_rules.RULES if rule.name in self.unchecked]
        counting = len(self.unchecked) - len(of_time)
        wanted = [f"counters for {counting} kernel rule{'s' * (counting > 1)}"] * bool(counting)
        if not any(gpus.frame["total_ns"].count() for gpus in self.gpus):
            wanted.insert(0, "kernel times (--kernel-trace)")
        elif not self.is_traced_alone:
            wanted.append("a trace without counters, for the timeline")
        elif not has_times(self.capture.unfiltered(), "api_calls"):
            wanted.append("HIP calls (--hip-trace), for the causes of gaps")
        is_foreign = any(
            its.code == "other_vendor" for its in self.capture.scope.capture.diagnostics()
        )
        if is_foreign or not (wanted and self.gpus):
            return None
        gpu = self.gpus[0].agent.architecture if self.gpus[0].family else "GPU"
        command = f"rocprof-pipeline plan advice --gpu {gpu}"
        return f"Record next: {', and '.join(wanted)}. `{command}` gives the commands."

    @cached_property
    def _own_figures(self) -> dict[str, tuple[str, ...]]:
        return {name: (text,) for rule in self.own_rules for name, text in rule.metrics.items()}

    @cached_property
    def _kernel_rules(self) -> list[Rule]:
        """The user's rule replaces ours of the same name."""
        own = (replace(rule, needs=[*rule.needs, *rule.metrics]) for rule in self.own_rules)
        return list({rule.name: rule for rule in (*kernel_rules.RULES, *own)}.values())

    def _lacking(self, gpus: Gpus) -> Iterator[tuple[str, list[str]]]:
        catalog = self.capture.scope.read_catalog(gpus.kind.agent_ids[0])
        collected = set(self.capture.table("counters").select("counter").collect().to_series())
        collected |= {name.removesuffix("_sum") for name in collected}
        choices = _FIGURES | self._own_figures
        for rule in self._kernel_rules:
            wanted = [*rule.needs, *_ALSO_WANTED.get(rule.name, ())]
            absent = [name for name in wanted if not gpus.frame[name].count()]
            for name in set(absent) & self._own_figures.keys() if gpus.family else ():
                catalog.inputs(choices[name][0])  # Raises if the user's formula is at fault.
            formulas = [countable(catalog, choices.get(name, ())) for name in absent]
            if not gpus.family:
                yield rule.name, [choices[name][0] for name in absent if name in choices]
            elif all(formulas):  # Otherwise this GPU could never tell.
                inputs = (name for formula in formulas for name in catalog.inputs(str(formula)))
                yield rule.name, [name for name in dict.fromkeys(inputs) if name not in collected]

    def _of_kernels(self, gpus: Gpus) -> Iterator[_Row]:
        run_ns = sum(int(each.frame["total_ns"].sum()) for each in self.gpus)
        # Collectives and the runtime's own kernels are not the user's to change.
        is_theirs = pl.col("collective") | pl.col("kernel_name").str.starts_with("__amd_rocclr_")
        names = with_work(gpus.frame.lazy()).filter(~is_theirs.fill_null(False))
        if gpus.passes_differ or not run_ns:
            names = names.head(_MOST_UNTIMED)
        else:
            names = names.filter(pl.col("total_ns") >= LEAST_OF_RUN * run_ns)
        for row in names.collect().iter_rows(named=True):
            kernel = Kernel(row, gpus)
            is_sound = not (gpus.passes_differ or row["disagree"])
            for rule in self._kernel_rules:
                if not (is_sound or rule.name in kernel_rules.OF_THE_LAUNCH):
                    continue
                if any(row[need] is None for need in rule.needs) or not (
                    found := rule.judge(kernel)
                ):
                    continue
                evidence, share = _understood(rule, found)
                if share is None or not (is_sound and kernel.mean_ns):
                    evidence += " The passes ran different work, so it has no size." * (
                        not is_sound
                    )
                    yield rule.name, row["kernel_name"], None, evidence, rule.action
                    continue
                share = min(
                    share,
                    1 - kernel.busiest(rule.relieves) if rule.relieves else 1,
                    max(1 - kernel_rules.FIXED_NS / kernel.mean_ns, 0),
                )
                is_worth = (
                    share >= LEAST_OF_KERNEL and share * row["total_ns"] >= LEAST_OF_RUN * run_ns
                )
                if is_worth or rule.name in kernel_rules.ALWAYS_SAID:
                    saving = round(share * self._time_on_one_gpu(kernel))
                    evidence += f" At most {share:.0%} of the kernel's time." * is_worth
                    yield rule.name, row["kernel_name"], saving, evidence, rule.action

    def _time_on_one_gpu(self, kernel: Kernel) -> float:
        """GPUs work side by side, so the run gains only what the busiest of them does."""
        if len(kernel.gpus.kind.agent_ids) == 1:
            return float(kernel["total_ns"])
        return float(self._longest_totals.get(kernel["kernel_name"]) or kernel["total_ns"])

    @cached_property
    def _longest_totals(self) -> dict[str | None, int | None]:
        launches = timed(self.capture.table("dispatches"))
        totals = launches.group_by("kernel_name", "agent_id").agg(total_ns=TOTAL_NS)
        return dict(totals.group_by("kernel_name").agg(pl.max("total_ns")).collect().iter_rows())

    def _of_timeline(self) -> Iterator[_Row]:
        """Of several GPUs, the one with the most to gain stands for all."""
        lines = self.timelines
        replaced = {rule.name for rule in self.own_rules}
        of_gpus = () if self.hides_kernels else timeline_rules.RULES
        for rule in [*of_gpus, *timeline_rules.OF_THE_JOB] if lines else ():
            if rule.name in replaced or (
                timeline_rules.PLAIN_TRACE in rule.needs and not self.is_plain
            ):
                continue
            subjects: Sequence[Any] = lines if rule in timeline_rules.RULES else [self.capture]
            least = LEAST_OF_RUN * max(line.work_ns for line in lines)
            found = [each for each in map(rule.judge, subjects) if each and (each[1] or 0) >= least]
            if found:
                evidence, saving = max(found, key=lambda each: each[1] or 0)
                if len(subjects) > 1:
                    evidence += f" Found on {len(found)} of {len(lines)} GPUs; this is the worst."
                yield rule.name, None, round(saving or 0), evidence, rule.action


def _understood(rule: Rule, found: Found) -> tuple[str, float | None]:
    match found:
        case (str(evidence), None):
            return evidence, None
        case (str(evidence), Real() as share):
            return evidence, float(share)
    raise ProfilerError(
        f"The rule {rule.name} gave {found!r}. It must give None, or its evidence and a share."
    )
