"""What else separates the two ends, and where does each such symptom begin? Each gets a search, and is verified."""

from collections.abc import Iterator, Sequence
from functools import partial

from bisector.digest import digest
from bisector.documents import Culprit, Ends, Evidence, Note, Result, SymptomReport
from bisector.errors import BadInput, Fault
from bisector.investigation.answer import evidence_of
from bisector.investigation.finding import Finding
from bisector.investigation.headline import TEXT_ALONE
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
        evidence=evidence_of(space, finding, done.grader) if is_other and done.located and done.grader else Evidence(),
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
        if headline.finding.outcome == "range":
            _place_the_hiding_failure(step, space, headline.finding, result)
        for report in _other_symptoms(step, space, headline):
            _add(result, report, space)
        result.notes += _how_they_relate(result, headline)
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
    focus = Focus(singly=True).without(one.kind for one in _named(space, headline))
    ends = Ends(good=headline.finding.ends.good, bad=space.ends().bad)
    for _ in range(MOST_SEARCHES):
        done = search_for(step, space, ends, focus)
        if not done.symptoms:
            break
        focus = focus.without([done.symptoms[0].kind])
        if done.located or done.finding.outcome == "inconclusive":
            yield _settled_report(step, space, done)


def _settled_report(step: PlanningStep, space: Space, done: SymptomSearch) -> SymptomReport:
    key = f"symptom/{digest(done.finding.ends.model_dump(), done.symptoms[0].kind)}"
    return step.settled(key, SymptomReport, partial(_report, step, space, done, done.symptoms[0]))


def _place_the_hiding_failure(step: PlanningStep, space: Space, finding: Finding, result: Result) -> None:
    """A range's suspects may be untestable because they fail in another way, which may be the same bug reworded."""
    node = space.survey(finding.ends, ()).node
    names = [name for name, _ in finding.suspects if name != finding.last and _fails(step, space, name)]
    if not (hiding := sorted(names, key=lambda name: node(name) or 0)):
        return

    def place(ends: Ends) -> SymptomReport | None:
        done = search_for(step, space, ends, Focus(only="failure", singly=True))
        return _settled_report(step, space, done) if done.symptoms and done.located else None

    if not (first := place(Ends(good=finding.ends.good, bad=hiding[0]))):
        return
    _add(result, first, space)
    if first.culprit and (second := place(Ends(good=hiding[-1:], bad=finding.ends.bad))) and second.culprit:
        _add(result, second, space)
        result.symptoms = [second, first]
        result.summary = (
            f"From {_name(first.culprit)} it {first.text}. From {_name(second.culprit)} it {second.text}, as the bad "
            "end does. The first failure may hide an earlier start of the second."
        )
        result.next_step = (
            f"Look at both. If the first is another bug, carry its fix across with `patches` and search again, to see "
            f"whether the second begins before {short(second.culprit.id)}."
        )


def _fails(step: PlanningStep, space: Space, name: str) -> bool:
    runs = step.runs_of(space.target(name))
    return any(was_run(capture) and capture.failed for capture in map(step.capture, runs[:1]))


def _add(result: Result, report: SymptomReport, space: Space) -> None:
    result.symptoms.append(report)
    if report.culprit and result.culprit and report.culprit.id == result.culprit.id:
        result.summary += f" It also {report.text}."
        return
    if culprit := report.culprit:
        said = f"Another symptom begins at {short(culprit.id)}: it {report.text}."
        result.notes.append(Note(code="symptom_begins", message=f"From {_name(culprit)} it {report.text}."))
        if culprit.id not in (one.id for one in result.further):
            result.further.append(space.detail(culprit.id))
    else:
        where = f", from {short(report.by)} or before" if report.by else ""
        said = f"The bad end also {report.text}{where}, but no one {space.noun} was found to cause that."
    result.summary += f" {said}"


def _how_they_relate(result: Result, headline: SymptomSearch) -> Iterator[Note]:
    if not result.culprit or len(result.symptoms) < 2:
        return
    elsewhere = [one for one in result.symptoms if not one.culprit or one.culprit.id != result.culprit.id]
    if not elsewhere:
        yield Note(code="symptoms", message=f"All {len(result.symptoms)} symptoms begin at the culprit.")
    crash = next((one.culprit for one in elsewhere if one.kind == "failure"), None)
    if crash and headline.focus == TEXT_ALONE:
        message = f"The text is broken before the failure begins at {short(crash.id)}, which may only be a new check."
        yield Note(code="crash_hides_broken_text", message=message)


def _name(culprit: Culprit) -> str:
    return short(culprit.id) + (f" ({culprit.title[:80]})" if culprit.title not in ("", culprit.id) else "")
