"""The pages of watches: the list, one watch with its history, and the form that makes or edits one."""

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request, Response

from bisector.api.auth import Anyone, Db, Principal, Reader, require_submitter
from bisector.api.errors import status_of
from bisector.api.watches import manage, requests
from bisector.api.watches.documents import watch_document, watch_documents
from bisector.api.web import forms
from bisector.api.web.rendering import Page, redirect, render
from bisector.api.web.sessions import Posted
from bisector.api.web.watch_plots import plots, value_of
from bisector.errors import BadInput
from bisector.spec import SpecError

router = APIRouter(route_class=Page)

REFRESH = 3  # seconds
OWN_BOXES = ("name", "every", "issues", "owner")


@router.get("/watches")
def watch_list(request: Request, db: Db, who: Reader) -> Response:
    with db.read() as session:
        return render(request, "watches.html", watches=watch_documents(db, session, who), refresh=REFRESH)


@router.get("/watches/new")
def new_watch_form(request: Request, who: Anyone) -> Response:
    require_submitter(who)
    return render(request, "new.html", values={"every": "1d"}, watching="new")


@router.post("/watches/new")
def new_watch(request: Request, db: Db, who: Anyone, form: Posted) -> Response:
    require_submitter(who)
    own = {name: form.get(name, "").strip() or None for name in ("name", "every", "issues")}

    def check(spec: dict[str, Any]) -> requests.WatchRequest:
        return requests.check_request(own | {"spec": spec}, who)

    try:
        requests.try_branch((asked := check(forms.read_spec(form))).spec, who, request.app.state.settings)
        with db.write() as session:
            return redirect(request, f"/watches/{manage.create(db, session, asked, who).id}")
    except BadInput as error:
        return _refused(request, form, error, check, "new")


@router.get("/watches/{watch_id}")
def watch_page(request: Request, db: Db, who: Anyone, watch_id: str) -> Response:
    with db.read() as session:
        watch = manage.readable(session, watch_id, who)
        document, acceptable = watch_document(db, session, watch, who), manage.acceptable(session, watch)
    return render(
        request,
        "watch.html",
        watch=document,
        plots=plots(document.checks),
        value_of=value_of,
        may_act=manage.may_change(who, watch),
        is_declared=watch.owner.startswith(requests.GITHUB_OWNER),
        acceptable=acceptable,
        refresh=REFRESH,
    )


@router.get("/watches/{watch_id}/edit")
def edit_form(request: Request, db: Db, who: Anyone, watch_id: str) -> Response:
    with db.write() as session:
        watch = manage.own(session, watch_id, who)
    unit = next(unit for unit, size in reversed(requests.UNITS.items()) if watch.every % size == 0 or size == 1)
    own = {"name": watch.name or "", "every": f"{watch.every / requests.UNITS[unit]:.10g}{unit}", "owner": watch.owner}
    return render(request, "new.html", values=forms.fill_in(watch.spec) | own, watching="edit")


@router.post("/watches/{watch_id}/edit")
def edit(request: Request, db: Db, who: Anyone, form: Posted, watch_id: str) -> Response:
    own = {"name": form.get("name", "").strip()} | {
        name: form.get(name, "").strip() or None for name in ("every", "owner")
    }
    try:
        return _change(request, db, who, watch_id, own | {"spec": forms.read_spec(form)})
    except BadInput as error:
        return _refused(request, form, error, lambda spec: requests.check_request({"spec": spec}, who), "edit")


@router.post("/watches/{watch_id}/pause")
def pause(request: Request, db: Db, who: Anyone, form: Posted, watch_id: str) -> Response:
    return _change(request, db, who, watch_id, {"paused": form.get("paused") == "true"})


@router.post("/watches/{watch_id}/accept")
def accept(request: Request, db: Db, who: Anyone, form: Posted, watch_id: str) -> Response:
    with db.write() as session:
        manage.accept(session, manage.own(session, watch_id, who))
    return redirect(request, f"/watches/{watch_id}")


@router.post("/watches/{watch_id}/check")
def check(request: Request, db: Db, who: Anyone, form: Posted, watch_id: str) -> Response:
    with db.write() as session:
        manage.check_now(db, session, manage.own(session, watch_id, who))
    return redirect(request, f"/watches/{watch_id}")


@router.post("/watches/{watch_id}/remove")
def remove(request: Request, db: Db, who: Anyone, form: Posted, watch_id: str) -> Response:
    with db.write() as session:
        manage.remove(db, session, manage.own(session, watch_id, who))
    return redirect(request, "/watches")


def _change(request: Request, db: Db, who: Principal, watch_id: str, fields: dict[str, Any]) -> Response:
    with db.write() as session:
        watch = manage.own(session, watch_id, who)
    change = requests.check_change(watch, fields, who, request.app.state.authenticator, request.app.state.settings)
    with db.write() as session:
        manage.apply_change(db, session, manage.own(session, watch_id, who), change)
    return redirect(request, f"/watches/{watch_id}")


def _refused(
    request: Request, form: dict[str, str], error: BadInput, check: Callable[[Any], object], watching: str
) -> Response:
    found = error.problems if isinstance(error, SpecError) else {}
    own = {name: found[name] for name in OWN_BOXES if name in found}
    problems = own or forms.mistakes(form, error, check)
    return render(request, "new.html", status_of(error), values=form, problems=problems, watching=watching)
