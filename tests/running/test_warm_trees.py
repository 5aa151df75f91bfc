"""A slot passes from candidate to candidate, and each run still starts from exactly its own build."""

import contextlib
import os
import random
import threading

import pytest

from bisector.access import CALLER
from bisector.builds import Watch, slot
from bisector.git import Mirrors
from bisector.spaces import LayoutContext, Target, space_kind
from bisector.spec import parse_spec
from support.history import Repo, git
from support.needs import require

FILLER = {f"src/{number}.c": "int x;\n" for number in range(30)}
TREES = [
    {"value": "a", "only-a/file": "a", "either": "file"},
    {"value": "b", "either/inside": "folder"},
    {"value": "c", "src/7.c": None},
]
# It prints what it finds, and then spoils the tree and plants a hook for the next git to run there.
REPRO = """
echo $(cat value built) $(git status --short) $(git describe --tags) $(ls) $(ls src | wc -l) $(cat src/1.c)
stat -c %i src/2.c >&2
echo 'int y;' > src/1.c; echo x > value; echo x >> built; rm src/3.c; mkdir left-over
mkdir -p ../git/hooks; printf '#!/bin/sh\\ntouch {planted}' > ../git/hooks/post-checkout; chmod +x ../git/hooks/*
git config core.fsmonitor 'touch {planted}'
"""
DAMAGE = [
    "echo 9 > built; printf z > value; touch new ~/new",
    "mv src other; echo 1 > other/1.c; mv other src",
    "rm -r src; mkdir src; touch src/1.c",
    "rm -r src; ln -s .. src",
    "mkdir -p x/y; touch x/y/z; chmod 0 x/y x src value; mkfifo pipe",
    "rm -r out; echo file > out",
    "cd ..; rm -rf tree home git",
]


@pytest.fixture(params=["watched", "looked through"])
def opened(either, tmp_path, request, monkeypatch):
    monkeypatch.setattr(slot, "FEWEST_TO_WATCH", 0 if request.param == "watched" else 10**9)
    repo = Repo(tmp_path / "repo")
    shas = repo.line([FILLER | tree for tree in TREES])
    for number, sha in enumerate(shas):
        git(repo.path, "tag", f"v{number}", sha)

    def opened(number, job="one", **fields):
        fields = {"repo": str(repo.path), "repro": REPRO.format(planted=tmp_path / "planted"), **fields}
        mirrors = Mirrors(either.home, CALLER, threading.Event())
        mirrors.open(str(repo.path)).refresh()
        context = LayoutContext(parse_spec({"repo": str(repo.path), "repro": "x"}), CALLER, None, mirrors, (), Watch())
        layout = space_kind("commit").lay_out(Target(shas[number], shas[number]), context)
        return either.builder(job=job, **fields).build(layout, Watch())

    opened.repo = repo.path
    return opened


def run(build):
    return build.run(0, lambda: 60, Watch())


def output(opening):
    with opening as build:
        return run(build).stdout.split()


@pytest.mark.parametrize("script", [None, "cp value built"], ids=["nothing built", "built"])
def test_each_run_starts_from_its_own_build(opened, tmp_path, script):
    listings = ["either only-a src value version.py 30", "either src value version.py 30", "src value version.py 29"]
    inodes, fresh = set(), []
    for number in (0, 2, 1, 0, 1, 2):
        value = TREES[number]["value"]
        start = f"{value}{value} ?? built v{number} built" if script else f"{value} v{number}"
        with opened(number, build=script) as build:
            fresh.append(build.fresh)
            for capture in (run(build), run(build)):
                assert capture.stdout.strip() == f"{start} {listings[number]} int x;", capture.log
                inodes.add(capture.stderr.split()[-1])
    assert fresh == [True] * 3 + [False] * 3
    assert len(inodes) == 1, "a file that no commit changes is written once"
    assert not (tmp_path / "planted").exists()


def test_no_damage_reaches_another_run_or_build(opened):
    build = "mkdir -p out; cp value built; cp value out/$(cat value); echo edited >> src/4.c; rm src/5.c"
    listing = "find * ~ -printf '%p %y %m\n' -type f -printf '%T@\n' -exec cat {} ';' | sort | md5sum"
    cases = "".join(f"{number}) {one};; " for number, one in enumerate(DAMAGE))
    repro = f"{listing}; cat src/4.c; case $BISECT_SEED in {cases} esac"
    rng, seen = random.Random(0), {}
    for seed in [*range(len(DAMAGE))] * 2:
        with opened(number := rng.randrange(3), build=build, repro=repro) as one:
            text = one.run(seed, lambda: 60, Watch()).stdout
        assert text.endswith("int x;\nedited\n")
        assert seen.setdefault(number, text) == text


def test_a_warm_build_does_only_what_is_new_and_a_clean_one_does_it_all(opened):
    make = "for f in value src/1.c; do [ $f.o -nt $f ] || { cp $f $f.o; echo $f >> made; }; done"
    fields = {"build": f": > made; {make}", "repro": f"{make}; cat made value.o"}
    assert output(opened(0, **fields)) == ["value", "src/1.c", "a"]
    assert output(opened(1, **fields)) == ["value", "b"]
    assert output(opened(0, **fields)) == ["value", "src/1.c", "a"]  # and its run finds nothing left to make
    assert output(opened(2, **fields)) == ["value", "c"]
    assert output(opened(2, clean="once", **fields)) == ["value", "src/1.c", "c"]
    assert output(opened(1, incremental=False, **fields)) == ["value", "src/1.c", "b"]


def test_a_failed_incremental_build_is_tried_again_from_the_checkout(opened):
    fields = {"build": "mkdir out; cp value out", "repro": "cat out/value"}
    assert [output(opened(number, **fields)) for number in range(3)] == [["a"], ["b"], ["c"]]


def test_a_broken_commit_does_not_cost_the_next_its_warm_tree(opened):
    fields = {"build": "cat value >> log; ! grep -q b value", "repro": "cat log"}
    assert [output(opened(number, **fields)) for number in range(3)] == [["a"], [], ["ac"]]


def test_a_build_that_is_open_keeps_its_tree(opened):
    fields = {"build": 'echo "cat $PWD/value" > program', "repro": "sh program"}
    for number in range(3):
        output(opened(number, **fields))
    with contextlib.ExitStack() as stack:
        builds = [stack.enter_context(opened(number, **fields)) for number in (0, 0, 1, 2)]
        assert [run(build).stdout for build in builds] == ["a", "a", "b", "c"]


def test_a_later_job_sees_new_tags(opened):
    assert output(opened(0, repro="git describe --tags")) == ["v0"]
    git(opened.repo, "tag", "-d", "v1")
    git(opened.repo, "tag", "renamed", "v2^")
    assert output(opened(1, job="two", repro="git describe --tags")) == ["renamed"]


def test_files_that_neither_the_build_nor_a_run_reads_are_known(opened, tmp_path):
    (probe := tmp_path / "probe").write_text("x")
    os.utime(probe, (0, 1))
    probe.read_text()
    require(probe.stat().st_atime > 0, "a file system that records reads")
    with opened(0, build="git status; cat src/1.c", repro="cat value") as build:
        run(build)
        assert {*FILLER, *TREES[0]} - set(build.unread_files()) == {"src/1.c", "value"}
