"""Who is asking, and what they may do."""

import hmac
import re
import time
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated

from fastapi import Depends, Request
from sqlalchemy.orm import Session

from bisector.access import Submitter
from bisector.api.errors import Forbidden, Unauthorized
from bisector.api.limits import RateLimit
from bisector.api.settings import ServiceSettings
from bisector.store import jobs, tokens
from bisector.store.database import Database
from bisector.store.readers import ALL, EVERYTHING, ReadRights
from bisector.store.tables import Job, Token
from bisector.store.tokens import OPERATOR, Role

COOKIE = "bisector_session"
SESSION_SECONDS = 30 * 86_400
LINK_MINUTES = 15  # a log-in link is printed, and so may end up in a log that others read


@dataclass(frozen=True)
class Principal:
    name: str
    role: Role | None  # None for a visitor without a token
    issues: tuple[str, ...] = ()  # patterns of OWNER/REPO
    grants: tuple[str, ...] = ()  # patterns of the repositories whose jobs it may read
    digest: str = field(default="", repr=False)  # of its token

    @property
    def admin(self) -> bool:
        return self.role == Role.ADMINISTRATOR

    @property
    def may_submit(self) -> bool:
        return self.role in (Role.SUBMITTER, Role.ADMINISTRATOR)

    @property
    def submitter(self) -> Submitter:
        return Submitter(self.name, admin=self.admin)

    @property
    def reads(self) -> ReadRights:
        return EVERYTHING if self.admin else ReadRights(self.name, self.may_submit, self.grants)

    @property
    def may_browse(self) -> bool:
        """See the lists, and be told whether a job exists."""
        return bool(self.role or self.grants)

    def may_act(self, job: Job) -> bool:
        """Cancel, continue or correct it, or try fixes on it."""
        return self.admin or (self.may_submit and job.owner == self.name)

    def may_reveal(self, job: Job) -> bool:
        """See its `env` and the credentials in its URLs."""
        return self.may_act(job)

    def may_report_to(self, repository: str) -> bool:
        return self.admin or any(fnmatchcase(repository.lower(), pattern.lower()) for pattern in self.issues)


class Authenticator:
    """Turns tokens and session cookies into principals."""

    def __init__(self, db: Database, operator_token: str, service: ServiceSettings) -> None:
        self.visitor = Principal("", None, grants=(ALL,) if service.public else ())
        self.rate = RateLimit(service.max_requests_per_minute)
        self._db, self._secret = db, operator_token
        self._operator = Token(
            name=OPERATOR, digest=tokens.digest(operator_token), role=Role.ADMINISTRATOR, issues=[], reads=[]
        )

    def by_token(self, secret: str) -> Principal | None:
        if hmac.compare_digest(tokens.digest(secret.strip()), self._operator.digest):
            return self._principal(self._operator)
        with self._db.read() as session:
            token = tokens.holding(session, secret.strip())
        return self._principal(token) if token else None

    def by_cookie(self, cookie: str) -> Principal | None:
        return self._by_signature(cookie, "")

    def by_link(self, code: str) -> Principal | None:
        return self._by_signature(code, "link")

    def cookie_for(self, principal: Principal) -> str:
        """Never the token itself, as a browser sends a cookie to every port of a host. Dies with the token."""
        token = self.named(principal.name)
        if token is None:
            raise Unauthorized("the token has been revoked")
        return self._signed(token, int(time.time()) + SESSION_SECONDS, "")

    def link_code(self) -> str:
        """Logs the operator in, for a short while. It is no use as a token or as a cookie."""
        return self._signed(self._operator, int(time.time()) + 60 * LINK_MINUTES, "link")

    def form_token(self, principal: Principal) -> str:
        return self._signature(f"form{principal.digest}")

    def named(self, name: str) -> Token | None:
        if name == OPERATOR:
            return self._operator
        with self._db.read() as session:
            return tokens.named(session, name)

    def may_still_read(self, principal: Principal, job_id: str) -> bool:
        """For a stream, which outlasts the request that opened it."""
        token = self.named(principal.name) if principal.role else None
        now = self._principal(token) if token and token.digest == principal.digest else self.visitor
        with self._db.read() as session:
            return now.role == principal.role and now.reads.cover(jobs.get(session, job_id))

    def _by_signature(self, text: str, purpose: str) -> Principal | None:
        parts = re.fullmatch(r"([\w-]+)\.(\d{1,12})\.\w+", text, re.ASCII)
        token = self.named(parts[1]) if parts and int(parts[2]) > time.time() else None
        valid = parts and token and hmac.compare_digest(text, self._signed(token, int(parts[2]), purpose))
        return self._principal(token) if token and valid else None

    def _signed(self, token: Token, expiry: int, purpose: str) -> str:
        return f"{token.name}.{expiry}.{self._signature(f'{purpose}{token.digest}.{expiry}')}"

    def _signature(self, message: str) -> str:
        return hmac.new(self._secret.encode(), message.encode(), "sha256").hexdigest()

    def _principal(self, token: Token) -> Principal:
        grants = (*token.reads, *self.visitor.grants)
        return Principal(token.name, Role(token.role), tuple(token.issues), grants, token.digest)


def has_bearer(request: Request) -> bool:
    return request.headers.get("authorization", "").lower().startswith("bearer ")


def identify(request: Request) -> Principal:
    """The holder of the bearer token or the cookie, or else a visitor. Counts against the request rate."""
    authenticator: Authenticator = request.app.state.authenticator
    bearer, secret = has_bearer(request), request.headers.get("authorization", "").partition(" ")[2]
    principal: Principal | None = getattr(request.state, "visitor", None) or (  # a form may have logged them in
        authenticator.by_token(secret) if bearer else authenticator.by_cookie(request.cookies.get(COOKIE, ""))
    )
    authenticator.rate.count(principal.name if principal else f"from {request.client.host if request.client else ''}")
    if bearer and not principal:
        raise Unauthorized("the token is not known to this service, or has been revoked")
    request.state.visitor = principal = principal or authenticator.visitor  # for the header of every page
    return principal


def identify_reader(request: Request) -> Principal:
    principal = identify(request)
    if not principal.may_browse:
        raise Unauthorized
    return principal


def identify_writer(request: Request) -> Principal:
    """A cookie is not enough here: another site can make a browser send one, but not a header."""
    principal = identify(request)
    if not has_bearer(request):
        raise Unauthorized
    require_submitter(principal)
    return principal


def require_submitter(principal: Principal) -> None:
    if principal.role is None:
        raise Unauthorized
    if not principal.may_submit:
        raise Forbidden(f"the token {principal.name!r} is a reader's; this needs the role submitter")


def readable_job(session: Session, job_id: str, principal: Principal) -> Job:
    """A visitor is not told whether a private job exists."""
    try:
        job = jobs.get(session, job_id)
    except jobs.NoSuchJob:
        if principal.may_browse:
            raise
        raise Unauthorized from None
    if not principal.reads.cover(job):
        raise unreadable(f"job {job.id}", principal)
    return job


def unreadable(what: str, principal: Principal) -> Forbidden | Unauthorized:
    if not principal.role:
        return Unauthorized()
    remedy = f"the operator can grant it with `bisector token grant {principal.name} PATTERN`"
    return Forbidden(f"{what} is not shared with the token {principal.name!r}; {remedy}")


def own_job(session: Session, job_id: str, principal: Principal) -> Job:
    """The job, locked for a change that `principal` may make."""
    require_submitter(principal)
    job = jobs.get(session, job_id, lock=True)
    if not principal.may_act(job):
        raise Forbidden(f"job {job.id} belongs to {job.owner!r}; only that token or an administrator may change it")
    return job


async def _database(request: Request) -> Database:
    db: Database = request.app.state.db
    return db


Db = Annotated[Database, Depends(_database)]
Anyone = Annotated[Principal, Depends(identify)]
Reader = Annotated[Principal, Depends(identify_reader)]
Writer = Annotated[Principal, Depends(identify_writer)]
