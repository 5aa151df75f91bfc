"""The pages that only show: the jobs, one job, one run, and the workers."""

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from bisector.api.auth import Anyone, Db, Reader, readable_job
from bisector.api.web.job_page import may_reopen, show_job
from bisector.api.web.rendering import Page, render
from bisector.store.fleet import worker_documents
from bisector.store.jobs import NoSuchJob
from bisector.store.listing import JobFilter, list_jobs, owners
from bisector.store.views import job_document, run_documents

router = APIRouter(route_class=Page)

LIST_REFRESH = 3  # seconds
JOBS_A_PAGE = 25
STATUSES = ("queued", "running", "failed", "cancelled")  # a finished job is known by its outcome


@router.get("/")
def job_list(
    request: Request,
    db: Db,
    who: Reader,
    q: str = "",
    state: str = "",
    owner: str = "",
    after: str = "",
    before: str = "",
) -> Response:
    wanted = {"q": q, "status" if state in STATUSES else "outcome": state, "owner": owner}
    wanted |= {"after": after, "before": before}
    try:
        chosen = JobFilter.model_validate({name: it for name, it in wanted.items() if it} | {"limit": JOBS_A_PAGE})
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    with db.read() as session:
        page, names = list_jobs(session, chosen, who.reads), owners(session, who.reads)
    filters, paged = {"q": q, "state": state, "owner": owner}, bool(after or before)
    return render(request, "jobs.html", page=page, filters=filters, owners=names, paged=paged, refresh=LIST_REFRESH)


@router.get("/jobs/{job_id}")
def job_page(request: Request, db: Db, who: Anyone, job_id: str, before: int = 0, candidate: str = "") -> Response:
    return show_job(request, db, who, job_id, before=before, candidate=candidate)


@router.get("/jobs/{job_id}/runs/{number}")
def run_page(request: Request, db: Db, who: Anyone, job_id: str, number: int) -> Response:
    with db.read() as session:
        job = readable_job(session, job_id, who)
        reveal = who.may_reveal(job)
        runs = run_documents(session, job.id, number - 1, 1, reveal=reveal) if 0 < number <= job.runs else []
        if not runs or runs[0].number != number:
            raise NoSuchJob(f"job {job.id} has no run {number}" + ("; its runs have expired" if job.pruned else ""))
        document = job_document(db, session, job, reveal=reveal)
    return render(request, "run.html", job=document, run=runs[0], may_reopen=may_reopen(who, job))


@router.get("/workers")
def worker_list(request: Request, db: Db, who: Reader) -> Response:
    with db.read() as session:
        workers = worker_documents(session, who.reads)
    return render(request, "workers.html", workers=workers, refresh=LIST_REFRESH)
