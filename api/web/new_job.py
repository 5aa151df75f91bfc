"""The form for a new job."""

import hashlib
import secrets
from typing import Any

from fastapi import APIRouter, Request, Response

from bisector.api.auth import Anyone, Db, Principal, readable_job, require_submitter
from bisector.api.errors import status_of
from bisector.api.submission import check, draft_for, submit
from bisector.api.web import forms
from bisector.api.web.rendering import Page, redirect, render
from bisector.api.web.sessions import Posted
from bisector.documents import ACTIVE
from bisector.errors import BadInput
from bisector.report.repeat import hidden_in
from bisector.store.views import job_document

router = APIRouter(route_class=Page)


@router.get("/jobs/new")
def new_job_form(request: Request, db: Db, who: Anyone, like: str = "") -> Response:
    if not (who.role or like):  # a browser that comes back here puts what was typed into this page's boxes
        return render(request, "new.html", 401, values={"key": secrets.token_hex(8)}, unsent="not logged in")
    require_submitter(who)
    spec: dict[str, Any] = {}
    if like:
        with db.read() as session:
            job = readable_job(session, like, who)
            spec = job_document(db, session, job, reveal=who.may_reveal(job)).spec
    values = forms.fill_in(spec) | {"key": secrets.token_hex(8)}
    return render(request, "new.html", values=values, hidden=hidden_in(spec))


@router.post("/jobs/new")
def new_job(request: Request, db: Db, who: Anyone, form: Posted) -> Response:
    require_submitter(who)
    if "fill" in form:
        return _from_report(request, form, who)
    # A double click makes one job. Going back makes another if something is changed, or if the first has ended.
    key = f"form-{hashlib.sha256(ascii(form).encode()).hexdigest()}" if form.get("key") else None
    try:
        while (job := submit(db, forms.read_spec(form), who, key)).status not in ACTIVE:
            key = f"form-after-{job.id}"
    except BadInput as error:
        problems = forms.mistakes(form, error, lambda fields: check(fields, who))
        return render(request, "new.html", status_of(error), values=form, problems=problems)
    return redirect(request, f"/jobs/{job.id}")


def _from_report(request: Request, form: dict[str, str], who: Principal) -> Response:
    """A report is a stranger's text, so it only fills in the form, for a person to check and send."""
    try:
        drafted = draft_for(who, form.get("report", ""), form.get("repo", "").strip() or None)
    except BadInput as error:
        return render(request, "new.html", 422, values=form, problems={"report": str(error)})
    found = forms.fill_in(drafted.spec)
    kept = [name for name, text in found.items() if text and form.get(name, "").strip() not in ("", text.strip())]
    values = found | {name: text for name, text in form.items() if text.strip()}
    if drafted.spec and "untrusted" not in values[forms.MORE]:  # what was typed there is kept in place of the draft's
        values[forms.MORE] = f"{values[forms.MORE].rstrip()}\nuntrusted: true\n"
    values["questions"] = "\n".join(drafted.missing)  # sent back with the form, so that they outlast a refusal
    return render(request, "new.html", values=values, draft=drafted, kept=kept)
