"""What the page of one job shows, whether it is served or saved as a file."""

import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response
from markupsafe import Markup
from sqlalchemy.orm import Session

from bisector.api.auth import Principal, readable_job
from bisector.api.web import wording
from bisector.api.web.curve import plot
from bisector.api.web.picture import lay_out
from bisector.api.web.rendering import STATIC, render, templates
from bisector.documents import ACTIVE, JobDocument, RunDocument
from bisector.investigation.outputs import Questions
from bisector.report import offers
from bisector.report.repeat import repeat_command, repeat_warning
from bisector.spec import Budget
from bisector.store.database import Database
from bisector.store.redaction import Redactor
from bisector.store.secrets import machine_secrets
from bisector.store.tables import Job, Run
from bisector.store.views import job_document, run_rows

REFRESH = 1  # seconds: as often as workers publish their logs
RUNS_A_PAGE = 15  # a steady bug in a thousand commits fits on about one page
SAVED_RUNS = 200  # the latest; with their logs cut short, a saved page stays under two megabytes


@dataclass(frozen=True)
class RunPage:
    rows: Sequence[dict[str, Any]]
    older: int | None = None  # the `before` of the next page
    filtered: bool = False
    candidate: str = ""


def show_job(
    request: Request, db: Database, who: Principal, job_id: str, *, before: int = 0, candidate: str = "", **form: Any
) -> Response:
    with db.read() as session:
        job = readable_job(session, job_id, who)
        reveal = who.may_reveal(job)
        document = job_document(db, session, job, reveal=reveal)
        runs = _runs(session, job, before, candidate, reveal)
        evidence = run_rows(session, job, Run.number.in_(_evidence(document)), limit=2, reveal=reveal)
        corrected = run_rows(session, job, Run.correction.is_not(None), limit=SAVED_RUNS, reveal=reveal)
    if form:  # it is fetched again from its own address, not from the one that was posted to
        form["source"] = f"{request.scope.get('root_path', '')}/jobs/{job.id}"
    active, reopens = job.status in ACTIVE, may_reopen(who, job)
    asked = reopens and not active and any("output" in one for one in document.progress.verdicts)
    unjudged = sum(one.is_open for one in Questions(db, job.id).now()[1]) if asked else 0
    return render(
        request,
        "job.html",
        **_contents(document, runs, evidence) | form,
        owner=job.owner,
        pruned=job.pruned,
        key=secrets.token_hex(8),
        budget=Budget(),
        may_act=who.may_act(job),
        may_reopen=reopens,
        may_continue=reopens and not active and not job.refused and _is_unfinished(document),
        offers=offers if reopens and (unjudged or offers.only_a_person_can_tell(document)) else None,
        unjudged=unjudged,
        may_try_fix=reopens and _can_be_fixed(document),
        corrected=corrected,
        refresh=REFRESH if active else None,
    )


def saved_page(document: JobDocument, runs: Iterable[RunDocument]) -> str:
    """One file that needs no service and runs no script. It is for passing on, so it never holds the secrets."""
    # An older version stored this machine's secrets as they were printed.
    redactor, evidence = Redactor(document.spec, machine_secrets()), _evidence(document)
    first = document.cost.runs - SAVED_RUNS
    rows = [redactor.data(run.model_dump()) for run in runs if run.number > first or run.number in evidence][::-1]
    written = document.model_dump(include={"error", "result", "progress", "activity"})
    document = JobDocument.model_validate(dict(document) | redactor.data(written) | {"spec": redactor.spec})
    style = Markup((STATIC / "style.css").read_text(encoding="utf-8"))
    return templates.get_template("job.html").render(_contents(document, RunPage(rows), rows), saved=True, style=style)


def may_reopen(who: Principal, job: Job) -> bool:
    """No worker would take up a job of `bisector run` again."""
    return who.may_act(job) and not job.pruned and not job.local


def _contents(document: JobDocument, runs: RunPage, evidence: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {
        "job": document,
        "active": document.status in ACTIVE,
        "picture": lay_out(document.progress.picture),
        "curve": plot(document.result) if document.result else None,
        "runs": runs,
        # The run that is shown from the good version may be bad, and the other way round.
        "verdicts": {run["number"]: run["verdict"] for run in evidence},
        "command": repeat_command(document) if document.result else "",
        "command_warning": repeat_warning(document),
    }


def _evidence(job: JobDocument) -> list[int]:
    shown = [job.result.evidence, *(one.evidence for one in job.result.symptoms)] if job.result else []
    return [sample.run for both in shown for sample in (both.good, both.bad) if sample]


def _is_unfinished(job: JobDocument) -> bool:
    return job.status != "finished" or bool(job.error) or wording.state(job) == "inconclusive"


def _can_be_fixed(job: JobDocument) -> bool:
    fails_at_bad = job.result is not None and job.result.outcome not in ("not_reproduced", "reversed", "untestable")
    return fails_at_bad and "repo" in job.spec


def _runs(session: Session, job: Job, before: int, candidate: str, reveal: bool) -> RunPage:
    where = [Run.number < before] if 0 < before <= job.runs else []
    if candidate:
        # A follow-up runs a candidate with a patch or with other settings, which says nothing of the candidate itself.
        where += [Run.candidate == candidate.replace("\0", ""), Run.search == "main"]
    rows = run_rows(session, job, *where, limit=RUNS_A_PAGE + 1, reveal=reveal)
    older = rows[RUNS_A_PAGE - 1]["number"] if len(rows) > RUNS_A_PAGE else None
    return RunPage(rows[:RUNS_A_PAGE], older, bool(before or candidate), candidate)
