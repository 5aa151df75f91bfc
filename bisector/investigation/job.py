"""A whole job, from top to bottom: a first look, the search for the gravest symptom, the answer, and the follow-ups."""

from contextlib import suppress
from functools import partial

from bisector.documents import Result
from bisector.investigation.answer import answer
from bisector.investigation.diagnosis import diagnose
from bisector.investigation.ends_table import show_ends
from bisector.investigation.first_look import look_first
from bisector.investigation.followups import FinishedSearch, follow_up
from bisector.investigation.followups.symptoms import add_other_symptoms, symptoms_at_the_answer
from bisector.investigation.headline import find_headline
from bisector.investigation.learning import make_grader
from bisector.investigation.step import PlanningStep
from bisector.investigation.step_oracle import grader_for
from bisector.investigation.subject import Subject
from bisector.spaces import CandidatesChanged


def investigate(step: PlanningStep) -> None:
    """Leaves the result on `step` as soon as there is one. Raises `Pending` while runs are needed."""
    while True:
        with suppress(CandidatesChanged):
            return _investigate(step)


def _investigate(step: PlanningStep) -> None:
    subject = Subject(step)
    if step.spec.diagnose:
        return diagnose(subject)
    space = subject.space
    if stopped := look_first(subject, partial(make_grader, step, space)):
        step.result = stopped
        return None
    headline = find_headline(step, space)
    finding, grader = headline.finding, headline.grader and grader_for(headline.finding, headline.grader)

    def conclude() -> Result:
        symptoms = symptoms_at_the_answer(step, space, headline)
        show_ends(step, space, finding.ends.model_copy(update={"bad": space.ends().bad}), headline.symptoms)
        return answer(subject, finding, grader, symptoms)

    step.result = step.settled("answer", Result, conclude)
    step.progress.remaining = step.progress.seconds_left = None
    if grader:
        follow_up(FinishedSearch(subject, space, finding, grader), step.result)
        # Last, since a search for another symptom changes what runs record, and may set earlier ones aside.
        add_other_symptoms(step, space, headline, step.result)
        grader.judge_the_rest()
    step.progress.doing = ""
