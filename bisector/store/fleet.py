"""Which workers there are, what they are doing, and why a job is waiting."""

from datetime import UTC, datetime

from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from bisector.documents import ACTIVE
from bisector.spec import Requires
from bisector.store.clock import Now
from bisector.store.offers import Need, Offer, serving
from bisector.store.readers import EVERYTHING, ReadRights
from bisector.store.redaction import Redactor
from bisector.store.tables import Job, Machine, Probe


class Task(BaseModel):
    job: str = Field(description="The job's id")
    label: str = Field(description="What is being tested")
    stage: str = Field(description="checkout, download, setup, build or run")
    seconds: float = Field(description="Since it began")


class WorkerDocument(Offer):
    online: bool = Field(description="It has been heard from lately")
    seen_at: datetime = Field(description="When that last was")
    doing: list[Task] = Field(description="Its probes under way")


def announce(session: Session, offer: Offer, seconds: float) -> None:
    """The worker counts as online for `seconds` more."""
    now = session.execute(select(Now())).scalar_one()
    session.merge(Machine(name=offer.name, offer=offer.model_dump(), seen_at=now, alive_until=now + seconds))


def offers(session: Session) -> list[Offer]:
    """Those of the workers that are online."""
    rows = session.scalars(select(Machine.offer).where(Machine.alive_until > Now()).order_by(Machine.name))
    return [Offer.model_validate(offer) for offer in rows]


def need(needs: str, hardware_class: str | None) -> Need:
    """From a job's columns of these names."""
    return Need(Requires.model_validate_json(needs), hardware_class)


def worker_documents(session: Session, rights: ReadRights = EVERYTHING) -> list[WorkerDocument]:
    now = session.execute(select(Now())).scalar_one()
    running = select(Probe).join(Job).where(Probe.state == "running", Probe.kind == "run").order_by(Probe.id)
    probes = session.scalars(running.where(rights.condition(session))).all()

    def label(probe: Probe) -> str:
        return Redactor(session.get_one(Job, probe.job_id).spec).text(probe.label)

    return [
        WorkerDocument(
            **machine.offer,
            online=machine.alive_until > now,
            seen_at=datetime.fromtimestamp(machine.seen_at, UTC),
            doing=[
                Task(job=p.job_id, label=label(p), stage=p.stage, seconds=round(now - (p.claimed_at or now), 1))
                for p in probes
                if p.worker == machine.name
            ],
        )
        for machine in session.scalars(select(Machine).order_by(Machine.name))
    ]


def waiting_for(session: Session, job: Job) -> str | None:
    """A sentence, if none of the job's work is under way."""
    if job.status not in ACTIVE or job.local:
        return None
    probes = session.execute(select(Probe.state, Probe.kind, Probe.error).filter_by(job_id=job.id)).all()
    queued = [probe for probe in probes if probe.state == "queued"]
    if not queued or any(probe.state == "running" for probe in probes):
        return None
    wanted, online = need(job.needs, job.hardware_class), offers(session)
    if not serving(wanted, online):
        problems = [f"{offer.name}: {problem}" for offer in online for problem in offer.problems()]
        state = "none of those online can serve it" if online else "none is online"
        return f"Waiting for {wanted}; {state}" + (f" ({'; '.join(problems)})" if problems else "")
    runs = [probe for probe in queued if probe.kind == "run"]
    if error := next((probe.error for probe in (runs if job.runs else queued) if probe.error), None):
        return f"Waiting to try again after a fault: {error}"
    return "Waiting for a free slot" if runs or job.status == "queued" else None
