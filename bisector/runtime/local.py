"""One job, run by this process with the caller's environment."""

import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Self

from sqlalchemy import event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from bisector import builds
from bisector.access import CALLER
from bisector.documents import ACTIVE, JobDocument
from bisector.errors import BadInput, BisectorError, Fault
from bisector.execution.locks import try_lock
from bisector.local_spec import SpecSource, load_spec
from bisector.runtime.executor import Executor
from bisector.runtime.ownership import end_abandoned, lock_file
from bisector.runtime.worker import Worker
from bisector.settings import Settings
from bisector.store import jobs, views
from bisector.store.database import Database
from bisector.store.tables import Job

POLL = 0.05  # seconds
FULL_DISK = ("SQLITE_FULL", "SQLITE_IOERR", "53100")  # the last is PostgreSQL's code for it


class LocalJob(ExitStack):
    """Runs inside its `with` block. Leaving the block early cancels the job and ends its scripts.

    A job that another process is running is only followed.
    """

    def __init__(self, start: Callable[[Database, Session], Job], slots: int, sandbox: bool | None) -> None:
        """With `sandbox` None, only an untrusted job runs in the sandbox."""
        super().__init__()
        settings = Settings.load()
        self._db, self._home = Database(settings.database), settings.home
        self.refused = self._disk_is_full = False
        self.callback(self._db.close)
        event.listen(self._db.engine, "handle_error", self._notice_full_disk)
        try:
            end_abandoned(self._db, self._home)
            with self._db.write() as session:
                job = start(self._db, session)
                self.id, sandbox = job.id, job.spec.get("untrusted", False) if sandbox is None else sandbox
                if sandbox:
                    builds.check_sandbox()
                (path := lock_file(self._home, self.id)).parent.mkdir(parents=True, exist_ok=True)
                self._is_ours = self.enter_context(try_lock(path))
        except BisectorError:
            self.close()
            raise
        except SQLAlchemyError as error:
            raise Fault(f"cannot write to the database {self._db.url}: {getattr(error, 'orig', error)}") from None
        self._worker = Worker(self._db, settings, socket.gethostname(), bool(sandbox), slots, only_job=self.id)

    @property
    def db(self) -> Database:
        return self._db

    def __enter__(self) -> Self:
        if self._is_ours:
            self.callback(builds.tidy, self._home)
            self.callback(builds.forget_job, self._home, self.id)
            self.callback(self._cancel)
            self.enter_context(Executor(self._worker))
        return self

    def document(self) -> JobDocument:
        if self._disk_is_full:  # not even the job's failure can be written down
            raise Fault(
                f"the disk that holds the database {self._db.url} is full or failing; free some space, "
                f"then go on with: bisector run --continue {self.id}"
            )
        if not self._is_ours:
            end_abandoned(self._db, self._home)
        with self._db.read() as session:
            job = jobs.get(session, self.id)
            self.refused = job.refused
            return views.job_document(self._db, session, job, reveal=True)

    def _notice_full_disk(self, context: ExceptionContext) -> None:
        error = context.original_exception
        code = getattr(error, "sqlite_errorname", None) or getattr(error, "sqlstate", None) or ""
        self._disk_is_full |= code.startswith(FULL_DISK)

    def _cancel(self) -> None:
        # If this cannot be written, the lock file stays, and the next process to look ends the job.
        with suppress(SQLAlchemyError):
            with self._db.write() as session:
                jobs.cancel(self._db, session, self.id)
            lock_file(self._home, self.id).unlink(missing_ok=True)


def run(spec: SpecSource, *, slots: int = 1, sandbox: bool | None = None) -> JobDocument:
    """Run a job to its end, from a mapping, a `JobSpec` or the path of a spec file. A mistake raises BadInput."""
    checked = load_spec(spec, trust=sandbox is False)
    with LocalJob(lambda db, session: jobs.submit(db, session, checked, CALLER), slots, sandbox) as job:
        while (document := job.document()).status in ACTIVE:
            time.sleep(POLL)
    if job.refused and not document.result:
        raise BadInput(document.error)
    return document
