"""Which processes are one run, with the host, rank and pass of each.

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
from typing import NamedTuple

from rocprof_pipeline.discovery.folders import Ask, Traits
from rocprof_pipeline.discovery.members import (
    Member,
    Members,
    Place,
    counted_once,
    grouped_by,
    in_order,
    join_repeats,
    life,
    originals_of,
    seats_of,
    with_additions,
)
from rocprof_pipeline.readers.locations import natural, parent_of
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError

Group = str | Callable[[str], Hashable] | None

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
# Commands that began within the first were started together, and beyond the second they were not.
_AT_ONCE_S, _APART_S = 2, 60


@dataclass
class ProcessGroup:
    """The processes of one run. `repeats` names the files that are not read."""

    name: str
    members: Members
    repeats: list[Diagnostic] = field(default_factory=list)

    def is_near(self, path: str) -> bool:
        """Whether a file that cannot be read lies where a process of this run would."""
        folder = parent_of(path)
        place = _place_of(folder)
        return any(
            folder == member.traits.folder
            or (place.request and (place.root, place.request) == _family(member))
            or member.traits.folder != member.place.root == parent_of(folder)
            for member in self.members
        )


def runs(traits: Sequence[Traits], ask: Ask, group: Group = None) -> list[ProcessGroup]:
    """`ask` is asked only about processes that may be ranks, hosts or repeats of each other."""
    ask = cache(ask)
    every = [_member(*pair) for pair in enumerate(traits)]
    found = _groups([member for member in every if not member.traits.adds], ask, group)
    # Code objects come last, since they may belong to an addition that stands alone.
    for only_code in (False, True):
        if additions := [m for m in every if m.traits.adds and m.traits.only_code == only_code]:
            found = _joined(found, _groups(additions, ask, group))
    found = [run for run in found if not run.members[0].traits.only_code] or found
    found.sort(key=lambda run: (natural(run.members[0].traits.path), run.members[0].index))
    if group == "passes" and found:
        found = [_as_passes(found)]
    uses = Counter(run.name for run in found)
    return [
        replace(run, name=run.members[0].traits.name)
        if uses[run.name] > 1 or _is_one_trace(run.members)
        else run
        for run in found
    ]


def _is_one_trace(members: Members) -> bool:
    return len({m.traits.name for m in members}) == 1 and members[0].traits.named_by_file


def _groups(members: Members, ask: Ask, group: Group) -> list[ProcessGroup]:
    members = _with_host_folders(members, ask)
    originals = originals_of(members, ask)
    if group in (None, "passes"):
        groups = join_repeats(_found_runs(members, ask), originals)
    else:
        groups = grouped_by(sorted(members, key=in_order), _label(group))
    once = (counted_once(its_members, originals) for its_members in groups)
    return [ProcessGroup(_common_folder(kept), kept, repeats) for kept, repeats in once]


def _joined(found: list[ProcessGroup], additions: list[ProcessGroup]) -> list[ProcessGroup]:
    """The additions that fit no process are runs of their own."""
    members, repeats = with_additions(
        *([member for run in runs for member in run.members] for runs in (found, additions))
    )
    joined = {member.index: member for member in members}
    taken = {index for member in members for index in member.added} | set(repeats)
    for run in found:
        run.members = [joined[member.index] for member in run.members]
    owners = {i: run for run in found for m in run.members for i in (m.index, *m.added)}
    for index, (original, repeat) in repeats.items():
        owners.setdefault(index, owners[original]).repeats.append(repeat)
    for run in additions:
        if left := [member for member in run.members if member.index not in taken]:
            found.append(replace(run, members=left))
        else:
            owners[run.members[0].index].repeats += run.repeats
    return found


def check_group(group: Group) -> None:
    if not (group is None or callable(group) or group in GROUPINGS):
        choices = ", ".join(map(repr, GROUPINGS))
        raise ProfilerError(f"group is {choices} or a function of a path, not {group!r:.80}.")


def _label(group: Group) -> Callable[[Member], Hashable]:
    if callable(group):
        return lambda member: group(member.traits.name)
    if group == "file":
        return lambda member: member.traits.run or member.traits.path
    return lambda member: group == "folder" and member.traits.folder


def _as_passes(found: list[ProcessGroup]) -> ProcessGroup:
    passes = [part for run in found for part in grouped_by(run.members, lambda m: m.pass_id)]
    members = [
        replace(m, traits=replace(m.traits, pass_id=number))
        for number, part in enumerate(passes, 1)
        for m in part
    ]
    return ProcessGroup(
        _common_folder(members), members, [its for run in found for its in run.repeats]
    )


# Where a process lies


def _member(index: int, traits: Traits) -> Member:
    """CSV states no host or rank, so users put them in the output's name or in its folder's."""
    names = [traits.prefix, *traits.folder.split("/")[: -_LEVELS - 1 : -1]]
    dotted = filter(None, map(_HOST_PID_RANK.fullmatch, names))
    named = next((its for its in dotted if int(its[2]) == traits.pid), None)
    ranked = named or next(filter(None, map(_RANK.search, names[:2])), None)
    rank = int(ranked.groups()[-1]) if ranked and traits.rank is None else traits.rank
    place = _place_of(traits.folder, traits.host or (named[1] if named else None))
    return Member(index, traits, replace(place, rank=rank))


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


def _with_host_folders(members: Members, ask: Ask) -> Members:
    """Sibling folders are hosts if they launch the same kernels, each on GPUs of its own."""
    placed = {member.index: member for member in members}
    unplaced = (m for m in members if m.place.host is None and m.place.rank is None)
    by_pid = (m for m in unplaced if m.traits.prefix.isdecimal() and m.traits.gpus)
    for siblings in grouped_by(by_pid, lambda m: (parent_of(m.place.root), m.traits.gpu_kinds)):
        folders = grouped_by(siblings, lambda member: member.place.root)
        gpus = [{gpu for member in folder for gpu in member.traits.gpus} for folder in folders]
        uses = Counter(gpu for its_gpus in gpus for gpu in its_gpus)
        # Gpu_Id is a short hash, so among many hosts some collide by chance.
        apart = [f for f, its in zip(folders, gpus, strict=True) if 1 in map(uses.get, its)]
        for member in (member for folder in _alike(apart, ask) for member in folder):
            root, _, host = member.place.root.rpartition("/")
            place = replace(member.place, root=root, host=host)
            placed[member.index] = replace(member, place=place)
    return list(placed.values())


def _alike(parts: list[Members], ask: Ask) -> list[Members]:
    """Those that launch mostly the same kernels, if there are several."""
    if len(parts) < 2:
        return []
    kernels = [frozenset().union(*(ask(m.index, "kernels") for m in part)) for part in parts]
    usual = Counter(kernels).most_common(1)[0][0]
    # Ranks of one job differ a little: only the first may write the checkpoint.
    pairs = zip(parts, kernels, strict=True)
    alike = [part for part, its in pairs if 2 * len(its & usual) > len(its | usual)]
    return alike if len(alike) > 1 else []


# Processes below one root


def _found_runs(members: Members, ask: Ask) -> list[Members]:
    found = grouped_by((m for m in members if m.traits.run), lambda member: member.traits.run)
    for family in grouped_by((m for m in members if not m.traits.run), _family):
        found += _across_passes(family)
    for level in range(_LEVELS):
        found = _join_ranks(found, level, ask)
    return found


def _family(member: Member) -> tuple[str, str]:
    return member.place.root, member.place.request


def _across_passes(family: Members) -> list[Members]:
    """A scheduler may give each pass a job and a host of its own."""
    executions = [
        execution
        for one_pass in grouped_by(family, lambda member: member.pass_id)
        for execution in _across_machines(map(_executions, _by_site(one_pass)))
    ]
    passes = Counter(
        job for job, _ in {(its[0].traits.job_id, its[0].pass_id) for its in executions}
    )
    jobs = grouped_by(
        executions, lambda its: (passes[its[0].traits.job_id] > 1 and its[0].traits.job_id) or None
    )
    return [run for job in jobs for run in _in_sequence(job)]


def _by_site(members: Members) -> list[Members]:
    """Files that name no host, beside those of a single host, are of that host."""
    sites = grouped_by(members, lambda member: member.site)
    return sites if len({its[0].site for its in sites} - {None}) > 1 else [members]


def _in_sequence(executions: list[Members]) -> list[Members]:
    """A pass that comes again begins another run. With no clock in common, the n-th are one."""
    hosts = set.intersection(*({member.site for member in its} for its in executions))
    if not hosts:
        executions.sort(key=lambda its: natural(its[0].traits.job_id or ""))
        turns = zip_longest(*grouped_by(executions, lambda its: its[0].pass_id), fillvalue=[])
        return [[member for execution in turn for member in execution] for turn in turns]
    host = min(hosts, key=str)
    executions.sort(key=lambda its: life([m for m in its if m.site == host])[0])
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
    for job in grouped_by(members, lambda member: member.traits.job_id):
        job_id, first, until = job[0].traits.job_id, len(found), -math.inf
        ranks: set[int | None] = set()
        for member in sorted(job, key=lambda member: life([member])[0]):
            start, end = life([member])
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
    for executions in machines:
        turns: Counter[str | None] = Counter()
        for run in executions:
            job, seats = run[0].traits.job_id, seats_of(run)
            while seats & taken.get((job, turns[job]), set()):
                turns[job] += 1
            joined.setdefault((job, turns[job]), []).extend(run)
            taken.setdefault((job, turns[job]), set()).update(seats)
            turns[job] += 1
    return list(joined.values())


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


def _join_ranks(found: list[Members], level: int, ask: Ask) -> list[Members]:
    """Joins runs that differ in the folder `level` above their roots, and are ranks of one job."""
    parts = {run[0].index: part for run in found if (part := _as_part(run, level))}
    joined = []
    for alike in grouped_by(parts.values(), lambda part: (part.job, part.basis)):
        for together in _begun_together([part.members for part in alike]) if alike[1:] else ():
            machines = grouped_by(together, lambda members: members[0].machine)
            for job in _across_machines(map(_concurrent, machines)):
                own = [parts[member.index] for member in job if member.index in parts]
                if len(own) > 1 and _is_one_job(own, ask):
                    joined.append(_seated(job, own[0]))
    taken = {member.index for run in joined for member in run}
    return [*(run for run in found if run[0].index not in taken), *joined]


def _as_part(run: Members, level: int) -> _Part | None:
    first = run[0]
    traits, (root, *names) = first.traits, first.place.root.rsplit("/", level + 1)
    if len(names) <= level:
        return None
    numbers = [int(number) for number in _NUMBER.findall(names[0])]
    rank, basis = None, "known"
    if all(member.place.rank is not None for member in run):
        pass
    elif any(member.place.rank is not None for member in run):
        return None
    elif traits.likely_rank is not None:
        rank = traits.likely_rank
    elif named := _RANK.search(names[0]):
        rank = int(named[1])
    elif numbers and traits.start_ns is not None:
        rank, basis = numbers[-1], "pid" if numbers[-1] == traits.pid else "number"
    else:
        return None
    # Ranks may have their number in their arguments too.
    command = traits.command and (traits.command if traits.run else _NUMBER.sub("", traits.command))
    stated = command and traits.rank is not None
    job = root, command, stated or _NUMBER.sub("", names[0]), traits.gpu_kinds
    if traits.job_id and traits.rank is not None:
        job = traits.job_id, None, True, ()
    if rank is not None:
        run = [replace(member, place=replace(member.place, rank=rank)) for member in run]
    return _Part((*job, traits.format, first.place.request), basis, root, run)


def _begun_together(parts: list[Members]) -> Iterator[list[Members]]:
    parts.sort(key=lambda part: part[0].traits.started_s or 0)
    times = [part[0].traits.started_s or 0 for part in parts]
    cuts = [at for at in range(1, len(parts)) if times[at] - times[at - 1] > _APART_S]
    return (parts[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True))


def _concurrent(on_machine: list[Members]) -> list[Members]:
    """Parts with ranks of their own, joined where they ran at once or are of different passes."""
    found: list[Members] = []
    seats: set[Hashable] = set()
    until: dict[int | None, float] = {}
    for part in sorted(on_machine, key=life):
        (start, end), pass_id = life(part), part[0].pass_id
        began = (part[0].traits.started_s, found[-1][0].traits.started_s if found else None)
        at_once = None not in began and abs((began[0] or 0) - (began[1] or 0)) <= _AT_ONCE_S
        late = start > until.get(pass_id, math.inf) + _SLACK_NS and not at_once
        if not found or late or seats & seats_of(part):
            found.append([])
            seats, until = set(), {}
        found[-1] += part
        seats |= seats_of(part)
        until[pass_id] = max(until.get(pass_id, end), end)
    return found


def _is_one_job(parts: list[_Part], ask: Ask) -> bool:
    """A number in a name is as often a size or a trial, so it needs the evidence of the records."""
    members = [member for part in parts for member in part.members]
    ranks = {member.place.rank for member in members}
    machines = len({member.machine for member in members})
    if parts[0].basis == "known":
        first = members[0].traits
        return 0 in ranks or machines == 1 or first.rank is not None or first.started_s is not None
    if machines == len(ranks) or (parts[0].basis == "number" and ranks != set(range(len(ranks)))):
        return False
    if len({frozenset(member.pass_id for member in part.members) for part in parts}) > 1:
        return False
    taken: set[Hashable] = set()
    for part in parts:
        gpus = {(m.machine, m.pass_id, gpu) for m in part.members for gpu in ask(m.index, "gpus")}
        if taken & gpus:
            return False
        taken |= gpus
    return len(_alike([part.members for part in parts], ask)) == len(parts)


def _seated(job: Members, part: _Part) -> Members:
    roots = {member.place.root for member in job}
    root = part.root if len(roots) > 1 else roots.pop()
    return [
        replace(m, place=replace(m.place, root=root, rank=None if part.basis == "pid" else rank))
        for m in job
        for rank in [m.place.rank]
    ]


def _common_folder(members: Members) -> str:
    folders = [parent_of(member.traits.name).split("/") for member in members]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))
    return "/".join(names[0] for names in shared) or "."
