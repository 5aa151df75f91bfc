"""Editing, pausing and accepting, and slowdowns that creep, checked by real jobs."""

import pytest

from support.branches import MILLISECONDS, events, named
from support.history import git


def test_an_edit_keeps_the_history_and_tests_the_tip_again(branch):
    main = branch("(( ! A ))")
    [culprit] = main.push((1, 0))
    before = main.check()
    git(main.repo.path, "branch", "--move", "main", "trunk")
    assert "main" in main.look()["error"]
    refused = main.client.patch(main.path, json={"spec": before["spec"] | {"bad": "trnk"}})
    assert (refused.status_code, "trnk" in refused.text) == (422, True)
    main.client.patch(main.path, json={"spec": before["spec"] | {"bad": "trunk"}, "every": "6h", "name": "Nightly"})
    watch = main.check()
    assert (watch["name"], watch["every"], watch["error"], watch["status"]) == ("Nightly", 21_600, None, "broken")
    assert (watch["jobs"][0], len(watch["jobs"]), events(watch)) == (before["jobs"][0], 2, ["broken"])
    assert [one["id"] for one in watch["checks"][0]["blamed"]] == [culprit]
    assert main.client.post(f"{main.path}/accept").status_code == 409  # a failure is never a baseline


def test_a_check_of_the_old_spec_says_nothing_of_the_new_one(branch):
    main = branch("true")
    spec = main.look()["spec"]
    main.client.patch(main.path, json={"spec": spec | {"repro": "false"}})
    watch = main.check()
    assert ([one["verdict"] for one in watch["checks"]], watch["status"]) == (["unknown", "bad"], "broken")


def test_a_paused_watch_makes_no_job(branch):
    main = branch("true")
    watch = main.client.patch(main.path, json={"paused": True}).json()
    assert (watch["status"], watch["next_check"], main.look()["jobs"]) == ("paused", None, [])
    main.client.patch(main.path, json={"paused": False})
    watch = main.check()
    assert (watch["status"], watch["waits_for"]) == ("healthy", f"a newer version than {main.shas[-1][:10]}")
    assert set(watch["checks"][0]["figures"]) >= {"Time of the script"}
    job = main.client.get(f"/jobs/{watch['jobs'][0]}").json()
    assert (job["watch"], job["result"]["next_step"], "passed" in job["result"]["summary"]) == (watch["id"], None, True)


def test_an_accepted_slowdown_is_the_new_baseline(branch):
    main = branch("echo ms=$((100 + A))", oracle=MILLISECONDS)
    [slow] = main.push((50, 0))
    assert named(main.check()) == {slow}
    watch = main.client.post(f"{main.path}/accept").json()
    assert (watch["status"], watch["last_good"], watch["culprit"]) == ("healthy", slow, None)
    main.push((50, 1))
    assert main.check()["status"] == "healthy"
    [slower] = main.push((90, 1))
    assert named(main.check()) == {slower}


def test_a_slowdown_that_creeps_in_over_many_checks_is_reported_once(branch):
    main = branch("echo ms=$((100 + A))", oracle=MILLISECONDS | {"min_change": 0.1})
    statuses = [main.check()["status"]]
    for total in (4, 8, 12, 16):
        main.push((total - 2, 0), (total, 0))
        statuses.append((watch := main.check())["status"])
    assert (statuses, events(watch)) == (["healthy"] * 3 + ["broken"] * 2, ["broken"])
    assert main.client.post(f"{main.path}/accept").json()["status"] == "healthy"


@pytest.mark.parametrize(
    ("script", "status"), [("echo ms=1", "healthy"), ("echo took 1", "untestable"), ("false", "broken")]
)
def test_a_tip_with_nothing_to_be_compared_with_is_still_run(branch, script, status):
    assert branch(script, oracle=MILLISECONDS, good="HEAD").check()["status"] == status
