"""A spec that a stranger wrote gets none of the user's variables and files."""

import json
import shutil

import pytest
import yaml
from typer.testing import CliRunner

import bisector
from bisector.access import Submitter
from bisector.cli import make_app
from bisector.cli.spec_input import gather
from bisector.drafts import draft
from bisector.errors import BadInput
from bisector.git import Mirrors
from bisector.git.mirror import RemoteMirror
from bisector.git.remote import Remote
from bisector.git.submodules import locate
from support.history import planted
from support.needs import require


def saved(folder, spec):
    (path := folder / "job.yaml").write_text(yaml.safe_dump(spec | {"untrusted": True}))
    return path


def test_a_draft_is_untrusted():
    assert draft("vllm 0.8.5 works, but 0.9.0 is broken").spec["untrusted"] is True


def test_its_scripts_see_the_users_things_only_without_the_sandbox(tmp_path, monkeypatch):
    require(shutil.which("bwrap"), "bubblewrap")
    (diary := tmp_path / "diary").write_text("dear diary")
    for name, value in {"MINE": "inherited", "PASSED": "handed", "BISECTOR_PASS_ENV": "PASSED"}.items():
        monkeypatch.setenv(name, value)
    repro = f'echo "<$MINE|$(cat {diary} 2>/dev/null)|$GIVEN|${{PASSED:+passed}}>"; ./engine'
    spec, _ = planted(tmp_path, count=2, repro=repro, oracle="exit-code")

    def seen(*flags):
        words = ["check", str(saved(tmp_path, spec)), "--json", "--env", "GIVEN=1", *flags]
        return json.loads(CliRunner().invoke(make_app(), words).stdout)["progress"]["first_look"][0]["text"]

    assert "<||1|>" in seen("--repo", spec["repo"])
    assert "<inherited|dear diary|1|passed>" in seen("--no-sandbox")


@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        ({"repo": "{}"}, {"repo": "{}"}),
        ({"models": {"main": {"path": "{}/own.py"}}}, {"model": ["{}/own.py"]}),
        ({"index": "file://{}"}, {"index": "file://{}"}),
        ({"requirements": ["toy @ file://{}"]}, {"requirement": ["toy @ file://{}"]}),
        ({"repro": "python own.py"}, {"file": ["own.py"]}),
        ({"repro": "{}/own.py"}, {"file": ["{}/own.py"]}),
    ],
)
def test_a_local_path_must_be_given_by_flag(tmp_path, monkeypatch, fields, flags):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text("print('mine')\n")
    fields, flags = (json.loads(json.dumps(one).replace("{}", str(tmp_path))) for one in (fields, flags))
    path = saved(tmp_path, {"repo": "https://example.test/engine", "repro": "./engine"} | fields)
    with pytest.raises(BadInput, match=f"untrusted.*give it with --{min(flags)};"):
        gather(path, {})
    with pytest.raises(BadInput, match="untrusted"):
        bisector.run(path)
    assert gather(path, flags)["untrusted"]


def test_a_remote_repository_cannot_name_a_local_submodule(tmp_path):
    spec, commit = planted(tmp_path, count=2)

    def parent(untrusted):
        mirrors = Mirrors(tmp_path / "home", Submitter("local", admin=True, local=True, untrusted=untrusted))
        return RemoteMirror(mirrors, "repo", Remote("https://example.test/engine", {}, ""))

    assert locate(parent(untrusted=False), "lib", "lib", spec["repo"], commit).ensure(commit)
    with pytest.raises(BadInput, match="untrusted"):
        locate(parent(untrusted=True), "lib", "lib", spec["repo"], commit)
