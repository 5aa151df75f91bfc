import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def own_settings(tmp_path_factory):
    """No test sees the developer's settings or state, and none loads a model without asking."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("BISECTOR_")]:
            if not name.startswith("BISECTOR_TEST_"):
                patch.delenv(name)
        patch.setenv("BISECTOR_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("BISECTOR_JUDGE", "text")
        patch.setenv("BISECTOR_DRAFT_OFFLINE", "1")
        yield
