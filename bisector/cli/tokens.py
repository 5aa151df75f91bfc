"""`bisector token`. It works on the service's database, so it runs wherever BISECTOR_DATABASE_URL does."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from bisector.errors import BadInput

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from bisector.store.database import Database

READS = "Repositories whose jobs it may read, such as 'github.com/acme/*'; '*' is every job."

app = typer.Typer(help="Make, list and revoke the service's tokens.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Whose it is. Jobs are listed under this name.")],
    role: Annotated[str, typer.Option(help="reader, submitter or administrator.")] = "submitter",
    issues: Annotated[
        list[str] | None, typer.Option(help="Repositories whose issues its jobs may report to, such as 'ggml-org/*'.")
    ] = None,
    reads: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help=READS)] = None,
) -> None:
    """Make a token and print it. Only its digest is kept, so it cannot be shown again."""
    from bisector.spec.parts import nearest
    from bisector.store import tokens

    role = "administrator" if role == "admin" else role
    if role not in list(tokens.Role):
        raise BadInput(f"role: {role!r} is unknown; {nearest(role, tokens.Role)}")
    with _writing() as (db, session):
        secret = tokens.create(db, session, name, tokens.Role(role), issues or ())
        tokens.grant(session, name, reads or ())
    print(secret)
    if role == tokens.Role.READER and not reads:
        typer.echo(f"It reads only public jobs until you grant it more: bisector token grant {name} '*'", err=True)


@app.command()
def grant(name: str, patterns: Annotated[list[str] | None, typer.Argument(help=READS)] = None) -> None:
    """Set the repositories whose jobs a token may read, whoever made them. With no pattern, take its grants away."""
    from bisector.store import tokens

    with _writing() as (_, session):
        tokens.grant(session, name, patterns or ())
    print(f"{name} is granted {', '.join(patterns or ['nothing'])}")


@app.command("list")
def list_tokens() -> None:
    """List the tokens."""
    from bisector.store import tokens

    rows = [("NAME", "ROLE", "MADE", "REVOKED", "ISSUES", "READS")]
    with _writing() as (_, session):
        for token in tokens.every(session):
            days = _day(token.created_at), _day(token.revoked_at)
            rows.append((token.name, token.role, *days, " ".join(token.issues) or "-", " ".join(token.reads) or "-"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@app.command()
def revoke(name: str) -> None:
    """Revoke a token and its log-ins, at once. Its jobs go on."""
    from bisector.store import tokens

    with _writing() as (db, session):
        tokens.revoke(db, session, name)
    print(f"Revoked {name}")


@contextmanager
def _writing() -> Iterator[tuple["Database", "Session"]]:
    from bisector.settings import Settings
    from bisector.store.database import Database

    with closing(Database(Settings.load().database)) as db, db.write() as session:
        yield db, session


def _day(time: float | None) -> str:
    return datetime.fromtimestamp(time, UTC).date().isoformat() if time else "-"
