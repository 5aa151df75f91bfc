"""A branch to push to, and a watch on it whose checks are real jobs."""

import threading

from fastapi.testclient import TestClient

from bisector.api.watches.requests import owner_named
from bisector.api.watches.scheduler import Scheduler
from bisector.runtime.worker import Worker
from support.history import Repo, engine
from support.services import TOKEN

MILLISECONDS = {"kind": "metric", "pattern": r"ms=(\d+)", "better": "lower", "min_change": 0.05}


class Branch:
    """Commits that set the variables A and B, each in a file of its own, and a watch on them."""

    def __init__(self, folder, app, script, **fields):
        state = app.state
        self.client = TestClient(app, "http://testserver/api/v1", headers={"Authorization": f"Bearer {TOKEN}"})
        self.scheduler = Scheduler(state.db, state.settings, lambda name: owner_named(state.authenticator, name))
        self.worker = Worker(state.db, state.settings, "w", sandbox=False)
        self.repo, self.script, self.shas = Repo(folder / "repo"), script, []
        self.push((0, 0), (0, 0))
        spec = {"repo": str(self.repo.path), "good": self.shas[0], "bad": "main", "repro": "./engine"} | fields
        self.path = "/watches/" + self.client.post("/watches", json={"spec": spec}).json()["id"]

    def push(self, *values):
        trees = [engine(f". ./a; . ./b; {self.script}") | {"a": f"A={a}\n", "b": f"B={b}\n"} for a, b in values]
        self.shas += (new := self.repo.line(trees, *self.shas[-1:]))
        return new

    def look(self):
        self.client.post(f"{self.path}/check")
        self.scheduler.start_due()
        return self.client.get(self.path).json()

    def check(self):
        self.look()
        while lease := self.worker.claim():
            self.worker.work(lease, threading.Event())
            self.scheduler.take_in_ended()
            self.scheduler.start_due()
        return self.client.get(self.path).json()


def named(watch):
    return {one["id"] for one in filter(None, [watch["culprit"], *watch["further"]])}


def events(watch):
    return [check["event"] for check in watch["checks"] if check["event"]]
