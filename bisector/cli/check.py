"""`bisector check`: build and run the two ends, show how they were read, and stop."""

from typing import TYPE_CHECKING

import typer

from bisector.cli.run import AsJson, Sandbox, run_locally
from bisector.cli.spec_options import with_spec

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from bisector.spec import JobSpec
    from bisector.store.database import Database
    from bisector.store.tables import Job


@with_spec
def check(spec: "JobSpec", as_json: AsJson = False, sandbox: Sandbox = None) -> None:
    """Run each end, and show its output and how it was read. Nothing between them is built.

    Exits 0 when good reads as good and bad as bad, 1 otherwise, 2 for bad input and 3 when the job fails.
    """
    from rich.console import Console

    from bisector.access import CALLER
    from bisector.cli.outcome import exit_code, show
    from bisector.cli.progress import look_lines
    from bisector.report.terminal import ends_table, plain
    from bisector.store import jobs

    def start(db: "Database", session: "Session") -> "Job":
        return jobs.stop_after_the_first_look(session, jobs.submit(db, session, spec, CALLER))

    document = run_locally(start, 1, sandbox, show_looks=as_json)
    looks, result = document.progress.first_look, document.result
    if as_json or not result:
        show(document, as_json)
    else:
        said = [plain(note.message, "yellow") for note in result.notes]
        said += [plain(result.summary, "bold"), plain(result.next_step or "")]
        console = Console(highlight=False)
        console.print(*(line for look in looks for line in look_lines(look)), sep="\n", soft_wrap=True)
        console.print(*ends_table(document))
        console.print(*said, sep="\n", soft_wrap=True)
    ready = result and result.outcome == "inconclusive" and looks and all(look.verdict == look.end for look in looks)
    raise typer.Exit(0 if ready else exit_code(document))
