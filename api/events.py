"""Server-sent events. One thread watches every followed job, so a stream costs no thread and no query of its own."""

import asyncio
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass

from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from sqlalchemy import select
from sqlalchemy.orm import Session

from bisector.api.auth import Authenticator, Principal
from bisector.api.errors import TooMany
from bisector.documents import ACTIVE
from bisector.store import jobs
from bisector.store.clock import Now
from bisector.store.database import Database
from bisector.store.tables import Job, Machine, Probe
from bisector.store.views import job_document

POLL = 0.5  # workers publish their live logs once a second
KEEP_ALIVE = 15.0  # proxies drop a connection that is silent for a minute


@dataclass(frozen=True)
class Event:
    version: int
    text: str
    last: bool


@dataclass
class Feed:
    """The latest event of one job, shared by all its listeners who may see the same."""

    listeners: int = 0
    event: Event | None = None
    fingerprint: object = None


class Feeds:
    def __init__(self, db: Database, authenticator: Authenticator, limit: int) -> None:
        self._db, self._authenticator, self._limit = db, authenticator, limit
        self._feeds: dict[tuple[str, bool], Feed] = defaultdict(Feed)
        self._lock = threading.Lock()
        self._closed = False

    @property
    def listeners(self) -> int:
        with self._lock:
            return sum(feed.listeners for feed in self._feeds.values())

    def respond(self, job_id: str, reveal: bool, who: Principal) -> StreamingResponse:
        if self.listeners >= self._limit:
            raise TooMany(f"the limit of {self._limit:,} open event streams is reached; poll the job instead", 30)
        with self._db.read() as session:
            first = self._event(session, job_id, reveal)
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        return StreamingResponse(self._stream((job_id, reveal), first, who), 200, headers, "text/event-stream")

    def close(self) -> None:
        """End every stream, or the server would wait for them when it shuts down."""
        self._closed = True

    def watch(self) -> None:
        with self._lock:
            feeds = dict(self._feeds)
        if not feeds:
            return
        with self._db.read() as session:
            fingerprints = _fingerprints(session, {job_id for job_id, _ in feeds})
            for (job_id, reveal), feed in feeds.items():
                if feed.fingerprint != fingerprints[job_id]:
                    feed.event, feed.fingerprint = self._event(session, job_id, reveal), fingerprints[job_id]

    def _event(self, session: Session, job_id: str, reveal: bool) -> Event:
        document = job_document(self._db, session, jobs.get(session, job_id), reveal=reveal)
        text = f"id: {document.version}\ndata: {document.model_dump_json()}\n\n"
        return Event(document.version, text, last=document.status not in ACTIVE)

    async def _stream(self, key: tuple[str, bool], sent: Event, who: Principal) -> AsyncIterator[str]:
        with self._lock:
            feed = self._feeds[key]
            feed.listeners += 1
        try:
            checked = time.monotonic()
            yield sent.text
            while not (sent.last or self._closed):
                await asyncio.sleep(POLL / 2)
                if (event := feed.event) and event != sent and event.version >= sent.version:
                    sent = event
                    yield sent.text
                if time.monotonic() - checked > KEEP_ALIVE:
                    if not await run_in_threadpool(self._authenticator.may_still_read, who, key[0]):
                        return  # its token or its grant has been revoked
                    checked = time.monotonic()
                    yield ": still here\n\n"
        finally:
            with self._lock:
                feed.listeners -= 1
                if not feed.listeners:
                    del self._feeds[key]


def _fingerprints(session: Session, ids: Collection[str]) -> dict[str, list[object]]:
    """For each job, something cheap that changes when its document does."""
    online = session.scalars(select(Machine.name).where(Machine.alive_until > Now()).order_by(Machine.name)).all()
    versions = session.execute(select(Job.id, Job.version, Job.status).where(Job.id.in_(ids)))
    fingerprints: dict[str, list[object]] = {job.id: [job.version, job.status, online] for job in versions}
    probes = select(Probe.job_id, Probe.id, Probe.state, Probe.stage, Probe.log).where(Probe.kind == "run")
    for probe in session.execute(probes.where(Probe.job_id.in_(ids)).order_by(Probe.id)):
        fingerprints[probe.job_id].append((probe.id, probe.state, probe.stage, zlib.crc32(probe.log.encode())))
    return fingerprints
