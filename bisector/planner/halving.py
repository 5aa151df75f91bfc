"""Plain bisection, with one run a candidate, for as long as the bug has shown in every run that should show it.

Most bugs always show, and then this is all the search that is needed. At the first run that disagrees with another
it steps aside, and the runs so far go to the search that weighs probabilities.
"""

from dataclasses import dataclass

import numpy as np

from bisector.planner.belief import Belief
from bisector.planner.choose import best_split, fill_slots, with_pending
from bisector.planner.knowledge import Knowledge
from bisector.planner.records import Ints, Probe

# Runs beyond one a candidate that must agree before the suspect is the likely answer: the first at the failing end,
# so that a flaky bug seldom wastes builds here, one of the suspect, and the rest of its parents, as a flaky bug
# misleads by passing. With them, at most 1 likely answer in 20 is wrong, whatever the two rates.
REPEATS = 4


@dataclass(frozen=True)
class Halving:
    group: int  # of the belief: the candidates that every run so far points to
    probes: tuple[Probe, ...] = ()
    cancel: tuple[int, ...] = ()
    likely: int | None = None  # once the repeats agree


def halve(known: Knowledge) -> Halving | None:
    """None if the runs contradict each other, or if untestable candidates or the budget stand in the way."""
    belief, state = known.belief, known.state
    if any(tally.good and tally.bad for tally in state.tallies.values()) or known.misleading:
        return None
    if not (groups := _fitting(known, belief).tolist()):
        return None
    group, failing_end = groups[0], known.old[0] if known.graph.fix else known.graph.new
    if best_split(known, belief, group):
        first = [Probe(failing_end, 1)] * (known.tally(failing_end).runs == 1)
        probes, cancel = _splits(known, fill_slots(first, state, repeat=False))
    elif (wanted := _repeats(known, known.members(group))) is None:
        return None
    elif not wanted:
        return Halving(group, likely=known.members(group)[0]) if group == belief.best else None
    else:
        probes, cancel = fill_slots(wanted, state, repeat=False), ()
    if state.exhausted or not (probes or len(state.in_flight) > len(cancel)):
        return None
    return Halving(group, tuple(probes), cancel)


def _fitting(known: Knowledge, belief: Belief) -> Ints:
    """The groups that would give just the verdicts seen, heaviest first."""
    tested = [column for column, node in enumerate(belief.nodes) if known.tally(node).runs]
    seen = [known.tally(belief.nodes[column]).bad > 0 for column in tested]
    groups = np.flatnonzero((belief.fails[:, tested] == seen).all(axis=1))
    return groups[np.argsort(-belief.partition.mass[groups], kind="stable")]


def _splits(known: Knowledge, probes: list[Probe]) -> tuple[list[Probe], tuple[int, ...]]:
    """Each free slot halves the largest part that the other slots leave. Builds outside the range are cancelled."""
    state = known.state
    belief = with_pending(known, state.in_flight)
    sides = belief.fails[_fitting(known, belief)]
    settled = {node for node, column in zip(belief.nodes, sides.T, strict=True) if column.min() == column.max()}
    settled -= known.belief.tallies.keys()
    cancel = tuple(index for index, probe in enumerate(state.in_flight) if probe.node in settled)
    running = [probe for probe in state.in_flight if probe.node not in settled]
    builds_left = state.slots if state.builds_left is None else state.builds_left
    while len(running) + len(probes) < state.slots:
        belief = with_pending(known, [*running, *probes])
        splits = (best_split(known, belief, group) for group in _fitting(known, belief).tolist())
        split = next(filter(None, splits), None)
        if not split or (builds_left := builds_left - (split.node not in state.built)) < 0:
            break
        probes.append(Probe(split.node, 1))
    return probes, cancel


def _repeats(known: Knowledge, suspects: list[int]) -> list[Probe] | None:
    """The runs that the one suspect and its parents still need. None if they cannot settle it."""
    suspect, tally, gaps = suspects[0], known.tally, known.gaps
    parents = list(known.graph.parents[suspect])
    changed = [parent for parent in parents if (tally(parent).good if known.graph.fix else tally(parent).bad)]
    if len(suspects) > 1 or changed or not (gaps.broken | gaps.doubtful).isdisjoint([suspect, *parents]):
        return None
    missing = {node: max(0, 2 - tally(node).runs) for node in (*parents, suspect)}
    repeats = sum(max(tally(node).runs + missing.get(node, 0) - 1, 0) for node in {*gaps.working, *parents})
    missing[suspect if known.graph.fix else parents[0]] += max(0, REPEATS - repeats)
    return [Probe(node, runs) for node, runs in missing.items() if runs]
