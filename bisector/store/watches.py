"""The tables of watches, and of the checks that they have made."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, ForeignKey, Index, exists, select
from sqlalchemy.orm import Mapped, Session, mapped_column

from bisector.store.tables import AnyText, Base, Job

PASSED = "The check passed: nothing was found wrong with this version."


class Watch(Base):
    __tablename__ = "watches"
    __table_args__ = (Index(None, "due"), Index(None, "owner", "name", unique=True))

    id: Mapped[str] = mapped_column(primary_key=True)
    owner: Mapped[str]
    name: Mapped[str | None]  # what people call it; its key in .github/bisector.yml, if it was declared there
    spec: Mapped[dict[str, Any]]
    every: Mapped[float]
    created_at: Mapped[float]
    due: Mapped[float | None]  # of its next look at the branch; None once it has stopped
    paused: Mapped[bool] = mapped_column(default=False)
    looked_at: Mapped[float | None]
    forced: Mapped[bool] = mapped_column(default=False)  # a person asked for that look
    state: Mapped[dict[str, Any]] = mapped_column(default=dict)  # a `WatchState`
    error: Mapped[str | None] = mapped_column(AnyText)  # why its last look came to nothing, or why it stopped
    issue_repo: Mapped[str | None]  # OWNER/REPO on GitHub, where it reports
    issue: Mapped[int | None]  # the issue there, once it has been given or has opened one


class Check(Base):
    """One version that a watch tested, with the job that tested it."""

    __tablename__ = "watch_checks"
    __table_args__ = (Index(None, "watch_id"), Index(None, "job_id"), Index(None, "verdict"))

    id: Mapped[int] = mapped_column(primary_key=True)
    watch_id: Mapped[str] = mapped_column(ForeignKey("watches.id", ondelete="CASCADE"))
    job_id: Mapped[str] = mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"))
    candidate: Mapped[str]
    created_at: Mapped[float]
    verdict: Mapped[str] = mapped_column(default="pending")  # then good, bad or unknown
    value: Mapped[float | None]  # the figure that the oracle read, if it reads one
    figures: Mapped[dict[str, Any]] = mapped_column(default=dict)  # its speed and memory, by name
    accepted: Mapped[bool] = mapped_column(default=False)  # a person made this version the baseline
    event: Mapped[str | None]  # broken or fixed, if this check is one to report
    unreported: Mapped[bool] = mapped_column(default=False)  # its event has yet to be queued for GitHub


def is_check(job: Any = Job) -> ColumnElement[bool]:
    """Whether a watch made the job, and is still waiting for it. `job` is the table, or an alias of it."""
    return exists().where(Check.job_id == job.id, Check.verdict == "pending").correlate_except(Check)


def watches_of(session: Session, job_ids: Sequence[str]) -> dict[str, str]:
    """For each of these jobs that is a check, its watch."""
    rows = session.execute(select(Check.job_id, Check.watch_id).where(Check.job_id.in_(job_ids)))
    return {row.job_id: row.watch_id for row in rows}
