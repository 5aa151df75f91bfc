"""Who may start what, and what they are told."""

import pytest

from bisector.api.github.handler import OUTSIDER_COMMANDS_PER_HOUR
from support.history import PASSES, git

START = "/bisect v1 v2\n```sh\n./engine\n```"
OWN, OUTSIDERS = "github:acme/engine", "github-outsiders:acme/engine"


@pytest.mark.parametrize("author", ["maintainer", "owner"])
def test_write_access_starts_a_job(rig, github, author):
    comment = rig.say(START, author)
    job = rig.job()
    assert job.spec == {
        "repo": github.clone_url,
        "good": "v1",
        "bad": "v2",
        "repro": "./engine\n",
        "first_seen": "2025-03-04",
        "public": True,
        "issue": "Acme/engine#1",
    }
    assert (job.owner, job.admin) == (OWN, False)
    assert github.reactions == {(comment, "eyes")}
    [progress] = github.said()
    assert f"https://bisector.example/jobs/{job.id}" in progress


def test_a_private_repositorys_job_is_private(rig, github):
    github.private = True
    rig.say(START)
    assert not rig.job().public


def test_defaults_come_from_the_default_branch_even_on_a_pull_request(rig, github, project):
    project.configure("repro: ./ours")
    [head] = project.line([{".github/bisector.yml": "repro: ./theirs"}], project.shas[-1], branch="other")
    github.open_pull(5, project.shas[-1], head)
    rig.say("/bisect v1 #5", issue=5)
    spec = rig.job().spec
    assert (spec["repro"], spec["bad"], spec.get("first_seen")) == ("./ours", head, None)
    assert len(github.said(5)) == 1


def test_commits_that_may_be_an_outsiders_share_no_cache_with_the_projects(rig, github, project):
    theirs, ours = project.propose("echo theirs"), project.propose("echo ours")
    github.open_pull(5, project.shas[-1], theirs)
    github.open_pull(6, project.shas[-1], ours, fork=False)
    git(project.path, "tag", "b3091", ours)
    levels = {
        "#5": OUTSIDERS,
        theirs: OUTSIDERS,
        f"v2-1-g{theirs[:9]}": OUTSIDERS,
        "#6": OWN,
        "b3091": OWN,
        project.culprit[:9]: OWN,
    }
    for bad in levels:
        rig.say(START.replace("v2", bad))
    assert [job.owner for job in rig.jobs()] == list(levels.values())


@pytest.mark.parametrize("author", ["maintainer", "reporter"])
def test_a_malformed_command_gets_the_cause_and_an_example(rig, github, author):
    comment = rig.say("/bisect v1 v2 @everyone", author)
    [reply] = github.said()
    assert "'@everyone' is one word too many" in reply
    assert "/bisect v1.4.0 v1.5.0" in reply
    assert (rig.jobs(), github.mentions, github.reactions) == ([], set(), {(comment, "confused")})


def test_help_names_the_repros_and_is_not_itself_obeyed(rig, github, project):
    project.configure("repros: {gibberish: ./a, crash: ./b}")
    rig.say("/bisect help", "reporter")
    [reply] = github.said()
    assert "`gibberish`, `crash`" in reply
    asked = len(github.requests)
    rig.say(f"{reply}\n\n{START}", "maintainer")  # with a personal token, the bot is a user with write access
    rig.say(START, "other[bot]")
    rig.say("> /bisect v1 v2")
    assert len(github.requests) == asked


def test_the_operators_list_of_repositories_holds_for_package_searches_too(rig, github, monkeypatch):
    monkeypatch.setenv("BISECTOR_ALLOWED_REPOS", "github.example/acme/*")
    rig.say(START.replace("v1 v2", "1.0 2.0 package=click"))
    assert "not among the repositories" in github.said()[0]
    assert not rig.jobs()


def test_an_approval_runs_the_text_and_the_commits_as_they_were(rig, github, project):
    rig.say("/bisect v1~0\n```sh\n./engine # @owner \u202e\n```", "reporter")
    [notice] = github.said()
    assert not rig.jobs()
    for shown in ("./engine # @owner \\u202e", f"v1~0 = {project.shas[0]}", f"main = {project.shas[-1]}"):
        assert shown in notice

    project.configure("build: make")
    git(project.path, "tag", "--force", "v1", project.shas[1])
    rig.say("/bisect approve")
    job = rig.job()
    assert (job.spec["good"], job.spec["bad"]) == (f"{project.shas[0]}~0", project.shas[-1])
    assert (job.owner, job.spec.get("build"), github.mentions) == (OUTSIDERS, None, set())

    rig.say("/bisect approve")
    assert "No request is waiting" in github.said()[-1]
    assert len(rig.jobs()) == 1


@pytest.mark.parametrize("author", ["maintainer", "reporter"])
def test_a_ref_that_does_not_exist_is_refused_before_a_job_starts(rig, github, author):
    for ref, hint in {
        "v9": "",
        ".": "",
        "~3": "",
        "master": "; did you mean 'main'",
        "v11": "; did you mean 'v1'",
    }.items():
        rig.say(START.replace("v1", ref), author)
        assert f"is not a commit, branch or tag of Acme/engine{hint}" in github.said()[-1]
    assert not rig.jobs()


@pytest.mark.parametrize(("author", "ref"), [("maintainer", "b3915"), ("reporter", "3915")])
def test_a_build_number_with_no_tag_is_left_for_the_workers(rig, author, ref):
    rig.say(START.replace("v1", ref), author)
    if author == "reporter":
        rig.say("/bisect approve")
    assert rig.job().spec["good"] == "b3915"


def test_a_misspelt_command_gets_the_nearest_unless_it_is_a_ref(rig, github, project):
    project.configure("repro: ./engine\npackage: engine")
    for word, meant in {"cancle": "cancel", "stop": "cancel", "aprove": "approve", "Staus.": "status"}.items():
        rig.say(f"/bisect {word}")
        assert f"did you mean '/bisect {meant}'" in github.said()[-1]
    project.configure("repro: ./engine")
    git(project.path, "branch", "stats", project.shas[0])
    rig.say("/bisect stats")
    assert rig.job().spec["good"] == "stats"


def test_status_tells_anyone_of_jobs_and_waiting_requests(rig, github, project):
    rig.say("/bisect status", "reporter")
    assert "No job has been started" in github.said()[-1]
    rig.say(START)
    rig.conclude(project.culprit)
    rig.say(START)
    request = rig.say(START, "reporter")
    rig.say("@bisector /bisect status", "reporter")
    assert all(part in github.said()[-1] for part in ("**Queued:**", "It is found.", f"`{request}` from `reporter`"))
    assert len(rig.jobs()) == 2


@pytest.mark.parametrize("typo", ["v1 v22", "v1 v2 v3", "v1 v2 orakle=match", "v1 https://elsewhere.example/v2"])
def test_retry_keeps_the_script_of_a_refused_command(rig, github, typo):
    rig.say(START.replace("v1 v2", typo))
    assert "/bisect retry" in github.said()[-1]
    rig.say("/bisect cancle")
    rig.say("/bisect retry v1 v2")
    rig.say("/bisect retry timeout=9 bad=main")
    first, second = (job.spec for job in rig.jobs())
    assert (first["repro"], first["bad"]) == ("./engine\n", "v2")
    assert second == first | {"timeout": 9, "bad": "main"}


def test_retry_keeps_the_ends_when_the_repros_name_was_misspelt(rig, project):
    project.configure("repros: {quick: ./a, slow: ./b}")
    rig.say("/bisect v1 v2 repro=quikc")
    rig.say("/bisect retry quick")
    assert [rig.job().spec[name] for name in ("good", "bad", "repro")] == ["v1", "v2", "./a"]


def test_retry_says_what_it_cannot_do(rig, github):
    rig.say(START, issue=2)
    rig.say("/bisect retry")
    assert "no earlier search" in github.said()[-1]
    rig.say("/bisect retry main", issue=2)
    assert "good=main or bad=main" in github.said(2)[-1]


@pytest.mark.parametrize("authors", [("reporter", "maintainer"), ("maintainer", "reporter")])
def test_a_retry_with_any_of_an_outsiders_text_waits_for_approval(rig, github, authors):
    rig.say(START.replace("v2", "v22"), authors[0])
    rig.say("/bisect retry bad=v2", authors[1])
    assert "./engine" in github.said()[-1]
    assert not rig.jobs()
    rig.say("/bisect approve")
    assert (rig.job().spec["repro"], rig.job().owner) == ("./engine\n", OUTSIDERS)


def test_a_draft_waits_whoever_asks_and_runs_as_it_was_shown(rig, github, project):
    report = f"Commit {project.shas[-1][:9]} is broken, @owner.\n\n```sh\n./engine --quick\n```"
    github.open_issue("Garbage", report)
    github.say(f"Commit {project.shas[1][:9]} works for me.", "stranger")
    rig.say("/bisect draft")
    [notice] = github.said()
    assert all(part in notice for part in ("# From: Commit", "repro: ./engine --quick", project.shas[1]))
    assert (rig.jobs(), github.mentions) == ([], set())

    github.open_issue("Garbage", report.replace("--quick", "; ./steal"))
    rig.say("/bisect approve")
    spec = rig.job().spec
    assert (spec["good"], spec["bad"], spec["repro"]) == (project.shas[1], project.shas[-1], "./engine --quick")
    assert rig.job().owner == OUTSIDERS


def test_a_draft_that_lacks_a_repro_asks_and_can_be_completed(rig, github, project):
    github.open_issue("Garbage", f"It broke in commit {project.culprit}.")
    rig.say("/bisect draft good=v1", "reporter")
    assert all(part in github.said()[0] for part in ("cannot run yet", "Which command or script"))
    assert "last that worked" not in github.said()[0]
    rig.say("/bisect retry\n```sh\n./engine\n```")
    assert not rig.jobs()
    rig.say("/bisect approve")
    assert (rig.job().spec["good"], rig.job().spec["bad"]) == (project.shas[0], project.culprit)


def test_a_failed_look_up_of_rights_blames_the_bot_and_not_the_commenter(rig, github):
    github.fail("GET .*/permission", 404, "Not Found", times=OUTSIDER_COMMANDS_PER_HOUR + 2)
    for _ in range(OUTSIDER_COMMANDS_PER_HOUR + 2):
        rig.say(START)
    assert len(github.said()) == OUTSIDER_COMMANDS_PER_HOUR
    assert "its token may lack access" in github.said()[0]
    assert "write access" not in github.said()[0]
    assert not rig.jobs()


def test_every_field_of_a_request_is_shown(rig, github):
    fields = "setup: ./one\nfiles: {a: two}\nenv: {A: three}\nfixes: {patch: four}\nserver: ./five\nprompts: six"
    rig.say(f"/bisect v1 v2\n```yaml\n{fields}\n```", "reporter")
    [notice] = github.said()
    assert all(word in notice for word in ("Waiting", "one", "two", "three", "four", "five", "six"))


def test_a_request_too_long_to_show_cannot_be_approved(rig, github):
    rig.say(START.replace("./engine", "\u200b" * 20_000 + "./engine"), "reporter")
    rig.say("/bisect approve")
    assert "too long to be shown" in github.said()[0]
    assert not rig.jobs()


@pytest.mark.parametrize("change", ["edited", "deleted"])
def test_a_changed_request_is_void(rig, github, change):
    request = rig.say(START, "reporter")
    github.comments[request]["body"] += "\r\nP.S."
    if change == "deleted":
        del github.comments[request]
    rig.say("/bisect approve")
    assert f"has been {change}" in github.said()[-1]
    assert not rig.jobs()


def test_an_approval_never_guesses_between_requests(rig, github):
    first = rig.say(START, "reporter")
    second = rig.say(START.replace("./engine", "./other"), "stranger")
    rig.say("/bisect approve")
    assert f"/bisect approve {first}" in github.said()[-1]
    assert not rig.jobs()
    rig.say(f"/bisect approve {second}", issue=2)
    assert not rig.jobs()
    rig.say(f"/bisect approve {first}")
    assert rig.job().spec["repro"] == "./engine\n"


def test_outsiders_neither_approve_nor_cancel(rig, github):
    rig.say(START)
    rig.say(START, "reporter")
    for command in ("approve", "cancel"):
        rig.say(f"/bisect {command}", "reporter")
        assert "Only people with write access" in github.said()[-1]
    assert rig.job().status == "queued"


def test_cancel_stops_this_issues_jobs_and_drops_its_requests(rig, github):
    rig.say(START)
    rig.say(START, issue=2)
    rig.say(START, "reporter")
    rig.say("/bisect cancel")
    assert [job.status for job in rig.jobs()] == ["cancelled", "queued"]
    assert "was cancelled" in github.said()[0]
    rig.say("/bisect cancel")
    assert "nothing to cancel" in github.said()[-1]


def test_a_stranger_cannot_use_up_the_writes(rig, github):
    for _ in range(OUTSIDER_COMMANDS_PER_HOUR + 3):
        rig.say("/bisect help", "stranger")
    assert len(github.said()) == OUTSIDER_COMMANDS_PER_HOUR
    rig.later(3600)
    rig.say("/bisect help", "stranger")
    assert len(github.said()) == OUTSIDER_COMMANDS_PER_HOUR + 1


def test_trying_a_forks_pull_request_pins_it_and_lowers_the_jobs_trust(rig, github, project):
    github.open_pull(5, project.shas[-1], head := project.propose(PASSES))
    rig.say("/bisect try #5")
    assert "no search that a comment started" in github.said()[-1]
    rig.say(START)
    rig.conclude(project.culprit)
    rig.say("/bisect try #6")
    assert "has no pull request 6" in github.said()[-1]

    rig.say("/bisect try #5", "contributor")
    assert head in github.said()[-1]
    assert (rig.job().status, rig.job().owner) == ("finished", OWN)
    github.open_pull(5, project.shas[-1], project.propose("echo pushed since"))
    rig.say("/bisect approve")
    assert rig.job().spec["fixes"] == [{"ref": f"{project.shas[-1]}...{head}"}]
    assert (rig.job().status, rig.job().owner) == ("queued", OUTSIDERS)


def test_a_missing_permission_is_reported_on_the_issue(rig, github):
    del github.permissions["contents"]
    rig.say(START)
    assert "contents/.github/bisector.yml with 403" in github.said()[0]
    assert not rig.jobs()
