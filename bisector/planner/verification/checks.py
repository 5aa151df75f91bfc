"""The steps of one search and of its verification. Each returns its result, or raises `RunsNeeded` for more runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

from bisector.planner.compare import Comparison
from bisector.planner.confirm import DIRECT_DISCOUNT, LARGEST_BATCH, evidence_needed, expected_rates
from bisector.planner.endpoints import is_out_of_patience
from bisector.planner.followup import trial
from bisector.planner.gaps import FEWEST_TRIES, Gaps
from bisector.planner.records import Conclusion, Graph, Probe, State, Tally
from bisector.planner.scope import Scope
from bisector.planner.search import plan_within
from bisector.planner.verification.evidence import Evidence, tally_of
from bisector.planner.verification.records import (
    Attempt,
    Batch,
    Build,
    Log,
    Orders,
    Purpose,
    Run,
    RunsNeeded,
    Stopped,
    Undone,
)
from bisector.planner.verification.retries import EDGE, TRIES_IF_FLAKY, builds_are_flaky, worth_retrying

FIRST_ROUNDS = 3  # enough to make a rebuild that behaves otherwise suspicious
MOST_ROUNDS = 400
RUNS_TO_FAIL_AGAIN, RUNS_TO_PASS_AGAIN = 30, 10  # for a rebuilt endpoint
MOST_REBUILDS = 4


def want(log: Log, *batches: Batch) -> NoReturn:
    """Ask for one check. The search's probes no longer matter, unless it is only a control run."""
    if batches[0].purpose in log.out_of_budget:
        raise Stopped("budget")
    if any(other.purpose in ("verify", "control") for other in log.running):
        raise RunsNeeded(Orders(()))
    raise RunsNeeded(Orders(batches, () if batches[0].purpose == "control" else tuple(range(len(log.running)))))


class Checks:
    """For the candidates with the changes of `undone` taken out. `state.tallies` are verdicts that a person gave."""

    def __init__(self, graph: Graph, state: State, log: Log, evidence: Evidence, undone: Undone = ()) -> None:
        self.graph, self.state, self.log, self.evidence, self.undone = graph, state, log, evidence, undone
        self.runs = evidence.runs(undone)
        self.marked = {} if undone else state.tallies
        self.tallies = {node: tally_of(runs) for node, runs in self.runs.items()} | dict(self.marked)
        self.likely: int | None = None  # the answer that the checks are trying to refute

    def without(self, culprit: int) -> "Checks":
        return Checks(self.graph, self.state, self.log, self.evidence, (*self.undone, culprit))

    def cut_at(self, before: float, after: float) -> "Checks":
        """With each measured run judged by whether it is nearer to `before` or to `after`."""

        def rejudged(run: Run) -> Run:
            if run.value is None:
                return run
            changed = abs(run.value - after) < abs(run.value - before)
            return run._replace(verdict="bad" if changed != self.graph.fix else "good")

        sound = [rejudged(run) for run in self.log.runs if run.number not in self.evidence.set_aside]
        return Checks(self.graph, self.state, replace(self.log, runs=sound), self.evidence.with_runs(sound))

    def search(self, scope: Scope) -> Conclusion:
        purpose: Purpose = "further" if self.undone else "search"
        running = [
            (index, Probe(batch.builds[0].node, batch.rounds))
            for index, batch in enumerate(self.log.running)
            if (batch.purpose, batch.builds[0].undone) == (purpose, self.undone)
        ]
        state = replace(self.state, tallies=self.tallies, in_flight=[probe for _, probe in running])
        if self.undone:
            built = {node for node, tally in self.tallies.items() if not tally.unbuildable}
            state = replace(state, built=built, exhausted=False, builds_left=None)
        state = replace(state, exhausted=state.exhausted or purpose in self.log.out_of_budget)
        step = plan_within(self.graph, scope, state, confirm_directly=not self.log.verify)
        if isinstance(step, Conclusion):
            self._retry_obstacles(step)
            return step
        self.likely = step.likely
        batches = tuple(Batch((self.build(probe.node),), probe.runs, purpose) for probe in step.probes)
        raise RunsNeeded(
            Orders(batches, tuple(running[index][0] for index in step.cancel), None if self.undone else step)
        )

    def rebuild_ends(self, ends: Sequence[int]) -> None:
        """An answer such as "the good ref fails too" rests on one build, which may be the broken one."""
        for node in ends:
            if node in self.marked:
                continue
            build = self._clean_build(node, self.build(node).rebuild or 1)
            again = tally_of(self.evidence.by_build[build])
            # One failure bears out a build that failed. With none, a flaky bug needs time to show or to be missed.
            earlier = self.tallies[node] - again
            enough = RUNS_TO_FAIL_AGAIN if earlier.bad else min(max(earlier.runs, 1), RUNS_TO_PASS_AGAIN)
            if not earlier.bad and is_out_of_patience(self.state):
                enough = 1
            if not again.bad and again.runs < enough:
                want(self.log, Batch((build,), max(1, min(again.runs, enough - again.runs)), "verify"))

    def rebuild(self, found: Conclusion) -> tuple[Attempt, float]:
        """Compare the suspect with its parents on new builds and new runs alone. Also gives the confidence."""
        suspect, *parents = found.boundary
        builds = {node: self.second_build(node) for node in (*parents, suspect) if node not in self.marked}
        runs = {
            node: [run for run in self.evidence.by_build[build] if run.purpose == "verify"]
            for node, build in builds.items()
        }
        # A build that was checked beside another suspect has runs from before the others were made.
        start = max((own[0].number - len(runs) if own else math.inf for own in runs.values()), default=0)
        fresh = {node: tally_of(run for run in own if run.number > start) for node, own in runs.items()}
        before = found.before - sum((fresh.get(node, Tally()) for node in parents), Tally())
        passing, failing = self._by_outcome(before, found.after - fresh.get(suspect, Tally()))
        tallies = {node: fresh.get(node) or self.tallies[node] for node in found.boundary}
        expected = expected_rates(passing, failing)
        weakest = min(
            Comparison(*self._by_outcome(tallies[one], tallies[suspect])).evidence(expected) for one in parents
        )
        missing = evidence_needed(self.state.confidence) - weakest
        rounds = min((tally.runs for tally in fresh.values()), default=0)
        if builds and (missing > 0 or not rounds or found.confidence < self.state.confidence):
            if max(tally.runs for tally in fresh.values()) >= MOST_ROUNDS:
                raise Stopped("no_single_change")
            more = int(min(max(missing, 1) / Comparison(passing, failing).step ** 2 + 0.5, LARGEST_BATCH))
            want(self.log, Batch(tuple(builds.values()), max(more, FIRST_ROUNDS - rounds, 1), "verify"))
        made = {node: [run for run in own if run.number > start] for node, own in runs.items()}
        marked = tuple(node for node in found.boundary if node in self.marked)
        return Attempt("rebuilt", suspect, True, made, self.undone, marked), 1 - DIRECT_DISCOUNT * math.exp(-weakest)

    def undo(self, found: Conclusion, culprit: int) -> Attempt | None:
        """Does the new end behave like the old one once the culprit is undone? None where that cannot be tried."""
        new, undone = self.graph.new, self.without(culprit)
        if not self.log.undoable(new, undone.undone):
            return None
        build = undone.build(new)
        changed = undone.is_changed(found, build._replace(rebuild=build.rebuild or 1), self.state.confidence)
        if changed is None:
            return None
        return Attempt("undone", culprit, not changed, {new: undone.runs[new]}, self.undone)

    def is_changed(self, found: Conclusion, build: Build, confidence: float) -> bool | None:
        """Whether it behaves like the new side of `found`. None if it cannot be tested."""
        tally = self.tallies.get(build.node, Tally())
        if tally.unbuildable and self._flaky and self._failed_tries(build) < TRIES_IF_FLAKY:
            tally = Tally()
        outcome = trial(tally, *self._by_outcome(found.before, found.after), confidence)
        if isinstance(outcome, int):
            want(self.log, Batch((build,), outcome, "verify"))
        return None if outcome == "untestable" else (outcome == "passes") == self.graph.fix

    def _retry_obstacles(self, step: Conclusion) -> None:
        """Try again the candidates that keep the answer from being one culprit."""
        if step.outcome not in ("range", "untestable") or "verify" in self.log.out_of_budget:
            return
        broken = Gaps(self.tallies).broken - self.marked.keys()
        obstacles = sorted(broken.intersection(self._rests_on(step)))
        failures = {node: self._failed_tries(self.build(node)) for node in obstacles if self.tallies[node].unbuildable}
        for node in worth_retrying(failures, flaky=self._flaky):
            want(self.log, Batch((self.build(node),), 1, "verify"))
        # A build can also come out so broken that no run of it gives a verdict. That would not strike a whole stretch.
        for node in obstacles if self.log.verify and len(obstacles) <= EDGE else ():
            if node not in failures and not self.evidence.by_build[again := Build(node, self.undone, 1)]:
                want(self.log, Batch((again,), 1, "verify"))

    def _rests_on(self, step: Conclusion) -> Iterator[int]:
        if step.node is not None:
            yield step.node
        for node, _ in step.suspects:
            yield from (node, *self.graph.parents[node])

    def build(self, node: int) -> Build:
        return self.evidence.build(node, self.undone)

    def second_build(self, node: int) -> Build:
        """A clean build that an earlier one bears out, or the next one to make. One build alone proves nothing."""
        working = self.evidence.working[node, self.undone]
        return working[-1] if len(working) > 1 else self._clean_build(node, self.build(node).rebuild + 1)

    def _clean_build(self, node: int, first: int) -> Build:
        for rebuild in range(first, MOST_REBUILDS + 1):
            build = Build(node, self.undone, rebuild)
            tally = tally_of(self.evidence.by_build[build])
            if tally.unbuildable and self._failed_tries(build) >= TRIES_IF_FLAKY:
                break
            if tally.unbuildable or tally.skipped < max(FEWEST_TRIES, Gaps(self.tallies).tries):
                return build
        raise Stopped("rebuild", node)

    def _failed_tries(self, build: Build) -> int:
        return sum(run.number > self.log.resumed_after for run in self.evidence.by_build[build])

    @cached_property
    def _flaky(self) -> bool:
        return builds_are_flaky(self.log.runs)

    def _by_outcome(self, earlier: Tally, later: Tally) -> tuple[Tally, Tally]:
        """The side that passes, and the side that fails."""
        return (later, earlier) if self.graph.fix else (earlier, later)
