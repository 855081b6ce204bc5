"""The loops of a function, from the branches in its assembly."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

# A branch states how many words lie between it and its target, in 16 bits.
_BRANCH = re.compile(r"s_c?branch\w* +(-?\d{1,6})$")
_NO_RETURN = ("s_branch", "s_endpgm")
MAX_NESTING = 32

Graph = dict[int, list[int]]


def innermost_loops(addresses: Sequence[int], texts: Sequence[str | None]) -> list[str | None]:
    """For each instruction, by ascending address, its loop's first and last address as text.

    A loop is code that can be come back to. A jump backwards need not make one, since compilers
    put rare code at a function's end.
    """
    starts, graph = _blocks(addresses, texts)
    ends = dict(zip(starts, [*starts[1:], len(texts)], strict=False))
    before: Graph = defaultdict(list)
    for block, targets in graph.items():
        for target in targets:
            before[target].append(block)
    names: list[str | None] = [None] * len(texts)
    pending = [(set(starts), 0)]
    while pending:
        blocks, depth = pending.pop()
        for loop in _cycles(blocks, graph, before):
            name = f"{addresses[min(loop)]}-{addresses[ends[max(loop)] - 1]}"
            for block in loop:
                names[block : ends[block]] = [name] * (ends[block] - block)
            entries = [block for block in loop if not loop.issuperset(before[block])]
            if depth < MAX_NESTING:  # What still has a cycle without the head is an inner loop.
                pending.append((loop - {min(entries or loop)}, depth + 1))
    return names


def _blocks(addresses: Sequence[int], texts: Sequence[str | None]) -> tuple[list[int], Graph]:
    """The position of each stretch without a branch, and of those that can follow it."""
    jumps, stops = {}, set()
    for at, text in enumerate(texts):
        if branch := _BRANCH.match(text or ""):
            words = (int(branch[1]) + 0x8000) % 0x10000 - 0x8000
            jumps[at] = bisect_left(addresses, addresses[at] + 4 + 4 * words)
        if (text or "").startswith(_NO_RETURN):
            stops.add(at)
    size = len(texts)
    starts = sorted({0, *jumps.values(), *(at + 1 for at in (*jumps, *stops))} - {size})
    graph = {}
    for start, after in zip(starts, [*starts[1:], size], strict=False):
        targets = (size if after - 1 in stops else after, jumps.get(after - 1, size))
        graph[start] = [target for target in targets if target < size]
    return starts, graph


def _cycles(blocks: set[int], graph: Graph, before: Graph) -> Iterator[set[int]]:
    """The strongly connected sets among `blocks`, by Kosaraju's two searches."""
    unseen = set(blocks)
    order = [block for start in sorted(blocks) for block in _left(start, graph, unseen)]
    unseen = set(blocks)
    for start in reversed(order):
        found = set(_left(start, before, unseen))
        if len(found) > 1 or (found and start in graph[start]):
            yield found


def _left(start: int, graph: Graph, unseen: set[int]) -> Iterator[int]:
    """Those of `unseen` that `start` leads to, in the order in which a search leaves them."""
    stack = [(start, iter(graph[start]))] if start in unseen else []
    unseen.discard(start)
    while stack:
        block = next((its for its in stack[-1][1] if its in unseen), None)
        if block is None:
            yield stack.pop()[0]
        else:
            unseen.remove(block)
            stack.append((block, iter(graph[block])))
