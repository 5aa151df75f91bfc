"""`bisector submit`, `status`, `logs` and `cancel`: for the service at BISECTOR_URL, or for a job run here."""

import re
import sys
import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bisector.cli.spec_options import with_spec

if TYPE_CHECKING:
    from bisector.cli.local_jobs import LocalJobs
    from bisector.client import Client
    from bisector.documents import RunDocument
    from bisector.spec import JobSpec

POLL = 1.0  # as often as workers publish their logs
OVERLAP = 200  # characters at the end of what was printed of a live log, by which its continuation is found

JobId = Annotated[str, typer.Argument(help="A job's id, or its link.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the job document.")]
Follow = Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends. Ctrl-C leaves it running.")]


@with_spec
def submit(spec: "JobSpec", follow: Follow = False, as_json: AsJson = False) -> None:
    """Send a job to the service and print its id. With --follow, wait and exit as `run` does."""
    from bisector.client import Client

    with Client() as service:
        job = service.submit(spec)
        print(f"Submitted {service.url}/jobs/{job.id}", file=sys.stderr)
        if follow:
            _follow(service, job.id, as_json)
        else:
            print(job.model_dump_json(indent=2) if as_json else job.id)


def status(
    job: Annotated[
        str | None, typer.Argument(help="A job's id, or its link. Without it, list the newest jobs.")
    ] = None,
    follow: Follow = False,
    as_json: AsJson = False,
) -> None:
    """Show a job's progress or result."""
    from bisector.cli.local_jobs import LocalJobs, keeper_of
    from bisector.cli.outcome import show
    from bisector.documents import ACTIVE

    if job is None:
        return _list(as_json)
    with keeper_of(job) as service:
        if follow:
            return _follow(service, job, as_json)
        document = service.get(job)
    if as_json or document.result or document.status not in ACTIVE:
        return show(document, as_json, local=isinstance(service, LocalJobs))
    _say(f"Job {document.id} is {document.status}: {document.cost.builds} builds, {document.cost.runs} runs")
    _say(document.progress.doing)
    for probe in document.activity:
        _say(f"  {probe.label}: {probe.stage}" + (f" on {probe.worker}, {probe.seconds:.0f} s" if probe.worker else ""))
    return None


def logs(job: JobId, follow: Follow = False) -> None:
    """Print the log of each run, and the end of those under way."""
    from bisector.cli.local_jobs import keeper_of
    from bisector.documents import ACTIVE

    last = 0
    shown: dict[int, str] = {}
    with keeper_of(job) as service:
        while True:
            document = service.get(job)
            for run in service.runs(job, last):
                _say(_heading(run))
                _say(run.log)
                last = run.number
            for probe in document.activity:
                if added := _added(shown.get(probe.probe, ""), probe.log):
                    _say("\n".join(f"{probe.label} {probe.stage} | {line}" for line in added.splitlines()))
            shown = {probe.probe: probe.log for probe in document.activity}
            if not follow or document.status not in ACTIVE:
                return _say(document.error or "")
            time.sleep(POLL)


def cancel(job: JobId) -> None:
    """Stop a job and its processes."""
    from bisector.cli.local_jobs import keeper_of

    with keeper_of(job) as service:
        document = service.cancel(job)
    print(f"Job {document.id} {'is' if document.status == 'cancelled' else 'had already'} {document.status}")


def _follow(service: "Client | LocalJobs", job: str, as_json: bool) -> None:
    from bisector.cli.outcome import exit_code, show
    from bisector.cli.progress import follow
    from bisector.client import Client

    document = follow(lambda: service.get(job))
    show(document, as_json, local=not isinstance(service, Client))
    raise typer.Exit(exit_code(document))


def _list(as_json: bool) -> None:
    import json

    from bisector.cli.local_jobs import newest

    page = newest(20)
    if as_json:
        return print(json.dumps(page, indent=2))

    def state(job: dict[str, Any]) -> str:
        was_killed = job["status"] == "cancelled" and job.get("error")
        return str(job["outcome"] or ("stopped" if was_killed else job["status"]))

    lines = [f"{job['id']}  {state(job):14}  {job['repo'] or job.get('subject', '')}" for job in page["jobs"]]
    return _say("\n".join(lines) or "No jobs yet")


def _heading(run: "RunDocument") -> str:
    reason = f" ({run.reason})" if run.reason else ""
    return f"== run {run.number} of {run.label} on {run.worker}: {run.verdict or 'not judged yet'}{reason}"


def _added(old: str, new: str) -> str:
    """What a live log has gained. `old` and `new` each hold only the end of it."""
    if new.startswith(old):
        return new[len(old) :]
    _, found, after = new.partition(old[-OVERLAP:])
    return after if found else new


def _say(text: str) -> None:
    """Logs are other people's text, and must not drive the terminal."""
    if text := re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "", text).rstrip():
        print(text, flush=True)
