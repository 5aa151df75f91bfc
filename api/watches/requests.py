"""What people ask of a watch, checked. It looks up hosts and branches, so none of it belongs in a transaction."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, ValidationError

from bisector.api import submission
from bisector.api.auth import Authenticator, Principal
from bisector.api.errors import Forbidden
from bisector.api.watches.newest import current_ends
from bisector.errors import Fault
from bisector.git import GitError
from bisector.oracles import metric
from bisector.settings import Settings
from bisector.spec import SpecError, parse_spec
from bisector.spec.parts import Part
from bisector.spec.values import MAX_SECONDS, Word
from bisector.store import jobs
from bisector.store.tokens import Role
from bisector.store.watches import Watch

P = TypeVar("P", bound=Part)

GITHUB_OWNER = "github:"  # followed by OWNER/REPO, for a watch that the repository declares; no token has such a name
UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
TRIAL_SECONDS = 20  # for which a request waits to hear that its branch exists; a first clone may take far longer


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (time := re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *([smhd]?)", value.strip())):
        raise ValueError(f"{value!r} is not a time such as 90, 30m, 6h or 1d")
    return float(time[1]) * UNITS.get(time[2], 1)


Interval = Annotated[float, Field(ge=1, le=MAX_SECONDS), BeforeValidator(_seconds)]
Name = Annotated[Word, Field(max_length=100)]


class WatchRequest(Part):
    spec: dict[str, Any] = Field(
        description="A job's spec. Its `bad` is the branch to follow; unset, the newest version"
    )
    every: Interval = Field(86_400, description="Seconds between checks, or a time such as `6h`")
    issues: Word | None = Field(None, description="OWNER/REPO on GitHub, in which to open an issue at the first break")
    name: Name | None = Field(None, description="What to call it")


class WatchChange(Part):
    """What is left out stays as it is."""

    spec: dict[str, Any] | None = Field(None, description="The whole spec, in place of the old one")
    every: Interval | None = Field(None, description="Seconds between checks, or a time such as `6h`")
    paused: bool | None = Field(None, description="A paused watch starts no check")
    name: Name | Literal[""] | None = Field(None, description="What to call it; empty takes its name away")
    owner: Word | None = Field(None, description="The token whose rights it has. Only an administrator may set it")


def check_request(fields: Any, by: Principal) -> WatchRequest:
    """The request with its spec in stored form."""
    request = _parsed(WatchRequest, fields)
    spec = submission.check(request.spec, by)
    if not spec.space.chronological:
        raise SpecError.of(spec.space.name, f"a watch follows new versions, and a '{spec.space.name}' search has none")
    if spec.diagnose:
        raise SpecError.of("diagnose", "a watch searches versions, so it cannot go with 'diagnose'")
    if spec.oracle.kind == "metric" and not metric.Options.of(spec.oracle).better:
        remedy = "add 'better: higher' or 'better: lower'"
        raise SpecError.of("oracle", f"oracle: a watch cannot tell an improvement from a break by itself; {remedy}")
    if request.issues and spec.issue:
        raise SpecError.of("issues", "give 'issues' to have an issue opened, or the spec's 'issue', but not both")
    if request.issues and not re.fullmatch(r"[\w-]+/(?!\.+$)[\w.-]+", request.issues, re.ASCII):
        raise SpecError.of("issues", f"issues: {request.issues!r} is not OWNER/REPO")
    if request.issues and not by.may_report_to(request.issues):
        raise Forbidden(f"issues: the token {by.name!r} may not report to issues of {request.issues!r}")
    from bisector.api.github.settings import BotSettings  # the bot imports this module

    if (request.issues or spec.issue) and not BotSettings.load().has_credentials:
        raise SpecError.of("issues", "this service has no GitHub credentials, so a watch cannot report to an issue")
    return request.model_copy(update={"spec": spec.fields()})


def try_branch(spec: dict[str, Any], by: Principal, settings: Settings) -> None:
    """Refuse a branch or a version that does not exist. Any other trouble may pass, and shows at the first look."""
    threads = ThreadPoolExecutor(1)
    look = threads.submit(current_ends, parse_spec(spec), by.submitter, settings)
    threads.shutdown(wait=False)
    with suppress(Fault, GitError, OSError):  # a time-out is one of the last
        look.result(TRIAL_SECONDS)


def check_change(watch: Watch, fields: Any, who: Principal, tokens: Authenticator, settings: Settings) -> WatchChange:
    """A spec is held to its owner's rights, whoever edits it."""
    change = _parsed(WatchChange, fields)
    if watch.owner.startswith(GITHUB_OWNER) and change.model_fields_set - {"paused"}:
        raise jobs.Conflict(f"watch {watch.id} is declared in its repository's .github/bisector.yml; edit it there")
    if change.owner not in (None, watch.owner) and not who.admin:
        raise Forbidden("owner: only an administrator may give a watch to another token")
    if change.spec is None and change.owner is None:
        return change
    name = change.owner or watch.owner
    if name.startswith(GITHUB_OWNER) or not (owner := owner_named(tokens, name)):
        raise SpecError.of("owner", f"owner: there is no token named {name!r}; an administrator can name another")
    spec = watch.spec if change.spec is None else change.spec
    opens_issues = None if watch.spec.get("issue") or spec.get("issue") else watch.issue_repo
    spec = check_request({"spec": spec, "issues": opens_issues}, owner).spec
    if spec != watch.spec:
        try_branch(spec, owner, settings)
    return change.model_copy(update={"spec": spec})


def _parsed(model: type[P], fields: Any) -> P:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise SpecError.from_validation(error) from None


def owner_named(authenticator: Authenticator, name: str) -> Principal | None:
    """A watch's owner with the rights that it has now, or None if its token is gone."""
    if repo := name.startswith(GITHUB_OWNER) and name.removeprefix(GITHUB_OWNER):
        return Principal(name, Role.SUBMITTER, (repo,))
    token = authenticator.named(name)
    return Principal(name, Role(token.role), tuple(token.issues)) if token else None
