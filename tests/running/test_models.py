import hashlib
import http.server
import json
import re
import threading

import pytest
from huggingface_hub import constants

from bisector.builds import pin_models
from bisector.errors import BadInput
from bisector.spec import parse_spec
from support.builder import layout

OLD, NEW = "a" * 40, "b" * 40
FILES = ["README.md", "m-q4-00001-of-00002.gguf", "m-q4-00002-of-00002.gguf", "m-q8.gguf"]


class Hub(http.server.BaseHTTPRequestHandler):
    """The two routes of Hugging Face's API that a download uses."""

    def do_GET(self):
        if info := re.fullmatch(r"/api/models/org/model(?:/revision/(\w+))?\??", self.path):
            if (commit := {None: self.server.main, OLD: OLD, NEW: NEW}.get(info[1])) is None:
                return self.reply(404, b"", {"X-Error-Code": "RevisionNotFound"})
            listing = {"id": "org/model", "sha": commit, "siblings": [{"rfilename": name} for name in FILES]}
            return self.reply(200, json.dumps(listing | {"private": self.server.private}).encode(), {})
        if file := re.fullmatch(r"/org/model/resolve/(\w+)/(.+)", self.path):
            if self.command == "GET":
                self.server.downloads.append(file[2])
            data = f"{file[1][0]} {file[2]}\n".encode()
            return self.reply(200, data, {"X-Repo-Commit": file[1], "ETag": f'"{hashlib.sha1(data).hexdigest()}"'})
        return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def reply(self, status, data, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.main, server.downloads, url = OLD, [], f"http://127.0.0.1:{server.server_port}"
        server.private = False
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        for name, value in {"ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path / "hf/hub"), "HF_HUB_OFFLINE": False}.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def pin(model, admin=False, **fields):
    return pin_models(parse_spec({"repo": "r", "repro": "true", "models": {"main": model}, **fields}), admin)


def test_an_untrusted_spec_may_not_name_a_private_model(hub):
    model = {"hf": "org/model", "files": ["m-q8.gguf"]}
    assert pin(model, admin=True, untrusted=True) == {"main": OLD}
    hub.private = True
    assert pin(model, admin=True) == {"main": OLD}
    with pytest.raises(BadInput, match="is private, and the spec is untrusted"):
        pin(model, admin=True, untrusted=True)


def test_one_quant_is_downloaded_once_and_stays_at_its_revision(either, hub):
    model = {"hf": "org/model", "files": ["m-q4-00001-of-00002.gguf"]}
    revisions = pin(model)
    assert revisions == {"main": OLD}
    hub.main = NEW
    repro = 'cat "$BISECT_MODEL_MAIN" "${BISECT_MODEL_MAIN/00001/00002}"'
    for key in "ab":
        output = either.output(layout(key=key), models={"main": model}, revisions=revisions, repro=repro)
        assert output.splitlines() == [f"a {name}" for name in FILES[1:3]]
    assert hub.downloads == FILES[1:3]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"hf": "org/absent"}, r"models\.main\.hf: 'org/absent'"),
        ({"hf": "org/model", "revision": "v9"}, r"models\.main\.revision: 'v9'"),
        ({"hf": "org/model", "files": "*q5*"}, "matches no file"),
        ({"hf": "org/model"}, "has 2 GGUF files"),
    ],
)
def test_a_model_that_is_not_there_is_refused(hub, model, message):
    with pytest.raises(BadInput, match=message):
        pin(model)


def test_users_may_name_only_paths_that_the_operator_lists(tmp_path, monkeypatch):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/ok.gguf").touch()
    (tmp_path / "private").touch()
    (tmp_path / "models/link").symlink_to(tmp_path / "private")
    monkeypatch.setenv("BISECTOR_MODEL_DIRS", str(tmp_path / "models"))
    assert pin({"path": f"{tmp_path}/models/ok.gguf"}) == pin({"path": f"{tmp_path}/private"}, admin=True) == {}
    for name in ("private", "absent", "models/link", "models/../private"):
        with pytest.raises(BadInput, match="BISECTOR_MODEL_DIRS"):
            pin({"path": f"{tmp_path}/{name}"})
    with pytest.raises(BadInput, match="does not exist"):
        pin({"path": f"{tmp_path}/models/absent"})


def test_a_local_shard_brings_its_fellows_and_nothing_else(sandboxed, tmp_path):
    for name in FILES:
        (tmp_path / name).touch()
    models = {"draft-model": {"path": str(tmp_path / FILES[1])}}
    assert sandboxed.output(models=models, repro='cd "${BISECT_MODEL_DRAFT_MODEL%/*}"; ls *.*').split() == FILES[1:3]
