"""What programs were written against, and what users have stored. See CONTRIBUTING.md before changing a pin."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import typer

from bisector.api.app import create_app
from bisector.api.auth import Principal
from bisector.api.watches.documents import watch_document
from bisector.cli import make_app
from bisector.report import markdown
from bisector.settings import Settings
from bisector.spec import parse_spec
from bisector.store import jobs, views
from bisector.store.database import Database
from bisector.store.tokens import Role
from bisector.store.watches import Watch

HERE = Path(__file__).parent
ADMIN = Principal("admin", Role.ADMINISTRATOR)


def pinned(name, current):
    if os.environ.get("BISECTOR_TEST_REPIN"):
        (HERE / name).write_text(json.dumps(current, indent=1, sort_keys=True) + "\n")
    return json.loads((HERE / name).read_text())


def without_prose(value):
    if isinstance(value, dict):
        prose = {key for key in ("description", "summary", "title", "version") if isinstance(value.get(key), str)}
        return {key: without_prose(item) for key, item in value.items() if key not in prose}
    return [without_prose(item) for item in value] if isinstance(value, list) else value


def flags(command, name="bisector"):
    found = {name: sorted(flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts)}
    for word, inner in getattr(command, "commands", {}).items():
        found |= flags(inner, f"{name} {word}")
    return found


def test_the_routes_and_their_schemas_are_as_pinned(tmp_path):
    app = create_app(Settings.load(home=tmp_path))
    current = without_prose(app.openapi())
    app.state.db.close()
    assert current == pinned("openapi.json", current)


def test_the_commands_and_their_flags_are_as_pinned():
    current = flags(typer.main.get_command(make_app()))
    assert current == pinned("flags.json", current)


@pytest.mark.parametrize("dump", sorted(HERE.glob("database-*.sql")), ids=lambda path: path.stem)
def test_a_database_of_each_version_opens_whole(tmp_path, dump):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript(dump.read_text())
    expected = json.loads(dump.with_suffix(".json").read_text())
    with closing(Database(f"sqlite:///{tmp_path}/old.db")) as db, db.read() as session:
        for was in expected:
            job = jobs.get(session, was["job"]["id"])
            document = views.job_document(db, session, job, reveal=True)
            runs = [run.model_dump(mode="json") for run in views.run_documents(session, job.id, reveal=True)]
            watch = document.watch and watch_document(db, session, session.get(Watch, document.watch), ADMIN)
            now = {"job": document.model_dump(mode="json"), "runs": runs}
            assert holds(now | {"watch": watch and watch.model_dump(mode="json")}, was)
            assert parse_spec(job.spec).fields() == job.spec
            assert job.id in markdown(document)


def holds(now, then):
    """Later versions may add fields, but not change or drop one."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then
