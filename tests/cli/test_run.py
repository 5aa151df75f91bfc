"""`bisector run` as a user's shell sees it."""

import json
import re
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from bisector.cli.spec_input import gather
from bisector.documents import JobDocument
from bisector.report import repeat_command
from support.history import Repo, engine, git, planted

COMMAND = [sys.executable, "-m", "bisector"]


def bisector(*args, **options):
    return subprocess.run([*COMMAND, *map(str, args)], capture_output=True, text=True, **options)


def test_flags_and_a_local_script_from_inside_a_checkout(tmp_path):
    spec, culprit = planted(tmp_path, count=6)
    git(spec["repo"], "reset", "--hard")
    (tmp_path / "repo/check.sh").write_bytes(b"\xef\xbb\xbf./engine\r\n")
    done = bisector("run", "--good", " HEAD~5 ", "--repro", "check.sh", cwd=spec["repo"])
    assert done.returncode == 0, done.stderr
    for shown in (culprit, "engine ", "Good: ", "Bad: ", "shape mismatch", "0 of "):
        assert shown in done.stdout


def test_the_repeat_command_finds_the_same_culprit_in_two_builds(tmp_path):
    spec, culprit = planted(tmp_path, count=8, env={"A": "it's\nSPEC\n$(false)"})
    done = bisector("run", "-", "--json", input=json.dumps(spec))
    command = repeat_command(JobDocument.model_validate_json(done.stdout))
    script = f'bisector() {{ "{sys.executable}" -m bisector "$@" --json; }}\n{command}'
    again = json.loads(subprocess.run(["bash", "-c", script], capture_output=True).stdout)
    assert again["result"]["culprit"]["id"] == culprit
    assert (again["progress"]["candidates"], again["spec"]["env"]) == (1, spec["env"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--good", "v9"], "good: 'v9' is not a commit"),
        (["--good=-v"], "good: '-v' must not start with '-'"),
        (["--repo", "/no/such/place"], "'/no/such/place' does not exist"),
        (["--recipe", "lama.cpp"], "lama.cpp"),
        (["--model", "modle.gguf"], "modle.gguf' does not exist"),
        (["--continue", "nope"], "no job 'nope'"),
    ],
)
def test_bad_input_is_one_sentence_and_exit_2(tmp_path, flags, words):
    done = bisector("run", "-", *flags, input=json.dumps(planted(tmp_path, count=2)[0]))
    assert done.returncode == 2
    assert words in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_ctrl_c_ends_the_scripts_and_the_job_can_go_on(tmp_path):
    pid, go = tmp_path / "pid", tmp_path / "go"
    spec, culprit = planted(tmp_path, count=6)
    spec["repro"] = f"./engine || {{ [ -e {go} ] || {{ echo $$ > {pid}; sleep 200; }}; exit 1; }}"
    (tmp_path / "job.json").write_text(json.dumps(spec))
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # tests run in the background inherit it ignored
    command = [*COMMAND, "run", tmp_path / "job.json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while not (pid.exists() and pid.read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        job = re.search(r"--continue (\w+)", process.communicate()[1])[1]
    assert process.returncode == 130
    assert not psutil.pid_exists(int(pid.read_text()))
    go.touch()
    document = json.loads(bisector("run", "--continue", job, "--json").stdout)
    assert (document["id"], document["result"]["culprit"]["id"]) == (job, culprit)


def test_a_job_under_nohup_outlives_its_terminal(tmp_path):
    spec, culprit = planted(tmp_path, count=4)
    (tmp_path / "job.json").write_text(json.dumps(spec))
    command = ["nohup", *COMMAND, "run", tmp_path / "job.json", "--json"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as process:
        process.stderr.readline()
        process.send_signal(signal.SIGHUP)
        assert json.loads(process.communicate()[0])["result"]["culprit"]["id"] == culprit


def test_only_scripts_that_no_candidate_has_are_brought_along(tmp_path, monkeypatch):
    repo = Repo(tmp_path / "repo")
    repo.line([engine("true") | {".gitignore": "built\n"}])
    git(repo.path, "reset", "--hard")
    monkeypatch.chdir(repo.path)
    for name in ("built", "probe.py", "../outside.py"):
        (repo.path / name).write_text("print()\n")

    inner = Repo(repo.path / "kernels")
    inner.line([engine("true")])
    git(inner.path, "reset", "--hard")

    def brought(repro):
        fields = gather(None, {"repo": ".", "build": "make", "repro": repro})
        return fields["repro"], list(fields.get("files", ()))

    assert brought("./engine") == ("./engine", [])
    assert brought("kernels/engine") == ("kernels/engine", [])
    assert brought("./built") == ("./built", [])
    assert brought("python probe.py --fast") == ("python probe.py --fast", ["probe.py"])
    assert brought("../outside.py") == ("python3 ./outside.py", ["outside.py"])


def test_help_loads_no_heavy_library():
    check = "import sys; from bisector.cli import make_app; make_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "sqlalchemy", "pydantic", "fastapi", "celery", "git", "httpx"} & set(loaded)


def test_a_command_follows_two_dashes_and_the_ends_come_from_a_git_bisect_under_way(tmp_path):
    spec, culprit = planted(tmp_path, count=8, at=6)
    git(spec["repo"], "reset", "--hard")
    git(spec["repo"], "bisect", "start", "--term-new=broken", "--term-old=fine", spec["bad"], spec["good"])
    marked = git(spec["repo"], "rev-parse", "HEAD")
    git(spec["repo"], "bisect", "fine")
    (tmp_path / "repo/repro.py").write_text("import os, sys; sys.exit(os.system(sys.argv[1]) != 0)")
    done = bisector("run", "--json", "--", "python", "repro.py", "./engine --json", cwd=spec["repo"])
    job = json.loads(done.stdout)
    assert (job["spec"]["good"], job["spec"]["bad"], job["result"]["culprit"]["id"]) == (marked, spec["bad"], culprit)
