"""A bare `bisector serve`, and the commands that talk to it."""

import json
import re
import shutil
import stat

import httpx
import pytest

from bisector.api.auth import COOKIE
from support.history import planted
from support.needs import require
from support.services import Service, bisector, environment, free_port, wait_for


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    require(shutil.which("bwrap"), "bubblewrap")
    with Service(tmp_path_factory.mktemp("serve"), token=None, sandbox=True) as service:
        service.client.headers["Authorization"] = f"Bearer {(service.home / 'token').read_text().strip()}"
        yield service


def test_it_makes_a_private_token_and_prints_a_link(service):
    path = service.home / "token"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert f"{service.url}/login?token=" in service.log
    assert path.read_text().strip() not in service.log


def test_with_a_token_of_the_operators_it_prints_a_link_that_is_not_that_token(tmp_path):
    with Service(tmp_path) as service:
        link = wait_for(lambda: re.search(r"Log in at (\S+)\n", service.log))[1]
        assert service.token not in service.log
        with httpx.Client(follow_redirects=True, trust_env=False) as browser:
            assert "Log out admin" in browser.get(link).text
        code = link.partition("=")[2]
        for headers in ({"Authorization": f"Bearer {code}"}, {"Cookie": f"{COOKIE}={code}"}):
            assert httpx.get(f"{service.url}/api/v1/jobs", headers=headers, trust_env=False).status_code == 401


def test_the_client_submits_follows_and_reads_a_job(service, tmp_path):
    spec, culprit = planted(tmp_path, count=6)
    (tmp_path / "job.json").write_text(json.dumps(spec))
    done = bisector("submit", tmp_path / "job.json", "--follow", "--json", env=service.env)
    job = json.loads(done.stdout)
    assert (done.returncode, job["result"]["culprit"]["id"]) == (0, culprit)
    assert culprit[:7] in bisector("status", job["id"], env=service.env).stdout
    assert f"{job['id']}  found" in bisector("status", env=service.env).stdout
    assert "shape mismatch" in bisector("logs", job["id"], "--follow", env=service.env).stdout


def test_events_carry_the_live_log_and_end_with_the_job(service, tmp_path):
    job_id = service.submit(planted(tmp_path, count=4, build="echo compiling; sleep 200")[0])
    with service.client.stream("GET", f"/api/v1/jobs/{job_id}/events") as reply:
        assert reply.headers["Content-Type"].startswith("text/event-stream")
        events = (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))
        next(job for job in events if any("compiling" in probe["log"] for probe in job["activity"]))
        service.client.post(f"/api/v1/jobs/{job_id}/cancel")
        assert [job["status"] for job in events][-1] == "cancelled"


def test_tokens_are_made_listed_and_revoked_from_the_command_line(service):
    secret = bisector("token", "create", "ada", "--role", "reader", env=service.env).stdout.strip()
    assert service.client.get("/api/v1/jobs", headers={"Authorization": f"Bearer {secret}"}).status_code == 200
    bisector("token", "revoke", "ada", env=service.env)
    listing = bisector("token", "list", env=service.env).stdout
    assert (listing.splitlines()[1].split()[:2], secret in listing) == (["ada", "reader"], False)
    refused = bisector("status", env=service.env | {"BISECTOR_TOKEN": secret})
    assert (refused.returncode, "BISECTOR_TOKEN" in refused.stderr) == (2, True)


def test_a_port_in_use_is_named(service):
    port = service.url.rpartition(":")[2]
    done = bisector("serve", "--port", port, env=service.env)
    assert (done.returncode, f"127.0.0.1:{port}" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("command", "settings", "code", "said"),
    [
        ("status", {"url": f"http://127.0.0.1:{free_port()}"}, 3, "cannot reach the service"),
        ("worker", {}, 2, "BISECTOR_BROKER_URL is not set"),
        ("worker --no-sandbox", {"broker_url": f"redis://:hunter22@127.0.0.1:{free_port()}"}, 3, "reach the broker"),
        ("serve", {"env": {"PATH": "/nowhere", "GIT_PYTHON_REFRESH": "quiet"}}, 3, "--no-sandbox"),
    ],
)
def test_a_command_that_cannot_work_says_why_at_once(tmp_path, command, settings, code, said):
    done = bisector(*command.split(), env=environment(tmp_path, **settings))
    assert (done.returncode, said in done.stderr) == (code, True), done.stderr
    assert "Traceback" not in done.stderr
    assert "hunter22" not in done.stderr


def test_sigterm_ends_open_streams_and_a_restart_finishes_the_job(tmp_path):
    gate = tmp_path / "gate"
    spec, culprit = planted(tmp_path, count=4, build=f"echo compiling; test -e {gate} || sleep 200")
    with Service(tmp_path, lease_seconds=3600) as service:
        job_id = service.submit(spec)
        with service.client.stream("GET", f"/api/v1/jobs/{job_id}/events") as reply:
            lines = reply.iter_lines()
            next(line for line in lines if '"log":"' in line and "compiling\\n" in line)
            service.stop()
            list(lines)
        assert (service.process.returncode, "Traceback" in service.log) == (0, False)
        gate.touch()
        assert service.start().wait(job_id)["result"]["culprit"]["id"] == culprit
