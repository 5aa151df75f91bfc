"""Bare mirrors. A remote repository is fetched. A local one is only read: its mirror refers to its objects."""

import difflib
import hashlib
import re
import shutil
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bisector.access import Submitter, check_repo, parse_address, without_credentials
from bisector.errors import BadInput
from bisector.execution.context import Watch
from bisector.execution.locks import lock, try_lock
from bisector.git.command import ISOLATED, GitError, git, readable
from bisector.git.remote import Remote, reach

DEFAULT_BRANCH = "refs/bisector/head"
USUAL_BRANCHES = ("main", "master", "trunk", "develop")
REVIEW_REF = re.compile(r"(?:refs/)?((?:pull|merge-requests)/\d+/(?:head|merge))(.*)")
FULL_SHA = re.compile(r"[0-9a-fA-F]{40}(?=$|[~^])")
MOST_KEPT = 10_000

_looked_at: dict[tuple[Path, int, str], bool] = {}


@dataclass(frozen=True)
class Mirrors:
    """The mirrors of one machine, as one submitter may use them."""

    home: Path
    by: Submitter
    stop: threading.Event | None = None

    def open(self, url: str, field: str = "repo") -> "Mirror":
        address = parse_address(field, url)
        if address.scheme != "file":
            return RemoteMirror(self, field, reach(field, url, self.by))
        check_repo(field, url, self.by)
        return LocalMirror(self, field, Path(address.path).expanduser().absolute())


class Mirror(ABC):
    def __init__(self, mirrors: Mirrors, field: str, url: str, access: str) -> None:
        self.mirrors, self.field, self.url = mirrors, field, url
        name = hashlib.sha256(f"{url}\n{access}".encode(errors="surrogateescape")).hexdigest()[:20]
        self.path = mirrors.home / "mirrors" / f"{name}.git"

    def git(self, *args: str, input: str = "", env: Mapping[str, str] = ISOLATED) -> str:
        # `--git-dir`, or git would search the folders above a mirror that has just been tidied away.
        return git(self.path, "--git-dir=.", *args, input=input, env=env, stop=self.mirrors.stop)

    def refresh(self) -> None:
        """Bring branches and tags up to date."""
        with self._locked():
            if not self.path.exists():
                self._create()
            self.path.touch()
            self._update()

    def refreshed_at(self) -> int:
        """When its refs last changed, at the latest, in nanoseconds."""
        signs = (self.path / name for name in ("packed-refs", "FETCH_HEAD"))
        return max((path.stat().st_mtime_ns for path in signs if path.exists()), default=0)

    def ensure(self, sha: str) -> bool:
        """Get a commit that was resolved earlier, perhaps on another machine. False if the repository lacks it."""
        if self.path.exists() and self._look_at(sha) is not None:
            self.path.touch()
            return True
        self.refresh()
        if not self._parse(sha):
            self._fetch_commit(sha)
        return bool(self._parse(sha))

    def has_submodules(self, sha: str) -> bool:
        return bool(self._look_at(sha))

    def _look_at(self, sha: str) -> bool | None:
        """Whether the commit lists submodules, or None if it is not here. Every probe asks, so answers are kept."""
        key = self.path, self.refreshed_at(), sha
        if key not in _looked_at:
            with suppress(GitError):
                found = self.git(
                    "cat-file", "--batch-check", input=f"{sha}^{{commit}}\n{sha}:.gitmodules\n"
                ).splitlines()
                if len(_looked_at) > MOST_KEPT:
                    _looked_at.clear()
                if " commit " in found[0]:
                    return _looked_at.setdefault(key, " blob " in found[1])
        return _looked_at.get(key)

    def resolve(self, field: str, ref: str) -> str:
        """Call `refresh` first."""
        shown = without_credentials(self.url)
        if self.is_build_number(number := re.split("[~^]", ref)[0]):
            if sha := self._parse(f"refs/tags/b{ref.removeprefix('b')}"):
                return sha
            advice = self._suggestion(ref) if self.build_tags() else "; fetch the tags, or give more of a SHA"
            raise BadInput(f"{field}: build {number} has no tag in {shown}{advice}")
        # People leave out a tag's "v", or add one.
        release = re.fullmatch(r"(v?)(\d+\.\d.*)", ref)
        if sha := self._lookup(ref) or (release and self._parse(f"refs/tags/{'v' * (not release[1])}{release[2]}")):
            return sha
        if self.shallow():
            raise BadInput(f"{field}: {ref!r} is not in {shown}, {self.deepen_advice}")
        if re.fullmatch(r"[0-9a-fA-F]{4,39}", ref) and len(self.git("rev-parse", f"--disambiguate={ref}").split()) > 1:
            raise BadInput(f"{field}: {ref!r} is ambiguous in {shown}; give more of the SHA")
        raise BadInput(f"{field}: {ref!r} is not a commit, branch or tag of {shown}{self._suggestion(ref)}")

    def build_tags(self) -> list[str]:
        """The tags such as b3915, with which llama.cpp and its relatives number their commits, in order."""
        tags = self.git("for-each-ref", "--sort=version:refname", "--format=%(refname:lstrip=2)", "refs/tags/b[0-9]*")
        return [tag for tag in tags.split() if re.fullmatch(r"b\d+", tag)]

    def is_build_number(self, ref: str) -> bool:
        """Git would take a number that has no tag for the start of some unrelated commit's SHA.

        Git prints seven digits of a SHA or more, so a ref as long as that is left to it.
        """
        if not re.fullmatch(r"b\d{1,5}|\d{1,6}", ref, re.ASCII) or self._parse(f"refs/heads/{ref}"):
            return False
        return ref.startswith("b") or bool(self.build_tags() and not self._parse(f"refs/tags/{ref}"))

    def _suggestion(self, ref: str) -> str:
        names = self.git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads", "refs/tags").split()
        renamed = [name for name in USUAL_BRANCHES if name in names] if ref.lower() in USUAL_BRANCHES else []
        close = renamed or difflib.get_close_matches(ref, names, n=1, cutoff=0.7)
        return f"; did you mean {close[0]!r}?" if close else ""

    def shallow(self) -> set[str]:
        """The commits whose parents were cut off."""
        file = self.path / "shallow"
        return set(file.read_text().split()) if file.exists() else set()

    deepen_advice = "which is a shallow clone; deepen it with `git fetch --unshallow`, or give the repository's URL"

    def object_folders(self) -> list[Path]:
        """The folders of objects that a checkout refers to, which the sandbox must therefore show."""
        folders = [self.path / "objects"]
        for folder in folders:
            with suppress(FileNotFoundError):
                lines = (folder / "info" / "alternates").read_text().splitlines()
                folders += [found for line in lines if (found := (folder / line).resolve()) not in folders]
        return folders

    @abstractmethod
    def published_tags(self) -> list[str]:
        """The repository's tags as they are now. No commit is fetched for them."""

    @abstractmethod
    def origins(self) -> list[str]:
        """What the relative URL of a submodule may be relative to."""

    @abstractmethod
    def fetch_lfs(self, sha: str) -> Path:
        """Get the LFS objects of a commit, and return the store that holds them."""

    @abstractmethod
    def _update(self) -> None: ...

    @abstractmethod
    def _fetch_commit(self, sha: str) -> None:
        """Get a commit that no branch or tag leads to."""

    @abstractmethod
    def _lookup(self, ref: str) -> str | None: ...

    def _parse(self, ref: str) -> str | None:
        with suppress(GitError):
            return self.git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}").strip()
        return None

    def _create(self) -> None:
        draft = self.path.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        git(draft.parent, "init", "--quiet", "--bare", "--template=", draft.name)
        # Checkouts refer to these objects without copying them, so git must never collect any as garbage.
        with (draft / "config").open("a") as config:
            config.write("[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n")
        (draft / "HEAD").write_text(f"ref: {DEFAULT_BRANCH}\n")
        draft.rename(self.path)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with lock(self.path.with_suffix(".lock"), Watch(self.mirrors.stop or threading.Event())):
            # We hold the lock, so these were left by a git that was killed.
            for stale in [*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")]:
                stale.unlink()
            yield


class RemoteMirror(Mirror):
    def __init__(self, mirrors: Mirrors, field: str, remote: Remote) -> None:
        super().__init__(mirrors, field, remote.url, remote.access)
        self._remote = remote

    def published_tags(self) -> list[str]:
        arguments = "ls-remote", "--tags", "--refs", "--", self.url
        listing = git(Path("/"), *arguments, env=self._remote.env, stop=self.mirrors.stop)
        return re.findall(r"\trefs/tags/(.+)", readable(listing))

    def origins(self) -> list[str]:
        return [self.url]

    def fetch_lfs(self, sha: str) -> Path:
        # Named here, because the repository's own .lfsconfig could point anywhere.
        endpoint = self.url.rstrip("/").removesuffix(".git") + ".git/info/lfs"
        config = ["-c", f"remote.origin.url={self.url}"]
        if self.url.startswith("http") and not self.mirrors.by.has_own_logins:
            config += ["-c", f"lfs.url={endpoint}"]
        with self._locked():
            self.git(*config, "lfs", "fetch", "origin", sha, env=self._remote.env)
        return self.path / "lfs"

    def _update(self) -> None:
        branches = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
        try:
            self._fetch("--prune", refspecs=[*branches, f"+HEAD:{DEFAULT_BRANCH}"])
        except GitError as error:
            if "remote ref HEAD" not in error.stderr:
                raise
            self._fetch("--prune", refspecs=branches)  # its default branch does not exist

    def _fetch_commit(self, sha: str) -> None:
        self._fetch_extra(f"+{sha}:refs/bisector/commits/{sha}")

    def _lookup(self, ref: str) -> str | None:
        if review := REVIEW_REF.fullmatch(ref):
            self._fetch_extra(f"+refs/{review[1]}:refs/{review[1]}")
        elif (full := FULL_SHA.match(ref)) and not self._parse(full[0]):
            self._fetch_commit(full[0].lower())
        return self._parse(ref) or self._parse(ref.removeprefix("origin/"))

    def _fetch_extra(self, refspec: str) -> None:
        try:
            with self._locked():
                self._fetch(refspecs=[refspec])
        except GitError as error:
            if not re.search(r"find remote ref|not our ref|unadvertised object|Cannot obtain", error.stderr):
                raise

    def _fetch(self, *options: str, refspecs: list[str]) -> None:
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--update-head-ok", "--update-shallow", *options)
        self.git("fetch", *options, "--", self.url, *refspecs, env=self._remote.env)


class LocalMirror(Mirror):
    """Refers to the repository's objects. That is instant, and works for a copy that lacks some large files."""

    def __init__(self, mirrors: Mirrors, field: str, source: Path) -> None:
        super().__init__(mirrors, field, str(source), "")
        self.source = source

    def published_tags(self) -> list[str]:
        self.refresh()
        return readable(self._source_git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/tags")).split()

    def origins(self) -> list[str]:
        with suppress(GitError):
            return [self.url, self._source_git("config", "--get", "remote.origin.url").strip()]
        return [self.url]

    def fetch_lfs(self, sha: str) -> Path:
        return self.common_dir() / "lfs"

    def common_dir(self) -> Path:
        try:
            return Path(self._source_git("rev-parse", "--path-format=absolute", "--git-common-dir").rstrip("\n"))
        except GitError:
            problem = "is not a git repository" if self.source.exists() else "does not exist"
            raise BadInput(f"{self.field}: {self.url!r} {problem}") from None

    def _update(self) -> None:
        common = self.common_dir()
        refs = self._source_git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags", "refs/heads")
        if head := self._lookup("HEAD"):
            refs += f"{head} {DEFAULT_BRANCH}\n"
        self._replace("objects/info/alternates", f"{common / 'objects'}\n")
        self._replace("packed-refs", refs)
        if (common / "shallow").exists():
            self._replace("shallow", (common / "shallow").read_text())
        else:
            (self.path / "shallow").unlink(missing_ok=True)

    def _fetch_commit(self, sha: str) -> None:
        """Every object of the source is here already."""

    def _lookup(self, ref: str) -> str | None:
        # In the user's own repository, a ref means just what it means to them: HEAD~20, @{u}, origin/main.
        for spelling in (ref, f"origin/{ref}"):
            with suppress(GitError):
                return self._source_git(
                    "rev-parse", "--verify", "-q", "--end-of-options", f"{spelling}^{{commit}}"
                ).strip()
        return None

    def _source_git(self, *args: str) -> str:
        return git(self.source, "-c", "safe.directory=*", *args)

    def _replace(self, name: str, text: str) -> None:
        draft = self.path / f"{name}.new"
        draft.write_text(text, errors="surrogateescape")
        draft.replace(self.path / name)


def tidy_mirrors(home: Path, max_age_seconds: float) -> None:
    """Remove the mirrors that no job has used for that long."""
    for path in (home / "mirrors").glob("*.git"):
        with suppress(FileNotFoundError), try_lock(path.with_suffix(".lock")) as idle:
            if idle and time.time() - path.stat().st_mtime > max_age_seconds:
                shutil.rmtree(path.rename(path.with_suffix(".new")))
