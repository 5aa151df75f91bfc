"""Ways through a history, along which a change can be followed from one node to the next."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

import numpy as np

from bisector.planner.records import Graph
from bisector.planner.scope import Scope

# How many more nodes of a stretch are tried in place of those that cannot be tested, for each that it needs.
SPARE_TRIES = 2


def longest_path(graph: Graph, first: int, last: int) -> Sequence[int]:
    """From `first` to its descendant `last`, each node a parent of the next. Empty if `last` is no descendant."""
    scope = Scope.of(graph)
    if scope.ancestry.is_line:
        return range(first, last + 1)

    def compute() -> list[int]:
        length, previous = {first: 0}, {}
        for node in range(first + 1, last + 1):
            if reached := [parent for parent in graph.parents[node] if parent in length]:
                previous[node] = max(reached, key=length.__getitem__)
                length[node] = length[previous[node]] + 1
        path = [last] if last in length else []
        while path and path[-1] != first:
            path.append(previous[path[-1]])
        return path[::-1]

    return scope.remember(("path", first, last), compute)


def merges_that_bring_in(graph: Graph, node: int) -> list[int]:
    """The merges by which `node` reaches the new end's first-parent line, from one side branch to the next."""
    scope = Scope.of(graph)

    def compute() -> list[int]:
        holders, merges, at = set(scope.descendants(node).tolist()), [], graph.new
        while at != node:
            parent = next(parent for parent in graph.parents[at] if parent in holders)
            if parent != graph.parents[at][0]:
                merges.append(at)
            at = parent
        return merges[::-1]

    return [] if scope.ancestry.is_line else scope.remember(("merges", node), compute)


def fork_of(graph: Graph, one: int, other: int) -> int | None:
    """The latest node that both hold."""
    ancestry = Scope.of(graph).ancestry
    shared = ancestry.node[ancestry.ancestors(one) & ancestry.ancestors(other)]
    return int(np.max(shared)) if shared.size else None


def places_on(path: Sequence[int], nodes: Collection[int]) -> list[int]:
    return sorted(path.index(node) for node in nodes if node in path)


def stretches(path: Sequence[int], tested: Collection[int]) -> list[tuple[int, int]]:
    """The places of the two nodes around each run of untested ones. Both ends of `path` count as tested."""
    return list(pairwise(sorted({0, len(path) - 1, *places_on(path, tested)})))


def fill(path: Sequence[int], stretch: tuple[int, int], longest: int, untestable: Collection[int]) -> Iterator[int]:
    """The fewest nodes to test so that no more than `longest` in a row stay untested within `stretch`."""
    start, stop = stretch
    needed = (stop - start - 1) // (longest + 1)
    failed = [place for place in places_on(path, untestable) if start < place < stop]
    if not failed:
        yield from (path[start + (stop - start) * (index + 1) // (needed + 1)] for index in range(needed))
    elif needed and len(failed) < needed * (1 + SPARE_TRIES):
        left, right = max(pairwise([start, *failed, stop]), key=lambda pair: pair[1] - pair[0])
        if right - left > 1:
            yield path[(left + right) // 2]
