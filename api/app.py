"""Puts the service together. It stores and shows jobs; workers or an executor run them."""

from fastapi import FastAPI

from bisector import __version__
from bisector.api import background, errors, events, github, monitoring, openapi, routes, web
from bisector.api.auth import Authenticator
from bisector.api.callbacks import Callbacks
from bisector.api.limits import BodyLimit
from bisector.api.settings import ServiceSettings, operator_token
from bisector.api.watches import routes as watch_routes
from bisector.api.watches.requests import WatchRequest, owner_named
from bisector.api.watches.scheduler import Scheduler
from bisector.git import tidy_mirrors
from bisector.settings import Settings
from bisector.spec import JobSpec
from bisector.store import placement, retention
from bisector.store.database import Database
from bisector.workers.settings import WorkerSettings

WATCH_POLL = 0.5  # seconds
DAY = 86_400


def create_app(settings: Settings) -> FastAPI:
    app = FastAPI(title="Bisector", version=__version__, docs_url=None, redoc_url=None, lifespan=background.lifespan)
    app.state.settings = settings
    app.state.service = service = ServiceSettings.load()
    app.state.token = operator_token(settings)
    app.state.db = db = Database(settings.database)
    app.state.authenticator = Authenticator(db, app.state.token, service)
    app.state.feeds = events.Feeds(db, app.state.authenticator, service.max_streams)
    app.state.background = []

    app.add_middleware(BodyLimit, limit=service.max_request_bytes)
    errors.install(app)
    app.include_router(routes.router)
    app.include_router(watch_routes.router)
    openapi.install(app, JobSpec, WatchRequest, routes.Continuation, routes.Correction, routes.Trial)
    monitoring.install(app)
    github.install(app)
    web.install(app)

    background.run_every(app, events.POLL, app.state.feeds.watch)
    background.run_every(app, 1, Callbacks(db, app.state.authenticator).send_due)
    watches = Scheduler(db, settings, lambda name: owner_named(app.state.authenticator, name))
    background.run_every(app, WATCH_POLL, watches.start_due)
    background.run_every(app, WATCH_POLL, watches.take_in_ended)
    background.run_every(app, 3600, lambda: tidy_mirrors(settings.home, WorkerSettings.load().keep_mirrors_days * DAY))
    background.run_every(app, 5, lambda: placement.sweep(db))  # workers sweep too, unless all of them are gone
    background.run_every(app, 3600, lambda: retention.prune(db, service.keep_logs_days * DAY))
    return app
