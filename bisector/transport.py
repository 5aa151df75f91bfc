"""HTTP on behalf of a submitter. Every request, redirects included, connects to an address that was checked."""

import contextlib
import functools
import ssl
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx

from bisector.access import WEB_SCHEMES, Submitter, check_address
from bisector.errors import BadInput


def guarded_client(field: str, by: Submitter, *, authorities: str | None = None, **options: Any) -> httpx.Client:
    """A client that raises BadInput, naming `field`, for an address that `by` may not name."""
    return httpx.Client(transport=_Guard(field, by, _tls(authorities)), **options)


@functools.cache  # reading the authorities' certificates takes longer than a request
def _tls(authorities: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=authorities) if authorities else httpx.create_ssl_context()


class _Guard(httpx.BaseTransport):
    def __init__(self, field: str, by: Submitter, tls: ssl.SSLContext) -> None:
        self._field, self._by, self._tls = field, by, tls
        self._opened = contextlib.ExitStack()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        origin = f"{request.url.scheme}://{request.url.netloc.decode()}"
        if request.url.scheme not in WEB_SCHEMES:
            raise BadInput(f"{self._field}: it leads to {origin!r}, which is not HTTP")
        reply = self._send(request, check_address(self._field, origin, self._by, WEB_SCHEMES))
        if not reply.has_redirect_location:
            return reply
        reply.close()  # the client would read a redirect's body to its end, however long that is
        return httpx.Response(reply.status_code, headers={"location": reply.headers["location"]})

    def close(self) -> None:
        self._opened.close()

    def _send(self, request: httpx.Request, checked: list[str]) -> httpx.Response:
        proxy = _proxy_for(request.url)
        # One for each request: a pool would take two hosts at one address for the same, and check one certificate.
        line = self._opened.enter_context(httpx.HTTPTransport(verify=self._tls, proxy=proxy))
        if proxy or not checked:  # the operator's proxy resolves the name, and may be the only way out
            return line.handle_request(request)
        *others, last = sorted(checked, key=lambda address: ":" in address)
        for address in others:
            with contextlib.suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return line.handle_request(_aimed_at(address, request))
        return line.handle_request(_aimed_at(last, request))


def _aimed_at(address: str, request: httpx.Request) -> httpx.Request:
    """The name may resolve to something else by the time that we connect. It stays in the header and in TLS."""
    url, extensions = request.url.copy_with(host=address), {**request.extensions, "sni_hostname": request.url.host}
    return httpx.Request(request.method, url, headers=request.headers, stream=request.stream, extensions=extensions)


def _proxy_for(url: httpx.URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
