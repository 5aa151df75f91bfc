"""`bisector serve`."""

from contextlib import ExitStack
from typing import Annotated

import typer

from bisector.cli.worker import Labels, Sandbox, Slots, worker_settings


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    slots: Slots = None,
    label: Labels = None,
    sandbox: Sandbox = True,
) -> None:
    """Serve the API and the pages. Without BISECTOR_BROKER_URL, run the probes here too."""
    from bisector.api.app import create_app
    from bisector.api.auth import LINK_MINUTES
    from bisector.api.server import listen, run, url_of
    from bisector.builds import check_sandbox
    from bisector.cli.logging import start_logging
    from bisector.settings import Settings

    settings = Settings.load()
    if sandbox and not settings.broker_url:
        check_sandbox()
    start_logging()
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port))
        if "url" not in settings.model_fields_set:
            settings = Settings.load(url=url_of(listener))
        app = create_app(settings)
        stack.callback(app.state.db.close)
        if settings.broker_url:
            from bisector.workers.broker import Broker

            broker = Broker(settings.broker_url)
            app.state.health_checks["broker"] = broker.check
            stack.enter_context(broker.announcing(app.state.db))
        else:
            from bisector.runtime.executor import Executor
            from bisector.workers.lifecycle import online

            own = worker_settings(None, slots, label)
            stack.enter_context(Executor(stack.enter_context(online(app.state.db, settings, own, sandbox=sandbox))))
        print(f"Serving on {url_of(listener)}", flush=True)
        link = f"{settings.url.rstrip('/')}/login?token={app.state.authenticator.link_code()}"
        lasting = "BISECTOR_TOKEN" if settings.token else f"the token in {settings.home / 'token'}"
        print(f"Log in at {link}")
        print(f"The link lasts {LINK_MINUTES} minutes. After that, log in with {lasting}", flush=True)
        run(app, listener)
