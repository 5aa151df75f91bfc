"""Before anything is blamed: can the endpoints be tested, and do they differ as the user says?"""

from itertools import count

from bisector.planner.bounds import upper_bound
from bisector.planner.compare import CLEAR, Comparison, grown_batch
from bisector.planner.confirm import DOUBT_MARKUP
from bisector.planner.knowledge import Knowledge
from bisector.planner.records import Conclusion, Need, Probe, Reason, State, Tally

# Commits in between are built only while a change is at least this likely.
LIKELY_CHANGE = 0.9
# A bad ref that never fails gets a minute of runs, within these limits. At 95% they rule out rates of 10% and 2%.
PATIENCE_SECONDS = 60
FEWEST_RUNS, MOST_RUNS = 29, 149
# Slow runs stop sooner than that: at this many, which rule out one failure in four, once this much time has gone.
FEWEST_SLOW_RUNS, LONGEST_WAIT_SECONDS = 10, 120
# Two rates that this many runs cannot tell apart are too close to search between.
MOST_COMPARED = 800
SLOW_RUN_SECONDS = 20
BATCHED_SECONDS = 2  # longer runs are ordered one at a time, so that none is made after the wait is over


def patience(state: State) -> int:
    """How many passes in a row show that the bad ref does not fail."""
    if state.min_failure_rate:
        return next(runs for runs in count(1) if fails_too_rarely(Tally(good=runs), state))
    if is_out_of_patience(state):
        return FEWEST_SLOW_RUNS
    return int(min(max(PATIENCE_SECONDS / max(state.costs.run, 1e-3), FEWEST_RUNS), MOST_RUNS))


def is_out_of_patience(state: State) -> bool:
    slow = FEWEST_RUNS * state.costs.run > PATIENCE_SECONDS
    return slow and state.seconds_run >= LONGEST_WAIT_SECONDS and not state.min_failure_rate


def fails_too_rarely(tally: Tally, state: State) -> bool:
    """Whether these runs rule out the lowest failure rate that the job cares about."""
    return bool(state.min_failure_rate and tally.runs and upper_bound(tally.bad, tally.runs) < state.min_failure_rate)


def tolerance(state: State) -> float:
    """The chance of a change that we may leave unexplored. Missing one costs less than blaming the wrong commit."""
    return min(max(1 - state.confidence, 0.002), 0.02) * (3 if state.costs.run > SLOW_RUN_SECONDS else 1)


def first_runs(known: Knowledge) -> Need | Conclusion | None:
    """One verdict from each good ref, then the bad ref, then each merge base."""
    graph, gaps = known.graph, known.gaps
    ends = (graph.new, *known.scope.old) if graph.fix else (*known.scope.old, graph.new)
    for node in ends:
        # One good ref that works is enough to search from.
        if node in gaps.broken and (node == graph.new or not known.old):
            return Conclusion("untestable", node=node)
    for nodes in (ends, known.scope.bases):
        if waiting := [node for node in nodes if node not in gaps.working and node not in gaps.broken]:
            return Need([Probe(node, 1) for node in sorted(waiting, key=lambda n: known.tally(n).skipped)], False)
    return None


def check_change(known: Knowledge) -> Need | Conclusion | None:
    """None while the runs so far say that the bad ref fails more than the good one."""
    state, fix, new = known.state, known.graph.fix, known.graph.new
    old = min(known.old, key=lambda node: known.tally(node).runs)
    good, bad = (new, old) if fix else (old, new)
    passing, failing = (known.tally(new), known.old_runs) if fix else (known.old_runs, known.tally(new))
    if fails_too_rarely(failing, state):
        return Conclusion("not_reproduced", confidence=1 - Comparison(passing, failing).change)
    if failing.bad and passing.good and known.belief.change >= LIKELY_CHANGE:
        return None
    ends = Comparison(passing, failing)
    doubt, at_limit = tolerance(state), passing.runs + failing.runs >= MOST_COMPARED
    if ends.change > 0.5 and (at_limit or ends.evidence() >= CLEAR):
        return None
    if ends.reversed > (0.5 if at_limit else 1 - doubt / DOUBT_MARKUP):
        return Conclusion("reversed", confidence=ends.reversed)
    if not failing.bad and (not passing.bad or ends.reversed < 0.5):
        if (missing := patience(state) - failing.runs) > 0:
            return Need([Probe(bad, 1 if state.costs.run > BATCHED_SECONDS else min(missing, grown_batch(failing)))])
        return Conclusion("not_reproduced", confidence=1 - ends.change)
    # Whether the good ref fails as much or even more matters little, unless the bad ref may really work.
    if at_limit or (ends.change < doubt and ends.reversed < 0.1):
        if not passing.bad:
            return Conclusion("inconclusive", "no_single_change")
        return Conclusion("already_bad", confidence=1 - ends.change)
    return Need(ends.probes(good, bad))


def check_anchors(known: Knowledge) -> Need | Conclusion | None:
    """With several good refs or a merge base, each of them must be on the old side too."""
    anchors = [node for node in (*known.old, *known.scope.bases) if node in known.gaps.working]
    if len(anchors) < 2:
        return None

    def newness(tally: Tally) -> float:
        return (tally.good if known.graph.fix else tally.bad) / tally.runs

    new = known.graph.new
    oldest = min(known.old, key=lambda node: newness(known.tally(node)))
    midway = (newness(known.tally(oldest)) + newness(known.tally(new))) / 2
    for node in anchors:
        tally = known.tally(node)
        if node == oldest or not newness(tally) or known.compare(tally, known.tally(new)).evidence() >= CLEAR:
            continue
        moved = known.compare(known.tally(oldest), tally)
        if moved.evidence() >= CLEAR:
            if known.graph.fix:
                return Conclusion("inconclusive", "no_single_change", node=node)
            reason: Reason = "" if node in known.old else "base_is_bad"
            return Conclusion("already_bad", reason, confidence=moved.change, node=node)
        trio = sorted((node, oldest, new), key=lambda node: known.tally(node).runs)
        plausible = known.compare(known.tally(oldest), known.tally(new)).change >= 0.5
        if plausible and newness(tally) > midway and known.tally(trio[0]).runs < MOST_COMPARED / 4:
            return Need([Probe(node, grown_batch(known.tally(node))) for node in trio])
    return None
