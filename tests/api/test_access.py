from bisector.api.auth import COOKIE
from bisector.store import tokens
from bisector.store.tables import Job, Probe
from support.stores import add_job, add_run, change, end

READINGS = ("", "/runs", "/events", "/report.md")


def test_submitting_needs_a_submitters_token(api, spec):
    clients = (api.visitor, api.client("wrong"), api.holder("bob", "reader"), api.holder("ada"))
    assert [client.post("/jobs", json=spec).status_code for client in clients] == [401, 401, 403, 202]


def test_reading_needs_a_token_unless_the_job_is_public(api):
    private, public = add_job(api.db), add_job(api.db, public=True)
    end(api.db, public)
    for path in READINGS:
        statuses = [api.visitor.get(f"/jobs/{job}{path}").status_code for job in (private, "nosuchjob", public)]
        assert statuses == [401, 401, 200]
    assert api.visitor.get("/jobs").status_code == api.visitor.get("/workers").status_code == 401
    assert api.visitor.post(f"/jobs/{public}/cancel").status_code == 401


def test_the_operator_can_make_every_job_public(start_api, spec):
    api = start_api(public="true")
    assert api.visitor.get(f"/jobs/{add_job(api.db)}").status_code == api.visitor.get("/jobs").status_code == 200
    assert api.visitor.post("/jobs", json=spec).status_code == 401


def test_only_its_owner_or_an_administrator_changes_a_job(api):
    job_id = add_job(api.db, owner="ada")
    clients = (api.holder("bob"), api.holder("ada"), api.holder("root", "administrator"))
    assert [client.post(f"/jobs/{job_id}/cancel").status_code for client in clients] == [403, 200, 200]


def test_a_cookie_reads_but_does_not_write_and_dies_with_its_token(api, spec):
    ada, authenticator = api.holder("ada"), api.app.state.authenticator
    cookie = authenticator.cookie_for(authenticator.by_token(ada.headers["Authorization"].split()[1]))
    browser = {"Cookie": f"{COOKIE}={cookie}"}
    assert api.visitor.get("/jobs", headers=browser).status_code == 200
    assert api.visitor.post("/jobs", json=spec, headers=browser).status_code == 401
    assert authenticator.by_cookie(cookie.replace("ada", "admin", 1)) is None
    with api.db.write() as session:
        tokens.revoke(api.db, session, "ada")
    assert api.visitor.get("/jobs", headers=browser).status_code == ada.get("/jobs").status_code == 401


def test_only_an_administrator_names_local_paths_and_private_addresses(api, spec):
    ada = api.holder("ada")
    for field, value in [("repo", "/srv/x"), ("repo", "file:///srv/x"), ("callback", "http://127.0.0.1:2/")]:
        reply = ada.post("/jobs", json=spec | {field: value})
        assert (reply.status_code, "administrator" in reply.json()["problems"][field]) == (422, True)
        assert api.admin.post("/jobs", json=spec | {field: value}).status_code == 202


def test_the_operator_can_restrict_repositories(start_api, spec):
    api = start_api(allowed_repos="127.0.0.1:1/org/*")
    assert api.admin.post("/jobs", json=spec).status_code == 202
    assert "allows" in api.admin.post("/jobs", json=spec | {"repo": "http://127.0.0.1:1/else/x"}).json()["detail"]


def test_a_token_reports_only_to_the_issues_that_it_was_given(start_api, spec):
    ada = start_api(github_token="unused", github_api_url="http://127.0.0.1:1").holder("ada", issues=["ggml-org/*"])
    issues = ("GGML-org/llama.cpp#7", "https://github.com/ggml-org/ggml/issues/7", "vllm-project/vllm#7")
    assert [ada.post("/jobs", json=spec | {"issue": issue}).status_code for issue in issues] == [202, 202, 403]


def test_secrets_reach_their_owner_and_no_reader(api):
    secrets = {"repo": "https://ada:hunter22@host/x", "env": {"KEY": "opensesame"}, "callback": "https://h/hook-secret"}
    leak = "KEY is opensesame; the password is hunter22"
    job_id = add_job(api.db, probes=1, owner="ada", **secrets)
    add_run(api.db, job_id, stderr=leak)
    change(api.db, Probe, log=leak)
    reader, owner = api.holder("bob", "reader", reads=["*"]), api.holder("ada")
    seen = reader.get(f"/jobs/{job_id}").text
    end(api.db, job_id, {"summary": leak, "log": leak, "notes": [{"code": "x", "message": leak}]})
    change(api.db, Job, error=leak)
    seen += "".join(reader.get(path).text for path in ("/jobs", *(f"/jobs/{job_id}{path}" for path in READINGS)))
    assert "KEY is *" in seen
    assert [secret for secret in ("hunter22", "opensesame", "hook-secret") if secret in seen] == []
    assert leak in owner.get(f"/jobs/{job_id}/runs").text
    assert "opensesame" not in owner.get(f"/jobs/{job_id}/report.md").text


def test_a_changed_job_keeps_its_idempotency_key_for_its_own_spec_alone(api, spec):
    once = {"Idempotency-Key": "k"}
    job_id = api.admin.post("/jobs", json=spec, headers=once).json()["id"]
    add_run(api.db, job_id)
    end(api.db, job_id)
    assert api.admin.post(f"/jobs/{job_id}/continue", json={"budget": {"runs": 5}}).is_success
    assert api.admin.post(f"/jobs/{job_id}/runs/1/verdict", json={"verdict": "good"}).is_success
    assert api.admin.post("/jobs", json=spec, headers=once).json()["id"] == job_id
    assert api.admin.post("/jobs", json=spec | {"bad": "v3"}, headers=once).status_code == 409
