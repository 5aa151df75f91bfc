"""Putting what is known into the records that the caller sees."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bisector.planner import rates
from bisector.planner.confirm import Confirmed
from bisector.planner.knowledge import Knowledge
from bisector.planner.records import Conclusion, Floats, Next, Probe, Suspects

SHOWN_SUSPECTS = 5
KEPT_SUSPECTS = 20  # in an answer with no culprit
CONFIRMING_HALVINGS = 4  # confirmation takes about as many runs as this many halvings


def runs_per_halving(step: float) -> float:
    """Roughly as in the benchmark: a run or two for a repeatable bug, nine for one that shows 3 times in 10."""
    return 3 / step**2


def progress(known: Knowledge, probes: Sequence[Probe], cancel: tuple[int, ...] = ()) -> Next:
    belief = known.belief
    halvings = float(belief.probability @ np.log2(belief.partition.count) - rates.x_log_x(belief.probability).sum())
    return _next(known, probes, cancel, belief.posterior(), halvings, runs_per_halving(belief.step))


def halving_progress(known: Knowledge, group: int, probes: Sequence[Probe], cancel: tuple[int, ...]) -> Next:
    partition = known.belief.partition
    posterior = partition.spread(np.eye(len(partition.count))[group])[known.scope.ancestry.position]
    return replace(_next(known, probes, cancel, posterior, math.log2(partition.count[group]), 1), stage="halving")


def _next(
    known: Knowledge, probes: Sequence[Probe], cancel: tuple[int, ...], posterior: Floats, halvings: float, runs: float
) -> Next:
    """`runs` are those that one halving takes. What is left is counted as so many equally likely candidates."""
    state = known.state
    builds = halvings + sum(node not in state.built for node in (*known.old, known.graph.new))
    work = builds * state.costs.build + (halvings + CONFIRMING_HALVINGS) * runs * state.costs.run
    seconds = work / math.log2(max(state.slots, 1) + 1)
    return Next(tuple(probes), cancel, _top(posterior, SHOWN_SUSPECTS), round(2**halvings), seconds, posterior)


def blame(known: Knowledge, confirmed: Confirmed) -> Conclusion:
    posterior = known.belief.posterior()
    nodes, confidence = confirmed.nodes, confirmed.confidence
    # No run tells the commits of a range apart, so the prior alone must not hide any of them.
    shares = (posterior[nodes] / posterior[nodes].sum() + 1 / len(nodes)) / 2
    posterior[nodes] = 0
    posterior *= (1 - confidence) / max(float(posterior.sum()), 1 - confidence)
    posterior[nodes] = shares * confidence
    passing, failing = known.belief.pools()
    before, after = (failing, passing) if known.graph.fix else (passing, failing)
    return Conclusion(
        outcome="found" if confirmed.exact else "range",
        culprit=nodes[0] if confirmed.exact else None,
        confidence=confidence,
        suspects=tuple(sorted(((node, float(posterior[node])) for node in nodes), key=lambda pair: -pair[1])),
        before=before,
        after=after,
        fails_before=passing.bad > 0,
        posterior=posterior,
        boundary=confirmed.boundary,
        sides=known.belief.sides(),
    )


def give_up(known: Knowledge, stop: Conclusion) -> Conclusion:
    """`stop`, with the counts at the endpoints and whatever suspects there are."""
    searched = stop.outcome == "inconclusive"
    posterior = known.belief.posterior() * (known.belief.change if searched else 0)
    sides = known.old or known.scope.old[:1], (known.graph.new,)
    before, after = known.old_runs if known.old else known.tally(known.scope.old[0]), known.tally(known.graph.new)
    suspects, fails_before = _top(posterior, KEPT_SUSPECTS), (after if known.graph.fix else before).bad > 0
    stop = replace(stop, before=before, after=after, sides=sides, fails_before=fails_before)
    return replace(stop, suspects=suspects, posterior=posterior)


def _top(posterior: Floats, count: int) -> Suspects:
    visible = np.flatnonzero(posterior > posterior.max() * 1e-3)
    if len(visible) > count:
        cut = np.partition(posterior[visible], -count)[-count]
        visible = np.concatenate([visible[posterior[visible] > cut], visible[posterior[visible] == cut]])[:count]
    return tuple(sorted(zip(visible.tolist(), posterior[visible].tolist(), strict=True), key=lambda pair: -pair[1]))
