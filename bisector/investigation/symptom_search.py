"""One search for the gravest symptom that a focus leaves, and the test of whether a symptom begins at a culprit."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from bisector.digest import digest
from bisector.documents import Ends
from bisector.investigation.grading import RunGrader
from bisector.investigation.learning import make_grader
from bisector.investigation.search import Finding, search
from bisector.investigation.side_grader import SideGrader
from bisector.investigation.step import MAIN, OutOfBudget, PlanningStep
from bisector.oracles.detector import Symptom
from bisector.oracles.records import Focus
from bisector.oracles.symptoms import Symptoms
from bisector.spaces import Space

MISSED, MOST_RUNS = 0.05, 30  # a symptom is taken to be absent once it would be missed this rarely, or after these
# Before a lesser symptom is made the headline, the bad end gets two minutes of runs to show a graver one that is rare.
# The most runs miss one that shows one time in ten once in a hundred jobs.
WATCH_SECONDS, FEWEST_WATCHED, MOST_WATCHED = 120, 10, 44


@dataclass(frozen=True)
class SymptomSearch:
    focus: Focus
    finding: Finding
    grader: RunGrader | None  # as it was when the finding was made; None if the search ended before there was one

    @property
    def located(self) -> bool:
        return self.finding.outcome in ("found", "range")

    @property
    def oracle(self) -> Symptoms | None:
        """None for an oracle with a rule of its own, such as `match`."""
        return self.grader.oracle if self.grader and isinstance(self.grader.oracle, Symptoms) else None

    @property
    def symptoms(self) -> Sequence[Symptom]:
        """Those that it was for."""
        return self.oracle.symptoms if self.oracle and (self.oracle.separate or self.located) else ()


def search_for(step: PlanningStep, space: Space, ends: Ends, focus: Focus) -> SymptomSearch:
    grader_at = partial(make_grader, step, space, focus=focus)

    def conclude() -> Finding:
        finding = search(step, space, ends, grader_at)
        if step.search == MAIN and finding.judged and isinstance(grader := grader_at(finding.ends), RunGrader):
            _watch_for_a_graver_symptom(grader, space, finding.ends.bad)
        return finding

    which = (
        f"/{digest(ends.good, ends.bad, sorted(focus.left_out), focus.only, focus.singly)}" if focus.is_narrowed else ""
    )
    finding = step.settled(f"search/{step.spec.oracle.kind}{which}", Finding, conclude)
    step.settled_until = max(step.settled_until, finding.until)
    grader = grader_at(finding.ends, until=finding.until) if finding.judged else None
    return SymptomSearch(focus, finding, grader if isinstance(grader, RunGrader) else None)


def _watch_for_a_graver_symptom(grader: RunGrader, space: Space, bad: str) -> None:
    """If one shows, the comparison turns to it at the next step, and the search with it."""
    step, target = grader.step, space.target(bad)
    if not (isinstance(grader.oracle, Symptoms) and grader.oracle.may_hide_graver):
        return
    runs = step.runs_of(target)
    affordable = WATCH_SECONDS / max(fmean(run.seconds for run in runs), 0.001)
    enough = int(min(max(affordable, FEWEST_WATCHED), MOST_WATCHED))
    if rarest := step.spec.min_failure_rate:
        enough = _runs_to_show(rarest)
    if len(runs) < enough:
        with suppress(OutOfBudget):
            order = grader.order(target, min(enough - len(runs), len(runs)))
            step.order_once([order], "Looking for a rare crash or rare gibberish")


def beginning_at_the_culprit(done: SymptomSearch, space: Space) -> list[Symptom]:
    """Of the symptoms that were searched for together. A few runs of builds in hand show that."""
    if not (done.grader and (culprit := done.finding.culprit)):
        return []
    if len(done.symptoms) == 1 or done.finding.fix or done.grader.marked:
        return list(done.symptoms[:1])
    step = done.grader.step

    def begins_there(symptom: Symptom) -> bool:
        grader = SideGrader(step, symptom, frozenset())
        usual = grader.tally(space.target(done.finding.ends.bad))
        enough = min(_runs_to_show(usual.bad / (usual.runs + 1)), MOST_RUNS) if usual.bad else MOST_RUNS
        for name in (culprit, *done.finding.parents):
            target = space.target(name)
            shows = grader.tally(target).bad > 0
            if not shows and (missing := enough - len(step.runs_of(target))) > 0:
                with suppress(OutOfBudget):
                    order = grader.order(target, 1 if name == culprit else missing)
                    step.order_once([order], "Finding where each symptom begins")
            if shows != (name == culprit):
                return False
        return True

    def is_known_to(symptom: Symptom) -> bool:
        return step.fact(f"begins/{digest(culprit, symptom.kind)}", partial(begins_there, symptom), derived=True)

    return list(filter(is_known_to, done.symptoms))


def _runs_to_show(rate: float) -> int:
    return math.ceil(math.log(MISSED) / math.log(1 - rate)) if rate < 1 else 1
