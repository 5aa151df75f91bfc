"""What verification checked and what it set aside, in words."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import median

from bisector.documents import Check, Note, Point
from bisector.investigation.translation import Translation
from bisector.planner.verification import records
from bisector.planner.verification.evidence import Evidence, tally_of
from bisector.report.wording import counted, short

MOST_LISTED = 6  # candidates in one sentence


def checks_of(search: Translation, answer: records.Answer) -> list[Check]:
    name = search.survey.candidate
    return [
        Check(
            kind=check.kind,
            candidate=name(check.culprit),
            passed=check.passed,
            text=_told(search, check),
            runs=sorted(run.number for own in check.runs.values() for run in _counted(own)),
            untested=check.untested if check.kind == "lasts" else None,
        )
        for check in answer.checks
        if check.runs or check.kind == "lasts"
    ]


def curve_of(search: Translation, answer: records.Answer) -> list[Point]:
    name = search.survey.candidate
    return [Point(id=name(node), position=node, value=value, runs=runs) for node, (value, runs) in answer.curve.items()]


def notes_of(search: Translation, answer: records.Answer, evidence: Evidence) -> Iterator[Note]:
    noun = search.space.noun
    if answer.conclusion.reason == "creep":
        yield Note(code="creep", message="The ends do differ, by more than builds do by chance.")
    for outage in evidence.outages:
        message = (
            f"Every run from {outage[0].number} to {outage[-1].number} on {outage[0].worker} failed, even those of a "
            f"{noun} that works. That was an outage of the machine, so those {len(outage)} runs were set aside."
        )
        yield Note(code="outage", message=message)
    for drift in search.step.set_aside.drifts:
        before, after = map(search.grader.in_units, (drift.before, drift.after))
        message = (
            f"The machine's speed drifted: by run {drift.until} the good ref measured {after} in place of "
            f"{before}. So {counted(len(drift.dropped), 'run')} had to be set aside, and each later one was "
            "measured against a run of the good ref beside it."
        )
        yield Note(code="drift", message=message)
    if evidence.refuted:
        names = ", ".join(dict.fromkeys(_name(search, build.node) for build in evidence.refuted))
        message = (
            f"A build of {names} behaved differently from one made in a fresh tree with no caches, so it "
            "was thrown away with its runs, as were all that shared its tree or cache. "
            "Either a build came out broken, or a cache or a build folder goes stale."
        )
        yield Note(code="build_refuted", message=message)
    if answer.healed is not None and answer.conclusion.boundary:
        was, did = ("works", "fix") if search.survey.graph.fix else ("fails", "break")
        message = (
            f"It also {was} at {_name(search, answer.healed)}, but that earlier {did} did not last: it was reverted "
            f"or worked round by {_name(search, answer.conclusion.boundary[1])}."
        )
        yield Note(code="earlier_change", message=message)
    undone = [check for check in answer.checks if check.kind == "undone" and not check.passed]
    for check, later in zip(undone, [*answer.further, None], strict=False):
        also = f"{_name(search, later)} has the same effect" if later else f"no other {noun} could be blamed"
        message = f"Undoing {_name(search, check.culprit)}{_extent(search, check)} is not enough: {also}."
        if not later and _part(search, check):
            message += " The fault may simply lie in the files where it could not be undone."
        yield Note(code="undoing_is_not_enough", message=message)


def _told(search: Translation, check: records.Attempt) -> str:
    given = f"With {_names(search, check.undone)} undone: " if check.undone else ""
    sentence = {"rebuilt": _rebuilt, "undone": _undone, "lasts": _lasts}[check.kind](search, check)
    trusted = f" For {_names(search, check.marked)}, a person's mark was taken instead of runs." if check.marked else ""
    return given + sentence + trusted


def _rebuilt(search: Translation, check: records.Attempt) -> str:
    names = _names(search, check.runs)
    if len(check.runs) == 1:
        return f"{names} was rebuilt in a fresh tree with no caches: {_counts(search, check)}."
    return (
        f"{names} were rebuilt in fresh trees with no caches, and run in turn on one worker: {_counts(search, check)}."
    )


def _undone(search: Translation, check: records.Attempt) -> str:
    cures = "brings the failure back" if search.survey.graph.fix else "cures it"
    effect = cures if check.passed else "is not enough"
    return f"Undoing {_name(search, check.culprit)}{_extent(search, check)} {effect}: {_counts(search, check)}."


def _lasts(search: Translation, check: records.Attempt) -> str:
    culprit, noun = _name(search, check.culprit), search.space.noun
    if check.runs:
        told = f"The change at {culprit} lasts where that was tested: {_counts(search, check)}."
    else:
        told = f"No {noun} between {culprit} and {_name(search, search.survey.graph.new)} was run."
    if not check.untested:
        return told
    return f"{told} A stretch of up to {counted(check.untested, noun)} in which it was healed would not have shown."


def _extent(search: Translation, check: records.Attempt) -> str:
    return f" on {_name(search, search.survey.graph.new)}{_part(search, check)}"


def _part(search: Translation, check: records.Attempt) -> str:
    """Empty if the whole change could be undone."""
    new, undone = search.survey.graph.new, (*check.undone, check.culprit)
    some, every = (len(search.undone_files(node, undone)) for node in (new, check.culprit))
    return f", in the {some} of its {every} files that allow it," if some < every else ""


def _counts(search: Translation, check: records.Attempt) -> str:
    if len(check.runs) > MOST_LISTED:
        pooled = [run for own in check.runs.values() for run in own]
        return f"{counted(len(check.runs), search.space.noun)} {_showed(search, pooled)}"
    return "; ".join(f"{_name(search, node)} {_showed(search, own)}" for node, own in check.runs.items())


def _showed(search: Translation, runs: Sequence[records.Run]) -> str:
    if values := [run.value for run in _counted(runs) if run.value is not None]:
        return f"measured {search.grader.in_units(median(values))} in {counted(len(values), 'run')}"
    tally = tally_of(runs)
    return f"failed {tally.bad} of {counted(tally.runs, 'run')}"


def _counted(runs: Sequence[records.Run]) -> list[records.Run]:
    return [run for run in runs if run.verdict in ("good", "bad") and not run.calibrates]


def _names(search: Translation, nodes: Iterable[int]) -> str:
    return " and ".join(_name(search, node) for node in nodes)


def _name(search: Translation, node: int) -> str:
    return short(search.survey.candidate(node))
