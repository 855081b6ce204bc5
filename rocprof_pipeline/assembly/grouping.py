"""Which processes are one run, with the host, rank and pass of each, and which are repeats.

What the files state decides. Folders count only for what a format does not state: the pass, and
for CSV the host and the rank.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import takewhile, zip_longest
from typing import Any, NamedTuple, TypeVar

from rocprof_pipeline.assembly.facts import Facts, Peek, Question
from rocprof_pipeline.readers.locations import natural, parent_of
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError

Group = str | Callable[[str], Hashable] | None
T = TypeVar("T")

GROUPINGS = ("one", "passes", "folder", "file")

_PASS_FOLDER = re.compile(r"(pmc|pass)_([0-9]{1,9})")
_RANK = re.compile(r"(?:^|[_.-])rank[_-]?([0-9]{1,9})(?:$|[_.-])", re.IGNORECASE)
# How AMD's manual names the output folder of an MPI job.
_HOST_PID_RANK = re.compile(r"(.+)\.([0-9]{1,9})\.([0-9]{1,9})")
_NUMBER = re.compile(r"[0-9]{1,18}")
# rocprofv3 puts up to two folders, for the pass and the host, below the one that it is given.
_LEVELS = 3
# A profiled program takes longer to start than this, so ranks this close ran together.
_SLACK_NS = 100_000_000
# So many equal times show one process, even if only one of its forms has further dispatches.
_TIMES_THAT_PROVE = 4
# Commands that began within the first were started together, and beyond the second they were not.
_AT_ONCE_S, _APART_S = 2, 60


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
    """The process `index` of those that were grouped."""

    index: int
    facts: Facts
    place: Place

    @property
    def pass_id(self) -> int | None:
        return self.place.pass_id if self.facts.pass_id is None else self.facts.pass_id

    @property
    def machine(self) -> Hashable:
        """Times can be compared only within one."""
        return self.place.host or self.facts.gpus

    @property
    def site(self) -> Hashable:
        """Its host. Unnamed machines are hosts of one run only if they have ranks of it."""
        return self.place.host if self.place.rank is None else self.machine


Members = list[Member]


@dataclass
class Run:
    """`repeats` names the files that are not read, since they hold a member again."""

    name: str
    members: Members
    repeats: list[Diagnostic] = field(default_factory=list)

    def is_near(self, path: str) -> bool:
        """Whether a file that cannot be read lies where a process of this run would."""
        folder = parent_of(path)
        stray = _place_of(folder)
        return any(
            folder == member.facts.folder
            or (stray.request and (stray.root, stray.request) == _family(member))
            or member.facts.folder != member.place.root == parent_of(folder)
            for member in self.members
        )


def runs(facts: Sequence[Facts], peek: Peek, group: Group = None) -> list[Run]:
    """`peek` is asked only about processes that may be ranks, hosts or repeats of each other."""
    peek = cache(peek)
    members = _with_host_folders([_member(*pair) for pair in enumerate(facts)], peek)
    originals = _originals(members, peek)
    if group in (None, "passes"):
        groups = _join_repeats(_found_runs(members, peek), originals)
    else:
        groups = _split(sorted(members, key=_in_order), _label(group))
    found = [_counted_once(its_members, originals) for its_members in groups]
    found.sort(key=lambda run: (natural(run.members[0].facts.path), run.members[0].index))
    if group == "passes" and found:
        found = [_as_passes(found)]
    uses = Counter(run.name for run in found)
    return [replace(r, name=r.members[0].facts.name) if uses[r.name] > 1 else r for r in found]


def check_group(group: Group) -> None:
    if not (group is None or callable(group) or group in GROUPINGS):
        choices = ", ".join(map(repr, GROUPINGS))
        raise ProfilerError(f"group is {choices} or a function of a path, not {group!r:.80}.")


def _label(group: Group) -> Callable[[Member], Hashable]:
    if callable(group):
        return lambda member: group(member.facts.name)
    if group == "file":
        return lambda member: member.facts.run or member.facts.path
    return lambda member: group == "folder" and member.facts.folder


def _as_passes(found: list[Run]) -> Run:
    passes = [part for run in found for part in _split(run.members, lambda m: m.pass_id)]
    members = [
        replace(m, facts=replace(m.facts, pass_id=number))
        for number, part in enumerate(passes, 1)
        for m in part
    ]
    return Run(_common_folder(members), members, [its for run in found for its in run.repeats])


# Where a process lies


def _member(index: int, facts: Facts) -> Member:
    """CSV states no host or rank, so users put them in the output's name or in its folder's."""
    names = [facts.prefix, *facts.folder.split("/")[: -_LEVELS - 1 : -1]]
    dotted = filter(None, map(_HOST_PID_RANK.fullmatch, names))
    named = next((its for its in dotted if int(its[2]) == facts.pid), None)
    ranked = named or next(filter(None, map(_RANK.search, names[:2])), None)
    rank = int(ranked.groups()[-1]) if ranked and facts.rank is None else facts.rank
    place = _place_of(facts.folder, facts.host or (named[1] if named else None))
    return Member(index, facts, replace(place, rank=rank))


def _place_of(folder: str, host: str | None = None) -> Place:
    parent, _, name = folder.rpartition("/")
    if numbered := _PASS_FOLDER.fullmatch(name):
        root = parent_of(parent) if _bears(parent, host) else parent
        return Place(root, numbered[1], int(numbered[2]), host)
    if _PASS_FOLDER.fullmatch(parent.rpartition("/")[2]):
        return _place_of(parent, host or (None if _RANK.search(name) else name))
    return _place_of(parent, host) if _bears(folder, host) else Place(folder, host=host)


def _bears(folder: str, host: str | None) -> bool:
    name = folder.rpartition("/")[2]
    return bool(name and host and host.partition(".")[0] == name.partition(".")[0])


def _with_host_folders(members: Members, peek: Peek) -> Members:
    """Sibling folders are hosts if they launch the same kernels, each on GPUs of its own."""
    placed = list(members)
    unplaced = (m for m in members if m.place.host is None and m.place.rank is None)
    by_pid = (m for m in unplaced if m.facts.prefix.isdecimal() and m.facts.gpus)
    for siblings in _split(by_pid, lambda m: (parent_of(m.place.root), m.facts.gpu_kinds)):
        folders = _split(siblings, lambda member: member.place.root)
        gpus = [{gpu for member in folder for gpu in member.facts.gpus} for folder in folders]
        uses = Counter(gpu for its_gpus in gpus for gpu in its_gpus)
        # Gpu_Id is a short hash, so among many hosts some collide by chance.
        apart = [f for f, its in zip(folders, gpus, strict=True) if 1 in map(uses.get, its)]
        for member in (member for folder in _alike(apart, peek) for member in folder):
            root, _, host = member.place.root.rpartition("/")
            place = replace(member.place, root=root, host=host)
            placed[member.index] = replace(member, place=place)
    return placed


def _alike(parts: list[Members], peek: Peek) -> list[Members]:
    """Those that launch mostly the same kernels, if there are several."""
    if len(parts) < 2:
        return []
    kernels = [frozenset().union(*(peek(m.index, "kernels") for m in part)) for part in parts]
    usual = Counter(kernels).most_common(1)[0][0]
    # Ranks of one job differ a little: only the first may write the checkpoint.
    pairs = zip(parts, kernels, strict=True)
    alike = [part for part, its in pairs if 2 * len(its & usual) > len(its | usual)]
    return alike if len(alike) > 1 else []


# Processes below one root


def _found_runs(members: Members, peek: Peek) -> list[Members]:
    found = _split((m for m in members if m.facts.run), lambda member: member.facts.run)
    for family in _split((m for m in members if not m.facts.run), _family):
        found += _across_passes(family)
    for level in range(_LEVELS):
        found = _join_ranks(found, level, peek)
    return found


def _family(member: Member) -> tuple[str, str]:
    return member.place.root, member.place.request


def _across_passes(family: Members) -> list[Members]:
    """A scheduler may give each pass a job and a host of its own."""
    executions = [
        execution
        for one_pass in _split(family, lambda member: member.pass_id)
        for execution in _across_machines(map(_executions, _by_site(one_pass)))
    ]
    passes = Counter(
        job for job, _ in {(its[0].facts.job_id, its[0].pass_id) for its in executions}
    )
    jobs = _split(
        executions, lambda its: (passes[its[0].facts.job_id] > 1 and its[0].facts.job_id) or None
    )
    return [run for job in jobs for run in _in_sequence(job)]


def _by_site(members: Members) -> list[Members]:
    """Files that name no host, beside those of a single host, are of that host."""
    sites = _split(members, lambda member: member.site)
    return sites if len({its[0].site for its in sites} - {None}) > 1 else [members]


def _in_sequence(executions: list[Members]) -> list[Members]:
    """A pass that comes again begins another run. With no clock in common, the n-th are one."""
    hosts = set.intersection(*({member.site for member in its} for its in executions))
    if not hosts:
        executions.sort(key=lambda its: natural(its[0].facts.job_id or ""))
        turns = zip_longest(*_split(executions, lambda its: its[0].pass_id), fillvalue=[])
        return [[member for execution in turn for member in execution] for turn in turns]
    host = min(hosts, key=str)
    executions.sort(key=lambda its: _life([m for m in its if m.site == host])[0])
    found: list[Members] = []
    for execution in executions:
        if not found or any(member.pass_id == execution[0].pass_id for member in found[-1]):
            found.append([])
        found[-1] += execution
    return found


def _executions(members: Members) -> list[Members]:
    """The processes of one host and pass that overlap in time, or are other ranks of one job."""
    found: list[Members] = []
    untimed: Members = []
    for job in _split(members, lambda member: member.facts.job_id):
        job_id, first, until = job[0].facts.job_id, len(found), -math.inf
        ranks: set[int | None] = set()
        for member in sorted(job, key=lambda member: _life([member])[0]):
            start, end = _life([member])
            if not job_id and end == math.inf:
                untimed.append(member)
                continue
            if len(found) == first or (
                start > until and (not job_id or member.place.rank in ranks)
            ):
                found.append([])
                ranks = set()
            found[-1].append(member)
            until, ranks = max(until, end), ranks | {member.place.rank} - {None}
    if untimed and untimed[0].place.request and len(found) < 2:
        return [members]  # Nothing says that this pass was run twice.
    return found + [[member] for member in untimed]


def _across_machines(machines: Iterable[list[Members]]) -> list[Members]:
    """Their clocks cannot be compared, so the n-th run of each is one, unless a rank repeats."""
    joined: dict[Hashable, Members] = {}
    taken: dict[Hashable, set[Hashable]] = {}
    for in_order in machines:
        turns: Counter[str | None] = Counter()
        for run in in_order:
            job, seats = run[0].facts.job_id, _seats(run)
            while seats & taken.get((job, turns[job]), set()):
                turns[job] += 1
            joined.setdefault((job, turns[job]), []).extend(run)
            taken.setdefault((job, turns[job]), set()).update(seats)
            turns[job] += 1
    return list(joined.values())


def _seats(members: Members) -> set[Hashable]:
    return {(m.pass_id, m.place.rank) for m in members if m.place.rank is not None}


def _life(members: Members) -> tuple[float, float]:
    """From the first start to the last end. What is not known is unbounded."""
    starts = [m.facts.start_ns for m in members if m.facts.start_ns is not None]
    ends = [m.facts.end_ns for m in members if m.facts.end_ns is not None]
    return min(starts, default=-math.inf), max(ends, default=math.inf)


# Ranks in folders of their own


class _Part(NamedTuple):
    """What may be some ranks of a job, whose other parts have the same `job`.

    Its ranks are "known", or are guessed from a "number" in its folder's name, or that number is
    a "pid" and stands in for a rank only until the parts are joined.
    """

    job: Hashable
    basis: str
    root: str
    members: Members


def _join_ranks(found: list[Members], level: int, peek: Peek) -> list[Members]:
    """Joins runs that differ in the folder `level` above their roots, and are ranks of one job."""
    parts = {run[0].index: part for run in found if (part := _as_part(run, level))}
    joined = []
    for alike in _split(parts.values(), lambda part: (part.job, part.basis)):
        for together in _begun_together([part.members for part in alike]) if alike[1:] else ():
            machines = _split(together, lambda members: members[0].machine)
            for job in _across_machines(map(_concurrent, machines)):
                own = [parts[member.index] for member in job if member.index in parts]
                if len(own) > 1 and _is_one_job(own, peek):
                    joined.append(_seated(job, own[0]))
    taken = {member.index for run in joined for member in run}
    return [*(run for run in found if run[0].index not in taken), *joined]


def _as_part(run: Members, level: int) -> _Part | None:
    first = run[0]
    facts, (root, *names) = first.facts, first.place.root.rsplit("/", level + 1)
    if len(names) <= level:
        return None
    numbers = [int(number) for number in _NUMBER.findall(names[0])]
    rank, basis = None, "known"
    if all(member.place.rank is not None for member in run):
        pass
    elif any(member.place.rank is not None for member in run):
        return None
    elif facts.likely_rank is not None:
        rank = facts.likely_rank
    elif named := _RANK.search(names[0]):
        rank = int(named[1])
    elif numbers and facts.start_ns is not None:
        rank, basis = numbers[-1], "pid" if numbers[-1] == facts.pid else "number"
    else:
        return None
    # Ranks may have their number in their arguments too.
    command = facts.command and (facts.command if facts.run else _NUMBER.sub("", facts.command))
    stated = command and facts.rank is not None
    job = root, command, stated or _NUMBER.sub("", names[0]), facts.gpu_kinds
    if facts.job_id and facts.rank is not None:
        job = facts.job_id, None, True, ()
    if rank is not None:
        run = [replace(member, place=replace(member.place, rank=rank)) for member in run]
    return _Part((*job, facts.format, first.place.request), basis, root, run)


def _begun_together(parts: list[Members]) -> Iterator[list[Members]]:
    parts.sort(key=lambda part: part[0].facts.started_s or 0)
    times = [part[0].facts.started_s or 0 for part in parts]
    cuts = [at for at in range(1, len(parts)) if times[at] - times[at - 1] > _APART_S]
    return (parts[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True))


def _concurrent(on_machine: list[Members]) -> list[Members]:
    """Parts with ranks of their own, joined where they ran at once or are of different passes."""
    found: list[Members] = []
    seats: set[Hashable] = set()
    until: dict[int | None, float] = {}
    for part in sorted(on_machine, key=_life):
        (start, end), pass_id = _life(part), part[0].pass_id
        began = (part[0].facts.started_s, found[-1][0].facts.started_s if found else None)
        at_once = None not in began and abs((began[0] or 0) - (began[1] or 0)) <= _AT_ONCE_S
        late = start > until.get(pass_id, math.inf) + _SLACK_NS and not at_once
        if not found or late or seats & _seats(part):
            found.append([])
            seats, until = set(), {}
        found[-1] += part
        seats |= _seats(part)
        until[pass_id] = max(until.get(pass_id, end), end)
    return found


def _is_one_job(parts: list[_Part], peek: Peek) -> bool:
    """A number in a name is as often a size or a trial, so it needs the evidence of the records."""
    members = [member for part in parts for member in part.members]
    ranks = {member.place.rank for member in members}
    machines = len({member.machine for member in members})
    if parts[0].basis == "known":
        first = members[0].facts
        return 0 in ranks or machines == 1 or first.rank is not None or first.started_s is not None
    if machines == len(ranks) or (parts[0].basis == "number" and ranks != set(range(len(ranks)))):
        return False
    if len({frozenset(member.pass_id for member in part.members) for part in parts}) > 1:
        return False
    taken: set[Hashable] = set()
    for part in parts:
        gpus = {(m.machine, m.pass_id, gpu) for m in part.members for gpu in peek(m.index, "gpus")}
        if taken & gpus:
            return False
        taken |= gpus
    return len(_alike([part.members for part in parts], peek)) == len(parts)


def _seated(job: Members, part: _Part) -> Members:
    roots = {member.place.root for member in job}
    root = part.root if len(roots) > 1 else roots.pop()
    return [
        replace(m, place=replace(m.place, root=root, rank=None if part.basis == "pid" else rank))
        for m in job
        for rank in [m.place.rank]
    ]


# One process in several files


def _originals(members: Members, peek: Peek) -> dict[int, int]:
    """For each process, the index of the first that is the same process. Most are their own."""
    originals: dict[int, int] = {}
    forms: dict[int, dict[str, Member]] = {}
    named: dict[Hashable, Members] = {}
    alive: dict[int | None, Members] = {}
    for member in sorted(members, key=lambda member: _life([member])[0]):
        facts, start = member.facts, member.facts.start_ns
        # A process without times can be told only by its GUID, or as a copy of its file.
        key = facts.guid or (start is None and (facts.size, facts.pid))
        rivals = list(named.get(key, ())) if key else []
        if start is not None:
            for pid in list(alive) if facts.pid is None else (facts.pid, None):
                if living := [other for other in alive.pop(pid, ()) if _life([other])[1] >= start]:
                    alive[pid] = living
                    rivals += living
        original = next(
            (
                r
                for r in rivals
                if all(_is_repeat(member, f, peek) for f in forms[r.index].values())
            ),
            member,
        )
        originals[member.index] = original.index
        forms.setdefault(original.index, {}).setdefault(facts.format, member)
        if original is member and key:
            named.setdefault(key, []).append(member)
        if original is member and start is not None:
            alive.setdefault(facts.pid, []).append(member)
    return originals


def _is_repeat(one: Member, other: Member, peek: Peek) -> bool:
    """Whether nothing that the two state differs, and their first records are the same."""

    def answers(question: Question) -> list[frozenset[str]]:
        return sorted((peek(member.index, question) for member in (one, other)), key=len)

    ours, theirs = one.facts, other.facts
    stated = [(getattr(ours, n), getattr(theirs, n)) for n in ("guid", "host", "pid", "job_id")]
    stated += [(one.place.rank, other.place.rank), (one.place.pass_id, other.place.pass_id)]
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
    sound = all(facts.merit[1] for facts in (ours, theirs))
    if not fewer <= more or (sound and len(fewer) < min(len(more), _TIMES_THAT_PROVE)):
        return False
    fewer, more = answers("readings")
    return not (fewer and fewer.isdisjoint(more))


def _join_repeats(found: list[Members], originals: dict[int, int]) -> list[Members]:
    """A run that repeats some of another's processes is that run, and may add to it."""

    def fullest_first(run: Members) -> tuple[Any, ...]:
        return -len({originals[m.index] for m in run}), not run[0].facts.gpus, _in_order(run[0])

    def seats(members: Members) -> set[Hashable]:
        pids = {(m.pass_id, m.machine, m.facts.pid) for m in members if m.facts.pid is not None}
        return pids | _seats(members)

    joined: list[Members] = []
    owners: dict[int, Members] = {}
    for run in sorted((sorted(run, key=_in_order) for run in found), key=fullest_first):
        added = [member for member in run if originals[member.index] not in owners]
        partner = next(filter(None, (owners.get(originals[m.index]) for m in run)), None)
        # A workload is whole as it is, and no run has two processes in one seat.
        if partner is None or (
            added and (run[0].facts.run or partner[0].facts.run or seats(added) & seats(partner))
        ):
            joined.append(run)
            owners |= {originals[member.index]: run for member in added}
            continue
        for member in run:
            owners.setdefault(originals[member.index], partner).append(member)
    return joined


def _in_order(member: Member) -> tuple[Any, ...]:
    """A copy's name is as a rule longer than its original's."""
    return natural(member.facts.folder), len(member.facts.path), member.index


def _counted_once(members: Members, originals: dict[int, int]) -> Run:
    """Each process from its richest sound form, and from its own file rather than a merged one."""
    sharing = Counter(member.facts.path for member in members if not member.facts.run)

    def preference(member: Member) -> tuple[Any, ...]:
        facts = member.facts
        return facts.merit, -sharing[facts.path], 0 if facts.run else facts.size

    kept, repeats = [], []
    for forms in _split(members, lambda member: originals[member.index]):
        best = max(forms, key=preference)
        place = replace(
            next(
                (m.place for m in forms if m.place.request and not best.place.request), best.place
            ),
            host=best.place.host,
            rank=next((m.place.rank for m in (best, *forms) if m.place.rank is not None), None),
        )
        kept.append(replace(best, place=place))
        message = f"it repeats what is read from {best.facts.name}"
        others = (member.facts.name for member in forms if member is not best)
        repeats += [Diagnostic("file_not_read", name, message) for name in others]
    kept.sort(key=lambda member: member.index)
    return Run(_common_folder(kept), kept, list(dict.fromkeys(repeats)))


def _split(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    parts: dict[Hashable, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return list(parts.values())


def _common_folder(members: Members) -> str:
    folders = [parent_of(member.facts.name).split("/") for member in members]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return "/".join(names[0] for names in shared) or "."
