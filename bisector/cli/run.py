"""`bisector run`: a whole job in this process."""

import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bisector.cli.spec_options import with_fields
from bisector.errors import BadInput

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from bisector.documents import JobDocument
    from bisector.spec import JobSpec
    from bisector.store.database import Database
    from bisector.store.tables import Job

EXIT_INTERRUPTED = 130

AsJson = Annotated[bool, typer.Option("--json", help="Print the job document instead of a report.")]
Slots = Annotated[int, typer.Option("--jobs", "-j", min=1, max=256, metavar="N", help="Probes at a time.")]
Sandbox = Annotated[
    bool | None,
    typer.Option("--sandbox/--no-sandbox", help="Run the scripts in the sandbox. [default: if the spec is untrusted]"),
]
Start = Callable[["Database", "Session"], "Job"]


@with_fields
def run(
    fields: dict[str, Any],
    as_json: AsJson = False,
    slots: Slots = 1,
    sandbox: Sandbox = None,
    resume: Annotated[
        str | None,
        typer.Option(
            "--continue", metavar="ID", help="Go on with an earlier job; takes --budget, --fix or --min-failure-rate."
        ),
    ] = None,
    ask: Annotated[bool, typer.Option("--ask", help="Show each distinct output, and ask whether it is bad.")] = False,
    like: Annotated[
        str | None, typer.Option(metavar="ID", help="Begin with the spec of an earlier job; flags override it.")
    ] = None,
) -> None:
    """Find the culprit, on this machine.

    The repro may follow `--`, as in: bisector run --good v1 -- python repro.py

    Exits 0 when it is found, 1 for another outcome, 2 for bad input and 3 when the job fails.
    """
    from bisector.cli.habits import with_bisect_under_way
    from bisector.cli.outcome import exit_code
    from bisector.local_spec import complete

    if resume and like:
        raise BadInput("give --continue to go on with a job, or --like to make a new one, but not both")
    if resume:
        document = run_and_report(
            lambda _, session: _reopen(session, resume, fields, ask), slots, sandbox, as_json, ask
        )
    else:
        spec = complete(spec_of(like) | fields if like else with_bisect_under_way(fields))
        document = run_job(spec, slots=slots, sandbox=sandbox, as_json=as_json, ask=ask)
    raise typer.Exit(exit_code(document))


def run_job(
    spec: "JobSpec", *, slots: int = 1, sandbox: bool | None = None, as_json: bool = False, ask: bool = False
) -> "JobDocument":
    """Run a job with its progress and its report on show."""
    from bisector.access import CALLER
    from bisector.store import jobs

    for field in ("issue", "callback"):
        if getattr(spec, field):
            print(f"`{field}` is ignored here: only a service reports to it (bisector submit).", file=sys.stderr)
    return run_and_report(lambda db, session: jobs.submit(db, session, spec, CALLER), slots, sandbox, as_json, ask)


def spec_of(job: str) -> dict[str, Any]:
    from bisector.cli.local_jobs import LocalJobs, keeper_of
    from bisector.report.repeat import narrowed_with_verdicts

    with keeper_of(job) as keeper:
        if not isinstance(keeper, LocalJobs):
            raise BadInput(f"--like: no job {job!r} was run on this machine; a service's job is copied on its page")
        document = keeper.get(job)
    whole = document.result and document.result.model_copy(update={"narrowed": None})
    return narrowed_with_verdicts(document.model_copy(update={"result": whole}))


def _reopen(session: "Session", job_id: str, fields: dict[str, Any], ask: bool) -> "Job":
    from bisector.spec import parse_spec
    from bisector.store import jobs

    job = jobs.get(session, job_id.strip(), lock=True)
    if not job.local:
        raise BadInput(f"job {job.id} belongs to the service; continue it from its page or through the API")
    if stray := fields.keys() - {"budget", "fixes", "min_failure_rate"}:
        raise BadInput(f"--continue keeps the job's spec, so it cannot take {min(stray)!r}")
    asked = parse_spec(job.spec | {"budget": None, "fixes": None} | fields)
    if "min_failure_rate" in fields:
        job.spec = job.spec | {"min_failure_rate": asked.min_failure_rate}
    if asked.fixes:
        jobs.try_fixes(session, job.id, asked.fixes)
    elif ask and job.status == "finished" and not fields:
        pass  # the first answer sets it going again
    elif job.status not in ("queued", "running"):  # else it is followed, or taken over if nobody runs it
        jobs.resume(session, job.id, asked.budget)
    return job


def run_and_report(start: Start, slots: int, sandbox: bool | None, as_json: bool, ask: bool = False) -> "JobDocument":
    from bisector.cli.outcome import show

    document = run_locally(start, slots, sandbox, ask=ask)
    show(document, as_json, local=True)
    return document


def run_locally(
    start: Start, slots: int, sandbox: bool | None, *, show_looks: bool = True, ask: bool = False
) -> "JobDocument":
    from bisector.cli.ask import Asker
    from bisector.cli.progress import follow, what_is_known
    from bisector.runtime.local import LocalJob

    for name in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(name) is not signal.SIG_IGN:  # as under nohup
            signal.signal(name, signal.default_int_handler)
    job = LocalJob(start, slots, sandbox)
    latest: JobDocument | None = None

    def fetch() -> "JobDocument":
        nonlocal latest
        return (latest := job.document())

    try:
        with job:
            asker = Asker(job.db, job.id) if ask else None
            document = follow(fetch, show_looks=show_looks, asker=asker)
            if asker:
                asker.list_the_rest()
    except KeyboardInterrupt:
        if latest:
            print(what_is_known(latest), file=sys.stderr)
        print(
            f"Stopped; its runs are kept. Go on with: bisector run --continue {job.id}{' --ask' * ask}", file=sys.stderr
        )
        raise typer.Exit(EXIT_INTERRUPTED) from None
    if job.refused and not document.result:
        raise BadInput(document.error)
    return document
