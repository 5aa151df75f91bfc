"""What else separates the two ends, and where does each such symptom begin? Each gets a search, and is verified."""

from collections.abc import Iterator, Sequence
from functools import partial

from bisector.documents import Ends, Note, Result, SymptomReport
from bisector.errors import BadInput, Fault
from bisector.investigation.step import PlanningStep
from bisector.investigation.symptom_search import SymptomSearch, beginning_at_the_culprit, search_for
from bisector.oracles import was_run
from bisector.oracles.detector import Symptom
from bisector.oracles.records import Focus
from bisector.report.wording import short
from bisector.spaces import Space

MOST_SEARCHES = 8


def _report(step: PlanningStep, space: Space, done: SymptomSearch, symptom: Symptom) -> SymptomReport:
    finding = done.finding
    is_other = done.focus.singly  # the headline's checks are the result's own
    sides = (finding.parents, [finding.last]) if done.located and finding.last else ([], [])
    passing, failing = (
        [step.capture(run) for name in names for run in step.runs_of(space.target(name))[-10:]]
        for names in (sides[::-1] if finding.fix else sides)
    )
    return SymptomReport(
        kind=symptom.kind.partition("/")[0],
        text=symptom.describe(passing, failing),
        culprit=space.describe([finding.culprit])[0] if finding.culprit else None,
        by=finding.last if finding.outcome == "range" else None,
        confidence=finding.confidence if finding.culprit else None,
        verification=finding.checks if is_other else [],
    )


def symptoms_at_the_answer(step: PlanningStep, space: Space, headline: SymptomSearch) -> list[SymptomReport]:
    return [_report(step, space, headline, symptom) for symptom in _named(space, headline)]


def add_other_symptoms(step: PlanningStep, space: Space, headline: SymptomSearch, result: Result) -> None:
    """Adds each to `result` as it is placed. One that cannot be costs only itself."""
    # With no answer, each kind has had its search, unless several were searched for together.
    worth_asking = headline.located or len(headline.symptoms) > 1
    if not (headline.oracle and worth_asking) or headline.finding.fix or (headline.grader and headline.grader.marked):
        return
    step.search = "symptoms"
    try:
        for report in _other_symptoms(step, space, headline):
            _add(result, report, space)
    except (BadInput, Fault) as error:
        message = f"The search for other symptoms did not finish: {error}."
        result.notes.append(Note(code="follow_up_failed", message=message))


def _named(space: Space, headline: SymptomSearch) -> Sequence[Symptom]:
    """The symptoms that the answer is about."""
    if headline.finding.culprit:
        return beginning_at_the_culprit(headline, space)
    is_real = headline.finding.outcome in ("range", "inconclusive") and len(headline.symptoms) == 1
    return headline.symptoms if is_real else ()


def _other_symptoms(step: PlanningStep, space: Space, headline: SymptomSearch) -> Iterator[SymptomReport]:
    finding, focus = headline.finding, Focus().without(one.kind for one in _named(space, headline))
    # A range's suspects cannot be tested because they fail in another way, which may be the same bug reworded.
    hiding = [name for name, _ in finding.suspects if finding.outcome == "range" and _fails(step, space, name)]
    for bad, only in [(space.ends().bad, ""), *((name, "failure") for name in hiding[:1])]:
        for _ in range(MOST_SEARCHES):
            done = search_for(step, space, Ends(good=finding.ends.good, bad=bad), Focus(focus.left_out, only, True))
            if not done.symptoms:
                break
            focus = focus.without([done.symptoms[0].kind])
            if done.located or done.finding.outcome == "inconclusive":
                key = f"symptom/{bad}/{len(focus.left_out)}"
                yield step.settled(key, SymptomReport, partial(_report, step, space, done, done.symptoms[0]))


def _fails(step: PlanningStep, space: Space, name: str) -> bool:
    runs = step.runs_of(space.target(name))
    return any(was_run(capture) and capture.failed for capture in map(step.capture, runs[:1]))


def _add(result: Result, report: SymptomReport, space: Space) -> None:
    result.symptoms.append(report)
    if report.culprit and result.culprit and report.culprit.id == result.culprit.id:
        result.summary += f" It also {report.text}."
        return
    if culprit := report.culprit:
        title = f" ({culprit.title[:80]})" if culprit.title not in ("", culprit.id) else ""
        said = f"Another symptom begins at {short(culprit.id)}: it {report.text}."
        result.notes.append(Note(code="symptom_begins", message=said.replace(":", f"{title}:", 1)))
        if culprit.id not in (one.id for one in result.further):
            result.further.append(space.detail(culprit.id))
    else:
        where = f", from {short(report.by)} or before" if report.by else ""
        said = f"The bad end also {report.text}{where}, but no one {space.noun} was found to cause that."
    result.summary += f" {said}"
