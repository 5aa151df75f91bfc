"""Access tokens. Only their digests are kept."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from enum import StrEnum

from sqlalchemy import select
from sqlalchemy.orm import Session

from bisector.errors import BadInput
from bisector.store.database import Database
from bisector.store.tables import Token

OPERATOR = "admin"  # the name of the token in BISECTOR_TOKEN
RESERVED = (OPERATOR, "local", "github")  # these own jobs without having a row
NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


class Role(StrEnum):
    READER = "reader"
    SUBMITTER = "submitter"
    ADMINISTRATOR = "administrator"


def new_secret() -> str:
    return "bis_" + secrets.token_urlsafe(32)  # the prefix is for secret scanners


def digest(secret: str) -> str:
    """A slow hash would add nothing: 256 random bits cannot be guessed."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(db: Database, session: Session, name: str, role: Role, issues: Sequence[str] = ()) -> str:
    """Returns the secret. Making a revoked name again rotates it: the new token owns the old one's jobs."""
    if not NAME.fullmatch(name):
        raise BadInput(f"name: {name!r} must be 1 to 64 lower-case letters, digits, '-' or '_'")
    if name in RESERVED:
        raise BadInput(f"name: {name!r} is reserved; choose another")
    for pattern in issues:
        if not re.fullmatch(r"[^/#\s]+/[^/#\s]+", pattern):
            raise BadInput(f"issues: {pattern!r} is not a pattern such as ggml-org/*")
    db.take_turns(session, name)
    if named(session, name):
        raise BadInput(f"name: there is already a token {name!r}; revoke it first to replace it")
    secret, now = new_secret(), db.clock(session)
    session.merge(
        Token(name=name, digest=digest(secret), role=role, issues=[*issues], reads=[], created_at=now, revoked_at=None)
    )
    return secret


def grant(session: Session, name: str, patterns: Sequence[str]) -> None:
    """Let a token read the jobs on these repositories, in place of those that it was granted before."""
    token = named(session, name)
    if token is None:
        raise BadInput(f"name: there is no token {name!r}")
    for pattern in patterns:
        if not re.fullmatch(r"\*|/.*|(\w+://)?[^/\s]*[.:*][^/\s]*(/\S*)?|[^/\s]+/\S+/\S+", pattern):
            raise BadInput(f"reads: {pattern!r} is neither '*' nor a pattern with a host, such as github.com/acme/*")
    token.reads = [*patterns]


def revoke(db: Database, session: Session, name: str) -> None:
    token = named(session, name)
    if token is None:
        raise BadInput(f"name: there is no token {name!r} to revoke")
    token.revoked_at = db.clock(session)


def named(session: Session, name: str) -> Token | None:
    return session.scalar(select(Token).filter_by(name=name, revoked_at=None)) if NAME.fullmatch(name) else None


def holding(session: Session, secret: str) -> Token | None:
    return session.scalar(select(Token).filter_by(digest=digest(secret), revoked_at=None))


def every(session: Session) -> Sequence[Token]:
    return session.scalars(select(Token).order_by(Token.name)).all()
