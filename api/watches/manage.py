"""What people do to watches, and who may do it."""

import re
import secrets
from typing import Annotated, Any

from pydantic import Field, ValidationError
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from bisector.api import submission
from bisector.api.auth import Authenticator, Principal, require_submitter, unreadable
from bisector.api.errors import Forbidden, TooMany
from bisector.api.settings import ServiceSettings
from bisector.oracles import metric
from bisector.spec import SpecError
from bisector.spec.parts import Part
from bisector.spec.values import MAX_SECONDS, Word
from bisector.store import jobs
from bisector.store.database import Database
from bisector.store.tables import Job
from bisector.store.tokens import Role
from bisector.store.watches import Check, Watch

GITHUB_OWNER = "github:"  # followed by OWNER/REPO, for a watch that the repository declares; no token has such a name


class WatchRequest(Part):
    spec: dict[str, Any] = Field(
        description="A job's spec. Its `bad` is the branch to follow; unset, the newest version"
    )
    every: Annotated[float, Field(ge=1, le=MAX_SECONDS)] = Field(86_400, description="Seconds between checks")
    issues: Word | None = Field(None, description="OWNER/REPO on GitHub, in which to open an issue at the first break")


def check_request(fields: Any, by: Principal) -> WatchRequest:
    """The request with its spec in stored form. It looks up host names, so call it outside a transaction."""
    try:
        request = WatchRequest.model_validate(fields)
    except ValidationError as error:
        raise SpecError.from_validation(error) from None
    spec = submission.check(request.spec, by)
    if not spec.space.chronological:
        raise SpecError.of(spec.space.name, f"a watch follows new versions, and a '{spec.space.name}' search has none")
    if spec.oracle.kind == "metric" and not metric.Options.of(spec.oracle).better:
        remedy = "add 'better: higher' or 'better: lower'"
        raise SpecError.of("oracle", f"oracle: a watch cannot tell an improvement from a break by itself; {remedy}")
    if request.issues and spec.issue:
        raise SpecError.of("issues", "give 'issues' to have an issue opened, or the spec's 'issue', but not both")
    if request.issues and not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", request.issues, re.ASCII):
        raise SpecError.of("issues", f"issues: {request.issues!r} is not OWNER/REPO")
    if request.issues and not by.may_report_to(request.issues):
        raise Forbidden(f"issues: the token {by.name!r} may not report to issues of {request.issues!r}")
    from bisector.api.github.settings import BotSettings  # the bot imports this module

    if (request.issues or spec.issue) and not BotSettings.load().has_credentials:
        raise SpecError.of("issues", "this service has no GitHub credentials, so a watch cannot report to an issue")
    return request.model_copy(update={"spec": spec.fields()})


def create(db: Database, session: Session, request: WatchRequest, by: Principal, name: str | None = None) -> Watch:
    """Its first check is due at once."""
    db.take_turns(session, by.name)
    limit = ServiceSettings.load().max_watches
    if session.execute(select(func.count()).where(Watch.owner == by.name)).scalar_one() >= limit:
        raise TooMany(f"{by.name!r} has reached the limit of {limit:,} watches; remove one", 60)
    given = request.spec.get("issue")
    repo, issue = submission.parse_issue(given) if given else (request.issues, None)
    now, watch_id = db.clock(session), "".join(secrets.choice(jobs.ID_LETTERS) for _ in range(10))
    watch = Watch(id=watch_id, owner=by.name, name=name, spec=request.spec, every=request.every, created_at=now)
    watch.due, watch.issue_repo, watch.issue = now, repo and repo.lower(), issue
    session.add(watch)
    session.flush()
    return watch


def check_now(db: Database, session: Session, watch: Watch) -> None:
    if watch.due is None:
        raise jobs.Conflict(f"watch {watch.id} has stopped ({watch.error}); remove it and make another")
    watch.due, watch.forced = db.clock(session), True


def stop(db: Database, session: Session, watch: Watch, reason: str) -> None:
    watch.due, watch.error = None, reason
    for job_id in session.scalars(select(Check.job_id).filter_by(watch_id=watch.id, verdict="pending")).all():
        jobs.cancel(db, session, job_id)


def remove(db: Database, session: Session, watch: Watch) -> None:
    """Its jobs stay."""
    stop(db, session, watch, "it was removed")
    session.delete(watch)


def owner_named(authenticator: Authenticator, name: str) -> Principal | None:
    """A watch's owner with the rights that it has now, or None if its token is gone."""
    if repo := name.startswith(GITHUB_OWNER) and name.removeprefix(GITHUB_OWNER):
        return Principal(name, Role.SUBMITTER, (repo,))
    token = authenticator.named(name)
    return Principal(name, Role(token.role), tuple(token.issues)) if token else None


def may_change(who: Principal, watch: Watch) -> bool:
    return who.admin or (who.may_submit and watch.owner == who.name)


def readable(session: Session, watch_id: str, who: Principal, *, lock: bool = False) -> Watch:
    """A visitor is not told whether a private watch exists."""
    well_formed = watch_id.isalnum() and watch_id.isascii()
    watch = session.get(Watch, watch_id, with_for_update=lock or None) if well_formed else None
    if watch is None and who.may_browse:
        raise jobs.NoSuchJob(f"there is no watch {watch_id!r}")
    if watch is None or not may_read(session, who, watch):
        raise unreadable(f"watch {watch_id}", who)
    return watch


def may_read(session: Session, who: Principal, watch: Watch) -> bool:
    """As for its jobs. The latest that a worker has looked at says who else may name its repository."""
    if watch.spec.get("public") or watch.owner == who.name or who.reads.granted(watch.spec.get("repo")):
        return True
    checked = select(Job).join(Check).where(Check.watch_id == watch.id, Job.audience.is_not(None))
    job = session.scalar(checked.order_by(Check.id.desc()).limit(1))
    return job is not None and who.reads.cover(job)


def own(session: Session, watch_id: str, who: Principal) -> Watch:
    """The watch, locked for a change that `who` may make."""
    require_submitter(who)
    watch = readable(session, watch_id, who, lock=True)
    if not may_change(who, watch):
        raise Forbidden(f"watch {watch.id} belongs to {watch.owner!r}; only they or an administrator may change it")
    return watch
