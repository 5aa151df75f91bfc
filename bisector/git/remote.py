"""How to reach a remote repository: which credentials, protocols and addresses git may use."""

import base64
import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, ConfigDict, ValidationError

from bisector.access import GIT_SCHEMES, WEB_SCHEMES, Address, Submitter, check_repo, parse_address
from bisector.errors import BadInput, Fault
from bisector.git.command import ISOLATED
from bisector.settings import Environment
from bisector.spec import read_file


class GitSettings(Environment):
    git_credentials: Path | None = None


class Credential(BaseModel):
    model_config = ConfigDict(extra="forbid")

    pattern: str
    tokens: list[str]  # names of the submitters who may use it; "*" is all of them
    username: str = "x-access-token"
    password: str | None = None
    ssh_key: Path | None = None


@dataclass(frozen=True)
class Remote:
    url: str  # without credentials
    env: dict[str, str] = field(repr=False)
    # Part of the mirror's name, so that what was fetched with a secret is never served to someone without it.
    access: str = field(repr=False)


def reach(name: str, url: str, by: Submitter) -> Remote:
    """Secrets go in the environment of one git process: never in a command line or a config file."""
    pinned, address = check_repo(name, url, by), parse_address(name, url)
    config = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "120"}
    credential = bound_credential(address, by)
    login = f"{credential.username}:{credential.password}" if credential and credential.password else ""
    if address.scheme in WEB_SCHEMES:
        parts = urlsplit(url)
        if parts.username is not None:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        url = origin + parts.path
        if login:
            config[f"http.{origin}/.extraHeader"] = f"Authorization: Basic {base64.b64encode(login.encode()).decode()}"
        if not by.local and (login or not by.admin):
            config["http.followRedirects"] = "false"
        if pinned:  # the name may resolve to something else by the time that git asks
            port = address.port or (443 if address.scheme == "https" else 80)
            addresses = ",".join(f"[{ip}]" if ":" in ip else ip for ip in pinned)
            config["http.curloptResolve"] = f"{address.host}:{port}:{addresses}"
    env = {"GIT_ALLOW_PROTOCOL": ":".join(GIT_SCHEMES)}
    if not by.has_own_logins:  # this machine's .netrc, ssh keys and credential helpers are not the submitter's
        env |= ISOLATED | {"HOME": "/nonexistent", "GIT_SSH_COMMAND": _ssh(credential)}
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0) if by.has_own_logins else 0
    for index, (key, value) in enumerate(config.items(), first):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    env["GIT_CONFIG_COUNT"] = str(first + len(config))
    return Remote(url, env, repr((by.has_own_logins, by.admin, login, credential and credential.ssh_key)))


def bound_credential(address: Address, by: Submitter) -> Credential | None:
    """What the operator lets this submitter use for a repository, a download or an image at this address."""
    return next((one for one in credentials_of(by) if address.matches(one.pattern)), None)


def credentials_of(by: Submitter) -> list[Credential]:
    path = GitSettings.load().git_credentials
    if path is None or by.local:
        return []
    try:
        credentials = [Credential.model_validate(entry) for entry in read_file(path).get("credentials") or []]
    except (BadInput, ValidationError):
        # The cause could quote a password, and submitters see this message.
        raise Fault("the operator's BISECTOR_GIT_CREDENTIALS file is unreadable or malformed") from None
    return [one for one in credentials if {by.name, "*"} & {*one.tokens}]


def _ssh(credential: Credential | None) -> str:
    key = credential.ssh_key if credential and credential.ssh_key else "none"
    options = ["BatchMode=yes", "IdentitiesOnly=yes", "IdentityAgent=none", "ConnectTimeout=30", f"IdentityFile={key}"]
    return shlex.join(["ssh", "-F", os.devnull, *(f"-o{option}" for option in options)])
