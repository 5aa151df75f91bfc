"""Keeps the host's copy of the engine from standing in for a candidate's.

The engine is whatever the candidate or either end of the search supplies: programs, libraries and Python modules. On
each search path, a folder of the host's that has one of those names gives way to the candidate's own, if it has one,
and to a likeness of itself that lacks the name.
"""

import contextlib
import functools
import os
import re
import secrets
import shlex
import shutil
import stat
import subprocess
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from bisector.builds.snapshot import TRACKED, Packed
from bisector.digest import digest
from bisector.execution.folders import remove

PROGRAMS, LIBRARIES, MODULES = SEARCH_PATHS = "PATH", "LD_LIBRARY_PATH", "PYTHONPATH"
LIBRARY = re.compile(r".+\.(so(\.\d+)*|dylib)")
# These hold the trial programs of a build system, or other projects' programs.
NOT_THE_ENGINE = {
    ".git",
    ".venv",
    "venv",
    "CMakeFiles",
    "node_modules",
    "site-packages",
    "meson-private",
    "__pycache__",
}
MODULE = re.compile(
    r"(?:(tree(?:/src|/python|/lib)?)|env/lib/[^/]+/site-packages)/(\w+)(?:/__init__\.py|\.py|(?:\.[\w-]+)?\.so)"
)
INTERPRETER = re.compile(r"(python|pip|uv|pytest|node|perl|ruby|bash|sh)[\d.]*")
SYSTEM = ("/bin", "/usr/bin", "/sbin", "/usr/sbin")

Supplies = dict[str, dict[str, str]]  # for each search path, the names and the folder of the slot that has each


def supplies_of(entries: Mapping[str, Packed], own: Collection[str] | None) -> Supplies:
    """What a build brings. `own` picks the searched package's files, where an environment holds other programs too."""
    supplies: Supplies = {variable: {} for variable in SEARCH_PATHS}
    for path, (mode, _, _, offset, _) in entries.items():
        if (mode & 0o111 or path.endswith((".py", ".dylib")) or ".so" in path) and not stat.S_ISDIR(mode):
            folder, _, name = path.rpartition("/")
            # A repository's many scripts must not hide the system's tools, so only its root and its `bin` count.
            counts = folder in ("tree", "tree/bin") if offset == TRACKED else path.startswith(("tree/", "env/"))
            if path.endswith((".py", ".so")) and (module := MODULE.fullmatch(path)):
                supplies[MODULES].setdefault(module[2], module[1] or "")
            if counts and NOT_THE_ENGINE.isdisjoint(folder.split("/")) and (own is None or path in own):
                if LIBRARY.fullmatch(name):
                    supplies[LIBRARIES].setdefault(name, folder)
                elif mode & 0o111 and not INTERPRETER.fullmatch(name):
                    supplies[PROGRAMS].setdefault(name, folder)
    return supplies


def without_stand_ins(
    env: Mapping[str, str], hosts: Mapping[str, str], own: Supplies, ends: Iterable[Supplies], slot: Path, links: Path
) -> tuple[dict[str, str], list[str]]:
    """The search paths to set, and the host's files that they hide. Only the folders in `hosts` are looked into."""
    variables, hidden = {}, []
    for variable in filter(hosts.get, SEARCH_PATHS):
        here = own[variable]
        lacking = {name for end in ends for name in end[variable]} - here.keys()
        folders: list[str] = []
        for folder in env.get(variable, "").split(os.pathsep) if here or lacking else ():
            # A project may well build a `test` or a `diff`, which scripts do not mean by that name.
            names = lacking if folder in SYSTEM else lacking | here.keys()
            inherited = os.path.isabs(folder) and folder in hosts[variable].split(os.pathsep)
            listing = _listing(folder) if names and inherited and not Path(folder).is_relative_to(slot) else []
            found = {file: name for file in listing if (name := _offered(variable, file)) in names}
            folders += [str(slot / here[name]) for name in found.values() if here.get(name)]
            folders.append(str(_likeness(folder, {*listing} - {*found}, variable, links)) if found else folder)
            hidden += [f"{folder}/{file}" for file in found]
        if folders:
            variables[variable] = os.pathsep.join(dict.fromkeys(folders))
    return variables, hidden


def ahead_of_installed(env: Mapping[str, str], own: Supplies, slot: Path) -> dict[str, str]:
    """For a checkout that nothing installs: PYTHONPATH with its packages first, if the caller's Python has them too."""
    python = shutil.which("python3", path=env[PROGRAMS]) if own[MODULES] else None
    installed = _installed_modules(python, str(Path.home())) if python else frozenset()
    first = [str(slot / folder) for name, folder in own[MODULES].items() if folder and name in installed]
    return {MODULES: os.pathsep.join(dict.fromkeys([*first, *filter(None, [env.get(MODULES)])]))} if first else {}


def host_program(words: Iterable[str], path: str, slot: Path) -> str | None:
    """The first of these commands that the caller has installed, other than an interpreter or a tool of the system."""
    found = (shutil.which(word, path=path) for word in words if not INTERPRETER.fullmatch(word))
    return next((one for one in found if one and os.path.dirname(one) not in SYSTEM and str(slot) not in one), None)


def _offered(variable: str, file: str) -> str:
    return file.partition(".")[0] if variable == MODULES else file


def _listing(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return os.listdir(folder)
    return []


@functools.cache
def _installed_modules(python: str, home: str) -> frozenset[str]:
    """`home` decides where the user's own site-packages are. The standard library is left out."""
    asked = [python, "-E", "-c", "import sys; print(*sys.path[1:], sep='\\n')"]
    folders = subprocess.run(asked, capture_output=True, text=True, cwd="/").stdout.splitlines()
    files = [file for folder in folders if not os.path.exists(f"{folder}/os.py") for file in _listing(folder)]
    return frozenset(re.split(r"[.-]", file.removeprefix("__editable__."))[0] for file in files)


def _likeness(folder: str, files: Collection[str], variable: str, links: Path) -> Path:
    if not (path := links / digest(folder, variable, sorted(files))).exists():
        (draft := links / secrets.token_hex(8)).mkdir(parents=True)
        for name in files:
            if variable == PROGRAMS and os.access(f"{folder}/{name}", os.X_OK):
                # Started through a link, a Python would not find its environment.
                (draft / name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.quote(f"{folder}/{name}")} "$@"\n'))
                (draft / name).chmod(0o755)
            else:
                (draft / name).symlink_to(f"{folder}/{name}")
        with contextlib.suppress(OSError):  # another worker was quicker
            draft.rename(path)
        remove(draft)
    return path
