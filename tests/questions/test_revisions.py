"""The history of a model: in git, on a stand-in for Hugging Face, and as two files."""

import hashlib
import http.server
import json
import re
import threading

import gguf
import numpy as np
import pytest

from bisector.artifacts.model_changes import REST, TEMPLATE, write_mixture
from bisector.errors import BadInput
from bisector.spec import parse_spec
from support.history import Repo
from support.jobs import bisect
from support.services import bisector, environment

QUICK = {"revisions": "main", "confidence": 0.9, "verify": False}


def revision(number):
    """The fourth changes three things, of which one matters."""
    settings = {"temperature": 1 + number // 3, "eos_token_id": 2 if number < 3 else 0}
    return {"generation_config.json": json.dumps(settings), "README.md": f"{number}\n", "model.safetensors": "weights"}


CHECK = """grep -q '"eos_token_id": 2' $BISECT_MODEL_MAIN/generation_config.json"""


def test_the_file_and_the_setting_are_named_and_a_build_that_reads_the_model_is_not_shared(tmp_path):
    shas = Repo(tmp_path / "model").line(map(revision, range(6)))
    spec = QUICK | {"models": {"main": {"path": str(tmp_path / "model")}}, "good": shas[0]}
    converted = {
        "build": "cp -L $BISECT_MODEL_MAIN/generation_config.json .",
        "repro": CHECK.replace("$BISECT_MODEL_MAIN/", ""),
    }
    result = bisect(spec | converted).result
    assert result.culprit.id == shas[3]
    assert result.summary.endswith("The change that matters is in generation_config.json (eos_token_id).")
    assert [hunk.diff for hunk in result.hunks] == ["@@ eos_token_id @@\n-2\n+0\n"]


class Hub(http.server.BaseHTTPRequestHandler):
    """The routes of Hugging Face's API for a model's commits, its files and their contents."""

    shas = [str(number) * 40 for number in range(6)]

    def do_GET(self):
        route, ref, name = re.match(r"(?:/api/models)?/org/model/?(\w*)/?(\w*)/?([^?]*)", self.path).groups()
        number = int(ref[0]) if ref.isdigit() else 5
        files = {name: (text, hashlib.sha1(text.encode()).hexdigest()) for name, text in revision(number).items()}
        headers = {}
        if route == "commits":
            about = {"authors": [], "date": "2025-01-01T00:00:00.000Z", "title": "Update", "message": ""}
            data = json.dumps([about | {"id": sha} for sha in self.shas[number::-1]])
        elif route == "resolve":
            self.server.downloads += [name] * (self.command == "GET")
            data, headers = files[name][0], {"X-Repo-Commit": ref, "ETag": f'"{files[name][1]}"'}
        else:
            siblings = [{"rfilename": name, "blobId": blob, "size": len(text)} for name, (text, blob) in files.items()]
            data = json.dumps({"id": "org/model", "sha": self.shas[number], "siblings": siblings})
        self.send_response(200)
        for key, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(data.encode() if self.command == "GET" else b"")

    do_HEAD = do_GET


def test_weights_that_revisions_share_are_downloaded_once(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.downloads = []
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}
        flags = ["--revisions", "main", "--model", "org/model", "--good", Hub.shas[1], "--repro", CHECK]
        env = environment(tmp_path / "home", hub | {"HF_HUB_OFFLINE": "0"})
        done = bisector("run", *flags, "--confidence", "0.9", "--set", "verify=false", "--json", env=env)
        server.shutdown()
    result = json.loads(done.stdout)["result"]
    assert (result["culprit"]["id"], result["hunks"][0]["path"]) == (Hub.shas[3], "generation_config.json")
    assert server.downloads.count("model.safetensors") == 1


def model_file(path, template, name, weight):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    if template:
        writer.add_chat_template(template)
    writer.add_tensor("w", np.full(8, weight, np.float32))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    return path


def test_a_model_with_the_template_of_another_keeps_all_else(tmp_path):
    old, new = model_file(tmp_path / "old", None, "Old", 1), model_file(tmp_path / "new", "{{ x }}", "Newer", 2)
    for taken, same_as in ((TEMPLATE, ("{{ x }}", "Old", 1)), (REST, (None, "Newer", 2))):
        write_mixture("m.gguf", old, new, [taken], tmp_path / "mixed")
        assert (tmp_path / "mixed").read_bytes() == model_file(tmp_path / "wanted", *same_as).read_bytes()


def test_of_two_model_files_the_metadata_is_compared_and_the_template_is_tried_alone(tmp_path):
    old = model_file(tmp_path / "old.gguf", "{{ messages }}", "Old", 1)
    new = model_file(tmp_path / "new.gguf", "{{ lost }}", "New", 2)
    flags = ["--good", old, "--bad", new, "--repro", "grep -qa messages $BISECT_MODEL_MAIN", "--json"]
    result = json.loads(bisector("run", *flags, env=environment(tmp_path / "home")).stdout)["result"]
    assert "@@ general.name @@\n-Old\n+New\n" in result["culprit"]["diff"]
    assert result["summary"].endswith("is in model.gguf (tokenizer.chat_template).")


def test_a_name_that_is_no_model_is_refused():
    with pytest.raises(BadInput, match="did you mean 'main'"):
        parse_spec({"revisions": "mian", "models": {"main": {"hf": "a/b"}}, "repro": "true"})
