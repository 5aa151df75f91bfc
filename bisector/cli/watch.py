"""`bisector watch`: the watches of the service at BISECTOR_URL."""

import json
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bisector.cli.spec_options import with_fields, with_spec
from bisector.errors import BadInput

if TYPE_CHECKING:
    from bisector.spec import JobSpec

app = typer.Typer(help="Follow a branch, and find the culprit whenever it breaks.", no_args_is_help=True)

WatchId = Annotated[str, typer.Argument(help="A watch's id, or its link.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print what the API answers.")]
Name = Annotated[str | None, typer.Option(help="What to call it.")]
EVERY = typer.Option(metavar="TIME", help="Seconds, or such as 30m, 6h or 1d.")
SHOWN_CHECKS = 20


@app.command()
@with_spec
def add(
    spec: "JobSpec",
    every: Annotated[str, EVERY] = "1d",
    name: Name = None,
    issues: Annotated[
        str | None, typer.Option(metavar="OWNER/REPO", help="Open an issue there when it breaks.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Watch the spec's `bad` branch, or without one the newest version, and print the watch's id."""
    watch = _ask("POST", json={"spec": spec.fields(), "every": every, "issues": issues, "name": name})
    print(json.dumps(watch, indent=2) if as_json else watch["id"])
    print(f"Its first check tries the script. See how that goes: bisector watch show {watch['id']}", file=sys.stderr)


@app.command()
@with_fields
def edit(
    fields: dict[str, Any],
    watch: Annotated[str, typer.Option("--id", metavar="ID", help="The watch's id, or its link.")],
    every: Annotated[str | None, EVERY] = None,
    name: Name = None,
    owner: Annotated[str | None, typer.Option(metavar="TOKEN", help="Give it to the token of this name.")] = None,
) -> None:
    """Change the fields that are given, and keep the history. `--set FIELD=null` takes one out."""
    from bisector.cli.spec_input import merged

    change = {key: value for key, value in {"every": every, "name": name, "owner": owner}.items() if value is not None}
    if not (change or fields):
        raise BadInput("say what to change, as in: bisector watch edit --id ID --bad main --every 6h")
    _show_change(watch, change | ({"spec": merged(_ask("GET", watch)["spec"], fields)} if fields else {}))


@app.command()
def pause(watch: WatchId) -> None:
    """Start no more checks for now."""
    _show_change(watch, {"paused": True})


@app.command()
def resume(watch: WatchId) -> None:
    """Go on with a paused watch."""
    _show_change(watch, {"paused": False})


@app.command()
def accept(watch: WatchId) -> None:
    """Take the slowdown that it has found as intended, and as the new baseline."""
    _print([_heading(_ask("POST", watch, "/accept"))])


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
        if blamed := ", ".join(short(each["id"]) for each in one["blamed"]):
            lines[-1] += f", broken by {blamed if one['is_certain'] else f'one of {blamed}'}"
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


def _show_change(watch: str, change: dict[str, Any]) -> None:
    _print([_heading(_ask("PATCH", watch, json=change))])


def _ask(method: str, watch: str | None = None, action: str = "", **options: Any) -> Any:
    from bisector.client import Client, id_in

    with Client() as client:
        return client.ask(
            method, "/watches" if watch is None else f"/watches/{id_in(watch, 'watch')}{action}", **options
        )


def _heading(watch: dict[str, Any]) -> str:
    from bisector.spec import space_of

    space = space_of(spec := watch["spec"])
    subject = f"{space.title(spec)}, {spec.get('bad') or space.newest_in_words}"
    lines = [f"{watch['id']}  {watch['status']:10} {': '.join(filter(None, [watch['name'], subject]))}"]
    lines += [f"  No answer: {watch['error']}"] if watch["error"] else []
    looked = f" It last looked at {watch['last_look'][:16].replace('T', ' ')} UTC." if watch["last_look"] else ""
    return "\n".join([*lines, f"  Waits for {watch['waits_for']}.{looked}"])


def _print(lines: list[str]) -> None:
    """Titles and errors are other people's text, and must not drive the terminal."""
    from bisector.report.terminal import plain

    print(plain("\n".join(lines)).plain)
