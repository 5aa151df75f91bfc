"""`bisector mark`: overrule the oracle on a run or on a whole candidate, and let the search go on from there."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from bisector.cli.run import AsJson, Sandbox, Slots, run_and_report
from bisector.errors import BadInput

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from bisector.documents import Verdict
    from bisector.store.database import Database
    from bisector.store.tables import Job


class Word(StrEnum):
    good = "good"
    bad = "bad"
    untestable = "untestable"
    none = "none"


def mark(
    job: Annotated[str, typer.Argument(help="A job's id, or its link.")],
    word: Annotated[Word, typer.Argument(metavar="VERDICT", help="good, bad, untestable, or none to take one back.")],
    candidate: Annotated[str | None, typer.Argument(help="A commit, version or value, to mark all of it.")] = None,
    run: Annotated[int | None, typer.Option("--run", min=1, metavar="N", help="A run, by its number.")] = None,
    as_json: AsJson = False,
    slots: Slots = 1,
    sandbox: Sandbox = None,
) -> None:
    """Give your own verdict on a run or a candidate, and wait for the new answer. Exits as `run` does.

    A job that `bisector run` made on this machine goes on here. Any other goes on at the service.
    """
    from bisector.cli.outcome import exit_code, show
    from bisector.cli.progress import follow
    from bisector.client import Client, path_of
    from bisector.investigation.statements import overrule

    if (candidate is None) == (run is None):
        raise BadInput("name what to mark: either a commit, version or value, or --run N")
    verdicts: dict[Word, Verdict] = {Word.good: "good", Word.bad: "bad", Word.untestable: "untestable"}
    verdict = verdicts.get(word)

    def start(db: "Database", session: "Session") -> "Job":
        return overrule(db, session, job.strip(), run or candidate or "", verdict)

    if _is_local(job.strip()):
        document = run_and_report(start, slots, sandbox, as_json)
    else:
        path, named = (f"runs/{run}/verdict", {}) if run else ("marks", {"candidate": candidate})
        with Client() as service:
            service.ask("POST", f"{path_of(job)}/{path}", json=named | {"verdict": verdict})
            document = follow(lambda: service.get(job))
        show(document, as_json)
    raise typer.Exit(exit_code(document))


def _is_local(job_id: str) -> bool:
    from contextlib import closing

    from bisector.settings import Settings
    from bisector.store import jobs
    from bisector.store.database import Database

    with closing(Database(Settings.load().database)) as db, db.read() as session:
        try:
            return jobs.get(session, job_id).local
        except jobs.NoSuchJob:
            return False
