"""Which symptom a job's answer is about: the gravest that can be traced to a change."""

from functools import partial

from bisector.documents import Ends
from bisector.investigation.grading import RunGrader
from bisector.investigation.learning import make_grader
from bisector.investigation.step import PlanningStep
from bisector.investigation.symptom_search import SymptomSearch, beginning_at_the_culprit, search_for
from bisector.oracles.detector import Gravity
from bisector.oracles.records import Focus
from bisector.spaces import Space

TEXT_ALONE = Focus(only="text")


def find_headline(step: PlanningStep, space: Space) -> SymptomSearch:
    first = latest = search_for(step, space, space.ends(), Focus())
    while _leads_nowhere(latest):
        latest = search_for(step, space, first.finding.ends, latest.focus.without(one.kind for one in latest.symptoms))
    if not latest.located:
        return first
    if aim := _better_aim(step, space, latest):
        again = search_for(step, space, *aim)
        return again if again.located else latest
    return latest


def _leads_nowhere(done: SymptomSearch) -> bool:
    """Its symptoms turned out to be noise, or to have no one cause, so a lesser one may be the bug."""
    finding = done.finding
    given_up = finding.reason in ("budget", "machine", "rebuild") or not finding.ends.good
    return bool(done.symptoms) and finding.outcome in ("not_reproduced", "already_bad", "inconclusive") and not given_up


def _better_aim(step: PlanningStep, space: Space, done: SymptomSearch) -> tuple[Ends, Focus] | None:
    """Failures and broken text are searched for together, which finds whichever is the first that the bad end shows."""
    finding, oracle = done.finding, done.oracle
    if not (oracle and done.grader) or finding.fix or done.grader.marked:
        return None
    lesser = [one for one, gravity in zip(oracle.symptoms, oracle.gravities, strict=True) if gravity > Gravity.FAILURE]
    if len(lesser) == len(oracle.symptoms):
        return None
    if lesser:
        fails_elsewhere = beginning_at_the_culprit(done, space) == lesser
        return (finding.ends, done.focus.without(one.kind for one in lesser)) if fails_elsewhere else None
    # A crash often comes from a check that was added later than the fault that it catches, and then hides that.
    for parent in finding.parents:
        ends = Ends(good=finding.ends.good, bad=parent)
        if step.fact(f"broken text/{parent}", partial(_has_broken_text, step, space, ends), derived=True):
            return ends, TEXT_ALONE
    return None


def _has_broken_text(step: PlanningStep, space: Space, ends: Ends) -> bool:
    def outputs(name: str) -> set[object]:
        captures = map(step.capture, step.runs_of(space.target(name)))
        return {(one.stdout if one.output is None else one.output, one.replies) for one in captures if not one.failed}

    has_new_text = outputs(ends.bad).difference(*map(outputs, ends.good))  # or else no judge is loaded
    return bool(has_new_text) and isinstance(make_grader(step, space, ends, focus=TEXT_ALONE), RunGrader)
