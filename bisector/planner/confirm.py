"""The last step: show on the suspect and its parents themselves that the rate changes there.

The posterior assumes a single change. This test does not, so it also holds where rates drift or change twice.
"""

import math
from dataclasses import dataclass

import numpy as np

from bisector.planner import rates
from bisector.planner.knowledge import Knowledge
from bisector.planner.records import Floats, Need, Probe, Tally

# With rates that our prior finds unusual, the posterior's doubt understates the real one severalfold.
# Allowing for tenfold costs only a few runs, as confirmation needs most of them anyway.
DOUBT_MARKUP = 10
# The direct test is far more cautious than its bound, and only has to catch what the posterior has let through.
DIRECT_DISCOUNT = 0.5
# Each extra commit tested is another chance to meet a lucky pair. Without this, 3 drifts in 100 ended in a culprit.
EVIDENCE_PER_DETOUR, MOST_DETOURS = 0.5, 12
LARGEST_BATCH = 32


@dataclass(frozen=True)
class Confirmed:
    """The change is in one of `nodes`. It is `exact` when that is one commit, tested along with all its parents."""

    nodes: list[int]
    exact: bool
    confidence: float
    boundary: tuple[int, ...]


def confidence_in_best(known: Knowledge) -> float:
    belief = known.belief
    return max(1 - DOUBT_MARKUP * (1 - float(belief.probability[belief.best])), 0.01)


def evidence_needed(confidence: float) -> float:
    return math.log(DIRECT_DISCOUNT / (1 - confidence))


def confirm(known: Knowledge, *, directly: bool) -> Need | Confirmed:
    """For a likeliest group that no untried commit can divide. Verification makes the direct test on new runs."""
    belief, gaps = known.belief, known.gaps
    nodes = known.members(belief.best)
    parents = sorted({parent for node in nodes for parent in known.graph.parents[node]} - {*nodes})
    if retries := [node for node in (*nodes, *parents) if node in gaps.doubtful and _matters(known, node)]:
        return Need([Probe(node, gaps.tries - known.tally(node).skipped) for node in retries], repeat=False)
    usable = [node for node in parents if node not in gaps.broken and _matters(known, node)]
    if untried := [node for node in usable if node not in gaps.working]:
        return Need([Probe(node, 1) for node in untried], repeat=False)

    inside = belief.partition.inside[belief.best].tolist()
    earliest = min(node for node, contains in zip(belief.nodes, inside, strict=True) if contains)
    needed = evidence_needed(known.state.confidence)
    penalty = EVIDENCE_PER_DETOUR * min(known.detours, MOST_DETOURS)
    weakest = math.inf
    probes: dict[int, Probe] = {}
    compared = usable or known.old[:1]
    for parent in compared:
        # A fork point may be misleading, which must be settled before anything is rebuilt.
        if not directly and (known.scope.holds(parent) or parent in known.old):
            continue
        pair = known.compare(known.tally(parent), known.tally(earliest))
        evidence = pair.evidence(expected_rates(*belief.pools(without=(parent, earliest)))) - penalty
        weakest = min(weakest, evidence)
        if evidence < needed:
            # Each run adds about step^2 / 2. Ask for half of what is missing, then look again.
            runs = int(min(max((needed - evidence) / belief.step**2, 1), LARGEST_BATCH))
            probes |= {
                node: Probe(node, runs) for node in (parent, earliest, *_old_end_to_compare(known, parent, earliest))
            }
    if probes:
        return Need(sorted(probes.values(), key=lambda probe: known.tally(probe.node).runs))
    # A misleading parent brings nothing new to a merge whose other parent already contains it.
    superseded = known.misleading if any(known.scope.follows_old(node) for node in usable) else ()
    exact = nodes == [earliest] and bool(usable) and all(node in usable or node in superseded for node in parents)
    direct = 1 - DIRECT_DISCOUNT * math.exp(-weakest)
    # No number of runs rules out a fault in the script or the oracle, so never claim certainty.
    ceiling = max(0.9999, known.state.confidence)
    confidence = min(confidence_in_best(known), max(direct, known.state.confidence), ceiling)
    return Confirmed(nodes, exact, confidence, (earliest, *compared))


def _matters(known: Knowledge, node: int) -> bool:
    return known.tells(node) if known.scope.holds(node) else node not in known.misleading


def _old_end_to_compare(known: Knowledge, parent: int, earliest: int) -> tuple[int, ...]:
    """A fork point that looks like its child may be misleading, which only runs of the old endpoint can show."""
    if known.scope.holds(parent) or parent in known.old:
        return ()
    from_old = known.compare(known.old_runs, known.tally(parent))
    to_child = known.compare(known.tally(parent), known.tally(earliest))
    return known.old[:1] if from_old.change > to_child.change else ()


def expected_rates(passing: Tally, failing: Tally) -> Floats:
    """Mostly the rates that other runs show. The rest is the prior, for a step that is one of several."""
    (low, high), _ = rates.likelihood(rates.counts_of(passing, failing))
    learnt = rates.CHANGE * np.outer(low, high)
    expected: Floats = 0.8 * learnt / learnt.sum() + 0.2 * rates.CHANGE
    return expected
