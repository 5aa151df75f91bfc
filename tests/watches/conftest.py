import pytest

from bisector.api.app import create_app
from bisector.settings import Settings
from support.branches import Branch
from support.services import TOKEN


@pytest.fixture
def branch(tmp_path):
    app = create_app(Settings.load(home=tmp_path / "home", token=TOKEN))
    yield lambda script, **fields: Branch(tmp_path, app, script, **fields)
    app.state.db.close()
