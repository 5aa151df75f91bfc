"""Two environments, with uv and an index of made-up wheels."""

import json
import subprocess
import sys

import pytest
from packaging.requirements import Requirement

from bisector.access import CALLER
from bisector.builds.python.index_client import Index
from bisector.errors import BadInput
from bisector.planner.moves import plan_moves
from bisector.spec import parse_spec
from bisector.spec.freezes import as_freeze
from support.history import Repo, git
from support.jobs import bisect
from support.published import FileServer, package_index, wheel
from support.services import bisector, environment

UV_LOCK = """
[[package]]
name = "mine"
version = "0"
source = { editable = "." }
dependencies = [{ name = "a-b", extra = ["more"] }, { name = "pywin32", marker = "sys_platform == 'win32'" }]
[[package]]
name = "a-b"
version = "1.0"
optional-dependencies = { more = [{ name = "c", version = "2" }] }
[[package]]
name = "c"
version = "2"
[[package]]
name = "c"
version = "3"
[[package]]
name = "pywin32"
version = "9"
"""


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffA_B==1.0\r\n\r\n# made by hand\r\nc==2  # too\r\n",
        "-e .\na-b==1.0 \\\n    --hash=sha256:00\nc[x]==2\npywin32==9 ; sys_platform == 'win32'",
        "Package Version\n------- -------\na.b     1.0\nc       2\n\n[notice] A new release of pip is available",
        UV_LOCK,
        "[[packages]]\nname='a-b'\nversion='1.0'\n[[packages]]\nname='c'\nversion='2'\n"
        "[[packages]]\nname='w'\nversion='1'\nmarker='os_name == \"nt\"'",
        json.dumps({"default": {"a-b": {"version": "==1.0"}, "c": {"version": "==2"}}}),
    ],
    ids=["freeze", "compiled", "list", "uv", "pylock", "pipenv"],
)
def test_every_way_to_keep_packages_gives_the_same_freeze(text):
    assert as_freeze(text) == "a-b==1.0\nc==2\n"


@pytest.mark.parametrize(
    ("good", "cause"),
    [
        ("a>=1\nb==1", "no exact version in 'a>=1'"),
        ("a==1\nA==3", "has both a==1 and a==3"),
        ("a==1\nno such thing", "'no such thing', which is not a package"),
        ("# nothing\n\n#", "lists no package"),
        ("A==2", "the same packages"),
        ("old.txt", "a full path"),
    ],
)
def test_what_is_no_environment_is_refused(good, cause):
    with pytest.raises(BadInput, match=cause):
        parse_spec({"environments": {"good": good, "bad": "a==2"}, "repro": "true"})


def test_packages_move_when_they_can_and_those_that_must_match_move_as_one():
    old = {"app": "1", "lib": "1", "torch": "1", "torchvision": "1", "cuda-12": "1", "free": "1"}
    new = {"app": "2", "lib": "2", "torch": "2", "torchvision": "2", "cuda-13": "1", "free": "2"}
    before = {"app": ["lib", "free"], "torch": ["cuda-12==1"], "torchvision": ["torch==1"]}
    after = {"app": ["lib>=2", "free"], "torch": ["cuda-13==1"], "torchvision": ["torch==2"]}
    needs = [{name: [*map(Requirement, end.get(name, ()))] for name in old | new} for end in (before, after)]
    assert [members for members, _ in plan_moves(old, new, *needs)] == [
        ["lib"],
        ["app"],
        ["torch", "cuda-12", "cuda-13", "torchvision"],
        ["free"],
    ]


def test_needs_are_read_from_the_wheel_where_an_index_serves_no_metadata():
    name, content = wheel("a", "1", "", "b>=2", "c ; extra == 'x'")
    with FileServer() as server:
        server.files |= {"/a/": f'<a href="{name}">.</a>'.encode(), f"/a/{name}": content}
        index = Index(parse_spec({"package": "a", "index": server.url, "repro": "true"}), CALLER)
        assert [*map(str, index.needs("a", "1"))] == ["b>=2"]


def search(tmp_path, wheels, good, bad, check, **fields):
    spec = {"environments": {"good": good.replace(" ", "\n"), "bad": bad.replace(" ", "\n")}, "confidence": 0.9}
    spec |= {"index": package_index(tmp_path / "index", wheels), "repro": f"python -c '{check}'"}
    return bisect(spec | {"oracle": "exit-code"} | fields).result


def test_packages_that_fail_only_together_are_all_named(tmp_path):
    wheels = [wheel(name, version, f"v = {version}") for name in "abcd" for version in "12"]
    check = "import b, d; assert b.v + d.v < 4"
    result = search(tmp_path, wheels, "a==1 b==1 c==1 d==1", "a==2 b==2 c==2 d==2", check, verify=False)
    assert result.summary.startswith("d 1 → 2 is the change that breaks it")
    assert "It fails only together with b 1 → 2." in result.summary


def test_each_release_gets_the_companion_that_it_needs_and_a_mismatch_is_no_verdict(tmp_path):
    """`a` crashes beside another `core`, as it does beside `z` in release 2, which neither end can give it."""
    needs = {n: [f"core=={n}", *["z>=5"] * (n == 2)] for n in range(1, 6)}
    wheels = [wheel("a", str(n), f"import core; assert core.v == {n} != 2; v = {n}", *needs[n]) for n in needs]
    wheels += [wheel("core", str(n), f"v = {n}") for n in needs] + [wheel("z", "1", "", "absent")]
    ends = "a==1 core==1 z==1", "a==5 core==5 z==1"
    result = search(tmp_path, wheels, *ends, "import a; assert a.v < 4", verify=False)
    assert (result.culprit.title, result.culprit.inner.id) == ("a 1 → 5 (with core, which must match it)", "4")
    result = search(tmp_path, wheels, *ends, "import a; assert a.v < 3", verify=False)
    assert result.culprit.inner is None
    assert any("releases of a ended at" in note.message for note in result.notes)


def test_a_virtual_environment_and_a_freeze_lead_to_the_package_its_release_and_its_commit(tmp_path):
    backend = """import zipfile
def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(folder + "/toy-1-py3-none-any.whl", "w") as wheel:
        wheel.write("toy.py")
        wheel.writestr("toy-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: toy\\nVersion: 1\\n")
        wheel.writestr("toy-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("toy-1.dist-info/RECORD", "")
    return "toy-1-py3-none-any.whl"
"""
    project = {"b.py": backend, "pyproject.toml": "[build-system]\nrequires=[]\nbuild-backend='b'\nbackend-path=['.']"}
    repo = Repo(tmp_path / "toy")
    shas = repo.line([project | {"toy.py": f"assert {number < 2}"} for number in range(4)])
    git(repo.path, "tag", "v1.0", shas[0])
    git(repo.path, "tag", "v2.0", shas[3])
    wheels = [wheel("toy", "1.0", ""), wheel("toy", "2.0", "assert False"), wheel("idle", "1", "")]
    index = package_index(tmp_path / "index", wheels)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "old"], check=True)
    uv = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-cache", "--no-config", "--index-url", index]
    subprocess.run([*uv, "--python", tmp_path / "old", "toy==1.0", "idle"], check=True)
    (tmp_path / "new.txt").write_text("toy==2.0\r\n", encoding="utf-16")
    flags = ["--good", tmp_path / "old", "--bad", tmp_path / "new.txt", "--index", index, "--source", repo.path]
    flags += ["--set", "verify=false", "--confidence", "0.9", "--json"]
    done = bisector("run", *flags, "--", "python", "-c", "import toy", env=environment(tmp_path / "home"))
    assert done.returncode == 0, done.stderr
    job = json.loads(done.stdout)
    culprit = job["result"]["culprit"]
    assert (culprit["id"], culprit["inner"]["id"], culprit["inner"]["inner"]["id"]) == ("toy", "2.0", shas[2])
    assert job["spec"]["environments"]["good"].endswith("idle==1\ntoy==1.0\n")
