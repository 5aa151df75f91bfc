"""One search: feed the planner what has been seen, and order the probes that it asks for."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from statistics import median
from typing import NoReturn

from bisector import planner
from bisector.digest import digest
from bisector.documents import Ends, Point
from bisector.investigation import provisional
from bisector.investigation.finding import Finding, finding_of
from bisector.investigation.grading import RunGrader
from bisector.investigation.kept_server import run_costs, try_keeping_server
from bisector.investigation.picture import draw
from bisector.investigation.shortcuts import favour_what_is_read, to_build_ahead, to_fetch_ahead
from bisector.investigation.step import MAIN, OutOfBudget, Pending, PlanningStep, RunRequest
from bisector.investigation.translation import Translation
from bisector.oracles import Unusable, failure_of, oracle_kind
from bisector.planner import Conclusion, Costs, GoodAncestor, Next, State, Tally
from bisector.planner.verification.decide import decide
from bisector.planner.verification.evidence import Evidence, tally_of
from bisector.planner.verification.records import Answer, Drifted, Orders, Purpose
from bisector.planner.verification.retries import worth_retrying
from bisector.report.wording import short
from bisector.spaces import Space, Survey, Target
from bisector.store.journal import Observation

__all__ = ["Finding", "search"]

# What we add to each run and build ourselves, in seconds: a run that takes no time is still not free.
OVERHEAD = 0.02

STAGES = {"ends": "Comparing the two ends", "halving": "Searching", "weighing": "Searching, with repeated runs"}

MakeGrader = Callable[[Ends], RunGrader | Unusable]


def search(step: PlanningStep, space: Space, ends: Ends, make_grader: MakeGrader, *, verify: bool = True) -> Finding:
    """Raises `Pending` until there is an answer, which has been verified unless `verify` or the spec says not to."""
    try:
        if not ends.good:
            walked = step.settled("walk", Finding, lambda: _walk_back(step, space, ends, make_grader))
            if not walked.ends.good:
                return walked
            ends = walked.ends
        finding = _bisect(step, space, ends, make_grader, verify and step.spec.verify)
    except OutOfBudget:
        finding = Finding(outcome="inconclusive", reason="budget", ends=ends)
    return finding.model_copy(update={"until": len(step.runs)})


def _bisect(step: PlanningStep, space: Space, ends: Ends, make_grader: MakeGrader, verify: bool) -> Finding:
    plain = space.survey(ends, ())  # first, so that a range that cannot be searched costs no build
    step.progress.candidates = step.cached(
        f"size/{id(plain.graph)}", lambda: sum(weight > 0 for weight in plain.graph.prior)
    )
    spent: set[Purpose] = set()
    relearnt = False
    while True:
        grader = make_grader(ends)
        if isinstance(grader, Unusable):
            return _unusable(step, space, grader, ends, fix=plain.graph.fix)
        survey = space.survey(grader.within_marks(space, ends), _named_files(step, space, ends))
        survey = favour_what_is_read(step, space, survey, ends)
        translation = Translation(step, space, survey, grader, digest(step.search, ends.good, ends.bad))
        runs = translation.runs()
        evidence = Evidence(runs)
        # Only once in a step, as an oracle that learns from other runs may judge these otherwise, and so on.
        if not relearnt and (relearnt := translation.set_aside(evidence)):
            continue
        try_keeping_server(step, space, grader, ends)
        state = _state(step, space, survey.node, grader, ends, grader.marked)
        log = translation.log(runs, spent, verify=verify)
        decision = decide(survey.graph, state, log, evidence)
        tallies = {node: tally_of(own) for node, own in evidence.runs(()).items()}
        if isinstance(decision, Answer):
            _draw(step, survey, decision.conclusion, tallies)
            provisional.keep_up(step, space, survey, decision.conclusion)
            return finding_of(translation, decision, evidence, ends)
        if isinstance(decision, Drifted):
            translation.note_drift(decision)
            continue
        provisional.keep_up(step, space, survey, decision)
        if decision.progress:
            _draw(step, survey, decision.progress, tallies)
        purpose = decision.batches[0].purpose if decision.batches else "search"
        try:
            ahead = to_build_ahead(translation, state, log, decision)
            _order(translation, decision, purpose, ahead, to_fetch_ahead(translation, state, log, decision))
        except OutOfBudget:
            if purpose in spent:
                raise
            spent.add(purpose)


def _draw(step: PlanningStep, survey: Survey, decision: Next | Conclusion, tallies: Mapping[int, Tally]) -> None:
    if step.search == MAIN and decision.posterior.size:
        step.progress.picture = draw(survey, decision.posterior, tallies, decision.suspects)


def _order(translation: Translation, orders: Orders, purpose: Purpose, ahead: list[Target], fetch: object) -> NoReturn:
    step, noun, running = translation.step, translation.space.noun, translation.running()
    step.cancel([running[index][0] for index in orders.cancel])
    if orders.progress:
        _show(step, orders.progress)
    elif purpose == "verify":
        step.progress.remaining = step.progress.seconds_left = None
    if not orders.batches and step.in_flight():
        raise Pending
    waiting = any(batch.pause for batch in orders.batches)
    searching = STAGES[orders.progress.stage] if orders.progress else "Searching"
    doing = {
        "search": searching if step.search == MAIN else f"Following up, with a search among {noun}s",
        "verify": "Trying to refute the answer",
        "control": "Waiting for the machine to recover" if waiting else "Checking the machine with a known build",
        "further": "Searching for a further culprit",
    }
    with step.spending_on(purpose):
        requests = map(translation.request, orders.batches)
        step.order(
            [replace(one, target=replace(one.target, upcoming=fetch), ahead=ahead) for one in requests], doing[purpose]
        )


def _show(step: PlanningStep, progress: Next) -> None:
    """Until the ends are seen to differ, there is no telling how long it will take, or that anything will be left."""
    known = progress.stage != "ends"
    step.progress.remaining = progress.remaining if known else None
    step.progress.seconds_left = round(progress.seconds_left, 1) if known else None


def _walk_back(step: PlanningStep, space: Space, ends: Ends, make_grader: MakeGrader) -> Finding:
    """A finding whose `ends` hold a good candidate, or one that says why there is none."""
    rungs = space.rungs(ends.bad)
    grader = make_grader(ends)
    if isinstance(grader, Unusable):
        return _unusable(step, space, grader, ends, fix=False)
    node_of = {rung: node for node, rung in enumerate(rungs)}.get
    tested = [name for name in rungs if name in grader.marked or step.runs_of(space.target(name))]
    running = [(node_of(target.candidate), len(probe.seeds)) for probe, target in step.in_flight()]
    in_flight = [planner.Probe(node, runs) for node, runs in running if node is not None]
    decision = planner.walk_back(
        len(rungs), replace(_state(step, space, node_of, grader, ends, tested), in_flight=in_flight)
    )
    if isinstance(decision, GoodAncestor):
        return Finding(outcome="inconclusive", ends=Ends(good=[rungs[decision.good]], bad=ends.bad))
    if isinstance(decision, Conclusion):
        _retry_builds(step, space, [ends.bad])
        return Finding(
            outcome=decision.outcome,
            reason="never_worked" if decision.outcome == "already_bad" else decision.reason,
            ends=ends,
            confidence=decision.confidence,
            witness=None if decision.node is None else rungs[decision.node],
            before=decision.before,
            after=decision.after,
            until=len(step.runs),
        )
    _show(step, decision)
    orders = [grader.order(space.target(rungs[probe.node]), probe.runs) for probe in decision.probes]
    step.order(orders, f"Walking back to a {space.noun} that works")


def _state(
    step: PlanningStep,
    space: Space,
    node_of: Callable[[str], int | None],
    grader: RunGrader,
    ends: Ends,
    tallied: Iterable[str],
) -> State:
    """The costs and limits that the planner works with, and the tallies of these candidates."""
    tallies = {node: grader.tally(space.target(name)) for name in tallied if (node := node_of(name)) is not None}
    known = [(one.candidate, one.build_key, one.seconds) for one in step.builds if one.fresh]
    # The median, because the first build is cold and the rest are not.
    build = median([seconds for *_, seconds in known or step.earlier_builds()] or [0.0]) + OVERHEAD
    known += [(one.candidate, one.build_key, 0.0) for one in step.builds] + step.earlier_builds()
    built: Container[int] = {
        node for name, key, _ in known if (node := node_of(name)) is not None and space.target(name).build_key == key
    }
    if ends.good and space.target(ends.good[0]).build_key == space.target(ends.bad).build_key:
        built, build = range(2**62), 0.0  # one build serves every candidate
    run, start = run_costs(step)
    return State(
        tallies=tallies,
        built=built,
        in_flight=(),
        costs=Costs(build, (run + OVERHEAD) * (2 if grader.yardstick else 1), start),
        slots=step.slots,
        confidence=step.spec.confidence,
        exhausted=step.exhausted(),
        builds_left=step.builds_left(),
        min_failure_rate=step.spec.min_failure_rate,
        seconds_run=sum(one.seconds for one in step.runs if one.stage == "run"),
    )


def _named_files(step: PlanningStep, space: Space, ends: Ends) -> Sequence[str]:
    def named(run: Observation) -> Sequence[str]:
        failure = failure_of(step.capture(run, keep=True)) if run.stage == "run" else None
        return list(failure.files)[-20:] if failure else ()

    runs = step.runs_of(space.target(ends.bad))
    return next(filter(None, (step.cached(f"named/{run.number}", partial(named, run)) for run in runs)), ())


def _retry_builds(step: PlanningStep, space: Space, candidates: Sequence[str]) -> None:
    """For endpoints that keep a search from starting."""
    for name in candidates:
        runs = step.runs_of(space.target(name))
        failures = sum(run.number > step.resumed_after for run in runs)
        if runs and all(run.stage != "run" for run in runs) and worth_retrying({0: failures}, flaky=False):
            with suppress(OutOfBudget), step.spending_on("verify"):
                step.order_once([RunRequest(space.target(name), short(name), [None])], "Trying a build again")


def _unusable(step: PlanningStep, space: Space, unusable: Unusable, ends: Ends, *, fix: bool) -> Finding:
    _retry_builds(step, space, [*ends.good[:1], ends.bad])
    witness = ends.good[0] if unusable.end == "good" and ends.good else ends.bad
    finding = Finding(
        outcome=unusable.outcome, reason="oracle", detail=unusable.reason, ends=ends, witness=witness, fix=fix
    )
    for name in (*ends.good, ends.bad):
        runs = map(step.capture, step.runs_of(space.target(name)))
        if values := oracle_kind(step.spec.oracle).figures(step.spec.oracle, runs):
            position = space.survey(ends, ()).node(name) or 0
            finding.curve.append(Point(id=name, position=position, value=median(values), runs=len(values)))
    return finding
