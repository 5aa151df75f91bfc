"""A real repository is pushed to while the service runs."""

import json
import re
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support.history import FAILS, PASSES, Repo, engine
from support.services import Postgres, Redis, Service, Worker, bisector, wait_for


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["sqlite", "celery"])
def service(request, tmp_path):
    with ExitStack() as stack:
        shared = {}
        if request.param == "celery":
            redis, postgres = stack.enter_context(Redis(tmp_path)), stack.enter_context(Postgres())
            shared = {"broker_url": redis.url, "database_url": postgres.new_database()}
            stack.enter_context(Worker(tmp_path, "a", **shared))
        yield stack.enter_context(Service(tmp_path, **shared))


def settled(service, watch_id, tip):
    def read():
        watch = service.client.get(f"/api/v1/watches/{watch_id}").json()
        done = [check for check in watch["checks"] if check["candidate"] == tip and check["verdict"] != "pending"]
        return done and watch

    return wait_for(read, f"a check of {tip}", every=0.2)


def test_a_break_is_reported_once_and_so_is_its_fix(service, hook, tmp_path):
    repo = Repo(tmp_path / "repo")
    tip = repo.line([engine(PASSES)] * 2)[-1]
    flags = ["--repo", repo.path, "--bad", "main", "--repro", "./engine", "--set", f"callback={hook.url}"]
    watch_id = bisector("watch", "add", *flags, "--every", "1s", env=service.env).stdout.strip()
    assert settled(service, watch_id, tip)["last_good"] == tip

    last_good, pushed = tip, repo.line([engine(PASSES), engine(FAILS), engine(FAILS)], tip)
    watch = settled(service, watch_id, pushed[-1])
    assert (watch["status"], watch["culprit"]["id"], watch["last_good"]) == ("broken", pushed[1], last_good)
    assert pushed[1][:10] in service.client.get(f"/watches/{watch_id}").text
    assert pushed[1][:10] in bisector("watch", "show", watch_id, env=service.env).stdout

    wait_for(lambda: hook.got, "the first callback")
    service.stop()
    [tip] = repo.line([engine(FAILS)], pushed[-1])
    service.start()
    assert settled(service, watch_id, tip)["culprit"]["id"] == pushed[1]

    [tip] = repo.line([engine(PASSES)], tip)
    watch = settled(service, watch_id, tip)
    assert (watch["status"], watch["culprit"], watch["last_good"], len(watch["jobs"])) == ("healthy", None, tip, 4)
    wait_for(lambda: len(hook.got) > 1, "the second callback")
    assert [job["result"]["notes"][0]["code"] for job in hook.got] == ["watch_broken", "watch_fixed"]
    assert hook.got[0]["result"]["culprit"]["id"] == pushed[1]
    for words in (["edit", "--id", watch_id, "--name", "Nightly", "--env", "A=1"], ["pause", watch_id]):
        bisector("watch", *words, env=service.env)
    assert re.search(
        r"paused +Nightly.*\n +Waits for .* last looked", bisector("watch", "list", env=service.env).stdout
    )
    assert service.client.get("/watches").text.count("Passed: ") >= 4  # a title and a label for each of two checks
