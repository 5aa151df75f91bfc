"""What people do to watches, and who may do it."""

import secrets
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from bisector.access import without_credentials
from bisector.api import submission
from bisector.api.auth import Principal, require_submitter, unreadable
from bisector.api.errors import Forbidden, TooMany
from bisector.api.settings import ServiceSettings
from bisector.api.watches.requests import WatchChange, WatchRequest
from bisector.api.watches.state import WatchState
from bisector.spec import SpecError, space_of
from bisector.store import jobs
from bisector.store.database import Database
from bisector.store.tables import Job
from bisector.store.watches import Check, Watch


def create(db: Database, session: Session, request: WatchRequest, by: Principal) -> Watch:
    """Its first check is due at once."""
    db.take_turns(session, by.name)
    limit = ServiceSettings.load().max_watches
    if session.execute(select(func.count()).where(Watch.owner == by.name)).scalar_one() >= limit:
        raise TooMany(f"{by.name!r} has reached the limit of {limit:,} watches; remove one", 60)
    _check_name(session, by.name, request.name, None)
    now, watch_id = db.clock(session), "".join(secrets.choice(jobs.ID_LETTERS) for _ in range(10))
    watch = Watch(id=watch_id, owner=by.name, name=request.name, spec=request.spec, every=request.every, created_at=now)
    watch.due = now
    _report_to(watch, request.issues)
    session.add(watch)
    session.flush()
    return watch


def apply_change(db: Database, session: Session, watch: Watch, change: WatchChange) -> None:
    """Its checks stay, and so does its last good version unless it now follows something else."""
    owner, name = change.owner or watch.owner, watch.name if change.name is None else change.name or None
    db.take_turns(session, owner)
    _check_name(session, owner, name, watch.id)
    now, was, resumed = db.clock(session), watch.spec, watch.paused and change.paused is False
    watch.owner, watch.name, watch.every = owner, name, change.every or watch.every
    watch.paused = watch.paused if change.paused is None else change.paused
    if change.spec is not None and change.spec != was:
        stop(db, session, watch, "it was changed")
        for check in session.scalars(select(Check).filter_by(watch_id=watch.id, verdict="pending")):
            check.verdict = "unknown"  # whatever its job found was about the old spec
        watch.spec = change.spec
        state = WatchState(**watch.state).after_an_edit() if _subject(was) == _subject(change.spec) else WatchState()
        watch.state = state.model_dump()
        if was.get("issue") != change.spec.get("issue"):
            _report_to(watch, None)
    if change.spec is not None and (watch.due is None or watch.error):  # its owner has just been found to exist
        watch.due, watch.error = now, None
    elif watch.due is not None:
        watch.due = now if resumed or change.owner else min(watch.due, now + watch.every)


def _subject(spec: dict[str, Any]) -> object:
    """What its candidates are."""
    space = space_of(spec)
    return space.name, space.searched(spec), without_credentials(spec.get("repo") or ""), spec.get("good")


def _check_name(session: Session, owner: str, name: str | None, watch_id: str | None) -> None:
    if name and session.scalar(select(Watch.id).filter_by(owner=owner, name=name)) not in (None, watch_id):
        raise SpecError.of("name", f"name: {owner!r} already has a watch named {name!r}")


def _report_to(watch: Watch, issues: str | None) -> None:
    repo, watch.issue = submission.parse_issue(given) if (given := watch.spec.get("issue")) else (issues, None)
    watch.issue_repo = repo and repo.lower()


def acceptable(session: Session, watch: Watch) -> Check | None:
    """The latest check, if what it found may be intended: a worse measurement or other output, but never a failure."""
    state = WatchState(**watch.state)
    check = session.scalar(select(Check).filter_by(watch_id=watch.id).order_by(Check.id.desc()).limit(1))
    if not (check and state.failing and check.verdict == "bad" and check.candidate == state.checked):
        return None
    result = session.get_one(Job, check.job_id).result or {}
    return check if result.get("curve") or result.get("oracle") == "same-output" else None


def accept(session: Session, watch: Watch) -> None:
    if not (check := acceptable(session, watch)):
        raise jobs.Conflict(f"the latest check of watch {watch.id} found no slowdown or other change to accept")
    state = WatchState(accepted=True, figures=check.figures).passed(check.candidate)
    watch.state, check.accepted = state.model_dump(), True


def check_now(db: Database, session: Session, watch: Watch) -> None:
    if watch.due is None:
        raise jobs.Conflict(f"watch {watch.id} has stopped ({watch.error}); an administrator can give it another owner")
    if watch.paused:
        raise jobs.Conflict(f"watch {watch.id} is paused; resume it first")
    watch.due, watch.forced = db.clock(session), True


def stop(db: Database, session: Session, watch: Watch, reason: str) -> None:
    watch.due, watch.error = None, reason
    for job_id in session.scalars(select(Check.job_id).filter_by(watch_id=watch.id, verdict="pending")).all():
        jobs.cancel(db, session, job_id)


def remove(db: Database, session: Session, watch: Watch) -> None:
    """Its jobs stay."""
    stop(db, session, watch, "it was removed")
    session.delete(watch)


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
