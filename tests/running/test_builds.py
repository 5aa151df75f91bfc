import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bisector.builds import Layout, Unbuildable, Watch, check_spec, forget_job, tidy, used_by_build
from bisector.errors import BadInput
from bisector.spec import parse_spec
from support.builder import eventually, layout
from support.needs import require

TREE = {"a": "1", "dir/b": "2", "tool": "#!/bin/sh\necho tool"}
LISTING = "find . ~ -printf '%p %y %m %l\n' -type f -printf '%T@\n' -exec cat {} ';' | sort\n"


@pytest.mark.parametrize(
    "damage",
    [
        "echo 9 > built; echo more >> a; touch new ~/new",
        "touch -r a ../time; printf 9 > a; touch -r ../time a",
        "rm -r dir link; rm a; mkdir a; chmod -x tool",
        "mv dir other; ln -s other dir; ln -sfn tool link",
        "mkdir -p x/y; touch x/y/z; chmod 0 x/y x dir a; mkfifo pipe",
        "cd ..; rm -rf tree home",
    ],
)
def test_nothing_that_a_run_writes_reaches_the_next(either, damage):
    require(os.uname().sysname == "Linux", "GNU find")
    first, second = either.runs(2, layout(TREE), build="echo 0 > built; ln -s a link", repro=LISTING + damage)
    assert "./built f" in first.stdout
    assert second.stdout == first.stdout


def test_planted_links_are_never_written_through(either, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "b").write_text("mine")
    plant = f"rm -rf dir a; ln -s {outside} dir; ln -s {outside}/b a; rm -rf conf; ln -s {outside} conf"
    captures = either.runs(
        2, layout(TREE), build=f"ln -s {outside} x", files={"x/b": "3", "conf/b": "4"}, repro=f"cat a */b; {plant}"
    )
    assert captures[1].stdout == captures[0].stdout
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("b", "mine")]


def test_runs_at_the_same_time_do_not_share_a_tree(either):
    repro = """echo $BISECT_SEED >> a; touch "$BISECT_CACHE/$BISECT_SEED"
    until [ $(ls "$BISECT_CACHE" | wc -l) = 3 ]; do sleep 0.05; done; cat a"""
    builder = either.builder(repro=repro, build="true")

    def run(seed):
        with builder.build(layout(TREE), Watch()) as build:
            return build.fresh, build.run(seed, lambda: 60, Watch()).stdout

    with ThreadPoolExecutor() as pool:
        fresh, outputs = map(list, zip(*pool.map(run, (4, 5, 6)), strict=True))
    assert sum(fresh) == 1
    assert outputs == ["14\n", "15\n", "16\n"]


def test_a_built_tree_keeps_its_path(either):
    captures = either.runs(2, layout(TREE), build='echo "$PWD/tool" > where', repro="$(cat where); rm tool")
    assert [capture.stdout for capture in captures] == ["tool\n"] * 2


@pytest.mark.parametrize("ending", ["true", "false"])
def test_those_who_ask_at_once_share_one_build(plain, tmp_path, ending):
    log, go = tmp_path / "log", tmp_path / "go"
    script = f"echo >> {log}; until [ -e {go} ]; do sleep 0.02; done; {ending}"
    waiting = set()

    class Stop(threading.Event):
        def wait(self, timeout=None):
            waiting.add(self)
            return super().wait(timeout)

    def ask():
        with plain.builder(job="same", build=script).build(layout(), Watch(Stop())) as build:
            return build.fresh, build.failure is None

    with ThreadPoolExecutor(3) as pool:
        asked = [pool.submit(ask) for _ in range(3)]
        eventually(lambda: len(waiting) == 2)
        go.touch()
    assert sorted(each.result() for each in asked) == [(fresh, ending == "true") for fresh in (False, False, True)]
    assert log.read_text() == "\n"


def test_a_failure_is_tried_again_later(plain, tmp_path):
    build = f"test -e {tmp_path}/mended"
    assert plain.run(build=build).stage == "build"
    (tmp_path / "mended").touch()
    assert plain.builds(build=build)


def test_a_candidate_that_cannot_be_laid_out_fails_at_checkout(plain):
    def populate(tree):
        raise Unbuildable("the patch does not apply")

    capture = plain.run(Layout("k", "c", populate))
    assert (capture.stage, capture.failed, capture.stderr) == ("checkout", True, "the patch does not apply")


def test_what_makes_a_new_build(either):
    base = {"build": "true"}
    assert either.builds(**base)
    assert either.builder(**base).has(layout())
    assert not either.builds(**base, repro="another", timeout=5)
    assert not either.builds(layout(candidate="other", run_env={"N": "1"}), **base)
    assert either.builds(layout(build_env={"N": "1"}), **base)
    for change in ({"build": "true "}, {"setup": "true"}, {"env": {"A": "1"}}, {"trust": "user"}, {"repo": "other"}):
        assert either.builds(**base | change), change


def test_run_variables_override_build_variables(plain):
    candidate = layout(build_env={"N": "built", "M": "both"}, run_env={"N": "run"})
    assert (
        plain.output(candidate, build="echo $N > n", repro="echo $(cat n) $N $M", env={"N": "job"}) == "built run both"
    )


def test_an_inherited_variable_matters_only_if_the_build_names_it(plain, monkeypatch):
    fields = {"build": "./make.sh", "inherit": True}
    candidate = layout({"make.sh": "#!/bin/sh\necho $USE_FAST"})
    assert plain.builds(candidate, **fields)
    for name, rebuilds in (("PROMPT", False), ("USE_FAST", True), ("CFLAGS", True)):
        monkeypatch.setenv(name, "1")
        assert plain.builds(candidate, **fields) == rebuilds


def test_a_new_compiler_makes_a_new_build(plain, tmp_path, monkeypatch):
    compiler = tmp_path / "gcc"
    compiler.touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert plain.builds(build="true")
    compiler.write_text("newer")
    assert plain.builds(build="true")


def test_files_that_the_build_leaves_alone_may_change(either, tmp_path):
    probe = tmp_path / "probe"
    probe.write_text("x")
    os.utime(probe, (0, 1))
    require(probe.read_text() and probe.stat().st_atime, "a file system that records access times")
    candidate = layout({"make.sh": "#!/bin/sh\ncat config > built"})

    def job(config, **scripts):
        return {"build": "./make.sh", "files": {"config": config, **scripts}, "repro": f"./{min(scripts)}"}

    assert either.output(candidate, **job("1", a="#!/bin/sh\ncat built")) == "1"
    for other in (job("1", a="#!/bin/sh\necho again; ls"), job("1", **{"b.sh": "#!/bin/sh\nls"})):
        assert not either.builds(candidate, **other)
    assert either.output(candidate, **other).split() == ["b.sh", "built", "config", "make.sh"]
    assert not either.builds(candidate, **other)  # though the run has left b.sh in the tree
    assert either.output(candidate, **job("2", a="#!/bin/sh\ncat built")) == "2"


def test_a_file_that_replaces_one_which_a_run_removed_makes_a_new_build(plain):
    candidate, build = layout({"setting": "old"}), "cat set* > built"
    assert plain.output(candidate, build=build, repro="cat built; rm setting") == "old"
    assert plain.output(candidate, build=build, repro="cat built", files={"setting": "new"}) == "new"


@pytest.mark.parametrize("name", ["extra.c", "local.mk", "dir/b"])
def test_a_new_file_that_a_build_could_pick_up_makes_a_new_build(plain, name):
    assert plain.builds(layout(TREE), build="true")
    assert plain.builds(layout(TREE), build="true", files={name: "x"})


def test_a_build_that_lives_in_the_jobs_cache_is_for_that_job_alone(either):
    fields = {"build": 'echo 1 > "$BISECT_CACHE/built"', "repro": 'cat "$BISECT_CACHE/built"'}
    assert either.output(job="first", **fields) == "1"
    assert not either.builds(job="first", **fields)
    assert either.output(job="second", **fields) == "1"
    forget_job(either.home, "first")
    assert either.output(job="first", repro='ls "$BISECT_CACHE"') == ""


def test_old_builds_are_evicted_but_never_one_in_use(plain, monkeypatch):
    monkeypatch.setenv("BISECTOR_KEEP_GB", str(5 / 1024))  # two builds: each holds its megabyte twice
    builder = plain.builder(build="head -c 1000000 /dev/urandom > big", repro="test -e big")
    with builder.build(layout(key="held"), Watch()) as held:
        for key in "abc":
            with builder.build(layout(key=key), Watch()):
                pass
        assert [key for key in ("held", "a", "b", "c") if builder.has(layout(key=key))] == ["held", "c"]
        assert not held.run(1, lambda: 60, Watch()).failed


def test_tidy_removes_half_built_trees_and_caches_over_the_limit(plain, monkeypatch):
    plain.builds(build='mkdir -p "$UV_CACHE_DIR"; echo x > "$UV_CACHE_DIR/x"')
    [finished] = (plain.home / "builds").iterdir()
    for half in (finished / "made/dead", plain.home / "builds/other/made/dead"):
        (half / "0/tree").mkdir(parents=True)
    monkeypatch.setenv("BISECTOR_CACHE_GB", "0")
    tidy(plain.home)
    assert not list(plain.home.rglob("dead"))
    assert not list(plain.home.glob("caches/*"))
    assert list(finished.glob("made/*/record.json"))


@pytest.mark.parametrize("build", ["make", "cmake -B b && cmake --build b && cp b/e e"])
def test_ccache_serves_the_next_candidate(either, build):
    require(all(map(shutil.which, ("ccache", "make", "cmake", "cc"))), "ccache, make, cmake and a C compiler")
    tree = {
        "same.c": "int same(void) { return 40; }",
        "Makefile": "CFLAGS = -g -I$(CURDIR)\ne: same.o main.o\n\t$(CC) -o e $^",
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.17)\nproject(e C)\nadd_executable(e same.c main.c)",
    }
    for number in (1, 2):
        candidate = layout(tree | {"main.c": f"int same(void); int main(void) {{ return same() + {number}; }}"})
        capture = either.run(candidate, build=f'export CCACHE_STATSLOG="$PWD/stats"; {build}', repro="cat stats; ./e")
        assert capture.exit_code == 40 + number, capture.log
        assert bool(re.search(r"same\.c\n[^#]*cache_hit", capture.stdout)) == (number == 2)


def test_ccache_skips_the_preprocessor_but_never_misses_a_header_that_shadows_another(plain):
    require(shutil.which("ccache") and shutil.which("cc"), "ccache and a C compiler")
    tree = {
        "main.c": "#include <value.h>\nint main(void) { return VALUE; }",
        "old/value.h": "#define VALUE 1",
        "new/a": "",
    }
    # ccache distrusts files written within the last second.
    build = "CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime CCACHE_STATSLOG=stats cc -c -Inew -Iold main.c"
    fields = {"build": f"{build}; cc main.o", "repro": "grep -E '^(direct|preprocessed)_cache_hit' stats; ./a.out"}
    changes = [{}, {"new/a": "edited"}, {"new/b": ""}, {"new/value.h": "#define VALUE 2"}]
    captures = [plain.run(layout(tree | change), **fields) for change in changes]
    expected = [(1, ""), (1, "direct_cache_hit\n"), (1, "preprocessed_cache_hit\n"), (2, "")]
    assert [(capture.exit_code, capture.stdout) for capture in captures] == expected


def test_which_variables_a_build_uses():
    tree = {
        "scripts/build.sh": "python tools/gen.py $NESTED",
        "tools/gen.py": "os.environ['DEEP']",
        "src/CMakeLists.txt": "if($ENV{IN_CMAKE})",
        "src/main.c": 'getenv("AT_RUN_TIME")',
    }
    names = ["DIRECT", "NESTED", "DEEP", "IN_CMAKE", "CFLAGS", "AT_RUN_TIME", "DIR"]

    def used(**fields):
        return used_by_build(parse_spec({"repo": "r", "repro": "$AT_RUN_TIME", **fields}), names, tree.get, list(tree))

    assert used(build="scripts/build.sh ${DIRECT} src/main.c") == set(names[:5])
    assert used() == set()


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("pyhton", "did you mean 'python'"),
        ({"kind": "python", "backend": "cuda"}, "'cuda' is unknown"),
        ({"kind": "python", "args": "'open"}, "recipe.args"),
    ],
)
def test_a_bad_recipe_is_refused(recipe, message):
    with pytest.raises(BadInput, match=message):
        check_spec(parse_spec({"repo": "r", "repro": "true", "recipe": recipe}))
