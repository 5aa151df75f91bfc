"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from bisector import __version__
from bisector.errors import BadInput, BisectorError

EXIT_BAD_INPUT, EXIT_FAILED = 2, 3


def make_app() -> typer.Typer:
    from bisector.cli import (
        action,
        check,
        client,
        demo,
        diagnose,
        doctor,
        draft,
        init,
        judge,
        mark,
        page,
        run,
        serve,
        spec_options,
        tokens,
        watch,
        worker,
    )

    app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback()(_options)
    local = (run.run, check.check, diagnose.diagnose, mark.mark, page.page, draft.draft, init.init, demo.demo)
    service = (serve.serve, worker.worker, client.submit, client.status, client.logs, client.cancel, action.action)
    for command in (*local, judge.judge, doctor.doctor, *service):
        takes_a_command = command in (run.run, check.check, diagnose.diagnose, client.submit)
        app.command(cls=spec_options.TakesACommand if takes_a_command else None)(command)
    app.add_typer(watch.app, name="watch")
    app.add_typer(tokens.app, name="token")
    return app


def main() -> None:
    # Imports make objects by the hundred thousand. Searching them for garbage, often and once more at exit, is slow.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        make_app()(prog_name="bisector")
    except (BisectorError, OSError) as error:
        print(f"bisector: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT if isinstance(error, BadInput) else EXIT_FAILED)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Find the version, setting or package that made an inference engine talk gibberish, crash or slow down."""
