"""Who may see and do what, and the pages that need no running job. No worker serves this app."""

import re

import pytest
from fastapi.testclient import TestClient

from bisector.api.app import create_app
from bisector.api.auth import COOKIE
from bisector.settings import Settings
from bisector.store import fleet, jobs, tokens
from bisector.store.offers import Card, Offer
from bisector.store.tables import Job, Run
from bisector.store.tokens import Role
from support.stores import add_run, change, end

ADMIN = "operator-token-for-tests"
SPEC = {"repo": "/srv/engine", "good": "v1", "bad": "v2", "repro": "./run"}
ACTIONS = ("cancel", "continue", "narrowed", "fixes", "fixes/1/remove", "marks", "runs/1")


@pytest.fixture
def app(tmp_path):
    app = create_app(Settings(home=tmp_path, token=ADMIN))
    yield app
    app.state.db.close()


def visit(app, token=None, **options):
    client = TestClient(app, follow_redirects=False, **options)
    if token:
        assert client.get("/login", params={"token": token}).status_code == 303
    return client


def make_token(app, name, role):
    with app.state.db.write() as session:
        secret = tokens.create(app.state.db, session, name, role)
        tokens.grant(session, name, ["*"])
    return secret


def submit(app, token=ADMIN, **fields):
    reply = visit(app).post("/api/v1/jobs", json=SPEC | fields, headers={"Authorization": f"Bearer {token}"})
    assert reply.status_code == 202, reply.text
    return reply.json()["id"]


def post(client, path, headers=None, **fields):
    csrf = re.search(r'name="csrf" value="(\w+)"', client.get("/docs").text)[1]
    return client.post(path, data={"csrf": csrf} | fields, headers=headers)


def stored(app, job_id):
    with app.state.db.read() as session:
        return jobs.get(session, job_id)


def listed(page):
    return re.findall(r'id="job-(\w+)"', page.text)


def test_a_visitor_gets_the_log_in_form_unless_the_job_is_public(app):
    private, public, visitor = submit(app), submit(app, public=True, env={"KEY": "hunter2-hunter2"}), visit(app)
    for path in ("/", "/workers", "/jobs/new", f"/jobs/{private}", f"/jobs/{private}/runs/1", "/jobs/missing"):
        page = visitor.get(path)
        assert page.status_code == 401
        assert ('name="token"' if path == "/jobs/new" else f'name="next" value="{path}"') in page.text
    page = visitor.get(f"/jobs/{public}")
    assert page.status_code == 200
    assert "hunter2" not in page.text
    assert "<form" not in page.text
    assert "New job" not in page.text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert visitor.post(f"/jobs/{public}/cancel").status_code == 401
    assert visitor.post("/jobs/new", data=SPEC).status_code == 401


def test_pages_take_a_bearer_token(app):
    client = visit(app, headers={"Authorization": f"Bearer {ADMIN}"})
    assert "No jobs yet" in client.get("/").text
    assert client.post("/jobs/new", data=SPEC).status_code == 303
    assert client.get("/", headers={"Authorization": "Bearer wrong"}).status_code == 401


def test_the_cookie_is_safe_and_dies_with_its_token(app):
    token = make_token(app, "ana", Role.READER)
    client = visit(app, base_url="https://testserver")
    cookie = client.post("/login", data={"token": token}).headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(cookie.split("; "))
    assert token not in cookie
    assert client.get("/").status_code == 200
    with app.state.db.write() as session:
        tokens.revoke(app.state.db, session, "ana")
    assert client.get("/").status_code == 401


@pytest.mark.parametrize(
    ("asked", "given"),
    [
        ("/jobs/a?b=c", "/jobs/a?b=c"),
        *((path, "/") for path in ("//a.test", "/\\a.test", "/\t/a.test", "http://a.test")),
    ],
)
def test_log_in_never_leads_to_another_site(app, asked, given):
    assert visit(app).get("/login", params={"token": ADMIN, "next": asked}).headers["location"] == given


def test_a_link_on_another_site_logs_nobody_in(app):
    client, elsewhere = visit(app), {"Sec-Fetch-Site": "cross-site"}
    assert client.get("/login", params={"token": ADMIN}, headers=elsewhere).status_code == 200
    assert client.post("/login", data={"token": ADMIN}, headers=elsewhere).status_code == 403
    assert COOKIE not in client.cookies


def test_every_form_needs_its_csrf_token_and_our_origin(app):
    job, client = submit(app), visit(app, ADMIN)
    other = re.search(r'name="csrf" value="(\w+)"', visit(app).get("/login").text)[1]
    for path in ("/jobs/new", "/logout", *(f"/jobs/{job}/{action}" for action in ACTIONS)):
        assert client.post(path, data=SPEC).status_code == 403
        assert client.post(path, data=SPEC | {"csrf": other}).status_code == 403
        assert post(client, path, {"Sec-Fetch-Site": "same-site"}, **SPEC).status_code == 403
    assert (listed(client.get("/")), stored(app, job).status) == ([job], "queued")
    assert post(client, f"/jobs/{job}/cancel").status_code == 303
    assert stored(app, job).status == "cancelled"


@pytest.mark.parametrize("role", [Role.READER, Role.SUBMITTER])
def test_others_neither_change_a_job_nor_see_its_secrets(app, role):
    job, client = submit(app, env={"KEY": "hunter2-hunter2"}), visit(app, make_token(app, "ana", role))
    for action in ACTIONS:
        assert post(client, f"/jobs/{job}/{action}", verdict="good", fix="#1").status_code == 403
    page = client.get(f"/jobs/{job}").text
    assert "KEY" in page
    assert 'id="actions"' not in page
    assert "hunter2" not in page + client.get(f"/jobs/new?like={job}").text


def test_the_form_applies_the_limits_of_the_api(app):
    page = post(visit(app, make_token(app, "ana", Role.SUBMITTER)), "/jobs/new", **SPEC)
    assert page.status_code == 422
    assert re.search(r'id="repo-help".*\s*.*only an administrator', page.text)


def test_an_administrator_lends_no_rights_by_running_a_job_again(app):
    job = submit(app, make_token(app, "ana", Role.SUBMITTER), repo=None, parameter="N", good="1", bad="99")
    with app.state.db.write() as session:
        narrowed = {"good": ["40"], "bad": "50"}
        jobs.get(session, job).result = {"outcome": "range", "oracle": "auto", "summary": "", "narrowed": narrowed}
    again = stored(app, post(visit(app, ADMIN), f"/jobs/{job}/narrowed").headers["location"].rpartition("/")[2])
    assert (again.owner, again.admin, again.spec["bad"]) == ("ana", False, "50")


def test_a_double_click_makes_one_job(app):
    client = visit(app, ADMIN)
    key = re.search(r'name="key" value="(\w+)"', client.get("/jobs/new").text)[1]
    sent = [post(client, "/jobs/new", key=key, **SPEC | {"bad": bad}).headers["location"] for bad in ("v2", "v2", "v3")]
    assert sent[0] == sent[1] != sent[2]


def test_the_list_is_paged_searched_and_filtered(app):
    client = visit(app, ADMIN)
    made = [submit(app, repo=f"/srv/{'vllm' if number else 'ggml'}") for number in range(28)]
    post(client, f"/jobs/{made[3]}/cancel")
    first = client.get("/?q=vllm")
    second = client.get(re.search(r'href="(\S+)">Older jobs', first.text)[1].replace("&amp;", "&"))
    assert sorted(listed(first) + listed(second)) == sorted(made[1:])
    assert "Older jobs" not in second.text
    again = client.get(re.search(r'href="(\S+)">Newer jobs', second.text)[1].replace("&amp;", "&"))
    assert (listed(again), "Newer jobs" in again.text, "Older jobs" in again.text) == (listed(first), False, True)
    assert listed(client.get("/?state=cancelled&owner=admin")) == [made[3]]
    assert "No job matches" in client.get("/?state=found").text


def test_a_job_is_found_by_its_title_its_link_or_its_submitter(app):
    ana = make_token(app, "ana", Role.ADMINISTRATOR)
    made = [submit(app, good="b100", bad="b116"), submit(app, ana, good=["v0", "a" * 40], bad=None)]
    made.append(submit(app, repo=None, versions=["1.0", "1.1"], good="1.0", bad="1.1"))
    client = visit(app, ADMIN)
    page = client.get("/").text
    for job in made:
        title = re.sub("<[^>]*>", "", re.search(rf'href="/jobs/{job}">(.*)</a>', page)[1])
        for words in (title, f"https://bisector.example/jobs/{job}/runs/2#log"):
            assert listed(client.get("/", params={"q": words})) == [job]
    assert re.findall(r'<option value="(admin|ana)"', page) == ["admin", "ana"]
    assert listed(client.get("/?owner=ana")) == [made[1]]


def test_the_list_says_why_a_job_failed_and_offers_readers_no_new_job(app):
    job = submit(app, env={"KEY": "hunter2-hunter2"})
    change(app.state.db, Job, Job.id == job, status="failed", error="cannot fetch with hunter2-hunter2")
    page = visit(app, make_token(app, "ana", Role.READER)).get("/").text
    assert "cannot fetch with ****" in page
    assert "New job" not in page


def test_a_form_sent_after_a_log_out_is_kept_and_can_be_sent_with_a_token(app):
    job, client = submit(app), visit(app)
    for token in ("", "wrong"):
        page = client.post(f"/jobs/{job}/fixes", data={"fix": "#12", "token": token})
        assert (page.status_code, 'name="fix" value="#12"' in page.text, "wrong" in page.text) == (401, True, False)
    assert client.post(f"/jobs/{job}/fixes", data={"fix": "#12", "token": ADMIN}).status_code == 303
    assert (stored(app, job).spec["fixes"], client.get("/").status_code) == ([{"ref": "pull/12/head"}], 200)


def test_the_narrowed_range_gives_a_new_job_each_time_and_leaves_the_fixes_behind(app):
    job, client = submit(app, fixes=[{"ref": "mend"}]), visit(app, ADMIN)
    end(app.state.db, job, {"outcome": "range", "narrowed": {"good": ["a"], "bad": "b"}})
    keys = [re.search(r'name="key" value="(\w+)"', client.get(f"/jobs/{job}").text)[1] for _ in range(2)]
    made = [post(client, f"/jobs/{job}/narrowed", key=keys[n]).headers["location"] for n in (0, 0, 1)]
    assert made[0] == made[1] != made[2]
    assert "fixes" not in stored(app, made[2].rpartition("/")[2]).spec


def test_a_double_click_adds_or_removes_one_fix_and_a_branch_can_be_tried_again(app):
    job, client = submit(app), visit(app, ADMIN)
    for fix, shown in [("mend", 0), ("mend", 0), ("other", 1), ("mend", 2)]:
        post(client, f"/jobs/{job}/fixes", fix=fix, fixes_shown=shown)
    assert post(client, f"/jobs/{job}/fixes/1/remove", fixes_shown=3).status_code == 409
    post(client, f"/jobs/{job}/cancel")
    for _ in range(2):
        assert post(client, f"/jobs/{job}/fixes/1/remove", fixes_shown=3).status_code == 303
    assert stored(app, job).spec["fixes"] == [{"ref": "other"}, {"ref": "mend"}]


def test_a_fix_that_was_never_tried_says_why(app):
    cancelled, healthy, client = submit(app, fixes={"ref": "a"}), submit(app, fixes={"ref": "a"}), visit(app, ADMIN)
    post(client, f"/jobs/{cancelled}/cancel")
    end(app.state.db, healthy, {"outcome": "not_reproduced"})
    assert "was cancelled before this was tried" in client.get(f"/jobs/{cancelled}").text
    assert "never seen to fail" in client.get(f"/jobs/{healthy}").text


def test_the_address_of_a_refused_form_leads_back_to_its_job(app):
    job = submit(app)
    assert (
        visit(app, ADMIN).get(f"/jobs/{job}/fixes", headers={"Accept": "text/html"}).headers["location"]
        == f"/jobs/{job}"
    )


def test_the_runs_of_a_commit_leave_out_those_with_a_patch(app):
    job = submit(app)
    for _ in range(2):
        add_run(app.state.db, job)
    change(app.state.db, Run, Run.number == 2, search="fix 1")
    assert re.findall(r'id="run-(\d)"', visit(app, ADMIN).get(f"/jobs/{job}?candidate=c").text) == ["1"]


def test_continuing_takes_a_budget(app):
    job, client = submit(app), visit(app, ADMIN)
    post(client, f"/jobs/{job}/cancel")
    refused = post(client, f"/jobs/{job}/continue", runs="many", builds="7", seconds="")
    assert (refused.status_code, 'value="7"' in refused.text, "Error: Give a" in refused.text) == (422, True, True)
    post(client, f"/jobs/{job}/continue", runs="50", builds="7", seconds="")
    assert stored(app, job).spec["budget"] == {"runs": 50, "builds": 7}


def test_a_reader_is_told_that_the_stars_in_a_copy_are_not_the_values(app):
    job = submit(app, env={"N": "hunter2"})
    end(app.state.db, job, {"summary": "Found."})
    other, owner = visit(app, make_token(app, "ana", Role.SUBMITTER)), visit(app, ADMIN)
    for path in (f"/jobs/{job}", f"/jobs/new?like={job}"):
        assert "The stars in <code>env.N</code>" in other.get(path).text
        assert "The stars" not in owner.get(path).text


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/nowhere", 404),
        ("/jobs/missing", 404),
        ("/jobs/%00", 404),
        ("/jobs/JOB/runs/99999999999999999999", 404),
        ("/jobs/JOB/runs/first", 422),
        ("/?state=purple", 422),
        ("/?q=%00", 422),
        ("/?after=missing", 422),
    ],
)
def test_a_wrong_address_gets_a_page(app, path, status):
    page = visit(app, ADMIN).get(path.replace("JOB", submit(app)), headers={"Accept": "text/html"})
    assert page.status_code == status
    assert "Back to the jobs" in page.text


def test_only_a_web_address_becomes_a_link(app):
    job, client = submit(app), visit(app, ADMIN)
    for url, linked in (("https://github.com/o/r/commit/1", True), ("javascript:alert(1)", False)):
        with app.state.db.write() as session:
            culprit = {"id": "1dcbe86a", "url": url}
            jobs.get(session, job).result = {
                "outcome": "found",
                "oracle": "",
                "summary": "1dcbe86a",
                "culprit": culprit,
            }
        assert client.get(f"/jobs/{job}").text.count(f'href="{url}"') == (2 if linked else 0)


def test_workers_show_their_gpus_and_problems(app):
    client = visit(app, ADMIN)
    assert "No worker has connected" in client.get("/workers").text
    card = Card(uuid="GPU-1", model="RTX 4090", memory_gb=24, driver="550.54", problem="it fell off the bus")
    with app.state.db.write() as session:
        fleet.announce(session, Offer(name="gone", cpu="Xeon", slots=2), -1)
        fleet.announce(session, Offer(name="rig", cpu="EPYC", slots=1, gpus=[card], labels=["eu"]), 600)
    text = " ".join(re.sub("<[^>]*>", " ", client.get("/workers").text).split())
    assert re.search(
        r"1 of 2 online rig .* RTX 4090, 24 GB .* Taken out It fell off the bus\. .* eu gone Offline", text
    )
