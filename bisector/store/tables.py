"""The tables. Times are seconds since the epoch on the database's clock."""

import json
import zlib
from typing import Any, ClassVar

from sqlalchemy import JSON, Dialect, Double, ForeignKey, Index, LargeBinary, MetaData, Text, TypeDecorator
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, validates

from bisector.spec import space_of
from bisector.store.clock import Now
from bisector.store.redaction import Redactor


class Packed(TypeDecorator[Any]):
    """Compressed JSON, for logs and other values that are large or may not be valid Unicode."""

    impl = LargeBinary
    cache_ok = True
    should_evaluate_none = True  # None is a value like any other

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes:
        return zlib.compress(json.dumps(value).encode(), 1)

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else json.loads(zlib.decompress(value))


class AnyText(TypeDecorator[str]):
    """Text that may come from outside. Databases refuse NUL characters and unpaired surrogates."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.encode(errors="replace").decode().replace("\0", "")


class Base(DeclarativeBase):
    # SQLite can only alter a constraint that has a name.
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {str: Text, float: Double, dict[str, Any]: JSON(none_as_null=True)}


def job_key(*, primary: bool = False) -> Mapped[str]:
    return mapped_column(ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=primary)


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "owner", "idempotency_key", unique=True),
        Index(None, "created_at"),
        Index(None, "status", "created_at"),
        Index(None, "owner", "status"),
        Index(None, "callback_due"),
        Index(None, "ended_at"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    status: Mapped[str] = mapped_column(default="queued")
    spec: Mapped[dict[str, Any]]
    result: Mapped[dict[str, Any] | None]
    progress: Mapped[dict[str, Any]] = mapped_column(default=dict)
    error: Mapped[str | None] = mapped_column(AnyText)
    refused: Mapped[bool] = mapped_column(default=False)  # the error is the user's mistake, not our fault
    version: Mapped[int] = mapped_column(default=0)
    epoch: Mapped[int] = mapped_column(default=0)  # grows when a person changes the job, outdating workers' memory

    owner: Mapped[str]
    admin: Mapped[bool]
    local: Mapped[bool]  # belongs to one `bisector run`; no service may claim it
    public: Mapped[bool]
    audience: Mapped[str | None]  # the other submitters who may read it, as " name name "; None until a worker has said
    idempotency_key: Mapped[str | None]

    builds: Mapped[int] = mapped_column(default=0)
    runs: Mapped[int] = mapped_column(default=0)  # a build that failed counts as one untestable run
    seconds: Mapped[float] = mapped_column(default=0.0)  # spent before `started_at`
    created_at: Mapped[float]
    started_at: Mapped[float | None]  # set while the clock of its budget is running
    ended_at: Mapped[float | None]

    needs: Mapped[str] = mapped_column(default="{}")  # the spec's `requires`, as JSON that SQL can compare
    hardware_class: Mapped[str | None]  # set by its first run probe; every later one stays on it
    callback_due: Mapped[float | None]
    callback_tries: Mapped[int] = mapped_column(default=0)
    pruned: Mapped[bool] = mapped_column(default=False)  # retention has removed its runs

    # Copied from the spec and the result without their secrets, so that a listing reads neither.
    brief: Mapped[dict[str, Any]] = mapped_column(default=dict)
    outcome: Mapped[str | None]
    search_text: Mapped[str] = mapped_column(AnyText, default="")

    @validates("spec", "result")
    def _summarise(self, name: str, value: dict[str, Any] | None) -> dict[str, Any] | None:
        spec = (value if name == "spec" else self.spec) or {}
        result = (value if name == "result" else self.result) or {}
        culprit = result.get("culprit") or {}
        space = space_of(spec)
        brief = {field: spec.get(field) for field in ("repo", "good", "bad", "issue")}
        brief[space.name] = space.searched(spec)
        brief |= {"summary": result.get("summary"), "culprit": culprit.get("id"), "title": culprit.get("title")}
        self.brief = Redactor(spec).data(brief)
        self.outcome = result.get("outcome")
        self.search_text = " ".join(str(item) for item in (self.id, self.owner, *self.brief.values()) if item).lower()
        self.needs = json.dumps(spec.get("requires", {}), sort_keys=True)
        return value


class Probe(Base):
    """A piece of work under a lease. Each job has one of kind `plan`, which is queued again after every `run`."""

    __tablename__ = "probes"
    __table_args__ = (Index(None, "state"), Index(None, "job_id", "kind"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[str] = job_key()
    kind: Mapped[str]
    state: Mapped[str] = mapped_column(default="queued")  # queued, running, idle (plan) or failed; else deleted
    again: Mapped[bool] = mapped_column(default=False)  # news came while the plan was being made

    search: Mapped[str] = mapped_column(default="")
    label: Mapped[str] = mapped_column(default="")
    target: Mapped[Any] = mapped_column(Packed, default=None, nullable=True)
    build_key: Mapped[str] = mapped_column(default="")
    seeds: Mapped[list[int]] = mapped_column(JSON, default=list)  # one for each run still to do
    timeout: Mapped[float] = mapped_column(default=0.0)
    allowance: Mapped[float] = mapped_column(default=0.0)  # seconds left in the budget

    fence: Mapped[int] = mapped_column(default=0)  # grows with each claim; a write with an older one is refused
    worker: Mapped[str | None]
    lease_until: Mapped[float | None]
    claimed_at: Mapped[float | None]
    not_before: Mapped[float] = mapped_column(default=0.0)
    faults: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None] = mapped_column(AnyText)
    refused: Mapped[bool] = mapped_column(default=False)
    stage: Mapped[str] = mapped_column(default="queued")
    log: Mapped[str] = mapped_column(AnyText, default="")
    queued_at: Mapped[float] = mapped_column(default=Now())
    failed_on: Mapped[str] = mapped_column(default="")  # workers that leave it to others, as " name name "


class Run(Base):
    """An observation. Only its verdict ever changes: when the oracle learns more, or a person corrects it."""

    __tablename__ = "runs"

    job_id: Mapped[str] = job_key(primary=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    search: Mapped[str]
    candidate: Mapped[str]
    label: Mapped[str]
    target_key: Mapped[str]
    stage: Mapped[str]
    seconds: Mapped[float]
    worker: Mapped[str]
    hardware: Mapped[str]
    capture: Mapped[Any] = mapped_column(Packed, deferred=True)
    oracle_key: Mapped[str | None]
    verdict: Mapped[str | None]
    judgement: Mapped[Any] = mapped_column(Packed, deferred=True, nullable=True)
    correction: Mapped[str | None]


class Build(Base):
    """A worker has this build, so that the planner and the queue can prefer it."""

    __tablename__ = "builds"
    __table_args__ = (Index(None, "family"),)

    job_id: Mapped[str] = job_key(primary=True)
    build_key: Mapped[str] = mapped_column(primary_key=True)
    worker: Mapped[str] = mapped_column(primary_key=True)
    family: Mapped[str]  # equal for jobs that build in the same way
    search: Mapped[str]
    candidate: Mapped[str]
    fresh: Mapped[bool]
    seconds: Mapped[float]
    notes: Mapped[list[str]] = mapped_column(JSON)


class Fact(Base):
    """Something looked up or decided once for a job, so that every worker plans from the same answer."""

    __tablename__ = "facts"

    job_id: Mapped[str] = job_key(primary=True)
    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[Any] = mapped_column(Packed)
    derived: Mapped[bool]  # follows from the runs, so a correction or a larger budget drops it


class Token(Base):
    __tablename__ = "tokens"
    __table_args__ = (Index(None, "digest", unique=True),)

    name: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str]
    role: Mapped[str]
    issues: Mapped[list[str]] = mapped_column(JSON)  # patterns of the repositories whose issues it may report to
    reads: Mapped[list[str]] = mapped_column(JSON, server_default="[]")  # and of those whose jobs it is granted
    created_at: Mapped[float]
    revoked_at: Mapped[float | None]


class Machine(Base):
    """A worker, as it last described itself."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    offer: Mapped[dict[str, Any]]
    alive_until: Mapped[float]
    seen_at: Mapped[float]
