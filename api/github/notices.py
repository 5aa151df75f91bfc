"""What the bot says about a job: its progress, its result, and its verdicts on proposed fixes."""

from collections.abc import Iterator
from typing import Any

from bisector.api.github import replies
from bisector.documents import ACTIVE, JobDocument
from bisector.report import code, duration, fenced, markdown, prose, short
from bisector.report.as_markdown import first_look, provisional, summary
from bisector.report.outline import HEADLINES
from bisector.report.wording import counted, spent
from bisector.spec import space_of
from bisector.store.github import Report

ENDINGS = {"cancelled": "was cancelled", "failed": "failed; another comment says why", "finished": "is over"}
VERDICTS = {"fixed": "fixes it", "still_bad": "does not fix it", "untestable": "could not be tested"}


def progress(document: JobDocument, link: str) -> str:
    if document.status not in ACTIVE:
        ending = "is over; its answer is in another comment" if document.result else ENDINGS[document.status]
        return f"This search ({_range(document.spec)}) {ending}.\n\n[Job {document.id}]({link})"
    state = "Following up" if document.result else "Bisecting" if document.status == "running" else "Queued"
    parts = [f"**{state}:** {_range(document.spec)}", _figures(document)]
    parts += [] if document.result else [*provisional(document), *first_look(document)]
    return "\n\n".join(filter(None, [*parts, f"[Job {document.id}]({link}) · `/bisect cancel` stops it"]))


def status(document: JobDocument, link: str) -> str:
    if document.status in ACTIVE or not document.result:
        return progress(document, link)
    return f"**{HEADLINES[document.result.outcome]}.** {summary(document.result)}\n\n[Job {document.id}]({link})"


def result(document: JobDocument, report: Report, link: str, *, refused: bool) -> str:
    culprit = culprit_commit(document)
    pull = report.pulls.get(culprit) if culprit else None
    # The number makes a backlink on purpose: the pull request's readers should find this.
    pulls = {culprit: int(pull["number"])} if culprit and pull else {}
    parts = [markdown(_with_pull_names(document, report), link, pulls).rstrip(), *_what_next(document, refused)]
    people = {"requester": report.requester, "author": pull and pull["author"]}
    handles = [people.get(handle, handle.removeprefix("@")) for handle in report.mention]
    if document.result and any(handles):
        parts.append("cc " + " ".join(f"@{handle}" for handle in dict.fromkeys(handles) if handle))
    return "\n\n".join(parts)


def culprit_commit(document: JobDocument) -> str | None:
    """The culprit if it is a commit, or else the commit inside the version that is to blame."""
    culprit = document.result.culprit if document.result else None
    if culprit and not space_of(document.spec).ends_are_commits:
        culprit = culprit.inner
    return culprit.id if culprit else None


def fixes(document: JobDocument, report: Report, link: str, first: int) -> str:
    """The verdicts on the job's fixes from the `first` on."""
    named = _with_pull_names(document, report).result
    trials = named.fixes[first:] if named else []
    parts = ["### Proposed fixes"]
    parts += [f"**{code(trial.name)} {VERDICTS[trial.verdict]}** ({prose(trial.reason[:1500])})" for trial in trials]
    if first + len(trials) < len(document.spec.get("fixes", [])):
        causes = [document.error] if document.error else [note.message for note in named.notes] if named else []
        why = "was cancelled" if document.status == "cancelled" else "has no failure to check a fix against"
        parts.append(
            f"{'The rest were' if trials else 'They were'} not tried" + (":" if causes else f": the job {why}.")
        )
        parts += [fenced("\n".join(causes)[: replies.MAX_CAUSE], "text")] if causes else []
    return "\n\n".join([*parts, f"[Job {document.id}]({link})"])


def _with_pull_names(document: JobDocument, report: Report) -> JobDocument:
    """The job knows a pull request only as BASE...HEAD."""
    named = document.model_copy(deep=True)
    for trial in named.result.fixes if named.result else ():
        if "..." in trial.name and (pull := report.pulls.get(trial.name)):
            trial.name = f"#{pull['number']} at {short(trial.name.rpartition('.')[2])}"
    return named


def _what_next(document: JobDocument, refused: bool) -> Iterator[str]:
    if document.result and document.status in ACTIVE:
        yield "Follow-ups are still running; this comment will get their results."
    elif document.status == "cancelled" and not document.result:
        yield "`/bisect retry` starts it afresh."
    elif document.status == "failed" and refused:
        yield replies.example(kept=True)
    elif document.status == "failed":
        yield "**What to try:** the fault is the service's, not the repro's. Tell its operator, then ask again."


def _figures(document: JobDocument) -> str:
    state = document.progress
    lines = [f"- **Now:** {prose(state.doing[:300])}"] if state.doing else []
    if not document.result and state.candidates and state.remaining:
        left = f", about {duration(state.seconds_left)} to go" if state.seconds_left else ""
        lines.append(f"- **Left:** {state.remaining:,} of {counted(state.candidates, 'candidate')}{left}")
    if document.cost.runs:
        lines.append(f"- **Cost:** {spent(document.cost)}")
    return "\n".join(lines)


def _range(spec: dict[str, Any]) -> str:
    good, searched = spec.get("good") or [], space_of(spec).searched(spec)
    goods = ", ".join(code(short(ref)) for ref in ([good] if isinstance(good, str) else good)[:5])
    bad = code(short(spec["bad"])) if "bad" in spec else space_of(spec).newest_in_words
    return (f"{code(searched)}, " if searched else "") + (f"good {goods}, bad {bad}" if goods else f"back from {bad}")
