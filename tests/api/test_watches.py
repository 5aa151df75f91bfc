"""Who may do what to a watch, and when it makes a job. No worker runs here."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from bisector.api.watches.requests import owner_named
from bisector.api.watches.scheduler import Scheduler
from bisector.store import tokens
from bisector.store.tables import Job
from bisector.store.watches import Watch
from support.history import planted
from support.stores import change, end, rows
from support.wheels import index_of

METRIC = {"kind": "metric", "pattern": "speed: (.+)"}


@pytest.fixture
def tick(api):
    state = api.app.state
    scheduler = Scheduler(api.db, state.settings, lambda name: owner_named(state.authenticator, name))

    def tick(_=None):
        scheduler.take_in_ended()
        scheduler.start_due()

    return tick


@pytest.mark.parametrize(
    ("body", "sentence"),
    [
        ({"every": 0}, "every: 0 should be greater than or equal to 1"),
        ({"every": "soon"}, "is not a time such as"),
        ({"evry": 5}, "did you mean 'every'"),
        ({"spec": {"repro": "x"}}, "'repo' is missing"),
        ({"spec": {"parameter": "N", "good": 1, "bad": 9, "repro": "x"}}, "a watch follows new versions"),
        ({"spec": {"repo": ".", "good": "v1", "repro": "x", "oracle": METRIC}}, "add 'better: higher'"),
        ({"issues": "not a repository"}, "is not OWNER/REPO"),
        ({"issues": "org/engine"}, "no GitHub credentials"),
    ],
)
def test_a_mistake_is_named(api, spec, body, sentence):
    reply = api.admin.post("/watches", json={"spec": spec} | body)
    assert (reply.status_code, sentence in reply.text, rows(api.db, Watch)) == (422, True, []), reply.text


def test_a_watch_obeys_its_owners_rights_and_limits(start_api, spec):
    api = start_api(max_watches=1)
    ada, bob, reader = api.holder("ada"), api.holder("bob", reads=["*"]), api.holder("eve", "reader", reads=["*"])
    assert ada.post("/watches", json={"spec": spec | {"repo": "/srv/engine"}}).status_code == 422
    assert ada.post("/watches", json={"spec": spec, "issues": "org/engine"}).status_code == 403
    assert reader.post("/watches", json={"spec": spec}).status_code == 403
    path = "/watches/" + ada.post("/watches", json={"spec": spec | {"env": {"KEY": "hunter2hunter2"}}}).json()["id"]
    assert ada.post("/watches", json={"spec": spec}).status_code == 429
    assert ["hunter2" in who.get(path).text for who in (ada, bob)] == [True, False]
    assert "hunter2" not in reader.get("/watches").text
    assert [api.visitor.get(path).status_code, bob.delete(path).status_code] == [401, 403]
    assert [ada.delete(path).status_code, ada.get(path).status_code] == [204, 404]


def test_it_stops_when_its_owners_token_is_revoked(api, spec, tick):
    path = "/watches/" + api.holder("ada").post("/watches", json={"spec": spec}).json()["id"]
    with api.db.write() as session:
        tokens.revoke(api.db, session, "ada")
    tick()
    watch = api.admin.get(path).json()
    assert (watch["status"], watch["next_check"], "revoked" in watch["error"]) == ("stopped", None, True)
    assert api.admin.post(f"{path}/check").status_code == 409
    assert api.admin.patch(path, json={"owner": "nobody"}).status_code == 422
    bob = api.holder("bob", reads=["*"])
    assert bob.patch(path, json={"owner": "bob"}).status_code == 403
    assert api.admin.patch(path, json={"owner": "bob"}).json()["status"] == "new"
    # An administrator's edit lends the spec none of an administrator's rights.
    assert api.admin.patch(path, json={"spec": spec | {"repo": "/srv/engine"}}).status_code == 422
    assert bob.patch(path, json={"owner": "ada"}).status_code == 403


def test_several_processes_make_one_job_and_an_unchanged_tip_makes_none(api, tick, tmp_path):
    spec = planted(tmp_path, count=4)[0]
    watch = api.admin.post("/watches", json={"spec": spec | {"bad": "main", "callback": "http://127.0.0.1:1/"}}).json()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(tick, range(4)))
    [job] = rows(api.db, Job)
    assert (job.spec["bad"], "callback" in job.spec) == (spec["bad"], False)
    end(api.db, job.id, {"outcome": "not_reproduced"})
    api.admin.post(f"/watches/{watch['id']}/check")
    tick()
    watch = api.admin.get(f"/watches/{watch['id']}").json()
    assert (watch["status"], watch["last_good"], watch["jobs"]) == ("healthy", spec["bad"], [job.id])


def test_a_missing_branch_is_refused_and_an_unreachable_one_is_looked_for_again(api, tick, spec, tmp_path):
    refused = api.admin.post("/watches", json={"spec": planted(tmp_path, count=4)[0] | {"bad": "nightly"}})
    assert (refused.status_code, "nightly" in refused.text, rows(api.db, Watch)) == (422, True, [])
    api.admin.post("/watches", json={"spec": spec})
    tick()
    [watch] = api.admin.get("/watches").json()["watches"]
    assert (watch["status"], watch["jobs"], bool(watch["next_check"] and watch["last_look"])) == (
        "untestable",
        [],
        True,
    )


def test_it_follows_the_newest_release(api, tick, tmp_path):
    index = index_of(tmp_path / "index", "toy", {"1.0": ""})
    api.admin.post("/watches", json={"spec": {"package": "toy", "index": index, "good": "1.0", "repro": "true"}})
    tick()
    end(api.db, rows(api.db, Job)[0].id, {"outcome": "not_reproduced"})
    (tmp_path / "index").rename(tmp_path / "old")
    index_of(tmp_path / "index", "toy", {"1.0": "", "1.1": ""})
    change(api.db, Watch, due=0)
    tick()
    assert {(job.spec.get("good"), job.spec["bad"]) for job in rows(api.db, Job)} == {(None, "1.0"), ("1.0", "1.1")}
