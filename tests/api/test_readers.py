"""A job is read by its owner, administrators, the tokens that may name its repository, and those it is granted to."""

import threading

import pytest
import yaml
from typer.testing import CliRunner

from bisector.access import Submitter
from bisector.cli import make_app
from bisector.investigation import audience
from bisector.investigation.step import PlanningStep, StepCache
from bisector.spec import parse_spec
from bisector.store import jobs
from bisector.store.tables import Probe
from bisector.store.watches import Check
from support.stores import add_run, add_worker, end

HOST = "127.0.0.1:1"  # trusted, and never connected to


@pytest.fixture
def api(start_api, tmp_path):
    bound = [{"pattern": f"{HOST}/private/*", "tokens": ["ada", "cleo"], "password": "unused"}]
    (path := tmp_path / "credentials.yaml").write_text(yaml.safe_dump({"credentials": bound}))
    return start_api(git_credentials=path)


@pytest.fixture
def clients(api):
    holders = {name: api.holder(name) for name in ("ada", "bob", "cleo")}
    holders["eve"] = api.holder("eve", "reader")
    holders["fay"] = api.holder("fay", "reader", reads=[f"{HOST}/private/*"])
    return holders | {"admin": api.admin}


def planned_job(api, monkeypatch, by, repo, submodules=False):
    spec = parse_spec({"repo": repo, "good": "v1", "bad": "v2", "repro": "./engine"})
    with api.db.write() as session:
        job = jobs.submit(api.db, session, spec, by)
        session.add(Probe(job_id=job.id, kind="run", state="running", worker="w", label="c"))
    monkeypatch.setattr(audience, "_has_submodules", lambda step: submodules)
    audience.share(PlanningStep(api.db, api.app.state.settings, job, StepCache(spec), 1, threading.Event()))
    return job.id


ADA, ADMIN = Submitter("ada"), Submitter("admin", admin=True)


@pytest.mark.parametrize(
    ("by", "repo", "submodules", "readers"),
    [
        (ADA, f"http://{HOST}/open/engine", False, "ada bob cleo admin"),
        (ADA, f"http://{HOST}/private/engine", False, "ada cleo fay admin"),
        (ADA, f"http://{HOST}/open/engine", True, "ada cleo admin"),
        (ADA, f"http://me:hunter2@{HOST}/open/engine", False, "ada admin"),
        (ADMIN, f"http://{HOST}/open/engine", False, "ada bob cleo admin"),
        (ADMIN, "http://127.0.0.1:2/engine", False, "admin"),
        (ADMIN, "/srv/engine", False, "admin"),
        (Submitter("local", admin=True, local=True), f"http://{HOST}/open/engine", False, "admin"),
    ],
)
def test_every_route_and_list_agrees_on_who_reads_a_job(api, clients, monkeypatch, by, repo, submodules, readers):
    job = planned_job(api, monkeypatch, by, repo, submodules)
    add_run(api.db, job)
    add_worker(api.db, "w")

    def who(allowed):
        return " ".join(name for name, client in clients.items() if allowed(client))

    for path in ("/api/v1/jobs", "/", "/api/v1/workers", "/workers"):
        assert who(lambda client, path=path: job in client.get(f"http://testserver{path}").text) == readers, path
    end(api.db, job)
    paths = [f"/api/v1/jobs/{job}{tail}" for tail in ("", "/runs", "/events", "/report.md")]
    for path in (*paths, f"/jobs/{job}", f"/jobs/{job}/runs/1"):
        assert who(lambda client, path=path: client.get(f"http://testserver{path}").status_code != 403) == readers, path


def test_a_watch_is_read_by_those_who_read_its_jobs(api, clients, monkeypatch, spec):
    repo = f"http://{HOST}/private/engine"
    watch = clients["ada"].post("/watches", json={"spec": spec | {"repo": repo}}).json()["id"]

    def readers():
        listed = [name for name, client in clients.items() if watch in client.get("/watches").text]
        assert listed == [name for name, client in clients.items() if client.get(f"/watches/{watch}").is_success]
        return listed

    assert readers() == ["ada", "fay", "admin"]
    job = planned_job(api, monkeypatch, ADA, repo)
    with api.db.write() as session:
        session.add(Check(watch_id=watch, job_id=job, candidate="c", created_at=0))
    assert readers() == ["ada", "cleo", "fay", "admin"]


def test_the_operator_grants_and_takes_away(api, clients, monkeypatch):
    monkeypatch.setenv("BISECTOR_HOME", str(api.app.state.settings.home))
    job, eve = planned_job(api, monkeypatch, ADMIN, "/srv/engine"), clients["eve"]
    assert "bisector token grant eve" in eve.get(f"/jobs/{job}").json()["detail"]
    assert "with a host" in str(CliRunner().invoke(make_app(), ["token", "grant", "eve", "acme/*"]).exception)
    authenticator = api.app.state.authenticator
    streaming = authenticator.by_token(eve.headers["Authorization"].split()[1])
    for patterns, allowed in ((["/srv/*"], True), ([], False), (["*"], True)):
        CliRunner().invoke(make_app(), ["token", "grant", "eve", *patterns])
        assert eve.get(f"/jobs/{job}").is_success == authenticator.may_still_read(streaming, job) == allowed
