"""The forms that change a job. Each ends in a redirect, so that reloading repeats nothing."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response

from bisector.api.auth import Anyone, Db, Principal, own_job
from bisector.api.errors import status_of
from bisector.api.submission import reopenable, submit
from bisector.api.web import forms
from bisector.api.web.job_page import show_job
from bisector.api.web.rendering import Page, redirect
from bisector.api.web.sessions import Posted
from bisector.documents import ACTIVE, JobDocument, Verdict
from bisector.errors import BadInput
from bisector.investigation.statements import overrule
from bisector.report.repeat import for_a_change_of_output, for_a_diagnosis, narrowed_with_verdicts
from bisector.spec import SpecError
from bisector.store import fixes, jobs
from bisector.store.tokens import Role
from bisector.store.views import job_document

router = APIRouter(route_class=Page)

CORRECTIONS: dict[str, Verdict | None] = {"good": "good", "bad": "bad", "untestable": "untestable", "oracle": None}


@router.post("/jobs/{job_id}/cancel")
def cancel(request: Request, db: Db, who: Anyone, form: Posted, job_id: str) -> Response:
    with db.write() as session:
        jobs.cancel(db, session, own_job(session, job_id, who).id)
    return redirect(request, f"/jobs/{job_id}")


@router.post("/jobs/{job_id}/continue")
def resume(request: Request, db: Db, who: Anyone, form: Posted, job_id: str) -> Response:
    try:
        with db.write() as session:
            if own_job(session, job_id, who).status not in ACTIVE:  # else this is the second half of a double click
                jobs.resume(session, reopenable(session, job_id, who), forms.read_budget(form))
    except SpecError as error:
        return show_job(request, db, who, job_id, status=422, values=form, problems=error.problems)
    return redirect(request, f"/jobs/{job_id}")


@router.post("/jobs/{job_id}/narrowed")
def run_narrowed(request: Request, db: Db, who: Anyone, form: Posted, job_id: str) -> Response:
    def spec(job: JobDocument) -> dict[str, Any]:
        if not (job.result and job.result.narrowed):
            raise jobs.Conflict(f"job {job.id} has no narrowed range to start from")
        return narrowed_with_verdicts(job)

    return redirect(request, f"/jobs/{_submit_like(db, who, job_id, form, 'narrowed', spec)}")


@router.post("/jobs/{job_id}/change")
def find_change(request: Request, db: Db, who: Anyone, form: Posted, job_id: str) -> Response:
    return redirect(request, f"/jobs/{_submit_like(db, who, job_id, form, 'change', for_a_change_of_output)}")


@router.post("/jobs/{job_id}/diagnose")
def diagnose(request: Request, db: Db, who: Anyone, form: Posted, job_id: str) -> Response:
    return redirect(request, f"/jobs/{_submit_like(db, who, job_id, form, 'diagnose', for_a_diagnosis)}")


def _submit_like(
    db: Db,
    who: Principal,
    job_id: str,
    form: dict[str, str],
    button: str,
    spec: Callable[[JobDocument], dict[str, Any]],
) -> str:
    with db.write() as session:
        job = own_job(session, job_id, who)
        document = job_document(db, session, job, reveal=True)
    # An administrator's click must not lend someone else's spec an administrator's rights.
    by = who if job.admin or job.owner == who.name else Principal(job.owner, Role.SUBMITTER, issues=("*",))
    # Each showing of the page has a key of its own, so only a double click gives the same job again.
    key = f"{button}-{job.id}-{form['key'][:32]!a}" if form.get("key") else None
    return submit(db, spec(document) | {"fixes": None}, by, key).id  # the fixes were proposed for the old job


@router.post("/jobs/{job_id}/runs/{number}")
def correct(request: Request, db: Db, who: Anyone, form: Posted, job_id: str, number: int) -> Response:
    with db.write() as session:
        overrule(db, session, reopenable(session, job_id, who), number, _verdict(form))
    return redirect(request, f"/jobs/{job_id}" + "/outputs" * (form.get("then") == "outputs"))


@router.post("/jobs/{job_id}/marks")
def mark(request: Request, db: Db, who: Anyone, form: Posted, job_id: str) -> Response:
    try:
        with db.write() as session:
            overrule(db, session, reopenable(session, job_id, who), form.get("candidate", ""), _verdict(form))
    except BadInput as error:
        if status_of(error) != 422:
            raise
        return show_job(request, db, who, job_id, status=422, values=form, problems={"candidate": str(error)})
    return redirect(request, f"/jobs/{job_id}")


@router.post("/jobs/{job_id}/fixes")
def try_fix(request: Request, db: Db, who: Anyone, form: Posted, job_id: str) -> Response:
    try:
        with db.write() as session:
            job, fix = own_job(session, job_id, who), forms.read_fix(form.get("fix", ""))
            # A branch may be tried again after a push, but not by the second half of a double click.
            since = _count(form, "fixes_shown") if fix.ref else 0
            if fix.model_dump(exclude_none=True) not in job.spec.get("fixes", [])[since:]:
                jobs.try_fixes(session, reopenable(session, job_id, who), [fix])
    except SpecError as error:
        return show_job(request, db, who, job_id, status=422, values=form, problems={"fix": str(error)})
    return redirect(request, f"/jobs/{job_id}#fixes")


@router.post("/jobs/{job_id}/fixes/{number}/remove")
def remove_fix(request: Request, db: Db, who: Anyone, form: Posted, job_id: str, number: int) -> Response:
    with db.write() as session:
        job = own_job(session, job_id, who)
        if len(job.spec.get("fixes", [])) == _count(form, "fixes_shown"):  # else the number now means another fix
            fixes.remove(session, job.id, number)
    return redirect(request, f"/jobs/{job_id}#fixes")


def _verdict(form: dict[str, str]) -> Verdict | None:
    if (verdict := form.get("verdict", "")) not in CORRECTIONS:
        raise BadInput(f"the verdict {verdict[:40]!r} is not one of {', '.join(CORRECTIONS)}")
    return CORRECTIONS[verdict]


def _count(form: dict[str, str], name: str) -> int:
    return int(text) if (text := form.get(name, "")[:9]).isdecimal() else 0
