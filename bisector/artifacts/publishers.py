"""What publishers say about their files: the assets of a GitHub release, and lists of digests beside a download."""

import contextlib
import fnmatch
import json
import logging
import math
import os
import re
import time
from collections.abc import Iterator
from urllib.parse import quote, unquote, urlsplit

from bisector.access import Submitter
from bisector.artifacts.fetcher import Fetcher
from bisector.artifacts.web import RateLimited, read_page, retrying
from bisector.errors import BadInput, Fault

RELEASE_ASSET = re.compile(r"(https?://[^/]+)/([^/]+/[^/]+)/releases/download/(.+)/[^/]+")
DIGEST_LISTS = ("SHA256SUMS", "sha256sum.txt", "checksums.txt")
DIGEST_LINE = re.compile(r"^([0-9a-fA-F]{64})(?:[ \t]+\*?(\S.*?))?\s*$", re.MULTILINE)  # as `sha256sum` prints it
GITHUB, GITHUB_API = "https://github.com", "https://api.github.com"
TOKEN_ADVICE = "With GITHUB_TOKEN set, `bisector run` and administrators' jobs may ask far more often."
# Without a token GitHub answers 60 requests an hour, so one serves all the files of a release, and their verification.
KEPT_SECONDS, MOST_KEPT = 3600, 2000

log = logging.getLogger(__name__)
_releases: dict[tuple[str, Submitter], tuple[float, dict[str, str]]] = {}


def file_name(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


def matching_asset(fetcher: Fetcher, url: str) -> str | None:
    """`url` names an asset of a GitHub release with a `*`. Of several that match, the last by name is taken."""
    while True:
        try:
            assets = retrying(fetcher, lambda: _release_assets(fetcher, url))
            break
        except RateLimited as limit:
            log.warning("%s", message := f"{limit}; waiting {math.ceil(limit.seconds / 60)} min. {TOKEN_ADVICE}")
            fetcher.watch.log(f"{message}\n")
            fetcher.watch.stop.wait(limit.seconds)
            fetcher.watch.check()
    name = max(fnmatch.filter(assets, file_name(url)), default=None)
    return name and f"{url.rpartition('/')[0]}/{quote(name)}"


def published_digest(fetcher: Fetcher, url: str) -> str | None:
    """The SHA-256 that the file should have. A publisher that cannot be asked is taken to publish none."""
    name, place = file_name(url), url.partition("?")[0]
    with contextlib.suppress(Fault, BadInput):
        if RELEASE_ASSET.fullmatch(place) and (digest := _release_assets(fetcher, place).get(name)):
            return digest
    own = [f"{place}.sha256", f"{place}.sha256sum"]
    for page in (*own, *(f"{place.rpartition('/')[0]}/{listing}" for listing in DIGEST_LISTS)):
        for digest, listed in _digests(fetcher, page):
            if page in own or listed.rpartition("/")[2] == name:
                return digest.lower()
    return None


def _digests(fetcher: Fetcher, page: str) -> Iterator[tuple[str, str]]:
    with contextlib.suppress(Fault, BadInput):
        yield from DIGEST_LINE.findall((read_page(fetcher, page) or "").removeprefix("\ufeff"))


def forget_releases() -> None:
    _releases.clear()


def _release_assets(fetcher: Fetcher, url: str) -> dict[str, str]:
    """Each asset's name and its SHA-256, which is empty for those from before GitHub recorded one."""
    if not (asset := RELEASE_ASSET.fullmatch(url)):
        raise BadInput("download: a * can stand only in the name of a GitHub release's asset")
    (site, repo, tag), by = asset.groups(), fetcher.by
    api = GITHUB_API if site == GITHUB else f"{site}/api/v3"
    key = f"{api}/repos/{repo}/releases/tags/{tag}", by
    asked_at, known = _releases.get(key, (-math.inf, {}))
    if time.monotonic() - asked_at < KEPT_SECONDS:
        return known
    token = os.environ.get("GITHUB_TOKEN", "").strip() if api == GITHUB_API and by.admin and not by.untrusted else ""
    page = read_page(fetcher, key[0], {"Authorization": f"Bearer {token}"} if token else None)
    try:
        assets = json.loads(page)["assets"] if page else []
        known = {one["name"]: (one.get("digest") or "").partition("sha256:")[2] for one in assets}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Fault(f"download: the list of the assets of {repo} {tag} cannot be read") from None
    if len(_releases) >= MOST_KEPT:
        forget_releases()
    _releases[key] = time.monotonic(), known
    return known
