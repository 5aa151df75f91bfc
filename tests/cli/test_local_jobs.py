"""`status`, `logs` and `page` on a job that `bisector run` made, with no service."""

import json
import re
import shlex

import pytest

from bisector.documents import JobDocument
from bisector.report import repeat_command
from support.history import FAILS, PASSES, git, planted
from support.services import bisector, environment, free_port

SECRET = "hunter2-hunter2"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    env = environment(folder / "home", url=f"http://127.0.0.1:{free_port()}")
    spec, culprit = planted(
        folder, PASSES, f'echo "<b>$KEY</b>"; {FAILS}', count=3, env={"KEY": SECRET}, confidence=0.9
    )
    (folder / "job.json").write_text(json.dumps(spec))
    return json.loads(bisector("run", folder / "job.json", "--json", env=env).stdout)["id"], culprit, env


def test_it_is_listed_shown_and_its_logs_are_read(ran):
    job, culprit, env = ran
    assert f"{job}  found" in bisector("status", env=env).stdout
    assert culprit[:10] in bisector("status", job, env=env).stdout
    assert SECRET in bisector("logs", job, env=env).stdout
    assert "cannot reach the service" in bisector("status", "otherjob22", env=env).stderr
    assert f"did you mean {job}?" in bisector("status", job[:3] + job[4:], env=env).stderr
    assert f"bisector page {job}" in bisector("status", job, env=env).stdout
    assert "no job 'otherjob22' was run" in bisector("status", "otherjob22", env=env | {"BISECTOR_URL": ""}).stderr


def test_it_is_saved_as_one_file_without_its_secrets(ran, tmp_path):
    job, culprit, env = ran
    assert bisector("page", job, "-o", tmp_path / "job.html", env=env).returncode == 0
    html = (tmp_path / "job.html").read_text()
    assert culprit[:10] in re.search("<h1.*</h1>", html)[0]
    assert "&lt;b&gt;***************&lt;/b&gt;" in html
    assert [text for text in ("hunter2", "<script", "<link", "<form", "src=") if text in html] == []
    links = set(re.findall(r'href="([^"]*)"', html))
    assert links
    assert links <= {f"#{name}" for name in re.findall(r'id="([^"]*)"', html)}


def test_the_repeat_command_names_commits_where_the_job_named_branches(tmp_path):
    spec, _ = planted(tmp_path, FAILS, PASSES, count=2, confidence=0.9)
    git(spec["repo"], "tag", "old", spec["good"])
    flags = ("--repo", spec["repo"], "--good", "old", "--bad", "main", "--repro", "./engine", "--json")
    document = JobDocument.model_validate_json(bisector("run", *flags, env=environment(tmp_path / "home")).stdout)
    words = shlex.split(repeat_command(document))
    assert document.result.outcome == "reversed"
    assert [words[words.index(f"--{end}") + 1] for end in ("good", "bad")] == [spec["good"], spec["bad"]]
