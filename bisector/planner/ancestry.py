"""Answers "which commits does this one contain?" quickly on large graphs.

Nodes get positions in depth-first post-order from the new endpoint, first parent first. A node's ancestors are then
a few runs of consecutive positions (one run, on the first-parent line), so sets of commits are short lists of spans.
"""

import heapq
from collections.abc import Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from bisector.planner.records import Bools, Floats, Ints

Span = tuple[int, int]  # positions start <= p < stop


class Ancestry:
    """Everything here is indexed by position, but for `position` itself."""

    def __init__(self, parents: Sequence[Sequence[int]], new: int) -> None:
        size = len(parents)
        child = np.repeat(np.arange(size), np.fromiter(map(len, parents), np.intp, size))
        parent = np.fromiter(chain.from_iterable(parents), np.intp, len(child))
        if np.any((parent >= child) | (parent < 0)):
            raise ValueError("parents must come before their children")
        in_a_row = np.array_equal(parent, np.arange(size - 1)) and np.array_equal(child, parent + 1)
        self.is_line = in_a_row and new == size - 1
        line: tuple[Ints, Ints, Ints] = np.arange(size), np.zeros(size, np.intp), np.full(size, -1)
        # Positions low[p]..p were first reached through p. link[p] is its largest ancestor below them, or -1.
        self.node, self.low, self.link = line if self.is_line else _walk(parents, new)
        self.position: Ints = np.empty(size, np.intp)
        self.position[self.node] = np.arange(size)
        by_child = np.argsort(self.position[child], kind="stable")
        self.child, self.parent = self.position[child[by_child]], self.position[parent[by_child]]
        crosses = self.parent < self.low[self.child]
        self._cross_child, self._cross_parent = self.child[crosses], self.parent[crosses]
        self._spans: dict[int, list[Span]] = {}

    def spans(self, node: int) -> list[Span]:
        """The positions of `node` and its ancestors, latest first."""
        if node not in self._spans:
            spans: list[Span] = []
            pending, floor = [-int(self.position[node])], len(self.node)
            while pending:
                top = -heapq.heappop(pending)
                if top >= floor:
                    continue
                floor = int(self.low[top])
                spans.append((floor, top + 1))
                first, last = np.searchsorted(self._cross_child, spans[-1])
                reached = self._cross_parent[first:last]
                for position in reached[reached < floor].tolist():
                    heapq.heappush(pending, -position)
            self._spans[node] = spans
        return self._spans[node]

    def ancestors(self, node: int) -> Bools:
        mask = np.zeros(len(self.node), dtype=bool)
        for start, stop in self.spans(node):
            mask[start:stop] = True
        return mask

    def descendants(self, seeds: Bools, within: Bools) -> Bools:
        """The seeds, and whatever they reach through nodes in `within`."""
        reached = seeds.tolist()
        edges = within[self.child]
        for child, parent in zip(self.child[edges].tolist(), self.parent[edges].tolist(), strict=True):
            if reached[parent]:
                reached[child] = True
        return np.array(reached, dtype=bool)

    @cached_property
    def branch_order(self) -> Ints:
        """Each position's place in an order where a branch comes right after the last first-parent commit it took in.

        A branch inherits a broken build from there, not from its merge, so breakages are stretches of this order.
        """
        positions = np.arange(len(self.node))
        latest = np.where(self.low == 0, positions, -1).tolist()
        on_branch = self.low[self.child] > 0
        for child, parent in zip(self.child[on_branch].tolist(), self.parent[on_branch].tolist(), strict=True):
            latest[child] = max(latest[child], latest[parent])
        branch_order = np.empty_like(positions)
        branch_order[np.argsort(latest, kind="stable")] = positions
        return branch_order

    def mass_below(self, start: int, weights: Floats) -> Floats:
        """For `weights` on the positions from `start`, the total on each one's ancestors, itself included.

        Exact on the first-parent line and on plain side branches. Where branches merge each other it can fall short,
        which costs a less even split and never a wrong answer. The exact sums would take quadratic time.
        """
        stop = start + len(weights)
        running = np.concatenate([[0.0], np.cumsum(weights)])
        mass: Floats = running[1:] - running[np.maximum(self.low[start:stop] - start, 0)]
        link = self.link[start:stop] - start
        while (linked := np.flatnonzero(link >= 0)).size:  # pointer jumping: each pass doubles the links followed
            mass[linked] += mass[link[linked]]
            link[linked] = link[link[linked]]
        return mass


def _walk(parents: Sequence[Sequence[int]], new: int) -> tuple[Ints, Ints, Ints]:
    position = [-1] * len(parents)
    nodes: list[int] = []
    lows: list[int] = []
    links: list[int] = []
    sizes: list[int] = []  # ancestors counted through the links
    for root in chain([new], range(len(parents))):
        stack = [(root, -1)] if position[root] < 0 else []
        while stack:
            node, low = stack.pop()
            if position[node] >= 0:
                continue
            if low < 0:
                stack.append((node, len(nodes)))
                for parent in reversed(parents[node]):
                    stack.append((parent, -1))
                continue
            link, linked = -1, 0
            for parent in parents[node] if low else ():
                outside = position[parent]
                while outside >= low:
                    outside = links[outside]
                if outside >= 0 and sizes[outside] > linked:
                    link, linked = outside, sizes[outside]
            position[node] = len(nodes)
            nodes.append(node)
            lows.append(low)
            links.append(link)
            sizes.append(len(nodes) - low + linked)
    return np.array(nodes, np.intp), np.array(lows, np.intp), np.array(links, np.intp)
