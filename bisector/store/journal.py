"""A job's observations: what a planning step reads, and what it and the probes write."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from bisector.capture import Capture
from bisector.store.secrets import scrub
from bisector.store.tables import Build, Fact, Job, Probe, Run

PROVISIONAL = "provisional"  # a fact: the likely answer, as the job document shows it
REFUTED_BUILDS = "refuted builds"  # a fact: the keys of the builds that a job has found to be broken


@dataclass
class Observation:
    """A run without its logs."""

    number: int
    search: str
    candidate: str
    target_key: str
    stage: str
    seconds: float
    hardware: str
    oracle_key: str | None
    verdict: str | None
    correction: str | None
    worker: str

    def __post_init__(self) -> None:
        self.target_key, _, rebuild = self.target_key.partition("+")
        self.rebuild = int(rebuild or 0)


def stored_key(target_key: str, rebuild: int) -> str:
    """What a run's row says of its target, which includes the build where that was not the ordinary one."""
    return f"{target_key}+{rebuild}" if rebuild else target_key


def observations(session: Session, job_id: str, after: int) -> list[Observation]:
    columns = [getattr(Run, name) for name in Observation.__annotations__]
    query = select(*columns).where(Run.job_id == job_id, Run.number > after).order_by(Run.number)
    return [Observation(*row) for row in session.execute(query)]


def capture(session: Session, job_id: str, number: int) -> Capture:
    return Capture.from_json(session.scalars(select(Run.capture).filter_by(job_id=job_id, number=number)).one())


def run_probes(session: Session, job_id: str) -> Sequence[Probe]:
    return session.scalars(select(Probe).filter_by(job_id=job_id, kind="run").order_by(Probe.id)).all()


def builds(session: Session, job_id: str) -> Sequence[Build]:
    return session.scalars(select(Build).filter_by(job_id=job_id)).all()


def earlier_builds(session: Session, job_id: str, family: str) -> list[tuple[str, str, float]]:
    """The candidate, key and cost of each build that other jobs made in the same way. Workers may still have them."""
    columns = select(Build.candidate, Build.build_key, Build.seconds)
    rows = session.execute(columns.where(Build.family == family, Build.job_id != job_id, Build.fresh))
    return [(candidate, key, seconds) for candidate, key, seconds in rows]


def refuted_builds(session: Session, job_id: str) -> dict[str, list[str]]:
    """For each other job that found builds to be broken, their keys."""
    rows = session.execute(select(Fact.job_id, Fact.value).where(Fact.key == REFUTED_BUILDS, Fact.job_id != job_id))
    return {other: keys for other, keys in rows if keys}


def fact(session: Session, job_id: str, key: str) -> Fact | None:
    return session.get(Fact, (job_id, key))


def known_fact(session: Session, job_id: str, key: str) -> Any:
    return session.get_one(Fact, (job_id, key)).value


def add_run(session: Session, job: Job, probe: Probe, captured: Capture, **columns: str) -> None:
    """The job's row is locked, so runs are numbered in the order in which they become visible."""
    job.runs += 1
    job.version += 1
    columns = {"label": probe.label} | columns | {"job_id": job.id, "search": probe.search, "stage": captured.stage}
    stored = scrub(captured.to_json(), job.spec) | {"stage": captured.stage}
    session.add(Run(number=job.runs, seconds=captured.seconds, capture=stored, **columns))


def add_build(session: Session, job: Job, build: Build) -> None:
    if known := session.get(Build, (build.job_id, build.build_key, build.worker)):
        known.fresh |= build.fresh
    else:
        build.notes = scrub(build.notes)
        session.add(build)
    job.builds += build.fresh


def add_facts(session: Session, job_id: str, facts: dict[str, tuple[Any, bool]]) -> None:
    rows = [
        {"job_id": job_id, "key": key, "value": value, "derived": derived} for key, (value, derived) in facts.items()
    ]
    if rows:
        session.execute(delete(Fact).where(Fact.job_id == job_id, Fact.key.in_(facts)))  # those that are revised
        session.execute(insert(Fact).execution_options(render_nulls=True), rows)  # None is an answer too


def set_verdicts(session: Session, job_id: str, verdicts: dict[int, dict[str, Any]]) -> None:
    if verdicts:
        session.execute(update(Run), [{"job_id": job_id, "number": n, **columns} for n, columns in verdicts.items()])


def replace_probes(
    session: Session, job_id: str, cancel: Collection[int], new: Sequence[Probe], timeout: float
) -> None:
    """A worker finds at its next heartbeat that its probe is gone, or that the time-out has changed."""
    if cancel:
        session.execute(delete(Probe).where(Probe.id.in_(cancel)))
    session.add_all(new)
    mine = update(Probe).where(Probe.job_id == job_id, Probe.kind == "run", Probe.timeout != timeout)
    session.execute(mine.values(timeout=timeout).execution_options(synchronize_session=False))
    if new:
        session.info["queued_work"] = True
