"""A process among those of a scan, and which others are the same process in other files."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from posixpath import commonpath
from typing import Any, TypeVar

from rocprof_pipeline.discovery.folders import Ask, Question, Traits
from rocprof_pipeline.readers.locations import natural, parent_of
from rocprof_pipeline.tables.diagnostics import Diagnostic

T = TypeVar("T")
# So many equal times show one process, even if only one of its forms has further dispatches.
_TIMES_THAT_PROVE = 4
# An addition that states nothing may be of a process in a folder this far above its own.
_LEVELS_ABOVE = 3


@dataclass(frozen=True)
class Place:
    """`root` is the folder above any pass, host and rank folders.

    `request` is `pmc`, `pass` or "".
    """

    root: str
    request: str = ""
    pass_id: int | None = None
    host: str | None = None
    rank: int | None = None


@dataclass(frozen=True)
class Member:
    """The process `index` of those that were grouped, and the indexes of those `added` to it."""

    index: int
    traits: Traits
    place: Place
    added: tuple[int, ...] = ()

    @property
    def pass_id(self) -> int | None:
        return self.place.pass_id if self.traits.pass_id is None else self.traits.pass_id

    @property
    def machine(self) -> Hashable:
        """Times can be compared only within one."""
        return self.place.host or self.traits.gpus

    @property
    def site(self) -> Hashable:
        """Its host. Unnamed machines are hosts of one run only if they have ranks of it."""
        return self.place.host if self.place.rank is None else self.machine


Members = list[Member]


def life(members: Members) -> tuple[float, float]:
    """From the first start to the last end. What is not known is unbounded."""
    starts = [m.traits.start_ns for m in members if m.traits.start_ns is not None]
    ends = [m.traits.end_ns for m in members if m.traits.end_ns is not None]
    return min(starts, default=-math.inf), max(ends, default=math.inf)


def seats_of(members: Members) -> set[Hashable]:
    """The ranks of each pass. No run has two processes in one."""
    return {(m.pass_id, m.place.rank) for m in members if m.place.rank is not None}


def grouped_by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


def originals_of(members: Members, ask: Ask) -> dict[int, int]:
    """For each process, the index of the first that is the same process. Most are their own."""
    originals: dict[int, int] = {}
    forms: dict[int, dict[str, Member]] = {}
    named: dict[Hashable, Members] = {}
    alive: dict[int | None, Members] = {}
    for member in sorted(members, key=lambda member: life([member])[0]):
        traits, start = member.traits, member.traits.start_ns
        # A process without times can be told only by its GUID, or as a copy of its file.
        key = traits.guid or (start is None and (traits.size, traits.pid))
        rivals = list(named.get(key, ())) if key else []
        if start is not None:
            for pid in list(alive) if traits.pid is None else (traits.pid, None):
                if living := [other for other in alive.pop(pid, ()) if life([other])[1] >= start]:
                    alive[pid] = living
                    rivals += living
        original = next(
            (r for r in rivals if all(_is_repeat(member, f, ask) for f in forms[r.index].values())),
            member,
        )
        originals[member.index] = original.index
        forms.setdefault(original.index, {}).setdefault(traits.format, member)
        if original is member and key:
            named.setdefault(key, []).append(member)
        if original is member and start is not None:
            alive.setdefault(traits.pid, []).append(member)
    return originals


def _is_repeat(one: Member, other: Member, ask: Ask) -> bool:
    """Whether nothing that the two state differs, and their first records are the same."""

    def answers(question: Question) -> list[frozenset[str]]:
        return sorted((ask(member.index, question) for member in (one, other)), key=len)

    ours, theirs = one.traits, other.traits
    stated = [(getattr(ours, n), getattr(theirs, n)) for n in ("guid", "host", "pid", "job_id")]
    stated += [(one.place.rank, other.place.rank), (one.place.pass_id, other.place.pass_id)]
    if ours.run and ours.run == theirs.run:
        stated.append((ours.pass_id, theirs.pass_id))
    if ours.path == theirs.path or any(None not in pair and pair[0] != pair[1] for pair in stated):
        return False
    if ours.format == theirs.format:
        if ours.end_ns != theirs.end_ns and ours.folder != theirs.folder:
            return False
        fewer, more = answers("content")
        return fewer <= more
    if ours.guid and theirs.guid:
        return True
    if ours.gpu_kinds and theirs.gpu_kinds and set(ours.gpu_kinds).isdisjoint(theirs.gpu_kinds):
        return False
    fewer, more = answers("times")
    if not fewer:
        return ours.pid is not None and (ours.pid, ours.gpus) == (theirs.pid, theirs.gpus)
    sound = all(traits.merit[1] for traits in (ours, theirs))
    if not fewer <= more or (sound and len(fewer) < min(len(more), _TIMES_THAT_PROVE)):
        return False
    fewer, more = answers("readings")
    return not (fewer and fewer.isdisjoint(more))


def join_repeats(found: list[Members], originals: dict[int, int]) -> list[Members]:
    """A run that repeats some of another's processes is that run, and may add to it."""

    def fullest_first(run: Members) -> tuple[Any, ...]:
        return -len({originals[m.index] for m in run}), not run[0].traits.gpus, in_order(run[0])

    def seats(members: Members) -> set[Hashable]:
        pids = {(m.pass_id, m.machine, m.traits.pid) for m in members if m.traits.pid is not None}
        return pids | seats_of(members)

    joined: list[Members] = []
    owners: dict[int, Members] = {}
    for run in sorted((sorted(run, key=in_order) for run in found), key=fullest_first):
        added = [member for member in run if originals[member.index] not in owners]
        partner = next(filter(None, (owners.get(originals[m.index]) for m in run)), None)
        # A workload is whole as it is, and no run has two processes in one seat.
        if partner is None or (
            added and (run[0].traits.run or partner[0].traits.run or seats(added) & seats(partner))
        ):
            joined.append(run)
            owners |= {originals[member.index]: run for member in added}
            continue
        for member in run:
            owners.setdefault(originals[member.index], partner).append(member)
    return joined


def in_order(member: Member) -> tuple[Any, ...]:
    """A copy's name is as a rule longer than its original's."""
    return natural(member.traits.folder), len(member.traits.path), member.index


def counted_once(members: Members, originals: dict[int, int]) -> tuple[Members, list[Diagnostic]]:
    """Each process from its best sound form, and from its own file rather than a merged one."""
    sharing = Counter(member.traits.path for member in members if not member.traits.run)

    def preference(member: Member) -> tuple[Any, ...]:
        traits = member.traits
        return traits.merit, -sharing[traits.path], 0 if traits.run else traits.size

    kept, repeats = [], []
    for forms in grouped_by(members, lambda member: originals[member.index]):
        best = max(forms, key=preference)
        place = replace(
            next(
                (m.place for m in forms if m.place.request and not best.place.request), best.place
            ),
            host=best.place.host,
            rank=next((m.place.rank for m in (best, *forms) if m.place.rank is not None), None),
        )
        kept.append(replace(best, place=place))
        repeats += [_repeat(member, best) for member in forms if member is not best]
    return sorted(kept, key=lambda member: member.index), list(dict.fromkeys(repeats))


def with_additions(
    members: Members, additions: Members
) -> tuple[Members, dict[int, tuple[int, Diagnostic]]]:
    """`members` with the additions that fit each best, and for those that add nothing, to whom."""
    near: dict[Hashable, Members] = defaultdict(list)
    for member in members:
        for clue in filter(None, (member.traits.guid, member.traits.pid, member.traits.folder)):
            near[clue].append(member)
        near["above", parent_of(member.traits.folder)].append(member)
        near[member.traits.home].append(member)
    joined, repeats = {member.index: member for member in members}, {}
    for addition in additions:
        own = addition.traits
        above = (own.folder.rsplit("/", up)[0] for up in range(_LEVELS_ABOVE + 1))
        clues = (own.home, ("above", own.home)) if own.home else (own.guid, own.pid, *above)
        found = {m.index: m for clue in filter(None, clues) for m in near.get(clue, ())}
        fits = sorted((fit, i) for i, m in found.items() if (fit := _fit(addition, m)))
        if fits and (len(fits) == 1 or fits[-2][0] < fits[-1][0]):
            member = joined[fits[-1][1]]
            if set(own.tables) <= {*member.traits.tables, "source_files"} and not own.only_code:
                repeats[addition.index] = member.index, _repeat(addition, member)
            else:
                joined[member.index] = replace(member, added=(*member.added, addition.index))
    return list(joined.values()), repeats


def _fit(addition: Member, member: Member) -> tuple[int, ...]:
    """Greater is better, and nothing at all if the two state different things."""
    ours, theirs = addition.traits, member.traits
    stated = [(getattr(ours, name), getattr(theirs, name)) for name in ("guid", "pid", "host")]
    if ours.handles and theirs.handles:
        stated.insert(0, (True, not set(ours.handles).isdisjoint(theirs.handles)))
    else:
        stated.insert(0, (None, None))
    (start, end), (first, last) = life([addition]), life([member])
    if (
        any(None not in pair and pair[0] != pair[1] for pair in stated)
        or end < first
        or last < start
    ):
        return ()
    nearness = len(commonpath([f"/{ours.folder}", f"/{theirs.folder}"]))
    return *(None not in pair for pair in stated), nearness, ours.prefix == theirs.prefix


def _repeat(member: Member, original: Member) -> Diagnostic:
    message = f"it repeats what is read from {original.traits.name}"
    return Diagnostic("file_not_read", member.traits.name, message)
