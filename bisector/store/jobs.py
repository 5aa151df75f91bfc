"""What people do to jobs. Each function works inside the caller's `Database.write()`.

Every writer locks the job's row before any of its probes, so writers cannot deadlock.
"""

import re
import secrets
from collections.abc import Sequence

from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from bisector.access import Submitter
from bisector.documents import ACTIVE, Status, Verdict
from bisector.errors import BadInput
from bisector.spec import Budget, Fix, JobSpec, parse_spec
from bisector.store.clock import Now
from bisector.store.database import Database
from bisector.store.tables import Fact, Job, Probe, Run

ID_LETTERS = "23456789abcdefghjkmnpqrstuvwxyz"  # none that is easily misread
MAX_MARKS = 100
ONLY_THE_FIRST_LOOK = "only the first look"  # a fact


class NoSuchJob(BadInput):
    pass


class Conflict(BadInput):
    """The request is well formed, but does not fit the job as it is."""


def submit(db: Database, session: Session, spec: JobSpec, by: Submitter, key: str | None = None) -> Job:
    """Queue a job, or return the one that this submitter already made with this idempotency key."""
    db.take_turns(session, by.name)
    if key and (earlier := session.scalar(select(Job).filter_by(owner=by.name, idempotency_key=key))):
        # Continuing a job changes its budget and trying a fix adds to its fixes, so those may rightly differ by now.
        changed = dict.fromkeys(("budget", "fixes") if earlier.epoch else ())
        if earlier.spec | changed != spec.fields() | changed:
            raise Conflict(f"the idempotency key {key!r} was already used for a different job ({earlier.id})")
        return earlier
    job = Job(
        id="".join(secrets.choice(ID_LETTERS) for _ in range(10)),
        owner=by.name,
        spec=spec.fields(),
        admin=by.admin,
        local=by.local,
        public=spec.public,
        progress={"marks": {one.candidate: one.verdict for one in spec.verdicts if not one.output}},
        idempotency_key=key,
        created_at=db.clock(session),
    )
    session.add(job)
    session.flush()
    session.add(Probe(job_id=job.id, kind="plan"))
    session.info["queued_work"] = True
    return job


def get(session: Session, job_id: str, *, lock: bool = False) -> Job:
    job = session.get(Job, job_id, with_for_update=lock or None) if job_id.isalnum() and job_id.isascii() else None
    if job is None:
        raise NoSuchJob(f"there is no job {job_id!r}")
    return job


def cancel(db: Database, session: Session, job_id: str) -> Job:
    """Workers notice at their next heartbeat. A job that has already ended stays as it is."""
    job = get(session, job_id, lock=True)
    if job.status in ACTIVE:
        end(db, session, job, "cancelled")
    return job


def resume(session: Session, job_id: str, budget: Budget | None = None) -> Job:
    """Go on from the runs that a job has, with `budget` (by default, the standard one) on top of what it spent."""
    job = get(session, job_id, lock=True)
    if job.status in ACTIVE:
        raise Conflict(f"job {job.id} is still {job.status}")
    extra = budget or Budget()
    total = {"runs": job.runs + extra.runs, "builds": job.builds + extra.builds, "seconds": job.seconds + extra.seconds}
    job.spec = parse_spec(job.spec | {"budget": total}).fields()
    _reopen(session, job, drop_conclusions=True)
    return job


def correct(session: Session, job_id: str, number: int, verdict: Verdict | None) -> Job:
    """Overrule the oracle on a run, and so on all with the same output. None takes that back. The search goes on."""
    job = get(session, job_id, lock=True)
    run = session.get(Run, (job.id, number)) if 0 < number <= job.runs else None
    if run is None:
        raise NoSuchJob(f"job {job.id} has no run {number}")
    run.correction = verdict
    _reopen(session, job, drop_conclusions=True)
    return job


def mark(session: Session, job_id: str, candidate: str, verdict: Verdict | None) -> Job:
    """As `correct`, for a whole commit, version or value. One that has not been run is looked up when planning."""
    job, name = get(session, job_id, lock=True), name_of_mark(candidate)
    marks = dict(job.progress.get("marks", {}))
    if re.fullmatch(r"[0-9a-f]{7,}", name):
        known = {*marks, *session.scalars(select(Run.candidate).filter_by(job_id=job.id).distinct())}
        shas = [sha for sha in known if len(sha) >= 40 and sha.startswith(name)]
        name = shas[0] if len(shas) == 1 and name not in marks else name
    if marks.pop(name, None) is None and verdict is None:
        raise Conflict(f"job {job.id} has no mark on {name!r}; its marks: {', '.join(marks) or 'none'}")
    if len(marks) >= MAX_MARKS:
        raise Conflict(f"job {job.id} already has {MAX_MARKS} marks; submit it again with nearer ends")
    job.progress = job.progress | {"marks": marks | ({name: verdict} if verdict else {})}
    _reopen(session, job, drop_conclusions=True)
    return job


def name_of_mark(candidate: str) -> str:
    if not re.fullmatch(r"[^\s\0]{1,255}", name := candidate.strip()) or not name.isprintable():
        raise BadInput(f"candidate: {name[:80]!r} is not a commit, a version or a value")
    return name


def stop_after_the_first_look(session: Session, job: Job) -> Job:
    """Kept as a conclusion, so that continuing the job drops it and the search goes on."""
    session.add(Fact(job_id=job.id, key=ONLY_THE_FIRST_LOOK, value=True, derived=True))
    return job


def try_fixes(session: Session, job_id: str, fixes: Sequence[Fix]) -> Job:
    """Add proposed fixes. A job that has its answer tries them without searching again."""
    job = get(session, job_id, lock=True)
    added = [fix.model_dump(exclude_none=True) for fix in fixes]
    job.spec = parse_spec(job.spec | {"fixes": [*job.spec.get("fixes", []), *added]}).fields()
    _reopen(session, job, drop_conclusions=False)
    return job


def end(db: Database, session: Session, job: Job, status: Status, error: str | None = None) -> None:
    now = db.clock(session)
    job.seconds, job.started_at, job.ended_at = elapsed(job, now), None, now
    job.status, job.error = status, error
    if "callback" in job.spec:
        job.callback_due, job.callback_tries = now, 0
    job.version += 1
    session.execute(delete(Probe).filter_by(job_id=job.id))
    if status == "finished":  # with no oracle's key, these are judged afresh if the job is continued
        unjudged = update(Run).filter_by(job_id=job.id, verdict=None).execution_options(synchronize_session=False)
        reason = "The job had its result before this run was judged, so it counts for nothing."
        session.execute(unjudged.values(verdict="untestable", judgement={"reason": reason}))


def elapsed(job: Job, now: float) -> float:
    return job.seconds + (now - job.started_at if job.started_at else 0.0)


def request_plan(session: Session, job_id: str) -> None:
    plan = update(Probe).filter_by(job_id=job_id, kind="plan").execution_options(synchronize_session=False)
    session.execute(plan.filter_by(state="idle").values(state="queued", queued_at=Now()))
    session.execute(plan.filter_by(state="running").values(again=True))
    session.info["queued_work"] = True


def _reopen(session: Session, job: Job, *, drop_conclusions: bool) -> None:
    if job.pruned:
        raise Conflict(f"the runs of job {job.id} are past their retention and have been removed; submit it again")
    job.callback_due = None
    if drop_conclusions:
        job.result = None
        session.execute(delete(Fact).filter_by(job_id=job.id, derived=True))
    if job.status not in ACTIVE:
        job.status, job.error, job.refused, job.ended_at = "queued", None, False, None
    job.epoch += 1
    job.version += 1
    # A new row fences out a plan that is being made from the job as it was.
    session.execute(delete(Probe).filter_by(job_id=job.id, kind="plan"))
    session.add(Probe(job_id=job.id, kind="plan"))
    session.info["queued_work"] = True
