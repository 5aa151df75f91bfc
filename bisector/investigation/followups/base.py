"""What a follow-up starts from, what it gives back, and the one test that they all use."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean, median

from pydantic import BaseModel

from bisector.documents import (
    Check,
    CommitsBetween,
    Culprit,
    DependencyChange,
    Divergence,
    FixTrial,
    Hunk,
    Note,
    Setting,
)
from bisector.investigation.grading import RunGrader
from bisector.investigation.search import Finding, search
from bisector.investigation.step import PlanningStep
from bisector.investigation.subject import Subject
from bisector.planner import Tally, trial
from bisector.planner.compare import Comparison
from bisector.planner.records import TrialOutcome
from bisector.planner.verification.measurements import is_back_at_the_good_level
from bisector.report.wording import failures
from bisector.spaces import Space, Target

# Where nothing was seen to pass, "works" is taken to mean what this many clean runs would show.
CLEAN = Tally(good=30)
# A cure may only make the bug rarer, and people merge on this verdict. So it gets two minutes of runs, within these
# limits, which at 95% rule out one failure in six and one in ten.
CURE_SECONDS, FEWEST_FOR_A_CURE, MOST_FOR_A_CURE = 120, 17, 29
ROUNDS_BESIDE_GOOD = 5  # for a measurement that drifts
LIKELY_WORSE = 0.9  # the chance that a target fails more often than a passing side that fails too


class Addition(BaseModel):
    summary: str = ""  # sentences that continue the result's, each after a space
    inner: Culprit | None = None
    triggers: dict[str, list[str]] = {}
    matrix: list[Setting] = []
    hunks: list[Hunk] = []
    divergence: Divergence | None = None
    fixes: list[FixTrial] = []
    prompts: list[int] = []
    checks: list[Check] = []
    between: CommitsBetween | None = None
    dependencies: list[DependencyChange] = []
    notes: list[Note] = []


@dataclass(frozen=True)
class FinishedSearch:
    subject: Subject
    space: Space
    finding: Finding
    grader: RunGrader

    @property
    def step(self) -> PlanningStep:
        return self.subject.step

    @property
    def passing(self) -> Tally:
        return self.finding.passing if self.finding.outcome in ("found", "range") else CLEAN

    @property
    def failing_target(self) -> Target:
        """As near the change as is known."""
        finding = self.finding
        near = (finding.parents[0] if finding.fix else finding.culprit) if finding.culprit else None
        return self.space.target(near or finding.ends.bad)

    @property
    def passing_target(self) -> Target:
        """The other side of the culprit."""
        finding = self.finding
        return self.space.target(finding.culprit if finding.fix and finding.culprit else finding.parents[0])

    def search(self, name: str, space: Space) -> Finding:
        """A search for the same symptom. It begins with its two ends, which is the check that they differ in it."""
        conclude = partial(search, self.step, space, space.ends(), lambda _: self.grader)
        return self.step.settled(f"source/{name}", Finding, conclude)

    def test(
        self,
        trials: Sequence[tuple[Target, str]],
        doing: str,
        *,
        among: int = 1,
        cure: bool = False,
        to_the_good_level: bool = False,
    ) -> list[TrialOutcome]:
        """Does each labelled target pass or fail? An answer that rests on `among` tests shares its risk over them.

        To pass is to fail no more than the passing side. With `cure`, a pass takes enough runs to show a rare failure.
        With either that or `to_the_good_level`, a measurement must come all the way back.
        """
        least = self._runs_for_a_cure() if cure else 1
        confidence = min(0.9999, 1 - (1 - self.step.spec.confidence) / among)
        outcomes, orders = [], []
        for target, label in trials:
            tally = self.grader.tally(target)
            outcome = trial(tally, self.passing, self.finding.failing, confidence)
            if outcome != "untestable" and self._fails_more(tally):
                outcome = "fails"
            elif outcome == "passes" and tally.runs < least:
                outcome = min(least - tally.runs, tally.runs)  # in growing batches, since one failure may settle it
            elif outcome == "passes" and (cure or to_the_good_level) and self.grader.measures:
                outcome = "passes" if self._is_back_at_the_good_level(target, label, doing) else "fails"
            if isinstance(outcome, int):
                orders.append(self.grader.order(target, outcome, label))
            else:
                outcomes.append(outcome)
        if orders:
            self.step.order_once(orders, doing)
        return outcomes

    def grounds(self, target: Target) -> str:
        """Why a tested target got its verdict."""
        tally, usual = self.grader.tally(target), self.finding.failing
        if not tally.runs:
            return self.grader.obstacle(self.step.runs_of(target)[-1])
        if (measured := self._beside_good(target)) and not tally.bad:
            good, tried = (self.grader.in_units(median(values)) for values in measured)
            turns = ", in alternating runs" if self.grader.drifts else ""
            level = "That is the good level" if self._is_level(*measured) else "Part is left"
            return f"it measures {tried} where the good end measures {good}{turns}. {level}"
        counts = f"failures: {failures(tally.bad, tally.runs)}"
        if not tally.bad:
            return f"{counts}, where the bug showed in {usual.bad} of {usual.runs}"
        if tally.bad * usual.runs >= usual.bad * tally.runs or not self._fails_more(tally):
            return counts
        rarer = f"{counts}. That is less often than the bug showed ({usual.bad} of {usual.runs})"
        if self.passing is CLEAN:
            return f"{rarer}, but it still fails"
        return f"{rarer}, but more often than on the passing side ({self.passing.bad} of {self.passing.runs})"

    def _is_back_at_the_good_level(self, target: Target, label: str, doing: str) -> bool:
        """A run passes on the good side of the threshold, where up to half of the gap may still be left."""
        good = self.space.target(self.finding.ends.good[0])
        if self.grader.drifts:
            rounds = self.step.fact(f"rounds/{target.key}", lambda: len(self.step.runs), derived=True)
            if sum(run.number > rounds for run in self.step.runs_of(target)) < ROUNDS_BESIDE_GOOD:
                self.step.order_once([self.grader.order_in_turn([good, target], ROUNDS_BESIDE_GOOD, label)], doing)
        measured = self._beside_good(target)
        return bool(measured and self._is_level(*measured))

    def _beside_good(self, target: Target) -> tuple[list[float], list[float]] | None:
        """What the good end and `target` measured. Of a measurement that drifts, only when they were run in turn."""
        start = self.step.recall(f"rounds/{target.key}") if self.grader.drifts else 0
        if not self.grader.measures or start is None:
            return None
        end = self.step.runs_of(target)[-1].number
        good, tried = (self._values(one, start, end) for one in (self.space.target(self.finding.ends.good[0]), target))
        return (good, tried) if good and tried else None

    def _is_level(self, good: Sequence[float], tried: Sequence[float]) -> bool:
        bad = median(self._values(self.space.target(self.finding.ends.bad)))
        return is_back_at_the_good_level(good, tried, bad, self.grader.least_step)

    def _values(self, target: Target, after: int = 0, until: float = math.inf) -> list[float]:
        runs = [run for run in self.step.runs_of(target) if after < run.number <= until]
        return [score for run in runs if (score := self.grader.judgement(run).score) is not None]

    def _fails_more(self, tally: Tally) -> bool:
        if not (tally.bad and self.passing.bad):
            return tally.bad > 0
        return Comparison(self.passing, tally).change >= LIKELY_WORSE

    def _runs_for_a_cure(self) -> int:
        seconds = [run.seconds for run in self.step.runs_of(self.space.target(self.finding.ends.bad))]
        affordable = int(CURE_SECONDS / max(fmean(seconds or [0]), 1))
        return min(max(affordable, FEWEST_FOR_A_CURE), MOST_FOR_A_CURE, self.step.spec.budget.runs)
