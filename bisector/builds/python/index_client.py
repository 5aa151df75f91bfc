"""List a package's releases from the indexes that the user's tools are configured for (PEPs 503 and 691).

unearth and pypi-simple both drop `data-upload-time` from HTML pages, and dependencies are resolved by that date.
"""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from typing import TYPE_CHECKING, TypedDict
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from bisector.access import Submitter, without_credentials
from bisector.builds.python.indexes import index_settings, local_path
from bisector.errors import BadInput, Fault
from bisector.spec import JobSpec

if TYPE_CHECKING:
    import httpx

ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.5"
SOURCE_LINK = re.compile(
    r"^(?:Home-page|Project-URL):.*?(https://(?:github|gitlab)\.com/[\w.-]+/[\w.-]+)", re.MULTILINE
)


class Release(TypedDict):
    url: str  # of one of its files, a wheel if there is one
    yanked: bool
    date: str


@dataclass(frozen=True)
class Index:
    spec: JobSpec
    by: Submitter

    def releases(self, package: str) -> dict[str, Release]:
        settings, name = index_settings(self.spec), canonicalize_name(package)
        found: dict[str, Release] = {}
        for page in [*(f"{url}/{name}/" for url in settings.urls), *settings.find_links]:
            for file in self._files(page):
                if version := _version(file["url"], name):
                    known = found.setdefault(version, file)
                    known["yanked"] &= file["yanked"]
                    if file["url"].endswith(".whl"):
                        known["url"] = file["url"]
        if not found:
            where = repr(without_credentials(self.spec.index)) if self.spec.index else "the package index"
            raise BadInput(f"package: {where} has no release of {package!r}")
        return found

    def has_date(self, package: str, file: str) -> bool:
        """Whether any of the indexes that can be reached says when this file was uploaded."""
        for url in index_settings(self.spec).urls:
            with suppress(BadInput, Fault):
                if any(one["date"] and unquote(one["url"]).endswith(file) for one in self._files(f"{url}/{package}/")):
                    return True
        return False

    def repository(self, release: Release) -> str | None:
        """Where a release says that its source is, if the index serves metadata (PEP 658)."""
        metadata = ""
        with suppress(BadInput, Fault, OSError, zipfile.BadZipFile):
            if not (path := local_path(release["url"])):
                metadata = self._get(release["url"] + ".metadata").text
            elif self.by.admin:
                with zipfile.ZipFile(path) as wheel:
                    names = [name for name in wheel.namelist() if name.endswith(".dist-info/METADATA")]
                    metadata = "".join(wheel.read(name).decode(errors="replace") for name in names[:1])
        link = SOURCE_LINK.search(metadata)
        return link[1] if link else None

    def _files(self, page: str) -> Iterator[Release]:
        if path := local_path(page):
            listing = path / "index.html" if path.is_dir() else path
            if listing.is_file():
                yield from _Links(listing.as_uri(), listing.read_text(errors="replace")).files
            else:
                yield from (Release(url=file.as_uri(), yanked=False, date="") for file in path.glob("*"))
            return
        reply = self._get(page)
        base = str(reply.url.copy_with(userinfo=b""))
        if reply.status_code == 404:
            return
        if "json" not in reply.headers.get("content-type", ""):
            yield from _Links(base, reply.text).files
            return
        for file in reply.json().get("files", []):
            url = urldefrag(urljoin(base, file["url"])).url
            yield Release(url=url, yanked=bool(file.get("yanked")), date=file.get("upload-time") or "")

    def _get(self, url: str) -> "httpx.Response":
        import httpx  # slow to load, and most jobs never fetch anything

        from bisector.transport import guarded_client

        by = self.by if self.spec.index else replace(self.by, admin=True)  # the operator's own may well be private
        cert, shown = index_settings(self.spec).cert, without_credentials(url)
        try:
            with guarded_client("index", by, authorities=cert, follow_redirects=True, timeout=60) as web:
                reply = web.get(url, headers={"Accept": ACCEPT})
        except httpx.HTTPError as error:
            raise Fault(f"index: cannot reach {shown!r}: {error}") from None
        if reply.is_error and reply.status_code != 404:
            raise (Fault if reply.is_server_error else BadInput)(f"index: {shown!r} answered {reply.status_code}")
        return reply


class _Links(HTMLParser):
    def __init__(self, base: str, html: str) -> None:
        super().__init__()
        self._base = base
        self.files: list[Release] = []
        self.links: list[str] = []  # with the digests that follow a #
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        if tag == "a" and (href := given.get("href")):
            self.links.append(urljoin(self._base, href))
            url = urldefrag(self.links[-1]).url
            self.files.append(Release(url=url, yanked="data-yanked" in given, date=given.get("data-upload-time") or ""))


def links_in(page: str, html: str) -> list[str]:
    return _Links(page, html).links


def _version(url: str, package: str) -> str | None:
    file = unquote(urlsplit(url).path.rpartition("/")[2])
    try:
        name, version, *_ = parse_wheel_filename(file) if file.endswith(".whl") else parse_sdist_filename(file)
    except ValueError:
        return None
    return str(version) if name == package else None
