"""Jobs that earlier versions left half-finished go on."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bisector.spaces import Target
from bisector.spec import Budget
from bisector.store import jobs
from support.history import planted
from support.jobs import finish
from support.wheels import index_of

HERE = Path(__file__).parent


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize("field", ["repo", "package"])
def test_a_job_that_was_stopped_half_way_goes_on_from_its_runs(tmp_path, monkeypatch, version, field):
    _, commit = planted(tmp_path, count=16)
    index_of(tmp_path / "index", "toy", {f"1.{minor}": f"assert {minor < 5}" for minor in range(8)})
    monkeypatch.setenv("BISECTOR_HOME", str(tmp_path))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    with closing(sqlite3.connect(tmp_path / "bisector.db")) as old, old:
        old.executescript((HERE / f"stopped-{version}.sql").read_text().replace("/tmp/example", str(tmp_path)))
        old.execute("UPDATE jobs SET local = 1, created_at = strftime('%s'), started_at = strftime('%s')")
        [job_id] = old.execute("SELECT id FROM jobs WHERE json_extract(spec, ?) NOT NULL", [f"$.{field}"]).fetchone()

    def reopen(_, session):
        if (job := jobs.get(session, job_id)).status == "cancelled":
            jobs.resume(session, job_id, Budget())
        return job

    job = finish(reopen)

    assert job.result.culprit.id == (commit if "repo" in job.spec else "1.5"), job.error


def test_targets_keep_the_keys_under_which_their_runs_are_stored():
    assert Target("1.3", space="package", artifact="toy==1.3").build_key == "2825474d57de275a12946023"
