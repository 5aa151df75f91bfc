"""The rows that the terminal and Markdown reports both show."""

import re
from collections.abc import Iterator

from bisector.documents import Counts, Culprit, JobDocument, Note, Provisional, Result, Sample, SymptomReport
from bisector.report.wording import counted, duration, short, spent

HEADLINES = {
    "found": "Found",
    "range": "Narrowed to a range",
    "not_reproduced": "Not reproduced",
    "already_bad": "Already bad",
    "reversed": "Good and bad are reversed",
    "untestable": "Untestable",
    "inconclusive": "Inconclusive",
}
IN_THE_SUMMARY = ("symptom_begins", "symptoms")
SHOWN_SUSPECTS = 12
TITLE = 80  # characters; a summary quotes no more of a title


def heading(document: JobDocument, result: Result) -> str:
    return "Passed" if document.is_passed_check else HEADLINES[result.outcome]


def what_to_do(result: Result) -> str | None:
    if result.next_step or not (culprit := result.culprit) or not result.narrowed:
        return result.next_step
    if result.change == "fix":
        return f"Use {short(culprit.id)} or later."
    if not result.further and any(check.kind == "undone" and check.passed for check in result.verification):
        return f"Mend or revert {short(culprit.id)}."
    works = result.further or result.failure_rate.before
    return f"Report {short(culprit.id)}." + (
        "" if works else f" Until it is mended, use {short(result.narrowed.good[0])}."
    )


def notes(result: Result) -> list[Note]:
    """Those that tell a reader something new. The others are there for programs."""
    fresh = (note for note in result.notes if note.code not in IN_THE_SUMMARY and note.message not in result.summary)
    return list({note.message: note for note in fresh}.values())


def failure_rows(document: JobDocument, result: Result) -> list[tuple[str, Counts]]:
    if not (counts := result.failures):
        return []
    if document.spec.get("diagnose") or document.spec.get("program"):
        sides = "with the safer setting", "with the other"
    elif result.suspects:
        sides = "before", "after"
    elif result.ends and not result.ends.good:
        sides = "further back", "at bad"
    else:
        sides = ("at bad", "at good") if result.change == "fix" else ("at good", "at bad")
    return [
        (f"Failures {side}", own) for side, own in zip(sides, (counts.before, counts.after), strict=True) if own.runs
    ]


def facts(document: JobDocument, result: Result) -> Iterator[tuple[str, str]]:
    for side, counts in failure_rows(document, result):
        yield side, counts.text
    yield "Oracle", result.oracle + (f" (judge: {result.judge})" if result.judge else "")
    for name, revision in result.models.items():
        yield "Model", f"{name} at {revision}"
    if result.hardware:
        yield "Hardware", result.hardware
    cost = document.cost
    yield "Cost", f"{spent(cost)}, {duration(cost.seconds)}"


def provisional(likely: Provisional) -> str:
    name = short(likely.id) if likely.id in likely.title else f"{short(likely.id)} ({likely.title[:TITLE]})"
    return f"{name} is the likely culprit, after {counted(likely.runs, 'run')}. It is not verified yet."


def culprits(result: Result) -> Iterator[Culprit]:
    """The culprit, and then each one inside the last."""
    culprit = result.culprit
    while culprit:
        yield culprit
        culprit = culprit.inner


def samples(of: Result | SymptomReport) -> list[tuple[str, Sample]]:
    is_located = isinstance(of, SymptomReport) or of.outcome in ("found", "range")
    words = ("Good", "Bad") if is_located else ("At good", "At bad")
    sides = zip(words, (of.evidence.good, of.evidence.bad), strict=True)
    return [(f"{side}: {short(sample.candidate)}", sample) for side, sample in sides if sample]


def other_symptoms(result: Result) -> list[SymptomReport]:
    """Those that had a search of their own, and so have their own evidence."""
    return [one for one in result.symptoms if one.culprit and one.evidence.bad]


def blank(text: str) -> str:
    """What stands in for a text in which there is nothing to see."""
    return "(only white space)" if text else "(no output)"


def excerpt(sample: Sample, size: int) -> tuple[str, str, str]:
    """At most `size` characters around the span: what precedes it, the span, and what follows."""
    text = sample.text
    start, end = sample.span or (0, 0)
    first = max(0, min(start - size // 3, len(text) - size))
    last = first + size
    before = ("…" if first else "") + text[first:start]
    return before, text[start : min(end, last)], text[end:last] + ("…" if last < len(text) else "")


def from_the_difference(text: str, other: str, size: int) -> tuple[str, str, str]:
    """As `excerpt`, where the span is what lies between the words with which both texts begin and end."""
    words, others = (re.findall(r"\s+|\w+|.", one) for one in (text, other))
    first = _in_common(words, others)
    last = len(words) - _in_common(words[first:][::-1], others[first:][::-1])
    span = len("".join(words[:first])), len("".join(words[:last]))
    return excerpt(Sample(run=0, candidate="", text=text, span=span, reason=""), size)


def _in_common(words: list[str], others: list[str]) -> int:
    differing = (at for at, (one, other) in enumerate(zip(words, others, strict=False)) if one != other)
    return next(differing, min(len(words), len(others)))
