"""The jobs that `bisector run` made, read from this machine's database as a `Client` reads a service's."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from difflib import get_close_matches
from typing import Any

from sqlalchemy import select

from bisector.access import CALLER
from bisector.client import Client, path_of
from bisector.documents import JobDocument, RunDocument
from bisector.errors import BadInput, Fault
from bisector.runtime.ownership import end_abandoned
from bisector.settings import Settings
from bisector.store import jobs, views
from bisector.store.database import Database
from bisector.store.listing import JobFilter, JobPage, list_jobs
from bisector.store.readers import EVERYTHING
from bisector.store.tables import Job

RUNS_AT_ONCE = 20


class LocalJobs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def ids(self) -> list[str]:
        with self._db.read() as session:
            return list(session.scalars(select(Job.id).where(Job.local)))

    def get(self, job: str) -> JobDocument:
        end_abandoned(self._db, Settings.load().home)  # also while it is followed
        with self._db.read() as session:
            return views.job_document(self._db, session, jobs.get(session, _id(job)), reveal=True)

    def runs(self, job: str, after: int = 0) -> Iterator[RunDocument]:
        while True:
            with self._db.read() as session:
                runs = views.run_documents(session, _id(job), after, RUNS_AT_ONCE, reveal=True)
            if not runs:
                return
            yield from runs
            after = runs[-1].number

    def cancel(self, job: str) -> JobDocument:
        with self._db.write() as session:
            jobs.cancel(self._db, session, _id(job))
        return self.get(job)


@contextmanager
def keeper_of(job: str) -> Iterator[LocalJobs | Client]:
    """This machine's database if `bisector run` made the job, and otherwise the service, if there is one to ask."""
    with _database() as db:
        ids = LocalJobs(db).ids() if db else []
        if db and _id(job) in ids:
            yield LocalJobs(db)
            return
    # Ids are random, so one that nearly matches was mistyped, or cut short.
    close = [one for one in ids if one.startswith(_id(job))] or get_close_matches(_id(job).lower(), ids, 1, 0.7)
    if "://" not in job and (close or not _has_a_service()):
        advice = (
            f"did you mean {close[0]}?" if close else "`bisector status` lists those, and BISECTOR_URL names a service"
        )
        raise BadInput(f"no job {job!r} was run on this machine; {advice}")
    with Client() as service:
        yield service


def newest(limit: int) -> dict[str, Any]:
    """A page of the list of jobs. Without a service to ask, it is of those that were run here."""
    unreachable = None
    if _has_a_service():
        try:
            with Client() as service:
                return dict(service.ask("GET", "/jobs", params={"limit": limit}))
        except Fault as error:
            unreachable = error
    page = JobPage(jobs=[], next=None)
    with _database() as db:
        if db:
            with db.read() as session:
                page = list_jobs(session, JobFilter(owner=CALLER.name, limit=limit), EVERYTHING)
    if unreachable and not page.jobs:
        raise unreachable
    if unreachable:
        print(f"Listing only the jobs that were run here: {unreachable}", file=sys.stderr)
    return page.model_dump(mode="json")


def _has_a_service() -> bool:
    """`bisector serve` leaves its token in the home folder."""
    settings = Settings.load()
    return bool("url" in settings.model_fields_set or settings.token or (settings.home / "token").exists())


@contextmanager
def _database() -> Iterator[Database | None]:
    """Opening a database makes it, which a mere client of a service should not do."""
    settings, db = Settings.load(), None
    if settings.database_url or (settings.home / "bisector.db").exists():
        with suppress(Fault):  # the service may answer all the same
            db = Database(settings.database)
            end_abandoned(db, settings.home)
    with closing(db) if db else nullcontext():
        yield db


def _id(job: str) -> str:
    return path_of(job).rpartition("/")[2]
