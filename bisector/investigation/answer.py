"""Put a finding into a result: the sentence, the evidence and what to try next."""

import math
from collections.abc import Iterable

from bisector.documents import (
    Counts,
    Culprit,
    Ends,
    Evidence,
    FailureCounts,
    FailureRate,
    Result,
    Sample,
    Suspect,
    SymptomReport,
)
from bisector.investigation.caveats import caveats
from bisector.investigation.doubts import qualify
from bisector.investigation.followups import FinishedSearch
from bisector.investigation.grading import RunGrader
from bisector.investigation.grounds import grounds_of
from bisector.investigation.learning import JUDGE
from bisector.investigation.search import Finding
from bisector.investigation.subject import Subject
from bisector.planner import Tally, upper_bound
from bisector.report.wording import counted, duration, failures, percent, short
from bisector.spaces import Space
from bisector.spec.job import RAREST_FAILURE

TITLE = 80  # characters
LOG_TAIL = 4000  # characters


def answer(subject: Subject, finding: Finding, grader: RunGrader | None, symptoms: list[SymptomReport]) -> Result:
    step, space = subject.step, subject.space
    oracle = grader.oracle.name if grader else step.spec.oracle.kind
    culprit = space.detail(finding.culprit) if finding.culprit else None
    suspects = _suspects(finding)
    described = space.describe([candidate for candidate, _ in suspects])
    summary, next_step = _sentences(subject, finding, grader, culprit)
    judge = step.recall(JUDGE)
    result = Result(
        outcome=finding.outcome,
        change="fix" if finding.fix else "regression",
        oracle=oracle,
        summary=summary + _in_words(symptoms, finding),
        symptoms=symptoms,
        culprit=culprit,
        further=[space.detail(one) for one in finding.further],
        verification=finding.checks,
        share=finding.share,
        steps=finding.steps,
        curve=finding.curve,
        confidence=finding.confidence,
        suspects=[
            Suspect(id=candidate, probability=chance, title=one.title, url=one.url)
            for (candidate, chance), one in zip(suspects, described, strict=True)
        ],
        failure_rate=failure_rate(finding.before, finding.after),
        failures=failure_counts(finding.before, finding.after) if grader else None,
        notes=caveats(subject, finding, grader, culprit),
        next_step=next_step,
        evidence=evidence_of(space, finding, grader) if grader else Evidence(),
        log=_log(subject, finding.witness) if finding.outcome == "untestable" else None,
        narrowed=_narrowed(finding),
        ends=space.ends(),
        at=None if step.spec.space.ends_are_commits else subject.prepared["bad"] or None,
        hardware="; ".join(sorted({run.hardware for run in step.runs})),
        judge=judge[0] if judge and grader and grader.fallible else None,
        models=subject.prepared["revisions"],
    )
    return qualify(FinishedSearch(subject, space, finding, grader), result) if grader else result


def _nothing_failed(finding: Finding) -> bool:
    return bool(finding.failing.runs) and not (finding.before.bad or finding.after.bad or finding.on_trust)


def _suspects(finding: Finding) -> list[tuple[str, float]]:
    return [] if finding.outcome == "inconclusive" and _nothing_failed(finding) else finding.suspects


def _in_words(symptoms: list[SymptomReport], finding: Finding) -> str:
    subject = "Without it, the engine" if finding.fix else "It" if finding.culprit else "The bad end"
    return f" {subject} {', and '.join(one.text for one in symptoms)}." if symptoms else ""


def _sentences(
    subject: Subject, finding: Finding, grader: RunGrader | None, culprit: Culprit | None
) -> tuple[str, str | None]:
    """The summary, and the next step."""
    noun, bad = subject.space.noun, short(finding.ends.bad)
    passing, failing = finding.passing, finding.failing
    both = f"good failed {passing.bad} of {counted(passing.runs, 'run')}, and bad {failing.bad} of {failing.runs}"
    witness = short(finding.witness or finding.ends.bad)
    end = "bad" if finding.witness in (None, finding.ends.bad) else "good"
    if culprit:
        role = f"the {noun} that fixed it" if finding.fix else subject.space.role or f"the first bad {noun}"
        title = culprit.title if len(culprit.title) <= TITLE else f"{culprit.title[:TITLE]}…"
        name = f"{short(culprit.id)} ({title})" if short(culprit.id) != culprit.id else culprit.title
        return f"{name} is {role}{grounds_of(finding, grader.in_units if grader else str)}", None
    go_on = f": `bisector run --continue {subject.step.job.id}`." if subject.by.local else "."
    match finding.outcome, finding.reason:
        case _, "oracle":
            return (
                finding.detail,
                "Change the repro or the oracle as that says, and run the job again.",
            )
        case _, "creep":
            share = "" if finding.share is None else f", by a step of only {max(finding.share, 0):.1%} of the gap"
            return (
                f"No one {noun} is to blame: the measurement creeps, and has passed halfway at {witness}{share}.",
                "Look at the curve. If one stretch of it is steeper than the rest, search that stretch alone.",
            )
        case _, "scatter":
            return (
                f"No {noun} is to blame: the measurement rises and falls from build to build by about as much as "
                "the ends differ.",
                "Look at the curve. To find a change this small, make the measurement less sensitive to the build.",
            )
        case _, "noise":
            return (
                f"The bad {noun}, {bad}, seemed to measure worse at first, but further runs in turn with the good one "
                "did not bear that out.",
                "If there is a change, it is lost in this machine's noise. Use a quieter one, or make each run longer.",
            )
        case _, "machine":
            return (
                f"The machine is at fault: {witness} worked earlier, but then failed every control run for "
                f"{duration(subject.step.settings.outage_seconds)}.",
                "See what else is using the machine or its GPU; BISECTOR_OUTAGE_SECONDS sets how long a job waits. "
                f"Then continue the job, which keeps its runs{go_on}",
            )
        case _, "rebuild":
            return (
                f"The answer could not be verified: new builds of {witness} fail, or do not agree with each other.",
                "Make the build repeatable from a fresh tree and an empty BISECT_CACHE, or set `verify: false`.",
            )
        case "range", _:
            among = counted(finding.among or len(finding.suspects), noun)
            return (
                f"The {'fix' if finding.fix else 'culprit'} is among {among}, "
                "which cannot be told apart because some cannot be tested.",
                "Mend what stops them from being tested (`patches` carries a build fix across), then search again.",
            )
        case "not_reproduced", _:
            return (
                f"The bad {noun}, {bad}, does not fail here: its failures were {_counts(failing).text}.",
                "Check that the repro shows the bug on this hardware with this model, and that the oracle can see it: "
                f"a wrong answer that reads well needs `match`.{_for_a_rarer_failure(subject, failing)}",
            )
        case "already_bad", "base_is_bad":
            return (
                f"It already fails at {witness}, where the good branch forked, so the good branch carries a fix.",
                f"Find that fix with {witness} as `bad`, or the bug with {witness} as `bad` and no `good`.",
            )
        case "already_bad", "never_worked":
            passed = sum(grader.verdict(run) == "good" for run in subject.step.runs) if grader else 0
            return (
                f"No {noun} that works was found: it fails as far back as {witness}.",
                f"It passed {counted(passed, 'run')}, so it fails now and then even there. Name an older {noun} as "
                "`good`, or look outside the repository."
                if passed
                else f"Check that the repro can pass at all. If it can, name a {noun} where it does as `good`.",
            )
        case "already_bad", _:
            return (
                f"The good {noun} fails too, so this is not a regression in this range: {both}.",
                "Choose an earlier `good`, or leave it out to walk back. The cause may also lie outside the "
                "repository: in the model, a dependency or the driver.",
            )
        case "reversed", _:
            return (
                f"The good {noun} fails and the bad one works: {both}.",
                "Swap `good` and `bad`.",
            )
        case "untestable", _:
            return (
                f"The {end} {noun}, {witness}, cannot be tested. {_why(subject, finding, grader)}.",
                f"Read the end of its log, then mend the scripts so that they work there, or choose another `{end}`.",
            )
        case _, "no_single_change":
            return (
                "The runs fit no single change: the failure comes and goes across the range.",
                "Search a narrower range, or make the repro and the oracle specific to one failure.",
            )
    likeliest = [f"; the likeliest is {short(name)}, at {percent(chance)}" for name, chance in _suspects(finding)[:1]]
    waited = "the bug had been seen" if _nothing_failed(finding) else f"one {noun} stood out"
    return (
        f"The budget ran out before {waited}{''.join(likeliest)}.",
        f"Continue the job, which keeps its runs{go_on if subject.by.local else ', with a larger budget.'}",
    )


def _for_a_rarer_failure(subject: Subject, seen: Tally) -> str:
    if (rarer := math.floor(100 * upper_bound(seen.bad, seen.runs) / 2) / 100 if seen.runs else 0) < RAREST_FAILURE:
        return ""
    how = f"`bisector run --continue {subject.step.job.id} --min-failure-rate {rarer:g}`"
    return f" To look for a rarer failure: {how if subject.by.local else f'set `min_failure_rate: {rarer:g}`'}."


def _why(subject: Subject, finding: Finding, grader: RunGrader | None) -> str:
    runs = subject.step.runs_of(subject.space.target(finding.witness or finding.ends.bad))
    return grader.obstacle(runs[-1]) if grader and runs else "It gave no verdict"


def _log(subject: Subject, candidate: str | None) -> str | None:
    runs = subject.step.runs_of(subject.space.target(candidate)) if candidate else []
    return subject.step.capture(runs[-1]).log[-LOG_TAIL:] if runs else None


def evidence_of(space: Space, finding: Finding, grader: RunGrader) -> Evidence:
    """A run from each side, as near the change as there is one."""

    def sample(candidates: Iterable[str], *wanted: str) -> Sample | None:
        runs = [run for name in candidates for run in grader.step.runs_of(space.target(name))]
        return next((grader.sample(run) for verdict in wanted for run in runs if grader.verdict(run) == verdict), None)

    ends = finding.ends
    if finding.outcome not in ("found", "range"):  # show what the endpoints did, whatever that was
        at_good = ("good", "bad") if finding.outcome in ("not_reproduced", "inconclusive") else ("bad", "good")
        at_bad = ("good", "bad") if finding.outcome in ("not_reproduced", "reversed") else ("bad", "good")
        return Evidence(good=sample(ends.good, *at_good), bad=sample([ends.bad], *at_bad))
    old, new = finding.parents, [*filter(None, [finding.last])]
    passing, failing = (new, old) if finding.fix else (old, new)
    return Evidence(good=sample([*passing, *ends.good], "good"), bad=sample([*failing, ends.bad], "bad"))


def _narrowed(finding: Finding) -> Ends | None:
    if not (finding.parents and finding.last):
        return None
    if finding.fix:
        return Ends(good=[finding.last], bad=finding.parents[0])
    return Ends(good=finding.parents[:32], bad=finding.last)


def failure_rate(before: Tally, after: Tally) -> FailureRate:
    return FailureRate(before=_rate(before), after=_rate(after))


def failure_counts(before: Tally, after: Tally) -> FailureCounts:
    return FailureCounts(before=_counts(before), after=_counts(after))


def _rate(tally: Tally) -> float | None:
    return round(tally.bad / tally.runs, 4) if tally.runs else None


def _counts(tally: Tally) -> Counts:
    return Counts(failures=tally.bad, runs=tally.runs, text=failures(tally.bad, tally.runs))
