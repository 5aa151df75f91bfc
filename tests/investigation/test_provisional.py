"""The likely answer comes early, is shown as unverified, and gives way to the verified one."""

import os
import signal
import subprocess
import sys

from bisector.api.github import notices
from bisector.documents import JobDocument
from support.history import FAILS, PASSES, Repo, engine, planted
from support.jobs import bisect


def run_command(spec, *more):
    flags = [word for name, value in spec.items() for word in (f"--{name}", value)]
    command = [sys.executable, "-m", "bisector", "run", *flags, *more]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def test_it_takes_the_runs_of_git_and_six_more(tmp_path):
    spec, culprit = planted(tmp_path, count=17, at=11)
    job = bisect(spec)
    assert (job.provisional.id, job.provisional.title, job.result.culprit.id) == (culprit, "Step 12", culprit)
    assert job.provisional.runs <= 4 + 6 < job.cost.runs
    assert 0 < job.provisional.seconds < job.cost.seconds

    running = job.model_copy(update={"status": "running", "result": None})
    assert f"not verified yet:** `{culprit[:10]}` `Step 12`" in notices.progress(running, "https://example.com")


def test_a_break_that_was_healed_is_withdrawn(tmp_path):
    repo = Repo(tmp_path / "repo")
    fails = [step in (1, 2, 3, 4) or step == 8 for step in range(9)]
    shas = repo.line([engine(f"{FAILS if bad else PASSES} # {step}") for step, bad in enumerate(fails)])
    spec = {"repo": str(repo.path), "good": shas[0], "bad": shas[-1], "repro": "sleep 0.1; ./engine"}
    printed, told = run_command(spec, "--json").communicate()
    lines = [line.split(" (")[0] for line in told.splitlines() if line.startswith(("Provisional:", "Withdrawn:"))]
    assert lines == [
        f"Provisional: {shas[1][:10]}",
        f"Withdrawn: further runs do not bear out {shas[1][:10]}.",
        f"Provisional: {shas[8][:10]}",
    ]
    job = JobDocument.model_validate_json(printed)
    assert job.provisional.id == job.result.culprit.id == shas[8]


def test_stopping_during_verification_prints_what_is_known(tmp_path):
    repro = f"echo >> {tmp_path}/runs; (( $(wc -l < {tmp_path}/runs) <= 8 )) || sleep 100; ./engine"
    spec, culprit = planted(tmp_path, count=5, at=3, repro=repro, oracle="exit-code")
    with run_command(spec) as process:
        next(line for line in process.stderr if line.startswith("Provisional:"))
        os.killpg(process.pid, signal.SIGINT)
        last = process.stderr.read().splitlines()[-2:]
    assert last[0].startswith(f"Provisional: {culprit[:10]} (Step 4) is the likely culprit")
    assert last[1].startswith("Stopped")


def test_a_default_that_a_build_folder_remembers_does_not_hide_the_bug_at_the_bad_end(tmp_path):
    spec, culprit = planted(tmp_path, count=6, at=4, build="[ -e kept ] || cp engine kept", repro="./kept")
    job = bisect(spec)
    assert ([look.verdict for look in job.progress.first_look], job.result.culprit.id) == (["good", "bad"], culprit)
