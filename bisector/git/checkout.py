"""Write a commit's whole tree: submodules, LFS files and all.

Scripts get a copy of git's own files beside the tree, so that `git describe` works in a build. The git that we run
uses the original, which lies out of their reach, so no hook or setting of theirs is ever read.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bisector.errors import BadInput, Fault
from bisector.execution.folders import remove
from bisector.git import submodules
from bisector.git.command import GitError, git
from bisector.git.mirror import Mirror

MAX_DEPTH = 8  # submodules can be made to nest without end
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
MISSING_ADVICE = "leave them out with 'sparse', or use a complete clone"


@dataclass(frozen=True)
class Part:
    """The repository itself, whose path is empty, or one of its submodules."""

    path: str
    mirror: Mirror
    commit: str


def parts_of(
    mirror: Mirror, commit: str, pins: Mapping[str, str], sparse: Sequence[str] = (), path: str = "", depth: int = 0
) -> list[Part]:
    """Outer before inner. `pins` moves submodules, by path, to other commits."""
    if depth > MAX_DEPTH:
        raise BadInput(f"submodule {path} is nested more than {MAX_DEPTH} deep")
    parts = [Part(path, mirror, commit)]
    links = {f"{path}/{inner}".lstrip("/"): link for inner, link in submodules.links(mirror, commit).items()}
    for full in _kept(list(links), sparse):
        name, url, pinned = links[full]
        pinned = pins.get(full, pinned)
        parts += parts_of(submodules.locate(mirror, full, name, url, pinned), pinned, pins, sparse, full, depth + 1)
    return parts


@dataclass(frozen=True)
class GitCheckout:
    """Writes the parts into a tree that is empty, or that holds an earlier checkout of the same `shape`."""

    parts: Sequence[Part]
    sparse: Sequence[str]

    @property
    def shape(self) -> object:
        return [(part.path, part.mirror.path) for part in self.parts]

    def __call__(self, tree: Path) -> None:
        remove(tree.parent / "git")
        for index, part in enumerate(self.parts):
            if not (tree / part.path).resolve().is_relative_to(tree.resolve()):
                raise BadInput(f"submodule {part.path} lies outside the tree")
            folder, own = tree / part.path, _own_files(tree, index)
            folder.mkdir(parents=True, exist_ok=True)
            _clone(part.mirror, own, () if part.path else self.sparse)
            _switch(part, folder, own)
        for index, part in enumerate(self.parts):
            copy = tree.parent / "git" / (f"modules/{index}" if index else "")
            shutil.copytree(_own_files(tree, index), copy)
            remove(pointer := tree / part.path / ".git")
            pointer.write_text(f"gitdir: {os.path.relpath(copy, pointer.parent)}\n")

    def accept_times(self, tree: Path) -> None:
        for index, part in enumerate(self.parts):
            own = _own_files(tree, index)
            _git(part, tree / part.path, own, "update-index", "-q", "--ignore-submodules", "--refresh")
            _trust_times(own)


def check_out(parts: Sequence[Part], tree: Path, sparse: Sequence[str], patches: Sequence[str]) -> None:
    """Into a new folder, where no script has been."""
    if parts:
        GitCheckout(parts, sparse)(tree)
    for patch in patches:
        _apply_if_needed(tree, patch)


def _own_files(tree: Path, index: int) -> Path:
    return Path(f"{tree.parent}.git", str(index))


def _git(part: Part, folder: Path, own: Path, *args: str, strict: bool = False) -> str:
    return git(folder, f"--git-dir={own}", "--work-tree=.", *args, stop=part.mirror.mirrors.stop, strict=strict)


def _clone(mirror: Mirror, own: Path, sparse: Sequence[str]) -> None:
    """Again whenever the mirror has been refreshed, since `git describe` must see new tags."""
    remove(own / "index.lock")  # left by a git that was killed
    if (own / "config").exists() and (own / "config").stat().st_mtime_ns > mirror.refreshed_at():
        return
    remove(draft := own.with_suffix(".new"))
    draft.mkdir(parents=True)
    options = ["--quiet", "--shared", "--no-checkout", "--template=", "-c", "core.logAllRefUpdates=false"]
    options += ["-c", "core.sparseCheckout=true"] * bool(sparse)
    git(draft, "clone", *options, "--", str(mirror.path), ".", stop=mirror.mirrors.stop)
    # A clone of a shallow repository ignores --shared.
    (draft / ".git/objects/info/alternates").write_text(f"{mirror.path / 'objects'}\n")
    if sparse:
        (draft / ".git/info").mkdir(exist_ok=True)
        (draft / ".git/info/sparse-checkout").write_text("".join(f"{pattern}\n" for pattern in sparse))
    if (own / "index").exists():
        shutil.copy2(own / "index", draft / ".git/index")
    remove(own)
    (draft / ".git").rename(own)
    remove(draft)


def _switch(part: Part, folder: Path, own: Path) -> None:
    try:
        arguments = "-c", "checkout.workers=0", "checkout", "--quiet", "--force", "--detach", part.commit, "--"
        _git(part, folder, own, *arguments, strict=True)
    except GitError as error:
        if error.status and "unable to read" not in error.stderr and "invalid object" not in error.stderr:
            raise
        # A checkout can leave files out and still exit 0. It also complains of those that `sparse` leaves out.
        missing = [error.cause] if error.status else _git(part, folder, own, "ls-files", "-z", "-d").split("\0")[:-1]
        if names := ", ".join(missing[:3]) + (", …" if missing[3:] else ""):
            raise BadInput(f"repo: files of {part.commit[:10]} are missing ({names}); {MISSING_ADVICE}") from None
    if b".gitattributes\0" in (own / "index").read_bytes():  # without one, no file can be in LFS
        _fill_in_lfs(part, folder, own)
    _trust_times(own)


def _trust_times(own: Path) -> None:
    """Git reads every file that is as new as its index, and a build's `git status` would then seem to need them all."""
    os.utime(own / "index", (later := time.time() + 1, later))


def _fill_in_lfs(part: Part, folder: Path, own: Path) -> None:
    listed = _git(part, folder, own, "ls-files", "-z", "--", ":(attr:filter=lfs)").split("\0")[:-1]
    pointers = {name: oid for name in listed if (oid := lfs_oid(folder / name))}
    if not pointers:
        return
    if not shutil.which("git-lfs"):
        raise Fault("the repository uses Git LFS; install git-lfs")
    store = part.mirror.fetch_lfs(part.commit) / "objects"
    for name, oid in pointers.items():
        if not (content := store / oid[:2] / oid[2:4] / oid).exists():
            raise BadInput(f"repo: the LFS file {name} of {part.commit[:10]} is missing; run `git lfs fetch --all`")
        shutil.copyfile(content, folder / name)


def lfs_oid(file: Path) -> str | None:
    if file.is_symlink() or not file.is_file() or file.stat().st_size > 1024:
        return None
    text = file.read_bytes()
    oid = text.partition(b"oid sha256:")[2][:64]
    return oid.decode() if text.startswith(LFS_POINTER) and oid.isalnum() else None


def _kept(paths: list[str], sparse: Sequence[str]) -> list[str]:
    """Those of the submodules that a sparse checkout holds. Git decides, in a repository with nothing else in it."""
    if not (paths and sparse):
        return paths
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        git(folder, "init", "--quiet", "--template=")
        git(folder, "update-index", "-z", "--index-info", input="".join(f"160000 {'1' * 40}\t{p}\0" for p in paths))
        git(folder, "sparse-checkout", "set", "--no-cone", "--stdin", input="\n".join(sparse))
        return [entry[2:] for entry in git(folder, "ls-files", "-z", "-t").split("\0") if entry.startswith("H")]


def _apply_if_needed(tree: Path, patch: str) -> None:
    """A candidate needs a patch that it does not hold yet, and that fits it."""
    try:
        git(tree, "apply", "--reverse", "--check", "--recount", "-C1", input=patch)
    except GitError:
        with suppress(GitError):
            # Over a long stretch the surrounding lines drift, so the nearest one on each side is enough.
            git(tree, "apply", "--whitespace=nowarn", "--recount", "-C1", input=patch)
