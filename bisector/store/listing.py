"""The paged list of jobs, newest first."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import BaseModel, Field
from sqlalchemy import select, tuple_
from sqlalchemy.orm import Session, defer

from bisector.documents import PASSING, Cost, Outcome, Status
from bisector.errors import BadInput
from bisector.plugins import installed
from bisector.spec import space_of
from bisector.store.clock import Now
from bisector.store.jobs import elapsed
from bisector.store.readers import ReadRights
from bisector.store.tables import Job
from bisector.store.views import shown
from bisector.store.watches import PASSED, watches_of

NO_NUL = r"^[^\x00]*$"  # PostgreSQL cannot even compare such text


class JobFilter(BaseModel):
    status: Status | None = Field(None, description="Only jobs in this state")
    outcome: Outcome | None = Field(None, description="Only jobs with this outcome")
    owner: str | None = Field(None, max_length=200, pattern=NO_NUL, description="The name of a token")
    q: str = Field("", max_length=200, pattern=NO_NUL, description="Words in its title or answer, or its link")
    after: str | None = Field(None, max_length=40, pattern=NO_NUL, description="The `next` of the page before")
    before: str | None = Field(None, max_length=40, pattern=NO_NUL, description="The `previous` of the page after")
    limit: int = Field(50, ge=1, le=200, description="The most jobs on a page")


class JobSummary(BaseModel):
    id: str = Field(description="Its id")
    status: Status = Field(description="As in the job document")
    owner: str = Field(description="The name of the token that submitted it")
    public: bool = Field(description="Anyone may read it")
    repo: str | None = Field(None, description="From its spec")
    package: str | None = Field(None, description="From its spec")
    parameter: str | None = Field(None, description="From its spec")
    subject: str = Field("", description="What is searched, in a few words")
    good: str | list[str] | None = Field(None, description="From its spec")
    bad: str | None = Field(None, description="From its spec")
    issue: str | None = Field(None, description="From its spec")
    watch: str | None = Field(None, description="The id of the watch that made it as a check")
    outcome: Outcome | None = Field(description="Null until it has a result")
    summary: str | None = Field(None, description="The answer, in a few sentences")
    culprit: str | None = Field(None, description="The culprit's id")
    title: str | None = Field(None, description="The culprit's title")
    error: str | None = Field(None, description="Why it failed")
    cost: Cost = Field(description="What it has spent")
    created_at: datetime = Field(description="When it was submitted")
    ended_at: datetime | None = Field(description="Null until it ends")


class JobPage(BaseModel):
    jobs: list[JobSummary] = Field(description="Newest first")
    next: str | None = Field(description="Pass it as `after` for the next page; null on the last")
    previous: str | None = Field(None, description="Pass it as `before` for the newer page; null on the first")


def list_jobs(session: Session, wanted: JobFilter, rights: ReadRights) -> JobPage:
    query = select(Job).options(defer(Job.spec), defer(Job.result), defer(Job.progress))
    query = query.filter_by(**wanted.model_dump(include={"status", "outcome", "owner"}, exclude_none=True))
    query = query.where(*(Job.search_text.contains(word, autoescape=True) for word in _words(wanted.q)))
    query = query.where(rights.condition(session))
    if wanted.after and wanted.before:
        raise BadInput("give either 'after' or 'before', not both")
    if edge := wanted.after or wanted.before:
        # A page starts at a job, not at an offset, so new jobs never shift it.
        moment = session.scalar(select(Job.created_at).filter_by(id=edge))
        if moment is None:
            raise BadInput(f"{'after' if wanted.after else 'before'}: {edge!r} is not the edge of a page")
        place = tuple_(Job.created_at, Job.id)
        query = query.where(place < (moment, edge) if wanted.after else place > (moment, edge))
    order = (Job.created_at, Job.id) if wanted.before else (Job.created_at.desc(), Job.id.desc())
    found = session.scalars(query.order_by(*order).limit(wanted.limit + 1)).all()
    now, more = session.execute(select(Now())).scalar_one(), len(found) > wanted.limit
    watches = watches_of(session, [job.id for job in found])
    page = [_summary(job, now, watches.get(job.id)) for job in found[: wanted.limit]][:: -1 if wanted.before else 1]
    older, newer = (True, more) if wanted.before else (more, bool(wanted.after))
    return JobPage(
        jobs=page, next=page[-1].id if page and older else None, previous=page[0].id if page and newer else None
    )


def owners(session: Session, rights: ReadRights) -> Sequence[str]:
    return session.scalars(select(Job.owner).where(rights.condition(session)).distinct().order_by(Job.owner)).all()


def _words(search: str) -> list[str]:
    """People paste a job's link, or its title, which joins its ends as `v1,v2..v3` and names an end that is unset."""
    search = re.sub(r"\S*/jobs/(\w+)\S*", r"\1", search.lower())
    unset = {space.newest.lower() for space in installed("spaces").values()}
    search = re.sub(r"\.\.+(\S*)", lambda end: " " if end[1] in unset else f" {end[1]}", search)
    return search.replace(",", " ").split()


def _summary(job: Job, now: float, watch: str | None) -> JobSummary:
    return JobSummary.model_validate(
        job.brief
        | {name: getattr(job, name) for name in ("id", "status", "owner", "public", "outcome")}
        | ({"summary": PASSED} if watch and job.outcome in PASSING else {})
        | {
            "watch": watch,
            "subject": space_of(job.brief).title(job.brief),
            "error": job.error and shown(job.error, job, reveal=False),  # only then is the spec loaded
            "cost": Cost(builds=job.builds, runs=job.runs, seconds=round(elapsed(job, now), 2)),
            "created_at": datetime.fromtimestamp(job.created_at, UTC),
            "ended_at": datetime.fromtimestamp(job.ended_at, UTC) if job.ended_at else None,
        }
    )
