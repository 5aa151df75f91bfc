"""What a job has cost so far."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from bisector.capture import Capture
from bisector.documents import Cost
from bisector.spec import space_of
from bisector.store import journal
from bisector.store.tables import Build, Job

SOURCE_BUILDS = "source builds"  # the search among the commits between two published versions
SERVING = "serving"  # a fact: the starts of a server and the tokens so far


def add_serving(session: Session, job_id: str, capture: Capture) -> None:
    """With the job's row locked."""
    tokens = sum(reply.completion_tokens or 0 for reply in (*capture.replies, *(capture.extra_replies or ())))
    if capture.started_server or tokens:
        so_far = _serving(session, job_id)
        totals = {
            "server_starts": so_far["server_starts"] + capture.started_server,
            "tokens": so_far["tokens"] + tokens,
        }
        journal.add_facts(session, job_id, {SERVING: (totals, False)})


def cost_of(session: Session, job: Job, seconds: float) -> Cost:
    """A worker prepares a download as it does a build, but nobody would call it one."""
    unpacked = downloads = 0
    if space_of(job.spec).downloads and not job.spec.get("build"):
        fetched = Build.job_id == job.id, Build.fresh, ~Build.search.startswith(SOURCE_BUILDS)
        # A version that is unpacked again, to verify the answer, is still one download.
        query = select(func.count(), func.count(Build.candidate.distinct())).where(*fetched)
        unpacked, downloads = session.execute(query).one()
    return Cost(
        builds=job.builds - unpacked,
        downloads=downloads,
        runs=job.runs,
        seconds=round(seconds, 2),
        **_serving(session, job.id),
    )


def _serving(session: Session, job_id: str) -> dict[str, int]:
    fact = journal.fact(session, job_id, SERVING)
    return dict(fact.value) if fact else {"server_starts": 0, "tokens": 0}
