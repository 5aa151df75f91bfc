"""When a finished build may stand in for a new one.

A build's key holds what is known beforehand. Its record adds what only building could tell: which of the job's
`files` it read, which inherited variables its build system names, and whether it leans on BISECT_CACHE.
"""

import inspect
import json
import os
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bisector import __version__
from bisector.builds.cache import RECORD, SIZE
from bisector.builds.layout import Layout
from bisector.builds.snapshot import Snapshot
from bisector.builds.stand_ins import Supplies
from bisector.builds.unread import reset_access_time
from bisector.builds.variables import BUILD_FILES, builds, names_file
from bisector.digest import digest
from bisector.engines.recipes import Recipe
from bisector.execution.context import Job
from bisector.execution.folders import open_inside, remove, write_inside
from bisector.spec import JobSpec

COMPILED = re.compile(r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inc|in|m|mm|metal|comp|rs|go|zig|pyx|s|S|patch|diff)$")
PER_SHELL = {"_", "PWD", "OLDPWD", "SHLVL", "TERM", "COLUMNS", "LINES", "TMPDIR"}  # differ without meaning anything


def family_key(job: Job, layout: Layout, recipe: Recipe, toolchain: object) -> str:
    """All that shapes a build, but for the files that it starts from."""
    spec = job.spec
    scripts = f"{spec.setup or ''}\n{spec.build or ''}"
    return digest(
        (__version__, spec.repo, job.trust, job.sandbox, job.inherit_env, toolchain),
        (layout.requirement, dict(layout.build_env), spec.env, spec.sparse),
        (spec.setup, spec.build, spec.requirements, spec.index),
        {name: text for name, text in spec.files.items() if names_file(scripts, name)},
        spec.recipe
        and (spec.recipe.backend, recipe.build_inputs(spec), Path(inspect.getfile(type(recipe))).read_text()),
    )


@dataclass(frozen=True)
class Record:
    size: int
    notes: list[str]
    files: dict[str, str | None]  # those placed for the build: a digest of each that it used
    words: list[str]  # which might be the names of variables or files that it read
    variables: str  # a digest of their values
    models: str | None  # a digest of the models, if it names any
    job: str | None  # the only job that may use it, as part of it lies outside its folder
    slot: int  # the number of the one that it was built in
    incremental: bool  # it went on from another candidate's build
    private_tmp: bool  # its scripts have a /tmp of their own
    supplies: Supplies

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        try:
            return cls(**json.loads((folder / RECORD).read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def write(self, folder: Path) -> None:
        (folder / SIZE).write_text(str(self.size))
        draft = folder / secrets.token_hex(4)
        draft.write_text(json.dumps(vars(self)))
        draft.rename(folder / RECORD)

    def suits(self, job: Job, env: Mapping[str, str], built: Snapshot) -> bool:
        files = job.spec.files
        return (
            self.job in (None, job.id)
            and self.models in (None, models_digest(job))
            and self.variables == variables_digest(self.words, env)
            and all(used in (None, digest(files.get(name))) for name, used in self.files.items())
            and not any(self._might_use(job.spec, name, built) for name in files.keys() - self.files.keys())
        )

    def _might_use(self, spec: JobSpec, name: str, built: Snapshot) -> bool:
        """Whether the build could have come out otherwise with this file, which it never saw."""
        if not builds(spec):
            return False
        if built.holds(f"tree/{name}") or BUILD_FILES.fullmatch(Path(name).name):
            return True
        if any(used and Path(other).suffix == Path(name).suffix for other, used in self.files.items()):
            return True  # perhaps it takes every file of this kind
        for_runs = "\n".join((spec.repro or "", spec.server.start if spec.server else "", *spec.files.values()))
        return not names_file(for_runs, name) and (bool(COMPILED.search(name)) or Path(name).stem in self.words)


def variables_digest(words: list[str], env: Mapping[str, str]) -> str:
    return digest({name: env[name] for name in words if name in env and name not in PER_SHELL})


def models_digest(job: Job) -> str:
    return digest(job.spec.models, dict(job.revisions))


class PlacedFiles:
    """The job's `files` in a tree that is about to be built. Access times tell afterwards which ones it read."""

    def __init__(self, tree: Path, files: Mapping[str, str]) -> None:
        self._tree, self._files = tree, files
        self._untouched: dict[str, tuple[int, int] | None] = {}
        for name, text in files.items():
            replaces = os.path.lexists(tree / name)
            path = write_inside(tree, name, text)
            self._untouched[name] = self._times(name) if not replaces and reset_access_time(path) else None

    def collect(self) -> dict[str, str | None]:
        """Take out the files that the build left alone, and return a digest of each of the others."""
        used: dict[str, str | None] = {}
        for name, before in self._untouched.items():
            if before and before == self._times(name):
                remove(self._tree / name)
                used[name] = None
            else:
                used[name] = digest(self._files[name])
        return used

    def _times(self, name: str) -> tuple[int, int] | None:
        if (descriptor := open_inside(self._tree, name)) is None:
            return None
        status = os.fstat(descriptor)
        os.close(descriptor)
        return status.st_atime_ns, status.st_ctime_ns
