"""`bisector watch`: the watches of the service at BISECTOR_URL."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bisector.cli.spec_options import with_spec
from bisector.errors import BadInput

if TYPE_CHECKING:
    from bisector.spec import JobSpec

app = typer.Typer(help="Follow a branch, and find the culprit whenever it breaks.", no_args_is_help=True)

WatchId = Annotated[str, typer.Argument(help="A watch's id, or its link.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print what the API answers.")]
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
SHOWN_CHECKS = 20


@app.command()
@with_spec
def add(
    spec: "JobSpec",
    every: Annotated[str, typer.Option(metavar="TIME", help="Seconds, or such as 30m, 6h or 1d.")] = "1d",
    issues: Annotated[
        str | None, typer.Option(metavar="OWNER/REPO", help="Open an issue there when it breaks.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Watch the spec's `bad` branch, or without one the newest version, and print the watch's id."""
    try:
        seconds = float(every[:-1]) * UNITS[every[-1]] if every[-1:] in UNITS else float(every)
    except ValueError:
        raise BadInput(f"--every: {every!r} is not a time such as 90, 30m, 6h or 1d") from None
    watch = _ask("POST", json={"spec": spec.fields(), "every": str(seconds), "issues": issues})
    print(json.dumps(watch, indent=2) if as_json else watch["id"])


@app.command("list")
def list_watches(as_json: AsJson = False) -> None:
    """List the watches."""
    listing = _ask("GET")
    _print([json.dumps(listing, indent=2)] if as_json else [*map(_heading, listing["watches"])] or ["No watches yet"])


@app.command()
def show(watch: WatchId, as_json: AsJson = False) -> None:
    """Show a watch's state and its latest checks."""
    from bisector.report import short

    found = _ask("GET", watch)
    lines = [_heading(found), f"Last good: {short(found['last_good'] or 'none yet')}"]
    for culprit in filter(None, [found["culprit"], *found["further"]]):
        lines.append(f"Culprit: {short(culprit['id'])} {culprit['title']}")
    for one in found["checks"][-SHOWN_CHECKS:]:
        lines.append(f"  {one['created_at'][:16]}  {short(one['candidate'])}  {one['verdict']:8} job {one['job']}")
    _print([json.dumps(found, indent=2)] if as_json else lines)


@app.command()
def check(watch: WatchId) -> None:
    """Check now, without waiting for the interval."""
    print(f"Watch {_ask('POST', watch, '/check')['id']} is being checked")


@app.command()
def remove(watch: WatchId) -> None:
    """Remove a watch. Its jobs stay."""
    _ask("DELETE", watch)
    print("Removed", file=sys.stderr)


def _ask(method: str, watch: str | None = None, action: str = "", **options: Any) -> Any:
    from bisector.client import Client, id_in

    with Client() as client:
        return client.ask(
            method, "/watches" if watch is None else f"/watches/{id_in(watch, 'watch')}{action}", **options
        )


def _heading(watch: dict[str, Any]) -> str:
    from bisector.spec import space_of

    space = space_of(spec := watch["spec"])
    line = f"{watch['id']}  {watch['status']:10} {space.title(spec)}, {spec.get('bad') or space.newest_in_words}"
    return f"{line}\n  Error: {watch['error']}" if watch["error"] else line


def _print(lines: list[str]) -> None:
    """Titles and errors are other people's text, and must not drive the terminal."""
    from bisector.report.terminal import plain

    print(plain("\n".join(lines)).plain)
