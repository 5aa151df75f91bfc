import importlib
import pkgutil
import subprocess
import sys
import time
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import insert, text

import bisector.store
from bisector.errors import BadInput, Fault
from bisector.store import jobs, tokens
from bisector.store.database import Database
from bisector.store.listing import JobFilter, list_jobs
from bisector.store.readers import ReadRights
from bisector.store.tables import Base, Fact
from support.services import free_port
from support.stores import add_job, rows


def test_the_migrations_match_the_models(db):
    for module in pkgutil.iter_modules(bisector.store.__path__, "bisector.store."):
        importlib.import_module(module.name)
    with db.engine.begin() as connection:
        Base.metadata.drop_all(connection)
        connection.execute(text("DELETE FROM alembic_version"))
    Database(db.engine.url.render_as_string(hide_password=False)).close()
    with db.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_new_database_has_every_table_without_loading_alembic(tmp_path):
    opened = f"from bisector.store.database import Database; db = Database('sqlite:///{tmp_path}/a.db')"
    shown = "import sys, sqlalchemy; print(*sqlalchemy.inspect(db.engine).get_table_names(), 'alembic' in sys.modules)"
    *names, loaded = subprocess.check_output([sys.executable, "-c", f"{opened}; {shown}"], text=True).split()
    for module in pkgutil.iter_modules(bisector.store.__path__, "bisector.store."):
        importlib.import_module(module.name)
    assert (set(names), loaded) == ({"alembic_version", *Base.metadata.tables}, "False")


def test_the_clock_is_in_seconds_since_the_epoch(db):
    before = time.time()
    with db.read() as session:
        assert before - 1 < db.clock(session) < time.time() + 1


@pytest.mark.parametrize("value", [None, "\0 and half of a pair: \ud83d", {"a": [1.5]}])
def test_any_value_can_be_stored(db, value):
    job_id = add_job(db)
    with db.write() as session:
        session.execute(insert(Fact), [{"job_id": job_id, "key": "k", "value": value, "derived": False}])
    assert rows(db, Fact)[0].value == value


def test_workers_are_woken_only_once_the_work_is_visible(db, monkeypatch):
    seen = []
    monkeypatch.setattr(db, "on_work", lambda: seen.append(len(rows(db, bisector.store.tables.Probe))))
    add_job(db)
    assert seen == [1]


def test_a_database_of_a_newer_version_is_refused(tmp_path):
    db = Database(url := f"sqlite:///{tmp_path}/a.db")
    with db.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    db.close()
    with pytest.raises(Fault, match="newer Bisector"):
        Database(url)


@pytest.mark.parametrize("url", ["nonsense", "mysql://host/db", "sqlite://"])
def test_an_unusable_url_is_named(url):
    with pytest.raises(BadInput, match="BISECTOR_DATABASE_URL"):
        Database(url)


def test_an_unreachable_server_is_reported_without_its_password():
    with pytest.raises(Fault, match="cannot open the database") as error:
        Database(f"postgresql://ada:hunter22@127.0.0.1:{free_port()}/bisector")
    assert "hunter22" not in str(error.value)


def test_jobs_and_tokens_of_revision_0005_survive_and_share_nothing(db):
    job_id = add_job(db)
    with db.write() as session:
        secret = tokens.create(db, session, "dashboard", tokens.Role.READER)
        later = "jobs.audience tokens.reads watches.paused watches.looked_at watch_checks.figures watch_checks.accepted"
        for table, column in (name.split(".") for name in later.split()):
            session.execute(text(f"ALTER TABLE {table} DROP COLUMN {column}"))
        session.execute(text("UPDATE alembic_version SET version_num = '0005'"))
    with closing(Database(db.engine.url.render_as_string(hide_password=False))) as upgraded, upgraded.read() as session:
        job = jobs.get(session, job_id)
        assert tokens.holding(session, secret).reads == []
        rights = [ReadRights("ada", True), ReadRights("bob", True), ReadRights("eve", grants=("/srv/*",))]
        assert [one.cover(job) for one in rights] == [True, False, True]
        assert [len(list_jobs(session, JobFilter(), one).jobs) for one in rights] == [1, 0, 1]
