"""Indexes, downloads and callbacks connect to the address that was checked. All servers here are our own."""

import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bisector import access
from bisector.access import Submitter
from bisector.api import callbacks
from bisector.artifacts.fetcher import Fetcher
from bisector.artifacts.web import read_page
from bisector.builds.python.index_client import Index
from bisector.errors import BadInput
from bisector.execution.context import Watch
from bisector.spec import parse_spec
from bisector.store.tables import Job
from support.stores import add_job, end, rows

OUTSIDE, INSIDE = "127.0.0.1", "127.0.0.2"  # the first stands for a public address
ADA = Submitter("ada")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.got.append((self.headers["Host"].partition(":")[0], self.headers["Authorization"]))
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.path == "/drip":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n")
            for _ in range(100):
                time.sleep(0.05)
                self.wfile.write(b"A: b\r\n")
            return self.wfile.write(b"\r\n")
        self.send_response(302 if self.path.startswith("/to/") else 200)
        host = self.path.removeprefix("/to/").partition("/")[0]
        self.send_header("Location", f"http://{host}:{self.server.server_port}/")
        self.end_headers()
        return self.wfile.write(b'<a href="toy-1.0.tar.gz">toy</a>')

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def web(monkeypatch):
    """A server outside and one inside. The name `turncoat.test` means the first once, and then the second."""
    resolve, asked = socket.getaddrinfo, []

    def fake(host, *rest, **options):
        asked.append(host)
        names = {
            "turncoat.test": INSIDE if asked.count(host) > 1 else OUTSIDE,
            "other.test": OUTSIDE,
            "inner.test": INSIDE,
        }
        return resolve((names | {OUTSIDE: OUTSIDE, INSIDE: INSIDE})[host], *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", fake)
    monkeypatch.setattr(access, "_is_public", OUTSIDE.__eq__)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    with (
        ThreadingHTTPServer((OUTSIDE, 0), Handler) as outside,
        ThreadingHTTPServer((INSIDE, outside.server_port), Handler) as inside,
    ):
        for server in (outside, inside):
            server.got, server.handle_error = [], lambda *_: None
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield outside
        outside.shutdown()
        inside.shutdown()
    assert inside.got == []


@pytest.fixture(params=["index", "download", "callback"])
def fetch(request, tmp_path):
    def index(url):
        Index(parse_spec({"package": "toy", "index": url, "repro": "true"}), ADA).releases("toy")

    def download(url):
        read_page(Fetcher(tmp_path, ADA, Watch()), url)

    return {"index": index, "download": download}.get(request.param) or request.getfixturevalue("call_back")


@pytest.fixture
def call_back(api):
    def send(url):
        api.holder("ada")
        end(api.db, add_job(api.db, owner="ada", callback=url))
        callbacks.Callbacks(api.db, api.app.state.authenticator).send_due()
        return rows(api.db, Job)[0].callback_due is None

    return send


def test_a_name_that_changes_its_address_is_reached_where_it_was_checked(web, fetch):
    fetch(f"http://turncoat.test:{web.server_port}/simple")
    assert web.got == [("turncoat.test", None)]


@pytest.mark.parametrize("fetch", ["index", "download"], indirect=True)
def test_a_redirect_is_checked_too_and_gets_no_login(web, fetch):
    with pytest.raises(BadInput, match="private-network"):
        fetch(f"http://other.test:{web.server_port}/to/inner.test")
    fetch(f"http://me:pw@other.test:{web.server_port}/to/turncoat.test")
    assert web.got[1:] == [("other.test", "Basic bWU6cHc="), ("turncoat.test", None)]


def test_a_receiver_that_drips_its_reply_is_cut_off(web, call_back, monkeypatch):
    monkeypatch.setattr(callbacks, "TIMEOUT", 0.5)
    assert (call_back(f"http://other.test:{web.server_port}/drip"), len(web.got)) == (False, 1)
