"""A watch as the API and the pages show it."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from bisector.api.auth import Principal
from bisector.api.watches.manage import may_change, may_read
from bisector.api.watches.state import CheckVerdict, Event, WatchState
from bisector.documents import Culprit, JobDocument, Suspect
from bisector.report.outline import SHOWN_SUSPECTS
from bisector.report.wording import short
from bisector.store.database import Database
from bisector.store.redaction import Redactor, redacted
from bisector.store.tables import Job
from bisector.store.views import job_document
from bisector.store.watches import Check, Watch

SHOWN_CHECKS = 400  # over a year of daily checks
EXPLAINED_BREAKS = 30  # the latest, as each takes reading its job

Status = Literal["new", "checking", "healthy", "broken", "untestable", "paused", "stopped"]


class CheckDocument(BaseModel):
    job: str = Field(description="The id of its job")
    candidate: str = Field(description="The tip that it tested")
    created_at: datetime = Field(description="When it began")
    verdict: CheckVerdict | Literal["pending"] = Field(description="On that tip")
    value: float | None = Field(description="The figure that the `metric` oracle read")
    figures: dict[str, float] = Field(description="That, and the tip's times in seconds and its memory in MB, by name")
    event: Event | None = Field(description="Set on the checks that were reported")
    blamed: list[Suspect] = Field(
        [], description=f"The culprits or suspects of each of the last {EXPLAINED_BREAKS} breaks"
    )
    is_certain: bool = Field(False, description="`blamed` holds culprits, and not suspects")
    accepted: bool = Field(description="A person made its tip the baseline")


class WatchDocument(BaseModel):
    id: str = Field(description="Its id")
    name: str | None = Field(description="What people call it")
    owner: str = Field(description="The token whose rights its checks have")
    spec: dict[str, Any] = Field(description="The spec of its checks. Its `bad` is the branch")
    every: float = Field(description="Seconds between looks at the branch")
    paused: bool = Field(description="A paused watch starts no check")
    status: Status = Field(description="`healthy` only once the latest tip has run and passed")
    last_good: str | None = Field(description="A full SHA or a version")
    culprit: Culprit | None = Field(description="Null while the branch is healthy, or if no one change is to blame")
    further: list[Culprit] = Field([], description="The other culprits, such as a second slowdown")
    error: str | None = Field(description="Why the last check came to nothing, or why the watch stopped")
    waits_for: str = Field(description="What must happen before it has news, in words")
    last_look: datetime | None = Field(description="When it last looked up the tip")
    next_check: datetime | None = Field(description="When it next does; null while it is paused or stopped")
    issue: str | None = Field(description="Where it reports on GitHub: OWNER/REPO, with #NUMBER once there is an issue")
    jobs: list[str] = Field(description="The ids of the jobs of `checks`")
    checks: list[CheckDocument] = Field(description=f"The latest {SHOWN_CHECKS}, oldest first")


def watch_document(db: Database, session: Session, watch: Watch, who: Principal) -> WatchDocument:
    state, reveal = WatchState(**watch.state), may_change(who, watch)
    latest = select(Check).filter_by(watch_id=watch.id).order_by(Check.id.desc())
    checks = session.scalars(latest.limit(SHOWN_CHECKS)).all()[::-1]

    def job_of(check: Check) -> JobDocument:
        return job_document(db, session, session.get_one(Job, check.job_id), reveal=reveal)

    result, error, is_due = None, watch.error or state.unanswered, watch.due is not None and not watch.paused
    breaks = {
        one.id: _blamed(job_of(one)) for one in [one for one in checks if one.event == "broken"][-EXPLAINED_BREAKS:]
    }
    pending = job_of(checks[-1]) if checks and checks[-1].verdict == "pending" else None
    if state.culprit and (blaming := session.scalar(latest.filter_by(verdict="bad").limit(1))):
        result = job_of(blaming).result
    return WatchDocument(
        id=watch.id,
        name=watch.name,
        owner=watch.owner,
        paused=watch.paused,
        waits_for=_waits_for(watch, state, pending),
        last_look=datetime.fromtimestamp(watch.looked_at, UTC) if watch.looked_at else None,
        spec=watch.spec if reveal else redacted(watch.spec),
        every=watch.every,
        status=_status(watch, state, checks),
        last_good=state.last_good,
        culprit=result.culprit if result else None,
        further=result.further if result else [],
        error=error if reveal or not error else Redactor(watch.spec).text(error),
        next_check=datetime.fromtimestamp(watch.due or 0, UTC) if is_due else None,
        issue=f"{watch.issue_repo}#{watch.issue}" if watch.issue else watch.issue_repo,
        jobs=[check.job_id for check in checks],
        checks=[
            CheckDocument.model_validate(vars(check) | {"job": check.job_id} | breaks.get(check.id, {}))
            for check in checks
        ],
    )


def _blamed(job: JobDocument) -> dict[str, Any]:
    if not ((result := job.result) and result.culprit):
        return {"blamed": result.suspects[:SHOWN_SUSPECTS] if result and result.outcome == "range" else []}
    culprits = (result.culprit, *result.further)
    blamed = [Suspect(id=one.id, title=one.title, url=one.url, probability=result.confidence) for one in culprits]
    return {"blamed": blamed, "is_certain": True}


def _waits_for(watch: Watch, state: WatchState, pending: JobDocument | None) -> str:
    if watch.due is None:
        return "an administrator to give it another owner"
    if pending:
        doing = pending.progress.doing or "it has not started"
        return f"the check of {short(pending.spec.get('bad', ''))}: {doing[0].lower()}{doing[1:].rstrip('.')}"
    if watch.paused:
        return "someone to resume it"
    if watch.error or not state.checked:
        return "its next look"
    return f"a newer version than {short(state.checked)}"


def _status(watch: Watch, state: WatchState, checks: Sequence[Check]) -> Status:
    if watch.due is None:
        return "stopped"
    if watch.paused:
        return "paused"
    if state.failing:
        return "broken"
    if watch.error or state.unanswered:
        return "untestable"
    if state.last_good is None:
        return "new"
    return "checking" if not state.checked or (checks and checks[-1].verdict == "pending") else "healthy"


def watch_documents(db: Database, session: Session, who: Principal) -> list[WatchDocument]:
    watches = session.scalars(select(Watch).order_by(Watch.created_at)).all()
    return [watch_document(db, session, one, who) for one in watches if may_read(session, who, one)]
