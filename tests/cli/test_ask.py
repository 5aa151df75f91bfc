"""`bisector run --ask`, through a real terminal and without one."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess

import pytest

from support.history import Repo, engine

CITIES = ["Paris"] * 3 + ["lovely Paris"] * 3 + ["Rome"] * 2 + ["Lyon"] * 4


@pytest.fixture
def job(tmp_path):
    repo = Repo(tmp_path / "repo")
    shas = repo.line(engine(f"echo 'The capital of France is {city}.'") for city in CITIES)
    spec = {"repo": str(repo.path), "good": shas[0], "bad": shas[-1], "repro": "./engine", "min_failure_rate": 0.5}
    (tmp_path / "job.json").write_text(json.dumps(spec))
    return tmp_path / "job.json", shas


def shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=120)


def at_a_terminal(command, answer):
    """All that was shown. `answer` is given what was shown since the last question."""
    child, terminal = pty.fork()
    if not child:
        os.execvpe("bash", ["bash", "-c", command], os.environ | {"COLUMNS": "120", "TERM": "xterm"})
    shown, asked = "", 0
    try:
        while True:
            shown += os.read(terminal, 65536).decode(errors="replace")
            if re.search(r"\[[a-z/ ]+\] $", shown[asked:]):
                os.write(terminal, answer(shown[asked:]).encode())
                asked = len(shown)
    except OSError:  # the other side has closed
        return shown
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(terminal)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_each_output_is_asked_about_once_even_with_the_spec_on_standard_input(job, tmp_path):
    path, shas = job
    asked = []

    def answer(screen):
        if not (city := re.findall("lovely|Rome|Lyon", screen)):
            return "bad\n"  # the question again, after an answer that was none
        asked.append(city[-1])
        return {"lovely": "g\n", "Rome": "B\n", "Lyon": "what?\n"}[city[-1]]

    at_a_terminal(f"bisector run - --ask --json < {path} > {tmp_path}/out", answer)
    assert sorted(asked) == ["Lyon", "Rome", "lovely"]
    assert json.loads((tmp_path / "out").read_text())["result"]["culprit"]["id"] == shas[6]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_ends_that_differ_harmlessly_offer_two_commands(job):
    path, shas = job
    ask, find_change = re.findall(r"  (bisector run --.*)", shell(f"bisector run {path}").stdout)[-2:]
    assert json.loads(shell(f"{find_change} --json").stdout)["result"]["culprit"]["id"] == shas[3]

    unattended = shell(ask)
    assert (unattended.returncode, "no terminal" in unattended.stderr, "Lyon" in unattended.stderr) == (1, True, True)
    assert re.search(r"bisector mark \w+ good\|bad\|untestable --run \d", unattended.stderr)

    answers = {"lovely": "good\n", "Rome": "skip\n", "Lyon": "bad\n"}
    shown = at_a_terminal(f"{ask} --json", lambda screen: answers[re.findall("lovely|Rome|Lyon", screen)[-1]])
    assert '"outcome": "range"' in shown


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_untrusted_specs_path_can_be_confirmed(job):
    command = f"bisector check {shlex.quote(str(job[0]))} --set untrusted=true"
    assert "give it with --repo" in at_a_terminal(command, lambda screen: "n\n")
    assert "give it with --repo" not in at_a_terminal(command, lambda screen: "y\n")
