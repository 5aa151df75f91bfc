"""HTTP requests for a submitter. The rules about addresses hold at every redirect, and passing faults are retried."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, TypeVar

from bisector.access import WEB_SCHEMES, check_address, parse_address, without_credentials
from bisector.artifacts.fetcher import Fetcher
from bisector.builds.python.indexes import local_path
from bisector.errors import BadInput, Fault
from bisector.git.remote import bound_credential

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

MAX_REDIRECTS = 10
SILENT_SECONDS = 30  # a connection that says nothing for this long is dropped, and the download resumed
PAUSES = (0.2, 1.0, 4.0)  # seconds before each further try; after those, the worker retries the whole probe
LONGEST_PAUSE = 60  # however long the server asks for
MAX_PAGE = 4 << 20  # bytes of a list of digests or assets


class Transient(Fault):
    """A failure that another try may get past."""

    def __init__(self, message: str, pause: float = 0) -> None:
        super().__init__(message)
        self.pause = pause


class RateLimited(Fault):
    """No request will be answered for a while."""

    def __init__(self, host: str, reset: int) -> None:
        super().__init__(f"download: the limit on requests to {host} has been reached")
        self.seconds = min(max(reset - time.time(), 0) + 1, 3600)


@contextlib.contextmanager
def request(
    fetcher: Fetcher, method: str, url: str, headers: Mapping[str, str] | None = None
) -> Iterator["httpx.Response"]:
    """The reply, with its body still to be read. Raises `Transient` for a busy server or a broken connection."""
    import httpx  # slow to load, and most jobs never fetch anything

    from bisector.transport import guarded_client

    shown = without_credentials(url)
    try:
        address, asked = httpx.URL(url), {"Accept-Encoding": "identity", **(headers or {})}
        login, hooks = _login(fetcher, address), {"request": [lambda _: fetcher.watch.check()]}
        with (
            guarded_client(
                "download",
                fetcher.by,
                auth=login,
                event_hooks=hooks,
                timeout=SILENT_SECONDS,
                max_redirects=MAX_REDIRECTS,
            ) as client,
            client.stream(method, address.copy_with(userinfo=b""), headers=asked, follow_redirects=True) as reply,
        ):
            reset = reply.headers.get("x-ratelimit-reset", "")
            if (
                reply.status_code in (403, 429)
                and reply.headers.get("x-ratelimit-remaining") == "0"
                and reset.isdecimal()
            ):
                raise RateLimited(address.host, int(reset))
            # GitHub's other limits answer 403, and say when to come back.
            busy = reply.status_code == 403 and "retry-after" in reply.headers
            if busy or reply.status_code in (408, 429) or (reply.is_server_error and reply.status_code != 501):
                wait = reply.headers.get("retry-after", "")
                pause = int(wait) if wait.isdecimal() else 0
                raise Transient(f"download: {shown} answered {reply.status_code}", pause)
            yield reply
    except httpx.InvalidURL:
        raise BadInput(f"download: {shown!r} is not a URL, or redirects to something that is not") from None
    except httpx.TooManyRedirects:
        raise Fault(f"download: {shown} redirects more than {MAX_REDIRECTS} times") from None
    except httpx.HTTPError as error:
        raise Transient(f"download: cannot get {shown}: {error or type(error).__name__}") from None


def retrying(fetcher: Fetcher, attempt: Callable[[], T], progress: Callable[[], int] = lambda: 0) -> T:
    """A try that takes `progress` further than it has been does not count against the limit."""
    furthest, failures = progress(), 0
    while True:
        try:
            return attempt()
        except Transient as error:
            failures = 0 if progress() > furthest else failures + 1
            furthest = max(furthest, progress())
            if failures > len(PAUSES):
                raise
            fetcher.watch.log(f"{error}; trying again\n")
            fetcher.watch.stop.wait(min(LONGEST_PAUSE, max(error.pause, PAUSES[max(0, failures - 1)])))


def is_missing(reply: "httpx.Response") -> bool:
    """S3 answers 403 for a file that it lacks, unless the asker may list the bucket."""
    return reply.status_code in (404, 410) or (reply.status_code == 403 and reply.headers.get("server") == "AmazonS3")


def refusal(url: str, reply: "httpx.Response") -> Fault:
    return Fault(f"download: {without_credentials(url)} answered {reply.status_code} {reply.reason_phrase}".strip())


def read_page(fetcher: Fetcher, url: str, headers: Mapping[str, str] | None = None) -> str | None:
    """A small text, or None if there is none at `url`."""
    if path := local_path(url):
        check_address("download", url, fetcher.by, WEB_SCHEMES)
        return path.read_text(errors="replace") if path.is_file() and path.stat().st_size <= MAX_PAGE else None
    with request(fetcher, "GET", url, headers) as reply:
        if is_missing(reply):
            return None
        if not reply.is_success:
            raise refusal(url, reply)
        body = b"".join(itertools.islice(reply.iter_bytes(MAX_PAGE), 1))
    return body.decode(errors="replace")


def _login(fetcher: Fetcher, url: "httpx.URL") -> tuple[str, str] | None:
    if url.userinfo:
        return url.username, url.password
    credential = bound_credential(parse_address("download", str(url)), fetcher.by)
    return (credential.username, credential.password) if credential and credential.password else None
