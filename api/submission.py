"""Every check and limit on a new job, whether it comes from a route, the form or the bot."""

import logging
import re
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from bisector.access import Submitter, check_spec_access
from bisector.api.auth import Principal, own_job, require_submitter
from bisector.api.errors import Forbidden, TooMany
from bisector.api.settings import ServiceSettings
from bisector.documents import ACTIVE
from bisector.drafts import Draft, draft
from bisector.drafts.tags import published_tags
from bisector.spec import JobSpec, SpecError, parse_spec
from bisector.store import jobs
from bisector.store.database import Database
from bisector.store.tables import Job

log = logging.getLogger(__name__)

ISSUE = re.compile(
    r"(?:https?://[^/\s]+/)?([\w.-]+/[\w.-]+)(?:#|/issues/|/pull/)([1-9]\d{0,8})/?(?:#[\w-]+)?", re.ASCII
)


def submit(db: Database, fields: Any, by: Principal, key: str | None = None) -> Job:
    """Queue a job, or return the one that `by` already made with the idempotency key."""
    from bisector.api.github.settings import BotSettings  # the bot imports this module

    spec = check(fields, by)
    if spec.issue and not BotSettings.load().has_credentials:
        raise SpecError.of("issue", f"issue: this service has no GitHub credentials, so cannot report to {spec.issue}")
    with db.write() as session:
        job = queue(db, session, spec, by, key)
    log.info("submitted by %s", by.name, extra={"job": job.id})
    return job


def draft_for(by: Principal, report: str, repo: str | None) -> Draft:
    """Its versions are checked only against a repository that `by` could name in a job."""
    return draft(report, repo, tags_of=lambda url: published_tags(url, Submitter(by.name, by.admin)))


def check(fields: Any, by: Principal) -> JobSpec:
    """The first half of `submit`. It looks up host names, so call it outside a transaction."""
    from bisector.builds import check_spec

    require_submitter(by)
    spec = parse_spec(fields)
    if spec.issue:
        repository, _ = parse_issue(spec.issue)
        if not by.may_report_to(repository):
            raise Forbidden(f"issue: the token {by.name!r} may not report to issues of {repository!r}")
    if spec.callback and not spec.callback.startswith(("http://", "https://")):
        raise SpecError.of("callback", f"callback: {spec.callback!r} must be an http or https URL")
    check_spec_access(spec, by.submitter)
    check_spec(spec)
    return spec


def queue(db: Database, session: Session, spec: JobSpec, by: Principal, key: str | None = None) -> Job:
    """The second half of `submit`, for a caller with rows of its own to write in the same transaction."""
    db.take_turns(session, by.name)
    if not (key and session.scalar(select(Job.id).filter_by(owner=by.name, idempotency_key=key))):
        check_quota(session, by.name)
    return jobs.submit(db, session, spec, by.submitter, key)


def reopenable(session: Session, job_id: str, by: Principal) -> str:
    """Lock a job that `by` is about to set going again, and return its id."""
    job = own_job(session, job_id, by)
    if job.local:
        raise jobs.Conflict(f"job {job.id} belongs to a `bisector run`, so no worker would take it; submit it instead")
    if job.status not in ACTIVE:
        check_quota(session, job.owner)
    return job.id


def check_quota(session: Session, owner: str) -> None:
    limit = ServiceSettings.load().max_queued_jobs
    unfinished = select(func.count()).where(Job.owner == owner, Job.status.in_(ACTIVE))
    if session.execute(unfinished).scalar_one() >= limit:
        raise TooMany(f"{owner!r} has reached the limit of {limit:,} unfinished jobs; wait for one, or cancel one", 60)


def parse_issue(text: str) -> tuple[str, int]:
    """OWNER/REPO and the number."""
    parts = ISSUE.fullmatch(text)
    if not parts or {".", ".."} & set(parts[1].split("/")):
        raise SpecError.of("issue", f"issue: {text!r} is neither OWNER/REPO#NUMBER nor the URL of an issue")
    return parts[1], int(parts[2])
