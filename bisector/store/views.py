"""Rows as documents."""

import json
import re
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session, undefer

from bisector.capture import Capture
from bisector.documents import ACTIVE, PASSING, Activity, JobDocument, RunDocument
from bisector.store import journal
from bisector.store.costs import cost_of
from bisector.store.database import Database
from bisector.store.fleet import waiting_for
from bisector.store.jobs import elapsed, get
from bisector.store.redaction import Redactor, redacted
from bisector.store.tables import Job, Probe, Run
from bisector.store.watches import PASSED, watches_of


def job_document(db: Database, session: Session, job: Job, *, reveal: bool = False) -> JobDocument:
    """Without `reveal`, credentials in URLs and the values of `env` are hidden."""
    now = db.clock(session) if job.status in ACTIVE else 0.0
    waiting = waiting_for(session, job)
    watch = watches_of(session, [job.id]).get(job.id)
    passed = {"summary": PASSED, "next_step": None} if watch and job.outcome in PASSING else {}
    written = {
        "error": job.error,
        "result": job.result and job.result | passed,
        "provisional": likely.value if (likely := journal.fact(session, job.id, journal.PROVISIONAL)) else None,
        "progress": job.progress | {"doing": waiting} if waiting else job.progress,
        "activity": _activity(session, job, now) if job.status in ACTIVE else [],
    }
    return JobDocument.model_validate(
        shown(written, job, reveal)
        | {
            "id": job.id,
            "status": job.status,
            "watch": watch,
            "spec": job.spec if reveal else redacted(job.spec),
            "cost": cost_of(session, job, elapsed(job, now)),
            "created_at": datetime.fromtimestamp(job.created_at, UTC),
            "ended_at": datetime.fromtimestamp(job.ended_at, UTC) if job.ended_at else None,
            "version": job.version,
        }
    )


def run_documents(
    session: Session, job_id: str, after: int = 0, limit: int = 100, *, reveal: bool = False
) -> list[RunDocument]:
    query = select(Run).where(Run.job_id == job_id, Run.number > after).order_by(Run.number).limit(limit)
    runs = [_run(run) for run in session.scalars(query.options(undefer(Run.capture), undefer(Run.judgement)))]
    return [RunDocument.model_validate(run) for run in shown(runs, get(session, job_id), reveal)]


def run_rows(session: Session, job: Job, *where: ColumnElement[bool], limit: int, reveal: bool) -> list[dict[str, Any]]:
    """The latest runs that meet the conditions, without their logs."""
    query = select(Run).where(Run.job_id == job.id, *where).order_by(Run.number.desc()).limit(limit)
    rows: list[dict[str, Any]] = shown(
        list(map(_row, session.scalars(query.options(undefer(Run.judgement))))), job, reveal
    )
    return rows


def shown(written: Any, job: Job, reveal: bool) -> Any:
    """All that a job has written leaves the store through here."""
    # A broken engine's JSON may hold half of a surrogate pair, which no reply could carry.
    written = json.loads(re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(written, ensure_ascii=False)))
    return written if reveal else Redactor(job.spec).data(written)


def _activity(session: Session, job: Job, now: float) -> list[dict[str, Any]]:
    query = select(Probe).where(Probe.job_id == job.id, Probe.kind == "run", Probe.state.in_(ACTIVE))
    return [
        Activity(
            probe=probe.id,
            label=probe.label,
            stage=probe.stage,
            worker=probe.worker,
            seconds=round(now - (probe.claimed_at or now), 1) if probe.state == "running" else 0,
            log=probe.log,
        ).model_dump()
        for probe in session.scalars(query.order_by(Probe.id))
    ]


def _row(run: Run) -> dict[str, Any]:
    return {name: getattr(run, name) for name in ("number", "search", "candidate", "label", "seconds")} | {
        "verdict": run.correction or run.verdict,
        "corrected": run.correction is not None,
        "reason": (run.judgement or {}).get("reason", ""),
    }


def _run(run: Run) -> dict[str, Any]:
    capture, judgement = Capture.from_json(run.capture), run.judgement or {}
    return (
        _row(run)
        | {name: getattr(capture, name) for name in ("stage", "seed", "exit_code", "signal", "timed_out", "log")}
        | {"text": judgement.get("text", ""), "score": judgement.get("score"), "span": judgement.get("span")}
        | {"worker": run.worker, "hardware": run.hardware}
    )
