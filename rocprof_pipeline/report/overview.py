"""The answer for one capture: the GPU, where the time went, the verdicts and the findings."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import polars as pl

from rocprof_pipeline.analysis import inside
from rocprof_pipeline.analysis.advice.findings import Advice
from rocprof_pipeline.analysis.breakdown import breakdown
from rocprof_pipeline.analysis.busy import awaited_rank
from rocprof_pipeline.analysis.gaps import by_cause
from rocprof_pipeline.analysis.kernels import Gpus, Kernel
from rocprof_pipeline.analysis.labels import Labels
from rocprof_pipeline.analysis.operators import showing
from rocprof_pipeline.analysis.verdicts import UNDETERMINED
from rocprof_pipeline.analysis.wording import counted, time_text
from rocprof_pipeline.counters.gpus import products_of
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.report.sections import Findings, Section

SIMULATED = "SIMULATED data: it says nothing about real hardware."
PARTIAL = "PARTIAL: records were lost, so totals are lower bounds."

# With less of its span idle, a GPU is not waiting for the host.
_BUSY = 0.8
_LOADING, _LEAST_LOADING_NS = 0.2, 10**6
_MOST_NAMED = 4
_PARTS = {
    "kernels": "compute_ns",
    "communication": "exposed_collective_ns",
    "copies": "exposed_copy_ns",
    "idle": "idle_ns",
}
_HELD_UP_BY = {
    "launch_bound": "launch-bound",
    "frequent_waits": "held up by waits after launches",
    "host_busy": "host-bound",
    "allocation_in_loop": "held up by allocations",
    "small_copies": "held up by small copies",
}
_OF_GAPS = {
    "host late": "host-bound",
    "synchronization": "held up by waits for the GPU",
    "between steps": "held up between steps",
}


class Overview:
    def __init__(self, capture: Selection, peaks: Mapping[str, float] | None = None) -> None:
        self.capture, self.advice = capture, Advice(capture, peaks or {})
        self.labels = Labels(capture.table("kernels"))

    @cached_property
    def kernels(self) -> list[Kernel]:
        """The greatest total time first."""
        found = (kernel for gpus in self.advice.gpus for kernel in gpus.kernels())
        return sorted(found, key=lambda kernel: -(kernel["total_ns"] or 0))

    def answer(self, title: str = "Answer") -> Section:
        source = self.capture.scope.capture
        lead = [SIMULATED] * source.description.simulated + [PARTIAL] * source.read_partial()
        lead += [f"GPU: {', '.join(map(_described, self.advice.gpus))}."] * bool(self.advice.gpus)
        within = inside.answer(self.capture)
        lead += [*within, *self._where_time_went(), *showing.answer(self.capture)]
        return Section(title, lead=lead)

    def findings(self, top: int, title: str = "Findings") -> Section:
        rows = self.advice.findings
        notes = ["Nothing stands out in what was recorded."] * rows.is_empty()
        notes += filter(None, [self.advice.next_step])
        table = self.labels.of(rows).head(top)
        return Findings(
            title, table, notes, names=self.labels.names, left_out=max(rows.height - top, 0)
        )

    def in_full(self) -> list[Section]:
        """All findings, and what the silent rules lack."""
        lacking: dict[str, list[str]] = {}
        for rule, names in self.advice.unchecked.items():
            more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
            lacking.setdefault(", ".join(names[:_MOST_NAMED]) + more, []).append(rule)
        notes = [f"{', '.join(rules)}: {names}" for names, rules in lacking.items()]
        title = f"Answer for {self.capture.captures[0].name}"
        findings = self.findings(self.advice.findings.height)
        return [self.answer(title), findings, Section("Not checked, for want of", notes=notes)]

    def verdicts(self) -> dict[str | None, str]:
        """Of the kernels that have one."""
        judged = (k for k in reversed(self.kernels) if k["verdict"] != UNDETERMINED)
        return {kernel["kernel_name"]: kernel["verdict"] for kernel in judged}

    def _where_time_went(self) -> Iterator[str]:
        lines = self.advice.timelines
        if not lines:
            return
        if not self.advice.is_plain:
            time = time_text(sum(int(line.kernels["duration_ns"].sum()) for line in lines))
            when = "With this filter" if self.advice.is_traced_alone else "In a run with counters"
            yield f"Time: kernels take {time}. {when}, gaps say nothing."
            return
        gpus = (
            breakdown(self.capture)
            .filter(pl.col("agent_id").is_in([its.agent_id for its in lines]))
            .collect()
        )
        if gpus.is_empty():
            return
        split = gpus.select(**_PARTS).mean().row(0, named=True)
        span = sum(split.values())
        shares = {name: time / (span or 1) for name, time in split.items()}
        parts = ", ".join(f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.005)
        whose = f", the mean of {len(lines)} GPUs" * (len(lines) > 1)
        yield f"Time: {time_text(span)} of GPU timeline{whose}: {parts or 'none'}."
        causes = by_cause(self.capture) if 1 - shares["idle"] < _BUSY else None
        main = next(iter(causes.collect().to_dicts()), {}) if causes is not None else {}
        if main.get("cause") == "queued" and 2 * main["longest_ns"] > len(lines) * split["idle"]:
            yield (
                f"{time_text(main['longest_ns'])} of the idle time is one wait of a kernel that "
                "was already launched. The GPU probably ran work then that the trace lacks: "
                "work queued before recording began, or another process's."
            )
            return
        if all(line.has_only_collectives for line in lines):
            yield "The capture has only collectives, so what looks idle may be work that it lacks."
        elif sum(line.kernels.height for line in lines) > 1:
            yield self._bound(shares, split["idle"], main)
        yield from filter(None, [awaited_rank(self.capture)])
        loading = sum(line.loading_ns for line in lines) / len(lines)
        if loading >= max(_LOADING * span, _LEAST_LOADING_NS):
            yield (
                f"{time_text(loading)} of the idle time precede a kernel's first launch, as when a "
                "program loads or compiles. Use --where or filter() to judge the steady part."
            )

    def _bound(self, shares: Mapping[str, float], idle_ns: float, gaps: Mapping[str, Any]) -> str:
        """`gaps` are those of the main cause, if causes are known."""
        busy = 1 - shares["idle"]
        work = max(("kernels", "communication", "copies"), key=shares.__getitem__)
        most = f"{shares[work] / (busy or 1):.0%} of its busy time is {work}"
        if busy >= _BUSY:
            bound = {"kernels": "GPU", "copies": "copy"}.get(work, work)
            return (
                f"The run is {bound}-bound: the GPU is {busy:.0%} busy"
                + f", and {most}" * (work != "kernels")
                + "."
            )
        large = self.advice.findings.filter(pl.col("saving_ns") >= idle_ns / 4)
        causes = (_HELD_UP_BY[rule] for rule in large["rule"] if rule in _HELD_UP_BY)
        is_main = gaps and 2 * gaps["idle_ns"] > idle_ns
        cause = next(causes, is_main and _OF_GAPS.get(gaps["cause"])) or "not GPU-bound"
        return (
            f"The run is {cause}: the GPU is {1 - busy:.0%} idle"
            + f", and {most}" * (work != "kernels")
            + "."
        )


def _described(gpus: Gpus) -> str:
    if gpus.agent.architecture is None:
        return str(gpus.kind.properties.get("product_name") or "not stated by the capture")
    products, count = products_of(gpus.agent), len(gpus.kind.agent_ids)
    name = products[0].name.upper() if len(products) == 1 else gpus.kind.properties["product_name"]
    facts = ", ".join([gpus.agent.architecture, *[counted(gpus.cus or 0, "CU")] * bool(gpus.cus)])
    is_named = name and name.lower() not in ("unknown", gpus.agent.architecture)
    return f"{count} x " * (count > 1) + (f"{name} ({facts})" if is_named else facts)
