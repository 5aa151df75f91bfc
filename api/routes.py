"""The job routes, under /api/v1."""

from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Header, Path, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from bisector.api import submission
from bisector.api.auth import Anyone, Db, Principal, Reader, Writer, own_job, readable_job
from bisector.api.errors import Refusal
from bisector.api.events import Feeds
from bisector.api.openapi import body
from bisector.documents import JobDocument, RunDocument, Verdict
from bisector.drafts import Draft
from bisector.investigation.statements import overrule
from bisector.spec import Budget, Fix, JobSpec, SpecError, read_fields
from bisector.spec.parts import Part
from bisector.spec.reading import Format
from bisector.spec.values import Text, Word, listed
from bisector.store import jobs
from bisector.store.database import Database
from bisector.store.fixes import remove as remove_proposed_fix
from bisector.store.fleet import WorkerDocument, worker_documents
from bisector.store.listing import JobFilter, JobPage, list_jobs
from bisector.store.views import job_document, run_documents

router = APIRouter(prefix="/api/v1", responses={"4XX": {"model": Refusal, "description": "Refused, with the reason"}})

MAX_NUMBER = 2**31 - 1  # of a run, as the database stores it
# Long logs end a page early, which bounds the memory that one request takes.
PAGE_CHARACTERS, RUNS_AT_ONCE = 4_000_000, 20
P = TypeVar("P", bound=Part)
C = TypeVar("C", bound="Correction")


class RunPage(BaseModel):
    runs: list[RunDocument] = Field(description="Oldest first")
    next: int | None = Field(description="Pass it as `after` for the next page; null on the last")


class WorkerList(BaseModel):
    workers: list[WorkerDocument] = Field(description="By name")


class Continuation(Part):
    budget: Budget | None = Field(None, description="On top of what the job has spent; the standard one if unset")


class Correction(Part):
    verdict: Verdict | None = Field(None, description="Null takes a correction back")


class Mark(Correction):
    candidate: Word = Field(description="A commit, version or value in the job's range")


class Trial(Part):
    fixes: Annotated[list[Fix], BeforeValidator(listed), Field(min_length=1)] = Field(
        description="Each is tried on top of `bad`"
    )


class Report(Part):
    report: Text = Field(description="The text of a bug report, or a command")
    repo: Word | None = Field(None, description="The repository that it is about")


async def _body(request: Request, _: Writer) -> tuple[bytes, Format | None]:
    """Read only once the caller is known. `curl -d` calls everything a form, so an unknown type is guessed."""
    media = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    formats: tuple[Format, ...] = ("json", "yaml", "toml")
    return await request.body(), next((name for name in formats if media.endswith(name)), None)


def _fields(sent: Annotated[tuple[bytes, Format | None], Depends(_body)]) -> dict[str, Any]:
    return read_fields(*sent, name="the request's body") if sent[0].strip() else {}


Fields = Annotated[dict[str, Any], Depends(_fields)]


@router.post("/jobs", status_code=202, openapi_extra=body(JobSpec))
def submit_job(
    who: Writer,
    fields: Fields,
    db: Db,
    response: Response,
    idempotency_key: Annotated[
        str | None, Header(max_length=255, description="Sent again, it gives the same job")
    ] = None,
) -> JobDocument:
    """Queue a job. The same `Idempotency-Key` from the same token gives the same job."""
    job = submission.submit(db, fields, who, idempotency_key or None)
    response.headers["Location"] = f"{router.prefix}/jobs/{job.id}"
    with db.read() as session:
        return job_document(db, session, job, reveal=True)


@router.post("/drafts", openapi_extra=body(Report))
def draft_job(who: Writer, fields: Fields) -> Draft:
    """A spec to review, from a bug report. Nothing is run or stored."""
    given = _parse(Report, fields)
    return submission.draft_for(who, given.report, given.repo)


@router.get("/jobs")
def find_jobs(who: Reader, db: Db, wanted: Annotated[JobFilter, Query()]) -> JobPage:
    """Jobs, newest first."""
    with db.read() as session:
        return list_jobs(session, wanted, who.reads)


@router.get("/jobs/{id}")
def read_job(id: str, who: Anyone, db: Db) -> JobDocument:
    """The job document. Only its submitter and administrators see its secrets."""
    return _document(db, id, who)


@router.get("/jobs/{id}/runs")
def read_runs(
    id: str,
    who: Anyone,
    db: Db,
    after: Annotated[int, Query(ge=0, le=MAX_NUMBER, description="The `next` of the page before")] = 0,
    limit: Annotated[int, Query(ge=1, le=200, description="The most runs on a page")] = 100,
) -> RunPage:
    """Runs in the order in which they ended, with their logs."""
    with db.read() as session:
        job = readable_job(session, id, who)
        runs: list[RunDocument] = []
        while len(runs) < limit and sum(len(run.log) + len(run.text) for run in runs) < PAGE_CHARACTERS:
            start, count = runs[-1].number if runs else after, min(RUNS_AT_ONCE, limit - len(runs))
            if not (more := run_documents(session, job.id, start, count, reveal=who.may_reveal(job))):
                break
            runs += more
    return RunPage(runs=runs, next=runs[-1].number if runs and runs[-1].number < job.runs else None)


@router.get(
    "/jobs/{id}/events", response_class=StreamingResponse, responses={200: {"content": {"text/event-stream": {}}}}
)
def follow_job(id: str, who: Anyone, db: Db, request: Request) -> StreamingResponse:
    """Server-sent events: the job document now and after each change, live logs included, until the job ends."""
    with db.read() as session:
        reveal = who.may_reveal(readable_job(session, id, who))
    feeds: Feeds = request.app.state.feeds
    return feeds.respond(id, reveal, who)


@router.get(
    "/jobs/{id}/report.md", response_class=PlainTextResponse, responses={200: {"content": {"text/markdown": {}}}}
)
def read_report(id: str, who: Anyone, db: Db, request: Request) -> PlainTextResponse:
    """A report to paste into an issue. It never holds the job's secrets."""
    from bisector.report import markdown

    with db.read() as session:
        document = job_document(db, session, readable_job(session, id, who))
    link = f"{request.app.state.settings.url.rstrip('/')}/jobs/{document.id}"
    text = markdown(document, link).encode(errors="replace")
    return PlainTextResponse(text, media_type="text/markdown", headers={"X-Content-Type-Options": "nosniff"})


@router.post("/jobs/{id}/cancel")
def cancel_job(id: str, who: Writer, db: Db) -> JobDocument:
    """Stop the job and its processes. One that has ended stays as it is."""
    with db.write() as session:
        jobs.cancel(db, session, own_job(session, id, who).id)
    return _document(db, id, who)


@router.post("/jobs/{id}/continue", status_code=202, openapi_extra=body(Continuation, required=False))
def continue_job(id: str, who: Writer, fields: Fields, db: Db) -> JobDocument:
    """Go on with a job that has ended, from the runs that it has."""
    budget = _parse(Continuation, fields).budget
    with db.write() as session:
        jobs.resume(session, submission.reopenable(session, id, who), budget)
    return _document(db, id, who)


@router.post("/jobs/{id}/runs/{number}/verdict", status_code=202, openapi_extra=body(Correction))
def correct_verdict(
    id: str, number: Annotated[int, Path(ge=1, le=MAX_NUMBER)], who: Writer, fields: Fields, db: Db
) -> JobDocument:
    """Overrule the oracle on a run, and so on every run with the same output. The search goes on from there."""
    verdict = _parse_correction(Correction, fields).verdict
    with db.write() as session:
        overrule(db, session, submission.reopenable(session, id, who), number, verdict)
    return _document(db, id, who)


@router.post("/jobs/{id}/marks", status_code=202, openapi_extra=body(Mark))
def mark_candidate(id: str, who: Writer, fields: Fields, db: Db) -> JobDocument:
    """Settle a whole commit, version or value, which is then not run again. The search goes on from there."""
    mark = _parse_correction(Mark, fields)
    with db.write() as session:
        overrule(db, session, submission.reopenable(session, id, who), mark.candidate, mark.verdict)
    return _document(db, id, who)


@router.post("/jobs/{id}/fixes", status_code=202, openapi_extra=body(Trial))
def try_fixes(id: str, who: Writer, fields: Fields, db: Db) -> JobDocument:
    """Try patches or refs on top of `bad`, without searching again."""
    fixes = _parse(Trial, fields).fixes
    with db.write() as session:
        jobs.try_fixes(session, submission.reopenable(session, id, who), fixes)
    return _document(db, id, who)


@router.delete("/jobs/{id}/fixes/{number}")
def remove_fix(id: str, number: Annotated[int, Path(ge=1, le=MAX_NUMBER)], who: Writer, db: Db) -> JobDocument:
    """Take a fix off a job that has ended. Fixes count from 1, and the later ones move up."""
    with db.write() as session:
        remove_proposed_fix(session, own_job(session, id, who).id, number)
    return _document(db, id, who)


@router.get("/workers")
def read_workers(who: Reader, db: Db) -> WorkerList:
    """Workers, their GPUs, and what each is doing."""
    with db.read() as session:
        return WorkerList(workers=worker_documents(session, who.reads))


def _document(db: Database, job_id: str, who: Principal) -> JobDocument:
    with db.read() as session:
        job = readable_job(session, job_id, who)
        return job_document(db, session, job, reveal=who.may_reveal(job))


def _parse_correction(kind: type[C], fields: dict[str, Any]) -> C:
    correction = _parse(kind, fields)
    if "verdict" not in fields:
        raise SpecError.of("verdict", "'verdict' is missing: give good, bad, untestable, or null to take one back")
    return correction


def _parse(kind: type[P], fields: dict[str, Any]) -> P:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise SpecError.from_validation(error) from None
