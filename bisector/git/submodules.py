"""Find the mirror that holds a submodule's commit."""

import posixpath
import re
from collections.abc import Iterator

from bisector.access import parse_address, without_credentials
from bisector.errors import BadInput
from bisector.git.command import GitError
from bisector.git.mirror import LocalMirror, Mirror

GONE = re.compile(r"not found|does not (exist|appear)|could not read Username|Authentication failed|error: 40[134]")


class MissingSubmodule(BadInput):
    """A submodule's commit or repository no longer exists, which makes the candidate untestable."""


def links(mirror: Mirror, commit: str) -> dict[str, tuple[str, str, str]]:
    """Each submodule's path, with its name, URL and commit. Like git, we pass over a link that has no URL."""
    if not mirror.has_submodules(commit):
        return {}
    try:
        listing = mirror.git("config", "-z", "--no-includes", f"--blob={commit}:.gitmodules", "--list")
    except GitError:
        return {}
    config = dict(entry.partition("\n")[::2] for entry in listing.split("\0"))
    names = {path: key[10:-5] for key, path in config.items() if re.fullmatch(r"submodule\..+\.path", key)}
    found = {}
    for entry in mirror.git("ls-tree", "-r", "-z", commit).split("\0"):
        facts, _, path = entry.partition("\t")
        name = names.get(path)
        url = config.get(f"submodule.{name}.url")
        if facts.startswith("160000") and name and url and config.get(f"submodule.{name}.update") != "none":
            found[path] = (name, url, facts.split()[2])
    return found


def locate(parent: Mirror, path: str, name: str, url: str, commit: str) -> Mirror:
    """The submitter's rights hold for a submodule's URL as they do for `repo`."""
    field, cause = f"submodule {path}", "it has no such commit"
    for place in _places(parent, name, url):
        is_remote = not isinstance(parent, LocalMirror)
        if parent.mirrors.by.untrusted and is_remote and parse_address(field, place).scheme == "file":
            raise BadInput(f"{field}: {place!r} is a path on this machine, which an untrusted job may not read")
        mirror = parent.mirrors.open(place, field)
        try:
            if mirror.ensure(commit):
                return mirror
        except BadInput as error:
            cause = str(error).removeprefix(f"{field}: ")
        except GitError as error:
            if not GONE.search(error.stderr):
                raise
            cause = error.cause
    raise MissingSubmodule(f"{field}: cannot get {commit[:10]} from {without_credentials(url)}: {cause}")


def _places(parent: Mirror, name: str, url: str) -> Iterator[str]:
    if isinstance(parent, LocalMirror) and (kept := parent.common_dir() / "modules" / name).is_dir():
        yield str(kept)
    if url.startswith(("./", "../")):
        yield from (_relative(origin, url) for origin in parent.origins())
    else:
        yield url


def _relative(origin: str, url: str) -> str:
    start = re.match(r"\w+://[^/]*|[^/]+:|", origin)
    prefix = start[0] if start else ""
    return prefix + posixpath.normpath(posixpath.join(origin[len(prefix) :].removesuffix("/.git"), url))
