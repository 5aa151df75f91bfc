"""Claim probes, keep their leases alive, and take back those of workers that are gone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, case, exists, func, select, update
from sqlalchemy.orm import Session, aliased

from bisector.errors import Interrupted
from bisector.store import fleet, jobs
from bisector.store.clock import Now
from bisector.store.database import Database
from bisector.store.offers import serving
from bisector.store.secrets import scrub
from bisector.store.tables import Build, Job, Probe

# Waits of 0.5 s to 8 s outlast a brief fault; what lasts longer needs a person.
MAX_FAULTS = 5
FIRST_RETRY = 0.5
# Seconds that a job may wait for a slot before others must give way. Shorter turns would mostly reload models.
TURN = 10.0

_busy, _owned = aliased(Probe), aliased(Job)  # making one takes longer than the claim that uses it


@dataclass(frozen=True)
class Lease:
    probe: int
    fence: int
    job_id: str
    kind: str


def share() -> ColumnElement[int]:
    """How many slots a probe's job holds."""
    return select(func.count()).where(_busy.job_id == Probe.job_id, _holds_slot(_busy)).scalar_subquery()


def built_on(worker: str) -> ColumnElement[bool]:
    return exists().where(Build.job_id == Probe.job_id, Build.build_key == Probe.build_key, Build.worker == worker)


def claim(db: Database, worker: str, seconds: float, where: Sequence[ColumnElement[bool]]) -> Lease | None:
    """Take the most deserving queued probe that meets `where` (conditions on Probe and Job)."""
    owner_share = select(func.count()).where(_busy.job_id == _owned.id, _owned.owner == Job.owner, _holds_slot(_busy))
    since = Probe.queued_at - case((built_on(worker), TURN), else_=0)
    best = (
        select(Probe.id)
        .join(Job)
        .where(Probe.state == "queued", Probe.not_before <= db.now, *where)
        .order_by(Probe.kind != "plan", share(), owner_share.scalar_subquery(), since, Probe.id)
        .limit(1)
        .with_for_update(skip_locked=True, of=Probe)
        .correlate(None)
    )
    # One statement: a select and then an update would let two workers take the same row.
    take = (
        update(Probe)
        .where(Probe.state == "queued", Probe.id == best.scalar_subquery())
        .values(state="running", again=False, error=None, fence=Probe.fence + 1, worker=worker)
        .values(claimed_at=db.now, lease_until=db.now + seconds)
        .returning(Probe.id, Probe.fence, Probe.job_id, Probe.kind)
        .execution_options(synchronize_session=False)
    )
    with db.write() as session:
        row = session.execute(take).first()
    return Lease(*row) if row else None


def renew(db: Database, lease: Lease, seconds: float, **live: Any) -> float | None:
    """Extend the lease and publish `live` columns. Returns the run time-out, or None if the lease is lost."""
    extend = (
        update(Probe)
        .filter_by(id=lease.probe, fence=lease.fence, state="running")
        .values(lease_until=db.now + seconds, **scrub(live))
        .returning(Probe.timeout)
        .execution_options(synchronize_session=False)
    )
    with db.write() as session:
        return session.scalar(extend)


@contextmanager
def fenced(db: Database, lease: Lease) -> Iterator[tuple[Session, Job, Probe]]:
    """A transaction that happens only while the lease is held, so that nothing is ever counted twice."""
    with db.write() as session:
        job = session.get(Job, lease.job_id, with_for_update=True)
        probe = session.get(Probe, lease.probe, with_for_update=True)
        if job is None or probe is None or (probe.fence, probe.state) != (lease.fence, "running"):
            raise Interrupted("the probe was cancelled, or given to another worker")
        yield session, job, probe


def hand_back(db: Database, lease: Lease) -> None:
    with fenced(db, lease) as (session, _, probe):
        requeue(session, probe)


def fail(db: Database, lease: Lease, message: str, *, refused: bool = False) -> None:
    """Retry elsewhere or later; give up if that was tried enough, or if the mistake is the user's."""
    message = scrub(message)
    with fenced(db, lease) as (session, job, probe):
        if not refused and _pass_on(session, job, probe):
            probe.error = message
            requeue(session, probe)
        else:
            _fail(db, session, job, probe, message, refused)


def expire(db: Database, worker: str) -> None:
    """A worker that has just started holds nothing, so what its last process held need not wait for its lease."""
    with db.write() as session:
        session.execute(update(Probe).filter_by(worker=worker, state="running").values(lease_until=0))


def sweep(db: Database) -> int:
    """Take back expired leases. Returns how many."""
    with db.read() as session:
        expired = select(Probe.id, Probe.fence, Probe.job_id, Probe.kind)
        rows = session.execute(expired.where(Probe.state == "running", Probe.lease_until < db.now)).all()
    for row in rows:
        # Interrupted means that another sweeper was quicker.
        with suppress(Interrupted), fenced(db, Lease(*row)) as (session, job, probe):
            if (probe.lease_until or 0) < db.clock(session):
                _fail(db, session, job, probe, f"worker {probe.worker} stopped answering", refused=False)
    return len(rows)


def requeue(session: Session, probe: Probe) -> None:
    probe.state, probe.stage, probe.worker, probe.log = "queued", "queued", None, ""
    probe.queued_at = Now()
    session.info["queued_work"] = True


def _holds_slot(probe: type[Probe]) -> ColumnElement[bool]:
    return (probe.state == "running") & (probe.kind == "run")


def _pass_on(session: Session, job: Job, probe: Probe) -> bool:
    """Leave the probe to a worker that has not failed at it, if there is one: the fault may be the machine's."""
    tried = {*probe.failed_on.split(), probe.worker or ""}
    able = {} if job.local else serving(fleet.need(job.needs, job.hardware_class), fleet.offers(session))
    passed = bool(able.keys() - tried)
    probe.failed_on = f" {' '.join(sorted(tried))} " if passed else ""
    return passed


def _fail(db: Database, session: Session, job: Job, probe: Probe, message: str, refused: bool) -> None:
    probe.faults += 1
    probe.error, probe.refused = message, refused
    if not refused and probe.faults <= MAX_FAULTS:
        probe.not_before = db.clock(session) + FIRST_RETRY * 2 ** (probe.faults - 1)
        requeue(session, probe)
    elif probe.kind == "run" and job.result:
        probe.state = "failed"  # the next plan drops that follow-up, and keeps the answer
        jobs.request_plan(session, job.id)
    else:
        job.refused = refused
        session.flush()
        jobs.end(db, session, job, "finished" if job.result else "failed", message)
