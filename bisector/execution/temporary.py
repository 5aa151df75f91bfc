"""Temporary folders for scripts that run outside the sandbox, so that no candidate finds another's compiled kernels."""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bisector.digest import digest
from bisector.execution.context import Watch
from bisector.execution.folders import make_inside, remove
from bisector.execution.processes import Command, Ending, Sink
from bisector.execution.runner import Runner

SHARED = ("/tmp", "/var/tmp")
HOST = ".bisector-host"  # where the real folder shows inside a private one
NEVER_FOUND_AGAIN = re.compile(r"bisector-\w+|tmp\.?\w{8,10}")  # our own links, and the names that mktemp makes up


@dataclass(frozen=True)
class Leftovers:
    """What appeared in /tmp itself while scripts ran. It may be anybody's, so it is only ever hidden, never removed."""

    listing: Path
    needed: Collection[Path]  # never hidden, nor is any folder above them

    def present(self) -> set[str]:
        noted = self.listing.read_text(errors="surrogateescape").splitlines() if self.listing.exists() else []
        return {path for path in noted if os.path.lexists(path) and not self.is_needed(path)}

    def is_needed(self, path: str) -> bool:
        return any(f"{needed}/".startswith(f"{path}/") for needed in self.needed)

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        before = _shared_entries()
        try:
            yield
        finally:
            new = [path for path in _shared_entries() - before if not NEVER_FOUND_AGAIN.fullmatch(Path(path).name)]
            if new:
                with self.listing.open("a", errors="surrogateescape") as listing:
                    listing.writelines(f"{path}\n" for path in new)


@dataclass(frozen=True)
class PlainRunner(Runner):
    """TMPDIR leads into the candidate's folder. If `private`, so does /tmp, which still shows all but leftovers."""

    folder: Path
    leftovers: Leftovers
    private: bool

    @property
    def link(self) -> Path:
        """Engines put sockets in TMPDIR, and the path of a socket may be only about 100 bytes long."""
        return Path(tempfile.gettempdir(), f"bisector-{digest(self.folder)[:10]}")

    def run(
        self,
        command: Command,
        sinks: Sequence[Sink],
        limit: Callable[[], float],
        watch: Watch,
        *,
        network: bool = False,
    ) -> Ending:
        remove(self.link)
        self.link.symlink_to(make_inside(self.folder, "tmp"))
        try:
            if self.private:
                command = replace(command, argv=[*self._private_folders(command.cwd), *command.argv])
            with contextlib.nullcontext() if self.private else self.leftovers.noting():
                return super().run(command, sinks, limit, watch, network=network)
        finally:
            remove(self.link)

    def _private_folders(self, cwd: Path) -> list[str]:
        argv, shown = _mount_namespace(), _shared_entries() - self.leftovers.present()
        for number, shared in enumerate(filter(os.path.isdir, SHARED)):
            own = make_inside(self.folder, f"private/{number}")
            argv += ["--bind", str(own), shared, "--dev-bind", shared, f"{shared}/{HOST}"]
            for path in (Path(path) for path in shown if os.path.dirname(path) == shared):
                if self.leftovers.is_needed(str(path)) and not path.is_symlink():  # keeps its real path
                    argv += ["--dev-bind-try", str(path), str(path)]
                elif not os.path.lexists(own / path.name):
                    (own / path.name).symlink_to(f"{HOST}/{path.name}")
        return [*argv, "--chdir", str(cwd), "--"]


@functools.cache
def can_be_private() -> bool:
    """It takes bubblewrap, and a kernel that lets us use it."""
    argv = _mount_namespace()
    return os.path.isabs(argv[0]) and subprocess.run([*argv, "true"], capture_output=True).returncode == 0


def _mount_namespace() -> list[str]:
    return [shutil.which("bwrap") or "bwrap", "--dev-bind", "/", "/"]


def _shared_entries() -> set[str]:
    return {f"{folder}/{name}" for folder in SHARED if os.access(folder, os.R_OK) for name in os.listdir(folder)}
