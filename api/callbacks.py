"""POSTs the job document to a job's `callback` when it ends, at least once."""

import hmac
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import httpx
from sqlalchemy import select, update

from bisector.access import Submitter
from bisector.api.auth import Authenticator
from bisector.errors import BadInput
from bisector.store.database import Database
from bisector.store.tables import Job
from bisector.store.views import job_document
from bisector.transport import guarded_client

log = logging.getLogger(__name__)

TIMEOUT = 10.0
# Twelve tries, 15 s apart at first and twice as far each time, outlast a night's outage.
FIRST_RETRY = 15.0
MAX_TRIES = 12
AT_ONCE = 8


class Callbacks:
    def __init__(self, db: Database, authenticator: Authenticator) -> None:
        self._db, self._authenticator = db, authenticator

    def send_due(self) -> None:
        with self._db.read() as session:
            due = select(Job.id).where(Job.callback_due <= self._db.now, ~Job.local).order_by(Job.callback_due)
            ids = session.scalars(due.limit(8 * AT_ONCE)).all()
        with ThreadPoolExecutor(AT_ONCE) as threads:
            list(threads.map(self._send, ids))

    def _send(self, job_id: str) -> None:
        db = self._db
        with db.write() as session:
            due = select(Job).where(Job.id == job_id, Job.callback_due <= db.now)
            if (job := session.scalar(due.with_for_update())) is None:
                return  # another API process has it
            # The next try is scheduled before this one is made, so that a crash in between loses nothing.
            again = db.clock(session) + FIRST_RETRY * 2**job.callback_tries
            job.callback_tries += 1
            job.callback_due = again if job.callback_tries < MAX_TRIES else None
            body = job_document(db, session, job).model_dump_json().encode()
        try:
            self._post(job, body)
        except (BadInput, httpx.HTTPError, httpx.InvalidURL) as error:
            # An httpx error would quote the URL, whose path may be a secret.
            reason = error if isinstance(error, BadInput) else type(error).__name__
            log.warning("callback %d of %d failed: %s", job.callback_tries, MAX_TRIES, reason, extra={"job": job.id})
        else:
            with db.write() as session:
                session.execute(update(Job).filter_by(id=job.id, callback_due=again).values(callback_due=None))

    def _post(self, job: Job, body: bytes) -> None:
        token = self._authenticator.named(job.owner)
        if token is None:
            raise BadInput(f"there is no token {job.owner!r} to sign it with")
        headers = {
            "Content-Type": "application/json",
            "X-Bisector-Delivery": f"{job.id}-{job.version}",
            "X-Bisector-Signature-256": "sha256=" + hmac.new(token.digest.encode(), body, "sha256").hexdigest(),
        }
        # Redirects are not followed, and the reply's body is not read.
        with (
            _deadline(TIMEOUT) as trace,
            guarded_client("callback", Submitter(job.owner, job.admin), timeout=TIMEOUT) as client,
            client.stream(
                "POST", job.spec["callback"], content=body, headers=headers, extensions={"trace": trace}
            ) as reply,
        ):
            if not reply.is_success:
                raise BadInput(f"the receiver answered {reply.status_code}")


@contextmanager
def _deadline(seconds: float) -> Iterator[Callable[[str, dict[str, Any]], None]]:
    """httpx times each read alone, so a receiver that drips its reply could hold up every other callback.

    Gives a function for httpx to trace a request with, which cuts the connection when its time is up.
    """

    def cut(connection: socket.socket) -> None:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    def trace(event: str, info: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":
            # A copy, since TLS takes the original over.
            timer = threading.Timer(
                seconds, cut, [stack.enter_context(info["return_value"].get_extra_info("socket").dup())]
            )
            stack.callback(timer.cancel)
            timer.start()

    with ExitStack() as stack:
        yield trace
