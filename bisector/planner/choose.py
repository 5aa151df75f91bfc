"""Choosing probes by information for their cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bisector.planner import rates
from bisector.planner.belief import Belief
from bisector.planner.gaps import working_chance
from bisector.planner.knowledge import Knowledge
from bisector.planner.records import Floats, Probe, State, Tally

STEP_SECONDS = 0.05  # what a probe costs beyond its runs: planning, the store, starting a process
# A build on the wrong side of the change wastes the builds after it too, which one step's information leaves out.
BUILD_MARKUP = 2.0
# Take a larger batch while it keeps this share of the best information per second.
BATCH_EFFICIENCY = 0.9
# A commit that forked before the old endpoint may mislead: rarely for a regression, often for a fix.
FORKED_TRUST = {False: 0.9, True: 0.4}
# Beside other probes, a build must promise this many bits, and a rerun this share of the best rerun's.
WORTH_A_SLOT = 0.1
# Cancel a build once its result is this certain.
CERTAIN_ENOUGH = 0.98
_GROUPS_TRIED = 2  # groups are tried likeliest first, and a third hardly ever wins


@dataclass(frozen=True)
class Split:
    """The commit that best divides a group, and the bits that a sure verdict on it would give."""

    node: int
    bits: float


def best_split(known: Knowledge, belief: Belief, group: int) -> Split | None:
    """None when no commit of the group is left to try."""
    scope, gaps = known.scope, known.gaps
    working, failed = frozenset(gaps.working), frozenset(gaps.broken | gaps.doubtful)

    def compute() -> Split | None:
        start, weights = belief.partition.weights_in(group)
        stop = start + len(weights)
        share = np.clip(scope.ancestry.mass_below(start, weights / weights.sum()), 1e-12, 1 - 1e-12)
        bits = -rates.x_log_x(share) - rates.x_log_x(1 - share)
        bits *= working_chance(scope.ancestry, working, failed)[start:stop]
        bits *= (weights > 0) & known.telling[start:stop]
        tried = scope.ancestry.position[list(belief.nodes)]
        bits[tried[(tried >= start) & (tried < stop)] - start] = 0
        trusted = np.where(scope.trunk[start:stop], 1, FORKED_TRUST[known.graph.fix or bool(known.misleading)])
        best = int((bits * trusted).argmax())
        return Split(int(scope.ancestry.node[start + best]), float(bits[best])) if bits[best] > 0 else None

    return scope.remember(("split", belief.nodes, group, working, failed, known.misleading), compute)


def choose(known: Knowledge, decided: bool) -> tuple[list[Probe], tuple[int, ...]]:
    """Probes for the free slots, and the probes to cancel. `decided` says that only a new commit can help."""
    state = known.state
    stale = _pointless_builds(known)
    running = [probe for index, probe in enumerate(state.in_flight) if index not in stale]
    probes: list[Probe] = []
    builds_left = state.slots if state.builds_left is None else state.builds_left
    while len(running) < state.slots and (probe := _best_probe(known, running, builds_left > 0, decided)):
        revived = [index for index in stale if state.in_flight[index].node == probe.node]
        if revived:
            stale.remove(revived[0])
        else:
            probes.append(probe)
            builds_left -= probe.node not in state.built
        running.append(probe)
    return probes, tuple(stale)


def with_pending(known: Knowledge, running: Sequence[Probe]) -> Belief:
    """The same belief, with its groups also divided by the commits that are about to be tested."""
    belief = known.belief
    pending = {probe.node: Tally() for probe in running if probe.node not in belief.tallies and known.tells(probe.node)}
    return Belief(known.scope, {**belief.tallies, **pending}, known.graph.fix) if pending else belief


def _pointless_builds(known: Knowledge) -> list[int]:
    in_flight = known.state.in_flight
    belief = with_pending(known, in_flight)
    if belief is known.belief:
        return []
    fails = dict(zip(belief.nodes, (belief.probability @ belief.fails).tolist(), strict=True))
    return [
        index
        for index, probe in enumerate(in_flight)
        if probe.node not in known.belief.tallies and max(p := fails.get(probe.node, 0.5), 1 - p) > CERTAIN_ENOUGH
    ]


@dataclass(frozen=True)
class _Option:
    node: int
    bits: Floats  # by size of batch
    worth: float  # the most bits per second, with any build spread over the runs it will serve


def _best_probe(known: Knowledge, running: Sequence[Probe], may_build: bool, decided: bool) -> Probe | None:
    state = known.state
    belief = with_pending(known, running)
    run_seconds = STEP_SECONDS + state.costs.start + rates.BATCHES * max(state.costs.run, 1e-3)
    # Even a free build has a price that rises once plain bisection would have finished: a job's builds are limited.
    build_seconds = BUILD_MARKUP * max(state.costs.build, known.detours * state.costs.run)

    def option(node: int, bits: Floats) -> _Option:
        seconds = run_seconds if node in state.built else run_seconds + build_seconds
        return _Option(node, bits, float((bits / seconds).max()))

    options = [option(*fresh) for fresh in _fresh(known, belief, running, may_build)]
    if not decided:
        options += [option(*rerun) for rerun in _reruns(known, running, may_build)]
    if not options:
        return None
    best = max(options, key=lambda option: option.worth)
    pace = best.bits / run_seconds
    return Probe(best.node, int(rates.BATCHES[np.flatnonzero(pace >= BATCH_EFFICIENCY * pace.max())[-1]]))


def _fresh(known: Knowledge, belief: Belief, running: Sequence[Probe], may_build: bool) -> list[tuple[int, Floats]]:
    """Commits with no verdict yet: the middles of the likeliest groups, and those that were only skipped."""
    options: list[tuple[int, Floats]] = []
    for group in np.argsort(-belief.probability, kind="stable").tolist():
        probability = float(belief.probability[group])
        if len(options) == _GROUPS_TRIED or probability < (WORTH_A_SLOT if running else 1e-9):
            break
        if (split := best_split(known, belief, group)) and (not running or probability * split.bits >= WORTH_A_SLOT):
            options.append((split.node, probability * split.bits * belief.fresh_bits(group)))
    if retries := [node for node in sorted(known.gaps.doubtful) if node not in belief.tallies and known.tells(node)]:
        widened = with_pending(known, [Probe(node, 1) for node in retries])
        bits = dict(zip(widened.nodes, widened.rerun_bits(), strict=True))
        options += [(node, known.gaps.retry_chance(node) * bits[node]) for node in retries]
    return [option for option in options if may_build or option[0] in known.state.built]


def _reruns(known: Knowledge, running: Sequence[Probe], may_build: bool) -> list[tuple[int, Floats]]:
    """Tested commits, each with what its next runs add to those already under way."""
    belief, built = known.belief, known.state.built
    pending: Counter[int] = Counter()
    for probe in running:
        pending[probe.node] += probe.runs
    all_bits = belief.rerun_bits()
    floor = all_bits[:, 0].max() * (WORTH_A_SLOT if running else 1e-3)
    options = []
    for node, bits in zip(belief.nodes, all_bits, strict=True):
        if node not in built and (pending[node] or not may_build):
            continue
        if pending[node]:
            total = np.interp(np.append(rates.BATCHES, 0) + pending[node], rates.BATCHES, bits)
            bits = total[:-1] - total[-1]
        if bits[0] >= floor:
            options.append((node, bits))
    return options


def fill_slots(wanted: Sequence[Probe], state: State, repeat: bool) -> list[Probe]:
    """Those of `wanted` that can start now. With `repeat`, spare slots take further batches of built commits."""
    running = Counter(probe.node for probe in state.in_flight)
    builds_left = len(wanted) if state.builds_left is None else state.builds_left
    probes: list[Probe] = []
    for turn in range(state.slots if repeat else 1):
        for probe in wanted:
            builds = probe.node not in state.built
            if running[probe.node] > turn or (builds and (turn or builds_left <= 0)):
                continue
            probes.append(probe)
            running[probe.node] += 1
            builds_left -= builds
    return probes[: max(0, state.slots - len(state.in_flight))]
