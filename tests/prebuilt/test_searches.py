"""Whole searches of published versions, and from there to the commit."""

import pytest

from bisector.access import CALLER, Submitter, check_spec_access
from bisector.engines.recipes import Recipe
from bisector.errors import BadInput
from bisector.git import Mirrors
from bisector.local_spec import load_spec
from bisector.plugins import installed
from bisector.spaces.base import Origin
from bisector.spaces.revisions import commit_of
from bisector.spec import SpecError, parse_spec
from support import jobs
from support.history import FAILS, PASSES, Repo, engine, git, planted
from support.jobs import notes
from support.published import conda_channel, package_index, script, tar, wheel, zipped

BUILD = "mkdir -p out/bin && cp engine out/bin/toy"


def bisect(spec):
    """Verification doubles a search's work, so only the tests that need it keep it."""
    return jobs.bisect({"verify": False, "min_failure_rate": 0.9} | spec)


def project(folder, server, body, count=17, missing=()):
    """Commits with a tag bN on every fourth, from b100, and an archive for each tag. `body` gives a commit's script."""
    repo = Repo(folder / "repo")
    shas = repo.line([engine(body(number)) for number in range(count)])
    for number in range(0, count, 4):
        git(repo.path, "tag", tag := f"b{100 + number}", shas[number])
        if number not in missing:
            pack, kind = (zipped, "zip") if number < 8 else (lambda files: tar(files, "gz"), "tar.gz")
            server.files[f"/{tag}.{kind}"] = pack({f"toy-{tag}/toy": script(body(number))})
    urls = [f"{server.url}/{{version}}.{kind}" for kind in ("tar.gz", "zip")]
    ends = {"good": "100", "bad": f"b{99 + count}"}
    return shas, {"download": urls, "source": {"repo": str(repo.path)}, "repro": "toy", **ends}


def test_a_search_passes_over_missing_downloads_and_goes_on_to_the_commit(tmp_path, server):
    failing = f'[ "$MODE" = safe ] || {{ {FAILS}; }}'
    shas, spec = project(tmp_path, server, lambda number: failing if number >= 6 else PASSES, missing=[8])
    spec["source"]["build"] = BUILD
    document = bisect(spec | {"matrix": {"MODE": ["fast", "safe"]}, "build": "command -v toy", "verify": True})
    result = document.result
    assert (result.culprit.id, result.culprit.inner.id) == ("b112", shas[6])
    assert "passed over: b108" in notes(document)["passed_over"]
    assert [commit.id for commit in result.between.commits] == shas[5:13]
    assert result.triggers == {"MODE": ["fast"]}
    assert len(server.gets("/b112.tar.gz")) == 2  # with no digest to check, it is fetched again to verify the answer


def test_a_break_that_later_versions_healed_is_not_the_answer(server):
    server.files |= {f"/{number}": script(PASSES if number in (0, 1, 10, 11) else FAILS) for number in range(13)}
    spec = {"download": server.url + "/{version}", "versions": list(map(str, range(13))), "good": "0"}
    document = bisect(spec | {"repro": "./$BISECT_CANDIDATE", "verify": True})
    assert document.result.culprit.id == "12"
    assert "earlier_change" in notes(document)


def test_the_likeliest_next_download_is_fetched_during_a_run(tmp_path, server):
    """Version 2 can only pass once a version other than the ends and itself has been asked for."""
    asked = tmp_path / "asked"

    def send(request):
        number = int(request.path[1:])
        if request.command == "GET" and number in (1, 3):
            asked.touch()
        wait = f"until [ -e {asked} ]; do sleep 0.01; done" if number == 2 else ""
        request.send_file(script(f"{wait}\n{FAILS if number > 2 else PASSES}"))

    server.files |= {f"/{number}": send for number in range(5)}
    spec = {"download": server.url + "/{version}", "versions": "0 1 2 3 4", "good": "0", "timeout": 30}
    assert bisect(spec | {"repro": "./$BISECT_CANDIDATE"}).result.culprit.id == "3"


def test_a_fix_is_found_between_build_numbers_that_have_no_tags(tmp_path, server):
    shas, spec = project(tmp_path, server, lambda number: PASSES if number >= 10 else FAILS)
    spec["source"]["build"] = BUILD
    result = bisect(spec | {"good": "b111", "bad": "b106"}).result
    assert (result.change, result.culprit.id, result.culprit.inner.id) == ("fix", "b112", shas[10])
    moves = [note.message for note in result.notes if note.code == "nearest_version"]
    assert ["b112 stands in for `good`" in moves[0], "b104 stands in for `bad`" in moves[1]] == [True, True]


def test_a_wrong_url_is_refused_and_a_failing_server_fails_the_job(tmp_path, server, monkeypatch):
    monkeypatch.setattr("bisector.store.leases.MAX_FAULTS", 0)
    _, spec = project(tmp_path, server, lambda number: FAILS if number >= 3 else PASSES, count=9)
    assert f"nothing is at {server.url}/vb100.zip" in bisect(spec | {"download": server.url + "/v{version}.zip"}).error
    server.files["/b104.zip"] = lambda one: one.answer(200 if one.command == "HEAD" else 503)
    document = bisect(spec)
    assert (document.status, document.result) == ("failed", None)
    assert "answered 503" in document.error


def test_a_recipe_says_where_the_downloads_are_and_a_bare_program_keeps_its_name(tmp_path, server, monkeypatch):
    shas, spec = project(tmp_path, server, lambda number: PASSES, count=9)
    server.files |= {f"/{n}/toy-linux-amd64": script(FAILS if n > 100 else PASSES) for n in (100, 104, 108)}

    class Toy(Recipe):
        def prebuilt(self, _):
            return {"download": server.url + "/{number}/toy-linux-amd64", "source": spec["source"]}

    monkeypatch.setitem(installed("recipes"), "toy", Toy())
    document = bisect({"recipe": "toy", "prebuilt": True, "bad": "108", "repro": "toy"})
    assert (document.result.culprit.id, document.result.between.after) == ("b104", shas[4])
    assert (document.cost.builds, document.cost.downloads) == (0, 3)
    assert "4 commits went into b104" in notes(document)["commits_between"]


def test_with_a_commit_as_an_end_a_recipe_searches_the_builds_of_single_commits(tmp_path, server, monkeypatch):
    repo = Repo(tmp_path / "repo")
    shas = repo.line([{}] * 8)
    git(repo.path, "tag", "v1.0", repo.line([{}], shas[1], branch="release")[0])
    server.files |= {f"/{shas[n][:7]}/toy": script(FAILS if n >= 4 else PASSES) for n in (0, 2, 3, 5, 7)}

    class Toy(Recipe):
        def prebuilt(self, _):
            return {"package": "toy", "source": {"repo": str(repo.path), "download": server.url + "/{sha7}/toy"}}

    monkeypatch.setitem(installed("recipes"), "toy", Toy())
    spec = {"recipe": "toy", "prebuilt": True, "good": "1.0", "bad": f"1.1.dev6+g{shas[6][:9]}", "repro": "toy"}
    result = bisect(spec).result
    assert (result.culprit.id, [commit.id for commit in result.between.commits]) == (shas[5], shas[4:6])


def test_a_version_leads_to_its_commit_however_the_project_tags_it(tmp_path):
    repo = Repo(tmp_path / "repo")
    shas = repo.line([{}] * 5)
    for tag, sha in zip(("b9960", "v1.2.0-rc1", "engine-v2.0", "v12"), shas, strict=False):
        git(repo.path, "tag", tag, sha)
    repo.line([{}], shas[4], branch="nightly", title=f"2025-02-11 nightly release ({shas[4]})")
    mirror = Mirrors(tmp_path, CALLER).open(str(repo.path))
    mirror.refresh()
    versions = ["server-cuda12-b9960", "1.2rc1", "2.0.0", f"3.dev1+g{shas[3][:9]}", "3.0.dev20250211+cpu", "2.1"]
    assert [commit_of(mirror, Origin(version)) for version in versions] == [*shas, None]


@pytest.mark.parametrize(
    "fields",
    [
        {"download": "http://127.0.0.1/{version}.zip", "versions": "1 2"},
        {"download": "/srv/{version}.zip", "versions": "1 2"},
        {"image": "127.0.0.1:5000/toy"},
        {"conda": "toy", "source": "/srv/repo"},
        {"recipe": "ollama", "prebuilt": True, "source": "/srv/repo"},
    ],
)
def test_only_an_administrator_may_submit_a_private_address_or_a_path(fields):
    with pytest.raises(SpecError, match="only an administrator"):
        check_spec_access(parse_spec(fields | {"repro": "true"}), Submitter("user"))


def test_a_build_number_is_never_the_start_of_a_sha(tmp_path):
    spec, culprit = planted(tmp_path, count=60, at=58)
    shas = git(spec["repo"], "rev-list", "--reverse", "HEAD").split()
    number = next(sha[:4] for sha in shas if sha[:4].isdigit() and sha[0] != "0")
    for tag, sha in ((int(number) - 1, shas[56]), (int(number) + 1, shas[59])):
        git(spec["repo"], "tag", f"b{tag}", sha)
    mirror = Mirrors(tmp_path, CALLER).open(spec["repo"])
    mirror.refresh()
    with pytest.raises(BadInput, match=f"build {number} has no tag"):
        mirror.resolve("at", number)
    with pytest.raises(BadInput, match=f"build {number} has no tag"):
        mirror.resolve("at", f"{number}~1")
    document = bisect(spec | {"good": number})
    assert (document.result.culprit.id, document.progress.candidates) == (culprit, 3)
    assert f"b{int(number) - 1} stands in for `good`" in notes(document)["nearest_version"]


def test_each_listed_version_gets_a_setup_of_its_own():
    spec = {
        "versions": "c, a, d, b",
        "good": "c",
        "setup": "echo $BISECT_CANDIDATE > got",
        "repro": "grep -q '[ca]' got",
    }
    assert bisect(spec).result.culprit.id == "d"


def python_project(folder, breaks_at, count=5):
    repo = Repo(folder / "repo")
    codes = [f"assert {number < breaks_at}\n" for number in range(count)]
    return str(repo.path), repo.line([{"toy.py": code} for code in codes]), codes


def test_nightlies_that_differ_only_in_their_commit_are_ordered_by_history(tmp_path):
    repo, shas, codes = python_project(tmp_path, breaks_at=2)
    versions = [f"2.0.dev0+g{sha[:9]}" for sha in shas]
    index = package_index(tmp_path / "index", [wheel("toy", *pair) for pair in zip(versions, codes, strict=True)])
    spec = {"package": "toy", "index": index, "good": versions[0], "bad": versions[-1], "repro": "python -m toy"}
    assert "nothing says which came first" in bisect(spec).error
    result = bisect(spec | {"source": repo}).result
    assert (result.culprit.id, result.between.after) == (versions[2], shas[2])


def test_the_wheels_of_single_commits_are_searched_after_the_releases(tmp_path, server):
    repo, shas, codes = python_project(tmp_path, breaks_at=3)
    for number, sha in enumerate(shas[1:], 1):  # the first release has none, and is a commit like the second
        name, content = wheel("toy", "1.0.0.dev0", codes[number])
        page = f'<a href="../toy-1-cp27-none-win32.whl">.</a><a href="../{name}">.</a>'
        server.files |= {f"/{sha}/toy/": page.encode(), f"/{sha}/{name}": content}
    git(repo, "tag", "v1.0", shas[1])
    git(repo, "tag", "v1.1", shas[4])
    index = package_index(tmp_path / "index", [wheel("toy", "1.0", codes[1]), wheel("toy", "1.1", codes[4])])
    source = {"repo": repo, "download": server.url + "/{sha}/toy/"}
    spec = {"package": "toy", "index": index, "source": source, "good": "1.0", "repro": "python -m toy"}
    assert bisect(spec).result.culprit.inner.id == shas[3]


def test_when_the_source_does_not_explain_it_the_dependencies_that_differ_are_shown(tmp_path):
    repo, shas, _ = python_project(tmp_path, breaks_at=9)
    git(repo, "tag", "v1.0", shas[0])
    git(repo, "tag", "v1.1", shas[4])
    wheels = [wheel("toy", f"1.{n}", "import kernel", f"kernel=={n + 1}") for n in (0, 1)]
    wheels += [wheel("kernel", "1", ""), wheel("kernel", "2", "assert False")]
    spec = {"package": "toy", "index": package_index(tmp_path / "index", wheels), "good": "1.0", "bad": "1.1"}
    document = bisect(spec | {"repro": "python -m toy", "source": {"repo": repo, "build": "true"}})
    assert (document.result.culprit.id, document.result.culprit.inner) == ("1.1", None)
    assert [(one.name, one.before, one.after) for one in document.result.dependencies] == [("kernel", "1", "2")]
    assert "The build from source of 1.1 works, though 1.1 itself fails" in notes(document)["source_differs"]
    assert "Of its dependencies, kernel 1 → 2 is the change that breaks it." in document.result.summary


def test_conda_takes_the_build_that_suits_the_job(tmp_path):
    def package(version, build, body):
        return "toy", version, build, {"bin/toy": script(body)}, []

    packages = [package(f"1.{n}", "cpu_0", FAILS if n > 9 else PASSES) for n in (8, 9, 11)]
    packages += [package(f"1.{n}", "cuda126_0", FAILS if n > 8 else PASSES) for n in (8, 9, 10)]
    spec = {"conda": f"{conda_channel(tmp_path, packages)}::toy", "good": "v1.8", "repro": "toy"}
    assert bisect(spec).result.culprit.id == "1.11"
    assert bisect(spec | {"requires": {"gpus": 1}}).result.culprit.id == "1.9"


def test_paths_in_a_spec_file_are_relative_to_it(tmp_path):
    for name in ("repo", "releases"):
        (tmp_path / name).mkdir()
    (tmp_path / "job.yaml").write_text("download: releases/toy-{version}.zip\nsource: repo\nrepro: toy")
    spec = load_spec(tmp_path / "job.yaml")
    assert (spec.download, spec.source.repo) == ([f"{tmp_path}/releases/toy-{{version}}.zip"], f"{tmp_path}/repo")
