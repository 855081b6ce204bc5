"""Why a kernel's time changed: what else changed, by how much of that it can explain."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

import polars as pl

from rocprof_pipeline.analysis.kernels import Kernel, figures_of
from rocprof_pipeline.analysis.verdicts import UNITS
from rocprof_pipeline.analysis.wording import size_text, time_text
from rocprof_pipeline.assembly.dispatches import short_name
from rocprof_pipeline.query.selection import Selection

SCHEMA = pl.Schema(
    {
        "cause": pl.String(),
        "before": pl.Float64(),
        "after": pl.Float64(),
        "unit": pl.String(),
        "explained_percent": pl.Float64(),
        "evidence": pl.String(),
    }
)
# A lesser share of the change is no cause, nor is a lesser change of a figure that has no size.
_LEAST_EXPLAINED, _LEAST_CHANGE = 0.1, 0.1
_MOST_COMPARED_NAMES = 400
_STALL_COUNTER = re.compile(r"(TA|TD|TCP|TCC)_\w*STALL\w*?(?=(_sum)?$)")
_LOADS = {unit.name: unit.load for unit in UNITS}
# Each total: its words, its unit and the part of the GPU that works it off.
_AMOUNTS = {
    "read_bytes": ("bytes read beyond L2", "bytes", "beyond L2"),
    "written_bytes": ("bytes written beyond L2", "bytes", "beyond L2"),
    "l2_requests": ("L2 requests", "requests", "L2"),
    "vector_instructions": ("vector instructions", "instructions", "vector ALU"),
    "scalar_instructions": ("scalar instructions", "instructions", "scalar unit"),
    "lds_instruction_count": ("LDS instructions", "instructions", "LDS"),
    "loads": ("load instructions", "instructions", "vector memory"),
    "stores": ("store instructions", "instructions", "vector memory"),
}
_SHARE_A_UNIT = (("read_bytes", "written_bytes"), ("loads", "stores"))
_LDS_STALLS = {
    "lds_unaligned_percent": "misaligned LDS access",
    "lds_conflict_percent": "LDS bank conflicts",
}
_LAUNCH = {
    "registers": ("vector registers", "registers", "vector registers"),
    "sgpr_count": ("scalar registers", "registers", "scalar registers"),
    "lds_bytes": ("LDS of a workgroup", "bytes", "LDS"),
    "scratch_bytes": ("scratch of a work-item", "bytes", None),
    "workgroup_size": ("workgroup size", "work-items", "workgroup size"),
}

Key = tuple[Any, ...]


@dataclass(frozen=True)
class _Change:
    """`time` is what it adds to a launch, in ns, or None if that cannot be told.

    A unit's load is a `symptom`: it comes after a cause that explains as much.
    """

    cause: str
    before: float
    after: float
    unit: str
    time: float | None
    symptom: bool = False

    def text(self) -> str:
        show: Callable[[float], str] = lambda value: f"{value:,.0f}"  # noqa: E731
        suffix = f" {self.unit}" if self.unit == "MHz" or self.unit.startswith("% ") else ""
        if self.unit == "bytes" and self.cause.startswith("bytes"):
            show = size_text
        elif self.unit in ("bytes", "%"):
            suffix = " bytes" if self.unit == "bytes" else "%"
        return f"{self.cause}: {show(self.before)} to {show(self.after)}{suffix.replace(' %', '%')}"


def renamed(before: Sequence[str], after: Sequence[str]) -> dict[str, str]:
    """The later name of each kernel that went, where one came that has only other arguments."""
    families: dict[str, tuple[list[str], list[str]]] = {}
    for side, names in enumerate((set(before) - set(after), set(after) - set(before))):
        for name in sorted(names):
            families.setdefault(_family(name), ([], []))[side].append(name)
    pairs: dict[str, str] = {}
    for gone, new in families.values():
        if len(gone) != len(new) or len(gone) ** 2 > _MOST_COMPARED_NAMES:
            continue
        ranked = sorted(((old, name) for old in gone for name in new), key=_unlikeness)
        for old, name in ranked:
            if old not in pairs and name not in pairs.values():
                pairs[old] = name
    return pairs


def _family(name: str) -> str:
    """PyTorch runs unrelated operators through one template, so its functors are of the name."""
    if tensile := re.match(r"(?:Custom_)?Cijk_[A-Za-z]+_[A-Za-z]+_[^_]+", name):
        return tensile[0]
    is_pytorch = "at::native::" in name or name.startswith("_ZN2at6native")
    return re.sub(r"\d+", "", name) if is_pytorch else short_name(name) or name


def _unlikeness(pair: tuple[str, str]) -> float:
    old, new = (re.findall(r"\w+", name)[:200] for name in pair)
    return -SequenceMatcher(None, old, new, autojunk=False).ratio()


def kernels_of(run: Selection, keys: Sequence[str], stalls: Sequence[str] = ()) -> dict[Key, Kernel]:
    """Of several captures or kinds of GPU, the one in which the group ran for longest."""
    more = {name: (f"{name}_sum",) for name in stalls}
    kernels = (
        kernel
        for part in run.parts()
        for gpus in figures_of(part, {}, more, keys)
        for kernel in gpus.kernels()
    )
    return {k.key: k for k in sorted(kernels, key=lambda kernel: kernel["total_ns"] or 0)}


def explained(
    before: Selection, after: Selection, keys: Sequence[str], pairs: Sequence[tuple[Key, Key]]
) -> list[list[tuple[Any, ...]]]:
    """For each pair of an earlier and a later group, its rows of `SCHEMA`, the best first."""
    if not pairs:
        return []
    stalls = sorted(_stall_counters(before) & _stall_counters(after))
    old, new = (kernels_of(run, keys, stalls) for run in (before, after))
    return [list(_ranked(old[a], new[b], stalls)) if a in old and b in new else [] for a, b in pairs]


def _stall_counters(run: Selection) -> set[str]:
    names = run.table("counters").select("counter").unique().collect().to_series()
    return {found[0] for name in names if (found := _STALL_COUNTER.match(name)) and name.isupper() | name.endswith("_sum")}


def _ranked(old: Kernel, new: Kernel, stalls: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    if not (old.mean_ns and new.mean_ns) or old.mean_ns == new.mean_ns:
        return
    change = new.mean_ns - old.mean_ns
    found = list(_of_the_launch(old, new))
    if not any(k.gpus.passes_differ or k["disagree"] for k in (old, new)):
        found += _of_counters(old, new, stalls)
    sized = [(each, each.time / change) for each in found if each.time is not None]
    sized.sort(key=lambda its: (-min(its[1], 1) * (0.9 if its[0].symptom else 1), -its[1]))
    for each, share in sized:
        if share >= _LEAST_EXPLAINED:
            much = "all" if share >= 1 else f"{share:.0%}"
            evidence = f"{each.text()}; it can explain {much} of the {time_text(abs(change))}"
            yield each.cause, each.before, each.after, each.unit, 100 * min(share, 1), evidence
    for each in found:
        if each.time is None:
            yield each.cause, each.before, each.after, each.unit, None, each.text()


def _of_the_launch(old: Kernel, new: Kernel) -> Iterator[_Change]:
    """Time follows the grid, and the room for waves if the grid fills that room."""
    was, now = old.shapes[0], new.shapes[0]
    slower = max(old.mean_ns or 0, new.mean_ns or 0)
    first, second = (
        sum((shape["grid_size"] or 0) * shape["calls"] for shape in k.shapes) / k["calls"]
        for k in (old, new)
    )
    if first and second and abs(second / first - 1) > 0.01:
        time = slower * (second - first) / max(first, second)
        is_along = time * ((new.mean_ns or 0) - (old.mean_ns or 0)) > 0
        yield _Change("grid size", first, second, "work-items", time if is_along else None)
    for figure, (cause, unit, limiter) in _LAUNCH.items():
        if None in (was[figure], now[figure]) or was[figure] == now[figure]:
            continue
        limits, time = [k["occupancy_limit_percent"] for k in (old, new)], None
        if all(limits) and limiter in (old["occupancy_limiter"], new["occupancy_limiter"]):
            time = slower * (limits[0] - limits[1]) / max(limits)
            share = time / ((new.mean_ns or 0) - (old.mean_ns or 0))
            time = time if share >= _LEAST_EXPLAINED else None
        yield _Change(cause, was[figure], now[figure], unit, time, symptom=True)


def _of_counters(old: Kernel, new: Kernel, stalls: Sequence[str]) -> Iterator[_Change]:
    """A unit's busy time counts for as much as the unit matters in the slower run."""
    both = old, new
    times = [k.mean_ns or 0 for k in both]
    slower = both[times[1] > times[0]]

    def weight(unit: str) -> float:
        return slower.loads.get(unit, 0) / (slower.busiest() or 1)

    def added(shares: Sequence[float]) -> float:
        return shares[1] * times[1] - shares[0] * times[0]

    def known(figure: str) -> bool:
        return all(k[figure] is not None for k in both)

    for unit, load in _LOADS.items():
        if known(load):
            time = weight(unit) * added([k.loads[unit] for k in both])
            # A unit that is as busy for longer says only that the kernel is slower.
            is_same = abs(old[load] - new[load]) < 5
            if not is_same or any(_differs(old, new, name) for name in _amounts_of(unit)):
                yield _Change(f"load of {unit}", old[load], new[load], "%", time, symptom=True)
    for figure, cause in _LDS_STALLS.items():
        if any(k[figure] is not None for k in both) and known(_LOADS["LDS"]):
            lost = [k[figure] if k.loads["LDS"] else 0 for k in both]
            if None not in lost:
                shares = [min(of / 100, 1) * k.loads["LDS"] for of, k in zip(lost, both, strict=True)]
                yield _Change(cause, lost[0], lost[1], "% of LDS cycles", weight("LDS") * added(shares))
    for figure, (cause, unit, part) in _AMOUNTS.items():
        if known(figure) and _differs(old, new, figure):
            first, second = (k[figure] / k["calls"] for k in both)
            together = next((its for its in _SHARE_A_UNIT if figure in its), [figure])
            whole = sum(slower[name] or 0 for name in together) / slower["calls"]
            if part in slower.loads and whole:
                time = weight(part) * slower.loads[part] * max(times) * (second - first) / whole
                yield _Change(cause, first, second, unit, time)
            elif abs(second - first) >= _LEAST_CHANGE * max(first, second):
                yield _Change(cause, first, second, unit, None)
    for counter in stalls:
        first, second = (_stalled(k, counter) for k in both)
        if first is not None and second is not None and abs(second - first) >= 0.05:
            part = "L2" if counter.startswith("TCC") else "vector memory"
            time = weight(part) * added([first, second])
            yield _Change(counter, 100 * first, 100 * second, "% of cycles", time, symptom=True)
    if known("l2_channel_imbalance") and known(_LOADS["L2"]):
        uneven = [k["l2_channel_imbalance"] for k in both]
        shares = [k.loads["L2"] * (1 - 1 / of) for k, of in zip(both, uneven, strict=True)]
        time = weight("L2") * added(shares)
        yield _Change("busiest L2 channel", 100 * uneven[0], 100 * uneven[1], "% of the mean", time)
    if known("waiting_percent") and slower.busiest() < 0.6 and slower.loads:
        waits = [min(k["waiting_percent"], 100) for k in both]
        if abs(waits[1] - waits[0]) >= 5:
            time = added([wait / 100 for wait in waits])
            yield _Change("waves waiting", waits[0], waits[1], "% of their time", time, symptom=True)
    if (old["clock_rate"] or new["clock_rate"]) and old.clock and new.clock:
        time = max(times) * (old.clock - new.clock) / max(old.clock, new.clock)
        yield _Change("clock", old.clock, new.clock, "MHz", time)


def _amounts_of(unit: str) -> list[str]:
    own = [figure for figure, (*_, part) in _AMOUNTS.items() if part == unit]
    return own or ["matrix_work"]


def _differs(old: Kernel, new: Kernel, figure: str) -> bool:
    first, second = ((k[figure] or 0) / k["calls"] for k in (old, new))
    return bool(abs(second - first) > 0.02 * max(first, second))


def _stalled(k: Kernel, counter: str) -> float | None:
    """The share of its cycles in which a mean instance stalled."""
    share, family = k.share_of_cycles(counter), k.gpus.family
    if share is None or not counter.startswith("TCC"):
        return share and min(share, 1)
    channels = (family and family.l2_channels or 0) * k.gpus.agent.properties.get("num_xcc", 1)
    return min(share * (k.gpus.cus or 0) / channels, 1) if channels else None
