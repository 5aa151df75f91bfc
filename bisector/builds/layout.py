"""What a search space tells the builder about one candidate."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from bisector.builds.python.freeze import Freeze
from bisector.builds.steps import Stage
from bisector.engines.models import LocalModel
from bisector.execution.mounts import SandboxPolicy
from bisector.execution.runner import Runner


@dataclass(frozen=True)
class Layout:
    """One candidate. Layouts that differ only in `candidate` and `run_env` share a build."""

    key: str  # identifies what `populate` writes
    candidate: str
    populate: Callable[[Path], None]  # creates the tree at this path, and perhaps a sibling named "git"
    date: datetime | None = None  # unpinned Python dependencies resolve as of then
    build_env: Mapping[str, str] = field(default_factory=dict)
    run_env: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Path, ...] = ()  # host folders that sandboxed scripts may read
    requirement: str | None = None  # for the candidate's Python environment; overrides every other pin on its package
    models: tuple[LocalModel, ...] = ()  # for the entry of `models` that is searched
    freeze: Freeze | None = None  # all of that environment; `key` must cover it
    # For a candidate that brings a system of its own. It is given what the sandbox would show, and a scratch path.
    runner: Callable[[SandboxPolicy, Path], Runner] | None = None
    # The variables to set, such as PATH, given the candidate's folder, its path for scripts, and those set so far.
    variables: Callable[[Path, Path, Mapping[str, str]], Mapping[str, str]] = lambda slot, seen_as, env: {}
    python: bool | None = None  # whether it gets a Python environment of ours; None leaves that to the job's scripts
    # Given its folder, the paths in that of the engine's own files, if other packages' programs lie among them.
    own_files: Callable[[Path], Collection[str] | None] = lambda slot: None
    afterwards: tuple[tuple[Stage, str], ...] = ()  # scripts to run when the build has ended; `key` must cover them
