"""From the commit to the cause."""

import shutil
import zipfile

import pytest

from bisector.investigation.followups.hunks import shrink
from bisector.spec import Fix
from bisector.store import jobs
from support.history import FAILS, PASSES, Link, Repo, engine, git, planted
from support.jobs import bisect, finish, notes


def lines(path):
    return path.read_text().splitlines()


def gitmodules(name):
    return {".gitmodules": f'[submodule "{name}"]\n\tpath = {name}\n\turl = ../{name}\n'}


def package_index(folder, breaks, yanked=()):
    """Releases 1.0 to 1.11 of `toy`, and a pre-release. Importing one that `breaks` raises."""
    (page := folder / "index" / "toy").mkdir(parents=True)
    links = []
    for version in [*(f"1.{minor}" for minor in range(12)), "1.7rc1"]:
        name, info = f"toy-{version}-py3-none-any.whl", f"toy-{version}.dist-info"
        with zipfile.ZipFile(page / name, "w") as wheel:
            wheel.writestr("toy.py", "raise ValueError('no mask')" if version in breaks else "")
            metadata = f"Name: toy\nVersion: {version}\nProject-URL: Source, https://github.com/toy/toy\n"
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\n{metadata}")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
        links.append(f'<a href="{name}"{" data-yanked" * (version in yanked)}>{name}</a>')
    (page / "index.html").write_text("\n".join(links))
    return page.parent.as_uri()


def test_releases_are_searched_in_version_order_without_yanked_ones_and_pre_releases(tmp_path, monkeypatch):
    # The commits between two releases are fetched from the repository that they name, which must not be asked.
    monkeypatch.setenv("GIT_CONFIG_COUNT", "1")
    monkeypatch.setenv("GIT_CONFIG_KEY_0", f"url.{tmp_path}/.insteadOf")
    monkeypatch.setenv("GIT_CONFIG_VALUE_0", "https://github.com/")
    index = package_index(tmp_path, {"1.6", "1.7rc1", "1.7", "1.8", "1.9"}, yanked={"1.6"})
    spec = {"package": "Toy", "index": index, "repro": "python -c 'import toy'"}
    document = bisect(spec | {"good": "1.0.0", "bad": "1.9"})
    assert document.result.culprit.id == "1.7"
    assert "--repo https://github.com/toy/toy --good v1.5 --bad v1.7" in notes(document)["search_the_tags"]
    fix = bisect(spec | {"good": "1.11", "bad": "1.8"}).result
    assert (fix.change, fix.culprit.id) == ("fix", "1.10")
    assert "no release '1.5.1'; the nearest: 1.5 and 1.6" in bisect(spec | {"good": "1.5.1"}).error


@pytest.mark.parametrize(("good", "bad", "fails", "first"), [(512, 8192, "N > 4096", "4097"), (64, -8, "N < 3", "2")])
def test_a_threshold_takes_one_build(tmp_path, good, bad, fails, first):
    body = f"if (( {fails} )); then {FAILS}; fi"
    spec, _ = planted(tmp_path, body, body, count=2, build=f"echo >> {tmp_path}/built", verify=False)
    assert bisect(spec | {"parameter": "N", "good": good, "bad": bad}).result.culprit.id == first
    assert len(lines(tmp_path / "built")) == 1


def test_the_matrix_rebuilds_only_for_what_the_build_uses(tmp_path):
    after = f"if [[ $(cat made) != cpu && $FLASH == off ]]; then {FAILS}; fi"
    matrix = {"BACKEND": ["cuda", "vulkan", "cpu"], "FLASH": ["off", "on"], "MMAP": ["1", "0"]}
    build = f"echo $BACKEND | tee made >> {tmp_path}/built"
    document = bisect(planted(tmp_path, after=after, count=2, at=1, matrix=matrix, build=build, verify=False)[0])
    assert document.result.triggers == {"BACKEND": ["cuda", "vulkan"], "FLASH": ["off"]}
    assert sorted(lines(tmp_path / "built")) == ["cpu", "cuda", "cuda", "vulkan"]
    assert "BACKEND=cpu or FLASH=on" in notes(document)["workaround"]


BACKEND = """
import os, zipfile

def build_wheel(folder, *_):
    name, info = "toy-VERSION-py3-none-any.whl", "toy-VERSION.dist-info"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr("toy.py", f"assert {(os.environ.get('TOY_KERNELS'), VERSION)} != ('fast', 1.1)")
        wheel.writestr(f"{info}/METADATA", open("PKG-INFO").read())
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""


def test_the_matrix_reaches_a_release_that_is_built_from_source(tmp_path):
    (page := tmp_path / "index" / "toy").mkdir(parents=True)
    for version in ("1.0", "1.1"):
        (source := tmp_path / f"toy-{version}").mkdir()
        (source / "backend.py").write_text(BACKEND.replace("VERSION", version))
        (source / "PKG-INFO").write_text(f"Metadata-Version: 2.2\nName: toy\nVersion: {version}\n")
        system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        (source / "pyproject.toml").write_text(system)
        shutil.make_archive(page / source.name, "gztar", tmp_path, source.name)
    (page / "index.html").write_text("".join(f'<a href="{one.name}">{one.name}</a>' for one in page.iterdir()))
    spec = {"package": "toy", "index": page.parent.as_uri(), "good": "1.0", "bad": "1.1", "verify": False}
    document = bisect(spec | {"repro": "python -c 'import toy'", "matrix": {"TOY_KERNELS": ["fast", "plain"]}})
    assert document.result.triggers == {"TOY_KERNELS": ["fast"]}


def test_the_matrix_sees_that_either_of_two_settings_is_enough(tmp_path):
    after = f"if (( A || B )); then {FAILS}; fi"
    document = bisect(planted(tmp_path, after=after, count=2, at=1, matrix=dict.fromkeys("ABC", ("1", "0")))[0])
    assert document.result.triggers == {"A": ["1"], "B": ["1"]}
    assert "A=0, B=0" in notes(document)["workaround"]


def test_descends_through_nested_submodules(tmp_path):
    kernels = Repo(tmp_path / "kernels").line(engine(FAILS if step >= 3 else PASSES) for step in range(6))
    ggml = Repo(tmp_path / "ggml").line(
        gitmodules("kernels") | {"kernels": Link(kernels[5 if step >= 2 else 0])} for step in range(4)
    )
    top = Repo(tmp_path / "top")
    shas = top.line(gitmodules("ggml") | {"ggml": Link(ggml[3 if step >= 1 else 0])} for step in range(3))
    culprit = bisect({"repo": str(top.path), "good": shas[0], "repro": "ggml/kernels/engine"}).result.culprit
    assert (culprit.id, culprit.inner.id, culprit.inner.inner.id) == (shas[1], ggml[2], kernels[3])
    assert culprit.inner.inner.within == "ggml/kernels"


def test_a_submodule_that_only_moved_along_is_not_blamed(tmp_path):
    pins, top = Repo(tmp_path / "lib").line([{}] * 4), Repo(tmp_path / "top")
    shas = top.line(
        gitmodules("lib") | {"lib": Link(pins[3 * step])} | engine([PASSES, FAILS][step]) for step in (0, 1)
    )
    document = bisect({"repo": str(top.path), "good": shas[0], "repro": "./engine"})
    assert (document.result.culprit.id, document.result.culprit.inner) == (shas[1], None)
    assert "move_is_harmless" in notes(document)


def test_descends_into_a_pinned_dependency(tmp_path):
    index, repo = package_index(tmp_path, {"1.4", "1.5"}), Repo(tmp_path / "repo")
    shas = repo.line({"requirements.txt": f"toy=={version}"} for version in ("1.0", "1.0", "1.5"))
    spec = {"repo": str(repo.path), "good": shas[0], "index": index, "recipe": "python"}
    culprit = bisect(spec | {"repro": "python -c 'import toy'"}).result.culprit
    assert (culprit.id, culprit.inner.id, culprit.inner.within) == (shas[2], "1.4", "toy")


def test_narrows_to_hunks_that_need_each_other(tmp_path):
    def source(changed):
        blocks = [f"a{n}={int(changed)}" + "\n# added" * (changed and n == 0) for n in range(6)]
        return {"lib.sh": "\n#\n#\n#\n#\n".join(blocks) + "\n"} | engine(f". ./lib.sh; (( a4 == 0 )) || {{ {FAILS}; }}")

    repo = Repo(tmp_path / "repo")
    shas = repo.line(source(step >= 1) for step in range(3))
    build = ". ./lib.sh; (( a4 <= a1 ))"  # the hunk with the bug does not build without another
    document = bisect({"repo": str(repo.path), "good": shas[0], "build": build, "repro": "./engine", "narrow": True})
    added = [line for hunk in document.result.hunks for line in hunk.diff.splitlines() if line.startswith("+a")]
    assert added == ["+a1=1", "+a4=1"]
    assert "revert_cures" in notes(document)


@pytest.mark.parametrize("needed", [{0}, {37}, {3, 60}, {10, 11, 40}])
def test_shrinking_ends_at_exactly_what_is_needed(needed):
    kept = list(range(64))
    while smaller := shrink(kept, lambda subset: needed <= set(subset)):
        kept = smaller
    assert set(kept) == needed


def test_fixes_can_be_asked_of_a_finished_job(tmp_path):
    repo = Repo(tmp_path / "repo")
    shas = repo.line(engine(FAILS if step >= 2 else PASSES) for step in range(4))
    cure, _ = repo.line([engine(PASSES), engine(PASSES) | {"NEWS": "Mended"}], shas[-1], branch="proposal")
    first = bisect({"repo": str(repo.path), "good": shas[0], "repro": "./engine"})
    pasted = git(repo.path, "diff", shas[-1], cure, "--", "engine").replace("\n", "\r\n")
    stale = "--- a/engine\n+++ b/engine\n@@ -1 +1 @@\n-no such line\n+exit 0\n"
    fixes = [Fix(ref="proposal"), Fix(ref=cure[:9]), Fix(patch=pasted), Fix(patch=stale), Fix(ref="nope")]
    second = finish(lambda _, session: jobs.try_fixes(session, first.id, fixes))
    assert [fix.verdict for fix in second.result.fixes] == ["fixed", "fixed", "fixed", "untestable", "untestable"]
    assert "does not apply" in second.result.fixes[3].reason
    assert "'nope'" in second.result.fixes[4].reason
    assert second.result.culprit == first.result.culprit
    assert second.cost.builds - first.cost.builds == 3


def test_a_follow_up_that_runs_out_of_budget_leaves_the_answer(tmp_path):
    matrix = {"BACKEND": list("abcdef")}
    spec, culprit = planted(tmp_path, count=2, at=1, matrix=matrix, build=": $BACKEND", budget={"builds": 2})
    document = bisect(spec)
    assert (document.status, document.result.culprit.id) == ("finished", culprit)
    assert "budget" in notes(document)["follow_up_failed"]
