"""A whole job, from top to bottom: search, answer, then the follow-ups."""

from contextlib import suppress
from functools import partial

from bisector.documents import Ends, Result
from bisector.investigation.answer import answer
from bisector.investigation.first_look import look_first
from bisector.investigation.followups import FinishedSearch, follow_up
from bisector.investigation.grading import RunGrader
from bisector.investigation.learning import make_grader
from bisector.investigation.search import Finding, search
from bisector.investigation.step import PlanningStep
from bisector.investigation.step_oracle import grader_for
from bisector.investigation.subject import Subject
from bisector.oracles import Unusable
from bisector.spaces import CandidatesChanged, Space
from bisector.spec import OracleSpec

COHERENCE = OracleSpec(kind="coherence")


def investigate(step: PlanningStep) -> None:
    """Leaves the result on `step` as soon as there is one. Raises `Pending` while runs are needed."""
    while True:
        with suppress(CandidatesChanged):
            return _investigate(step)


def _investigate(step: PlanningStep) -> None:
    subject = Subject(step)
    space, oracle = subject.space, step.spec.oracle
    if stopped := look_first(subject, partial(_make_grader, step, space, oracle)):
        step.result = stopped
        return
    finding = _search(step, space, space.ends(), oracle)

    crash = None
    if oracle.kind == "auto" and (earlier := _broken_before_the_crash(step, space, finding)):
        crash, finding, oracle = finding, earlier, COHERENCE
    grader = _grader(step, space, oracle, finding)
    step.result = step.settled("answer", Result, lambda: answer(subject, finding, grader, crash))
    step.progress.remaining = step.progress.seconds_left = None
    if grader:
        follow_up(FinishedSearch(subject, space, finding, grader), step.result)
        grader.judge_the_rest()
    step.progress.doing = ""


def _search(step: PlanningStep, space: Space, ends: Ends, oracle: OracleSpec) -> Finding:
    conclude = partial(search, step, space, ends, partial(_make_grader, step, space, oracle))
    finding = step.settled(f"search/{oracle.kind}", Finding, conclude)
    step.settled_until = max(step.settled_until, finding.until)
    return finding


def _make_grader(
    step: PlanningStep, space: Space, oracle: OracleSpec, ends: Ends, until: int | None = None
) -> RunGrader | Unusable:
    return make_grader(step, oracle, [space.target(good) for good in ends.good], space.target(ends.bad), until)


def _grader(step: PlanningStep, space: Space, oracle: OracleSpec, finding: Finding) -> RunGrader | None:
    """The oracle as it was when the finding was made; None if the search ended before there was one."""
    if not finding.judged:
        return None
    grader = _make_grader(step, space, oracle, finding.ends, finding.until)
    return grader_for(finding, grader) if isinstance(grader, RunGrader) else None


def _broken_before_the_crash(step: PlanningStep, space: Space, crash: Finding) -> Finding | None:
    """A crash often comes from a check that was added later than the fault that it catches."""
    if crash.outcome not in ("found", "range") or crash.fix:
        return None

    def look() -> str | None:
        grader = _grader(step, space, step.spec.oracle, crash)
        if grader is None or grader.oracle.name != "signature":
            return None
        healthy = set().union(*(_outputs(step, space, good) for good in crash.ends.good))
        for parent in crash.parents:
            if _outputs(step, space, parent) <= healthy:
                continue  # nothing new to read, so no judge is loaded
            reader = _make_grader(step, space, COHERENCE, Ends(good=crash.ends.good, bad=parent))
            if isinstance(reader, RunGrader) and any(
                reader.oracle.judge(step.capture(run)).verdict == "bad" for run in step.runs_of(space.target(parent))
            ):
                return parent
        return None

    parent = step.fact("broken before the crash", look, derived=True)
    if parent is None:
        return None
    earlier = _search(step, space, Ends(good=crash.ends.good, bad=parent), COHERENCE)
    return earlier if earlier.outcome in ("found", "range", "inconclusive") else None


def _outputs(step: PlanningStep, space: Space, candidate: str) -> set[object]:
    captures = [step.capture(run) for run in step.runs_of(space.target(candidate))]
    return {(one.stdout if one.output is None else one.output, one.replies) for one in captures if not one.failed}
