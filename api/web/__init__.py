"""The pages: rendered on the server, with nothing loaded from another site."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from bisector.api.web import actions, login, new_job, outputs, pages, reference, rendering, watches


def install(app: FastAPI) -> None:
    """Add the pages to `app`."""
    # `new_job` comes before `pages`, where /jobs/{id} would take /jobs/new.
    for module in (login, new_job, actions, outputs, pages, watches, reference):
        app.include_router(module.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=rendering.STATIC))
    for status in (404, 405):
        app.exception_handler(status)(rendering.no_such_page)
