"""Find the programs in a candidate's tree, and put their folders first on PATH."""

import json
import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath

from bisector.builds.stand_ins import LIBRARY, NOT_THE_ENGINE
from bisector.execution.folders import read_inside, write_inside

MAX_FOLDERS = 32
MAX_LIST = 256 << 20  # bytes; more than the names in the largest archive that is unpacked


def find_programs(tree: Path) -> list[str]:
    """The paths from `tree` of its executable files, less the shared libraries."""
    found = []
    for folder, folders, names in os.walk(tree):
        folders[:] = sorted(set(folders) - NOT_THE_ENGINE)
        paths = (os.path.join(folder, name) for name in sorted(names) if not LIBRARY.fullmatch(name))
        found += [os.path.relpath(path, tree) for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)]
    return found


def note_programs(slot: Path, programs: Iterable[str]) -> None:
    """Keep a list beside the tree, for `noted_programs` to read at each run."""
    write_inside(slot, "programs.json", json.dumps(sorted(programs)))


def noted_programs(slot: Path) -> list[str]:
    return list(json.loads(read_inside(slot, "programs.json", MAX_LIST) or "[]"))


def folders_of(programs: Iterable[str]) -> list[PurePosixPath]:
    """Likeliest first: a folder named `bin`, then the nearest to the root."""
    folders = {PurePosixPath(program).parent for program in programs if os.pathsep not in program}
    return sorted(folders, key=lambda folder: (folder.name != "bin", len(folder.parts), folder))[:MAX_FOLDERS]


def search_paths(
    folders: Collection[PurePosixPath],
    tree: Path,
    seen_as: Path,
    env: Mapping[str, str],
    others: Iterable[PurePosixPath] = (),
) -> dict[str, str]:
    """PATH with `folders` first, and LD_LIBRARY_PATH with the libraries that lie in or beside them, or in `others`.

    A released program often looks for its libraries where they were on the machine that built it.
    """
    beside = [folder.with_name(name) for folder in folders if folder.name == "bin" for name in ("lib", "lib64")]
    libraries = [
        folder
        for folder in dict.fromkeys([*folders, *beside, *others])
        if any(LIBRARY.fullmatch(one.name) for one in (tree / folder).glob("*"))
    ]
    return {
        name: os.pathsep.join([*(str(seen_as / folder) for folder in first), *filter(None, [env.get(name)])])
        for name, first in (("PATH", folders), ("LD_LIBRARY_PATH", libraries))
        if first
    }
