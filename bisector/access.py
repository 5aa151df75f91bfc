"""Which repositories, paths and addresses a submitter may name."""

import ipaddress
import re
import socket
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement

from bisector.errors import BadInput
from bisector.settings import CommaList, Environment
from bisector.spec import JobSpec, SpecError

GIT_SCHEMES = ("https", "http", "ssh", "git")
WEB_SCHEMES = ("https", "http")


@dataclass(frozen=True)
class Submitter:
    name: str  # a token's name; jobs of one name share caches and builds
    admin: bool = False
    local: bool = False  # `bisector run`: the caller's own environment and git credentials
    untrusted: bool = False  # a stranger wrote the spec, and so chose the repository's submodules

    @property
    def has_own_logins(self) -> bool:
        """A stranger's spec could name a private repository or image, and have its `setup` send that away."""
        return self.local and not self.untrusted


CALLER = Submitter("local", admin=True, local=True)


class AccessSettings(Environment):
    allowed_repos: CommaList = []  # patterns such as github.com/ggml-org/*; empty allows all
    trusted_hosts: CommaList = []  # host or host:port, on a private network, that anyone may name


@dataclass(frozen=True)
class Address:
    scheme: str  # "file" for a local path
    host: str
    port: int | None
    path: str

    @property
    def name(self) -> str:
        """What patterns are matched against: `github.com/owner/repo`, however the URL was spelled."""
        port = f":{self.port}" if self.port else ""
        path = self.path.rstrip("/").removesuffix(".git")
        return path if self.scheme == "file" else f"{self.host}{port}/{path.lstrip('/')}".lower()

    def matches(self, pattern: str) -> bool:
        if self.scheme == "file":
            return fnmatchcase(self.name, pattern)
        # Host and path are matched apart, or `*.example.com/*` would take evil.org/.example.com/x.
        host, _, path = re.sub(r"^\w+://", "", pattern.lower()).removesuffix(".git").partition("/")
        own_host, _, own_path = self.name.partition("/")
        return fnmatchcase(own_host, host) and fnmatchcase(own_path, path or "*")


def parse_address(field: str, url: str) -> Address:
    if "://" not in url:
        if re.match(r"\w+::", url):
            raise BadInput(f"{field}: {url!r} names a git remote helper, which is not supported")
        if scp := re.fullmatch(r"(?:[^@/:]+@)?([^@/:\-][^@/:]*):(.*)", url):
            return _checked(field, url, Address("ssh", scp[1].lower(), None, scp[2]))
        return Address("file", "", None, url)
    try:
        parts = urlsplit(url)
        address = Address(parts.scheme, parts.hostname or "", parts.port, unquote(parts.path))
    except ValueError:
        raise BadInput(f"{field}: {without_credentials(url)!r} is not a URL") from None
    return address if address.scheme == "file" else _checked(field, url, address)


def _checked(field: str, url: str, address: Address) -> Address:
    # Whatever two URL parsers could read differently might reach another place than the one we checked.
    plain_host = re.fullmatch(r"[\w:][\w.:-]*", address.host, re.ASCII)
    if not plain_host or ".." in address.path.split("/") or re.search(r"[\s\\#]|@[^/]*@", url):
        raise BadInput(f"{field}: {without_credentials(url)!r} is not a plain URL")
    return address


def check_address(field: str, url: str, by: Submitter, schemes: tuple[str, ...]) -> list[str]:
    """Refuse what `by` may not name. Returns the checked IP addresses, to connect to; none where any will do."""
    address, shown = parse_address(field, url), without_credentials(url)
    if address.scheme not in (*schemes, "file"):
        raise BadInput(f"{field}: {shown!r} must use {', '.join(schemes)}")
    if by.admin:
        return []
    if address.scheme == "file":
        raise BadInput(f"{field}: {shown!r} is a local path, which only an administrator may name")
    trusted = map(str.lower, AccessSettings.load().trusted_hosts)
    if {address.host, f"{address.host}:{address.port}"}.intersection(trusted):
        return []
    try:
        found = sorted({str(info[4][0]) for info in socket.getaddrinfo(address.host, None)})
    except (OSError, UnicodeError):
        raise BadInput(f"{field}: the host of {shown!r} cannot be found") from None
    if not all(map(_is_public, found)):
        raise BadInput(f"{field}: {shown!r} is a private-network address, which only an administrator may name")
    return found


def check_repo(field: str, url: str, by: Submitter) -> list[str]:
    patterns = [] if by.local else AccessSettings.load().allowed_repos
    if patterns and not any(map(parse_address(field, url).matches, patterns)):
        raise BadInput(f"{field}: {without_credentials(url)!r} is not among the repositories that this service allows")
    return check_address(field, url, by, GIT_SCHEMES)


def addresses_in(spec: JobSpec) -> list[tuple[str, str]]:
    """Each place that a job fetches from, after the field that names it."""
    direct = [("requirements", Requirement(line).url) for line in spec.requirements]
    named = [("repo", spec.repo), ("index", spec.index), *direct, *spec.space.addresses(spec)]
    return [(field, url) for field, url in named if url]


def check_spec_access(spec: JobSpec, by: Submitter) -> None:
    """The checks that can be made at submission. Workers make them again, and on submodules."""
    for field, url in [*addresses_in(spec), ("callback", spec.callback)]:
        try:
            if url and field.endswith("repo"):
                check_repo(field, url, by)
            elif url:
                check_address(field, url.removeprefix("git+"), by, WEB_SCHEMES)
        except BadInput as error:
            raise SpecError.of(field.partition(".")[0], str(error)) from None


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)(?!git@)[^/\s]+@", "***@", text)


def _is_public(text: str) -> bool:
    address = ipaddress.ip_address(text.partition("%")[0])
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address.sixtofour or address
    return address.is_global and not address.is_multicast
