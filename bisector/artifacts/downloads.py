"""Find a published file, and bring it into the cache: resumed if cut off, and checked against its digest."""

import contextlib
import hashlib
import shutil
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from bisector.access import WEB_SCHEMES, check_address, without_credentials
from bisector.artifacts.fetcher import Fetcher
from bisector.artifacts.publishers import file_name, forget_releases, matching_asset, published_digest
from bisector.artifacts.web import Transient, is_missing, refusal, request, retrying
from bisector.builds.python.indexes import local_path
from bisector.errors import BisectorError, Fault, Unbuildable
from bisector.execution.context import Watch
from bisector.execution.locks import lock
from bisector.execution.settings import GB, RunSettings

if TYPE_CHECKING:
    import httpx

REPORT_SECONDS = 2
SPARE_BYTES = 256 << 20  # left free for the database and the logs


class Asset(TypedDict):
    url: str
    stamp: str  # changes when another file is published at the same URL


def locate(fetcher: Fetcher, url: str) -> Asset | None:
    """None if nothing is published at `url`. The file itself is not fetched."""
    if path := local_path(url):
        check_address("download", url, fetcher.by, WEB_SCHEMES)
        return Asset(url=url, stamp=f"{path.stat().st_size} {path.stat().st_ctime_ns}") if path.is_file() else None
    if "*" in file_name(url):
        matched = matching_asset(fetcher, url)
        return locate(fetcher, matched) if matched else None

    def ask(method: str) -> Asset | None:
        with request(fetcher, method, url) as reply:
            if is_missing(reply):
                return None
            if reply.is_success:
                # Without a validator, a file that was published again looks the same, so no job shares it.
                validator = _validator(reply) or time.time()
                return Asset(url=url, stamp=f"{reply.headers.get('content-length')} {validator}")
            if method == "GET":
                raise refusal(url, reply)
        return ask("GET")  # some servers, and signed URLs, allow no HEAD

    return retrying(fetcher, lambda: ask("HEAD"))


@contextlib.contextmanager
def fetched(fetcher: Fetcher, asset: Asset, *, afresh: bool = False) -> Iterator[Path]:
    """The file, which stays here until the block ends. With `afresh`, a kept one must have the published digest."""
    url = asset["url"]
    if path := local_path(url):
        check_address("download", url, fetcher.by, WEB_SCHEMES)
        _verify(fetcher, url, path)
        yield path
        return
    with fetcher.folder("download", asset) as folder:
        fetcher.watch.stage("download")
        with lock(folder / "lock", fetcher.watch):
            if not (folder / "file").exists() or (afresh and not _is_as_published(fetcher, url, folder / "file")):
                _download(fetcher, url, folder / "part")
                (folder / "part").rename(folder / "file")
                fetcher.trim()
        try:
            yield folder / "file"
        except Unbuildable:
            (folder / "file").unlink(missing_ok=True)  # it may have been damaged on its way
            raise


class FetchAhead:
    """Downloads one file in the background, in the hope that it is the next to be needed."""

    def __init__(self) -> None:
        self._asset: Asset | None = None
        self._stop = threading.Event()

    def start(self, fetcher: Fetcher, asset: Asset) -> None:
        def fetch() -> None:
            with contextlib.suppress(BisectorError, OSError), fetched(quiet, asset):
                pass  # whoever needs the file will meet the same failure, and report it

        if asset != self._asset and not local_path(asset["url"]):
            self._stop.set()
            self._asset, self._stop = asset, threading.Event()
            quiet = replace(fetcher, watch=Watch(self._stop))
            threading.Thread(target=fetch, name="fetch-ahead", daemon=True).start()

    def give_way_to(self, needed: Asset) -> None:
        """What has arrived of a wrong guess is kept, and resumed if it is needed later."""
        if needed != self._asset:
            self._asset = None
            self._stop.set()


def _download(fetcher: Fetcher, url: str, part: Path) -> None:
    part.touch()
    retrying(fetcher, lambda: _transfer(fetcher, url, part), lambda: part.stat().st_size)
    try:
        _verify(fetcher, url, part)
    except Fault:
        part.unlink()  # the probe is tried again, from the first byte
        raise


def _transfer(fetcher: Fetcher, url: str, part: Path) -> None:
    have, validator = part.stat().st_size, part.with_name("validator")
    headers = {"Range": f"bytes={have}-"} if have else {}
    if have and validator.exists():  # so that the server starts again if the file has changed meanwhile
        headers["If-Range"] = validator.read_text()
    with request(fetcher, "GET", url, headers) as reply:
        shown = without_credentials(url)
        if is_missing(reply):
            raise Unbuildable(f"{shown} is no longer published")
        resumed = reply.status_code == 206
        if reply.status_code == 416 or (
            resumed and not reply.headers.get("content-range", "").startswith(f"bytes {have}-")
        ):
            part.write_bytes(b"")
            raise Transient(f"download: {shown} cannot be resumed")
        if not reply.is_success:
            raise refusal(url, reply)
        if _validator(reply):
            validator.write_text(_validator(reply))
        done = have if resumed else 0
        total, reported = done + int(reply.headers.get("content-length") or 0), 0.0
        room = done + shutil.disk_usage(part).free - SPARE_BYTES
        limit = RunSettings.load().cache_gb * GB
        with part.open("ab" if resumed else "wb") as file:
            for data in reply.iter_raw():
                fetcher.watch.check()
                done += len(data)
                if max(done, total) > limit:
                    file.truncate(0)
                    raise Unbuildable(f"{shown} is larger than the whole cache, {limit / GB:g} GB (BISECTOR_CACHE_GB)")
                if max(done, total) > room:
                    raise Fault(f"the worker's disk has no room for {shown}; free some space")
                file.write(data)
                if time.monotonic() - reported > REPORT_SECONDS or done == total:
                    whole = f" of {total / 1e6:,.1f}" if total >= done else ""
                    fetcher.watch.log(f"Downloading {file_name(url)}: {done / 1e6:,.1f}{whole} MB\n")
                    reported = time.monotonic()


def _validator(reply: "httpx.Response") -> str:
    """What `If-Range` takes: an entity tag that is not weak, or else a date."""
    tag: str = reply.headers.get("etag", "")
    return tag if tag.startswith('"') else str(reply.headers.get("last-modified", ""))


def _is_as_published(fetcher: Fetcher, url: str, path: Path) -> bool:
    return (expected := published_digest(fetcher, url)) is not None and expected == _sha256(path)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _verify(fetcher: Fetcher, url: str, path: Path) -> None:
    if not (expected := published_digest(fetcher, url)):
        fetcher.watch.log(f"No digest of {file_name(url)} was found, so none was checked\n")
        return
    if (found := _sha256(path)) != expected:
        forget_releases()  # it may have been published again since we asked
        raise Fault(
            f"download: {without_credentials(url)} has the SHA-256 digest {found}, but {expected} is published for it"
        )
