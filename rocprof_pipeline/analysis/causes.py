"""Why a kernel or an operator takes another time: what else changed, and how much that explains."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import Any

import polars as pl

from rocprof_pipeline.analysis.answers import DURATION
from rocprof_pipeline.analysis.busy import is_collective
from rocprof_pipeline.analysis.gpu_work import is_by_call, times_by_call
from rocprof_pipeline.analysis.kernels import Kernel, figures_of
from rocprof_pipeline.analysis.labels import LABEL_LENGTH, cut_text, labels
from rocprof_pipeline.analysis.verdicts import HIGH_PERCENT, UNITS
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
_LAST_SCALARS = re.compile(r"(,\[\])+\]$")
_STALL_COUNTER = re.compile(r"((?:TA|TD|TCP|TCC)_[A-Z0-9_]*STALL[A-Z0-9_]*?)(?:_sum)?")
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
# Plain numbers and words, each of a mean launch, so that they can be stored.
Facts = Mapping[str, Any]


@dataclass(frozen=True)
class _Change:
    """`time` is what it adds to a launch or a call, in ns, or None if that cannot be told.

    A unit's load is a `symptom`: it comes after a cause that explains as much. `words` stand in
    the text in place of the figures.
    """

    cause: str
    before: float | None
    after: float | None
    unit: str
    time: float | None
    symptom: bool = False
    detail: str = ""
    words: str = ""
    kernel: str = ""

    def text(self) -> str:
        subject = f"{self.cause} of {self.kernel}" if self.kernel else self.cause
        return f"{subject}: {self.words or self._figures(self.before or 0, self.after or 0)}"

    def _figures(self, before: float, after: float) -> str:
        if self.cause.startswith("bytes"):
            return f"{size_text(before)} to {size_text(after)}"
        if self.unit == "ns":
            return f"{time_text(before)} to {time_text(after)}"
        if self.unit == "launches":
            return f"{before:,.3g} to {after:,.3g} a call"
        is_named = self.unit in ("bytes", "MHz")
        suffix = self.unit if self.unit.startswith("%") else f" {self.unit}" * is_named
        return f"{before:,.0f} to {after:,.0f}{suffix}{self.detail}"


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


def facts(run: Selection, keys: Sequence[str]) -> dict[Key, Facts]:
    """What `ranked` compares, for each group. Of several captures or kinds of GPU, it is of the
    one in which the group ran for longest."""
    if is_by_call(keys):
        groups = (group for part in run.parts() for group in _facts_of_calls(part, keys).items())
        return dict(sorted(groups, key=lambda group: group[1]["total_ns"]))
    names = run.table("counters").select("counter").unique().collect().to_series()
    stalls = {
        found[1]: (f"{found[1]}_sum",) for found in map(_STALL_COUNTER.fullmatch, names) if found
    }
    kernels = (
        kernel
        for part in run.parts()
        for gpus in figures_of(part, {}, stalls, keys)
        for kernel in gpus.kernels()
    )
    in_order = sorted(kernels, key=lambda kernel: kernel["total_ns"] or 0)
    return {kernel.key: _facts_of(kernel, list(stalls)) for kernel in in_order}


def _facts_of_calls(capture: Selection, keys: Sequence[str]) -> dict[Key, Facts]:
    """With the facts of each group's `kernels`, and the share and mean time of its `shapes`."""
    more = ["input_dims"] * ("operator" in keys and "input_dims" not in keys)
    totals = (
        times_by_call(capture, [*keys, *more])
        .drop_nulls("duration_ns")
        .group_by(*keys, *more, maintain_order=True)
        .agg(calls=pl.len(), total_ns=DURATION.sum())
        .collect()
    )
    found: dict[Key, Any] = {}
    for key, own in totals.partition_by(keys, as_dict=True).items():
        calls, total = int(own["calls"].sum()), int(own["total_ns"].sum())
        rows = own.select(*more, "calls", "total_ns").drop_nulls().rows() if more else []
        shapes = {dims: (count / calls, time / count) for dims, count, time in rows}
        found[key] = {"calls": calls, "total_ns": total, "mean_ns": total / calls}
        found[key] |= {"shapes": shapes, "kernels": {}}
    for (*group, name), kernel in facts(capture, [*keys, "kernel_name"]).items():
        if (owner := found.get(tuple(group))) and kernel["mean_ns"]:
            owner["kernels"][name or ""] = {**kernel, "launches": kernel["calls"] / owner["calls"]}
    return found


def _facts_of(k: Kernel, stalls: Sequence[str]) -> Facts:
    found = {"mean_ns": k.mean_ns, "calls": k["calls"]}
    # A collective's time is mostly that of waiting for other ranks, whatever its grid.
    if is_collective(k.row.get("kernel_name") or ""):
        return found
    found |= {
        "grid_size": sum((its["grid_size"] or 0) * its["calls"] for its in k.shapes) / k["calls"],
        **{name: k.shapes[0][name] for name in (*_LAUNCH, "vgpr_count")},
        **{name: k[name] for name in ("occupancy_limit_percent", "occupancy_limiter")},
    }
    if k.gpus.passes_differ or k["disagree"]:
        return found
    shares = (*_LOADS.values(), *_LDS_STALLS, "l2_channel_imbalance", "waiting_percent")
    return (
        found
        | {name: k[name] for name in (*shares, "clock_rate")}
        | {name: k[name] and k[name] / k["calls"] for name in (*_AMOUNTS, "matrix_work")}
        | {name: _stalled(k, name) for name in stalls}
        | {"clock": k.clock}
    )


def _stalled(k: Kernel, counter: str) -> float | None:
    """The percent of its cycles in which a mean instance stalled."""
    share, family = k.share_of_cycles(counter), k.gpus.family
    if share and counter.startswith("TCC"):
        channels = (family and family.l2_channels) or 0
        channels *= int(k.gpus.agent.properties.get("num_xcc", 1))
        share = share * (k.gpus.cus or 0) / channels if channels else None
    return share and 100 * min(share, 1)


def ranked(old: Facts, new: Facts) -> list[tuple[Any, ...]]:
    """Rows of `SCHEMA`, the best first. A fact that either lacks is passed over."""
    if not (old.get("mean_ns") and new.get("mean_ns")) or old["mean_ns"] == new["mean_ns"]:
        return []
    change = new["mean_ns"] - old["mean_ns"]
    found = _of_a_call(old, new) if "kernels" in old else _of_a_kernel(old, new)
    sized = [(each, each.time / change) for each in found if each.time is not None]
    sized.sort(key=lambda its: (-min(its[1], 1) * (0.9 if its[0].symptom else 1), -its[1]))
    rows: list[tuple[_Change, float | None, str]] = []
    for each, share in sized:
        if share >= _LEAST_EXPLAINED:
            much = "all" if share >= 0.995 else f"{share:.0%}"
            size = f"; it can explain {much} of the {time_text(abs(change))}"
            rows.append((each, 100 * min(share, 1), size))
    rows += [(each, None, "") for each in found if each.time is None]
    return [(c.cause, c.before, c.after, c.unit, share, c.text() + size) for c, share, size in rows]


def _explains(time: float | None, old: Facts, new: Facts) -> bool:
    return bool(time and time / (new["mean_ns"] - old["mean_ns"]) >= _LEAST_EXPLAINED)


def _of_a_kernel(old: Facts, new: Facts) -> list[_Change]:
    pair = _Pair(old, new)
    found = [*_of_the_launch(pair), *_of_work(pair), *_of_waits(pair)]
    if not any(_explains(each.time, old, new) for each in found):
        found += _of_idling(pair)
    return found


def _of_a_call(old: Facts, new: Facts) -> list[_Change]:
    """What a call's kernels do differently follows from other shapes, if it has those."""
    shapes = [its for its in _of_shapes(old, new) if _explains(its.time, old, new)]
    before, after = old["kernels"], new["kernels"]
    named = labels([*before, *after])
    found = list(_of_other_kernels(before, after, named))
    for name in filter(before.__contains__, after):
        first, second = before[name], after[name]
        counts, means = ((first[fact], second[fact]) for fact in ("launches", "mean_ns"))
        own = [_Change("launches", *counts, "launches", (counts[1] - counts[0]) * means[1])]
        if _explains(time := counts[0] * (means[1] - means[0]), old, new):
            for each in _of_a_kernel(first, second):
                share = None if each.time is None else min(each.time / (means[1] - means[0]), 1)
                own.append(replace(each, time=share and share * time))
            if not any(_explains(each.time, old, new) for each in own[1:]):
                own.append(_Change("time", *means, "ns", time, symptom=True))
        found += [replace(each, kernel=named[name]) for each in own]
    return shapes + [replace(each, symptom=True) if shapes else each for each in found]


def _of_shapes(old: Facts, new: Facts) -> Iterator[_Change]:
    """The time that the later shapes would have added in the earlier run, as far as it had them."""
    before, after = old["shapes"], new["shapes"]
    if not (before and after):
        return
    means = {dims: mean for dims, (_, mean) in (after | before).items()}
    moved = {
        dims: (after.get(dims, [0])[0] - before.get(dims, [0])[0]) * mean
        for dims, mean in means.items()
    }
    ends = (choose(moved, key=moved.__getitem__) for choose in (min, max))
    words = " to ".join(cut_text(_LAST_SCALARS.sub("]", dims), LABEL_LENGTH) for dims in ends)
    yield _Change("input shapes", None, None, "", sum(moved.values()), words=words)


def _of_other_kernels(before: Facts, after: Facts, named: Mapping[str, str]) -> Iterator[_Change]:
    gone, new = (
        {name: its["launches"] * its["mean_ns"] for name, its in own.items() if name not in other}
        for own, other in ((before, after), (after, before))
    )

    def listed(times: dict[str, float]) -> str:
        costliest = named[max(times, key=times.__getitem__)] if times else "none"
        return costliest + f" and {len(times) - 1:,} more" * (len(times) > 1)

    first, second = sum(gone.values()), sum(new.values())
    words = f"{listed(gone)} to {listed(new)}"
    yield _Change("other kernels", first, second, "ns", second - first, words=words)


class _Pair:
    def __init__(self, old: Facts, new: Facts) -> None:
        self.old, self.new = old, new
        self.slower = max(old, new, key=lambda its: its["mean_ns"])
        self.longer: float = self.slower["mean_ns"]
        self.busiest = max(self.slower.get(load) or 0 for load in _LOADS.values())

    def both(self, fact: str) -> tuple[Any, Any] | None:
        values = self.old.get(fact), self.new.get(fact)
        return None if None in values else values

    def differs(self, fact: str, share: float = 0.02) -> bool:
        first, second = self.both(fact) or (0, 0)
        return bool(abs(second - first) > share * max(first, second))

    def added(self, first: float, second: float, unit: str | None = None) -> float:
        """The time that a percent of each launch adds. That of a unit counts for as much as the
        unit matters in the slower run."""
        time = (second * self.new["mean_ns"] - first * self.old["mean_ns"]) / 100
        return float(time * self.weight(unit) if unit else time)

    def weight(self, unit: str) -> float:
        return float((self.slower.get(_LOADS[unit]) or 0) / (self.busiest or 1))

    def in_proportion(self, first: float, second: float) -> float | None:
        """The time that a factor adds, if it can be a cause at all."""
        time = self.longer * (second - first) / max(first, second)
        return time if _explains(time, self.old, self.new) else None


def _of_the_launch(pair: _Pair) -> Iterator[_Change]:
    """Time follows the grid, and the room for waves if the grid fills that room."""
    if (grids := pair.both("grid_size")) and all(grids) and pair.differs("grid_size"):
        yield _Change("grid size", *grids, "work-items", pair.in_proportion(*grids))
    limits, limiters = pair.both("occupancy_limit_percent"), pair.both("occupancy_limiter") or ()
    for fact, (cause, unit, limiter) in _LAUNCH.items():
        if (values := pair.both(fact)) and pair.differs(fact, 0):
            time = pair.in_proportion(*limits[::-1]) if limits and limiter in limiters else None
            stated, detail = pair.both("vgpr_count") if fact == "registers" else None, ""
            if stated and stated != values and pair.differs("vgpr_count", 0):
                values, detail = stated, " ({} to {} with accumulation registers)".format(*values)
            yield _Change(cause, *values, unit, time, symptom=True, detail=detail)
    is_measured = pair.old.get("clock_rate") or pair.new.get("clock_rate")
    if (
        is_measured
        and (clocks := pair.both("clock"))
        and (time := pair.in_proportion(*clocks[::-1]))
    ):
        yield _Change("clock", *clocks, "MHz", time)


def _of_work(pair: _Pair) -> Iterator[_Change]:
    for unit, load in _LOADS.items():
        own = [fact for fact, (*_, part) in _AMOUNTS.items() if part == unit] or ["matrix_work"]
        # A unit that is as busy for longer over the same work says only that time grew.
        if (loads := pair.both(load)) and (pair.differs(load, 0.1) or any(map(pair.differs, own))):
            yield _Change(f"load of {unit}", *loads, "%", pair.added(*loads, unit), symptom=True)
    for fact, (cause, unit, part) in _AMOUNTS.items():
        if not ((amounts := pair.both(fact)) and pair.differs(fact)):
            continue
        together = next((its for its in _SHARE_A_UNIT if fact in its), [fact])
        whole = sum(pair.slower.get(name) or 0 for name in together)
        if whole and (busy := pair.slower.get(_LOADS[part])) is not None:
            time = pair.weight(part) * busy / 100 * pair.longer * (amounts[1] - amounts[0]) / whole
            yield _Change(cause, *amounts, unit, time)
        elif pair.differs(fact, _LEAST_CHANGE):
            yield _Change(cause, *amounts, unit, None)


def _of_idling(pair: _Pair) -> Iterator[_Change]:
    """If nothing else explains it, the busiest unit had the same work and other pauses."""
    for unit, load in _LOADS.items():
        loads = pair.both(load)
        if loads and pair.slower[load] == pair.busiest > 0 and abs(loads[1] - loads[0]) >= 1:
            first, second = (100 - busy for busy in loads)
            cause, detail = f"idle time of {unit}", ", over like work"
            yield _Change(cause, first, second, "%", pair.added(first, second), detail=detail)


def _of_waits(pair: _Pair) -> Iterator[_Change]:
    loads = pair.both(_LOADS["LDS"])
    for fact, cause in _LDS_STALLS.items() if loads else ():
        # An LDS that never works has no share of stalls.
        lost = [its.get(fact) if its[_LOADS["LDS"]] else 0 for its in (pair.old, pair.new)]
        if loads and lost[0] is not None and lost[1] is not None and abs(lost[1] - lost[0]) >= 1:
            time = pair.added(lost[0] * loads[0] / 100, lost[1] * loads[1] / 100, "LDS")
            yield _Change(cause, lost[0], lost[1], "% of LDS cycles", time)
    for counter in filter(_STALL_COUNTER.fullmatch, sorted(pair.old)):
        if (stalled := pair.both(counter)) and abs(stalled[1] - stalled[0]) >= 5:
            time = pair.added(*stalled, "L2" if counter.startswith("TCC") else "vector memory")
            yield _Change(counter, *stalled, "% of cycles", time, symptom=True)
    uneven, busy = pair.both("l2_channel_imbalance"), pair.both(_LOADS["L2"])
    if uneven and busy and pair.differs("l2_channel_imbalance", _LEAST_CHANGE):
        first, second = (load * (1 - 1 / of) for load, of in zip(busy, uneven, strict=True))
        time = pair.added(first, second, "L2")
        yield _Change("busiest L2 channel", 100 * uneven[0], 100 * uneven[1], "% of the mean", time)
    waits = pair.both("waiting_percent")
    if waits and 0 < pair.busiest < HIGH_PERCENT and abs(waits[1] - waits[0]) >= 5:
        yield _Change("waves waiting", *waits, "% of their time", pair.added(*waits), symptom=True)
