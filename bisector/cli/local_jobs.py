"""The jobs that `bisector run` made, read from this machine's database as a `Client` reads a service's."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any

from sqlalchemy import select

from bisector.access import CALLER
from bisector.client import Client, path_of
from bisector.documents import JobDocument, RunDocument
from bisector.errors import Fault
from bisector.settings import Settings
from bisector.store import jobs, views
from bisector.store.database import Database
from bisector.store.listing import JobFilter, list_jobs
from bisector.store.readers import EVERYTHING
from bisector.store.tables import Job

RUNS_AT_ONCE = 20


class LocalJobs:
    def __init__(self, db: Database) -> None:
        self._db = db

    def holds(self, job: str) -> bool:
        with self._db.read() as session:
            return bool(session.scalar(select(Job.local).filter_by(id=_id(job))))

    def get(self, job: str) -> JobDocument:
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
    """This machine's database if `bisector run` made the job, and otherwise the service."""
    with _database() as db:
        if db and (local := LocalJobs(db)).holds(job):
            yield local
            return
    with Client() as service:
        yield service


def newest(limit: int) -> dict[str, Any]:
    """A page of the list of jobs. Without a service to ask, it is of those that were run here."""
    try:
        with Client() as service:
            return dict(service.ask("GET", "/jobs", params={"limit": limit}))
    except Fault as unreachable:
        with _database() as db:
            if db is None:
                raise
            with db.read() as session:
                page = list_jobs(session, JobFilter(owner=CALLER.name, limit=limit), EVERYTHING)
        if not page.jobs:
            raise
        print(f"Listing only the jobs that were run here: {unreachable}", file=sys.stderr)
        return page.model_dump(mode="json")


@contextmanager
def _database() -> Iterator[Database | None]:
    """Opening a database makes it, which a mere client of a service should not do."""
    settings, db = Settings.load(), None
    if settings.database_url or (settings.home / "bisector.db").exists():
        with suppress(Fault):  # the service may answer all the same
            db = Database(settings.database)
    with closing(db) if db else nullcontext():
        yield db


def _id(job: str) -> str:
    return path_of(job).rpartition("/")[2]
