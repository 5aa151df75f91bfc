"""The order in which versions are searched."""

import pytest

from bisector.spaces.order import oldest_first
from support.history import FAILS, PASSES, Repo, engine, git
from support.jobs import bisect, notes
from support.published import package_index, script, wheel


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("1.10 1.9 1.2", "1.2 1.9 1.10"),
        ("v1.1 v1.10 v1.2", "v1.1 v1.2 v1.10"),
        ("b999 b1001 b1000", "b999 b1000 b1001"),
        ("1.0 1.0rc1 1.1", "1.0rc1 1.0 1.1"),
        ("2026-02-01 2026-01-09", "2026-01-09 2026-02-01"),
        ("1.2 1.9 1.10", None),
        ("1.9 1.10 1.2", None),
        ("new mid aged", None),
        ("cuda-12 rocm-6", None),
        ("g1f0c22a g77d0e3c g0aa11bb", None),
    ],
)
def test_only_two_mistakes_of_order_are_mended(given, wanted):
    codes = []
    assert oldest_first(given.split(), lambda code, _: codes.append(code)) == (wanted or given).split()
    assert codes == ["versions_reordered"] * bool(wanted)


def test_a_break_in_a_list_that_is_newest_first_is_not_called_a_fix():
    spec = {"versions": [f"1.{n}" for n in range(11, -1, -1)], "good": "1.0", "verify": False}
    document = bisect(spec | {"repro": "(( ${BISECT_CANDIDATE#*.} < 7 ))"})
    assert (document.result.culprit.id, "versions_reordered" in notes(document)) == ("1.7", True)


@pytest.fixture
def branched(tmp_path):
    """It breaks at 1.1.0. The branch of 1.1 has a fix from 1.1.2 on, which main never got."""
    repo = Repo(tmp_path / "repo")
    main = repo.line([engine(f"# {number}") for number in range(4)])
    for number, sha in enumerate(main):
        git(repo.path, "tag", f"v1.{number}.0", sha)
    tip = main[1]
    for number in range(1, 6):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        tip = git(repo.path, *who, "commit-tree", "-p", tip, "-m", "Backport", f"{tip}^{{tree}}").strip()
        git(repo.path, "tag", f"v1.1.{number}", tip)
    works = {f"1.{n}.0": n < 1 for n in range(4)} | {f"1.1.{n}": n >= 2 for n in range(1, 6)}
    for version, passes in works.items():
        (tmp_path / f"v{version}").write_bytes(script(PASSES if passes else FAILS))
    index = package_index(tmp_path / "index", [wheel("toy", one, f"assert {passes}") for one, passes in works.items()])
    common = {"source": str(repo.path), "bad": "v1.3.0", "verify": False}
    return {
        "download": common | {"download": f"{tmp_path}/{{version}}", "repro": "./$BISECT_CANDIDATE"},
        "package": common | {"package": "toy", "index": index, "repro": "python -m toy"},
    }


@pytest.mark.parametrize("kind", ["download", "package"])
def test_a_fix_on_a_release_branch_does_not_move_the_answer(branched, kind):
    document = bisect(branched[kind] | {"good": "v1.0.0"})
    assert document.result.culprit.id.endswith("1.1.0")
    assert "1.1.5" in notes(document)["side_releases"]


def test_a_good_patch_release_does_not_vouch_for_the_release_that_it_forked_from(branched):
    result = bisect(branched["download"] | {"good": "v1.1.4"}).result
    assert (result.outcome, result.culprit) == ("already_bad", None)
    assert "v1.1.0" in result.summary


def test_a_long_run_of_missing_downloads_is_crossed(tmp_path):
    for number, body in ((0, PASSES), (1, PASSES), (2002, FAILS), (2003, FAILS)):
        (tmp_path / f"b{number}").write_bytes(script(body))
    spec = {"download": f"{tmp_path}/{{version}}", "versions": [f"b{n}" for n in range(2004)], "good": "b0"}
    document = bisect(spec | {"repro": "./$BISECT_CANDIDATE"})
    assert document.result.culprit.id == "b2002"
    assert "2,000 from b2 to b2001" in notes(document)["passed_over"]
