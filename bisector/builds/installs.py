"""Notices builds that install the program outside their own folder, where each overwrites the one before."""

import contextlib
import hashlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from string import Template

from bisector.builds.stand_ins import LIBRARY, SEARCH_PATHS
from bisector.digest import digest
from bisector.errors import Unbuildable

ABSOLUTE = re.compile(r"""(?<![\w.}/-])~?(?:/[^\s/:;'"`|&<>()]+)+""")
UNNAMED = ("/usr/local/lib",)  # searched for libraries, though no variable says so
MOST_ENTRIES = 200  # a larger folder is looked through only if an entry was made in it, as `install` does


def installed_since(started: int, scripts: Iterable[str], env: Mapping[str, str], *ours: Path) -> list[str]:
    """The programs, libraries and modules outside `ours` that were written since then, and that `scripts` can reach."""
    text = "\n".join(Template(script).safe_substitute(env) for script in scripts)
    named = [re.sub("^~", env["HOME"], path) for path in ABSOLUTE.findall(text)]
    folders = [folder for name in SEARCH_PATHS for folder in env.get(name, "").split(os.pathsep)]
    folders += [os.path.dirname(path) for path in named if os.path.dirname(path).endswith("/bin")]
    folders += [f"{os.path.dirname(folder)}/lib" for folder in folders if folder.endswith("/bin")]
    places = {os.path.realpath(place) for place in (*named, *folders, *UNNAMED) if os.path.isabs(place)}
    passed_over = ("/dev/", "/proc/", "/sys/", *(f"{folder}/" for folder in ours))
    outside = [place for place in places if not f"{place}/".startswith(passed_over)]
    return sorted({path for place in outside if place != "/tmp" for path in _written(place, started)})


def check_not_overwritten(paths: Iterable[str], ledger: Path) -> None:
    """A tool that every build installs alike does no harm. `ledger` is a folder that the job's builds share."""
    for path in paths:
        with open(path, "rb") as file:
            (versions := ledger / digest(path)).mkdir(parents=True, exist_ok=True)
            (versions / hashlib.file_digest(file, "sha256").hexdigest()).touch()
        if len(os.listdir(versions)) > 1:
            raise Unbuildable(
                f"error: the build installs {path} to a shared prefix, outside its own folder, so each candidate "
                "overwrites the one before; install under $PWD, or run the program where it is built"
            )


def _written(place: str, since: int) -> Iterator[str]:
    with contextlib.suppress(OSError):
        names = os.listdir(place) if os.path.isdir(place) else []
        if len(names) > MOST_ENTRIES and os.stat(place).st_ctime_ns < since:
            return
        for path in [place, *(f"{place}/{name}" for name in names)]:
            with contextlib.suppress(OSError):
                link = os.lstat(path)
                if link.st_ctime_ns >= since and stat.S_ISREG(mode := os.stat(path).st_mode):
                    yield from [path] if mode & 0o111 or path.endswith(".py") or LIBRARY.fullmatch(path) else []
