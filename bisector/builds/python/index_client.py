"""List a package's releases from the indexes that the user's tools are configured for (PEPs 503 and 691).

unearth and pypi-simple both drop `data-upload-time` from HTML pages, and dependencies are resolved by that date.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag, sys_tags
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from bisector.access import Submitter, without_credentials
from bisector.builds.python.indexes import index_settings, local_path
from bisector.errors import BadInput, Fault
from bisector.spec import JobSpec

if TYPE_CHECKING:
    import httpx

ACCEPT = "application/vnd.pypi.simple.v1+json, text/html;q=0.5"
WHEEL_END = 4 << 20  # bytes; room for the list of torch's 12,000 files, and the metadata before it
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
        name = canonicalize_name(package)
        found: dict[str, Release] = {}
        for file in self._files_of(name):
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
        """Where a release says that its source is."""
        with suppress(Fault):
            link = SOURCE_LINK.search(self._metadata(release["url"]))
            return link[1] if link else None
        return None

    def needs(self, package: str, version: str | None) -> list[Requirement]:
        """What a release requires on this machine, going by its wheel. Empty if that cannot be told."""
        wheels = []
        with suppress(BadInput, ValueError):
            for url in (file["url"] for file in self._files_of(package)) if version else ():
                found = url.endswith(".whl") and _version(url, package)
                if found and SpecifierSet(f"=={version}").contains(found, prereleases=True):
                    wheels.append((bool(parse_wheel_filename(_name(url))[3] & _our_tags()), url))
        lines = parse_email(self._metadata(max(wheels)[1]))[0].get("requires_dist", []) if wheels else []
        needs = []
        for line in lines:
            with suppress(ValueError):
                if not (need := Requirement(line)).marker or need.marker.evaluate({"extra": ""}):
                    needs.append(need)
        return needs

    def _metadata(self, url: str) -> str:
        """As the index serves it (PEP 658), or else from the end of the wheel, which is where it is packed."""
        with suppress(BadInput, OSError, ValueError, zipfile.BadZipFile):
            if path := local_path(url):
                return _packed_metadata(path) if self.by.admin else ""
            with suppress(BadInput):
                if (reply := self._get(f"{url}.metadata")).is_success:
                    return reply.text
            if url.endswith(".whl"):
                # Not every server takes a range that is counted from the end. One that takes none sends it all.
                if size := (reply := self._get(url, Range="bytes=0-0")).headers.get("content-range"):
                    reply = self._get(url, Range=f"bytes={max(0, int(size.rpartition('/')[2]) - WHEEL_END)}-")
                return _packed_metadata(io.BytesIO(reply.content))
        return ""

    def _files_of(self, package: str) -> Iterator[Release]:
        settings = index_settings(self.spec)
        for page in [*(f"{url}/{package}/" for url in settings.urls), *settings.find_links]:
            yield from self._files(page)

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

    def _get(self, url: str, **headers: str) -> "httpx.Response":
        import httpx  # slow to load, and most jobs never fetch anything

        from bisector.transport import guarded_client

        by = self.by if self.spec.index else replace(self.by, admin=True)  # the operator's own may well be private
        cert, shown = index_settings(self.spec).cert, without_credentials(url)
        try:
            with guarded_client("index", by, authorities=cert, follow_redirects=True, timeout=60) as web:
                reply = web.get(url, headers={"Accept": ACCEPT, **headers})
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


def _packed_metadata(file: Path | io.BytesIO) -> str:
    with zipfile.ZipFile(file) as wheel:
        names = [name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
        return "".join(wheel.open(name).read(WHEEL_END).decode(errors="replace") for name in names[:1])


@cache
def _our_tags() -> frozenset[Tag]:
    return frozenset(sys_tags())


def _name(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])


def _version(url: str, package: str) -> str | None:
    file = _name(url)
    try:
        name, version, *_ = parse_wheel_filename(file) if file.endswith(".whl") else parse_sdist_filename(file)
    except ValueError:
        return None
    return str(version) if name == package else None
