"""The notes of a result: what a reader should know before acting on it."""

import re
from collections.abc import Iterator
from datetime import date
from itertools import groupby

from bisector.documents import Culprit, Note
from bisector.git.patches import DoesNotApply, derive
from bisector.investigation.grading import RunGrader
from bisector.investigation.search import Finding
from bisector.investigation.subject import Subject
from bisector.oracles import was_run
from bisector.report.wording import counted, failures, short

MAX_STRETCHES = 8
BORDERLINE, PLAIN = 0.8, 0.95  # chances of being broken, of which 0.5 and over is broken


def caveats(subject: Subject, finding: Finding, grader: RunGrader | None, culprit: Culprit | None) -> list[Note]:
    step = subject.step
    notes = [*_about_the_culprit(subject, finding, culprit)] if culprit else []
    notes += finding.notes
    if finding.outcome in ("found", "range") and not step.spec.verify:
        message = (
            "The answer was not verified (`verify: false`): a broken build or a reverted break could be behind it."
        )
        notes.append(Note(code="not_verified", message=message))
    if grader:
        notes += _milder(subject, finding, grader)
        notes += _stretches(subject, finding, grader)
        if not culprit:
            notes += [Note(code=code, message=message) for code, message in grader.oracle.advice()]
    if finding.reason == "never_worked" and subject.spec.space.ends_are_commits and subject.mirror.shallow():
        notes.append(
            Note(code="shallow", message=f"Older commits are not in the repo, {subject.mirror.deepen_advice}.")
        )
    notes += _unused_patches(subject)
    said = dict.fromkeys(note for build in step.builds for note in build.notes)
    return notes + [Note(code="build", message=note) for note in list(said)[:3]] + step.progress.notes


def _about_the_culprit(subject: Subject, finding: Finding, culprit: Culprit) -> Iterator[Note]:
    if finding.fails_before:
        counts = failures(finding.passing.bad, finding.passing.runs)
        if finding.fix:
            yield Note(code="fails_after_fix", message=f"It still fails after the fix ({counts}), only less often.")
        else:
            message = f"It also fails before the culprit ({counts}): the culprit made an older bug likelier."
            yield Note(code="fails_before_culprit", message=message)
    reported = subject.spec.first_seen
    made = date.fromisoformat(culprit.date[:10]) if culprit.date else None
    if reported and made and made > reported and not finding.fix:
        message = (
            f"The culprit dates from {culprit.date[:10]}, after the bug was first reported on {reported}: "
            "this may be another bug, or a change that made the reported one likelier."
        )
        yield Note(code="newer_than_report", message=message)
    if finding.parents:
        yield from subject.space.notes(culprit.id, finding.parents[0])


def _milder(subject: Subject, finding: Finding, grader: RunGrader) -> Iterator[Note]:
    """A harmless rewording that the judge just barely dislikes would fail every time, and so look like a culprit."""

    def worst(candidate: str) -> float:
        runs = subject.step.runs_of(subject.space.target(candidate))
        return max((grader.judgement(run).chance_of_being_bad for run in runs), default=0.0)

    if not grader.fallible or grader.measures or not finding.culprit or finding.fix:
        return
    if worst(finding.culprit) < BORDERLINE and worst(finding.ends.bad) >= PLAIN:
        message = (
            "The culprit's text is only borderline, where the bad end's is plainly broken. Read it: if it is fine, "
            f"the bug comes later, so search again with {short(finding.culprit)} as `good`."
        )
        yield Note(code="borderline_text", message=message)


def _stretches(subject: Subject, finding: Finding, grader: RunGrader) -> list[Note]:
    """How the untestable candidates failed, with neighbours that failed alike told together."""
    space, step = subject.space, subject.step
    if not finding.ends.good or finding.outcome == "untestable":
        return []
    node = space.survey(finding.ends, ()).node
    tested = sorted((at, name) for name in {run.candidate for run in step.runs} if (at := node(name)) is not None)

    def kind(name: str) -> str | None:
        runs = step.runs_of(space.target(name))
        if not runs or grader.tally(space.target(name)).runs or grader.verdict(runs[-1]) != "untestable":
            return None
        # Paths and numbers differ from one candidate to the next.
        return re.sub(r"\S*/|\d+", "", grader.obstacle(runs[-1]))

    notes, previous = [], None
    for failure, group in groupby([name for _, name in tested], kind):
        names = list(group)
        first, last = short(names[0]), short(names[-1])
        if failure is not None:
            run = step.runs_of(space.target(names[0]))[-1]
            span = first if first == last else f"{counted(len(names), space.noun)} tried from {first} to {last}"
            notes.append(Note(code="untestable", message=f"{span} could not be tested. {grader.obstacle(run)}."))
            if was_run(capture := step.capture(run)) and capture.failed:
                start = f"after {previous} and no later than {first}" if previous else f"by {first}"
                message = f"Another kind of crash begins {start}. A crash often hides the same bug, so look there too."
                notes.append(Note(code="new_crash", message=message))
        previous = last
    return notes[: 2 * MAX_STRETCHES]


def _unused_patches(subject: Subject) -> Iterator[Note]:
    unbuilt = [run.candidate for run in subject.step.runs if run.stage != "run"]
    commit = subject.space.target(unbuilt[-1]).commit if unbuilt else None
    for number, patch in enumerate(subject.prepared["patches"] if commit else (), 1):
        try:
            derive(subject.mirror, commit or "", patch)
        except DoesNotApply as error:
            yield Note(code="patch_not_applied", message=f"Patch {number} of `patches` was of no help: {error}.")
