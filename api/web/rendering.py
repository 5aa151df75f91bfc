"""Templates, the headers of every page, and refusals as pages."""

import re
import zlib
from collections.abc import Callable, Coroutine
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException

from bisector.api.errors import EXPECTED, Unauthorized, explain
from bisector.api.web import sessions, wording
from bisector.api.web.boxes import LABELS, boxes

STATIC = Path(__file__).with_name("static")
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update({function.__name__: function for function in wording.FILTERS})
templates.globals |= {"boxes": boxes, "LABELS": LABELS}
templates.tests["web_address"] = wording.is_web_address


class Page(APIRoute):
    """A route for people, whose refusals are pages too."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_page(request: Request) -> Response:
            try:
                newcomer = await sessions.log_in_by_form(request) if request.method == "POST" else None
                response = await handle(request)
                if newcomer:
                    await run_in_threadpool(sessions.keep_logged_in, request, response, newcomer)
                return response
            except (Unauthorized, sessions.StaleForm) as error:
                if request.method == "GET":
                    return login_page(request, _address(request), 401)
                return _unsent(request, await sessions.typed(request), logged_out=isinstance(error, Unauthorized))
            except HTTPException as error:
                return _error_page(request, error.status_code, error.detail)
            except EXPECTED as error:
                return _error_page(request, *explain(error))

        return handle_page


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    """With `refresh` among the values, the page fetches `source` again every so many seconds."""
    root = request.scope.get("root_path", "")
    common = {
        "root": root,
        "here": request.url.path,
        "source": _address(request),
        "visitor": getattr(request.state, "visitor", None),
        "csrf": sessions.token_for(request),
        "static": lambda name: f"{root}/static/{name}?v={_checksum(name)}",
        "values": {},
        "problems": {},
    }
    html = templates.get_template(template).render(common | values)
    headers = HEADERS | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    if values.get("values") and template != "login.html":
        # With `no-store`, the browser's Back button could not return to what was typed.
        headers["Cache-Control"] = "private, no-cache"
    # A form's own text comes back here, and need not be valid Unicode.
    return HTMLResponse(html.encode(errors="replace"), status, headers)


def redirect(request: Request, path: str) -> Response:
    return RedirectResponse(request.scope.get("root_path", "") + path, 303, HEADERS)


def login_page(request: Request, then: str, status: int = 200, **values: Any) -> Response:
    return render(request, "login.html", status, next=then, **values)


async def no_such_page(request: Request, error: HTTPException) -> Response:
    if "text/html" not in request.headers.get("accept", ""):
        return await http_exception_handler(request, error)
    # A refused form leaves the browser at the address that it was posted to.
    if error.status_code == 405 and (job := re.match(r"/jobs/\w+", request.scope["path"])):
        return redirect(request, job[0])
    return _error_page(request, 404, "there is no page at this address")


def _unsent(request: Request, typed: dict[str, str], *, logged_out: bool) -> Response:
    """The form again, with what was typed, to be sent once more under the right log-in."""
    template = "new.html" if request.scope["path"].endswith("/jobs/new") else "resend.html"
    problems = {"token": "this token is not known to the service"} if logged_out and request.state.token else {}
    status, unsent = (401, "logged out") if logged_out else (403, "stale")
    return render(request, template, status, values=typed, problems=problems, unsent=unsent)


def _error_page(request: Request, status: int, message: str) -> Response:
    title = "That cannot be done" if status in (409, 422) else HTTPStatus(status).phrase.capitalize()
    return render(request, "error.html", status, title=title, message=message)


def _address(request: Request) -> str:
    query = request.url.query
    return quote(request.scope["path"]) + (f"?{query}" if query else "")


@cache
def _checksum(name: str) -> str:
    """Changes with the file, so that a browser never pairs a new page with an old style sheet."""
    return f"{zlib.crc32((STATIC / name).read_bytes()):x}"
