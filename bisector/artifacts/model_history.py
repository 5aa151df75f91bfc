"""Where the revisions of a model are kept: on Hugging Face, in a git repository, or as two copies on the disk."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bisector.access import Submitter
from bisector.builds.cache import in_use
from bisector.digest import digest
from bisector.documents import Culprit
from bisector.engines import hub
from bisector.engines.hub import SHARD
from bisector.engines.models import download
from bisector.errors import BadInput
from bisector.execution.context import Watch
from bisector.git import Mirror, Mirrors, history
from bisector.git.checkout import lfs_oid
from bisector.git.command import git
from bisector.spec import Model

MAX_REVISIONS = 10_000
Contents = dict[str, tuple[str, int]]  # for each file: something that identifies its content, and its size


@dataclass
class ModelHistory(ABC):
    name: str  # in the job's `models`
    model: Model
    home: Path
    by: Submitter
    watch: Watch

    @abstractmethod
    def resolve(self, field: str, revision: str | None) -> str: ...

    @abstractmethod
    def line(self, tip: str) -> list[Culprit]:
        """The revisions that lead to `tip`, oldest first."""

    @abstractmethod
    def contents(self, revision: str) -> Contents:
        """No file is fetched for this."""

    @abstractmethod
    def fetch(self, revision: str, only: Sequence[str] = ()) -> dict[str, Path]:
        """Each file on this machine. A content that another revision has is not fetched again."""


class OnTheHub(ModelHistory):
    def resolve(self, field: str, revision: str | None) -> str:
        try:
            return hub.listing(self.name, self.model, revision or self.model.revision, self.by.admin)[0]
        except BadInput as error:
            raise BadInput(str(error).replace(f"models.{self.name}.revision", field)) from None

    def line(self, tip: str) -> list[Culprit]:
        return hub.commits(self.model, tip, self.by.admin)

    def contents(self, revision: str) -> Contents:
        return hub.contents(self.name, self.model, revision, self.by.admin)

    def fetch(self, revision: str, only: Sequence[str] = ()) -> dict[str, Path]:
        folder, names = download(self.name, self.model, revision, self.by.admin, self.home, self.watch, only)
        return {name: (folder / name).resolve() for name in names}


class InGit(ModelHistory):
    @cached_property
    def _mirror(self) -> Mirror:
        mirror = Mirrors(self.home, self.by, self.watch.stop).open(self.model.path or "", f"models.{self.name}.path")
        mirror.refresh()
        return mirror

    def resolve(self, field: str, revision: str | None) -> str:
        return self._mirror.resolve(field, revision or "HEAD")

    def line(self, tip: str) -> list[Culprit]:
        shas = [sha for sha, _ in history.first_parent_line(self._mirror, tip, MAX_REVISIONS)]
        return history.describe(self._mirror, shas[::-1])

    def contents(self, revision: str) -> Contents:
        rows = [row.split(None, 4) for row in self._mirror.git("ls-tree", "-rlz", revision).split("\0")[:-1]]
        # Git itself checks out no path with `..` in it, but a repository can hold one.
        files = (row for row in rows if row[0].startswith("100") and ".." not in row[4].split("/"))
        return {name: (blob, int(size)) for _, _, blob, size, name in files}

    def fetch(self, revision: str, only: Sequence[str] = ()) -> dict[str, Path]:
        contents = self.contents(revision)
        with in_use(self.home / "caches" / digest("model", self.model.path)) as folder:
            return {name: self._file(folder / contents[name][0], name, revision) for name in only or contents}

    def _file(self, path: Path, name: str, revision: str) -> Path:
        if not path.exists():
            # Git writes it into the folder that it runs in, so that a large file never passes through this process.
            written = git(path.parent, f"--git-dir={self._mirror.path}", "unpack-file", path.name, stop=self.watch.stop)
            (path.parent / written.strip()).rename(path)
        if not (oid := lfs_oid(path)):
            return path
        if not (large := self._mirror.fetch_lfs(revision) / "objects" / oid[:2] / oid[2:4] / oid).exists():
            raise BadInput(f"models.{self.name}: {name} of {revision[:10]} is missing; run `git lfs fetch --all` there")
        return large


@dataclass
class TwoCopies(ModelHistory):
    """Each revision is the path of a file, or of a folder."""

    good: str

    def resolve(self, field: str, revision: str | None) -> str:
        if not os.path.exists(path := revision or self.model.path or ""):
            raise BadInput(f"{field}: {path!r} does not exist on the worker")
        return path

    def line(self, tip: str) -> list[Culprit]:
        return [Culprit(id=path, title=path) for path in dict.fromkeys((self.good, tip))]

    def contents(self, revision: str) -> Contents:
        return {name: (_hash(path), path.stat().st_size) for name, path in self.fetch(revision).items()}

    def fetch(self, revision: str, only: Sequence[str] = ()) -> dict[str, Path]:
        if (given := Path(revision)).is_dir():
            files = {str(path.relative_to(given)): path for path in given.rglob("*") if path.is_file()}
        else:  # under one name, so that the two are compared, and with its other shards
            shards = (path for path in given.parent.iterdir() if SHARD.sub("", path.name) == SHARD.sub("", given.name))
            files = {f"model{((part := SHARD.search(one.name)) and part[0]) or ''}{one.suffix}": one for one in shards}
        wanted = only or [name for name in files if not any(part.startswith(".") for part in name.split("/"))]
        return {name: files[name].resolve() for name in wanted}


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
