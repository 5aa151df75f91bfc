"""Search cheaply, then try to refute the answer: with control runs, new builds, and the culprit undone."""

from dataclasses import replace
from itertools import islice
from statistics import median

from bisector.planner.answers import give_up
from bisector.planner.compare import CLEAR
from bisector.planner.knowledge import Knowledge
from bisector.planner.records import Conclusion, Graph, Reason, State
from bisector.planner.scope import Scope
from bisector.planner.verification.checks import FIRST_ROUNDS, Checks, want
from bisector.planner.verification.controls import check_for_drift, check_for_outage
from bisector.planner.verification.evidence import RERUNS_TO_BLAME, Evidence
from bisector.planner.verification.lasting import lasts, scatters
from bisector.planner.verification.measurements import (
    PLAIN_SHARE,
    are_blurred,
    are_within_scatter,
    crosses_gently,
    curve_of,
    in_turn,
    is_back_at_the_good_level,
    is_steady,
    share_of,
    values_of,
)
from bisector.planner.verification.records import Answer, Attempt, Batch, Drifted, Log, Orders, RunsNeeded, Stopped
from bisector.planner.verification.steps import SAMPLED, Steps

MOST_FURTHER = 4
ABOUT_EQUAL = 1.05


def decide(graph: Graph, state: State, log: Log, evidence: Evidence) -> Orders | Drifted | Answer:
    """What to run next, or the answer. Call it again whenever a batch ends. `evidence` is that of `log.runs`."""
    checks = Checks(graph, state, log, evidence)
    try:
        if drift := _control(checks, concluding=False):
            return drift
        answer = _explain(checks, Scope.of(graph))
        if drift := _control(checks, concluding=answer.conclusion.reason != "budget"):
            return drift
    except RunsNeeded as wanted:
        # Among builds that merely scatter, halving always ends somewhere, so that is no likely answer.
        is_slight = are_within_scatter(checks.runs, *_ends(graph), yardstick=log.yardstick)
        return replace(wanted.orders, likely=None if is_slight else checks.likely)
    except Stopped as stop:
        answer = Answer(_unfinished(checks, stop))
    return replace(answer, curve=curve_of(checks.runs, _ends(graph)[1]))


def _control(checks: Checks, *, concluding: bool) -> Drifted | None:
    log, evidence = checks.log, checks.evidence
    if "control" in log.out_of_budget and not concluding:
        return None
    drift = check_for_drift(log, evidence, *_ends(checks.graph), concluding=concluding)
    if isinstance(drift, Drifted):
        return drift
    if batch := drift or check_for_outage(log, evidence, concluding=concluding):
        want(log, batch)
    for pair in evidence.disputed:
        want(log, Batch(pair, RERUNS_TO_BLAME, "control"))
    return None


def _explain(checks: Checks, scope: Scope) -> Answer:
    """The first change in `scope` that lasts to the new end."""
    graph, log, checks.likely = checks.graph, checks.log, None
    curve = curve_of(checks.runs, _ends(graph)[1])
    # Noise blurs the place where a slope crosses the threshold, and finding that place would take hundreds of runs.
    if len(curve) > scope.size.bit_length() and (node := crosses_gently(curve, checks.runs, scope, graph.new)):
        return _by_steps(checks, Answer(_no_step(checks, "creep", node)))
    found, is_blurred = checks.search(scope), are_blurred(checks.runs, *_ends(graph))
    if not found.boundary:
        if log.verify and not checks.undone:
            checks.rebuild_ends(_ends_in_question(graph, found))
        if is_blurred and found.outcome in ("already_bad", "reversed") and found.node is None:
            return Answer(replace(found, outcome="not_reproduced", reason="noise"))
        return _by_steps(checks, Answer(found)) if found.reason == "no_single_change" else Answer(found)
    suspect, *parents = found.boundary
    share = None if is_blurred else share_of(curve, scope.old[0], graph.new, suspect, parents)
    if share is not None and share < PLAIN_SHARE:
        return _by_steps(checks, Answer(_no_step(checks, "creep", suspect), share=share))
    checks.likely = found.culprit
    answer = Answer(found, share=share, healed=_healed(checks, found))
    if log.verify:
        rebuilt, confidence = checks.rebuild(found)
        found = _doubted(found, max(confidence, checks.state.confidence))
        answer = replace(answer, conclusion=found, checks=(rebuilt,))
    if not log.verify or suspect == graph.new or graph.new in checks.marked:
        return _by_steps(checks, answer)

    lasting = lasts(checks, found, _likely_revert(checks, found))
    if lasting.passed:
        answer = _by_steps(checks, replace(answer, checks=(*answer.checks, lasting)))
        if answer.conclusion.culprit != suspect or answer.further:
            return answer
        answer = _with_it_undone(checks, scope, answer)
        lasting = next(check for check in answer.checks if check.kind == "lasts")
    return answer if lasting.passed else _explain(checks, scope.after(next(iter((*lasting.runs, *lasting.marked)))))


def _likely_revert(checks: Checks, found: Conclusion) -> list[int]:
    """A change that was reverted and later made again can still be undone at the new end, but not in between."""
    if found.culprit is None:
        return []
    log, new, undone = checks.log, checks.graph.new, (*checks.undone, found.culprit)
    rewrites = (node for node in log.rewrites(found.culprit) if node != new)
    return list(
        islice((node for node in rewrites if not (log.undoable(new, undone) and log.undoable(node, undone))), 1)
    )


def _by_steps(checks: Checks, answer: Answer) -> Answer:
    """For a steady measurement, the largest step that stands out is the culprit. Any other answer stays as it is."""
    crossing = answer.conclusion if answer.conclusion.boundary else None
    ends, yardstick = _ends(checks.graph), checks.log.yardstick
    is_slight = are_within_scatter(checks.runs, *ends, yardstick=yardstick)
    # Without a yardstick, ends that are so near may be blurred although other builds differ plainly.
    if are_blurred(checks.runs, *ends) and (yardstick or not is_slight):
        is_scatter = crossing and is_slight and not checks.undone and scatters(checks, crossing, SAMPLED)
        return Answer(_no_step(checks, "scatter", None)) if is_scatter else answer
    steady = is_steady(checks.runs[ends[1]])
    if checks.undone or checks.marked or not (steady and Steps.can_measure(checks, crossing)):
        return answer
    search = Steps(checks, crossing, answer.checks)
    if not (found := search.find()):
        if search.scatters():
            return Answer(_no_step(checks, "scatter", None))
        return Answer(_no_step(checks, "creep", crossing.boundary[0])) if crossing else answer
    # Of steps that are about equal, the one that the search itself found has been tested most.
    largest = max(found, key=lambda one: one.step.share * (ABOUT_EQUAL if one is search.crossing else 1))
    others = [one for one in found if one is not largest and one.conclusion.culprit is not None]
    return Answer(
        largest.conclusion,
        checks=tuple(check for one in (largest, *others) for check in one.checks),
        further=tuple(one.step.node for one in others),
        share=largest.step.share,
        healed=answer.healed if largest is search.crossing else None,
        steps=tuple(one.step for one in found if one is largest or one.conclusion.culprit is not None),
        own_threshold=largest is not search.crossing,
    )


def _with_it_undone(checks: Checks, scope: Scope, answer: Answer) -> Answer:
    """Adds whether the change is why the new end behaves as it does, and if not, any further culprits."""
    found, (rebuilt, lasting) = answer.conclusion, answer.checks
    suspect = found.boundary[0]
    if not (undone := checks.undo(found, suspect)):
        return answer
    if undone.passed:
        return replace(
            answer, checks=(rebuilt, _beside_the_old_end(checks, undone) if answer.steps else undone, lasting)
        )
    later = _further(checks, scope, suspect)
    if not (later and later.conclusion.boundary):
        return replace(answer, checks=(rebuilt, undone, lasting))
    # Either there are two changes, or the first was worked round before the second came. Only then does the
    # second's parent behave like the old end.
    lasting = lasts(checks, found, [node for node in later.conclusion.boundary if scope.contains(node, suspect)])
    second = later.conclusion.culprit
    # A candidate from which less of the first change can be taken out fails because of the first, and is innocent.
    parts = [checks.log.undoable(node, (*checks.undone, suspect)) for node in later.conclusion.boundary]
    if second is None or not all(part <= parts[0] for part in parts):
        return replace(answer, checks=(rebuilt, undone, lasting))
    return replace(answer, checks=(rebuilt, undone, lasting, *later.checks), further=(second, *later.further))


def _beside_the_old_end(checks: Checks, undone: Attempt) -> Attempt:
    """Being on the good side of the threshold is not yet a cure: up to half of the gap may be left."""
    old, new, by_build = checks.graph.old[0], checks.graph.new, checks.evidence.by_build
    builds = checks.build(old), checks.without(undone.culprit).build(new)
    rounds = in_turn(*(by_build[build] for build in builds))
    if len(rounds) < FIRST_ROUNDS:
        want(checks.log, Batch(builds, FIRST_ROUNDS, "verify"))
    at_old, without = zip(*rounds, strict=True)
    at_new = median(values_of(checks.runs[new]))
    cured = is_back_at_the_good_level(values_of(at_old), values_of(without), at_new, checks.log.harmless)
    return replace(undone, passed=cured, runs={old: at_old, new: without})


def _further(checks: Checks, scope: Scope, culprit: int) -> Answer | None:
    """Search on from the culprit, with its change taken out of every candidate."""
    if len(checks.undone) >= MOST_FURTHER:
        return None
    try:
        return _explain(checks.without(culprit), scope.after(culprit))
    except Stopped:
        return None


def _ends(graph: Graph) -> tuple[int, int]:
    """The good ref and the bad ref."""
    return (graph.new, graph.old[0]) if graph.fix else (graph.old[0], graph.new)


def _ends_in_question(graph: Graph, stop: Conclusion) -> list[int]:
    good, bad = _ends(graph)
    if stop.reason == "no_single_change":  # a stale tree in one slot, and not in another, looks like that
        return [bad]
    failing = good if stop.node is None else stop.node
    return {"already_bad": [failing], "not_reproduced": [bad], "reversed": [good, bad]}.get(stop.outcome, [])


def _doubted(found: Conclusion, confidence: float) -> Conclusion:
    """`found`, no surer than `confidence`."""
    scale = confidence / max(confidence, found.confidence)
    suspects = tuple((node, chance * scale) for node, chance in found.suspects)
    return replace(found, confidence=min(confidence, found.confidence), suspects=suspects)


def _healed(checks: Checks, found: Conclusion) -> int | None:
    """The oldest candidate before the change that clearly behaves like those after it."""
    known, parent = _knowledge(checks), found.boundary[1]
    earlier = [
        node for node in sorted(checks.tallies) if known.scope.holds(node) and known.scope.contains(parent, node)
    ]
    differing = (node for node in earlier if known.compare(known.tally(parent), known.tally(node)).evidence() >= CLEAR)
    return next((node for node in differing if known.tells(node)), None)


def _no_step(checks: Checks, reason: Reason, crossing: int | None) -> Conclusion:
    stop = _unfinished(checks, Stopped(reason, crossing))
    return replace(stop, suspects=(), posterior=stop.posterior * 0)


def _unfinished(checks: Checks, stop: Stopped) -> Conclusion:
    """No culprit, but the suspects as far as the search had come."""
    return give_up(_knowledge(checks), Conclusion("inconclusive", stop.reason, node=stop.node))


def _knowledge(checks: Checks) -> Knowledge:
    return Knowledge(checks.graph, Scope.of(checks.graph), replace(checks.state, tallies=checks.tallies))
