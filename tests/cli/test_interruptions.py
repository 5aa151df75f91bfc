"""A local job whose process is killed, whose disk fills, or whose judge is slow to load."""

import json
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest
from sqlalchemy import Engine, event

from bisector.access import CALLER
from bisector.errors import Fault
from bisector.judges.text import TextJudge
from bisector.runtime.local import LocalJob
from bisector.runtime.ownership import end_abandoned
from bisector.settings import Settings
from bisector.spec import parse_spec
from bisector.store import jobs
from bisector.store.database import Database
from bisector.store.tables import Job
from support.history import planted
from support.jobs import bisect, finish
from support.outputs import BROKEN, HEALTHY
from support.stores import rows


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("BISECTOR_HOME", str(tmp_path / "home"))


def test_a_killed_run_is_ended_by_the_next_process_and_a_live_one_is_not(tmp_path):
    began, go = tmp_path / "began", tmp_path / "go"
    spec, culprit = planted(tmp_path, count=2, at=1, repro=f"touch {began}; [ -e {go} ] || sleep 200; ./engine")
    (tmp_path / "job.json").write_text(json.dumps(spec))
    settings = Settings.load()
    command = [sys.executable, "-m", "bisector", "run", tmp_path / "job.json"]
    with closing(Database(settings.database)) as db, subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            while not began.exists():
                assert process.poll() is None
                time.sleep(0.05)
            end_abandoned(db, settings.home)
            assert rows(db, Job)[0].status == "running"
        finally:
            process.kill()
        process.wait()
        listed = subprocess.run([*command[:3], "status"], capture_output=True, text=True)
        [job] = rows(db, Job)
    assert (f"{job.id}  stopped" in listed.stdout, listed.stderr) == (True, "")
    assert job.status == "cancelled"
    assert f"--continue {job.id}" in job.error
    go.touch()
    assert finish(lambda _, session: jobs.resume(session, job.id)).result.culprit.id == culprit


def test_a_database_that_cannot_grow_ends_the_run_with_the_cause(tmp_path):
    def forbid_growth(connection, _):
        connection.execute("PRAGMA max_page_count = 1")  # SQLite raises it to the present size

    Database(Settings.load().database).close()
    spec, _ = planted(tmp_path, count=2, repro="head -c 60000 /dev/urandom | base64")
    event.listen(Engine, "connect", forbid_growth)
    try:
        with pytest.raises(Fault, match=r"is full.*--continue"):
            bisect(spec)
    finally:
        event.remove(Engine, "connect", forbid_growth)


def test_leaving_a_job_does_not_wait_for_the_judge_and_both_ends_show_meanwhile(tmp_path, monkeypatch):
    loading, loaded, assess = threading.Event(), threading.Event(), TextJudge.assess

    def slow(*arguments):
        loading.set()
        loaded.wait(60)
        loaded.set()
        return assess(*arguments)

    monkeypatch.setattr(TextJudge, "assess", slow)
    spec = parse_spec(planted(tmp_path, f"echo {HEALTHY[0]}", f"echo '{BROKEN[0]}'", count=2, at=1)[0])
    with LocalJob(lambda db, session: jobs.submit(db, session, spec, CALLER), 1, sandbox=False) as job:
        assert loading.wait(60)
        assert [look.text for look in job.document().progress.first_look] == [HEALTHY[0], BROKEN[0]]
    assert not loaded.is_set()
    loaded.set()
    for thread in threading.enumerate():
        if thread.name == "plan":
            thread.join()
