"""Branches that do not build, crash, or break twice, checked by real jobs."""

import threading

import pytest
from fastapi.testclient import TestClient

from bisector.api.app import create_app
from bisector.api.watches.manage import owner_named
from bisector.api.watches.scheduler import Scheduler
from bisector.runtime.worker import Worker
from bisector.settings import Settings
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


@pytest.fixture
def branch(tmp_path):
    app = create_app(Settings.load(home=tmp_path / "home", token=TOKEN))
    yield lambda script, **fields: Branch(tmp_path, app, script, **fields)
    app.state.db.close()


def named(watch):
    return {one["id"] for one in filter(None, [watch["culprit"], *watch["further"]])}


def events(watch):
    return [check["event"] for check in watch["checks"] if check["event"]]


@pytest.mark.parametrize(
    "fields", [{"build": ". ./a; (( ! A ))"}, {"oracle": MILLISECONDS}], ids=["does not build", "crashes"]
)
def test_a_tip_without_a_verdict_is_not_green(branch, fields):
    main = branch("(( A )) && kill -SEGV $$; echo ms=100", **fields)
    assert main.check()["status"] == "healthy"
    main.push((1, 0))
    assert main.look()["status"] == "checking"
    for watch in (main.check(), main.look()):
        assert (watch["status"], bool(watch["error"]), events(watch)) == ("untestable", True, [])
    main.check()
    main.push((0, 0))
    watch = main.check()
    assert (watch["status"], watch["error"]) == ("healthy", None)


def test_a_tip_with_nothing_to_be_compared_with_is_not_green(branch):
    main = branch("echo ms=$((100 + A))", oracle=MILLISECONDS, good="HEAD")
    watch = main.check()
    assert (watch["status"], watch["last_good"], watch["jobs"]) == ("new", None, [])
    [slow] = main.push((50, 0))
    assert named(main.check()) == {slow}


FIRST, SECOND = (
    "(( A )) && { echo 'KeyError: rope' >&2; exit 1; }",
    "(( B )) && { echo 'TypeError: mask' >&2; exit 1; }",
)


@pytest.mark.parametrize(
    "script",
    [f"{FIRST}; {SECOND}; echo ok", f"{SECOND}; {FIRST}; echo ok", "(( ! A && ! B )) && echo ok"],
    ids=["the first hides the second", "the second hides the first", "they look the same"],
)
def test_a_culprit_that_was_fixed_under_a_second_break_is_no_longer_named(branch, script):
    main = branch(script)
    first = main.push((1, 0), (1, 0))[0]
    assert named(main.check()) == {first}
    second = main.push((1, 0), (1, 1), (1, 1), (0, 1), (0, 1))[1]
    watch = main.check()
    assert (watch["status"], events(watch), named(watch)) == ("broken", ["broken", "broken"], {second})
    main.push((0, 1))
    watch = main.check()
    assert (events(watch), named(watch)) == (["broken", "broken"], {second})


def test_a_culprit_that_is_reworded_or_brought_back_still_breaks_the_tip(branch):
    main = branch("(( ! A ))")
    first = main.push((1, 0), (1, 0))[0]
    main.check()
    main.push((2, 0), (2, 0))
    watch = main.check()
    assert (events(watch), named(watch)) == (["broken"], {first})
    again = main.push((0, 0), (0, 0), (0, 0), (1, 0), (1, 0))[3]
    watch = main.check()
    assert (watch["status"], named(watch)) == ("broken", {again})


@pytest.mark.parametrize("second", [30, 90])
def test_a_second_slowdown_is_reported_and_the_first_is_not_forgotten(branch, second):
    main = branch("echo ms=$((100 + A + B))", oracle=MILLISECONDS)
    first = main.push((50, 0), (50, 0))[0]
    assert named(main.check()) == {first}
    later = main.push((50, 0), (50, second), (50, second))[1]
    watch = main.check()
    assert (named(watch), events(watch)) == ({first, later}, ["broken", "broken"])
    main.push((50, 0))
    watch = main.check()
    assert (watch["status"], named(watch), events(watch)) == ("broken", {first}, ["broken", "broken"])
