"""Mirrors and checkouts, of local repositories and of ones served over HTTP by git's own back end."""

import base64
import json
import os
import shutil
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bisector.access import CALLER, Submitter, parse_address
from bisector.errors import BadInput
from bisector.git import GitError, Mirrors, checkout, tidy_mirrors
from support.history import Link, Repo, git
from support.needs import require

ADMIN, USER = Submitter("root", admin=True), Submitter("team")
LOGIN = "Basic " + base64.b64encode(b"x-access-token:hunter2").decode()


@pytest.fixture
def host(tmp_path):
    """Serves the repositories in tmp_path. `private` needs a password, and `moved` redirects to `repo`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, _, query = self.path.partition("?")
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if path.startswith("/private") and self.headers["Authorization"] != LOGIN:
                reply = b"401 No\r\nWWW-Authenticate: Basic\r\n\r\n"
            elif path.startswith("/moved"):
                reply = f"302 Moved\r\nLocation: {self.path.replace('moved', 'repo')}\r\n\r\n".encode()
            else:
                env = {"GIT_PROJECT_ROOT": str(tmp_path), "GIT_HTTP_EXPORT_ALL": "1", "PATH": os.environ["PATH"]}
                env |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
                env |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "GIT_PROTOCOL": "version=2"}
                out = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
                reply = out[8:] if out.startswith(b"Status: ") else b"200 OK\r\n" + out
            self.wfile.write(b"HTTP/1.0 " + reply)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def opened(tmp_path, url, by=CALLER):
    mirror = Mirrors(tmp_path / "home", by).open(str(url))
    mirror.refresh()
    return mirror


def tree_of(tmp_path, mirror, sha, sparse=()):
    tree = tmp_path / f"build-{len(list(tmp_path.glob('build-*')))}" / "tree"
    checkout.check_out(checkout.parts_of(mirror, sha, {}, sparse), tree, sparse, ())
    return tree


@pytest.mark.parametrize("remote", [False, True])
def test_resolves_refs_as_people_write_them(tmp_path, host, remote):
    repo = Repo(tmp_path / "repo")
    shas = repo.line([{}] * 4)
    [proposed] = repo.line([{}], shas[1], branch="gone")
    git(repo.path, "tag", "-am", "release", "v1", shas[1])
    git(repo.path, "update-ref", "refs/pull/7/head", proposed)
    git(repo.path, "branch", "-D", "gone")
    mirror = opened(tmp_path, f"http://{host}/repo" if remote else repo.path)
    refs = {"HEAD~3": shas[0], "v1": shas[1], "v1^": shas[0], shas[2][:8].upper(): shas[2], "pull/7/head": proposed}
    assert {ref: mirror.resolve("good", ref) for ref in refs} == refs
    with pytest.raises(BadInput, match="good: 'v9' is not a commit"):
        mirror.resolve("good", "v9")


def test_another_machine_gets_a_commit_that_is_on_no_branch(tmp_path, host):
    repo = Repo(tmp_path / "repo")
    [proposed] = repo.line([{"a": "b"}], *repo.line([{}]), branch="gone")
    git(repo.path, "branch", "-D", "gone")
    mirror = Mirrors(tmp_path / "home", ADMIN).open(f"http://{host}/repo")
    assert mirror.ensure(proposed)
    assert not mirror.ensure("1" * 40)


def test_the_users_repository_is_only_read_even_from_inside_a_hook(tmp_path, monkeypatch):
    repo = Repo(tmp_path / "repo")
    shas = repo.line([{}] * 2)
    git(repo.path, "tag", "v1", shas[0])
    files = lambda: {path: path.stat().st_mtime_ns for path in repo.path.rglob("*")}  # noqa: E731
    before = files()
    with monkeypatch.context() as patch:
        patch.setenv("GIT_DIR", str(repo.path / ".git"))
        tree = tree_of(tmp_path, opened(tmp_path, repo.path), shas[1])
    assert files() == before
    assert git(tree, "describe", "--tags").startswith("v1-1-g")


def test_credentials_serve_only_the_tokens_they_are_bound_to(tmp_path, host, monkeypatch):
    [sha] = Repo(tmp_path / "private").line([{}])
    entry = {"pattern": f"{host}/priv*", "tokens": ["team"], "password": "hunter2"}
    (tmp_path / "credentials.json").write_text(json.dumps({"credentials": [entry]}))
    monkeypatch.setenv("BISECTOR_GIT_CREDENTIALS", str(tmp_path / "credentials.json"))
    monkeypatch.setenv("BISECTOR_TRUSTED_HOSTS", host)
    tree = tree_of(tmp_path, opened(tmp_path, f"http://{host}/private", USER), sha)
    kept = b"".join(
        path.read_bytes() for top in (tmp_path / "home", tree.parent) for path in top.rglob("*") if path.is_file()
    )
    assert b"hunter2" not in kept
    assert LOGIN[6:].encode() not in kept
    with pytest.raises(GitError, match="Username"):  # although this machine has the commit
        Mirrors(tmp_path / "home", Submitter("other")).open(f"http://{host}/private").ensure(sha)
    assert opened(tmp_path, f"http://x-access-token:hunter2@{host}/private", Submitter("other")).ensure(sha)


def test_an_untrusted_job_gets_none_of_the_users_logins(tmp_path, host, monkeypatch):
    [sha] = Repo(tmp_path / "private").line([{}])
    (tmp_path / "gitconfig").write_text(f"[http]\nextraHeader = Authorization: {LOGIN}\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    assert opened(tmp_path, f"http://{host}/private").ensure(sha)
    with pytest.raises(GitError, match="Username"):  # although this machine has the commit
        Mirrors(tmp_path / "home", replace(CALLER, untrusted=True)).open(f"http://{host}/private").ensure(sha)


def test_only_an_administrator_reaches_paths_private_addresses_and_redirects(tmp_path, host, monkeypatch):
    repo = Repo(tmp_path / "repo")
    [inner] = Repo(tmp_path / "secret").line([{}])
    [sha] = repo.line([{".gitmodules": f'[submodule "s"]\npath = s\nurl = {tmp_path}/secret\n', "s": Link(inner)}])
    for url in (repo.path, repo.path.as_uri(), f"http://{host}/repo"):
        with pytest.raises(BadInput, match="only an administrator"):
            opened(tmp_path, url, USER)
    monkeypatch.setenv("BISECTOR_TRUSTED_HOSTS", host)
    with pytest.raises(BadInput, match=r"submodule s: .* only an administrator"):
        tree_of(tmp_path, opened(tmp_path, f"http://{host}/repo", USER), sha)
    with pytest.raises(GitError, match="302"):
        opened(tmp_path, f"http://{host}/moved", USER)
    assert (tree_of(tmp_path, opened(tmp_path, f"http://{host}/moved", ADMIN), sha) / "s/version.py").exists()


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://git.example.com/team/a.git", True),
        ("git@Git.Example.com:team/a", True),
        ("https://git.example.com/other/a", False),
        ("https://example.org/.example.com/team/a", False),
    ],
)
def test_patterns_match_the_host_and_the_path_apart(url, allowed):
    assert parse_address("repo", url).matches("*.example.com/team/*") == allowed


@pytest.mark.parametrize("url", ["ext::sh -c id", "https://example.com/team/../x", "ssh://-oProxyCommand=id/x"])
def test_urls_that_git_would_read_differently_are_refused(url):
    with pytest.raises(BadInput, match="repo: "):
        parse_address("repo", url)


def test_missing_files_are_an_error_unless_sparse_leaves_them_out(tmp_path):
    repo = Repo(tmp_path / "repo")
    [sha] = repo.line([{"weights.bin": "large", "src/a.c": "small"}])
    blob = git(repo.path, "rev-parse", f"{sha}:weights.bin")
    (repo.path / ".git/objects" / blob[:2] / blob[2:]).unlink()
    mirror = opened(tmp_path, repo.path)
    with pytest.raises(BadInput, match=r"missing.*weights\.bin.*sparse"):
        tree_of(tmp_path, mirror, sha)
    assert (tree_of(tmp_path, mirror, sha, ["/src/"]) / "src/a.c").read_text() == "small"


def test_sparse_leaves_out_a_submodule_that_is_gone(tmp_path):
    repo = Repo(tmp_path / "repo")
    [sha] = repo.line([{".gitmodules": '[submodule "s"]\npath = s\nurl = ../gone\n', "s": Link("1" * 40)}])
    mirror = opened(tmp_path, repo.path)
    with pytest.raises(BadInput, match="submodule s: cannot get 1111"):
        tree_of(tmp_path, mirror, sha)
    assert (tree_of(tmp_path, mirror, sha, ["/*", "!/s"]) / "version.py").exists()


def test_lfs_files_are_filled_in(tmp_path):
    require(shutil.which("git-lfs"), "git-lfs")
    repo = Repo(tmp_path / "repo")
    git(repo.path, "lfs", "install", "--local")
    git(repo.path, "lfs", "track", "*.bin")
    (repo.path / "weights.bin").write_bytes(b"\0weights")
    git(repo.path, "add", ".")
    git(repo.path, "commit", "-m", "Add weights")
    sha, mirror = git(repo.path, "rev-parse", "HEAD"), opened(tmp_path, repo.path)
    assert (tree_of(tmp_path, mirror, sha) / "weights.bin").read_bytes() == b"\0weights"
    shutil.rmtree(repo.path / ".git/lfs/objects")
    with pytest.raises(BadInput, match=r"LFS file weights\.bin"):
        tree_of(tmp_path, mirror, sha)


def test_a_shallow_clone_serves_what_it_has_and_says_how_to_get_the_rest(tmp_path):
    repo = Repo(tmp_path / "repo")
    shas = repo.line([{}] * 5)
    git(tmp_path, "clone", "--depth=2", repo.path.as_uri(), "copy")
    mirror = opened(tmp_path, tmp_path / "copy")
    assert (tree_of(tmp_path, mirror, shas[3]) / "version.py").read_text() == "STEP = 4\n"
    with pytest.raises(BadInput, match=r"shallow clone.*--unshallow"):
        mirror.resolve("good", shas[0])


def test_only_unused_mirrors_are_tidied_away(tmp_path):
    old, new = (opened(tmp_path, Repo(tmp_path / name).path) for name in ("old", "new"))
    os.utime(old.path, (0, 0))
    tidy_mirrors(tmp_path / "home", 3600)
    assert (old.path.exists(), new.path.exists()) == (False, True)
