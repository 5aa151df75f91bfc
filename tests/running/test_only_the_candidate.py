"""Nothing of the host's, and nothing that another candidate left, stands in for a part of the one that is run."""

import os
import secrets
import shutil
import site
import subprocess
from pathlib import Path

import pytest

from bisector.builds import Watch
from bisector.execution.temporary import can_be_private
from support.builder import layout
from support.history import FAILS, PASSES, Repo, engine
from support.jobs import bisect
from support.needs import require
from support.published import conda_channel, package_index, script, tar, wheel

VERSIONS = [f"1.{number}" for number in range(5)]


def on_host(monkeypatch, folder, variable, **files):
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_bytes(text)
        (folder / name).chmod(0o755)
    monkeypatch.setenv(variable, os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)])))


def archives(folder, files):
    for number, version in enumerate(VERSIONS):
        (folder / f"{version}.tar").write_bytes(tar(files(number)))
    return {"download": f"{folder}/{{version}}.tar", "versions": VERSIONS, "good": VERSIONS[0]}


def renamed(number):
    """It breaks at 1.2, and its program gets today's name at 1.3."""
    return {"bin/toy" if number >= 3 else "bin/main": script(FAILS if number >= 2 else PASSES)}


@pytest.mark.parametrize("kind", ["download", "conda", "commits"])
def test_the_hosts_program_never_stands_in_for_one_that_a_candidate_lacks(tmp_path, monkeypatch, kind):
    on_host(monkeypatch, tmp_path / "host", "PATH", toy=script(PASSES), helper=script(PASSES))
    repro, culprit = "helper || exit 125; if command -v toy; then toy; else main; fi", "1.2"
    if kind == "download":
        spec = archives(tmp_path, renamed)
    elif kind == "conda":
        channel = conda_channel(
            tmp_path / "channel", [("toy", one, "0", renamed(n), []) for n, one in enumerate(VERSIONS)]
        )
        spec = {"conda": f"{channel}::toy", "good": "1.0"}
    else:
        shas = Repo(tmp_path / "repo").line([{k: v.decode() for k, v in renamed(n).items()} for n in range(5)])
        spec, repro, culprit = (
            {"repo": str(tmp_path / "repo"), "good": shas[0]},
            f"PATH=$PWD/bin:$PATH; {repro}",
            shas[2],
        )
    document = bisect(spec | {"repro": repro, "verify": False})
    assert document.result.culprit.id == culprit
    assert "own toy was hidden" in str(document.result.notes)


def test_a_program_that_only_the_host_has_is_no_verdict_on_any_version(tmp_path, monkeypatch):
    on_host(monkeypatch, tmp_path / "host", "PATH", toy=script(PASSES))
    result = bisect(archives(tmp_path, lambda _: {"bin/main": script(FAILS)}) | {"repro": "toy"}).result
    assert result.outcome == "untestable"
    assert "host/toy" in result.summary


def test_a_run_says_where_its_program_came_from(either):
    assert either.run(layout({"bin/toy": "#!/bin/sh"}), repro="bin/toy").origins == {"toy": "bin"}


def test_the_hosts_library_gives_way_to_the_candidates(either, tmp_path, monkeypatch):
    on_host(monkeypatch, tmp_path / "host", "LD_LIBRARY_PATH", **{"libtoy.so": b"host", "libother.so": b"other"})
    repro = "for folder in ${LD_LIBRARY_PATH//:/ }; do cat $folder/lib{toy,other}.so 2>/dev/null; done; true"
    assert either.output(build="mkdir out; printf own > out/libtoy.so", repro=repro) == "ownother"


def releases(folder, culprit):
    wheels = [wheel("toy", version, f"assert {number < culprit}") for number, version in enumerate(VERSIONS)]
    return {"package": "toy", "index": package_index(folder, wheels), "good": "1.0", "verify": False}


def test_a_copy_on_pythonpath_hides_no_release(tmp_path, monkeypatch):
    on_host(monkeypatch, tmp_path / "host", "PYTHONPATH", **{"toy.py": b"", "helper.py": b""})
    assert bisect(releases(tmp_path, 2) | {"repro": "python -c 'import helper, toy'"}).result.culprit.id == "1.2"


def test_a_checkout_comes_before_the_users_installed_copy(plain, tmp_path, monkeypatch):
    (installed := Path(site.getusersitepackages().replace(site.getuserbase(), str(tmp_path / "user")))).mkdir(
        parents=True
    )
    (installed / "toy.py").write_text("print('host')")
    python = f'#!/bin/sh\nPYTHONUSERBASE={tmp_path}/user exec {os.path.realpath(shutil.which("python"))} "$@"'
    on_host(monkeypatch, tmp_path / "bin", "PATH", python3=python.encode())
    assert subprocess.check_output(["python3", "-m", "toy"]) == b"host\n"
    assert plain.output(layout({"src/toy.py": "print('own')"}), repro="python3 -m toy", inherit=True) == "own"


@pytest.mark.parametrize("kind", ["wheel", "archive"])
def test_what_is_published_again_is_fetched_again(tmp_path, kind):
    for culprit in (2, 3):
        if kind == "wheel":
            spec = releases(tmp_path, culprit) | {"repro": "python -m toy"}
        else:
            spec = archives(tmp_path, lambda n, culprit=culprit: {"toy": script(f"exit {int(n >= culprit)}")})
            spec |= {"repro": "toy", "verify": False}
            for archive in tmp_path.glob("*.tar"):
                os.utime(archive, (1, 1))
        assert bisect(spec).result.culprit.id == VERSIONS[culprit]


@pytest.mark.parametrize(
    "place",
    ["${TMPDIR:-/tmp}", "${XDG_CACHE_HOME:-~/.cache}", "$TRITON_CACHE_DIR", "$TOY_CACHE", "~/.toy", "~/.toy/cache"],
)
def test_no_candidate_finds_anothers_kernels(plain, tmp_path, monkeypatch, place):
    (tmp_path / "user/.toy/cache").mkdir(parents=True)
    (tmp_path / "user/.toy/token").write_text("secret")
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("TMPDIR", "XDG_CACHE_HOME", "TRITON_CACHE_DIR", "TOY_CACHE", "HF_HUB_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / "user"))
    repro = f"mkdir -p {place}; cp -n kernel {place}/jit; cat {place}/jit ~/.toy/token $HF_HUB_CACHE/.toy/token"
    outputs = [plain.output(layout({"kernel": name}), repro=repro, inherit=True) for name in "ab"]
    assert outputs == ["asecretsecret", "bsecretsecret"]


def test_a_socket_fits_in_the_temporary_folder(either):
    repro = (
        "#!/usr/bin/env python3\nimport socket, tempfile\nsocket.socket(socket.AF_UNIX).bind(tempfile.mktemp('x' * 30))"
    )
    assert either.output(repro=repro) == ""


def test_a_clean_build_sees_all_of_tmp_but_what_scripts_left_there(plain):
    require(can_be_private(), "a working bubblewrap")
    cache, model = (Path(f"/tmp/toy-{secrets.token_hex(8)}") for _ in range(2))
    model.write_text(" model")
    repro = f"cp -n kernel {cache}; cat {cache} {model}"
    try:
        outputs = [plain.output(layout({"kernel": name}), repro=repro, clean=name.strip("a")) for name in "abc"]
        assert (outputs, cache.read_text()) == (["a model", "b model", "c model"], "a")
    finally:
        cache.unlink(missing_ok=True)
        model.unlink()


def test_a_clean_build_takes_nothing_from_ccache(either):
    require(shutil.which("ccache") and shutil.which("cc"), "ccache and a C compiler")

    def built(value, **how):
        tree = {"data.S": '.include "value.inc"\n.data\n.ascii "x"', "value.inc": f'.data\n.ascii "value={value}"'}
        return either.output(layout(tree), build="cc -c data.S", repro="grep -ao 'value=.' data.o", **how)

    assert [built(1), built(2), built(2, clean="once")] == ["value=1", "value=1", "value=2"]


def test_a_build_that_installs_to_a_shared_prefix_is_told_so(tmp_path, monkeypatch):
    on_host(monkeypatch, tmp_path / "bin", "PATH")
    shas = Repo(tmp_path / "repo").line([engine(body) for body in (PASSES, PASSES, FAILS)])
    document = bisect(
        {"repo": str(tmp_path / "repo"), "good": shas[0], "build": f"cp engine {tmp_path}/bin/toy", "repro": "toy"}
    )
    assert document.result.outcome == "untestable"
    assert f"installs {tmp_path}/bin/toy to a shared prefix" in document.result.summary


def test_a_tool_that_every_build_installs_alike_is_let_be(plain, tmp_path):
    builder = plain.builder(build=f"install /bin/true {tmp_path}/tool", repro=f"{tmp_path}/tool")
    for key in "ab":
        with builder.build(layout(key=key), Watch()) as build:
            assert not build.run(1, lambda: 60, Watch()).failed
