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
from bisector.documents import Culprit
from bisector.store.database import Database
from bisector.store.redaction import Redactor, redacted
from bisector.store.tables import Job
from bisector.store.views import job_document
from bisector.store.watches import Check, Watch

SHOWN_CHECKS = 400  # over a year of daily checks

Status = Literal["new", "checking", "healthy", "broken", "untestable", "stopped"]


class CheckDocument(BaseModel):
    job: str
    candidate: str
    created_at: datetime
    verdict: CheckVerdict | Literal["pending"]
    value: float | None = Field(description="The figure that the oracle read, if it reads one")
    event: Event | None = Field(description="Set on the checks that were reported")


class WatchDocument(BaseModel):
    id: str
    owner: str
    spec: dict[str, Any]
    every: float
    status: Status = Field(description="`healthy` only once the latest tip has run and passed")
    last_good: str | None = Field(description="A full SHA or a version")
    culprit: Culprit | None = Field(description="Null while the branch is healthy, or if no one change is to blame")
    further: list[Culprit] = Field([], description="The other culprits, such as a second slowdown")
    error: str | None = Field(description="Why the last check came to nothing, or why the watch stopped")
    next_check: datetime | None
    issue: str | None = Field(description="Where it reports on GitHub: OWNER/REPO, with #NUMBER once there is an issue")
    jobs: list[str] = Field(description="The ids of the jobs of `checks`")
    checks: list[CheckDocument] = Field(description=f"The latest {SHOWN_CHECKS}, oldest first")


def watch_document(db: Database, session: Session, watch: Watch, who: Principal) -> WatchDocument:
    state, reveal = WatchState(**watch.state), may_change(who, watch)
    latest = select(Check).filter_by(watch_id=watch.id).order_by(Check.id.desc())
    checks = session.scalars(latest.limit(SHOWN_CHECKS)).all()[::-1]
    result, error = None, watch.error or state.unanswered
    if state.culprit and (blaming := session.scalar(latest.filter_by(verdict="bad").limit(1))):
        result = job_document(db, session, session.get_one(Job, blaming.job_id), reveal=reveal).result
    return WatchDocument(
        id=watch.id,
        owner=watch.owner,
        spec=watch.spec if reveal else redacted(watch.spec),
        every=watch.every,
        status=_status(watch, state, checks),
        last_good=state.last_good,
        culprit=result.culprit if result else None,
        further=result.further if result else [],
        error=error if reveal or not error else Redactor(watch.spec).text(error),
        next_check=None if watch.due is None else datetime.fromtimestamp(watch.due, UTC),
        issue=f"{watch.issue_repo}#{watch.issue}" if watch.issue else watch.issue_repo,
        jobs=[check.job_id for check in checks],
        checks=[CheckDocument.model_validate(vars(check) | {"job": check.job_id}) for check in checks],
    )


def _status(watch: Watch, state: WatchState, checks: Sequence[Check]) -> Status:
    if watch.due is None:
        return "stopped"
    if state.failing:
        return "broken"
    if watch.error or state.unanswered:
        return "untestable"
    if state.last_good is None:
        return "new"
    return "checking" if checks and checks[-1].verdict == "pending" else "healthy"


def watch_documents(db: Database, session: Session, who: Principal) -> list[WatchDocument]:
    watches = session.scalars(select(Watch).order_by(Watch.created_at)).all()
    return [watch_document(db, session, one, who) for one in watches if may_read(session, who, one)]
