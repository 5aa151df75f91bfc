"""The posterior over where the change is and what the two failure rates are."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from bisector.planner import rates
from bisector.planner.records import Floats, Tally
from bisector.planner.scope import Scope

# The rival to a single change: each tested commit has this chance of a rate of its own.
STRAY_SHARE = 0.2
# A history with a single change loses to that rival by this much less than one time in five hundred.
MISFIT = math.log(500)


class Belief:
    """What `tallies` say about `scope`. Probabilities of groups assume that there is a change; `change` does not."""

    def __init__(self, scope: Scope, tallies: Mapping[int, Tally], fix: bool) -> None:
        self.scope, self.tallies = scope, tallies
        self.nodes = tuple(sorted(tallies))
        self.partition = scope.partition(self.nodes)
        self._counts = rates.counts_of(*(tallies[node] for node in self.nodes))
        self.fails = (self.partition.inside != fix).astype(float)  # [group, node]: it is on the failing side

        failing = self.fails @ self._counts
        total = self._counts.sum(axis=0)
        (low, high), peaks = rates.likelihood(np.stack([total - failing, failing]))
        one_rate, one_peak = rates.likelihood(total)
        log_scale = peaks.sum(axis=0)
        top = log_scale.max()
        scale = (np.exp(np.maximum(log_scale - top, -200)) * self.partition.mass)[:, None]
        passing_rates = low * (high @ rates.CHANGE.T) * scale
        failing_rates = high * (low @ rates.CHANGE) * scale
        change = passing_rates.sum()
        same = one_rate @ rates.SAME * math.exp(min(one_peak - top, 200))
        backwards = (low * (high @ rates.CHANGE) * scale).sum()

        odds = rates.HYPOTHESES * (change, same, backwards)
        self.change = float(odds[0] / odds.sum())
        self.passing_rates: Floats = passing_rates / change  # [group, rate]
        self.failing_rates: Floats = failing_rates / change
        self.probability: Floats = self.passing_rates.sum(axis=1)
        self.best = int(self.probability.argmax())

    @cached_property
    def step(self) -> float:
        """How far apart the two rates are, as an angle."""
        return rates.mean_angle(self.failing_rates.sum(axis=0)) - rates.mean_angle(self.passing_rates.sum(axis=0))

    @cached_property
    def fits(self) -> bool:
        """Whether the commits on each side of the likeliest change share one rate, as far as their runs tell."""
        sides = np.stack([1 - self.fails[self.best], self.fails[self.best]])
        pooled = sides.T @ (sides @ self._counts)
        shared = (self._counts * np.log(np.maximum(pooled, 1e-9) / np.maximum(pooled.sum(axis=1), 1)[:, None])).sum(1)
        own, peak = rates.likelihood(self._counts)
        stray = np.log(own @ rates.SAME) + peak - shared
        return bool(np.logaddexp(math.log(1 - STRAY_SHARE), math.log(STRAY_SHARE) + stray).sum() < MISFIT)

    def pools(self, without: tuple[int, ...] = ()) -> tuple[Tally, Tally]:
        """The runs on the passing side and on the failing side of the likeliest change."""
        pools = [Tally(), Tally()]
        for node, fails in zip(self.nodes, self.fails[self.best].tolist(), strict=True):
            if node not in without:
                pools[int(fails)] += self.tallies[node]
        return pools[0], pools[1]

    def sides(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The tested nodes before the likeliest change, and those that hold it."""
        holds = dict(zip(self.nodes, self.partition.inside[self.best].tolist(), strict=True))
        return tuple(node for node in holds if not holds[node]), tuple(node for node in holds if holds[node])

    def rerun_bits(self) -> Floats:
        """What more runs of each node would tell about the culprit: [node, batch]."""
        rows = np.concatenate([self.passing_rates, self.failing_rates])
        return rates.information(rows, np.concatenate([1 - self.fails, self.fails]).T)

    def fresh_bits(self, group: int) -> Floats:
        """What each size of batch would tell at a commit that halves `group`, if the culprit is in it."""
        rows = np.stack([self.passing_rates[group], self.failing_rates[group]]) / (2 * self.probability[group])
        bits: Floats = rates.information(rows, np.ones((1, 2)))[0]
        return bits

    def posterior(self) -> Floats:
        """By node."""
        return self.partition.spread(self.probability)[self.scope.ancestry.position]
