import json

import pytest

from bisector.api.errors import TooMany
from bisector.api.limits import RateLimit
from bisector.store.tables import Job
from support.stores import add_job, add_run, add_worker, change, end


def test_a_job_is_accepted_read_listed_and_cancelled(api, spec):
    reply = api.admin.post("/jobs", json=spec)
    job = reply.json()
    assert (reply.status_code, reply.headers["Location"]) == (202, f"/api/v1/jobs/{job['id']}")
    assert (job["status"], job["spec"], job["result"]) == ("queued", spec, None)
    assert job["progress"]["doing"] == "Waiting for a worker; none is online"
    assert api.admin.get(f"/jobs/{job['id']}").json() == job
    assert [item["id"] for item in api.admin.get("/jobs").json()["jobs"]] == [job["id"]]
    for _ in range(2):
        assert api.admin.post(f"/jobs/{job['id']}/cancel").json()["status"] == "cancelled"
    assert api.admin.get("/jobs/nosuchjob").status_code == 404


@pytest.mark.parametrize(
    ("media", "text"),
    [
        ("application/json", '{"repo": "/r", "good": 4.10, "bad": 1e10345, "repro": "x"}'),
        ("application/x-www-form-urlencoded", '\ufeff{"repo": "/r", "good": 4.10, "bad": " 1e10345", "repro": "x"}'),
        ("application/yaml; charset=utf-8", "repo: /r\r\ngood: 4.10\r\nbad: 1e10345\r\nrepro: x\r\n"),
        ("application/toml", 'repo = "/r"\ngood = 4.10\nbad = 1e10345\nrepro = "x"'),
    ],
)
def test_a_body_keeps_its_spelling(api, media, text):
    stored = api.admin.post("/jobs", content=text, headers={"Content-Type": media}).json()["spec"]
    assert (stored["good"], stored["bad"]) == ("4.10", "1e10345")


def test_a_report_is_drafted_and_only_an_administrator_names_local_environments_or_models(api):
    report = {"report": "0.12.1 is slower than 0.9.6.", "repo": "https://github.com/ollama/ollama"}
    assert api.admin.post("/drafts", json=report).json()["spec"]["oracle"] == "speed"
    assert (api.visitor.post("/drafts", json=report).status_code, api.admin.post("/drafts").status_code) == (401, 422)
    ada = api.holder("ada")
    for fields in (
        {"environments": {"good": "/old", "bad": "a==1"}},
        {"environments": {"good": "a==1", "bad": "a @ file:///new"}},
        {"revisions": "main", "good": "/old.gguf", "bad": "/new.gguf"},
    ):
        assert api.admin.post("/jobs", json=fields | {"repro": "x"}).status_code == 202
        assert "only an administrator" in ada.post("/jobs", json=fields | {"repro": "x"}).text


def test_bad_input_gets_a_sentence_that_names_it(api, spec):
    for change_, said in [
        ({"repor": "x"}, "'repor'; did you mean"),
        ({"oracle": "coherance"}, "did you mean 'coherence'"),
        ({"good": "--upload-pack=x"}, "good: '--upload-pack=x'"),
        ({"repro": " "}, "empty script"),
        ({"repro": "x" * 1_000_001}, "repro"),
        ({"recipe": "nope"}, "nope"),
        ({"issue": "twelve"}, "'twelve'"),
        ({"issue": "acme/engine#12"}, "no GitHub credentials"),
        ({"callback": "/etc/hook"}, "callback: '/etc/hook'"),
        ({"\ud800": 1}, "unknown field"),
    ]:
        reply = api.admin.post("/jobs", content=json.dumps(spec | change_))
        assert (reply.status_code, said in reply.json()["detail"]) == (422, True), reply.text
    for body, said in [
        (b"", "'repo' is missing"),
        (b'{"repo": ', "not valid JSON"),
        (b"\xff", "UTF-8"),
        (b"[]", "mapping"),
    ]:
        assert said in api.admin.post("/jobs", content=body).json()["detail"]
    assert api.admin.get("/jobs?limit=0").json()["detail"].startswith("limit: '0' should be")
    assert api.admin.get("/jobs").json()["jobs"] == []


def test_an_idempotency_key_belongs_to_one_token_and_one_spec(api, spec):
    key = {"Idempotency-Key": "k"}
    first, again, others = (c.post("/jobs", json=spec, headers=key) for c in (api.admin, api.admin, api.holder("ada")))
    assert first.json()["id"] == again.json()["id"] != others.json()["id"]
    assert api.admin.post("/jobs", json=spec | {"bad": "v3"}, headers=key).status_code == 409


def test_runs_are_paged_and_may_hold_any_text(api):
    job_id = add_job(api.db)
    for text in ("one", "two\0", "half \ud83d"):
        add_run(api.db, job_id, stdout=text)
    first = api.admin.get(f"/jobs/{job_id}/runs?limit=2").json()
    rest = api.admin.get(f"/jobs/{job_id}/runs?after={first['next']}").json()
    assert [run["log"][:4] for run in first["runs"] + rest["runs"]] == ["one", "two\0", "half"]
    assert rest["next"] is None


def test_long_logs_end_a_page_early(api):
    job_id = add_job(api.db)
    for _ in range(21):
        add_run(api.db, job_id, stdout="x" * 200_000)
    assert api.admin.get(f"/jobs/{job_id}/runs").json()["next"] == 20


def test_an_ended_job_can_be_continued_corrected_and_given_fixes(api):
    job_id = add_job(api.db)
    add_run(api.db, job_id)
    assert api.admin.post(f"/jobs/{job_id}/continue").status_code == 409
    end(api.db, job_id)
    job = api.admin.post(f"/jobs/{job_id}/continue", json={"budget": {"runs": 9}}).json()
    assert (job["status"], job["spec"]["budget"]["runs"]) == ("queued", 10)

    verdict = f"/jobs/{job_id}/runs/1/verdict"
    assert api.admin.post(verdict, json={}).status_code == 422
    assert api.admin.post(verdict, json={"verdict": "bad"}).status_code == 202
    assert api.admin.get(f"/jobs/{job_id}/runs").json()["runs"][0]["corrected"]
    assert api.admin.post(f"/jobs/{job_id}/runs/2/verdict", json={"verdict": "bad"}).status_code == 404

    marks = f"/jobs/{job_id}/marks"
    for mistaken in ({"candidate": "v1.5"}, {"verdict": "bad"}, {"candidate": "--all", "verdict": "bad"}):
        assert api.admin.post(marks, json=mistaken).status_code == 422
    marked = api.admin.post(marks, content='{"candidate": 1.10, "verdict": "bad"}').json()
    assert marked["progress"]["marks"] == {"1.10": "bad"}
    assert api.admin.post(marks, json={"candidate": "1.10", "verdict": None}).json()["progress"]["marks"] == {}
    assert api.admin.post(marks, json={"candidate": "1.10", "verdict": None}).status_code == 409

    fixes = [{"ref": "pull/7/head"}]
    assert api.admin.post(f"/jobs/{job_id}/fixes", json={"fixes": fixes}).json()["spec"]["fixes"] == fixes
    change(api.db, Job, local=True)
    assert api.admin.post(f"/jobs/{job_id}/fixes", json={"fixes": fixes}).status_code == 409


def test_a_request_that_is_too_large_is_refused_even_when_chunked(start_api):
    api = start_api(max_request_bytes=1000)
    for body in (b" " * 1001, iter([b" " * 600] * 2)):
        reply = api.admin.post("/jobs", content=body)
        assert (reply.status_code, "1,000 bytes" in reply.json()["detail"]) == (413, True)


def test_each_token_has_its_own_limit_of_unfinished_jobs(start_api, spec):
    api = start_api(max_queued_jobs=1)
    ada, key = api.holder("ada"), {"Idempotency-Key": "k"}
    job_id = ada.post("/jobs", json=spec, headers=key).json()["id"]
    assert ada.post("/jobs", json=spec).status_code == 429
    assert ada.post("/jobs", json=spec, headers=key).json()["id"] == job_id
    assert api.admin.post("/jobs", json=spec).status_code == 202
    ada.post(f"/jobs/{job_id}/cancel")
    assert ada.post("/jobs", json=spec).status_code == 202
    assert ada.post(f"/jobs/{job_id}/continue").status_code == 429


def test_a_flood_from_one_caller_leaves_others_alone(start_api):
    api = start_api(max_requests_per_minute=2)
    replies = [api.visitor.get("/jobs") for _ in range(3)]
    assert [reply.status_code for reply in replies] == [401, 401, 429]
    assert 0 < int(replies[-1].headers["Retry-After"]) <= 30
    assert api.admin.get("/jobs").status_code == 200


def test_the_allowance_of_requests_comes_back_with_time():
    times = iter([0, 0, 29, 30])
    rate = RateLimit(2, clock=lambda: next(times))
    rate.count("ada")
    rate.count("ada")
    with pytest.raises(TooMany):
        rate.count("ada")
    rate.count("ada")


def test_metrics_cover_the_fleet_and_name_no_job(api):
    job_id = add_job(api.db, probes=2)
    add_worker(api.db, "a", ("Tesla P40", 24))
    api.admin.get(f"/jobs/{job_id}")
    text = api.visitor.get("http://testserver/metrics").text
    for line in ('jobs{status="queued"} 1', 'probes{state="queued"} 2', 'gpus{state="healthy"} 1', "/jobs/{id}"):
        assert line in text
    assert job_id not in text
    assert api.admin.get("/workers").json()["workers"][0]["gpus"][0]["model"] == "Tesla P40"
