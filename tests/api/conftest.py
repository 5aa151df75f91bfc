from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from bisector.api.app import create_app
from bisector.settings import Settings
from bisector.store import tokens
from support.services import TOKEN


class Api:
    """The app in this process. Nothing runs its jobs, and its loops are not started."""

    def __init__(self, home):
        self.app = create_app(Settings(home=home, token=TOKEN))
        self.db = self.app.state.db
        self.admin, self.visitor = self.client(TOKEN), TestClient(self.app, "http://testserver/api/v1")

    def client(self, secret):
        return TestClient(self.app, "http://testserver/api/v1", headers={"Authorization": f"Bearer {secret}"})

    def holder(self, name, role="submitter", issues=(), reads=()):
        with self.db.write() as session:
            secret = tokens.create(self.db, session, name, tokens.Role(role), issues)
            tokens.grant(session, name, reads)
        return self.client(secret)


@pytest.fixture
def start_api(tmp_path, monkeypatch):
    def start(**settings):
        # Submitters may name this host, so no test depends on a name server.
        for name, value in ({"trusted_hosts": "127.0.0.1:1"} | settings).items():
            monkeypatch.setenv(f"BISECTOR_{name.upper()}", str(value))
        api = Api(tmp_path / "home")
        stack.callback(api.db.close)
        return api

    with ExitStack() as stack:
        yield start


@pytest.fixture
def api(start_api):
    return start_api()


@pytest.fixture
def spec():
    return {"repo": "http://127.0.0.1:1/org/engine", "good": "v1", "bad": "v2", "repro": "./engine"}
