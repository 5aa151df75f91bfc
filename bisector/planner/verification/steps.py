"""A measurement may worsen in several steps, creep, or merely scatter from build to build. This finds the steps.

The search has found where the measurement crosses the oracle's threshold. What that step leaves of the gap between
the ends is halved until it comes down to one node, or spreads too thin. A step counts if it stands out from the
differences between other builds, shows again on new builds run in turn, and lasts.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from statistics import median

import numpy as np

from bisector.planner.gaps import Gaps
from bisector.planner.paths import fill, fork_of, longest_path, places_on, stretches
from bisector.planner.records import Conclusion, Tally
from bisector.planner.scope import Scope
from bisector.planner.verification.checks import Checks, want
from bisector.planner.verification.lasting import lasts
from bisector.planner.verification.measurements import PLAIN_SHARE, WITHIN_SCATTER, in_turn, noise_of, values_of
from bisector.planner.verification.records import Attempt, Batch, Build, Step, Stopped

# A rise is followed while it is this much of the gap, and of what was left to explain: a slope costs under 15 builds.
LEAST_OF_THE_GAP, LEAST_OF_THE_REST = 0.03, 0.15
WORTH_FOLLOWING, SIGNIFICANT = 2.5, 4.0  # standard errors
FEWEST_ROUNDS, MOST_ROUNDS = 3, 12
STANDS_OUT = 3  # times the difference between other builds
# Nodes across the range that are measured for a step within scatter, and once the measurement is seen to fall as well.
# If builds are fast or slow by chance, 10 show no fall 2 times in 1,000, and 24 as good as always show two.
SAMPLED, SAMPLED_AFTER_A_FALL = 10, 24


@dataclass(frozen=True)
class Found:
    step: Step
    conclusion: Conclusion
    checks: tuple[Attempt, ...]


class Steps:
    """`crossing` is the step that crosses the threshold, already verified, if that is a plain one."""

    def __init__(self, checks: Checks, crossing: Conclusion | None, done: tuple[Attempt, ...]) -> None:
        self.checks, self.graph, self.scope = checks, checks.graph, Scope.of(checks.graph)
        # A node that was built again is measured by its latest build, which shares nothing with the search.
        latest = {node: values_of(checks.evidence.by_build[checks.build(node)]) for node in checks.runs}
        self.values = {node: values for node, values in latest.items() if values}
        self.old = next(node for node in (*self.graph.bases, *self.graph.old) if node in self.values)
        self.gap = self._level(self.graph.new) - self._level(self.old)
        self.noise = noise_of(list(self.values.values())) / abs(self.gap)
        self.least = max(LEAST_OF_THE_GAP, min(checks.log.harmless / abs(self.gap), PLAIN_SHARE))
        self.untestable = Gaps(checks.tallies).broken
        self.crossing = crossing and Found(self._step(*crossing.boundary), crossing, done)
        # A merge's step may be made of others, which are still to be found.
        self.explained = self.crossing.step if self.crossing and crossing and len(crossing.boundary) == 2 else None

    @staticmethod
    def can_measure(checks: Checks, crossing: Conclusion | None) -> bool:
        graph = checks.graph
        nodes = (*graph.bases[:1], graph.old[0], graph.new, *(crossing.boundary if crossing else ()))
        levels = [values_of(checks.evidence.by_build[checks.build(node)]) for node in nodes]
        return all(levels) and median(levels[0]) != median(levels[1 + bool(graph.bases)])

    def find(self) -> list[Found]:
        """Oldest first."""
        steps = {self.crossing.step.node: self.crossing.step} if self.crossing else {}
        with suppress(Stopped):  # the crossing stands, if there is no budget left for the rest
            steps = {step.node: step for step in self._others()} | steps
        own = [step for step in steps.values() if self._own_share(step, steps.values()) >= self.least]
        if own:
            self._sample(max(own, key=lambda step: step.share))
        found = []
        for step in filter(self._stands_out, sorted(own, key=lambda step: step.node)):
            with suppress(Stopped):
                found.append(self.crossing if self.crossing and step is self.crossing.step else self._verify(step))
        return list(filter(None, found))

    def scatters(self) -> bool:
        return self._falls(PLAIN_SHARE / STANDS_OUT) > 1

    def _own_share(self, step: Step, steps: Collection[Step]) -> float:
        """A merge of two branches that are each slower is slower than either, through no fault of its own."""
        contains, parents = self.scope.contains, self.graph.parents[step.node]
        if len(parents) < 2 or not self.values.keys() >= set(parents):
            return step.share
        held = [one for one in steps if one is not step and contains(step.node, one.node)]
        return min(
            self._step(step.node, parent).share - sum(one.share for one in held if not contains(parent, one.node))
            for parent in parents
        )

    def _others(self) -> Iterator[Step]:
        old, new = self.old, self.graph.new
        if self._rise(old, new) < max(self.least, WORTH_FOLLOWING * self._error(old, new)):
            return
        # The ends were measured long before the crossing was, perhaps while the machine ran at another speed.
        explained = self.explained.share if self.explained else 0.0
        if rest := self._rise_in_turn(self.checks.build(old), self.checks.build(new), less=explained):
            yield from self._within(old, new, max(self.least, LEAST_OF_THE_REST * rest))

    def _within(self, first: int, last: int, least: float) -> Iterator[Step]:
        rise = self._rise(first, last)
        if rise < max(least, WORTH_FOLLOWING * self._error(first, last)):
            return
        path = longest_path(self.graph, first, last)
        if len(path) == 2:
            yield from self._at(first, last, least)
        elif path and (middle := self._middle(path, rise)) is not None:
            yield from self._within(first, middle, least)
            yield from self._within(middle, last, least)

    def _at(self, parent: int, node: int, least: float) -> Iterator[Step]:
        """The step at `node`, or on the branches that it merges."""
        parents = self.graph.parents[node]
        for other in (one for one in parents if one != parent):
            fork = fork_of(self.graph, parent, other)
            if self._measure(other, least) and fork is not None and self._measure(fork, least):
                yield from self._within(fork, other, least)
        if self.values.keys() >= set(parents) and (step := self._step(node, *parents)).share >= least:
            yield step

    def _middle(self, path: Sequence[int], rise: float) -> int | None:
        """A node that divides `path`: one that has been run already, if there is one."""
        while True:
            inner = [place for place in places_on(path, self.values) if 0 < place < len(path) - 1]
            halving = fill(path, (0, len(path) - 1), (len(path) - 2) // 2, self.untestable)
            node = path[min(inner, key=lambda place: abs(2 * place - len(path)))] if inner else next(halving, None)
            if node is None or self._measure(node, rise):
                return node

    def _measure(self, node: int, rise: float) -> bool:
        """Run `node` until its level is known to within a fifth of `rise`. False if it gives no measurement."""
        runs = min(math.ceil((5 * self.noise / rise) ** 2), MOST_ROUNDS) or 1
        made = len(self.checks.evidence.by_build[build := self.checks.build(node)])
        if made < runs and node not in self.untestable and node not in self.checks.marked:
            want(self.checks.log, Batch((build,), runs - made, "verify"))
        if node not in self.values:
            self.untestable.add(node)
        return node in self.values

    def _sample(self, largest: Step) -> None:
        """The search picks nodes that agree with one step. Scatter shows only in nodes picked without regard to it."""
        if self._falls(largest.share / STANDS_OUT):
            parts = SAMPLED_AFTER_A_FALL
        elif abs(largest.after - largest.before) < WITHIN_SCATTER * abs(largest.before):
            parts = SAMPLED
        else:
            return
        path = longest_path(self.graph, self.old, self.graph.new)
        for stretch in stretches(path, self.values) if path and self._stands_out(largest) else ():
            for node in fill(path, stretch, len(path) // (parts + 1), self.untestable):
                self._measure(node, largest.share)

    def _stands_out(self, step: Step) -> bool:
        """One fall of its size may be an earlier slowdown that was mended. Two are scatter."""
        pairs = [(earlier, node) for earlier, node in self._neighbours() if node != step.node]
        slopes = [self._difference(earlier, node) / (node - earlier) for earlier, node in pairs]
        above_the_slope = step.share >= min(PLAIN_SHARE, STANDS_OUT * median(slopes or [0.0]))
        return above_the_slope and self._falls(step.share / STANDS_OUT) <= 1

    def _falls(self, size: float) -> int:
        """None, one, or two for any more. Each is shown by runs in turn, or it could be the machine that sped up."""
        builds = [
            (self.checks.build(node), self.checks.build(earlier))
            for earlier, node in sorted(self._neighbours(), key=lambda pair: self._difference(*pair))
            if self._difference(node, earlier) >= max(size, WORTH_FOLLOWING * self._error(earlier, node))
        ]
        return len(list(islice((pair for pair in builds if self._rise_in_turn(*pair) >= size), 2)))

    def _neighbours(self) -> Iterator[tuple[int, int]]:
        """Each measured node, after the last one that it holds."""
        nodes = sorted(self.values)
        for place, node in enumerate(nodes):
            yield from islice(((one, node) for one in reversed(nodes[:place]) if self.scope.contains(node, one)), 1)

    def _verify(self, step: Step) -> Found | None:
        checks, parents = self.checks, tuple(self.graph.parents[step.node])
        build = checks.second_build if checks.log.verify else checks.build
        if not all(self._rise_in_turn(build(parent), build(step.node)) for parent in parents):
            return None
        cut = checks.cut_at(step.before, step.after)
        before, after = sum((cut.tallies[parent] for parent in parents), Tally()), cut.tallies[step.node]
        sure = checks.state.confidence
        posterior = sure * (np.arange(len(self.graph.parents)) == step.node)
        found = Conclusion("found", "", step.node, sure, ((step.node, sure),), before, after, posterior=posterior)
        found = replace(found, boundary=(step.node, *parents), sides=(parents, (step.node,)))
        if not checks.log.verify:
            return Found(step, found, ())
        done = cut.rebuild(found)[0], *([lasts(cut, found)] if step.node != self.graph.new else [])
        return Found(step, found, done) if all(check.passed for check in done) else None

    def _rise_in_turn(self, first: Build, last: Build, less: float = 0.0) -> float:
        """Its size once alternating runs show it clearly, or 0 once they show that there is none."""
        rounds = self._rounds(first, last)
        by_build = self.checks.evidence.by_build
        if len(rounds) >= FEWEST_ROUNDS:
            rise = median(after - before for before, after in rounds) / self.gap - less
            error = self.noise * math.sqrt((4 if less else 2) / len(rounds))
            if rise >= max(self.least, SIGNIFICANT * error):
                return rise
            if rise < max(self.least, error) or len(rounds) >= MOST_ROUNDS:
                return 0.0
        if sum(run.value is None for run in (*by_build[first], *by_build[last])) >= MOST_ROUNDS:
            return 0.0
        want(self.checks.log, Batch((first, last), FEWEST_ROUNDS, "verify"))

    def _rounds(self, first: Build, last: Build) -> list[list[float]]:
        by_build = self.checks.evidence.by_build
        return list(map(values_of, in_turn(by_build[first], by_build[last])))

    def _step(self, node: int, *parents: int) -> Step:
        """From runs made in turn, where there are some. A merge's step is taken from the parent nearest to it."""
        steps = []
        for parent in parents:
            rounds = self._rounds(self.checks.build(parent), self.checks.build(node))
            before, after = map(median, zip(*rounds, strict=True)) if rounds else map(self._level, (parent, node))
            steps.append(Step(node, before, after, (after - before) / self.gap))
        return min(steps, key=lambda step: step.share)

    def _rise(self, first: int, last: int) -> float:
        """As a share of the gap, without the crossing."""
        rise = self._difference(first, last)
        if (known := self.explained) and self.scope.contains(last, known.node):
            return rise - known.share * (not self.scope.contains(first, known.node))
        return rise

    def _difference(self, first: int, last: int) -> float:
        return (self._level(last) - self._level(first)) / self.gap

    def _level(self, node: int) -> float:
        return median(self.values[node])

    def _error(self, one: int, other: int) -> float:
        return self.noise * math.sqrt(1 / len(self.values[one]) + 1 / len(self.values[other]))
